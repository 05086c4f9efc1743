"""The cells, tables and comparisons of an experiment, and the validation of its fields."""

import itertools
import tomllib

import numpy as np
import pytest
from scipy import stats

import soccer
from soccer import Experiment, SoccerError, migrations
from soccer.engine.rng import derive_key
from soccer.experiments import jobs, runner
from soccer.experiments.config import format_toml
from soccer.experiments.directory import CellResult
from soccer.experiments.plan import Plan
from soccer.learning import trainer

SMALL = {"runs": 4, "test_episodes": 400}
LEARNING = SMALL | {"episodes": 500, "best_found": False}
OUTCOMES = ["goal", "save", "miss", "tackle", "no_shot"]
KEEPER_CASES = [{"arm": name, "keeper": name} for name in ("sway", "charge")]


def deep(view, depth=1.0):
    return view.pitch.half_length - depth, 0.2 * view.ball.y


def keeper(view, speed=1.0):
    return 50.0, speed


def record_arguments(monkeypatch, function_name, index):
    """Return a list that receives argument `index` of each call of a function in `jobs`."""
    values, function = [], getattr(jobs, function_name)

    def record_call(*arguments):
        values.append(arguments[index])
        return function(*arguments)

    monkeypatch.setattr(jobs, function_name, record_call)
    return values


def test_comparison_pairs_arms_on_the_same_episodes(tmp_path):
    keepers = ["sway", "charge", soccer.variant("sway", "twin")]
    results = soccer.run(Experiment(shooter="near", vary={"keeper": keepers}, **SMALL), tmp_path)
    rates = results.runs.pivot(index="run", columns="arm", values="success_rate")
    assert rates["sway"].equals(rates["twin"]) and rates["sway"].nunique() > 1
    assert results.summary["role"].eq("keeper").all()
    assert np.allclose(results.summary["success_rate"], 1 - results.summary["goal"])
    assert results.runs[OUTCOMES].sum(axis=1).eq(400).all()
    first = results.runs.iloc[0][OUTCOMES].to_dict()
    assert first == soccer.evaluate("near", "sway", 400).outcomes
    pairs = results.comparisons.set_index(["arm", "versus"])
    p = stats.ttest_rel(rates["charge"], rates["sway"]).pvalue
    assert pairs.loc[("charge", "sway"), ["p", "p_holm"]].tolist() == pytest.approx([p, 3 * p])
    assert pairs.loc[("twin", "sway"), ["difference", "p"]].tolist() == [0, 1]
    assert results.best.empty and results.curves.empty


def test_run_equals_standalone_training_and_evaluation(tmp_path):
    results = soccer.run(Experiment(seed=5, **LEARNING), tmp_path)
    training = soccer.train("shooter", "sway", episodes=500, seed=5, run=3)
    assert np.array_equal(results.policy(run=3).q_values, training.policy.q_values)
    curve = results.curves.query("run == 3")["success_rate"].tolist()
    assert curve[:-1] == pytest.approx([point.success_rate for point in training.curve[:-1]])
    evaluation = soccer.evaluate(results.policy(), "sway", 400, seed=5)
    assert results.runs["success_rate"][0] == pytest.approx(evaluation.goal_rate)


def test_sweep_reruns_its_best_cell_on_new_seeds(tmp_path):
    sweep = Experiment(shooter="near", keeper=deep, vary={"deep.depth": np.arange(3)}, **SMALL)
    results = soccer.run(sweep, tmp_path / "four")
    (best,) = results.best.itertuples()
    assert best.cell == results.summary["success_rate"].idxmax() and best.role == "keeper"
    extended_runs = soccer.run(sweep.replaced(runs=8), tmp_path / "eight").runs
    new_runs = extended_runs[(extended_runs["cell"] == best.cell) & (extended_runs["run"] >= 4)]
    assert best.success_rate == pytest.approx(new_runs["success_rate"].mean())
    assert results.comparisons[["versus_cell", "cell"]].to_numpy().tolist() == [[0, 1], [1, 2]]


