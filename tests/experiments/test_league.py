"""Leagues of files: patterns, the names of arms, load errors and the ranking."""

import shutil
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import soccer
from soccer import Experiment
from soccer.experiments import tables
from soccer.experiments.jobs import Job
from soccer.experiments.plan import Plan

pytestmark = pytest.mark.usefixtures("working_directory")
KEEPER = "def keeper(view, gain=1.0):\n    return 51.0, 0.0\ndef _other(view):\n    return 50, 0\n"
SIZES = {"runs": 4, "test_episodes": 300}
OPTIONS = ["--runs=2", "--test-episodes=100", "--no-report"]
BROKEN_FILES = {
    "encoding": (KEEPER.encode("utf-16"), "UTF-8"),
    "exit": (b"import sys\nsys.exit(3)\n", "line 2: import failed: SystemExit: 3"),
    "imports": (b"import no_such_module\n", "No module named 'no_such_module'"),
    "late": (b"def keeper(view):\n    return 50, [][0]\n", "line 2: keeper failed: IndexError"),
    "loop": (b"while True:\n    pass\n", "over 1 s"),
    "nothing": (b"DEPTH = 2\n", "must define one public function"),
    "signature": (b"def keeper(a, b):\n    return 50, 0\n", "must take view"),
    "syntax": (b"def keeper(view)\n", "line 1: SyntaxError"),
}


def write_keepers(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(KEEPER)


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ("*.py", ["alice", "bob", "sway"]),
        (["a*.py:keeper"], ["alice"]),
        (["sway", "s*.py"], ["sway", "sway.py"]),
        (["alice.py:keeper", "bob.py:_other"], ["keeper", "_other"]),
        (["alice.py:keeper", "bob.py:keeper"], ["alice", "bob"]),
        (["alice.py", "alice.py(gain=2)"], ["alice", "alice(gain=2)"]),
        (["*/src/keeper.py"], ["a", "b"]),
        (["alice.py", "a/alice.py"], ["alice", "a/alice"]),
        (["bob.py:keeper(name='Bo')", soccer.variant("alice.py", "Al")], ["Bo", "Al"]),
        (
            ["[ab]*.py:keeper", "[ab]*.py:_other"],
            ["alice:keeper", "bob:keeper", "alice:_other", "bob:_other"],
        ),
    ],
)
def test_arms_are_named_for_their_files(specs, expected):
    write_keepers("sway.py", "bob.py", "alice.py", "__init__.py", ".hidden.py", "a/alice.py")
    write_keepers("a/src/keeper.py", "b/src/keeper.py")
    assert Plan(Experiment(shooter="near", vary={"keeper": specs})).axes["keeper"] == expected


def test_policies_presets_and_cases_get_distinct_names():
    write_keepers("alice.py", "bob.py")
    for name in ("x", "y"):
        soccer.save_player("sway", f"{name}/policies/run-0.json")
        soccer.save_preset(soccer.load_preset(), f"{name}/rules.toml")
    plan = Plan(Experiment(shooter="near", vary={"keeper": "**/*.json", "preset": "*/*.toml"}))
    assert plan.axes == {"keeper": ["x", "y"], "preset": ["x", "y"]}
    cases = [{"keeper": "alice.py:keeper"}, {"keeper": "bob.py:keeper"}]
    cells = Plan(Experiment(shooter="near", cases=cases)).cells
    assert [cell.labels["arm"] for cell in cells] == ["near vs alice", "near vs bob"]


def test_pattern_starts_from_the_file_or_the_working_directory(command, monkeypatch):
    write_keepers("course/homework/alice.py", "class [1]/homework/bob.py")
    file = Path("course/league.toml").absolute()
    file.write_text('shooter = "near"\n[vary]\nkeeper = "homework/*.py"\n')
    monkeypatch.chdir("class [1]")
    assert Plan(soccer.load_experiment(file)).axes == {"keeper": ["alice"]}
    vary = "--vary=keeper=homework/*.py,Mine=homework/bob.py,Base=charge(gain=2)"
    assert command("run", file, vary, "--out=out", *OPTIONS)[0] == 0
    assert soccer.Results("out").summary["arm"].tolist() == ["bob", "Mine", "Base"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "keeper=homework/*.py"], "the pattern homework/*.py matches no file"),
        (["--vary", "keeper=a.py,missing.py"], "Cannot read missing.py"),
        (["--keeper", "a.py", "b.py", "c.py"], 'quote it, as in --vary "keeper=*.py"'),
        (["--vary", "keeper=sway,", "study.toml"], "Remove the space after the comma"),
        (["a.py"], "python a.py"),
    ],
)
def test_invalid_command_names_its_cause(command, arguments, message):
    write_keepers("a.py")
    status, _, stderr = command("run", *arguments)
    assert status == 2 and message in stderr and not Path("results").exists()


