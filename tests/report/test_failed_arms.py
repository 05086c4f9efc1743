"""Result directories in which some cells failed, and so have no rows in the tables."""

import html
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import soccer
from soccer import figures, notebook
from soccer.experiments.results import compute_table_checksum
from soccer.report import summaries
from soccer.report.text import ReportTranslator, build_sections

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing", "error:.*constrained_layout")
MESSAGE = "mine.py, line 3: ValueError: <script>alert(1)</script> & $x$\n    return 1 / 0"
KEEPERS = ["sway", "intercept", "charge"]
FIXED = {"shooter": "near", "keeper": "intercept"}
EXPERIMENTS = {
    "comparison": {"episodes": 200, "vary": {"learner": ["default", "textbook", "sarsa"]}},
    "sweep": FIXED | {"vary": {"keeper.speed": [1, 10 / 3, 5, 7, 9]}},
    "grid": FIXED | {"vary": {"keeper.speed": [1, 10 / 3, 9], "ball.speed": [15, 20, 30]}},
    "tournament": {"episodes": 200, "vary": {"trained_against": KEEPERS, "keeper": KEEPERS}},
    "thesis": {"name": "thesis", "episodes": 200, "cases": soccer.thesis(runs=3).cases},
    "cases": {
        "shooter": "near",
        "cases": [{"arm": "first", "keeper": "sway"}, {"keeper": "charge"}],
        "vary": {"ball.speed": [15, 20, 30]},
    },
}


@pytest.fixture(scope="module")
def fail_cells(tmp_path_factory):
    """Return a function that copies a complete result, with `cells` turned into failures."""
    root = tmp_path_factory.mktemp("complete")

    def copy_with_failures(name, cells):
        if not (root / name).exists():
            fields = {"runs": 3, "test_episodes": 300, "best_found": False} | EXPERIMENTS[name]
            soccer.run(soccer.Experiment(**fields), root / name, workers=1)
        complete = soccer.Results(root / name)
        directory = shutil.copytree(root / name, tmp_path_factory.mktemp(name) / "result")
        manifest = json.loads((directory / "manifest.json").read_text("utf-8"))
        for table_name in manifest["tables"]:
            path = directory / f"{table_name}.csv"
            table = pd.read_csv(path, dtype=str, na_filter=False)
            is_failed = table.filter(["cell", "versus_cell"]).isin([*map(str, cells)]).any(axis=1)
            table[~is_failed].to_csv(path, index=False)
            manifest["tables"][table_name] = compute_table_checksum(path)
        replays = json.loads((directory / "replays.json").read_text("utf-8"))
        replays = {cell: replays[cell] for cell in replays if int(cell) not in cells}
        (directory / "replays.json").write_text(json.dumps(replays), "utf-8")
        (directory / "manifest.json").write_text(json.dumps(manifest), "utf-8")
        results = soccer.Results(directory)
        results.manifest["failures"] = {
            str(cell): {**complete.summary.loc[cell, ["group", "arm"]], "message": MESSAGE}
            for cell in cells
        }
        return results, complete

    return copy_with_failures


