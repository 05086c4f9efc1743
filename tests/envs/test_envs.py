"""Tests of the Gymnasium and PettingZoo environments."""

import copy
import importlib
import pickle
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

import soccer

gymnasium = pytest.importorskip("gymnasium")
pettingzoo_test = pytest.importorskip("pettingzoo.test")
envs = importlib.import_module("soccer.envs")
check_env = importlib.import_module("gymnasium.utils.env_checker").check_env
parallel_to_aec = importlib.import_module("pettingzoo.utils").parallel_to_aec

SHOOTER, KEEPER = "soccer/Shooter-v0", "soccer/Keeper-v0"
DRIBBLE, LEFT, CENTRE = 0, 1, 2
FAR_START = {"ball_x": 0, "ball_y": 0}
pytestmark = pytest.mark.filterwarnings("error")


def run_episodes(env, action, episode_count, seed):
    """Return the outcome counts and the total reward of a constant `action`."""
    outcomes, total_reward = Counter(), 0
    for episode in range(episode_count):
        env.reset(seed=None if episode else seed)
        terminated = False
        while not terminated:
            observation, reward, terminated, truncated, info = env.step(action)
            assert observation in env.observation_space and not truncated
            total_reward += reward
        outcomes[info["outcome"]] += 1
    return outcomes, total_reward


@pytest.mark.parametrize("observation", ["zone", "continuous"])
@pytest.mark.parametrize("env_id", [SHOOTER, KEEPER])
def test_gymnasium_env_checker_passes_without_warnings(env_id, observation):
    check_env(gymnasium.make(env_id, observation=observation).unwrapped)


@pytest.mark.parametrize("observation", ["zone", "continuous"])
def test_pettingzoo_parallel_api_passes_without_warnings(observation):
    pettingzoo_test.parallel_api_test(envs.parallel_env(observation=observation))
    pettingzoo_test.parallel_seed_test(lambda: envs.parallel_env(observation=observation))


@pytest.mark.parametrize("observation", ["zone", "continuous"])
def test_pettingzoo_aec_api_passes(observation):
    env = envs.parallel_env(observation=observation)
    # Only style warnings are expected: agent names, unequal action spaces and scalar observations.
    with pytest.warns(UserWarning, match="We recommend|different action space|not a NumPy"):
        pettingzoo_test.api_test(parallel_to_aec(env))
    pettingzoo_test.state_test(parallel_to_aec(env), env)


def test_parallel_state_equals_continuous_observation():
    discrete, continuous = envs.parallel_env(), envs.parallel_env(observation="continuous")
    with pytest.raises(soccer.SoccerError, match="reset"):
        discrete.state()
    for env in (discrete, continuous):
        env.reset(seed=0, options=FAR_START)
        observation = env.step({"shooter": DRIBBLE, "keeper": 0})[0]["keeper"]
    assert discrete.state().tolist() == continuous.state().tolist() == observation.tolist()


@pytest.mark.parametrize("preset", ["thesis", "vsss"])
@pytest.mark.parametrize(
    ("env_id", "opponent", "action", "players"),
    [
        (SHOOTER, "random", LEFT, ("left", "random")),
        (SHOOTER, "charge", DRIBBLE, ("dribble", "charge")),
        (KEEPER, "random", 2, ("random", "charge")),
    ],
)
def test_single_env_reproduces_evaluate(env_id, opponent, action, players, preset):
    env = gymnasium.make(env_id, opponent=opponent, preset=preset, observation="continuous")
    outcomes, total_reward = run_episodes(env, action, 300, seed=4)
    assert outcomes == Counter(soccer.evaluate(*players, 300, seed=4, preset=preset).outcomes)
    assert total_reward == (2 * outcomes["goal"] - 300) * (1 if env_id == SHOOTER else -1)


def test_reward_settings_apply_and_time_limit_terminates_episode():
    settings = {"rewards": {"success": 5, "failure": -3, "step": -0.25}, "time_limit": 1.5}
    env = envs.parallel_env(settings=settings)
    env.reset(options=FAR_START)
    steps = [env.step({"shooter": DRIBBLE, "keeper": 0}) for _ in range(3)]
    assert [tuple(step[1].values()) for step in steps] == [(-0.25, -0.25)] * 2 + [(-3, 5)]
    assert steps[-1][4]["keeper"] == {"outcome": "no_shot"}
    assert steps[-1][2] == {"shooter": True, "keeper": True}


def test_parallel_env_reproduces_evaluate():
    env, outcomes = envs.parallel_env(), Counter()
    for episode in range(300):
        env.reset(seed=None if episode else 1)
        outcomes[env.step({"shooter": LEFT, "keeper": 1})[4]["shooter"]["outcome"]] += 1
    assert outcomes == Counter(soccer.evaluate("left", "intercept", 300, seed=1).outcomes)


