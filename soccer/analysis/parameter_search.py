"""Optimising a strategy's parameters with SciPy's differential evolution."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from soccer import limits
from soccer.analysis import exploitability
from soccer.engine.rng import derive_key
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.players.models import Strategy
from soccer.players.registry import LEARNED, PlayerSpec
from soccer.progress import show_progress, update_progress
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings, flatten_settings
from soccer.simulation.evaluation import Evaluation, run_episodes
from soccer.simulation.settings import resolve_settings
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.simulation.workers import Workers

type Point = tuple[float, ...]  # A value for each varied parameter.
CANDIDATES_PER_PARAMETER, POPULATION_PER_PARAMETER = 100, 4
# The finalists are re-evaluated on more episodes, since the maximum of noisy estimates is biased.
FINALIST_COUNT, FINAL_EPISODE_FACTOR = 6, 5


@dataclass(frozen=True)
class Tuning:
    """The result of a parameter search.

    Attributes:
        player: The strategy with the best parameter values.
        parameters: Those values, by dotted name.
        evaluation: Its outcomes on held-out episodes. A learned opponent is trained for longer.
        untuned: The same evaluation of the strategy with its original values.
        candidates: The number of distinct candidates that were evaluated.
        at_an_end: The parameters within 1% of a bound, whose optimum may be outside their range.
    """

    player: Strategy
    parameters: dict[str, float]
    evaluation: Evaluation
    untuned: Evaluation
    candidates: int
    at_an_end: tuple[str, ...]

    @property
    def success_rate(self) -> float:
        """The success rate of `player` on held-out episodes, from 0 to 1."""
        return self.evaluation.success_rate(self.player.role)

    def __repr__(self) -> str:
        return f"<Tuning {self.player.name}: success rate {self.success_rate:.1%}>"


def tune(
    shooter: PlayerSpec = LEARNED,
    keeper: PlayerSpec = LEARNED,
    *,
    vary: Mapping[str, tuple[float, float]],
    episodes: int = 20_000,
    candidates: int | None = None,
    seed: int = 0,
    preset: Preset | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    progress: Callable[[int, int, Strategy, float], None] | None = None,
) -> Tuning:
    """Search for the parameter values that maximise one strategy's success rate.

    A `KeyboardInterrupt` stops the search, and the best candidate so far is evaluated.

    Args:
        shooter: The shooter. A "learned" opponent is retrained by `tiles` for each candidate.
        keeper: The keeper, likewise.
        vary: The (low, high) range of each parameter of one side, as in {"charge.gain": (0, 4)}.
        episodes: The number of test episodes, and of training episodes, for each candidate.
        candidates: The approximate number of candidates. By default, 100 for each parameter.
        seed: The seed of all random streams.
        preset: The rules, by name, file or value. By default, a trained player's or "thesis".
        settings: Overrides by dotted name, such as {"keeper.speed": 5}.
        workers: The number of threads. By default, one for each core.
        progress: A callback for each generation. It takes the numbers of evaluated and of planned
            candidates, the best strategy so far, and its success rate.

    Returns:
        The best strategy and its values, with its evaluation and that of the untuned strategy.
    """
    max_episodes = limits.MAX_SEARCH_EPISODES // FINAL_EPISODE_FACTOR
    require_count("episodes", episodes, max_episodes, minimum=100)
    ranges, pool = flatten_settings(vary), Workers(workers)
    if conflicts := ranges.keys() & flatten_settings(settings or {}).keys():
        raise SoccerError(f"'{min(conflicts)}' is in both vary and settings. Remove it from one.")
    problem = _Problem(resolve_settings(shooter, keeper, preset, settings).isolate_runs(), ranges)
    candidates = CANDIDATES_PER_PARAMETER * len(ranges) if candidates is None else candidates
    require_count("candidates", candidates, limits.MAX_TOTAL_RUNS)
    seeds = [int(derive_key(seed, "tuning", stage)) >> 1 for stage in range(3)]
    rates: dict[Point, float] = {}

    def evaluate_generation(_: Any, vectors: Iterable[np.ndarray]) -> list[float]:
        """Return the cost of each of `vectors`, estimated with common random numbers."""
        points = [problem.round_vector(vector) for vector in vectors]
        new_points = list(dict.fromkeys(point for point in points if point not in rates))
        jobs = [partial(problem.estimate_rate, point, episodes, seeds[0]) for point in new_points]
        for index, rate in pool.run_as_completed(jobs):
            rates[new_points[index]] = rate
        best = max(sorted(rates), key=rates.__getitem__)
        player = problem.build_player(best)
        update_progress("Tuning", len(rates), f"Best so far: {player.name}, {rates[best]:.1%}")
        if progress:
            progress(len(rates), candidates, player, rates[best])
        return [-rates[point] for point in points]

    with show_progress("Tuning", candidates):
        with suppress(KeyboardInterrupt):
            problem.minimize_cost(evaluate_generation, candidates, seed)
        if not rates:
            raise KeyboardInterrupt
        update_progress("Tuning", candidates, "Evaluating the best on held-out episodes")
        finalists = sorted(sorted(rates), key=rates.__getitem__)[-FINALIST_COUNT:]
        final_episodes = FINAL_EPISODE_FACTOR * episodes
        jobs = [partial(problem.estimate_rate, p, final_episodes, seeds[1]) for p in finalists]
        best = finalists[int(np.argmax(pool.run_in_order(jobs)))]
        players = problem.build_player(best), problem.strategy
        tuned, untuned = (problem.test_player(p, final_episodes, seeds[2], pool) for p in players)
    values = dict(zip(ranges, best, strict=True))
    at_bounds = [n for n, (a, b) in ranges.items() if abs(2 * values[n] - a - b) > 0.98 * (b - a)]
    return Tuning(players[0], values, tuned, untuned, len(rates), tuple(at_bounds))


class _Problem:
    """The search space and the objective for the strategy of `setup` that `ranges` refer to."""

    def __init__(self, setup: Setup, ranges: dict[str, Any]) -> None:
        strategies = [p for p in (setup.shooter, setup.keeper) if isinstance(p, Strategy)]
        owners = {name: strategy for strategy in strategies for name in strategy.settings}
        if not ranges:
            raise SoccerError("vary is empty; expected a range, such as {'charge.gain': (0, 4)}.")
        if not owners:
            raise SoccerError(f"vary={ranges} needs a player with parameters; neither has any.")
        for name, bounds in ranges.items():
            if name not in owners:
                raise build_name_error("parameter", name, owners)
            is_numeric_pair = np.shape(bounds) == (2,) and np.asarray(bounds).dtype.kind in "if"
            if not is_numeric_pair or bounds[0] >= bounds[1]:
                raise SoccerError(f"vary: {name} must be (low, high), low < high, not {bounds!r}.")
            for bound in bounds:  # This raises for a value that the strategy does not accept.
                owners[name].replace_parameters(**{owners[name].settings[name]: bound})
        if len({owners[name].role for name in ranges}) > 1:
            raise SoccerError(f"vary must name parameters of only one side, not {list(ranges)}.")
        self.setup, self.strategy = setup, owners[next(iter(ranges))]
        # These are keyed by the parameter's name without the strategy's prefix.
        self.bounds = {self.strategy.settings[name]: tuple(ranges[name]) for name in ranges}
        self.is_integer = {
            name: all(isinstance(value, int) for value in (self.strategy.parameters[name], *bounds))
            for name, bounds in self.bounds.items()
        }

    def minimize_cost(self, evaluate_generation: Any, candidate_count: int, seed: int) -> None:
        """Run differential evolution from the current values, for about `candidate_count`."""
        from scipy.optimize import differential_evolution

        low, high = np.transpose(bounds := [*self.bounds.values()])
        initial_values = [self.strategy.parameters[name] for name in self.bounds]
        population_factor = max(POPULATION_PER_PARAMETER, math.ceil(10 / len(bounds)))
        differential_evolution(
            float,  # It is never called, since `workers` evaluates a whole generation.
            bounds,
            popsize=population_factor,
            maxiter=max(0, candidate_count // (population_factor * len(bounds)) - 1),
            x0=np.clip(initial_values, low + 1e-9 * (high - low), high - 1e-9 * (high - low)),
            integrality=[*self.is_integer.values()],
            workers=evaluate_generation,
            updating="deferred",
            polish=False,
            tol=0,
            rng=seed,
        )

    def round_vector(self, vector: np.ndarray) -> Point:
        """Round to about 0.1% of each range, so that the printed values are the evaluated ones."""
        values = []
        for value, (name, (low, high)) in zip(vector.tolist(), self.bounds.items(), strict=True):
            digits = None if self.is_integer[name] else 3 - math.floor(math.log10(high - low) + 0.5)
            values.append(min(max(round(value, digits), low), high))
        return tuple(values)

    def build_player(self, point: Point) -> Strategy:
        """Return the strategy with the values of `point`, named as a spec that reproduces it."""
        player = self.strategy.replace_parameters(**dict(zip(self.bounds, point, strict=True)))
        return player.replace_name(player.function + player.parameter_suffix)

    def estimate_rate(self, point: Point, episodes: int, seed: int) -> float:
        """Return the success rate of the strategy with the values of `point`."""
        setup = self.setup.replace_player(self.build_player(point))
        return _train_and_evaluate(setup, episodes, seed).success_rate(self.strategy.role)

    def test_player(self, player: Strategy, episodes: int, seed: int, pool: Workers) -> Evaluation:
        """Return the final evaluation of `player`: for a keeper against a learner, as `exploit`."""
        setup = self.setup.replace_player(player)
        if "shooter" in setup.learning_roles:
            return exploitability.compute_exploitability(setup, episodes, seed, pool)
        return _train_and_evaluate(setup, exploitability.TRAINING_FACTOR * episodes, seed)


def _train_and_evaluate(setup: Setup, episodes: int, seed: int) -> Evaluation:
    """Train the learning side of `setup`, if any, for `episodes`, and test on as many."""
    if setup.learning_roles:
        setup = setup.replace_player(exploitability.train_sighted_policy(setup, episodes, seed))
    return run_episodes(Simulator(setup), derive_key(seed, "test"), episodes)
