"""Figures that compare an experiment's cells: row charts, sweep lines and heat maps."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from soccer.errors import SoccerError, build_name_error
from soccer.figures import theme
from soccer.figures.labels import (
    GAME_SETTINGS,
    Translator,
    build_preset_label,
    escape_label,
    format_number,
)
from soccer.figures.rendering import measure_text
from soccer.figures.theme import BLACK, GRAY, VERMILION, YELLOW, Style, apply_style
from soccer.rules.parameters import Parameters
from soccer.rules.validation import UNSET

if TYPE_CHECKING:
    from pandas import DataFrame

    from soccer.experiments.labels import Label
    from soccer.experiments.results import Results

# A group name, some cell numbers, or None for the default selection.
type Cells = str | Iterable[int] | None
# The fixed value of each varied setting that a figure does not show.
type FixedSettings = Mapping[str, Any] | None
MAX_ROW_COUNT, MAX_TICK_COUNT = 500, 12
# The parts of an error message that give its run, file, line, function, directory and episode.
_ERROR_LOCATION = (
    r"^(In the \w+ of run \d+[^:]*: )?(.*?, line \d+: (\S+ failed: )?|[^:]*[/\\](?=[^:]*\.py))?"
    r"| \(episode \d+\)\.$"
)
OUTCOME_STYLES: dict[str, Style] = {
    "goal": {"facecolor": "#003f66"},
    "save": {"facecolor": "#56b4e9"},
    "miss": {"facecolor": "#ececec"},
    "tackle": {"facecolor": VERMILION, "hatch": "//////"},
    "no_shot": {"facecolor": YELLOW, "hatch": "xxxxxx"},  # Dots would add 600 kB to an SVG file.
}


def select_rows(results: Results, cells: Cells) -> DataFrame:
    """Return the summary rows of `cells`, or all rows if it is None."""
    if not hasattr(results, "summary"):
        raise SoccerError(f"results must be the Results of an experiment, not {results!r:.60}.")
    summary = results.summary
    if cells is None:
        return summary
    if isinstance(cells, str):
        if cells not in {*summary["group"]}:
            raise build_name_error("group", cells, summary["group"].unique())
        return summary[summary["group"] == cells]
    cells = list(cells)
    if failed_cells := sorted(results.failures.keys() & cells):
        raise SoccerError(f"cells includes {failed_cells}, which failed and have no results.")
    if not cells or not {*cells} <= {*summary["cell"]}:
        raise SoccerError(f"cells must be indices from 0 to {summary.index[-1]}, not {cells}.")
    return summary.loc[cells]


def sort_rows(results: Results, cells: Cells) -> DataFrame:
    """Return the summary rows of `cells`, sorted by group."""
    # This import loads pandas and the engine, which `dot_intervals` and `training_curve` avoid.
    from soccer.experiments.results import sort_by_group

    return sort_by_group(select_rows(results, cells))


def get_variables(results: Results) -> tuple[DataFrame, list[str]]:
    """Return the planned cells, and their varying columns: numeric ones first, "case" last."""
    select_rows(results, None)  # This validates the type of `results`.
    table, cases = results.planned_cells, results.experiment.get("cases", [])
    names = sorted(results.varied, key=lambda name: name not in results.numeric)
    if len(cases) > 1:
        arms = zip(cases, table["arm"], strict=False)
        labels = [f"{case['group']}: {arm}" if "group" in case else arm for case, arm in arms]
        table, names = table.assign(case=labels * (len(table) // len(cases))), [*names, "case"]
    return table, [name for name in names if table[name].nunique() > 1]


def get_opponent_role(results: Results, cell: int) -> str:
    """Return the role that the learner of `cell` plays against: "keeper" if nothing learns."""
    return "shooter" if results.get_learning_roles(cell)[:1] == ["keeper"] else "keeper"


def get_training_opponent(results: Results, cell: int, role: str) -> Label:
    """Return the player that `role` trains against in `cell`, with its learner if it learns."""
    from soccer.experiments.labels import get_spec_name

    spec = results.get_cell_spec(cell)
    opponent = spec.get("trained_against", UNSET)
    if opponent == UNSET or (role == "shooter" and results.has_attacker(cell)):
        opponent = spec["keeper" if role == "shooter" else "shooter"]
    if opponent == "learned":
        return "unit", opponent, results.summary["learner"][cell]
    return get_spec_name(opponent)


def list_test_opponents(results: Results, rows: DataFrame) -> list[Label]:
    """Return the opponents of the scored side in `rows`. One that learns names its learner."""
    opponents, attackers = list[Any](), dict[str, None]()
    for row in rows.to_dict("records"):
        role = "shooter" if row["role"] == "keeper" else "keeper"
        if role == "shooter" and results.has_attacker(row["cell"]):
            attackers[row["attacker"]] = None
        elif role in results.get_learning_roles(row["cell"]):
            opponents.append(("unit", "learned", row["learner"]))
        else:
            opponents.append(row[role])
    return opponents + [("trained_with", "new shooter", ("list", *attackers))] * bool(attackers)


def get_percentages(rows: DataFrame) -> np.ndarray:
    """Return the success rates of `rows` and their lower and upper bounds, in percent."""
    return 100 * rows[["success_rate", "low", "high"]].to_numpy().T


def get_rate_label(rows: DataFrame, translator: Translator) -> str:
    """Return the success rate's axis label, which names the role if all `rows` share one."""
    roles = rows["role"].dropna().unique()
    return translator(f"axis.{roles[0] if len(roles) == 1 else 'success'}")


