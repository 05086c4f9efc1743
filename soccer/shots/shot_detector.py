"""Detect the shots in game logs, and return them as a table in the model's coordinates and units.

A log records no intent, so each forward kick is tracked until its flight ends. The outcome then
distinguishes shots from passes and dribbles. A `step` is a displacement in one cycle, and
`goal_sign` is the sign of x at the attacked goal.
"""

import cmath
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from soccer import limits
from soccer.errors import SoccerError
from soccer.files import PathLike
from soccer.rules.parameters import Preset, load_preset
from soccer.rules.validation import Settings
from soccer.shots.log_parser import Frame, MatchState, PlayerId, find_logs, read_frames

COLUMNS = (
    *("log", "cycle", "team", "player", "keeper_team"),
    *("ball_x", "ball_y", "keeper_x", "keeper_y", "keeper_heading", "keeper_vx", "keeper_vy"),
    *("ball_speed", "ball_direction", "outcome", "touched", "goal_width", "play_mode"),
)
# The bits of `PlayerState.flags`.
ON_PITCH, KICK, KICK_FAULT, GOALIE, CATCH, CATCH_FAULT = 0x1, 0x2, 0x4, 0x8, 0x10, 0x20
TACKLE, TACKLE_FAULT, SENT_OFF, HIT_BALL, HIT_PLAYER = 0x1000, 0x2000, 0x80100, 0x4C0, 0x800
# The server's fixed dimensions, in metres.
GOAL_LINE_X, TOUCH_LINE_Y, AREA_DEPTH, AREA_HALF_WIDTH = 52.5, 34.0, 16.5, 20.16
POST_RADIUS, BALL_RADIUS = 0.06, 0.085
CYCLES_PER_SECOND = 10
COLLISION_FACTOR = -0.1  # A collision multiplies the ball's velocity by this.
MAX_POST_DISTANCE = 2.0  # Metres by which the path of a shot may pass outside a post.
# In metres per cycle. The kicker can follow a ball that is slower than MAX_DRIBBLE_SPEED.
MAX_REST_SPEED, MAX_DRIBBLE_SPEED = 0.02, 1.2
MAX_DRIBBLE_DISTANCE = 3.0  # Metres from the kicker beyond which the ball counts as released.
# The outcomes of a flight other than "goal", "save" and "miss".
POSSESSION_KEPT, UNFINISHED = "possession kept", "unfinished"

type Row = tuple[Any, ...]  # The values of `COLUMNS` after `log`.


def extract_shots(
    logs: PathLike | Iterable[PathLike],
    *,
    preset: Preset = "robocup2d",
    settings: Settings | None = None,
) -> pd.DataFrame:
    """Find the shots in game logs of rcssserver.

    Args:
        logs: One or more paths of logs (version 4 to 6 or JSON, optionally gzipped) or of
            directories to search recursively. Duplicate logs, and invalid logs in a directory,
            are skipped.
        preset: The rules whose `pitch.goal_width` applies to a log that states no goal width.
        settings: Overrides for `preset`, by setting name.

    Returns:
        A table with one row per shot, in metres, m/s and degrees. `attrs["logs"]` is the number
        of logs used, and `attrs["notes"]` has warnings about the skipped logs and shots.
    """
    paths = _normalize_paths(logs)
    match = MatchState(load_preset(preset).changed(settings or {}).pitch.goal_width)
    log_paths = {os.path.realpath(log): log for path in paths for log in find_logs(path)}.values()
    if len(log_paths) > limits.MAX_LOGS:
        raise SoccerError(f"{len(log_paths):,} logs exceed the limit of {limits.MAX_LOGS:,}.")
    rows_by_log: dict[Path, list[Row]] = {}
    notes_by_log: dict[Path, list[str]] = defaultdict(list)
    errors, row_count = [], 0
    for log in log_paths:
        try:
            rows_by_log[log] = list(_extract_rows(log, match, notes_by_log[log]))
            row_count += len(rows_by_log[log])
        except SoccerError as error:
            errors.append(f"Skipped: {error}")
            # One corrupt log must not abort the extraction of a tournament's directory.
            if log in paths or len(errors) == len(log_paths):
                raise
        if row_count > limits.MAX_SHOTS:
            raise SoccerError(f"{row_count:,} shots exceed the limit of {limits.MAX_SHOTS:,}.")
    originals = _find_duplicates(rows_by_log)
    unique_logs = [log for log in rows_by_log if log not in originals]
    rows = [(_sanitize_name(str(log)), *row) for log in unique_logs for row in rows_by_log[log]]
    table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="shot"), list(COLUMNS))
    notes = [note for log in unique_logs for note in notes_by_log[log]]
    notes += [f"Skipped: {log} duplicates {original}." for log, original in originals.items()]
    source = str(paths[0]) if len(paths) == 1 else "The set of logs"
    table.attrs = {"file": source, "logs": len(unique_logs), "notes": (*notes, *errors)}
    return table


