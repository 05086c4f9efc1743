"""Defining an experiment: its fields, its TOML file, its grid, and the thesis's experiment."""

from collections.abc import Container, Iterable, Set
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import tomli_w
from pydantic import Field

from soccer import limits, migrations
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.experiments import file_specs
from soccer.experiments.labels import format_label
from soccer.files import PathLike, read_toml, require_format
from soccer.players.models import ROLES, Role, get_other_role
from soccer.players.registry import KEEPER_ACTIONS, LEARNED
from soccer.rules import MODEL_VERSION
from soccer.rules.validation import FrozenModel, convert_validation_errors, flatten_settings
from soccer.rules.zones import expand_setting_name, expand_shorthand
from soccer.simulation.settings import get_setting_names
from soccer.trust_store import find_code_specs, parse_file_spec

EXPERIMENT_FORMAT = 1
# The default of `runs` if a glob pattern is varied, which usually gives dozens of arms.
PATTERN_RUN_COUNT = 10
EXPERIMENT_FILE, MANIFEST_FILE = "experiment.toml", "manifest.json"
PLAYER_KEYS = ("shooter", "keeper", "trained_against")
LEARNER_KEYS = ("learner", "attacker")
# The keys that `vary` accepts besides settings.
AXIS_KEYS = (*PLAYER_KEYS, *LEARNER_KEYS, "episodes", "preset")
CASE_ONLY_KEYS = ("arm", "group", "most_runs")
# The keys that a case accepts besides settings.
CASE_KEYS = (*AXIS_KEYS, "score", *CASE_ONLY_KEYS)


class Experiment(FrozenModel):
    """A base setup, the values to vary, and a number of runs. A TOML file has the same keys.

    Args:
        name: The name of the default result directory, results/NAME.
        seed: The seed of all random numbers.
        runs: The number of independent runs of each cell. By default 30, or 10 if `vary` has a
            glob pattern.
        test_episodes: The number of held-out episodes that score each run.
        score: The role whose success rate is reported. By default it is inferred.
        best_found: Whether to search for the best policy too. By default, for up to 6 setups.
        shooter: A player spec, or "learned".
        keeper: A player spec, or "learned".
        trained_against: The opponent in training, if it differs from the one in the test.
        learner: A built-in learner's name, a key of `learners`, or a function.
        attacker: A learner, named as `learner` is. Each run trains a new shooter with it against
            the fixed or trained keeper, and tests these two.
        episodes: The number of episodes of each training in a run.
        preset: A preset's name or file, or a table of rules.
        settings: Values by setting name, for all cells.
        learners: Constants and functions by learner name. A new name starts from `textbook`.
        vary: A list of values for each varied setting, player, learner, episodes or preset.
            A glob pattern, such as "homework/*.py", expands to the matching files.
        cases: Tables of values, which are crossed with `vary`. A case can also set `arm`,
            `group`, `score` and `most_runs`.
        allow_unused: The settings that cause a warning, not an error, if they have no effect.
        study: "thesis" selects the report layout of the thesis.
        model_version: The model version with which the experiment's file was run.
        folder: The directory that relative paths start from.
        received_files: The code files and patterns that a result's experiment.toml names,
            relative to `folder`. They must be trusted.
    """

    name: str = Field("experiment", min_length=1, max_length=200)
    seed: int = Field(0, ge=0, le=limits.MAX_SEED)
    runs: int = Field(30, ge=1, le=limits.MAX_RUNS)
    test_episodes: int = Field(10_000, ge=1, le=limits.MAX_EPISODES)
    score: Role | None = None
    best_found: bool | None = None

    shooter: Any = LEARNED
    keeper: Any = "sway"
    trained_against: Any = None
    learner: Any = "default"
    attacker: Any = None
    episodes: int = Field(50_000, ge=1, le=limits.MAX_EPISODES)
    preset: Any = "thesis"
    settings: dict[str, Any] = Field(default_factory=dict)
    learners: dict[str, dict[str, Any]] = Field(default_factory=dict)

    vary: dict[str, Any] = Field(default_factory=dict)
    cases: list[dict[str, Any]] = Field(default_factory=list, max_length=limits.MAX_CELLS)
    allow_unused: list[str] = Field(default_factory=list)
    study: Literal["thesis"] | None = None
    model_version: int = Field(MODEL_VERSION, ge=1, le=MODEL_VERSION)
    folder: Path = Field(Path(), exclude=True)
    received_files: tuple[str, ...] = Field((), exclude=True)

    def __init__(self, /, **fields: Any) -> None:
        _require_allowed_keys("the top level", fields, Experiment.model_fields)
        for key, value in fields.items():
            _validate_field(key, value)
        with convert_validation_errors():
            super().__init__(**fields)

    def replaced(self, **fields: Any) -> Self:
        """Return a copy with new values for `fields`. A newly varied name loses its fixed value."""
        axes = flatten_settings(fields.get("vary", {})).keys() - flatten_settings(self.vary).keys()
        varied = {name for axis in axes for name in expand_setting_name(axis)}
        retained = {key: getattr(self, key) for key in self.model_fields_set - varied}
        settings = expand_shorthand(flatten_settings(self.settings))
        retained["settings"] = {name: settings[name] for name in settings if name not in varied}
        return type(self)(**retained | fields)


