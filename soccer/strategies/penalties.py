"""Players for RoboCup 2D's shoot-out. The conventions of `soccer.strategies.keepers` apply.

`penalty_taker` and `penalty_goalie` imitate the recorded play of helios-base, weaknesses included.
"""

import math

from soccer.engine.geometry import EPSILON, compute_angle, compute_norm
from soccer.engine.motion import DECAY_PERIOD
from soccer.engine.state import Move
from soccer.engine.view import View
from soccer.jit.decorators import compilable
from soccer.strategies.keepers import MAX_LOOKAHEAD_CYCLES, Target, meet, still
from soccer.strategies.positioning import on_bisector

TAKER_AIMS = (-5.8, -5.2, -4.4, 4.4, 5.2, 5.8)  # In metres on a full-size pitch.
FINAL_SECONDS = 2.5  # With this much time left, a taker shoots from wherever it is.


@compilable
def penalty_goalie(
    view: View,
    depth: float = 15.07,
    slack: float = 0.06,
    lunge: float = 0.4,
    backward: float = 0.11,
    horizon: float = 3.65,
    hesitation: float = 0.094,
) -> tuple[float, float, float]:
    """Imitate the shoot-out goalie of helios-base: wait side-on, near the edge of the area.

    Distances are metres on a full-size pitch.

    Args:
        view: The current observation.
        depth: The distance from the goal line along the bisector of the shooting angle, for a
            central ball. It shrinks with the cosine of the ball's bearing from the goal.
        slack: The distance by which it trails that position.
        lunge: It intercepts a ball in the penalty area that it can reach within this many seconds.
        backward: It turns before it runs to a point whose bearing has a cosine below minus this.
        horizon: The distance from a shot above which it hesitates no more than at this one.
        hesitation: The probability, per metre to a shot, that it waits another cycle to run.

    Returns:
        The target (x, y) in metres, and the seconds until the next call.
    """
    distance = compute_norm(view.ball.x - view.keeper.x, view.ball.y - view.keeper.y)
    if view.shot and view.random() < hesitation * min(distance / view.pitch.scale, horizon):
        return view.keeper.x, view.keeper.y, DECAY_PERIOD
    x, y = meet(view) if view.shot else _track_ball(view, depth, slack, lunge)
    dx, dy = x - view.keeper.x, y - view.keeper.y
    if view.shot and dx * view.facing.x + dy * view.facing.y < -backward * compute_norm(dx, dy):
        step = 0.001 * view.pitch.scale / compute_norm(dx, dy)  # It turns, and never runs backward.
        x, y = view.keeper.x + step * dx, view.keeper.y + step * dy
    return x, y, math.inf


@compilable
def _track_ball(view: View, depth: float, slack: float, lunge: float) -> Target:
    """Return the target of `penalty_goalie` during a dribble."""
    (x, y), (vx, vy), keeper, scale = view.ball, view.ball_velocity, view.keeper, view.pitch.scale
    for cycle in range(1, min(int(lunge / DECAY_PERIOD + EPSILON), MAX_LOOKAHEAD_CYCLES) + 1):
        x, y = x + vx * DECAY_PERIOD, y + vy * DECAY_PERIOD
        max_time = cycle * DECAY_PERIOD + view.capture_radius / view.keeper_speed
        if _is_in_area(view, x, y) and view.time_to(x, y) <= max_time:
            return x, y
    cos = math.cos(compute_angle(view.pitch.half_length - view.ball.x, view.ball.y))
    (x, y), slack = on_bisector(view, view.ball, depth * scale * max(cos, 0.5)), slack * scale
    if abs(x - keeper.x) > 0.25 * scale:
        return x, y
    if abs(y - keeper.y) > slack + 0.1 * scale:
        return keeper.x, y - math.copysign(slack, y - keeper.y)
    if abs(view.facing.y) > 0.99:
        return still(view)
    return keeper.x, keeper.y + math.copysign(0.001 * scale, view.facing.y)  # This only turns it.


@compilable
def _is_in_area(view: View, x: float, y: float) -> bool:
    depth = view.pitch.half_length - x
    return 0 <= depth <= view.pitch.area_depth and abs(y) <= view.pitch.area_width / 2


