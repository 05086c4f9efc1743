"""Training softmax policies over fine tiles, in stages with a decreasing temperature.

From a fixed start, a greedy learner refines the first sequence of actions that wins, and so ends in
a local optimum. Softmax keeps sampling each sequence in proportion to its value, and exploring
starts provide values for the states that no such sequence reaches yet.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from soccer.errors import SoccerError
from soccer.learning.duel_task import DuelSession
from soccer.learning.tables import freeze_functions
from soccer.players.functions import resolve_function
from soccer.players.learners import Learner
from soccer.players.models import Policy, Role, Tiling, get_other_role
from soccer.players.registry import LEARNED, build_actions
from soccer.rules.parameters import Parameters
from soccer.simulation.setup import Setup
from soccer.user_code.source import Scope

FREE_AIM_COUNT, FREE_DRIBBLE_ANGLES = 9, (-60.0, -30.0, 0.0, 30.0, 60.0)
SHORT_DRIBBLE_FRACTION = 0.4  # Of the length of a full dribble.
# Without a fallback, `shadow` commits to its gap. With one, it closes in only if it can in time.
# A shot covers about 2.6 m between two capture attempts, so the gaps are near multiples of that.
FREE_KEEPERS = (
    *(f"shadow(gap={gap}, fallback=0)" for gap in (0, 2.4, 3, 5.5, 8, 12)),
    *(f"shadow(gap=2.6, fallback={fallback})" for fallback in (5.5, 8)),
    *(f"guard(depth={depth})" for depth in (3, 19)),
    "block",
)
# A row for each kind of tiling, with the bin count of each feature of `close_range`. 0 omits it.
TILING_BINS = (
    (8, 6, 0, 0, 0, 0, 4),
    (0, 0, 24, 10, 0, 0, 0),
    (6, 4, 10, 8, 0, 0, 0),
    (8, 0, 24, 0, 0, 2, 0),
    (6, 0, 16, 10, 0, 0, 0),
    (0, 0, 16, 8, 3, 2, 0),
)
LEARNER: Learner = Learner(
    rule="expected_sarsa",
    alpha=0.3,
    alpha_decay=0.6,
    alpha_patience=30,
    gamma=1,
    trace=0.6,
    epsilon=0.02,
    tilings=2 * len(TILING_BINS),
)
# The temperature of each stage of a best response, and how many of them use exploring starts.
RESPONSE_TEMPERATURES, EXPLORING_STAGE_COUNT = (0.15, 0.1, 0.06, 0.03, 0.015, 0.005), 2


def has_fixed_start(rules: Parameters) -> bool:
    """Return whether the ball starts every episode at the same position under `rules`."""
    regions = rules.get_start_regions()
    return all(low == high for low, high in (regions["ball_x"], regions["ball_y"]))


def extend_actions(setup: Setup, fixed_names: Collection[str] = ()) -> Setup:
    """Return `setup` with untrained learners that have the actions of the "free" rung.

    The action settings in `fixed_names` keep their values.
    """
    rules, shooter = setup.parameters, setup.parameters.shooter
    angles = {*FREE_DRIBBLE_ANGLES, *shooter.dribble_angles}
    if rules.keeper.leaves_area:  # A lateral dribble can pass a keeper that holds a small gap.
        angles |= {-90.0, 90.0}
    changes: dict[str, object] = {
        "shooter.aims": max(FREE_AIM_COUNT, shooter.aims),
        "shooter.dribble_angles": sorted(angles),
    }
    if rules.keeper.catch_interval > 0 and not shooter.dribble_lengths:
        length = SHORT_DRIBBLE_FRACTION * shooter.dribble_speed * shooter.dribble_time
        changes["shooter.dribble_lengths"] = [round(length, 3)]
    for name, value in changes.items():
        if "shooter" in setup.learning_roles and name not in fixed_names:
            with suppress(SoccerError):  # An extension that exceeds a limit is omitted.
                rules = rules.changed({name: value})
    keepers = setup.keeper.children if "keeper.actions" in fixed_names else FREE_KEEPERS
    fields = {"zones": rules.build_discretization(), "parameters": rules}
    return replace(setup, parameters=rules).replace_learning_policies(
        Policy.create_untrained(LEARNED, build_actions(role, rules, keepers), **fields)
        for role in setup.learning_roles
    )


def add_fine_tilings(setup: Setup) -> Setup:
    """Return `setup` with learners that have zero weights on tilings over `close_range`."""
    rules, tilings = setup.parameters, []
    max_distance = 1.05 - rules.get_start_regions()["ball_x"][0] / rules.pitch.half_length
    max_angle = 0.45 if has_fixed_start(rules) else 1
    low = np.array([0.15, -max_angle, 0.15, -0.55, -1, -1, 0])
    span = np.array([max(max_distance, 0.3), max_angle, 0.8, 0.55, 1, 1, 1]) - low
    for index in range(LEARNER.tilings):
        repeat, kind = divmod(index, len(TILING_BINS))
        bins = np.array(TILING_BINS[kind])
        width = span / bins.clip(min=1)
        # Two tilings of one kind are half a bin apart. Irrational steps separate the kinds.
        offset = (repeat / 2 + (kind + 1) * np.sqrt([2, 3, 5, 7, 11, 13, 17])) % 1
        columns = {"low": low - offset * width, "width": width, "bins": bins + 1}
        tilings.append(Tiling.model_validate({k: v.tolist() for k, v in columns.items()}))
    fields = {"state": resolve_function("close_range", "features"), "tilings": tuple(tilings)}
    for policy in setup.learning_policies:
        zeros = np.zeros((sum(math.prod(t.bins) for t in tilings), len(policy.actions)), int)
        setup = setup.replace_learning_policies([policy.replace_tables(zeros, zeros, **fields)])
    return setup


def _randomize_start(rules: Parameters) -> Parameters:
    """Return `rules` with a fixed start replaced by a region between that start and the goal."""
    if not has_fixed_start(rules):
        return rules
    regions, pitch = rules.get_start_regions(), rules.pitch
    x, y, goal_x = regions["ball_x"][0], regions["ball_y"][0], pitch.half_length
    max_y = min(abs(y) + 1.7 * pitch.post, pitch.width / 2)
    keeper_x = max(x + (goal_x - x) / 4, goal_x - rules.keeper_region[0])
    start = {
        "ball_x": [x, x + (goal_x - x) * 2 / 3],
        "ball_y": [-max_y, max_y],
        "keeper_x": [keeper_x, goal_x],
        "keeper_y": [-pitch.post, pitch.post],
        "keeper_heading": [-180, 180],
    }
    return rules.changed({"start": start})


def split_episodes(episodes: int, stage_count: int) -> list[int]:
    """Return `stage_count` nearly equal episode counts whose sum is `episodes`."""
    bounds = (episodes * stage // stage_count for stage in range(stage_count + 1))
    return [stop - start for start, stop in pairwise(bounds)]


def train_stage(
    setup: Setup,
    learner: Learner,
    episodes: int,
    seed: int,
    stage: int,
    scope: Scope,
    explores: bool,
) -> Setup:
    """Return `setup` with its learners' tables after `episodes` more of `learner`.

    `seed` and the index `stage` select the random streams. `explores` selects exploring starts.
    """
    rules = _randomize_start(setup.parameters) if explores else setup.parameters
    session = DuelSession(replace(setup, parameters=rules), learner, episodes, seed, stage, scope)
    session.train_episodes(0, episodes)
    pairs = zip(setup.learning_policies, session.tables, strict=True)
    return setup.replace_learning_policies(p.replace_tables(*tables) for p, tables in pairs)


def finalize_policy(setup: Setup, role: Role, scope: Scope, **metadata: object) -> Policy:
    """Return the policy of `role`, with snapshots of its functions and its training `metadata`."""
    opponent = setup.get_player(get_other_role(role))
    setup = setup.replace_player(opponent)
    fields = {"training": {"against": opponent.name} | metadata, "reward": setup.reward}
    return freeze_functions(setup.learning_policy, setup, scope).model_copy(update=fields)


def train_response(setup: Setup, episodes: int, seed: int) -> Policy:
    """Return a greedy response to the fixed side of `setup`. It starts from any existing tiles."""
    scope = Scope()
    setup = setup if setup.learning_policy.tilings else add_fine_tilings(setup)
    counts = split_episodes(episodes, len(RESPONSE_TEMPERATURES))
    for stage, temperature in enumerate(RESPONSE_TEMPERATURES):
        learner = LEARNER.model_copy(update={"temperature": temperature})
        explores = stage < EXPLORING_STAGE_COUNT
        setup = train_stage(setup, learner, counts[stage], seed, stage, scope, explores)
    return finalize_policy(setup, setup.learning_roles[0], scope, episodes=episodes, seed=seed)
