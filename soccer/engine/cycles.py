"""A keeper that moves as in the RoboCup 2D server: by one turn or one dash in each cycle.

The simulator and our player in the real server share `plan_step`. Points are complex numbers, and
velocities are in metres per cycle.
"""

import math
from cmath import rect
from typing import NamedTuple

import numpy as np

from soccer.engine import motion
from soccer.engine.geometry import (
    EPSILON,
    Vector,
    compute_angle,
    compute_norm,
    get_min,
    set_vector,
)
from soccer.engine.motion import DECAY_PERIOD, compute_tackle_probability
from soccer.engine.sensors import get_observation
from soccer.engine.state import KEEPER, EngineContext, EpisodeState, Rules
from soccer.jit.decorators import inline
from soccer.jit.subroutines import subroutine

# A player retains PLAYER_DECAY of its speed per cycle, and its turns shrink with TURN_INERTIA.
PLAYER_DECAY, TURN_INERTIA = 0.4, 5.0
# The reach that a lunge plans with. It leaves a margin for the noise of the ball.
LUNGE_KICK_REACH, LUNGE_CATCH_REACH = 0.95, 1.25
AREA_MARGIN = 0.3  # A catch outside the area is a foul, and the ball's position is an estimate.
TURN_DISTANCE = 0.01  # A target this near asks only for a turn toward it.
ARRIVAL_DISTANCE = 0.3  # Steps are noisy, so a keeper this near its target counts as arrived.
FACING_TOLERANCE = math.radians(2)
MAX_DASH_BEARING = math.radians(20)  # Up to this, an oblique dash loses less than a turn.
MAX_PATH_DISTANCE = 1.5  # A strategy whose target is this near a shot's path intends to block it.
BLOCK_DISTANCE, MAX_BLOCK_CYCLES = 0.7, 20  # A block aims to get this near the ball, this soon.
LUNGE_DISTANCE = 2.6  # The reach of a tackle after a dash.


class Motion(NamedTuple):
    """The state of a body. `velocity` is its next displacement, unless it is accelerated."""

    position: complex
    velocity: complex
    facing: complex


class CycleStep(NamedTuple):
    """One cycle's command: a turn toward `heading`, or else a dash. Zeros do nothing."""

    heading: complex
    acceleration: complex


class KeeperLimits(NamedTuple):
    """The rules that a keeper's plan depends on. `area_x` and `area_y` bound the area."""

    goal_x: float
    area_x: float
    area_y: float
    ball_decay: float
    dash: float  # The acceleration of a full forward dash.
    tackle_threshold: float  # Infinite if the keeper never tackles.


@inline
def compute_travel(decay: float, cycle_count: int) -> float:
    """Return the distance that a body coasts in `cycle_count` cycles, per unit of initial speed."""
    return (1 - decay**cycle_count) / (1 - decay) if decay < 1 else float(cycle_count)


@inline
def compute_dash_travel(cycle_count: int) -> float:
    """Return the distance that a player runs, per unit of acceleration applied in every cycle."""
    count = max(cycle_count, 0)
    return (count - PLAYER_DECAY * compute_travel(PLAYER_DECAY, count)) / (1 - PLAYER_DECAY)


@inline
def compute_dash_efficiency(bearing: float) -> float:
    """Return the fraction of a forward dash that is possible at `bearing`, in radians."""
    quarter_turns = abs(bearing) / (math.pi / 2)
    return 1 - 0.6 * quarter_turns if quarter_turns <= 1 else 0.4 + 0.3 * (quarter_turns - 1)


# The full dashes that a lunge chooses from, relative to the body.
_LUNGE_BEARINGS = np.radians(range(-180, 180, 15))
LUNGE_DASHES = np.array([rect(compute_dash_efficiency(angle), angle) for angle in _LUNGE_BEARINGS])


@inline
def _compute_length(vector: complex) -> float:
    return compute_norm(vector.real, vector.imag)  # `abs` calls the far slower `hypot`.


@inline
def _compute_bearing(body: Motion, direction: complex) -> float:
    relative = direction * body.facing.conjugate()
    return compute_angle(relative.real, relative.imag)


