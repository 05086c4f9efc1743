"""Copies of users' code on disk, and the digests of the data files that this code reads.

Each copy is in a directory whose name ends with its digest. The entry file is the one to run.
"""

import hashlib
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from soccer.errors import SoccerError
from soccer.files import Writer, write_file
from soccer.user_code import loader
from soccer.user_code.loader import ORIGIN_FILE, Files, format_path, is_user_file
from soccer.user_code.runtime import PYTHON_LOCK, run_user_code

_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd", ".nbc", ".nbi")
_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/lib", "/proc", "/sys", "/usr", "/System", "C:/Windows")
# The root directories of the copies that have run. Files in them are not external data files.
roots_in_use: set[Path] = set()
_LOCATION_COMMENT = re.compile(rb"^# From .+, line \d+\.$", re.MULTILINE)
_DIGEST_SUFFIX = re.compile(r"_[\da-f]{12}$")


def record_data_file(digests: dict[str, str], path: Path, script: Path | None, name: str) -> None:
    """Add the resolved `path` to `digests` if it is a data file, or verify its recorded digest.

    The function `name` opened it, and is defined in the file `script`.
    """
    if _is_data_file(path, script.parent if script else Path.cwd()):
        digest = digests.setdefault(key := format_path(path), compute_file_digest(path) or "")
        verify_data_files({key: digest}, name)


def _is_data_file(path: Path, code_directory: Path) -> bool:
    """Return whether a resolved `path` is the user's data, and not a library's file or cache."""
    if path.suffix in _CODE_SUFFIXES or not path.is_file() or not is_user_file(str(path)):
        return False
    if any(path.is_relative_to(root) for root in (Path.cwd(), code_directory) if root.parts[2:]):
        return True
    is_hidden = any(part.startswith(".") for part in path.parent.parts)
    return not is_hidden and not any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))


