"""Matrix games, whose solution is invariant to scale and offset, and the double oracle."""

import numpy as np
import pytest

import soccer

GAME = np.array([[3, -1], [-2, 1]])


MIXTURES = (3 / 7, 4 / 7, 2 / 7, 5 / 7)  # Each leaves the other side indifferent, at 1 / 7.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-300, 0), (1e-10, 0), (1e16, 0), (5e307, 0), (1, 1e15), (1, -1e12)]
)
def test_solution_is_invariant_to_scale_and_offset(scale, offset):
    value, rows, columns = soccer.solve_matrix_game(GAME * scale + offset)
    assert (*rows, *columns) == pytest.approx(MIXTURES)
    assert value == pytest.approx(scale / 7 + offset, rel=1e-14, abs=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("penalty", [1e9, 1e16, 1e300])
def test_large_penalty_does_not_affect_other_actions(penalty):
    value, rows, columns = soccer.solve_matrix_game([*GAME, [-penalty, 5]])
    assert (value, rows[2], *rows[:2], *columns) == pytest.approx((1 / 7, 0, *MIXTURES))


@pytest.mark.filterwarnings("error")
def test_constant_game_has_its_payoff_as_value():
    value, rows, columns = soccer.solve_matrix_game(np.full((2, 3), 1e20))
    assert (value, rows.sum(), columns.sum()) == (1e20, 1, 1)


@pytest.mark.filterwarnings("error")
def test_mixed_magnitudes_leave_no_better_response():
    rng = np.random.default_rng(0)
    for magnitude in np.repeat(10.0 ** np.arange(6, 20), 5):
        game = rng.normal(size=(5, 5)) * rng.choice([1, magnitude], (5, 5), p=[0.85, 0.15])
        _, rows, columns = soccer.solve_matrix_game(game)
        # The solver's own tolerance is 1e-7 for each side, of payoffs up to twice the largest.
        assert max(game @ columns) - min(rows @ game) <= 4e-7 * abs(game).max()


def test_penalty_game_matches_palacios_huerta():
    value, kicker, keeper = soccer.solve_matrix_game([[58.30, 94.97], [92.91, 69.92]])
    assert (value, 100 * kicker[0], 100 * keeper[0]) == pytest.approx(
        (79.57, 38.54, 41.99), abs=0.005
    )


def test_saddle_point_gives_pure_strategies():
    value, rows, columns = soccer.solve_matrix_game([[-1, -3, 5], [2, -2, 0]])
    assert (value, *rows, *columns) == pytest.approx((-2, 0, 1, 0, 1, 0))


def test_equilibrium_keeper_is_less_exploitable_than_its_actions(tmp_path):
    settings = {"zones": "polar 5x1", "keeper.actions": ["sway", "intercept"]}
    game = soccer.equilibrium(10_000, settings=settings)
    assert game.gap < 0.02
    error = (2 * 0.25 / 400_000) ** 0.5
    assert game.lower - 0.02 < game.value < game.upper + 0.02
    for name in settings["keeper.actions"]:
        exploited = soccer.exploitability(name, 10_000, settings={"zones": settings["zones"]})
        assert game.upper < exploited.goal_rate - 4 * error
    for mixture in (game.shooter, game.keeper):
        soccer.save_player(mixture, tmp_path / f"{mixture.role}.json")
    evaluation = soccer.evaluate(tmp_path / "shooter.json", tmp_path / "keeper.json", 400_000)
    assert evaluation.goal_rate == game.value
