"""The style of a report's figures, and figures that the installed fonts cannot draw."""

import matplotlib
import pytest
from matplotlib import font_manager

import soccer
from soccer.report.workers import start_workers
from soccer.report.writing import write_report_files


def run_experiment(directory, arm_name="sway"):
    keepers = [soccer.variant("sway", name=arm_name), "charge"]
    fields = {"shooter": "near", "runs": 2, "test_episodes": 100, "vary": {"keeper": keepers}}
    return soccer.run(soccer.Experiment(**fields), directory, workers=1)


@pytest.mark.parametrize("core_count", [1, 2])
def test_style_file_applies_to_drawing_and_saving(tmp_path, core_count):
    results, style = run_experiment(tmp_path / "out"), tmp_path / "thesis.mplstyle"
    style.write_text('# Serif\nfont.family: serif  # Text\nsavefig.facecolor: "#abcdef"\n')
    previous_family = matplotlib.rcParams["font.family"]
    with start_workers(core_count) as workers:
        write_report_files(results, "en", ["svg"], workers, style=style)
    svg = (results.folder / "figures/comparison.svg").read_text("utf-8")
    assert "DejaVuSerif" in svg and "DejaVuSans" not in svg and "#abcdef" in svg
    assert matplotlib.rcParams["font.family"] == previous_family


def test_style_name_applies_to_figures(tmp_path):
    soccer.write_report(run_experiment(tmp_path), formats=["svg"], style="ggplot")
    assert "#e5e5e5" in (tmp_path / "figures/comparison.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "style must be .*bad.mplstyle"),
        ("font.size: 9\nfont.famly: serif", "line 2: .*font.famly"),
        ("font.size: big", "line 1: .*font.size: big"),
        ("import soccer", "line 1: .*import soccer"),
    ],
)
def test_invalid_style_is_rejected_before_any_write(tmp_path, content, message):
    results, style = run_experiment(tmp_path / "out"), tmp_path / "bad.mplstyle"
    if content:
        style.write_text(content)
    previous_paths = {*results.folder.rglob("*")}
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.write_report(results, style=style)
    assert {*results.folder.rglob("*")} == previous_paths


def test_missing_glyph_omits_only_the_figures(tmp_path, monkeypatch, capsys):
    results = run_experiment(tmp_path, "守门员")
    fonts = [font for font in font_manager.fontManager.ttflist if "DejaVu" in font.name]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    capsys.readouterr()
    page = soccer.write_report(results).read_text("utf-8")
    (warning,) = capsys.readouterr().err.splitlines()
    assert "omits 1 of its figures" in warning and "install Noto" in warning
    assert "This figure could not be drawn" in page and "<img" not in page
    assert "守门员" in (tmp_path / "tables/ranking.tex").read_text("utf-8")
