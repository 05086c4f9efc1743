"""`soccer.equilibrium(method="self_play")`."""

import pytest

import soccer
from soccer.analysis import equilibrium

PRESET = "robocup2d-penalty"
TEST_EPISODE_COUNT = equilibrium.METHODS["self_play"][-1]
# Four standard errors of the difference between two tests.
TOLERANCE = 4 * (2 * 0.25 / TEST_EPISODE_COUNT) ** 0.5


@pytest.fixture(scope="module")
def game():
    return soccer.equilibrium(200_000, method="self_play", rounds=10, preset=PRESET)


@pytest.fixture
def run_short_self_play(monkeypatch):
    """Return a function that runs self-play with few training and test episodes."""
    monkeypatch.setitem(equilibrium.METHODS, "self_play", (1_000, 2, 500))
    monkeypatch.setattr(equilibrium, "MIN_RESPONSE_EPISODES", 100)
    monkeypatch.setattr(equilibrium, "SELECTION_EPISODE_COUNT", 100)
    return lambda **options: soccer.equilibrium(method="self_play", **options)


def test_best_responses_beat_the_self_play_opponents(game):
    assert game.lower + TOLERANCE < game.value < game.upper - TOLERANCE


def test_players_are_less_exploitable_than_builtin_players(game):
    def compute_rate(**player):
        return soccer.exploitability(episodes=12_500, preset=PRESET, **player).goal_rate

    assert compute_rate(keeper=game.keeper) < compute_rate(keeper="sweeper") - TOLERANCE
    assert compute_rate(shooter=game.shooter) > compute_rate(shooter="near") + TOLERANCE


def test_saved_players_are_stochastic_and_reproduce_the_value(game, tmp_path):
    paths = tmp_path / "shooter.json", tmp_path / "keeper.json"
    for player, path in zip((game.shooter, game.keeper), paths, strict=True):
        soccer.save_player(player, path)
        loaded = soccer.load_player(path)
        assert loaded == player and loaded.temperature > 0 and loaded.tilings
        assert loaded.parameters.start == soccer.load_preset(PRESET).start
    assert soccer.evaluate(*paths, TEST_EPISODE_COUNT, preset=PRESET).goal_rate == game.value


def test_result_depends_on_seed_but_not_on_workers(run_short_self_play):
    first = run_short_self_play(preset=PRESET, workers=1)
    assert run_short_self_play(preset=PRESET, workers=2) == first
    assert run_short_self_play(preset=PRESET, seed=1).keeper != first.keeper


def test_settings_override_the_default_actions(run_short_self_play):
    settings = {"shooter": {"aims": 2, "dribble_lengths": []}, "keeper.actions": ["sway", "guard"]}
    result = run_short_self_play(preset=PRESET, settings=settings)
    assert [action.name for action in result.keeper.actions] == ["sway", "guard"]
    assert [action.shoots for action in result.shooter.actions] == [False] * 7 + [True] * 2


@pytest.mark.parametrize(
    ("preset", "has_short_dribbles"),
    [("thesis", False), ("robocup2d", True), ("ssl-a-penalty", False), ("vsss", False)],
)
def test_other_presets_get_scaled_actions(run_short_self_play, preset, has_short_dribbles):
    result = run_short_self_play(preset=preset)
    dribbles = [action for action in result.shooter.actions if not action.shoots]
    assert any(dribble.spread for dribble in dribbles) == has_short_dribbles
    assert result.keeper.visits.sum(axis=0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "selfplay"}, "self_play"),
        ({"episodes": 0}, "episodes"),
        ({"rounds": 0}, "rounds"),
        ({"settings": {"zones": "3x3"}}, "zones has no effect"),
        ({"settings": {"sees.offset": 3}}, "sees.offset has no effect"),
    ],
)
def test_invalid_input_raises_error(options, message):
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.equilibrium(**{"method": "self_play"} | options)


@pytest.mark.parametrize(
    ("keeper_x", "fallback", "expected_x"), [(38, 8, 36), (41.5, 8, 41), (41.5, 0, 38.5)]
)
def test_shadow_uses_fallback_only_if_gap_is_unreachable(keeper_x, fallback, expected_x):
    """In one decision, the ball moves from x = 30 to 33, and the keeper at most 3 m."""
    start = {"ball_x": 30, "ball_y": 0, "keeper_x": keeper_x, "keeper_y": 0}
    settings = {"start": start, "keeper.leaves_area": True, "keeper.turn_time": 0}
    replay = soccer.replay("dribble", f"shadow(gap=3, fallback={fallback})", settings=settings)
    assert replay.at(0.5)["keeper_x"] == pytest.approx(expected_x)
