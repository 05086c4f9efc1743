"""Tests of a keeper with finite acceleration against closed-form solutions."""

import math

import numpy as np
import pytest

import soccer
from soccer.engine.motion import TIME_STEP

ACCELERATION, MAX_SPEED = 4.0, 3.0
SETTINGS = {
    "keeper": {"acceleration": ACCELERATION, "speed": MAX_SPEED, "turn_time": 0},
    "start": {"ball_x": 1, "ball_y": 0, "keeper_x": 50, "keeper_y": 0, "keeper_heading": 90},
    "shooter.dribble_speed": 1,
    "time_limit": 5,
}


def move_to_y(view, y=1.0):
    return 50.0, y


def move_by_predicted_time(view, y=1.0):
    """Expose the initial `time_to(50, y)` by using it as the target's y coordinate."""
    if view.time == 0:
        view.memory[0] = view.time_to(50.0, y)
    return 50.0, view.memory[0]


def follow_circle(view):
    return 48 + 2 * math.cos(3 * view.time), 2 * math.sin(3 * view.time), 0.1


def compute_exact_motion(t, d):
    """Return the distance at each time t of a rest-to-rest run of length d, and its duration."""
    peak_speed = min(MAX_SPEED, math.sqrt(ACCELERATION * d))
    ramp_time, total_time = peak_speed / ACCELERATION, d / peak_speed + peak_speed / ACCELERATION
    t = np.minimum(t, total_time)
    braking = d - ACCELERATION * (total_time - t) ** 2 / 2
    cruising = np.where(t < total_time - ramp_time, peak_speed * (t - ramp_time / 2), braking)
    return np.where(t < ramp_time, ACCELERATION * t**2 / 2, cruising), total_time


@pytest.mark.parametrize(("y", "turn_time"), [(0.5, 0), (6, 0), (-6, 0), (-2, 0.4)])
def test_turn_acceleration_and_braking_match_closed_form(y, turn_time):
    settings = SETTINGS | {"keeper": SETTINGS["keeper"] | {"turn_time": turn_time}}
    replay = soccer.replay("dribble", soccer.variant(move_to_y, y=y), settings=settings)
    distances, total_time = compute_exact_motion(
        (np.array(replay.time) - turn_time).clip(0), abs(y)
    )
    # The error of a step that contains a phase change is below one step's acceleration.
    assert np.abs(replay.keeper_y) == pytest.approx(distances, abs=ACCELERATION * TIME_STEP**2)
    assert replay.keeper_y[-1] == y
    prediction = soccer.replay(
        "dribble", soccer.variant(move_by_predicted_time, y=y), settings=settings
    )
    assert prediction.keeper_y[-1] == pytest.approx(turn_time + total_time)


def test_path_curvature_respects_acceleration_limit():
    replay = soccer.replay("dribble", follow_circle, settings=SETTINGS)
    samples = [replay.at(t) for t in np.arange(0, 5, 0.1)]
    path = np.array([sample["keeper_x"] + 1j * sample["keeper_y"] for sample in samples])
    # Each sample's error is at most a · TIME_STEP² / 8, and a second difference sums four errors.
    assert (
        ACCELERATION / 2
        < np.abs(np.diff(path, 2)).max() / 0.1**2
        <= ACCELERATION * (1 + TIME_STEP**2 / 2 / 0.1**2)
    )


@pytest.mark.parametrize("vy", [-1.0, 0.0, 1.0])
def test_moving_keeper_retains_velocity_until_reaction(vy):
    # The ball is so fast that the minimum distance occurs when it passes the keeper, at 0.5 s.
    shot = {"ball_x": 2.5, "ball_y": 0, "ball_direction": 0, "keeper_x": 52.5, "keeper_y": -4}
    keeper = SETTINGS["keeper"] | {"reaction_time": 0.2, "capture_radius": 3, "reach_spread": 1}
    shots = shot | {"keeper_vx": [0.0], "keeper_vy": vy}
    settings = {"keeper": keeper, "ball.speed": 100}
    probability = soccer.predict_shots(
        shots, "block", preset="thesis", settings=settings
    ).goal_probability[0]
    distance = 4 - vy * 0.5 - ACCELERATION * 0.3**2 / 2
    assert 3 + math.log(probability / (1 - probability)) == pytest.approx(
        distance, abs=distance * (MAX_SPEED / 100) ** 2
    )
