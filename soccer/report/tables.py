"""The tables of a report, as plain text that the HTML, Word and LaTeX templates escape."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame
from pylatexenc.latexencode import unicode_to_latex

from soccer.experiments.results import Results, sort_by_group
from soccer.figures.comparisons import OUTCOME_STYLES, get_rate_label
from soccer.figures.labels import format_number
from soccer.report.charts import MAX_PANEL_COUNT, get_zone_rates, pair_with_random_arms
from soccer.report.summaries import (
    extract_cause,
    get_opponent_rates,
    has_ranking,
    is_ranking_reversed,
)
from soccer.report.text import ReportTranslator, format_p_value, format_rate, subtract_rounded

# A longer table would be unreadable, and a wider one would not fit the page.
MAX_ZONE_COUNT, MAX_ACTION_COUNT = 500, 8
MESSAGE_LINE_LENGTH = 45
# pylatexenc omits these escapes or writes longer ones. After \\, a [ or * would be an argument.
_LATEX_ESCAPES = {"[": "{[}", "*": "{*}", "`": "{`}", '"': '{"}', "|": "$|$", "−": "$-$", "‑": "-"}
_SCRIPT_COMMANDS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
# The function that formats a row's entry, for each column heading.
type Columns = dict[str, Callable[[Any], str]]


class Table(NamedTuple):
    """A captioned table of strings."""

    name: str
    caption: str
    header: list[str]
    # A row with one entry is a group heading. In another short row, the last entry spans the rest.
    rows: list[list[str]]
    text_column_count: int = 1  # The remaining columns are numeric and right-aligned.

    @property
    def line_count(self) -> int:
        """Return the approximate number of printed lines. Only a spanning entry wraps."""
        spanning = (row[-1] for row in self.rows if 1 < len(row) < len(self.header))
        return len(self.rows) + sum(len(text) // MESSAGE_LINE_LENGTH for text in spanning)

    @property
    def groups(self) -> list[list[list[str]]]:
        """Return the rows, split before each group heading."""
        starts = [index for index, row in enumerate(self.rows) if len(row) == 1 or not index]
        return [self.rows[start:stop] for start, stop in pairwise([*starts, len(self.rows)])]


def escape_latex(text: str) -> str:
    """Convert symbols, accents and Greek to LaTeX commands. Other scripts need a Unicode engine."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", r"-\\kern0pt", escaped)


@cache
def _escape_character(character: str) -> str:
    tag = unicodedata.decomposition(character).split(" ")[0]
    normalized = unicodedata.normalize("NFKC", character)
    if tag in _SCRIPT_COMMANDS:
        return f"{_SCRIPT_COMMANDS[tag]}{{{escape_latex(normalized)}}}"
    if tag == "<fraction>":  # No LaTeX package defines pylatexenc's command for these.
        return escape_latex(normalized.replace("\N{FRACTION SLASH}", "/"))
    if "CYRILLIC" in unicodedata.name(character, ""):
        return character
    if character in "\r\n":
        return " "
    return _LATEX_ESCAPES.get(character) or unicode_to_latex(
        character, replacement_latex_protection="braces-after-macro", unknown_char_warning=False
    )


def build_tables(results: Results, translator: ReportTranslator) -> list[Table]:
    """Return the non-empty tables of a report: the ranking, those by arm, and those by zone."""
    zone_tables = [*_build_q_tables(results, translator), *_build_gain_tables(results, translator)]
    arm_tables = [*_build_ranking(results, translator), *_build_arm_tables(results, translator)]
    return arm_tables + [table for table in zone_tables if len(table.rows) <= MAX_ZONE_COUNT]


def _build_caption(name: str, rows: DataFrame, translator: ReportTranslator, note: str) -> str:
    """Return the caption of the table `name` of the summary `rows`, which ends with `note`."""
    runs_key = "table.runs" if rows["runs"].min() > 1 else "table.one_run"
    caption = translator(f"table.{name}") + translator.describe_setup(rows["cell"])
    caption += translator(runs_key, translator.format_runs(rows))
    return caption + translator.describe_caveats(rows["cell"]) + note


def _build_ranking(results: Results, translator: ReportTranslator) -> Iterator[Table]:
    """Yield the table of `results.ranking`, with a column for each opponent, unless it is empty."""
    if not has_ranking(results):
        return
    summary, opponent_rates, rows = results.summary, get_opponent_rates(results), []
    for row in results.ranking.itertuples():
        arm = translator.format_arm(row.arm)
        if row.error:
            rows.append(["–", arm, translator("table.failed", extract_cause(row.error))])
        else:
            overall = format_rate(row.success_rate), translator.format_interval(row.low, row.high)
            rates = [format_rate(rates[row.arm]) for rates in opponent_rates.values()]
            rows.append([str(row.rank), arm, *overall, *rates])
    header = [translator("column.rank"), translator("column.arm")]
    header += [
        translator("column.overall") if opponent_rates else get_rate_label(summary, translator)
    ]
    header += [translator("legend.bars")]
    header += [
        translator("column.opponent", translator.translate_name(name)) for name in opponent_rates
    ]
    note = ""
    if opponent_rates:
        note = translator("table.opponent_mean", translator.translate_name(summary["role"].iloc[0]))
    elif (group_count := summary["group"].nunique()) > 1:
        note = translator("table.group_mean", group_count, translator.quote_names(summary["group"]))
    note += translator("table.reversed") if is_ranking_reversed(results) else ""
    yield Table("ranking", _build_caption("ranking", summary, translator, note), header, rows, 2)


