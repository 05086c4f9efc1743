"""Legends, styles, pyplot, file formats, labels, colors and subtitles across all figures."""

import pickle

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.text import Text
from PIL import Image

import soccer
from soccer import figures
from soccer.figures.labels import Translator
from soccer.figures.rendering import render_figure
from soccer.players.functions import BUILTIN_FUNCTIONS
from soccer.players.registry import resolve_player
from soccer.simulation.settings import get_setting_names

SERIF = {"font.family": "serif", "font.size": 12}


@pytest.fixture(scope="module")
def sweep(run_experiment):
    keepers = [soccer.variant("guard", name="mine"), "sway", "charge"]
    vary = {"keeper": keepers, "keeper.capture_radius": [1, 2]}
    return run_experiment(shooter="near", vary=vary)


@pytest.fixture(scope="module")
def learners(run_experiment):
    return run_experiment(vary={"learner": ["textbook", "default"]})


@pytest.fixture(scope="module")
def plots(sweep, learners):
    training = soccer.train("shooter", "sway", episodes=400)
    return {
        "sweep_lines": lambda: figures.sweep_lines(sweep),
        "comparison": lambda: figures.comparison(sweep),
        "ranking": lambda: figures.ranking(sweep),
        "outcomes": lambda: figures.outcomes(sweep),
        "heat_map": lambda: figures.heat_map(sweep),
        "learning_curves": lambda: figures.learning_curves(learners, exploring=True),
        "convergence": lambda: figures.convergence(learners),
        "success_by_zone": lambda: figures.success_by_zone(learners),
        "training_curve": lambda: figures.training_curve(training),
        "policy_map": lambda: figures.policy_map(training.policy),
        "q_table": lambda: figures.q_table(training),
        "replay_still": lambda: figures.replay_still(soccer.replay("near", "sway")),
        "target_field": lambda: figures.target_field("guard"),
        "shot_geometry": figures.shot_geometry,
        "zig_zag": figures.zig_zag,
    }


def get_line_colors(ax):
    lines = [line for line in ax.lines if not line.get_label().startswith("_")]
    return {line.get_label(): to_hex(line.get_color()) for line in lines}


def get_row_colors(ax):
    names = [label.get_text().split(". ")[-1] for label in ax.get_yticklabels()]
    return dict(zip(names, map(to_hex, ax.collections[-1].get_facecolor()), strict=True))


def test_legend_with_names_relabels_the_same_entries_in_order(plots):
    for name, plot in plots.items():
        ax = plot()
        if legend := ax.get_legend():
            expected = [text.get_text() for text in legend.texts]
            handles = matplotlib.legend._get_legend_handles([ax])  # Those of `legend(names)`.
            labels = [handle.get_label() for handle in handles]
            labels = [label for label in labels if label != figures.theme.ROW_HANDLE]
            assert labels and labels == expected[: len(labels)], name


def test_legend_with_names_labels_one_line_per_name(sweep):
    ax = figures.panels()[0]
    ax.axhline(50, color="red")
    expected = ["#ff0000", *get_line_colors(figures.sweep_lines(sweep, ax=ax)).values()]
    handles = ax.legend(["half", "Mine", "Sway", "Charge"]).legend_handles
    assert [to_hex(handle.get_color()) for handle in handles] == expected


def get_legend_colors(ax, count):
    handles = ax.legend([f"name {index}" for index in range(count)]).legend_handles
    return [to_hex(handle.get_color()) for handle in handles]


def test_legend_with_names_has_one_handle_per_arm_of_a_row_chart(sweep, learners):
    colors = get_line_colors(figures.sweep_lines(sweep))
    assert get_legend_colors(figures.comparison(sweep), 3) == [*colors.values()]
    expected = [colors[arm] for arm in sweep.ranking["arm"]]
    assert get_legend_colors(figures.ranking(sweep), 3) == expected
    options = {"runs": [[1], [2]], "reference": 0, "colors": ["red", (0, 0, 1)]}
    ax = figures.dot_intervals(["a", "b"], [1, 2], [0, 1], [2, 3], **options)
    assert get_legend_colors(ax, 2) == ["#ff0000", "#0000ff"]
    expected = [*get_line_colors(figures.learning_curves(learners)).values()]
    assert get_legend_colors(figures.success_by_zone(learners), 2) == expected


