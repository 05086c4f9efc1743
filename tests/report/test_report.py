"""The figures, tables and findings of a report, and the files that it writes."""

import html
import re
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from matplotlib import font_manager

import soccer
from soccer.engine.state import OUTCOMES
from soccer.figures.rendering import render_figure
from soccer.report import writing
from soccer.report.charts import ChartBuilder, find_example_saves
from soccer.report.tables import build_tables
from soccer.report.text import (
    ReportTranslator,
    build_sections,
    format_rate,
    select_replays,
    subtract_rounded,
)
from soccer.report.workers import start_workers
from soccer.simulation.settings import get_rule_names

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing", "error:.*constrained_layout")
SMALL_FIELDS = {"runs": 3, "episodes": 300, "test_episodes": 300, "best_found": False}
UNSAFE_NAME = r"[<script>_$x$ & 100% #1 {\input}~^--"


def run_experiment(directory, **fields):
    defaults = {
        key: SMALL_FIELDS[key]
        for key in SMALL_FIELDS
        if key != "episodes" or "shooter" not in fields
    }
    return soccer.run(soccer.Experiment(**defaults | fields), directory, workers=1)


def get_sections(results):
    return build_sections(results, ReportTranslator("en", results))


def get_findings_text(results):
    sections = get_sections(results)
    findings = sections["answers"] + sections["statistics"]
    return " ".join(sentence for finding in findings for sentence in finding.sentences)


def build_charts(results):
    return ChartBuilder(results, ReportTranslator("en", results)).build_charts()


def get_chart_names(results):
    return [chart.name for chart in build_charts(results)]


@pytest.fixture(scope="module")
def thesis(tmp_path_factory):
    return soccer.run(soccer.thesis(**SMALL_FIELDS), tmp_path_factory.mktemp("thesis"), workers=1)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    keepers = ["sway", "intercept", soccer.variant("intercept", name=UNSAFE_NAME)]
    results = run_experiment(
        tmp_path_factory.mktemp("compared"), shooter="near", vary={"keeper": keepers}
    )
    soccer.write_report(results.folder)
    return results


def test_thesis_report_embeds_and_links_all_figures(thesis):
    page = soccer.write_report(thesis, formats=["svg"]).read_text("utf-8")
    assert sorted(path.stem for path in (thesis.folder / "figures").iterdir()) == [
        *("1-zones-and-shot-geometry", "2-learning-curves", "3-convergence", "4-policies"),
        *("5-success-by-zone", "6-saves", "7-comparison", "8-zig-zag"),
    ]
    assert page.count('<img src="data:image/svg+xml;') == 8
    assert not re.search('src="(?!data:)|optimal', page)
    links = {thesis.folder / link for link in re.findall('href="(?!data:|#)(.*?)"', page)}
    assert links == {
        path
        for pattern in ("figures/*", "tables/*", "*.csv")
        for path in thesis.folder.glob(pattern)
    }


def test_thesis_figure_numbers_match_file_names(thesis, monkeypatch):
    monkeypatch.setattr(writing, "render_figure", lambda *_: {"svg": b""})
    page = soccer.write_report(thesis).read_text("utf-8")
    pairs = re.findall(r'<figcaption><b>Figure (\d).*?href="figures/(\d)-', page)
    assert pairs == [(number, number) for number in "71234568"]


def test_each_difference_has_one_printed_value(thesis):
    text, rates = get_findings_text(thesis), thesis.summary["success_rate"]
    tables = {table.name: table for table in build_tables(thesis, ReportTranslator("en", thesis))}
    expected = format_rate(abs(subtract_rounded(rates[0], rates[1])))
    assert re.search(rf" is {expected} points (ahead of|above) “(textbook|default)”", text)
    assert re.search(rf"“(textbook|default)” minus “(textbook|default)”: \+{expected} points", text)
    assert tables["comparisons"].rows[1][:2] == ["textbook", "default"]
    assert tables["comparisons"].rows[1][2].lstrip("+−") == expected


def test_every_table_names_its_opponent_and_preset(thesis):
    tables = build_tables(thesis, ReportTranslator("en", thesis))
    assert all(re.search("plays against “.*Preset: “thesis”", table.caption) for table in tables)
    assert "shooter plays against “sway”. The keeper plays against “near”, “random”" in (
        tables[0].caption
    )


