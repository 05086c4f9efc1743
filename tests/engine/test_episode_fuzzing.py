"""Fuzz tests: no return value of a strategy can violate the rules."""

import math
import random

import numpy as np
import pytest

import soccer
from soccer.strategies.keepers import intercept

EDGE_VALUES = (
    0,
    1,
    -1,
    1e-12,
    -1e-12,
    1e-300,
    0.1,
    0.2,
    0.5,
    -0.6,
    7.01,
    36,
    52.5,
    180,
    1e9,
    -1e308,
    1e308,
)


class FuzzedPlayers:
    def __init__(self, seed):
        self.rng, self.views = random.Random(seed), []

    def draw_number(self):
        return (
            self.rng.choice(EDGE_VALUES) if self.rng.random() < 0.4 else self.rng.uniform(-60, 60)
        )

    def move_keeper(self, view):
        self.views.append(view[:4])
        view.memory[:] = self.draw_number()
        timeout = self.rng.choice(
            [self.draw_number(), self.draw_number() / 99, math.inf, -math.inf]
        )
        return self.draw_number(), self.draw_number(), timeout

    def kick_ball(self, view):
        if self.rng.random() < 0.2:
            return view.shoot(self.draw_number(), self.draw_number())
        return view.dribble(self.draw_number())


@pytest.mark.parametrize("preset", ["thesis", "robocup2d", "ssl-b", "vsss"])
def test_time_is_monotonic_and_speed_limits_hold(preset):
    rules, tolerance = soccer.load_preset(preset), 1e-6
    for seed in range(60):
        players = FuzzedPlayers(seed)
        replay = soccer.replay(players.kick_ball, players.move_keeper, seed, preset=preset)
        durations, call_times = np.diff(replay.time), [view[0] for view in players.views]
        assert (
            (durations >= 0).all()
            and np.isfinite(replay.time[-1])
            and call_times == sorted(call_times)
        )
        keeper_distances = np.hypot(np.diff(replay.keeper_x), np.diff(replay.keeper_y))
        assert (keeper_distances <= rules.keeper.speed * durations + tolerance).all()
        assert (
            abs(np.diff(replay.heading)) * rules.keeper.turn_time <= 180 * durations + tolerance
        ).all()
        ball_distances = np.hypot(np.diff(replay.ball_x), np.diff(replay.ball_y))
        is_shot = np.array(replay.time[:-1]) >= (replay.kick_time or 0) - tolerance
        is_shot &= replay.kick_time is not None
        limit = np.where(is_shot, 1.2 * rules.ball.speed, rules.shooter.dribble_speed)
        assert (ball_distances <= limit * durations + tolerance).all()


@pytest.mark.parametrize("seed", range(20))
def test_observations_are_independent_of_kick_until_reaction(seed):
    shooters = [
        lambda view: view.shoot(5),
        lambda view: view.shoot(-5),
        lambda view: view.dribble(70),
    ]
    histories = []
    for shooter in [*shooters, lambda view: view.dribble()]:
        players = FuzzedPlayers(seed)
        soccer.replay(shooter, players.move_keeper, seed, settings={"start.ball_x": (10, 25)})
        histories.append([view for view in players.views if view[0] < 0.2])
    assert histories[0] and all(history == histories[0] for history in histories)


def test_negative_timeout_equals_zero_timeout():
    def intercept_with_timeout(view, min_timeout=-9.0):
        x, y = intercept(view)
        return x, y, max(min_timeout, view.flight_time(x - view.ball.x) - 0.6) if view.shot else 9.0

    first, second = (
        soccer.variant(intercept_with_timeout, min_timeout=min_timeout) for min_timeout in (-9, 0)
    )
    assert (
        soccer.evaluate("near", first, 5_000).outcomes
        == soccer.evaluate("near", second, 5_000).outcomes
    )
