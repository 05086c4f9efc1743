"""Figures of learners: their progress during training, and their success by starting zone."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from soccer.errors import SoccerError
from soccer.figures import comparisons, theme
from soccer.figures.comparisons import Cells, get_opponent_role, get_rate_label, select_rows
from soccer.figures.labels import Translator, escape_label
from soccer.figures.theme import BLACK, DASHES, GRAY, Style, apply_style
from soccer.figures.zones import add_policy_subtitle, zone_values
from soccer.rules.validation import UNSET

if TYPE_CHECKING:
    from pandas import DataFrame

    from soccer.experiments.results import Results
    from soccer.learning.trainer import Training

MAX_ERROR_BAR_COUNT = 1_000  # More error bars would overlap into a solid block.
_EXPLORING_STYLE: Style = {"linestyle": DASHES[3], "linewidth": 0.8, "mfc": "white", "ms": 3}


@apply_style
def training_curve(
    training: Training, ax: Axes | None = None, language: str = "en", *, exploring: bool = True
) -> Axes:
    """Plot one run's greedy success rate on held-out episodes in percent, with its 95% band.

    Args:
        training: The return value of `soccer.train`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        exploring: Whether to also plot the rate while exploring, since the last checkpoint.

    Returns:
        The axes that were drawn on.
    """
    if not hasattr(training, "curve"):
        raise SoccerError(f"training must be a Training, as train returns, not {training!r:.60}.")
    translator, ax, policy = Translator(language), theme.ensure_axes(ax, 4.6, 3.3), training.policy
    episodes, greedy_rates, exploring_rates, _ = np.transpose(training.curve)
    name = _identify_learner(policy.training["learner"])
    style, handles = theme.assign_series([name])[name], []
    ax.plot(episodes, 100 * greedy_rates, label=translator("legend.greedy"), **style)
    if exploring:
        label = translator("legend.exploring")
        ax.plot(episodes, 100 * exploring_rates, label=label, **style | _EXPLORING_STYLE)
    if training.intervals:
        low, high = 100 * np.transpose(training.intervals)
        ax.fill_between(episodes, low, high, color=style["color"], alpha=0.2, linewidth=0)
        handles.append(Patch(color="0.8", linewidth=0, label=translator("legend.bars")))
    ax.set_ylabel(translator(f"axis.{policy.role}"))
    _format_episode_axis(ax, 5, translator)
    theme.add_legend(ax, *handles)
    add_policy_subtitle(ax, policy, translator)
    return ax


def _identify_learner(constants: dict[str, Any]) -> str:
    """Return the name of the built-in learner with exactly these `constants`, or else ""."""
    from soccer.players.learners import LEARNERS

    return next((name for name in LEARNERS if LEARNERS[name].model_dump() == constants), "")


@apply_style
def learning_curves(
    results: Results,
    cells: Cells = None,
    ax: Axes | None = None,
    language: str = "en",
    *,
    exploring: bool = False,
) -> Axes:
    """Plot the greedy policy's success rate during training in percent, with its 95% band.

    Fixed arms and the best policy found are horizontal lines.

    Args:
        results: The results of an experiment.
        cells: A group name or cell numbers. The default is the first group with a learner.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        exploring: Whether to also plot the rate while exploring, since the last checkpoint.

    Returns:
        The axes that were drawn on.
    """
    translator, rows = Translator(language, results), _select_learning_rows(results, cells)
    ax, handles = _plot_curves(ax, results, rows, "success_rate", translator), []
    if exploring:
        for row in _assign_series(results, rows, translator).query("policies != ''").itertuples():
            points = results.curves[results.curves["cell"] == row.cell]
            means = 100 * points.groupby("episodes")["training_rate"].mean()
            ax.plot(means.index, means, **row.style | _EXPLORING_STYLE)
        label = translator("legend.exploring")
        handles.append(Line2D([], [], color=GRAY, marker="o", label=label, **_EXPLORING_STYLE))
    ax.set_ylabel(get_rate_label(rows, translator))
    if is_tested_on_training_opponent(results, rows):  # Otherwise the rates are not comparable.
        _plot_baselines(ax, results, rows, translator)
    theme.add_legend(ax, *handles, comparisons.build_band_handle(rows, translator))
    return ax


@apply_style
def convergence(
    results: Results, cells: Cells = None, ax: Axes | None = None, language: str = "en"
) -> Axes:
    """Plot the visit-weighted mean distance of the Q-values from their final values.

    Args:
        results: The results of an experiment.
        cells: A group name or cell numbers. The default is the first group with a learner.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, rows = Translator(language, results), _select_learning_rows(results, cells)
    ax = _plot_curves(ax, results, rows, "q_change", translator)
    ax.set(ylabel=translator("axis.q_change"), ylim=(0, None))
    for episode in sorted(get_opening_lengths(results, rows)):
        ax.axvline(episode, color=GRAY, lw=0.8, ls=DASHES[3], label=translator("legend.opening"))
    theme.add_legend(ax, comparisons.build_band_handle(rows, translator))
    return ax


