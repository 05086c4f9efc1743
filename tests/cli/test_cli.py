"""Command names, output, value parsing and invalid input."""

import configparser
import json
from pathlib import Path

import pytest

import soccer
from soccer.cli.options import expand_range, parse_value
from soccer.figures import rendering
from soccer.files import sanitize_file_name
from soccer.players.functions import BUILTIN_FUNCTIONS

TRAIN = "train shooter --against sway --runs 2 --episodes 200 --test-episodes 200"
RUN = "run --no-report --runs 2 --test-episodes 200"


def test_json_output_is_one_object_when_user_code_prints(command):
    Path("mine.py").write_text("print('hello')\ndef still(view):\n    return 52.0, 0.0\n")
    arguments = "evaluate --shooter near --keeper mine.py:still --episodes 1e3 --json"
    status, out, err = command(*arguments.split())
    assert status == 0 and "hello" in err
    assert json.loads(out)["episodes"] == sum(json.loads(out)["outcomes"].values()) == 1_000
    trained = json.loads(command(*TRAIN.replace("sway", "mine.py:still").split(), "--json")[1])
    assert len(trained["runs"]) == 2
    assert trained["success_rate"] == pytest.approx(sum(trained["runs"]) / 2)
    assert soccer.load_player(trained["policy"]).training["against"] == "still"


def test_version_option_prints_the_packaged_version(command):
    setup_config = configparser.ConfigParser()
    setup_config.read(Path(__file__).parents[2] / "setup.cfg")
    assert command("--version")[:2] == (0, setup_config["metadata"]["version"] + "\n")


def test_thesis_writes_a_result_directory(command, monkeypatch):
    # No searches, which are slow.
    monkeypatch.setattr("soccer.experiments.plan.MAX_DEFAULT_SEARCH_SETUPS", 0)
    arguments = "thesis --out t --seed 3 --runs 2 --episodes 100 --no-report --set keeper.speed=5"
    status, out, _ = command(*arguments.split(), "--test-episodes", 100)
    assert status == 0 and "keeper against near" in out
    assert soccer.Results("t").experiment["seed"] == 3 and Path("t/summary.csv").exists()


def test_options_override_the_file_and_use_a_new_directory(command):
    command(*TRAIN.split(), "--out", "first", "--set", "zones=2x2", "--set", "ball.speed=20")
    Path("slow.toml").write_text("[keeper]\nspeed = 2\n")
    options = "--seed 4 --preset slow.toml --set zones=3x4 --learner sarsa --vary ball.speed=21,22"
    assert command("run", "first/experiment.toml", "--no-report", *options.split())[0] == 0
    policy = soccer.Results("results/shooter").policy(1)
    assert (policy.training["seed"], policy.training["learner"]["rule"]) == (4, "sarsa")
    assert (policy.parameters.keeper.speed, policy.parameters.ball.speed) == (2, 22)
    assert policy.zones.shape[:2] == (3, 4)
    assert command("run", "first", "--no-report", "--out", "again")[0] == 0
    assert Path("again/summary.csv").read_bytes() == Path("first/summary.csv").read_bytes()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7", 7),
        (" 1e-2 ", 0.01),
        ("True", True),
        ("1,2", [1, 2]),
        ("[30]", [30]),
        ("[1,2],[3,4]", [[1, 2], [3, 4]]),
        ("sway,f.py:g(a=1,b=2)", ["sway", "f.py:g(a=1,b=2)"]),
        (r"C:\x\my.py:f", r"C:\x\my.py:f"),
        ("'polar 6x5'", "polar 6x5"),
    ],
)
def test_parse_value(text, value):
    assert parse_value(text) == value


