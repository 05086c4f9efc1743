"""Tests that data of release 0.2.0 loads. data/format-2/study.py wrote it under Python 3.11."""

import pickletools
import shutil
from pathlib import Path

import pytest

import soccer

FORMAT_2 = Path(__file__).parents[1] / "data/format-2"
STORED_MODULE_PATHS = {
    "soccer.strategies.snapshot",
    "soccer.engine.view",
    "soccer.engine.rewards",
    "soccer.learning.agent",
    "soccer.learning.outside",
    "soccer.strategies.players",
    "soccer.rules.zones",
    "soccer.rules.parameters",
}


@pytest.fixture
def stored_directory(tmp_path, monkeypatch):
    """Return a trusted temporary copy of the stored data."""
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(FORMAT_2, tmp_path / "stored")
    soccer.trust(directory / "result")
    soccer.trust(directory / "keeper/policy.json")
    return directory


def test_fixtures_name_every_internal_module_that_a_release_can_store():
    operations = (pickletools.genops(path.read_bytes()) for path in FORMAT_2.rglob("*.pickle"))
    arguments = {
        argument for pickle_operations in operations for _, argument, _ in pickle_operations
    }
    assert arguments >= STORED_MODULE_PATHS


def test_stored_experiment_reproduces_its_runs(stored_directory):
    pytest.importorskip("gymnasium")
    rerun = soccer.run(soccer.load_experiment(stored_directory / "result"), "rerun")
    assert rerun.runs.equals(soccer.Results(stored_directory / "result").runs)


@pytest.mark.parametrize("cell", [2, 3, 4, 6])
def test_stored_policy_reproduces_its_evaluation(stored_directory, cell):
    results = soccer.Results(stored_directory / "result")
    evaluation = soccer.evaluate(results.policy(cell, 1), "sway", 100, run=1)
    assert evaluation.outcomes["goal"] == results.runs.query(f"cell == {cell}")["goal"].iloc[1]


def test_stored_policy_with_user_actions_reproduces_its_outcomes(stored_directory):
    outcomes = soccer.evaluate("near", stored_directory / "keeper/policy.json", 1000).outcomes
    assert outcomes == {"goal": 564, "save": 292, "miss": 144, "tackle": 0, "no_shot": 0}


def test_generated_methods_from_another_python_are_rebuilt(stored_directory):
    (file,) = stored_directory.glob("classes/*/keeper.py")
    start = {"start.ball_x": 0, "start.ball_y": 0, "time_limit": 4}
    replay = soccer.replay("dribble", f"{file}:keeper", settings=start)
    assert (replay.keeper_x[-1], replay.keeper_y[-1]) == (44.5, 6.0)
