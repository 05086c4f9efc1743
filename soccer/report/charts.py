"""The selection of a report's figures, their cells, and their panel layouts."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from soccer import figures
from soccer.engine.state import SAVE
from soccer.experiments.labels import Label, build_value_label
from soccer.experiments.results import Results, is_random_arm
from soccer.figures.comparisons import (
    get_chart_height,
    get_opponent_role,
    get_training_opponent,
    get_variables,
)
from soccer.figures.learning import get_opening_lengths, is_tested_on_training_opponent
from soccer.figures.theme import COLORS, PAGE_WIDTH, apply_style, merge_legends, panels
from soccer.players.models import Policy
from soccer.report.summaries import MAX_RANKING_ROW_COUNT, get_opponent_rates
from soccer.report.text import ReportTranslator, has_many_arms, is_thesis
from soccer.simulation.evaluation import derive_test_key, resolve_fixed_setup
from soccer.simulation.replay import Replay, record_frames, record_replay
from soccer.simulation.simulator import Simulator

# A comparison of more than MAX_ROW_COUNT rows shows only the TOP_CELL_COUNT highest cells.
MAX_ROW_COUNT, TOP_CELL_COUNT = 28, 12
MAX_LINE_COUNT, MAX_PANEL_COUNT, MAX_MAP_COUNT = 6, 3, 9
# The limits of the search for example saves.
MAX_SAVE_COUNT, MAX_RUN_COUNT, MAX_EPISODE_COUNT = 3, 5, 150
# The thesis's figure files are numbered in this order, and any others after them.
THESIS_CHART_NAMES = (
    *("zones-and-shot-geometry", "learning-curves", "convergence", "policies"),
    *("success-by-zone", "saves", "comparison", "zig-zag"),
)


class Chart(NamedTuple):
    """A captioned figure that is drawn on demand."""

    name: str  # The stem of its file names.
    caption: str
    draw: Callable[[], Any]  # Returns a figure, its axes, or None if there is nothing to show.
    number: int | None = None  # The prefix of `name`, if it has one.


class MapPanel(NamedTuple):
    """One panel in a grid of pitch maps."""

    cell: int
    policy: Policy
    title_lines: list[Label]


def get_zone_rates(results: Results, cell: int) -> np.ndarray:
    """Return the success rate of `cell` for each starting zone."""
    return results.zones["success_rate"][results.zones["cell"] == cell].to_numpy()


def pair_with_random_arms(results: Results) -> list[tuple[list[int], int]]:
    """Return (learner cells with the same zones, random cell) for each displayed group."""
    summary, zone_counts, pairs = results.summary, results.zones["cell"].value_counts(), []
    for group in _select_groups(summary):
        for random_cell in [cell for cell in group if is_random_arm(summary.loc[cell])][:1]:
            is_match = (summary["policies"] != "") & (zone_counts == zone_counts[random_cell])
            if cells := [cell for cell in group if is_match[cell]]:
                pairs.append((cells, random_cell))
    return pairs


def _select_groups(summary: DataFrame) -> list[list[int]]:
    """Return the cells of a sample of groups, omitting those that repeat another's training."""
    is_learner = summary["policies"] != ""
    names = summary[is_learner].drop_duplicates("policies")["group"].unique()
    groups, max_count = [], MAX_LINE_COUNT if len(names) > 1 else len(COLORS)
    for name in _sample_evenly(list(names), MAX_PANEL_COUNT):
        group = []
        for mask in (is_learner, ~is_learner):
            cells = list(summary.index[mask & (summary["group"] == name)])
            group += cells if len(cells) <= max_count else _sample_evenly(cells, MAX_LINE_COUNT)
        groups.append(group)
    return groups


