"""Resolving an experiment's values, so that they depend on no user file and no default.

Resolution is idempotent: resolving the spec of a `ResolvedValue` gives the same value and spec.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from soccer.errors import SoccerError
from soccer.experiments.config import LEARNER_KEYS, PLAYER_KEYS, Experiment
from soccer.experiments.file_specs import find_file
from soccer.experiments.labels import get_spec_name
from soccer.players import functions, models
from soccer.players.learners import LEARNERS, Learner, resolve_learner
from soccer.players.registry import LEARNED, is_builtin_random, is_learned, resolve_player
from soccer.rules.parameters import BUILTIN_PRESETS, Parameters, load_preset
from soccer.rules.validation import UNSET, FrozenModel, flatten_settings
from soccer.simulation.settings import parse_setting
from soccer.user_code.runtime import get_timeout
from soccer.user_code.snapshots import find_mutable_parts
from soccer.user_code.source import IMPORT_HAS_TIMEOUT, Source, detach_sources

STRATEGIES, PLAYERS = "strategies", "players"


class ResolvedValue(NamedTuple):
    """A `value` that is ready for simulation, and its `spec` as plain data for experiment.toml."""

    value: Any
    spec: Any
    error: str = ""  # Why its file could not be loaded. `value` is then only a placeholder.


class Copies:
    """The user code and saved players that a result directory must hold a copy of."""

    def __init__(self, experiment: Experiment) -> None:
        self.sources: dict[str, Source] = {}  # By directory name.
        self.players: dict[str, models.Player] = {}  # By relative path.
        self._snapshots = _detach_shared_objects(experiment)

    def add_function(self, function: Any) -> ResolvedValue:
        """Return a snapshot of `function`. Its spec is a built-in's name or the path of a copy."""
        function = function.detach_source(self._snapshots)
        use, options = function.function, {"name": function.name} | function.parameters
        if source := function.source:
            self.sources.setdefault(source.directory_name, source)
            use = f"{STRATEGIES}/{source.directory_name}/{next(iter(source.files))}:{use}"
        return ResolvedValue(function, use if options == {"name": use} else {"use": use} | options)

    def add_player(self, player: Any) -> ResolvedValue:
        """Return a snapshot of a player or function, with a spec that refers to its copies."""
        if isinstance(player, functions.ParameterizedFunction):
            return self.add_function(player)
        if isinstance(player, models.Mixture):
            players, specs, _ = zip(*map(self.add_player, player.players), strict=True)
            pairs = [list(pair) for pair in zip(specs, player.weights, strict=True)]
            mixture = player.model_copy(update={"players": players})
            return ResolvedValue(mixture, {"name": player.name, "mix": pairs})
        detach = partial(functions.ParameterizedFunction.detach_source, shared=self._snapshots)
        player, use = models.map_functions(player, detach, in_trained=True), "random"
        if reward := getattr(player, "reward", None):  # A warm start would call it.
            can_copy = not reward.source or reward.source.find_digest()
            snapshot = reward.detach_source() if can_copy else None
            player = player.model_copy(update={"reward": snapshot})
        if not is_builtin_random(player):
            use = f"{PLAYERS}/{player.digest}.json"
            self.players[use] = player
        spec = use if player.name == use else {"use": use, "name": player.name}
        return ResolvedValue(player, spec)


def resolve_compared_value(
    key: str, spec: Any, experiment: Experiment, role: Any, copies: Copies
) -> ResolvedValue:
    """Like `resolve_value`, but return a file's load error, so that other cells still run."""
    if not (isinstance(spec, Mapping) and spec.get("use") == UNSET and "error" in spec):
        file = find_file(spec)
        if not file or key == "preset" or not (experiment.folder / file.path).is_file():
            return resolve_value(key, spec, experiment, role, copies)
        get_timeout()  # An invalid timeout is not the file's error.
        try:
            with IMPORT_HAS_TIMEOUT.set(True):
                return resolve_value(key, spec, experiment, role, copies)
        except SoccerError as error:
            name = spec.get("name") if isinstance(spec, Mapping) else None
            spec = {"use": UNSET, "name": name or file.get_name(), "error": str(error)}
    placeholder: Any = Learner() if key in LEARNER_KEYS else None
    if key in PLAYER_KEYS:
        player = resolve_player("random", key if key in models.ROLES else role)
        placeholder = player.replace_name(get_spec_name(spec))
    return ResolvedValue(placeholder, spec, str(spec["error"]))


def resolve_value(
    key: str, spec: Any, experiment: Experiment, role: Any, copies: Copies
) -> ResolvedValue:
    """Resolve the `spec` of the field or setting `key`, and record its files in `copies`.

    `role` is the side that `trained_against` plays.
    """
    if key in PLAYER_KEYS:
        if is_learned(spec):
            return ResolvedValue(LEARNED, LEARNED)
        role = key if key in models.ROLES else role
        return copies.add_player(resolve_player(spec, role, experiment.folder))
    if key == "preset":
        return _resolve_preset(spec, experiment.folder)
    if key in LEARNER_KEYS:  # `resolve_named_learner` handles the specs that are not functions.
        function = functions.resolve_function(spec, "learner", experiment.folder)
        resolved = copies.add_function(function)
        return ResolvedValue(resolve_learner(resolved.value), resolved.spec)
    value = parse_setting(key, spec, experiment.folder)
    if key == "keeper.actions" and value:
        players, specs, _ = zip(*map(copies.add_player, value), strict=True)
        return ResolvedValue([*players], [*specs])
    if isinstance(value, models.Policy | functions.Function):
        return copies.add_player(value)
    value = "zones" if key == "state" else _normalize_value(key, value)
    if key == "episodes" and isinstance(value, float) and value.is_integer():
        value = int(value)
    return ResolvedValue(value, value)


