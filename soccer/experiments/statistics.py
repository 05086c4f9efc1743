"""Confidence intervals and hypothesis tests whose sampling unit is the independent run.

Samples have one row per run. With a single run, intervals and p-values are NaN.

Identical samples have a standard error that depends on their resolution. `episodes`, the number
of episodes per rate, sets that resolution. The default is the coarsest one that fits the values.
"""

import math
import sys
import warnings
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# scipy.stats.t calls these functions too, but takes a second longer to import.
from scipy.special import stdtr, stdtrit

from soccer.errors import SoccerError, require_count

SIGNIFICANCE_LEVEL = 0.05
# Identical samples get a standard error of this many episodes in their total. The margin is then
# at least 3.9 episodes, and the exact 95% interval for a count of 0 is 0 to 3.7.
ZERO_VARIANCE_ERROR = 2
MAX_DENOMINATOR = 10**6
RELATIVE_TOLERANCE = 4 * np.finfo(float).eps


class Estimate(NamedTuple):
    """A mean and the bounds of its 95% confidence interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Difference(NamedTuple):
    """A mean difference, its 95% confidence interval, and its raw and Holm-adjusted p-values."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray
    p_holm: np.ndarray


def mean_interval(samples: ArrayLike, episodes: ArrayLike | None = None) -> Estimate:
    """Estimate the mean of each column, with Student's 95% confidence interval.

    Args:
        samples: Numbers with one row per run. NaN marks a missing value.
        episodes: For rates, the number of episodes per sample: one count, or one per
            sample. It sets the standard error of a column whose samples are identical.

    Returns:
        The `mean`, `low` and `high` of each column, in the unit of `samples`.
    """
    values = _parse_samples("samples", samples)
    return _estimate_difference(values, np.zeros_like(values), episodes)[0]


def compute_rate_interval(samples: ArrayLike, episodes: ArrayLike | None = None) -> Estimate:
    """Return `mean_interval`, clipped to the range from 0 to 1."""
    return Estimate(*(np.clip(value, 0, 1) for value in mean_interval(samples, episodes)))


def paired_difference(
    first: ArrayLike, second: ArrayLike, episodes: ArrayLike | None = None
) -> Difference:
    """Estimate `first - second` in each column, with a two-sided paired t-test.

    Args:
        first: Numbers with one row per run. NaN marks a missing value.
        second: Samples of the same shape, or one number.
        episodes: For rates, the number of episodes per sample, as in `mean_interval`.

    Returns:
        For each column, the `mean` difference, the `low` and `high` bounds of its 95% interval,
        the p-value `p`, and `p_holm`, which has Holm's correction across the columns.
    """
    first = _parse_samples("first", first)
    second = np.full(first.shape, second) if isinstance(second, int | float) else second
    second = _parse_samples("second", second)
    if first.shape != second.shape:
        raise SoccerError(f"second must have samples of shape {first.shape}, not {second.shape}.")
    estimate, error, degrees_of_freedom = _estimate_difference(first, second, episodes)
    p = 2 * stdtr(degrees_of_freedom, -abs(estimate.mean) / error)
    return Difference(*estimate, p, holm(p))


def holm(p_values: ArrayLike, *, omitted_count: int = 0) -> np.ndarray:
    """Apply Holm's correction for multiple comparisons.

    Args:
        p_values: The p-values of a family of tests, in any shape. NaN does not count as a test.
        omitted_count: The number of further tests in the family, which count as having p = 1.

    Returns:
        The adjusted p-values, in the same shape.
    """
    require_count("omitted_count", omitted_count, sys.maxsize, minimum=0)
    p = np.ravel(p_values)
    order = np.argsort(p)  # NaN sorts last.
    remaining_counts = np.isfinite(p).sum() + omitted_count - np.arange(len(p))
    adjusted = np.empty(len(p))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * remaining_counts))
    return adjusted.reshape(np.shape(p_values))


def average_in_blocks(runs: ArrayLike, count: int) -> np.ndarray:
    """Return `count` samples with the mean of `runs`, to pair with an arm that has `count` runs.

    Block i holds runs i, i + count and so on, so it shares its noise with the other arm's run i.
    """
    values = np.asarray(runs, float)
    if len(values) == count:
        return values
    sums = np.bincount(np.arange(len(values)) % count, values - values.mean())
    return values.mean() + sums * count / len(values)


def _parse_samples(name: str, samples: ArrayLike) -> np.ndarray:
    with suppress(TypeError, ValueError):
        values = np.asarray(samples, float)
        if values.ndim and len(values) and not np.isinf(values).any():
            return values
    raise SoccerError(f"{name} must have finite samples, one row per run, not {samples!r:.60}.")


def _estimate_difference(
    first: np.ndarray, second: np.ndarray, episodes: ArrayLike | None
) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """Return the estimate of `first - second`, its standard error and its degrees of freedom."""
    values, operands = first - second, np.concatenate([first, second])
    run_counts = np.isfinite(values).sum(axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        mean = np.nanmean(values, axis=0)
        error = np.array(np.nanstd(values, axis=0, ddof=1) / run_counts**0.5)
        spread = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
        is_constant = spread <= RELATIVE_TOLERANCE * np.nanmax(abs(operands), axis=0)
        if episodes is None:
            steps = [*map(_infer_resolution, np.moveaxis(operands, 0, -1)[is_constant])]
            error[is_constant] = ZERO_VARIANCE_ERROR * np.array(steps) / run_counts[is_constant]
        else:
            error[is_constant] = ZERO_VARIANCE_ERROR / _sum_episodes(episodes, values)[is_constant]
    margin = stdtrit(run_counts - 1, 1 - SIGNIFICANCE_LEVEL / 2) * error
    return Estimate(mean, mean - margin, mean + margin), error, run_counts - 1


def _infer_resolution(values: np.ndarray) -> float:
    """Return the largest 1 / n that divides all `values`, such as 1 / 50 for 0.54 and 0.5."""
    values = np.unique(values[np.isfinite(values)])
    denominator, scale = 1, max(1.0, float(abs(values).max()))
    for value in values:
        fraction = Fraction(value).limit_denominator(math.ceil(MAX_DENOMINATOR / scale))
        denominator = math.lcm(denominator, fraction.denominator)
        if denominator > MAX_DENOMINATOR or abs(value - fraction) > RELATIVE_TOLERANCE * scale:
            return scale  # The values are not ratios of counts, so their resolution is unknown.
    return 1 / denominator


def _sum_episodes(episodes: ArrayLike, values: np.ndarray) -> np.ndarray:
    """Return the total number of episodes of the finite `values` of each column."""
    with suppress(TypeError, ValueError):
        counts = np.broadcast_to(np.asarray(episodes, float), values.shape)
        if (counts[np.isfinite(values)] >= 1).all():
            return counts.sum(axis=0, where=np.isfinite(values))
    raise SoccerError(f"episodes must be a count >= 1, or one per sample, not {episodes!r:.60}.")
