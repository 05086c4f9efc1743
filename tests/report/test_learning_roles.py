"""Reports identify the learning side, and distinguish saved policies from learners."""

import html
import re
import shutil
from pathlib import Path

import pytest

import soccer
from soccer.report import summaries
from soccer.report.charts import ChartBuilder
from soccer.report.text import ReportTranslator, build_sections

RUN_SETTINGS = {"runs": 5, "test_episodes": 200, "best_found": False}


def run_experiment(directory, **fields):
    return soccer.run(soccer.Experiment(**RUN_SETTINGS | fields), directory, workers=1)


def get_captions(results):
    charts = ChartBuilder(results, ReportTranslator("en", results)).build_charts()
    return {chart.name: chart.caption for chart in charts}


def get_sections(results):
    return build_sections(results, ReportTranslator("en", results))


@pytest.fixture(scope="module")
def shooter_policy():
    return soccer.train("shooter", "sway", episodes=300).policy


@pytest.mark.parametrize(("role", "other_role"), [("keeper", "shooter"), ("shooter", "keeper")])
def test_train_against_learned_reports_both_policies(command, role, other_role):
    counts = ("--runs=2", "--episodes=200", "--test-episodes=200", "--workers=1")
    status, _, errors = command("train", role, "--against=learned", "--report", *counts)
    assert status == 0, errors
    results = soccer.Results(f"results/{role}")
    expected = soccer.train(role, "learned", episodes=200, run=1)
    assert results.policy(0, 1) == expected.policy
    assert results.policy(0, 1, opponent=True) == expected.opponent.policy
    assert results.get_learning_roles(0) == [role, other_role]
    policy_maps = (results.folder / "figures/policies.svg").read_text("utf-8")
    assert "<!-- shooter -->" in policy_maps and "<!-- keeper -->" in policy_maps
    caption = get_captions(results)["learning-curves"]
    assert "both sides learn" in caption and "It falls" not in caption


def test_saved_policy_named_learned_is_not_the_learner(tmp_path, shooter_policy):
    assert shooter_policy.name == "learned"
    fields = {"shooter": shooter_policy, "keeper": "learned", "episodes": 200}
    results = run_experiment(tmp_path, **fields)
    assert results.get_learning_roles(0) == ["keeper"]
    assert "The shooter learns" not in get_sections(results)["question"]
    assert "both sides" not in get_captions(results)["learning-curves"]
    assert results.saved_players == {}  # The keeper is trained independently in every run.
    with pytest.raises(soccer.SoccerError, match="only the keeper learns"):
        results.policy(opponent=True)


@pytest.mark.parametrize(
    ("language", "sentence", "table_entry", "independent"),
    [
        (
            "en",
            "“mine” is a saved policy: one player, tested 5 times.",
            "1 player, 5 tests",
            "independent",
        ),
        ("zh", "“mine”是已保存的策略：同一名球员，测试 5 次。", "1 名球员，5 次测试", "次独立运行"),
    ],
)
def test_saved_policy_arm_is_reported_as_one_player(
    tmp_path, shooter_policy, language, sentence, table_entry, independent
):
    shooters = [soccer.variant(shooter_policy, name="mine"), "learned", "near"]
    results = run_experiment(tmp_path, episodes=200, vary={"shooter": shooters})
    page = html.unescape(soccer.write_report(results, language, ["svg"]).read_text("utf-8"))
    for section in ("findings", "statistics", "tables"):
        assert sentence in re.search(f'(?s)<section id="{section}">.*?</section>', page)[0]
    assert independent not in page
    captions = re.findall("<figcaption>.*?</figcaption>", page)
    assert sum(sentence in caption for caption in captions) == 2  # Comparison, learning curves.
    for name in ("summary", "comparisons", "outcomes"):
        assert sentence in (tmp_path / f"tables/{name}.html").read_text("utf-8")
        assert sentence.split("”")[1] in (tmp_path / f"tables/{name}.tex").read_text("utf-8")
    latex_table = (tmp_path / "tables/summary.tex").read_text("utf-8")
    assert f"mine & {table_entry} &" in latex_table and latex_table.count(table_entry) == 1
    summary = summaries.summarize_results(results)
    run_counts = {row[1]: row[summary.header.index("runs")] for row in summary.rows}
    assert run_counts == {"learned": "5", "mine": "1 player, 5 tests", "near": "5"}
    assert "one player, tested 5 times" in " ".join(summary.notes)


def test_saved_policies_in_cases_and_mixtures_are_detected(tmp_path, shooter_policy):
    cases = [
        {"arm": "Q-learning", "shooter": shooter_policy},
        {"arm": "mixture", "shooter": soccer.mix({shooter_policy: 1, "near": 1})},
        {"arm": "random", "shooter": "random"},
    ]
    results = run_experiment(tmp_path, cases=cases, vary={"keeper.speed": [3, 6]})
    assert results.saved_players == {0: "Q-learning", 1: "mixture", 3: "Q-learning", 4: "mixture"}
    expected = "“Q-learning”, “mixture” are saved policies: each is one player, tested 5 times."
    assert expected in get_captions(results)["sweep"]
    assert expected in get_sections(results)["answers"][0].sentences[-1]


def test_saved_policy_is_detected_without_the_files_of_later_releases(tmp_path, shooter_policy):
    run_experiment(tmp_path, vary={"shooter": [shooter_policy, "near"]})
    (tmp_path / "cells.jsonl").unlink()
    results = soccer.Results(tmp_path)
    text = " ".join(get_sections(results)["answers"][0].sentences)
    assert "one player, tested 5 times" in text and "The learner" not in text


def test_format_1_learners_are_still_independent_runs(tmp_path):
    source = Path(__file__).parents[1] / "data" / "format-1" / "result"
    page = soccer.write_report(shutil.copytree(source, tmp_path / "copy"), formats=["svg"])
    text = page.read_text("utf-8")
    assert "2 independent runs" in text and "one player" not in text


def test_summary_survives_an_edited_experiment_file(tmp_path):
    run_experiment(tmp_path, shooter="near")
    path = tmp_path / "experiment.toml"
    path.write_text(path.read_text("utf-8").replace("runs = 5", "runs = 6"), "utf-8")
    summary = summaries.summarize_results(soccer.Results(tmp_path))
    assert len(summary.rows) == 1 and "was changed after the run" in summary.notes[0]