def _sample_evenly[Item](items: list[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced `items`, including the first and the last."""
    if len(items) <= max_count:
        return items
    return [items[round(step * (len(items) - 1) / (max_count - 1))] for step in range(max_count)]


class ChartBuilder:
    """A builder of charts: `_build` methods select and caption, and `_draw` methods plot."""

    def __init__(self, results: Results, translator: ReportTranslator) -> None:
        self.results, self.translator, self.language = results, translator, translator.language
        self.learners = results.summary[results.summary["policies"] != ""]

    def build_charts(self) -> list[Chart]:
        """Return the charts of the report. The first is the main result."""
        if not is_thesis(self.results):
            charts = [*self._build_ranking(), *self._build_sweeps(), self._build_comparison()]
            return [*charts, *self._build_learning_charts()]
        preset = self.results.policy(self.learners.index[0]).parameters or "thesis"
        settings = _get_player_settings(self.results, "charge")
        charge = {name.removeprefix("charge."): value for name, value in settings.items()}
        draw_zig_zag = partial(figures.zig_zag, preset, None, self.language, **charge)
        charts = [
            self._build_comparison(),
            self._build_chart("zones-and-shot-geometry", partial(self._draw_geometry, preset)),
            self._build_chart("zig-zag", draw_zig_zag),
            *(chart for chart in self._build_learning_charts() if chart.name != "zones"),
            self._build_chart("saves", self._draw_saves),
        ]
        names = [*dict.fromkeys((*THESIS_CHART_NAMES, *(chart.name for chart in charts)))]
        for index, chart in enumerate(charts):
            number = names.index(chart.name) + 1
            charts[index] = chart._replace(name=f"{number}-{chart.name}", number=number)
        return [charts[0], *sorted(charts[1:], key=attrgetter("number"))]

    def _build_chart(self, name: str, draw: Callable[[], Any], note: str = "") -> Chart:
        """Return a chart that draws in the style, captioned with "caption.`name`" and `note`."""
        return Chart(name, self.translator(f"caption.{name}") + note, apply_style(draw))

    def _build_note(self, cell_count: int, **conditions: Any) -> str:
        """Join the captions whose `conditions` hold, and a note if `cell_count` omits learners."""
        notes = [self.translator(f"caption.{key}") for key in conditions if conditions[key]]
        if cell_count < len(self.learners):
            notes.append(self.translator("caption.some_learners", cell_count, len(self.learners)))
        return "".join(notes)

    def _build_ranking(self) -> Iterator[Chart]:
        if has_many_arms(self.results) and len(self.results.ranking) <= MAX_RANKING_ROW_COUNT:
            draw = partial(figures.ranking, self.results, language=self.language)
            note = self.translator.describe_caveats(self.results.summary["cell"])
            yield self._build_chart("ranking", draw, note)

    def _build_sweeps(self) -> Iterator[Chart]:
        results, (table, names) = self.results, get_variables(self.results)
        numeric_count = sum(name in results.numeric for name in names)
        note = self.translator("caption.held") if len(names) > 2 else ""
        note += self.translator.describe_caveats(table["cell"])
        has_few_lines = len(names) < 2 or table[names[1]].nunique() <= MAX_LINE_COUNT
        is_large = not has_few_lines or (not numeric_count and len(table) > MAX_ROW_COUNT)
        # The ranking table of a league has the same rates, in a column for each opponent.
        is_large &= not (has_many_arms(results) and get_opponent_rates(results))
        plots: dict[str, Callable[..., Axes]] = {}
        if {"trained_against", get_opponent_role(results, results.summary.index[0])} <= {*names}:
            plots["tournament"] = figures.tournament
        elif len(names) > 1 and (numeric_count > 1 or is_large):
            plots["heat-map"] = figures.heat_map
        if numeric_count and has_few_lines:
            plots["sweep"] = figures.sweep_lines
        for name, plot in plots.items():
            yield self._build_chart(name, partial(plot, results, language=self.language), note)

    def _build_comparison(self) -> Chart:
        rows, note = self.results.summary, ""
        if len(rows) + rows["group"].nunique() > MAX_ROW_COUNT:
            note = self.translator("caption.highest", TOP_CELL_COUNT, len(rows))
            rows = rows.nlargest(TOP_CELL_COUNT, "success_rate")
        note += self.translator.describe_caveats(rows["cell"])
        return self._build_chart("comparison", partial(self._draw_comparison, rows), note)

    def _build_learning_charts(self) -> Iterator[Chart]:
        if self.learners.empty:
            return
        results, groups = self.results, _select_groups(self.results.summary)
        all_cells = [cell for group in groups for cell in group]
        cells = [cell for cell in all_cells if cell in self.learners.index]
        rows, policies = self.learners.loc[cells], [*map(results.policy, cells)]
        if presets := [policy.parameters or "thesis" for policy in policies if not policy.state]:
            draw: Any = partial(figures.zone_numbers, presets[0], None, self.language)
            yield self._build_chart("zones", draw)
        attacked_cells = self.translator.attackers.keys() & cells
        has_q = results.curves.groupby("cell")["q_change"].count()[cells] > 0
        note = self._build_note(
            len(cells),
            last_point=is_tested_on_training_opponent(results, rows),
            attacker_curves=attacked_cells,
            falls=attacked_cells or not all(map(results.is_learner_scored, cells)),
            best_found=rows["best_found"].notna().any(),
            both=any(
                len(results.get_learning_roles(cell)) == 2 for cell in {*cells} - attacked_cells
            ),
            gaps=not has_q.all(),
        )
        note += self.translator.describe_saved_players(all_cells)
        draw = partial(self._draw_groups, figures.learning_curves, groups)
        yield self._build_chart("learning-curves", draw, note)
        if groups := [group for group in groups if has_q.reindex(group, fill_value=False).any()]:
            openings, lacks_q = get_opening_lengths(results, rows), not has_q.all()
            has_tiles = any(policy.tilings for policy in policies)
            note = self._build_note(len(cells), opening=openings, weights=has_tiles, no_q=lacks_q)
            draw = partial(self._draw_groups, figures.convergence, groups)
            yield self._build_chart("convergence", draw, note)
        yield self._build_policy_maps(rows)
        yield self._build_success_maps(rows)

    def _build_policy_maps(self, rows: DataFrame) -> Chart:
        results, maps = self.results, []
        for cell, row in rows.iterrows():
            title = [row["group"], row["arm"]]
            if "trained_against" in results.varied:  # The test opponent does not affect the policy.
                names = [name for name in results.varied if name not in ("shooter", "keeper")]
                title = [build_value_label(name, row[name]) for name in names]
            for index, role in enumerate(roles := results.get_learning_roles(cell)):
                policy, owner = results.policy(cell, opponent=bool(index)), ""
                opponent = get_training_opponent(results, cell, role)
                if results.has_attacker(cell):
                    name = self.translator.attackers[cell] if role == "shooter" else opponent
                    owner = self.translator(f"panel.{role}", self.translator.translate_name(name))
                elif len(roles) == 2:
                    owner = role
                if isinstance(opponent, tuple):  # The policy does not store its opponent's learner.
                    training = policy.training | {"against": opponent}
                    policy = policy.model_copy(update={"training": training})
                maps.append(MapPanel(cell, policy, [*title, owner]))
        maps = _sample_evenly(maps, MAX_MAP_COUNT)
        has_state = any(panel.policy.state for panel in maps)
        cells = {panel.cell for panel in maps}
        attacked_cells = self.translator.attackers.keys() & cells
        note = self._build_note(len(cells), attacker_policies=attacked_cells, keeper=has_state)
        draw = partial(self._draw_maps, self._draw_policy, maps)
        return self._build_chart("policies", draw, note)

    def _build_success_maps(self, rows: DataFrame) -> Chart:
        """Return maps of the gain over the random arm, or of the success rate if there is none."""
        if pairs := [(cells[0], random) for cells, random in pair_with_random_arms(self.results)]:
            chart = self._build_chart("gain-by-zone", partial(self._draw_gains, pairs))
            return chart._replace(name="success-by-zone")
        maps = []
        for row in _sample_evenly([*rows.itertuples()], MAX_MAP_COUNT):
            title = [row.group, self.translator.format_arm(row.arm)]
            maps.append(MapPanel(row.cell, self.results.policy(row.cell), title))
        draw = partial(self._draw_maps, self._draw_success, maps)
        return self._build_chart("success-by-zone", draw, self._build_note(len(maps)))

    def _draw_geometry(self, preset: Any) -> Figure:
        left, right = panels(1, 2, (PAGE_WIDTH, 3.9))
        figures.zone_numbers(preset, left, self.language).set_title(self.translator("panel.zones"))
        figures.shot_geometry(preset, right, self.language).set_title(self.translator("panel.shot"))
        return merge_legends([left, right])

    def _draw_groups(self, plot: Callable[..., Axes], groups: list[list[int]]) -> Figure:
        axes = panels(1, len(groups), (PAGE_WIDTH if len(groups) > 1 else 5.0, 3.2))
        for cells, ax in zip(groups, axes, strict=True):
            plot(self.results, cells, ax, self.language)
        return merge_legends(axes)

    def _draw_comparison(self, rows: DataFrame) -> Figure:
        height = get_chart_height(len(rows) + rows["group"].nunique())
        left, right = panels(1, 2, (PAGE_WIDTH, height), sharey=True, width_ratios=(5, 4))
        figures.comparison(self.results, rows["cell"], left, self.language)
        figures.outcomes(self.results, rows["cell"], right, self.language)
        return merge_legends([left, right])

    def _draw_maps(self, draw: Callable[[MapPanel, Axes], None], maps: list[MapPanel]) -> Figure:
        """Call `draw` for each of `maps` in a grid. Two or three small groups get a column each."""
        groups = [panel.title_lines[0] for panel in maps]
        sizes, row_count = Counter(groups), math.ceil(len(maps) / 3)
        column_count, slots = math.ceil(len(maps) / row_count), [*range(len(maps))]
        if len(sizes) in (2, 3) and max(sizes.values()) <= 3:
            row_count, column_count = max(sizes.values()), len(sizes)
            for index, group in enumerate(groups):
                slots[index] = groups[:index].count(group) * column_count + [*sizes].index(group)
        height = min(9, 0.9 + (2.5 if column_count == 3 else 3.1) * row_count)
        grid = panels(row_count, column_count, (min(PAGE_WIDTH, 1.2 + 2.4 * column_count), height))
        axes = [grid[slot] for slot in slots]
        for ax in {*grid} - {*axes}:
            ax.remove()
        pitches = {panel.policy.parameters and panel.policy.parameters.pitch for panel in maps}
        for panel, ax, slot in zip(maps, axes, slots, strict=True):
            draw(panel, ax)
            if len(pitches) == 1 and slot % column_count:
                ax.set(ylabel="", yticks=[])
            if len(pitches) == 1 and slot + column_count in slots:
                ax.set(xlabel="", xticks=[])
            lines = [self.translator.format_heading(line, 30) for line in panel.title_lines if line]
            ax.set_title("\n".join(lines), size="medium")
        return merge_legends(axes)

    def _draw_policy(self, panel: MapPanel, ax: Axes) -> None:
        policy, keeper = panel.policy, None
        # A built-in state function is evaluated for a keeper at the goal center, facing a post.
        # A user's function is not run: without `keeper`, its stored samples are drawn.
        if policy.state and not policy.state.source and policy.parameters:
            keeper = policy.parameters.pitch.half_length, 0, 90
        figures.policy_map(policy, ax, self.language, keeper=keeper)

    def _draw_success(self, panel: MapPanel, ax: Axes) -> None:
        rates = 100 * get_zone_rates(self.results, panel.cell)
        preset = panel.policy.parameters or "thesis"
        figures.zone_values(rates, preset, ax, self.language, label=None, limits=(0, 100))

    def _draw_gains(self, pairs: list[tuple[int, int]]) -> Figure:
        """Draw `gain_by_zone` for each of `pairs`, on a shared color scale."""
        get_rates, count = partial(get_zone_rates, self.results), len(pairs)
        axes = panels(1, count, (min(PAGE_WIDTH, 1.8 + 2.8 * count), 4.2 - 0.45 * count))
        gains = [get_rates(cell) - get_rates(versus) for cell, versus in pairs]
        limit = 100 * np.nan_to_num(abs(np.concatenate(gains))).max() or 1
        for pair, ax in zip(pairs, axes, strict=True):
            label = self.translator("zones.gain") if ax is axes[-1] else None
            options: Any = {"limits": (-limit, limit), "label": label}
            figures.gain_by_zone(self.results, *pair, ax, self.language, **options)
            ax.label_outer(remove_inner_ticks=True)
        return merge_legends(axes)

    def _draw_saves(self) -> Figure | None:
        if not (saves := find_example_saves(self.results)):
            return None
        row_count = 1 + (len(saves) > 1)
        *axes, legend_ax = panels(row_count, 2, (PAGE_WIDTH, 3.3 * row_count))
        for (action, (row, run, replay)), ax in zip(saves.items(), axes, strict=False):
            figures.replay_still(replay, ax, self.language, close=True)
            names = map(self.translator.format_label, (action, row.group, row.arm))
            ax.set_title(self.translator("panel.save", *names, run, replay.episode), size="medium")
        for ax in axes[len(saves) :]:
            ax.set_visible(False)
        return merge_legends(axes, legend_ax)


def find_example_saves(results: Results) -> dict[str, tuple[Any, int, Replay]]:
    """Return (summary row, run, replay) of a learned keeper's save, keyed by the keeper's action.

    A good keeper may never use an action, so each save is from the first keeper that uses it.
    """
    summary, saves = results.summary, dict[str, tuple[Any, int, Replay]]()
    rows = summary[(summary["policies"] != "") & summary["shooter"].isin(["near", "random"])]
    for row, run in product(rows.itertuples(), range(min(MAX_RUN_COUNT, summary["runs"].min()))):
        if len(saves) >= MAX_SAVE_COUNT:
            break
        policy = results.policy(row.cell, run)
        actions = {policy.actions[index].name for index in policy.q_values.argmax(1)} - {*saves}
        # A report never runs a user's code.
        if actions and not any(function.source for function in policy.get_functions()):
            for replay in _record_saves(results, row.shooter, run, policy, actions):
                saves.setdefault(replay.decisions[0].keeper, (row, run, replay))
    return {action: saves[action] for action in sorted(saves, reverse=True)[:MAX_SAVE_COUNT]}


def _record_saves(
    results: Results, shooter: str, run: int, policy: Policy, actions: set[str]
) -> list[Replay]:
    """Return the test saves of `run` that use only one of `actions`, by descending movement."""
    key = derive_test_key(results.experiment["seed"], run)
    preset, settings = policy.parameters or "thesis", _get_player_settings(results, shooter)
    simulator, saves = Simulator(resolve_fixed_setup(shooter, policy, preset, settings)), []
    for episode in range(MAX_EPISODE_COUNT):
        nodes = record_frames(simulator, key, episode)["keeper_node"]
        used = {simulator.players[node].name for node in nodes[nodes > 0]}
        if simulator.episode_state["outcome"] == SAVE and len(used) == 1 and used <= actions:
            saves.append(record_replay(simulator, key, episode))
    saves = [save for save in saves if _score_movement(save) > save.capture_radius]
    return sorted(saves, key=_score_movement, reverse=True)


def _score_movement(save: Replay) -> float:
    """Return a score that is high if the keeper moved far before the kick, and also after it."""
    moments = [save.at(time) for time in (0, save.kick_time or 0, save.time[-1])]
    start, kick, end = ((moment["keeper_x"], moment["keeper_y"]) for moment in moments)
    distance_before_kick = min(math.dist(start, kick), math.dist(start, end))
    return (distance_before_kick + 1) * min(math.dist(kick, end), 1.5 * save.capture_radius)


def _get_player_settings(results: Results, player: str) -> dict[str, Any]:
    settings = results.experiment.get("settings", {})
    return {name: value for name, value in settings.items() if name.startswith(f"{player}.")}
