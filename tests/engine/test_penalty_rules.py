"""The rules that penalties and the small leagues add, against hand-worked values."""

import math

import numpy as np
import pytest

import soccer

EXACT = {"shooter.kick_noise": 0, "start.ball_y": 0, "start.keeper_y": 0}
# A shot at 30 m/s along the x axis is at a multiple of 3 m from its start in each cycle.
CYCLES = EXACT | {"ball.speed": 30, "keeper.catch_interval": 0.1, "keeper.kick_radius": 1.085}


def shoot_straight(view):
    return view.shoot(0.0)


@pytest.mark.parametrize(
    ("preset", "distance", "seconds"),
    [("robocup2d-penalty", 42.5, 15), ("ssl-a-penalty", 8, 10), ("ssl-b-penalty", 6, 10)],
)
def test_penalty_starts_at_the_mark(preset, distance, seconds):
    replay = soccer.replay("near", "block", preset=preset)
    assert (replay.pitch.half_length - replay.ball_x[0], replay.ball_y[0]) == (distance, 0)
    assert soccer.load_preset(preset).time_limit == seconds
    assert soccer.evaluate("near", "absent", 200, preset=preset).outcomes["no_shot"] == 0


def test_start_behind_the_halfway_line_moves_the_back_line():
    def retreat(view):
        return view.dribble(180.0)

    ends = [soccer.replay(retreat, "still", settings=EXACT | {"start.ball_x": x}) for x in (1, -1)]
    assert [replay.ball_x[-1] for replay in ends] == pytest.approx([0, -52.5])


def test_small_size_keeper_waits_and_then_leaves_its_area():
    def rush(view):
        return 0.0, 0.0

    penalty, open_play = (
        soccer.replay(
            "dribble", rush, preset=preset, settings={"start.ball_x": 0, "start.ball_y": 2}
        )
        for preset in ("ssl-b-penalty", "ssl-b")
    )
    assert penalty.at(0.05)["keeper_x"] == 4.5 > penalty.at(0.08)["keeper_x"]
    assert min(penalty.keeper_x) == pytest.approx(0, abs=1e-6)
    assert min(open_play.keeper_x) == pytest.approx(3.5, abs=1e-6)


@pytest.mark.parametrize(("angle", "is_foul"), [(89.0, False), (91.0, True)])
def test_small_size_attacker_may_only_advance(angle, is_foul):
    def shooter(view):
        return view.dribble(angle) if view.time == 0 else view.shoot(0.0)

    replay = soccer.replay(shooter, "absent", preset="ssl-b-penalty", settings=EXACT)
    assert replay.outcome == ("no_shot" if is_foul else "goal")


@pytest.mark.parametrize(("length", "expected"), [(1.25, 1.25), (9.0, 3), (0.0, 0), (-1.0, 0)])
def test_dribble_covers_at_most_its_length(length, expected):
    replay = soccer.replay(
        lambda view: view.dribble(0.0, length), "still", settings=EXACT | {"start.ball_x": 10}
    )
    assert replay.at(1.0)["ball_x"] == pytest.approx(10 + 2 * expected, abs=1e-6)


def test_dribble_lengths_are_actions():
    settings = {"shooter.dribble_lengths": [1.5], "shooter.dribble_angles": [0, 30]}
    actions = soccer.train("shooter", "still", episodes=10, settings=settings).policy.actions
    expected = ["dribble", "dribble +30°", "dribble 1.5 m", "dribble +30° 1.5 m"]
    assert [action.name for action in actions[:4]] == expected


def test_turn_loss_does_not_accumulate_in_straight_dribbles():
    def shooter(view):
        return view.dribble(40.0 if view.time == 0 else 0.0)

    replay = soccer.replay(shooter, "still", preset="robocup2d", settings={"start.ball_x": 15})
    points = np.array([[replay.at(i / 2)[f"ball_{axis}"] for axis in "xy"] for i in range(5)])
    assert np.hypot(*np.diff(points.T)) == pytest.approx([2.775, 2.775, 3.75, 3.75])


@pytest.mark.parametrize(("aim", "outcome"), [(6.2, "goal"), (6.4, "miss")])
def test_shot_must_clear_the_post_by_the_ball_radius(aim, outcome):
    # At 45°, a radius of 0.5 m narrows the goal by 0.5 √2 m, to y = 6.303.
    start = {"ball.radius": 0.5, "start.ball_x": 42.5, "start.ball_y": aim - 10}
    replay = soccer.replay(lambda view: view.shoot(aim), "absent", settings=EXACT | start)
    assert replay.outcome == outcome


@pytest.mark.parametrize(("reverses", "turn_time"), [(True, 0), (False, 0.4)])
def test_reversing_keeper_needs_no_half_turn(reverses, turn_time):
    estimates = []

    def keeper(view):
        estimates.append(view.time_to(52.5, -3.0))
        return 52.5, -3.0

    settings = {"keeper.reverses": reverses, "start.keeper_heading": 90, "start.ball_x": 10}
    replay = soccer.replay("dribble", keeper, settings=EXACT | settings)
    assert replay.at(turn_time + 0.25)["keeper_y"] == pytest.approx(-1.5)
    assert estimates[0] == pytest.approx(turn_time + 0.5)