def test_ranges_single_item_lists_and_windows_device_names(command):
    assert expand_range("0:0.3:4") == [0, 0.1, 0.2, 0.3]
    assert expand_range(r"C:\x\my.py:f") == [r"C:\x\my.py:f"]
    assert "[30.0]" in command("settings", "--set", "shooter.dribble_angles=30")[1]
    assert [sanitize_file_name(name) for name in ("NUL", "../a:b", "守门员")] == [
        "NUL-",
        "a-b",
        "守门员",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *[(f"train keeper --against near --runs={n}", "runs") for n in (0, -1, 2.5, "nan", 1e30)],
        (f"{TRAIN} --seed=-1", "seed"),
        (f"{TRAIN} --workers 0", "workers"),
        (f"{TRAIN} --learner txtbook", "Did you mean 'textbook'"),
        (f"{TRAIN} --preset vss", "Did you mean 'vsss'"),
        (f"{TRAIN} --language zh", "no effect with --no-report"),
        (f"{TRAIN} --set keeper.sped=1", "Did you mean 'keeper.speed'"),
        (f"{TRAIN} --set keeper.speed", "NAME=VALUE"),
        *[(f"{TRAIN} --set keeper.speed={v}", "speed") for v in (0, -1, "nan", "inf", "true")],
        (f"{TRAIN} --set keeper.speed=1 --set keeper.speed=2", "twice"),
        (f"{TRAIN} --set zones.columns=30,20", "edges must increase"),
        (f"{TRAIN} --set zones=1000x1000", "the limit is"),
        (f"{TRAIN} --set pitch.goal_width=100", "exceeds pitch.width"),
        (f"{TRAIN} --set start.ball_x=99", "outside the pitch"),
        (f"{RUN} --vary keeper=sway，charge", "full-width"),
        (f"{RUN} --vary keeper=near", "'near' is a shooter"),
        (f"{RUN} --vary keeper.speed=4:8", "LOW:HIGH:COUNT"),
        (f"{TRAIN} --set keeper_reaction=1", "Did you mean 'keeper.reaction_time'"),
        (f"{RUN} --vary keeper=sway,chrge", "Did you mean 'charge'"),
        (f"{RUN} --vary keeper.speed=1:inf:3", "finite"),
        (f"{RUN} --vary keeper.speed=1:2:1000000000", "count"),
        (f"{RUN} --vary keeper.speed=1,2 --set keeper.speed=3", "varied"),
        (r"evaluate --shooter near --keeper C:\x\my.py:f", r"Cannot read C:\x\my.py:"),
        ("evaluate --shooter near --keeper sway --episodes 0.5", "Expected an integer"),
        ("run missing.toml", "Cannot read missing.toml"),
        ("report .", "not a result directory"),
        ("trian", "train"),
    ],
)
def test_invalid_input_reports_the_cause_and_writes_nothing(command, arguments, cause):
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "") and cause in err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("runs = [", "not valid TOML"),
        ("format = 2", "upgrade"),
        ("model_version = 99", "Upgrade"),
        ("model_version = 0", "model version 0"),
        ("rnus = 3", "Did you mean 'runs'"),
        ("[set]\nzones = '2x2'", "Did you mean 'settings'"),
        ("keeper.speed = 7", "'keeper.speed' is a setting"),
        ("keepers = ['sway']", "list 'keeper' under vary"),
        ("[vary]\nkeeper = ['sway']\nruns = 3", "above the first [table]"),
        ("[vary]\nkeeper.speed = 7", "must be a list"),
    ],
)
def test_invalid_experiment_file_reports_the_cause(command, text, cause):
    Path("mine.toml").write_text(text)
    status, _, err = command("run", "mine.toml")
    assert status == 2 and cause in err and not Path("results").exists()


def test_unwritable_output_directory_is_rejected(command):
    Path("file").write_text("mine")
    status, _, err = command(*TRAIN.split(), "--out", "file/out")
    assert status == 2 and "Cannot write to" in err and Path("file").read_text() == "mine"


def test_missing_chinese_font_is_rejected_before_training(command, monkeypatch):
    monkeypatch.setattr(rendering, "_list_fonts", list)
    status, _, err = command("thesis", "--language", "zh")
    assert status == 2 and "Noto Sans CJK" in err and not Path("results").exists()


def test_players_lists_every_builtin_with_its_parameters(command):
    status, out, _ = command("players")
    rows = {tuple(line.split()[:2]): line for line in out.splitlines()}
    for role in ("shooter", "keeper"):
        assert all((role, name) in rows for name in (*BUILTIN_FUNCTIONS[role], "random"))
    assert status == 0 and "half_angle=8, gain=4" in rows["keeper", "charge"]


def test_space_after_a_comma_does_not_split_a_list(command):
    status, out, _ = command(*RUN.split(), "--shooter=near", "--vary", "keeper=sway,", "charge")
    assert status == 0 and "sway" in out and "charge" in out


@pytest.mark.parametrize(
    ("arguments", "hints"),
    [
        ("plot", ["soccer report DIRECTORY"]),
        ("evaluate --shooter near --keeper sway --set speed=2", ["'keeper.speed'", "'ball.speed'"]),
        ("evaluate --shooter near --keeper mine.py:slow", ["view.keeper_speed"]),
    ],
)
def test_common_mistakes_get_the_relevant_hint(command, arguments, hints):
    Path("mine.py").write_text("def slow(view):\n    return 50.0, view.keeper.speed\n")
    status, _, err = command(*arguments.split())
    assert status == 2 and all(hint in err for hint in hints)


@pytest.mark.parametrize(
    ("option", "warning"),
    [
        ("--set=keeper.capture_radius=130", "metres, not centimetres"),
        ("--set=keeper.reaction_time=200", "seconds, not milliseconds"),
        ("--shooter=mine.py:angle", "not degrees"),
        ("--keeper=mine.py:origin", "outside the penalty area"),
        ("--keeper=mine.py:delegate", None),
        ("--shooter=mine.py:corner", None),
    ],
)
def test_only_likely_unit_errors_get_a_warning(command, option, warning):
    Path("mine.py").write_text(
        "from soccer.strategies.keepers import charge\n"
        "angle, corner = (lambda view: view.shoot(30)), lambda view: view.shoot(7.5)\n"
        "origin, delegate = (lambda view: (0.0, 1.0)), lambda view: charge(view)\n"
    )
    options = {"--shooter": "near", "--keeper": "sway"} | dict([option.split("=", 1)])
    status, _, err = command("evaluate", "--episodes=50", *map("=".join, options.items()))
    warnings = [line for line in err.splitlines() if not line.startswith("Compiling")]
    assert status == 0 and [warning in line for line in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(("probability", "has_warning"), [(0.005, False), (0.02, True)])
def test_out_of_area_warning_needs_over_1_percent_of_calls(command, probability, has_warning):
    code = f"def k(view): return 60.0 if view.random() < {probability} else 50.0, 0.0\n"
    Path("mine.py").write_text(code)
    status, _, err = command("evaluate", "--episodes=5000", "--shooter=near", "--keeper=mine.py")
    assert status == 0 and ("outside the penalty area" in err) == has_warning
