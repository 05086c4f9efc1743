"""Expanding an experiment into its cells, which are all validated before any of them runs."""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from soccer import limits
from soccer.analysis.best_response import require_searchable
from soccer.engine.state import OUTCOMES
from soccer.errors import SoccerError, StrategyError, build_name_error, require_count, warn_once
from soccer.experiments import config, labels
from soccer.experiments.config import (
    CASE_KEYS,
    LEARNER_KEYS,
    PLAYER_KEYS,
    THESIS_MATCHUPS,
    Experiment,
    Grid,
)
from soccer.experiments.resolution import (
    Copies,
    ResolvedValue,
    resolve_compared_value,
    resolve_named_learner,
    resolve_value,
)
from soccer.learning.tables import size_tables
from soccer.players.learners import LEARNERS, Learner, normalize_learner_name
from soccer.players.models import ROLES, Role, get_other_role
from soccer.players.registry import LEARNED, is_learned
from soccer.rules import MODEL_VERSION
from soccer.rules.parameters import Rewards
from soccer.rules.validation import UNSET
from soccer.rules.zones import expand_shorthand
from soccer.simulation import settings
from soccer.simulation.policy_map import verify_states
from soccer.simulation.setup import Setup, infer_preset
from soccer.user_code.source import Scope, Source

TRAINING_KEYS = ("learner", "episodes", "trained_against")
MAX_LISTED_FAILURES = 5
HINT_PREFIX = "To reproduce it"
# The default of `best_found` is true for up to this number of distinct setups.
MAX_DEFAULT_SEARCH_SETUPS = 6
# An estimate, for the limit on Q-values.
WEIGHTS_PER_TILING = 3_000


@dataclass(frozen=True)
class Cell:
    """One resolved combination of a case and a value from each axis."""

    index: int
    specs: dict[str, Any]  # As in experiment.toml. It has `TRAINING_KEYS` only if a side learns.
    labels: dict[str, Any]  # Its first columns in the tables. `arm` is compared within `group`.
    role: Role  # The side that is scored.
    setup: Setup  # For the test.
    training: Setup | None  # Of `learner`. It precedes that of an attacker.
    learner: Any  # A `Learner`, or None without `training`.
    episode_count: int  # Of each training, or 0.
    max_run_count: int
    attacker: Learner | None = None  # It trains the shooter of `setup` against the frozen keeper.

    @property
    def trained_setups(self) -> list[Setup]:
        """The setups that each run trains in, in order."""
        return [*filter(None, [self.training, self.setup if self.attacker else None])]

    @property
    def learners(self) -> dict[str, Learner]:
        """The learners that train, by field name."""
        return {key: learner for key in LEARNER_KEYS if (learner := getattr(self, key))}

    @property
    def setups(self) -> list[Setup]:
        """The setup of the test, followed by that of the training if there is one."""
        return [self.setup, self.training] if self.training else [self.setup]

    @cached_property
    def digest(self) -> str:
        """A hash of `specs`, which covers user code because a copy's path has its digest."""
        text = json.dumps([self.index, self.role, self.specs], sort_keys=True)
        text += str(self.learner and self.learner.digest)
        text += str(self.attacker.digest) if self.attacker else ""
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @property
    def sources(self) -> list[Source]:
        """The sources of all user functions in the cell's training and test."""
        functions = [function for setup in self.setups for function in setup.get_functions()]
        for learner in self.learners.values():
            functions += learner.get_functions().values()
        return [function.source for function in functions if function.source]

    @property
    def learning_role(self) -> Role:
        """The role whose curves are stored: the attacker, or in self-play the scored one."""
        return self.role if self.setup.is_self_play else self.setup.learning_policy.role

    @property
    def is_searchable(self) -> bool:
        """Whether the cell has one learner, with the same states as a policy search."""
        policies = [] if self.attacker else self.setup.learning_policies
        return len(policies) == 1 and not policies[0].tilings and self.learner.uses_table

    def format_json(self) -> str:
        """Return the cell's line of cells.jsonl."""
        row = {"cell": self.index, "role": self.role, "labels": self.labels, "values": self.specs}
        return json.dumps(row, ensure_ascii=False, sort_keys=True) + "\n"

    def find_unused_reason(self, name: str, is_varied: bool) -> str | None:
        """Return the text that follows "NAME has no effect", or None if `name` has an effect."""
        if self.attacker and (name == "shooter" or _configures_learner(name)):
            return self._find_reason_with_attacker(name, is_varied)
        if name in TRAINING_KEYS and not self.trained_setups:
            hint = ". For the length of the test, set test_episodes" * (name == "episodes")
            return f" unless one side is '{LEARNED}'{hint}"
        is_zone_rule = name.startswith("zones") and name in settings.get_rule_names()
        if name in CASE_KEYS or (is_zone_rule and not is_varied):  # Outcomes are counted by zone.
            return None
        reasons = [settings.find_unused_reason(setup, name, is_varied) for setup in self.setups]
        return reasons[0] if all(reasons) else None

    def _find_reason_with_attacker(self, name: str, is_varied: bool) -> str | None:
        """Implement `find_unused_reason` for a name that affects only the keeper's training."""
        if name == "shooter" and is_learned(self.specs[name]):
            return None
        if not self.training:
            return f" with an attacker, unless the keeper is '{LEARNED}'"
        if name == "shooter" and "trained_against" in self.specs:
            return " with an attacker, because the keeper trains against trained_against"
        if name in CASE_KEYS:
            return None
        return settings.find_unused_reason(self.training, name, is_varied)


