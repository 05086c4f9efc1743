"""The targets that a keeper selects for given positions of the ball, without playing."""

import math
from typing import Any

import numpy as np

from soccer.engine.actions import call_function, resolve_player
from soccer.engine.episode import place_bodies, reset_episode
from soccer.engine.motion import clamp_target
from soccer.engine.state import KEEPER, unpack_context
from soccer.jit.decorators import kernel
from soccer.players.models import Player
from soccer.simulation.policy_map import resolve_keeper_pose
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator


def compute_targets(
    setup: Setup, balls: np.ndarray, position: Any = None
) -> tuple[np.ndarray, list[Player], tuple[float, ...]]:
    """Return the target (x, y) and the strategy for each row of `balls`, and the keeper's pose.

    `position` is (x, y) or (x, y, heading). The default is mid-goal, facing the field.
    """
    pitch = setup.parameters.pitch
    pose = resolve_keeper_pose(pitch, position, "position")
    simulator, targets, nodes = Simulator(setup), np.zeros(balls.shape), np.zeros(len(balls), int)
    simulator.disable_sensor_error()
    with simulator.activate_run(0):
        _query_keeper(simulator.address, balls, pose, targets, nodes)
    return targets, [simulator.players[node] for node in nodes], pose


@kernel
def _query_keeper(address: int, balls: Any, pose: Any, targets: Any, nodes: Any) -> None:
    """Fill in the target and the leaf node of the keeper's second decision, for each ball."""
    context, episode_states = unpack_context(address)
    state, pose_in_radians = episode_states[0], (pose[0], pose[1], math.radians(pose[2]))
    for index in range(len(balls)):
        reset_episode(context.rules, state, np.uint64(0), index)
        place_bodies(context.rules, state, (balls[index, 0], balls[index, 1]), pose_in_radians)
        # At time 0, a strategy may only initialize its memory, or wait as `goalie` does.
        for decision in range(2):
            state.time = decision * context.rules.shooter.dribble_time
            nodes[index] = resolve_player(context, state, KEEPER, KEEPER)
            x, y, _ = call_function(context, state, nodes[index])
            targets[index, 0], targets[index, 1] = clamp_target(context.rules, state, (x, y))
