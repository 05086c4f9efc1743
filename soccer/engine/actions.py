"""Action selection: mapping a side's view to a state index, and the state to a move or strategy.

A state is a zone, the result of a state function, or the active tiles of tile coding.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from soccer.engine import rng
from soccer.engine import state as codes
from soccer.engine.geometry import Triple, clamp_value, compute_norm
from soccer.engine.state import Axis, Call, EngineContext, EpisodeState, Grid, Node, Rules
from soccer.engine.tiles import average_weights, find_tiles
from soccer.engine.view import View, get_view
from soccer.jit.decorators import USER_CALLABLE, inline, inline_exported
from soccer.jit.intrinsics import call_address
from soccer.jit.subroutines import cold_subroutine, subroutine


@inline
def find_zone_state(view: View, grid: Grid, edges: np.ndarray) -> int:
    """Return the state index: the ball's zone and the keeper's bins, in row-major order."""
    ball, keeper = view.ball, view.keeper
    x, y = ball.x, ball.y
    if grid.polar:
        depth = view.pitch.half_length - ball.x
        x, y = compute_norm(depth, ball.y), math.degrees(math.atan2(ball.y, depth))
    index = _find_bin(x, grid.columns, edges) * grid.rows.size + _find_bin(y, grid.rows, edges)
    if grid.observes_keeper:
        distance = compute_norm(ball.x - keeper.x, ball.y - keeper.y)
        index = index * grid.offset.size + _find_bin(keeper.y, grid.offset, edges)
        index = index * grid.distance.size + _find_bin(distance, grid.distance, edges)
        index = index * grid.direction.size + _find_bin(view.heading, grid.direction, edges)
    return index


@inline
def _find_bin(value: float, axis: Axis, edges: np.ndarray) -> int:
    """Return the index of the bin of `axis` that contains `value`, or of the nearest bin."""
    if axis.is_uniform:
        return int(clamp_value((value - axis.low) * axis.inverse_width, 0.0, axis.max_index))
    index = 0
    while index + 1 < axis.size and value >= edges[axis.edge_offset + index + 1]:
        index += 1
    return index


@subroutine
def activate_tiles(context: EngineContext, state: EpisodeState, index: int) -> None:
    """Compute the features and `call.tiles` of the policy at node `index`, and its row -1."""
    call_function(context, state, index)
    policy, call = context.nodes[np.uint64(index)], context.calls[np.uint64(index)]
    buffer = context.parameter_buffer
    find_tiles(policy, buffer, call.return_value, call.tiles)
    end = np.uint64(policy.buffer_offset)
    average_weights(policy, buffer, call.tiles, buffer[end - np.uint64(policy.child_count) : end])


# A value of the type that every adapter returns.
RETURN_PROTOTYPE = (0.0, 0.0, 0.0)


@inline
def call_function(context: EngineContext, state: EpisodeState, index: int) -> Triple:
    """Call the function of node `index`, and return the first three values of its result."""
    call = context.calls[np.uint64(index)]
    return _dispatch_call(context.direct_call, context.rules, state, call, index)


@inline
def _dispatch_call(direct: Any, rules: Rules, state: EpisodeState, call: Call, index: int) -> Any:
    """Call `direct` unless it is None. numba prunes that branch only if it tests an argument."""
    if direct is None:
        return call_by_address(rules, state, call, index)
    return direct(rules, state, call, index)


@inline
def call_by_address(rules: Rules, state: EpisodeState, call: Call, _: int) -> Triple:
    """Call through a function pointer, so that one compiled engine serves all functions."""
    return call_address(call.address, RETURN_PROTOTYPE, (rules, state, call))


@partial(subroutine, variant_field="rules.variant", variant_mask=codes.SENSORS)
def observe_state(context: EngineContext, state: EpisodeState, index: int) -> int:
    """Return the Q-table row of the policy at node `index`. Tile coding writes to row -1."""
    node = context.nodes[np.uint64(index)]
    if node.observation_kind == codes.STATE_FUNCTION:
        return int(call_function(context, state, index)[0])
    if node.observation_kind == codes.TILES:
        activate_tiles(context, state, index)
        return -1
    view = get_view(context.rules, state, node.side)
    return find_zone_state(view, node.grid, context.parameter_buffer)


@inline
def find_max(values: np.ndarray) -> float:
    """Return the maximum of a non-empty array, without NaN handling."""
    maximum = values[np.uint64(0)]
    for index in range(1, len(values)):
        value = values[np.uint64(index)]
        maximum = value if value > maximum else maximum
    return maximum


USER_CALLABLE.add(find_max)  # Users' functions may call the built-in update rules, which use it.


@inline
def find_unique_argmax(values: np.ndarray) -> int:
    """Return the index of the maximum of `values`, or -1 if the maximum is tied."""
    argmax, maximum, second_largest = 0, values[np.uint64(0)], -math.inf
    for index in range(1, len(values)):
        value = values[np.uint64(index)]
        argmax += (index - argmax) * (value > maximum)  # Branch-free, to avoid mispredictions.
        second_largest = clamp_value(value, second_largest, maximum)
        maximum = value if value > maximum else maximum
    return argmax if maximum > second_largest else -1


@inline
def _draw_argmax(values: np.ndarray, stream: np.ndarray) -> int:
    """Return the index of the maximum of `values`, breaking ties uniformly at random."""
    argmax = find_unique_argmax(values)
    if argmax >= 0:
        return argmax
    maximum, tie_count = find_max(values), 0
    for index in range(len(values)):
        tie_count += values[index] == maximum
    skip_count = rng.draw_index(stream, tie_count)
    for index in range(len(values)):
        skip_count -= values[index] == maximum
        if skip_count < 0:
            return index
    return 0


@inline_exported
def draw_greedy_action(values: np.ndarray, stream: np.ndarray) -> int:
    """Return the action with the highest value, breaking ties with the random `stream`."""
    if not len(values):
        raise ValueError("values has length 0; expected at least one action value")
    return _draw_argmax(values, stream)


@inline_exported
def draw_cached_greedy_action(
    values: np.ndarray, argmax_cache: np.ndarray, state_index: int, stream: np.ndarray
) -> int:
    """Return the greedy action, which is the cached one if that is still the unique argmax.

    The CPU executes speculatively with the cached action while the comparison completes.
    """
    action, candidate_count = argmax_cache[state_index], 0
    for index in range(len(values)):
        candidate_count += values[np.uint64(index)] >= values[np.uint64(action)]
    if candidate_count != 1:
        action = argmax_cache[state_index] = _draw_argmax(values, stream)
    return action


@inline_exported
def draw_softmax_action(values: np.ndarray, temperature: float, stream: np.ndarray) -> int:
    """Return an action with a probability proportional to exp(its value / `temperature`)."""
    max_value, total_weight, selected = find_max(values), 0.0, 0
    for action in range(len(values)):
        weight = math.exp((values[action] - max_value) / temperature)
        total_weight += weight
        selected = action if rng.draw_uniform(stream) * total_weight < weight else selected
    return selected


@inline
def resolve_player(context: EngineContext, state: EpisodeState, index: int, side: int) -> int:
    """Descend from node `index` through policies and mixtures, and return the leaf's index."""
    node = context.nodes[np.uint64(index)]
    while node.kind >= codes.POLICY:
        if node.kind == codes.POLICY:
            index = node.first_child + _select_action(context, state, index, side)
        else:
            index = node.first_child + _sample_mixture(context, state, node)
        node = context.nodes[np.uint64(index)]
    return index


