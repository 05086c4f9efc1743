"""The ranking of an experiment's arms, in the terminal, on the page and in the table files."""

import html
import re
import shutil
import subprocess

import pytest

import soccer
from soccer.report import summaries
from soccer.report.charts import ChartBuilder
from soccer.report.tables import build_tables
from soccer.report.text import ReportTranslator, build_sections

OPPONENTS = ["near", "centre"]
CAUSE = "ValueError: 50% <b> & $x_1$"


def raise_error(view):
    raise ValueError("50% <b> & $x_1$")


def run_experiment(directory, **fields):
    return soccer.run(soccer.Experiment(runs=4, test_episodes=200, **fields), directory, workers=1)


@pytest.fixture(scope="module")
def league(tmp_path_factory):
    """Return the results of 30 keepers against two shooters. Every sixth keeper fails."""
    keepers = [
        soccer.variant(f"charge(gain={1 + index})" if index % 6 else raise_error, name=f"k{index}")
        for index in range(30)
    ]
    directory = tmp_path_factory.mktemp("league")
    with pytest.raises(soccer.StrategyError):
        run_experiment(directory, vary={"keeper": keepers, "shooter": OPPONENTS})
    results = soccer.Results(directory)
    soccer.write_report(results, formats=["svg"])
    return results


def get_expected_rows(results):
    """Return [arm, mean, rate against each opponent] in percent, highest mean first."""
    rates = 100 * results.summary.pivot(index="arm", columns="shooter", values="success_rate")
    rates = rates.assign(mean=rates.mean(axis=1)).sort_values("mean", ascending=False)
    return rates[["mean", *OPPONENTS]].reset_index().to_numpy().tolist()


def assert_rows_are_ranked(rows, results):
    expected = {arm: rates for arm, *rates in get_expected_rows(results)}
    assert len(rows) == len(expected) == 25 and rows[0][0] == "1"
    for column, is_descending in ((0, False), (2, True)):
        values = [float(row[column].rstrip("%")) for row in rows]
        assert values == sorted(values, reverse=is_descending)
    for _, arm, mean, interval, *opponent_rates in rows:
        rates = [float(rate.rstrip("%")) for rate in (mean, *opponent_rates)]
        assert rates == pytest.approx(expected[arm], abs=0.05 + 1e-9)  # Rounded to one decimal.
        low, high = map(float, interval.replace("%", "").split(" to "))
        assert low < rates[0] < high


def test_terminal_ranks_every_arm_and_explains_failures(league):
    summary = summaries.summarize_results(league)
    assert summary.header == ["rank", "keeper", "success", "95% interval", "vs near", "vs centre"]
    assert_rows_are_ranked(summary.rows, league)
    assert {line.split()[1] for line in summary.notes[:5]} == {f"k{i}" for i in range(0, 30, 6)}
    assert all(CAUSE in line and "In the test" not in line for line in summary.notes[:5])


@pytest.mark.parametrize("file_name", ["report.html", "tables/ranking.html"])
def test_html_ranks_every_arm_and_explains_failures(league, file_name):
    page = (league.folder / file_name).read_text("utf-8")
    table = re.search("(?s)</thead>.*?</table>", page)[0]
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in table.split("<tr>")[1:]]
    assert_rows_are_ranked(rows[:25], league)
    assert [html.escape(CAUSE) in row[2] for row in rows[25:]] == [True] * 5


def test_answer_names_the_overall_leader(league):
    (answer,) = build_sections(league, ReportTranslator("en", league))["answers"]
    means = {arm: mean for arm, mean, *_ in get_expected_rows(league)}
    leader = re.search("most often with “(.*?)”", answer.sentences[0])[1]
    assert answer.heading == "Mean over the 2 opponents"
    assert means[leader] == pytest.approx(max(means.values()))


def test_first_figure_is_the_ranking_and_no_heat_map_repeats_the_table(league):
    charts = ChartBuilder(league, ReportTranslator("en", league)).build_charts()
    assert [chart.name for chart in charts] == ["ranking", "comparison"]


