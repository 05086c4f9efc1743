"""Policies and mixtures as plain functions of the view, which compile within a user's strategy.

They use the engine's lookup, on the arrays of `pack_policy` in place of a simulator's.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from soccer import limits
from soccer.engine import actions, tiles
from soccer.engine.state import DECISION_HOLD, EPISODE_HOLD, Move
from soccer.engine.view import View
from soccer.errors import StrategyError
from soccer.jit.decorators import compilable, compile_cached, inline_exported
from soccer.players.packing import pack_policy
from soccer.user_code.compiler import build_converter
from soccer.user_code.source import Scope

# An entry of `View.held_actions` is a player's key times this number, plus its action.
KEY_FACTOR = 1_024
_HOLD_OVERFLOW = (
    f"at most {limits.MAX_HELD_ACTIONS} policies or mixtures can hold an action at once"
)
# Compiled code refers to a large table by its address, so these are never released.
_selectors_by_digest: dict[str, Callable[[View, Any], int]] = {}


@inline_exported
def find_zone_row(nodes: np.ndarray, buffer: np.ndarray, view: View) -> int:
    """Return the row of `view` in the table of a zone policy."""
    return actions.find_zone_state(view, nodes[0].grid, buffer)


def compute_tile_values(nodes: np.ndarray, buffer: np.ndarray, features: Any) -> np.ndarray:
    """Return the Q-value of each action of a tile-coded policy for `features`."""
    policy = nodes[0]
    indices, values = np.empty(policy.tiling_count, np.int64), np.empty(policy.child_count)
    tiles.find_tiles(policy, buffer, features, indices)
    tiles.average_weights(policy, buffer, indices, values)
    return values


compute_tile_values = compile_cached(compute_tile_values, forceinline=True, error_model="numpy")


@inline_exported
def _draw_in_row(nodes: np.ndarray, buffer: np.ndarray, row: int, stream: np.ndarray) -> int:
    return actions.draw_row_action(nodes[0], buffer, row, stream)


@inline_exported
def _draw_by_values(nodes: np.ndarray, values: np.ndarray, stream: np.ndarray) -> int:
    return actions.draw_action(nodes[0], values, stream)


def build_function(player: Any, scope: Scope) -> Callable[[View], Any]:
    """Return the function from a view to the move or target of a policy or mixture.

    It is generated as text, so that the translator sees a direct call for each action. `scope`
    holds the instances of the user's functions in the tree of `player`.
    """
    namespace: dict[str, Any] = {"__name__": __name__}

    def format_call(function: Any, name: str) -> str:
        """Add `function` to the namespace as `name`, and return the expression that calls it."""
        source = function.source
        instance = scope.get_instance(source) if source else function.get_prototype()
        namespace[name], overrides = instance, function.get_overrides().items()
        return f"{name}(view{''.join(f', {key}={value!r}' for key, value in overrides)})"

    state = getattr(player, "state", None)
    namespace["draw"] = _get_selector(player)
    select = eval(
        f"lambda view: draw(view, {format_call(state, 'state') if state else 0})", namespace
    )
    if player.kind == "mixture" or player.role == "keeper":
        names = [node.name for node in (*player.walk_tree(), state) if node]
        key = int(_compute_digest(repr((namespace["draw"].__name__, names)).encode())[:10], 16)
        select = _hold_action(
            select, key, EPISODE_HOLD if player.kind == "mixture" else DECISION_HOLD
        )
    namespace["select"], results = select, []
    for index, child in enumerate(player.children):
        name = f"child_{index}"
        if child.kind == "move":
            namespace[name] = Move(float(child.shoots), float(child.aim), float(child.spread))
            results.append(name)
        elif child.kind == "strategy":
            results.append(format_call(child, name))
        else:
            namespace[name] = build_function(child, scope)
            results.append(f"{name}(view)")
    branches = (f"if action == {index}: return {text}" for index, text in enumerate(results[:-1]))
    lines = "def play(view):", "action = select(view)", *branches, f"return {results[-1]}"
    exec(compile("\n    ".join(lines), "<the actions of a policy>", "exec"), namespace)
    return namespace["play"]


def _get_selector(player: Any) -> Callable[[View, Any], int]:
    """Return `draw(view, result of the state function)`, which returns the index of a child."""
    if player.kind == "mixture":
        cdf = np.cumsum(player.weights) / np.cumsum(player.weights)[-1]
        arrays: tuple[np.ndarray, ...] = (cdf,)

        def draw(view: View, result: Any) -> int:
            return int(np.searchsorted(cdf, view.random(), side="right"))
    else:
        nodes, buffer = arrays = pack_policy(player)
        convert = player.state and build_converter(player.state.job)

        def draw_by_zone(view: View, result: Any) -> int:
            return _draw_in_row(nodes, buffer, find_zone_row(nodes, buffer, view), view.stream)

        def draw_by_state(view: View, result: Any) -> int:
            return _draw_in_row(nodes, buffer, int(convert(result)[0]), view.stream)

        def draw_by_tiles(view: View, result: Any) -> int:
            values = compute_tile_values(nodes, buffer, convert(result))
            return _draw_by_values(nodes, values, view.stream)

        draw = (draw_by_zone, draw_by_state, draw_by_tiles)[nodes[0]["observation_kind"]]
    digest = _compute_digest(b"".join(array.tobytes() for array in arrays))
    if digest not in _selectors_by_digest:
        # The name is part of the cache key and of the linker symbol of compiled code.
        draw.__name__ = draw.__qualname__ = f"draw_{digest}"
        _selectors_by_digest[digest] = compilable(draw)
    return _selectors_by_digest[digest]


def _hold_action(select: Callable[[View], int], key: int, duration: int) -> Callable[[View], int]:
    """Return `select`, with its result retained in row `duration` of `View.held_actions`."""

    def select_once(view: View) -> int:
        entries = view.held_actions[duration]
        for index in range(1, entries[0] + 1):
            if entries[index] // KEY_FACTOR == key:
                return int(entries[index] % KEY_FACTOR)
        action = select(view)
        if entries[0] == limits.MAX_HELD_ACTIONS:
            raise StrategyError(_HOLD_OVERFLOW)
        if entries[0] >= 0:
            entries[0] += 1
            entries[entries[0]] = key * KEY_FACTOR + action
        return action

    return select_once


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
