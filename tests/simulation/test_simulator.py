"""The arguments that a simulator builds for functions that run as Python."""

import soccer
from soccer.engine.state import KEEPER
from soccer.engine.view import get_view
from soccer.jit.intrinsics import copy_fields
from soccer.simulation.evaluation import derive_test_key, run_episodes
from soccer.simulation.settings import resolve_settings
from soccer.simulation.simulator import Simulator


def test_python_view_equals_the_engine_view_field_by_field():
    pairs = []

    def keeper(view):
        records = simulator.context.rules, simulator.episode_state
        pairs.append((view, get_view(*map(copy_fields, records), KEEPER)))
        return 50.0, view.ball.y / 9

    settings = {"keeper.acceleration": 7}
    simulator = Simulator(resolve_settings("near", keeper, "robocup2d", settings))
    run_episodes(simulator, derive_test_key(0, 0), 3)
    assert pairs
    for actual, expected in pairs:
        assert len(actual) == len(soccer.View._fields) and actual[:-3] == expected[:-3]
