"""Tests that a saved policy retains its rules and reward unless settings override them."""

import json
import threading
from pathlib import Path

import pytest

import soccer
from soccer.experiments.plan import Plan

pytestmark = pytest.mark.usefixtures("working_directory")


def train_policy(opponent="sway", episodes=300, role="shooter", preset=None, **settings):
    return soccer.train(role, opponent, episodes=episodes, preset=preset, settings=settings).policy


def penalize_misses(before, after, outcome):
    return -3.0 if outcome.miss else outcome.success - outcome.failure


def test_warm_start_retains_visits_by_opponent_content_not_name():
    def retains_visits(first, opponent, **settings):
        second = train_policy(opponent, 1, initial_policy=first, **settings)
        return (second.visits >= first.visits).all()

    first = train_policy("guard", 2_000)
    assert retains_visits(first, soccer.variant("guard", name="renamed"))
    assert not retains_visits(first, "guard", **{"guard.depth": 12})
    old, new = (train_policy("near", episodes, "keeper") for episodes in (300, 400))
    first = train_policy(old, 2_000)
    assert retains_visits(first, soccer.variant(old, name="renamed")) and not retains_visits(
        first, new
    )
    old, new = (lambda view: (50, 0)), (lambda view: (45, 0))
    first = train_policy(old, 2_000)
    assert retains_visits(first, old) and not retains_visits(first, new)


@pytest.mark.parametrize("reward", [{"reward": penalize_misses}, {"rewards.miss": -3}])
def test_warm_start_retains_reward_unless_overridden(reward):
    soccer.save_player(train_policy(**reward), "first.json")
    implicit, explicit, replaced = (
        train_policy(initial_policy="first.json", **settings).q_values
        for settings in ({}, reward, {"reward": "none"})
    )
    assert (implicit == explicit).all() and (implicit != replaced).any()


def test_warm_start_rejects_file_without_reward_source():
    soccer.save_player(train_policy(reward=penalize_misses), "first.json")
    data = json.loads(Path("first.json").read_text()) | {"format": 2}
    del data["reward"]
    Path("first.json").write_text(json.dumps(data))
    with pytest.raises(soccer.SoccerError, match=r"reward=penalize_misses.*Set reward"):
        train_policy(initial_policy="first.json")


def test_policy_defaults_to_its_training_rules(command):
    policy = train_policy("goalie", preset="robocup2d")
    soccer.save_player(policy, "policy.json")
    trained_outcomes, default_outcomes, thesis_outcomes = (
        soccer.evaluate(policy, "goalie", 500, **preset).outcomes
        for preset in ({"preset": "robocup2d"}, {}, {"preset": "thesis"})
    )
    assert trained_outcomes == default_outcomes != thesis_outcomes
    arguments = ["--shooter=policy.json", "--keeper=goalie", "--episodes=500", "--json"]
    assert json.loads(command("evaluate", *arguments)[1])["outcomes"] == trained_outcomes
    fields = {"keeper": "goalie", "runs": 2, "test_episodes": 500}
    results = soccer.run(soccer.Experiment(vary={"shooter": [policy, "near"]}, **fields))
    assert results.runs["goal"][0] == trained_outcomes["goal"]
    assert train_policy("goalie", initial_policy=policy).parameters == policy.parameters
    with pytest.raises(soccer.SoccerError, match=r"different rules.*Set preset"):
        soccer.evaluate(policy, train_policy("near", role="keeper"), 500)


@pytest.mark.parametrize(
    "setting", [{"learner.opening": 0.5}, {"zones": "3x3"}, {"shooter.aims": 5}]
)
def test_warm_start_rejects_unused_setting(setting):
    settings = {"initial_policy": train_policy()} | setting
    with pytest.raises(soccer.SoccerError, match=f"{next(iter(setting))}"):
        train_policy(**settings)
    with pytest.raises(soccer.SoccerError, match=f"{next(iter(setting))}"):
        Plan(soccer.Experiment(settings=settings))


def test_sparse_state_counts_toward_the_limit_on_q_values():
    def encode_sparse_state(view):
        return 10_000 * int(view.ball.x // 7.5) + 100 * int((view.ball.y + 34) // 10)

    with pytest.raises(soccer.SoccerError, match="number of Q-values"):
        Plan(soccer.Experiment(runs=10_000, settings={"state": encode_sparse_state}))


@pytest.mark.parametrize("score", ["keeper", "shooter"])
def test_trained_against_error_names_both_learning_roles(score, command):
    arguments = ["--keeper=learned", "--shooter=learned", f"--score={score}"]
    status, _, stderr = command("run", *arguments, "--vary", "trained_against=near,learned")
    assert status == 2 and "both shooter and keeper are 'learned'" in stderr


def test_rules_that_are_set_or_varied_need_no_preset():
    policies = [train_policy(**{"keeper.speed": speed}) for speed in (4, 8)]
    vary = {"shooter": policies, "keeper.speed": [4, 8]}
    assert Plan(soccer.Experiment(vary=vary)).table["preset"]["name"] == "thesis"


def test_policy_with_unpicklable_reward_is_saved_and_evaluated():
    lock = threading.Lock()
    policy = train_policy(reward=lambda before, after, outcome: outcome.goal + lock.locked())
    soccer.save_player(policy, "policy.json")
    results = soccer.run(soccer.Experiment(shooter=policy, runs=2, test_episodes=100))
    assert results.runs["goal"][0] == soccer.evaluate("policy.json", "sway", 100).outcomes["goal"]


def test_runs_do_not_share_in_memory_reward_of_initial_policy():
    calls = []
    policy = train_policy(reward=lambda before, after, outcome: calls.append(0) or outcome.goal)
    call_count = len(calls)
    sizes = {"runs": 2, "episodes": 50, "test_episodes": 50, "best_found": False}
    results = soccer.run(soccer.Experiment(settings={"initial_policy": policy}, **sizes))
    assert len(calls) == call_count and results.policy().reward