@pytest.mark.parametrize(
    ("name", "cells", "language"),
    [
        ("comparison", [0], "en"),
        ("comparison", [0, 1], "zh"),
        ("sweep", [0, 2], "en"),
        ("sweep", [0, 1, 2, 3], "en"),
        ("sweep", [3, 4], "zh"),
        ("grid", [0, 4], "zh"),
        ("grid", [0, 1, 2, 7], "en"),
        ("tournament", [0, 4], "en"),
        ("tournament", [0, 1, 2, 3, 6], "zh"),
        ("cases", [0, 3], "zh"),
        ("thesis", [0, 3, 4, 11], "en"),
    ],
)
def test_report_lists_failures_and_labels_the_other_cells(fail_cells, name, cells, language):
    results, complete = fail_cells(name, cells)
    page = soccer.write_report(results, language, ["png"]).read_text("utf-8")
    translator = ReportTranslator(language, complete)
    names = {row.cell: translator.format_cell(row) for row in complete.summary.itertuples()}
    failures = re.findall("(?s)<li><b>(.*?)</b><pre>(.*?)</pre>", page)
    # In a ranking, an arm that failed in every group is listed once.
    arms = complete.summary["arm"]
    merged_arms = {*arms} - {*results.summary["arm"]} if summaries.has_ranking(results) else set()
    expected_names = {
        translator.format_arm(arms[cell]) if arms[cell] in merged_arms else names[cell]: None
        for cell in cells
    }
    assert [tuple(map(html.unescape, pair)) for pair in failures] == [
        (name, MESSAGE) for name in expected_names
    ]
    assert "<script>alert" not in page and page.index('id="failures"') < page.index('id="findings"')
    assert not re.search(r"\bnan\b", re.sub('base64,[^"]*', "", page))
    replay_groups = [*map(html.unescape, re.findall('<optgroup label="(.*?)">', page))]
    assert replay_groups == [names[cell] for cell in names if cell not in cells]
    caveat = translator("caption.failures", len(cells), len(names))
    assert caveat in (results.folder / "tables/summary.tex").read_text("utf-8")
    summary = summaries.summarize_results(results)
    failure_count = arms[cells].nunique() if summaries.has_ranking(results) else len(cells)
    assert sum(MESSAGE in note for note in summary.notes) == failure_count
    bundle, _ = notebook.format_summary("summarize_results", results)
    assert bundle["text/html"].count("&lt;script&gt;") == failure_count


def test_cells_are_addressed_by_number(fail_cells):
    results, complete = fail_cells("comparison", [0])
    assert results.policy(1) == complete.policy(1) != results.policy(2) == complete.policy(2)
    assert results.labels == complete.labels
    assert [label.get_text() for label in figures.comparison(results, [2]).get_yticklabels()] == [
        "sarsa"
    ]
    for load in (results.policy, results.best_found):
        with pytest.raises(soccer.SoccerError, match=r"Cell 0 .* failed: mine\.py"):
            load(0)
    with pytest.raises(soccer.SoccerError, match=r"\[0\], which failed"):
        figures.learning_curves(results, [0, 1])


@pytest.mark.parametrize(
    ("name", "draw"), [("grid", figures.heat_map), ("tournament", figures.tournament)]
)
def test_heat_map_keeps_its_shape_and_marks_failed_cells(fail_cells, name, draw):
    results, complete = fail_cells(name, [0, 1, 2, 4])
    ax = draw(results)
    rates, expected = ax.images[0].get_array(), draw(complete).images[0].get_array()
    assert rates.shape == (3, 3) and rates.mask.sum() == 4 and (rates == expected).all()
    assert [text.get_text() for text in ax.texts].count("failed") == 4


def test_sweep_line_has_a_gap_at_a_failed_cell(fail_cells):
    results, complete = fail_cells("sweep", [0, 2])
    expected = 100 * complete.summary["success_rate"].to_numpy()
    expected[[0, 2]] = np.nan
    ax = figures.sweep_lines(results)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)
    assert ax.get_xlim()[0] < 1
    interval_bars = [segment for segment in ax.collections[-1].get_segments() if len(segment)]
    assert [bar[0, 0] for bar in interval_bars] == pytest.approx([10 / 3, 7, 9])


def get_first_sentence(results):
    return build_sections(results, ReportTranslator("en", results))["answers"][0].sentences[0]


def test_effects_average_only_over_complete_combinations(fail_cells):
    results, complete = fail_cells("grid", [0])
    rows = complete.summary[complete.summary["ball.speed"] != 15]
    means = rows.groupby("keeper.speed")["success_rate"].mean()
    sentence = get_first_sentence(results)
    assert f"{means.min():.1%}" in sentence and f"{means.max():.1%}" in sentence
    results, _ = fail_cells("grid", [0, 4, 8])
    assert "Too many cells failed" in get_first_sentence(results)
