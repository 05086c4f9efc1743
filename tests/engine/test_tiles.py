"""Tests of the vectorized tile lookup against a direct implementation of its definition."""

import math

import numpy as np
import pytest

from soccer.players.functions import resolve_function
from soccer.players.lookup import compute_tile_values
from soccer.players.models import FixedMove, Policy, Tiling
from soccer.players.packing import pack_policy


@pytest.mark.parametrize(
    ("tiling_count", "feature_count", "action_count"),
    [(1, 1, 1), (3, 2, 2), (4, 8, 3), (5, 3, 4), (12, 5, 7), (32, 2, 64)],
)
def test_values_are_mean_weights_of_containing_tiles(tiling_count, feature_count, action_count):
    generator, shape = np.random.default_rng(0), (tiling_count, feature_count)
    lows, widths = generator.uniform(-2, 0, shape), generator.uniform(0.5, 2, shape)
    bins = generator.integers(1, 4, shape)
    weights = [generator.normal(size=(*counts, action_count)) for counts in bins]
    q_values = np.vstack([table.reshape(-1, action_count) for table in weights])
    parts = zip(lows.tolist(), widths.tolist(), bins.tolist(), strict=True)
    policy = Policy(
        role="shooter",
        name="random weights",
        state=resolve_function("positions", "features"),
        tilings=tuple(Tiling(low=(*a,), width=(*b,), bins=(*c,)) for a, b, c in parts),
        actions=(FixedMove(name="dribble", shoots=False, aim=0),) * action_count,
        q_values=q_values,
        visits=q_values,
    )
    extremes = np.full((2, feature_count), [[-math.inf], [1e300]])
    for features in (*generator.uniform(-3, 5, (50, feature_count)), *extremes):
        indices = np.clip(np.floor((features - lows) / widths), 0, bins - 1).astype(int)
        rows = [table[*index] for table, index in zip(weights, indices, strict=True)]
        actual = compute_tile_values(*pack_policy(policy), features)
        np.testing.assert_allclose(actual, np.mean(rows, axis=0), atol=1e-14)
