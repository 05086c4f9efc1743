"""Tests that each agent observes its own side's view, within its observation space."""

import copy
import importlib

import numpy as np
import pytest

import soccer

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("pettingzoo")
envs = importlib.import_module("soccer.envs")

START = {"ball_x": 20, "ball_y": 0, "keeper_x": 45, "keeper_y": 0}
DRIBBLE_AND_SWAY = {"shooter": 0, "keeper": 0}
METRES_PER_UNIT = np.array([26.25, 34, 26.25, 34])  # Of the ball's and the keeper's x and y.


@pytest.mark.parametrize(
    ("role", "expected_stds"), [("shooter", [2, 2, 2, 2]), ("keeper", [2, 2, 0, 0])]
)
def test_only_the_noisy_agent_deviates_from_true_state(role, expected_stds):
    settings, errors = {f"{role}.sensor_noise": 2}, []
    env = envs.parallel_env(observation="continuous", settings=settings)
    single = gymnasium.make(
        f"soccer/{role.title()}-v0", observation="continuous", settings=settings
    )
    for seed in range(count := 400):
        observations = env.reset(seed=seed, options=START)[0]
        observation = observations.pop(role)
        np.testing.assert_equal(observation, single.reset(seed=seed, options=START)[0])
        np.testing.assert_equal(*observations.values(), env.state())
        errors.append((observation - env.state())[:4] * METRES_PER_UNIT)
    # Four standard errors of a sample standard deviation.
    assert np.std(errors, axis=0) == pytest.approx(expected_stds, rel=4 / (2 * count) ** 0.5)


def test_delay_applies_to_one_agents_zone():
    env = envs.parallel_env(settings={"zones": "35x1", "keeper.sensor_delay": 0.5})
    env.reset(options=START)
    # The ball moves from 20 m to 23 m, and a zone is 1.5 m long.
    assert env.step(DRIBBLE_AND_SWAY)[0] == {"shooter": 15, "keeper": 13}


def test_state_and_frame_ignore_sensor_error():
    results = []
    for settings in ({}, {"shooter.sensor_noise": 5, "keeper.sensor_delay": 1}):
        env = envs.parallel_env(settings=settings, render_mode="rgb_array", action="continuous")
        env.reset(seed=0, options=START)
        env.step({"shooter": [0, 0, 0.2, 0], "keeper": [0, 1]})
        results.append((env.state(), env.render()))
    np.testing.assert_equal(*results)


def test_np_random_setter_reseeds_sensor_noise():
    env = gymnasium.make(
        "soccer/Shooter-v0", observation="continuous", settings={"shooter.sensor_noise": 1}
    )
    env.reset(seed=0, options=START)

    def observe_dribble(seed):
        clone = copy.deepcopy(env)
        clone.np_random = np.random.default_rng(seed)
        return clone.step(0)[0][0]

    assert observe_dribble(0) == observe_dribble(0) != observe_dribble(1)


@pytest.mark.parametrize(
    "preset", ["thesis", "robocup2d-penalty", "ssl-a-penalty", "ssl-b-penalty"]
)
@pytest.mark.parametrize("observation", ["zone", "continuous"])
@pytest.mark.parametrize("role", ["shooter", "keeper"])
def test_noisy_observations_stay_in_space(role, observation, preset):
    settings = {f"{role}.sensor_noise": 30, f"{role}.sensor_delay": 0.1, "sees.offset": 3}
    keywords = {"preset": preset, "settings": settings, "observation": observation}
    env = gymnasium.make_vec(f"soccer/{role.title()}-v0", 100, action="continuous", **keywords)
    env.action_space.seed(0)
    assert env.reset(seed=0)[0] in env.observation_space
    for _ in range(30):
        assert env.step(env.action_space.sample())[0] in env.observation_space


def test_observation_resolves_positions_behind_halfway_line():
    env = gymnasium.make("soccer/Shooter-v0", preset="ssl-a-penalty", observation="continuous")
    # The ball is at x = -2 m and the keeper at 6 m, on a pitch from -6 m to 6 m.
    assert env.reset()[0][[0, 2]] == pytest.approx([-1 / 3, 1])
    assert env.reset(options={"ball_x": 3})[0][0] == pytest.approx(0.5)


def test_reset_option_cannot_extend_pitch():
    with pytest.raises(soccer.SoccerError, match=r"ball_x=-5 is behind.*start\.ball_x"):
        gymnasium.make("soccer/Shooter-v0").reset(options={"ball_x": -5})


def test_frame_shows_ball_behind_halfway_line():
    env = gymnasium.make("soccer/Shooter-v0", preset="ssl-a-penalty", render_mode="rgb_array")
    frames = []
    for ball_x in (-2, -4):
        env.reset(seed=0, options={"ball_x": ball_x})
        frames.append(env.render())
    assert not np.array_equal(*frames)