def test_heat_map_labels_every_arm_in_rank_order_with_values(league):
    ax, expected = soccer.figures.heat_map(league), [*league.ranking["arm"]]
    assert [label.get_text() for label in ax.get_yticklabels()] == expected
    rates = 100 * league.summary.pivot(index="arm", columns="shooter", values="success_rate")
    values = [f"{rate:.1f}" for rate in rates.loc[expected[:25], OPPONENTS].to_numpy().flat]
    assert [text.get_text() for text in ax.texts[:60]] == values + ["failed"] * 10
    ax = soccer.figures.heat_map(league, x="keeper")
    assert [label.get_text() for label in ax.get_xticklabels()] == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_ranking_fits_the_page(league, tmp_path):
    table = (league.folder / "tables/ranking.tex").read_text("utf-8")
    (tmp_path / "main.tex").write_text(
        r"\documentclass[a4paper]{article}\usepackage{booktabs,longtable}"
        f"\\begin{{document}}\n{table}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "main.tex"]
    log = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Overfull" not in log and "too large" not in log


def test_terminal_shows_every_varied_value(tmp_path):
    vary = {"keeper": ["sway", "charge"], "keeper.speed": [3, 6], "ball.speed": [20, 30]}
    results = run_experiment(tmp_path, shooter="near", vary=vary)
    summary = summaries.summarize_results(results)
    assert summary.header[:5] == ["rank", *vary, "success"]
    assert [row[:4] for row in summary.rows[::5]] == [
        ("1", "charge", "all", "all"),
        ("2", "sway", "all", "all"),
    ]
    assert {row[1:5] for row in summary.rows if not row[0]} == {
        (keeper, f"{speed:g}", f"{ball_speed:g}", f"{rate:.1%}")
        for keeper, speed, ball_speed, rate in results.summary[[*vary, "success_rate"]].to_numpy()
    }


def test_terminal_lists_a_numeric_sweep_by_value_without_cell_numbers(tmp_path):
    vary = {"keeper.speed": [3, 6], "ball.speed": [20, 30]}
    summary = summaries.summarize_results(run_experiment(tmp_path, shooter="near", vary=vary))
    assert summary.header == ["ball.speed", "keeper.speed", "success", "95% interval"]
    assert [row[:2] for row in summary.rows] == [("20", "3"), ("20", "6"), ("30", "3"), ("30", "6")]


@pytest.fixture(scope="module")
def attack(tmp_path_factory):
    fields = {"shooter": "near", "attacker": "tiles", "episodes": 100, "best_found": False}
    directory = tmp_path_factory.mktemp("attack")
    return run_experiment(directory, vary={"keeper": ["learned", "charge"]}, **fields)


def test_figures_identify_the_attacker(attack):
    charts = ChartBuilder(attack, ReportTranslator("en", attack)).build_charts()
    draw = {chart.name: chart.draw for chart in charts}
    policies = draw["policies"]()
    assert [ax.get_title() for ax in policies.axes] == [
        "learned\nkeeper, trained against near",
        "learned\nattacker's policy (tiles)",
        "charge\nattacker's policy (tiles)",
    ]
    assert "near, learned (default), charge" in policies.get_suptitle()
    for name in ("comparison", "learning-curves", "convergence"):
        figure = draw[name]()
        assert figure.get_suptitle().startswith("Opponent: new shooter trained with tiles")
        assert name == "comparison" or figure.axes[0].get_xlabel() == "Attacker's training episodes"


def test_question_captions_and_terminal_name_the_attacker(attack):
    results, training = attack, "A keeper that learns is first trained against “near”."
    translator = ReportTranslator("en", results)
    question = build_sections(results, translator)["question"]
    assert "trains a fresh shooter against it with “tiles”" in question
    assert f". {training} How" in question
    for table in build_tables(results, translator):
        assert "fresh shooter that “tiles” trained" in table.caption and training in table.caption
        assert "plays against" not in table.caption
    assert "fresh shooter (tiles)" in summaries.summarize_results(results).notes[0]
