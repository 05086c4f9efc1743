"""The duel as an `Environment`, the kernels that play it, and the session that trains on it."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from soccer import limits
from soccer.engine.actions import call_by_address, observe_state
from soccer.engine.episode import choose_actions, is_success, reset_episode, step_with_rewards
from soccer.engine.rng import derive_key, draw_index, draw_uniform
from soccer.engine.state import KEEPER, PLAYING, SHOOTER, EngineContext, Rules, unpack_context
from soccer.engine.tiles import copy_vectors
from soccer.jit import decorators, intrinsics
from soccer.jit.decorators import inline, inline_ir, kernel
from soccer.learning import agent, choices
from soccer.learning.loop import RUNNING, TERMINATED, Environment, StepResult, TrainingLoop
from soccer.learning.recorder import Trace
from soccer.players.learners import Learner
from soccer.players.models import ROLES
from soccer.progress import update_progress
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.simulation.workers import generate_batches
from soccer.user_code.source import Scope

# A keeper's warm-up alternates blocks of this many episodes: the learner's, then constant policies.
WARMUP_BLOCK_SIZE = 100
# The labels of the leaves of an `EpisodeCache`.
UNPLAYED, LOSS, WIN = 0, -1, -2


class DuelTask(intrinsics.Record):
    """The simulator, random key and statistics that compiled code needs to play the duel."""

    simulator_address: int
    key: np.uint64
    # By side, and by that side's last action in the episode.
    win_counts: np.ndarray = intrinsics.declare_array(int, 2, limits.MAX_ACTIONS)


class TrieNode(intrinsics.Record):
    """A node of an `EpisodeCache`. A link of 0 is null."""

    label: (
        np.int32
    )  # UNPLAYED, LOSS, WIN, or 1 + the next state that is visited for the first time.
    action: np.int32  # The action in the parent's state.
    first_child: np.int32
    next_sibling: np.int32


class EpisodeCache(NamedTuple):
    """A trie for each episode, from its actions to its result. Node i is the root of episode i."""

    nodes: np.ndarray  # Once it is full, the last node replaces every new one, and is not linked.
    node_count: np.ndarray  # It has one element.


class SpecializedContext(NamedTuple):
    """An `EngineContext` whose rules, nodes and functions are compile-time constants."""

    rules: Rules
    nodes: np.ndarray
    calls: np.ndarray
    parameter_buffer: np.ndarray
    frames: np.ndarray
    direct_call: Any


class TableOverflowError(Exception):
    """A user's state function returned an index beyond the last row of the table."""


@inline_ir
def _unpack_task(task: DuelTask) -> tuple[EngineContext, Any]:
    """Return the engine context and the `EpisodeState` of the task's simulator."""
    context, episode_states = unpack_context(task.simulator_address)
    return context, episode_states[0]


@inline
def _observe_side(context: EngineContext, episode_state: Any, side: int) -> int:
    state = observe_state(context, episode_state, side)
    if state >= context.nodes[np.uint64(side)].state_count:
        raise TableOverflowError
    return state


@inline
def _observe_states(context: EngineContext, episode_state: Any) -> tuple[int, int]:
    state = _observe_side(context, episode_state, context.rules.learning_side)
    return state, _observe_side(context, episode_state, KEEPER) if context.rules.is_self_play else 0


def _build_environment(name: str, unpack_task: Any, reset: Any, decorator: Any) -> Environment:
    """Return the duel on the context from `unpack_task`, with `reset` as `reset_episode`."""

    def reset_duel(task: DuelTask, episode: int) -> tuple[int, int]:
        context, episode_state = unpack_task(task)
        reset(context.rules, episode_state, task.key, episode)
        return _observe_states(context, episode_state)

    def step_duel(task: DuelTask, _: int, action: int, keeper_action: int) -> StepResult:
        context, episode_state = unpack_task(task)
        side, is_self_play = context.rules.learning_side, context.rules.is_self_play
        node = context.nodes[np.uint64(side)].first_child + action
        shooter, keeper = (node, KEEPER) if side == SHOOTER else (SHOOTER, node)
        keeper = context.nodes[KEEPER].first_child + keeper_action if is_self_play else keeper
        move, keeper = choose_actions(context, episode_state, shooter, keeper)
        reward, keeper_reward = step_with_rewards(context, episode_state, move, keeper)
        reward = reward if side == SHOOTER else keeper_reward
        if episode_state.outcome == PLAYING:
            state, keeper_state = _observe_states(context, episode_state)
            return state, keeper_state, reward, keeper_reward, RUNNING
        outcome = episode_state.outcome
        task.win_counts[np.uint64(side), np.uint64(action)] += is_success(side, outcome)
        if is_self_play:
            task.win_counts[KEEPER, keeper_action] += is_success(KEEPER, outcome)
        return 0, 0, reward, keeper_reward, TERMINATED

    return Environment(name, decorator(reset_duel), decorator(step_duel))


GENERAL_DUEL = _build_environment("duel", _unpack_task, reset_episode, inline)
_reset_task, _step_task = GENERAL_DUEL.reset, GENERAL_DUEL.step


