"""Tests of parameters, their validation and zones."""

import json
import math

import numpy as np
import pytest

import soccer
from soccer.simulation.settings import resolve_settings

# The settings for the start, learners, recorded shots and the server have separate tests.
PHYSICAL_DEFAULTS = {
    name: value
    for name, value in soccer.Parameters().to_flat_dict().items()
    if not name.startswith(("start.", "zones.", "sees.", "rewards.", "shots.", "shoot_out"))
}
CHANGED_VALUES = {"shooter.aims": 5, "shooter.dribble_angles": (0, 60), "time_limit": 1}
CHANGED_VALUES |= {
    "pitch.area_width": 14.02,
    "shooter.keeps_out": True,
    "keeper.look_interval": 0.1,
    "shooter.dribble_lengths": (1,),
    "shooter.forward_only": True,
    "ball.speed_noise": 0.2,
    "keeper.reverses": True,
    "keeper.moves_by_cycle": True,
    "keeper.leaves_area": True,
}
# The settings without which another has no effect on `random` against `charge`.
CYCLES = {"keeper.leaves_area": True, "keeper.catch_interval": 0.1}
PREREQUISITES = {
    "shooter.forward_only": {"shooter.dribble_angles": [0, 120]},
    "shooter.turn_noise": {"shooter.turn_loss": 0.1},
    "keeper.kick_radius": CYCLES,
    "keeper.catch_margin": CYCLES | {"keeper.kick_radius": 0.5},
    "keeper.tackle_threshold": CYCLES | {"keeper.kick_radius": 1},
}


def shoot_before_keeper(view):
    distance = math.dist(view.ball, view.keeper)
    return view.shoot(-view.keeper.y) if distance < 10 else view.dribble()


def test_thesis_preset_has_documented_values():
    values = {
        "pitch": {
            "half_length": 52.5,
            "width": 68,
            "goal_width": 14.02,
            "area_depth": 16.5,
            "area_width": 40.32,
        },
        "ball": {"speed": 25, "decay": 1},
        "shooter": {"dribble_speed": 6, "dribble_time": 0.5, "kick_noise": 4},
        "keeper": {"speed": 6, "capture_radius": 1.3, "turn_time": 0.4, "reaction_time": 0.2},
        "time_limit": 30,
        "zones": "7x7",
    }
    assert soccer.load_preset("thesis").changed(values) == soccer.load_preset("thesis")


@pytest.mark.parametrize("name", PHYSICAL_DEFAULTS)
def test_physical_parameter_affects_outcomes(name):
    change = {name: CHANGED_VALUES.get(name) or 0.6 * PHYSICAL_DEFAULTS[name] or 0.5}
    turning = {"shooter.dribble_angles": [0, 30]} | PREREQUISITES.get(name, {})
    shooter = soccer.mix({"random": 1, shoot_before_keeper: 1})
    before, after = (
        soccer.evaluate(shooter, "charge", 20_000, settings=turning | overrides)
        for overrides in ({}, change)
    )
    assert before.outcomes != after.outcomes


@pytest.mark.parametrize("name", ["ball_x", "ball_y", "keeper_x", "keeper_y", "keeper_heading"])
def test_start_coordinate_is_constant_or_sampled_from_range(name):
    def sample_starts(region):
        replays = (
            soccer.replay("left", "sway", episode, settings={f"start.{name}": region})
            for episode in range(20)
        )
        return [getattr(replay, name.replace("keeper_heading", "heading"))[0] for replay in replays]

    assert sample_starts(12) == pytest.approx([12] * 20)
    samples = sample_starts((10, 14))
    assert 10 <= min(samples) < 12 < max(samples) <= 14


@pytest.mark.parametrize(
    ("zones", "x", "y", "zone", "zone_count"),
    [
        ({}, 0, -34, 0, 49),
        ({}, 52.4, 34, 48, 49),
        ({}, 7.6, 0, 10, 49),
        ({"zones": "2x5"}, 30, -10, 6, 10),
        ({"zones.columns": [36, 47], "zones.rows": [-7, 7]}, 36, 7.5, 5, 9),
        ({"zones.columns": [36, 47], "zones.rows": [-7, 7]}, 35.9, 6.9, 1, 9),
        # 14.1 m from the goal's centre, and 45 degrees to the left.
        ({"zones.polar": True, "zones.columns": [10, 20], "zones.rows": 3}, 42.5, 10, 5, 9),
        ({"zones": "polar 2x4"}, 0, -34, 5, 8),
    ],
)
def test_episodes_are_counted_by_start_zone(zones, x, y, zone, zone_count):
    settings = zones | {"start.ball_x": x, "start.ball_y": y}
    zone_counts = soccer.evaluate("near", "sway", 10, settings=settings).counts.sum(axis=1)
    assert (len(zone_counts), zone_counts[zone]) == (zone_count, 10)