def test_caption_names_fixed_players_presets_and_settings(tmp_path):
    vary, settings = {"preset": ["thesis", "robocup2d"]}, {"keeper.speed": 7}
    results = run_experiment(tmp_path, keeper="charge", vary=vary, settings=settings)
    for table in build_tables(results, ReportTranslator("en", results))[:2]:
        assert "The shooter “learned (default)” plays against “charge”." in table.caption
        assert "Preset: “thesis”, “robocup2d”, with keeper.speed = 7 m/s." in table.caption


def test_listed_settings_are_valid_names(compared):
    names = {name for name in get_sections(compared)["settings"] if "." in name}
    assert "start.slack" in names and names <= {*get_rule_names()}


def test_example_replays_omit_instant_and_ambiguous_episodes():
    goal = soccer.replay("near", "absent", outcome="goal")
    instant = goal.model_copy(update={"time": tuple(time / 1000 for time in goal.time)})
    inside_ring = goal.model_copy(
        update={"keeper_x": goal.ball_x, "keeper_y": goal.ball_y, "capture_radius": 1.3}
    )
    save = inside_ring.model_copy(update={"outcome": "save"})
    assert select_replays([goal, instant, inside_ring, save]) == [goal, save]
    assert select_replays([instant]) == [instant]


def test_example_saves_are_reproducible_from_learned_keepers(thesis):
    saves = find_example_saves(thesis)
    assert [*saves] == ["sway", "intercept", "charge"]
    for action, (row, run, save) in saves.items():
        assert save.outcome == "save" and {decision.keeper for decision in save.decisions} == {
            action
        }
        assert save == soccer.replay(
            row.shooter, thesis.policy(row.cell, run), save.episode, run=run
        )


def test_thesis_keeps_cell_numbers_and_reports_best_learner(thesis):
    assert [*thesis.summary["arm"][[0, 3, 9, 15]]] == ["default"] * 3 + ["tiles"]
    rows = thesis.summary.query("group == 'keeper against near'").set_index("arm")["success_rate"]
    text = " ".join(get_sections(thesis)["answers"][1].sentences)
    best = rows[["default", "textbook"]].idxmax()
    assert f"The learner that succeeds most often is “{best}” ({rows[best]:.1%})" in text
    assert f"best fixed strategy, which learns nothing, is “charge” ({rows['charge']:.1%})" in text


def test_zone_tables_match_q_values_and_rates(thesis):
    tables = {table.name: table for table in build_tables(thesis, ReportTranslator("en", thesis))}
    policy, zone = thesis.policy(0), 24
    q = [
        [text.replace("−", "-").replace("–", "nan") for text in row[2:]]
        for row in tables["q-table-1"].rows
    ]
    expected = np.where(policy.visits, policy.q_values, np.nan)
    assert np.array(q, float) == pytest.approx(expected, abs=5e-4, nan_ok=True)
    rates = thesis.zones.query("zone == @zone").set_index("cell")["success_rate"][[0, 1, 15, 2]]
    assert tables["by-zone-1"].header[1:5] == ["default", "textbook", "tiles", "random"]
    assert tables["by-zone-1"].rows[zone][1:5] == [f"{100 * rate:.1f}" for rate in rates]
    ax = soccer.figures.gain_by_zone(thesis, 0, 2)
    assert f"{100 * (rates[0] - rates[2]):+.0f}".replace("-", "−") in [
        text.get_text() for text in ax.texts
    ]


def test_subtract_rounded_agrees_with_printed_rates():
    assert format_rate(subtract_rounded(0.77951, 0.72449)) == "5.6"  # 78.0 - 72.4, and not 5.5.


def test_zig_zag_matches_simulated_charge_path():
    legs = soccer.figures.zig_zag(gain=5, half_angle=10).lines[0].get_xydata()
    start = {"ball_x": 0.55 * 52.5, "ball_y": 0, "keeper_y": 1e-9}
    settings = {f"start.{name}": [value, value] for name, value in start.items()}
    settings |= {"shooter.dribble_speed": 0.01, "shooter.dribble_time": 5}
    replay = soccer.replay("dribble", "charge(gain=5, half_angle=10)", settings=settings)
    path = np.c_[replay.keeper_x, replay.keeper_y]
    assert len(legs) == 4
    assert all(np.linalg.norm(path - corner, axis=1).min() < 0.02 for corner in legs)


