"""The formats of a result directory, and `Results`, which reads one without running user code."""

import hashlib
import json
import platform
from functools import cache, cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame, read_csv
from pydantic import Field, TypeAdapter

from soccer import migrations
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.experiments.config import EXPERIMENT_FILE, LEARNER_KEYS, MANIFEST_FILE
from soccer.experiments.labels import Label, build_axis_labels, build_cell_labels, format_label
from soccer.experiments.statistics import average_in_blocks, compute_rate_interval
from soccer.files import PathLike, read_json, read_toml, require_format
from soccer.output_directory import compute_checksum
from soccer.players.models import ROLES, Player, Policy, Role, get_other_role
from soccer.players.registry import LEARNED
from soccer.players.serialization import load_player
from soccer.rules import MODEL_VERSION
from soccer.rules.validation import UNSET, FrozenModel, convert_validation_errors
from soccer.simulation.replay import Replay

RESULT_FORMAT = 1
TABLES = ("summary", "runs", "curves", "zones", "comparisons", "best")
LIBRARIES = ("soccer-strategy", "numba", "llvmlite", "numpy", "scipy", "pandas", "matplotlib")
PLAYERS = (*ROLES, *LEARNER_KEYS)
TEXT_COLUMNS = ("group", "arm", "versus", *PLAYERS, "role", "policies", "best_found_policy")
# A spreadsheet evaluates a field with such a prefix, so it is escaped with an apostrophe.
FORMULA_PATTERN = "^(?=['=+\\-@\t\r])"


@cache
def _get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


class Manifest(FrozenModel, extra="ignore"):
    """The content of manifest.json: the identity, status and provenance of a result."""

    format: int = RESULT_FORMAT
    model_version: int = MODEL_VERSION
    experiment: str  # The digest of experiment.toml.
    finished: bool
    varied: list[str]  # The names of the axes.
    numeric: list[str]
    compared: str | None  # The axis along which arms differ.
    versions: dict[str, str] = Field(default_factory=_get_versions)
    tables: dict[str, str] = Field(default_factory=dict)  # Checksums by table name.
    # Only if cells failed: their `Results.failures` by index, and the digests of all cells.
    failures: dict[str, dict[str, str]] = Field({}, exclude_if=lambda value: not value)
    cell_digests: list[str] = Field([], exclude_if=lambda value: not value)

    def format_json(self) -> str:
        """Return the text of manifest.json."""
        return self.model_dump_json(indent=2) + "\n"


def read_manifest(directory: Path) -> Manifest:
    """Return the validated manifest of the result in `directory`."""
    data = read_json(path := directory / MANIFEST_FILE)
    require_format(path, data.get("format"), RESULT_FORMAT)
    with convert_validation_errors(f"{path}: "):
        return Manifest.model_validate(data)


def format_csv(table: DataFrame) -> bytes:
    """Return `table` as CSV that a spreadsheet opens with its text unchanged."""
    escaped = table.replace(FORMULA_PATTERN, "'", regex=True)
    text = escaped.to_csv(index=False, float_format="%.10g", lineterminator="\n")
    # Without a byte order mark, Excel decodes non-ASCII text with the local code page.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def compute_table_checksum(path: Path) -> str:
    """Return the checksum of the CSV file at `path`."""
    try:
        return compute_checksum(path.read_bytes())
    except OSError as error:
        raise SoccerError(f"Cannot read {path}: {error.strerror}.") from None


