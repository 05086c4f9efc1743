"""Kinematics of the keeper and the ball. Motion is piecewise linear, so capture times are exact.

The keeper turns through θ in |θ| / π · turn_time, and then runs. With an acceleration a, it speeds
up from v to a peak p, at most its top speed V, and brakes to stop on the target, at distance d:

    p = min(V, √(a d + v² / 2))        time = (2 p - v) / a + (d - (p² - v² / 2) / a) / p

Within a segment, the ball is at p + v t relative to the keeper, whose capture radius is r. It is

    nearest at  t₀ = -p·v / |v|²,  and enters the radius at  t₀ - √(r² - |p + v t₀|²) / |v|.

Functions that take `t_end` advance the simulation no further than that value of `state.elapsed`,
and return whether the keeper captured the ball.
"""

import math

from soccer.engine import geometry, rng
from soccer.engine.geometry import (
    EPSILON,
    Triple,
    Vector,
    clamp_value,
    compute_norm,
    get_min,
    predict_min,
    set_vector,
)
from soccer.engine.state import (
    EXTENSIONS,
    SENSORS,
    EngineContext,
    EpisodeState,
    Rules,
    get_history_entry,
    is_compiled,
    is_recording,
)
from soccer.jit.decorators import inline
from soccer.jit.subroutines import cold_subroutine, subroutine

# In seconds. Accelerated motion is divided into linear segments of this duration. Their endpoints
# lie on the exact parabola, and the error between endpoints is at most a · TIME_STEP² / 8.
TIME_STEP = 0.02
# In seconds. A shot's speed is multiplied by `ball.decay` once per period.
DECAY_PERIOD = 0.1
# RoboCup 2D's tackle: its forward and lateral reach in metres, and its duration in seconds.
TACKLE_LENGTH, TACKLE_WIDTH, TACKLE_DURATION = 2.0, 1.25, 1.0


@inline
def compute_turn_time(angle: float, turn_time: float) -> float:
    """Return the time to turn through `angle` radians, if a half turn takes `turn_time`."""
    return abs(angle) * (1 / math.pi) * turn_time


@inline
def compute_run_time(offset: Vector, velocity: Vector, v_max: float, a: float) -> float:
    """Return the time to stop at `offset`: exact if `velocity` is parallel, else a lower bound."""
    (x, y), (vx, vy), d = offset, velocity, compute_norm(*offset)
    if a == 0:
        return d / v_max
    if d == 0:
        return _compute_time_1d(0.0, compute_norm(vx, vy), v_max, a)
    v, lateral_speed = (vx * x + vy * y) / d, abs((vy * x - vx * y) / d)
    return max(_compute_time_1d(d, v, v_max, a), _compute_time_1d(0.0, lateral_speed, v_max, a))


@inline
def _compute_time_1d(d: float, v: float, v_max: float, a: float) -> float:
    """Return the time to stop at distance d on a line, by the module docstring's formula."""
    if v > 0 and v * v > 2 * a * d * (1 + 1e-9):  # The keeper overshoots, and must return.
        d, v = -d, -v
    p = min(max(v_max, v), math.sqrt(a * d + v * v / 2))
    return (2 * p - v) / a + (d - (p * p - v * v / 2) / a) / p if p > 0 else 0.0


@inline
def _steer_velocity(offset: Vector, velocity: Vector, v_max: float, a: float, t: float) -> Vector:
    """Return the velocity after accelerating toward `offset` for time t. `v_max = 0` brakes.

    The desired speed w is the highest from which the keeper can stop: w² / 2a = d - (v + w) t / 2.
    """
    (x, y), (vx, vy), d = offset, velocity, compute_norm(*offset) + 1e-300
    v, max_dv = (vx * x + vy * y) / d, a * t
    w = min(v_max, math.sqrt(max(max_dv * max_dv / 4 + 2 * a * d - max_dv * v, 0.0)) - max_dv / 2)
    dvx, dvy = max(w, 0.0) * x / d - vx, max(w, 0.0) * y / d - vy
    fraction = min(1.0, max_dv / (compute_norm(dvx, dvy) + 1e-300))
    return vx + fraction * dvx, vy + fraction * dvy


@inline
def clamp_target(rules: Rules, state: EpisodeState, target: Vector) -> Vector:
    """Return the point nearest to `target` in the region that the keeper may enter."""
    (x, y), goal_x = target, rules.pitch.half_length
    min_x, max_y = goal_x - rules.keeper_depth, 0.5 * rules.keeper_width
    is_out_of_area = x < min_x or x > goal_x or abs(y) > max_y
    # A keeper that starts outside the area may keep its position.
    if is_out_of_area and (x != state.keeper.x or y != state.keeper.y):
        x, y = clamp_value(x, min_x, goal_x), clamp_value(y, -max_y, max_y)
    return x, y


