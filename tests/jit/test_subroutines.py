"""The engine is compiled once for all kernels, without the features that a setup does not use."""

import json

import numpy as np
import pytest
from test_decorators import run_python

import soccer
from soccer.engine import state
from soccer.simulation.evaluation import derive_test_key, resolve_fixed_setup, run_episodes
from soccer.simulation.simulator import Simulator

FIRST_USE_SCRIPT = """
import json, gymnasium, soccer, soccer.envs
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    soccer.evaluate("near", "sway", 100)
    soccer.train("shooter", "sway", "textbook", 100)
    env = gymnasium.make("soccer/Shooter-v0")
    env.reset(seed=0)
    env.step(0)
starts = [item for _, item in compilations.buffer if item.is_start]
print(json.dumps([item.data["dispatcher"].py_func.__name__ for item in starts]))
"""
# A value of each setting with which the opponents below play differently.
OPTIONAL_SETTINGS = [
    {"start.keeper_delay": 0.5},
    {"shooter.turn_loss": 0.5},
    {"shooter.keeps_out": True},
    {"shooter.forward_only": True},
    {"keeper.blind_time": 0.5},
    {"keeper.catch_interval": 0.1},
    {"keeper.acceleration": 4},
    {"keeper.look_interval": 0.1},
    {"keeper.reverses": True},
    {"keeper.kick_radius": 0.3, "keeper.catch_interval": 0.1, "keeper.leaves_area": True},
    {"keeper.sensor_noise": 1},
    {"keeper.sensor_noise_per_metre": 0.1},
    {"keeper.sensor_delay": 0.2},
    {"shooter.sensor_noise": 5},
    {"shooter.sensor_delay": 0.7},
]


def test_first_use_compiles_engine_once_and_without_unused_features(tmp_path):
    names = json.loads(run_python(tmp_path, "-c", FIRST_USE_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)))
    for name in ("reset_episode", "step_episode", "observe_state", "move_keeper"):
        assert names.count(name) == 1
    unused_names = {"_move_with_inertia", "_update_keeper_percept", "record_frame", "find_tiles"}
    assert unused_names.isdisjoint(names)


def dribble_randomly(view):
    if view.ball.x > 38 or view.time > 3:
        return view.shoot(0.0, view.pitch.post)
    return view.dribble(220 * view.random() - 110)


def count_outcomes(settings, variant=None):
    simulator = Simulator(resolve_fixed_setup(dribble_randomly, "charge", None, settings))
    if variant is not None:
        simulator.context.rules["variant"] = variant
    return run_episodes(simulator, derive_test_key(0, 0), 2_000).counts


@pytest.mark.parametrize("settings", OPTIONAL_SETTINGS, ids=str)
def test_selected_variant_equals_variant_with_every_feature(settings):
    actual = count_outcomes(settings)
    assert np.array_equal(actual, count_outcomes(settings, variant=0))
    assert not np.array_equal(actual, count_outcomes({}))


def test_default_rules_exclude_every_optional_feature():
    simulator = Simulator(resolve_fixed_setup("near", "sway", None, None))
    assert simulator.context.rules["variant"] == state.ALL_FEATURES


def test_recording_does_not_change_outcome():
    outcomes = [soccer.replay("near", "charge", episode).outcome for episode in range(30)]
    expected = soccer.evaluate("near", "charge", 30).outcomes
    assert {name: outcomes.count(name) for name in expected} == expected