class Plan:
    """The validated cells of an experiment.

    Attributes:
        axes: The labels of the values of each varied name.
        arm_axis: The axis along which arms differ. It is None if the cases are the arms.
        table: The content of experiment.toml.
        failures: By cell index, the errors from loading or running user code during planning.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.copies = Copies(experiment)
        self.failures: dict[int, str] = {}
        self._row_counts: dict[Any, int] = {}
        names = sorted({*LEARNERS, *experiment.learners})
        self._learners = {key: resolve_named_learner(key, experiment, self.copies) for key in names}
        grid, run_count = config.build_grid(experiment)
        self.experiment = experiment.model_copy(update={"runs": run_count})
        self.grid = self._resolve_grid(*grid)
        self._axis_specs = {key: [v.spec for v in axis] for key, axis in self.grid.axes.items()}
        self.axes = {key: labels.build_axis_labels(key, s) for key, s in self._axis_specs.items()}
        self.numeric_axes = [name for name in self.axes if not isinstance(self.axes[name][0], str)]
        first_axis = min(self.axes, key=lambda name: name in self.numeric_axes, default=None)
        self.arm_axis = None if experiment.cases else first_axis
        self.cells = self._assign_roles(list(self._generate_cells()))
        if len(self.failures) == len(self.cells):
            raise StrategyError(format_failures(self.failures.values()))
        self.table = self._build_table(self._validate_effects())
        self._validate_arms()
        self.has_search = self._should_search()
        self.is_sweep = len(self.cells) > 1 and bool(
            self.axes.keys() - {*PLAYER_KEYS, *LEARNER_KEYS}
        )

    def _resolve_grid(self, base: dict, axes: dict, cases: list[dict]) -> Grid:
        def resolve_entry(key: str, spec: Any, scope: list[dict] = cases) -> ResolvedValue:
            shooters, keepers = (axes.get(r) or [(base | case)[r] for case in scope] for r in ROLES)
            is_attacked = any("attacker" in base | axes | case for case in scope)
            is_self_play = all(map(is_learned, shooters + keepers)) and not is_attacked
            if key == "trained_against" and is_self_play:
                return ResolvedValue(spec, spec)  # `_build_cell` rejects it, whatever its role.
            if key == "attacker" and (spec is None or str(spec).strip().lower() == UNSET):
                return ResolvedValue(None, UNSET)
            if key in LEARNER_KEYS and (name := normalize_learner_name(spec, self._learners)):
                return ResolvedValue(self._learners[name].value, name)
            opponent = "shooter" if is_attacked or any(map(is_learned, keepers)) else "keeper"
            resolve = resolve_value if key in base and scope is cases else resolve_compared_value
            return resolve(key, spec, self.experiment, opponent, self.copies)

        grid = Grid(
            {key: resolve_entry(key, base[key]) for key in base},
            {key: [resolve_entry(key, spec) for spec in axes[key]] for key in axes},
            [{key: resolve_entry(key, case[key], [case]) for key in case} for case in cases],
        )
        if "preset" in base and "preset" not in self.experiment.model_fields_set:
            tables = [grid.base, *(case for case in grid.cases if "preset" not in case)]
            entries = itertools.chain(*grid.axes.values(), *(table.values() for table in tables))
            parameters = infer_preset((entry.value for entry in entries), {*base, *axes})
            if parameters != grid.base["preset"].value:
                grid.base["preset"] = resolve_entry("preset", parameters)
        return grid

    def _generate_cells(self) -> Iterator[Cell]:
        """Yield the cells, checking limits at each one so that large tables never fill memory."""
        (base, axes, cases), q_value_count, episode_count = self.grid, 0, 0
        points = itertools.product(*(range(len(axis)) for axis in axes.values()))
        for index, (point, case) in enumerate(itertools.product(points, cases)):
            indices = dict(zip(axes, point, strict=True))
            entries = base | case | {name: axes[name][indices[name]] for name in axes}
            cell = self._build_cell(index, entries, {n: self.axes[n][indices[n]] for n in axes})
            for error in (entry.error for entry in entries.values() if entry.error):
                self.failures.setdefault(index, error)
            for source in cell.sources:
                source.verify_integrity()  # Reject untrusted code before a directory is created.
            counter_count = cell.setup.parameters.build_discretization().zone_count * len(OUTCOMES)
            table_size = sum(self._count_q_values(cell, setup) for setup in cell.trained_setups)
            training_count = len(cell.trained_setups) * cell.episode_count
            run_count = min(self.experiment.runs, cell.max_run_count)
            q_value_count += run_count * max(counter_count, table_size)
            episode_count += run_count * (training_count + self.experiment.test_episodes)
            require_count("The total number of Q-values", q_value_count, limits.MAX_TOTAL_Q_VALUES)
            require_count("The total number of episodes", episode_count, limits.MAX_TOTAL_EPISODES)
            yield cell

    def _build_cell(self, index: int, entries: dict[str, ResolvedValue], axis_labels: dict) -> Cell:
        values = expand_shorthand({name: entry.value for name, entry in entries.items()})
        max_run_count = values.get("most_runs", limits.MAX_RUNS)
        require_count("episodes", values["episodes"], limits.MAX_EPISODES)
        # With one run, this cell would lack the confidence interval that the others have.
        require_count("most_runs", max_run_count, limits.MAX_RUNS, minimum=2)
        setup, training = _resolve_setups(values)
        attacker = setup.learner if values.get("attacker") else None
        omitted = set() if training else {*TRAINING_KEYS} - {"episodes" if attacker else None}
        specs = {key: entries[key].spec for key in entries if key not in omitted}
        row: dict[str, Any] = {role: setup.get_player(role).name for role in ROLES}
        row["learner"] = labels.get_spec_name(specs.get("learner", ""))
        if any("attacker" in table for table in (entries, *self.grid.cases)):
            row["attacker"] = labels.get_spec_name(specs.get("attacker", UNSET))
        row |= axis_labels
        group, arm = labels.build_cell_labels(row, specs, [*self.axes], self.arm_axis)
        row = {"group": labels.format_label(group), "arm": labels.format_label(arm)} | row
        if (role := values.get("score", "shooter")) not in ROLES:  # See `_assign_roles`.
            raise build_name_error("side to score", role, ROLES)
        learner, count = training and training.learner, specs.get("episodes", 0)
        return Cell(
            index, specs, row, role, setup, training, learner, count, max_run_count, attacker
        )

    def _assign_roles(self, cells: list[Cell]) -> list[Cell]:
        """Return `cells` with the inferred role of their group, unless they set `score`."""
        (base, _, cases), groups, roles = self.grid, defaultdict(list), {}
        has_attacker = any(cell.attacker for cell in cells)
        for cell in cells:
            groups[cell.labels["group"]].append(cell)
        for group, arms in groups.items():
            names = _find_differences([base | cases[arm.index % len(cases)] for arm in arms])
            name_lists = [["keeper"]] if has_attacker else [names, [*self.axes]]
            roles[group] = _select_scored_role(arms, name_lists)
        return [
            cell if "score" in cell.specs else replace(cell, role=roles[cell.labels["group"]])
            for cell in cells
        ]

    def _count_q_values(self, cell: Cell, setup: Setup) -> int:
        """Return the estimated number of Q-values of one training of `cell` in `setup`."""
        action_count = sum(len(policy.actions) for policy in setup.learning_policies)
        tiling_count = setup.learner.tilings if setup.learner else 0
        return action_count * self._count_rows(cell, setup) + WEIGHTS_PER_TILING * tiling_count

    def _count_rows(self, cell: Cell, setup: Setup) -> int:
        """Return the initial number of rows in the Q-table of a `setup` that `cell` trains in."""
        if not any(policy.state for policy in setup.learning_policies):
            return len(setup.learning_policies[0].q_values)
        if (key := setup.digest) not in self._row_counts:
            try:
                policy = size_tables(setup, Scope()).learning_policies[0]
                self._row_counts[key] = len(policy.q_values)
            except StrategyError as error:
                self.failures[cell.index] = f"Before training, in random play: {error}"
        return self._row_counts.get(key, 0)

    def _validate_effects(self) -> set[tuple[int, str]]:
        """Raise `SoccerError` for a value with no effect in any cell, unless it is exempt.

        Returns the case number and name of each exempt value: defaults and allowed settings.
        """
        unused = [*self._find_unused_values(), *self._find_unused_constants()]
        for case, name, reason in unused:
            entry = (self.grid.base, *self.grid.cases)[case].get(name)
            spec = entry and (entry.spec["name"] if name == "preset" else entry.spec)
            if entry and (field := Experiment.model_fields.get(name)) and spec == field.default:
                continue
            message = f"{name} has no effect{f' in case {case}' * bool(case)}{reason}."
            # Earlier model versions accept unused settings, and their experiments must still run.
            is_old = self.experiment.model_version < MODEL_VERSION
            is_setting = name.startswith((*settings.get_rule_names(), "learner.", "learners."))
            if not (is_setting and (is_old or name in self.experiment.allow_unused)):
                raise SoccerError(message)
            warn_once(message)
        return {(case, name) for case, name, _ in unused}

    def _find_unused_values(self) -> Iterator[tuple[int, str, str]]:
        """Yield the case number (0 for the base and axes), name and reason of each unused value."""
        base, axes, cases = self.grid
        for case, names in enumerate((base | axes, *cases)):
            scope = self.cells[case - 1 :: len(cases)] if case else self.cells
            for name in names:
                cells = [c for c in scope if case or name not in cases[c.index % len(cases)]]
                if not cells:
                    yield case, name, ", because the cases override it"
                elif all(cell.find_unused_reason(name, name in axes) for cell in cells):
                    setups = (setup for cell in self.cells for setup in cell.setups)
                    keys = {*(CASE_KEYS if case else (*TRAINING_KEYS, "shooter"))}
                    keys.update(*map(settings.get_parameter_names, setups))
                    settings.require_valid_name(name, sorted(keys))
                    cell = max(cells, key=lambda cell: bool(cell.training))
                    yield case, name, str(cell.find_unused_reason(name, name in axes))

    def _find_unused_constants(self) -> Iterator[tuple[int, str, str]]:
        """Yield the unused constants in `learners`, in the format of `_find_unused_values`."""
        for name, (learner, *_) in self._learners.items():
            variants = [
                variant
                for cell in self.cells
                for key, variant in cell.learners.items()
                if cell.specs[key] == name
            ]
            if not variants and learner != LEARNERS.get(name):
                raise SoccerError(f"learners.{name} has no effect: no cell trains with '{name}'.")
            for field, default in LEARNERS.get(name, Learner()):
                is_changed = getattr(learner, field) != default
                if is_changed and not any(variant.uses_field(field) for variant in variants):
                    yield 0, f"learners.{name}.{field}", settings.UNUSED_BY_LEARNER

    def _build_table(self, unused: set[tuple[int, str]]) -> dict[str, Any]:
        """Return the content of experiment.toml. `unused` settings go in `allow_unused`."""
        omitted = {(case, name) for case, name in unused if name in Experiment.model_fields}
        base, *cases = (
            {name: entry.spec for name, entry in entries.items() if (case, name) not in omitted}
            for case, entries in enumerate((self.grid.base, *self.grid.cases))
        )
        used = [cell.specs[key] for cell in self.cells for key in cell.learners]
        sections = {
            "study": "thesis" if self._is_thesis() else None,
            **{key: base[key] for key in CASE_KEYS if key in base},
            "settings": {name: base[name] for name in sorted(base) if name not in CASE_KEYS},
            "vary": self._axis_specs,
            "cases": cases if self.experiment.cases else [],
            "learners": {
                name: spec for name, (_, spec, _) in self._learners.items() if name in used
            },
            "allow_unused": sorted({name for _, name in unused - omitted}),
        }
        table = {"format": config.EXPERIMENT_FORMAT, "model_version": MODEL_VERSION}
        header_keys = {"name", "seed", "runs", "test_episodes", "best_found"}
        table |= self.experiment.model_dump(include=header_keys, exclude_none=True)
        return table | {key: section for key, section in sections.items() if section}

    def _is_thesis(self) -> bool:
        """Return whether the experiment has study="thesis" and the thesis's matchups."""
        matchups = ((c.role, c.setup.get_player(get_other_role(c.role)).name) for c in self.cells)
        is_intact = tuple(dict.fromkeys(matchups)) == THESIS_MATCHUPS and not self.axes
        return bool(self.experiment.study) and is_intact and any(c.training for c in self.cells)

    def _validate_arms(self) -> None:
        """Raise `SoccerError` unless the arms of each group have unique names and one role."""
        counts = Counter((cell.labels["group"], cell.labels["arm"]) for cell in self.cells)
        (_, arm), count = counts.most_common(1)[0]
        if count > 1:
            raise SoccerError(f"{count} cases have arm='{arm}'. Arm names must be unique.")
        roles = {cell.labels["group"]: cell.role for cell in self.cells}
        for cell in self.cells:
            if cell.role != roles[group := cell.labels["group"]]:
                raise SoccerError(f"The arms of group '{group}' score different sides. Set score.")

    def _should_search(self) -> bool:
        """Return the effective `best_found`, and raise `SoccerError` if no search is possible."""
        setups = {cell.setup.digest: cell for cell in self.cells if cell.is_searchable}
        is_requested = self.experiment.best_found
        if is_requested is False or (
            is_requested is None and len(setups) > MAX_DEFAULT_SEARCH_SETUPS
        ):
            return False
        if is_requested and not setups:
            raise SoccerError(
                f"best_found has no effect unless one side is '{LEARNED}' (tabular), "
                "and there is no attacker."
            )
        cells = [cell for cell in setups.values() if cell.index not in self.failures]
        policies = [
            c.setup.learning_policy.pad_tables(self._count_rows(c, c.setups[-1])) for c in cells
        ]
        for policy in policies if is_requested else ():
            require_searchable(policy)
        return is_requested or all(len(p.q_values) <= limits.MAX_SEARCH_STATES for p in policies)