def test_legend_with_names_has_one_handle_per_outcome(sweep):
    handles = figures.outcomes(sweep).legend([*"abcde"]).legend_handles
    expected = [style["facecolor"] for style in figures.comparisons.OUTCOME_STYLES.values()]
    assert [to_hex(handle.get_facecolor()) for handle in handles] == expected


def test_subtitle_names_the_opponent_learner_and_ignores_learner_settings(run_experiment):
    cases = [{"arm": "a"}, {"arm": "b", "keeper.actions": "depths"}]
    results = run_experiment(keeper="learned", learner="textbook", cases=cases, runs=2)
    for plot in (figures.comparison, figures.learning_curves):
        subtitle = plot(results).figure.get_suptitle()
        assert subtitle == "Opponent: learned (textbook) · Preset: thesis"


def test_all_text_follows_the_font_family_and_size(plots):
    for name, plot in plots.items():
        with matplotlib.rc_context({"font.family": "serif", "font.size": 14}):
            texts = [text for text in plot().figure.findobj(Text) if text.get_text()]
        assert {text.get_fontfamily()[0] for text in texts} == {"serif"}, name
        assert min(text.get_fontsize() for text in texts) > 11, name


@pytest.mark.parametrize("size", [10, 12])  # 10 is also matplotlib's default.
@pytest.mark.parametrize("context", [matplotlib.rc_context, figures.style])
def test_changed_font_size_applies_within_its_context(context, size):
    with context():
        matplotlib.rcParams["font.size"] = size
        assert figures.draw_pitch().xaxis.label.get_fontsize() == size
    assert figures.draw_pitch().xaxis.label.get_fontsize() == 8


def test_style_layers_names_files_and_dictionaries(sweep, tmp_path):
    (tmp_path / "thesis.mplstyle").write_text("font.size: 11\nfigure.figsize: 4, 3\n")
    with figures.style("ggplot", tmp_path / "thesis.mplstyle", {"axes.labelsize": "medium"}):
        ax = figures.sweep_lines(sweep)
    assert (ax.xaxis.label.get_fontsize(), *ax.figure.get_size_inches()) == (11, 4, 3)
    assert [*get_line_colors(ax).values()] == ["#e24a33", "#348abd", "#988ed5"]
    for spec in ("no-such-style", {"font.sise": 9}):
        with pytest.raises(soccer.SoccerError, match="style must be"), figures.style(spec):
            pass
    assert matplotlib.rcParams["font.size"] == 10


def test_pickled_figure_renders_in_its_style():
    with figures.style(SERIF, {"font.serif": ["STIXGeneral"], "svg.fonttype": "none"}):
        figure = figures.draw_pitch().figure
        copy = pickle.loads(pickle.dumps(figure))
        expected = render_figure(figure, ["svg"])
    assert b"STIXGeneral" in expected["svg"]
    assert render_figure(copy, ["svg"]) == expected
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        assert b"/Type3" not in render_figure(figure, ["pdf"])["pdf"]


def test_pyplot_saves_the_figure_of_a_direct_call(sweep, tmp_path):
    ax = figures.heat_map(sweep)
    assert pyplot.gca() is ax
    pyplot.savefig(tmp_path / "a.png")
    assert np.ptp(np.array(Image.open(tmp_path / "a.png").convert("L"))) > 200
    empty_figure = pyplot.figure(figsize=(3, 3))
    assert figures.sweep_lines(sweep).figure is empty_figure


def test_legend_is_visible_without_a_layout_engine(sweep):
    ax = figures.sweep_lines(sweep, ax=pyplot.subplots()[1])
    assert ax.figure.bbox.contains(*ax.get_legend().get_window_extent().min)


