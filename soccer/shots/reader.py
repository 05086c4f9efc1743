"""Read shots from a CSV file, game logs or an in-memory table, and convert them to numbers."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from soccer import limits
from soccer.errors import SoccerError
from soccer.files import PathLike, read_text
from soccer.rules.parameters import Parameters, Preset, load_preset
from soccer.rules.validation import Settings, flatten_settings
from soccer.shots.log_parser import is_log
from soccer.shots.shot_detector import extract_shots
from soccer.simulation.settings import get_rule_names

RECORDED_SHOTS = Path(__file__).with_name("data") / "rcssserver-shots.csv"
DEFAULT_PRESET = "robocup2d"

POSITIONS = ("ball_x", "ball_y", "keeper_x", "keeper_y")
ANGLES = ("keeper_heading", "ball_direction")
VELOCITY = ("keeper_vx", "keeper_vy")
KICK = ("aim_y", "ball_speed", "ball_direction")
LABELS = ("outcome", "touched")
COLUMNS = (*POSITIONS, "keeper_heading", *VELOCITY, *KICK, *LABELS, "goal_width")
REQUIRED_COLUMNS = (*zip(POSITIONS), ("aim_y", "ball_direction"))  # One from each tuple.

SEPARATORS = ",;\t| "
MAX_HEADER_LINE = 50
# Maps full-width characters and the Unicode minus sign. NFKC would also turn 10² into 102.
TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~"))} | {ord("−"): ord("-")}
# Outcome labels as spreadsheets, users, StatsBomb and Understat write them.
GOAL = r"(1([.,]0*)?|true|yes|y|goal|scored|进球|是)\.*"
NO_GOAL = (
    r"(0([.,]0*)?|false|no|n|no_goal|(save|saved|miss|missed|block|blocked)(_?shots?)?|caught|wide"
    r"|(saved_)?off_t(arget)?|wayward|(saved_to_|shot_?on_?)?post|未进球?|扑出|射偏|否)\.*"
)
YES, NO = r"1([.,]0*)?|true|yes|y|是", r"0([.,]0*)?|false|no|n|否|nan|none|"

type ShotsLike = PathLike | pd.DataFrame | Mapping[str, Any]
type CsvRows = Iterator[tuple[int, list[str]]]
type Columns = Mapping[str, np.ndarray]


def read_shots(
    shots: ShotsLike, *, preset: Preset = DEFAULT_PRESET, settings: Settings | None = None
) -> pd.DataFrame:
    """Read a table of shots, and reject missing columns and non-numeric values.

    Args:
        shots: The path of a CSV file, a game log or a directory of logs, a DataFrame, or a
            mapping from column names to values. Units are metres, m/s and degrees.
        preset: The rules whose `pitch.goal_width` applies to a log that states no goal width.
        settings: Overrides for `preset`, by setting name.

    Returns:
        The recognised columns, all numeric except `outcome`. The index of a table from a CSV
        file holds the line numbers.
    """
    if not isinstance(shots, str | os.PathLike):
        table = _convert_to_table(shots)
    elif is_log(Path(shots)):
        table = _convert_to_table(extract_shots(shots, preset=load_parameters(preset, settings)))
    else:
        table = _read_csv(shots)
    if not 1 <= len(table) <= limits.MAX_SHOTS:
        cause = "too many shots" if len(table) else "no shots"
        message = f"{get_source(table)} has {cause}; expected 1 to {limits.MAX_SHOTS:,}."
        raise SoccerError(" ".join([message, *get_notes(table)]))
    if "touched" in table:
        table["touched"] = _parse_booleans(table, "touched", YES, NO, "is not 1 or 0").astype(int)
    _parse_numbers(table)
    return table


def load_parameters(preset: Preset, settings: Settings | None) -> Parameters:
    """Return `preset` with the rules in `settings` applied, ignoring the players' settings."""
    parameters, rule_names = load_preset(preset), get_rule_names()
    items = flatten_settings(settings or {}).items()
    return parameters.changed({name: value for name, value in items if name in rule_names})


def parse_goals(table: pd.DataFrame) -> np.ndarray:
    """Return whether each shot scored. No other function parses the column `outcome`."""
    if "outcome" not in table:
        raise SoccerError(f"{get_source(table)} has no column 'outcome', which scoring requires.")
    return _parse_booleans(table, "outcome", GOAL, NO_GOAL, "is not goal, save, miss, 1 or 0")


