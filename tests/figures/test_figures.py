"""The plotting functions of `soccer.figures`, and their labels, fonts and output files."""

import re
import subprocess
import sys
import tomllib
from string import Formatter

import matplotlib
import numpy as np
import pytest
from fontTools.ttLib import TTFont
from matplotlib import font_manager
from matplotlib.path import Path
from matplotlib.text import Text
from PIL import Image

import soccer
from soccer import figures
from soccer.figures import replays
from soccer.figures.labels import Translator, escape_label
from soccer.figures.rendering import MissingGlyphError
from soccer.report.text import ReportTranslator

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing")


@pytest.fixture
def chinese_font():
    try:
        figures.draw_pitch(language="zh")
    except soccer.SoccerError:
        pytest.skip("no Chinese font is installed")


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def find_line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


def test_figures_import_no_heavy_modules_and_preserve_rcparams(tmp_path):
    script = (
        "import sys, matplotlib; before = dict(dict.items(matplotlib.rcParams))\n"
        "from soccer import figures; figures.save(figures.zone_numbers(), 'a.svg')\n"
        "assert before | {'backend': 0} == dict(dict.items(matplotlib.rcParams), backend=0)\n"
        "assert not {'numba', 'scipy.stats', 'pandas'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_save_is_deterministic_in_each_format(tmp_path):
    for name in "ab":
        ax = figures.draw_pitch()
        figures.save(ax, *(tmp_path / f"{name}.{suffix}" for suffix in ("png", "pdf", "svg")))
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()
    assert Image.open(tmp_path / "a.png").width == round(300 * ax.figure.get_figwidth())


def test_save_preserves_existing_file_on_error(tmp_path):
    (tmp_path / "a.svg").write_text("old")
    ax = figures.draw_pitch()
    with pytest.raises(soccer.SoccerError, match=r"\.png, \.pdf, \.svg"):
        figures.save(ax, tmp_path / "a.svg", tmp_path / "a.docx")
    ax.figure.set_layout_engine(None)
    ax.set_title(r"$\nonsense$")
    with pytest.raises(ValueError, match="nonsense"):
        figures.save(ax, tmp_path / "a.svg")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("file", ReportTranslator.catalog_paths)
def test_messages_have_same_fields_in_both_languages(file):
    for section in tomllib.loads(file.read_text("utf-8")).values():
        for english, chinese in section.values():
            fields = [
                {part[1] for part in Formatter().parse(text)} - {None}
                for text in (english, chinese)
            ]
            assert fields[0] == fields[1]


def test_translator_translates_builtin_names_in_composite_labels():
    name = Translator("zh").translate_name
    assert name(("against", "shooter", "sway")) == "射门员对阵“左右晃动”"
    group = ("list", ("equals", "keeper", "mine"), ("equals", "keeper.speed", "2"))
    assert name("left vs right") == "left vs right"  # A user-defined name is not parsed.
    assert name(group) == "守门员 = mine，守门员速度 = 2"
    assert Translator().translate_name("dribble -30°") == "dribble −30°"


def test_chinese_text_has_glyphs_on_user_axes(chinese_font, tmp_path):
    ax = matplotlib.figure.Figure().subplots()
    figures.dot_intervals(["我的守门员"], [-1.5], [-2], [-1], ax, label="差值")
    ax.figure.savefig(tmp_path / "own.png")
    figures.save(figures.shot_geometry(language="zh"), tmp_path / "a.pdf")
    assert [text.get_text() for text in ax.texts] == ["−1.5"]


@pytest.mark.parametrize(
    "draw", [lambda: figures.draw_pitch(language="zh"), lambda: figures.dot_intervals(["怪"], [1])]
)
def test_missing_font_error_suggests_a_font(draw, monkeypatch):
    bundled = [
        font
        for font in font_manager.fontManager.ttflist
        if matplotlib.get_data_path() in font.fname
    ]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.raises(MissingGlyphError, match="install Noto Sans CJK"):
        draw()


def test_newly_installed_font_is_registered_without_warnings(tmp_path, monkeypatch, caplog):
    # The font has a single medium weight, like WenQuanYi Zen Hei.
    font, character = TTFont(font_manager.findfont("DejaVu Sans")), "怪"
    font["OS/2"].usWeightClass = 500
    font["cmap"].getcmap(3, 10).cmap[ord(character)] = "A"
    for name in font["name"].names:
        name.string = "Latecomer"
    registered_fonts = [
        font
        for font in font_manager.fontManager.ttflist
        if matplotlib.get_data_path() in font.fname
    ]
    registered_fonts.append(font_manager.FontEntry(str(tmp_path / "removed.ttf"), "SimHei"))
    monkeypatch.setattr(font_manager.fontManager, "ttflist", registered_fonts)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: map(str, tmp_path.glob("*.ttf")))
    (tmp_path / "broken.ttf").write_text("not a font")
    with pytest.raises(soccer.SoccerError, match="No installed font"):
        figures.dot_intervals([character], [1])
    font.save(tmp_path / "late.ttf")
    ax = figures.dot_intervals([character], [1], groups=[character])
    figures.save(ax, tmp_path / "a.png")
    assert "Latecomer" in ax.get_yticklabels()[0].get_fontfamily() and not caplog.records