def compute_file_digest(path: Path) -> str | None:
    """Return the SHA-256 of a file, or None if there is no such file."""
    if not path.is_file():
        return None
    status = path.stat()
    return _hash_file(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def find_changed_file(digests: Mapping[str, str]) -> str | None:
    """Return the first path in `digests` whose file is missing or has other contents."""
    changed_paths = (path for path in digests if compute_file_digest(Path(path)) != digests[path])
    return next(changed_paths, None)


def verify_data_files(digests: Mapping[str, str], function_name: str) -> None:
    """Raise `SoccerError` if a recorded file is missing or has changed."""
    if path := find_changed_file(digests):
        status = "has changed" if Path(path).exists() else "is missing"
        raise SoccerError(
            f"{function_name} read the data file {path}, which {status}. Restore it, or rerun "
            "the original code for a new result. Files listed in DATA_FILES are copied instead."
        )


@lru_cache(256)
def _hash_file(path: Path, *_status: int) -> str:
    """Return the SHA-256 of the file at `path`. `_status` only serves as part of the cache key."""
    with run_user_code(None, 0, path.open, ["rb"]) as file:  # source=None avoids recording.
        return hashlib.file_digest(file, "sha256").hexdigest()


def serialize_files(files: Files) -> bytes:
    """Return the canonical bytes of `files`, without CRLF line endings and location comments."""
    entries = (
        b"%s\0%s\0" % (name.encode(), _normalize_content(name, files)) for name in sorted(files)
    )
    return b"".join(entries)


def compute_digest(files: Files) -> str:
    """Return the 12 hexadecimal digits that identify the copy `files`."""
    return hashlib.sha256(serialize_files(files)).hexdigest()[:12]


def normalize_files(files: Files) -> Files:
    """Return the normalized contents of `files`, by path relative to the entry's directory."""
    directory = "/" + posixpath.dirname(next(iter(files)))
    return {
        posixpath.relpath(f"/{name}", directory): _normalize_content(name, files) for name in files
    }


def get_root(entry_path: Path, files: Files) -> Path:
    """Return the directory that the names in `files` are relative to, given their `entry_path`."""
    return entry_path.parents[len(PurePosixPath(next(iter(files))).parts) - 1]


def get_record_path(root: Path) -> Path:
    """Return the path at which a result records the data files of the copy in `root`."""
    return root.with_name(f"{root.name}.json")


def _is_original(entry_path: Path, files: Files) -> bool:
    """Return whether `entry_path` is the user's original, unchanged since `files` were read."""
    root = get_root(entry_path, files)
    code = {name: files[name] for name in files if posixpath.basename(name) != ORIGIN_FILE}
    return not _DIGEST_SUFFIX.search(root.name) and _has_contents(root, code)


def find_copy(entry_path: Path) -> Files | None:
    """Return all files of the unedited copy that `entry_path` is in, or None if it is in none."""
    for root in (parent for parent in entry_path.parents if _DIGEST_SUFFIX.search(parent.name)):
        paths = [path for path in root.rglob("*") if path.is_file() and _is_copied_file(path)]
        files = {p.relative_to(root).as_posix(): p.read_bytes() for p in (entry_path, *paths)}
        return files if root.name.endswith(compute_digest(files)) else None
    return None


def locate_code(path: Path | None, files: Files, data_files: Iterable[str]) -> tuple[Path, Any]:
    """Return the entry path of `files` and, if they include data, the working directory for it.

    The entry path is `path` if that still has the same code and can locate its `data_files`.
    Otherwise it is in a temporary copy.
    """
    if path and _is_original(path, files):
        return path, None
    entry = PurePosixPath(next(iter(files)))
    origin = files.get(str(entry.with_name(ORIGIN_FILE)), b"").decode()
    if path and find_copy(path) == files and not (origin and data_files):
        roots_in_use.add(root := get_root(path, files))
    else:
        root = _unpack_copy(files, Path(origin or entry.parent, entry.name), data_files)
        loader.original_directories[root] = get_root(path, files) if path else Path(origin)
    has_data = any(not name.endswith((".py", ".pickle", ORIGIN_FILE)) for name in files)
    return root / entry, root if has_data else None


def _unpack_copy(files: Files, original_path: Path, data_files: Iterable[str]) -> Path:
    """Write code and data to a temporary directory, in their original layout. Return its root."""
    with PYTHON_LOCK:
        base = Path(_create_temporary_directory(compute_digest(files)).name).resolve()
        roots_in_use.add(base)
        root = get_root(base.joinpath(*original_path.resolve().parts[1:]), files)
        write_copy(files, root := root if root.is_relative_to(base) else base, write_file)
        for path in map(Path, data_files):
            target = base.joinpath(*path.resolve().parts[1:])
            if compute_file_digest(target) != compute_file_digest(path):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
        return root


@cache
def _create_temporary_directory(digest: str) -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def write_copy(files: Files, root: Path, writer: Writer) -> None:
    """Write the missing `files` to `root`. Raise `SoccerError` if an existing one differs."""
    for name, content in files.items():
        if not (root / name).exists():
            writer(root / name, content)
    if not _has_contents(root, files):
        raise SoccerError(f"The copy in {root} has been edited. Move it, then run again.")


def read_copy(root: Path, names: list[str]) -> Files:
    """Return the named files of the copy in `root`, without running them."""
    if not root.name.endswith(digest := compute_digest(files := _read_files(root, names))):
        raise SoccerError(f"{root} has been edited: its digest {digest} does not match its name.")
    return files


def _is_copied_file(path: Path) -> bool:
    return "__pycache__" not in path.parts and path.name not in (".DS_Store", "Thumbs.db")


def _normalize_content(name: str, files: Files) -> bytes:
    if not name.endswith(".py"):
        return files[name]
    return _LOCATION_COMMENT.sub(b"", files[name].replace(b"\r\n", b"\n"))


def _has_contents(root: Path, files: Files) -> bool:
    try:
        return serialize_files(
            {name: (root / name).read_bytes() for name in files}
        ) == serialize_files(files)
    except OSError:
        return False


def _read_files(root: Path, names: list[str]) -> Files:
    if any(PurePosixPath(name).is_absolute() or re.search(r"\.\.[/\\]|:", name) for name in names):
        raise SoccerError(f"`files` must be relative paths inside {root}, not {names}.")
    try:
        return {name: (root / name).read_bytes() for name in names}
    except OSError as error:
        raise SoccerError(f"Cannot read {error.filename}: {error.strerror}.") from None