def build_band_handle(rows: DataFrame, translator: Translator) -> Any:
    """Return the legend handle of the confidence band, or a note if a row has only one run."""
    if rows["runs"].min() == 1:
        return theme.build_legend_note(translator("legend.one_run"))
    return Patch(color="0.8", linewidth=0, label=translator("legend.band"))


def get_chart_height(row_count: int) -> float:
    """Return the height in inches of a chart with `row_count` rows."""
    # Beyond 27 rows, they move closer together, so that 60 rows fit on a page.
    row_height = np.clip(6 / max(row_count, 1), 0.14, 0.22)
    return 1.4 + float(row_height) * row_count * theme.get_font_scale("ytick.labelsize")


def get_player_names(rows: DataFrame) -> list[str]:
    """Return the name of each row's scored player, or of its learner if that player learns."""
    records = [(row, row.get(row["role"], row["arm"])) for row in rows.to_dict("records")]
    return [row["learner"] or name if name == "learned" else name for row, name in records]


def get_arm_styles(results: Results) -> dict[str, Style]:
    """Return the series style of each arm, or of its player if that player is unique."""
    pairs = dict.fromkeys(
        zip(results.summary["arm"], get_player_names(results.summary), strict=True)
    )
    is_unique = len(pairs) == len(dict(pairs.keys())) == len({player for _, player in pairs})
    names = {arm: player if is_unique else arm for arm, player in pairs}
    styles = theme.assign_series(names.values())
    return {arm: styles[name] for arm, name in names.items()}


def add_match_subtitle(
    ax: Axes,
    results: Results,
    rows: DataFrame,
    translator: Translator,
    opponents: Iterable[Label] = (),
) -> None:
    """Name the opponents and presets of `rows` in the subtitle. `opponents` is an override."""
    from soccer.experiments.labels import get_spec_name

    rows, presets = rows.dropna(subset="role"), []  # A failed cell has no role.
    # A varied setting is shown elsewhere in the figure. keeper.actions is not part of a preset.
    preset_keys = Parameters().to_flat_dict().keys() - {*results.varied}
    for spec in map(results.get_cell_spec, rows["cell"]):
        is_modified = any(key.startswith(GAME_SETTINGS) for key in spec.keys() & preset_keys)
        name = get_spec_name(spec["preset"])
        if name == "preset":  # The experiment was given `Parameters`, which have no name.
            values = {key: value for key, value in spec["preset"].items() if key != "name"}
            name = build_preset_label(Parameters().changed(values))
        presets.append(
            ("unit", name, "modified") if is_modified and isinstance(name, str) else name
        )
    opponents = opponents or list_test_opponents(results, rows)
    theme.add_subtitle(ax, translator, {"opponent": opponents, "preset": presets})


