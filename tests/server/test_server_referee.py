"""Classification of outcomes from consecutive world states."""

from cmath import rect

import pytest
from server_states import KEEPER, build_state

from soccer.server.referee import PenaltyReferee, Referee


@pytest.mark.parametrize(
    ("direction", "final_state", "outcome"),
    [
        (1, build_state(53 + 0j, 2 + 0j, events=["goal_l_1"]), "goal"),
        (1, build_state(50 + 0j, events=["goalie_catch_ball_r"]), "save"),
        (rect(1, 0.7), build_state(50 + 8j, events=["goalie_catch_ball_r"]), "miss"),
        (rect(1, 0.7), build_state(47 + 9j, events=["goal_kick_r"]), "miss"),
        (1, build_state(45 + 0j, -1 + 0j, KEEPER._replace(flag="t")), "save"),
    ],
)
def test_referee_classifies_shot(direction, final_state, outcome):
    referee, kick = Referee(300), 2.5 * direction
    referee.shot_cycle, in_flight = 0, build_state(40 + kick, 0.94 * kick)
    assert referee.judge_cycle(0, build_state(40 + 0j), kick, in_flight) == ""
    assert referee.judge_cycle(1, in_flight, 0j, final_state) == outcome


def test_referee_classifies_dribble():
    stationary, caught = build_state(49 + 0j), build_state(49 + 0j, events=["goalie_catch_ball_r"])
    outcomes = [Referee(2).judge_cycle(cycle, stationary, 0j, stationary) for cycle in (0, 1)]
    assert outcomes == ["", "no_shot"]
    assert Referee(9).judge_cycle(0, stationary, 0j, caught) == "tackle"
    rolling, past_goal_line = build_state(52 + 20j, 0.55 + 0j), build_state(52.55 + 20j, 0.52 + 0j)
    assert Referee(9).judge_cycle(0, rolling, 0j, past_goal_line) == "no_shot"


def test_unwhistled_foul_tackle_is_touch():
    before, after = build_state(48 + 0j), build_state(46 + 0j, -2 + 0j)
    after.shooters[0] = after.shooter._replace(flag="f")
    referee = Referee(300)
    assert (referee.judge_cycle(0, before, 0j, after), referee.won_by) == ("tackle", "tackle")


FOUL_EVENTS = ["penalty_foul_l", "penalty_miss_l"]


@pytest.mark.parametrize(
    ("cycle", "ball", "flag", "events", "ended_by", "outcomes"),
    [
        (9, 53, "", ["penalty_score_l"], "goal", ["goal", "goal"]),
        (9, 35, "", ["penalty_foul_r", "penalty_score_l"], "keeper_foul", ["goal", "goal"]),
        (9, 50, "", ["penalty_miss_l"], "catch", ["tackle", "save"]),
        (9, 50, "k", FOUL_EVENTS, "kick", ["tackle", "save"]),
        (9, 50, "t", FOUL_EVENTS, "tackle", ["tackle", "save"]),
        (9, 50, "", FOUL_EVENTS, "taker_foul", ["no_shot", "miss"]),
        (9, 53 + 9j, "", ["penalty_miss_l"], "out", ["no_shot", "miss"]),
        (150, 30, "", ["penalty_miss_l"], "time_limit", ["no_shot", "miss"]),
    ],
)
def test_penalty_referee_explains_verdict(cycle, ball, flag, events, ended_by, outcomes):
    final_state = build_state(ball + 0j, keeper=KEEPER._replace(flag=flag), events=events)
    for shot_cycle, outcome in zip((None, 0), outcomes, strict=True):
        referee, rolling = PenaltyReferee(150), build_state(42.5 + 0j, 2.35 + 0j)
        referee.shot_cycle = shot_cycle
        assert referee.judge_cycle(0, build_state(40 + 0j), 2.5 + 0j, rolling) == ""
        assert referee.judge_cycle(cycle, rolling, 0j, final_state) == outcome
        assert referee.ended_by == ended_by