def _build_arm_tables(results: Results, translator: ReportTranslator) -> Iterator[Table]:
    summary, searched = results.summary, results.summary.dropna(subset="best_found")

    def format_run_count(row: Any) -> str:
        is_saved = row.cell in results.saved_players
        return translator("table.saved_runs", row.runs) if is_saved else f"{row.runs:,}"

    def build_table(name: str, frame: DataFrame, columns: Columns, note: str = "") -> Table:
        rows, previous_group, cells = [], "", frame if "runs" in frame else summary
        has_saved_player = frame["cell"].isin(results.saved_players).any()
        if "runs" in frame and (frame["runs"].nunique() > 1 or has_saved_player):
            columns = {translator("column.runs"): format_run_count} | columns
        for row in sort_by_group(frame).itertuples():
            rows += [[translator.translate_name(row.group)]] if row.group != previous_group else []
            rows.append([translator.format_arm(row.arm), *(get(row) for get in columns.values())])
            previous_group = row.group
        caption = _build_caption(name, cells, translator, note)
        header = [translator("column.arm"), *columns]
        return Table(name, caption, header, rows, 2 if name == "comparisons" else 1)

    def format_gap(row: Any) -> str:
        return format_rate(subtract_rounded(row.best_found, row.success_rate))

    def build_rate_column(column: str) -> Callable[[Any], str]:
        return lambda row: format_rate(getattr(row, column))

    interval_heading = translator("legend.bars")
    rates: Columns = {get_rate_label(summary, translator): build_rate_column("success_rate")}
    rates[interval_heading] = lambda row: translator.format_interval(row.low, row.high)
    gaps = {translator("column.best_found"): build_rate_column("best_found")}
    gaps[translator("column.gap")] = format_gap
    differences: Columns = {
        translator("column.versus"): lambda row: translator.format_arm(row.versus),
        translator("column.difference"): lambda row: translator.format_difference(row)[0],
        interval_heading: lambda row: translator.format_difference(row)[1],
        translator("column.p"): lambda row: format_p_value(row.p_holm) + "*" * row.significant,
    }
    outcomes = {translator(f"outcome.{name}"): build_rate_column(name) for name in OUTCOME_STYLES}
    note = translator("caption.best_found") if len(searched) else ""
    if not all(map(results.is_learner_scored, searched["cell"])):
        note += translator("table.reply")
    yield build_table("summary", summary, rates | gaps if len(searched) else rates, note)
    if len(results.best):
        yield build_table("best", results.best, rates)
    if len(results.comparisons):
        yield build_table("comparisons", results.comparisons, differences)
    yield build_table("outcomes", summary, outcomes)


def _build_q_tables(results: Results, translator: ReportTranslator) -> Iterator[Table]:
    """Yield the Q-table of the first learner in each group whose states are exactly the zones."""
    summary, groups = results.summary, list[str]()
    has_q = summary["cell"].isin(results.curves.dropna(subset="q_change")["cell"])
    for row in summary[has_q].drop_duplicates("policies").itertuples():
        if row.group in groups or len(groups) == MAX_PANEL_COUNT:
            continue
        policy = results.policy(row.cell)
        is_zone_policy = not policy.state and len(policy.q_values) == policy.zones.zone_count
        if not is_zone_policy or len(policy.actions) > MAX_ACTION_COUNT:
            continue
        groups.append(row.group)
        names, rows = [translator.translate_name(action.name) for action in policy.actions], []
        for zone, (q, visits) in enumerate(zip(policy.q_values, policy.visits, strict=True)):
            action = names[q.argmax()] if np.sum(q == q.max()) == 1 else translator("zones.tied")
            values = np.where(visits, [format_number(value, ".3f") for value in q], "–").tolist()
            action = action if visits.any() else translator("zones.unvisited")
            rows.append([str(zone), action, *values])
        header = [translator("column.zone"), translator("column.chosen"), *names]
        caption = translator("table.q", translator.format_cell(row))
        if policy.role == "shooter" and results.has_attacker(row.cell):
            caption += translator("table.attacker_q")
        caption += translator.describe_setup([row.cell])
        yield Table(f"q-table-{len(groups)}", caption, header, rows, 2)


def _build_gain_tables(results: Results, translator: ReportTranslator) -> Iterator[Table]:
    """Yield each group's success rates by starting zone, for its learners and its random arm."""
    for number, (learner_cells, random_cell) in enumerate(pair_with_random_arms(results), 1):
        cells, rows = results.summary.loc[[*learner_cells, random_cell]], []
        columns = [get_zone_rates(results, cell).tolist() for cell in cells["cell"]]
        for zone, rates in enumerate(zip(*columns, strict=True)):
            gain = format_rate(subtract_rounded(rates[0], rates[-1]), "+.1f")
            rows.append([str(zone), *map(format_rate, rates), gain])
        arms = [*map(translator.format_arm, cells["arm"])]
        group = translator.translate_name(cells["group"].iloc[0] or cells["role"].iloc[0])
        header = [translator("column.zone"), *arms, f"{arms[0]} − {arms[-1]}"]
        caption = translator("table.by_zone", group) + translator.describe_setup(cells["cell"])
        yield Table(f"by-zone-{number}", caption, header, rows)