@apply_style
def dot_intervals(
    labels: Sequence[str],
    means: ArrayLike,
    lows: ArrayLike | None = None,
    highs: ArrayLike | None = None,
    ax: Axes | None = None,
    language: str = "en",
    *,
    label: str = "",
    runs: Sequence[ArrayLike] = (),
    groups: Sequence[str] = (),
    reference: float | None = None,
    form: str = ".1f",
    colors: Sequence[Any] = (),
) -> Axes:
    """Plot one row for each label, with a mean and an interval in any unit.

    Args:
        labels: The names of 1 to 500 rows, from the top.
        means: The mean of each row.
        lows: The lower bound of each row's interval, which the legend calls a 95% interval.
        highs: The upper bound of each row's interval.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        label: The label of the x axis.
        runs: The individual values of each row, which are drawn as dots.
        groups: The group of each row. A heading precedes each change of group.
        reference: The position of a dashed vertical line.
        form: The format specification of the printed means.
        colors: The color of each row's mean and interval. By default, all have the same.

    Returns:
        The axes that were drawn on.
    """
    translator, labels, nans = Translator(language), list(labels), np.full(len(labels), np.nan)
    mean, low, high = (nans if x is None else np.asarray(x, float) for x in (means, lows, highs))
    lengths = {"means": mean.size, "lows": low.size, "highs": high.size}
    optional = {"runs": runs, "groups": groups, "colors": colors}
    lengths |= {name: len(values) for name, values in optional.items() if len(values)}
    for name, length in lengths.items():
        if length != len(labels):
            raise SoccerError(f"{name} needs one entry per label ({len(labels)}), not {length}.")
    ax, y = _label_rows(ax, labels, groups, translator)
    key_color = BLACK if len(colors) else theme.series(0)["color"]
    colors = list(colors) or [key_color] * len(labels)
    # `Axes.legend(names)` takes artists in order, so these come first. Groups repeat an arm.
    for _, color in dict.fromkeys(zip(labels, map(to_hex, colors), strict=True)):
        ax.plot([], [], "D-", color=color, markersize=3.5, label=theme.ROW_HANDLE)
    if len(runs):
        # The jitter depends on the run index and not on a random draw, so it is reproducible.
        jitter = [np.linspace(-0.3, 0.3, np.size(values) + 2)[1:-1] for values in runs]
        run_x = np.concatenate([np.ravel(values) for values in runs])
        run_y = y.repeat([*map(len, jitter)]) + np.concatenate(jitter)
        dots = ax.plot(run_x, run_y, "o", color="0.6", ms=2, mew=0, label=translator("legend.run"))
        dots[0].set_rasterized(len(run_x) > 3_000)
    if reference is not None:
        ax.axvline(reference, color=GRAY, linewidth=0.8, linestyle="--")
    ax.hlines(y, low, high, colors, linewidth=1.6, zorder=3)
    ax.scatter(mean, y, 14, marker="D", fc=colors, ec=BLACK, linewidths=0.4, zorder=4)
    if np.isfinite(low).any():
        ax.plot([], [], "D-", color=key_color, markersize=3.5, label=translator("legend.interval"))
    for row_y, value in zip(y, mean, strict=True):
        text = format_number(value, form) if np.isfinite(value) else ""
        ax.text(1.02, row_y, text, va="center", transform=ax.get_yaxis_transform())
    ax.set_xlabel(translator.format_label(label, 80))
    ax.grid(True)
    theme.add_legend(ax)
    return ax