@inline
def apply_step(body: Motion, step: CycleStep, dash: float) -> Motion:
    """Return `body` one cycle after `step`, which is limited by its inertia and by `dash`."""
    velocity, facing = body.velocity, body.facing
    if step.heading != 0:
        max_angle = math.pi / (1 + TURN_INERTIA * _compute_length(velocity))
        angle = _compute_bearing(body, step.heading)
        if abs(angle) <= max_angle:
            facing = step.heading * (1 / _compute_length(step.heading))
        else:
            facing *= rect(1.0, math.copysign(max_angle, angle))
    elif step.acceleration != 0:
        limit = dash * compute_dash_efficiency(_compute_bearing(body, step.acceleration))
        velocity += step.acceleration * get_min(limit / _compute_length(step.acceleration), 1.0)
    return Motion(body.position + velocity, velocity * PLAYER_DECAY, facing)


@inline
def is_in_catch_area(limits: KeeperLimits, ball: complex) -> bool:
    """Return whether a catch at the position `ball` is safely inside the penalty area."""
    is_within_depth = limits.area_x + AREA_MARGIN <= ball.real <= limits.goal_x
    return is_within_depth and abs(ball.imag) <= limits.area_y - AREA_MARGIN


@inline
def rate_tackle(limits: KeeperLimits, keeper: Motion, ball: complex) -> float:
    """Return the success probability of a tackle, or 0 if the keeper would not attempt it."""
    offset = (ball - keeper.position) * keeper.facing.conjugate()
    probability = compute_tackle_probability(offset.real, offset.imag)
    is_attempted = probability >= limits.tackle_threshold and not is_in_catch_area(limits, ball)
    return probability if is_attempted else 0.0


@inline
def plan_step(
    limits: KeeperLimits, keeper: Motion, ball: Motion, target: complex, is_shot: bool
) -> CycleStep:
    """Return the step that prepares a capture, or else blocks a shot, or else nears `target`."""
    distance = _compute_length(target - keeper.position)
    if not is_shot or distance > TURN_DISTANCE:
        lunge = _plan_lunge(limits, keeper, ball)
        if lunge.heading != 0 or lunge.acceleration != 0:
            return lunge
    path_offset = ((target - ball.position) * ball.velocity.conjugate()).imag
    is_on_path = abs(path_offset) < MAX_PATH_DISTANCE * _compute_length(ball.velocity)
    if is_shot and distance > TURN_DISTANCE and is_on_path:
        return _plan_block(limits, keeper, ball)
    return plan_approach(keeper, target, is_shot)


@inline
def plan_approach(keeper: Motion, target: complex, is_shot: bool) -> CycleStep:
    """Return the turn or dash toward `target`: at full speed for a shot, or else to a stop."""
    path = target - keeper.position
    if _compute_length(path) < EPSILON:
        return CycleStep(0j, 0j)
    is_near = _compute_length(path) < ARRIVAL_DISTANCE
    if abs(_compute_bearing(keeper, path)) > (FACING_TOLERANCE if is_near else MAX_DASH_BEARING):
        return CycleStep(path if is_near else path - keeper.velocity, 0j)
    return CycleStep(0j, path * (1.0 if is_shot else 1 - PLAYER_DECAY) - keeper.velocity)


@inline
def _plan_lunge(limits: KeeperLimits, keeper: Motion, ball: Motion) -> CycleStep:
    """Return the step that best prepares a capture in the next cycle, or zeros if none does."""
    next_ball, best_step, best_score = ball.position + ball.velocity, CycleStep(0j, 0j), 0.0
    offset = next_ball - keeper.position - keeper.velocity
    for index in range(1 + len(LUNGE_DASHES) if _compute_length(offset) <= LUNGE_DISTANCE else 0):
        if index:
            step = CycleStep(0j, keeper.facing * limits.dash * LUNGE_DASHES[index - 1])
            moved = Motion(next_ball - offset + step.acceleration, 0j, keeper.facing)
        else:
            step = CycleStep(offset, 0j)
            moved = apply_step(keeper, step, limits.dash)
        gap = (next_ball - moved.position) * moved.facing.conjugate()
        can_catch = gap.real >= 0 and is_in_catch_area(limits, next_ball)
        is_in_reach = _compute_length(gap) < (LUNGE_CATCH_REACH if can_catch else LUNGE_KICK_REACH)
        score = (
            1.0 if is_in_reach else rate_tackle(limits, moved, next_ball)
        ) - 1e-3 * _compute_length(gap)
        if score > best_score:
            best_step, best_score = step, score
    return best_step


