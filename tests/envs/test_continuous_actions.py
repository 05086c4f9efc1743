"""Tests of continuous actions, and of the players that `build_player` makes."""

import copy
import importlib
from collections import Counter

import numpy as np
import pytest

import soccer
from soccer.strategies.positioning import turn_and_block

gymnasium = pytest.importorskip("gymnasium")
pettingzoo_test = pytest.importorskip("pettingzoo.test")
envs = importlib.import_module("soccer.envs")
check_env = importlib.import_module("gymnasium.utils.env_checker").check_env

SHOOTER, KEEPER = "soccer/Shooter-v0", "soccer/Keeper-v0"
CONTINUOUS = {"observation": "continuous", "action": "continuous"}
SENSOR_ERRORS = {"shooter.sensor_noise": 1, "keeper.sensor_noise": 2, "keeper.sensor_delay": 0.2}
pytestmark = pytest.mark.filterwarnings("error")


def count_outcomes(env, predict, episode_count, seed=0):
    outcomes = Counter()
    for episode in range(episode_count):
        observation, info = env.reset(seed=None if episode else seed)
        while not info:
            observation, _, _, _, info = env.step(predict(observation))
        outcomes[info["outcome"]] += 1
    return outcomes


def convert_to_metres(features):
    """Return the ball's and the keeper's x and y on the `thesis` pitch."""
    return np.add(features[:4], [1, 0, 1, 0]) * [26.25, 34, 26.25, 34]


@pytest.mark.parametrize("observation", ["zone", "continuous"])
def test_checkers_pass_without_warnings(observation):
    keywords = {"observation": observation, "action": "continuous"}
    for env_id, size in ((SHOOTER, 4), (KEEPER, 2)):
        env = gymnasium.make(env_id, **keywords).unwrapped
        assert env.action_space == gymnasium.spaces.Box(-1, 1, (size,))
        check_env(env)
    pettingzoo_test.parallel_api_test(envs.parallel_env(**keywords))
    pettingzoo_test.parallel_seed_test(lambda: envs.parallel_env(**keywords))


@pytest.mark.parametrize(
    ("move", "expected_ball"),
    [
        ([0, 0, 0, 0], (23, 0)),  # 6 m/s for 0.5 s.
        ([-1, 1, 0.5, 1], (20, 3)),
        ([-1, 0, -0.5, 0], (20, -3)),
        ([-9, 0, 9, 9], (17, 0)),
        ([0, 0, 0, -0.5], (21.5, 0)),
        ([0, 0, 0, -9], (20, 0)),
    ],
)
def test_dribble_has_encoded_angle_and_length(move, expected_ball):
    env = gymnasium.make(SHOOTER, **CONTINUOUS)
    env.reset(options={"ball_x": 20, "ball_y": 0})
    assert convert_to_metres(env.step(move)[0])[:2] == pytest.approx(expected_ball, abs=1e-4)


def test_shot_crosses_goal_line_at_encoded_aim():
    settings = {"shooter.kick_noise": 0}
    env = gymnasium.make(SHOOTER, opponent="absent", settings=settings, **CONTINUOUS)
    env.reset(options={"ball_x": 40, "ball_y": -10})
    ball = convert_to_metres(env.step([0.01, 0.5, 1, -1])[0])[:2]
    assert ball == pytest.approx((52.5, 7.01 / 2), abs=1e-4)


@pytest.mark.parametrize(
    ("target", "expected_keeper"),
    [
        ([1, 0], (52.5, 0)),
        ([0, 0.5], (44.25, 10.08)),
        ([-1, -1], (36, -20.16)),
        ([-5, 5], (36, 20.16)),
    ],
)
def test_keeper_reaches_encoded_target(target, expected_keeper):
    env = envs.parallel_env(settings={"keeper.speed": 99, "keeper.turn_time": 0}, **CONTINUOUS)
    env.reset(options={"ball_x": 5, "ball_y": 0})
    env.step({"shooter": np.zeros(4), "keeper": target})
    assert convert_to_metres(env.state())[2:] == pytest.approx(expected_keeper, abs=1e-4)


def test_target_covers_pitch_if_keeper_leaves_area():
    settings = {"keeper.speed": 99, "keeper.acceleration": 0, "keeper.turn_time": 0}
    env = gymnasium.make(KEEPER, preset="ssl-a-penalty", settings=settings, **CONTINUOUS)
    env.reset()
    assert env.step([-0.5, 0.9])[0][2:4] == pytest.approx([-0.5, 0.9])


def test_keeper_blocks_detected_shot():
    def wait_and_block(view):
        return turn_and_block(view) if view.shot else (44.25, 0.0)

    outcomes = count_outcomes(gymnasium.make(KEEPER, **CONTINUOUS), lambda _: [0, 0], 300)
    assert outcomes == Counter(soccer.evaluate("near", wait_and_block, 300).outcomes)


