"""Finite Markov decision processes: transition tables as tasks for the training loop."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from soccer import limits
from soccer.engine.rng import derive_key, draw_uniform
from soccer.engine.state import STREAM
from soccer.errors import SoccerError, require_count
from soccer.jit.decorators import inline
from soccer.jit.intrinsics import Record
from soccer.learning import loop
from soccer.learning.agent import add_terminal_row, create_run_state
from soccer.learning.loop import RUNNING, TERMINATED, TRUNCATED
from soccer.learning.recorder import Trace, require_traceable
from soccer.players.learners import LearnerSpec
from soccer.players.models import label_table
from soccer.rules.validation import Settings
from soccer.simulation.settings import resolve_learner_settings
from soccer.simulation.workers import generate_batches
from soccer.user_code.runtime import seed_global_generators
from soccer.user_code.source import Scope

if TYPE_CHECKING:
    from pandas import DataFrame

GRID_SIZE = 5
GRID_ACTION_NAMES = ("up", "down", "left", "right")
GRID_MOVES: tuple[tuple[int, int], ...] = ((0, -1), (0, 1), (-1, 0), (1, 0))
GRID_TERMINAL_REWARDS = {(2, 1): -100, (1, 2): -100, (2, 2): 100}

CURVE_POINT_COUNT = 20
VALIDATION_STEP_COUNT = 2_000
# Gymnasium's wrappers that leave the transitions and rewards unchanged.
TRANSPARENT_WRAPPERS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Autoreset"),
    *("RecordVideo", "RenderCollection", "HumanRendering"),
)
TABLE_HINT = "Pass the intended table to Task(table, start, step_limit)."
OUTCOME_FORMAT = "a list of (probability, next state, reward, terminated)"


class Transition(Record):
    """One possible outcome of a state and an action."""

    cumulative_probability: float  # Of the outcomes before this one.
    reward: float
    next_state: int
    status: int


class Rollout(Record):
    """The mutable state of the simulation of a table."""

    step_count: int
    step_limit: int
    stream: np.ndarray = STREAM


class TableTask(NamedTuple):
    """A `Task` in the form that compiled code takes."""

    transitions: np.ndarray  # By state, action and outcome.
    starts: np.ndarray
    rollout: Rollout


@inline
def _draw_outcome_index(outcomes: np.ndarray, stream: np.ndarray) -> np.uint64:
    sample, index = draw_uniform(stream), np.uint64(0)
    for candidate in range(1, len(outcomes)):
        index += np.uint64(sample >= outcomes[np.uint64(candidate)].cumulative_probability)
    return index


@inline
def _reset_table(task: TableTask, episode: int) -> tuple[int, int]:
    rollout = task.rollout
    rollout.step_count = 0
    return task.starts[_draw_outcome_index(task.starts, rollout.stream)].next_state, 0


@inline
def _step_table(task: TableTask, state: int, action: int, _: int) -> loop.StepResult:
    rollout, outcomes = task.rollout, task.transitions[np.uint64(state), np.uint64(action)]
    outcome = outcomes[_draw_outcome_index(outcomes, rollout.stream)]
    rollout.step_count += 1
    is_truncated = rollout.step_count >= rollout.step_limit and outcome.status == RUNNING
    return outcome.next_state, 0, outcome.reward, 0.0, TRUNCATED if is_truncated else outcome.status


class Task:
    """A finite Markov decision process, which `solve` trains a learner on.

    Args:
        table: `table[state][action]` lists the outcomes as (probability, next state, reward,
            terminated), as in Gymnasium's toy-text environments. Indices start at 0.
        start: The index of the initial state, or the probability of each state.
        step_limit: The number of steps after which an episode is truncated. Its last state is not
            terminal, so the last update still bootstraps.
        state_names: A distinct label for each state, for tables and traces. By default, its index.
        action_names: A distinct label for each action, likewise.
    """

    def __init__(
        self,
        table: Mapping | Sequence,
        start: int | Sequence[float] = 0,
        step_limit: int = 10_000,
        *,
        state_names: Sequence | None = None,
        action_names: Sequence | None = None,
    ) -> None:
        require_count("The number of states", len(table), limits.MAX_STATES)
        require_count("step_limit", step_limit, limits.MAX_DECISIONS)
        self.state_count, self.step_limit = len(table), int(step_limit)
        try:
            rows = [[table[s][a] for a in range(len(table[s]))] for s in range(len(table))]
        except (KeyError, TypeError) as error:
            message = f"The states and actions of table must be indexed from 0: {error!r}."
            raise SoccerError(message) from None
        if len(counts := sorted({len(row) for row in rows})) > 1 or not rows[0]:
            raise SoccerError(f"table needs one nonzero action count for all states, not {counts}.")
        shape = len(rows), len(rows[0]), max(len(outcomes) for row in rows for outcomes in row)
        require_count("The size of table", np.prod(shape), limits.MAX_TRANSITIONS)
        self.state_names = _resolve_labels("state_names", state_names, shape[0])
        self.action_names = _resolve_labels("action_names", action_names, shape[1])
        self.transitions = np.zeros(shape, Transition)
        for s, a in np.ndindex(shape[:2]):
            self._fill_transitions(self.transitions[s, a], rows[s][a], f"table[{s}][{a}]")
        probabilities = {start: 1.0} if np.isscalar(start) else dict(enumerate(np.ravel(start)))
        starts = [(p, state, 0, False) for state, p in probabilities.items() if p]
        self.starts = np.zeros(len(starts), Transition)
        self._fill_transitions(self.starts, starts, "start")

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """Build the task of a Gymnasium toy-text environment.

        Args:
            env: An environment with a transition table `P` and an `initial_state_distrib`.

        Returns:
            The task, whose `step_limit` is that of the shortest `TimeLimit` wrapper.

        Raises:
            SoccerError: If a wrapper or the environment itself may deviate from `P`.
        """
        env, step_limit = _unwrap_env(env)
        name = type(env).__name__
        for attribute in ("P", "initial_state_distrib"):
            if not hasattr(env, attribute):
                raise SoccerError(f"env {name} has no attribute `{attribute}`. {TABLE_HINT}")
        task = cls(env.P, env.initial_state_distrib, step_limit)
        if deviation := _find_deviation(env):
            raise SoccerError(f"env {name} deviates from its table `P`: {deviation}. {TABLE_HINT}")
        return task

    def _fill_transitions(self, records: np.ndarray, outcomes: Any, name: str) -> None:
        """Validate `outcomes`, which errors call `name`, and write them to `records`."""
        try:
            p, states, rewards, terminated = np.array(outcomes, float).T
        except TypeError, ValueError:
            raise SoccerError(f"{name} must be {OUTCOME_FORMAT}, not {outcomes!r:.60}.") from None
        if not ((p >= 0).all() and abs(p.sum() - 1) < 1e-6):
            raise SoccerError(f"{name} needs non-negative probabilities that sum to 1, not {p}.")
        if not ((states >= 0) & (states < self.state_count) & (states % 1 == 0)).all():
            raise SoccerError(f"{name} needs states in range({self.state_count}), not {states}.")
        if not (abs(rewards) < 1e15).all():
            raise SoccerError(f"{name} needs finite rewards within ±1e15, not {rewards}.")
        records["cumulative_probability"] = np.inf  # Padding is never drawn.
        used = records[: len(p)]
        used["cumulative_probability"], used["next_state"] = np.cumsum(p) - p, states
        used["reward"], used["status"] = rewards, np.where(terminated, TERMINATED, RUNNING)


def _resolve_labels(parameter: str, labels: Any, count: int) -> Sequence:
    """Return `count` distinct `labels`, or the indices if it is None."""
    if labels is None:
        return range(count)
    with suppress(TypeError):
        if len(labels) == len(set(labels)) == count:
            return list(labels)
    raise SoccerError(f"{parameter} must be {count} distinct labels, not {labels!r:.60}.")


def _unwrap_env(env: Any) -> tuple[Any, int]:
    """Return the innermost environment of `env`, and the shortest time limit of its wrappers."""
    step_limits = []
    while env is not getattr(env, "unwrapped", env):
        name = type(env).__name__
        if not type(env).__module__.startswith("gymnasium.") or name not in TRANSPARENT_WRAPPERS:
            raise SoccerError(
                f"env has the wrapper {name}, which may deviate from the table `P`. {TABLE_HINT} "
                "If the wrapper changes nothing, remove it."
            )
        if name == "TimeLimit":
            step_limits.append(env._max_episode_steps)  # Only a registered env has a `spec`.
        env = env.env
    return env, min(step_limits, default=limits.MAX_DECISIONS)


def _find_deviation(env: Any) -> str | None:
    """Return a description of how `env` deviates from its table `P`, or None."""
    if getattr(env, "fickle_passenger", False):
        return "fickle_passenger=True adds transitions"
    if all(method.__module__.startswith("gymnasium.") for method in (env.step, env.reset)):
        return None
    if any(base.__module__.startswith("gymnasium.envs.") for base in type(env).__mro__):
        return "it overrides the step() or reset() that the table describes"
    # A custom environment can only be checked by sampling.
    env, rng, state = copy.deepcopy(env), np.random.default_rng(0), None
    for seed in range(VALIDATION_STEP_COUNT):
        if state is None:
            state = env.reset(seed=seed)[0]
            if state not in np.flatnonzero(env.initial_state_distrib):
                return f"it started in state {state}, whose initial probability is 0"
        action = int(rng.integers(len(env.P[state])))
        next_state, reward, terminated, truncated, _ = env.step(action)
        expected = [outcome[1:] for outcome in env.P[state][action] if outcome[0]]
        if not np.isclose(expected, (next_state, reward, terminated), 1e-6).all(axis=1).any():
            return f"action {action} in state {state} returned {(next_state, reward, terminated)}"
        if truncated and not terminated:
            return "it truncates episodes without a TimeLimit wrapper"
        state = None if terminated else next_state
    return None


def grid_world() -> Task:
    """Build the thesis's introductory grid world.

    Returns:
        A task with 5 x 5 cells, in which cell (x, y), with y down, is state y * 5 + x. The actions
        are up, down, left and right. Episodes start at (0, 0), and terminate at (2, 2) with a
        reward of 100, or at (2, 1) or (1, 2) with a reward of -100.
    """

    def list_outcomes(x: int, y: int) -> list[tuple[float, int, float, bool]]:
        x, y = np.clip((x, y), 0, GRID_SIZE - 1)
        reward = GRID_TERMINAL_REWARDS.get((x, y), 0)
        return [(1.0, y * GRID_SIZE + x, reward, (x, y) in GRID_TERMINAL_REWARDS)]

    cells = [(x, y) for y, x in np.ndindex(GRID_SIZE, GRID_SIZE)]
    table = [[list_outcomes(x + dx, y + dy) for dx, dy in GRID_MOVES] for x, y in cells]
    return Task(table, state_names=[*map(str, cells)], action_names=GRID_ACTION_NAMES)


@dataclass(frozen=True)
class Solution:
    """The result of one training run on a finite task.

    Attributes:
        q_values: The learned Q-values, by state and action.
        visits: The number of updates of each Q-value.
        returns: The mean undiscounted return during training, in each of 20 equal episode ranges.
        q_tables: The Q-values by the number of episodes trained: 0, and each range's end.
        task: The task that was solved.
        trace: A DataFrame with a row for each update in `trace_episode`, or None without one.
    """

    q_values: np.ndarray
    visits: np.ndarray
    returns: np.ndarray
    q_tables: dict[int, np.ndarray] = field(default_factory=dict, repr=False)
    task: Task | None = field(default=None, repr=False)
    trace: DataFrame | None = field(default=None, repr=False)

    def to_dataframe(self, values: np.ndarray | None = None) -> DataFrame:
        """Return the Q-table with labelled rows and columns.

        Args:
            values: An array to label in place of `q_values`, such as `visits` or a value of
                `q_tables`.

        Returns:
            A row for each of the task's `state_names`, and a column for each of its `action_names`.
        """
        task = self.task
        labels = (task.state_names, task.action_names) if task else map(range, self.q_values.shape)
        return label_table(self.q_values if values is None else values, *labels)


def solve(
    task: Task,
    learner: LearnerSpec = "textbook",
    episodes: int = 1_000,
    *,
    seed: int = 0,
    run: int = 0,
    settings: Settings | None = None,
    trace_episode: int | None = None,
) -> Solution:
    """Train a learner on a finite task for one run, with the same loop as `train`.

    Args:
        task: The Markov decision process.
        learner: A built-in learner's name or an update function. It must be tabular, with neither
            `persistence` nor `opening`.
        episodes: The number of training episodes.
        seed: The seed of all random streams.
        run: The index of the run, which selects independent streams for the same `seed`.
        settings: `learner.` settings and parameters of the learner's functions, by dotted name.
        trace_episode: The index, from 0, of an episode whose updates `Solution.trace` lists.

    Returns:
        The Q-values, the visit counts and the learning curve.
    """
    if not isinstance(task, Task):
        raise SoccerError(
            f"task must be a Task, not a {type(task).__name__}. Create one with "
            "Task.from_gymnasium(env) or Task(table, start)."
        )
    require_count("episodes", episodes, limits.MAX_EPISODES)
    learner = resolve_learner_settings(learner, settings)
    # Persistence and the opening compensate for the partial observability of zones. In a finite
    # task, they would repeat an action against a wall.
    for name in ("persistence", "opening", "tilings", "outside"):
        if value := getattr(learner, name):
            raise SoccerError(
                f"learner.{name}={getattr(value, 'name', value)} applies only to the duel. On a "
                "finite task, disable it or use the learner 'textbook'."
            )
    require_traceable(learner, trace_episode, episodes)
    traces = [] if trace_episode is None else [Trace(trace_episode, [])]
    episodes, rollout, scope, returns = int(episodes), Rollout.allocate(), Scope(), []
    key = derive_key(seed, "train", run)
    rollout["stream"], rollout["step_limit"] = key, task.step_limit
    q = add_terminal_row(np.full(task.transitions.shape[:2], learner.initial_value))
    visits = np.zeros(q.shape, np.int64)
    run_state = create_run_state(learner, episodes, derive_key(seed, "explore", run), q, visits)
    env = loop.Environment("table", _reset_table, _step_table)
    table_task = TableTask(task.transitions, task.starts, rollout)
    training_loop = loop.TrainingLoop(learner, env, table_task, (run_state,), scope, traces=traces)
    q_tables = {0: q[:-1].copy()}
    stops = {episodes * point // CURVE_POINT_COUNT for point in range(CURVE_POINT_COUNT + 1)}
    with seed_global_generators(key) if scope.python_sources else nullcontext():
        for start, stop in pairwise(sorted(stops)):
            run_state.loop_state["total_reward"] = 0
            for batch in generate_batches(start, stop):
                training_loop.train_episodes(batch)
            returns.append(run_state.loop_state["total_reward"] / (stop - start))
            q_tables[stop] = q[:-1].copy()
    training_loop.report_warnings()
    training_loop.require_finite_values(q)
    trace = traces[0].to_dataframe(task.state_names, task.action_names) if traces else None
    return Solution(q[:-1], visits[:-1], np.array(returns), q_tables, task, trace)