def resolve_named_learner(name: str, experiment: Experiment, copies: Copies) -> ResolvedValue:
    """Resolve a built-in learner, or an entry of `experiment.learners`."""
    specs, base = flatten_settings(experiment.learners.get(name, {})), LEARNERS.get(name, Learner())
    fields = {
        key: resolve_value(f"learner.{key}", specs[key], experiment, None, copies) for key in specs
    }
    learner = base.changed({key: fields[key].value for key in fields}, f"learners.{name}.")
    function_specs = {kind: fields[kind].spec for kind in learner.get_functions()}
    return ResolvedValue(learner, _serialize_model(learner, base) | function_specs)


def _resolve_preset(spec: Any, directory: Path) -> ResolvedValue:
    def load_base(name: str) -> Parameters:
        return load_preset(name) if name.lower() in BUILTIN_PRESETS else Parameters()

    if isinstance(spec, Mapping) and spec.keys() == {"use", "name"}:
        name, parameters = str(spec["name"]), _resolve_preset(spec["use"], directory).value
    elif isinstance(spec, Mapping):
        name = str(spec.get("name", "preset"))
        # A stored table is complete. A rule that it lacks is newer, and is disabled by default.
        is_complete = spec.keys() >= {"pitch", "ball", "shooter", "keeper", "start", "shots"}
        base = Parameters() if is_complete else load_base(name)
        parameters = base.changed({key: spec[key] for key in spec if key != "name"})
    elif isinstance(spec, Parameters):
        name, parameters = "preset", spec
    elif (text := str(spec).strip()).lower().endswith(".toml"):
        name, parameters = Path(text).stem, load_preset(directory / text)
    else:
        name, parameters = text.lower(), load_preset(text)
    return ResolvedValue(parameters, {"name": name} | _serialize_model(parameters, load_base(name)))


def _serialize_model(model: FrozenModel, base: FrozenModel) -> dict[str, Any]:
    """Return all fields of `model`. A None is omitted, unless it overrides a value of `base`."""
    old, new = base.to_flat_dict(), model.to_flat_dict()
    unset = {name: UNSET for name in new if new[name] is None and old[name] is not None}
    return model.model_dump(mode="json", exclude_none=True) | unset


def _normalize_value(name: str, value: Any) -> Any:
    """Return the `value` of the setting `name` in the types that TOML can store."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_normalize_value(name, item) for item in value]
    if not isinstance(value, int | float | str | None):
        raise SoccerError(f"{name} must be a number, a string or a list of them, not {value!r}.")
    return UNSET if value is None else value


def _detach_shared_objects(experiment: Experiment) -> dict[int, Source]:
    """Return, by `id`, joint snapshots of the callables that share mutable state in some cell."""
    axes = {"": [dict(experiment) | {"vary": (), "cases": ()}]}
    axes |= flatten_settings(experiment.vary) | {"cases": experiment.cases}
    sources, uses = {}, []
    for axis, values in axes.items():
        for index, value in enumerate(values if isinstance(values, list | tuple) else ()):
            for item in _find_user_callables(value):
                sources[id(item)] = Source(functions.get_callable_name(item), in_memory_object=item)
                uses.append((id(item), axis, index))
    if len(sources) < 2:
        return {}
    parts = {key: find_mutable_parts(s.in_memory_object, s.function) for key, s in sources.items()}
    groups = {key: frozenset([key]) for key in sources}
    for (key, axis, index), (other_key, other_axis, other_index) in combinations(uses, 2):
        can_share_cell = axis != other_axis or index == other_index
        if can_share_cell and parts[key].keys() & parts[other_key].keys():
            merged = groups[key] | groups[other_key]
            groups |= dict.fromkeys(merged, merged)
    snapshots: dict[int, Source] = {}
    for group in dict.fromkeys(groups.values()):
        if len(keys := [key for key in sources if key in group]) > 1:
            snapshots |= zip(keys, detach_sources([sources[key] for key in keys]), strict=True)
    return snapshots


def _find_user_callables(value: Any) -> Iterator[Any]:
    """Yield the in-memory callables in a spec, at any depth, except for the built-in ones."""
    value = functions.normalize_spec(value) if isinstance(value, partial) else value
    builtins = (item for table in functions.BUILTIN_FUNCTIONS.values() for item in table.values())
    if isinstance(value, functions.ParameterizedFunction):
        if value.source and value.source.in_memory_object is not None:
            yield value.source.in_memory_object
    elif isinstance(value, models.BasePlayer):
        yield from _find_user_callables([*value.get_functions()])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _find_user_callables(item)
    elif callable(value) and not any(value is builtin for builtin in builtins):
        yield value