class Grid(NamedTuple):
    """A cell has the values of `base`, then those of one case, then one value from each axis."""

    base: dict[str, Any]
    axes: dict[str, list[Any]]
    cases: list[dict[str, Any]]


def load_experiment(path: PathLike) -> Experiment:
    """Read an experiment, without running any of the code that it names.

    Args:
        path: A TOML file, or a result directory.

    Returns:
        The experiment. Its relative paths start from the file's directory.
    """
    file = Path(path, EXPERIMENT_FILE) if Path(path).is_dir() else Path(path)
    if file.suffix.lower() == ".py":
        raise SoccerError(
            f"{file} is a Python file, not a TOML experiment. Run a script with: python {file}. "
            f"Pass a strategy as --keeper {file} or --shooter {file}."
        )
    raw_table = read_toml(file)
    table = {key.strip().lower(): value for key, value in raw_table.items()}
    if not table:
        raise SoccerError(f"{file} is empty. Expected the fields of an experiment.")
    if len(table) < len(raw_table):
        raise SoccerError(f"{file}: keys must differ in more than letter case: {[*raw_table]}.")
    require_format(file, table.pop("format", EXPERIMENT_FORMAT), EXPERIMENT_FORMAT)
    if (version := table.get("model_version", 1)) not in range(1, MODEL_VERSION + 1):
        raise SoccerError(
            f"{file} has model version {version!r}, but 1 to {MODEL_VERSION} are supported. "
            "Upgrade soccer-strategy, or delete model_version (results may differ)."
        )
    table = migrations.upgrade_experiment(table)
    if "folder" in table:
        raise SoccerError(f"{file}: Unknown key 'folder'. Set the result directory with --out.")
    has_manifest = (file.parent / MANIFEST_FILE).exists()
    is_result = has_manifest or Path(path).is_dir() or "model_version" in table
    table["received_files"] = [spec.path for spec in find_code_specs(table) if is_result]
    try:
        return Experiment(**{"name": file.stem} | table, folder=file.parent)
    except SoccerError as error:
        raise SoccerError(f"{file}: {error}") from None


def format_toml(table: dict[str, Any]) -> str:
    """Return an experiment's `table` as TOML, preserving the order of its axes."""
    text = tomli_w.dumps({key: value for key, value in table.items() if key != "vary"})
    text += "\n[vary]\n" if "vary" in table else ""
    for name, values in table.get("vary", {}).items():
        # tomli_w would move a list of tables to the end. A temporary scalar keeps it inline.
        text += tomli_w.dumps({name: [*values, False]}).rpartition("false")[0].rstrip() + "\n]\n"
    return text


def build_grid(experiment: Experiment) -> tuple[Grid, int]:
    """Return the values of `experiment` by dotted name, and its number of runs.

    No name may be both varied and set.
    """
    settings = expand_shorthand(flatten_settings(experiment.settings))
    _require_allowed_keys("settings", settings, ())
    axes = flatten_settings(experiment.vary)
    _require_allowed_keys("vary", axes, AXIS_KEYS)
    axes = {name: _parse_axis(name, values, experiment.folder) for name, values in axes.items()}
    has_pattern = any(map(file_specs.has_pattern_match, axes.values()))
    is_default = "runs" not in experiment.model_fields_set
    run_count = PATTERN_RUN_COUNT if has_pattern and is_default else experiment.runs
    # The files of a league are the arms, so their axis goes first and their side is scored.
    league = next((name for name in axes if file_specs.is_league(axes[name])), None)
    names = sorted(axes, key=lambda name: name != league)
    axes = {name: file_specs.assign_names(axes[name], experiment.folder) for name in names}
    cell_count = max(len(experiment.cases), 1) * prod(map(len, axes.values()))
    require_count("The number of cells", cell_count, limits.MAX_CELLS)
    require_count("Cells times runs", cell_count * run_count, limits.MAX_TOTAL_RUNS)
    cases = [_flatten_case(case) for case in experiment.cases or [{}]]
    for name in dict.fromkeys(
        name for case in cases for name in case if name not in CASE_ONLY_KEYS
    ):
        scope = [case for case in cases if name in case]
        specs = file_specs.assign_names([case[name] for case in scope], experiment.folder)
        for case, spec in zip(scope, specs, strict=True):
            case[name] = spec
    fields = {key: value for key, value in experiment if key in CASE_KEYS and value is not None}
    if league in ROLES and not experiment.cases:
        fields.setdefault("score", league)
    set_names = (fields.keys() & experiment.model_fields_set).union(settings, *cases)
    for name in (name for axis in axes for name in expand_setting_name(axis)):
        if name in set_names:
            raise SoccerError(f"'{name}' is varied, so it cannot also be set. Remove one.")
        set_names.add(name)
    base = {key: fields[key] for key in fields if key not in axes} | settings
    return Grid(base, axes, cases), run_count


