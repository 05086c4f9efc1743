"""Kicks: dribbles and shots. Each sets the ball's velocity and returns a `Kick`."""

import math

from soccer.engine import geometry, rng
from soccer.engine.geometry import EPSILON, clamp_value, compute_norm, get_min, set_vector
from soccer.engine.motion import DECAY_PERIOD
from soccer.engine.state import (
    EXTENSIONS,
    GOAL,
    MISS,
    NO_SHOT,
    PLAYING,
    EpisodeState,
    Move,
    Rules,
    is_compiled,
)
from soccer.jit.decorators import inline

# The duration of the ball's motion, and the outcome code unless the keeper captures the ball.
type Kick = tuple[float, int]
# In metres. A larger aim is also parallel to the goal line, and its square could overflow.
MAX_AIM = 1e12
# A dribble more than 10 degrees off the shooter's heading requires a turn.
TURN_THRESHOLD_COS = math.cos(math.radians(10))


@inline
def start_dribble(rules: Rules, state: EpisodeState, angle: float, length: float) -> Kick:
    """Start a dribble `angle` degrees left of the goal's centre, of at most a positive `length`."""
    vx, vy = state.dribble_velocity.x, state.dribble_velocity.y
    state.is_dribbling_straight = angle == 0
    if angle != 0:
        vx, vy = geometry.rotate_by_angle(vx, vy, math.radians(angle))
    duration, outcome, shooter = rules.shooter.dribble_time, PLAYING, rules.shooter
    can_turn = is_compiled(EXTENSIONS) and shooter.turn_loss > 0
    is_turning = can_turn and _turn_shooter(rules, state, vx, vy)
    if is_turning:
        vx, vy = vx * (1 - shooter.turn_loss), vy * (1 - shooter.turn_loss)
    if length > 0:
        fraction = get_min(length / (compute_norm(vx, vy) * duration), 1.0)
        vx, vy = vx * fraction, vy * fraction
    is_backward = vx < -EPSILON
    if is_turning and shooter.turn_noise > 0:
        error_x, error_y, _, _ = rng.convert_to_normals(rng.draw_bits(state.kick_stream))
        std, state.is_dribbling_straight = shooter.turn_noise / duration, False
        vx, vy = vx + std * error_x, vy + std * error_y
    set_vector(state.ball_velocity, vx, vy)
    if is_compiled(EXTENSIONS) and shooter.forward_only and is_backward:
        return 0.0, NO_SHOT
    if state.time + duration > rules.time_limit - EPSILON:
        duration, outcome = rules.time_limit - state.time, NO_SHOT
    x, y, pitch = state.ball.x + vx * duration, state.ball.y + vy * duration, rules.pitch
    is_past_end = x > pitch.half_length - EPSILON or x < rules.min_x - EPSILON
    if is_past_end or abs(y) > 0.5 * pitch.width + EPSILON:
        duration, outcome = get_min(duration, compute_exit_time(rules, state, vx, vy)), NO_SHOT
    foul_time = math.inf
    if is_compiled(EXTENSIONS) and rules.shooter.keeps_out:
        foul_time = _compute_foul_time(rules, state, vx, vy)
    return (foul_time, NO_SHOT) if foul_time <= duration else (duration, outcome)


@inline
def _turn_shooter(rules: Rules, state: EpisodeState, vx: float, vy: float) -> bool:
    """Turn the shooter toward the full dribble (vx, vy) if necessary. Return whether it turned."""
    dx, dy = vx / rules.shooter.dribble_speed, vy / rules.shooter.dribble_speed
    if dx * state.shooter_facing.x + dy * state.shooter_facing.y > TURN_THRESHOLD_COS:
        return False
    set_vector(state.shooter_facing, dx, dy)
    return True


@inline
def is_foul(rules: Rules, state: EpisodeState) -> bool:
    """Return whether touching the ball at its current position is a foul."""
    keeps_out = is_compiled(EXTENSIONS) and rules.shooter.keeps_out != 0
    return keeps_out and _compute_foul_time(rules, state, 0.0, 0.0) == 0


