"""The Nash equilibrium: among zone policies by double oracle, or sighted ones by self-play."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from soccer import limits
from soccer.analysis import best_response, self_play, staged_training
from soccer.analysis.exploitability import evaluate_setups, select_policies
from soccer.engine.rng import derive_key
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.learning.tables import size_tables
from soccer.players.models import ROLES, Mixture, Policy
from soccer.players.registry import LEARNED
from soccer.progress import show_progress, update_progress
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings, flatten_settings
from soccer.simulation.settings import resolve_settings
from soccer.simulation.setup import Setup
from soccer.simulation.workers import Workers
from soccer.user_code.source import Scope

# By method: the default of `episodes`, the default of `rounds`, and the episodes of each test.
METHODS = {
    "double_oracle": (best_response.DEFAULT_EPISODE_COUNT, 25, 400_000),
    "self_play": (4_000_000, 60, 50_000),
}
# After self-play, each of two best responses to a side trains on this fraction of the episodes.
# The minimum prevents a weak response from reporting a small gap for a short run.
RESPONSE_FRACTION, MIN_RESPONSE_EPISODES = 0.125, 60_000
SELECTION_EPISODE_COUNT = 10_000
# Each round searches on this fraction of the episodes. The final search uses all of them.
ROUND_FRACTION = 0.3
GAP_TOLERANCE = 0.005
# The shooter and the keeper, the best shooter and keeper found against them, and the round count.
type Result = tuple[Sequence[Mixture | Policy], Sequence[Policy], int]


@dataclass(frozen=True)
class Equilibrium:
    """An approximate equilibrium. All rates are goal rates, from 0 to 1, on held-out episodes.

    Attributes:
        shooter: The shooter's strategy: a `Mixture`, or from self-play a stochastic `Policy`.
        keeper: The keeper's strategy, likewise.
        value: The rate of `shooter` against `keeper`.
        upper: The rate of the best shooter found against `keeper`.
        lower: The rate of `shooter` against the best keeper found.
        rounds: The number of rounds that were run.
    """

    shooter: Mixture | Policy
    keeper: Mixture | Policy
    value: float
    upper: float
    lower: float
    rounds: int

    @property
    def gap(self) -> float:
        """The duality gap `upper - lower`, which is 0 at an exact equilibrium."""
        return self.upper - self.lower


def solve_matrix_game(payoffs: ArrayLike) -> tuple[float, np.ndarray, np.ndarray]:
    """Solve a two-player zero-sum game by linear programming.

    Args:
        payoffs: The matrix of payoffs to the row player, who maximises, in any unit.

    Returns:
        The value of the game, the probability of each row, and the probability of each column.
    """
    matrix = np.asarray(payoffs, float)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise SoccerError(f"payoffs must be a matrix of finite numbers, not {payoffs!r:.60}.")
    # The value lies between the maximin and the minimax of the pure strategies.
    row_minima, column_maxima = matrix.min(axis=1), matrix.max(axis=0)
    if (maximin := row_minima.max()) == (minimax := column_maxima.min()):
        rows, columns = np.zeros_like(row_minima), np.zeros_like(column_maxima)
        rows[row_minima.argmax()] = columns[column_maxima.argmin()] = 1
        return float(maximin), rows, columns
    # The solver's tolerances are absolute, so the payoffs need a scale. The largest always works,
    # but one huge penalty would make the others negligible, so the value's range is tried too.
    halved = matrix / 2 - maximin / 2  # Halving first prevents overflow.
    scales = abs(halved).max(), minimax / 2 - maximin / 2
    solutions = filter(None, (_solve_linear_program(halved, scale) for scale in scales))
    rows, columns = min(solutions, key=lambda pair: max(halved @ pair[1]) - min(pair[0] @ halved))
    return float(2 * (maximin / 2 + rows @ halved @ columns)), rows, columns


def _solve_linear_program(matrix: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return both mixed strategies for the payoffs `matrix / scale`, or None on failure."""
    row_count, column_count = matrix.shape
    with np.errstate(over="ignore"):
        scaled = (matrix / scale).clip(-1e12, 1e12)
    # Maximise v subject to every column paying at least v. The duals are the columns' strategy.
    result = linprog(
        c=[0] * row_count + [-1],
        A_ub=np.column_stack([-scaled.T, np.ones(column_count)]),
        b_ub=np.zeros(column_count),
        A_eq=[[1] * row_count + [0]],
        b_eq=[1],
        bounds=[(0, None)] * row_count + [(None, None)],
    )
    if not result.success:
        return None
    rows, columns = result.x[:row_count].clip(0), (-result.ineqlin.marginals).clip(0)
    return rows / rows.sum(), columns / columns.sum()