@apply_style
def comparison(
    results: Results, cells: Cells = None, ax: Axes | None = None, language: str = "en"
) -> Axes:
    """Plot each arm's success rate in percent: its runs, their mean and its 95% interval.

    Args:
        results: The results of an experiment.
        cells: A group name or up to 500 cell numbers. The default is every cell.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, rows = Translator(language, results), sort_rows(results, cells)
    rates_by_cell = results.runs.groupby("cell")["success_rate"]
    runs = [100 * rates_by_cell.get_group(cell) for cell in rows["cell"]]
    arms = [translator.format_arm(arm, verbose=True) for arm in rows["arm"]]
    styles, (mean, low, high) = get_arm_styles(results), get_percentages(rows)
    options: Style = {
        "label": get_rate_label(rows, translator),
        "groups": [*map(translator.describe_label, rows["group"])],
        "colors": [styles[arm]["color"] for arm in rows["arm"]],
    }
    ax = dot_intervals(arms, mean, low, high, ax, language, runs=runs, **options)
    if rows["runs"].min() == 1:
        theme.add_legend(ax, theme.build_legend_note(translator("legend.one_run")))
    add_match_subtitle(ax, results, rows, translator)
    return ax


@apply_style
def ranking(results: Results, ax: Axes | None = None, language: str = "en") -> Axes:
    """Plot the arms, best first, by their success rate in percent over all groups.

    Each has its 95% interval. An arm that failed comes last, with its error message.

    Args:
        results: The results of an experiment in which every group has the same named arms.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, rows = Translator(language, results), select_rows(results, None)
    if (table := results.ranking).empty:
        raise SoccerError(
            f"results must have the same two or more named arms in every group, but {results!r} "
            "has no ranking. Vary a player or the learner, or use comparison."
        )
    styles, labels, colors = get_arm_styles(results), [], []
    for row in table.itertuples():
        name = translator.format_arm(row.arm, verbose=True)
        labels.append(name if row.error else f"{row.rank}. {name}")
        colors.append(GRAY if row.error else styles[row.arm]["color"])
    (mean, low, high), label = get_percentages(table), get_rate_label(rows, translator)
    ax = dot_intervals(labels, mean, low, high, ax, language, label=label, colors=colors)
    # A message has a small font, and can use the width that the row labels leave.
    label_width = max(measure_text(tick.get_text()) for tick in ax.get_yticklabels())
    total_width = theme.count_characters(1.25 * theme.measure_axes(ax)[0])
    max_width = max(20, int(1.3 * (total_width - label_width)))
    for y in np.flatnonzero(table["error"]).tolist():
        message = re.sub(_ERROR_LOCATION, "", table["error"][y])
        text = translator("phrase.case", translator("legend.failed"), message)
        text = escape_label(textwrap.shorten(text, max_width, placeholder="…"), max_width)
        note = ax.text(0.01, y, text, size="small", va="center", transform=ax.get_yaxis_transform())
        note.set(color=VERMILION, in_layout=False, bbox={"fc": "white", "lw": 0, "pad": 1.5})
    if rows["runs"].min() == 1:
        theme.add_legend(ax, theme.build_legend_note(translator("legend.one_run")))
    add_match_subtitle(ax, results, rows, translator)
    return ax


