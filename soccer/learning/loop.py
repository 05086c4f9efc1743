"""The temporal-difference training loop, which every learner runs on every task.

    for each episode:
        S ← reset(); A ← choose(S)                          (`start_episode`)
        until the episode ends:
            R, S' ← step(A)
            update(S, A, R, S'); S ← S'; A ← choose(S)      (`apply_td_step`)

The functions are closures so that numba treats `choose`, `update` and the flags as constants.

A learner always updates a table. With tile coding, that has a row for each state of the current
episode, which is initialised from the tile weights. The weights are updated when the episode ends.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from soccer.engine.state import MEMORY_SIZE
from soccer.errors import StrategyError, warn_once
from soccer.jit.decorators import inline, kernel
from soccer.jit.guards import require_or_fall_back
from soccer.jit.intrinsics import compile_for_types
from soccer.jit.simd import LANE_COUNT, broadcast_scalar, load_vector, store_vector
from soccer.learning import choices
from soccer.learning.agent import (
    Agent,
    CompileFlags,
    LoopState,
    RunState,
    Step,
    build_agent,
    build_readers,
)
from soccer.learning.recorder import Recorder, Trace, wrap_with_recorder
from soccer.learning.updates import RULES, decay_alpha
from soccer.players.learners import Learner
from soccer.user_code.callbacks import Callback, format_location
from soccer.user_code.compiler import compile_once
from soccer.user_code.signatures import get_argument_names
from soccer.user_code.source import Scope

# An episode's status. An update bootstraps after truncation, but not after termination.
RUNNING, TERMINATED, TRUNCATED = range(3)
# Both learners' next states, both learners' rewards, and the status.
type StepResult = tuple[int, int, float, float, int]
# The number of calls after which an update function that has had no effect causes a warning.
MIN_INEFFECTIVE_UPDATE_COUNT = 50


class Environment(NamedTuple):
    """The compiled functions of a task. States, actions and rewards are pairs, for self-play."""

    name: str  # It is part of the compile cache's key, so it must be unique.
    reset: Callable[..., tuple[int, int]]  # (task, episode) -> the initial states.
    step: Callable[..., StepResult]  # (task, state, action, second learner's action)
    copy_tiles: Any = None  # (task, learner index, tiles, values) fills both for the current state.


def _build_kernel(env: Environment, td_functions: Any, action_counts: tuple[int, ...]) -> Any:
    """Return `train_runs(task, runs, episodes)`, for one run or the two runs of self-play."""
    reset_task, step_task, is_self_play = env.reset, env.step, len(action_counts) > 1
    start_episode, apply_td_step = td_functions

    def train_runs(task: Any, runs: tuple[RunState, ...], episodes: tuple[int, int]) -> None:
        _require_shapes(runs[0], action_counts[0])
        _require_shapes(runs[-1], action_counts[-1])
        for episode in range(episodes[0], episodes[1]):
            state, state_2 = reset_task(task, episode)
            step = step_2 = start_episode(task, runs[0], 0, episode, state)
            if is_self_play:
                step_2 = start_episode(task, runs[-1], 1, episode, state_2)
            status = RUNNING
            while status == RUNNING:
                result = step_task(task, step.state, step.action, step_2.action)
                state, state_2, reward, reward_2, status = result
                step = apply_td_step(task, runs[0], 0, step, reward, state, status)
                if is_self_play:
                    step_2 = apply_td_step(task, runs[-1], 1, step_2, reward_2, state_2, status)

    return train_runs


@inline
def _require_shapes(run: RunState, action_count: int) -> None:
    """Assert the tables' shapes, so that the compiler can unroll loops and drop bounds checks."""
    q = run.q
    require_or_fall_back(q.shape[1] == action_count and run.visits.shape[1] == action_count)
    require_or_fall_back(
        len(q) > 0 and len(q) == len(run.visits) and len(q) == len(run.argmax_cache)
    )


