"""Training one side of the duel against a fixed opponent, or both sides in self-play."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from soccer import limits
from soccer.errors import StrategyError, build_name_error, require_count
from soccer.learning import tables
from soccer.learning.duel_task import DuelSession, TableOverflowError
from soccer.learning.external import train_external
from soccer.learning.recorder import require_traceable
from soccer.players.functions import resolve_function
from soccer.players.learners import LEARNERS, LearnerSpec
from soccer.players.models import ROLES, Policy, Role, get_other_role
from soccer.players.registry import LEARNED, PlayerSpec
from soccer.progress import show_progress
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings
from soccer.simulation.evaluation import Checkpoint, CurveEvaluator, split_at_checkpoints
from soccer.simulation.policy_map import attach_policy_map, map_policy, verify_states
from soccer.simulation.settings import resolve_settings
from soccer.simulation.setup import Setup
from soccer.user_code.source import Scope

if TYPE_CHECKING:
    from pandas import DataFrame

# The episodes in all runs of one setup, from which specializing the engine saves time.
MIN_SPECIALIZED_EPISODES = 30_000_000
# A single run's curve is not averaged, so its last test is larger: within ±1.6 points at 95%.
FINAL_TEST_EPISODE_COUNT = 4_000


@dataclass(frozen=True)
class Training:
    """The result of one training run.

    Attributes:
        policy: The learned policy, which plays greedily.
        curve: The learning curve, with a checkpoint at up to 11 episode counts.
        opponent: The other side's result in self-play, and otherwise None.
        intervals: Wilson's 95% interval (low, high) of each checkpoint's success rate.
        q_tables: The Q-values at each checkpoint. An external learner has none.
        trace: A DataFrame with a row for each update in `trace_episode`, or None without one.
    """

    policy: Policy
    curve: list[Checkpoint]
    opponent: Training | None = None
    intervals: list[tuple[float, float]] = field(default_factory=list, repr=False)
    q_tables: list[np.ndarray] = field(default_factory=list, repr=False)
    trace: DataFrame | None = field(default=None, repr=False, compare=False)


def train(
    role: Role,
    against: PlayerSpec,
    learner: LearnerSpec = "default",
    episodes: int = 50_000,
    *,
    seed: int = 0,
    run: int = 0,
    preset: Preset | None = None,
    settings: Settings | None = None,
    trace_episode: int | None = None,
) -> Training:
    """Train one side of the duel for one run.

    Args:
        role: The side that learns, "shooter" or "keeper".
        against: The opponent: any player, or "learned" for self-play.
        learner: A built-in learner's name, an update function or an external learner.
        episodes: The number of training episodes.
        seed: The seed of all random streams.
        run: The index of the run. The policy equals that run's in an `Experiment`.
        preset: The rules, by name, file or value. By default, a trained player's or "thesis".
        settings: Overrides by dotted name, such as {"learner.gamma": 0.99}.
        trace_episode: The index, from 0, of an episode whose updates `Training.trace` lists.

    Returns:
        The policy and learning curve of `role`, and in self-play those of its opponent.
    """
    require_count("episodes", episodes, limits.MAX_EPISODES)
    require_count("run", run, limits.MAX_RUNS, minimum=0)
    setup = resolve_learning_setup(role, against, preset, settings, learner)
    require_traceable(setup.learner or LEARNERS["default"], trace_episode, episodes)
    with show_progress("Training", episodes, delay=0.5):
        training = run_training(
            setup,
            int(episodes),
            int(seed),
            int(run),
            min_final_test_size=FINAL_TEST_EPISODE_COUNT,
            trace_episode=trace_episode,
        )
    if training.opponent and role == "keeper":
        return replace(training.opponent, opponent=replace(training, opponent=None))
    return training


def resolve_learning_setup(
    role: Role, against: Any, preset: Preset | None, settings: Settings | None, learner: Any = None
) -> Setup:
    """Return the setup in which `role` learns against the player spec `against`."""
    if role not in ROLES:
        raise build_name_error("role", role, ROLES)
    shooter, keeper = (LEARNED, against) if role == "shooter" else (against, LEARNED)
    return verify_states(resolve_settings(shooter, keeper, preset, settings, learner))


def run_training(
    setup: Setup,
    episodes: int,
    seed: int,
    run: int,
    total_run_count: int = 1,
    scope: Scope | None = None,
    *,
    min_final_test_size: int = 0,
    trace_episode: int | None = None,
    records_curve: bool = True,
) -> Training:
    """Train `setup` for `episodes`, and return the result (the shooter's in self-play).

    `seed` and the index `run` select the random streams. `total_run_count` is the number of runs
    that share the compiled code, `scope` holds the user functions' instances, `min_final_test_size`
    is the minimum episode count of the last test, and `trace_episode` is the episode to trace.
    Without `records_curve`, a built-in learner plays no tests, and its curve is empty.
    """
    learner, scope = setup.learner or LEARNERS["default"], scope or Scope()
    if learner.tilings and not learner.outside and not setup.is_warm_start:
        features = learner.features or resolve_function("positions", "features")
        setup = tables.add_tilings(setup, scope, features, learner.tilings)
    specialize = episodes * total_run_count >= MIN_SPECIALIZED_EPISODES
    create_evaluator = partial(CurveEvaluator, episodes, seed, run, min_final_test_size)

    def train_tables(setup: Setup) -> list[Training]:
        for policy in setup.learning_policies:
            is_set = policy.visits | (policy.q_values != 0)
            q = np.where(is_set, policy.q_values, learner.initial_value)
            setup = setup.replace_learning_policies([policy.replace_tables(q, policy.visits)])
        session = DuelSession(
            setup, learner, episodes, seed, run, scope, specialize, trace_episode=trace_episode
        )
        with _convert_overflow_error(setup, scope):
            if records_curve:
                return _record_curves(session, episodes, create_evaluator())
            session.train_episodes(0, episodes)
        pairs = zip(setup.learning_policies, session.tables, strict=True)
        return [Training(policy.replace_tables(*table), []) for policy, table in pairs]

    game_id = setup.identify_game()  # Training may modify an in-memory object.
    if learner.outside:
        policy, curve, intervals = train_external(
            setup, episodes, seed, run, scope, create_evaluator()
        )
        results = [Training(policy, curve, intervals=intervals)]
    else:
        results = tables.retry_with_larger_tables(setup, scope, train_tables)
    names = {kind: function.name for kind, function in learner.get_functions().items()}
    metadata: dict[str, Any] = {"episodes": episodes, "seed": seed, "run": run}
    metadata["learner"] = learner.model_dump() | names
    metadata |= {"reward": setup.reward.name} if setup.reward else {}
    metadata["game"] = setup.identify_game() and game_id  # Training may have read a data file.

    def finalize_result(result: Training) -> Training:
        opponent = setup.get_player(get_other_role(result.policy.role))
        fields = {"training": {"against": opponent.name} | metadata, "reward": setup.reward}
        policy = tables.freeze_functions(result.policy, setup, scope).model_copy(update=fields)
        return replace(result, policy=attach_policy_map(policy))

    first, *others = map(finalize_result, results)
    return replace(first, opponent=others[0]) if others else first


@contextmanager
def _convert_overflow_error(setup: Setup, scope: Scope) -> Iterator[None]:
    """Turn a table overflow into `StrategyError` if an in-memory object has been modified.

    A restart cannot reset such an object, which is harmless only for a state function.
    """
    states = [p.state.source for p in setup.learning_policies if p.state and not p.tilings]
    sources = (source for source in scope.python_sources if states and source not in states)
    digests = [(s, s.find_digest()) for s in sources if s.in_memory_object is not None]
    try:
        yield
    except TableOverflowError:
        for name in (source.function for source, old in digests if source.find_digest() != old):
            raise StrategyError(
                f"A state index overflowed the table, so training must restart, but {name} has "
                f"changed its variables. Pass it as FILE.py:{name} or run an Experiment, which can "
                "reset them."
            ) from None
        raise


def _record_curves(
    session: DuelSession, episodes: int, evaluator: CurveEvaluator
) -> list[Training]:
    """Train `session` for `episodes`, and return each learner's policy and learning curve."""
    snapshots, results = [], []
    for start, stop in split_at_checkpoints(episodes):
        win_rates = session.train_episodes(start, stop) / (stop - start or np.nan)
        test = evaluator.run_test(session.simulator, is_final=stop == episodes)
        snapshots.append((stop, test, win_rates, [q.copy() for q, _ in session.tables]))
    for index, policy in enumerate(session.simulator.setup.learning_policies):
        q, visits = session.tables[index]
        visited, curve = np.flatnonzero(visits), []
        final_values, weights = q.take(visited), visits.take(visited) / visits.sum()
        for stop, test, win_rates, q_tables in snapshots:
            change = float((abs(q_tables[index].take(visited) - final_values) * weights).sum())
            success_rate = test.success_rate(policy.role)
            curve.append(Checkpoint(stop, success_rate, float(win_rates[index]), change))
        intervals = [test.get_success_interval(policy.role) for _, test, _, _ in snapshots]
        history = [q_tables[index] for *_, q_tables in snapshots]
        policy, trace = policy.replace_tables(q, visits), None
        if session.traces:
            trace = session.traces[index].to_dataframe(*policy.to_dataframe().axes)
        results.append(Training(policy, curve, None, intervals, history, trace))
    return results


def precompile_learners() -> None:
    """Compile the thesis's later training loops into the disk cache, for another process to load.

    That process concurrently compiles the engine and the loops of `default`, which it needs first.
    """
    for name, role in (("tiles", ROLES[0]), ("textbook", ROLES[0]), ("textbook", ROLES[1])):
        setup = resolve_learning_setup(role, "sway" if role == "shooter" else "near", None, None)
        DuelSession(setup, LEARNERS[name], 100, seed=0, run=0, scope=Scope())
    features = resolve_function("positions", "features")
    map_policy(tables.add_tilings(setup, Scope(), features, 1).learning_policy)
