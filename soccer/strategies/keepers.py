"""The built-in keepers, which use only the interface that a user's function has.

A keeper returns the target to move to. Distance parameters are metres on a full-size pitch, and
are multiplied by `view.pitch.scale`. `@compilable` only lets other compiled strategies call it.
"""

import math

from soccer.engine.geometry import EPSILON, clamp_value, compute_cos_sin, compute_norm
from soccer.engine.motion import DECAY_PERIOD
from soccer.engine.view import View
from soccer.jit.decorators import compilable

type Target = tuple[float, float]
# The prediction horizon of `meet`, in cycles of DECAY_PERIOD.
MAX_LOOKAHEAD_CYCLES = 50


@compilable
def still(view: View) -> Target:
    """Hold the current position.

    Args:
        view: The current observation.

    Returns:
        The keeper's own position (x, y), in metres.
    """
    return view.keeper.x, view.keeper.y


@compilable
def sway(view: View) -> Target:
    """Run from post to post, starting toward the post that the keeper faces.

    Args:
        view: The current observation.

    Returns:
        The target (x, y), in metres.
    """
    is_at_post = abs(view.keeper.y) > view.pitch.post - EPSILON
    side = -view.keeper.y if is_at_post else view.facing.y
    return view.pitch.half_length, view.pitch.post if side >= 0 else -view.pitch.post


@compilable
def intercept(view: View) -> Target:
    """Move to where the ball's path crosses the goal line, clamped to the posts.

    Args:
        view: The current observation.

    Returns:
        The target (x, y), in metres.
    """
    goal_x, post, velocity = view.pitch.half_length, view.pitch.post, view.ball_velocity
    slope = velocity.y / velocity.x if velocity.x > 0 else 0.0
    return goal_x, clamp_value(view.ball.y + slope * (goal_x - view.ball.x), -post, post)


@compilable
def charge(view: View, half_angle: float = 8.0, gain: float = 4.0) -> Target:
    """Zig-zag toward the ball between the edges of a sector, and cut off a shot.

    Args:
        view: The current observation.
        half_angle: Half of the sector's angle, in degrees. The sector's apex is the ball, and its
            axis points to the goal's centre.
        gain: The advance along the axis per leg, in metres on a full-size pitch.

    Returns:
        The target (x, y), in metres.
    """
    if view.shot:
        return cut_off(view)
    dx, dy = view.pitch.half_length - view.ball.x, -view.ball.y
    goal_distance = compute_norm(dx, dy)
    dx, dy = dx / goal_distance, dy / goal_distance
    x, y = view.keeper.x - view.ball.x, view.keeper.y - view.ball.y
    forward = max(x * dx + y * dy - gain * view.pitch.scale, 0.0)
    cos, sin = compute_cos_sin(math.radians(half_angle))
    lateral = -math.copysign(forward * (sin / cos), y * dx - x * dy)  # On the opposite edge.
    return view.ball.x + forward * dx - lateral * dy, view.ball.y + forward * dy + lateral * dx


@compilable
def project_onto_shot(view: View) -> tuple[float, float, float, float, float, float]:
    """Return (dx, dy, forward, lateral, area_distance, line_distance) for a ball with vx > 0.

    The ball moves along the unit vector (dx, dy). The keeper is `forward` metres along that path
    and `lateral` metres off it. The last two are the path lengths to the front of the penalty area
    and to the goal line.
    """
    speed = compute_norm(view.ball_velocity.x, view.ball_velocity.y)
    dx, dy = view.ball_velocity.x / speed, view.ball_velocity.y / speed
    x, y = view.keeper.x - view.ball.x, view.keeper.y - view.ball.y
    line_distance = (view.pitch.half_length - view.ball.x) / dx
    area_distance = max(0.0, line_distance - view.pitch.keeper_depth / dx)
    return dx, dy, x * dx + y * dy, abs(y * dx - x * dy), area_distance, line_distance


@compilable
def cut_off(view: View) -> Target:
    """Move to the point of the shot's path, in the penalty area, with the largest time margin.

    The margin is the ball's arrival time minus the keeper's, and ignores the keeper's turn.

    Args:
        view: The current observation.

    Returns:
        The target (x, y) in metres, or the keeper's position if the ball is not approaching.
    """
    ball, pitch = view.ball, view.pitch
    if view.ball_velocity.x <= 0:
        return still(view)
    dx, dy, forward, lateral, area_distance, line_distance = project_onto_shot(view)
    # At the optimum, the keeper and the ball need the same extra time per metre along the path.
    speed_loss = max(forward, 0.0) * (1 - view.ball_decay) / DECAY_PERIOD
    excess = max(compute_norm(*view.ball_velocity) - speed_loss, 0.0) ** 2 - view.keeper_speed**2
    optimum = forward + lateral * view.keeper_speed / math.sqrt(excess) if excess > 0 else math.inf
    if ball.y * dy < 0:
        area_distance = max(area_distance, (abs(ball.y) - pitch.keeper_width / 2) / abs(dy))
    distance = clamp_value(optimum, area_distance, line_distance)
    return ball.x + distance * dx, ball.y + distance * dy


