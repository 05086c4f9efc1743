"""A directory of results in which no file that the user wrote or edited is ever replaced.

Its checksum index is a hidden file with a checksum and a path on each line. A line is appended
before its file is written, and earlier lines stay valid, so the index survives a kill at any time.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from soccer.errors import SoccerError, print_message
from soccer.files import write_file

INDEX_FILE = ".soccer-written"
NOT_OWNED = "was edited, or was not written by soccer"


def compute_checksum(content: bytes) -> str:
    """Return a checksum of `content` that ignores line endings, which git and editors change."""
    return hashlib.sha256(content.replace(b"\r", b"")).hexdigest()[:16]


def has_content(path: Path, content: bytes) -> bool:
    """Return whether `path` is a file with the same checksum as `content`."""
    return path.is_file() and compute_checksum(path.read_bytes()) == compute_checksum(content)


class OutputDirectory:
    """A writer of files below `path` that replaces only its own unedited output.

    Writing over another file raises `SoccerError` or, if `diverts` is true, goes to NAME.new.EXT.
    Used as a context manager, it reports the diverted files on exit.
    """

    def __init__(self, path: Path, diverts: bool = False) -> None:
        self.path, self._diverts = path, diverts
        self._diverted: dict[Path, Path] = {}
        self._lines: set[str] = set()
        with suppress(OSError):
            self._lines = {*(path / INDEX_FILE).read_text("utf-8", "surrogateescape").split("\n")}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._diverted:
            *others, (retained, new) = self._diverted.items()
            suffix = f" Likewise for {len(others)} more: see the files *.new.*." * bool(others)
            print_message(f"{retained} {NOT_OWNED}, so it is preserved. Wrote {new}.{suffix}")

    def write_file(self, target: Path, content: str | bytes) -> Path:
        """Write `content` atomically to `target`, and return the path that it was written to."""
        path, content = target, content.encode() if isinstance(content, str) else content
        while not self.is_replaceable(path) and not has_content(path, content):
            if not self._diverts:
                self.require_replaceable(path)
            path = self._diverted[target] = path.with_suffix(f".new{path.suffix}")
        with suppress(OSError):  # `write_file` reports a directory that cannot be written.
            self.register_file(path, compute_checksum(content))
        write_file(path, content)
        return path

    def register_file(self, path: Path, checksum: str) -> None:
        """Record that the file at `path` may be replaced while it has this `checksum`."""
        if (line := self._format_line(path, checksum)) not in self._lines:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / INDEX_FILE).open("a", -1, "utf-8", "surrogateescape") as file:
                file.write(f"\n{line}")  # The newline is first, in case a kill truncated a line.
            self._lines.add(line)

    def list_files(self) -> dict[str, Path]:
        """Return the indexed files that still exist, by their line in the index."""
        names = {line: Path(line.partition(" ")[2]) for line in sorted(self._lines)}
        # The index may come from another user, so paths outside the directory are ignored.
        lines = (line for line, name in names.items() if not name.anchor and ".." not in name.parts)
        paths = {line: self.path / names[line] for line in lines}
        return {line: path for line, path in paths.items() if path.is_file()}

    def is_replaceable(self, path: Path) -> bool:
        """Return whether `path` is missing, empty (after a power failure), or unedited output."""
        is_empty = not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)
        return is_empty or self._is_owned(path)

    def require_replaceable(self, *paths: Path) -> None:
        """Raise `SoccerError` unless each of `paths` may be replaced."""
        for path in paths:
            if not self.is_replaceable(path):
                raise SoccerError(f"{path} {NOT_OWNED}. Move or delete it, or change --out.")

    def remove_files(self, *paths: Path) -> None:
        """Delete those of `paths` that are unedited output."""
        for path in paths:
            with suppress(OSError):
                if self._is_owned(path):
                    path.unlink()

    def _is_owned(self, path: Path) -> bool:
        line = path.is_file() and self._format_line(path, compute_checksum(path.read_bytes()))
        return line in self._lines

    def _format_line(self, path: Path, checksum: str) -> str:
        return f"{checksum} {Path(os.path.relpath(path, self.path)).as_posix()}"
