"""Property-based tests of episode invariants over all valid parameters."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import soccer
from soccer.strategies.keepers import BUILTIN_KEEPERS

deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=100)
fractions = st.floats(0, 1)


def move_randomly(view):
    """Return a random target, on or off the pitch, and a random timeout."""
    return 100 * view.normal(), 100 * view.normal(), view.random()


def dribble_then_shoot(view, y=0.0, angle=0.0, shot_time=0.0):
    return view.shoot(y) if view.time >= shot_time else view.dribble(angle)


def build_log_uniform(low, high):
    powers = st.floats(math.log(low), math.log(high)).map(math.exp)
    return powers.map(lambda value: min(max(value, low), high))


@st.composite
def draw_settings(draw):
    def draw_length(maximum):
        return max(0.01, maximum * draw(fractions))

    half_length, width = draw(build_log_uniform(0.01, 1_000)), draw(build_log_uniform(0.01, 1_000))
    area_width, period = draw_length(width), draw(build_log_uniform(1e-4, 1_000))
    pitch = {"half_length": half_length, "width": width, "area_width": area_width}
    pitch |= {"goal_width": draw_length(area_width), "area_depth": draw_length(half_length)}
    delays = st.just(0) | build_log_uniform(1e-6, 1_000)
    # Boundary values, such as the corners and the goal line, are the most likely to fail.
    fixed_start = {
        "ball_x": half_length * (1 - draw(build_log_uniform(1e-12, 1))),
        "ball_y": width * (draw(fractions) - 0.5),
    }
    return {
        "pitch": pitch,
        "ball.speed": draw(build_log_uniform(max(half_length, width, 1.0) / 999, 1e6)),
        "ball.decay": draw(st.just(1) | build_log_uniform(1e-9, 1) | st.floats(0.9, 1)),
        "shooter.dribble_speed": draw(build_log_uniform(0.001, 1e6)),
        "shooter.dribble_time": period,
        "shooter.kick_noise": draw(st.floats(0, 90)),
        "shooter.dribble_angles": draw(st.lists(st.floats(-180, 180), max_size=3)),
        "keeper.speed": draw(build_log_uniform(0.001, 1e6)),
        "keeper.capture_radius": draw(build_log_uniform(1e-9, 1_000)),
        "keeper.turn_time": draw(delays),
        "keeper.reaction_time": draw(delays),
        "keeper.reach_spread": draw(delays),
        "keeper.blind_time": draw(delays),
        "keeper.catch_interval": draw(delays),
        "ball.drift": draw(st.floats(0, 90)),
        "time_limit": min(3_600, period * draw(build_log_uniform(0.01, 9_999))),
        "start": draw(st.sampled_from([{}, fixed_start, {"keeper_heading": (-360, 360)}])),
    }


keepers = st.sampled_from([*BUILTIN_KEEPERS, "random", move_randomly])
shooters = st.sampled_from(["random", "near", "left", "dribble"])


def remove_unused_settings(values, shooter):
    if shooter != "random":
        del values["shooter.dribble_angles"]


@deterministic
@given(draw_settings(), shooters, keepers)
def test_episode_ends_with_one_outcome_and_no_nan(values, shooter, keeper):
    remove_unused_settings(values, shooter)
    assert sum(soccer.evaluate(shooter, keeper, 3, settings=values).outcomes.values()) == 3
    replay = soccer.replay(shooter, keeper, settings=values)  # `Replay` rejects NaN.
    assert soccer.evaluate(shooter, keeper, 1, settings=values).outcomes[replay.outcome] == 1
    assert np.all(np.diff(replay.time) >= 0)
    assert (replay.kick_time or 0) <= values["time_limit"]


@deterministic
@given(draw_settings(), shooters, keepers, st.integers(0, 1_000))
def test_keeper_respects_speed_turn_rate_and_area(values, shooter, keeper, episode):
    remove_unused_settings(values, shooter)
    replay = soccer.replay(shooter, keeper, episode, settings=values)
    x, y, pitch = np.array(replay.keeper_x), np.array(replay.keeper_y), replay.pitch
    # Times are sums of floats, so each duration has their rounding error.
    durations = np.diff(replay.time) + 4 * np.spacing(replay.time[-1])
    steps, turns = np.hypot(np.diff(x), np.diff(y)), np.abs(np.diff(replay.heading))
    assert np.all(steps <= values["keeper.speed"] * durations + 1e-9)
    assert np.all(turns * values["keeper.turn_time"] <= 180 * durations + 1e-9)
    assert np.all(
        (pitch.half_length - pitch.area_depth - 1e-6 <= x) & (x <= pitch.half_length + 1e-6)
    )
    assert np.all(np.abs(y) <= pitch.area_width / 2 + 1e-6)


@deterministic
@given(keepers, st.integers(0, 1_000))
def test_keeper_runs_along_heading_and_not_while_turning(keeper, episode):
    replay = soccer.replay("random", keeper, episode)
    steps = np.diff(replay.keeper_x) + 1j * np.diff(replay.keeper_y)
    is_running = np.abs(steps) > 1e-6
    assert np.diff(replay.heading)[is_running] == pytest.approx(0, abs=1e-6)
    facing = np.exp(1j * np.radians(replay.heading[1:]))
    assert steps[is_running] / np.abs(steps[is_running]) == pytest.approx(
        facing[is_running], abs=1e-6
    )


@deterministic
@given(
    st.sampled_from(list(BUILTIN_KEEPERS)),
    st.sampled_from([1, 0.94]),
    st.randoms(use_true_random=True),
)
def test_episode_is_mirror_symmetric(keeper, decay, rng):
    ball_x, shot_time = rng.uniform(10, 50), rng.uniform(-1, 3)
    ball_y, keeper_y, aim, angle = (rng.uniform(-maximum, maximum) for maximum in (30, 7, 8, 40))
    heading = rng.choice([90, rng.uniform(-180, 180)])

    def replay_mirrored(side):
        start = {"ball_y": side * ball_y, "keeper_y": side * keeper_y, "ball_x": ball_x}
        start["keeper_heading"] = side * heading
        values = {"start": start, "shooter.kick_noise": 0, "ball.decay": decay}
        shooter = soccer.variant(
            dribble_then_shoot, y=side * aim, angle=side * angle, shot_time=shot_time
        )
        return soccer.replay(shooter, keeper, settings=values)

    left, right = replay_mirrored(1), replay_mirrored(-1)
    assert left.outcome == right.outcome
    for name, sign in {
        "time": 1,
        "keeper_x": 1,
        "keeper_y": -1,
        "ball_y": -1,
        "heading": -1,
    }.items():
        assert getattr(left, name) == pytest.approx(sign * np.array(getattr(right, name)), abs=1e-6)