def compute_experiment_digest(table: dict[str, Any]) -> str:
    """Return a digest of an experiment's `table` that ignores key order, except for the axes."""
    axes = list(table["vary"]) if isinstance(table.get("vary"), dict) else []
    text = json.dumps([table, axes], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Results:
    """The tables, policies and replays of a finished experiment, which are read on first use.

    The tables are DataFrames, with rates from 0 to 1. docs/experiments.md lists their columns.

    Args:
        folder: The result directory.

    Attributes:
        manifest: The content of manifest.json.
        varied: The names of the axes.
        numeric: The names of the axes whose values are numbers.
        runs: A table with a row for each cell and run.
        curves: A table with a row for each cell, run and training checkpoint.
        zones: A table with a row for each cell and starting zone.
        comparisons: A table with a row for each compared pair of arms.
        best: The summary of a sweep's best cell on new seeds. It is empty without a sweep.
    """

    runs = cached_property(lambda self: self._read_table("runs"))
    curves = cached_property(lambda self: self._read_table("curves"))
    zones = cached_property(lambda self: self._read_table("zones"))
    comparisons = cached_property(lambda self: self._read_table("comparisons"))
    best = cached_property(lambda self: self._read_table("best"))

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST_FILE).is_file():
            raise SoccerError(f"{folder} is not a result directory: it has no {MANIFEST_FILE}.")
        self.manifest = read_manifest(self.folder).model_dump()
        if not self.manifest["finished"]:
            raise SoccerError(f"{folder} is not finished. Run the same command again to resume.")
        self.varied, self.numeric = self.manifest["varied"], self.manifest["numeric"]
        self._policy_cache: dict[Path, Player] = {}  # For run 0, which a report reads many times.

    @cached_property
    def experiment(self) -> dict[str, Any]:
        """The content of experiment.toml, as plain data."""
        table = read_toml(path := self.folder / EXPERIMENT_FILE)
        if compute_experiment_digest(table) != self.manifest["experiment"]:
            raise SoccerError(
                f"{path} was changed after the run, and no longer describes these results. "
                "Undo the change, or run the file to get a new result directory."
            )
        return migrations.upgrade_experiment(table)

    @cached_property
    def summary(self) -> DataFrame:
        """A table with a row for each completed cell, indexed by cell."""
        return self._read_table("summary").set_index("cell", drop=False).rename_axis(None)

    @property
    def failures(self) -> dict[int, dict[str, str]]:
        """Each failed cell's group, arm, message and any `hint` to reproduce it, by cell index."""
        failures = self.manifest.get("failures", {})
        return {int(cell): failures[cell] for cell in sorted(failures, key=int)}

    @cached_property
    def ranking(self) -> DataFrame:
        """A table of the arms, best first, by their mean success rate over all groups.

        Its columns are rank, arm, success_rate, low, high and error. The rate is that of the scored
        side, so if only its opponent differs between arms, the lowest rate is the best. Tied arms
        share a rank. An arm with a failed cell comes last, with only its error. The table is empty
        unless every group has the same two or more arms, which are not numbers, and the same role.
        """
        cells, roles = self.planned_cells, self.summary["role"].unique()
        group_count, compared = cells["group"].nunique(), self.manifest["compared"]
        is_crossed = len(cells) == group_count * cells["arm"].nunique() > group_count
        is_ranked = is_crossed and compared not in self.numeric and len(roles) == 1
        errors = {item["arm"]: item["message"] for item in reversed(self.failures.values())}
        rows, episode_count = [], group_count * self.experiment["test_episodes"]
        for arm in cells["arm"].unique() if is_ranked else ():
            estimate: Any = [np.nan] * 3
            if arm not in errors:
                runs = self.runs[self.runs["arm"] == arm].groupby("cell")["success_rate"]
                # Groups share their test episodes, so the sample is a run's mean over the groups.
                samples = [average_in_blocks(rates, runs.size().min()) for _, rates in runs]
                estimate = compute_rate_interval(np.mean(samples, axis=0), episode_count)
            rows.append((arm, *map(float, estimate), errors.get(arm, "")))
        table = DataFrame(rows, columns=["arm", "success_rate", "low", "high", "error"])
        player_counts = self.summary.groupby("group")[[*ROLES]].nunique().max()
        is_reversed = player_counts[roles[0]] == 1 < player_counts[get_other_role(roles[0])]
        is_reversed &= not any(map(self.has_attacker, self.summary.index))
        # The CSV files have 10 digits, so equal rates may differ in the last.
        table["success_rate"] = rates = table["success_rate"].astype(float).round(9)
        table.insert(0, "rank", rates.rank(method="min", ascending=is_reversed).astype("Int64"))
        return table.sort_values("rank", kind="stable", ignore_index=True)

    @cached_property
    def planned_cells(self) -> DataFrame:
        """`summary`, plus a row for each failed cell with its labels and NaN in other columns."""
        rows = self.summary.to_dict("index")
        for cell, failure in self.failures.items():
            spec = self.get_cell_spec(cell)
            row = {key: build_axis_labels(key, [spec[key]])[0] for key in PLAYERS if key in spec}
            row |= {"shooter": LEARNED} if self.has_attacker(cell) else {}
            row |= {"attacker": row.get("attacker", UNSET)} if "attacker" in self.summary else {}
            for name, index in zip(self.varied, self._get_indices(cell), strict=False):
                label = build_axis_labels(name, self.experiment["vary"][name])[index]
                # Numbers are rounded as in summary.csv, so that equal values compare equal.
                row[name] = float(f"{label:.10g}") if name in self.numeric else label
            rows[cell] = row | {"cell": cell, "group": failure["group"], "arm": failure["arm"]}
        return DataFrame.from_dict(rows, "index").sort_index()

    @cached_property
    def replays(self) -> dict[int, list[Replay]]:
        """A test episode of run 0 with each outcome, by cell index, for a sample of the cells."""
        path = self.folder / "replays.json"
        with convert_validation_errors(f"{path}: "):
            return TypeAdapter(dict[int, list[Replay]]).validate_python(read_json(path))

    @cached_property
    def labels(self) -> dict[str, Label]:
        """The translatable `Label` of each group and arm, by its English text."""
        cases, labels = self.experiment.get("cases", [{}]), []
        for row in self.planned_cells.to_dict("records"):
            case = cases[row["cell"] % len(cases)]
            group, arm = build_cell_labels(row, case, self.varied, self.manifest["compared"])
            labels += [group, arm, ("case", group[1], arm)] if "group" in case else [group, arm]
        return {format_label(label): label for label in labels}

    @cached_property
    def saved_players(self) -> dict[int, str]:
        """The arm or player name of the saved policy that all runs of a cell test, by cell.

        Such runs differ in their episodes, not in that player's training. A saved policy that
        is only the common opponent of a group's learners is omitted.
        """
        names, groups = {}, self.planned_cells["group"]
        specs = {cell: self.get_cell_spec(cell) for cell in groups.index}
        for row, role in product(self.summary.itertuples(), ROLES):
            is_tested = role == "keeper" or not self.has_attacker(row.cell)
            if is_tested and row.runs > 1 and _uses_saved_policy(player := specs[row.cell][role]):
                if any(specs[cell][role] != player for cell in groups.index[groups == row.group]):
                    names[row.cell] = row.arm
                elif not self.is_learner_scored(row.cell):
                    names.setdefault(row.cell, getattr(row, role))
        return names

    def get_cell_spec(self, cell: int) -> dict[str, Any]:
        """Return the players and settings of `cell`, as experiment.toml specifies them."""
        table, (*indices, case_index) = self.experiment, self._get_indices(cell)
        values = {key: table["vary"][key][i] for key, i in zip(self.varied, indices, strict=True)}
        return table | table.get("settings", {}) | table.get("cases", [{}])[case_index] | values

    def get_learning_roles(self, cell: int) -> list[Role]:
        """Return the roles that train in `cell`. `policy` loads the first role's policy.

        The curves belong to the attacker if there is one, and otherwise to the first role.
        The summary's player names are ambiguous: a saved policy can also be named "learned".
        """
        spec, scored = self.get_cell_spec(cell), self.summary["role"][cell]
        if self.has_attacker(cell):
            return ["keeper", "shooter"] if spec["keeper"] == LEARNED else ["shooter"]
        return [role for role in (scored, get_other_role(scored)) if spec[role] == LEARNED]

    def is_learner_scored(self, cell: int) -> bool:
        """Return whether the success rate of `cell` is that of a side that trains in it."""
        return self.summary["role"][cell] in self.get_learning_roles(cell)

    def policy(self, cell: int = 0, run: int = 0, *, opponent: bool = False) -> Policy:
        """Load a learned policy.

        Args:
            cell: The index of the cell, as in `summary`.
            run: The index of the run, from 0.
            opponent: Whether to load the attacker's policy, or in self-play that of the side that
                is not scored.

        Returns:
            The policy at the end of that run's training.
        """
        path = self._get_policy_directory(cell, "policies") / f"run-{run}.json"
        if not path.exists():
            require_count(f"run of cell {cell}", run, self.summary["runs"][cell] - 1, minimum=0)
        policy = self._load_policy(path)
        if not opponent or (policy.role == "shooter" and self.has_attacker(cell)):
            return policy
        if len(self.get_learning_roles(cell)) < 2:
            raise SoccerError(f"opponent=True, but only the {policy.role} learns in cell {cell}.")
        return self._load_policy(path.with_stem(f"{path.stem}-{get_other_role(policy.role)}"))

    def best_found(self, cell: int = 0) -> Policy:
        """Return the best policy that the search found for the cell with the index `cell`."""
        directory = self._get_policy_directory(cell, "best_found_policy")
        return self._load_policy(directory / "best-found.json")

    def rows(self, table: str) -> list[dict[str, str]]:
        """Return the rows of the CSV file named `table`, such as "summary", as unparsed text."""
        return read_csv(self._verify_table(table), dtype=str, na_filter=False).to_dict("records")

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r})"

    def has_attacker(self, cell: int) -> bool:
        """Return whether each run of `cell` trains a new shooter against its keeper."""
        return self.get_cell_spec(cell).get("attacker", UNSET) != UNSET

    def _get_indices(self, cell: int) -> tuple[Any, ...]:
        """Return the index of `cell` on each axis, followed by its case index."""
        shape = [len(self.experiment["vary"][name]) for name in self.varied]
        return np.unravel_index(cell, [*shape, len(self.experiment.get("cases", [{}]))])

    def _get_policy_directory(self, cell: int, column: str) -> Path:
        if failure := self.failures.get(cell):
            raise SoccerError(f"Cell {cell} of {self.folder} failed: {failure['message']}")
        if not (name := self.summary[column].get(cell)):
            raise SoccerError(f"Cell {cell} of {self.folder} has no {column.replace('_', ' ')}.")
        return self.folder / name

    def _load_policy(self, path: Path) -> Policy:
        policy = self._policy_cache.get(path) or load_player(path)
        if not isinstance(policy, Policy):
            raise SoccerError(f"{path} must hold a policy, not a {policy.kind}.")
        if path.name == "run-0.json":
            self._policy_cache[path] = policy
        return policy

    def _read_table(self, name: str) -> DataFrame:
        types = dict.fromkeys({*TEXT_COLUMNS, *self.varied} - {*self.numeric}, str)
        table = read_csv(self._verify_table(name), dtype=types, keep_default_na=False, na_values="")
        for column in types.keys() & set(table):
            table[column] = table[column].fillna("").str.removeprefix("'")
        return table

    def _verify_table(self, name: str) -> Path:
        """Return the path of the table `name`, if its checksum matches the manifest's."""
        if name not in TABLES:
            raise build_name_error("table", name, TABLES)
        if compute_table_checksum(path := self.folder / f"{name}.csv") != self.manifest[
            "tables"
        ].get(name):
            raise SoccerError(
                f"{path} is truncated or was changed after the run. To regenerate it, move it "
                f"elsewhere and run {self.folder / EXPERIMENT_FILE}."
            )
        return path


def sort_by_group(rows: DataFrame) -> DataFrame:
    """Return summary `rows` sorted by group, which a sweep interleaves, with learners first."""
    is_fixed = rows["policies"] == "" if "policies" in rows else np.zeros(len(rows))
    return rows.iloc[np.lexsort((is_fixed, rows["group"].factorize()[0]))]


def is_random_arm(row: Any) -> bool:
    """Return whether the scored side of a summary `row` is the built-in `random`."""
    return not row.policies and getattr(row, row.role) == "random"


def _uses_saved_policy(spec: Any) -> bool:
    """Return whether a player's `spec` refers to a file in players/, directly or in a mixture."""
    if isinstance(spec, dict):
        children = [spec.get("use"), *(player for player, _ in spec.get("mix", ()))]
        return any(map(_uses_saved_policy, children))
    return isinstance(spec, str) and spec.startswith("players/")