def test_internal_drawing_opens_no_pyplot_figure(sweep, tmp_path):
    soccer.write_report(sweep, formats=["svg"])
    figures.save_replay(soccer.replay("near", "sway"), tmp_path / "a.png")
    figures.Camera(soccer.Parameters().pitch)
    assert pyplot.get_fignums() == []


def test_save_accepts_any_format_and_dpi(tmp_path):
    ax = figures.panels(size=(2, 1))[0]
    figures.save(ax, tmp_path / "a.jpg", tmp_path / "a.tiff", tmp_path / "a.eps", dpi=50)
    assert Image.open(tmp_path / "a.jpg").size == Image.open(tmp_path / "a.tiff").size == (100, 50)
    assert Image.open(tmp_path / "a.tiff").info["compression"] == "tiff_lzw"
    assert (tmp_path / "a.eps").read_bytes().startswith(b"%!PS")
    with pytest.raises(soccer.SoccerError, match="The figure comes first"):
        figures.save("plot.png", ax)
    with pytest.raises(soccer.SoccerError, match="dpi must be a positive number, not 0"):
        figures.save(ax, tmp_path / "a.png", dpi=0)


def test_every_setting_has_a_label():
    players = [(name, role) for role in ("shooter", "keeper") for name in BUILTIN_FUNCTIONS[role]]
    parameters = [name for player in players for name in resolve_player(*player).settings]
    messages = Translator().messages
    assert [n for n in (*get_setting_names(), *parameters) if f"setting.{n}" not in messages] == []


def test_labels_show_settings_in_words(sweep):
    assert figures.sweep_lines(sweep).get_xlabel() == "Capture radius (m)"
    assert figures.comparison(sweep).get_yticklabels()[0].get_text() == "Capture radius = 1 m"
    assert Translator().format_setting("charge.half_angle") == "Half angle of the charge (°)"
    assert Translator().format_setting("mine.wait_time") == "Wait time of mine"
    assert Translator("zh").format_setting("learner.gamma") == "折扣因子 γ"


def test_player_has_one_color_in_all_figures(sweep, learners, run_experiment):
    expected = get_line_colors(figures.sweep_lines(sweep))
    assert len({*expected.values()}) == 3
    assert get_row_colors(figures.ranking(sweep)) == expected
    other = run_experiment(shooter="near", vary={"keeper": ["charge", "sway"]})
    assert get_row_colors(figures.comparison(other)).items() < expected.items()
    expected = get_line_colors(figures.learning_curves(learners))
    assert get_line_colors(figures.success_by_zone(learners)).items() > expected.items()
    training = soccer.train("shooter", "sway", "textbook", 100)
    assert to_hex(figures.training_curve(training).lines[0].get_color()) == expected["textbook"]
    assert len({figures.series(index)["color"] for index in range(60)}) == 60


def test_subtitle_names_opponent_and_preset_once(sweep, run_experiment):
    left, right = figures.panels(1, 2)
    figures.sweep_lines(sweep, ax=left)
    figures.outcomes(sweep, ax=right)
    texts = [text.get_text() for text in left.figure.findobj(Text) if "near" in text.get_text()]
    assert texts == ["Opponent: near · Preset: thesis"]
    left.figure.suptitle("Mine")
    assert figures.ranking(sweep, right).figure.get_suptitle() == "Mine"
    settings = {"keeper.speed": 0.7}
    parameters = soccer.load_preset("vsss").changed(settings)
    for fields in ({"preset": "vsss", "settings": settings}, {"preset": parameters}):
        ax = figures.comparison(run_experiment(shooter="near", **fields))
        assert ax.figure.get_suptitle().endswith("Preset: vsss (modified)")
    policy = soccer.train("keeper", "near", episodes=10, preset="ssl-b").policy
    assert figures.policy_map(policy).figure.get_suptitle() == "Opponent: near · Preset: ssl-b"