def get_input_columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the input columns of a prediction, with shots at the -x goal rotated by 180°."""
    columns = {name: table[name].to_numpy() for name in table if name not in LABELS}
    is_rotated = columns["keeper_x"] < 0
    for name in columns.keys() - {"ball_speed", "goal_width"}:
        rotated_values = columns[name] % 360 - 180 if name in ANGLES else -columns[name]
        columns[name] = np.where(is_rotated, rotated_values, columns[name])
    return columns


def get_source(table: pd.DataFrame) -> str:
    """Return the name of the source of `table`, for use as the subject of a message."""
    return table.attrs.get("file", "The table")


def get_notes(table: pd.DataFrame) -> tuple[str, ...]:
    """Return the warnings about the logs and shots that were excluded from `table`."""
    return table.attrs.get("notes", ())


def reject_rows(table: pd.DataFrame, column: str, mask: Any, cause: str) -> None:
    """Raise `SoccerError` with `cause` if `mask` selects any row."""
    if np.any(mask):
        raise SoccerError(describe_rows(table, column, mask, cause))


def describe_rows(table: pd.DataFrame, column: str, mask: Any, cause: str) -> str:
    """Return a message with the location and value of the first row that `mask` selects."""
    indices = np.flatnonzero(mask)
    value, label = table[column].iloc[indices[0]], table.index[indices[0]]
    text = str(value).strip()
    formatted_value = f"{value:g}" if isinstance(value, float) else f"{text!r:.40}"
    summary = f" ({len(indices):,} of {len(table):,} rows are affected.)" * (len(indices) > 1)
    row = f"{get_source(table).rstrip(',')}, {table.index.name or 'row'} {label}"
    return f"{row}, column {column}: {formatted_value if text else 'a blank'} {cause}.{summary}"


def _convert_to_table(shots: Any) -> pd.DataFrame:
    """Return the recognised columns of the in-memory table `shots`."""
    try:
        table = pd.DataFrame(shots)
    except (ValueError, TypeError) as error:
        raise SoccerError(f"shots must be a path or a table, not {shots!r:.60}: {error}") from None
    indices = _find_columns(map(str, table.columns), "The table")
    table = table.iloc[:, list(indices.values())].set_axis(list(indices), axis=1)
    table.attrs = getattr(shots, "attrs", {})
    return table


def _read_csv(path: PathLike) -> pd.DataFrame:
    """Return the recognised columns as text, indexed by line number, which pandas would lose."""
    text = read_text(path)
    header_index, separator = _detect_header(text, path)
    rows = _parse_csv_rows(text, separator, header_index, path)
    line_number, header = next(rows)
    indices = _find_columns(header, f"{path}, line {line_number}: the header")
    cells_by_line = {}
    for line_number, row in islice(rows, limits.MAX_SHOTS + 1):
        if "".join(row[len(header) :]).strip():
            cause = f"{len(row)} cells; expected {len(header)}. Quote cells that contain"
            raise SoccerError(f"{path}, line {line_number}: {cause} {separator!r}.")
        cells_by_line[line_number] = [row[i] if i < len(row) else "" for i in indices.values()]
    index = pd.Index(list(cells_by_line), name="line")
    table = pd.DataFrame(list(cells_by_line.values()), index, list(indices))
    table.attrs["file"] = str(path)
    return table


def _parse_csv_rows(text: str, separator: str, header_index: int, path: PathLike) -> CsvRows:
    """Yield the first line number and the cells of the header and of each later non-empty row."""
    lines = islice(io.StringIO(text, newline=""), header_index, None)
    # Without `strict`, an unclosed quote would consume all later rows.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = header_index + 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line_number, row
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise SoccerError(f"{path}, line {line_number}: invalid CSV quoting ({error}).") from None


def _detect_header(text: str, path: PathLike) -> tuple[int, str]:
    """Return the line index and the separator that give the most recognised column names."""
    lines, name_counts = islice(io.StringIO(text, newline=""), MAX_HEADER_LINE), {}
    for (index, line), separator in product(enumerate(lines), SEPARATORS):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if "".join(cells).strip():
                name_counts[index, separator] = len({*map(_normalize_name, cells)} & {*COLUMNS})
    if not name_counts:
        raise SoccerError(f"{path} is empty; expected a header in lines 1 to {MAX_HEADER_LINE}.")
    return max(name_counts, key=lambda candidate: name_counts[candidate])


def _normalize_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.translate(TO_ASCII).strip().lower())


def _find_columns(header: Iterable[str], source: str) -> dict[str, int]:
    """Return the index in `header` of each recognised column. `source` is used in errors."""
    names = [_normalize_name(cell) for cell in header]
    for name in COLUMNS:
        if names.count(name) > 1:
            raise SoccerError(f"{source} has the column '{name}' twice; names must be unique.")
    unknown_names = [name for name in names if name not in COLUMNS]
    for choices in REQUIRED_COLUMNS:
        if not {*choices} & {*names}:
            typos = [typo for name in choices for typo in get_close_matches(name, unknown_names)]
            hint = f" Should {typos[0]!r} be renamed?" if typos else ""
            raise SoccerError(f"{source} has no column {' or '.join(map(repr, choices))}.{hint}")
    return {name: names.index(name) for name in COLUMNS if name in names}


def _parse_booleans(table: pd.DataFrame, column: str, yes: str, no: str, cause: str) -> np.ndarray:
    """Return which cells match the pattern `yes`, and reject those that match neither pattern."""
    labels = table[column].map(str).map(_normalize_name)
    is_true, is_false = (labels.str.fullmatch(pattern).to_numpy(bool) for pattern in (yes, no))
    reject_rows(table, column, ~is_true & ~is_false, cause)
    return is_true


def _parse_numbers(table: pd.DataFrame) -> None:
    """Convert all columns except LABELS to finite floats, in place."""
    text_columns = table.drop(columns="outcome", errors="ignore").select_dtypes(exclude="number")
    text = "".join(map(str, text_columns.to_numpy().ravel())).translate(TO_ASCII)
    # The more frequent mark is the decimal mark. The other may group thousands, so it is invalid.
    decimal_mark = max(".,", key=text.count)
    replacements = str.maketrans(".,", ".?" if decimal_mark == "." else "?.")
    for name in table.columns.drop(list(LABELS), errors="ignore"):
        values = table[name]
        if values.dtype.kind not in "iuf":
            cells = values.astype(str).str.translate(TO_ASCII).str.translate(replacements)
            values = pd.to_numeric(cells.str.strip(), errors="coerce")
        values = values.astype(float)
        reject_rows(table, name, ~np.isfinite(values), f"is not a number such as 12{decimal_mark}5")
        table[name] = values