def test_capped_case_is_compared_by_the_reported_means(tmp_path):
    def run_cases(out, **limit):
        cases = [{"arm": "all"}, {"arm": "some", **limit}, {"arm": "book", "learner": "textbook"}]
        fields = LEARNING | {"runs": 6, "cases": cases, "vary": {"keeper.speed": [5, 6]}}
        return soccer.run(Experiment(**fields), tmp_path / out)

    uncapped, capped = run_cases("uncapped"), run_cases("capped", most_runs=3)
    rates = uncapped.runs.pivot(index="run", columns="cell", values="success_rate").to_numpy()
    assert capped.summary["runs"].tolist() == [6, 3, 6] * 2
    means, comparisons = capped.summary["success_rate"].to_numpy(), capped.comparisons
    assert [*comparisons["difference"]] == pytest.approx(
        means[comparisons["cell"]] - means[comparisons["versus_cell"]]
    )
    p_values = comparisons.set_index(["cell", "versus_cell"])["p"]
    assert p_values[2, 0] == pytest.approx(stats.ttest_rel(rates[:, 2], rates[:, 0]).pvalue)
    blocks = (rates[:3, 2] + rates[3:, 2]) / 2
    assert p_values[2, 1] == pytest.approx(stats.ttest_rel(blocks, rates[:3, 1]).pvalue)
    html = soccer.write_report(capped, formats="svg").read_text("utf-8")
    assert "mean of 3 to 6 independent runs" in html and ">Runs<" in html
    assert f"{100 * means[:3].mean():.1f}%" in html  # The speed's main effect.


def test_thesis_caps_tiles_unless_runs_is_set():
    assert [min(cell.max_run_count, 30) for cell in Plan(soccer.thesis()).cells].count(10) == 1
    assert all(cell.max_run_count >= 50 for cell in Plan(soccer.thesis(runs=50)).cells)


def test_tournament_trains_once_per_training_opponent(tmp_path, monkeypatch):
    setups = record_arguments(monkeypatch, "run_training", 0)
    vary = {"trained_against": ["sway", "charge"], "keeper": ["sway", "charge", "still"]}
    results = soccer.run(Experiment(vary=vary, **LEARNING), tmp_path)
    assert sorted(setup.keeper.name for setup in setups) == ["charge"] * 4 + ["sway"] * 4
    assert results.summary["role"].eq("shooter").all()
    for row in results.runs.query("run == 0").itertuples():
        policy = results.policy(row.cell)
        assert policy.training["against"] == row.trained_against
        assert soccer.evaluate(policy, row.keeper, 400).outcomes["goal"] == row.goal


def test_trained_against_takes_the_opposing_role_in_each_case():
    cases = [
        {"group": "a", "trained_against": "charge"},
        {"group": "b", "shooter": "near", "keeper": "learned", "trained_against": "random"},
    ]
    first, second = (cell.training for cell in Plan(Experiment(cases=cases)).cells)
    assert (first.keeper.name, second.shooter.name) == ("charge", "random")


@pytest.mark.parametrize(
    ("fields", "role"),
    [
        ({}, "shooter"),
        ({"vary": {"keeper": ["sway", "charge"]}}, "keeper"),
        ({"vary": {"keeper": ["sway", "charge"]}, "score": "shooter"}, "shooter"),
        ({"vary": {"keeper.speed": [4, 5]}}, "shooter"),
        ({"vary": {"keeper.speed": [4, 5]}, "shooter": "near"}, "keeper"),
        ({"vary": {"charge.gain": [1, 2]}, "keeper": "charge"}, "keeper"),
        ({"vary": {"learner": ["sarsa"], "keeper": ["sway", "charge"]}}, "shooter"),
        ({"cases": KEEPER_CASES}, "keeper"),
        ({"cases": KEEPER_CASES, "score": "shooter"}, "shooter"),
        ({"cases": KEEPER_CASES, "vary": {"shooter": ["near", "centre"]}}, "keeper"),
        ({"cases": KEEPER_CASES, "vary": {"learner": ["sarsa", "tiles"]}}, "keeper"),
        ({"cases": [{}, {"keeper": "learned", "learner": "tiles"}], "shooter": "near"}, "keeper"),
        ({"cases": [{}, {"arm": "b", "charge.gain": 2}], "keeper": "charge"}, "keeper"),
        ({"cases": [{}, {"arm": "b", "keeper.speed": 2}], "shooter": "near"}, "keeper"),
        ({"cases": [{}, {"shooter": "near"}], "vary": {"keeper": ["sway", "still"]}}, "shooter"),
        ({"cases": [{}, {"learner": "tiles"}], "vary": {"keeper": ["sway", "still"]}}, "shooter"),
        ({"cases": [{"shooter": "near"}, {"shooter": "left", "keeper": "still"}]}, "shooter"),
    ],
)
def test_scored_role_is_inferred(fields, role):
    assert {cell.role for cell in Plan(Experiment(**fields)).cells} == {role}


