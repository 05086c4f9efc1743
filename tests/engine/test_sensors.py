"""Sensor noise and delay, against hand-worked values."""

import math

import numpy as np
import pytest
from scipy import stats

import soccer

# A dribble along the x axis at 6 m/s, so the ball is at x = 10 + 6 t.
START = {"start.ball_x": 10, "start.ball_y": 0, "start.keeper_y": 0, "start.keeper_heading": 90}


def record_views(role, settings, episodes=1, opponent=None, action=None, **options):
    """Return the views that a Python strategy of `role` receives."""
    views = []

    def strategy(view):
        views.append(view)
        default = view.dribble() if role == "shooter" else (*view.keeper, 0.1)
        return action(view) if action else default

    players = (
        (strategy, opponent or "still") if role == "shooter" else (opponent or "dribble", strategy)
    )
    soccer.evaluate(*players, episodes, settings=START | {"time_limit": 2} | settings, **options)
    return views


def assert_normal(errors, std):
    """Check the mean, the deviation and the shape, each with a false alarm rate below 1e-4."""
    assert abs(np.mean(errors)) < 4 * std / math.sqrt(len(errors))
    assert abs(np.std(errors) / std - 1) < 4 / math.sqrt(2 * len(errors))
    assert stats.kstest(errors, stats.norm(0, std).cdf).pvalue > 1e-4


def assert_uncorrelated(errors):
    correlations = np.corrcoef(errors) - np.eye(len(errors))
    assert abs(correlations).max() < 4.5 / math.sqrt(len(errors[0]))


def test_keeper_noise_applies_to_the_ball_only():
    views = record_views("keeper", {"keeper.sensor_noise": 2, "keeper.reaction_time": 0}, 200)
    x, y = np.array([(view.ball.x - 10 - 6 * view.time, view.ball.y) for view in views]).T
    assert_normal(x, 2)
    assert_normal(y, 2)
    is_new = np.diff([view.time for view in views]) > 1e-6
    assert_uncorrelated([x[1:][is_new], y[1:][is_new], x[:-1][is_new]])
    assert {(view.keeper, round(view.heading)) for view in views} == {((52.5, 0), 90)}


def test_shooter_noise_applies_to_the_ball_and_the_keeper():
    views = record_views("shooter", {"shooter.sensor_noise": 0.5}, 1000)
    errors = np.array(
        [(v.ball.x - 10 - 6 * v.time, v.ball.y, v.keeper.x - 52.5, v.keeper.y) for v in views]
    )
    for column in errors.T:
        assert_normal(column, 0.5)
    assert_uncorrelated(errors.T)


def test_noise_grows_with_distance():
    settings = {"shooter.sensor_noise_per_metre": 0.02, "keeper.sensor_noise_per_metre": 0.02}
    settings |= {"keeper.sensor_noise": 1, "time_limit": 0.05}
    shooter_views, keeper_views = (
        record_views(role, settings, 3000) for role in ("shooter", "keeper")
    )
    assert_normal([view.keeper.y for view in shooter_views], 0.02 * 42.5)
    assert_normal([view.ball.y for view in keeper_views], 1 + 0.02 * 42.5)
    assert {view.ball for view in shooter_views} == {(10, 0)}


@pytest.mark.parametrize(("role", "other"), [("shooter", "keeper"), ("keeper", "shooter")])
def test_error_of_one_side_does_not_reach_the_other(role, other):
    errors = {f"{other}.sensor_noise": 3, f"{other}.sensor_delay": 0.7}
    actual, expected = (record_views(role, settings) for settings in (errors, {}))
    assert [view[:-3] for view in actual] == [view[:-3] for view in expected]


@pytest.mark.parametrize("delay", [0.05, 0.3, 0.5, 1.25])
@pytest.mark.parametrize("role", ["shooter", "keeper"])
def test_delayed_ball_is_where_it_was(role, delay):
    views = record_views(role, {f"{role}.sensor_delay": delay, "keeper.reaction_time": 0})
    expected = [10 + 6 * max(view.time - delay, 0) for view in views]
    assert [view.ball.x for view in views] == pytest.approx(expected)
    assert views[-1].time >= 1.5


