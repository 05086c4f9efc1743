"""`Agent` and `Step`, the arguments of `choose` and `update`, and the storage behind an agent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from soccer.engine import rng
from soccer.engine.actions import draw_cached_greedy_action, draw_greedy_action
from soccer.engine.state import MEMORY_SIZE, STREAM, Call
from soccer.jit import intrinsics
from soccer.jit.decorators import inline
from soccer.jit.intrinsics import Record, attach_members, copy_fields, declare_array
from soccer.players.learners import Learner

MAX_TRACE_LENGTH = 64  # Older state-action pairs have an eligibility of 0.
BUFFER_ROW_COUNT = 100_000


class Step(NamedTuple):
    """A transition (S, A, R, gamma, S'), as it is passed to an update function.

    Attributes:
        state: The index of S, a row of `Agent.q`.
        action: The index of A, a column of `Agent.q`.
        reward: R. With `learner.persistence`, the discounted sum while the action was repeated.
        discount: The factor of the value of S': gamma for each decision, or 0 if S' is terminal.
        next_state: The index of S'.
    """

    state: int
    action: int
    reward: float
    discount: float
    next_state: int


intrinsics.register_row_assignment(Step)


@intrinsics.compile_members
class Agent(NamedTuple):
    """A learner during a training run. Only the elements of its arrays are writable.

    Attributes:
        q: The Q-values by state and action. The last row is the terminal state's, and stays 0.
        visits: The visit counts by state and action, including the current step.
        memory: Eight numbers for each state and action, which are 0 when the run starts.
        buffer: 100,000 rows of eight numbers, such as for experience replay, also initially 0.
        episode: The index of the current episode.
        progress: The fraction of the run, from 0 in the first episode to 1 in the last.
        updates: The number of updates before the current one.
        epsilon: The probability of a random action in the current episode.
        alpha, alpha_decay, alpha_patience, gamma, trace, temperature, bonus: The `learner.`
            settings of the same names. In the duel, `bonus` is scaled to units of reward.
    """

    q: np.ndarray
    visits: np.ndarray
    memory: np.ndarray
    buffer: np.ndarray
    episode: int
    progress: float
    updates: int
    epsilon: float
    alpha: float
    alpha_decay: float
    alpha_patience: float
    gamma: float
    trace: float
    temperature: float
    bonus: float
    trace_pairs: np.ndarray  # A ring buffer of the episode's latest (state, action) pairs.
    eligibility: np.ndarray  # For each pair, its eligibility times its step size.
    trace_length: np.ndarray
    argmax_cache: np.ndarray  # For each state, the greedy action at the last call of `best`.
    stream: np.ndarray  # The state of the random number generator.

    def best(self, state: int) -> int:
        """Return the greedy action for the index `state`, as `greedy(q[state])` does but faster."""
        return draw_cached_greedy_action(self.q[state], self.argmax_cache, state, self.stream)

    def greedy(self, values: np.ndarray) -> int:
        """Return the index of the maximum of `values`, such as q[state], with random tie-breaks."""
        return draw_greedy_action(values, self.stream)

    def random(self) -> float:
        """Return a uniform sample from [0, 1), drawn from the run's seeded stream."""
        return rng.draw_uniform_exported(self.stream)

    def normal(self) -> float:
        """Return a standard normal sample, drawn from the run's seeded stream."""
        return rng.draw_normal_exported(self.stream)

    def randrange(self, count: int) -> int:
        """Return a uniform integer from 0 to `count` - 1, drawn from the run's seeded stream."""
        return int(rng.draw_uniform_exported(self.stream) * count)


class Hyperparameters(Record):
    """The fields of a `Learner` that the training loop reads at run time."""

    alpha: float
    alpha_decay: float
    alpha_patience: float
    gamma: float
    trace_decay: float  # `Learner.trace`. A NumPy record has a method of that name.
    temperature: float
    bonus: float
    epsilon: float
    final_epsilon: float


class CompileFlags(NamedTuple):
    """Compile-time flags for the nonzero fields of a `Learner`. Disabled code is eliminated."""

    alpha_decay: bool
    trace: bool
    persistence: bool


class LoopState(Record):
    """The fixed-size variables of one learner's run, which persist between calls of the loop."""

    hyperparameters: Hyperparameters
    fraction_per_episode: float
    episode: int
    run_fraction: float
    epsilon: float
    update_count: int
    total_reward: float
    row_count: int  # With tile coding, the number of states in the current episode.
    stream: np.ndarray = STREAM
    trace_length: np.ndarray = declare_array(int, 1)
    trace_pairs: np.ndarray = declare_array(int, MAX_TRACE_LENGTH, 2)
    eligibility: np.ndarray = declare_array(float, MAX_TRACE_LENGTH)
    # The call records of a user's functions.
    choose_call: Call
    update_call: Call
    # These are used only by a loop that records a trace.
    recorded_episode: int
    recorder_call: Call


class RunState(NamedTuple):
    """All of the mutable state of one learner's run. An `Agent` is a view of it."""

    loop_state: LoopState
    q: np.ndarray
    visits: np.ndarray
    memory: np.ndarray
    buffer: np.ndarray
    argmax_cache: np.ndarray
    # The remaining arrays are empty without tile coding.
    weights: np.ndarray
    tile_visits: np.ndarray
    active_tiles: np.ndarray  # For each row of `q`, its tile in each tiling.
    initial_q: np.ndarray  # For each row of `q`, its values before this episode's updates.


@inline
def build_agent(run: RunState, flags: CompileFlags) -> Agent:
    """Return the `Agent` that shares the arrays of `run`, with 0 for fields that `flags` omit."""
    loop_state, hyperparameters = run.loop_state, run.loop_state.hyperparameters
    agent = Agent(
        run.q,
        run.visits,
        run.memory,
        run.buffer,
        loop_state.episode,
        loop_state.run_fraction,
        loop_state.update_count,
        loop_state.epsilon,
        hyperparameters.alpha,
        hyperparameters.alpha_decay if flags.alpha_decay else 0.0,
        hyperparameters.alpha_patience,
        hyperparameters.gamma,
        hyperparameters.trace_decay if flags.trace else 0.0,
        hyperparameters.temperature,
        hyperparameters.bonus,
        loop_state.trace_pairs[:, :],
        loop_state.eligibility[:],
        loop_state.trace_length[:],
        run.argmax_cache,
        loop_state.stream[:],
    )
    return attach_members(agent)


def build_readers(run: RunState, call: Any) -> dict[str, Callable[[], Any]]:
    """Return by name the functions that rebuild in Python the arguments stored in `call`."""
    loop_state, arguments = run.loop_state, call["arguments"]
    python_run = run._replace(loop_state=copy_fields(loop_state))

    def read_agent() -> Agent:
        for name in ("episode", "run_fraction", "epsilon", "update_count"):
            setattr(python_run.loop_state, name, loop_state[name].item())
        return build_agent(python_run, CompileFlags(True, True, True))

    def read_step() -> Step:
        state, action, reward, discount, next_state = arguments[:5].tolist()
        return Step(int(state), int(action), reward, discount, int(next_state))

    return {
        "agent": read_agent,
        "step": read_step,
        "state": lambda: int(arguments[0]),
        "next_action": lambda: int(arguments[5]),
        "episode": lambda: loop_state["episode"],
    }


def create_loop_state(learner: Learner, episodes: int, key: Any) -> LoopState:
    """Return the variables at the start of a run of `episodes` whose random stream is `key`."""
    final_epsilon = learner.epsilon if learner.final_epsilon is None else learner.final_epsilon
    values = dict(learner, final_epsilon=final_epsilon, trace_decay=learner.trace)
    loop_state = LoopState.allocate()
    loop_state["hyperparameters"] = tuple(values[name] for name in Hyperparameters.__annotations__)
    loop_state["fraction_per_episode"], loop_state["stream"] = 1 / max(episodes - 1, 1), key
    return loop_state


def add_terminal_row(table: np.ndarray) -> np.ndarray:
    """Return a copy of `table` with a last row of zeros, for the terminal state."""
    return np.pad(table, ((0, 1), (0, 0)))


def create_run_state(
    learner: Learner, episodes: int, key: Any, q: np.ndarray, visits: np.ndarray, row_count: int = 0
) -> RunState:
    """Return the state of a run that updates `q` and `visits`, which include the terminal row.

    With tile coding, they have a row for each tile, and `row_count` bounds an episode's states.
    """
    shape = row_count, q.shape[1]
    weights, tile_visits = np.zeros(shape), np.zeros(shape, np.int64)
    if row_count:  # The agent sees the per-episode table, and the given tables are the tiles'.
        q, visits, weights, tile_visits = weights, tile_visits, q, visits
    loop_state = create_loop_state(learner, episodes, key)
    memory, argmax_cache = np.zeros((*q.shape, MEMORY_SIZE)), np.zeros(len(q), np.int64)
    buffer = np.zeros((BUFFER_ROW_COUNT if learner.get_functions() else 0, MEMORY_SIZE))
    active_tiles = np.zeros((row_count, learner.tilings), np.int64)
    tile_arrays = weights, tile_visits, active_tiles, np.zeros(shape)
    return RunState(loop_state, q, visits, memory, buffer, argmax_cache, *tile_arrays)
