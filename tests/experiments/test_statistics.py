"""Confidence intervals and tests, checked against SciPy, closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats

import soccer
from soccer.experiments.statistics import average_in_blocks, compute_rate_interval, holm

TRIAL_COUNT = 4_000


def is_within_sampling_error(fraction, expected, trial_count):
    return abs(fraction - expected) < 4 * (expected * (1 - expected) / trial_count) ** 0.5


def simulate_rates(rng, run_count, trial_count=TRIAL_COUNT):
    """Return noisy estimates of true rates that vary by run around a mean of 0.7."""
    return rng.binomial(2_000, rng.beta(140, 60, (run_count, trial_count))) / 2_000


@pytest.mark.parametrize("run_count", [3, 30])
def test_interval_coverage_is_95_percent(run_count):
    _, low, high = soccer.mean_interval(simulate_rates(np.random.default_rng(0), run_count))
    assert is_within_sampling_error(np.mean((low < 0.7) & (high > 0.7)), 0.95, TRIAL_COUNT)


@pytest.mark.parametrize("run_count", [3, 30])
def test_false_positive_rate_is_5_percent(run_count):
    rng = np.random.default_rng(0)
    result = soccer.paired_difference(
        simulate_rates(rng, run_count), simulate_rates(rng, run_count)
    )
    assert is_within_sampling_error(np.mean(result.p < 0.05), 0.05, TRIAL_COUNT)


@pytest.mark.parametrize("noise_std", [0, 0.1])
@pytest.mark.parametrize(("run_count", "smaller_run_count"), [(30, 10), (30, 20), (5, 3), (3, 2)])
def test_false_positive_rate_with_unequal_run_counts(run_count, smaller_run_count, noise_std):
    rng = np.random.default_rng(0)
    shared_noise = rng.normal(0, noise_std, (run_count, TRIAL_COUNT))
    first, second = (simulate_rates(rng, run_count) + shared_noise for _ in range(2))
    blocks = np.transpose([average_in_blocks(trial, smaller_run_count) for trial in first.T])
    result = soccer.paired_difference(blocks, second[:smaller_run_count])
    assert result.mean == pytest.approx(
        first.mean(axis=0) - second[:smaller_run_count].mean(axis=0)
    )
    assert is_within_sampling_error(np.mean(result.p < 0.05), 0.05, TRIAL_COUNT)


def test_holm_limits_the_familywise_error_rate():
    rng, has_false_positive = np.random.default_rng(0), []
    for _ in range(1_000):
        first, second = simulate_rates(rng, 10, 6), simulate_rates(rng, 10, 6)
        has_false_positive.append((soccer.paired_difference(first, second).p_holm < 0.05).any())
    assert is_within_sampling_error(np.mean(has_false_positive), 0.05, 1_000)


def test_interval_coverage_with_real_runs(tmp_path):
    """Correlation between runs is detectable only by repeating the entire experiment."""
    seed_count, size = 60, {"runs": 10, "episodes": 300, "test_episodes": 300, "best_found": False}
    results = [
        soccer.run(soccer.Experiment(seed=n, **size), tmp_path / str(n)) for n in range(seed_count)
    ]
    rates = np.array([result.runs["success_rate"] for result in results])
    low, high = np.array([result.summary.loc[0, ["low", "high"]] for result in results], float).T
    assert is_within_sampling_error(
        np.mean((low < rates.mean()) & (rates.mean() < high)), 0.95, seed_count
    )
    # The variance between experiments matches the variance between their runs.
    assert stats.norm.cdf(-4) < stats.f_oneway(*rates).pvalue < stats.norm.cdf(4)


@pytest.mark.parametrize("episodes", [None, 100])
def test_identical_differences_have_a_nonzero_error(episodes):
    # The standard error is 2 / 200, and the t quantile 12.706. In floats, the differences differ.
    result = soccer.paired_difference([0.55, 0.47], [0.51, 0.43], episodes)
    assert result[:3] == pytest.approx((0.04, 0.04 - 0.12706, 0.04 + 0.12706), abs=1e-5)
    assert result.p == pytest.approx(1 - 2 * np.arctan(4) / np.pi)  # Cauchy's tails beyond t = 4.


def test_constant_rate_has_a_nonempty_interval():
    t_quantile = 4.302653  # The t quantile for three runs.
    assert compute_rate_interval([0, 0, 0], 1_000) == pytest.approx((0, 0, t_quantile * 2 / 3_000))
    assert compute_rate_interval([1, 1, 1], 1_000) == pytest.approx(
        (1, 1 - t_quantile * 2 / 3_000, 1)
    )
    assert compute_rate_interval([0, 0, 0]) == (0, 0, 1)
    assert compute_rate_interval([0.7] * 3).high == pytest.approx(0.7 + t_quantile * 2 / 30)
    assert soccer.mean_interval([1000 * np.pi] * 3).low < 0
    # A run without episodes in a zone is excluded from that column only.
    zones = [[0, 0.2], [np.nan, 0.4], [0, 0.6], [0, np.nan]]
    high = compute_rate_interval(zones, [[10, 5], [99, 5], [20, 5], [70, 0]]).high
    assert high == pytest.approx([t_quantile * 2 / 100, 0.4 + t_quantile * 0.2 / 3**0.5])


@pytest.mark.parametrize("has_episodes", [False, True])
@pytest.mark.parametrize(
    ("run_count", "episodes", "rate"), [(2, 100, 0.5), (3, 5, 0.5), (30, 50, 1e-3)]
)
def test_error_rates_hold_for_small_counts(run_count, episodes, rate, has_episodes):
    first, second = (
        np.random.default_rng(0).binomial(episodes, rate, (2, run_count, TRIAL_COUNT)) / episodes
    )
    _, low, high = compute_rate_interval(first, episodes if has_episodes else None)
    p = soccer.paired_difference(first, second, episodes if has_episodes else None).p
    max_error_rate = 0.05 + 4 * (0.05 * 0.95 / TRIAL_COUNT) ** 0.5
    assert (
        np.mean((rate < low) | (high < rate)) < max_error_rate
        and np.mean(p < 0.05) < max_error_rate
    )
    assert (low < high).all() and (p > 0).all()


@pytest.mark.parametrize("episodes", [0, np.nan, "many", [1, 2, 3]])
def test_invalid_episode_counts_are_rejected(episodes):
    with pytest.raises(soccer.SoccerError, match="episodes"):
        soccer.mean_interval([0.1, 0.2], episodes)


def test_resolution_is_inferred_from_the_common_denominator():
    # Quarters and sixths are twelfths, so the error is 2 / 24, as large as the difference.
    assert soccer.paired_difference([1 / 4] * 2, [1 / 6] * 2).p == pytest.approx(0.5)
    # The common denominator exceeds MAX_DENOMINATOR, so the standard error is 2 / 2.
    coprime_rates = [1 / 1_009, 1 / 1_013]
    assert soccer.paired_difference(coprime_rates, coprime_rates).high == pytest.approx(
        12.7062, abs=1e-4
    )


def test_paired_difference_accepts_a_scalar():
    assert soccer.paired_difference([0.4, 0.5, 0.9], 0.5).mean == pytest.approx(0.1)


def test_column_without_samples_gives_nan():
    assert np.isnan(soccer.mean_interval([[np.nan], [np.nan]])).all()


def test_wilson_interval_stays_within_0_and_1():
    for episodes in range(1, 100):
        goals, saves = (soccer.Evaluation(episodes * np.eye(5, dtype=int)[[n]]) for n in (0, 1))
        assert saves.interval()[0] >= 0 and goals.interval()[1] <= 1


def test_paired_difference_matches_scipy():
    first, second = np.random.default_rng(0).random((2, 12, 5))
    actual, expected = soccer.paired_difference(first, second), stats.ttest_rel(first, second)
    assert actual.p == pytest.approx(expected.pvalue)
    assert actual.low == pytest.approx(expected.confidence_interval().low)
    assert actual.high == pytest.approx(expected.confidence_interval().high)


def test_holm_matches_worked_examples():
    assert holm([[0.01], [0.04]]).tolist() == [[0.02], [0.04]]
    # In order: 0.005 x 4, 0.01 x 3, 0.03 x 2, and 0.04 x 1 raised to its predecessor.
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, np.nan, 0.01, 0.7]) == pytest.approx([1, np.nan, 0.03, 1], nan_ok=True)


def test_identical_arms_are_not_significant():
    assert soccer.paired_difference([0.5, 0.6, 0.7], [0.5, 0.6, 0.7]).p == 1


def test_single_run_has_no_interval_and_prints_a_note(command):
    arguments = "--shooter near --vary keeper=sway,charge --runs 1 --no-report --out one"
    assert "one run, which gives no interval" in command("run", *arguments.split())[1]
    results = soccer.Results("one")
    assert results.summary[["low", "high"]].isna().all(axis=None)
    assert results.comparisons["p"].isna().all() and not results.comparisons["significant"].any()


@pytest.mark.parametrize("second", [[0.5], [], [1, np.inf, 2], "abc", [[1], [1, 2], [3]]])
def test_invalid_paired_samples_are_rejected(second):
    with pytest.raises(soccer.SoccerError, match=r"[Ss]amples"):
        soccer.paired_difference([0.1, 0.2, 0.3], second)
