"""Tests of saving and loading policies and mixtures as JSON files."""

import json

import numpy as np
import pytest

import soccer
from soccer.simulation.settings import resolve_settings


def create_policy(shooter, keeper, **settings):
    untrained_policy = resolve_settings(shooter, keeper, settings=settings).learning_policy
    q_values = np.random.default_rng(0).normal(size=untrained_policy.q_values.shape)
    return untrained_policy.replace_tables(
        q_values, untrained_policy.visits + 3, training={"source": "test"}
    )


@pytest.fixture
def policy_path(tmp_path):
    soccer.save_player(create_policy("learned", "sway"), tmp_path / "policy.json")
    return tmp_path / "policy.json"


@pytest.fixture
def saved_user_keeper(tmp_path):
    """Return the path and the original of a policy that has a user's keeper as an action."""
    (file := tmp_path / "user_keeper.py").write_text("def deep(view, x=50.0):\n    return x, 0\n")
    keeper = create_policy("near", "learned", **{"keeper.actions": ["sway", f"{file}:deep(x=48)"]})
    soccer.save_player(keeper, tmp_path / "out" / "keeper.json")
    file.unlink()
    return tmp_path / "out" / "keeper.json", keeper


def test_policy_round_trip_preserves_fields_and_outcomes(tmp_path):
    settings = {"zones": "polar 4x3", "sees.offset": 2, "shooter.dribble_angles": (0, -30)}
    shooter = create_policy("learned", "sway", **settings)
    soccer.save_player(shooter, path := tmp_path / "射手.json")
    assert soccer.load_player(path).model_dump_json() == shooter.model_dump_json()
    assert soccer.evaluate(path, "sway").outcomes == soccer.evaluate(shooter, "sway").outcomes


def test_float32_fortran_order_table_is_saved_exactly(tmp_path):
    original = create_policy("learned", "sway")
    q_values = np.asfortranarray(original.q_values, np.float32)
    soccer.save_player(original.replace_tables(q_values, original.visits), tmp_path / "single.json")
    assert np.array_equal(soccer.load_player(tmp_path / "single.json").q_values, q_values)


def test_json_fields_determine_action_without_the_package(policy_path):
    data = json.loads(policy_path.read_text("utf-8"))
    columns, rows = data["zones"]["columns"], data["zones"]["rows"]
    for x, y in [(5, -30), (20, 0), (33, 12), (40, -8), (50, 25)]:
        zone = (np.searchsorted(columns, x) - 1) * (len(rows) - 1) + np.searchsorted(rows, y) - 1
        action = data["actions"][np.argmax(data["q_values"][zone])]
        settings = {"start.ball_x": x, "start.ball_y": y, "shooter.kick_noise": 0}
        replay = soccer.replay(policy_path, "absent", settings=settings)
        assert (replay.kick_time == 0) == action["shoots"]
        assert not action["shoots"] or abs(replay.ball_y[-1] - action["aim"]) <= action["spread"]


def test_saved_policy_with_user_strategy_is_relocatable(saved_user_keeper, tmp_path):
    path, keeper = saved_user_keeper
    moved_path = path.parent.rename(tmp_path / "moved") / path.name
    assert soccer.evaluate("near", moved_path).outcomes == soccer.evaluate("near", keeper).outcomes


def test_mixture_round_trip_preserves_outcomes(policy_path, tmp_path):
    mixture = resolve_settings(soccer.mix({policy_path: 2, "near(distance=9)": 1}), "sway").shooter
    soccer.save_player(mixture, path := tmp_path / "mixture.json")
    assert soccer.evaluate(path, "sway").outcomes == soccer.evaluate(mixture, "sway").outcomes


def test_load_player_executes_no_user_code(tmp_path, monkeypatch):
    text = (
        "import os\nassert not os.getenv('LOADED'), 'module executed'\n"
        "def deep(view):\n    return 50, 0\n"
    )
    (file := tmp_path / "user_keeper.py").write_text(text)
    soccer.save_player(soccer.mix({f"{file}:deep": 1}), path := tmp_path / "keeper.json")
    monkeypatch.setenv("LOADED", "1")
    loaded = soccer.load_player(path)
    with pytest.raises(soccer.StrategyError, match="module executed"):
        soccer.evaluate("near", loaded)