def test_vector_env_applies_each_keepers_own_target():
    native, reference = (
        gymnasium.make_vec(KEEPER, 3, mode, **CONTINUOUS) for mode in (None, "sync")
    )
    for env in (native, reference):
        env.reset(seed=[1, 2, 3])
    for actions in np.random.default_rng(0).uniform(-1, 1, (60, 3, 2)):
        np.testing.assert_equal(native.step(actions)[:4], reference.step(actions)[:4])
        native = copy.deepcopy(native)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, np.nan], r"finite, but has nan at index .*1\] \(target y\)"),
        ([-np.inf, 0], r"finite, but has -inf at index .*0\] \(target x\)"),
        ([0, 0, 0], r"shape .*2,?\) \(target x, target y\), not shape"),
        ([[0, 0]], "shape"),
        ([0, [0]], "shape"),
        (["0", "0"], "numbers"),
        ([1j, 0], "numbers"),
        (0, "shape"),
        (None, "numbers"),
    ],
)
def test_invalid_action_raises_without_changing_state(action, message):
    for env, wrap_action in [
        (gymnasium.make(KEEPER, **CONTINUOUS).unwrapped, lambda value: value),
        (gymnasium.make_vec(KEEPER, 1, **CONTINUOUS), lambda value: [value]),
        (envs.parallel_env(**CONTINUOUS), lambda value: {"shooter": [0] * 4, "keeper": value}),
    ]:
        env.reset(seed=0)
        expected = env.step(wrap_action([0, 0]))
        env.reset(seed=0)
        with pytest.raises(soccer.SoccerError, match=message):
            env.step(wrap_action(action))
        np.testing.assert_equal(env.step(wrap_action([0, 0])), expected)


def test_invalid_keywords_raise():
    with pytest.raises(soccer.SoccerError, match="Did you mean 'continuous'"):
        gymnasium.make(SHOOTER, action="continous")
    with pytest.raises(soccer.SoccerError, match=r"shooter\.aims has no effect"):
        gymnasium.make(SHOOTER, action="continuous", settings={"shooter": {"aims": 9}})
    with pytest.raises(soccer.SoccerError, match=r"keeper\.actions has no effect"):
        envs.parallel_env(action="continuous", settings={"keeper.actions": "depths"})
    gymnasium.make(KEEPER, opponent="random", action="continuous", settings={"shooter.aims": 9})


def find_ring(view):
    return int(view.ball.x > 30) + int(view.ball.x > 40)


@pytest.mark.parametrize(
    ("observation", "settings"),
    [
        ("continuous", {"keeper.look_interval": 0.1}),
        ("continuous", {"start.ball_x": (-9, 40), "keeper.leaves_area": True, **SENSOR_ERRORS}),
        ("zone", {"sees.offset": 2, "sees.distance": 3, **SENSOR_ERRORS}),
        ("zone", {"zones": "polar 4x3", "sees.direction": 4}),
        ("zone", {"state": find_ring}),
    ],
)
@pytest.mark.parametrize("action", ["discrete", "continuous"])
@pytest.mark.parametrize("role", ["shooter", "keeper"])
def test_saved_player_reproduces_env(role, action, observation, settings, tmp_path):
    keywords = {"observation": observation, "action": action, "settings": settings}
    env = gymnasium.make(f"soccer/{role.title()}-v0", opponent="random", **keywords)
    size = len(env.unwrapped.action_names)

    def predict(value):
        scores = np.sin(np.arange(1, size + 1) * (1 + 5 * np.sum(value, dtype=float)))
        return scores if action == "continuous" else scores.argmax()

    player = envs.build_player(predict, env, name="my network")
    soccer.save_player(player, tmp_path / "player.json")
    expected = count_outcomes(env, predict, 200)
    for spec in (player, tmp_path / "player.json"):
        players = {"shooter": "random", "keeper": "random", role: spec}
        evaluation = soccer.evaluate(**players, episodes=200, preset=player.parameters)
        assert Counter(evaluation.outcomes) == expected


def test_players_of_both_sides_are_called_once_per_decision():
    env, observations = envs.parallel_env(**CONTINUOUS), {"shooter": [], "keeper": []}

    def build_recorder(role, predict):
        return envs.build_player(lambda x: observations[role].append(x) or predict(x), env, role)

    shooter = build_recorder("shooter", lambda x: [x[0] - 0.3, 0.9, 0.05, -0.3])
    keeper = build_recorder("keeper", lambda x: [0.9, x[1] / 10])
    decisions = soccer.replay(shooter, keeper, settings={"start.ball_x": 20}).decisions
    assert len(decisions) == len(observations["keeper"]) > 3
    np.testing.assert_equal(observations["shooter"], observations["keeper"])
    assert [decision.shooter for decision in decisions[-2:]] == ["dribble", "shoot"]
    assert {decision.keeper for decision in decisions} == {"depth 0 to 4.12 m"}


@pytest.mark.parametrize(
    ("action", "values"), [("discrete", (0, 2)), ("continuous", ([0.9, 0], [0.9, 1]))]
)
def test_strategy_combines_two_keepers(action, values):
    env = gymnasium.make(KEEPER, observation="continuous", action=action)
    first, second = (envs.build_player(lambda _, value=value: value, env) for value in values)

    def follow_first(view):
        return (second(view), first(view), second(view))[1]

    settings = {"keeper.look_interval": 0.1}
    actual, expected = (
        soccer.evaluate("near", keeper, 100, preset="thesis", settings=settings).outcomes
        for keeper in (follow_first, first)
    )
    assert actual == expected


def test_build_player_rejects_invalid_arguments():
    env = gymnasium.make(KEEPER, **CONTINUOUS)
    for arguments, message in [
        ((abs, envs.parallel_env()), "role must be 'shooter' or 'keeper', not None"),
        ((abs, env, "shooter"), "role must be 'keeper', not 'shooter'"),
        ((abs, gymnasium.make("CartPole-v1")), "env must be an environment of soccer.envs"),
        ((3, env), "predict must be a function"),
        ((lambda _: 7, gymnasium.make(KEEPER)), "action from 0 to 2, not 7"),
    ]:
        with pytest.raises(soccer.SoccerError, match=message):
            envs.build_player(*arguments)
    with pytest.raises(soccer.StrategyError, match="must be finite"):
        soccer.evaluate("near", envs.build_player(lambda _: [np.nan, 0], env), 1)
