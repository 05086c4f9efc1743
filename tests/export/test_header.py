"""Tests that compile exported headers, and compare their actions with the engine's."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import soccer
from soccer.export.vectors import VIEW_COLUMNS
from soccer.players.functions import BUILTIN_FUNCTIONS

pytestmark = pytest.mark.usefixtures("working_directory")
STATE_COUNT = 100_000
WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wshadow",
    "-Wconversion",
    "-Wfloat-equal",
    "-Werror",
]
COMPILERS = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++11", "-Wold-style-cast"]}
# It reads rows of doubles, each the inputs and `uniform`, and prints the action and the Q-values.
DRIVER = """
#include <stdio.h>
#include "policy.h"
#include "policy.h"
int main(void) {
    double row[COLUMN_COUNT], q[POLICY_ACTION_COUNT];
    while (fread(row, sizeof row, 1, stdin) == 1) {
        policy_input input = {INPUTS};
        double action = policy_select_action(&input, row[COLUMN_COUNT - 1]).index;
        policy_compute_q_values(&input, q);
        fwrite(&action, sizeof action, 1, stdout);
        fwrite(q, sizeof q, 1, stdout);
    }
    return 0;
}
"""


def compile_program(text, language="c"):
    if not shutil.which(COMPILERS[language][0]):
        pytest.skip(f"{COMPILERS[language][0]} is not installed")
    Path(f"main.{language}").write_text(text, encoding="utf-8")
    command = [*COMPILERS[language], *WARNINGS, "-O1", f"main.{language}", "-o", "main", "-lm"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return Path("main").absolute()


def run_header(inputs, uniforms, language="c"):
    """Return the actions and the Q-values of policy.h for the DataFrame `inputs`."""
    fields = ", ".join(f"row[{index}]" for index in range(inputs.shape[1]))
    if "state" in inputs:
        fields = "lround(row[0])"
    elif "feature_0" in inputs:
        fields = f"{{{fields}}}"
    text = DRIVER.replace("INPUTS", fields).replace("COLUMN_COUNT", str(inputs.shape[1] + 1))
    rows = np.column_stack([inputs, uniforms]).astype(float)
    program = compile_program(text, language)
    output = subprocess.run(program, input=rows.tobytes(), capture_output=True, check=True).stdout
    results = np.frombuffer(output).reshape(len(rows), -1)
    return results[:, 0].astype(int), results[:, 1:]


def train_policy(role="shooter", learner="default", preset="thesis", settings=None):
    against = "charge" if role == "shooter" else "near"
    return soccer.train(role, against, learner, 2_000, preset=preset, settings=settings).policy


def compute_band(view):
    return int(view.ball.x // 2)


def compute_features(view):
    return view.ball.x, abs(view.ball.y), view.keeper.y


SIGHTED = {"sees.offset": 3, "sees.distance": 4, "sees.direction": 4}
UNEVEN = {"zones.polar": True, "zones.columns": [5, 12, 30], "zones.rows": 6}
FEW_TILINGS = {"learner.tilings": 5, "shooter.dribble_lengths": [1]}
POLICIES = {
    "zones": {},
    "sees": {"settings": SIGHTED, "preset": "ssl-a"},
    "polar keeper": {"role": "keeper", "settings": UNEVEN},
    "state": {"settings": {"state": compute_band}},
    "own features": {"learner": "tiles", "settings": {"learner.features": compute_features}},
    "inertia": {
        "learner": "tiles",
        "preset": "ssl-a-penalty",
        "settings": {"learner.features": "close_range"} | FEW_TILINGS,
    },
    **{
        name: {"learner": "tiles", "settings": {"learner.features": name} | FEW_TILINGS}
        for name in BUILTIN_FUNCTIONS["features"]
    },
}


@pytest.mark.parametrize("kind", POLICIES)
def test_header_matches_engine(kind):
    policy = train_policy(**POLICIES[kind])
    _, path = soccer.export_policy(policy, vector_count=STATE_COUNT)
    vectors = pd.read_csv(path)
    inputs = vectors.loc[:, :"uniform"].iloc[:, :-1]
    assert len(vectors) == STATE_COUNT and vectors["action"].nunique() > 1
    for language in COMPILERS:
        actions, q_values = run_header(inputs, vectors["uniform"], language)
        np.testing.assert_array_equal(actions, vectors["action"])
        np.testing.assert_allclose(q_values, vectors.loc[:, "q_0":], rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"settings": SIGHTED | {"zones": "6x6"}}, {"learner": "tiles"}]
)
def test_header_matches_played_episodes(options):
    """Played states include exact bin edges, such as a keeper's initial heading of 90 degrees."""
    policy, rows = train_policy(**options), []

    def record_move(view):
        stream = view.stream.copy()
        uniform = view._replace(stream=stream).random()  # The number that breaks a tie.
        rows.append((*view.ball, *view.keeper, view.heading, view.time, uniform, *policy(view)))
        return view.dribble() if view.time < 2 else view.shoot(0)

    soccer.evaluate(record_move, "charge", 1_000)
    soccer.export_policy(policy)
    table = np.array(rows)
    actions, _ = run_header(pd.DataFrame(table[:, :6], columns=VIEW_COLUMNS), table[:, 6])
    moves = np.array([(move.shoots, move.aim, move.spread) for move in policy.actions])
    np.testing.assert_array_equal(moves[actions], table[:, 7:])