@inline
def move_keeper(context: EngineContext, state: EpisodeState, target: Vector, t_end: float) -> bool:
    """Turn and move the keeper of `state` toward `target`, under the rules in `context`.

    `target` is in metres, and is clamped to the keeper's region. The motion stops by `t_end`, in
    seconds. Return whether the keeper captured the ball.
    """
    (x, y), body = clamp_target(context.rules, state, target), context.rules.keeper
    dx, dy, facing = x - state.keeper.x, y - state.keeper.y, state.facing
    if is_compiled(EXTENSIONS) and body.reverses and facing.x * dx + facing.y * dy < 0:
        set_vector(facing, -facing.x, -facing.y)  # Its other end now leads.
    if is_compiled(EXTENSIONS) and body.acceleration > 0:
        return _move_with_inertia(context, state, (x, y), t_end)
    if dx * dx + dy * dy < EPSILON * EPSILON:
        return hold_position(context, state, t_end)
    forward, lateral = facing.x * dx + facing.y * dy, facing.x * dy - facing.y * dx
    distance = abs(forward)
    # Fast path: a keeper that already faces its target needs no square root and no angle.
    if abs(lateral) > EPSILON * forward:
        if abs(lateral) > EPSILON * distance:
            distance = compute_norm(dx, dy)
            # `compute_angle` rounds differently, which would change ties in the thesis's runs.
            turn = math.atan2(lateral, forward), dx / distance, dy / distance
        else:
            turn = _compute_half_turn(state), -facing.x, -facing.y
        captured = _turn_keeper(context, state, turn, t_end)
        if captured or state.elapsed >= t_end:
            return captured
    arrival_time = state.elapsed + distance * body.inverse_speed
    twist = facing.x * body.speed, facing.y * body.speed, 0.0
    captured = advance_time(context, state, twist, predict_min(arrival_time, t_end))
    if not captured and arrival_time <= t_end:
        set_vector(state.keeper, x, y)
    return captured


@subroutine
def _move_with_inertia(
    context: EngineContext, state: EpisodeState, target: Vector, t_end: float
) -> bool:
    """Implement `move_keeper` for a finite acceleration. The keeper brakes while it turns."""
    body, keeper, facing = context.rules.keeper, state.keeper, state.facing
    (x, y), velocity, a = target, state.keeper_velocity, body.acceleration
    dx, dy = x - keeper.x, y - keeper.y
    angle, is_at_target = 0.0, compute_norm(dx, dy) < EPSILON
    if not is_at_target:
        forward, lateral = facing.x * dx + facing.y * dy, facing.x * dy - facing.y * dx
        is_behind = abs(lateral) < -EPSILON * forward
        angle = _compute_half_turn(state) if is_behind else geometry.compute_angle(forward, lateral)
    turn_end = state.elapsed + compute_turn_time(angle, body.turn_time)
    if turn_end == state.elapsed and not is_at_target:
        set_vector(facing, dx / compute_norm(dx, dy), dy / compute_norm(dx, dy))
    while True:
        start, v, offset = state.elapsed, (velocity.x, velocity.y), (x - keeper.x, y - keeper.y)
        is_turning, speed = start < turn_end, compute_norm(*v)
        v_max, spin, arrival_time = body.speed, 0.0, math.inf
        stop = get_min(start + TIME_STEP, t_end)
        if is_turning:
            v_max, spin = 0.0, math.copysign(math.pi / body.turn_time, angle)
            stop = get_min(stop if speed > 0 else t_end, turn_end)
        v_end = _steer_velocity(offset, v, v_max, a, stop - start)
        v_mean = (v[0] + v_end[0]) / 2, (v[1] + v_end[1]) / 2
        if is_at_target and speed == 0:
            stop, v_end, v_mean = t_end, v, v
        elif not is_turning and max(speed, 2 * compute_norm(*offset) / TIME_STEP) <= a * TIME_STEP:
            # The last segment ends exactly on the target. Fixed steps would oscillate around it.
            duration = compute_run_time(offset, v, v_max, a) + EPSILON
            v_end = v_mean = offset[0] / duration, offset[1] / duration
            arrival_time = start + duration
            stop = get_min(arrival_time, t_end)
        captured = advance_time(context, state, (v_mean[0], v_mean[1], spin), stop)
        set_vector(velocity, *v_end)
        if is_turning:
            dx, dy = geometry.rotate_by_angle(facing.x, facing.y, spin * (state.elapsed - start))
            set_vector(facing, dx, dy)
        if state.elapsed >= arrival_time:
            set_vector(keeper, x, y)
            set_vector(velocity, 0.0, 0.0)
        if captured or state.elapsed >= get_min(arrival_time, t_end):
            return captured


