"""Selecting, locking and writing the result directory of a run, including its resumable parts."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout
from pandas import DataFrame

from soccer import files
from soccer.engine.state import GOAL
from soccer.errors import SoccerError, StrategyError, print_message
from soccer.experiments import results
from soccer.experiments.config import EXPERIMENT_FILE, MANIFEST_FILE, format_toml
from soccer.experiments.jobs import POLICIES, Job, JobOutput
from soccer.experiments.plan import HINT_PREFIX, Cell, Plan
from soccer.experiments.resolution import PLAYERS, STRATEGIES
from soccer.experiments.results import Manifest, compute_experiment_digest, read_manifest
from soccer.output_directory import INDEX_FILE, NOT_OWNED, OutputDirectory, compute_checksum
from soccer.players.serialization import write_player
from soccer.user_code.copies import find_changed_file, get_record_path, verify_data_files

PARTS, LOCK_FILE = ".unfinished", ".lock"
CELLS_FILE, REPLAYS_FILE = "cells.jsonl", "replays.json"
TABLE_FILES = [f"{table}.csv" for table in results.TABLES]
# These must be consistent, so a run never writes some of them beside one that was edited.
DATA_NAMES = (MANIFEST_FILE, CELLS_FILE, REPLAYS_FILE, STRATEGIES, PLAYERS, POLICIES, *TABLE_FILES)
REPORT_NAMES = ("report.html", "figures", "tables")
RESERVED_NAMES = (*DATA_NAMES, EXPERIMENT_FILE, *REPORT_NAMES)


class CellResult(NamedTuple):
    """The part files of one cell, concatenated over its runs."""

    cell: Cell
    counts: np.ndarray  # By run, zone and outcome.
    curves: np.ndarray  # By run, checkpoint and field.
    directory: str  # Of its policies. It is empty without training.

    def compute_rates(self, by_zone: bool = False) -> np.ndarray:
        """Return the success rate of each run, or of each run and zone (NaN without episodes)."""
        counts = self.counts if by_zone else self.counts.sum(axis=1)
        goals, episodes = counts[..., GOAL], counts.sum(axis=-1)
        with np.errstate(invalid="ignore"):
            return (goals if self.cell.role == "shooter" else episodes - goals) / episodes


class ResultDirectory(OutputDirectory):
    """The directory for the results of `plan`. Writing requires the directory's lock."""

    def __init__(self, plan: Plan, path: Path) -> None:
        # A worker that imports a copy with data files changes the working directory.
        super().__init__(path.absolute())
        self.plan, self.display_path = plan, path
        self._digest = compute_experiment_digest(plan.table)
        self._experiment_file = self.path / EXPERIMENT_FILE
        self._data_files: dict[str, dict[str, str]] = defaultdict(dict)  # Of the loaded parts.

    def is_compatible(self) -> bool:
        """Return whether the directory holds the same experiment, or no conflicting file."""
        with suppress(OSError):
            if (self.path / LOCK_FILE).stat().st_size:  # Locking would truncate this user file.
                return False
        # This precedes reading the manifest, which another run may write at any time.
        if not any((self.path / name).exists(follow_symlinks=False) for name in RESERVED_NAMES):
            return True
        with suppress(SoccerError, OSError):
            manifest, file = read_manifest(self.path), self._experiment_file
            stored = files.read_toml(file) if file.exists() else self.plan.table
            digest = compute_experiment_digest(stored)
            if digest in (manifest.experiment, self._digest) and not self._has_new_data(manifest):
                is_same = digest == manifest.experiment == self._digest
                return is_same or (bool(manifest.failures) and self._is_retry(manifest, stored))
        return False

    def find_edited_files(self) -> list[Path]:
        """Return the data files that a run would write but must not replace."""
        with suppress(SoccerError, OSError):  # A copy of the directory may lack the hidden index.
            manifest = read_manifest(self.path)
            checksum = compute_checksum(manifest.format_json().encode())
            self.register_file(self.path / MANIFEST_FILE, checksum)
            for table, checksum in manifest.tables.items():
                self.register_file(self.path / f"{table}.csv", checksum)
        paths = {self.path / name for name in (MANIFEST_FILE, *TABLE_FILES)}
        paths.update(self._find_indexed_files(*DATA_NAMES))
        return sorted(path for path in paths if not self.is_replaceable(path))

    def write_inputs(self) -> None:
        """Write the files that are known before the run. A finished result remains readable."""
        if not (self.path / MANIFEST_FILE).exists():
            self._write_manifest({}, {})
        sources = self.plan.copies.sources
        for source in sources.values():
            source.save(self.path / STRATEGIES, self.write_file)
        for name, player in self.plan.copies.players.items():
            write_player(player, self.path / name, self.write_file, self.path / STRATEGIES)
        if not read_manifest(self.path).finished:
            self._write_metadata({name: source.data_files for name, source in sources.items()})

    def write_results(self, tables: dict[str, DataFrame], replays: dict, failures: dict) -> None:
        """Write the results, or raise `StrategyError` if a cell that has stored results failed."""
        old = read_manifest(self.path)
        for index in sorted(failures) if old.finished else ():
            if str(index) not in old.failures and index < (len(old.cell_digests) or math.inf):
                raise StrategyError(f"{failures[index]} {self.display_path} was not overwritten.")
        if old.failures:
            self._remove_outdated_files(old)
        self._write_metadata(self._data_files)
        self.write_file(self.path / REPLAYS_FILE, json.dumps(replays))
        for name, table in tables.items():
            self.write_file(self.path / f"{name}.csv", results.format_csv(table))
        checksums = {
            key: results.compute_table_checksum(self.path / f"{key}.csv") for key in results.TABLES
        }
        self._write_manifest(checksums, failures)

    def remove_temporary_files(self, retain_parts: bool = False) -> None:
        """Remove intermediate files, and sort the index so that it is independent of job order."""
        paths = [] if retain_parts else [*self.path.glob(f"{PARTS}/*/*-*-[0-9]*.npz")]
        for prefix in ("", *(f"{name}/**/" for name in (*RESERVED_NAMES, PARTS))):
            paths += self.path.glob(prefix + files.TEMPORARY_FILE_PATTERN)
        for path in paths:
            with suppress(OSError):
                path.unlink()
        self._remove_empty_directories(PARTS)
        if lines := OutputDirectory(self.path).list_files():  # The report adds to the index too.
            files.write_file(self.path / INDEX_FILE, "\n".join(lines))
        else:
            (self.path / INDEX_FILE).unlink(missing_ok=True)

    def remove_outputs(self, *names: str) -> None:
        """Remove the unedited output at or below `names`, and the resulting empty directories."""
        self.remove_files(*self._find_indexed_files(*names))
        self._remove_empty_directories(*names)

    def has_part(self, job: Job, cell: Cell) -> bool:
        """Return whether the output of `job` for `cell` is stored, and its data files unchanged."""
        try:
            with self._get_part_path(job, cell).open("rb") as file, np.load(file) as arrays:
                data_files = json.loads(arrays["data_files"].item()).values()
        except OSError, ValueError, EOFError, BadZipFile:  # A power failure can leave it empty.
            return False
        return not any(map(find_changed_file, data_files))

    def save_output(self, job: Job, output: JobOutput) -> None:
        """Write the policies of `job` and then its parts, so that a part implies its policies."""
        for name, policy in output.policies.items() if output.cells else ():
            path = self.path / job.policy_directory / name
            write_player(policy, path, self.write_file, self.path / STRATEGIES)
        for cell in (cell for cell in job.cells if cell.index in output.cells):
            arrays = output.cells[cell.index]._asdict()
            arrays |= {key: json.dumps(arrays[key]).encode() for key in ("replays", "data_files")}
            np.savez(buffer := BytesIO(), **arrays)
            files.write_file(self._get_part_path(job, cell), buffer.getvalue())

    def load_parts(self, jobs: list[Job], failures: dict) -> tuple[list[CellResult], dict]:
        """Return the results of the cells of `jobs` in index order, and their replays by index."""
        parts, replays = defaultdict(list), {}
        pairs = [(job, cell) for job in jobs for cell in job.cells if cell.index not in failures]
        for job, cell in pairs:
            with np.load(self._get_part_path(job, cell)) as arrays:
                parts[cell.index].append((arrays["counts"], arrays["curves"], job.policy_directory))
                if job.runs.start == 0 and cell.index in job.replayed_cells:
                    replays[cell.index] = json.loads(arrays["replays"].item())
                for name, digests in json.loads(arrays["data_files"].item()).items():
                    verify_data_files(digests, name)  # A file may have changed during the run.
                    self._data_files[name] |= digests
        cell_results = []
        for cell in (cell for cell in self.plan.cells if cell.index in parts):
            counts, curves, paths = zip(*parts[cell.index], strict=True)
            cell_results.append(CellResult(cell, np.vstack(counts), np.concat(curves), paths[0]))
        return cell_results, replays

    def _get_part_path(self, job: Job, cell: Cell) -> Path:
        # Parts from other package code are not resumed, so that no result mixes two versions.
        return self.path / PARTS / job.package_digest / f"{job.get_part_name(cell)}.npz"

    def _has_new_data(self, manifest: Manifest) -> bool:
        """Return whether a data file has changed since a cell of the finished result read it."""
        cells = (cell for cell in self.plan.cells if str(cell.index) not in manifest.failures)
        names = {source.directory_name for cell in cells for source in cell.sources}
        paths = filter(Path.exists, (get_record_path(self.path / STRATEGIES / n) for n in names))
        return manifest.finished and any(find_changed_file(files.read_json(path)) for path in paths)

    def _is_retry(self, manifest: Manifest, stored: dict[str, Any]) -> bool:
        """Return whether the plan is the `stored` experiment with corrections to failed cells."""
        table = self.plan.table
        is_resized = any(stored.get(key) != table[key] for key in ("seed", "runs", "test_episodes"))
        if is_resized or not self.is_replaceable(self._experiment_file):
            return False
        digests, failed = {cell.digest for cell in self.plan.cells}, {*map(int, manifest.failures)}
        changed = {index for index, old in enumerate(manifest.cell_digests) if old not in digests}
        # Correcting a file also changes the other cells that use it, but only in its digest.
        texts = (json.dumps(data, sort_keys=True, default=str) for data in (stored, table))
        old_text, new_text = (re.sub(r"_[\da-f]{12}/", "", text) for text in texts)
        return changed <= failed or (old_text == new_text and bool(changed & failed))

    def _write_metadata(self, data_files: dict[str, dict[str, str]]) -> None:
        """Write the digests of each copy's `data_files`, the cells, and the experiment."""
        for name in filter(data_files.get, data_files):
            text = json.dumps(data_files[name], ensure_ascii=False, indent=2, sort_keys=True)
            self.write_file(get_record_path(self.path / STRATEGIES / name), text + "\n")
        self.write_file(self.path / CELLS_FILE, "".join(map(Cell.format_json, self.plan.cells)))
        if not self._experiment_file.exists():
            self.write_file(self._experiment_file, format_toml(self.plan.table))

    def _write_manifest(self, checksums: dict[str, str], failures: dict[int, str]) -> None:
        cells, records = self.plan.cells, {}
        for index, message in sorted(failures.items()):
            group, arm = cells[index].labels["group"], cells[index].labels["arm"]
            # The hint names the opponent, so it is kept out of the message that groups share.
            cause, prefix, hint = message.partition(HINT_PREFIX)
            record = {"group": group, "arm": arm, "message": cause.rstrip()}
            records[str(index)] = record | ({"hint": prefix + hint} if hint else {})
        manifest = Manifest(
            experiment=self._digest,
            finished=bool(checksums),
            varied=list(self.plan.axes),
            numeric=self.plan.numeric_axes,
            compared=self.plan.arm_axis,
            tables=checksums,
            failures=records,
            cell_digests=[cell.digest for cell in cells] if failures else [],
        )
        self.write_file(self.path / MANIFEST_FILE, manifest.format_json())

    def _remove_outdated_files(self, old: Manifest) -> None:
        """Remove the report on the failed cells, and the copies of code that was corrected."""
        text = self._experiment_file.read_text("utf-8") if self._experiment_file.exists() else ""
        names = {*re.findall(rf"{STRATEGIES}/([^/]+)/", text)} - self.plan.copies.sources.keys()
        copies = (f"{STRATEGIES}/{name}{suffix}" for name in names for suffix in ("", ".json"))
        self.remove_outputs(*copies, *REPORT_NAMES)
        self._remove_empty_directories(STRATEGIES)
        if old.experiment != self._digest:
            self.remove_files(self._experiment_file)

    def _find_indexed_files(self, *names: str) -> list[Path]:
        prefixes = tuple(f"{(self.path / name).as_posix()}/" for name in names)
        paths = self.list_files().values()
        return [path for path in paths if f"{path.as_posix()}/".startswith(prefixes)]

    def _remove_empty_directories(self, *names: str) -> None:
        for name in names:
            for directory, _, _ in (self.path / name).walk(top_down=False):
                with suppress(OSError):
                    directory.rmdir()


