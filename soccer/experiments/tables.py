"""The result tables, built from the outcome counts of finished jobs."""

from itertools import combinations, pairwise
from math import comb

import numpy as np
from pandas import DataFrame

from soccer.engine.state import OUTCOMES
from soccer.experiments import statistics
from soccer.experiments.directory import CellResult
from soccer.experiments.plan import Plan
from soccer.experiments.statistics import compute_rate_interval
from soccer.simulation.evaluation import Checkpoint

# A larger group lists only the pairs of arms that are adjacent in rank.
MAX_ARMS_FOR_ALL_PAIRS = 20
# Above this number of pairs times runs, the unlisted pairs are not tested, and count as p = 1.
MAX_PAIRED_SAMPLES = 2_000_000


def build_summary(results: list[CellResult], search_results: list[CellResult]) -> DataFrame:
    rows, searches = [], {result.cell.index: result for result in search_results}
    for result in results:
        cell, rates, outcomes = result.cell, result.compute_rates(), result.counts.sum(axis=(0, 1))
        mean, low, high = map(float, compute_rate_interval(rates, result.counts[0].sum()))
        search = searches.get(cell.index)
        best_rate = search.compute_rates().mean() if search else np.nan
        rows.append(
            {"cell": cell.index, **cell.labels, "role": cell.role, "runs": len(rates)}
            | {"success_rate": mean, "low": low, "high": high}
            | dict(zip(OUTCOMES, outcomes / outcomes.sum(), strict=True))
            | {"best_found": best_rate, "gap": best_rate - mean, "policies": result.directory}
            | {"best_found_policy": search.directory if search else ""}
        )
    return DataFrame(rows)


def build_run_table(results: list[CellResult]) -> DataFrame:
    rates = [result.compute_rates() for result in results]
    labels = DataFrame({"cell": result.cell.index} | result.cell.labels for result in results)
    table = labels.loc[labels.index.repeat([*map(len, rates)])].reset_index(drop=True)
    table = table.assign(run=table.groupby("cell").cumcount(), success_rate=np.concat(rates))
    counts = np.concat([result.counts.sum(axis=1) for result in results])
    return table.join(DataFrame(counts, columns=OUTCOMES))


def build_zone_table(result: CellResult) -> DataFrame:
    episodes = result.counts.sum(axis=-1)
    mean, low, high = compute_rate_interval(result.compute_rates(by_zone=True), episodes)
    columns = {"cell": result.cell.index, "zone": range(len(mean)), "episodes": episodes.sum(0)}
    return DataFrame(columns | {"success_rate": mean, "low": low, "high": high})


def build_curve_table(results: list[CellResult]) -> DataFrame:
    rows = []
    for result in (result for result in results if result.cell.trained_setups):
        cell, points = result.cell, result.curves.copy()
        if cell.role != cell.learning_role:
            points[..., 1:3] = 1 - points[..., 1:3]
        if cell.trained_setups[-1].digest == cell.setup.digest:
            # The test measures the final policy too, and the other tables report that estimate.
            points[:, -1, 1] = result.compute_rates()
        for run, curve in enumerate(points.tolist()):
            rows += [[cell.index, run, int(episodes), *values] for episodes, *values in curve]
    return DataFrame(rows, columns=["cell", "run", *Checkpoint._fields])


def build_comparisons(results: list[CellResult], plan: Plan) -> DataFrame:
    """Return the paired tests of each group's arms, with Holm's correction over all groups."""
    labels = DataFrame(result.cell.labels for result in results)
    rates = [result.compute_rates() for result in results]
    pairs, listed_count, omitted_count = _select_pairs(labels, rates, plan)
    earlier, later = np.array(pairs, int).reshape(-1, 2).T
    samples, baselines = np.full((2, plan.experiment.runs, len(pairs)), np.nan)
    for column, (versus, cell) in enumerate(pairs):
        run_count = min(len(rates[cell]), len(rates[versus]))
        samples[:run_count, column] = statistics.average_in_blocks(rates[cell], run_count)
        baselines[:run_count, column] = statistics.average_in_blocks(rates[versus], run_count)
    test = statistics.paired_difference(samples, baselines, plan.experiment.test_episodes)
    test = test._replace(p_holm=statistics.holm(test.p, omitted_count=omitted_count))
    groups, arms = labels[["group", "arm"]].to_numpy().T
    indices = np.array([result.cell.index for result in results])  # Failed cells leave gaps.
    columns = {"cell": indices[later], "versus_cell": indices[earlier]}
    columns |= {"group": groups[later], "arm": arms[later], "versus": arms[earlier]}
    columns |= test._asdict() | {"significant": test.p_holm < statistics.SIGNIFICANCE_LEVEL}
    return DataFrame(columns).head(listed_count).rename(columns={"mean": "difference"})


def _select_pairs(
    labels: DataFrame, rates: list[np.ndarray], plan: Plan
) -> tuple[list[tuple[int, int]], int, int]:
    """Return the row pairs to test, how many of the first to list, and the untested pair count.

    Adjacency in rank depends on the data, so the family of tests has all pairs of such a group.
    """
    pairs: list[tuple[int, int]] = []
    rankings = []
    for _, group in labels.groupby("group", sort=False)["arm"]:
        if plan.arm_axis in plan.numeric_axes:
            pairs += pairwise(group.index)
        elif len(group) <= MAX_ARMS_FOR_ALL_PAIRS:
            pairs += combinations(group.index, 2)
        else:
            rankings.append(sorted(group.index, key=lambda row: -rates[row].mean()))
            pairs += ((lower, higher) for higher, lower in pairwise(rankings[-1]))
    listed_count = len(pairs)
    unlisted_count = sum(comb(len(ranking) - 1, 2) for ranking in rankings)
    if (listed_count + unlisted_count) * plan.experiment.runs > MAX_PAIRED_SAMPLES:
        return pairs, listed_count, unlisted_count
    for ranking in rankings:
        for index, higher in enumerate(ranking):
            pairs += ((lower, higher) for lower in ranking[index + 2 :])
    return pairs, listed_count, 0