@cache
def _build_td_functions(
    needs_next_action: bool, flags: CompileFlags, copy_tiles: Any, choose: Any, update: Any
) -> tuple[Any, Any]:
    """Return `start_episode` and `apply_td_step`. `choose` and `update` take the `LoopState` first.

    Both return a pending step: the action to take, with the reward and discount accumulated so far.
    """
    is_tiled = copy_tiles is not None

    @inline
    def select_action(run: RunState, state: int) -> int:
        action = choose(run.loop_state, build_agent(run, flags), state)
        require_or_fall_back(0 <= action < run.q.shape[1])
        return action

    @inline
    def append_row(run: RunState, task: Any, learner_index: int) -> int:
        row = run.loop_state.row_count
        run.loop_state.row_count += 1
        copy_tiles(task, learner_index, run.active_tiles[row], run.initial_q[row])
        run.argmax_cache[row] = run.argmax_cache[max(row - 1, 0)]
        for action in range(0, run.q.shape[1], LANE_COUNT):
            store_vector(run.q[row], action, load_vector(run.initial_q[row], action))
            store_vector(run.visits[row], action, broadcast_scalar(0))
        if len(run.buffer):  # Only a user's functions write to `memory`.
            for action in range(run.q.shape[1]):
                for slot in range(MEMORY_SIZE):
                    run.memory[row, action, slot] = 0.0
        return row

    @inline
    def start_episode(task: Any, run: RunState, index: int, episode: int, state: int) -> Step:
        _advance_schedule(run.loop_state, episode)
        if is_tiled:
            state = append_row(run, task, index)
        return Step(state, select_action(run, state), 0.0, 1.0, state)

    @inline
    def apply_td_step(
        task: Any, run: RunState, index: int, step: Step, reward: float, state: int, status: int
    ) -> Step:
        """Complete the pending `step` of learner `index` with `reward` and the next `state`."""
        loop_state = run.loop_state
        loop_state.total_reward += reward
        if status == TERMINATED:
            state = len(run.q) - 1
        elif is_tiled:
            state = append_row(run, task, index)
        reward = step.reward + step.discount * reward
        discount = step.discount * loop_state.hyperparameters.gamma
        if flags.persistence and state == step.state and status == RUNNING:
            return Step(state, step.action, reward, discount, state)  # Repeat the action.

        discount, action = 0.0 if status == TERMINATED else discount, step.action
        if needs_next_action and status != TERMINATED:  # Sarsa selects before it updates.
            action = select_action(run, state)
        require_or_fall_back((0 <= step.state < len(run.q)) & (0 <= state < len(run.q)))
        run.visits[step.state, np.uint64(step.action)] += 1
        step = Step(step.state, step.action, reward, discount, state)
        update(loop_state, build_agent(run, flags), step, action)
        loop_state.update_count += 1

        if status == RUNNING:
            action = action if needs_next_action else select_action(run, state)
        elif is_tiled:
            _update_tile_weights(run, build_agent(run, flags))
        return Step(state, action, 0.0, 1.0, state)

    return start_episode, apply_td_step


@inline
def _advance_schedule(loop_state: LoopState, episode: int) -> None:
    """Anneal epsilon linearly to its value for `episode`, and clear the eligibility trace."""
    initial, final = loop_state.hyperparameters.epsilon, loop_state.hyperparameters.final_epsilon
    loop_state.episode, loop_state.run_fraction = episode, episode * loop_state.fraction_per_episode
    loop_state.epsilon = initial + loop_state.run_fraction * (final - initial)
    loop_state.trace_length[0] = 0


@inline
def _update_tile_weights(run: RunState, agent: Agent) -> None:
    """Apply each row's change to its active tiles, with a step size from each tile's visits."""
    for row in range(np.uint64(run.loop_state.row_count)):
        for action in range(np.uint64(run.q.shape[1])):
            change = run.q[row, action] - run.initial_q[row, action]
            if (change != 0) | (run.visits[row, action] != 0):
                error = change / agent.alpha
                if agent.alpha_decay == 1:  # The constant removes the branches from the loop.
                    _add_to_tiles(run, agent, 1.0, row, action, error)
                else:
                    _add_to_tiles(run, agent, agent.alpha_decay, row, action, error)
    run.loop_state.row_count = 0


@inline
def _add_to_tiles(
    run: RunState, agent: Agent, decay: float, row: int, action: int, error: float
) -> None:
    """Count a visit to each tile of `row`, and add `error` times its step size to its weight."""
    for tiling in range(np.uint64(run.active_tiles.shape[1])):
        index = np.uint64(run.active_tiles[row, tiling]), action
        count = run.tile_visits[index]
        run.tile_visits[index] = count + 1
        run.weights[index] += decay_alpha(agent, decay, count) * error