def test_cases_and_vary_give_the_same_summary(tmp_path):
    base = Experiment(shooter="near", **SMALL)
    listed = soccer.run(base.replaced(cases=KEEPER_CASES), tmp_path / "cases").summary
    varied = soccer.run(base.replaced(vary={"keeper": ["sway", "charge"]}), tmp_path / "vary")
    assert listed.equals(varied.summary) and listed["role"].eq("keeper").all()


def test_each_group_scores_the_side_that_differs_in_it():
    cases = [{"group": "keepers", "shooter": "near"} | case for case in KEEPER_CASES]
    cases += [{"group": "shooters", "shooter": name} for name in ("near", "centre")]
    roles = [cell.role for cell in Plan(Experiment(cases=cases)).cells]
    assert roles == ["keeper", "keeper", "shooter", "shooter"]


def test_rerun_of_an_earlier_result_reports_the_changed_role(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:  # As an earlier release wrote it.
        patch.setattr("soccer.experiments.plan._select_scored_role", lambda *_: "shooter")
        patch.setattr("soccer.experiments.plan.MODEL_VERSION", 2)
        soccer.run(Experiment(shooter="near", cases=KEEPER_CASES, **SMALL), tmp_path / "old")
    new = soccer.run(soccer.load_experiment(tmp_path / "old"), tmp_path / "new")
    assert "Its numbers changed: it scores the keeper" in capsys.readouterr().err
    old_rates = soccer.Results(tmp_path / "old").summary["success_rate"]
    assert np.allclose(new.summary["success_rate"], 1 - old_rates)


def test_replaced_drops_fixed_values_of_newly_varied_names():
    base = Experiment(keeper="charge", settings={"keeper": {"speed": 3}, "zones": "2x2"})
    vary = {"keeper": ["sway"], "keeper.speed": [4], "zones.rows": [5]}
    (cell,) = Plan(base.replaced(vary=vary)).cells
    assert (cell.setup.keeper.name, cell.setup.parameters.keeper.speed) == ("sway", 4)
    assert cell.setup.learning_policy.zones.shape[:2] == (2, 5)


@pytest.mark.parametrize(
    "experiment",
    [
        soccer.thesis(),
        Experiment(learners={"default": {"final_epsilon": None}}, settings={"start.ball_x": None}),
        Experiment(learner="mine", learners={"mine": {"alpha": 0.5}}, preset={"name": "vsss"}),
        Experiment(vary={"preset": ["ssl-a", soccer.Parameters()], "zones": ["2x2", "polar 3x2"]}),
        Experiment(shooter=soccer.mix({"random": 1, "near": 2}), keeper="charge(gain=2)"),
    ],
)
def test_plan_table_round_trips_through_toml(experiment):
    first = Plan(experiment)
    table = tomllib.loads(format_toml(first.table))
    second = Plan(Experiment(**{k: table[k] for k in table.keys() - {"format", "model_version"}}))
    assert second.table == first.table
    for cell, other in zip(first.cells, second.cells, strict=True):
        assert (cell.labels, cell.setup.digest) == (other.labels, other.setup.digest)
        assert cell.learner == other.learner


def test_preset_table_extends_the_named_builtin():
    (cell,) = Plan(Experiment(preset={"name": "vsss", "keeper": {"speed": 1}})).cells
    assert cell.setup.parameters == soccer.load_preset("vsss").changed({"keeper.speed": 1})


SPEEDS, FIXED = {"keeper.speed": [4, 5]}, {"shooter": "near"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"vary": SPEEDS, "settings": {"keeper.speed": 3}}, "varied, so it cannot also be set"),
        ({"vary": SPEEDS, "cases": [{"keeper": {"speed": 3}}]}, "varied, so it cannot also be set"),
        ({"vary": {"zones": ["2x2"]}, "settings": {"zones.rows": 3}}, "'zones.rows' is varied"),
        ({"vary": {"keeper": ["charge"]}, "keeper": "sway"}, "'keeper' is varied"),
        ({"keeper": "charge", "cases": [{"keeper": "still"}]}, "the cases override it"),
        ({"learners": {"mine": {"alpha": 0.1}}}, "learners.mine has no effect"),
        ({"settings": {"arm": "x"}}, "Put it in one of the cases"),
        ({"arm": "x"}, "Put it in one of the cases"),
        ({"learners": ["sarsa"]}, "list 'learner' under vary"),
        ({"cases": [{"preset": "vsss", "Preset": "thesis"}]}, "'preset' is set twice"),
        ({"cases": [{"most_runs": 1}]}, "most_runs"),
        ({"cases": [{"runs": 3}]}, "give a case most_runs"),
        ({"cases": [{"max_runs": 3}]}, "Did you mean 'most_runs'"),
        ({"settings": {"charge.gain": 2}}, "no player is a configurable 'charge'"),
        ({"settings": {"shots.keeper": "sway"}}, "has no effect"),
        (
            {"keeper": "charge(gain=2)", "vary": {"charge.gain": [1, 3]}},
            "set both in settings and in",
        ),
        ({"keeper": keeper, "vary": SPEEDS}, "both a rule and a parameter"),
        (FIXED | {"episodes": 100}, "set test_episodes"),
        (FIXED | {"trained_against": "charge"}, "unless one side is 'learned'"),
        (FIXED | {"vary": {"rewards.step": [0, 1]}}, "unless one side is 'learned'"),
        (FIXED | {"vary": {"shooter.aims": [3, 9]}}, "unless the shooter is 'learned' or 'random'"),
        (
            FIXED | {"keeper": "learned", "settings": {"shooter.dribble_angles": 9}},
            "the shooter is",
        ),
        (FIXED | {"vary": {"zones": ["2x2", "3x3"]}}, "zones has no effect unless"),
        (FIXED | {"vary": {"zones.rows": [2, 3]}}, "zones.rows has no effect unless"),
        (FIXED | {"settings": {"sees.offset": 3}}, "sees.offset has no effect unless"),
        ({"settings": {"keeper.actions": ["sway"]}}, "unless the keeper is 'learned' or 'random'"),
        ({"learner": "textbook", "vary": {"learner.alpha_patience": [1, 9]}}, "other settings"),
        ({"settings": {"learner.alpha_decay": 0, "learner.alpha_patience": 2}}, "other settings"),
        ({"learner": "a", "learners": {"a": {"alpha_patience": 9}}}, "learners.a.alpha_patience"),
        ({"settings": {"keeper.sped": 1}, "model_version": 1}, "Did you mean 'keeper.speed'"),
        (FIXED | {"best_found": True}, "unless one side is 'learned'"),
        ({"cases": [{}, FIXED | {"learner.alpha": 0.5}]}, "no effect in case 2"),
        ({"cases": [{"keeper.speed": 3}, {"keeper.speed": 4}]}, "Arm names must be unique"),
        ({"vary": {"keeper": {"sway", "charge"}}}, "must be a list"),
        ({"vary": {"keeper.speed": [4, 4.0]}}, "must have distinct values"),
        ({"vary": {"keeper.speed": [4, float("nan")]}}, "finite"),
        ({"vary": {"keeper.speed": itertools.count(1)}}, "2,500 values, but has more"),
        ({"vary": dict.fromkeys("abcdefgh", range(1_000))}, "number of cells"),
        ({"vary": {"keeper.speed": range(1, 100)}, "runs": 10_000}, "Cells times runs"),
        ({"settings": {"zones": "300x300"}, "runs": 1_000}, "total number of Q-values"),
        ({"episodes": 10**9, "runs": 10_000}, "total number of episodes"),
    ],
)
def test_invalid_experiment_is_rejected_before_creating_a_directory(fields, message, tmp_path):
    with pytest.raises(SoccerError, match=message):
        soccer.run(Experiment(**fields), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_policy_with_other_zones_is_rejected():
    policy = soccer.train("shooter", "sway", episodes=10).policy
    with pytest.raises(SoccerError, match="zones that conflict"):
        Plan(Experiment(shooter=policy, vary={"zones": ["7x7", "3x3"]}))


@pytest.mark.parametrize(
    "fields",
    [
        {"shooter": soccer.mix({"near": 1, "random": 1}), "vary": {"shooter.aims": [3, 9]}},
        FIXED
        | {"keeper": "learned", "trained_against": "random", "vary": {"shooter.aims": [3, 9]}},
        FIXED | {"keeper": "random", "vary": {"keeper.actions": [["sway"], ["still", "charge"]]}},
        {"vary": {"learner": ["textbook", "default"]}, "settings": {"learner.alpha_patience": 2}},
    ],
)
def test_setting_used_by_some_cell_gives_distinct_cells(fields):
    cells = Plan(Experiment(**fields)).cells
    cell_keys = [(cell.setups[-1].digest[1:], cell.learner) for cell in cells]
    assert len(set(cell_keys)) == 2


def test_zones_setting_applies_to_the_zone_table_of_fixed_players(tmp_path):
    results = soccer.run(Experiment(settings={"zones": "2x3"}, **FIXED, **SMALL), tmp_path)
    assert results.zones["zone"].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "setting",
    ["rewards.step=1", "sees.offset=2", "shooter.aims=9", "zones=2x2", "shots.keeper=sway"],
)
def test_evaluate_rejects_settings_unused_by_fixed_players(command, setting):
    status, _, err = command("evaluate", "--shooter=near", "--keeper=sway", "--set", setting)
    assert status == 2 and f"{setting.partition('=')[0]} has no effect" in err


