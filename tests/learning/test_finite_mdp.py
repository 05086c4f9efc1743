"""Finite tasks: known solutions, validation, and conversion from Gymnasium."""

import numpy as np
import pytest
from learning_helpers import build_learner_settings
from scipy import stats

import soccer


def test_grid_world_start_value_is_discounted_six_moves():
    q = soccer.solve(soccer.grid_world(), episodes=1_000_000).q_values
    assert q[0].max() == pytest.approx(59.049, abs=1e-6)


def load_toy_text_task(name):
    return soccer.Task.from_gymnasium(pytest.importorskip("gymnasium").make(name))


def test_cliff_walking_separates_q_learning_from_sarsa():
    task, settings = (
        load_toy_text_task("CliffWalking-v1"),
        build_learner_settings(alpha=0.5, gamma=1),
    )
    q_learning, sarsa = (
        [soccer.solve(task, name, 1_000, run=run, settings=settings) for run in range(10)]
        for name in ("textbook", "sarsa")
    )
    env = pytest.importorskip("gymnasium").make("CliffWalking-v1", max_episode_steps=50)
    for solution in q_learning:
        (state, _), total, is_done = env.reset(), 0, False
        while not is_done:
            state, reward, terminated, truncated, _ = env.step(solution.q_values[state].argmax())
            total, is_done = total + reward, terminated or truncated
        assert total == -13
    mean_returns = [
        [solution.returns[10:].mean() for solution in runs] for runs in (sarsa, q_learning)
    ]
    assert soccer.paired_difference(*mean_returns).low > 0


def test_frozen_lake_start_value_matches_reference():
    task = load_toy_text_task("FrozenLake-v1")
    settings = build_learner_settings(
        alpha=0.5, alpha_decay=1, alpha_patience=300, gamma=0.99, epsilon=0.5
    )
    runs = [soccer.solve(task, episodes=400_000, run=r, settings=settings) for r in range(10)]
    values = [solution.q_values[0].max() for solution in runs]
    assert stats.sem(values) < 0.002
    assert np.mean(values) == pytest.approx(0.542026, abs=4 * stats.sem(values))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[[(0.5, 0, 0, True)]]], "sum to 1"),
        ([[[(1.0, 1, 0, True)]]], r"states in range\(1\)"),
        ([[[(1.0, 0, np.nan, True)]]], "finite"),
        ([[[(1.0, 0)]]], "probability, next state"),
        ([[[(1.0, 0, 0, True)]], []], "one nonzero action count"),
        ({5: []}, "indexed from 0"),
    ],
)
def test_invalid_table_is_rejected(table, message):
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.Task(table)
