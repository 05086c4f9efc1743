"""Predicted goal probabilities agree with the engine, and are scored against a baseline."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import soccer
from soccer import figures
from soccer.shots.simulation import Sampling, compute_post_bearings

RECORDED = soccer.read_shots(soccer.RECORDED_SHOTS)
START = {"ball_x": 41.0, "ball_y": 5.0, "keeper_x": 50.0, "keeper_y": 1.0}


def predict_probabilities(shots, *arguments, **keywords):
    return soccer.predict_shots(shots, *arguments, **keywords).goal_probability


def build_single_shot(**columns):
    return {name: [value] for name, value in (START | columns).items()}


def shoot_at_y(view, y=0.0):
    return view.shoot(y)


def guess_position(view):
    if view.memory[0] == 0:
        view.memory[0] = 14 * view.random() - 7
    return 52.5, view.memory[0]


@pytest.mark.parametrize(
    ("preset", "keeper", "aim", "heading"),
    [
        ("robocup2d", "goalie", -3.0, 90.0),
        ("robocup2d", "goalie", 1.0, -20.0),
        ("robocup2d", "goalie", 6.5, None),
        ("robocup2d", "absent", 6.8, None),
        ("thesis", "intercept", 3.0, None),
        ("thesis", "charge", -2.0, [-180.0, 180.0]),
        ("thesis", "random", 2.0, None),
        ("robocup2d", guess_position, 2.0, 90.0),
    ],
)
def test_predictions_agree_with_evaluate(preset, keeper, aim, heading):
    episode_count, start = 200_000, {"start": START | {"keeper_heading": heading}}
    shooter = soccer.variant(shoot_at_y, y=aim)
    goal_rate = soccer.evaluate(
        shooter, keeper, episode_count, preset=preset, settings=start
    ).goal_rate
    heading_column = {"keeper_heading": heading} if isinstance(heading, float) else {}
    (predicted,) = predict_probabilities(
        build_single_shot(aim_y=aim, **heading_column), keeper, preset=preset, settings=start
    )
    variance = goal_rate * (1 - goal_rate)
    sampling_variance = (
        variance / Sampling().draw_count if keeper in ("random", guess_position) else 0
    )
    # Each of the two discontinuities at the edges of a save adds an error of half a quantile.
    quantile_error = 1 / Sampling().direction_count if keeper != "absent" else 0
    assert (
        abs(predicted - goal_rate)
        < 4 * math.sqrt(variance / episode_count + sampling_variance) + quantile_error
    )


@pytest.mark.parametrize(
    ("preset", "keeper", "start", "aim", "settings"),
    [
        ("robocup2d", "absent", (45, 9, 50, 1), 5.5, {"ball.radius": 0.8}),
        ("ssl-b", "absent", (3, 1.5, 4.4, 0), 0.45, {}),
        ("robocup2d", "goalie", (38, 5, 50, 1), -3, {"keeper.sensor_noise": 1}),
        ("robocup2d", "goalie", (38, 5, 50, 1), -2, {"keeper.sensor_delay": 0.15}),
        ("robocup2d-penalty", "still", (26, 0, 30, 0), 0, {}),
        ("robocup2d-penalty", "still", (26, 0, 30.3, 0), 0, {"keeper.tackle_threshold": 0.2}),
        ("robocup2d-penalty", "goalie", (20, 0, 24, 0.8), 0, {}),
        ("ssl-b-penalty", "block", (-1, 0, 1, 0.1), -0.2, {"start.keeper_delay": 0}),
    ],
)
@pytest.mark.filterwarnings("error::soccer.shots.validation.ShotWarning")
def test_predictions_follow_optional_rules(preset, keeper, start, aim, settings):
    episode_count, start = 100_000, dict(zip(START, start, strict=True)) | {"keeper_heading": 180.0}
    shooter, rules = soccer.variant(shoot_at_y, y=float(aim)), settings | {"start": start}
    goal_rate = soccer.evaluate(
        shooter, keeper, episode_count, preset=preset, settings=rules
    ).goal_rate
    # Each row has its own seed, so the mean of nearly equal rows has a smaller sampling error.
    shots = start | {"aim_y": aim, "ball_x": start["ball_x"] + 1e-9 * np.arange(50)}
    predicted = predict_probabilities(shots, keeper, preset=preset, settings=settings)
    variance = goal_rate * (1 - goal_rate) / episode_count + predicted.var() / len(predicted)
    quantile_error = 1 / Sampling().direction_count if keeper != "absent" else 0
    assert abs(predicted.mean() - goal_rate) < 4 * math.sqrt(variance) + quantile_error


def test_post_bearings_bound_the_shots_that_the_engine_scores():
    generator, settings = np.random.default_rng(0), {"ball.radius": 1.5, "shooter.kick_noise": 0}
    bounds = {"ball_x": (45, 50), "ball_y": (-30, 30), "ball_direction": (-89, 89)}
    shots = {name: generator.uniform(*bound, 5_000) for name, bound in bounds.items()}
    prediction = soccer.predict_shots(START | shots, "absent", preset="thesis", settings=settings)
    right, left = np.degrees(compute_post_bearings(shots, prediction.parameters))
    is_on_target = (right < shots["ball_direction"]) & (shots["ball_direction"] < left)
    assert (is_on_target == prediction.goal_probability).all()
    assert is_on_target.any() and (right == left).any()


def test_prediction_matches_the_thesis_goal_condition():
    aims = np.linspace(0.1, 6.9, 35)
    shots = {"ball_x": 32.5, "ball_y": 0, "keeper_x": 52.5, "keeper_y": 0, "keeper_heading": -90}
    settings = {"keeper.capture_radius": 1e-6, "shooter.kick_noise": 0}
    expected = np.hypot(20, aims) / 25 < 0.2 + 0.4 + aims / 6
    assert 0 < expected.sum() < len(aims)
    predicted = predict_probabilities(
        shots | {"aim_y": aims}, "intercept", preset="thesis", settings=settings
    )
    assert (predicted == expected).all()


@pytest.mark.parametrize("keeper", ["goalie", "intercept"])
def test_keeper_does_not_change_the_default_preset(command, keeper):
    RECORDED[:20].drop(columns="outcome").to_csv("s.csv")
    result = json.loads(command("shots", "predict", "s.csv", "--keeper", keeper, "--json")[1])
    expected = predict_probabilities("s.csv", keeper, preset="robocup2d").tolist()
    assert (result["preset"], result["goal_probability"]) == ("robocup2d", expected)
    assert predict_probabilities("s.csv", keeper).tolist() == expected


@pytest.mark.filterwarnings("ignore:.*(stops before the goal|away from the goal)")
def test_row_speed_and_direction_are_used():
    shots = START | {
        "aim_y": 0,
        "ball_direction": [0, 360, 40, 180, 0],
        "ball_speed": [25] * 4 + [6],
    }
    expected = [1, 1, 0, 0, 0]  # At 6 m/s the ball stops after 10 m.
    predicted = predict_probabilities(
        shots, "absent", preset="thesis", settings={"ball.decay": 0.94}
    )
    assert predicted.tolist() == expected


@pytest.mark.parametrize("keeper", ["goalie", "random"])
def test_probability_is_independent_of_other_rows(keeper):
    shots = RECORDED[:120]
    expected = predict_probabilities(shots, keeper)
    assert (
        predict_probabilities(shots[::-3].assign(outcome="goal"), keeper) == expected[::-3]
    ).all()
    assert (predict_probabilities(shots[7:8].drop(columns="outcome"), keeper) == expected[7]).all()


def test_mirroring_preserves_probabilities():
    shots = RECORDED[:300]
    lateral_columns = ["ball_y", "keeper_y", "keeper_heading", "aim_y", "ball_direction"]
    mirrored = shots.assign(**{name: -shots[name] for name in lateral_columns})
    assert predict_probabilities(mirrored) == pytest.approx(predict_probabilities(shots), abs=1e-9)


def test_model_beats_baseline_on_recorded_shots():
    prediction = soccer.predict_shots(soccer.RECORDED_SHOTS)
    goals, scores = RECORDED["outcome"] == "goal", prediction.scores()
    assert scores["brier"]["model"] == pytest.approx(
        np.mean((prediction.goal_probability - goals) ** 2)
    )
    assert scores["brier"].tolist() == pytest.approx([0.038, 0.054], abs=5e-4)  # As in the docs.
    error = math.sqrt(scores["brier"]["model"] / len(goals))
    assert abs(scores["goal_rate"]["model"] - goals.mean()) < 3 * error


@pytest.mark.parametrize("column", ["keeper_y", "aim_y", "ball_direction"])
def test_baseline_uses_keeper_position_and_direction(column):
    # All shots start at one position, so distance and angle alone cannot score below 0.25.
    shots = START | {"ball_y": 0, "keeper_y": 0, "aim_y": 0, "outcome": ["save", "goal"] * 30}
    scores = soccer.predict_shots(shots | {column: [0, 6] * 30}).scores()
    assert scores["brier"]["baseline"] < 0.01


def test_baseline_is_scored_on_held_out_shots():
    shots, permute = RECORDED[:40], np.random.default_rng(0).permutation
    shuffled_tables = [shots.assign(outcome=permute([0, 1] * 20)) for _ in range(20)]
    brier_scores = [
        soccer.predict_shots(table).scores()["brier"]["baseline"] for table in shuffled_tables
    ]
    assert np.mean(brier_scores) > 0.25  # A lower score would need leaked labels.


def test_figures_show_every_shot():
    prediction = soccer.predict_shots(RECORDED[:400])
    collections = figures.shot_map(prediction, language="zh").collections[1:]
    goals = prediction.goals.sum()
    assert [len(collection.get_offsets()) for collection in collections] == [goals, 400 - goals]
    model = figures.calibration_plot(prediction).containers[0].lines[0]
    is_lowest_bin = prediction.goal_probability < 0.05
    assert model.get_ydata()[0] == pytest.approx(prediction.goals[is_lowest_bin].mean())


def test_predict_command_prints_json_and_writes_figures(command):
    RECORDED[:100].to_csv("my shots.csv", index=False)
    status, stdout, stderr = command("shots", "predict", "my shots.csv", "--json")
    assert status == 0 and "robocup2d" in stderr
    assert json.loads(stdout)["goal_probability"] == predict_probabilities(RECORDED[:100]).tolist()
    file_names = {path.name for path in Path("results/shots-my-shots").glob("[!.]*")}
    assert file_names == {"predictions.csv", "calibration.png", "shot-map.png"}


def test_invalid_outcomes_disable_only_the_scores(command):
    RECORDED[:3].assign(outcome=["goal", "", "save"]).to_csv("s.csv", index=False)
    status, stdout, stderr = command("shots", "predict", "s.csv")
    assert status == 0 and "line 3, column outcome" in stderr
    assert "Expected goals" in stdout and "Brier" not in stdout
    result = json.loads(command("shots", "predict", "s.csv", "--json")[1])
    assert "scores" not in result and "line 3, column outcome" in result["notes"][0]


def test_predictions_never_replace_their_input(command):
    RECORDED[:3].to_csv("predictions.csv")
    status, _, stderr = command("shots", "predict", "predictions.csv", "--out", ".")
    assert status == 2 and "overwritten" in stderr