class TrainingLoop:
    """The compiled loop of `learner` for a `task` of the `Environment` `env`, and 1 or 2 `runs`.

    `choose` replaces the built-in action selection rule that the hyperparameters imply. `traces`
    is empty, or has a `Trace` for each run, which receives the updates of its episode.
    """

    def __init__(
        self,
        learner: Learner,
        env: Any,
        task: Any,
        runs: Any,
        scope: Scope,
        choose: Any = None,
        traces: Sequence[Trace] = (),
    ) -> None:
        self.learner, self._task, self._runs = learner, task, runs
        functions = [function for function in (learner.choose, learner.update) if function]
        self._callbacks = [_create_callback(f, run, scope) for run in runs for f in functions]
        self._initial_values: bytes | None = None
        choose, update = choose or _get_selection_rule(learner), RULES[learner.rule]
        prototype = learner.update.get_prototype() if learner.update else update
        needs_action = "next_action" in get_argument_names(prototype, "update")
        flags = CompileFlags(*(bool(getattr(learner, name)) for name in CompileFlags._fields))
        action_counts = tuple(run.q.shape[1] for run in runs)
        pairs = zip(traces, runs, strict=False)
        self._recorders = [Recorder(trace, learner, run, needs_action) for trace, run in pairs]

        def compile_kernel(name: str) -> Any:
            callers = {c.function.job: _wrap_callback(c) for c in self._callbacks[: len(functions)]}
            callers = _wrap_builtins(choose, update, needs_action) | callers
            if traces:
                callers["update"] = wrap_with_recorder(callers["update"])
            steps = _build_td_functions(needs_action, flags, env.copy_tiles, **callers)
            train_runs = kernel(_build_kernel(env, steps, action_counts), name)
            return compile_for_types(train_runs, task, runs, (0, 0))

        # The key covers everything that the machine code depends on, except for the translations.
        names = env.name, choose.__name__, learner.rule, *(function.job for function in functions)
        options = bool(env.copy_tiles), bool(traces), needs_action
        key = repr((names, options, action_counts, flags)).encode()
        digest = hashlib.sha256(key).hexdigest()[:16]
        self._kernel = compile_once(digest, compile_kernel, *self._callbacks)

    def train_episodes(self, episodes: tuple[int, int]) -> None:
        """Train on the half-open range of episode indices `episodes`."""
        if self.learner.update and self._initial_values is None:
            self._initial_values = self._copy_values()
        self._kernel(self._task, self._runs, episodes)

    def report_warnings(self) -> None:
        """Warn of functions that fell back to Python, and of an update that has no effect."""
        for callback in self._callbacks:
            callback.report_warnings()
        call = self._runs[0].loop_state["update_call"]
        has_result = call["return_value"][0] and call["call_count"] >= MIN_INEFFECTIVE_UPDATE_COUNT
        if has_result and self._copy_values() == self._initial_values:
            warn_once(
                f"{format_location(self.learner.update)} returns values, which are ignored, and "
                "has changed no Q-value. To learn, write to agent.q[step.state, step.action]."
            )

    def require_finite_values(self, q: np.ndarray) -> None:
        """Raise `StrategyError` if the table `q`, which this loop updates, has diverged."""
        if not np.isfinite(q).all():
            origin = format_location(self.learner.update) if self.learner.update else "the update"
            raise StrategyError(
                f"Q-values must be finite, but {origin} made them NaN or infinity. Check for a "
                f"division by zero, or reduce learner.alpha={self.learner.alpha:g}."
            )

    def _copy_values(self) -> bytes:
        return (self._runs[0].weights if self.learner.tilings else self._runs[0].q).tobytes()


def _get_selection_rule(learner: Learner) -> Callable[[Agent, int], int]:
    if learner.temperature:
        return choices.softmax
    return choices.upper_confidence if learner.bonus else choices.epsilon_greedy


@cache
def _wrap_builtins(choose: Any, rule: Any, needs_next_action: bool) -> dict[str, Any]:
    """Return `choose` and the update `rule`, with the signatures that `apply_td_step` calls."""
    update = inline(lambda loop_state, agent, step, action: rule(agent, step, action))
    if not needs_next_action:
        update = inline(lambda loop_state, agent, step, action: rule(agent, step))
    return {
        "choose": inline(lambda loop_state, agent, state: choose(agent, state)),
        "update": update,
    }


def _wrap_callback(callback: Callback) -> Any:
    """Return a function that calls a user's compiled function, with a fallback to Python."""
    run_function = callback.build_caller()

    def call_choose(loop_state: LoopState, agent: Agent, state: int) -> int:
        run_function(loop_state.choose_call, (agent, state))
        return int(loop_state.choose_call.return_value[0])

    def call_update(loop_state: LoopState, agent: Agent, step: Step, next_action: int) -> None:
        run_function(loop_state.update_call, (agent, step, next_action))

    return inline(call_choose if callback.function.job == "choose" else call_update)


def _create_callback(function: Any, run: RunState, scope: Scope) -> Callback:
    """Return the callback that rebuilds the arguments of a user's `function` in Python."""
    call = run.loop_state[f"{function.job}_call"]
    return Callback(function, call, scope, build_readers(run, call))