def build_duel_task(simulator: Simulator, key: np.uint64) -> DuelTask:
    """Return the task of the learning sides of `simulator`, with episodes drawn from `key`."""
    setup, rules, task = simulator.setup, simulator.context.rules, DuelTask.allocate()
    rules["learning_side"] = ROLES.index(setup.learning_roles[0])
    rules["is_self_play"] = setup.is_self_play
    task["simulator_address"], task["key"] = simulator.address, key
    return task


@inline
def _copy_tiles(task: DuelTask, learner_index: int, tiles: np.ndarray, values: np.ndarray) -> None:
    """Copy the active tiles and the Q-values of the current state into `tiles` and `values`."""
    context, _ = _unpack_task(task)
    side = KEEPER if learner_index else context.rules.learning_side
    copy_vectors(context.calls[side].tiles, 0, tiles)
    copy_vectors(context.parameter_buffer, context.nodes[side].buffer_offset - len(values), values)


def _specialize_environment(simulator: Simulator) -> Environment:
    """Return the duel with the rules and players as constants, which eliminates unused options."""
    rules, nodes = np.array([simulator.context.rules], Rules), simulator.context.nodes.copy()
    digest, dispatch = hashlib.sha256(rules.tobytes() + nodes.tobytes()), call_by_address
    for node, address in enumerate(simulator.context.calls["address"]):
        if address:
            adapter = intrinsics.get_function_at(address)
            digest.update(repr((node, adapter.py_func.__qualname__)).encode())
            dispatch = _add_direct_call(dispatch, node, adapter)

    @inline_ir
    def unpack_task(task: DuelTask) -> tuple[SpecializedContext, Any]:
        context, episode_state = _unpack_task(task)
        calls, buffer, frames = context.calls, context.parameter_buffer, context.frames
        return SpecializedContext(rules[0], nodes, calls, buffer, frames, dispatch), episode_state

    def optimize_variant(function: Any) -> Any:
        function.variant = int(rules["variant"][0])
        return decorators.inline_optimized(function)

    # A copy is not registered as a subroutine. The other subroutines receive the context's type.
    reset = inline(decorators.copy_function(reset_episode))
    return _build_environment(digest.hexdigest(), unpack_task, reset, optimize_variant)


def _add_direct_call(fallback: Any, node: int, adapter: Any) -> Any:
    """Return a dispatch function that inlines `adapter` for `node`, and else calls `fallback`."""

    @inline
    def dispatch_call(rules: Rules, state: Any, call: Any, index: int) -> Any:
        return adapter(rules, state, call) if index == node else fallback(rules, state, call, index)

    return dispatch_call


@kernel
def record_features(task: DuelTask, counts: tuple[int, int], episodes: int, out: np.ndarray) -> int:
    """Fill `out` with the state functions' results in random play, and return the row count.

    `counts` holds the number of actions of the first and the last learner.
    """
    (context, episode_state), row = _unpack_task(task), 0
    for episode in range(episodes):
        _reset_task(task, episode)
        status, action, action_2 = RUNNING, episode % counts[0], episode // counts[0] % counts[1]
        while status == RUNNING and row < len(out):
            for side in (SHOOTER, KEEPER):
                for feature in range(limits.MAX_FEATURES):
                    out[row, side, feature] = context.calls[side].return_value[feature]
            row += 1
            status = _step_task(task, 0, action, action_2)[-1]
            if draw_uniform(episode_state.start_stream) < 0.1:
                action = draw_index(episode_state.start_stream, counts[0])
                action_2 = draw_index(episode_state.start_stream, counts[1])
    return row


