"""Find game logs of rcssserver, detect their format, and stream their frames.

Points are complex numbers in the server's coordinates, whose y axis is mirrored against the
model's. Velocities are in metres per cycle, and have already decayed since the last step.
"""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

from soccer import limits
from soccer.errors import SoccerError

CHUNK_BYTES = 2**16
LOG_NAME = re.compile(r"\.rcg(\.json)?(\.gz)?$", re.IGNORECASE)

# JSON logs hold one array of records. Server 17 writes ULG6 above it, and server 18 writes JSON.
JSON_HEADER = re.compile(r'(ULG6|JSON)?\s*\[\s*(?=\{\s*"(version|type|timestamp|server_param)")')
JSON_SEPARATOR = re.compile(r"[\s,\[\]]*")

# Text logs hold one record per line. Versions 4 to 6 differ only after the fields matched here.
TEXT_HEADER = re.compile(r"ULG[456]\s")
SHOW_FIELDS = re.compile(r"^\(show (\d+) .*?\(\(b\) (\S+) (\S+) (\S+) ([^\s)]+)")
PLAYER_FIELDS = re.compile(r"\(\(([lr]) (\d+)\) (-?\d+) (\w+) (\S+) (\S+) (\S+) (\S+) ([^\s)]+)")
TEAM_FIELDS = re.compile(r'^\(team \d+ ("[^"]*"|\S+) ("[^"]*"|\S+) ')
MODE_FIELDS = re.compile(r"^\(playmode \d+ (\w*)\)")
PARAMETER_FIELDS = re.compile(r"\((\w+) ([^()]*)\)")

type PlayerId = tuple[str, int]  # The side, "l" or "r", and the uniform number.


class CorruptLogError(ValueError):
    """A record cannot be parsed. A log that is only truncated raises `EOFError` instead."""


class PlayerState(NamedTuple):
    """One player in one frame. `flags` shows its actions, and `heading` is in degrees."""

    type: int
    flags: int
    position: complex
    velocity: complex
    heading: float

    def has_flag(self, flag: int, unless: int) -> bool:
        """Return whether `flag` is set while all the bits of `unless` are clear."""
        return self.flags & (flag | unless) == flag


@dataclass(frozen=True)
class MatchState:
    """The values that stay in effect until a later record changes them."""

    goal_width: float
    ball_decay: float = 0.94
    ball_speed_max: float = 3.0
    player_decay: float = 0.4
    decay_by_type: Mapping[int, float] = field(default_factory=dict)
    team_names: Mapping[str, str] = field(default_factory=dict)
    mode: str = "play_on"

    def apply_record(self, record_type: str, body: Any) -> MatchState:
        """Return the state after a record whose `body` has the layout of a JSON log."""
        if record_type == "playmode":
            return replace(self, mode=str(body["mode"]))
        if record_type == "team":
            left, right = (team["name"] for team in body.get("teams") or (body["l"], body["r"]))
            return replace(self, team_names={"l": str(left or ""), "r": str(right or "")})
        if record_type == "player_type":
            decay = float(body.get("player_decay", 0)) or self.player_decay
            return replace(self, decay_by_type={**self.decay_by_type, int(body["id"]): decay})
        if record_type != "server_param":
            return self
        keys = ("goal_width", "ball_decay", "ball_speed_max", "player_decay")
        values: dict[str, Any] = {key: float(body[key]) for key in keys if key in body}
        if not all(0 < value < 1e6 for value in values.values()):
            raise ValueError(f"server_param values must be between 0 and 1e6, not {values}.")
        return replace(self, **values)


class Frame(NamedTuple):
    """The state of the ball, the players and the match after one simulation step."""

    cycle: int
    ball: complex
    ball_velocity: complex
    players: dict[PlayerId, PlayerState]
    match: MatchState


def is_log(path: Path) -> bool:
    """Return whether `path` is a log or a directory of logs, as opposed to a table."""
    with suppress(OSError, EOFError, zlib.error):
        if LOG_NAME.search(path.name) or path.is_dir():
            return True
        if path.is_file():  # Reading from a pipe would consume its first chunk.
            with closing(_read_chunks(path)) as chunks:
                header = next(chunks, "")
            return bool(JSON_HEADER.match(header) or re.match(r"ULG[\d\x02\x03]", header))
    return False


def find_logs(path: Path) -> list[Path]:
    """Return the logs below the directory `path`, or `[path]` if it is not a directory."""
    if not path.is_dir():
        return [path]
    # Hidden files are skipped, because macOS writes one beside each copied file.
    logs = [file for file in path.rglob("[!.]*") if LOG_NAME.search(file.name) and file.is_file()]
    if not logs:
        raise SoccerError(f"Directory {path} contains no .rcg or .rcg.gz file.")
    return sorted(logs)


