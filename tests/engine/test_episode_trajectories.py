"""Tests of single episodes with closed-form trajectories. Both sides move at 6 m/s."""

import math

import numpy as np
import pytest
from test_episode import GOAL_LINE_X, build_start_settings

import soccer
from soccer.engine.geometry import compute_angle, rotate_by_angle


def dribble_at_angle(view, angle=30.0):
    return view.dribble(angle if view.time == 0 else 0.0)


def move_to_y(view, y=0.0):
    return GOAL_LINE_X, y


def follow_angled_dribble(view):
    return GOAL_LINE_X, 10.0 if view.ball_velocity.y > 1 else 0.0


def test_dribble_angle_is_leftward_and_applies_to_one_decision():
    replay = soccer.replay(dribble_at_angle, "absent", settings=build_start_settings((20, 0)))
    first, second = (
        complex(frame["ball_x"], frame["ball_y"]) for frame in map(replay.at, (0.5, 1))
    )
    assert first == pytest.approx(20 + 1.5 * math.sqrt(3) + 1.5j)
    assert second == pytest.approx(first + 3 * (GOAL_LINE_X - first) / abs(GOAL_LINE_X - first))


@pytest.mark.parametrize(("ball", "angle"), [((1, 0), 180), ((GOAL_LINE_X - 33, 33), 135)])
def test_dribble_ends_at_halfway_line_and_touch_line(ball, angle):
    replay = soccer.replay(
        soccer.variant(dribble_at_angle, angle=angle), "absent", settings=build_start_settings(ball)
    )
    assert (replay.outcome, replay.time[-1]) == ("no_shot", pytest.approx(1 / 6))


@pytest.mark.parametrize(("heading", "reaction"), [(180, 0.2), (90, 0.2), (0, 0.3)])
def test_angled_dribble_is_detected_after_reaction_and_blind_time(heading, reaction):
    settings = build_start_settings(
        (20, 0), heading=heading, keeper__turn_time=0, keeper__blind_time=0.1
    )
    replay = soccer.replay(dribble_at_angle, follow_angled_dribble, settings=settings)
    assert replay.at(0.5)["keeper_y"] == pytest.approx(6 * (0.5 - reaction))


def test_keeper_target_is_clamped_to_penalty_area():
    settings = build_start_settings((0, 0), pitch__area_width=30)
    replay = soccer.replay("dribble", soccer.variant(move_to_y, y=25.0), settings=settings)
    assert replay.keeper_y[-1] == 15


def test_half_turn_rotates_toward_ball():
    replay = soccer.replay(
        "dribble", soccer.variant(move_to_y, y=-5.0), settings=build_start_settings((0, 0))
    )
    assert replay.at(0.2)["heading"] == pytest.approx(180)


def test_time_to_includes_turn_and_run():
    def shoot_at_predicted_time(view):
        return view.shoot(view.time_to(GOAL_LINE_X - 6, 0.0))

    replay = soccer.replay(
        shoot_at_predicted_time, "absent", settings=build_start_settings((20, 0))
    )
    assert replay.ball_y[-1] == pytest.approx(0.4 / 2 + 1)


def test_sides_have_different_random_streams():
    def shoot_randomly(view):
        return view.shoot(view.random())

    def move_randomly(view):
        view.memory[0] = view.memory[0] or view.random()
        return GOAL_LINE_X, view.memory[0] - 3  # The offset keeps it off the ball's path.

    replay = soccer.replay(shoot_randomly, move_randomly, settings=build_start_settings((20, 0)))
    assert replay.ball_y[-1] != pytest.approx(replay.keeper_y[-1] + 3)


@pytest.mark.parametrize("angle", [-0.299, 0.01, 0.299, 0.301, 2])
def test_rotation_is_accurate_for_small_and_large_angles(angle):
    assert rotate_by_angle(1.0, 0.0, angle) == pytest.approx(
        (math.cos(angle), math.sin(angle)), abs=1e-13
    )


@pytest.mark.parametrize("x", [20, 40], ids=["tied", "unvisited"])
def test_policy_without_unique_argmax_acts_randomly(x):
    def get_half_index(view):
        return 100 * int(view.ball.x > 30)

    settings = build_start_settings((20, 0), time_limit=0.5, state=get_half_index)
    policy = soccer.train("shooter", "absent", "textbook", 1, settings=settings).policy
    untrained_policy = policy.replace_tables(0 * policy.q_values, policy.visits)
    evaluation = soccer.evaluate(
        untrained_policy, "absent", 100, settings=build_start_settings((x, 0), time_limit=0.5)
    )
    assert 0 < evaluation.goal_rate < 1


def test_compute_angle_matches_atan2():
    points = [*np.random.default_rng(0).normal(size=(2_000, 2)), (1, 0), (0, -2), (-3, 0), (0, 0)]
    assert [compute_angle(x, y) for x, y in points] == pytest.approx(
        [math.atan2(y, x) for x, y in points], abs=1e-14
    )