@apply_style
def success_by_zone(
    results: Results, cells: Cells = None, ax: Axes | None = None, language: str = "en"
) -> Axes:
    """Plot the success rate in percent against the starting zone, with 95% intervals.

    Args:
        results: The results of an experiment.
        cells: A group name or cell numbers. The default is the first group with a learner.
            Of a group, only the learners and the random arm are shown.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    from soccer.experiments.results import is_random_arm

    translator, rows = Translator(language, results), select_rows(results, cells)
    if cells is None or isinstance(cells, str):
        rows = _select_learning_rows(results, cells)
        rows = rows[[bool(row.policies) or is_random_arm(row) for row in rows.itertuples()]]
    tables, ax = _get_zone_tables(results, rows), theme.ensure_axes(ax, 6.3, 3.0)
    rows, has_bars = (
        _assign_series(results, rows, translator),
        len(tables[0]) <= MAX_ERROR_BAR_COUNT,
    )
    for index, (row, table) in enumerate(zip(rows.itertuples(), tables, strict=True)):
        x = table["zone"].to_numpy() + 0.5 * ((index + 0.5) / len(tables) - 0.5)
        mean, low, high = comparisons.get_percentages(table)
        style: Any = row.style | {"linestyle": "", "rasterized": not has_bars}
        if has_bars:
            ax.vlines(x, low, high, style["color"], linewidth=0.7)
        ax.plot(
            x, mean, label=row.label, ms=3, mew=0.7, mfc="white" if index % 2 else None, **style
        )
    ax.set(xlabel=translator("axis.zone"), ylabel=get_rate_label(rows, translator))
    ax.set(xlim=(-0.8, len(x) - 0.2), title=_format_group_title(ax, rows, translator))
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 7, 10]))
    ax.grid(True)
    comparisons.add_match_subtitle(ax, results, rows, translator)
    if rows["runs"].min() == 1:
        theme.add_legend(ax, theme.build_legend_note(translator("legend.one_run")))
        return ax
    if has_bars:
        ax.plot([], [], "|", color=BLACK, markersize=8, label=translator("legend.bars"))
    theme.add_legend(ax)
    return ax


@apply_style
def gain_by_zone(
    results: Results,
    cell: int,
    versus: int,
    ax: Axes | None = None,
    language: str = "en",
    **options: Any,
) -> Axes:
    """Map the difference between two cells' success rates by starting zone, in percentage points.

    Args:
        results: The results of an experiment.
        cell: The number of a cell in which a side learns.
        versus: The number of the cell to subtract, which must have the same zones.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        **options: Keyword arguments of `zone_values`.

    Returns:
        The axes that were drawn on.
    """
    translator, rows = Translator(language, results), select_rows(results, [cell, versus])
    rates = [100 * table["success_rate"].to_numpy() for table in _get_zone_tables(results, rows)]
    options.setdefault("label", translator("zones.gain"))
    preset = results.policy(cell).parameters or "thesis"
    ax = zone_values(rates[0] - rates[1], preset, ax, language, diverging=True, **options)
    difference = " − ".join(_format_series_names(rows, translator))
    lines = filter(None, [_format_group_title(ax, rows, translator), difference])
    ax.set_title("\n".join(lines), size="medium")
    comparisons.add_match_subtitle(ax, results, rows, translator)
    return ax


def get_opening_lengths(results: Results, rows: DataFrame) -> set[int]:
    """Return the episode counts of the learners' openings. A warm start has no opening."""
    trainings = [
        results.policy(row.cell, opponent=results.has_attacker(row.cell)).training
        for row in rows.itertuples()
        if row.policies and results.get_cell_spec(row.cell).get("initial_policy", UNSET) == UNSET
    ]
    return {round(run["learner"]["opening"] * run["episodes"]) for run in trainings} - {0}


