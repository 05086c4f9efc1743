"""Varied values that name files: expanding glob patterns, and giving each file a distinct name."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from os.path import commonpath
from pathlib import Path
from typing import Any

from soccer.errors import SoccerError, warn_once
from soccer.trust_store import FileSpec, parse_file_spec
from soccer.user_code.loader import find_imported_files, format_path

_STRATEGY_DEFINITION = re.compile(rb"^def [a-zA-Z]\w*\(\s*view\b", re.MULTILINE)


def expand_patterns(values: list[Any], directory: Path) -> list[Any]:
    """Return `values` with each glob pattern replaced by one spec for each file that it matches."""
    specs = []
    for value in values:
        if not (file := parse_file_spec(value)) or not file.is_pattern(directory):
            specs.append(value)
        elif paths := file.find_paths(directory):
            paths = _exclude_imported_files(paths, directory) if file.is_code else paths
            specs += [file._replace(path=path, is_match=True) for path in paths]
        else:
            pattern = format_path((directory / file.path).absolute())
            raise SoccerError(f"vary: the pattern {pattern} matches no file.")
    return specs


def _exclude_imported_files(paths: list[str], directory: Path) -> list[str]:
    """Return `paths` without the helper modules: imported files that define no strategy."""
    files = {path: (directory / path).resolve() for path in paths}
    imports = {file: find_imported_files(file) for file in files.values()}
    # An import does not count if it is mutual, because neither file is then the helper.
    importers = {
        imported: file
        for file in imports
        for imported in imports[file] & imports.keys()
        if file not in imports[imported] and not _STRATEGY_DEFINITION.search(imported.read_bytes())
    }
    arm_paths = [path for path in paths if files[path] not in importers]
    for helper in sorted(importers) if arm_paths else ():
        importer = format_path(importers[helper])
        warn_once(f"{format_path(helper)} is not an arm, because {importer} imports it.")
    return arm_paths or paths


def has_pattern_match(values: list[Any]) -> bool:
    """Return whether an expanded axis has a value that a glob pattern matched."""
    return any(isinstance(value, FileSpec) and value.is_match for value in values)


def find_file(spec: Any) -> FileSpec | None:
    """Return the file that `spec` names, directly or as the `use` of a table."""
    return find_file(spec.get("use")) if isinstance(spec, Mapping) else parse_file_spec(spec)


def is_league(values: list[Any]) -> bool:
    """Return whether an expanded axis has a match of a pattern, or a FILE.py without :NAME."""
    files = filter(None, map(find_file, values))
    return any(file.is_match or (file.is_code and not file.function) for file in files)


def assign_names(specs: list[Any], directory: Path) -> list[Any]:
    """Return `specs` as plain data, with a name for each file whose default name is ambiguous."""
    files = [file for file in dict.fromkeys(map(parse_file_spec, specs)) if file]
    files = [file for file in files if not re.search(r"\bname\s*=", file.arguments)]
    others = (spec for spec in specs if isinstance(spec, str | Mapping))
    reserved = {str(spec.get("name")) if isinstance(spec, Mapping) else spec for spec in others}
    reserved -= {*map(str, files)}
    names = {file: file.get_name() for file in files}
    paths = defaultdict(set)
    for file in files:
        paths[names[file]].add((directory / file.path).absolute())
    parts = {name: _find_distinct_parts(paths[name]) for name in paths}
    candidates = {file: _list_names(file, parts[names[file]], directory) for file in files}
    for attempt in range(3):
        counts = Counter([*names.values(), *reserved])
        names |= {file: candidates[file][attempt] for file in files if counts[names[file]] > 1}

    def apply_name(spec: Any) -> Any:
        if not (file := parse_file_spec(spec)):
            return spec
        is_renamed = file in names and (file.is_match or names[file] != file.get_name())
        return {"use": str(file), "name": names[file]} if is_renamed else str(file)

    return [*map(apply_name, specs)]


def _list_names(file: FileSpec, parts: dict[Path, str], directory: Path) -> list[str]:
    """Return three increasingly specific names for `file`, given the distinct `parts` by path."""
    part = parts[path := (directory / file.path).absolute()]
    qualified = str(file._replace(path=part if file.function else path.name))
    return [part + file.arguments, qualified, str(file._replace(path=format_path(path)))]


def _find_distinct_parts(paths: set[Path]) -> dict[Path, str]:
    """Return the shortest range of path components that is distinct for all `paths`, by path."""
    has_one_drive = len({path.anchor for path in paths}) == 1
    start = len(Path(commonpath(path.parent for path in paths)).parts) if has_one_drive else 0
    parts = {path: (*path.parent.parts[start:], path.stem) for path in paths}
    max_length = max(map(len, parts.values()))
    for size in range(1, max_length):
        for offset in range(max_length - size + 1):
            names = {
                path: "/".join(parts[path][-offset - size : -offset or None]) for path in paths
            }
            if len({*names.values()} - {""}) == len(paths):
                return names
    return {path: "/".join(parts[path]) for path in paths}
