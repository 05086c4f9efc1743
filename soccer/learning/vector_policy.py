"""An external policy with continuous actions, as the state function and actions of a `Policy`.

The engine calls a state function once per decision, but a keeper's strategy several times. So the
state function runs the external policy, and the strategies repeat its result. The state index is
the action's category, which names it in policy maps.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from threading import get_ident
from typing import Any

import numpy as np

from soccer.engine.view import View
from soccer.players.models import Player, Policy, Role, Strategy
from soccer.rules.parameters import Parameters
from soccer.rules.zones import Discretization
from soccer.strategies import box_spaces
from soccer.user_code.source import Source

# A shared legend merges equal names, so these differ from those of the discrete actions.
MOVE_CATEGORIES = ("any dribble", "aim left", "aim centre", "aim right")
DEPTH_CATEGORY_COUNT = 4  # Equal intervals of the target's distance from the goal line.
# The move or target of the current decision, by thread and by the `key` of its policy.
_current_actions: dict[tuple[int, int], Any] = {}


def compute_features(min_x: float, view: View) -> np.ndarray:
    """Return the environments' continuous observation of `view`, on a pitch from `min_x`."""
    return np.array(box_spaces.encode_view(view, min_x), np.float32)


def find_zone(zones: Discretization, view: View) -> int:
    """Return the environments' observation of `view` for `zones`."""
    (x, y), depth = view.ball, view.pitch.half_length - view.ball.x
    ball = (math.hypot(depth, y), math.degrees(math.atan2(y, depth))) if zones.polar else (x, y)
    values = *ball, view.keeper.y, math.dist(view.ball, view.keeper), view.heading
    axes = zip(zones.axes.values(), values, strict=True)
    bins = [bisect_right(edges[1:-1], value) for edges, value in axes]
    return int(np.ravel_multi_index(bins, zones.shape))


def compute_key(state_function: Callable) -> int:
    """Return a reproducible integer that distinguishes policies which one strategy combines."""
    digest = Source("policy", in_memory_object=state_function).find_digest()
    return int(digest[:12], 16) if digest else id(state_function)


class VectorPolicyState:
    """A state function that decodes `predict(observe(view))` with `bounds`, in metres.

    Stored pickles name this class and its attributes.
    """

    def __init__(self, predict: Callable, observe: Callable, role: Role, bounds: tuple) -> None:
        self.predict, self.observe, self.role, self.bounds = predict, observe, role, bounds
        self.key = compute_key(self)

    def __call__(self, view: View) -> int:
        action = self.predict(self.observe(view))
        vector = box_spaces.parse_vectors(action, self.role).astype(float).tolist()
        is_keeper = self.role == "keeper"
        decode: Callable = box_spaces.decode_target if is_keeper else box_spaces.decode_move
        _current_actions[get_ident(), self.key] = result = decode(vector, *self.bounds)
        if is_keeper:
            return _find_interval(vector[0], DEPTH_CATEGORY_COUNT)
        return 1 + _find_interval(vector[1], len(MOVE_CATEGORIES) - 1) if result.shoots else 0


def _find_interval(value: float, count: int) -> int:
    """Return the index of `value` among `count` equal intervals that descend from 1 to -1."""
    return min(max(int((1 - value) / 2 * count), 0), count - 1)


def play_current_move(view: View, key: int = 0) -> Any:
    """Return the move that the state function with `key` has selected."""
    return _current_actions[get_ident(), key]


def play_current_target(view: View, key: int = 0) -> Any:
    """Move to the point that the state function with `key` has selected, and block a shot."""
    return box_spaces.block_at(view, *_current_actions[get_ident(), key])


def build_vector_policy(
    predict: Callable, untrained: Policy, observation: str
) -> tuple[VectorPolicyState, tuple[Player, ...]]:
    """Return the state function and the actions that play `predict` in place of `untrained`."""
    role, rules, state = untrained.role, untrained.parameters or Parameters(), untrained.state
    observe: Callable = partial(compute_features, rules.min_x)
    if observation == "zone":
        observe = partial(find_zone, untrained.zones)
        observe = state.bind_parameters(state.get_prototype()) if state else observe
    bounds: tuple[float, ...]
    if role == "shooter":
        bounds = rules.pitch.post, rules.shooter.dribble_speed * rules.shooter.dribble_time
        play, names = play_current_move, [*MOVE_CATEGORIES]
    else:
        bounds = rules.pitch.half_length, *rules.keeper_region
        depths = pairwise(np.linspace(0, rules.keeper_region[0], DEPTH_CATEGORY_COUNT + 1))
        names = [f"depth {low:.3g} to {high:.3g} m" for low, high in depths]
        play = play_current_target
    state_function = VectorPolicyState(predict, observe, role, bounds)
    parameters: dict[str, Any] = {"key": state_function.key}
    source = Source(play.__name__, in_memory_object=play, is_generated=True)
    actions = tuple(
        Strategy(role=role, name=name, function=play.__name__, parameters=parameters, source=source)
        for name in names
    )
    return state_function, actions
