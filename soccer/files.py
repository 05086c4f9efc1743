"""Reading users' files with clear errors, and writing files atomically."""

import hashlib
import itertools
import json
import os
import re
import time
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from soccer import limits
from soccer.errors import SoccerError

type PathLike = str | os.PathLike[str]
# `write_file`, or that method of an `OutputDirectory`.
type Writer = Callable[[Path, str | bytes], object]
# The temporary files that remain if a process is killed in `write_file`.
TEMPORARY_FILE_PATTERN = f".partial-{'[0-9a-f]' * 32}*"
RETRY_SECONDS = (0, 0.05, 0.1, 0.25, 0.5, 1)


def read_text(path: PathLike) -> str:
    """Return the text of the file at `path`, decoded by its detected encoding."""
    import chardet  # Slow to import, and the built-in presets do without.

    try:
        with Path(path).open("rb") as file:
            content = file.read(limits.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SoccerError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > limits.MAX_FILE_BYTES:
        raise SoccerError(f"{path} exceeds the size limit of {limits.MAX_FILE_BYTES // 10**6} MB.")
    # One short name is too little text to rank code pages, so GBK is the only candidate when
    # the content has a byte pair in the range of GB 2312's punctuation or common characters.
    has_gbk_pair = re.search(rb"[\xa1\xa3\xb0-\xd7][\xa1-\xfe]", content)
    code_pages = ["gb18030"] if has_gbk_pair else ["cp1252", "shift_jis"]
    utf_variants = ["8", "8-sig", "16", "16-le", "16-be", "32", "32-le", "32-be"]
    # Not charset-normalizer, which takes short UTF-8 files for other encodings.
    detected = chardet.detect(
        content,
        max_bytes=limits.MAX_FILE_BYTES,
        include_encodings=["ascii", *(f"utf-{variant}" for variant in utf_variants), *code_pages],
        no_match_encoding=code_pages[-1],
    )
    suffix = Path(path).suffix.lower()
    if not detected["encoding"] or suffix == ".gz":  # A short one can pass for UTF-16.
        raise SoccerError(f"{path} is {_describe_binary_file(suffix, detected['mime_type'])}.")
    try:
        return content.decode(detected["encoding"])
    except UnicodeDecodeError as error:
        raise SoccerError(
            f"{path} is truncated or has an unsupported encoding: {error}. Save it as UTF-8."
        ) from None


def _describe_binary_file(suffix: str, mime_type: str | None) -> str:
    if re.search(r"\.xls|spreadsheet", f"{suffix} {mime_type}"):
        return "an Excel or other workbook, not text. Save the sheet as CSV"
    if archive := re.search(r"\.gz|[bg]?zip2?|xz|zstd|7z|rar|tar", f"{suffix} {mime_type}"):
        return f"a compressed file or archive ({archive[0]}), not text. Unpack it first"
    return f"not text, but binary data ({mime_type})"


def read_toml(path: PathLike) -> dict[str, Any]:
    """Return the table in the TOML file at `path`."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        homoglyph = re.search("[\xa0\u3000“”‘’＝]", text)  # These look right in an editor.
        hint = f". Is it the character {homoglyph[0]!r}?" if homoglyph else ""
        raise SoccerError(f"{path} is not valid TOML: {error}{hint}") from None


def read_json(path: PathLike) -> dict[str, Any]:
    """Return the object in the JSON file at `path`."""
    text = read_text(path)
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise SoccerError(f"{path} is truncated or corrupt: {error}.") from None


def require_format(path: PathLike, version: object, max_version: int) -> None:
    """Raise `SoccerError` unless the format `version` of `path` is from 1 to `max_version`."""
    if type(version) is not int:
        raise SoccerError(f"{path}: format must be an unquoted integer, not {version!r}.")
    if not 1 <= version <= max_version:
        raise SoccerError(
            f"{path} has format {version!r}, and this version reads up to format {max_version}. "
            "If a newer version wrote it, upgrade soccer-strategy."
        )


def require_writable(path: Path, *inputs: Path) -> None:
    """Raise `SoccerError`, before any work, if `path` cannot be written or is one of `inputs`."""
    try:
        if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
            raise SoccerError(f"{path} is an input, and would be overwritten. Change --out.")
        if path.is_dir():
            raise SoccerError(f"Cannot write {path}: it is a directory, not a file.")
        TemporaryFile(dir=next(parent for parent in path.parents if parent.exists())).close()
    except OSError as error:
        raise SoccerError(f"Cannot write {path}: {error.strerror}. Change --out.") from None


def write_file(path: PathLike, content: str | bytes) -> None:
    """Replace the file at `path` atomically, creating its directory. Text is written as UTF-8."""
    target = Path(path)
    temporary = target.parent / f".partial-{uuid.uuid4().hex}{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
            _rename_with_retries(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SoccerError(f"Cannot write {target}: {error.strerror or error}.") from None


def _rename_with_retries(source: Path, target: Path) -> None:
    """Rename `source` to `target`, retrying because Windows denies renaming an open file."""
    for delay in RETRY_SECONDS:
        time.sleep(delay)
        with suppress(PermissionError):
            source.replace(target)
            return
    raise SoccerError(
        f"Cannot write {target}: permission denied. If another program has it open, close it "
        "there and repeat the command."
    )


@cache
def compute_package_digest() -> str:
    """Return a digest of all of the package's code, ignoring file names and line endings."""
    contents = (path.read_bytes() for path in Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(sorted(contents)).replace(b"\r", b"")).hexdigest()[:12]


def generate_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, and then `path` with the suffixes -2, -3 and so on."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))


def sanitize_file_name(name: str) -> str:
    """Return `name` with only the characters that are valid in a file name on any system."""
    sanitized = re.sub(r"\W+", "-", name).strip("-")[:40] or "unnamed"
    is_windows_device = re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", sanitized.lower())
    return f"{sanitized}-" if is_windows_device else sanitized