def test_policy_accepts_its_training_settings_in_evaluation():
    settings = {"zones": "2x2", "sees.offset": 2, "shooter.aims": 5, "rewards.step": -0.1}
    policy = soccer.train("shooter", "sway", episodes=50, settings=settings).policy
    outcomes = soccer.evaluate(policy, "sway", 200, settings=settings).outcomes
    assert outcomes == soccer.evaluate(policy, "sway", 200).outcomes
    with pytest.raises(SoccerError, match=r"rewards\.step has no effect"):
        Plan(Experiment(shooter=policy, vary={"rewards.step": [-0.1, 0]}))


def test_random_keeper_uses_keeper_actions():
    settings = {"keeper.actions": ["still", "sway"]}
    cells = Plan(soccer.thesis(settings=settings)).cells
    keepers = [c.setup.keeper for c in cells if c.labels["keeper"] in ("random", "learned")]
    assert [[action.name for action in policy.actions] for policy in keepers] == [
        ["still", "sway"]
    ] * 6
    still_settings = {"keeper.actions": "still"}
    for keeper in ("random", soccer.mix({"random": 1})):
        outcomes = soccer.evaluate("left", keeper, 500, settings=still_settings).outcomes
        assert outcomes == soccer.evaluate("left", "still", 500).outcomes