@apply_style
def outcomes(
    results: Results, cells: Cells = None, ax: Axes | None = None, language: str = "en"
) -> Axes:
    """Plot the percentage of each outcome in each arm's test episodes, as stacked bars.

    Args:
        results: The results of an experiment.
        cells: A group name or up to 500 cell numbers. The default is every cell.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, rows = Translator(language, results), sort_rows(results, cells)
    arms = [translator.format_arm(arm, verbose=True) for arm in rows["arm"]]
    ax, y = _label_rows(ax, arms, rows["group"], translator)
    left = np.zeros(len(y))
    for outcome, style in OUTCOME_STYLES.items():
        width, style = 100 * rows[outcome].to_numpy(), style | {"edgecolor": BLACK, "lw": 0.3}
        corners = [[left, left + width, left + width, left], y + np.c_[[-1, -1, 1, 1]] * 0.38]
        label = translator(f"outcome.{outcome}")
        ax.add_collection(PolyCollection(np.array(corners).T[width > 0], label=label, **style))
        has_label = width * theme.measure_axes(ax)[0] > 22 * theme.get_font_scale()
        # An opaque box hides the hatching behind the number.
        box = {"facecolor": style["facecolor"], "lw": 0, "pad": 1.2} if "hatch" in style else None
        text_color = theme.get_text_color(style["facecolor"])
        for row in np.flatnonzero(has_label):
            text = ax.text(left[row] + width[row] / 2, y[row], f"{width[row]:.0f}", size="small")
            text.set(color=text_color, ha="center", va="center_baseline", bbox=box)
        left = left + width
    ax.set(xlim=(0, 100), xlabel=translator("axis.share"))
    theme.add_legend(ax)
    add_match_subtitle(ax, results, rows, translator)
    return ax


def _label_rows(
    ax: Axes | None, labels: list[str], groups: Iterable[str], translator: Translator
) -> tuple[Axes, np.ndarray]:
    """Label the rows under bold group headings. Return the axes and each row's y coordinate."""
    if not 0 < len(labels) <= MAX_ROW_COUNT:
        raise SoccerError(f"Expected 1 to {MAX_ROW_COUNT} labels or cells, not {len(labels)}.")
    ticks, positions, previous_group = [], [], ""
    for label, group in zip(labels, list(groups) or [""] * len(labels), strict=True):
        ticks += [translator.format_heading(group, 36)] if group != previous_group else []
        positions.append(len(ticks))
        ticks.append(translator.format_label(label, 36))
        previous_group = group
    height = get_chart_height(len(ticks))
    ax = theme.ensure_axes(ax, 5.4, height, min_height=0.85 * height)
    ax.set_yticks(range(len(ticks)), ticks)
    for position, tick in enumerate(ax.yaxis.get_major_ticks()):
        tick.label1.set_fontweight("normal" if position in positions else "bold")
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(ticks) - 0.4, -0.6)
    return ax, np.array(positions)


def _slice_sweep(
    results: Results, requested: list[str | None], held: FixedSettings, translator: Translator
) -> tuple[DataFrame, list[str], str]:
    """Return a 2-D slice of a sweep: its cells, its two variables, and a title.

    A None in `requested` selects the next free variable. Any other variable that `held` omits is
    fixed at its value in the highest cell. The title lists the fixed values.
    """
    (table, names), held = get_variables(results), held or {}
    for name in {*requested, *held} - {None, *names}:
        if not names:
            raise SoccerError(f"Expected a varied setting, not {name!r}: results varies nothing.")
        raise build_name_error("varied setting", name, names)
    free_names = [name for name in names if name not in requested and name not in held]
    plotted = [name or (free_names.pop(0) if free_names else "") for name in requested]
    if not plotted[0] or plotted[0] == plotted[1]:
        raise SoccerError(f"x and y (or by) must be distinct settings from {names}, not {plotted}.")
    for name, value in held.items():
        if value not in {*table[name]}:
            raise build_name_error(f"value of {name}", value, map(str, table[name].unique()))
        table = table[table[name] == value]
    if table["success_rate"].isna().all():
        raise SoccerError(f"held={held} must select a completed cell, but all of its cells failed.")
    best_row = table.loc[table["success_rate"].idxmax()]
    for name in free_names:
        table = table[table[name] == best_row[name]]
    fixed_values = [("equals", name, best_row[name]) for name in [*held, *free_names]]
    max_width = theme.count_characters(4.2, "axes.titlesize")
    return table, plotted, translator.format_heading(("list", *fixed_values), max_width)