def test_edited_or_missing_strategy_copy_is_rejected(saved_user_keeper):
    path, keeper = saved_user_keeper
    (copy,) = path.parent.glob("*/*.py")
    copy.write_text(edited := copy.read_text().replace("x, 0", "x, 1"))
    with pytest.raises(soccer.SoccerError, match="has been edited"):
        soccer.load_player(path)
    with pytest.raises(soccer.SoccerError, match="has been edited"):
        soccer.save_player(keeper, path.with_name("second.json"))
    assert copy.read_text() == edited
    copy.unlink()
    with pytest.raises(soccer.SoccerError, match=f"Cannot read .*{copy.name}"):
        soccer.load_player(path)


def test_mixture_with_in_memory_policy_round_trips(tmp_path):
    shooter = create_policy("learned", "sway")
    soccer.save_player(
        mixture := soccer.mix({shooter: 1, "near": 1}), path := tmp_path / "mixture.json"
    )
    assert soccer.evaluate(path, "sway").outcomes == soccer.evaluate(mixture, "sway").outcomes


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: json.dumps(data)[:900], "truncated"),
        (lambda data: "", "truncated"),
        (lambda data: "[" * 100_000, "not a saved policy"),
        (lambda data: '{"format": ' + "1" * 5_000 + "}", "not a saved policy"),
        (lambda data: [1, 2], "not a saved policy"),
        (lambda data: {"episodes": 5}, "not a saved policy"),
        (lambda data: {"format": 1, "finished": True}, "not a saved policy"),
        (lambda data: data | {"format": 99}, "newer version"),
        (lambda data: data | {"q_values": data["q_values"][1:]}, "for the zones and actions"),
        (lambda data: data | {"actions": data["actions"][1:]}, "for the zones and actions"),
        (lambda data: data | {"q_values": [[float("nan")] * 4] * 49}, "finite"),
        (lambda data: data | {"q_values": [["1"] * 4] * 49}, "finite"),
        (lambda data: data | {"role": "keeper"}, "mixes shooters and keepers"),
        (lambda data: data | {"zones": data["zones"] | {"offset": [0]}}, "zones"),
    ],
)
def test_corrupt_file_error_names_path_and_cause(command, policy_path, corrupt, message):
    corrupted = corrupt(json.loads(policy_path.read_text("utf-8")))
    policy_path.write_text(corrupted if isinstance(corrupted, str) else json.dumps(corrupted))
    status, stdout, stderr = command("evaluate", "--shooter", policy_path, "--keeper=sway")
    assert (status, stdout) == (2, "")
    assert "policy.json" in stderr and message in stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("zones=5x5", "zones that conflict with zones"),
        ("shooter.aims=5", "actions that conflict with shooter.aims"),
        ("pitch.width=60", "pitch"),
    ],
)
def test_policy_rejects_incompatible_settings(command, policy_path, setting, message):
    status, _, stderr = command(
        "evaluate", "--shooter", policy_path, "--keeper=sway", "--set", setting
    )
    assert status == 2
    assert message in stderr


def test_shooter_policy_is_rejected_as_keeper(policy_path):
    with pytest.raises(soccer.SoccerError, match="cannot play as the keeper"):
        soccer.evaluate("near", policy_path)


def test_saved_function_keeps_its_role(tmp_path):
    def shoot_left(view):
        return view.shoot(3.0)

    def stand_still(view):
        return view.keeper

    path = tmp_path / "player.json"
    for function, role, expected in [
        (shoot_left, None, "shooter"),
        (stand_still, None, "keeper"),
        (stand_still, "shooter", "shooter"),
    ]:
        soccer.save_player(function, path, role)
        assert soccer.load_player(path).role == expected