def _normalize_paths(logs: Any) -> list[Path]:
    try:
        paths = [Path(log) for log in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    except TypeError:
        raise SoccerError(f"logs must be a path or a list of paths, not {logs!r:.60}.") from None
    if not paths:
        raise SoccerError("logs is empty; expected at least one log (.rcg) or directory of logs.")
    return paths


def _find_duplicates(rows_by_log: dict[Path, list[Row]]) -> dict[Path, Path]:
    """Map each log whose rows equal another log's rows, or a prefix of them, to that other log.

    Unlike a file digest, this also matches truncated copies and copies with other line endings.
    """
    originals = {}
    logs_by_first_row: dict[tuple[Row, ...], list[Path]] = defaultdict(list)
    for log, rows in sorted(rows_by_log.items(), key=lambda item: -len(item[1])):
        candidates = logs_by_first_row[tuple(rows[:1])]
        matches = (other for other in candidates if rows_by_log[other][: len(rows)] == rows)
        if original := next(matches, None):
            originals[log] = original
        elif rows:  # Logs without shots do not duplicate each other.
            candidates.append(log)
    return originals


def _sanitize_name(name: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode."""
    return name.encode(errors="replace").decode()


def _extract_rows(log: Path, match: MatchState, notes: list[str]) -> Iterator[Row]:
    """Yield a row for each usable shot in `log`, and append the warnings to `notes`."""
    warning_counts: Counter[str] = Counter()
    for shot in filter(Flight.is_shot, _track_flights(read_frames(log, match, notes))):
        if shot.outcome == UNFINISHED:
            warning_counts["excluded, because play or the log stopped before they ended"] += 1
        elif not shot.keeper:
            warning_counts["excluded, because the defenders had no goalie in their half"] += 1
        else:
            if not shot.start.players[shot.keeper].flags & GOALIE:
                warning_counts["at a keeper that was not declared a goalie, so cannot catch"] += 1
            yield _build_row(shot, shot.keeper)
    notes += [f"{log}: shots {warning}: {count:,}." for warning, count in warning_counts.items()]


def _build_row(shot: Flight, keeper_id: PlayerId) -> Row:
    start, match, keeper = shot.start, shot.start.match, shot.start.players[keeper_id]
    # The keeper's last step comes from its velocity, because a trainer or the referee may have
    # moved it. After a collision, which reverses the velocity, it comes from the positions.
    keeper_step = keeper.velocity / match.decay_by_type.get(keeper.type, match.player_decay)
    if keeper.flags & (HIT_BALL | HIT_PLAYER):
        keeper_step = keeper.position - shot.previous.players.get(keeper_id, keeper).position
    velocity = keeper_step * CYCLES_PER_SECOND
    # The server's y coordinates and angles are mirrored against the model's.
    values = [start.ball.real, -start.ball.imag, keeper.position.real, -keeper.position.imag]
    values += [-keeper.heading, velocity.real, -velocity.imag]
    values += [abs(shot.step) * CYCLES_PER_SECOND, -math.degrees(cmath.phase(shot.step))]
    values = [round(value, 4) + 0.0 for value in values]  # Adding 0.0 turns -0.0 into 0.0.
    teams = [_sanitize_name(match.team_names.get(side, "")) for side, _ in (shot.kicker, keeper_id)]
    identity = start.cycle, teams[0], shot.kicker[1], teams[1]
    return *identity, *values, shot.outcome, int(shot.is_touched), match.goal_width, match.mode


@dataclass
class Flight:
    """The ball's motion from a forward kick to its outcome.

    Attributes:
        previous: The frame before `start`.
        start: The last frame before the kick.
        step: The ball's first step.
        is_touched: Whether a player other than the kicker and the keeper touched the ball.
        is_released: Whether the ball has been over MAX_DRIBBLE_DISTANCE from the kicker.
        block_outcome: Set at the first contact with a defender: "save" if the ball was on
            target, and otherwise "miss".
        outcome: Stays UNFINISHED if play or the log stops during the flight.
    """

    previous: Frame
    start: Frame
    kicker: PlayerId
    keeper: PlayerId | None
    goal_sign: int
    step: complex
    is_touched: bool
    is_released: bool = False
    block_outcome: str = ""
    outcome: str = UNFINISHED

    def is_shot(self) -> bool:
        """Return whether the kick scored untouched, or was aimed at the goal and could reach it."""
        if self.outcome == "goal" and not self.is_touched:
            return True
        match, ball, speed = self.start.match, self.start.ball, abs(self.step)
        is_weak_shot = self.is_released and self.outcome == "save" and not self.is_touched
        if self.outcome == POSSESSION_KEPT or not (speed >= MAX_DRIBBLE_SPEED or is_weak_shot):
            return False
        crossing = _intersect_goal_line(ball, self.step, self.goal_sign)
        post_offset = abs(crossing.imag) - match.goal_width / 2
        # The distance is perpendicular to the path: at an acute angle, much less than the offset.
        is_near_goal = post_offset * abs(self.step.real) <= MAX_POST_DISTANCE * speed
        return is_near_goal and abs(crossing - ball) * (1 - match.ball_decay) <= speed

    def track_step(self, before: Frame, after: Frame, kickers: list[PlayerId]) -> bool:
        """Update the flight with one step, and return whether it has ended."""
        sign, mode, velocity = self.goal_sign, after.match.mode, after.ball_velocity
        if any(side == self.kicker[0] for side, _ in kickers):
            return self._set_outcome(POSSESSION_KEPT)
        if kicker := before.players.get(self.kicker):
            self.is_released |= abs(before.ball - kicker.position) > MAX_DRIBBLE_DISTANCE
        contacts = {*kickers, *_find_colliders(after), *_find_catchers(before, after)}
        self.is_touched |= bool(contacts - {self.kicker, self.keeper})
        if not self.block_outcome and any(side != self.kicker[0] for side, _ in contacts):
            step = self.step if before is self.start else before.ball_velocity
            self.block_outcome = "save" if _is_on_target(before, step, sign) else "miss"
        if _is_goal(before, after, sign):
            self.outcome = "goal"
            return True
        if mode.startswith("penalty_score"):  # A keeper's foul: an illegal catch is not a save.
            return True
        # The referee also sets `penalty_miss` at the time limit and for the kicker's foul.
        is_out = abs(after.ball.real) > GOAL_LINE_X or abs(after.ball.imag) > TOUCH_LINE_Y
        is_restart = mode.startswith(("goal_kick", "corner_kick", "kick_in"))
        if is_restart or (mode.startswith("penalty_miss") and is_out):
            return self._set_outcome("miss")
        is_in_play = mode.startswith(("play_on", "penalty_taken"))
        if not is_in_play or _is_repositioned(before, after) or not velocity:
            return self._set_outcome(UNFINISHED)  # A catch, a stoppage, or a trainer's reset.
        is_wide = after.ball.real * sign > GOAL_LINE_X + BALL_RADIUS
        if is_wide or velocity.real * sign <= 0 or abs(velocity) < MAX_REST_SPEED:
            has_hit_kicker = self.kicker in _find_colliders(after)
            return self._set_outcome(POSSESSION_KEPT if has_hit_kicker else "miss")
        return False

    def _set_outcome(self, unblocked_outcome: str) -> bool:
        """End the flight, giving precedence to `block_outcome`, and return True."""
        self.outcome = self.block_outcome or unblocked_outcome
        return True


def _track_flights(frames: Iterable[Frame]) -> Iterator[Flight]:
    """Yield the flight of each forward kick in `frames`."""
    flight, previous = None, None
    for before, after in pairwise(frames):
        kickers = list(_find_kickers(before, after))
        if flight and flight.track_step(before, after, kickers):
            yield flight
            flight = None
        if not flight:
            flight = _detect_forward_kick(previous or before, before, after, kickers)
            if flight and flight.track_step(before, after, []):
                yield flight
                flight = None
        previous = before
    if flight:
        yield flight


def _detect_forward_kick(
    previous: Frame, before: Frame, after: Frame, kickers: list[PlayerId]
) -> Flight | None:
    """Return a new flight if one of `kickers` sent the ball toward the opponents' goal line."""
    mode = before.match.mode
    if mode.startswith("indirect_free_kick"):  # An indirect free kick cannot score.
        return None
    for kicker in kickers:
        goal_sign = 1 if kicker[0] == "l" else -1
        if mode.startswith(("penalty_ready", "penalty_taken")):  # A shoot-out uses only one goal.
            goal_sign = 1 if before.ball.real > 0 else -1
            if not mode.endswith(kicker[0]):
                continue
        step = _compute_first_step(before, after, kicker, goal_sign)
        if step.real * goal_sign > 0 and before.ball.real * goal_sign < GOAL_LINE_X:
            keeper = _find_keeper(before, kicker[0], goal_sign)
            # With simultaneous kicks, the ball's motion is not due to `kicker` alone.
            return Flight(previous, before, kicker, keeper, goal_sign, step, len(kickers) > 1)
    return None


def _compute_first_step(before: Frame, after: Frame, kicker: PlayerId, goal_sign: int) -> complex:
    """Return the ball's displacement in the cycle of the kick, or 0 if it is undetermined."""
    step, undecayed = after.ball - before.ball, after.ball_velocity / after.match.ball_decay
    if _is_repositioned(before, after):
        return 0j
    if _is_goal(before, after, goal_sign):  # The referee has set the velocity to zero.
        return step
    if colliders := _find_colliders(after):
        return 0j if kicker in colliders else undecayed / COLLISION_FACTOR
    return step if abs(step - undecayed) < 0.05 else 0j


def _find_keeper(frame: Frame, attacking_side: str, goal_sign: int) -> PlayerId | None:
    """Return the defenders' keeper if it is in its own half, which identifies the goal in a row."""
    defenders = {
        player_id: player.position
        for player_id, player in frame.players.items()
        if player_id[0] != attacking_side and player.has_flag(ON_PITCH, unless=SENT_OFF)
    }
    keepers = [player_id for player_id in defenders if frame.players[player_id].flags & GOALIE]
    if not keepers:  # Beginners' teams often do not declare their keeper as a goalie.
        for player_id, point in defenders.items():
            is_near_line = point.real * goal_sign >= GOAL_LINE_X - AREA_DEPTH
            is_in_area = is_near_line and abs(point.imag) <= AREA_HALF_WIDTH
            if is_in_area and (player_id[1] == 1 or len(defenders) == 1):
                return player_id
    return next((keeper for keeper in keepers if defenders[keeper].real * goal_sign > 0), None)


def _find_kickers(before: Frame, after: Frame) -> Iterator[PlayerId]:
    """Yield the players that kicked or tackled in this step. TACKLE stays set for ten cycles."""
    for player_id, player in after.players.items():
        if player.flags & (KICK | TACKLE):  # Few players act in any one step.
            was_tackling = before.players.get(player_id, player).flags & TACKLE
            is_new_tackle = player.has_flag(TACKLE, unless=TACKLE_FAULT) and not was_tackling
            if is_new_tackle or player.has_flag(KICK, unless=KICK_FAULT):
                yield player_id


def _find_colliders(frame: Frame) -> list[PlayerId]:
    """Return the players that collided with the ball."""
    return [player_id for player_id, player in frame.players.items() if player.flags & HIT_BALL]


def _find_catchers(before: Frame, after: Frame) -> Iterator[PlayerId]:
    """Yield the players that caught the ball, or deflected it with a failed catch."""
    deviation = abs(after.ball - before.ball - before.ball_velocity)
    is_deflected = deviation > 0.2 * abs(before.ball_velocity)
    for player_id, player in after.players.items():
        if player.flags & CATCH:
            is_punch = is_deflected and abs(player.position - before.ball) < 2
            if is_punch or not player.flags & CATCH_FAULT:
                yield player_id


def _is_goal(before: Frame, after: Frame, goal_sign: int) -> bool:
    """Detect a goal by play mode, or by the ball's path because a trainer may disable the referee.

    The mode `penalty_score` is not sufficient: the referee also sets it for a keeper's foul.
    """
    if after.match.mode == ("goal_l" if goal_sign > 0 else "goal_r"):
        return True
    if not before.ball.real * goal_sign <= GOAL_LINE_X + BALL_RADIUS < after.ball.real * goal_sign:
        return False
    step = after.ball - before.ball
    return not _is_repositioned(before, after) and _is_on_target(before, step, goal_sign)


def _is_on_target(frame: Frame, step: complex, goal_sign: int) -> bool:
    """Return whether the ray from the ball in the direction of `step` enters the goal."""
    max_y = frame.match.goal_width / 2 + POST_RADIUS
    is_forward = step.real * goal_sign > 0
    return is_forward and abs(_intersect_goal_line(frame.ball, step, goal_sign).imag) <= max_y


def _intersect_goal_line(ball: complex, step: complex, goal_sign: int) -> complex:
    return ball + step * (goal_sign * GOAL_LINE_X - ball.real) / step.real


def _is_repositioned(before: Frame, after: Frame) -> bool:
    """Return whether the ball moved further than any kick can move it in one step."""
    return not abs(after.ball - before.ball) < 1.5 * after.match.ball_speed_max
