"""`soccer.train`: reference success rates, reproducibility, warm starts and self-play."""

import shutil
from pathlib import Path

import learning_helpers
import numpy as np
import pytest
from learning_helpers import (
    build_learner_settings,
    compute_grid_state,
    compute_reward,
    dyna_q,
    train_q_values,
    train_threshold,
)
from scipy import stats

import soccer


@pytest.mark.parametrize(
    ("role", "opponent", "min_rate"),
    [
        ("shooter", "sway", 0.774),
        ("shooter", "intercept", 0.881),
        ("shooter", "charge", 0.446),
        ("keeper", "random", 0.832),
        ("keeper", "near", 0.728 - 0.01),
    ],
)
def test_default_learner_reaches_reference_rate(role, opponent, min_rate):
    players = {"shooter": opponent, "keeper": opponent}
    rates = []
    for run in range(8):
        players[role] = soccer.train(role, opponent, run=run).policy
        rates.append(soccer.evaluate(**players, episodes=20_000, seed=run).success_rate(role))
    assert np.mean(rates) > min_rate - 4 * stats.sem(rates)


def test_textbook_learner_matches_reference_rate():
    policies = [soccer.train("shooter", "sway", "textbook", run=run).policy for run in range(12)]
    rates = [soccer.evaluate(p, "sway", 20_000, seed=n).goal_rate for n, p in enumerate(policies)]
    # The reference is a mean of 12 runs too, so it has the same standard error.
    assert np.mean(rates) == pytest.approx(0.726, abs=4 * 2**0.5 * stats.sem(rates))


@pytest.mark.parametrize(
    ("role", "opponent", "min_rate"),
    [
        *(("shooter", "sway", 0.955), ("shooter", "intercept", 0.93), ("shooter", "charge", 0.625)),
        *(("keeper", "near", 0.725), ("keeper", "random", 0.835)),
    ],
)
def test_tiles_learner_reaches_reference_rate(role, opponent, min_rate):
    players, rates = {"shooter": opponent, "keeper": opponent}, []
    for run in range(6):
        players[role] = soccer.train(role, opponent, "tiles", run=run).policy
        rates.append(soccer.evaluate(**players, episodes=20_000, run=run).success_rate(role))
    assert np.mean(rates) > min_rate - 4 * stats.sem(rates)


def test_every_episode_counts_toward_budget():
    keeper = soccer.train("keeper", "centre", episodes=3_000).policy  # One decision an episode.
    assert keeper.visits.sum() == 3_000


def test_run_depends_only_on_seed_and_index():
    first, repeated, *others = (
        soccer.train("shooter", "random", episodes=5_000, **options).policy.q_values
        for options in ({}, {}, {"run": 1}, {"seed": 1})
    )
    assert (first == repeated).all()
    assert not any((first == other).all() for other in others)


def test_curve_separates_greedy_and_training_rates():
    training = soccer.train("shooter", "intercept", "textbook", 200_000)
    checkpoint, expected = (
        training.curve[-1],
        soccer.evaluate(training.policy, "intercept", 40_000).goal_rate,
    )
    assert checkpoint.success_rate == pytest.approx(expected, abs=4 * (0.25 / 4_000) ** 0.5)
    assert checkpoint.training_rate < expected - 0.1


@pytest.mark.parametrize(
    ("role", "opponent"), [("shooter", "intercept"), ("keeper", "near"), ("keeper", "learned")]
)
def test_default_learner_is_independent_of_episode_budget(role, opponent):
    expected = soccer.train(role, opponent, episodes=1_250).policy.q_values
    for episode_count in (12_500, 50_000):
        training = soccer.train(role, opponent, episodes=episode_count)
        index = [checkpoint.episodes for checkpoint in training.curve].index(1_250)
        assert np.array_equal(training.q_tables[index], expected)


def test_final_interval_is_narrow_and_covers_true_rate():
    run_count, covered_count = 30, 0
    for run in range(run_count):
        training = soccer.train("keeper", "centre", "textbook", 500, run=run)
        low, high = training.intervals[-1]
        assert low < training.curve[-1].success_rate < high < low + 2 * 1.96 * 0.5 / 4_000**0.5
        true_rate = soccer.evaluate("centre", training.policy, 50_000).success_rate("keeper")
        covered_count += low < true_rate < high
    # The error of `true_rate` reduces the coverage from 95% to 94%.
    assert covered_count >= stats.binom.ppf(1e-4, run_count, 0.94)


def test_policy_equals_that_of_experiment_run(tmp_path):
    experiment = soccer.Experiment(runs=2, episodes=500, test_episodes=100, best_found=False)
    expected = soccer.run(experiment, tmp_path).policy(0, 1).q_values
    actual = soccer.train("shooter", "sway", episodes=500, run=1).policy.q_values
    assert np.array_equal(actual, expected)


def hold_position(view):
    return view.keeper.x, view.keeper.y


def test_keeper_actions_accept_any_keeper():
    actions = [hold_position, "random", soccer.mix({"sway": 1, "still": 1}), "intercept"]
    policy = soccer.train("keeper", "near", settings={"keeper.actions": actions}).policy
    assert policy.actions[policy.visits.sum(axis=0).argmax()].name == "intercept"


