"""Tests of the episode rules against reference values and independent calculations."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import soccer

GOAL_LINE_X, POST_Y = 52.5, 7.01
# A correct engine exceeds this many standard errors once in about 150,000 checks.
MAX_Z_SCORE = 4.5


def shoot_at(view, y=0.0):
    return view.shoot(y)


def build_start_settings(ball, keeper=(GOAL_LINE_X, 0), heading=90, **overrides):
    """Return settings for a deterministic start. In keyword names, `__` represents a dot."""
    names = ("ball_x", "ball_y", "keeper_x", "keeper_y", "keeper_heading")
    settings = {"start": dict(zip(names, (*ball, *keeper, heading), strict=True))}
    return (
        settings
        | {"shooter.kick_noise": 0}
        | {k.replace("__", "."): v for k, v in overrides.items()}
    )


def assert_goal_rate(result, expected):
    error = math.sqrt(expected * (1 - expected) / result.episodes)
    assert result.goal_rate == pytest.approx(expected, abs=MAX_Z_SCORE * error)


@pytest.mark.parametrize(
    ("shooter", "rates"),
    [("random", (0.790, 0.613, 0.631, 0.182)), ("near", (0.864, 0.671, 0.686, 0.406))],
)
def test_goal_rates_match_reference(shooter, rates):
    keepers = ("absent", "still", "sway", "intercept")
    goal_rates = [soccer.evaluate(shooter, keeper, 400_000).goal_rate for keeper in keepers]
    assert goal_rates == pytest.approx(rates, abs=0.005)


@pytest.mark.parametrize("shooter", ["random", "near"])
def test_charge_concedes_fewer_goals_than_intercept(shooter):
    charge, intercept = (soccer.evaluate(shooter, keeper) for keeper in ("charge", "intercept"))
    assert charge.interval()[1] < intercept.interval()[0]


@pytest.mark.parametrize("heading", [90, 180, -50])
def test_shot_scores_iff_flight_is_shorter_than_reaction_turn_and_run(heading):
    settings = build_start_settings(
        ((15, 50), (-25, 25)), heading=heading, keeper__capture_radius=1e-6
    )
    outcome_counts = Counter()
    for episode in range(60):
        replay = soccer.replay("near(distance=99)", "intercept", episode, settings=settings)
        x, y = replay.ball_x[0], replay.ball_y[0]
        crossing = y + (replay.ball_y[-1] - y) / (replay.ball_x[-1] - x) * (GOAL_LINE_X - x)
        turn = abs(math.remainder(math.copysign(90, crossing) - heading, 360))
        keeper_time = 0.2 + 0.4 * turn / 180 + abs(crossing) / 6
        flight_time = math.hypot(GOAL_LINE_X - x, crossing - y) / 25
        assert replay.outcome == ("goal" if flight_time < keeper_time else "save")
        outcome_counts[replay.outcome] += 1
    assert len(outcome_counts) == 2


@pytest.mark.parametrize("speed", [0.1, 25, 1_000, 1_000_000])
@pytest.mark.parametrize(
    ("lateral_offset", "outcome"), [(0, "save"), (1.29999, "save"), (1.30001, "goal")]
)
def test_capture_is_exact_at_any_speed(speed, lateral_offset, outcome):
    replay = soccer.replay(
        shoot_at,
        "still",
        settings=build_start_settings((20, 0), (45, lateral_offset), ball__speed=speed),
    )
    end = 45 - math.sqrt(1.3**2 - lateral_offset**2) if outcome == "save" else GOAL_LINE_X
    assert replay.outcome == outcome
    assert replay.ball_x[-1] == pytest.approx(end, abs=1e-8)
    assert replay.time[-1] == pytest.approx((end - 20) / speed)


def test_running_keeper_captures_on_entering_capture_radius():
    for episode in range(0, 400, 20):
        replay = soccer.replay("near", "sway", episode, outcome="save")
        distances = [
            math.hypot(frame["ball_x"] - frame["keeper_x"], frame["ball_y"] - frame["keeper_y"])
            for frame in map(replay.at, np.linspace(replay.kick_time, replay.time[-1], 50))
        ]
        assert min(distances[:-1]) > 1.3
        assert distances[-1] == pytest.approx(1.3)


@pytest.mark.parametrize("decay", [0.5, 0.94, 0.999999])
@pytest.mark.parametrize("distance", [1, 4.9, 5.1, 30, 41, 42])
def test_decaying_shot_matches_stepwise_integration(decay, distance):
    replay = soccer.replay(
        shoot_at,
        "absent",
        settings=build_start_settings((GOAL_LINE_X - distance, 0), ball__decay=decay),
    )
    travelled, speed, time = 0.0, 25.0, 0.0
    while travelled + 0.1 * speed < distance and speed > 1e-9:
        if time <= replay.time[-1]:
            assert replay.at(time)["ball_x"] == pytest.approx(GOAL_LINE_X - distance + travelled)
        travelled, speed, time = travelled + 0.1 * speed, speed * decay, time + 0.1
    assert replay.outcome == ("goal" if speed > 1e-9 else "miss")
    if replay.outcome == "goal":
        assert replay.time[-1] == pytest.approx(time + (distance - travelled) / speed)


@pytest.mark.parametrize(
    ("shooter", "keeper", "settings", "outcome", "end"),
    [
        (
            soccer.variant(shoot_at, y=7.0),
            "still",
            build_start_settings((GOAL_LINE_X - 24, 0)),
            "goal",
            1,
        ),
        (shoot_at, "still", build_start_settings((26.2, 0)), "save", 1),
        # Off target, although it passes straight through the keeper.
        (
            soccer.variant(shoot_at, y=7.02),
            "still",
            build_start_settings((27.5, 7.02), (45, 7.02)),
            "miss",
            1,
        ),
        ("dribble", "still", build_start_settings((42.2, 0)), "tackle", 1.5),
        ("dribble", "absent", build_start_settings((45, 0)), "no_shot", 1.25),
        ("near", "still", build_start_settings((0, 0), time_limit=1.2), "no_shot", 1.2),
        # `time_limit` applies to the kick, not to the ball's flight.
        (shoot_at, "absent", build_start_settings((2.5, 0), time_limit=0.1), "goal", 2),
    ],
)
def test_outcome_and_end_time_match_expected(shooter, keeper, settings, outcome, end):
    replay = soccer.replay(shooter, keeper, settings=settings)
    assert (replay.outcome, replay.time[-1]) == (outcome, pytest.approx(end))
    assert soccer.evaluate(shooter, keeper, 5, settings=settings).outcomes[outcome] == 5


def test_sway_turns_without_moving_at_each_post():
    replay = soccer.replay(
        "dribble", "sway", settings=build_start_settings((0, 0), (GOAL_LINE_X, 1.01))
    )
    positions = [replay.at(time)["keeper_y"] for time in (0.5, 1, 1.4, 2.4)]
    assert positions == pytest.approx([4.01, POST_Y, POST_Y, 1.01])


@pytest.mark.parametrize("keeper", ["intercept", "charge"])
def test_keeper_motion_is_independent_of_kick_until_reaction(keeper):
    settings = build_start_settings((20, 5), (50, 3), keeper__reaction_time=0.45)
    replays = [soccer.replay(shooter, keeper, settings=settings) for shooter in ("left", "right")]
    dribble = soccer.replay("dribble", keeper, settings=settings)

    def get_pose(replay, time):
        return pytest.approx([replay.at(time)[key] for key in ("keeper_x", "keeper_y", "heading")])

    assert (
        get_pose(replays[0], 0.45) == get_pose(dribble, 0.45).expected == get_pose(replays[1], 0.45)
    )
    assert get_pose(replays[0], 0.9) != get_pose(replays[1], 0.9).expected


def test_kick_noise_is_normal_in_degrees():
    settings = build_start_settings((GOAL_LINE_X - 30, 0), shooter__kick_noise=10)
    z_score = math.degrees(math.atan(POST_Y / 30)) / 10
    assert_goal_rate(
        soccer.evaluate(shoot_at, "absent", settings=settings), 1 - 2 * stats.norm.sf(z_score)
    )


@pytest.mark.parametrize("threshold", [-3.7, -1, 0.3, 2.5, 3.9])
def test_normal_sampler_matches_cdf_including_tails(threshold):
    def score_if_below(view, threshold=0.0):
        return view.shoot(0 if view.normal() < threshold else 99)

    shooter = soccer.variant(score_if_below, threshold=threshold)
    result = soccer.evaluate(shooter, "absent", 2_000_000, settings=build_start_settings((50, 0)))
    assert_goal_rate(result, stats.norm.cdf(threshold))


def test_start_positions_and_aims_are_uniform():
    replays = [
        soccer.replay("left", "absent", episode, settings={"shooter.kick_noise": 0})
        for episode in range(200)
    ]
    for values, low, high in [
        ([replay.keeper_y[0] for replay in replays], -POST_Y, POST_Y),
        ([replay.ball_y[-1] for replay in replays], POST_Y / 3, POST_Y),
    ]:
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-5
    facing = Counter(round(replay.heading[0]) for replay in replays)
    assert set(facing) == {90, -90}
    assert stats.binomtest(facing[90], 200).pvalue > 1e-5
    assert stats.chisquare(soccer.evaluate("left", "absent").counts.sum(axis=1)).pvalue > 1e-5


def test_start_state_and_kick_noise_are_independent_of_players():
    def get_initial_state(replay):
        return replay.ball_x[0], replay.ball_y[0], replay.keeper_y[0], replay.heading[0]

    def compute_direction(replay):
        return math.atan2(
            replay.ball_y[-1] - replay.ball_y[0], replay.ball_x[-1] - replay.ball_x[0]
        )

    for episode in range(10):
        # In the last pair, both sides draw from their random streams during the episode.
        pairs = [("left", "absent"), ("left", "random"), ("random", "random")]
        replays = [soccer.replay(*pair, episode) for pair in pairs]
        assert len(set(map(get_initial_state, replays))) == 1
        assert compute_direction(replays[0]) == pytest.approx(compute_direction(replays[1]))


def test_outcomes_are_determined_by_seed():
    first, repeated, other = (soccer.evaluate("random", "random", seed=seed) for seed in (1, 1, 2))
    assert first.outcomes == repeated.outcomes != other.outcomes


def test_replay_outcome_matches_evaluation_counts():
    options = {"seed": 5, "settings": {"time_limit": 1.0, "start.ball_x": (35, 52)}}
    outcome_counts = Counter()
    for episode in range(120):
        outcome_counts[soccer.replay("random", "random", episode, **options).outcome] += 1
        assert (
            Counter(soccer.evaluate("random", "random", episode + 1, **options).outcomes)
            == outcome_counts
        )
    assert len(outcome_counts) == 5


@pytest.mark.parametrize("shooter", ["near", "dribble"])
def test_interval_matches_wilson_interval(shooter):
    result = soccer.evaluate(shooter, "sway", 40)
    expected = stats.binomtest(result.outcomes["goal"], 40).proportion_ci(method="wilson")
    assert result.interval() == pytest.approx(tuple(expected), abs=1e-12)