def test_convergence_marks_opening_except_for_warm_start(thesis, tmp_path):
    def get_opening_marks(results):
        lines = soccer.figures.convergence(results).lines
        return [line.get_xdata()[0] for line in lines if "opening" in line.get_label()]

    assert get_opening_marks(thesis) == []
    with_opening = run_experiment(tmp_path / "opening", settings={"learner.opening": 0.15})
    assert get_opening_marks(with_opening) == [0.15 * with_opening.curves["episodes"].max()]
    assert (
        get_opening_marks(run_experiment(tmp_path, settings={"initial_policy": thesis.policy(0)}))
        == []
    )


def test_chinese_report_has_no_untranslated_text(thesis, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "render_figure", lambda *_: {"svg": b""})
    page = soccer.write_report(shutil.copytree(thesis.folder, tmp_path / "zh"), "zh")
    text = re.sub(
        r"(?s)<(style|script|pre|a href=\"[^#]).*?</(\1|a)>|<.*?>", " ", page.read_text("utf-8")
    )
    names = {"Holm", "experiment", "toml", "soccer", "run", "thesis", *thesis.manifest["versions"]}
    names |= {"Bonferroni", "LaTeX", "Word", "CSV"}
    assert {*re.findall("[a-zA-Z][-a-zA-Z]+", html.unescape(text))} <= names
    assert all(term in text for term in ("射门员", "左右晃动", "接球", "出击扑球", "向中间射门"))


def test_worker_output_matches_fallback_after_worker_exits(thesis):
    charts, formats = build_charts(thesis)[:2], ["png", "pdf", "svg"]
    with start_workers(2) as (worker,):
        figures = [chart.draw().figure for chart in charts]
        expected = [worker.run_job(partial(render_figure, figure, formats)) for figure in figures]
        assert worker.run_job(lambda: "numba" in sys.modules) is False
        assert worker.run_job(sys.exit) is None
        with writing.render_charts(charts, formats, [worker]) as rendered:
            pass
    assert [chart.contents for chart in rendered] == expected


def test_answer_lists_every_learner(tmp_path):
    learners = ["default", "textbook", "tiles", "sarsa", "softmax"]
    results = run_experiment(tmp_path, vary={"learner": learners})
    (answer,) = get_sections(results)["answers"]
    assert all(f"“{name}” (" in " ".join(answer.sentences) for name in learners)


def test_sweep_distinguishes_effect_from_no_effect(tmp_path):
    # This keeper never moves, so its speed cannot matter.
    vary = {"keeper.speed": [2, 4, 6], "keeper.capture_radius": [1, 3, 5]}
    text = get_findings_text(
        run_experiment(tmp_path, runs=8, shooter="near", keeper="still", vary=vary)
    )
    assert re.search("With keeper.capture_radius, .*% at 1 m to .*% at 5 m", text)
    assert "no clear effect of keeper.speed" in text
    assert re.findall(r"end of the range of (\S+),", text) == ["keeper.capture_radius"]


@pytest.mark.parametrize("run_count", [2, 12])
def test_sweep_conclusions_agree_with_the_number_of_runs(tmp_path, run_count):
    fields = {"shooter": "near", "keeper": "intercept", "vary": {"keeper.speed": [3, 5, 7, 9]}}
    results = run_experiment(tmp_path, runs=run_count, **fields)
    text, is_underpowered = " ".join(get_sections(results)["answers"][0].sentences), run_count == 2
    assert [*results.comparisons["significant"]] == [not is_underpowered] * 3
    assert "no clear effect" not in text and "luck" not in text
    for phrase in ("2 runs are too few", "do not separate it from"):
        assert (phrase in text) == is_underpowered
    for phrase in ("significantly ahead of every other cell", "still rising"):
        assert (phrase in text) != is_underpowered


def shoot_at_center(env, episodes, seed):
    return lambda observation: 2


def test_report_covers_external_learners_and_self_play(tmp_path):
    cases = [
        {"arm": "outside", "learner": shoot_at_center},
        {"arm": "both", "learner": "tiles", "keeper": "learned"},
    ]
    page = soccer.write_report(run_experiment(tmp_path, cases=cases), formats=["svg"]).read_text(
        "utf-8"
    )
    for text in ("learner = shoot_at_center", "has no Q-values", "both sides learn, each point"):
        assert text in page
    assert "nan" not in re.findall("[a-z]+", re.sub('base64,[^"]*', "", page))
    maps = (tmp_path / "figures/policies.svg").read_text("utf-8")
    assert "keeper at (52.5, 0), facing 90°" in maps and "<!-- intercept -->" in maps