def test_user_names_are_escaped_and_truncated(run_experiment, tmp_path):
    names = ["_first", r"$\bad{$ x", "long " * 40 + "end"]
    keepers = [soccer.variant("sway", name=name) for name in names]
    results = run_experiment(shooter="near", vary={"keeper": keepers, "keeper.speed": [2, 8]})
    ax = figures.sweep_lines(results)
    figures.save(ax, tmp_path / "a.svg")
    assert get_legend_labels(ax)[:3] == [escape_label(name) for name in names]
    assert len(escape_label(names[2])) <= 40 and escape_label(names[2]).endswith("end")
    for text in ax.get_legend().texts:
        assert ax.figure.bbox.contains(*text.get_window_extent().max)


@pytest.mark.parametrize(
    ("preset", "zones"),
    [
        ("thesis", {"zones": "4x3"}),
        ("thesis", {"zones.columns": [30, 45], "zones.rows": [-5, 12]}),
        ("vsss", {"zones": "polar 3x4"}),
    ],
)
def test_zone_labels_match_engine_discretization(preset, zones):
    parameters = soccer.load_preset(preset).changed(zones)
    ax = figures.zone_numbers(parameters)
    # Two polar zones barely overlap the pitch, so they have no label.
    assert len(ax.texts) >= parameters.build_discretization().zone_count - 2
    for text in ax.texts:
        (x, y), zone = map(float, text.get_position()), int(text.get_text())
        start = {"start.ball_x": x, "start.ball_y": y}
        counts = soccer.evaluate("left", "sway", 1, preset=parameters, settings=start).counts
        assert counts[zone].sum() == 1
        assert Path(ax.collections[-1].get_paths()[zone].vertices).contains_point((x, y))


def test_zone_values_shows_signs_missing_values_and_marked_zones():
    parameters = soccer.Parameters().changed({"zones": "2x2"})
    options = {"diverging": True, "marked": [1], "mark_label": "sure"}
    ax = figures.zone_values([-3, 2, np.nan, -0.1], parameters, **options)
    assert [text.get_text() for text in ax.texts] == ["−3", "+2", "0"]
    assert get_legend_labels(ax) == ["sure", "no value"]
    with pytest.raises(soccer.SoccerError, match=r"values must have shape \(4,\)"):
        figures.zone_values([1, 2], parameters)


def test_policy_map_weights_states_by_visit_count():
    settings = {"zones": "3x1", "sees.offset": 2}
    policy = soccer.train("keeper", "near", episodes=1, settings=settings).policy
    q = np.array([[1, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 0], [1, 0, 0], [1, 0, 0]])
    visits = np.outer([1, 5, 2, 2, 0, 0], [1, 1, 1])
    ax = figures.policy_map(policy.replace_tables(q, visits))
    assert get_legend_labels(ax) == [
        "charge",
        "actions tie",
        "never visited",
        "varies with the keeper",
    ]


def test_policy_map_uses_indices_for_many_actions():
    policy = soccer.train("shooter", "sway", episodes=1, settings={"shooter.aims": 20}).policy
    q = np.eye(21)[np.arange(49) % 21]
    ax = figures.policy_map(policy.replace_tables(q, np.ones(q.shape, int)))
    assert sorted(int(text.get_text()) for text in ax.texts) == sorted(np.arange(49) % 21)


