"""Fitting recovers known parameters, validates its input, and writes a usable preset."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import stdtrit

import soccer

RECORDED = soccer.read_shots(soccer.RECORDED_SHOTS)


def simulate_outcomes(shots, keeper, preset, true_values):
    probabilities = soccer.predict_shots(
        shots, keeper, preset=preset, settings=true_values
    ).goal_probability
    is_goal = np.random.default_rng(0).random(len(shots)) < probabilities
    return shots.assign(outcome=np.where(is_goal, "goal", "save"))


def assert_recovered(fit, true_values, resamples):
    """Assert that each true value is in its 99.9% interval, and that the interval is narrow."""
    for name, value in true_values.items():
        estimate, _, high = fit.estimates.loc[name]
        standard_error = (high - estimate) / stdtrit(resamples - 1, 0.975)
        assert abs(estimate - value) < stdtrit(resamples - 1, 0.9995) * standard_error, name
        assert standard_error < value / 4, name


def test_known_parameters_are_recovered():
    true_values = {
        "keeper.speed": 6.5,
        "keeper.capture_radius": 1.5,
        "keeper.reach_spread": 0.15,
        "keeper.turn_time": 0.45,
        "keeper.reaction_time": 0.2,
        "keeper.blind_time": 0.3,
    }
    shots = simulate_outcomes(RECORDED, None, "robocup2d", true_values | {"ball.drift": 0})
    fit = soccer.fit_shots(shots, preset="robocup2d", settings={"ball.drift": 0}, resamples=12)
    assert_recovered(fit, true_values, 12)
    assert "ball.drift" not in fit.estimates.index and fit.parameters.ball.drift == 0


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("robocup2d-penalty", {}),
        ("robocup2d", {"keeper.sensor_noise": 0.3, "keeper.sensor_delay": 0.1}),
    ],
)
def test_speed_is_recovered_under_optional_rules(preset, settings):
    names = ("capture_radius", "reach_spread", "turn_time", "reaction_time", "blind_time")
    keeper, true_values = soccer.load_preset(preset).keeper, {"keeper.speed": 6.5}
    settings = settings | {f"keeper.{name}": getattr(keeper, name) for name in names}
    shots = simulate_outcomes(RECORDED[:600], None, preset, settings | true_values)
    fit = soccer.fit_shots(shots, preset=preset, settings=settings, resamples=8)
    assert_recovered(fit, true_values, 8)


def test_kick_noise_is_recovered_from_outcomes_alone():
    shots = RECORDED.drop(columns=["ball_direction", "ball_speed"])
    true_values = {"shooter.kick_noise": 6.0}
    fit = soccer.fit_shots(
        simulate_outcomes(shots, "absent", "thesis", true_values),
        "absent",
        resamples=8,
        preset="thesis",
    )
    assert_recovered(fit, true_values, 8)
    assert list(fit.estimates.index) == [*true_values, "shots.aim_depth"]  # No keeper parameter.


def test_kick_is_measured_from_direction_and_speed_columns():
    shots = RECORDED[:200].copy()
    aim_directions = np.degrees(
        np.arctan2(shots["aim_y"] - shots["ball_y"], 52.5 - shots["ball_x"])
    )
    shots = shots.assign(ball_direction=aim_directions + [3, -3] * 100, ball_speed=[20, 24] * 100)
    fitted = soccer.fit_shots(shots, "absent", preset="thesis", resamples=2).parameters
    assert (fitted.shooter.kick_noise, fitted.ball.speed) == (3, 22)


def test_held_out_score_is_worse_than_in_sample_score():
    shots = RECORDED[:300]
    fit = soccer.fit_shots(shots, preset="robocup2d", resamples=2)
    in_sample = soccer.predict_shots(shots, preset=fit.parameters)
    assert fit.held_out.scores()["brier"]["model"] > in_sample.scores()["brier"]["model"]


def test_saved_preset_works_in_other_commands(command):
    true_values = {"keeper.speed": 8.0, "keeper.reach_spread": 0.1}
    simulate_outcomes(RECORDED[:1500], "charge", "thesis", true_values).to_csv("s.csv", index=False)
    arguments = ("shots", "fit", "s.csv", "--keeper", "charge", "--set", "charge.gain=3")
    options = ("--set", "ball.drift=0", "--resamples", 2, "--json", "--out", "new/team.toml")
    status, stdout, _ = command(*arguments, *options)
    result, saved_preset = json.loads(stdout), soccer.load_preset("new/team.toml")
    assert status == 0 and result["preset"] == "thesis"
    assert saved_preset.keeper.speed == result["estimates"]["keeper.speed"]["estimate"]
    assert soccer.predict_shots("s.csv", preset="new/team.toml").keeper == "charge(gain=3)"
    players = ("--shooter", "near", "--keeper", "goalie", "--episodes", 10, "--json")
    assert command("evaluate", *players, "--preset", "new/team.toml")[0] == 0


@pytest.mark.parametrize(
    ("shots", "output_path", "message"),
    [
        (RECORDED[:50], "p.toml", "too few rows"),
        (RECORDED[:200].assign(outcome="save"), "p.toml", "no goals"),
        (RECORDED[:200].assign(outcome="goal"), "p.toml", "did not score"),
        (RECORDED[:200].assign(outcome="won"), "p.toml", "line 2, column outcome"),
        (RECORDED[:200].drop(columns="outcome"), "p.toml", "no column 'outcome'"),
        (RECORDED[:200], "s.csv", ".toml"),
        (RECORDED[:200], "s.csv/p.toml", "Cannot write"),
    ],
)
def test_rejected_fit_writes_nothing(command, shots, output_path, message):
    shots.to_csv("s.csv", index=False)
    original_content = Path("s.csv").read_bytes()
    status, stdout, stderr = command("shots", "fit", "s.csv", "--out", output_path)
    assert (status, stdout) == (2, "") and message in stderr
    assert [path.read_bytes() for path in Path().iterdir()] == [original_content]


def test_initial_preset_is_not_overwritten(command):
    soccer.save_preset(soccer.Parameters(), "p.toml")
    arguments = (soccer.RECORDED_SHOTS, "--preset", "p.toml", "--out", "p.toml")
    status, _, stderr = command("shots", "fit", *arguments)
    assert status == 2 and "overwritten" in stderr


def test_out_replaces_a_saved_fit_unless_it_was_edited(command):
    RECORDED[:150].to_csv("s.csv", index=False)
    fit = soccer.fit_shots(RECORDED[150:300], preset="robocup2d", resamples=2)
    path = Path("presets/p.toml")
    arguments = ("shots", "fit", "s.csv", "--preset", "robocup2d", "--resamples", 2, "--out", path)
    fit.save(path)
    assert command(*arguments)[0] == 0
    assert soccer.load_preset(path) != fit.parameters
    fit.save(path)
    edited_text = path.read_text() + "# Edited\n"
    path.write_text(edited_text)
    status, _, stderr = command(*arguments)
    assert (status, path.read_text()) == (2, edited_text) and "was edited" in stderr