def is_tested_on_training_opponent(results: Results, rows: DataFrame) -> bool:
    """Return whether every learner in `rows` is tested against its training opponent."""
    return all(
        results.policy(cell).training["against"] == row[get_opponent_role(results, cell)]
        for cell, row in rows[rows["policies"] != ""].iterrows()
        if not results.has_attacker(cell)  # An attacker trains against the keeper of its test.
    )


def _select_learning_rows(results: Results, cells: Cells) -> DataFrame:
    """Return the summary rows of `cells`, by default of the first group with a learner."""
    rows = select_rows(results, cells)
    if (learners := rows[rows["policies"] != ""]).empty:
        raise SoccerError(f"cells must include a learner, but cells={cells!r} selects none.")
    return rows[rows["group"] == learners["group"].iloc[0]] if cells is None else rows


def _get_zone_tables(results: Results, rows: DataFrame) -> list[DataFrame]:
    """Return the part of zones.csv for each of `rows`, which must have equal zone counts."""
    tables = [results.zones[results.zones["cell"] == cell] for cell in rows["cell"]]
    if len(counts := {len(table) for table in tables}) > 1:
        raise SoccerError(f"Cells {[*rows['cell']]} must have the same zone count, not {counts}.")
    return tables


def _format_series_names(rows: DataFrame, translator: Translator) -> list[str]:
    """Return the legend label of each row: its arm, after its group if there are several."""
    arms = [escape_label(translator.format_arm(arm, verbose=True), 32) for arm in rows["arm"]]
    if rows["group"].nunique() == 1:
        return arms
    groups = map(translator.format_label, rows["group"])
    return [f"{group}: {arm}" for group, arm in zip(groups, arms, strict=True)]


def _format_group_title(ax: Axes, rows: DataFrame, translator: Translator) -> str:
    """Return the group name of `rows` wrapped to fit `ax`, or "" if there are several groups."""
    groups = rows["group"].unique()
    max_width = theme.count_characters(1.15 * theme.measure_axes(ax)[0], "axes.titlesize")
    return translator.format_heading(groups[0], max_width) if len(groups) == 1 else ""


def _assign_series(results: Results, rows: DataFrame, translator: Translator) -> DataFrame:
    """Add `style` and `label` columns. Rows of the same arm differ in marker and dashes."""
    arm_styles = comparisons.get_arm_styles(results)
    styles = [arm_styles[arm] for arm in rows["arm"]]
    if not rows["arm"].is_unique:
        styles = [theme.series(i) | {"color": style["color"]} for i, style in enumerate(styles)]
    return rows.assign(style=styles, label=_format_series_names(rows, translator))


