"""Experiments that train a new shooter against each run's frozen keeper."""

from pathlib import Path

import numpy as np
import pytest

import soccer
from soccer import Experiment
from soccer.experiments.directory import ResultDirectory
from soccer.experiments.plan import Plan

pytestmark = pytest.mark.usefixtures("working_directory")
EXPERIMENT = Experiment(
    shooter="near",
    attacker="textbook",
    vary={"keeper": ["learned", "sway"]},
    runs=4,
    episodes=600,
    test_episodes=300,
    seed=3,
)


def test_each_run_equals_training_attacking_and_evaluating():
    keeper_settings = {"learner.gamma": 0.5, "rewards.goal": -5}
    results = soccer.run(EXPERIMENT.replaced(settings=keeper_settings))
    attack_seed = results.policy(0, opponent=True).training["seed"]
    assert attack_seed != 3 and results.summary["role"].eq("keeper").all()
    for row in results.runs.itertuples():
        keeper = row.keeper
        if keeper == "learned":
            keeper = soccer.train(
                "keeper", "near", episodes=600, seed=3, run=row.run, settings=keeper_settings
            ).policy
            assert np.array_equal(results.policy(row.cell, row.run).q_values, keeper.q_values)
        shooter = soccer.train("shooter", keeper, "textbook", 600, seed=attack_seed, run=row.run)
        stored = results.policy(row.cell, row.run, opponent=True)
        assert np.array_equal(stored.q_values, shooter.policy.q_values)
        evaluation = soccer.evaluate(shooter.policy, keeper, 300, seed=3, run=row.run)
        assert row.success_rate == pytest.approx(evaluation.success_rate("keeper"))
    final_rates = results.curves.query("episodes == 600")["success_rate"]
    assert final_rates.tolist() == results.runs["success_rate"].tolist()


def test_resumed_and_stored_experiments_give_the_same_results(monkeypatch, capsys):
    expected, save_output = soccer.run(EXPERIMENT, "whole", workers=2), ResultDirectory.save_output

    def save_and_interrupt(*arguments):
        save_output(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ResultDirectory, "save_output", save_and_interrupt)
        soccer.run(EXPERIMENT, "resumed", workers=1)
    for results in (
        soccer.run(EXPERIMENT, "resumed", workers=1),
        soccer.run(soccer.load_experiment("whole"), "again"),
    ):
        assert results.runs.equals(expected.runs)
        assert results.policy(0, 3, opponent=True) == expected.policy(0, 3, opponent=True)
    assert "Resuming: 1 of" in capsys.readouterr().err


def test_command_writes_the_report(command):
    arguments = ["--attacker=textbook", "--vary=keeper=learned,sway"]
    arguments += ["--shooter=near", "--runs=2", "--episodes=200", "--test-episodes=100"]
    assert command("run", *arguments, "--workers=1", "--out=out")[0] == 0
    assert Path("out/report.html").exists()
    assert soccer.Results("out").experiment["attacker"] == "textbook"


@pytest.mark.parametrize(
    ("fields", "opponents"),
    [
        ({"trained_against": "left"}, ["left"]),
        ({}, ["learned"]),
        ({"vary": {"trained_against": ["left", "near"]}}, ["left", "near"]),
    ],
)
def test_keeper_trains_against_its_own_opponent(fields, opponents):
    cells = Plan(Experiment(keeper="learned", attacker="sarsa", **fields)).cells
    assert [cell.training.shooter.name for cell in cells] == opponents
    assert {cell.role for cell in cells} == {"keeper"}


def test_attacker_can_be_varied_or_set_in_a_case():
    sizes = {"shooter": "near", "keeper": "learned", "runs": 2, "episodes": 200}
    sizes |= {"test_episodes": 100, "best_found": False, "learners": {"mine": {"alpha": 0.5}}}
    varied = soccer.run(Experiment(vary={"attacker": ["none", "mine"]}, **sizes))
    listed = soccer.run(Experiment(cases=[{}, {"attacker": "mine"}], **sizes))
    assert listed.summary["arm"].tolist() == ["near vs default", "mine vs default"]
    assert varied.summary["success_rate"].equals(listed.summary["success_rate"])
    assert varied.policy(0) == varied.policy(1)
    assert varied.policy(1, opponent=True).training["learner"]["alpha"] == 0.5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shooter": "near"}, "shooter has no effect with an attacker, unless the keeper"),
        ({"settings": {"learner.alpha": 0.5}}, "learner.alpha has no effect with an attacker"),
        ({"keeper": "learned", "shooter": "near", "trained_against": "left"}, "shooter has no"),
        ({"best_found": True}, "no attacker"),
        ({"attacker": "tils"}, "Did you mean 'tiles'"),
    ],
)
def test_unused_or_invalid_value_is_rejected(fields, message):
    with pytest.raises(soccer.SoccerError, match=message):
        Plan(Experiment(**{"attacker": "textbook"} | fields))
