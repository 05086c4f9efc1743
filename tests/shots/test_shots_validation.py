"""Shots in other units, coordinates or leagues give an error or a warning that names the cause."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import soccer
from soccer import figures

pytestmark = pytest.mark.filterwarnings("error::soccer.shots.validation.ShotWarning")

RECORDED = soccer.read_shots(soccer.RECORDED_SHOTS)
SHOT = {"ball_x": 42, "ball_y": 3, "keeper_x": 50, "keeper_y": 1, "aim_y": [-6]}
SMALL_PITCH_SHOT = {"ball_x": 3, "ball_y": 0.2, "keeper_x": 4.3, "keeper_y": 0, "aim_y": [0.4]}


def predict_probabilities(shots, *arguments, **keywords):
    return soccer.predict_shots(shots, *arguments, **keywords).goal_probability


def rotate_to_other_goal(shots):
    positions = ["ball_x", "ball_y", "keeper_x", "keeper_y", "aim_y"]
    angles = ["keeper_heading", "ball_direction"]
    return shots.assign(**-shots[positions], **(shots[angles] + 180))


def test_recorded_shots_give_no_warning():
    assert soccer.predict_shots(RECORDED).notes == ()


def test_rotation_preserves_probabilities_scores_and_map():
    shots = RECORDED[:200]
    mixed_ends = soccer.predict_shots(pd.concat([shots[:90], rotate_to_other_goal(shots[90:])]))
    single_end = soccer.predict_shots(shots)
    assert mixed_ends.goal_probability == pytest.approx(single_end.goal_probability, abs=1e-9)
    assert mixed_ends.scores().to_numpy() == pytest.approx(single_end.scores().to_numpy())
    assert (mixed_ends.shots["ball_x"][90:] < 0).all()
    assert figures.shot_map(mixed_ends).get_xlim() == figures.shot_map(single_end).get_xlim()


def test_probability_is_continuous_across_the_halfway_line():
    # The posts are 0.5 m to either side, and there is no keeper, so only kick noise misses.
    shots = SMALL_PITCH_SHOT | {"ball_x": [-2.0], "ball_y": 0, "aim_y": 0}
    max_angle = math.atan(0.5 / 6.5) - math.asin(0.0215 / math.hypot(0.5, 6.5))  # For ball.radius.
    on_target = math.erf(math.degrees(max_angle) / 2 / math.sqrt(2))
    assert predict_probabilities(shots, "absent", preset="ssl-b") == pytest.approx(on_target)
    shots = SMALL_PITCH_SHOT | {"ball_x": [1e-9, -1e-9], "aim_y": 0.2}
    attacking_half, defending_half = predict_probabilities(shots, "still", preset="ssl-b")
    assert 0 < attacking_half < 1 and defending_half == pytest.approx(attacking_half)


def test_keeper_that_leaves_its_area_must_be_ahead_of_the_ball_in_its_own_league():
    shots = {"ball_x": [14, 16, 18, 20, 22], "ball_y": 0, "keeper_x": 24, "keeper_y": 1, "aim_y": 0}
    assert soccer.predict_shots(shots, preset="robocup2d-penalty").notes == ()
    with pytest.raises(soccer.SoccerError, match="far from the goal line"):
        soccer.predict_shots(shots | {"keeper_x": 5}, preset="robocup2d-penalty")
    with pytest.raises(soccer.SoccerError, match="match the preset ssl-b"):
        soccer.predict_shots(SMALL_PITCH_SHOT, preset="robocup2d-penalty")


def test_keeper_inside_the_goal_captures_only_before_the_line():
    shots = {"ball_x": 0.375, "ball_y": 0, "keeper_x": [0.80, 0.82], "keeper_y": 0, "aim_y": 0}
    noiseless = {"shooter.kick_noise": 0}  # The goal line is at 0.75, and the reach is 0.059.
    assert predict_probabilities(shots, "still", preset="vsss", settings=noiseless).tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize("row_count", [1, 4, 30])
@pytest.mark.parametrize(
    ("shot", "message"),
    [
        (SHOT | {"ball_speed": 2.7}, "m/s, not metres per cycle"),
        (SHOT | {"ball_speed": 97}, "km/h"),
        (SHOT | {"ball_speed": 70}, "km/h"),
        (SHOT | {"keeper_heading": 3.14}, "keeper_heading.*radians"),
        (SHOT | {"ball_y": 20, "ball_direction": -1.1}, "ball_direction.*radians"),
        (SHOT | {"goal_width": 732}, "goal_width.*metres"),
        (SHOT | {"goal_width": 0}, "goal_width.*metres"),
        (SMALL_PITCH_SHOT, "preset ssl-b"),
        (SMALL_PITCH_SHOT | {"keeper_x": -5.8, "ball_x": -4}, "preset ssl-a"),
        (SMALL_PITCH_SHOT | {"keeper_x": 0.7, "ball_x": 0.3}, "preset vsss"),
    ],
)
def test_wrong_unit_or_league_is_rejected_at_any_row_count(shot, message, row_count):
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.predict_shots(pd.concat([pd.DataFrame(shot)] * row_count))


@pytest.mark.parametrize(
    ("shots", "preset", "message"),
    [
        (SHOT | {"aim_y": 0, "ball_speed": [27, 2.7, 27]}, None, "row 1.*metres per cycle"),
        (SHOT | {"ball_x": 25, "ball_speed": 15}, None, "ball.decay=0.94"),
        (SHOT | {"keeper_x": 20}, None, "far from the goal line"),
        (SHOT | {"keeper_x": -50}, "thesis", "other end"),
        (SHOT | {"aim_y": [30]}, None, "wide of the goal"),
        (SHOT | {"aim_y": 0, "ball_direction": [0, 180]}, None, "row 1.*away from the goal"),
        (SMALL_PITCH_SHOT, "ssl-a", "preset ssl-b"),
    ],
)
def test_suspicious_row_gives_one_warning(shots, preset, message):
    with pytest.warns(UserWarning, match=message):
        assert len(soccer.predict_shots(shots, preset=preset).notes) == 1


def test_predict_command_prints_goal_width_and_each_warning_once(command):
    Path("s.csv").write_text(
        "ball_x,ball_y,keeper_x,keeper_y,aim_y,ball_speed\n42,3,50,1,-6,27\n42,3,50,1,-6,2.7\n"
    )
    status, stdout, stderr = command("shots", "predict", "s.csv", "--json")
    result = json.loads(stdout)
    assert status == 0 and "14.02 m wide" in stderr and result["goal_width"] == 14.02
    assert result["goal_probability"][0] > 0.5 and result["goal_probability"][1] == 0
    assert "line 3" in result["notes"][0] and stderr.count("metres per cycle") == 1


@pytest.mark.parametrize("row_count", [3, 5, 19])
@pytest.mark.parametrize(
    ("column", "is_rotated"),
    [("ball_direction", False), ("ball_direction", True), ("keeper_heading", False)],
)
def test_radians_are_rejected_in_small_files(column, row_count, is_rotated):
    shots = RECORDED[:row_count]
    shots = (rotate_to_other_goal(shots) if is_rotated else shots).drop(columns="aim_y")
    assert soccer.predict_shots(shots).notes == ()
    with pytest.raises(soccer.SoccerError, match=f"{column}.*Convert the column to degrees"):
        soccer.predict_shots(shots.assign(**{column: np.radians(shots[column])}))


@pytest.mark.parametrize(
    "angles",
    [
        {"ball_direction": [0.4]},
        {"ball_direction": [1.5, -4.2, 0.3, 5.5, -2.1]},
        {"ball_direction": [0.0] * 30, "keeper_heading": 0.0},
        {"ball_direction": [2.5], "ball_y": 8},
        {"ball_direction": [-358.5], "keeper_heading": -358.5},
        {"ball_direction": [180], "keeper_heading": 2.5, "ball_x": -42, "keeper_x": -50},
    ],
)
def test_small_angles_in_degrees_are_accepted(angles):
    shots = {"ball_x": 42, "ball_y": 0, "keeper_x": 50, "keeper_y": 1} | angles
    assert soccer.predict_shots(shots).notes == ()


def test_ambiguous_headings_at_the_negative_goal_are_rejected_only_if_they_vary():
    shots = {"ball_x": -42, "ball_y": 0, "keeper_x": -50, "keeper_y": 1, "aim_y": 0}
    with pytest.warns(UserWarning, match="radians"):
        assert len(predict_probabilities(shots | {"keeper_heading": [0.3, -0.2] * 15})) == 30
    with pytest.raises(soccer.SoccerError, match="radians"):
        predict_probabilities(shots | {"keeper_heading": [1.57, -1.57] * 2})


def test_mirrored_directions_are_rejected_in_small_files():
    shots = {"ball_x": 42, "ball_y": [20, -15, 12], "keeper_x": 50, "keeper_y": 1}
    with pytest.raises(soccer.SoccerError, match="mirrored"):
        soccer.predict_shots(shots | {"ball_direction": [60, -55, 45]})


def test_each_row_uses_its_goal_width(command):
    shot = {"ball_x": 42, "ball_y": 0, "keeper_x": 52, "keeper_y": -2, "aim_y": [5.5]}
    widths = [7.32, 14.02, 14.02]
    expected = [
        predict_probabilities(shot | {"aim_y": [5.5, 0]}, settings={"pitch.goal_width": width})[0]
        for width in widths
    ]
    assert expected[0] < 0.01 and expected[1] > 0.99
    pd.DataFrame(shot | {"aim_y": 5.5, "goal_width": widths}).to_csv("s.csv")
    status, stdout, stderr = command("shots", "predict", "s.csv", "--json")
    result = json.loads(stdout)
    assert (status, result["goal_probability"], result["notes"]) == (0, expected, [])
    assert result["goal_width"] == [7.32, 14.02] and "7.32 to 14.02 m wide" in stderr


@pytest.mark.parametrize("arguments", [("predict",), ("fit", "--out", "p.toml")])
def test_conflicting_goal_width_setting_is_rejected(command, arguments):
    RECORDED[:150].assign(goal_width=14.02).to_csv("s.csv")
    status, stdout, stderr = command("shots", *arguments, "s.csv", "--set", "pitch.goal_width=7.32")
    assert (status, stdout, list(Path().iterdir())) == (2, "", [Path("s.csv")])
    assert "line 2, column goal_width: 14.02 conflicts with pitch.goal_width=7.32" in stderr


def test_fit_and_baseline_use_the_goal_width_column():
    shots, keywords = RECORDED[:300], {"preset": "robocup2d", "resamples": 2}
    fit = soccer.fit_shots(shots.assign(goal_width=13), **keywords)
    expected = soccer.fit_shots(shots, settings={"pitch.goal_width": 13}, **keywords)
    assert fit.parameters == expected.parameters
    assert fit.held_out.scores().equals(expected.held_out.scores())