@pytest.mark.parametrize(
    ("ball_x", "gap", "outcome"),
    [(40, 4.2, "save"), (40, 4.5, "goal"), (20, 4.2, "goal"), (20, 4.0, "save")],
)
def test_reach_is_shorter_outside_the_area(ball_x, gap, outcome):
    start = {"start.ball_x": ball_x, "start.keeper_x": ball_x + gap, "start.keeper_heading": 180}
    assert soccer.replay(shoot_straight, "still", settings=CYCLES | start).outcome == outcome


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [({}, "save"), ({"start.keeper_heading": 0}, "goal"), ({"keeper.catch_margin": 1.1}, "goal")],
)
def test_catch_needs_a_ball_ahead_and_inside_the_margin(settings, outcome):
    start = {"start.ball_x": 34, "start.keeper_x": 38.2, "start.keeper_heading": 180}
    replay = soccer.replay(shoot_straight, "still", settings=CYCLES | start | settings)
    assert replay.outcome == outcome


def test_shot_speed_has_the_relative_deviation():
    settings = EXACT | {"ball.speed_noise": 0.05, "start.ball_x": 27.5}
    replays = (soccer.replay(shoot_straight, "absent", i, settings=settings) for i in range(300))
    factors = [1 / replay.time[-1] for replay in replays]  # At 25 m/s the flight takes 1 s.
    assert abs(np.mean(factors) - 1) < 4 * 0.05 / math.sqrt(300)
    assert abs(np.std(factors) / 0.05 - 1) < 4 / math.sqrt(2 * 300)


@pytest.mark.parametrize(
    ("heading", "threshold", "expected"),
    [(180, 0.8, 1 - 0.75**6), (180, 0.9, 0), (90, 0.8, 0), (0, 0.8, 1 - 0.75**6)],
)
def test_tackle_succeeds_with_the_server_probability(heading, threshold, expected):
    # The ball is 1.5 m before the keeper after one cycle, and 1.5 m behind it after two.
    settings = {"start.ball_x": 20, "start.keeper_x": 24.5, "start.keeper_heading": heading}
    settings |= {"keeper.tackle_threshold": threshold}
    rate = (
        1 - soccer.evaluate(shoot_straight, "still", 10_000, settings=CYCLES | settings).goal_rate
    )
    assert abs(rate - expected) <= 4 * math.sqrt(expected * (1 - expected) / 10_000)


def test_failed_tackle_immobilizes_the_keeper_for_a_second():
    settings = {"start.ball_x": 20, "start.keeper_x": 22.55, "start.keeper_heading": 180}
    settings |= {"keeper.tackle_threshold": 0.01, "time_limit": 2}
    # It tackles at 0.1 s, from 1.95 m. The ball passes through it before it can capture again.
    result = soccer.evaluate("dribble", "still", 10_000, settings=CYCLES | settings)
    expected = 1 - 0.975**6
    error = result.outcomes["tackle"] / 10_000 - expected
    assert abs(error) < 4 * math.sqrt(expected * (1 - expected) / 10_000)


@pytest.mark.parametrize(
    ("heading", "expected"), [(90, [0.6, 1.44, 2.376]), (-90, [0, 0.6, 1.44]), (60, [0, 0.6, 1.44])]
)
def test_keeper_by_cycle_turns_for_a_cycle_and_then_accelerates(heading, expected):
    settings = {"keeper.moves_by_cycle": True, "keeper.speed": 10, "start.keeper_heading": heading}
    settings |= EXACT | {"start.ball_x": 10}
    replay = soccer.replay("dribble", lambda view: (52.5, 9.0), settings=settings)
    assert [replay.at(cycle / 10)["keeper_y"] for cycle in (1, 2, 3)] == pytest.approx(expected)
    assert replay.at(0.1)["heading"] % 360 == pytest.approx(90)
    assert replay.at(3)["keeper_y"] == pytest.approx(9, abs=0.01)


def test_shot_from_four_metres_passes_a_keeper_that_stops_one_from_five():
    near, far = (
        soccer.evaluate(f"timed(distance={d})", "penalty_goalie", 2000, preset="robocup2d-penalty")
        for d in (4.1, 4.9)
    )
    assert near.interval()[0] > far.interval()[1] + 0.2


def test_policy_with_temperature_samples_the_softmax():
    policy = soccer.train("shooter", "still", episodes=1, settings={"zones": "1x1"}).policy
    q_values = np.array([[-50.0, 0.0, -50.0, 0.5 * math.log(3)]])
    policy = policy.replace_tables(q_values, policy.visits, temperature=0.5)
    count = 400
    moves = [soccer.replay(policy, "still", index).decisions[0].shooter for index in range(count)]
    assert set(moves) == {"shoot left", "shoot right"}
    assert abs(moves.count("shoot right") / count - 0.75) < 4 * math.sqrt(0.75 * 0.25 / count)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keeper.kick_radius": 1}, "catch_interval of at least 0.01"),
        ({"keeper.tackle_threshold": 0.5}, "needs a positive keeper.kick_radius"),
        ({"ball.radius": 8}, "half of pitch.goal_width"),
        (
            {"shooter.dribble_lengths": [*range(1, 30)], "shooter.dribble_angles": [0, 1, 2]},
            "93 actions",
        ),
    ],
)
def test_inconsistent_rules_are_rejected(settings, message):
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.load_preset().changed(settings)


def test_preset_file_extends_a_builtin_preset(tmp_path):
    (path := tmp_path / "ours.toml").write_text('extends = "SSL-B"\n[keeper]\nspeed = 3')
    assert soccer.load_preset(path) == soccer.load_preset("ssl-b").changed({"keeper.speed": 3})
    path.write_text('extends = "ssl"')
    with pytest.raises(soccer.SoccerError, match=r"ours\.toml.*'ssl'"):
        soccer.load_preset(path)
