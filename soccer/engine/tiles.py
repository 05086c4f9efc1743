"""Tile coding (Sutton and Barto, section 9.5.4), computed for four tilings or actions at a time.

Each tiling is a grid over the features, and Q(s, a) is the mean weight of the tiles that contain
them.
"""

import numpy as np

from soccer.engine.state import Node
from soccer.jit.decorators import inline
from soccer.jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    convert_to_integers,
    floor_clamped,
    load_vector,
    store_vector,
)


def pack_tilings(low: np.ndarray, width: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return the vectors that `find_tiles` reads, from arrays of shape (tilings, features).

    Each group of four tilings has a vector with the indices of their first tiles. Four vectors
    follow for each feature: low, 1 / width, maximum bin and stride.
    """
    sizes = bins.prod(axis=1)
    strides = sizes[:, None] // bins.cumprod(axis=1)
    feature_rows = np.transpose([low, 1 / width, bins - 1, strides], (2, 0, 1))
    table = np.vstack([sizes.cumsum() - sizes, *feature_rows])
    table = np.pad(table, ((0, 0), (0, -len(sizes) % LANE_COUNT)))
    return table.reshape(len(table), -1, LANE_COUNT).swapaxes(0, 1)


@inline
def find_tiles(policy: Node, buffer: np.ndarray, features: np.ndarray, tiles: np.ndarray) -> None:
    """Write the index of the tile that contains `features` in each tiling to `tiles`."""
    offset = policy.tiling_offset
    for tiling in range(0, policy.tiling_count, LANE_COUNT):
        indices = load_vector(buffer, offset)
        for feature in range(policy.feature_count):
            low, scale = load_vector(buffer, offset + 4), load_vector(buffer, offset + 8)
            max_bin, stride = load_vector(buffer, offset + 12), load_vector(buffer, offset + 16)
            position = (broadcast_scalar(features[np.uint64(feature)]) - low) * scale
            indices = indices + floor_clamped(position, max_bin) * stride
            offset += 4 * LANE_COUNT
        store_vector(tiles, tiling, convert_to_integers(indices))
        offset += LANE_COUNT


@inline
def average_weights(
    policy: Node, buffer: np.ndarray, tiles: np.ndarray, values: np.ndarray
) -> None:
    """Write the mean weight of `tiles` for each action to `values`."""
    tiling_count, action_count = policy.tiling_count, policy.child_count
    for action in range(0, action_count, LANE_COUNT):
        total, offset = broadcast_scalar(0.0), policy.buffer_offset + action
        for tiling in range(tiling_count):
            total = total + load_vector(buffer, offset + tiles[np.uint64(tiling)] * action_count)
        store_vector(values, action, total / broadcast_scalar(max(tiling_count, 1.0)))


@inline
def copy_vectors(source: np.ndarray, offset: int, target: np.ndarray) -> None:
    """Fill `target` from `source[offset:]`, which must have three more items."""
    for index in range(0, len(target), LANE_COUNT):
        store_vector(target, index, load_vector(source, offset + index))
