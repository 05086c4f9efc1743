"""Tests of calling policies and mixtures within users' strategies, compiled and as Python."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import soccer
from soccer.players.registry import resolve_player

EPISODES = 2_000


def compute_band(view, width=2.0):
    return int(view.ball.x // width)


def compute_features(view):
    return view.ball.x, abs(view.ball.y), view.keeper.y


def wait_at_depth(view, depth=2.0):
    return view.pitch.half_length - depth, 0.1 * view.ball.y


OWN_ACTIONS = ["charge(gain=2)", soccer.variant(wait_at_depth, depth=6), "random"]
POLICIES = {
    "zones": ("shooter", "default", {}),
    "sees": ("shooter", "default", {"sees.offset": 3, "sees.direction": 4, "zones": "polar 6x5"}),
    "state": ("shooter", "default", {"state": soccer.variant(compute_band, width=3)}),
    "tiles": ("shooter", "tiles", {"shooter.dribble_angles": [-30, 0, 30]}),
    "own features": ("shooter", "tiles", {"learner.features": compute_features}),
    "keeper": ("keeper", "default", {}),
    "tiles keeper": ("keeper", "tiles", {}),
    "own actions": ("keeper", "default", {"keeper.actions": OWN_ACTIONS}),
}


def train_policy(kind, seed=0):
    """Return a policy that is trained so briefly that it has ties."""
    role, learner, settings = POLICIES[kind]
    against = "charge" if role == "shooter" else "near"
    return soccer.train(role, against, learner, 300, seed=seed, settings=settings).policy


def play_episodes(role, player, episodes=EPISODES, settings=None):
    players = (player, "charge") if role == "shooter" else ("random", player)
    return soccer.evaluate(*players, episodes, settings=settings)


def wrap_compiled(policy):
    return lambda view: policy(view)


def wrap_in_python(policy):
    return lambda view: {"key": policy}["key"](view)


def assert_same_outcomes(policy, capsys, settings=None):
    expected = play_episodes(policy.role, policy, settings=settings).outcomes
    for wrap in (wrap_compiled, wrap_in_python):
        assert play_episodes(policy.role, wrap(policy), settings=settings).outcomes == expected
        notes = capsys.readouterr().err
        assert ("runs as Python" in notes) == (wrap is wrap_in_python) and "outside" not in notes


@pytest.mark.parametrize("kind", POLICIES)
def test_call_gives_the_policys_own_outcomes(kind, capsys):
    assert_same_outcomes(train_policy(kind), capsys)


def test_keeper_holds_sampled_action_beyond_dribble_time(capsys):
    policy = train_policy("keeper").model_copy(update={"temperature": 0.3})
    settings = {"keeper.sensor_delay": 0.4, "keeper.sensor_noise": 1, "keeper.look_interval": 0.1}
    assert_same_outcomes(policy, capsys, settings)


def test_table_too_large_to_embed_stays_compiled(capsys):
    settings = {"zones": "100x100", "sees.offset": 5}
    policy = soccer.train("shooter", "charge", episodes=1, settings=settings).policy
    q_values = np.random.default_rng(0).random(policy.q_values.shape)
    assert q_values.nbytes > 10**6  # numba's limit for a constant in machine code.
    assert_same_outcomes(policy.replace_tables(q_values, policy.visits), capsys)


def test_mixture_keeps_one_player_for_an_episode(capsys):
    def shoot_wide(view):
        return view.shoot(13.0) if view.time == 0 else view.shoot(0.0)

    def dribble_forever(view):
        return view.dribble()

    mixture = resolve_player(soccer.mix({shoot_wide: 1, dribble_forever: 3}), "shooter")
    settings = {"shooter.kick_noise": 0}
    result = soccer.evaluate(wrap_compiled(mixture), "absent", EPISODES, settings=settings)
    assert result.outcomes["miss"] + result.outcomes["no_shot"] == EPISODES
    assert abs(result.outcomes["miss"] / EPISODES - 0.25) < 4 * (0.25 * 0.75 / EPISODES) ** 0.5
    assert "runs as Python" not in capsys.readouterr().err


def test_two_policies_combine_with_rules(capsys):
    first, second = train_policy("keeper"), train_policy("tiles keeper")

    def combine(view, distance=30.0, policy=second):
        if view.time == 0:
            return view.keeper
        x, y = first(view) if view.ball.x < distance else policy(view)
        return x, 0.9 * y

    compiled = play_episodes("keeper", combine)
    assert "runs as Python" not in capsys.readouterr().err
    assert compiled.outcomes == play_episodes("keeper", wrap_in_python(combine)).outcomes


def test_rebinding_to_a_policy_of_the_same_name_takes_effect():
    def call_policy(view):
        return policy(view)

    for seed in range(2):
        policy = train_policy("zones", seed)
        expected = play_episodes("shooter", policy).outcomes
        assert play_episodes("shooter", call_policy).outcomes == expected


def test_stored_view_can_be_edited_after_its_episode():
    views = []
    soccer.evaluate("near", lambda view: views.append(view) or view.keeper, 1)
    policy = train_policy("keeper")
    q_values = np.zeros(policy.q_values.shape)
    q_values[0, 0] = q_values[-1, 1] = 1
    actions = tuple(resolve_player(f"guard(depth={depth})", "keeper") for depth in (0, 9, 5))
    policy = policy.replace_tables(q_values, policy.visits, actions=actions)
    assert policy(views[0]._replace(ball=(1, -33)))[0] > 52
    assert policy(views[0]._replace(ball=(46, 33)))[1] > 7


def test_invalid_view_and_state_are_reported():
    policy = train_policy("state")
    with pytest.raises(soccer.SoccerError, match="must be called with a strategy's view"):
        policy((1, 2))
    call_policy = wrap_in_python(lambda view: policy(view._replace(ball=(-9.0, 0.0))))
    with pytest.raises(soccer.StrategyError, match="a state must be an integer from 0"):
        play_episodes("shooter", call_policy)


SCRIPT = """
import soccer
from soccer.players.registry import resolve_player

POLICY = soccer.load_player("p.json")


def shooter(view):
    return POLICY(view)


if __name__ == "__main__":
    vary = {"shooter": ["p.json", "mine.py", soccer.variant(shooter, name="object")]}
    results = soccer.run(soccer.Experiment(keeper="charge", vary=vary, runs=2), out="out")
    soccer.save_player(resolve_player(shooter, "shooter"), "wrapped/player.json")
"""


@pytest.mark.usefixtures("working_directory")
def test_experiment_copies_the_policy_and_resumes_in_another_process():
    policy = train_policy("state")
    soccer.save_player(policy, "p.json")
    Path("mine.py").write_text(SCRIPT)
    for hash_seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        process = subprocess.run(
            [sys.executable, "mine.py"], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0 and "runs as Python" not in process.stderr, process.stderr
    assert [path.name for path in Path().glob("out*")] == ["out"]
    rates = pd.read_csv("out/runs.csv").groupby("run")["success_rate"]
    assert rates.size().tolist() == [3, 3] and rates.nunique().tolist() == [1, 1]
    Path("p.json").unlink()
    soccer.trust("wrapped/player.json")
    expected = play_episodes("shooter", policy).outcomes
    assert play_episodes("shooter", "wrapped/player.json").outcomes == expected
