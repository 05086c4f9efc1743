"""An approximate best response among zone policies, by direct policy search.

A zone does not reveal the keeper's position, so dynamic programming over zones is not optimal. The
search instead runs hill climbing from several initial policies. It changes the action of one state
at a time, and compares on the same episodes. An "action table" holds an action for each state.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from soccer import limits
from soccer.engine.rng import derive_key
from soccer.errors import SoccerError, require_count
from soccer.learning.duel_task import EpisodeCache, TrieNode, build_duel_task, play_action_table
from soccer.learning.tables import freeze_functions, retry_with_larger_tables
from soccer.learning.trainer import resolve_learning_setup, run_training
from soccer.players.learners import LEARNERS
from soccer.players.models import Policy, Role
from soccer.players.registry import PlayerSpec
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings
from soccer.simulation.policy_map import attach_policy_map
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.simulation.workers import generate_batches
from soccer.user_code.source import Scope

DEFAULT_EPISODE_COUNT = 100_000
# Hill climbing from a constant policy uses this fraction of the episodes. Finalists use all.
COARSE_FRACTION = 0.08
# A sequential test, on doubling blocks, rejects a change that is this many standard errors worse.
REJECTION_Z_SCORE, MIN_BLOCK_SIZE = 2.5, 200
MAX_SWEEP_COUNT = 8
# About half of a search's episodes repeat earlier ones. A sample caches them in at most 32 MB.
MAX_CACHE_NODE_COUNT = 2_000_000


class EpisodeSample:
    """Fixed episodes, with their `wins` and `visited` state bitsets under the table `actions`."""

    def __init__(self, simulator: Simulator, key: np.uint64, size: int, actions: Any) -> None:
        self.simulator, self.task = simulator, build_duel_task(simulator, key)
        self.actions, self.policy = actions.copy(), simulator.setup.learning_policy
        nodes = np.zeros(size + MAX_CACHE_NODE_COUNT + 1, TrieNode)
        self._cache = EpisodeCache(nodes, np.array([size]))
        self.wins, self.visited = self._play_episodes(np.arange(size))

    def with_actions(self, actions: np.ndarray) -> EpisodeSample:
        """Return the sample under `actions`, replaying only episodes that visit a changed state."""
        other = copy(self)
        other.actions, other.wins, other.visited = map(np.copy, (actions, self.wins, self.visited))
        changed_states = np.packbits(actions != self.actions, bitorder="little")
        if len(episodes := np.flatnonzero((self.visited & changed_states).any(axis=1))):
            other.wins[episodes], other.visited[episodes] = other._play_episodes(episodes)
        return other

    def optimize_actions(self) -> np.ndarray:
        """Return `actions` after hill climbing on the number of wins, one state at a time."""
        pending_states = np.bitwise_or.reduce(self.visited)
        # Sweep outwards from the goal, since a zone's best action depends on the zones after it.
        states = range(len(self.actions))[:: 1 if self.policy.zones.polar else -1]
        for state in [*states] * MAX_SWEEP_COUNT:
            byte, bit = state // 8, np.uint8(1 << state % 8)
            if pending_states[byte] & bit:
                episodes = np.flatnonzero(self.visited[:, byte] & bit != 0)
                candidates = sorted(set(range(len(self.policy.actions))) - {self.actions[state]})
                if sum(self._try_action(state, action, episodes) for action in candidates):
                    pending_states |= np.bitwise_or.reduce(self.visited[episodes])
                pending_states[byte] &= ~bit
        return self.actions

    def _try_action(self, state: int, action: int, episodes: np.ndarray) -> bool:
        """Adopt `action` in `state` if that wins more of `episodes`. Return whether adopted."""
        previous_action, self.actions[state] = self.actions[state], action
        blocks = []
        start = gain = changed_count = 0
        while start < len(episodes) and gain >= -REJECTION_Z_SCORE * changed_count**0.5:
            block = episodes[start : start + max(MIN_BLOCK_SIZE, start)]
            blocks.append(self._play_episodes(block))
            difference = blocks[-1][0] - self.wins[block]
            gain += int(difference.sum())
            changed_count += int(np.count_nonzero(difference))
            start += len(block)
        if gain > 0:
            self.wins[episodes], self.visited[episodes] = map(np.concat, zip(*blocks, strict=True))
        else:
            self.actions[state] = previous_action
        return gain > 0

    def _play_episodes(self, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wins = np.zeros(len(episodes), np.int8)
        visited = np.zeros((len(episodes), (len(self.actions) + 7) // 8), np.uint8)
        with self.simulator.activate_run((self.task["key"], episodes[0])):
            for start, stop in generate_batches(0, len(episodes)):
                batch = episodes[start:stop], wins[start:stop], visited[start:stop]
                play_action_table(self.task, self._cache, self.actions, batch)
        return wins, visited


def require_searchable(policy: Policy, episodes: int = DEFAULT_EPISODE_COUNT) -> None:
    """Raise `SoccerError` unless `episodes` and the states of `policy` are within the limits."""
    require_count("episodes", episodes, limits.MAX_SEARCH_EPISODES, minimum=100)
    if len(policy.q_values) > limits.MAX_SEARCH_STATES:
        raise SoccerError(
            f"The best-response search supports at most {limits.MAX_SEARCH_STATES:,} states, "
            f"but the policy has {len(policy.q_values):,}."
        )


def _select_best(simulator: Simulator, key: np.uint64, size: int, tables: list) -> np.ndarray:
    """Return the best of the action `tables`, by successive halving from `size` episodes."""
    while len({actions.tobytes() for actions in tables}) > 1:
        sample = EpisodeSample(simulator, key, size, tables[-1])
        win_counts = [sample.with_actions(actions).wins.sum() for actions in tables]
        better_half = np.argsort(win_counts, kind="stable")[len(tables) // 2 :]
        tables, size = [tables[index] for index in better_half], 2 * size
    return tables[0]


def search_best_response(
    setup: Setup, episodes: int = DEFAULT_EPISODE_COUNT, seed: int = 0, starts: Sequence = ()
) -> Policy:
    """Return the best policy found from each constant policy, a trained policy and `starts`."""
    scope = Scope()
    search = partial(_search_policies, episodes, seed, starts, scope)
    policy = retry_with_larger_tables(setup, scope, search)
    return attach_policy_map(freeze_functions(policy, setup, scope))


def _search_policies(
    episodes: int, seed: int, starts: Sequence[Policy], scope: Scope, setup: Setup
) -> Policy:
    require_searchable(untrained := setup.learning_policy, episodes)
    training_setup = replace(setup, learner=LEARNERS["default"])
    training = run_training(training_setup, episodes, seed, -1, scope=scope, records_curve=False)
    simulator, (state_count, action_count) = Simulator(setup, scope), untrained.q_values.shape
    coarse_key, selection_key, fine_key = (derive_key(seed, "search", stage) for stage in range(3))
    size = round(COARSE_FRACTION * episodes)
    constant = [np.full(state_count, action) for action in range(action_count)]
    coarse_sample = EpisodeSample(simulator, coarse_key, size, constant[0])
    optimized = [coarse_sample.with_actions(actions).optimize_actions() for actions in constant]
    q_tables = (policy.pad_tables(state_count).q_values for policy in (training.policy, *starts))
    # Each group gets a finalist, because the groups tend to reach different local optima.
    groups = constant + optimized, [q[:state_count].argmax(axis=1) for q in q_tables]
    first, second = (_select_best(simulator, selection_key, size, group) for group in groups)
    samples = [EpisodeSample(simulator, fine_key, episodes, first)]
    if (second != first).any():
        samples.append(samples[0].with_actions(second))
    best = _select_best(simulator, selection_key, episodes, [s.optimize_actions() for s in samples])
    visited = next(sample.visited for sample in samples if sample.actions is best)
    counts = [np.count_nonzero(visited[:, s // 8] & 1 << s % 8) for s in range(state_count)]
    q = np.eye(action_count)[best]
    metadata = {"against": setup.opponent.name, "search_episodes": episodes, "seed": seed}
    metadata["game"] = setup.identify_game()
    visits = (q * np.array(counts)[:, None]).astype(int)
    return untrained.replace_tables(q, visits, name="best found", training=metadata)


def best_found(
    role: Role,
    against: PlayerSpec,
    episodes: int = DEFAULT_EPISODE_COUNT,
    *,
    seed: int = 0,
    preset: Preset | None = None,
    settings: Settings | None = None,
) -> Policy:
    """Search for the best response to a fixed opponent, among policies over a learner's states.

    Args:
        role: The side to search a policy for, "shooter" or "keeper".
        against: The fixed opponent.
        episodes: The number of episodes that candidates are compared on.
        seed: The seed of all random streams.
        preset: The rules, by name, file or value. By default, a trained player's or "thesis".
        settings: Overrides by dotted name, such as {"zones": "3x3"}.

    Returns:
        The best policy found. Measure it with `evaluate`, which plays held-out episodes.
    """
    setup = resolve_learning_setup(role, against, preset, settings)
    return search_best_response(setup, episodes, seed)