@contextmanager
def lock_result_directory(plan: Plan, out: files.PathLike | None) -> Iterator[ResultDirectory]:
    """Yield the directory `out`, or a default one for `plan`, locked within the context."""
    directory, lock = _select_directory(plan, out)
    is_new = not (directory.path / MANIFEST_FILE).exists()
    try:
        directory.write_inputs()
        yield directory
        directory.remove_temporary_files(retain_parts=bool(read_manifest(directory.path).failures))
    except StrategyError:
        # All cells have failed, so no result is lost, and corrected code can reuse the directory.
        if is_new and not read_manifest(directory.path).finished:
            directory.remove_outputs(EXPERIMENT_FILE, *DATA_NAMES)
            directory.remove_temporary_files()
        raise
    finally:
        lock.release()


def _select_directory(plan: Plan, out: files.PathLike | None) -> tuple[ResultDirectory, FileLock]:
    """Return `out`, or the first default directory that `plan` can use, with its acquired lock."""
    for path in _generate_default_paths(plan) if out is None else [Path(out)]:
        if not (lock := _acquire_lock(plan, path)):
            continue
        directory = ResultDirectory(plan, path)
        is_compatible = directory.is_compatible()  # Another run may have had the lock first.
        edited_files = directory.find_edited_files() if is_compatible else []
        if is_compatible and not edited_files:
            return directory, lock
        lock.release()
        if out is not None:
            directory.require_replaceable(*edited_files)
        elif edited_files:
            print_message(f"{edited_files[0]} {NOT_OWNED}, so {path} is left unchanged.")
    raise SoccerError(
        f"out='{out}' holds a different experiment, or files that this one would overwrite. "
        "Choose another directory, or omit out to get a new one."
    )


def _generate_default_paths(plan: Plan) -> Iterator[Path]:
    if (plan.experiment.folder / MANIFEST_FILE).exists():
        yield plan.experiment.folder
    name = files.sanitize_file_name(plan.experiment.name)
    yield from files.generate_numbered_paths(Path("results", name))


def _acquire_lock(plan: Plan, path: Path) -> FileLock | None:
    """Wait for the lock of `path` and return it, or return None once `path` is incompatible."""
    lock, timeout_counts = FileLock(path / LOCK_FILE), itertools.count(1)
    while ResultDirectory(plan, path).is_compatible():
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.5)
            return lock
        except Timeout:
            if next(timeout_counts) == 2:
                print_message(f"Waiting for another run that is writing to {path}.")
        except OSError as error:
            raise SoccerError(f"Cannot write to {path}: {error.strerror}.") from None
    return None
