"""External learners, which train on a Gymnasium environment."""

import numpy as np
import pytest
from learning_helpers import train_threshold

import soccer


def test_external_learner_has_interval_for_each_checkpoint():
    training = soccer.train("shooter", "sway", train_threshold, 100)
    lows, highs = np.transpose(training.intervals)
    rates = np.array([checkpoint.success_rate for checkpoint in training.curve])
    has_policy = np.array([checkpoint.episodes >= 50 for checkpoint in training.curve])
    assert np.array_equal((lows < rates) & (rates < highs), has_policy)
    assert np.isnan(lows[~has_policy]).all()
    assert highs[-1] - lows[-1] < 2 * 1.96 * 0.5 / 4_000**0.5 < highs[-2] - lows[-2]


def test_external_learner_has_budget_and_separate_episodes():
    starts = []

    def record_starts(env, episodes, seed):
        starts.extend(env.reset(seed=0)[0][0] for _ in range(2))
        return lambda observation: 2

    for run in (0, 1):
        policy = soccer.train("shooter", "sway", record_starts, 10, run=run).policy
    assert len({*starts, np.float32(soccer.replay("near", "sway").ball_x[0] / 26.25 - 1)}) == 5
    assert (
        soccer.evaluate(policy, "sway", 300).outcomes
        == soccer.evaluate("centre", "sway", 300).outcomes
    )
    with pytest.raises(soccer.SoccerError, match="exceeded its budget of 100"):
        soccer.train("shooter", "sway", soccer.variant(train_threshold, extra=1), 100)


def train_continuous(env, episodes, seed):
    """Play one constant action, and return a policy that depends on the ball's position."""
    size = len(env.action_space.low)
    for _ in range(episodes):
        _, info = env.reset()
        while not info:
            info = env.step(np.ones(size))[-1]
    return lambda observation: [observation[0] - 0.5, observation[1], 0, 0][:size]


@pytest.mark.parametrize("role", ["shooter", "keeper"])
def test_continuous_learner_is_saved_replayed_and_reported(role, tmp_path):
    players = {"shooter": "near", "keeper": "sway", role: "learned"}
    experiment = soccer.Experiment(
        **players,
        learner=train_continuous,
        settings={"learner.action": "continuous"},
        runs=2,
        episodes=20,
        test_episodes=200,
    )
    results = soccer.run(experiment, tmp_path / "result", workers=2)
    policies = [results.policy(run=run) for run in range(2)]
    rates = [
        soccer.evaluate(**players | {role: policy}, episodes=200, run=run).success_rate(role)
        for run, policy in enumerate(policies)
    ]
    assert results.summary["success_rate"][0] == pytest.approx(np.mean(rates))
    assert soccer.replay(**players | {role: policies[0]}, outcome="goal").decisions
    # The categories are a dribble and three aims, or four depths, of which x - 0.5 misses one.
    assert {action for _, _, action in policies[0].sketch} == {role == "keeper", 1, 2, 3}
    assert soccer.write_report(results).is_file()


def test_action_type_has_no_effect_on_builtin_learner():
    with pytest.raises(soccer.SoccerError, match=r"learner\.action has no effect"):
        soccer.train("shooter", "sway", settings={"learner.action": "continuous"})