@inline
def _plan_block(limits: KeeperLimits, keeper: Motion, ball: Motion) -> CycleStep:
    """Return the first step of the run that meets a shot earliest, at a whole cycle."""
    min_shortfall, best_step = math.inf, CycleStep(0j, 0j)
    for count in range(1, MAX_BLOCK_CYCLES + 1):
        point = ball.position + ball.velocity * compute_travel(limits.ball_decay, count)
        if point.real > limits.goal_x or min_shortfall < BLOCK_DISTANCE:
            break
        offset = point - keeper.position - keeper.velocity * compute_travel(PLAYER_DECAY, count)
        turned = apply_step(keeper, CycleStep(offset, 0j), limits.dash)
        turn_count = 1 + (abs(_compute_bearing(turned, offset)) > MAX_DASH_BEARING)
        turned_run, travel = compute_dash_travel(count - turn_count), compute_dash_travel(count)
        direct_run = compute_dash_efficiency(_compute_bearing(keeper, offset)) * travel
        shortfall = _compute_length(offset) - limits.dash * max(turned_run, direct_run)
        if shortfall < min_shortfall:
            # Arriving early leaves time to correct for the noise of the ball.
            step = (
                CycleStep(offset, 0j)
                if turned_run > direct_run
                else CycleStep(0j, 1.5 * offset / travel)
            )
            min_shortfall, best_step = shortfall, step
    return best_step


@inline
def _get_limits(rules: Rules) -> KeeperLimits:
    pitch, body = rules.pitch, rules.keeper
    area = pitch.half_length - pitch.area_depth, 0.5 * pitch.area_width
    dash = body.speed * DECAY_PERIOD * (1 - PLAYER_DECAY)
    threshold = body.tackle_threshold if body.tackle_threshold > 0 else math.inf
    return KeeperLimits(pitch.half_length, area[0], area[1], rules.ball.decay, dash, threshold)


@subroutine
def move_by_cycle(
    context: EngineContext, state: EpisodeState, target: Vector, t_end: float
) -> bool:
    """Implement `move_keeper` up to the end of the current cycle. A new cycle takes a new step."""
    rules, velocity, now = context.rules, state.keeper_velocity, state.time + state.elapsed
    cycle = math.floor(now / DECAY_PERIOD + EPSILON)
    stop, angle = get_min((cycle + 1) * DECAY_PERIOD - state.time, t_end), 0.0
    stop = t_end if t_end - stop < EPSILON else stop
    if now < cycle * DECAY_PERIOD + EPSILON:
        coasting = complex(velocity.x, velocity.y) * DECAY_PERIOD * PLAYER_DECAY
        facing = complex(state.facing.x, state.facing.y)
        keeper = Motion(complex(state.keeper.x, state.keeper.y), coasting, facing)
        _, shot, x, y, vx, vy = get_observation(rules, state, KEEPER)[:6]
        ball = Motion(complex(x, y), complex(vx, vy) * DECAY_PERIOD, 0j)
        limits, point = _get_limits(rules), complex(*motion.clamp_target(rules, state, target))
        step = plan_approach(keeper, point, shot != 0)
        if state.can_capture and now >= state.release_time - EPSILON:
            step = plan_step(limits, keeper, ball, point, shot != 0)
        moved = apply_step(keeper, step, limits.dash)
        displacement, angle = (
            moved.position - keeper.position,
            _compute_bearing(keeper, moved.facing),
        )
        set_vector(velocity, displacement.real / DECAY_PERIOD, displacement.imag / DECAY_PERIOD)
        set_vector(state.facing, moved.facing.real, moved.facing.imag)
    twist = velocity.x, velocity.y, angle / max(stop - state.elapsed, EPSILON)
    return motion.advance_time(context, state, twist, stop)