def test_keeper_with_depth_actions_beats_charge():
    policy = soccer.train("keeper", "near", settings={"keeper.actions": "depths"}).policy
    assert len({*policy.q_values.argmax(axis=1)}) > 2
    learned, charge = (soccer.evaluate("near", keeper, 20_000) for keeper in (policy, "charge"))
    assert learned.interval()[1] < charge.interval()[0] - 0.05


@pytest.mark.parametrize(
    "setting",
    [
        *({"alpha": 0.2}, {"alpha_decay": 0.6}, {"alpha_patience": 2}, {"gamma": 0.5}),
        *({"trace": 0}, {"epsilon": 0.5}, {"final_epsilon": 0.5}, {"bonus": 0}, {"rule": "sarsa"}),
        *({"initial_value": 1}, {"persistence": False}, {"opening": 0.15}),
    ],
    ids=str,
)
def test_each_hyperparameter_has_effect(setting):
    baseline, changed = (
        soccer.train("shooter", "sway", episodes=2_000, settings=settings).policy.q_values
        for settings in ({}, build_learner_settings(**setting))
    )
    assert (baseline != changed).any()


def test_training_curve_and_test_episodes_are_disjoint():
    def record_starts(play):
        positions = []

        def keeper(view):
            positions.extend([view.ball] * (view.time == 0))
            return view.keeper

        play(keeper)
        return positions

    training_starts = record_starts(lambda keeper: soccer.train("shooter", keeper, "textbook", 300))
    test_starts = record_starts(lambda keeper: soccer.evaluate("dribble", keeper, 300))
    assert len({*training_starts, *test_starts}) == len(training_starts) + 300


@pytest.mark.parametrize("learner", ["default", "tiles"])
def test_warm_start_retains_q_values(learner):
    first = soccer.train("shooter", "sway", learner, 5_000).policy
    resumed = soccer.train(
        "shooter", "charge", learner, 1, settings={"initial_policy": first}
    ).policy
    is_same = resumed.visits == first.visits.clip(max=1)
    assert 0 < (~is_same).sum() < 0.1 * first.visits.astype(bool).sum()
    assert (resumed.q_values == first.q_values)[is_same].all()
    with pytest.raises(
        soccer.SoccerError, match=r"initial_policy has .* tilings, but learner\.tilings"
    ):
        train_q_values({"default": "tiles", "tiles": "default"}[learner], initial_policy=first)


def test_warm_start_retains_visits_only_in_same_game():
    first = soccer.train("shooter", "intercept").policy
    same = soccer.train("shooter", "intercept", episodes=1, settings={"initial_policy": first})
    assert (same.policy.visits >= first.visits).all()
    other = soccer.train("shooter", "charge", episodes=5_000, settings={"initial_policy": first})
    near = soccer.evaluate("near", "charge").interval()[1]
    assert soccer.evaluate(other.policy, "charge").interval()[0] > near


@pytest.mark.parametrize("learner", ["default", "tiles"])
def test_self_play_improves_both_sides(learner):
    keeper = soccer.train("keeper", "learned", learner)
    shooter = keeper.opponent
    assert (keeper.policy.role, shooter.policy.role) == ("keeper", "shooter")
    assert keeper.curve[-1].training_rate + shooter.curve[-1].training_rate == pytest.approx(1)
    interval = soccer.evaluate(shooter.policy, keeper.policy, 20_000).interval()
    assert soccer.evaluate("random", keeper.policy, 20_000).interval()[1] < interval[0]
    assert soccer.evaluate(shooter.policy, "random", 20_000).interval()[0] > interval[1]


def test_experiment_with_every_function_kind_reruns_without_source_files(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(learning_helpers.__file__, "custom.py")
    soccer.save_player(soccer.train("shooter", "sway", episodes=500).policy, "first.json")
    cases = [
        {"arm": "tiles", "learner": "tiles"},
        {
            "arm": "custom",
            "learner": "custom.py:dyna_q",
            "state": compute_grid_state,
            "reward": compute_reward,
        },
        {"arm": "explorer", "learner": "custom_choice", "dyna_q.planning": 2},
        {"arm": "features", "learner": "tiles", "learner.features": "custom.py:compute_features"},
        {"arm": "outside", "learner": train_threshold},
        {"arm": "warm start", "initial_policy": "first.json"},
        {"arm": "both", "keeper": "learned"},
    ]
    learners = {"custom_choice": {"choose": "custom.py:choose_epsilon_greedy", "update": dyna_q}}
    sizes = {"runs": 2, "episodes": 200, "test_episodes": 200, "best_found": False}
    first = soccer.run(soccer.Experiment(cases=cases, learners=learners, **sizes), "first")
    assert "runs as Python" not in capsys.readouterr().err
    assert len(first.comparisons) == 21 and first.curves["cell"].nunique() == 7
    expected = soccer.evaluate(first.policy(4, 1), "sway", 200, run=1)
    assert first.runs.query("cell == 4")["goal"].iloc[1] == expected.outcomes["goal"]
    Path("custom.py").unlink(), Path("first.json").unlink()
    rerun = soccer.run(soccer.load_experiment("first"), "rerun", workers=1)
    assert rerun.runs.equals(first.runs) and rerun.experiment == first.experiment
    # The report must not run user code.
    monkeypatch.delattr("soccer.user_code.loader.PrivateModules.load_function")
    assert soccer.write_report("first", formats=["png"]).exists()
