"""Parsing and formatting of the server's messages."""

import pytest

from soccer.server.client import format_move, parse_true_state


@pytest.mark.parametrize(("goal_side", "sign"), [("r", 1), ("l", -1)])
def test_frame_attacks_positive_x_on_either_side(goal_side, sign):
    players = '((p "SoccerShooter" 10) 0 0 0 0 0 0 f) ((p "Team" 1 goalie) 3 4 0 0 90 -5 30 t y)'
    messages = ["(hear referee 1 foul_charge_r)", f"(see_global 1 ((b) 10 5 1 -2e-05) {players})"]
    state = parse_true_state(messages, goal_side)
    assert state.ball[:2] == (sign * (10 - 5j), sign * (1 + 2e-5j))
    assert (state.keeper.facing, state.keeper.flag) == (pytest.approx(sign * -1j), "t")
    assert (state.shooter.number, state.shooter.flag, state.events) == (10, "f", ["foul_charge_r"])
    assert format_move("p", state.keeper, goal_side) == "(move (p) 3.0000 4.0000 90.00 0 0)"