def read_frames(path: Path, match: MatchState, notes: list[str]) -> Iterator[Frame]:
    """Yield the complete frames of a log, and append a warning to `notes` if it is truncated."""
    frame = None
    try:
        for frame in accumulate(_parse_log(path, match), _restore_velocities):
            yield frame
    except EOFError:
        if frame:
            notes.append(f"{path} is truncated, and was read up to cycle {frame.cycle:,}.")
    except (CorruptLogError, gzip.BadGzipFile, zlib.error) as error:
        raise SoccerError(f"{path} is corrupt: {error}.") from None
    except OSError as error:
        raise SoccerError(f"Cannot read {path}: {error.strerror}.") from None
    if not frame:
        raise SoccerError(f"{path} ends before its first cycle; expected at least one show record.")


def _parse_log(path: Path, match: MatchState) -> Iterator[Frame]:
    """Return the frames from the parser that the header of the log selects."""
    _require_size(path, path.stat().st_size)  # The decompressed size is checked while reading.
    chunks = _read_chunks(path)
    header = next(chunks, "")
    if json_header := JSON_HEADER.match(header):
        return _parse_json_log(chain([header[json_header.end() :]], chunks), match)
    if TEXT_HEADER.match(header):
        return _parse_text_log(chain([header], chunks), match)
    description = _describe_unsupported_file(path, header)
    raise SoccerError(f"{path} is {description}. Expected a log of version 4 to 6, or in JSON.")


def _read_chunks(path: Path) -> Generator[str]:
    """Yield the decompressed and decoded text of the file at `path`."""
    decode, byte_count = codecs.getincrementaldecoder("utf-8-sig")("replace").decode, 0
    with path.open("rb") as file:
        # Gzip is detected by content, because browsers decompress a download and keep its name.
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        while chunk := stream.read1(CHUNK_BYTES):  # `read` loses the data before a truncation.
            byte_count += len(chunk)
            _require_size(path, byte_count)
            yield decode(chunk)


def _require_size(path: Path, byte_count: int) -> None:
    if byte_count > (limit := limits.MAX_LOG_BYTES):
        raise SoccerError(f"{path} exceeds the limit of {limit // 10**6:,} MB, decompressed.")


def _describe_unsupported_file(path: Path, header: str) -> str:
    """Return the probable type of a file that starts with `header`, and how to convert it."""
    # Version 1 has no header, and starts with the two bytes of a record type.
    if version := re.match("ULG([\x02\x03123])|\x00[\x01\x02\x03]", header):
        advice = "Convert it with librcsc's `rcgverconv OLD.rcg -v 5 -o NEW.rcg`"
        return f"a binary log of version {ord(version[1] or '1') % 16}. {advice}"
    if version := re.match(r"ULG(\d+)\s", header):
        return f"a log of version {version[1]}"
    if not header.strip():
        return "empty"
    if ".rcl" in path.name.lower():
        return "a command log, which has no positions. Pass the .rcg file of the same match"
    if header.startswith(("PK", "BZh", "7z", "Rar!", "\ufffd7zXZ")) or header[257:262] == "ustar":
        return "an archive, or compressed in a format other than gzip. Extract it first"
    return "not a game log (.rcg) of rcssserver, which starts with ULG4, ULG5, ULG6 or JSON"


def _parse_text_log(chunks: Iterable[str], match: MatchState) -> Iterator[Frame]:
    lines = enumerate(_split_lines(chunks), 1)
    for line_number, line in lines:
        try:
            if line.startswith("(show "):
                yield _parse_text_frame(line, match)
            else:
                match = match.apply_record(*_parse_text_record(line))
        except (ValueError, KeyError) as error:
            if any(later_line for _, later_line in lines):
                cause = _describe_cause(error)
                raise CorruptLogError(f"line {line_number} is invalid: {cause}") from None
            raise EOFError from None


def _describe_cause(error: Exception) -> str:
    """Return the missing field or the message of a parsing `error`."""
    return f"missing field {error}" if isinstance(error, KeyError) else str(error).rstrip(".")


def _split_lines(chunks: Iterable[str]) -> Iterator[str]:
    buffer = ""
    for chunk in chunks:
        *lines, buffer = (buffer + chunk).split("\n")
        yield from map(str.strip, lines)
        if len(buffer) > (limit := limits.MAX_LOG_RECORD_LENGTH):
            raise CorruptLogError(f"a line exceeds the limit of {limit:,} characters")
    yield buffer.strip()