def _plot_curves(
    ax: Axes | None, results: Results, rows: DataFrame, column: str, translator: Translator
) -> Axes:
    """Plot the mean and the 95% band of `column` of curves.csv for each learner in `rows`."""
    from soccer.experiments.statistics import mean_interval  # scipy.stats is slow to import.

    ax = theme.ensure_axes(ax, 5.0, 3.6)
    # q_change has no sampling error at its last point, which is 0 by definition.
    scale, maximum, episodes = (1, np.inf, np.inf) if column == "q_change" else (100, 100, None)
    for row in _assign_series(results, rows, translator).itertuples():
        points = results.curves[results.curves["cell"] == row.cell]
        if points[column].isna().all():  # A fixed arm, or an external learner without Q-values.
            continue
        runs = points.pivot(index="run", columns="episodes", values=column)
        style = row.style
        mean, low, high = np.clip(mean_interval(scale * runs, episodes), 0, maximum)
        ax.fill_between(runs.columns, low, high, color=style["color"], alpha=0.25, linewidth=0)
        ax.plot(runs.columns, mean, label=row.label, markersize=3, zorder=3, **style)
    ax.set_title(_format_group_title(ax, rows, translator))
    opponents, learners = [], rows[rows["policies"] != ""]
    is_attacked = learners["cell"].map(results.has_attacker)
    if not is_tested_on_training_opponent(results, rows):
        ax.set_title(translator("legend.own_opponent"))
        opponents = comparisons.list_test_opponents(results, learners[is_attacked])
        for cell in learners["cell"][~is_attacked]:
            role = results.get_learning_roles(cell)[0]
            opponents.append(comparisons.get_training_opponent(results, cell, role))
    comparisons.add_match_subtitle(ax, results, rows, translator, opponents)
    width = theme.measure_axes(ax)[0]
    _format_episode_axis(
        ax, max(3, theme.count_characters(width, "xtick.labelsize") // 10), translator
    )
    if is_attacked.any():
        ax.set_xlabel(translator("axis.attacker" if is_attacked.all() else "axis.some_attackers"))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return ax


def _format_episode_axis(ax: Axes, bin_count: int, translator: Translator) -> None:
    ax.set_xlabel(translator("axis.episodes"))
    ax.xaxis.set_major_locator(MaxNLocator(bin_count, steps=[1, 2, 2.5, 5, 10], integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.grid(True, axis="y")


def _plot_baselines(ax: Axes, results: Results, rows: DataFrame, translator: Translator) -> None:
    """Draw the fixed arms and the best policies found as horizontal lines.

    A fixed arm far below the curves would compress the y axis, so it is listed as text instead.
    """
    rows, (bottom, top), clipped_arms = _assign_series(results, rows, translator), ax.get_ylim(), []
    for row in rows[rows["policies"] == ""].itertuples():
        if (rate := 100 * row.success_rate) < bottom - 0.5 * (top - bottom):
            clipped_arms.append(f"\n{row.label} {rate:.1f}%")
        else:
            style: Any = row.style | {"mfc": "white", "linestyle": DASHES[3]}
            ax.axhline(rate, label=row.label, lw=0.9, markevery=[1], clip_on=False, **style)
    searched = rows.dropna(subset="best_found").drop_duplicates("best_found")
    for row in searched.itertuples():
        key = "best_found" if results.is_learner_scored(row.cell) else "best_reply"
        label, color = translator(f"legend.{key}"), BLACK
        if len(searched) > 1:
            label, color = f"{label}: {row.label}", row.style["color"]
        ax.axhline(100 * row.best_found, color=color, linewidth=0.7, label=label)
    ax.autoscale(axis="y")
    if clipped_arms:
        text = translator("legend.below", "".join(clipped_arms))
        ax.text(0.98, 0.02, text, size="small", ha="right", va="bottom", transform=ax.transAxes)
        bottom, top = ax.get_ylim()  # The axis is extended so that the text is below every line.
        ax.set_ylim(bottom - 0.07 * (len(clipped_arms) + 1) * (top - bottom), top)
