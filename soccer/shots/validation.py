"""Detect shots that use other units, another coordinate system, or another pitch."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from soccer import limits
from soccer.engine.motion import DECAY_PERIOD
from soccer.rules.parameters import BUILTIN_PRESETS, Parameters, Preset, load_preset
from soccer.rules.validation import Settings, flatten_settings
from soccer.shots import reader
from soccer.shots.reader import reject_rows
from soccer.shots.simulation import (
    compute_aim_bearing,
    compute_post_bearings,
    get_post_y,
    wrap_angle,
)

POSITION_HINT = "Positions must be metres from the centre spot, with the preset of their league"
DIRECTION_HINT = "Expected degrees anticlockwise from +x"
RADIANS_HINT = (
    "Convert the column to degrees; if it is in degrees, add or subtract 360 in one value, such "
    "as -358.5 for 1.5"
)
# Metres by which a keeper may stand inside its goal on a full-size pitch.
GOAL_DEPTH = 2.44
# Relative difference up to which `pitch.goal_width` matches the column, such as 14.02 and 14.
GOAL_WIDTH_TOLERANCE = 0.01
# The row counts from which a pattern in positions, or in angles, is conclusive.
MIN_POSITION_COUNT, MIN_ANGLE_COUNT = 5, 20
# A direction within this angle of `aim_y` matches it, and one further from the goal is an outlier.
ANGLE_TOLERANCE = np.radians(10)
# A file of any size is rejected if this many outliers are on target when mirrored.
MIN_MIRRORED_COUNT = 3
# Evidence for radians from a row that is plausible in both units. Degrees are rarely so small.
TIE_WEIGHT = 0.25
# Headings with a smaller standard deviation may be those of a keeper that does not turn.
MIN_HEADING_STD = 0.5


class ShotWarning(UserWarning):
    """Some rows were excluded, or have values that suggest a wrong unit or preset."""


def emit_warnings(notes: Iterable[str]) -> None:
    """Issue a `ShotWarning` for each note, attributed to the caller of the public function."""
    for note in notes:
        warnings.warn(note, ShotWarning, stacklevel=3)


def resolve_goal_width(
    table: pd.DataFrame, preset: Preset, settings: Settings | None
) -> tuple[pd.DataFrame, Settings]:
    """Return `table` and `settings` with consistent goal widths, or reject a conflict.

    Unless `settings` has `pitch.goal_width`, it is set to the column's most frequent value.
    """
    settings, name = flatten_settings(settings or {}), "pitch.goal_width"
    if "goal_width" not in table or table.empty:
        return table, settings
    pitch, widths = reader.load_parameters(preset, settings).pitch, table["goal_width"].round(4)
    cause = f"is not a width in metres above 0 and up to pitch.area_width={pitch.area_width:g}"
    reject_rows(table, "goal_width", (widths <= 0) | (widths > pitch.area_width), cause)
    if name not in settings:
        return table.assign(goal_width=widths), {**settings, name: float(widths.mode()[0])}
    is_conflict = (widths / pitch.goal_width - 1).abs() > GOAL_WIDTH_TOLERANCE
    cause = f"conflicts with {name}={pitch.goal_width:g}. Remove the setting or the column"
    reject_rows(table, "goal_width", is_conflict, cause)
    return table.assign(goal_width=pitch.goal_width), settings


class ShotValidator:
    """A validator that checks a table of shots for plausibility under `parameters`."""

    def __init__(self, table: pd.DataFrame, parameters: Parameters) -> None:
        self.table, self.parameters, self.pitch = table, parameters, parameters.pitch
        self.columns, self.notes = reader.get_input_columns(table), list(reader.get_notes(table))

    def run_checks(self) -> tuple[str, ...]:
        """Raise `SoccerError` for invalid rows, and return warnings about suspicious ones."""
        self._check_ranges()
        self._check_positions()
        self._check_speeds()
        for name in reversed(reader.ANGLES):
            if name in self.columns:
                self._check_angle_unit(name)
        if "ball_direction" in self.columns:
            self._check_directions()
        if touched_count := np.sum(self.table.get("touched", 0)):
            self.notes.append(
                f"Another player touched {touched_count:,} of {len(self.table):,} shots (column "
                "touched). Their probabilities ignore that player, and the scores exclude them."
            )
        return tuple(self.notes)

    def _report_rows(self, column: str, mask: Any, cause: str, is_error: Any = False) -> None:
        """Raise an error or record a warning if `mask` selects any row."""
        if is_error:
            reject_rows(self.table, column, mask, cause)
        elif np.any(mask):
            self.notes.append(reader.describe_rows(self.table, column, mask, cause))

    def _check_ranges(self) -> None:
        table, pitch, goal_x = self.table, self.pitch, self.pitch.half_length
        # The goals of the small leagues are deep relative to their pitches.
        margin = max(GOAL_DEPTH * pitch.scale, pitch.post)
        max_y, max_velocity = pitch.width / 2 + margin, 20 * self.parameters.keeper.speed
        min_speed, max_speed = goal_x / limits.MAX_FLIGHT_SECONDS, 50 * self.parameters.ball.speed
        position_cause = f"is off the pitch ({{:g}} to {{:g}}). {POSITION_HINT}"
        speed_cause = "is not a speed in m/s ({:g} to {:g})"
        ranges = [
            (["ball_x"], -goal_x, goal_x, position_cause),
            (["ball_y"], -max_y, max_y, position_cause),
            (["keeper_x"], -goal_x - margin, goal_x + margin, position_cause),
            (["keeper_y", "aim_y"], -max_y, max_y, position_cause),
            (reader.ANGLES, -360, 360, "is not an angle in degrees ({:g} to {:g})"),
            (["ball_speed"], min_speed, max_speed, speed_cause),
            (reader.VELOCITY, -max_velocity, max_velocity, speed_cause),
        ]
        for names, low, high, cause in ranges:
            for name in (name for name in names if name in table):
                reject_rows(table, name, ~table[name].between(low, high), cause.format(low, high))
        cause = "is on the goal line; expected a position in front of it"
        reject_rows(table, "ball_x", self.columns["ball_x"] == goal_x, cause)

    def _check_positions(self) -> None:
        pitch, goal_x = self.pitch, self.pitch.half_length
        ball_x, keeper_x = self.columns["ball_x"], self.columns["keeper_x"]
        is_far = keeper_x < min(goal_x / 2, goal_x - pitch.area_depth)
        is_off_line = keeper_x < goal_x - pitch.area_depth / 2
        preset = self._find_smaller_preset() if is_off_line.mean() > 0.5 else None
        if self.parameters.keeper.leaves_area:  # It may be anywhere between the ball and its goal.
            is_off_line = is_far = is_far & ((keeper_x < ball_x) | bool(preset))
        cause = f"is far from the goal line at x = ±{goal_x:g}. {POSITION_HINT}"
        cause += f": these match the preset {preset}" if preset else ""
        # A few keepers may be out of position, but rarely while the ball is as far from the goal.
        evidence = is_far if len(is_far) >= MIN_POSITION_COUNT else is_far & (ball_x < goal_x / 2)
        mask = is_off_line if preset else is_far
        self._report_rows("keeper_x", mask, cause, is_error=evidence.mean() > 0.5)
        cause = "is at the other end of the pitch from the keeper"
        self._report_rows("ball_x", ball_x < -goal_x / 2, cause)
        if "aim_y" in self.columns:
            is_wide = np.abs(self.columns["aim_y"]) > get_post_y(self.columns, self.parameters)
            cause = f"is wide of the goal (pitch.goal_width={pitch.goal_width:g})"
            self._report_rows("aim_y", is_wide & (is_wide.mean() > 0.5), cause)

    def _find_smaller_preset(self) -> str | None:
        """Return the smallest preset that contains every ball_x, and the median keeper_x."""
        ball_x, keeper_x = np.abs(self.columns["ball_x"]).max(), np.median(self.columns["keeper_x"])
        pitches = {name: load_preset(name).pitch for name in BUILTIN_PRESETS}
        for name, pitch in sorted(pitches.items(), key=lambda item: item[1].half_length):
            contains_balls = ball_x < pitch.half_length < self.pitch.half_length
            if contains_balls and abs(pitch.half_length - keeper_x) < pitch.area_depth:
                return name
        return None

    def _check_speeds(self) -> None:
        columns, ball = self.columns, self.parameters.ball
        speeds = columns.get("ball_speed", np.full(len(self.table), ball.speed))
        is_slow = speeds < ball.speed / 5
        is_outlier = is_slow | (speeds > ball.speed * 1.5)
        cause = f"is far from ball.speed={ball.speed:g}. Expected m/s, not metres per cycle or km/h"
        cause += "; if the unit is correct, set ball.speed near this value"
        self._report_rows("ball_speed", is_outlier, cause, is_error=is_outlier.mean() > 0.75)
        lateral_offset = (np.abs(columns["ball_y"]) - get_post_y(columns, self.parameters)).clip(0)
        distance = np.hypot(self.pitch.half_length - columns["ball_x"], lateral_offset)
        is_out_of_range = distance * (1 - ball.decay) >= speeds * DECAY_PERIOD
        cause = f"is out of range: with ball.decay={ball.decay:g}, the ball stops before the goal"
        self._report_rows("ball_x", is_out_of_range & ~is_slow, cause)

    def _check_angle_unit(self, name: str) -> None:
        """Report the column `name` if it fits the geometry better in radians than in degrees."""
        values = self.table[name].to_numpy()
        if np.abs(values).max() > 2 * np.pi + 0.01 or (values == values.round()).all():
            return
        as_degrees = np.radians(self.columns[name])
        as_radians = as_degrees - np.radians(values) + values  # Keeps any rotation of the pitch.
        degree_fit, radian_fit = (self._score_angles(name, x) for x in (as_degrees, as_radians))
        is_tie = (radian_fit == degree_fit) & (radian_fit > 0) & (values != 0)
        evidence = np.sign(radian_fit - degree_fit).sum() + TIE_WEIGHT * is_tie.sum()
        is_heading, is_error = name == "keeper_heading", evidence >= 1
        # At the goal at -x, headings near 0 degrees face the pitch, so a tie is weaker evidence.
        if is_heading and (radian_fit <= degree_fit).all():
            is_conclusive = is_error or len(values) >= MIN_ANGLE_COUNT
            is_error = is_conclusive and values.std() > MIN_HEADING_STD
        if is_error or (is_heading and evidence > 0):
            cause = f"fits the positions as radians. {RADIANS_HINT}"
            self._report_rows(name, values != 0, cause, is_error)

    def _score_angles(self, name: str, angles: np.ndarray) -> np.ndarray:
        """Count, per row, the geometric checks that `angles` (radians) pass as column `name`."""
        columns = self.columns
        if name == "keeper_heading":  # The keeper should face within 120 degrees of the ball.
            x, y = columns["ball_x"] - columns["keeper_x"], columns["ball_y"] - columns["keeper_y"]
            return (np.cos(angles - np.arctan2(y, x)) > -0.5).astype(int)
        counts = self._is_on_target(angles).astype(int)
        if "aim_y" in columns:
            aim_errors = wrap_angle(angles - compute_aim_bearing(columns, self.parameters))
            counts += np.abs(aim_errors) < ANGLE_TOLERANCE
        return counts

    def _check_directions(self) -> None:
        """Report directions that are on target only under another angle convention."""
        angles = np.radians(self.columns["ball_direction"])
        is_on_target = self._is_on_target(angles)
        is_outlier = ~self._is_on_target(angles, ANGLE_TOLERANCE)
        corrections = {
            "mirrored (clockwise)": -angles,
            "mirrored (from -x)": np.pi - angles,
            "rotated by 180 degrees": angles + np.pi,
        }
        for convention, corrected_angles in corrections.items():
            is_match = self._is_on_target(corrected_angles)
            if is_match.mean() > max(0.7, is_on_target.mean() + 0.25):
                cause = f"misses the goal, and may be {convention}. {DIRECTION_HINT}"
                mirrored_count = (is_match & is_outlier).sum()
                is_error = len(angles) >= MIN_ANGLE_COUNT or mirrored_count >= MIN_MIRRORED_COUNT
                self._report_rows("ball_direction", ~is_on_target, cause, is_error)
                return
        cause = f"points away from the goal. {DIRECTION_HINT}"
        self._report_rows("ball_direction", np.cos(angles) < 0, cause)

    def _is_on_target(self, angles: np.ndarray, margin: float = 0) -> np.ndarray:
        right, left = compute_post_bearings(self.columns, self.parameters)
        return (right - margin < wrap_angle(angles)) & (wrap_angle(angles) < left + margin)
