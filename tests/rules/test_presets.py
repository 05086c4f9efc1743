import json
import math
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import soccer
from soccer.experiments.resolution import resolve_value
from soccer.migrations import upgrade_experiment
from soccer.rules.parameters import BUILTIN_PRESETS

LEAGUES = ["robocup2d", "ssl-a", "ssl-b", "vsss"]
EPISODE_COUNT = 20_000
# A shot along y = 0 that is at x = 42.5, 45, 47.5 and 50 after each 0.1 s.
STRAIGHT_SHOT = {"ball_x": 40.0, "ball_y": 0.0, "ball_direction": 0.0}


def shoot_straight(view):
    return view.shoot(0.0)


def compute_standard_error(*rates):
    return math.sqrt(sum(rate * (1 - rate) for rate in rates) / EPISODE_COUNT)


@pytest.mark.parametrize("league", LEAGUES)
def test_league_preset_cites_source_of_every_value(league):
    text = BUILTIN_PRESETS[league].read_text()
    values = [line for line in text.splitlines() if re.match(r"(?!format)\w+ =", line)]
    source = r"# (server|rules|rSoccer|rSim|chosen|measured|fitted)\b"
    assert values and [line for line in values if not re.search(source, line)] == []
    assert ("NOT FITTED" in text) == (league != "robocup2d")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(
            (encoding, "守门员")
            for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gbk")
        ),
        ("cp1252", "Torhüter"),
    ],
)
def test_toml_file_is_read_in_any_encoding(tmp_path, encoding, name):
    (tmp_path / "p.toml").write_bytes(f"# {name}\r\nkeeper.speed = 7\r\n".encode(encoding))
    assert soccer.load_preset(tmp_path / "p.toml").keeper.speed == 7
    study = f'name = "{name}"\r\nshooter = "near"\r\nkeeper = "sway"\r\n'
    (tmp_path / "e.toml").write_bytes(study.encode(encoding))
    assert soccer.load_experiment(tmp_path / "e.toml").name == name


def test_toml_error_names_non_breaking_space(tmp_path):
    (tmp_path / "p.toml").write_bytes("keeper.speed =\xa07".encode())
    with pytest.raises(soccer.SoccerError, match=r"line 1.*\\xa0"):
        soccer.load_preset(tmp_path / "p.toml")


def test_builtin_preset_does_not_import_encoding_detector():
    code = "import soccer, sys; soccer.load_preset('vsss'); print('chardet' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("league", LEAGUES)
def test_keepers_reduce_goal_rate_but_not_to_zero(league):
    keepers = ("absent", "sway", "intercept", "charge", "goalie")
    absent, sway, *reactive_rates = (
        soccer.evaluate("near", keeper, EPISODE_COUNT, preset=league).goal_rate
        for keeper in keepers
    )
    assert absent - sway > 4 * compute_standard_error(absent, sway)
    assert all(
        rate > 0.05 and sway - rate > 4 * compute_standard_error(sway, rate)
        for rate in reactive_rates
    )


@pytest.mark.parametrize("league", LEAGUES)
def test_dribble_reaches_goal_in_time_and_skips_no_zone(league):
    rules = soccer.load_preset(league)
    pitch, shooter = rules.pitch, rules.shooter
    assert math.hypot(pitch.half_length, pitch.width / 2) < shooter.dribble_speed * rules.time_limit
    assert shooter.dribble_speed * shooter.dribble_time < pitch.half_length / rules.zones.columns


@pytest.mark.parametrize(
    ("keeper_x", "keeper_y", "capture_time"),
    [(45.0, 0.9, 0.2), (46.25, 0.0, None), (46.6, 0.0, 0.3), (40.5, 0.0, None)],
)
def test_capture_occurs_only_at_multiples_of_catch_interval(keeper_x, keeper_y, capture_time):
    start = {"ball_x": 40, "ball_y": 0, "keeper_x": keeper_x, "keeper_y": keeper_y}
    keeper = {"catch_interval": 0.1, "capture_radius": 1.0}
    settings = {"start": start, "keeper": keeper, "shooter.kick_noise": 0}
    replay = soccer.replay(shoot_straight, "still", settings=settings)
    assert replay.outcome == ("save" if capture_time else "goal")
    assert replay.time[-1] == pytest.approx(capture_time or 0.5)