def test_replay_records_decisions_of_both_players():
    replay = soccer.replay("random", "random", outcome="save", settings={"start.ball_x": [1, 2]})
    assert replay.decisions[-1].time == replay.kick_time
    assert replay.decisions[-1].shooter in ("shoot left", "shoot centre", "shoot right")
    goal = soccer.replay("near", "random", outcome="goal", settings={"start.ball_x": [1, 2]})
    rows = [(decision.time, decision.shooter, decision.keeper) for decision in goal.decisions]
    times, moves, keepers = zip(*rows, strict=True)
    assert times == pytest.approx(0.5 * np.arange(len(times)))
    assert moves == ("dribble",) * (len(times) - 1) + ("shoot",)
    assert {*keepers} <= {"sway", "intercept", "charge"} and len({*keepers}) > 1


def test_replays_cover_every_outcome_of_first_run(tmp_path):
    results = run_experiment(
        tmp_path,
        runs=1,
        test_episodes=5_000,
        shooter="near",
        vary={"keeper": ["sway", "still"]},
        settings={"near.distance": 3, "keeper.capture_radius": 0.05},
    )
    for cell, row in results.runs.iterrows():
        assert {replay.outcome for replay in results.replays[cell]} == {
            name for name in OUTCOMES if row[name]
        }
    assert max(replay.episode for replays in results.replays.values() for replay in replays) > 200


def test_report_writes_every_format_and_escapes_names(compared):
    figures = {path.name for path in (compared.folder / "figures").iterdir()}
    assert figures == {"comparison.png", "comparison.pdf", "comparison.svg"}
    for file in ("report.html", "tables/summary.html"):
        page = (compared.folder / file).read_text("utf-8")
        assert html.escape(UNSAFE_NAME) in page and "[<script>" not in page


def test_summary_table_matches_summary_csv(compared):
    first = compared.summary.iloc[0]
    rate, low, high = (f"{100 * first[column]:.1f}" for column in ("success_rate", "low", "high"))
    assert f"sway & {rate} & {low} to {high} \\\\" in (
        compared.folder / "tables/summary.tex"
    ).read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("max_row_count", [40, 1])
def test_latex_tables_compile(compared, tmp_path, monkeypatch, max_row_count):
    monkeypatch.setattr(writing, "MAX_FLOAT_ROW_COUNT", max_row_count)
    monkeypatch.setattr(ChartBuilder, "build_charts", lambda _: [])
    directory = shutil.copytree(compared.folder, tmp_path / "copy")
    soccer.write_report(directory)
    inputs = "".join(rf"\input{{tables/{path.stem}}}" for path in directory.glob("tables/*.tex"))
    (directory / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,longtable}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "main.tex"]
    assert subprocess.run(command, cwd=directory, capture_output=True).returncode == 0


def test_insignificant_difference_is_reported_as_such(tmp_path):
    results = run_experiment(
        tmp_path, shooter="near", vary={"keeper": ["charge", "charge(gain=4.1)"]}
    )
    (test,) = results.comparisons.itertuples()
    assert test.difference != 0 and not test.significant
    text = get_findings_text(results)
    assert "points ahead of" not in text and "), not significant." in text


def test_identical_arms_are_reported_as_tied(compared):
    text = get_findings_text(compared)
    assert f"It is level with “{UNSAFE_NAME}”" in text
    assert "Significant at 5%: 2 of 3 comparisons" in text


@pytest.mark.parametrize("keepers", [["sway", "intercept"], ["intercept", "sway"]])
def test_difference_is_positive_in_either_arm_order(tmp_path, keepers):
    results = run_experiment(tmp_path, shooter="near", vary={"keeper": keepers})
    low, high = sorted(100 * results.comparisons[["low", "high"]].abs().iloc[0])
    text = get_findings_text(results)
    assert "most often with “intercept”" in text and "points ahead of “sway”" in text
    printed_low, printed_high = map(float, re.search(r"interval (\S+) to (\S+);", text).groups())
    assert low - 0.1 < printed_low <= low and high <= printed_high < high + 0.1


def test_single_run_reports_no_significance(tmp_path):
    text = get_findings_text(
        run_experiment(tmp_path, runs=1, shooter="near", vary={"keeper": ["sway", "intercept"]})
    )
    assert "One run gives no interval" in text
    assert not re.search("ignificant|95%|nan", text)