@compilable
def penalty_taker(
    view: View,
    distance: float = 29.87,
    clearance: float = 0.28,
    doubt: float = 0.09,
    swerve: float = 5.0,
    power: float = 1.11,
) -> Move:
    """Imitate the shoot-out taker of helios-base: shoot once the keeper seems unable to catch.

    It tests only the part of a shot within the penalty area, so it underrates a keeper outside.
    Distances are metres on a full-size pitch.

    Args:
        view: The current observation.
        distance: The maximum shooting distance from the goal's centre.
        clearance: The distance by which it must expect the keeper's run to fall short.
        doubt: The standard deviation of the error of that estimate.
        swerve: The distance from the keeper within which it dribbles 55° to one side.
        power: The speed that it expects of a shot, as a multiple of `view.ball_speed`.

    Returns:
        A shot at the best of six aim points, or a dribble.
    """
    ball, keeper, scale = view.ball, view.keeper, view.pitch.scale
    excess = compute_norm(view.pitch.half_length - ball.x, ball.y) - distance * scale
    is_forced, best_aim, max_clearance = view.time > view.time_limit - FINAL_SECONDS, 0.0, -math.inf
    for index in range(len(TAKER_AIMS) if excess < 0 or is_forced else 0):
        aim = TAKER_AIMS[index]
        estimate = _estimate_clearance(view, aim * scale, power) + doubt * scale * view.normal()
        if estimate > max_clearance:
            best_aim, max_clearance = aim * scale, estimate
    if is_forced or max_clearance > clearance * scale:
        return view.shoot(best_aim)
    if compute_norm(keeper.x - ball.x, keeper.y - ball.y) < swerve * scale:
        return view.dribble(math.copysign(55.0, ball.y - keeper.y))
    # The real taker can shoot in any cycle, so the next decision must not be far into its range.
    length = max(excess, 0.0) + (0.5 + 2 * view.random()) * scale
    return view.dribble(math.copysign(7.0, ball.y) + 7.0 * view.normal(), length)


@compilable
def _estimate_clearance(view: View, aim: float, power: float) -> float:
    """Return the least distance in metres by which the keeper fails to reach a shot in the area."""
    (x, y), keeper, facing = view.ball, view.keeper, view.facing
    dx, dy, clearance = view.pitch.half_length - x, aim - y, view.pitch.half_length
    step = power * view.ball_speed * DECAY_PERIOD / (compute_norm(dx, dy) + EPSILON)
    for cycle in range(MAX_LOOKAHEAD_CYCLES):
        x, y, step = x + dx * step, y + dy * step, step * view.ball_decay
        if x > view.pitch.half_length:
            break
        if _is_in_area(view, x, y):
            is_behind = (x - keeper.x) * facing.x + (y - keeper.y) * facing.y < 0
            run = max(cycle - 1 - is_behind, 0) * DECAY_PERIOD * view.keeper_speed
            gap = compute_norm(x - keeper.x, y - keeper.y) - view.capture_radius
            clearance = min(clearance, gap - run)
    return clearance


@compilable
def timed(
    view: View,
    distance: float = 4.2,
    tolerance: float = 0.4,
    aim: float = 5.0,
    facing_weight: float = 0.0,
) -> Move:
    """Shoot from a set distance before the keeper, so that the ball passes it between two cycles.

    Distances are metres on a full-size pitch.

    Args:
        view: The current observation.
        distance: The distance from the keeper at which it shoots.
        tolerance: The accepted error of that distance. From nearer, it retreats and tries again.
        aim: The distance of its aim point from the goal's centre, on the side that is more open.
        facing_weight: In choosing that side, the keeper counts as this many metres further along
            the way that it faces. A keeper must turn before it can run for a ball behind it.

    Returns:
        A shot, or a dribble that ends at `distance` from the keeper if it can.
    """
    ball, scale = view.ball, view.pitch.scale
    dx, dy = view.keeper.x - ball.x, view.keeper.y - ball.y
    excess = compute_norm(dx, dy) - distance * scale
    stride = compute_norm(*view.ball_velocity) * view.dribble_time
    if abs(excess) < tolerance * scale or view.time > view.time_limit - FINAL_SECONDS:
        dx, dy = (
            dx + facing_weight * scale * view.facing.x,
            dy + facing_weight * scale * view.facing.y,
        )
        side = compute_angle(dx, dy) - compute_angle(view.pitch.half_length - ball.x, -ball.y)
        return view.shoot(-math.copysign(aim * scale, side))
    if excess < 0:
        return view.dribble(180.0, 0.7 * stride)
    # The last dribble is long, because it adds to the speed of the shot.
    return view.dribble(0.0, excess if excess < stride else max(excess - 0.8 * stride, scale))


BUILTIN_KEEPERS = {"penalty_goalie": penalty_goalie}
BUILTIN_SHOOTERS = {"penalty_taker": penalty_taker, "timed": timed}
