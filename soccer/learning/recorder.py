"""Recording the updates of one training episode, from inside the training loop."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from soccer.engine.episode import copy_values
from soccer.errors import SoccerError, require_count
from soccer.jit.decorators import inline
from soccer.jit.intrinsics import call_python
from soccer.learning.agent import Agent, LoopState, RunState, Step, build_readers
from soccer.learning.choices import expected_value
from soccer.learning.updates import step_size
from soccer.players.learners import Learner

if TYPE_CHECKING:
    from pandas import DataFrame

TERMINAL_STATE_LABEL = "terminal"


class Update(NamedTuple):
    """A row of a trace. docs/learning.md defines the columns."""

    state: int
    action: int
    reward: float
    next_state: int
    discount: float
    next_value: float
    q_before: float
    td_error: float
    step_size: float
    q_after: float
    rule: str


class Trace(NamedTuple):
    """The index of the episode to record, and one learner's updates in it."""

    episode: int
    updates: list[Update]

    def to_dataframe(self, state_labels: Sequence, action_labels: Sequence) -> DataFrame:
        """Return a row for each update, labelled with `state_labels` and `action_labels`."""
        from pandas import DataFrame

        frame = DataFrame(self.updates, columns=Update._fields).rename_axis("update")
        states = [*state_labels, TERMINAL_STATE_LABEL]
        for name, labels in (("state", states), ("action", action_labels), ("next_state", states)):
            frame[name] = [labels[index] for index in frame[name]]
        return frame


def require_traceable(learner: Learner, episode: int | None, episode_count: int) -> None:
    """Raise `SoccerError` unless `episode` is None, or is in range and `learner` is tabular."""
    if episode is None:
        return
    require_count("trace_episode", episode, episode_count - 1, minimum=0)
    for name in ("outside", "tilings"):
        if value := getattr(learner, name):
            raise SoccerError(
                f"trace_episode={episode} requires a tabular learner, such as 'textbook', but "
                f"learner.{name} is {getattr(value, 'name', value)}."
            )


def wrap_with_recorder(update: Callable[..., None]) -> Any:
    """Return `update`, between two calls of the run's `Recorder` in the recorded episode."""

    @inline
    def call_recorder(loop_state: LoopState, step: Step, next_action: int) -> None:
        if loop_state.episode == loop_state.recorded_episode:
            call, (s, a, r, discount, next_s) = loop_state.recorder_call, step
            values = float(s), float(a), r, discount, float(next_s), float(next_action)
            copy_values(call.arguments, values)
            call_python(call.callback)

    @inline
    def record_update(loop_state: LoopState, agent: Agent, step: Step, next_action: int) -> None:
        call_recorder(loop_state, step, next_action)
        update(loop_state, agent, step, next_action)
        call_recorder(loop_state, step, next_action)

    return record_update


class Recorder:
    """The callback that appends the updates of `run` to `trace`, without modifying the agent."""

    def __init__(self, trace: Trace, learner: Learner, run: RunState, is_sarsa: bool) -> None:
        call = run.loop_state["recorder_call"]
        call["callback"], run.loop_state["recorded_episode"] = id(self), trace.episode
        self._updates, self._readers = trace.updates, build_readers(run, call)
        # A user's update does not expose its target, so it gets that of Sarsa or Q-learning.
        self._rule = "sarsa" if is_sarsa else "q" if learner.update else learner.rule
        self._function = learner.update
        self._before: tuple[float, float, list[float]] | None = None

    def __call__(self) -> None:
        """Read the agent before an update, and on the next call append the update's row."""
        agent, step = self._readers["agent"](), self._readers["step"]()
        q_value = float(agent.q[step.state, step.action])
        if self._before is None:
            slots = agent.memory[step.state, step.action].tolist()
            self._before = q_value, self._compute_next_value(agent, step), slots
        else:
            self._updates.append(self._build_update(agent, step, q_value, *self._before))
            self._before = None

    def _compute_next_value(self, agent: Agent, step: Step) -> float:
        if self._rule == "sarsa":
            return agent.q[step.next_state, self._readers["next_action"]()]
        if self._rule == "expected_sarsa":
            return expected_value(agent, step.next_state)
        return agent.q[step.next_state].max()

    def _build_update(
        self, agent: Agent, step: Step, after: float, before: float, value: float, slots: list
    ) -> Update:
        """Return the row of `step`, from Q(S, A) and the earlier value of S' and memory `slots`."""
        state, action, reward, discount, next_state = step
        alpha = step_size(agent, agent.visits[state, action])
        td_error = reward + discount * value - before
        if self._rule == "double_q":  # It samples a table, whose visit count identifies it.
            table = int(agent.memory[state, action, 3] > slots[3])
            alpha = step_size(agent, slots[2 + table] + 1)
            before, after = before + slots[table], after + agent.memory[state, action, table]
            td_error = (after - before) / alpha
            value = (before + td_error - reward) / discount if discount else 0.0
        rule, alpha = (self._function.name, float("nan")) if self._function else (self._rule, alpha)
        values = discount, value, before, td_error, alpha, after
        return Update(state, action, reward, next_state, *values, rule)