def equilibrium(
    episodes: int | None = None,
    *,
    method: Literal["double_oracle", "self_play"] = "double_oracle",
    rounds: int | None = None,
    seed: int = 0,
    preset: Preset = "thesis",
    settings: Settings | None = None,
    workers: int | None = None,
) -> Equilibrium:
    """Approximate the equilibrium of the duel, and test both sides against best responses.

    Args:
        episodes: For "double_oracle", the episodes of the final best-response searches (100,000 by
            default), of which a round uses 30%. For "self_play", the training episodes of each
            side (4,000,000 by default).
        method: "double_oracle" mixes zone policies: each round solves the matrix game between the
            policies so far, and adds both best responses. "self_play" trains stochastic policies
            that observe each other, with the actions of the "free" rung.
        rounds: For "double_oracle", the maximum number of rounds (25 by default). It stops early
            once the gap is below 0.005. For "self_play", the number of rounds (60 by default).
        seed: The seed of all random streams.
        preset: The rules, by name, file or value.
        settings: Overrides by dotted name, such as {"zones": "3x3"} or {"shooter.aims": 5}.
        workers: The number of threads. By default, one for each core.

    Returns:
        Both strategies, the goal rate between them, and the best responses' goal rates.
    """
    if method not in list(METHODS):
        raise build_name_error("method", method, METHODS)
    default_episodes, default_rounds, test_episodes = METHODS[method]
    episodes = default_episodes if episodes is None else episodes
    rounds = default_rounds if rounds is None else rounds
    require_count("rounds", rounds, limits.MAX_ROUNDS)
    setup = resolve_settings(LEARNED, LEARNED, preset, settings).isolate_runs()
    pool, run_method = Workers(workers), _run_double_oracle
    if method == "self_play":
        setup, run_method = _prepare_self_play(setup, settings), _run_self_play
    with show_progress("Solving", rounds + 1):
        (shooter, keeper), responses, round_count = run_method(setup, episodes, rounds, seed, pool)
        mixed = Setup(setup.parameters, shooter, keeper)
        setups = [mixed, *map(mixed.replace_player, responses)]
        tests = evaluate_setups(setups, derive_key(seed, "test"), test_episodes, pool)
    value, upper, lower = (test.goal_rate for test in tests)
    return Equilibrium(shooter, keeper, value, upper, lower, round_count)


def _prepare_self_play(setup: Setup, settings: Settings | None) -> Setup:
    """Return `setup` with the "free" actions, or raise `SoccerError` for an unusable setting."""
    names = flatten_settings(settings or {})
    for name in names:
        if name.startswith(("zones", "sees.", "state", "initial_policy")):
            raise SoccerError(f"{name} has no effect with method='self_play', which uses tiles.")
    return staged_training.extend_actions(setup, names)


def _run_self_play(setup: Setup, episodes: int, rounds: int, seed: int, pool: Workers) -> Result:
    require_count("episodes", episodes, limits.MAX_EPISODES, minimum=100)
    seeds = {role: int(derive_key(seed, f"self-play {role}")) >> 1 for role in ROLES}
    runs = [self_play.SelfPlayRun(setup, r, int(episodes), rounds, seeds[r]) for r in ROLES]
    for index in range(rounds):
        pool.run_in_order([partial(run.train_round, index) for run in runs])
        update_progress("Solving", index + 1, f"Round {index + 1} of {rounds}")
    update_progress("Solving", rounds, "Checking the result")
    players, responses = [run.build_main_policy() for run in runs], []
    response_episodes = max(round(RESPONSE_FRACTION * episodes), MIN_RESPONSE_EPISODES)
    train = partial(staged_training.train_response, episodes=response_episodes, seed=seed)
    for run, player in zip(runs, players, strict=True):
        # An untrained policy can find a weakness that the exploiter has never tried.
        untrained = setup.replace_player(player)
        starts = untrained, untrained.replace_learning_policies([run.get_exploiter()])
        candidates = pool.run_in_order([partial(train, start) for start in starts])
        best = select_policies(untrained, candidates, SELECTION_EPISODE_COUNT, seed, pool)
        responses.append(best[-1])
    return players, responses[::-1], rounds


