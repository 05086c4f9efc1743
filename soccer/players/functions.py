"""Built-in and users' functions with their parameter values, and the specs that name them."""

import ast
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, InstanceOf, model_validator

from soccer import limits
from soccer.errors import SoccerError, build_name_error
from soccer.rules.validation import FrozenModel, Settings
from soccer.strategies import features, keepers, penalties, positioning, shooters
from soccer.trust_store import CALL_PATTERN, parse_file_spec
from soccer.user_code import signatures
from soccer.user_code.loader import PrivateModules, format_path
from soccer.user_code.signatures import is_parameter, normalize_number
from soccer.user_code.source import Source

BUILTIN_FUNCTIONS: dict[str, dict[str, Any]] = {
    "shooter": shooters.BUILTIN_SHOOTERS | penalties.BUILTIN_SHOOTERS,
    "keeper": keepers.BUILTIN_KEEPERS | positioning.BUILTIN_KEEPERS | penalties.BUILTIN_KEEPERS,
    "features": features.BUILTIN_FEATURES,
}


class ParameterizedFunction(FrozenModel):
    """A function and its parameter values. A built-in function has no `source`.

    Subclasses define `job`, the function's kind: a key of `signatures.SIGNATURES`.
    """

    name: str
    function: str
    parameters: dict[str, bool | int | float] = Field(max_length=limits.MAX_STRATEGY_PARAMETERS)
    source: InstanceOf[Source] | None = Field(None, exclude=True)

    @property
    def _kind(self) -> str:
        return self.job  # type: ignore[attr-defined]

    @property
    def digest(self) -> str:
        """A string that changes with the function's name, parameter values and code."""
        return self.model_dump_json() + (self.source.digest if self.source else "")

    @property
    def settings(self) -> dict[str, str]:
        """The name of each parameter, by the name of its setting, such as charge.gain."""
        return {f"{self.function}.{name}".lower(): name for name in self.parameters}

    @property
    def parameter_suffix(self) -> str:
        """The non-default parameters in spec syntax, such as "(gain=2)", or an empty string."""
        text = ", ".join(f"{name}={value!r}" for name, value in self.get_overrides().items())
        return text and f"({text})"

    def get_prototype(self) -> Any:
        """Return an instance of the callable to inspect and compile, but not to run."""
        if self.source:
            return self.source.get_prototype()
        return BUILTIN_FUNCTIONS[self._kind][self.function]

    def get_defaults(self) -> dict[str, Any]:
        """Return the default value of each parameter."""
        return signatures.get_default_parameters(self.get_prototype(), self._kind, self.function)

    def bind_parameters(self, instance: Any) -> Any:
        """Return `instance`, a callable of this function, with the non-default values bound."""
        overrides = self.get_overrides()
        return partial(instance, **overrides) if overrides else instance

    def apply_settings(self, settings: Settings) -> Self:
        """Return a copy with the parameter values in the flat `settings` applied."""
        values = {name: settings[key] for key, name in self.settings.items() if key in settings}
        if conflicts := values and values.keys() & self.get_overrides().keys():
            name = f"{self.function}.{min(conflicts)}".lower()
            raise SoccerError(f"{name} is set both in settings and in {self.name}. Remove one.")
        return self.replace_parameters(**values)

    def replace_parameters(self, **values: Any) -> Self:
        """Return a copy with new, validated `values` for some parameters."""
        parameters = dict(self.parameters)
        for name, value in values.items():
            if not parameters:
                raise SoccerError(f"{self.function} has no parameters, so '{name}' cannot be set.")
            if name not in parameters:
                raise build_name_error(f"parameter of {self.function}:", name, parameters)
            if not is_parameter(value := normalize_number(value)):
                raise SoccerError(f"{self.function}.{name} must be a finite number, not {value!r}.")
            end = 90 if "angle" in name else math.inf
            if self.source is None and not 0 <= value < end:
                raise SoccerError(f"{self.function}.{name} must be in [0, {end}), not {value}.")
            parameters[name] = float(value) if isinstance(parameters[name], float) else value
        return self.model_copy(update={"parameters": parameters})

    def detach_source(self, shared: Mapping[int, Source] | None = None) -> Self:
        """Return a copy that has a snapshot in place of an in-memory object.

        `shared` has, by `id`, the snapshots of objects that were copied together.
        """
        if not (source := self.source):
            return self
        snapshot = (shared or {}).get(id(source.in_memory_object)) or source.detach_object()
        return self.model_copy(update={"source": snapshot})

    def get_overrides(self) -> dict[str, Any]:
        """Return the parameter values that differ from the callable's defaults."""
        defaults = self.get_defaults()
        if list(defaults) != (names := list(self.parameters)):
            raise SoccerError(f"{self.function} has the parameters {list(defaults)}, not {names}.")
        return {name: value for name, value in self.parameters.items() if value != defaults[name]}

    @model_validator(mode="after")
    def _validate_builtin(self) -> Self:
        if self.source is None:
            if self.function not in (valid_names := BUILTIN_FUNCTIONS.get(self._kind, {})):
                raise build_name_error(self._kind, self.function, valid_names)
            self.get_overrides()
        return self