def test_broken_files_fail_alone_and_only_a_corrected_one_reruns(command, monkeypatch):
    monkeypatch.setenv("SOCCER_CALL_TIMEOUT", "1")
    write_keepers("homework/alice.py", "homework/zoe.py")
    for name, (content, _) in BROKEN_FILES.items():
        Path(f"homework/{name}.py").write_bytes(content)
    arguments = ["run", "--vary=shooter=near,centre", "--vary=keeper=homework/*.py", *OPTIONS]
    assert command(*arguments)[0] == 2
    results = soccer.Results("results/experiment")
    ranking = results.ranking.set_index("arm")
    assert ranking.index.tolist() == ["alice", "zoe", *BROKEN_FILES]
    assert ranking["rank"].dropna().tolist() == [1, 1] and set(results.summary["role"]) == {
        "keeper"
    }
    for name, (_, cause) in BROKEN_FILES.items():
        assert f"homework/{name}.py" in ranking["error"][name] and cause in ranking["error"][name]

    executed_arms, run_job = set(), Job.__call__

    def record_arms(job, failures):
        executed_arms.update(cell.labels["arm"] for cell in job.cells)
        return run_job(job, failures)

    monkeypatch.setattr(Job, "__call__", record_arms)
    write_keepers("homework/loop.py", "homework/late.py")
    status, _, stderr = command(*arguments)
    assert status == 2 and executed_arms == {"loop", "late"}
    assert "only the failed cells, and those whose code has changed, will run" in stderr
    shutil.rmtree("homework")
    assert command("run", "results/experiment", "--out=again", "--no-report")[0] == 2
    ranking = soccer.Results("results/experiment").ranking
    assert ranking["rank"].count() == 4 and ranking.equals(soccer.Results("again").ranking)


def test_league_of_only_broken_files_lists_them_and_leaves_no_directory():
    for name in ("syntax", "exit"):
        Path(f"{name}.py").write_bytes(BROKEN_FILES[name][0])
    with pytest.raises(soccer.StrategyError, match=r"exit\.py.*\nsyntax\.py"):
        soccer.run(Experiment(shooter="near", vary={"keeper": "*.py"}))
    assert not Path("results").exists()


def test_league_is_independent_of_the_order_of_the_axes():
    write_keepers("alice.py", "bob.py")
    axes = [("learner", ["sarsa", "textbook"]), ("keeper", "*.py")]
    first, second = (Plan(Experiment(vary=dict(order))) for order in (axes, axes[::-1]))
    assert first.table == second.table and first.arm_axis == "keeper"
    assert {cell.role for cell in first.cells} == {"keeper"}


@pytest.mark.parametrize("score", ["keeper", "shooter"])
def test_ranking_averages_each_run_over_the_shooters(score):
    vary = {"keeper": ["sway", "absent", "charge"], "shooter": ["near", "centre"]}
    results = soccer.run(Experiment(vary=vary, score=score, **SIZES))
    ranking = results.ranking
    assert ranking["arm"].tolist() == ["charge", "sway", "absent"]
    assert ranking["rank"].tolist() == [1, 2, 3] and ranking["error"].eq("").all()
    samples = results.runs.query("arm == 'sway'").groupby("run")["success_rate"].mean()
    expected = [samples.mean(), *stats.ttest_1samp(samples, 0).confidence_interval()]
    assert np.allclose(ranking.loc[1, ["success_rate", "low", "high"]].tolist(), expected)


def test_ranking_uses_all_runs_of_groups_with_different_run_counts():
    groups = [{"group": "a", "shooter": "near", "most_runs": 2}, {"group": "b", "shooter": "left"}]
    cases = [group | {"arm": k, "keeper": k} for group in groups for k in ("sway", "charge")]
    results = soccer.run(Experiment(cases=cases, **SIZES))
    expected = results.summary.groupby("arm")["success_rate"].mean().to_dict()
    assert results.ranking.set_index("arm")["success_rate"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("vary", [{}, {"keeper.speed": [4, 6]}])
def test_ranking_is_empty_without_named_arms(vary):
    ranking = soccer.run(Experiment(shooter="near", vary=vary, **SIZES)).ranking
    assert ranking.empty and [*ranking] == ["rank", "arm", "success_rate", "low", "high", "error"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"vary": {"keeper": "*.py"}}, 10),
        ({"vary": {"keeper": iter(["sway", "a*.py"])}}, 10),
        ({"vary": {"keeper": "*.py"}, "runs": 30}, 30),
        ({"vary": {"keeper": ["alice.py", "bob.py"]}}, 30),
    ],
)
def test_pattern_defaults_to_10_runs(fields, expected):
    write_keepers("alice.py", "bob.py")
    assert Plan(Experiment(shooter="near", **fields)).table["runs"] == expected