def test_temperature_gives_softmax_probabilities():
    policy = train_policy()
    q_values = np.tile(np.log([1, 2, 3, 4]) / 2 + 500, (len(policy.q_values), 1))
    policy = policy.replace_tables(q_values, policy.visits, temperature=0.5)
    vectors = pd.read_csv(soccer.export_policy(policy)[1])
    inputs = vectors[[*VIEW_COLUMNS]]
    actions, _ = run_header(inputs, (np.arange(1_000) + 0.5) / 1_000)
    assert np.bincount(actions).tolist() == [100, 200, 300, 400]
    np.testing.assert_array_equal(run_header(inputs, vectors["uniform"])[0], vectors["action"])


def test_state_outside_table_is_a_tie_of_all_actions():
    soccer.export_policy(train_policy(**POLICIES["state"]))
    inputs = pd.DataFrame({"state": [-1, 10**6, 10**6, 10**6, 10**6]})
    assert run_header(inputs, [0, 0.3, 0.6, 0.99, 1])[0].tolist() == [0, 1, 2, 3, 3]


def test_headings_wrap_and_non_finite_inputs_select_an_action():
    policy = train_policy(settings=SIGHTED)
    q_values = np.random.default_rng(0).random(policy.q_values.shape)
    soccer.export_policy(policy.replace_tables(q_values, policy.visits))
    rows = [(40, 1, 50, 0, heading, 0) for heading in (-100, 260, 100)]
    rows += [(value,) * 6 for value in (np.nan, np.inf, -1e300)]
    actions, values = run_header(pd.DataFrame(rows, columns=VIEW_COLUMNS), np.zeros(len(rows)))
    assert (values[0] == values[1]).all() and (values[0] != values[2]).all()
    np.testing.assert_array_equal(actions, values.argmax(axis=1))


@pytest.mark.parametrize("language", COMPILERS)
def test_two_headers_in_one_program_keep_names_and_moves(language):
    name = 'a "b" */ /* \\ ??/ %s\n守门员1'
    keeper = train_policy("keeper", settings={"keeper.actions": [soccer.variant("sway", name)]})
    soccer.export_policy(keeper.replace_name(name), "2-keeper.h")
    soccer.export_policy(train_policy(learner="tiles"), "out/shooter.hpp", prefix="Taker")
    text = """
    #include <stdio.h>
    #include "2-keeper.h"
    #include "out/shooter.hpp"
    int main(void) {
        policy_2_keeper_input input = {40, 0, 52, 0, 180, 0};
        Taker_action move = Taker_actions[1];
        printf("%s|", policy_2_keeper_select_action(&input, 0).name);
        printf("%s|%d %.3f %.3f", move.name, move.shoots, move.aim, move.spread);
        return 0;
    }
    """
    output = subprocess.check_output(compile_program(text, language)).decode()
    assert output == f"{name}|shoot left|1 {14.02 / 3:.3f} {14.02 / 6:.3f}"


def test_documented_program_passes_the_vectors():
    page = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    soccer.export_policy(train_policy(learner="tiles"), "shooter.h")
    for text in (programs := re.findall(r"^```c\n(.*?)^```", page, re.S | re.M)):
        output = subprocess.check_output(compile_program(text))
    assert len(programs) == 2 and output == b"1000 of 1000 vectors match\n"


def test_command_preserves_edited_files(command):
    soccer.save_player(train_policy(), "p.json")
    for _ in range(2):
        assert command("export", "p.json", "--out", "p.h", "--vectors", 5)[0] == 0
    assert len(pd.read_csv("p_vectors.csv")) == 5
    Path("p_vectors.csv").write_text("edited")
    Path("p.h").unlink()
    status, _, error = command("export", "p.json", "--out", "p.h")
    assert status == 2 and "p_vectors.csv was edited" in error
    assert Path("p_vectors.csv").read_text() == "edited" and not Path("p.h").exists()


def test_export_runs_no_code_of_the_policy(command):
    soccer.save_player(train_policy(**POLICIES["own features"]), "p.json")
    policy = soccer.load_player("p.json")
    soccer.export_policy(policy)
    assert not policy.state.source.is_trusted
    assert "double features[POLICY_FEATURE_COUNT]" in Path("policy.h").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mixture.json"], "is a mixture"),
        (["strategy.json"], "A strategy is code"),
        (["charge"], "A strategy is code"),
        (["missing.json"], "Cannot read missing.json"),
        (["p.json", "--out", "p.json"], "out must end in"),
        (["p.json", "--prefix", "my-policy"], "prefix must start"),
        (["p.json", "--vectors", "0"], "vector_count must be between"),
    ],
)
def test_command_rejects_invalid_input(command, arguments, message):
    players = {"mixture": soccer.mix({"sway": 1, "charge": 1}), "strategy": "charge", "p": "random"}
    for name, player in players.items():
        soccer.save_player(player, f"{name}.json")
    status, _, error = command("export", *arguments)
    assert status == 2 and message in error
    assert not list(Path().glob("*.h"))
