"""Tests of Gymnasium's conventions for seeds, copies, autoreset modes and rendering."""

import importlib
import pickle
from functools import partial

import numpy as np
import pytest

import soccer

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("pettingzoo")
envs = importlib.import_module("soccer.envs")
check_env = importlib.import_module("gymnasium.utils.env_checker").check_env
AutoresetMode = gymnasium.vector.AutoresetMode

SHOOTER, TRAINING = "soccer/Shooter-v0", "soccer/Training-v0"
DRIBBLE, CENTRE = 0, 2
for_each_env_type = pytest.mark.parametrize(
    "make_env",
    [partial(gymnasium.make, SHOOTER), partial(gymnasium.make_vec, SHOOTER, 2), envs.parallel_env],
    ids=["single", "vector", "parallel"],
)
pytestmark = pytest.mark.filterwarnings("error")


def record_starts(env, seed=None):
    return [repr(env.reset(seed=None if index else seed)[0]) for index in range(3)]


@for_each_env_type
def test_copies_differ_only_if_unseeded(make_env):
    env = make_env(observation="continuous")

    def count_sequences():
        return len({tuple(record_starts(pickle.loads(pickle.dumps(env)))) for _ in range(3)})

    assert count_sequences() == 3
    env.np_random = np.random.default_rng(0)
    assert count_sequences() == 1


@for_each_env_type
@pytest.mark.parametrize("reads_seed_first", [False, True])
def test_np_random_seed_reproduces_unseeded_episodes(make_env, reads_seed_first):
    env = make_env(observation="continuous")
    earlier_seed = env.np_random_seed if reads_seed_first else None
    starts, seed = record_starts(env), env.np_random_seed
    assert earlier_seed in (None, seed)
    assert record_starts(env, seed) == starts != record_starts(env, seed + 2**64)
    env.reset(seed=np.int64(7))
    assert env.np_random_seed == 7


def test_vector_env_draws_entropy_for_seed_none():
    first, second = (
        gymnasium.make_vec(SHOOTER, 2, observation="continuous").reset(seed=[1, None])[0]
        for _ in range(2)
    )
    assert (first == second).all(axis=1).tolist() == [True, False]


@for_each_env_type
def test_render_without_mode_warns_and_returns_none(make_env):
    env = make_env()
    env.reset()
    with pytest.warns(UserWarning, match="render_mode"):
        assert env.render() is None


@for_each_env_type
def test_render_fps_is_decision_rate(make_env):
    fast, default = make_env(settings={"shooter.dribble_time": 0.125}), make_env()
    assert (fast.metadata["render_fps"], default.metadata["render_fps"]) == (8, 2)


@pytest.mark.parametrize("keywords", [{}, {"role": "keeper", "action": "continuous"}])
def test_training_env_passes_checker(keywords):
    check_env(gymnasium.make(TRAINING, **keywords).unwrapped)


def test_training_env_enforces_budget():
    env = gymnasium.make(TRAINING, episodes=1)
    env.reset()
    env.step(CENTRE)
    env.reset()
    with pytest.raises(soccer.SoccerError, match="budget of 1 "):
        env.step(CENTRE)


@pytest.mark.parametrize("max_steps", [None, 2])
@pytest.mark.parametrize("action", ["discrete", "continuous"])
@pytest.mark.parametrize("observation", ["zone", "continuous"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_autoreset_mode_matches_sync_vector_env(mode, observation, action, max_steps):
    keywords = {"observation": observation, "action": action, "max_episode_steps": max_steps}
    native = gymnasium.make_vec(SHOOTER, 3, autoreset_mode=mode, **keywords)
    reference = gymnasium.make_vec(SHOOTER, 3, "sync", {"autoreset_mode": mode}, **keywords)
    assert native.metadata == reference.metadata
    native.action_space.seed(0)
    np.testing.assert_equal(native.reset(seed=[3, 8, 5]), reference.reset(seed=[3, 8, 5]))
    truncation_count = 0
    for _ in range(100):
        actions = native.action_space.sample()
        (*actual, info), (*expected, expected_info) = native.step(actions), reference.step(actions)
        np.testing.assert_equal(actual, expected)
        mask, truncation_count = actual[2] | actual[3], truncation_count + actual[3].sum()
        if mode is AutoresetMode.SAME_STEP:
            assert info.keys() == expected_info.keys()
        if "final_obs" in expected_info:
            for key in ("final_obs", "_final_obs", "_final_info"):
                np.testing.assert_equal(list(info[key]), list(expected_info[key]))
            info, expected_info = info["final_info"], expected_info["final_info"]
        np.testing.assert_equal({key: info[key] for key in expected_info}, expected_info)
        if mode is AutoresetMode.DISABLED and mask.any():
            resets = (env.reset(options={"reset_mask": mask}) for env in (native, reference))
            np.testing.assert_equal(*resets)
    assert bool(truncation_count) == bool(max_steps)


@pytest.mark.parametrize(("max_steps", "index"), [(None, 1), (1, 0)])
def test_disabled_autoreset_rejects_step_after_episode_end(max_steps, index):
    env = gymnasium.make_vec(SHOOTER, 2, autoreset_mode="Disabled", max_episode_steps=max_steps)
    env.reset(options={"ball_x": 10})
    env.step([DRIBBLE, CENTRE])
    with pytest.raises(soccer.SoccerError, match=f"sub-environment {index} has ended.*reset_mask"):
        env.step([DRIBBLE, DRIBBLE])


def test_unknown_autoreset_mode_raises():
    with pytest.raises(soccer.SoccerError, match=r"autoreset_mode 'same_step'.*SameStep"):
        gymnasium.make_vec(SHOOTER, 2, autoreset_mode="same_step")
