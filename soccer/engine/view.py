"""`View`, the observation that strategies, state functions and reward functions receive."""

import math
from typing import Any, NamedTuple

import numpy as np

from soccer.engine import rng
from soccer.engine.ball import compute_flight_time
from soccer.engine.geometry import EPSILON, compute_angle, compute_norm
from soccer.engine.motion import compute_run_time, compute_turn_time
from soccer.engine.sensors import get_observation
from soccer.engine.state import Call, EpisodeState, Move, Rules
from soccer.jit.decorators import inline
from soccer.jit.intrinsics import attach_members, compile_members, register_pair_conversion


class Point(NamedTuple):
    """A position, velocity or direction. +x is toward the goal, and +y is the shooter's left."""

    x: float
    y: float


class PitchView(NamedTuple):
    """The dimensions of the pitch, in metres.

    Attributes:
        half_length: The x coordinate of the goal line.
        width: The distance between the touch lines.
        goal_width: The distance between the posts.
        area_depth: The extent of the penalty area along x.
        area_width: The extent of the penalty area along y.
        post: The y coordinate of the left post.
        scale: `half_length / 52.5`, which scales a distance from a full-size pitch to this one.
        keeper_depth: The extent along x of the region that the keeper may enter: the penalty
            area, or the whole pitch with `keeper.leaves_area`.
        keeper_width: The extent of that region along y.
    """

    half_length: float
    width: float
    goal_width: float
    area_depth: float
    area_width: float
    post: float
    scale: float
    keeper_depth: float
    keeper_width: float


@compile_members
class View(NamedTuple):
    """The observation that a strategy, state function or reward function receives.

    The origin is the centre spot, +x is toward the goal, and +y is the shooter's left. Points have
    `.x` and `.y`, and unpack as pairs. Only `memory` is writable. The ball and the other robot are
    as this side's sensor reports them.

    Attributes:
        time: The time since the start of the episode, in seconds.
        shot: Whether the keeper has detected a shot.
        ball: The ball's position in metres. It is not updated until the keeper has reacted.
        ball_velocity: The ball's velocity in m/s. Until the keeper has reacted, it is that of a
            dribble toward the goal's centre.
        keeper: The keeper's position, in metres.
        facing: The keeper's heading, as a unit vector.
        pitch: The dimensions of the pitch.
        ball_speed: The initial speed of a shot, in m/s.
        keeper_velocity: The keeper's velocity in m/s. It is zero unless the keeper has inertia.
        ball_decay: The fraction of its speed that a shot retains after each 0.1 s.
        keeper_speed: The keeper's maximum speed, in m/s.
        keeper_acceleration: The keeper's acceleration in m/s², or 0 for instant speed changes.
        capture_radius: The distance within which the keeper captures the ball, in metres.
        turn_time: The duration of a 180° turn of the keeper, in seconds.
        reaction_time: The delay from a kick until the keeper detects it, in seconds.
        time_limit: The time within which the shooter must shoot, in seconds.
        dribble_time: The time between two decisions, in seconds.
        reverses: Whether the keeper drives backward as well as forward.
        kick_radius: If positive, the capture radius behind the keeper and outside the area.
        memory: Eight floats that are private to this function, and zero when an episode starts.
        stream: The state of this side's random stream, which `random` and `normal` advance.
        held_actions: The current selections of the policies and mixtures that were called.
    """

    time: float
    shot: bool
    ball: Point
    ball_velocity: Point
    keeper: Point
    facing: Point
    pitch: PitchView
    ball_speed: float
    keeper_velocity: Point
    ball_decay: float
    keeper_speed: float
    keeper_acceleration: float
    capture_radius: float
    turn_time: float
    reaction_time: float
    time_limit: float
    dribble_time: float
    reverses: bool
    kick_radius: float
    memory: np.ndarray
    stream: np.ndarray
    held_actions: np.ndarray

    @property
    def heading(self) -> float:
        """The keeper's heading in degrees, from -180 to 180, anticlockwise from +x."""
        return math.degrees(math.atan2(self.facing.y, self.facing.x))

    def random(self) -> float:
        """Return a uniform sample from [0, 1), drawn from this side's seeded stream."""
        return rng.draw_uniform_exported(self.stream)

    def normal(self) -> float:
        """Return a standard normal sample, drawn from this side's seeded stream."""
        return rng.draw_normal_exported(self.stream)

    def time_to(self, x: float, y: float) -> float:
        """Compute the time that the keeper needs to turn toward a target, run there and stop.

        Args:
            x: The target's x coordinate, in metres.
            y: The target's y coordinate, in metres.

        Returns:
            The time in seconds. It is a lower bound if the keeper has a lateral velocity.
        """
        dx, dy, facing = x - self.keeper.x, y - self.keeper.y, self.facing
        (vx, vy), a, turn_duration = self.keeper_velocity, self.keeper_acceleration, 0.0
        if self.turn_time > 0 and (dx != 0 or dy != 0):
            forward, lateral = facing.x * dx + facing.y * dy, facing.x * dy - facing.y * dx
            angle = compute_angle(abs(forward) if self.reverses else forward, lateral)
            turn_duration, speed = compute_turn_time(angle, self.turn_time), compute_norm(vx, vy)
            if a > 0 and speed > 0:
                # During the turn, the keeper brakes for time t and retains fraction k of its speed.
                t = min(turn_duration, speed / a)
                k = 1 - a * t / speed
                dx, dy = dx - vx * t * (1 + k) / 2, dy - vy * t * (1 + k) / 2
                vx, vy = vx * k, vy * k
        return turn_duration + compute_run_time((dx, dy), (vx, vy), self.keeper_speed, a)

    def flight_time(self, distance: float) -> float:
        """Estimate the time that a detected shot needs to travel a further distance.

        Args:
            distance: The distance from the ball's current position, in metres.

        Returns:
            The time in seconds, or infinity if the ball stops first.
        """
        return compute_flight_time(distance, compute_norm(*self.ball_velocity), self.ball_decay)

    def shoot(self, y: float, spread: float = 0.0) -> Move:
        """Build a shot at a point of the goal line. The engine adds kick noise.

        Args:
            y: The y coordinate of the aim point, in metres.
            spread: The half-width in metres of the interval around `y` from which the aim point
                is drawn uniformly.

        Returns:
            The move for a shooter strategy to return.
        """
        return Move(1.0, y * 1.0, spread * 1.0)

    def dribble(self, angle: float = 0.0, length: float = math.inf) -> Move:
        """Build a dribble that lasts until the next decision.

        Args:
            angle: The direction, in degrees to the left of the goal's centre.
            length: The maximum distance in metres. At 0 or less, the ball stays where it is.

        Returns:
            The move for a shooter strategy to return.
        """
        return Move(0.0, angle * 1.0, 0.0 if length == math.inf else max(length * 1.0, EPSILON))