@pytest.mark.parametrize("delay", [0.2, 0.5, 0.9, 7.5])
def test_delayed_keeper_is_where_it_was(delay):
    def keeper(view):  # It turns 90° in 0.2 s, and then runs at 1 m/s.
        return 40.0, 0.0

    settings = {"shooter.sensor_delay": delay, "keeper.speed": 1, "time_limit": 12}
    views = record_views("shooter", settings | {"shooter.dribble_speed": 1}, opponent=keeper)
    times = [max(view.time - delay, 0) for view in views]
    assert [view.keeper.x for view in views] == pytest.approx(
        [52.5 - max(t - 0.2, 0) for t in times]
    )
    assert [abs(view.heading) for view in views] == pytest.approx(
        [min(90 + 450 * t, 180) for t in times]
    )
    assert len(views) == 24


def test_delayed_shot_is_noticed_after_delay_and_reaction_time():
    settings = {"keeper.sensor_delay": 0.15, "ball.decay": 0.9, "shooter.kick_noise": 0}
    settings |= {"start.ball_x": 40}
    views = record_views("keeper", settings, opponent=lambda view: view.shoot(0))
    hidden, first = (
        [view for view in views if not view.shot],
        next(view for view in views if view.shot),
    )
    assert {(view.ball, view.ball_velocity) for view in hidden} == {((40, 0), (6, 0))}
    assert first.time == pytest.approx(0.35)
    # It sees the shot 0.2 s after the kick: 2.5 m and 2.25 m on, at 25 · 0.9² m/s.
    assert (first.ball.x, first.ball_velocity.x) == pytest.approx((44.75, 20.25))


def test_noise_leaves_starts_kicks_and_zone_counts_paired():
    errors = {
        f"{role}.sensor_{name}": 1 for role in ("shooter", "keeper") for name in ("noise", "delay")
    }
    exact, noisy = (soccer.evaluate("random", "sway", 5000, settings=s) for s in ({}, errors))
    assert (exact.counts == noisy.counts).all()


def test_reward_function_receives_the_true_state():
    transitions = []

    def reward(before, after, outcome):
        transitions.append((before, after))
        return 0.0

    settings = START | {"shooter.sensor_noise": 5, "shooter.sensor_delay": 1, "reward": reward}
    soccer.train("shooter", "still", episodes=50, settings=settings | {"time_limit": 2})
    assert {(before.ball.x - 6 * before.time, before.keeper) for before, _ in transitions} == {
        (10, (52.5, 0))
    }
    shots = [after for _, after in transitions if after.shot]
    assert [math.hypot(*after.ball_velocity) for after in shots] == pytest.approx([25] * len(shots))
    assert shots


@pytest.mark.parametrize("keeper", ["intercept", "charge", "goalie", "guard", "sweeper"])
def test_replays_match_evaluation_under_large_errors(keeper):
    settings = {"keeper.sensor_noise": 20, "keeper.sensor_delay": 0.3, "shooter.sensor_noise": 20}
    assert soccer.evaluate("near", keeper, 20_000, settings=settings).goal_rate > 0
    outcomes = [
        soccer.replay("near", keeper, index, settings=settings).outcome for index in range(20)
    ]
    counts = soccer.evaluate("near", keeper, 20, settings=settings).outcomes
    assert counts == {name: outcomes.count(name) for name in counts}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("keeper.sensor_noise", -1, "greater than or equal to 0"),
        ("shooter.sensor_noise", math.nan, "finite"),
        ("shooter.sensor_delay", math.inf, "finite"),
        ("keeper.sensor_delay", 7.6, "exceeds 7.5 s, which is 15 decisions"),
    ],
)
def test_invalid_sensor_setting_is_rejected(name, value, message):
    with pytest.raises(soccer.SoccerError, match=f"{name}.*{message}"):
        soccer.evaluate("near", "sway", 1, settings={name: value})
