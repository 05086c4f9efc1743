"""The adapter through which players in the server call their strategies in the engine."""

from typing import NamedTuple

import numpy as np

from soccer.engine.actions import call_function, resolve_player
from soccer.engine.ball import MAX_AIM
from soccer.engine.episode import begin_decision, get_shooter_move, reset_episode
from soccer.engine.geometry import clamp_value
from soccer.engine.state import KEEPER, SHOOTER, unpack_context
from soccer.jit.decorators import kernel
from soccer.server.physics import CYCLE_SECONDS, PLAYER_DECAY, Body, WorldState
from soccer.simulation.simulator import Simulator

RESET, CHOOSE_MOVE, SELECT_KEEPER, GET_TARGET = range(4)  # The requests of `_call_engine`.


@kernel
def _call_engine(address: int, request: int, key: np.uint64, index: int) -> tuple[float, ...]:
    """Serve one request to the simulator at `address`.

    RESET starts episode `index`. CHOOSE_MOVE returns the shooter's `Move`, and SELECT_KEEPER the
    node of the keeper's strategy. GET_TARGET returns the x, y and delay from keeper node `index`.
    """
    context, states = unpack_context(address)
    state = states[0]
    if request == RESET:
        reset_episode(context.rules, state, key, index)
        return 0.0, 0.0, 0.0
    if request == GET_TARGET:
        return call_function(context, state, index)
    begin_decision(context.rules, state)
    if request == SELECT_KEEPER:
        return float(resolve_player(context, state, KEEPER, KEEPER)), 0.0, 0.0
    node = resolve_player(context, state, SHOOTER, SHOOTER)
    shoots, aim, spread = get_shooter_move(context, state, node)
    return shoots, aim, spread


class Decision(NamedTuple):
    """The shooter's choice between a shot and a dribble."""

    shoots: bool
    aim: float  # A y on the goal line, or a dribble's degrees to the left of the goal's centre.
    max_length: float = 0.0  # Of a dribble, in metres. With 0 it has its full length.


class EngineAdapter:
    """An adapter that copies one player's view into the engine, and calls its strategy."""

    def __init__(self, simulator: Simulator, key: np.uint64) -> None:
        simulator.disable_sensor_error()  # The server's own sight has the errors.
        self._simulator, self._state, self._key = simulator, simulator.episode_state, key
        self.parameters, self._keeper_node = simulator.setup.parameters, 0

    def start_episode(self, episode: int) -> tuple[complex, Body]:
        """Return the initial ball position and keeper pose that `evaluate` uses for `episode`."""
        _call_engine(self._simulator.address, RESET, self._key, episode)
        vectors = (complex(*self._state[name].item()) for name in ("ball", "keeper", "facing"))
        ball, keeper, facing = vectors
        return ball, Body(keeper, facing=facing)

    def make_decision(self, state: WorldState, cycle: int) -> Decision:
        """Return the decision of a shooter whose view is `state`."""
        self._set_vectors(ball=state.ball.position)
        shoots, aim, spread = self._send_request(CHOOSE_MOVE, state.keeper, cycle)
        if not shoots:
            return Decision(False, aim, spread)
        aim += spread * float(self._state["aim_noise"])
        return Decision(True, clamp_value(aim, -MAX_AIM, MAX_AIM))

    def select_keeper_strategy(self, state: WorldState, cycle: int) -> None:
        """Select the strategy of a keeper whose view is `state`, as at a decision of the engine."""
        self._set_vectors(ball=state.ball.position)
        self._keeper_node = int(self._send_request(SELECT_KEEPER, state.keeper, cycle)[0])

    def observe_ball(self, ball: Body, is_shot: bool) -> None:
        """Update the keeper's observation between two decisions."""
        velocity = ball.velocity / CYCLE_SECONDS
        self._set_vectors(observed_ball=ball.position, observed_velocity=velocity)
        self._state["is_shot_detected"] = is_shot

    def query_target(self, keeper: Body, cycle: int) -> tuple[complex, float]:
        """Return the keeper's target, and the delay in seconds until its strategy's next call."""
        x, y, delay = self._send_request(GET_TARGET, keeper, cycle)
        if self.parameters.keeper.look_interval and not self._state["is_shot_detected"]:
            delay = min(delay, self.parameters.keeper.look_interval)
        return complex(x, y), delay

    def can_keeper_capture(self) -> bool:
        return bool(self._simulator.context.nodes[self._keeper_node]["captures"])

    def _send_request(self, request: int, keeper: Body, cycle: int) -> tuple[float, ...]:
        """Copy the time and the keeper's state into the engine, and return its response."""
        self._state["time"] = cycle * CYCLE_SECONDS
        self._set_vectors(keeper=keeper.position, facing=keeper.facing)
        body = self.parameters.keeper
        if (
            body.acceleration or body.moves_by_cycle
        ):  # Otherwise the engine keeps the velocity at 0.
            self._set_vectors(keeper_velocity=keeper.velocity / PLAYER_DECAY / CYCLE_SECONDS)
        return _call_engine(self._simulator.address, request, self._key, self._keeper_node)

    def _set_vectors(self, **vectors: complex) -> None:
        for name, vector in vectors.items():
            self._state[name] = vector.real, vector.imag