def test_rule_change_warns_once_unless_varied(tmp_path, capsys):
    policy = soccer.train("shooter", "sway", episodes=10).policy.replace_name(tmp_path.name)
    soccer.evaluate(policy, "sway", 10, settings={"start.ball_x": 40})
    soccer.run(Experiment(shooter=policy, vary=SPEEDS, **SMALL), tmp_path / "swept")
    soccer.run(Experiment(vary=SPEEDS, **LEARNING), tmp_path / "trained")
    assert capsys.readouterr().err == ""
    soccer.evaluate(policy, "sway", 10, settings={"keeper.speed": 7})
    soccer.run(
        Experiment(shooter=policy, vary=SPEEDS, settings={"ball.speed": 9}, **SMALL), tmp_path
    )
    assert capsys.readouterr().err.splitlines() == [
        f"The policy {policy.name!r} was trained under other rules: {change}."
        for change in ("keeper.speed was 6 and is now 7", "ball.speed was 25 and is now 9")
    ]


@pytest.mark.parametrize("score", ["shooter", "keeper"])
def test_curve_ends_at_the_test_rate_for_the_same_opponent(tmp_path, score):
    fields = {"trained_against": "sway", "vary": {"keeper": ["sway", "absent"]}, "score": score}
    results = soccer.run(Experiment(**fields, **LEARNING), tmp_path)
    final_rates = results.curves.query("episodes == 500").groupby("cell")["success_rate"].agg(list)
    assert final_rates[0] == results.runs.query("cell == 0")["success_rate"].tolist()
    setup = trainer.resolve_learning_setup("shooter", "sway", None, None, "default")
    rate = trainer.run_training(setup, 500, seed=0, run=0).curve[-1].success_rate
    assert final_rates[1][0] == pytest.approx(rate if score == "shooter" else 1 - rate)