def _run_double_oracle(
    setup: Setup, episodes: int, rounds: int, seed: int, pool: Workers
) -> Result:
    setup = size_tables(setup, Scope())
    for policy in setup.learning_policies:
        best_response.require_searchable(policy, episodes)
    round_episodes = round(ROUND_FRACTION * episodes)
    game = _RestrictedGame(setup, pool, derive_key(seed, "payoffs"), round_episodes)
    for round_count in range(1, rounds + 1):
        responses = game.search_responses(round_episodes, seed, round_count)
        if game.add_responses(responses) < GAP_TOLERANCE:
            break
        update_progress("Solving", round_count, f"Round {round_count} of up to {rounds}")
    update_progress("Solving", rounds, "Checking the result")
    return game.mixtures, game.search_responses(episodes, seed, 0), round_count


class _RestrictedGame:
    """The matrix game between two populations of policies, with goal rates as its payoffs."""

    def __init__(self, setup: Setup, pool: Workers, key: np.uint64, episodes: int) -> None:
        self.setup, self.pool, self.key, self.episodes = setup, pool, key, episodes
        self.populations = [_build_constant_policies(policy) for policy in setup.learning_policies]
        self.payoffs = np.full([len(policies) for policies in self.populations], np.nan)
        self._solve_game()

    def search_responses(self, episodes: int, seed: int, round_index: int) -> list[Policy]:
        """Return the best response of the shooter and of the keeper to the other's mixture."""
        seed, jobs = int(derive_key(seed, "round", round_index)) >> 1, []
        for side, policies in enumerate(self.populations):
            setup = self.setup.replace_player(self.mixtures[1 - side])
            starts = [policies[self.weights[side].argmax()], policies[-1]]
            jobs.append(partial(best_response.search_best_response, setup, episodes, seed, starts))
        return self.pool.run_in_order(jobs)

    def add_responses(self, responses: list[Policy]) -> float:
        """Add both `responses`, and return the gap between their rates against the old mixtures."""
        rows, columns = self.weights
        for policies, response in zip(self.populations, responses, strict=True):
            policies.append(response.replace_name(f"response {len(policies)}"))
        self.payoffs = np.pad(self.payoffs, (0, 1), constant_values=np.nan)
        self._solve_game()
        return self.payoffs[-1, :-1] @ columns - rows @ self.payoffs[:-1, -1]

    def _solve_game(self) -> None:
        """Estimate the missing payoffs on common episodes, and update `weights` and `mixtures`."""
        (shooters, keepers), is_missing = self.populations, np.isnan(self.payoffs)
        rules = self.setup.parameters
        setups = [Setup(rules, shooters[s], keepers[k]) for s, k in np.argwhere(is_missing)]
        tests = evaluate_setups(setups, self.key, self.episodes, self.pool)
        self.payoffs[is_missing] = [test.goal_rate for test in tests]
        self.weights = solve_matrix_game(self.payoffs)[1:]
        self.mixtures = list(map(_build_mixture, self.populations, self.weights, strict=True))


def _build_constant_policies(untrained: Policy) -> list[Policy]:
    """Return, for each action of `untrained`, the constant policy with that action."""
    zeros, visits = np.zeros(untrained.q_values.shape), untrained.visits
    return [
        untrained.replace_tables(zeros + row, visits, name=action.name, training={"constant": True})
        for action, row in zip(untrained.actions, np.eye(len(untrained.actions)), strict=True)
    ]


def _build_mixture(policies: list[Policy], probabilities: np.ndarray) -> Mixture:
    """Return the mixture of those `policies` whose `probabilities` are positive."""
    in_support = probabilities > 0
    players, weights = tuple(compress(policies, in_support)), tuple(probabilities[in_support])
    return Mixture(role=players[0].role, name="equilibrium", players=players, weights=weights)