def format_failures(messages: Iterable[str]) -> str:
    """Return the first distinct error `messages`, one per line, ignoring differences in hints."""
    distinct: dict[str, str] = {}
    for message in messages:
        distinct.setdefault(message.partition(HINT_PREFIX)[0], message)
    return "\n".join([*distinct.values()][:MAX_LISTED_FAILURES])


def _configures_learner(name: str) -> bool:
    """Return whether `name` affects only the training of `learner`, and not that of an attacker."""
    section = name.partition(".")[0]
    return section in ("learner", "trained_against", "rewards", *settings.TRAINING_SETTINGS)


def _resolve_setups(values: dict[str, Any]) -> tuple[Setup, Setup | None]:
    """Return a cell's test setup, and the training setup of `learner` or None."""
    attacker, opponent = values.get("attacker"), values.get("trained_against")
    if attacker:
        attack_values = {key: values[key] for key in values if not _configures_learner(key)}
        attack_values |= {"shooter": LEARNED, "learner": attacker}
        # A preset's rewards by outcome may be the keeper's.
        attack_values["preset"] = values["preset"].model_copy(update={"rewards": Rewards()})
        if not is_learned(values["keeper"]):
            return _resolve_setup(attack_values), None
        training = _resolve_setup(values | {"shooter": opponent or values["shooter"]})
        attack = _resolve_setup(attack_values | {"keeper": "still"})
        return attack.replace_player(training.keeper), training
    setup = _resolve_setup(values)
    if not setup.learning_roles or opponent is None:
        return setup, setup if setup.learning_roles else None
    if setup.is_self_play:
        raise SoccerError(
            "trained_against needs a fixed opponent in the test, but both shooter and "
            f"keeper are '{LEARNED}'. Name that opponent, or vary it instead."
        )
    return setup, _resolve_setup(values | {setup.opponent.role: opponent})


