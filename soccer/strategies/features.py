"""Feature vectors for learners that use function approximation in place of zones."""

import math

from soccer.engine.geometry import EPSILON, clamp_value, compute_angle, compute_norm
from soccer.engine.view import View
from soccer.jit.decorators import compilable


@compilable
def positions(view: View) -> tuple[float, ...]:
    """Compute the ball's position relative to the goal, and the keeper's relative to the ball.

    Distances are divided by `half_length`, and square roots give short ones a finer resolution.

    Args:
        view: The current observation.

    Returns:
        Five features: the distance and the angle (radians) from the ball to the goal's centre;
        the keeper's distance ahead of the ball along that line, and its angle (radians) off the
        line; and the sine of the keeper's heading relative to the line.
    """
    dx, dy = view.pitch.half_length - view.ball.x, -view.ball.y
    x, y = view.keeper.x - view.ball.x, view.keeper.y - view.ball.y
    distance = compute_norm(dx, dy) + EPSILON
    forward, lateral = x * dx + y * dy, y * dx - x * dy  # In metres, multiplied by `distance`.
    return (
        math.sqrt(distance / view.pitch.half_length),
        compute_angle(dx, dy),
        math.sqrt(max(forward, 0.0) / (distance * view.pitch.half_length)),
        compute_angle(abs(forward), lateral),
        (view.facing.y * dx - view.facing.x * dy) / distance,
    )


@compilable
def close_range(view: View) -> tuple[float, ...]:
    """Compute features that resolve a keeper near the ball, on any side of it, and the time.

    Args:
        view: The current observation.

    Returns:
        Seven features, mostly in [-1, 1] or [0, 1]: the distance and the angle from the ball to
        the goal's centre; the keeper's distance from the ball, on a log scale; its signed bearing
        off the line to the goal; its heading across and along that line, or with inertia its
        velocity; and the time.
    """
    pitch, (x, y) = view.pitch, view.ball
    goal_distance = compute_norm(pitch.half_length - x, y) + EPSILON
    dx, dy = (pitch.half_length - x) / goal_distance, -y / goal_distance
    x, y = view.keeper.x - x, view.keeper.y - y
    bearing = compute_angle(x * dx + y * dy, y * dx - x * dy) / math.pi
    vx, vy = view.facing
    if view.keeper_acceleration > 0:
        vx, vy = view.keeper_velocity
        vx, vy = vx / view.keeper_speed, vy / view.keeper_speed
    return (
        goal_distance / pitch.half_length,
        compute_angle(dx, dy) / (math.pi / 2),
        math.log(1 + compute_norm(x, y) / (2 * pitch.scale)) / 3,
        math.copysign(math.sqrt(abs(bearing)), bearing),
        vy * dx - vx * dy,
        vx * dx + vy * dy,
        view.time / view.time_limit,
    )


@compilable
def continuous(view: View) -> tuple[float, ...]:
    """Compute the normalized observation that the environments use.

    Args:
        view: The current observation.

    Returns:
        Seven features in [-1, 1]: the ball's x and y, the keeper's x and y, the x and y of the
        keeper's unit heading vector, and the time.
    """
    x_scale, y_scale = 2 / view.pitch.half_length, 2 / view.pitch.width
    return (
        clamp_value(view.ball.x * x_scale - 1, -1.0, 1.0),
        clamp_value(view.ball.y * y_scale, -1.0, 1.0),
        clamp_value(view.keeper.x * x_scale - 1, -1.0, 1.0),
        clamp_value(view.keeper.y * y_scale, -1.0, 1.0),
        clamp_value(view.facing.x, -1.0, 1.0),
        clamp_value(view.facing.y, -1.0, 1.0),
        clamp_value(2 * view.time / view.time_limit - 1, -1.0, 1.0),
    )


BUILTIN_FEATURES = {f.__name__: f for f in (positions, close_range, continuous)}
