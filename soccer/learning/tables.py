"""Surveys of a policy's state function in random play, and the steps that depend on them.

Before training, a survey determines the rows of the table: one for each state index, or one for
each tile. After training, it detects whether the policy's functions depend on modified globals.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from soccer import limits
from soccer.engine.rng import derive_key
from soccer.engine.state import TILES
from soccer.errors import SoccerError, StrategyError
from soccer.learning.duel_task import TableOverflowError, build_duel_task, record_features
from soccer.players.functions import Function
from soccer.players.models import ROLES, Policy, Tiling, get_other_role, map_functions
from soccer.players.registry import build_actions
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.user_code.snapshots import find_mutable_parts
from soccer.user_code.source import Scope, Source, detach_sources

SURVEY_EPISODE_COUNT, PROBE_EPISODE_COUNT = 2_000, 500
# The number of features in successive tilings, and for each number the bins along a feature.
TILING_DIMENSIONS = (2, 3, 4, 2, 3, 5)
BIN_COUNTS = {1: 16, 2: 10, 3: 7, 4: 5, 5: 4}


def _run_survey(setup: Setup, scope: Scope, episodes: int, purpose: str = "survey") -> tuple:
    """Return (policy, its `state` results in random play) for each learner, and the win counts.

    The episodes depend only on `purpose`, so they are the same for every run.
    """
    simulator, policies = Simulator(setup, scope), setup.learning_policies
    key = derive_key(0, purpose)
    task, values = build_duel_task(simulator, key), np.zeros((8 * episodes, 2, limits.MAX_FEATURES))
    for policy in policies:
        node = simulator.context.nodes[ROLES.index(policy.role)]
        if policy.state:  # With no tilings, every result maps to state 0 and cannot overflow.
            node["observation_kind"], node["state_count"], node["tiling_count"] = TILES, 1, 0
    action_counts = len(policies[0].actions), len(policies[-1].actions)
    with simulator.activate_run(key):
        row_count = record_features(task, action_counts, episodes, values)
    return [(p, values[:row_count, ROLES.index(p.role)]) for p in policies], task["win_counts"]


def size_tables(setup: Setup, scope: Scope, episodes: int = SURVEY_EPISODE_COUNT) -> Setup:
    """Return `setup` with a table row for each index that a state function returns in a survey."""
    if not any(policy.state and not policy.tilings for policy in setup.learning_policies):
        return setup
    samples, _ = _run_survey(setup, scope, episodes)
    policies = (policy.pad_tables(int(values[:, 0].max()) + 1) for policy, values in samples)
    return setup.replace_learning_policies(policies)


def retry_with_larger_tables[T](setup: Setup, scope: Scope, job: Callable[[Setup], T]) -> T:
    """Return `job(setup)`, restarting it with larger tables after each `TableOverflowError`."""
    setup = size_tables(setup, scope)
    while True:
        try:
            return job(setup)
        except TableOverflowError:
            scope.clear()
            for policy in (policy for policy in setup.learning_policies if not policy.tilings):
                row_count = min(math.ceil(1.5 * len(policy.q_values)), limits.MAX_STATES)
                setup = setup.replace_learning_policies([policy.pad_tables(row_count)])


def add_tilings(setup: Setup, scope: Scope, features: Function, count: int) -> Setup:
    """Return `setup` with `count` tilings over the ranges that `features` takes in a survey."""
    policies = (policy.model_copy(update={"state": features}) for policy in setup.learning_policies)
    samples, _ = _run_survey(setup.replace_learning_policies(policies), scope, SURVEY_EPISODE_COUNT)
    for policy, values in samples:
        is_set = ~np.isnan(values)
        if (is_set != is_set[0]).any():
            raise SoccerError(
                f"learner.features={features.name} must always return the same number of features, "
                f"but returned {np.unique(is_set.sum(axis=1)).tolist()}."
            )
        low, high = np.quantile(values[:, is_set[0]], (0.001, 0.999), axis=0)
        tilings = _build_tilings(low, high, count)
        zeros = np.zeros((sum(math.prod(t.bins) for t in tilings), len(policy.actions)), int)
        setup = setup.replace_learning_policies(
            [policy.replace_tables(zeros, zeros, tilings=tilings)]
        )
    return setup


def _build_tilings(low: np.ndarray, high: np.ndarray, count: int) -> tuple[Tiling, ...]:
    """Return `count` tilings over subsets of the features, whose ranges are `low` to `high`."""
    subsets = _select_subsets(len(low), count)
    bin_counts = np.array([[BIN_COUNTS[size]] for size in subsets.sum(axis=1)])
    is_used = subsets & (high > low)
    widths, bins = (
        np.where(is_used, (high - low) / bin_counts, 1),
        np.where(is_used, bin_counts + 1, 1),
    )
    # The offsets are odd multiples, so that the edges of two tilings do not coincide.
    offsets = np.outer(np.arange(count) + 0.5, 2 * np.arange(len(low)) + 1) / count % 1
    rows = zip((low - offsets * widths).tolist(), widths.tolist(), bins.tolist(), strict=True)
    return tuple(Tiling(low=(*a,), width=(*b,), bins=(*c,)) for a, b, c in rows)


@cache
def _select_subsets(feature_count: int, tiling_count: int) -> np.ndarray:
    """Return whether each tiling uses each feature, as a matrix that callers must not modify.

    Small subsets generalise, and large ones discriminate between states. Each tiling takes the
    subset whose pairs of features have occurred least often in the previous ones.
    """
    is_used, pair_counts = np.zeros((tiling_count, feature_count), bool), Counter[tuple[int, ...]]()
    for index, dimension in enumerate(np.resize(TILING_DIMENSIONS, tiling_count)):
        subsets = combinations(range(feature_count), min(dimension, feature_count))
        subset = min(subsets, key=lambda s: sum(pair_counts[pair] for pair in combinations(s, 2)))
        pair_counts.update(combinations(subset, 2))
        is_used[index, subset] = True
    return is_used


def freeze_functions(policy: Policy, setup: Setup, scope: Scope) -> Policy:
    """Return `policy` with snapshots of its functions in `scope`, if training has modified them.

    A function counts as modified if its results differ from a new instance's. An in-memory object
    retains its state. Raise `StrategyError` if no equivalent snapshot can be made.
    """
    opponent = setup.get_player(get_other_role(policy.role))
    trained = {
        s: Source(s.function, in_memory_object=scope.get_instance(s), is_generated=True)
        for s in _find_python_sources(policy, scope)
        if s.in_memory_object is None
    }

    def probe_sources(replacements: dict[Source, Source], purpose: str) -> bytes:
        learner = _replace_sources(policy, replacements).model_copy(update={"training": {}})
        actions = build_actions(opponent.role, setup.parameters)
        probe = replace(setup, reward=None, learner=None).replace_learning_policies([learner])
        probe = probe.replace_player(Policy.create_untrained("random", actions))
        [(_, values)], win_counts = _run_survey(probe, Scope(), PROBE_EPISODE_COUNT, purpose)
        return values.tobytes() + win_counts.tobytes()

    if not trained or probe_sources(trained, "probe") == probe_sources({}, "probe"):
        return policy
    prefix = f"{next(iter(trained)).function} depends on a global that training modified, and that"
    advice = "Compute its result from the view alone."
    if data_files := [path for source in trained for path in source.data_files]:
        advice += " Or list the file in DATA_FILES, to allow copies of it."
        raise StrategyError(f"{prefix} may hold the contents of {data_files[0]}. {advice}")
    try:
        parts = find_mutable_parts([source.in_memory_object for source in trained.values()], "it")
        snapshots = [replace(s, copier=None) for s in detach_sources([*trained.values()])]
    except StrategyError as error:
        cause = str(error).partition(". Define it")[0]
        raise StrategyError(f"{prefix} cannot be saved: {cause}. {advice}") from None
    for source in _find_python_sources(opponent, scope):
        is_related = any(map(source.is_related, trained))
        if is_related and parts.keys() & find_mutable_parts(scope.get_instance(source), "it"):
            raise StrategyError(f"{prefix} is shared with the opponent {source.function}. {advice}")
    frozen = dict(zip(trained, snapshots, strict=True))
    if probe_sources(trained, "verify") != probe_sources(frozen, "verify"):
        raise StrategyError(f"{prefix} cannot be saved: a copy gives different results. {advice}")
    return _replace_sources(policy, frozen)


def _find_python_sources(player: Any, scope: Scope) -> list[Source]:
    """Return the sources of the functions of `player` that have run as Python in `scope`."""
    sources = {function.source for function in player.get_functions()}
    return [source for source in scope.python_sources if source in sources]


def _replace_sources(policy: Policy, replacements: dict[Source, Source]) -> Any:
    def replace_source(function: Any) -> Any:
        source = replacements.get(function.source, function.source)
        return function.model_copy(update={"source": source})

    return map_functions(policy, replace_source, in_trained=True)