@compilable
def block(view: View) -> Target:
    """Hold the current position, and cut off a shot.

    Args:
        view: The current observation.

    Returns:
        The target (x, y), in metres.
    """
    return cut_off(view) if view.shot else still(view)


@compilable
def goalie(
    view: View,
    depth: float = 2.7,
    pivot: float = 7.0,
    cover: float = 0.93,
    slack: float = 0.12,
    lunge: float = 0.68,
    doubt: float = 0.57,
    wide_angle: float = 35.0,
) -> Target:
    """Imitate a RoboCup 2D goalie: track the ball along a line, and run to meet a shot.

    Distances are metres on a full-size pitch.

    Args:
        view: The current observation.
        depth: The distance of the keeper's line from the goal line.
        pivot: The distance behind the goal's centre of a point. The keeper stays between that
            point and the ball.
        cover: The fraction of the goal's width within which the keeper stays.
        slack: The tolerated position error, as a fraction of the distance to the ball. If it is
            positive, the keeper faces along its line and cannot run backward. 0 disables this.
        lunge: The keeper runs at a ball that it can reach within this many seconds.
        doubt: The maximum fraction by which `lunge` is randomly reduced in each call.
        wide_angle: The keeper covers the near post if the ball, seen from that post, is within
            this many degrees of the goal line.

    Returns:
        The target (x, y), in metres.
    """
    if view.shot:
        return meet(view)
    if view.time == 0:  # The keeper has not observed any ball motion yet.
        return still(view)
    (ball_x, ball_y), pitch, max_y = view.ball, view.pitch, cover * view.pitch.post
    if lunge > 0 and view.time_to(ball_x, ball_y) < lunge * (1 - doubt * view.random()):
        return ball_x, ball_y
    dx, dy = pitch.half_length - ball_x, abs(ball_y) - pitch.post  # Relative to the near post.
    if dy > 3 * pitch.scale and dx < dy * math.tan(math.radians(wide_angle)):
        return pitch.half_length - depth * pitch.scale / 2, math.copysign(max_y, ball_y)
    x = max(pitch.half_length - depth * pitch.scale, ball_x)
    pivot_x = pitch.half_length + pivot * pitch.scale
    y = clamp_value(ball_y * (pivot_x - x) / (pivot_x - ball_x + EPSILON), -max_y, max_y)
    return _constrain_target(view, x, y, slack) if slack > 0 else (x, y)


@compilable
def _constrain_target(view: View, x: float, y: float, slack: float) -> Target:
    """Return the next target toward (x, y) for a goalie that faces along y and cannot reverse.

    The tolerance is `slack` times the distance to the ball. The goalie turns to the ball's side
    only within it or while the ball is distant, so it cannot follow a ball that cuts inside.
    """
    keeper, scale = view.keeper, view.pitch.scale
    distance = compute_norm(view.ball.x - keeper.x, view.ball.y - keeper.y)
    tolerance, facing_y = max(slack * distance, 0.5 * scale), view.facing.y
    if abs(x - keeper.x) > 1.5 * scale:
        return x, y
    can_turn = abs(y - keeper.y) < max(tolerance, scale) or distance > 20 * scale
    if abs(facing_y) < 0.99 or (can_turn and facing_y * view.ball.y < 0):
        return keeper.x, keeper.y + math.copysign(0.001 * scale, view.ball.y)
    return (keeper.x, y) if (y - keeper.y) * facing_y > tolerance else still(view)


@compilable
def meet(view: View) -> Target:
    """Move to the first reachable position of a shot, among its positions at each 0.1 s cycle.

    Only positions in the penalty area count. If none is reachable in time, the target is the one
    with the largest time margin. If there is none at all, it is that of `cut_off`.

    Args:
        view: The current observation.

    Returns:
        The target (x, y), in metres.
    """
    (x, y), (vx, vy), pitch = view.ball, view.ball_velocity, view.pitch
    step = DECAY_PERIOD - (view.time + EPSILON) % DECAY_PERIOD + EPSILON
    target, max_margin, time = (x, y), -math.inf, 0.0
    for _ in range(MAX_LOOKAHEAD_CYCLES):
        x, y, time = x + vx * step, y + vy * step, time + step
        if x > pitch.half_length:
            break
        if x >= pitch.half_length - pitch.keeper_depth and abs(y) <= pitch.keeper_width / 2:
            if compute_norm(x - view.keeper.x, y - view.keeper.y) < EPSILON:
                return still(view)
            margin = time - view.time_to(x, y)
            if margin >= 0:
                return x, y
            if margin > max_margin:
                target, max_margin = (x, y), margin
        vx, vy, step = vx * view.ball_decay, vy * view.ball_decay, DECAY_PERIOD
    return target if max_margin > -math.inf else cut_off(view)


BUILTIN_KEEPERS = {
    keeper.__name__: keeper for keeper in (sway, intercept, charge, goalie, block, still)
} | {"absent": still}