@inline
def _compute_foul_time(rules: Rules, state: EpisodeState, vx: float, vy: float) -> float:
    """Return the time until the ball enters the penalty area at (vx, vy), or infinity."""
    pitch, ball = rules.pitch, state.ball
    entry_x, exit_x = _intersect_slab(ball.x - pitch.half_length, vx, pitch.area_depth)
    entry_y, exit_y = _intersect_slab(ball.y, vy, pitch.area_width / 2)
    entry_time = max(entry_x, entry_y, 0.0)
    return entry_time if entry_time < get_min(exit_x, exit_y) else math.inf


@inline
def _intersect_slab(x: float, v: float, bound: float) -> tuple[float, float]:
    """Return the interval of t in which |x + v t| < bound."""
    if v == 0:
        return -math.inf, math.inf if abs(x) < bound else -math.inf
    return -x / v - bound / abs(v), -x / v + bound / abs(v)


@inline
def draw_kick_noise(rules: Rules, state: EpisodeState) -> None:
    """Draw the noise of the episode's shot in advance, to avoid a pipeline stall at the kick."""
    state.aim_noise = 2 * rng.draw_uniform(state.kick_stream) - 1
    angle = rules.shooter.kick_noise * rng.draw_normal(state.kick_stream)
    set_vector(state.kick_error, *geometry.compute_cos_sin(angle))


@inline
def start_shot(rules: Rules, state: EpisodeState, move: Move) -> Kick:
    """Start a shot at `move.aim`, with noise. Return a duration of -1 for a foul."""
    if is_foul(rules, state):
        return -1.0, NO_SHOT
    aim = clamp_value(move.aim + move.spread * state.aim_noise, -MAX_AIM, MAX_AIM)
    x, y, error = rules.pitch.half_length - state.ball.x, aim - state.ball.y, state.kick_error
    inverse_norm = 1 / compute_norm(x, y)
    dx, dy = geometry.rotate_vector(x * inverse_norm, y * inverse_norm, error.x, error.y)
    speed, velocity = rules.ball.speed, state.ball_velocity
    if rules.ball.carry > 0 and state.time > 0:
        speed += rules.ball.carry * max(velocity.x * dx + velocity.y * dy, 0.0)
    if rules.ball.speed_noise > 0:
        speed *= draw_speed_factor(state, rules.ball.speed_noise)
    return launch_shot(rules, state, dx, dy, speed)


@inline
def draw_speed_factor(state: EpisodeState, std: float) -> float:
    """Return a factor with mean 1 and deviation `std`. It is uniform, so that it stays positive."""
    return 1 + std * math.sqrt(12) * (rng.draw_uniform(state.kick_stream) - 0.5)


@inline
def launch_shot(rules: Rules, state: EpisodeState, dx: float, dy: float, speed: float) -> Kick:
    """Start a shot along the unit vector (dx, dy) at `speed`, without noise."""
    set_vector(state.ball_velocity, dx * speed, dy * speed)
    state.is_shot = True
    if rules.ball.decay < 1:
        state.next_decay_time = DECAY_PERIOD
    if dx > 0:
        distance = (rules.pitch.half_length - state.ball.x) / dx
        if (rules.pitch.post - abs(state.ball.y + dy * distance)) * dx > rules.ball.radius:
            flight_time = compute_flight_time(distance, speed, rules.ball.decay)
            return flight_time, GOAL if flight_time < math.inf else MISS
    return math.inf, MISS


@inline
def compute_flight_time(d: float, v: float, k: float) -> float:
    """Return the time in which a shot of initial speed v covers distance d, or infinity.

    Its speed is multiplied by k after each period T, so n periods cover v T (1 - kⁿ) / (1 - k).
    """
    if k == 1:
        return d / v
    loss = d * (1 - k) / (v * DECAY_PERIOD)  # 1 - kⁿ, for a real n.
    if loss >= 1:
        return math.inf
    n = math.floor(math.log1p(-loss) / math.log(k))
    loss_n = -math.expm1(n * math.log(k))
    return DECAY_PERIOD * (n + (loss - loss_n) / ((1 - k) * (1 - loss_n)))


@inline
def compute_exit_time(rules: Rules, state: EpisodeState, vx: float, vy: float) -> float:
    """Return the time until the ball leaves the half field at constant velocity (vx, vy)."""
    dx = rules.pitch.half_length - state.ball.x if vx > 0 else state.ball.x - rules.min_x
    dy = 0.5 * rules.pitch.width - (state.ball.y if vy > 0 else -state.ball.y)
    return max(0.0, min(dx / abs(vx) if vx else math.inf, dy / abs(vy) if vy else math.inf))