def test_reset_options_set_initial_state_of_one_episode():
    start = {"ball_x": 42, "ball_y": 17, "keeper_x": 52.5, "keeper_y": -3.4, "keeper_heading": 180}
    env = gymnasium.make(SHOOTER, observation="continuous")
    assert env.reset(seed=0, options=start)[0] == pytest.approx([0.6, 0.5, 1, -0.1, -1, 0, -1])
    assert env.step(DRIBBLE)[0][-1] == pytest.approx(2 * 0.5 / 30 - 1)
    assert env.reset()[0][0] != pytest.approx(0.6)
    for env_id in (SHOOTER, KEEPER):
        discrete = gymnasium.make(env_id, settings={"zones": "5x3", "sees.offset": 2})
        assert discrete.observation_space.n == 30
        assert discrete.reset(options=start | {"ball_x": (43, 50)})[0] == (4 * 3 + 2) * 2


def test_unseeded_envs_differ():
    first, second = (gymnasium.make(SHOOTER, observation="continuous").reset()[0] for _ in "12")
    assert not np.array_equal(first, second)


def test_user_keeper_action_reports_its_exception_and_requires_reset():
    def index_out_of_range(view):
        return 52, view.memory[int(20 * view.time)]

    env = gymnasium.make(
        KEEPER, settings={"keeper.actions": ["sway", index_out_of_range]}
    ).unwrapped
    assert env.action_names == ("sway", "index_out_of_range")
    env.reset(options=FAR_START)
    env.step(0)
    with pytest.raises(
        soccer.StrategyError,
        match=r"test_envs\.py, line \d+: index_out_of_range failed: IndexError",
    ):
        env.step(1)
    with pytest.raises(soccer.SoccerError, match="reset"):
        env.step(0)


@pytest.mark.parametrize(
    ("env_id", "action", "players"),
    [(SHOOTER, LEFT, ("left", "sway")), (KEEPER, 1, ("near", "intercept"))],
)
def test_vector_env_reproduces_evaluate(env_id, action, players):
    env = gymnasium.make_vec(env_id, 50, observation="continuous")
    assert env.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.NEXT_STEP
    env.reset(seed=2)
    outcomes, was_terminated = [[] for _ in range(50)], np.zeros(50, bool)
    while min(map(len, outcomes)) < 6:
        observations, rewards, terminated, truncated, info = env.step(np.full(50, action))
        assert observations in env.observation_space and not truncated.any()
        # The step after a terminal state only starts the next episode, at time zero.
        assert np.all(observations[was_terminated, -1] == -1)
        assert not terminated[was_terminated].any() and np.array_equal(rewards != 0, terminated)
        for index in np.flatnonzero(info["_outcome"]):
            outcomes[index].append(info["outcome"][index])
        was_terminated = terminated
    counts = Counter(outcome for sequence in outcomes for outcome in sequence[:6])
    assert counts == Counter(soccer.evaluate(*players, 300, seed=2).outcomes)


@pytest.mark.parametrize("max_steps", [None, -1, 1, 3])
def test_vector_env_matches_sync_vector_env(max_steps):
    keywords = {"opponent": "random", "observation": "continuous", "max_episode_steps": max_steps}
    native, reference = (
        gymnasium.make_vec(SHOOTER, 3, mode, **keywords) for mode in (None, "sync")
    )
    assert not isinstance(native, type(reference))
    resets = {
        0: {"seed": [3, 8, 3], "options": FAR_START},
        50: {"options": {"reset_mask": np.array([True, False, True])}},
        99: {
            "seed": [1, 2, None],
            "options": FAR_START | {"reset_mask": np.array([False, True, True])},
        },
        150: {"seed": [None, 5, None]},
    }
    action_batches = np.random.default_rng(0).choice(4, (200, 3), p=[0.7, 0.1, 0.1, 0.1])
    for index, actions in enumerate(action_batches):
        if reset := resets.get(index):
            np.testing.assert_equal(native.reset(**reset), reference.reset(**copy.deepcopy(reset)))
        (*actual, actual_info), (*expected, expected_info) = (
            native.step(actions),
            reference.step(actions),
        )
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(actual_array, expected_array, strict=True)
        np.testing.assert_equal(actual_info["outcome"], expected_info.get("outcome", [None] * 3))


def test_reset_mask_preserves_episode_stride():
    single = gymnasium.make(SHOOTER, observation="continuous")
    starts = np.array([single.reset(seed=None if index else 6)[0] for index in range(6)])
    env = gymnasium.make_vec(SHOOTER, 3, observation="continuous")
    env.reset(seed=6)
    second = {"reset_mask": np.array([False, True, False])}
    np.testing.assert_equal(env.reset(options=second)[0], starts[[0, 4, 2]])
    np.testing.assert_equal(env.reset(seed=6, options=second)[0], starts[:3])