def test_blind_time_scales_with_heading_away_from_ball():
    def predict_probabilities(heading, **keeper):
        shots = STRAIGHT_SHOT | {"keeper_x": [50.0], "keeper_y": 3.0, "keeper_heading": heading}
        settings = {"keeper": keeper | {"reach_spread": 0.5, "turn_time": 0}}
        return soccer.predict_shots(
            shots, "intercept", preset="thesis", settings=settings
        ).goal_probability

    away_heading = math.degrees(math.atan2(3, 10))
    for offset, extra_time in [(0, 0.1), (60, 0.05), (-60, 0.05), (90, 0), (180, 0)]:
        expected = predict_probabilities(away_heading + offset, reaction_time=0.2 + extra_time)
        assert predict_probabilities(away_heading + offset, blind_time=0.1) == pytest.approx(
            expected
        )
    assert predict_probabilities(away_heading, blind_time=0.1) > predict_probabilities(away_heading)


def test_drift_and_kick_noise_add_in_quadrature():
    combined = soccer.evaluate("near", "sway", settings={"shooter.kick_noise": 3, "ball.drift": 4})
    assert (
        combined.outcomes
        == soccer.evaluate("near", "sway", settings={"shooter.kick_noise": 5}).outcomes
    )


def test_goalie_starts_aligned_and_cannot_reverse():
    start = {"ball_x": 40.1, "ball_y": 10}
    replay = soccer.replay(
        "dribble", "goalie(lunge=0)", preset="robocup2d", settings={"start": start}
    )
    assert replay.keeper_y[0] == pytest.approx(5 - 0.1 * (np.hypot(9.7, 10 - 5) - 10))
    assert replay.heading[0] == 90 and min(replay.keeper_y) == replay.keeper_y[0]


def test_turn_loss_slows_dribble_and_carry_accelerates_shot():
    def dribble_once(view, angle=0.0):
        return view.dribble(angle) if view.time == 0 else view.shoot(0.0)

    settings = {"start": {"ball_x": 20, "ball_y": 0}, "ball.carry": 0.5}
    settings["shooter"] = {"turn_loss": 0.25, "kick_noise": 0}
    replay = soccer.replay(dribble_once, "absent", settings=settings)
    assert replay.time[-1] == pytest.approx(0.5 + 29.5 / (25 + 0.5 * 6))
    turned = soccer.replay(soccer.variant(dribble_once, angle=90), "absent", settings=settings)
    assert turned.at(0.5)["ball_y"] == pytest.approx(0.75 * 3)


@pytest.mark.parametrize("league", ["ssl-a", "ssl-b"])
def test_ssl_touch_in_penalty_area_is_foul(league):
    pitch = soccer.load_preset(league).pitch
    replay = soccer.replay("dribble", "absent", preset=league, settings={"start.ball_y": 0})
    assert replay.outcome == "no_shot"
    assert replay.ball_x[-1] == pytest.approx(pitch.half_length - pitch.area_depth)
    inside_area = {"start": {"ball_x": pitch.half_length - 0.5, "ball_y": 0}}
    assert (
        soccer.replay("centre", "absent", preset=league, settings=inside_area).outcome == "no_shot"
    )
    assert soccer.evaluate("centre", "absent", preset=league).outcomes["no_shot"] == 0


def test_goalie_saved_by_0_1_0_stays_between_ball_and_pivot(tmp_path):
    parameters = {"depth": 2.4, "pivot": 3.3, "cover": 0.6}
    saved = {"format": 1, "kind": "strategy", "role": "keeper", "name": "goalie"}
    (tmp_path / "g.json").write_text(
        json.dumps(saved | {"function": "goalie", "parameters": parameters})
    )
    start = {"ball_x": 10, "ball_y": 20, "keeper_y": -5}
    experiment = {"model_version": 1, "keeper": {"use": "goalie", "name": "goalie"} | parameters}
    for keeper in (tmp_path / "g.json", upgrade_experiment(experiment)["keeper"]):
        replay = soccer.replay("dribble", keeper, settings={"start": start})
        frame, ball = replay.at(3.45), replay.at(3.0)  # The ball at the latest decision.
        assert frame["keeper_x"] == pytest.approx(52.5 - 2.4)
        expected_y = np.interp(frame["keeper_x"], [ball["ball_x"], 55.8], [ball["ball_y"], 0])
        assert frame["keeper_y"] == pytest.approx(expected_y)


def test_saved_preset_table_ignores_builtin_preset_of_same_name():
    path = Path(__file__).parents[1] / "data" / "format-1" / "preset.toml"
    table = tomllib.loads(path.read_text()) | {"name": "robocup2d"}
    del table["format"]
    experiment = soccer.Experiment(shooter="near", keeper="sway")
    assert resolve_value("preset", table, experiment, "keeper", {}).value == soccer.load_preset(
        path
    )