def _flatten_case(case: dict[str, Any]) -> dict[str, Any]:
    """Return `case` with dotted names for its settings. A preset's table remains one value."""
    preset_keys = [key for key in case if key.strip().lower() == "preset"]
    values = flatten_settings(case | dict.fromkeys(preset_keys))
    if preset_keys:
        values["preset"] = case[preset_keys[0]]
    _require_allowed_keys("a case", values, CASE_KEYS)
    return expand_shorthand(values)


def _parse_axis(name: str, values: Any, directory: Path) -> list[Any]:
    values = [values] if parse_file_spec(values) else values
    # The order of a set is not reproducible.
    if isinstance(values, str | Set) or not isinstance(values, Iterable):
        raise SoccerError(f"vary: {name} must be a list of values, not {values!r}.")
    axis = list(islice(values, limits.MAX_CELLS + 1))  # An iterator may be infinite.
    axis = file_specs.expand_patterns(axis, directory)
    if not 1 <= len(axis) <= limits.MAX_CELLS:
        actual = "more" if axis else "none"
        raise SoccerError(f"vary: {name} needs 1 to {limits.MAX_CELLS:,} values, but has {actual}.")
    return axis


def _validate_field(key: str, value: Any) -> None:
    """Raise `SoccerError` if a top-level `key` is unknown, or belongs under vary or settings."""
    singular = key if key in AXIS_KEYS else key.removesuffix("s")
    if singular in AXIS_KEYS and isinstance(value, list | tuple):
        raise SoccerError(f"'{key}' cannot be a list. To compare, list '{singular}' under vary.")
    # TOML parses `keeper.speed = 7` as a table under the field `keeper`.
    is_unknown = key not in Experiment.model_fields
    for name in flatten_settings({key: value}) if is_unknown or key in AXIS_KEYS else ():
        if name in get_setting_names() or name.startswith("learner."):
            raise SoccerError(f"'{name}' is a setting, not a field. Put it under settings.")
    if is_unknown:
        valid_keys = (name for name, field in Experiment.model_fields.items() if not field.exclude)
        raise build_name_error("key", key, valid_keys)


def _require_allowed_keys(section: str, keys: Iterable[str], allowed_keys: Container[str]) -> None:
    """Raise `SoccerError` if `keys` has a field or a case key that `section` does not accept."""
    for key in (key for key in keys if key not in allowed_keys):
        if key in CASE_ONLY_KEYS:
            raise SoccerError(f"'{key}' cannot be in {section}. Put it in one of the cases.")
        if key in Experiment.model_fields:
            hint = " For fewer runs, give a case most_runs." * (key == "runs")
            raise SoccerError(
                f"'{key}' cannot be in {section}: it is a field of the experiment. "
                f"In a file, it goes above the first [table].{hint}"
            )


# The scored role and its opponent, for each group.
THESIS_MATCHUPS: tuple[tuple[Role, str], ...] = (
    ("shooter", "sway"),
    ("keeper", "near"),
    ("keeper", "random"),
)


def thesis(**fields: Any) -> Experiment:
    """Define the thesis's study: two zone learners in both roles, baselines, and `tiles`.

    Args:
        **fields: Fields of `Experiment` to override. Unless `runs` is among them, `tiles` has
            only 10 of the 30 runs, because its runs are the slowest and vary little.

    Returns:
        The experiment, for `soccer.run`.
    """
    cases: list[dict[Any, Any]] = []
    for role, opponent in THESIS_MATCHUPS:
        group = format_label(("against", role, opponent))
        matchup = {"group": group, "score": role, get_other_role(role): opponent}
        for learner in ("default", "textbook"):
            cases.append(matchup | {"arm": learner, role: LEARNED, "learner": learner})
        for baseline in ("random", *(KEEPER_ACTIONS if role == "keeper" else ())):
            cases.append(matchup | {"arm": baseline, role: baseline})
    run_limit = {} if "runs" in fields else {"most_runs": 10}
    # These come last, so that cell indices match those of stored results. Only the shooter uses
    # `tiles`: a keeper gains under one percentage point from it, for a third of the study's time.
    cases.append(cases[0] | {"arm": "tiles", "learner": "tiles"} | run_limit)
    cases.append(cases[2] | {"arm": "centre", "shooter": "centre"})
    return Experiment(**{"name": "thesis", "study": "thesis", "cases": cases} | fields)