@pytest.mark.parametrize(("options", "expected"), [([], 10), (["--runs=3"], 3)])
def test_run_count_of_a_pattern_is_stored(command, options, expected):
    write_keepers("alice.py")
    arguments = ["--shooter=near", "--vary=keeper=*.py", "--test-episodes=20", "--no-report"]
    assert command("run", *arguments, *options, "--out=out")[0] == 0
    assert soccer.Results("out").summary["runs"].tolist() == [expected]
    assert Plan(soccer.load_experiment("out")).experiment.runs == expected


@pytest.mark.parametrize(
    ("statement", "helper"),
    [
        ("import utils", "utils.py"),
        ("from utils import clamp", "utils.py"),
        ("def _load():\n    import utils as u", "utils.py"),
        ("from lib import utils", "lib/utils.py"),
        ("from lib.utils import clamp", "lib/utils.py"),
    ],
)
def test_imported_file_is_not_an_arm(statement, helper, capsys):
    write_keepers("homework/alice.py", "homework/math.py", f"homework/{helper}")
    Path("homework/alice.py").write_text(f"import math\n{statement}\n{KEEPER}")
    Path("homework", helper).write_text("def clamp(v): return v\n")
    plan = Plan(Experiment(shooter="near", vary={"keeper": "homework/**/*.py"}))
    assert plan.axes["keeper"] == ["alice", "math"] and not plan.failures
    expected = f"homework/{helper} is not an arm, because homework/alice.py imports it."
    assert expected in capsys.readouterr().err


def test_imported_strategy_remains_an_arm():
    write_keepers("homework/alice.py", "homework/bob.py")
    Path("homework/bob.py").write_text(f"import alice\n{KEEPER}")
    plan = Plan(Experiment(shooter="near", vary={"keeper": "homework/*.py"}))
    assert plan.axes["keeper"] == ["alice", "bob"]


def run_large_league(arm_count=26):
    """Return the results of keepers whose rank order differs from their index order."""
    gains = np.random.default_rng(0).permutation(arm_count) / 10
    keepers = [f"charge(gain={gain})" for gain in gains]
    vary = {"keeper": ["absent", *keepers], "shooter": ["near", "centre"]}
    return soccer.run(Experiment(vary=vary, runs=10, test_episodes=SIZES["test_episodes"]))


@pytest.mark.parametrize("tests_all_pairs", [True, False])
def test_large_group_lists_rank_neighbours_and_corrects_for_all_pairs(tests_all_pairs, monkeypatch):
    if not tests_all_pairs:
        monkeypatch.setattr(tables, "MAX_PAIRED_SAMPLES", 0)
    results = run_large_league()
    rates = results.runs.pivot(index="run", columns="cell", values="success_rate")
    p_values, expected_pairs = {}, []
    for _, rows in results.summary.groupby("group", sort=False):
        listed = results.comparisons[results.comparisons["cell"].isin(rows.index)]
        cells = [listed["cell"].iloc[0], *listed["versus_cell"]]
        assert sorted(cells) == rows.index.tolist() != cells
        assert rows["success_rate"][cells].is_monotonic_decreasing
        expected_pairs += pairwise(cells)
        for pair in combinations(cells, 2):
            is_tested = tests_all_pairs or pair in expected_pairs
            test = soccer.paired_difference(*rates[[*pair]].T.to_numpy(), SIZES["test_episodes"])
            p_values[pair] = float(test.p) if is_tested else 1.0
    adjusted = dict(zip(p_values, soccer.holm([*p_values.values()]), strict=True))
    actual = results.comparisons.set_index(["cell", "versus_cell"])["p_holm"]
    assert actual.index.tolist() == expected_pairs and actual.min() < 1
    assert actual.tolist() == pytest.approx([adjusted[pair] for pair in expected_pairs])


def test_long_numeric_axis_compares_neighbours_by_value():
    vary = {"keeper.speed": [*range(1, 23)]}
    results = soccer.run(Experiment(shooter="near", vary=vary, **SIZES))
    pairs = results.comparisons[["versus_cell", "cell"]].itertuples(index=False, name=None)
    assert [*pairs] == [*pairwise(range(22))]


def test_first_cell_of_each_arm_has_replays():
    results = run_large_league()
    assert all(results.replays.get(cell) for cell in results.summary.drop_duplicates("arm").index)
