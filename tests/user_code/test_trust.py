"""Code that a received policy, preset or result names runs only once it is trusted."""

import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import soccer
from soccer import trust_store

CODE = """open("ran.txt", "w").close()
def side(view):
    return int(view.keeper.y > 0)
def k(view):
    return 50.0, 0.0
"""
OPERATIONS_BY_PATH = {
    "policy.json": lambda: soccer.evaluate("policy.json", "sway", 100),
    "team.toml": lambda: soccer.predict_shots(
        soccer.read_shots(soccer.RECORDED_SHOTS)[:5], preset="team.toml"
    ),
    "result": lambda: soccer.run(soccer.load_experiment("result"), "rerun"),
}
COMMANDS = [
    ["evaluate", "--shooter=policy.json", "--keeper=sway", "--episodes=100"],
    ["shots", "predict", "shots.csv", "--preset=team.toml", "--json"],
    ["run", "result", "--out=rerun", "--no-report"],
    ["run", "--vary", "shooter=policy.json,near", "--runs=2", "--out=rerun", "--no-report"],
]


def reset_process_state():
    trust_store._granted.clear()
    trust_store.preset_keepers.clear()
    Path("ran.txt").unlink(missing_ok=True)


@pytest.fixture
def saved_files(working_directory):
    Path("theirs.py").write_text(CODE)
    rules = soccer.load_preset("robocup2d").changed({"shots.keeper": "theirs.py:k"})
    soccer.save_preset(rules, "team.toml")
    sizes = {"runs": 2, "episodes": 100, "test_episodes": 100, "best_found": False}
    results = soccer.run(soccer.Experiment(settings={"state": "theirs.py:side"}, **sizes), "result")
    soccer.save_player(results.policy(), "policy.json")
    soccer.read_shots(soccer.RECORDED_SHOTS)[:5].to_csv("shots.csv", index=False)
    reset_process_state()


@pytest.fixture
def received_files(saved_files, monkeypatch, tmp_path_factory):
    for variable in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path_factory.mktemp("other-user")))


@pytest.mark.parametrize("path", OPERATIONS_BY_PATH)
def test_locally_created_files_need_no_trust(path, saved_files):
    OPERATIONS_BY_PATH[path]()
    assert Path("ran.txt").exists()


@pytest.mark.parametrize("path", OPERATIONS_BY_PATH)
def test_received_code_requires_trust_once(path, received_files):
    with pytest.raises(soccer.SoccerError, match=r"theirs\.py is code .* --trust"):
        OPERATIONS_BY_PATH[path]()
    soccer.trust(path)
    assert not Path("ran.txt").exists() and not Path("rerun").exists()
    reset_process_state()
    OPERATIONS_BY_PATH[path]()
    assert Path("ran.txt").exists()


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: " ".join(arguments[:2]))
def test_trust_option_is_required_and_persisted(arguments, received_files, command):
    status, _, stderr = command(*arguments)
    assert status == 2 and "--trust" in stderr and not Path("ran.txt").exists()
    assert not Path("rerun").exists()
    assert command(*arguments, "--trust")[0] == 0
    reset_process_state()
    assert command(*arguments)[0] == 0


def test_reading_plotting_and_saving_neither_run_nor_trust_code(received_files):
    policy = soccer.Results("result").policy()
    soccer.write_report("result", formats=["png"])
    soccer.save_player(policy, "resaved/policy.json")
    soccer.save_preset(soccer.load_preset("team.toml"), "resaved.toml")
    for operation in (
        lambda: soccer.figures.policy_map(policy, keeper=(50, 0)),
        lambda: soccer.evaluate("resaved/policy.json", "sway", 100),
        lambda: soccer.train("shooter", "sway", settings={"initial_policy": policy}),
        lambda: soccer.predict_shots("shots.csv", preset=soccer.load_preset("resaved.toml")),
    ):
        with pytest.raises(soccer.SoccerError, match="--trust"):
            operation()
    assert not Path("ran.txt").exists()


def test_file_added_to_trusted_copy_is_not_run(saved_files, monkeypatch):
    Path("theirs.py").write_text(f"import colorsys\n{CODE}")
    policy = soccer.train("shooter", "sway", episodes=100, settings={"state": "theirs.py:side"})
    soccer.save_player(policy.policy, "returned/policy.json")
    (copy,) = Path("returned").glob("side_*")
    (copy / "colorsys.py").write_text("raise SystemExit('the added file ran')\n")
    monkeypatch.delitem(sys.modules, "colorsys")
    assert soccer.evaluate("returned/policy.json", "sway", 100).episodes == 100


@pytest.mark.parametrize(
    "line",
    [
        'keeper = "sent.py"',
        'keeper = " sent.py (gain=2) "',
        "keeper = \"sent.py:k(name='other.py')\"",
        'keeper = { mix = { "sent.py" = 1 } }',
        'vary.keeper = "s*.py"',
        'vary.keeper = ["sway", "**/sen?.py:k"]',
        'cases = [{ keeper = "sent.py" }]',
        'attacker = "sent.py"',
    ],
)
def test_received_bare_file_or_pattern_requires_trust(line, working_directory):
    Path("received [1]").mkdir()
    Path("received [1]/sent.py").write_text(CODE)
    Path("received [1]/experiment.toml").write_text(f"model_version = 2\n{line}\n")
    with pytest.raises(soccer.SoccerError, match=r"sent\.py is code .* --trust"):
        soccer.run(soccer.load_experiment("received [1]"))
    soccer.trust("received [1]")
    assert trust_store.is_trusted(Path("received [1]/sent.py")) and not Path("ran.txt").exists()


@pytest.mark.parametrize(
    ("keeper", "message"), [("sent.py", "--trust"), ("still(use='sent.py')", None)]
)
def test_received_preset_cannot_run_a_bare_file(keeper, message, working_directory):
    Path("sent.py").write_text(CODE)
    Path("team.toml").write_text(f'shots.keeper = "{keeper}"\n')
    with pytest.raises(soccer.SoccerError, match=message) if message else nullcontext():
        OPERATIONS_BY_PATH["team.toml"]()
    assert not Path("ran.txt").exists()


def test_result_with_edited_code_requires_new_trust(saved_files):
    shutil.copytree("result", "returned")
    (file,) = Path("returned").glob("strategies/*/theirs.py")
    file.write_text(f"{CODE}# Edited.\n")
    with pytest.raises(soccer.SoccerError, match="--trust"):
        soccer.run(soccer.load_experiment("returned/experiment.toml"), "rerun")
    assert not Path("ran.txt").exists()
