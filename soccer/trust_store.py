"""The store of code that this user has saved, named or approved. Only that code may run."""

import glob
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from soccer.errors import SoccerError

_granted: set[str] = set()  # In case the user's data directory cannot be written.
_approvals: list[bool] = []
# The values of `shots.keeper` that came from preset or policy files.
preset_keepers: set[str] = set()
# A spec followed by its parameters, such as charge(gain=2).
CALL_PATTERN = re.compile(r"(.*\w)\s*(\([^/\\:]*\))")


class FileSpec(NamedTuple):
    """The parts of PATH:FUNCTION(ARGUMENTS). The loader and the trust check share this parser."""

    path: str
    function: str
    arguments: str  # With the parentheses.
    is_match: bool = False  # It was expanded from a glob pattern.

    @property
    def is_code(self) -> bool:
        """Whether `path` names a Python file."""
        return self.path.lower().endswith(".py")

    def get_name(self) -> str:
        """Return the default name: `function` if it is specified, or else the file's stem."""
        is_named_for_file = self.is_match or not self.function
        return (Path(self.path).stem if is_named_for_file else self.function) + self.arguments

    def is_pattern(self, directory: Path) -> bool:
        """Return whether `path` has wildcards, and is not the literal name of a file."""
        return bool(re.search(r"[*?[]", self.path)) and not (directory / self.path).is_file()

    def find_paths(self, directory: Path) -> list[str]:
        """Return `path`, or its sorted matches, except for names that start with "__"."""
        if not self.is_pattern(directory):
            return [self.path]
        # Path.glob rejects an absolute pattern, and matches hidden files.
        paths = map(Path, glob.iglob(self.path, root_dir=directory, recursive=True))  # noqa: PTH207
        files = (path for path in paths if (directory / path).is_file())
        return sorted(path.as_posix() for path in files if not path.name.startswith("__"))

    def __str__(self) -> str:
        return self.path + f":{self.function}" * bool(self.function) + self.arguments


def parse_file_spec(spec: Any) -> FileSpec | None:
    """Return the parts of `spec` if it names a .py, .json or .toml file, or else None."""
    if not isinstance(spec, str | Path):
        return spec if isinstance(spec, FileSpec) else None
    call = CALL_PATTERN.fullmatch(text := str(spec).strip())
    text, arguments = call.groups() if call else (text, "")
    if text.lower().endswith((".py", ".json", ".toml")):
        return FileSpec(text, "", arguments)
    path, _, function = (part.strip() for part in text.rpartition(":"))
    return FileSpec(path, function, arguments) if path.lower().endswith(".py") else None


def grant_trust(key: bytes | Path) -> None:
    """Trust a copy by its contents, or a user's file by its path, in all later processes too."""
    if (marker := _get_marker_path(key)).name not in _granted or not marker.exists():
        _granted.add(marker.name)
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def is_trusted(key: bytes | Path) -> bool:
    """Return whether `grant_trust` has been called for `key`, in any process of this user."""
    marker = _get_marker_path(key)
    return marker.name in _granted or marker.is_file()


def require_trust(key: bytes | Path, code_path: Path) -> None:
    """Raise `SoccerError` unless the code at `code_path` is trusted, or is being approved."""
    if any(_approvals):
        grant_trust(key)
    elif not is_trusted(key):
        raise SoccerError(
            f"{code_path} is code that you have not saved, named or trusted, so it was not run. "
            "Review all files in its directory (a .pickle can also run code). Then add --trust "
            "once, or call soccer.trust(PATH) with the policy, preset or result that names it."
        )


def require_trusted_keeper(spec: Any) -> None:
    """Apply `require_trust` to a value of `shots.keeper`, if it was loaded from a file."""
    for path in find_code_paths(spec) if str(spec) in preset_keepers else ():
        require_trust(path, path)


def find_code_specs(value: Any) -> Iterator[FileSpec]:
    """Yield each spec of a Python file or pattern in a text, or in nested tables and lists."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from find_code_specs(item)
    elif (file := parse_file_spec(value)) and file.is_code:
        yield file


def find_code_paths(value: Any, directory: Path = Path()) -> Iterator[Path]:
    """Yield the Python files that `value` names or matches, relative to `directory`."""
    for file in find_code_specs(value):
        yield from map(directory.joinpath, file.find_paths(directory))


@contextmanager
def approve_code(is_enabled: bool = True) -> Iterator[None]:
    """Within the block, grant trust to all code that needs it."""
    _approvals.append(is_enabled)
    try:
        yield
    finally:
        _approvals.pop()


def _get_marker_path(key: bytes | Path) -> Path:
    from platformdirs import user_data_path

    content = b"path " + bytes(key.resolve()) if isinstance(key, Path) else b"copy " + key
    directory = user_data_path("soccer-strategy", False) / "trusted"
    return directory / hashlib.sha256(content).hexdigest()