@inline
def hold_position(context: EngineContext, state: EpisodeState, t_end: float) -> bool:
    """Advance the simulation with a stationary keeper."""
    return advance_time(context, state, (0.0, 0.0, 0.0), t_end)


@inline
def _turn_keeper(context: EngineContext, state: EpisodeState, turn: Triple, t_end: float) -> bool:
    """Execute `turn`, which is (angle, dx, dy): a rotation that ends at a unit vector."""
    (angle, dx, dy), facing, captured = turn, state.facing, False
    duration = compute_turn_time(angle, context.rules.keeper.turn_time)
    if duration > 0:
        start, stop, spin = state.elapsed, state.elapsed + duration, angle / duration
        captured = advance_time(context, state, (0.0, 0.0, spin), predict_min(stop, t_end))
        if state.elapsed < stop:
            dx, dy = geometry.rotate_by_angle(facing.x, facing.y, spin * (state.elapsed - start))
    set_vector(facing, dx, dy)
    return captured


@inline
def _compute_half_turn(state: EpisodeState) -> float:
    """Return ±π, signed to rotate toward the ball, which preserves left-right symmetry."""
    dx, dy = state.observed_ball.x - state.keeper.x, state.observed_ball.y - state.keeper.y
    return math.copysign(math.pi, state.facing.x * dy - state.facing.y * dx)


@inline
def advance_time(context: EngineContext, state: EpisodeState, twist: Triple, t_end: float) -> bool:
    """Move the ball, and the keeper at `twist`, which is (vx, vy, angular velocity)."""
    vx, vy, spin = twist
    ball, velocity, keeper = state.ball, state.ball_velocity, state.keeper
    catch_interval = context.rules.keeper.catch_interval
    while True:
        stop = get_min(t_end, state.next_decay_time)
        dt = stop - state.elapsed
        x_clearance = keeper.x - ball.x - state.capture_radius
        p, v = (ball.x - keeper.x, ball.y - keeper.y), (velocity.x - vx, velocity.y - vy)
        if is_compiled(EXTENSIONS) and context.rules.keeper.kick_radius > 0:
            capture_time = _find_contact_time(context.rules, state, p, v, dt)
        elif x_clearance > 0 and x_clearance > v[0] * dt and state.can_capture:
            capture_time = math.inf  # The distance along x alone exceeds the capture radius.
        elif not is_compiled(EXTENSIONS) or catch_interval < EPSILON:
            capture_time = _find_capture_time(state, p, v, dt)
        else:
            capture_time = _find_catch_time(state, p, v, dt, catch_interval)
        captured = capture_time <= dt
        if captured:
            dt, stop = capture_time, state.elapsed + capture_time
        if is_compiled(SENSORS) and stop >= state.sample_time:
            _sample_keeper(state, twist)
        set_vector(ball, ball.x + velocity.x * dt, ball.y + velocity.y * dt)
        set_vector(keeper, keeper.x + vx * dt, keeper.y + vy * dt)
        state.elapsed = stop
        if is_recording(context):
            record_frame(context, state, spin)
        if captured or stop < state.next_decay_time:
            return captured
        decay = context.rules.ball.decay
        set_vector(velocity, velocity.x * decay, velocity.y * decay)
        state.next_decay_time += DECAY_PERIOD


@inline
def _find_capture_time(state: EpisodeState, p: Vector, v: Vector, dt: float) -> float:
    """Return the first t in [0, dt] with the ball inside the capture radius, or infinity."""
    t0 = _compute_nearest_time(p, v)
    t = clamp_value(t0, 0.0, dt)
    if not _check_capture(state, p, v, t):
        return math.inf
    return clamp_value(_compute_entry_time(p, v, state.capture_radius, t0), 0.0, t)


@inline
def _compute_cycle_bounds(now: float, dt: float, period: float) -> tuple[int, int]:
    """Return the first and the last n for which n · `period` is in (`now`, `now` + `dt`]."""
    return math.floor((now + EPSILON) / period) + 1, math.floor((now + dt + EPSILON) / period)


@inline
def _find_catch_time(state: EpisodeState, p: Vector, v: Vector, dt: float, period: float) -> float:
    """Return the capture time of a keeper that can capture only at multiples of `period`."""
    now = state.time + state.elapsed
    first, last = _compute_cycle_bounds(now, dt, period)
    if first > last:
        return math.inf
    t0 = _compute_nearest_time(p, v)
    nearest = math.floor(clamp_value((now + t0) / period, first, last) + 0.5)
    if not _check_capture(state, p, v, nearest * period - now):
        return math.inf
    entry_time = _compute_entry_time(p, v, state.capture_radius, t0)
    return get_min(
        math.ceil(clamp_value((now + entry_time) / period, first, nearest)) * period - now, dt
    )


