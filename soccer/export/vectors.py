"""Test vectors for an exported header: random inputs, with the engine's Q-values and actions."""

import math
from collections.abc import Iterator

import numpy as np

from soccer.engine.state import OBSERVATION_SIZE, Rules
from soccer.engine.view import Point, View, build_view
from soccer.jit.intrinsics import copy_fields
from soccer.players.lookup import compute_tile_values, find_zone_row
from soccer.players.models import Policy
from soccer.players.packing import pack_policy
from soccer.rules.parameters import Parameters
from soccer.simulation.simulator import fill_rules

VIEW_COLUMNS = ("ball_x", "ball_y", "keeper_x", "keeper_y", "keeper_heading", "time")
VELOCITY_COLUMNS = ("keeper_vx", "keeper_vy")


def reads_velocity(policy: Policy, input_kind: str) -> bool:
    """Return whether the header's input has `VELOCITY_COLUMNS` after `VIEW_COLUMNS`."""
    has_inertia = (policy.parameters or Parameters()).keeper.acceleration > 0
    return input_kind == "close_range" and has_inertia


def build_vectors(policy: Policy, input_kind: str, count: int) -> str:
    """Return `count` rows of CSV: the header's inputs, `uniform`, the action and the Q-values."""
    generator, (nodes, buffer) = np.random.default_rng(0), pack_policy(policy)
    rules, action_count = policy.parameters or Parameters(), len(policy.actions)
    if input_kind == "state":  # The last index is beyond the table.
        columns, inputs = ["state"], generator.integers(len(policy.q_values) + 1, size=(count, 1))
        values = policy.pad_tables(len(policy.q_values) + 1).q_values[inputs[:, 0]]
    elif input_kind == "features":
        inputs = _draw_features(policy, generator, count)
        columns = [f"feature_{index}" for index in range(inputs.shape[1])]
        values = np.array([compute_tile_values(nodes, buffer, (*row,)) for row in inputs.tolist()])
    else:
        columns = [*VIEW_COLUMNS, *VELOCITY_COLUMNS * reads_velocity(policy, input_kind)]
        positions = _draw_positions(rules, generator, count)
        inputs, views = positions[:, : len(columns)], _generate_views(rules, positions)
        if policy.state:
            features = map(policy.state.get_prototype(), views)
            values = np.array([compute_tile_values(nodes, buffer, row) for row in features])
        else:
            values = policy.q_values[[find_zone_row(nodes, buffer, view) for view in views]]
    gaps, uniforms = values - values.max(axis=1, keepdims=True), generator.random(count)
    weights = np.exp(gaps / policy.temperature) if policy.temperature else gaps == 0
    cumulative = weights.cumsum(axis=1)
    actions = (uniforms[:, None] * cumulative[:, -1:] < cumulative).argmax(axis=1)
    header = [*columns, "uniform", "action", *(f"q_{index}" for index in range(action_count))]
    parts = zip(inputs.tolist(), uniforms.tolist(), actions.tolist(), values.tolist(), strict=True)
    rows = ([*row, uniform, action, *q_values] for row, uniform, action, q_values in parts)
    return "".join(f"{','.join(map(str, row))}\n" for row in (header, *rows))


def _draw_features(policy: Policy, generator: np.random.Generator, count: int) -> np.ndarray:
    """Return features that are uniform over the tilings' ranges, extended by 5% at each end."""
    low, width, bins = np.array([(t.low, t.width, t.bins) for t in policy.tilings]).swapaxes(0, 1)
    is_used = (bins > 1) | (bins == 1).all(axis=0)  # One bin has an arbitrary width.
    start = low.min(axis=0, where=is_used, initial=math.inf)
    end = (low + width * bins).max(axis=0, where=is_used, initial=-math.inf)
    return start + (end - start) * generator.uniform(-0.05, 1.05, (count, len(start)))


def _draw_positions(rules: Parameters, generator: np.random.Generator, count: int) -> np.ndarray:
    """Return rows of the view and velocity columns, with each body uniform in its region."""
    max_x, (depth, width) = rules.pitch.half_length, rules.keeper_region
    speed = rules.keeper.speed
    low = rules.min_x, -rules.pitch.width / 2, max_x - depth, -width / 2, -180, 0, -speed, -speed
    high = max_x, rules.pitch.width / 2, max_x, width / 2, 180, rules.time_limit, speed, speed
    return generator.uniform(low, high, (count, len(low)))


def _generate_views(parameters: Parameters, positions: np.ndarray) -> Iterator[View]:
    """Yield a view for each row of `positions`, which come from `_draw_positions`."""
    fill_rules(rules := Rules.allocate(), parameters)
    arrays = np.zeros(0), np.zeros(1, np.uint64), np.full((2, 1), -1)
    template = build_view(copy_fields(rules), [0.0] * OBSERVATION_SIZE, *arrays)
    for x, y, keeper_x, keeper_y, heading, time, vx, vy in positions.tolist():
        facing = Point(math.cos(math.radians(heading)), math.sin(math.radians(heading)))
        ball, keeper = Point(x, y), Point(keeper_x, keeper_y)
        yield template._replace(
            time=time, ball=ball, keeper=keeper, facing=facing, keeper_velocity=Point(vx, vy)
        )