class Function(ParameterizedFunction):
    """A function that a learner uses, as opposed to a strategy. `job` is its kind."""

    job: Literal["state", "features", "reward", "choose", "update", "outside"]


def resolve_function(spec: Any, function_kind: str, directory: Path = Path()) -> Function:
    """Return the function that `spec` names. Relative paths start from `directory`.

    The `function_kind` "learner" becomes "update" or "outside", by the function's signature.
    """
    spec = normalize_spec(spec)
    if isinstance(spec, Mapping) and "use" in spec:
        options = dict(spec)
        return apply_options(
            resolve_function(options.pop("use"), function_kind, directory), options
        )
    if isinstance(spec, Function):
        return spec
    if fields := resolve_function_fields(spec, function_kind, directory):
        prototype = fields["source"] and fields["source"].get_prototype()
        return Function.model_validate(fields | {"job": _infer_kind(prototype, function_kind)})
    raise SoccerError(f"{function_kind} must be a function, FILE.py or FILE.py:NAME, not {spec!r}.")


def normalize_spec(spec: Any) -> Any:
    """Return {"use": f, "a": 1} for "f(a=1)" or partial(f, a=1), and any other `spec` unchanged."""
    if isinstance(spec, partial) and not spec.args:
        parameters = getattr(signatures.get_signature(spec.func), "parameters", {})
        defaults = (getattr(parameters.get(name), "default", None) for name in spec.keywords)
        values = map(normalize_number, (*defaults, *spec.keywords.values()))
        return {"use": spec.func, **spec.keywords} if all(map(is_parameter, values)) else spec
    call = isinstance(spec, str) and CALL_PATTERN.fullmatch(spec.strip())
    # A keyword must not replace `use`, which is the part that the trust check has parsed.
    return _parse_keywords(call[2]) | {"use": call[1]} if call else spec


def apply_options(target: Any, options: dict[str, Any]) -> Any:
    """Return a copy of a player or function, with the `name` and parameter values in `options`."""
    name, default_name = options.pop("name", None), target.name
    if options:
        if not isinstance(target, ParameterizedFunction):
            raise SoccerError(f"{target.name} has no parameters, so {[*options]} cannot be set.")
        target = target.replace_parameters(**options)
        default_name += f"({', '.join(f'{key}={value:g}' for key, value in options.items())})"
    return target.model_copy(update={"name": default_name if name is None else str(name)})


def resolve_function_fields(spec: Any, kind: str, directory: Path) -> dict[str, Any] | None:
    """Return the fields of a `ParameterizedFunction`, or None if `spec` names no function.

    `spec` is the name of a built-in function of this `kind`, "FILE.py[:NAME]" or a callable.
    """

    def get_parameters(prototype: Any, label: str) -> dict[str, Any]:
        return signatures.get_default_parameters(prototype, _infer_kind(prototype, kind), label)

    builtins, source = BUILTIN_FUNCTIONS.get(kind, {}), None
    if (file := parse_file_spec(spec)) and file.is_code and not file.arguments:
        selector = partial(PrivateModules.select_function, kind=kind, validator=get_parameters)
        source = Source.from_file(path := directory / file.path, file.function, selector)
        name, label = source.function, f"{format_path(path.absolute())}:{source.function}"
        fields = {"name": file.get_name(), "function": name, "source": source}
        return fields | {"parameters": get_parameters(source.get_prototype(), label)}
    if isinstance(spec, str | Path):
        if (name := str(spec).strip().lower()) not in builtins:
            return None
    elif not callable(spec):
        return None
    elif builtins.get(name := get_callable_name(spec)) is not spec:
        source = Source(name, in_memory_object=spec)
    parameters = get_parameters(source.get_prototype() if source else builtins[name], name)
    return {"name": name, "function": name, "parameters": parameters, "source": source}


def get_callable_name(function: Any) -> str:
    """Return the identifier of an in-memory callable, for settings and copies."""
    wrapped = function.func if isinstance(function, partial) else function
    name = re.sub(r"\W", "", getattr(wrapped, "__name__", type(wrapped).__name__))
    return "anonymous" if name == "lambda" else name


def _infer_kind(prototype: Any, kind: str) -> str:
    """Return `kind`, with "learner" resolved to "outside" or "update" by the required arguments."""
    if kind != "learner":
        return kind
    parameters = getattr(signatures.get_signature(prototype), "parameters", {})
    required = [name for name, value in parameters.items() if value.default is value.empty]
    return "outside" if len(required) == 3 and "next_action" not in required else "update"


def _parse_keywords(text: str) -> dict[str, Any]:
    """Return the keyword arguments in `text`, such as "(a=1, b=2)"."""
    with suppress(SyntaxError, ValueError, AttributeError):
        call: Any = ast.parse(f"f{text}", mode="eval").body
        if not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    raise SoccerError(f"Parameters must have the format (name=1.5, other=2), not {text}.")
