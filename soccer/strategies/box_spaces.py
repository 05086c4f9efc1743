"""The vectors from -1 to 1 of the environments' `Box` spaces: observations, moves and targets.

Values outside that interval are clipped. The environments and external policies share these.
"""

from typing import Any

import numpy as np

from soccer.engine.geometry import EPSILON, clamp_value
from soccer.engine.state import Move
from soccer.engine.view import View
from soccer.errors import SoccerError
from soccer.jit.decorators import compilable, inline
from soccer.strategies.features import continuous
from soccer.strategies.keepers import Target
from soccer.strategies.positioning import turn_and_block

COMPONENT_NAMES = {
    "shooter": ("shoot", "aim", "dribble angle", "dribble length"),
    "keeper": ("target x", "target y"),
}


@inline
def encode_view(view: View, min_x: float) -> tuple[float, ...]:
    """Return `continuous(view)`, with both x scaled from `min_x`, in metres, to the goal line."""
    _, ball_y, _, keeper_y, cos, sin, time = continuous(view)
    scale = 2 / (view.pitch.half_length - min_x)
    ball_x = clamp_value((view.ball.x - min_x) * scale - 1, -1.0, 1.0)
    keeper_x = clamp_value((view.keeper.x - min_x) * scale - 1, -1.0, 1.0)
    return ball_x, ball_y, keeper_x, keeper_y, cos, sin, time


def parse_vectors(value: Any, role: str, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
    """Return `value` as an action of `role` for each index of `batch_shape`, or raise."""
    names = COMPONENT_NAMES[role]
    shape = (*batch_shape, len(names))
    try:
        array = np.asarray(value)
    except ValueError:  # The rows have different lengths.
        array = np.asarray(None)
    if array.shape != shape or array.dtype.kind not in "fiub":
        actual = f"shape {array.shape} and dtype {array.dtype}" if array.ndim else f"{value!r:.60}"
        expected = f"numbers with shape {shape} ({', '.join(names)})"
        raise SoccerError(f"The {role}'s action must be {expected}, not {actual}.")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        actual = f"{array[*index]} at index {index.tolist()} ({names[index[-1]]})"
        raise SoccerError(f"The {role}'s action must be finite, but has {actual}.")
    return array


@inline
def decode_move(vector: Any, post: float, full_length: float) -> Move:
    """Return the move of `vector`, given the left post's y and a full dribble's length, in m."""
    if vector[0] > 0:
        return Move(1.0, post * clamp_value(vector[1], -1.0, 1.0), 0.0)
    length = max((1 + vector[3]) * full_length, EPSILON) if vector[3] < 0 else 0.0
    return Move(0.0, 180 * clamp_value(vector[2], -1.0, 1.0), length)


@inline
def decode_target(vector: Any, goal_x: float, depth: float, width: float) -> Target:
    """Return the point of `vector` in the region of `depth` and `width` before `goal_x`, in m."""
    x, y = clamp_value(vector[0], -1.0, 1.0), clamp_value(vector[1], -1.0, 1.0)
    return goal_x - (1 - x) / 2 * depth, y / 2 * width


@compilable
def block_at(view: View, x: float = 0.0, y: float = 0.0) -> Target:
    """Move to a point and stay there, and block a shot.

    Args:
        view: The current observation.
        x: The point's x coordinate, in metres. It is not scaled.
        y: The point's y coordinate, in metres. It is not scaled.

    Returns:
        The target (x, y), in metres.
    """
    return turn_and_block(view) if view.shot else (x, y)
