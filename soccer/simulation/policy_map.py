"""Maps of a policy's state and action over all positions of the ball."""

import math
from itertools import groupby
from typing import Any

import numpy as np

from soccer.engine.actions import find_unique_argmax, observe_state
from soccer.engine.episode import place_bodies, reset_episode
from soccer.engine.state import TILES, unpack_context
from soccer.errors import SoccerError, StrategyError
from soccer.jit.decorators import kernel
from soccer.players.models import ROLES, Policy
from soccer.players.registry import LEARNED
from soccer.rules.parameters import Parameters, Pitch
from soccer.simulation.settings import resolve_settings
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.user_code.runtime import CallTimeout

# Points along x and along y: half a metre apart on a full-size pitch.
MAP_SHAPE = (105, 136)
# In place of a state or an action. Tied actions give -1, as in `find_unique_argmax`.
UNKNOWN = -2
# Of a map's points. A state function that remembers its last calls may differ at a few.
MAX_CHANGED_FRACTION = 0.25


def map_policy(policy: Policy, keeper: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the state and the action of `policy` for each ball position, indexed by x and y.

    `keeper` is as for `resolve_keeper_pose`. Without it, any stored map is used.
    """
    if policy.sketch and keeper is None:
        counts, *columns = np.array(policy.sketch).T
        states, actions = (np.repeat(column, counts).reshape(MAP_SHAPE) for column in columns)
        return states, actions
    return _compute_map(policy, keeper)


def resolve_keeper_pose(pitch: Pitch, pose: Any, name: str = "keeper") -> tuple[float, ...]:
    """Return (x, y, heading) for the argument `name`. The default is mid-goal, facing the field."""
    default = pitch.half_length, 0.0, 180.0
    if pose is None:
        return default
    is_numeric = np.asarray(pose).dtype.kind in "if"
    if not (is_numeric and np.shape(pose) in ((2,), (3,)) and np.isfinite(pose).all()):
        raise SoccerError(f"{name} must be (x, y) or (x, y, heading), not {pose!r}.")
    return *map(float, pose), *default[len(pose) :]


def map_states(state: Any, rules: Parameters) -> tuple[np.ndarray, int]:
    """Return the map of state indices and the state count of `state`, a function or a policy."""
    policy = state
    if not isinstance(state, Policy):
        policy = resolve_settings(LEARNED, "still", rules, {"state": state}).learning_policy
    states = map_policy(policy)[0]
    if states.max() < 0:
        raise SoccerError(f"The state function of {policy.name} fails at every ball position.")
    return states, max(states.max() + 1, len(policy.q_values))


def attach_policy_map(policy: Policy) -> Policy:
    """Return `policy` with its map in `sketch`, if computing the map runs user code."""
    if not (policy.state and policy.state.source):
        return policy
    points = zip(*(array.ravel().tolist() for array in _compute_map(policy)), strict=True)
    run_lengths = tuple((len(list(group)), *point) for point, group in groupby(points))
    return policy.model_copy(update={"sketch": run_lengths})


def verify_states(setup: Setup) -> Setup:
    """Return `setup`, or raise `SoccerError` if a stored policy's `state` has changed."""
    nodes = (*setup.shooter.walk_tree(), *setup.keeper.walk_tree())
    for policy in (node for node in nodes if isinstance(node, Policy) and node.sketch):
        if policy.state and (source := policy.state.source) and source.is_stored:
            stored, current = map_policy(policy)[0], _compute_map(policy)[0]
            if ((stored != current) & (current >= 0)).mean() > MAX_CHANGED_FRACTION:
                raise SoccerError(
                    f"The state function {source.function} returns different states than when the "
                    "policy "
                    f"{policy.name!r} was trained. It depends on a value that cannot be saved, "
                    "such as a cache's contents, or hash() of a string without PYTHONHASHSEED."
                )
            source.is_stored = False
    return setup


def _compute_map(policy: Policy, keeper: Any = None) -> tuple[np.ndarray, np.ndarray]:
    setup = resolve_settings("centre", "still", policy.parameters or Parameters())
    pitch, side = setup.parameters.pitch, ROLES.index(policy.role)
    # The actions are never played, so a built-in player replaces them and none is loaded.
    actions = (setup.get_player(policy.role),) * len(policy.actions)
    simulator = Simulator(setup.replace_player(policy.model_copy(update={"actions": actions})))
    simulator.disable_sensor_error()
    x, y = ((np.arange(count) + 0.5) / count for count in MAP_SHAPE)
    grid = np.meshgrid(x * pitch.half_length, (y - 0.5) * pitch.width, indexing="ij")
    balls, pose = np.stack(grid, -1).reshape(-1, 2), resolve_keeper_pose(pitch, keeper)
    results, cursor = np.full(balls.shape, UNKNOWN), np.zeros(1, np.int64)
    visits = np.array(policy.visits.sum(axis=1))
    with simulator.activate_run(0):
        while cursor[0] < len(balls):
            try:
                _query_policy(simulator.address, side, (balls, pose, visits), results, cursor)
            except StrategyError as error:  # An episode may never bring the ball to this point.
                cursor[0] += len(balls) if isinstance(error.__cause__, CallTimeout) else 1
    return results[:, 0].reshape(MAP_SHAPE), results[:, 1].reshape(MAP_SHAPE)


@kernel
def _query_policy(address: int, side: int, inputs: Any, results: Any, cursor: Any) -> None:
    """From `cursor[0]` on, fill in each ball's state, and its action if training visited it."""
    balls, (keeper_x, keeper_y, heading), visits = inputs
    context, episode_states = unpack_context(address)
    episode_state, node, call = episode_states[0], context.nodes[side], context.calls[side]
    pose = keeper_x, keeper_y, math.radians(heading)
    for index in range(cursor[0], len(balls)):
        reset_episode(context.rules, episode_state, np.uint64(0), index)
        place_bodies(context.rules, episode_state, (balls[index, 0], balls[index, 1]), pose)
        results[index, 0] = state = observe_state(context, episode_state, side)
        is_visited = state < node.state_count and visits[state] > 0
        if node.observation_kind == TILES:
            visited_count = 0
            for tiling in range(node.tiling_count):
                visited_count += visits[call.tiles[tiling]] > 0
            is_visited = 2 * visited_count >= node.tiling_count
        if is_visited:
            start = node.buffer_offset + state * node.child_count
            q_values = context.parameter_buffer[start : start + node.child_count]
            results[index, 1] = find_unique_argmax(q_values)
        cursor[0] = index + 1