def test_significance_uses_holm_correction():
    # Differences of 2, 3 and 4 goals have t = 3 √3 on 2 degrees of freedom, so p = 1 - √(27/29).
    plan = Plan(Experiment(shooter="near", vary={"keeper": ["sway", "charge", "still"]}))
    results = [
        CellResult(cell, np.array([[[n, 100 - n, 0, 0, 0]] for n in goals]), None, "")
        for cell, goals in zip(plan.cells, [[50] * 3, [52, 53, 54], [40, 50, 60]], strict=True)
    ]
    first = runner.build_comparisons(results, plan).loc[0]
    p = 1 - (27 / 29) ** 0.5  # 0.035, and 0.105 as the minimum of three.
    assert (first["p"], first["p_holm"]) == pytest.approx((p, 3 * p)) and not first["significant"]


def test_each_run_uses_a_separate_test_key(tmp_path, monkeypatch):
    keys = record_arguments(monkeypatch, "run_episodes", 1)
    soccer.run(Experiment(seed=7, **LEARNING), tmp_path, workers=1)
    assert keys == [derive_key(7, "test", run) for run in range(4)]
    assert not {*keys} & {derive_key(7, "train", run) for run in range(4)}


def test_thesis_plan_stores_study_only_while_its_matchups_are_intact():
    thesis = soccer.thesis()
    assert Plan(thesis).table["study"] == "thesis"
    assert Plan(thesis.replaced(runs=5, settings={"keeper.speed": 5})).table["study"] == "thesis"
    other_opponent = [thesis.cases[0] | {"keeper": "charge"}, *thesis.cases[1:]]
    for fields in ({"cases": other_opponent}, {"cases": thesis.cases[:3]}, {"vary": SPEEDS}):
        assert "study" not in Plan(thesis.replaced(**fields)).table
    assert "study" not in Plan(Experiment(cases=thesis.cases)).table


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model_version": 1}, "thesis"),
        ({"model_version": 2}, "thesis"),
        ({"model_version": 3}, None),
        ({"model_version": 2, "vary": SPEEDS}, None),
        ({"model_version": 2, "cases": [{"group": "shooter against sway"}]}, None),
    ],
)
def test_upgrade_adds_study_to_an_old_thesis_table(changes, expected):
    table = Plan(soccer.thesis()).table | changes
    del table["study"]
    assert migrations.upgrade_experiment(table).get("study") == expected


@pytest.mark.parametrize(
    ("fields", "depths"), [({}, [2.4]), ({"vary": {"goalie.depth": [1.0, 3.0]}}, [1.0, 3.0])]
)
def test_upgrade_sets_later_goalie_parameters_to_zero(fields, depths):
    old_parameters = {"depth": 2.4, "pivot": 3.3, "cover": 0.6}
    goalie = {"use": "goalie", "name": "goalie"} | old_parameters
    table = migrations.upgrade_experiment({"model_version": 1, "keeper": goalie} | FIXED | fields)
    expected = old_parameters | dict.fromkeys(("slack", "lunge", "doubt", "wide_angle"), 0)
    parameters = [cell.setup.keeper.parameters for cell in Plan(Experiment(**table)).cells]
    assert parameters == [expected | {"depth": depth} for depth in depths]