@apply_style
def sweep_lines(
    results: Results,
    x: str | None = None,
    by: str | None = None,
    ax: Axes | None = None,
    language: str = "en",
    *,
    held: FixedSettings = None,
) -> Axes:
    """Plot the success rate in percent against a varied setting, with 95% bands.

    Args:
        results: The results of an experiment.
        x: The setting on the x axis. The default is the first varied one, numeric ones first.
        by: The setting that gets one line per value. The default is the next varied one.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        held: The values of other varied settings, such as {"keeper": "sway"}. A setting that is
            omitted is fixed at its value in the highest cell.

    Returns:
        The axes that were drawn on.
    """
    translator = Translator(language, results)
    table, (x, by), title = _slice_sweep(results, [x, by], held, translator)
    ax, is_numeric = theme.ensure_axes(ax, 5.0, 3.7), x in results.numeric
    lines, styles = _split_lines(results, table, by)
    for value, rows in lines.items():
        rows, style = rows.sort_values(x) if is_numeric else rows, dict(styles[value])
        positions = rows[x] if is_numeric else np.arange(len(rows))
        name = ("equals", by, value) if by in results.numeric or "." in by else value
        mean, low, high = get_percentages(rows)
        ax.fill_between(positions, low, high, color=style["color"], alpha=0.2, linewidth=0)
        has_failures = np.isnan(mean).any()
        style["markevery"] = 1 if has_failures else 1 + len(rows) // 25
        ax.plot(positions, mean, label=translator.format_label(name), **style)
        if has_failures:  # An isolated point has no band, and the axis must span the gaps.
            ax.vlines(positions, low, high, style["color"], linewidth=0.7)
            ax.update_datalim(np.c_[positions, positions], updatey=False)
    if not is_numeric:
        _label_ticks(ax.xaxis, list(table[x].unique()), translator)
    elif table[x].min() > 0 and table[x].max() / table[x].min() >= 100 > 5 * table[x].nunique():
        ax.set_xscale("log")
    ax.set(xlabel=translator.format_setting(x), ylabel=get_rate_label(table, translator))
    ax.set_title(title)
    ax.grid(True)
    theme.add_legend(ax, build_band_handle(table, translator), offset=0.42 if is_numeric else 0.9)
    add_match_subtitle(ax, results, table, translator)
    return ax


def _split_lines(
    results: Results, table: DataFrame, by: str
) -> tuple[dict[Any, DataFrame], dict[Any, Style]]:
    """Return the rows and the style of each line, by its value of `by` or else by its player."""
    if not by:
        players = {*get_player_names(table.dropna(subset="role"))}
        name = players.pop() if len(players) == 1 else table["role"].dropna().iloc[0]
        return {name: table}, theme.assign_series([name])
    lines, arm_styles = dict(iter(table.groupby(by, sort=False))), get_arm_styles(results)
    arms = dict(zip(table[by], table["arm"], strict=True))
    if len(lines) == table["arm"].nunique() == table.groupby([by, "arm"]).ngroups:
        # An arm without a completed cell has no style.
        failed_style = theme.series(0) | {"color": GRAY}
        return lines, {value: arm_styles.get(arm, failed_style) for value, arm in arms.items()}
    return lines, theme.assign_series(lines)