@kernel
def play_action_table(
    task: DuelTask, cache: EpisodeCache, actions: np.ndarray, batch: tuple[np.ndarray, ...]
) -> None:
    """Play episodes with `actions[state]`, unless `cache` has their results.

    `batch` has the episodes' indices, and arrays to fill with their wins and state bitsets.
    """
    (context, episode_state), (episodes, wins, visited) = _unpack_task(task), batch
    for row in range(len(episodes)):
        index, cache.nodes[-1].label = episodes[row], UNPLAYED
        while cache.nodes[index].label > 0:
            state = cache.nodes[index].label - 1
            visited[row, state // 8] |= 1 << state % 8
            index = _get_child(cache, index, actions[state])
        if cache.nodes[index].label == UNPLAYED:
            state, status = _reset_task(task, episodes[row])[0], RUNNING
            while status == RUNNING:
                if not visited[row, state // 8] >> state % 8 & 1:
                    visited[row, state // 8] |= 1 << state % 8
                    cache.nodes[index].label = state + 1
                    index = _get_child(cache, index, actions[state])
                state, _, _, _, status = _step_task(task, state, actions[state], 0)
            is_win = is_success(context.rules.learning_side, episode_state.outcome)
            cache.nodes[index].label = WIN if is_win else LOSS
        wins[row] = cache.nodes[index].label == WIN


@inline
def _get_child(cache: EpisodeCache, parent: int, action: int) -> int:
    """Return the index of the child of `parent` for `action`, which is appended if it is new."""
    nodes, index = cache.nodes, cache.nodes[parent].first_child
    while index and nodes[index].action != action:
        index = nodes[index].next_sibling
    if index:
        return index
    index = cache.node_count[0]
    if index < len(nodes) - 1:
        nodes[index].action, nodes[index].next_sibling = action, nodes[parent].first_child
        nodes[parent].first_child, cache.node_count[0] = index, index + 1
    return index


class DuelSession:
    """One training run on the duel, which starts from the tables of the policies in `setup`.

    With `specialize`, the engine is compiled for this setup alone. With `trace_episode`, `traces`
    receives each learner's updates in the episode with that index.
    """

    def __init__(
        self,
        setup: Setup,
        learner: Learner,
        episodes: int,
        seed: int,
        run: int,
        scope: Scope,
        specialize: bool = False,
        trace_episode: int | None = None,
    ) -> None:
        self.simulator, key = Simulator(setup, scope), derive_key(seed, "train", run)
        self._task = task = build_duel_task(self.simulator, key)
        self._win_counts = [task["win_counts"][ROLES.index(role)] for role in setup.learning_roles]
        rules, is_tiled = setup.parameters, bool(learner.tilings)
        row_count = int(rules.time_limit / rules.shooter.dribble_time) + 3 if is_tiled else 0
        reward_scale = np.ptp(setup.get_rewards(setup.learning_roles[0])[:-1]) / 2
        learner = learner.model_copy(update={"bonus": learner.bonus * reward_scale})
        runs, self.tables = [], []  # Each table is (Q-values, visits), without the terminal row.
        for policy, label in zip(setup.learning_policies, ("explore", "explore too"), strict=False):
            q, key = self.simulator.get_q_values(policy.role), derive_key(seed, label, run)
            visits = agent.add_terminal_row(policy.visits)
            runs.append(agent.create_run_state(learner, episodes, key, q, visits, row_count))
            self.tables.append((q[:-1], visits[:-1]))
        copy_tiles = _copy_tiles if is_tiled else None
        env = generic = GENERAL_DUEL._replace(copy_tiles=copy_tiles)
        if specialize and not decorators.INTERPRETED:
            env = _specialize_environment(self.simulator)._replace(copy_tiles=copy_tiles)
        self.traces = [Trace(trace_episode, []) for _ in runs if trace_episode is not None]
        self.loop = TrainingLoop(learner, env, task, tuple(runs), scope, traces=self.traces)
        self._opening_end = self._warmup_end = 0
        if not setup.is_warm_start:
            self._opening_end = round(learner.opening * episodes)
            if setup.learning_roles == ("keeper",) and learner.uses_field("keeper_warmup"):
                self._warmup_end = learner.keeper_warmup
        if self._opening_end or self._warmup_end:
            # Both are Monte Carlo evaluation of each constant policy, into the same tables.
            inherited = learner.model_dump(include={"gamma", "persistence"})
            learner = Learner(rule="sarsa", alpha=1, alpha_decay=1, trace=1, **inherited)
            runs = [r._replace(loop_state=agent.create_loop_state(learner, 1, key)) for r in runs]
            self._constant_policy_loop = TrainingLoop(
                learner, generic, task, tuple(runs), scope, choices.in_turn, self.traces
            )

    def train_episodes(self, start: int, stop: int) -> np.ndarray:
        """Train on the episodes from `start` up to `stop`, and return each learner's win count."""
        previous_counts = np.sum(self._win_counts, axis=1)
        while start < stop:
            loop, end = self._select_loop(start, stop)
            self._run_loop(loop, start, end)
            if end == self._opening_end:
                self._reset_losing_actions()
            start = end
        for q, _ in self.tables:
            self.loop.require_finite_values(q)
        return np.sum(self._win_counts, axis=1) - previous_counts

    def _select_loop(self, start: int, stop: int) -> tuple[TrainingLoop, int]:
        """Return the loop that plays episode `start`, and the end of its range, at most `stop`."""
        if start < self._opening_end:
            return self._constant_policy_loop, min(stop, self._opening_end)
        if start >= self._warmup_end:
            return self.loop, stop
        block_index = start // WARMUP_BLOCK_SIZE
        end = min(stop, self._warmup_end, (block_index + 1) * WARMUP_BLOCK_SIZE)
        return self._constant_policy_loop if block_index % 2 else self.loop, end

    def _reset_losing_actions(self) -> None:
        """Reset the Q-values and visit counts of each action whose constant policy has no wins."""
        for win_counts, (q, visits) in zip(self._win_counts, self.tables, strict=True):
            never_won = win_counts[: q.shape[1]] == 0
            q[:, never_won], visits[:, never_won] = self.loop.learner.initial_value, 0

    def _run_loop(self, loop: TrainingLoop, start: int, stop: int) -> None:
        with self.simulator.activate_run((self._task["key"], start)):
            for batch in generate_batches(start, stop):
                loop.train_episodes(batch)
                update_progress("Training", batch[1])
        loop.report_warnings()