@cold_subroutine
def _find_contact_time(rules: Rules, state: EpisodeState, p: Vector, v: Vector, dt: float) -> float:
    """Return `_find_catch_time` for a keeper that catches only ahead of it, in its area."""
    pitch, body, ball, velocity = rules.pitch, rules.keeper, state.ball, state.ball_velocity
    now, period = state.time + state.elapsed, body.catch_interval
    first, last = _compute_cycle_bounds(now, dt, period)
    for cycle in range(first, last + 1):
        t = cycle * period - now
        x, y = p[0] + v[0] * t, p[1] + v[1] * t
        x_inset = ball.x + velocity.x * t - (pitch.half_length - pitch.area_depth)
        inset = get_min(x_inset, 0.5 * pitch.area_width - abs(ball.y + velocity.y * t))
        forward, lateral = geometry.rotate_vector(x, y, state.facing.x, -state.facing.y)
        lost_reach = (
            0.0
            if inset >= body.catch_margin and forward >= 0
            else body.capture_radius - body.kick_radius
        )
        distance = max(compute_norm(x, y) + lost_reach, 0.0)
        state.min_distance_squared = get_min(distance**2, state.min_distance_squared)
        if not state.can_capture or cycle * period < state.release_time:
            continue
        if distance <= state.capture_radius:
            return get_min(t, dt)
        if body.tackle_threshold > 0 and inset < 0:
            probability = compute_tackle_probability(forward / pitch.scale, lateral / pitch.scale)
            if probability >= body.tackle_threshold:
                if rng.draw_uniform(state.kick_stream) < probability:
                    return get_min(t, dt)
                state.release_time = cycle * period + TACKLE_DURATION
    return math.inf


@inline
def compute_tackle_probability(forward: float, lateral: float) -> float:
    """Return the probability that a tackle reaches a ball at this offset in metres."""
    probability = 1 - (forward / TACKLE_LENGTH) ** 6 - (lateral / TACKLE_WIDTH) ** 6
    return max(probability, 0.0) if forward > 0 else 0.0


@inline
def _sample_keeper(state: EpisodeState, twist: Triple) -> None:
    """Store the pose at `sample_time`, which is within the current segment, for delayed sensing."""
    entry, t = get_history_entry(state, state.kick_count - 1), state.sample_time - state.elapsed
    set_vector(entry.keeper, state.keeper.x + twist[0] * t, state.keeper.y + twist[1] * t)
    geometry.copy_vector(entry.facing, state.facing)
    if twist[2] != 0:
        facing = geometry.rotate_by_angle(state.facing.x, state.facing.y, twist[2] * t)
        set_vector(entry.facing, *facing)
    geometry.copy_vector(entry.keeper_velocity, state.keeper_velocity)
    state.sample_time = math.inf


@inline
def _compute_nearest_time(p: Vector, v: Vector) -> float:
    """Return t₀, the time that minimizes |p + v t|."""
    return -(p[0] * v[0] + p[1] * v[1]) / (v[0] * v[0] + v[1] * v[1] + 1e-300)


@inline
def _compute_entry_time(p: Vector, v: Vector, r: float, t0: float) -> float:
    """Return the earlier solution t of |p + v t| = r."""
    half_chord_squared = r**2 - (p[0] + v[0] * t0) ** 2 - (p[1] + v[1] * t0) ** 2
    return t0 - math.sqrt(max(half_chord_squared, 0.0) / (v[0] * v[0] + v[1] * v[1] + 1e-300))


@inline
def _check_capture(state: EpisodeState, p: Vector, v: Vector, t: float) -> bool:
    """Return whether a capture occurs at t. Update the minimum distance, for shot prediction."""
    distance_squared = (p[0] + v[0] * t) ** 2 + (p[1] + v[1] * t) ** 2
    state.min_distance_squared = get_min(distance_squared, state.min_distance_squared)
    return distance_squared <= state.capture_radius**2 and state.can_capture != 0


@cold_subroutine
def record_frame(context: EngineContext, state: EpisodeState, spin: float) -> None:
    """Append a frame. Overflow is counted, so that the caller can retry with a larger buffer."""
    frame = context.frames[min(state.frame_count, len(context.frames) - 1)]
    frame.time, frame.decision_time, frame.spin = state.time + state.elapsed, state.time, spin
    frame.facing_x, frame.facing_y = state.facing.x, state.facing.y
    frame.ball_x, frame.ball_y = state.ball.x, state.ball.y
    frame.keeper_x, frame.keeper_y = state.keeper.x, state.keeper.y
    for side in range(2):
        for index in range(frame.observations.shape[1]):
            frame.observations[side, index] = state.observations[side, index]
    state.frame_count += 1