def test_gap_is_independent_of_scored_role(tmp_path):
    fields = {"best_found": True, "episodes": 1, "settings": {"zones": "1x1"}}
    gaps = [
        re.search(
            r"the learning shooter ends .*?%",
            get_findings_text(run_experiment(tmp_path / role, score=role, **fields)),
        )
        for role in ("shooter", "keeper")
    ]
    assert gaps[0][0] == gaps[1][0]
    results = soccer.Results(tmp_path / "shooter")
    assert build_tables(results, ReportTranslator("en", results))[0].header[-1] == "Gap (points)"


def test_large_sweep_reports_held_out_score_and_omitted_cells(tmp_path):
    vary = {"keeper.speed": [*range(1, 9)], "ball.speed": [*range(20, 28)]}
    results = run_experiment(tmp_path, runs=2, shooter="near", keeper="intercept", vary=vary)
    page = soccer.write_report(results, formats=["png"]).read_text("utf-8")
    assert f"fresh seeds and scored {100 * results.best['success_rate'][0]:.1f}%" in page
    assert "Only the 12 highest of 64 cells" in page
    assert re.search('(?s)<table id="summary">.*?</table>', page)[0].count("keeper.speed") == 64
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"heat-map", "comparison"}
    assert (tmp_path / "tables/summary.tex").read_text("utf-8").count("keeper.speed") == 64


def test_tournament_report_starts_with_heat_map(tmp_path):
    keepers = ["sway", "intercept"]
    results = run_experiment(tmp_path, vary={"trained_against": keepers, "keeper": keepers})
    assert get_chart_names(results)[:2] == ["tournament", "comparison"]
    assert (
        build_tables(results, ReportTranslator("zh", results))[1].rows[1][0] == "训练对手为左右晃动"
    )


def test_report_does_not_run_user_code(tmp_path):
    marker_path = tmp_path / "ran"
    (tmp_path / "mine.py").write_text(
        f"open({str(marker_path)!r}, 'w').close()\ndef mine(view):\n    return 50.0, 0.0\n"
    )
    settings = {"keeper.actions": ["sway", f"{tmp_path / 'mine.py'}:mine"]}
    fields = {"shooter": "near", "keeper": "learned", "vary": {"zones": ["2x2", "polar 2x3"]}}
    run_experiment(tmp_path / "out", settings=settings, **fields)
    marker_path.unlink()
    assert "policies" in get_chart_names(soccer.Results(tmp_path / "out"))
    assert not marker_path.exists()


def test_invalid_arguments_preserve_previous_report(compared, monkeypatch):
    def read_files():
        return {path: path.read_bytes() for path in compared.folder.rglob("*") if path.is_file()}

    before, fonts = read_files(), font_manager.fontManager.ttflist
    monkeypatch.setattr(
        font_manager.fontManager, "ttflist", [font for font in fonts if "DejaVu" in font.name]
    )
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    for options, message in [
        ({"language": "zh"}, "install Noto"),
        ({"language": "fr"}, "en, zh"),
        ({"formats": ["jpg"]}, "format 'jpg'"),
    ]:
        with pytest.raises(soccer.SoccerError, match=message):
            soccer.write_report(compared, **options)
    assert read_files() == before


def test_report_retains_language_and_prefixes_latex_labels(tmp_path, monkeypatch):
    # Without figures, no Chinese font is needed.
    monkeypatch.setattr(ChartBuilder, "build_charts", lambda _: [])
    results = run_experiment(tmp_path / "first", shooter="near", vary={"keeper.speed": [2, 6]})
    soccer.write_report(results, "zh")
    soccer.write_report(results)
    table = (results.folder / "tables/summary.tex").read_text("utf-8")
    assert "成功率" in table
    assert r"\label{tab:first-summary}" in table


def test_composite_labels_are_translated_by_part(tmp_path):
    cases = [{"keeper": "sway"}, {"keeper": "still", "group": "mine", "arm": "left vs right"}]
    results = run_experiment(tmp_path, shooter="near", cases=cases, vary={"ball.speed": [20]})
    translator = ReportTranslator("zh", results)
    near, sway, speed = map(translator.translate_name, ("near", "sway", "ball.speed"))
    assert [*map(translator.translate_name, results.summary["arm"])] == [
        f"{near} 对 {sway}",
        "left vs right",
    ]
    assert [*map(translator.translate_name, results.summary["group"])] == [
        f"{speed} = 20",
        f"mine，{speed} = 20",
    ]
