"""Upgrading data of earlier releases as it is loaded. Only this module handles old formats."""

import dataclasses
import hashlib
import inspect
import re
from collections import namedtuple
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soccer
from soccer.errors import SoccerError, StrategyError

# Stored copies of users' code refer to these. A copy is never rewritten, as its digest names it.
MOVED_NAMES = {
    "soccer.strategies.snapshot": "soccer.user_code.snapshots",
    "soccer.strategies.snapshot._itself": "soccer.user_code.snapshots._return_argument",
    "soccer.strategies.source": "soccer.user_code.source",
    "soccer.strategies.functions": "soccer.players.functions",
    "soccer.strategies.players": "soccer.players.models",
    "soccer.rules.zones.Observer": "soccer.rules.zones.Discretization",
    "soccer.learning.outside.Acting": "soccer.learning.external.ExternalPolicyState",
    "dataclasses._MISSING_TYPE": "soccer.migrations._MissingType",  # Python 3.15 has no such class.
}
# In release 0.1.0, `goalie` had only these parameters and defaults, and behaved as with the rest 0.
_GOALIE_DEFAULTS = {"depth": 2.4, "pivot": 3.3, "cover": 0.6}
_GOALIE_ADDITIONS = dict.fromkeys(("slack", "lunge", "doubt", "wide_angle"), 0.0)
# Before model version 3, only these group labels marked an experiment as the thesis's study.
_THESIS_GROUPS = ["shooter against sway", "keeper against near", "keeper against random"]
_DATACLASS_METHODS = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}
_DATACLASS_METHODS |= {"__lt__", "__le__", "__gt__", "__ge__"}
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


def upgrade_player(data: dict[str, Any], version: int, directory: Path) -> None:
    """Upgrade in place the JSON `data` of a player, which has format `version` in `directory`."""
    for table in list(_iterate_tables(data)) if version < 3 else ():
        is_goalie = table.get("function") == "goalie" and "source" not in table
        if is_goalie and table["parameters"].keys() == _GOALIE_DEFAULTS.keys():
            table["parameters"] = _GOALIE_DEFAULTS | table["parameters"] | _GOALIE_ADDITIONS
        if "against" in table.get("training", ()):  # A name identifies only a built-in opponent.
            table["training"]["game"] = table["training"]["against"]
        if version == 1 and "source" in table:
            table["source"] = _read_standalone_copy(directory / table["source"])


def upgrade_experiment(table: dict[str, Any]) -> dict[str, Any]:
    """Upgrade in place, and return, the `table` of a result's experiment.toml."""
    if table.get("model_version") not in (1, 2):
        return table
    cases = table.get("cases", [])
    groups = list(dict.fromkeys(case.get("group") for case in cases))
    if groups == _THESIS_GROUPS and "vary" not in table:
        table["study"] = "thesis"
    for scope in (*cases, table):
        setting_names = {*table.get("settings", ()), *table.get("vary", ()), *scope}
        for goalie in (spec for spec in _iterate_tables(scope) if spec.get("use") == "goalie"):
            goalie |= {} if "slack" in goalie else _GOALIE_ADDITIONS
            for name, default in _GOALIE_DEFAULTS.items():
                # An old default must not conflict with a setting, as the goalie's own value would.
                if goalie.get(name) == default and f"goalie.{name}" in setting_names:
                    del goalie[name]
    return table


def upgrade_model_state(cls: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled `state` of a pydantic `cls`, with defaults for the fields added since."""
    missing_names = cls.model_fields.keys() - state["__dict__"].keys()
    defaults = {name: cls.model_fields[name].default for name in missing_names}
    return state | {"__dict__": state["__dict__"] | defaults}


def resolve_moved_name(module: str, name: str) -> tuple[str, str]:
    """Return the current module and name of a global that a stored pickle refers to."""
    if re.match(r"soccer\.(?!figures)", module) and name in soccer.__all__:
        return "soccer", name
    if path := MOVED_NAMES.get(f"{module}.{name}"):
        module, _, name = path.rpartition(".")
    return MOVED_NAMES.get(module, module), name


def _iterate_tables(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dictionary in the nested dictionaries and lists of `value`."""
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key not in ("q_values", "visits")]
    for item in value if isinstance(value, list) else ():
        yield from _iterate_tables(item)


def _read_standalone_copy(path: Path) -> tuple[Path, dict[str, bytes]]:
    """Return the path and the files of a format 1 copy: one file that is named for its digest."""
    if not path.is_file():
        raise SoccerError(f"Cannot read {path}: the file does not exist.")
    content = path.read_bytes()
    normalized = content.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf")
    normalized = re.sub(rb"(?m)^# From .+, line \d+\.$", b"", normalized)
    if not path.stem.endswith(hashlib.sha256(normalized).hexdigest()[:12]):
        raise SoccerError(f"{path} has been edited: its digest does not match its name.")
    return path, {path.name: content}


def _regenerate_methods(cls: Any, names: set[str]) -> None:
    """Rebuild the generated methods, stored as another Python's bytecode, of a data class."""
    if "_fields" in vars(cls) and "__new__" in names:
        defaults = cls._field_defaults.values()
        cls.__new__ = namedtuple(cls.__name__, cls._fields, defaults=defaults).__new__
    if "__dataclass_fields__" not in vars(cls):
        return
    for name in names & _DATACLASS_METHODS:
        delattr(cls, name)
    slots = {name: item for name, item in vars(cls).items() if inspect.ismemberdescriptor(item)}
    cls.__annotations__ = {name: field.type for name, field in cls.__dataclass_fields__.items()}
    for name, field in cls.__dataclass_fields__.items():
        options = {key: getattr(field, key) for key in _FIELD_OPTIONS}
        setattr(cls, name, dataclasses.field(**options))
    options = {key: getattr(cls.__dataclass_params__, key) for key in _DATACLASS_OPTIONS}
    dataclasses.dataclass(cls, **options)
    for name, descriptor in slots.items():
        setattr(cls, name, descriptor)


def _make_function(factory: Any, code: Any, *arguments: Any) -> Any:
    return _ForeignFunction(code) if isinstance(code, str) else factory(code, *arguments)


def _set_function_state(set_state: Any, function: Any, state: Any) -> None:
    if not isinstance(function, _ForeignFunction):
        set_state(function, state)


def _set_class_state(set_state: Any, cls: Any, state: Any) -> None:
    set_state(cls, state)
    methods = {name: inspect.unwrap(value) for name, value in vars(cls).items() if callable(value)}
    if names := {name for name in methods if isinstance(methods[name], _ForeignFunction)}:
        _regenerate_methods(cls, names)


class _MissingType:
    """Unpickles as the running Python's sentinel for a dataclass field without a default."""

    def __new__(cls) -> Any:
        return dataclasses.MISSING


class _ForeignFunction:
    """A placeholder for a function that was stored as another Python version's bytecode."""

    def __init__(self, tag: str) -> None:
        self.tag = tag

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise StrategyError(f"a function was saved as bytecode only, and requires {self.tag}")


# By name, wrappers for cloudpickle's functions. They take a Python's tag in place of its bytecode.
FOREIGN_BYTECODE_WRAPPERS: dict[str, Any] = {
    "_make_function": _make_function,
    "_function_setstate": _set_function_state,
    "_class_setstate": _set_class_state,
}
