"""The direct search for a best response."""

import itertools

import numpy as np
import pytest

import soccer
from soccer.analysis import best_response
from soccer.learning.trainer import resolve_learning_setup
from soccer.simulation.simulator import Simulator


@pytest.mark.parametrize(
    ("role", "opponent", "zones"), [("shooter", "charge", "polar 4x1"), ("keeper", "near", "2x2")]
)
def test_search_matches_exhaustive_enumeration(role, opponent, zones):
    best_found = soccer.best_found(role, opponent, 30_000, settings={"zones": zones})

    def estimate_rate(policy, episodes, seed):
        pair = (policy, opponent) if role == "shooter" else (opponent, policy)
        return soccer.evaluate(*pair, episodes, seed=seed).success_rate(role)

    one_hot = np.eye(len(best_found.actions))
    policies = [
        best_found.replace_tables(np.array(q), best_found.visits)
        for q in itertools.product(one_hot, repeat=4)
    ]
    finalists = sorted(policies, key=lambda policy: estimate_rate(policy, 1_500, seed=1))[-12:]
    best = max(finalists, key=lambda policy: estimate_rate(policy, 30_000, seed=2))
    error = (2 * 0.25 / 200_000) ** 0.5
    assert (
        estimate_rate(best_found, 200_000, seed=3)
        > estimate_rate(best, 200_000, seed=3) - 3 * error
    )


def test_hill_climbing_finds_only_scoring_action():
    # The keeper covers the right third and half of the centre.
    start = {"ball_x": 20, "ball_y": 0, "keeper_x": 52.5, "keeper_y": -3.5, "keeper_heading": 90}
    settings = {"start": start, "zones": "1x1", "shooter.kick_noise": 0}
    settings["keeper.capture_radius"] = 3.6
    simulator = Simulator(resolve_learning_setup("shooter", "still", "thesis", settings))
    key = np.uint64(0)
    sample = best_response.EpisodeSample(simulator, key, 50, np.array([0]))
    assert sample.optimize_actions().tolist() == [1]
    assert sample.wins.all()
    assert best_response._select_best(simulator, key, 50, list(np.arange(4)[:, None])).tolist() == [
        1
    ]


def test_incremental_replay_matches_full_replay():
    simulator = Simulator(resolve_learning_setup("shooter", "sway", "thesis", None))
    key = np.uint64(0)
    first, second = np.zeros(49, int), np.arange(49) % 4 * (np.arange(49) > 30)
    actual = best_response.EpisodeSample(simulator, key, 2_000, first).with_actions(second)
    expected = best_response.EpisodeSample(simulator, key, 2_000, second)
    assert expected.wins.any() and (actual.wins == expected.wins).all()
    assert (actual.visited == expected.visited).all()


@pytest.mark.parametrize("node_count", [300, best_response.MAX_CACHE_NODE_COUNT])
def test_cached_episodes_match_uncached_episodes(monkeypatch, node_count):
    simulator = Simulator(resolve_learning_setup("shooter", "sway", "thesis", None))

    def optimize_sample(max_node_count):
        monkeypatch.setattr(best_response, "MAX_CACHE_NODE_COUNT", max_node_count)
        sample = best_response.EpisodeSample(simulator, np.uint64(0), 200, np.zeros(49, int))
        return sample.optimize_actions().tolist(), sample.wins.tolist(), sample.visited.tolist()

    assert optimize_sample(node_count) == optimize_sample(0)


def test_too_many_states_are_rejected():
    with pytest.raises(soccer.SoccerError, match="at most 2,000 states"):
        soccer.best_found("shooter", "sway", settings={"zones": "50x50"})