register_pair_conversion(Point)


@inline
def build_view(
    rules: Rules, values: Any, memory: np.ndarray, stream: np.ndarray, held_actions: np.ndarray
) -> View:
    """Return the view of `rules`, the three arrays and the `values` of `get_observation`."""
    pitch, body = rules.pitch, rules.keeper
    lengths = pitch.half_length, pitch.width, pitch.goal_width, pitch.area_depth, pitch.area_width
    pitch_view = PitchView(
        *lengths, pitch.post, pitch.scale, rules.keeper_depth, rules.keeper_width
    )
    ball, ball_velocity = Point(values[2], values[3]), Point(values[4], values[5])
    keeper, facing = Point(values[6], values[7]), Point(values[8], values[9])
    observed = values[0], values[1] != 0, ball, ball_velocity, keeper, facing
    speeds = values[10], Point(values[11], values[12]), rules.ball.decay, body.speed
    times = body.turn_time, body.reaction_time, rules.time_limit, rules.shooter.dribble_time
    fields = *observed, pitch_view, *speeds, body.acceleration, body.capture_radius, *times
    return attach_members(
        View(*fields, body.reverses != 0, body.kick_radius, memory, stream, held_actions)
    )


@inline
def get_view(rules: Rules, state: EpisodeState, side: int) -> View:
    """Return the view of `side` or TRUTH, for a function that uses no memory or random numbers."""
    memory, stream = state.memory[0, :], state.side_streams[0, :]
    values = get_observation(rules, state, side)
    return build_view(rules, values, memory, stream, state.held_actions[:, :])


@inline
def build_call_view(rules: Rules, state: EpisodeState, call: Call, values: Any) -> View:
    """Return the view of `values`, with the memory and the random stream of `call`."""
    memory, stream = state.memory[call.memory_index, :], state.side_streams[call.side, :]
    return build_view(rules, values, memory, stream, state.held_actions[:, :])
