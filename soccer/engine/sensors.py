"""Sensing: the step from the true state to what each side observes.

`state.observed_ball` and `observed_velocity` are the error-free view, which hides a kick until the
keeper has reacted. `sense_state` delays it and adds noise. It is a pure function, so the compiler
omits whatever a strategy does not read.
"""

import math
from typing import Any

import numpy as np

from soccer.engine import rng
from soccer.engine.geometry import EPSILON, compute_norm, copy_vector
from soccer.engine.motion import DECAY_PERIOD
from soccer.engine.state import (
    OBSERVATION_SIZE,
    SENSORS,
    SHOOTER,
    EpisodeState,
    HistoryEntry,
    Rules,
    Sensor,
    get_history_entry,
    is_compiled,
)
from soccer.jit.decorators import inline
from soccer.jit.subroutines import cold_subroutine, subroutine

# The variable fields of a `View` as a flat tuple, in its order.
type Observation = tuple[*(float,) * OBSERVATION_SIZE]  # type: ignore[valid-type]


@inline
def hide_kick(state: EpisodeState) -> None:
    """Set the error-free view for a decision: the ball appears to be dribbled straight."""
    copy_vector(state.observed_ball, state.ball)
    copy_vector(state.observed_velocity, state.dribble_velocity)
    state.is_shot_detected = False


@inline
def reveal_kick(state: EpisodeState, is_shot: bool) -> None:
    """Update the error-free view to the true motion of the ball."""
    copy_vector(state.observed_ball, state.ball)
    copy_vector(state.observed_velocity, state.ball_velocity)
    state.is_shot_detected = is_shot


@inline
def get_exact_observation(rules: Rules, state: EpisodeState, _: int) -> Observation:
    """Return the error-free view."""
    ball, velocity = state.observed_ball, state.observed_velocity
    ball_values = ball.x, ball.y, velocity.x, velocity.y
    return _pack_observation(rules, state, ball_values, _get_keeper_values(state))


@inline
def sense_state(rules: Rules, state: EpisodeState, side: int) -> Observation:
    """Return the view of `side`, with the delay and the noise of its sensor."""
    sensor, keeper = rules.sensors[np.uint64(side)], _get_keeper_values(state)
    ball_x, ball_y, vx, vy = _delay_ball(rules, state, sensor.delay)
    noise, std = _draw_noise(state, side), _compute_noise_std(sensor, state)
    if side == SHOOTER:
        if sensor.delay > 0:
            index = max(state.kick_count - rules.sample_lag, -1)
            keeper = _get_keeper_values(get_history_entry(state, index))
        x, y, cos, sin, keeper_vx, keeper_vy = keeper
        keeper = x + std * noise[2], y + std * noise[3], cos, sin, keeper_vx, keeper_vy
        std = sensor.noise  # The ball is at the shooter's feet.
    ball = ball_x + std * noise[0], ball_y + std * noise[1], vx, vy
    return _pack_observation(rules, state, ball, keeper)


@subroutine
def _call_sensor(rules: Rules, state: EpisodeState, side: int) -> Observation:
    return sense_state(rules, state, side)


@inline
def get_observation(rules: Rules, state: EpisodeState, side: int) -> Observation:
    """Return the view of `side` or TRUTH. The sensor's code is compiled only if it has an error."""
    if is_compiled(SENSORS) and rules.sensors[np.uint64(side)].has_error:
        return _call_sensor(rules, state, side)
    return get_exact_observation(rules, state, side)


@cold_subroutine
def record_observation(rules: Rules, state: EpisodeState, side: int) -> None:
    """Store the time and the positions that `side` now sees, for the next frames of a replay."""
    time, _, ball_x, ball_y, _, _, keeper_x, keeper_y = get_observation(rules, state, side)[:8]
    for index, value in enumerate((time, ball_x, ball_y, keeper_x, keeper_y)):
        state.observations[side, index] = value


@inline
def _get_keeper_values(source: HistoryEntry | EpisodeState) -> tuple[float, ...]:
    keeper, facing, velocity = source.keeper, source.facing, source.keeper_velocity
    return keeper.x, keeper.y, facing.x, facing.y, velocity.x, velocity.y


