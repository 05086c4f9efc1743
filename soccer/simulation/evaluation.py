"""Evaluating two fixed players on held-out episodes, once or along a learning curve."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from soccer import limits
from soccer.engine.actions import find_zone_state
from soccer.engine.episode import choose_actions, reset_episode, step_episode
from soccer.engine.motion import record_frame
from soccer.engine.rng import derive_key
from soccer.engine.state import KEEPER, OUTCOMES, PLAYING, SHOOTER, TRUTH, unpack_context
from soccer.engine.view import get_view
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.jit.decorators import kernel
from soccer.players.models import Role
from soccer.players.registry import PlayerSpec
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings
from soccer.simulation.policy_map import verify_states
from soccer.simulation.settings import resolve_settings
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.simulation.workers import generate_batches

# Fractions of the training after which the greedy policy is tested: denser where it changes most.
CHECKPOINTS = (0, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class Evaluation:
    """The outcomes of the episodes between two fixed players.

    Attributes:
        counts: Episode counts, with a row for each starting zone and a column for each outcome.
    """

    counts: np.ndarray

    @property
    def episodes(self) -> int:
        """The number of episodes played."""
        return int(self.counts.sum())

    @property
    def outcomes(self) -> dict[str, int]:
        """The number of episodes that ended in each of goal, save, miss, tackle and no_shot."""
        return dict(zip(OUTCOMES, self.counts.sum(axis=0).tolist(), strict=True))

    @property
    def goal_rate(self) -> float:
        """The fraction of episodes that ended in a goal."""
        return self.outcomes["goal"] / self.episodes

    def success_rate(self, role: Role) -> float:
        """Return the fraction of episodes that `role`, "shooter" or "keeper", won."""
        return self.goal_rate if role == "shooter" else 1 - self.goal_rate

    def interval(self, outcome: str = "goal") -> tuple[float, float]:
        """Return Wilson's 95% interval (low, high) for the rate of `outcome`, as fractions."""
        if outcome not in OUTCOMES:
            raise build_name_error("outcome", outcome, OUTCOMES)
        # Importing scipy.stats would nearly double the time that `soccer evaluate` takes.
        weight = NormalDist().inv_cdf(0.975) ** 2 / self.episodes
        rate = self.outcomes[outcome] / self.episodes
        centre, margin = rate + weight / 2, (weight * (rate * (1 - rate) + weight / 4)) ** 0.5
        return max(0, (centre - margin) / (1 + weight)), min(1, (centre + margin) / (1 + weight))

    def get_success_interval(self, role: Role) -> tuple[float, float]:
        """Return Wilson's 95% interval (low, high) for `success_rate(role)`, as fractions."""
        low, high = self.interval()
        return (low, high) if role == "shooter" else (1 - high, 1 - low)

    def __repr__(self) -> str:
        return f"Evaluation(goal_rate={self.goal_rate:.4f}, outcomes={self.outcomes})"


def evaluate(
    shooter: PlayerSpec,
    keeper: PlayerSpec,
    episodes: int = 100_000,
    *,
    seed: int = 0,
    run: int = 0,
    preset: Preset | None = None,
    settings: Settings | None = None,
) -> Evaluation:
    """Play a fixed shooter against a fixed keeper, and count the outcomes.

    Args:
        shooter: A built-in's name, "FILE.py:FUNCTION", a function, or a policy or its file.
        keeper: The keeper, in the same forms as `shooter`.
        episodes: The number of episodes to play.
        seed: The random seed. One seed gives every pair of players the same episodes.
        run: The index of the run of an `Experiment` whose test episodes are played.
        preset: A preset's name, file or `Parameters`. By default a policy's own rules, or `thesis`.
        settings: Values by dotted name, such as {"keeper.speed": 7}, in metres and seconds.

    Returns:
        The counts of the outcomes, with their rates and intervals.
    """
    require_count("episodes", episodes, limits.MAX_EPISODES)
    key, setup = derive_test_key(seed, run), resolve_fixed_setup(shooter, keeper, preset, settings)
    return run_episodes(Simulator(setup), key, int(episodes))


def resolve_fixed_setup(
    shooter: PlayerSpec, keeper: PlayerSpec, preset: Preset | None, settings: Settings | None
) -> Setup:
    """Return the setup of two fixed players, or raise `SoccerError` if either is "learned"."""
    setup = verify_states(resolve_settings(shooter, keeper, preset, settings))
    for role in setup.learning_roles:
        raise SoccerError(f"{role} must be a strategy or a trained policy, not 'learned'.")
    return setup


def derive_test_key(seed: int, run: int) -> np.uint64:
    """Return the random key of the test episodes of `run`."""
    require_count("run", run, 2 * limits.MAX_RUNS, minimum=0)
    return derive_key(seed, "test", int(run))


def run_episodes(simulator: Simulator, key: np.uint64, episodes: int, first: int = 0) -> Evaluation:
    """Return the outcomes of `episodes` in `simulator`, starting at the index `first`.

    An episode's initial state and noise depend only on `key` and its index.
    """
    counts = np.zeros((simulator.zone_count, len(OUTCOMES)), np.int64)
    with simulator.activate_run((key, first)):
        for batch in generate_batches(first, first + episodes):
            _play_episodes(simulator.address, key, batch, counts)
    return Evaluation(counts)


@kernel
def _play_episodes(
    address: int, key: np.uint64, batch: tuple[int, int], counts: np.ndarray
) -> None:
    """Add each episode of `batch` to `counts`, by its starting zone and its outcome."""
    context, states = unpack_context(address)
    rules, state = context.rules, states[0]
    for episode in range(batch[0], batch[1]):
        reset_episode(rules, state, key, episode)
        if len(context.frames):
            record_frame(context, state, 0.0)
        zone = find_zone_state(get_view(rules, state, TRUTH), rules.zones, context.parameter_buffer)
        while state.outcome == PLAYING:
            step_episode(context, state, *choose_actions(context, state, SHOOTER, KEEPER))
        counts[zone, state.outcome] += 1


class Checkpoint(NamedTuple):
    """One point of a learning curve, after `episodes` of training."""

    episodes: int
    success_rate: float  # Of the greedy policy, on held-out episodes.
    training_rate: float  # While exploring, since the previous checkpoint.
    q_change: float  # Mean absolute difference from the final Q-values, weighted by visits.


def split_at_checkpoints(episodes: int) -> list[tuple[int, int]]:
    """Return the episode range that ends at each checkpoint. The first range is empty."""
    return list(pairwise([0, *sorted({round(fraction * episodes) for fraction in CHECKPOINTS})]))


class CurveEvaluator:
    """An evaluator that tests each checkpoint on new episodes, so sampling errors are independent.

    The test of the final policy has at least `min_final_size` episodes.
    """

    def __init__(self, episodes: int, seed: int, run: int, min_final_size: int = 0) -> None:
        self._key, self._played_count = derive_key(seed, "curve", run), 0
        self._size = min(max(episodes // 100, 200), 4_000)
        self.min_final_size = min_final_size

    def run_test(self, simulator: Simulator, is_final: bool = False) -> Evaluation:
        """Return the evaluation of the players in `simulator` on the next held-out episodes."""
        size = max(self._size, self.min_final_size) if is_final else self._size
        self._played_count += size
        return run_episodes(simulator, self._key, size, self._played_count - size)