def test_learning_curves_show_means_and_baselines(run_experiment):
    cases = [{"arm": "learner"}, {"arm": "random", "shooter": "random"}]
    results = run_experiment(cases=cases, best_found=True, settings={"zones": "1x1"})
    ax = figures.learning_curves(results)
    means = results.curves.groupby("episodes")["success_rate"].mean()
    assert find_line(ax, "learner").get_ydata() == pytest.approx(100 * means.to_numpy())
    assert find_line(ax, "random").get_ydata()[0] == 100 * results.summary["success_rate"][1]
    assert (
        find_line(ax, "best zone policy found").get_ydata()[0]
        == 100 * results.summary["best_found"][0]
    )
    assert get_legend_labels(ax)[-1] == "95% band of the mean"
    assert get_legend_labels(figures.success_by_zone(results)) == [
        "learner",
        "random",
        "95% interval",
    ]


def test_single_run_figures_omit_intervals(run_experiment):
    results = run_experiment(runs=1, vary={"keeper.speed": [2, 4], "ball.speed": [20, 30]})
    names = "learning_curves convergence success_by_zone comparison sweep_lines heat_map"
    for name in names.split():
        texts = [text.get_text() for text in getattr(figures, name)(results).findobj(Text)]
        assert "one run: no interval" in texts
        assert not any("95%" in text for text in texts)


def test_heat_map_sorts_numeric_axes_and_fixes_held_settings(run_experiment):
    vary = {"keeper.speed": [8, 2, 4], "ball.speed": [30, 10], "keeper": ["sway", "intercept"]}
    results = run_experiment(shooter="near", vary=vary)
    ax = figures.heat_map(results, held={"keeper": "sway"})
    expected = results.summary.query("keeper == 'sway'").pivot(
        index="ball.speed", columns="keeper.speed", values="success_rate"
    )
    assert np.asarray(ax.images[0].get_array()) == pytest.approx(100 * expected.to_numpy())
    assert (ax.get_xlabel(), ax.get_title()) == ("Keeper speed (m/s)", "Keeper = sway")
    with pytest.raises(soccer.SoccerError, match=r"Did you mean 'keeper\.speed'"):
        figures.heat_map(results, "keeper.sped")
    with pytest.raises(soccer.SoccerError, match="must include a learner"):
        figures.learning_curves(results)


def test_tournament_has_training_rows_and_no_baselines(run_experiment):
    keepers = ["sway", "intercept"]
    vary, settings = {"trained_against": keepers, "keeper": keepers}, {"zones": "1x1"}
    results = run_experiment(vary=vary, best_found=True, settings=settings)
    row = results.summary.query("trained_against == 'sway' and keeper == 'intercept'")
    assert (
        figures.tournament(results).images[0].get_array()[0, 1] == 100 * row["success_rate"].item()
    )
    assert "best zone policy found" not in get_legend_labels(figures.learning_curves(results))


def test_grid_world_positions_values_by_direction():
    q = np.zeros((25, 4))
    q[1 * 5 + 3] = 1, 2, 3, 4
    positions = {text.get_text(): text.get_position() for text in figures.grid_world(q).texts}
    sides = [tuple(np.sign(np.subtract(positions[f"{value}.0"], (3, 1)))) for value in (1, 2, 3, 4)]
    assert sides == [(0, -1), (0, 1), (-1, 0), (1, 0)]


def test_replay_still_draws_saved_ball_on_capture_ring():
    replay = soccer.replay("near", "intercept", outcome="save", preset="vsss")
    ax = figures.replay_still(replay)
    ring = next(patch for patch in ax.patches if hasattr(patch, "radius"))
    assert np.hypot(*(ax.lines[-1].get_xydata()[0] - ring.center)) == pytest.approx(ring.radius)
    assert re.search(r"save after \d", ax.get_title())


def test_save_replay_limits_frame_count_and_rejects_unknown_suffix(tmp_path, monkeypatch):
    monkeypatch.setattr(replays, "MAX_FRAME_COUNT", 5)
    replay = soccer.replay("dribble", "sway")
    figures.save_replay(replay, tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == 5
    with pytest.raises(soccer.SoccerError, match=r"\.gif"):
        figures.save_replay(replay, tmp_path / "a.mp4")
