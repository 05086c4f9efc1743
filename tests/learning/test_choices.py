"""The built-in action selection rules."""

import math

import numpy as np
import pytest
from learning_helpers import build_bandit, build_learner_settings, create_agent
from scipy import stats

import soccer
from soccer.learning import choices


@pytest.mark.parametrize(
    ("rewards", "hyperparameters", "weights"),
    [
        ((0, 0, 0), {"epsilon": 0}, (1, 1, 1)),
        ((1, 0, 0), {"epsilon": 0.3}, (0.8, 0.1, 0.1)),
        ((1, 0), {"epsilon": 0.8, "final_epsilon": 0}, (0.8, 0.2)),
        ((1, 0, -1), {"epsilon": 0, "temperature": 1}, np.exp([1, 0, -1])),
    ],
    ids=["ties", "epsilon", "falling epsilon", "softmax"],
)
def test_action_frequencies_match_probabilities(rewards, hyperparameters, weights):
    settings = build_learner_settings(alpha=1, **hyperparameters)
    visits = soccer.solve(build_bandit(*rewards), episodes=30_000, settings=settings).visits[0]
    assert stats.chisquare(visits, np.multiply(weights, 30_000 / sum(weights))).pvalue > 1e-4


def test_upper_confidence_samples_worse_action_until_bounds_separate():
    settings = build_learner_settings(alpha=1, epsilon=0, bonus=3)
    better, worse = soccer.solve(build_bandit(1, 0), episodes=10_000, settings=settings).visits[0]
    assert 3 / (worse + 1) ** 0.5 < 1 + 3 / better**0.5 < 3 / worse**0.5


@pytest.mark.parametrize(("second_value", "expected"), [(0.9, 0), (1.1, 1)])
def test_bonus_decays_with_square_root_of_visits(second_value, expected):
    agent = create_agent([[0, second_value]], epsilon=0, bonus=4)
    agent.visits[0] = 3, 15  # So the bonuses are 2 and 1.
    assert choices.upper_confidence(agent, 0) == expected


def test_upper_confidence_breaks_ties_randomly():
    agent = create_agent([[0, 0, 0]], epsilon=0, bonus=1)
    assert {choices.upper_confidence(agent, 0) for _ in range(60)} == {0, 1, 2}


@pytest.mark.parametrize(("temperature", "expected"), [(1e-3, {1}), (1e3, {0, 1})])
def test_softmax_is_greedy_only_at_low_temperature(temperature, expected):
    agent = create_agent([[0, 1]], epsilon=0, temperature=temperature)
    assert {choices.softmax(agent, 0) for _ in range(60)} == expected


def test_expected_value_uses_softmax_probabilities():
    value = 2 * math.log(3)  # Its odds are 3 to 1.
    agent = create_agent([[0, value]], epsilon=0.2, temperature=2)
    assert choices.expected_value(agent, 0) == pytest.approx((0.2 / 2 + 0.8 * 3 / 4) * value)


def test_cached_argmax_tracks_values_and_breaks_ties_randomly():
    agent = create_agent([[0, 1, 0]])
    assert agent.best(0) == 1
    agent.q[0, 2] = 2
    assert agent.best(0) == 2
    agent.q[0, 0] = 2
    assert {agent.best(0) for _ in range(100)} == {0, 2}