@cold_subroutine
def _select_action(context: EngineContext, state: EpisodeState, index: int, side: int) -> int:
    """Return the action of the policy at node `index`."""
    node, row = context.nodes[np.uint64(index)], observe_state(context, state, index)
    return draw_row_action(node, context.parameter_buffer, row, state.side_streams[side, :])


@inline
def draw_row_action(policy: Node, buffer: np.ndarray, row: int, stream: np.ndarray) -> int:
    """Return the action of `policy` in the state whose Q-values are in `row`."""
    if row >= policy.state_count:  # Training never visited this state.
        return rng.draw_index(stream, policy.child_count)
    offset = policy.buffer_offset + row * policy.child_count
    return draw_action(policy, buffer[offset : offset + policy.child_count], stream)


@inline
def draw_action(policy: Node, values: np.ndarray, stream: np.ndarray) -> int:
    """Return the action for the Q-values `values`: greedy, unless `policy` has a temperature."""
    if policy.temperature > 0:
        return draw_softmax_action(values, policy.temperature, stream)
    return _draw_argmax(values, stream)


@cold_subroutine
def _sample_mixture(context: EngineContext, state: EpisodeState, mixture: Node) -> int:
    """Return a child's index, which depends only on the episode's key and not on decisions."""
    sample = rng.convert_to_uniform(rng.derive_subkey(~state.key, mixture.first_child))
    cdf, offset, child = context.parameter_buffer, mixture.buffer_offset, 0
    while child + 1 < mixture.child_count and sample >= cdf[offset + child]:
        child += 1
    return child
