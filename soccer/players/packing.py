"""The layout of policies and zones in the engine's records and parameter buffer."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from soccer.engine import state
from soccer.engine.tiles import pack_tilings
from soccer.rules.zones import Discretization

if TYPE_CHECKING:
    from soccer.players.models import Policy


class BufferBuilder:
    """The parts of an `EngineContext.parameter_buffer`, to which records refer by offset."""

    def __init__(self) -> None:
        self._parts, self._size = [np.zeros(0)], 0

    def append_values(self, values: ArrayLike) -> int:
        """Append `values`, and return their offset."""
        self._parts.append(flat := np.ravel(values))
        self._size += len(flat)
        return self._size - len(flat)

    def append_policy(self, node: state.Node, policy: Policy) -> None:
        """Append the tables of `policy`, and fill the fields of `node` that describe them."""
        node["kind"], node["temperature"] = state.POLICY, policy.temperature
        node["state_count"], node["child_count"] = policy.q_values.shape
        self.append_values(np.zeros(len(policy.actions)))  # Row -1, for tiles to fill in.
        node["buffer_offset"] = self.append_values(policy.q_values)
        self.append_values(np.zeros(len(policy.actions)))  # For a learner's terminal state.
        self.append_grid(node["grid"], policy.zones)
        if policy.tilings:
            parts = np.array([(t.low, t.width, t.bins) for t in policy.tilings])
            node["tiling_offset"] = self.append_values(pack_tilings(*parts.swapaxes(0, 1)))
            node["tiling_count"], _, node["feature_count"] = parts.shape
        if policy.state:
            node["observation_kind"] = state.TILES if policy.tilings else state.STATE_FUNCTION

    def append_grid(self, grid: state.Grid, zones: Discretization) -> None:
        """Append the bin edges of `zones`, and fill `grid`."""
        grid["polar"], grid["observes_keeper"] = zones.polar, zones.state_count > zones.zone_count
        for name, edges in zones.axes.items():
            bins, span = len(edges) - 1, edges[-1] - edges[0]
            is_uniform = all(abs(b - a - span / bins) < 1e-12 * span for a, b in pairwise(edges))
            offset = self.append_values(edges)
            grid[name] = (edges[0], bins / span, bins - 1, bins, is_uniform, offset)

    def build_array(self) -> np.ndarray:
        """Return the buffer."""
        return np.concatenate(self._parts)


def pack_policy(policy: Policy) -> tuple[np.ndarray, np.ndarray]:
    """Return an array that holds only the node of `policy`, and its parameter buffer."""
    nodes, builder = np.zeros(1, state.Node), BufferBuilder()
    builder.append_policy(nodes[0], policy)
    return nodes, builder.build_array()
