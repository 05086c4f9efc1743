"""Keepers that narrow the shooting angle. The conventions of `soccer.strategies.keepers` apply."""

import math

from soccer.engine.geometry import EPSILON, clamp_value, compute_norm
from soccer.engine.view import Point, View
from soccer.jit.decorators import compilable
from soccer.strategies.keepers import Target, cut_off, meet, project_onto_shot


@compilable
def on_bisector(view: View, ball: Point, depth: float) -> Target:
    """Compute a point on the bisector of the angle that the goal subtends at a ball position.

    Args:
        view: The current observation.
        ball: The ball position, in metres.
        depth: The distance from the goal line along the bisector, in metres. It is not scaled.

    Returns:
        The point (x, y) in metres, limited to the penalty area and not beyond `ball`.
    """
    pitch = view.pitch
    dx = pitch.half_length - ball.x + EPSILON
    left, right = compute_norm(dx, pitch.post - ball.y), compute_norm(dx, pitch.post + ball.y)
    foot_y = pitch.post * (right - left) / (right + left)  # The bisector's y on the goal line.
    dy = ball.y - foot_y
    max_dy = pitch.keeper_width / 2 - math.copysign(1.0, dy) * foot_y
    x_limit, y_limit = pitch.keeper_depth / dx, max_dy / (abs(dy) + EPSILON)
    fraction = min(depth / compute_norm(dx, dy), x_limit, y_limit, 1.0)
    return pitch.half_length - fraction * dx, foot_y + fraction * dy


@compilable
def turn_and_block(view: View) -> Target:
    """Move to the point with the largest time margin, among nine points of the shot's path.

    Unlike that of `cut_off`, the margin includes the keeper's turn and acceleration.

    Args:
        view: The current observation.

    Returns:
        The target (x, y) in metres, or the keeper's position if the ball is not approaching.
    """
    if view.kick_radius > 0:  # Contact is tested only at whole cycles.
        return meet(view)
    ball, target, max_margin = view.ball, cut_off(view), -math.inf
    if view.ball_velocity.x <= 0:
        return target
    dx, dy, forward, lateral, area_distance, line_distance = project_onto_shot(view)
    for quarter_count in range(-3, 6):
        distance = clamp_value(forward + lateral * quarter_count / 4, area_distance, line_distance)
        x, y = ball.x + distance * dx, ball.y + distance * dy
        margin = view.flight_time(distance) - view.time_to(x, y)
        if margin > max_margin:
            target, max_margin = (x, y), margin
    return target


@compilable
def guard(view: View, depth: float = 3.0) -> Target:
    """Stay on the bisector of the shooting angle, and block a shot.

    Args:
        view: The current observation.
        depth: The distance from the goal line along the bisector, in metres on a full-size pitch.

    Returns:
        The target (x, y), in metres.
    """
    if view.shot:
        return turn_and_block(view)
    return on_bisector(view, view.ball, depth * view.pitch.scale)


@compilable
def _predict_ball(view: View) -> tuple[Point, float, float]:
    """Return the ball at the next decision, its distance to the goal, and the time until then."""
    goal_x, velocity = view.pitch.half_length, view.ball_velocity
    dt = view.dribble_time - (view.time + EPSILON) % view.dribble_time
    ball = Point(min(view.ball.x + velocity.x * dt, goal_x), view.ball.y + velocity.y * dt)
    return ball, compute_norm(goal_x - ball.x, ball.y), dt


@compilable
def shadow(view: View, gap: float = 2.6, fallback: float = 8.0, tolerance: float = 0.6) -> Target:
    """Stay on the bisector at a gap from the ball's position at the next decision; block a shot.

    Distances are metres on a full-size pitch.

    Args:
        view: The current observation.
        gap: The distance from the predicted position.
        fallback: The distance in place of `gap`, if it is larger and the keeper cannot reach `gap`
            by the next decision.
        tolerance: The remaining distance up to which `gap` counts as reached.

    Returns:
        The target (x, y), in metres.
    """
    if view.shot:
        return turn_and_block(view)
    scale, (ball, goal_distance, dt) = view.pitch.scale, _predict_ball(view)
    x, y = on_bisector(view, ball, max(goal_distance - gap * scale, 0.0))
    shortfall = compute_norm(x - view.keeper.x, y - view.keeper.y) - view.keeper_speed * dt
    if fallback > gap and shortfall > tolerance * scale:
        return on_bisector(view, ball, max(goal_distance - fallback * scale, 0.0))
    return x, y


@compilable
def sweeper(
    view: View,
    depth: float = 16.0,
    gap: float = 11.9,
    rush: float = 7.7,
    doubt: float = 2.0,
    jitter: float = 0.03,
) -> Target:
    """Avoid intermediate distances from the ball at decisions, and block a shot.

    The keeper predicts the ball's position at the next decision. It stays `gap` from that position
    until it can get within `rush` of it in time. Distances are metres on a full-size pitch.

    Args:
        view: The current observation.
        depth: The maximum distance from the goal line along the bisector, while it waits.
        gap: The distance from the predicted position, while it waits.
        rush: The remaining distance at the next decision below which it runs at the ball.
        doubt: The standard deviation of the noise that each call adds to `rush`.
        jitter: The standard deviation of the noise in the target's y, which makes the keeper's
            heading unpredictable for the shooter.

    Returns:
        The target (x, y), in metres.
    """
    if view.shot:
        return turn_and_block(view)
    scale, (ball, goal_distance, dt) = view.pitch.scale, _predict_ball(view)
    x, y = on_bisector(view, ball, goal_distance)
    shortfall = (view.time_to(x, y) - dt) * view.keeper_speed + compute_norm(x - ball.x, y - ball.y)
    if shortfall < (rush + doubt * view.normal()) * scale:
        return x, y
    x, y = on_bisector(view, ball, clamp_value(goal_distance - gap * scale, 0.0, depth * scale))
    return x, y + jitter * scale * view.normal()


BUILTIN_KEEPERS = {"guard": guard, "shadow": shadow, "sweeper": sweeper}