@pytest.mark.parametrize(
    ("sees", "start", "state"),
    [
        ({"offset": 3}, {"keeper_y": 3}, 2),
        ({"offset": 3}, {"keeper_y": -15}, 0),
        ({"distance": 3}, {"keeper_y": 0}, 1),
        ({"direction": 4}, {"keeper_heading": -45}, 1),
        ({"offset": 2, "distance": 3, "direction": 2}, {"keeper_y": 1, "keeper_heading": -90}, 8),
    ],
)
def test_policy_observes_keeper_bins(sees, start, state):
    untrained_policy = resolve_settings(
        "learned", "absent", settings={"zones": "1x1", "sees": sees}
    ).learning_policy
    q_values = np.zeros(untrained_policy.q_values.shape)
    q_values[:, 0], q_values[state, 2] = 1, 2  # Shoot in `state`, and dribble in all others.
    settings = {"start": start | {"ball_x": 40, "ball_y": 0}, "time_limit": 0.5}
    shooter = untrained_policy.replace_tables(
        q_values, untrained_policy.visits, training={"by": "hand"}
    )
    assert soccer.evaluate(shooter, "absent", 50, settings=settings).outcomes["no_shot"] == 0


def test_parameters_are_immutable():
    with pytest.raises(ValueError, match="frozen"):
        soccer.Parameters().keeper.speed = 7


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        *((f"keeper.speed={value}", "keeper.speed") for value in ("-1", "0", "nan", "inf", "1e99")),
        *((f"ball.decay={value}", "decay") for value in ("0", "1.1", "fast", "true", "1,2")),
        ("keeper.sped=7", "Did you mean 'keeper.speed'"),
        ("kick_noise=1", "Did you mean 'shooter.kick_noise'"),
        ("keeper.speed", "NAME=VALUE"),
        ("pitch.goal_width=70", "exceeds pitch.width"),
        ("start.ball_y=35", "outside the pitch"),
        ("start.ball_x=52.5", "less than the goal line's x, 52.5"),
        ("start.ball_x=30,20", "[low, high]"),
        ("zones=7", "7x7"),
        ("zones.columns=30,20", "zones.columns"),
        ("zones.rows=0,99", "between -34 and 34"),
        ("zones=1000x1000", "limit"),
        ("shooter.dribble_time=0.001", "limit"),
        ("near.distanse=9", "Did you mean 'near.distance'"),
        ("keeper.actions=sway", "unless the keeper is 'learned'"),
    ],
)
def test_invalid_setting_is_rejected_with_cause(command, setting, cause):
    status, stdout, stderr = command(
        "evaluate", "--shooter=near", "--keeper=sway", "--set", setting
    )
    assert (status, stdout) == (2, "")
    assert cause in stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "empty"),
        (b"[keeper\nspeed = 7", "not valid TOML"),
        (b"[keeper]\nsped = 7", "keeper.speed"),
        (b"keeper.speed = nan", "keeper.speed"),
        (b"format = 99", "newer version"),
    ],
)
def test_invalid_preset_is_rejected_with_path_and_cause(command, tmp_path, text, cause):
    (tmp_path / "mine.toml").write_bytes(text)
    status, _, stderr = command("evaluate", "--shooter=near", "--keeper=sway", "--preset=mine.toml")
    assert status == 2
    assert "mine.toml" in stderr and cause in stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"preset": "theses"}, "Did you mean 'thesis'"),
        ({"preset": "missing.toml"}, "Cannot read missing.toml"),
        ({"keeper": "swey"}, "Did you mean 'sway'"),
        ({"keeper": "learned"}, "trained policy, not 'learned'"),
        ({"keeper": 7}, "must be a name"),
        ({"episodes": 0}, "episodes"),
        ({"episodes": math.inf}, "must be an integer"),
        ({"seed": -1}, "seed"),
        ({"settings": "keeper.speed=7"}, "must be a mapping"),
    ],
)
def test_invalid_evaluate_argument_is_rejected(arguments, cause):
    with pytest.raises(soccer.SoccerError, match=cause):
        soccer.evaluate(**{"shooter": "near", "keeper": "sway"} | arguments)


def test_saved_preset_round_trips_and_set_option_overrides_it(command, tmp_path):
    settings = {"keeper.speed": 8, "start.ball_x": (30, 40), "zones.rows": (-7, 7)}
    parameters = soccer.Parameters().changed(settings)
    soccer.save_preset(parameters, tmp_path / "my 球场.toml")
    assert soccer.load_preset("my 球场.toml") == parameters
    _, stdout, _ = command(
        *("evaluate", "--shooter=near", "--keeper=intercept", "--json"),
        *("--preset=my 球场.toml", "--set", "keeper.speed=5"),
    )
    expected = soccer.evaluate("near", "intercept", settings=settings | {"keeper.speed": 5})
    assert json.loads(stdout)["outcomes"] == expected.outcomes