def _resolve_setup(values: dict[str, Any]) -> Setup:
    shooter, keeper, preset, learner = (values[key] for key in (*ROLES, "preset", "learner"))
    overrides = {name: value for name, value in values.items() if name not in CASE_KEYS}
    setup = settings.resolve_settings(shooter, keeper, preset, overrides, learner, validate=False)
    return verify_states(setup)


def _find_differences(cases: list[dict[str, ResolvedValue]]) -> list[str]:
    """Return the names whose values differ between `cases`, players first.

    If both players differ, neither is the subject of the comparison, and both are omitted.
    """
    first, *others = ({name: case[name].spec for name in case} for case in cases)
    names = dict.fromkeys(itertools.chain(ROLES, first, *others))
    differences = [n for n in names if any(other.get(n) != first.get(n) for other in others)]
    return differences[2:] if differences[:2] == [*ROLES] else differences


def _select_scored_role(arms: list[Cell], name_lists: list[list[str]]) -> Role:
    """Return the role to score in a group. The first of `name_lists` that implies a role decides.

    A name implies the role that learns if it affects training, or else the role that it configures.
    """
    learning_roles = [role for role in ROLES if any(role in a.setup.learning_roles for a in arms)]
    for names in name_lists:
        if learning_roles and any(map(_configures_learner, names)):
            break
        for name, role, arm in itertools.product(names, ROLES, arms):
            functions = arm.setup.get_player(role).get_functions(in_trained=False)
            if name == role or any(name in function.settings for function in functions):
                return role
    if learning_roles:
        return learning_roles[0]
    all_names = itertools.chain(*name_lists)
    return "keeper" if any(name.startswith("keeper.") for name in all_names) else "shooter"