@apply_style
def heat_map(
    results: Results,
    x: str | None = None,
    y: str | None = None,
    ax: Axes | None = None,
    language: str = "en",
    *,
    held: FixedSettings = None,
) -> Axes:
    """Plot the success rate in percent against two varied settings, in cells of equal size.

    Args:
        results: The results of an experiment.
        x: The setting on the x axis. The default is the first varied one, numeric ones first.
        y: The setting on the y axis. The default is the next varied one.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        held: The values of other varied settings, such as {"keeper": "sway"}. A setting that is
            omitted is fixed at its value in the highest cell.

    Returns:
        The axes that were drawn on. More than 12 names are sorted by rank, by default as rows.
    """
    translator = Translator(language, results)
    has_default_axes = x is None and y is None
    table, (x, y), title = _slice_sweep(results, [x, y], held, translator)
    if not y:
        raise SoccerError(f"y must be a second varied setting, but only x={x!r} is available.")
    name_counts = {name: table[name].nunique() * (name not in results.numeric) for name in (x, y)}
    if has_default_axes and name_counts[x] > max(MAX_TICK_COUNT, name_counts[y]):
        x, y = y, x
    width, height = 1.8 + 0.13 * name_counts[x], get_chart_height(name_counts[y])
    ax = theme.ensure_axes(ax, max(5.4, width), max(4.3, height), min_height=0.85 * height)
    x_values, y_values = (_sort_values(results, table, name) for name in (x, y))
    grid = table.set_index([y, x]).loc[[(row, column) for row in y_values for column in x_values]]
    rates, *bounds = get_percentages(grid).reshape(3, len(y_values), -1)
    margins = abs(bounds - rates).max(axis=0)
    image = ax.imshow(rates, "cividis", aspect="auto", interpolation="none")
    ax.yaxis.set_inverted(y not in results.numeric)
    theme.add_colorbar(ax, image, get_rate_label(table, translator))
    cell_size = theme.measure_axes(ax) / (len(x_values), len(y_values)) / theme.get_font_scale()
    has_text, has_margins = all(cell_size > (0.3, 0.1)), all(cell_size > (0.42, 0.32))
    for (row, column), rate in np.ndenumerate(rates) if has_text else ():
        has_margin = has_margins and np.isfinite(margins[row, column])
        margin = f"\n±{margins[row, column]:.1f}" if has_margin else ""
        text = translator("legend.failed") if np.isnan(rate) else f"{rate:.1f}{margin}"
        color = theme.get_text_color("white" if np.isnan(rate) else image.to_rgba(rate))
        ax.text(column, row, text, size="small", color=color, ha="center", va="center")
    _label_ticks(ax.xaxis, x_values, translator)
    _label_ticks(ax.yaxis, y_values, translator)
    ax.set(xlabel=translator.format_setting(x), ylabel=translator.format_setting(y), title=title)
    max_margin = margins[np.isfinite(rates)].max()
    key = "one_run" if np.isnan(max_margin) else "margin" if has_margins else "widest"
    theme.add_note(ax, translator(f"legend.{key}", max_margin))
    add_match_subtitle(ax, results, table, translator)
    return ax


def _sort_values(results: Results, table: DataFrame, name: str) -> list[Any]:
    """Return the values of the setting `name`: numbers ascending, and many arms by their rank."""
    values = list(table[name].unique())
    if name in results.numeric:
        return sorted(values)
    if len(values) > MAX_TICK_COUNT and {*(arms := results.ranking["arm"])} == {*values}:
        return list(arms)
    return values


@apply_style
def tournament(
    results: Results, ax: Axes | None = None, language: str = "en", *, held: FixedSettings = None
) -> Axes:
    """Plot a heat map of success rates: training opponents as rows, test opponents as columns.

    Args:
        results: The results of an experiment that varies `trained_against` and the opponent.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        held: The values of other varied settings, such as {"keeper": "sway"}. A setting that is
            omitted is fixed at its value in the highest cell.

    Returns:
        The axes that were drawn on.
    """
    translator, first_cell = Translator(language), select_rows(results, None).index[0]
    role = get_opponent_role(results, first_cell)
    ax = heat_map(results, role, "trained_against", ax, language, held=held)
    ax.set(xlabel=translator("axis.tested"), ylabel=translator("axis.trained"))
    return ax


def _label_ticks(axis: Axis, values: list[Any], translator: Translator) -> None:
    """Label `axis` with all names or evenly spaced numbers, rotated if they would overlap."""
    is_text = isinstance(values[0], str)
    step = 1 if is_text else 1 + (len(values) - 1) // MAX_TICK_COUNT
    labels = [
        translator.format_label(value, 22) if is_text else format_number(value, ".6g")
        for value in values[::step]
    ]
    width = len(labels) * (1 + max(map(measure_text, labels)))
    overlaps = isinstance(axis, XAxis) and width * theme.get_font_scale("xtick.labelsize") > 60
    style: Style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if overlaps else {}
    if overlaps and len(labels) > 1.5 * MAX_TICK_COUNT:
        style |= {"rotation": 90, "va": "center"}
    axis.set_ticks(range(0, len(values), step), labels, **style)