@pytest.mark.parametrize(
    ("make_env", "action"),
    [
        (partial(gymnasium.make, SHOOTER), CENTRE),
        (partial(gymnasium.make_vec, SHOOTER, 2), [CENTRE] * 2),
        (envs.parallel_env, {"shooter": CENTRE, "keeper": 0}),
    ],
)
def test_np_random_setter_reseeds_current_and_next_episode(make_env, action):
    env = make_env(observation="continuous")
    env.reset(seed=1, options={"ball_x": 45, "ball_y": 0})

    def sample_rollout(seed):
        clone = copy.deepcopy(env)
        clone.np_random = generator = np.random.default_rng(seed)
        assert clone.np_random is generator
        return repr(clone.step(action)[0]), repr(clone.reset()[0])

    assert sample_rollout(0) == sample_rollout(0)
    assert all(
        first != second for first, second in zip(sample_rollout(0), sample_rollout(1), strict=True)
    )


def test_vector_step_applies_actions_by_index_and_returns_copies():
    env = gymnasium.make_vec(SHOOTER, 3)
    env.reset(seed=0, options=FAR_START)
    first = env.step([DRIBBLE, CENTRE, DRIBBLE])
    snapshot = copy.deepcopy(first)
    assert first[2].tolist() == [False, True, False]
    assert env.step([LEFT, LEFT, DRIBBLE])[2].tolist() == [True, False, False]
    np.testing.assert_equal(first, snapshot)


@pytest.mark.parametrize("action", [-1, 4, 10**30, 1.0, "left", None, [1, 2]])
def test_invalid_action_raises_without_changing_state(action):
    single, vector = gymnasium.make(SHOOTER).unwrapped, gymnasium.make_vec(SHOOTER, 1)
    parallel = envs.parallel_env()
    for env, wrap_action in [
        (single, lambda value: value),
        (vector, lambda value: [value]),
        (parallel, lambda value: {"shooter": value, "keeper": 0}),
    ]:
        env.reset(seed=0)
        expected = env.step(wrap_action(LEFT))
        env.reset(seed=0)
        with pytest.raises(soccer.SoccerError, match="must be"):
            env.step(wrap_action(action))
        np.testing.assert_equal(env.step(wrap_action(LEFT)), expected)


def test_step_requires_episode_in_progress():
    joint_action = {"shooter": LEFT, "keeper": 0}
    for env, action in [
        (gymnasium.make(SHOOTER).unwrapped, LEFT),
        (envs.parallel_env(), joint_action),
    ]:
        for _ in ("before the first reset", "after termination"):
            with pytest.raises(soccer.SoccerError, match="reset"):
                env.step(action)
            env.reset()
            env.step(action)
    with pytest.raises(soccer.SoccerError, match="reset"):
        gymnasium.make_vec(SHOOTER, 1).step([LEFT])
    env.reset()
    with pytest.raises(soccer.SoccerError, match="actions must be a dict with the keys"):
        env.step({"shooter": LEFT})


@pytest.mark.parametrize(
    ("keywords", "reset_keywords", "message"),
    [
        ({"opponent": "swey"}, {}, "Did you mean 'sway'"),
        ({"opponent": "learned"}, {}, "parallel_env"),
        ({"observation": "zones"}, {}, "Did you mean 'zone'"),
        ({"render_mode": "human"}, {}, "rgb_array"),
        ({"num_envs": 0}, {}, "num_envs"),
        ({"num_envs": 10**9}, {}, "num_envs"),
        ({}, {"options": {"ball_x": 60}}, "outside the pitch"),
        ({}, {"options": {"ball_x": np.nan}}, "ball_x"),
        ({}, {"options": {"bal_x": 6}}, "ball_x"),
        ({}, {"options": [40, 0]}, "options"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"seed": [-1]}, "seed"),
        ({}, {"seed": [1, 2]}, "have length 1, not 2"),
        ({}, {"options": {"reset_mask": [1]}}, "booleans"),
        ({}, {"options": {"reset_mask": [True]}}, "earlier reset"),
        ({"max_episode_steps": 0}, {}, "max_episode_steps"),
    ],
)
def test_invalid_argument_raises_specific_error(keywords, reset_keywords, message):
    with pytest.raises(soccer.SoccerError, match=message):
        gymnasium.make_vec(SHOOTER, **keywords).reset(**reset_keywords)


def test_render_shows_ball_position():
    env = gymnasium.make_vec(SHOOTER, 2, render_mode="rgb_array")

    def render_frame(ball_y):
        env.reset(seed=0, options={"ball_x": 10, "ball_y": ball_y})
        return env.render()[1]

    middle, left, right = render_frame(0), render_frame(20), render_frame(-20)
    assert (middle.dtype, middle.shape[2]) == (np.uint8, 3)
    left_row, right_row = (np.nonzero(frame != middle)[0].mean() for frame in (left, right))
    assert left_row < right_row - 50


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_continues_from_same_state(copy_env):
    env = gymnasium.make(SHOOTER, observation="continuous", render_mode="rgb_array").unwrapped
    env.reset(options=FAR_START)
    env.step(DRIBBLE)
    frame, clone = env.render(), copy_env(env)
    assert np.array_equal(clone.render(), frame)
    np.testing.assert_equal(clone.step(LEFT), env.step(LEFT))


def test_import_error_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "soccer.envs")
    with pytest.raises(ImportError, match=r"clone .* .\.\[gym\]"):
        importlib.import_module("soccer.envs")