@inline
def _pack_observation(rules: Rules, state: EpisodeState, ball: Any, keeper: Any) -> Observation:
    time, shot = state.time + state.elapsed, float(state.is_shot_detected)
    (x, y, vx, vy), (keeper_x, keeper_y, cos, sin, keeper_vx, keeper_vy) = ball, keeper
    speed = rules.ball.speed
    return time, shot, x, y, vx, vy, keeper_x, keeper_y, cos, sin, speed, keeper_vx, keeper_vy


@inline
def record_kick(rules: Rules, state: EpisodeState) -> None:
    """Add the kick that starts now to the history, and schedule the shooter's sample of it."""
    entry = get_history_entry(state, state.kick_count)
    copy_vector(entry.ball, state.ball)
    copy_vector(entry.ball_velocity, state.ball_velocity)
    if rules.sample_phase < math.inf:
        _copy_keeper(entry, state)
    entry.time, state.sample_time = state.time + state.elapsed, rules.sample_phase
    state.kick_count += 1


@inline
def reset_history(state: EpisodeState) -> None:
    """Store the initial state as the entry before the first, which a delay shows at the start."""
    entry, state.kick_count = get_history_entry(state, -1), 0
    copy_vector(entry.ball, state.ball)
    copy_vector(entry.ball_velocity, state.dribble_velocity)
    _copy_keeper(entry, state)


@inline
def _copy_keeper(target: HistoryEntry, source: EpisodeState) -> None:
    copy_vector(target.keeper, source.keeper)
    copy_vector(target.facing, source.facing)
    copy_vector(target.keeper_velocity, source.keeper_velocity)


@inline
def _draw_noise(state: EpisodeState, side: int) -> tuple[float, float, float, float]:
    """Return four standard normal samples, which are the same however often `side` observes now."""
    instant = 2 * int((state.time + state.elapsed) * 1e6 + 0.5) + side
    return rng.convert_to_normals(rng.derive_subkey(state.sensor_key, instant))


@inline
def _compute_noise_std(sensor: Sensor, state: EpisodeState) -> float:
    """Return the standard deviation of the noise at the distance between ball and keeper."""
    if sensor.noise_per_metre == 0:
        return sensor.noise
    dx, dy = state.ball.x - state.keeper.x, state.ball.y - state.keeper.y
    return sensor.noise + sensor.noise_per_metre * compute_norm(dx, dy)


@inline
def _delay_ball(rules: Rules, state: EpisodeState, delay: float) -> tuple[float, ...]:
    """Return the ball's x, y, vx and vy as of `delay` ago, unless that reveals a hidden kick."""
    time = state.time + state.elapsed - delay
    is_hidden = state.time - EPSILON <= time and 0 < state.elapsed < state.reaction_time
    if delay > 0 and not is_hidden:
        return _recall_ball(rules, state, time)
    ball, velocity = state.observed_ball, state.observed_velocity
    return ball.x, ball.y, velocity.x, velocity.y


@inline
def _recall_ball(rules: Rules, state: EpisodeState, time: float) -> tuple[float, ...]:
    """Return the ball's x, y, vx and vy at an earlier `time`, from the history of kicks."""
    index = state.kick_count - 1
    while index >= 0 and time < get_history_entry(state, index).time - EPSILON:
        index -= 1
    kick, retained = get_history_entry(state, index), 1.0
    travel = time - kick.time if index >= 0 else 0.0
    if index == state.kick_count - 1 and state.is_shot and rules.ball.decay < 1:
        travel, retained = _apply_decay(rules.ball.decay, travel)
    start, vx, vy = kick.ball, kick.ball_velocity.x, kick.ball_velocity.y
    return start.x + vx * travel, start.y + vy * travel, vx * retained, vy * retained


@inline
def _apply_decay(k: float, time: float) -> tuple[float, float]:
    """Return a shot's distance and speed after `time`, both divided by its initial speed."""
    n = np.floor(time / DECAY_PERIOD + EPSILON)
    retained = math.pow(k, n)
    return DECAY_PERIOD * (1 - retained) / (1 - k) + retained * (time - n * DECAY_PERIOD), retained