def _parse_text_frame(line: str, match: MatchState) -> Frame:
    [(cycle, *ball_fields)] = SHOW_FIELDS.findall(line)
    player_fields = PLAYER_FIELDS.findall(line)
    if line.count("(") != line.count(")") or len(player_fields) != line.count("((") - 1:
        raise ValueError(f"the show record of cycle {cycle} is incomplete")
    players = {}
    for side, number, type_id, flags, x, y, vx, vy, heading in player_fields:
        position, velocity = complex(float(x), float(y)), complex(float(vx), float(vy))
        player = PlayerState(int(type_id), int(flags, 16), position, velocity, float(heading))
        players[side, int(number)] = player
    x, y, vx, vy = map(float, ball_fields)
    return Frame(int(cycle), complex(x, y), complex(vx, vy), players, match)


def _parse_text_record(line: str) -> tuple[str, dict[str, Any]]:
    """Return the type of the record in `line`, and its body in the layout of a JSON log."""
    record_type = line.partition(" ")[0].removeprefix("(")
    if record_type == "playmode":
        [mode] = MODE_FIELDS.findall(line)
        return record_type, {"mode": mode}
    if record_type == "team":
        [names] = TEAM_FIELDS.findall(line)
        teams = [{"name": re.sub(r'^null$|^"(.*)"$', r"\1", name)} for name in names]
        return record_type, {"teams": teams}
    return record_type, dict(PARAMETER_FIELDS.findall(line))


def _parse_json_log(chunks: Iterable[str], match: MatchState) -> Iterator[Frame]:
    for record_number, record in enumerate(_decode_json_records(chunks), 1):
        try:
            if "type" in record:  # The layout of servers 17 and 18.
                record_type, body = record["type"], record | record.get("params", {})
            else:
                record_type, body = next(iter(record.items()), ("", None))
            if record_type == "show":
                yield _parse_json_frame(body, match)
            else:
                match = match.apply_record(record_type, body)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            cause = _describe_cause(error)
            raise CorruptLogError(f"record {record_number} is invalid: {cause}") from None


def _decode_json_records(chunks: Iterable[str]) -> Iterator[Any]:
    """Yield the records one by one, because their array is large and may be unterminated."""
    decode, buffer, record_count = json.JSONDecoder(strict=False).raw_decode, "", 0
    for chunk in chunks:
        buffer, offset = buffer + chunk, 0
        with suppress(ValueError, RecursionError):  # The next chunk may complete the record.
            while separator := JSON_SEPARATOR.match(buffer, offset):
                offset = separator.end()
                record, offset = decode(buffer, offset)
                record_count += 1
                yield record
        buffer = buffer[offset:]
        if len(buffer) > limits.MAX_LOG_RECORD_LENGTH or '\n{"' in buffer:
            raise CorruptLogError(f"record {record_count + 1} is not valid JSON")
    if buffer:
        raise EOFError


def _parse_json_frame(body: dict[str, Any], match: MatchState) -> Frame:
    players = {}
    for entry in body["players"]:
        type_id, flags, heading = int(entry["type"]), int(entry["state"]), float(entry["body"])
        player = PlayerState(type_id, flags, *_get_motion(entry), heading)
        players[entry["side"], int(entry["unum"])] = player
    return Frame(int(body["time"]), *_get_motion(body["ball"]), players, match)


def _get_motion(entry: dict[str, Any]) -> tuple[complex, complex]:
    return complex(entry["x"], entry["y"]), complex(entry["vx"], entry["vy"])


def _restore_velocities(previous: Frame, frame: Frame) -> Frame:
    """Return `frame` with the velocities that a log converted from versions 1 to 3 lacks."""
    step, velocity, match = frame.ball - previous.ball, frame.ball_velocity, frame.match
    # Versions 1 and 2 have neither velocities nor player types: rcgverconv writes type -1.
    if all(player.type < 0 for player in frame.players.values()):
        players = {}
        for player_id, player in frame.players.items():
            player_step = player.position - previous.players.get(player_id, player).position
            players[player_id] = player._replace(velocity=player_step * match.player_decay)
        return frame._replace(ball_velocity=step * match.ball_decay, players=players)
    # When converting version 3, rcgverconv writes the ball's vx in the field for vy.
    if velocity.real == velocity.imag and step.real:
        return frame._replace(ball_velocity=step * velocity.real / step.real)
    return frame
