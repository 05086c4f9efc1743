"""The table of the arguments and the return value of each kind of user function."""

import inspect
import math
from annotationlib import Format
from enum import IntEnum
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from soccer import limits
from soccer.engine.state import Move
from soccer.errors import StrategyError
from soccer.jit.decorators import inline_with_checks
from soccer.jit.guards import require_or_fall_back

MAX_PARAMETER_MAGNITUDE = 1e15


@inline_with_checks
def _convert_finite(number: float) -> float:
    if not abs(number) < math.inf:
        raise StrategyError("it returned NaN or infinity")
    return number * 1.0  # numba's `float` rejects a bool and an optional type.


@inline_with_checks
def _convert_target(value: Any) -> tuple[float, ...]:
    require_or_fall_back(not hasattr(value, "shoots") and 2 <= len(value) <= 3)
    timeout = float(value[-1]) if len(value) == 3 else math.inf
    if timeout != timeout:
        _convert_finite(timeout)
    return _convert_finite(value[0]), _convert_finite(value[1]), timeout


@inline_with_checks
def _convert_move(value: Any) -> tuple[float, ...]:
    require_or_fall_back(hasattr(value, "shoots"))
    return float(value[0]), _convert_finite(value[1]), _convert_finite(value[-1])


@inline_with_checks
def _convert_index(value: Any) -> tuple[float, ...]:
    require_or_fall_back(0 <= value < limits.MAX_STATES and value == int(value))
    return float(value), 0.0, 0.0


@inline_with_checks
def _convert_features(value: Any) -> tuple[float, ...]:
    """Return the features in `value` as 8 floats, padded with NaN.

    The loop is unrolled because numba rejects a variable index into a tuple of mixed types.
    """
    count = len(value)
    require_or_fall_back(1 <= count <= limits.MAX_FEATURES)
    padded = (*value, 0, 0, 0, 0, 0, 0, 0)
    return (
        _convert_finite(padded[0]),
        _convert_finite(padded[1]) if count > 1 else math.nan,
        _convert_finite(padded[2]) if count > 2 else math.nan,
        _convert_finite(padded[3]) if count > 3 else math.nan,
        _convert_finite(padded[4]) if count > 4 else math.nan,
        _convert_finite(padded[5]) if count > 5 else math.nan,
        _convert_finite(padded[6]) if count > 6 else math.nan,
        _convert_finite(padded[7]) if count > 7 else math.nan,
    )


class Signature(NamedTuple):
    """The argument names of a function kind, and the conversion of its return value.

    `convert` returns a tuple of floats or raises, both in compiled code and in Python.
    `requirement` describes a valid return value in error messages. A Python function's return
    value is converted in compiled code, which is faster, if it has the type of `prototype`.
    """

    arguments: tuple[str, ...]
    convert: Any = None
    requirement: str = ""  # Empty if the return value is ignored.
    prototype: Any = None


_VIEW, _INDEX = ("view",), "must be an integer from 0 to {:,.0f}"
_TRANSITION = ("before", "after", "outcome")
_convert_number = inline_with_checks(lambda value: (_convert_finite(value), 0.0, 0.0))
SIGNATURES = {
    "keeper": Signature(
        _VIEW, _convert_target, "it must return (x, y) or (x, y, seconds)", (0.0, 0.0)
    ),
    "shooter": Signature(
        _VIEW, _convert_move, "it must return view.shoot(y) or view.dribble()", Move(0.0, 0.0, 0.0)
    ),
    "state": Signature(
        _VIEW, _convert_index, f"a state {_INDEX.format(limits.MAX_STATES - 1)}", 0.0
    ),
    "features": Signature(_VIEW, _convert_features, "features must be a tuple of 1 to 8 numbers"),
    "reward": Signature(_TRANSITION, _convert_number, "a reward must be a single number", 0.0),
    "choose": Signature(("agent", "state"), _convert_index, f"an action {_INDEX}", 0.0),
    "update": Signature(("agent", "step"), inline_with_checks(lambda value: (1.0, 0.0, 0.0))),
    "outside": Signature(("env", "episodes", "seed")),
}


def get_signature(function: Any) -> inspect.Signature | None:
    """Return the signature of `function`, or None if it has none.

    A decorator's wrapper keeps its signature, unless it forwards `**kwargs` to the wrapped
    function.
    """
    function = getattr(function, "py_func", function)
    # Annotations are deferred, and may name what is imported only under TYPE_CHECKING.
    read_signature = partial(inspect.signature, function, annotation_format=Format.FORWARDREF)
    try:
        signature = read_signature(follow_wrapped=False)
        has_kwargs = any(item.kind is item.VAR_KEYWORD for item in signature.parameters.values())
        return read_signature() if has_kwargs else signature
    except TypeError, ValueError:  # Some C functions have no signature.
        return None


def get_argument_names(function: Any, function_kind: str) -> tuple[str, ...]:
    """Return the names of the arguments for `function`. An update may also take `next_action`."""
    signature = get_signature(function) if function_kind == "update" else None
    takes_next_action = signature is not None and "next_action" in signature.parameters
    return SIGNATURES[function_kind].arguments + ("next_action",) * takes_next_action


def select_preferred_functions(functions: dict[str, Any], function_kind: str) -> list[str]:
    """Return the names of the `functions` that best follow the conventions of `function_kind`.

    The documented name of the first argument, such as `view`, takes precedence over a function
    that is named for its kind, such as `keeper`. The kind "learner" is "update" or "outside".
    """
    kinds = ("update", "outside") if function_kind == "learner" else (function_kind,)
    argument_names = {SIGNATURES[kind].arguments[0] for kind in kinds}
    scores = {}
    for name, function in functions.items():
        first_parameter = next(iter(getattr(get_signature(function), "parameters", ())), None)
        scores[name] = first_parameter in argument_names, name.lower() in (function_kind, *kinds)
    return [name for name in scores if scores[name] == max(scores.values())]


def get_default_parameters(function: Any, function_kind: str, name: str) -> dict[str, Any]:
    """Return the numeric defaults of the parameters that follow the arguments of `function`.

    Raise `StrategyError`, which cites `name`, if the signature does not suit `function_kind`.
    """
    if isinstance(function, type):
        raise StrategyError(f"{name} must be a function or a callable instance, not a class.")
    if not (signature := get_signature(function)):
        return {}
    arguments = get_argument_names(function, function_kind)
    try:
        bound_names = signature.bind(*arguments).arguments
    except TypeError:
        expected = f"{', '.join(arguments)}, then only parameters with defaults"
        actual = ", ".join(signature.parameters)
        raise StrategyError(f"{name} must take {expected}, not ({actual}).") from None
    defaults = {}
    for key, parameter in signature.parameters.items():
        is_keyword = key not in bound_names and parameter.kind != parameter.POSITIONAL_ONLY
        if is_keyword and is_parameter(default := normalize_number(parameter.default)):
            defaults[key] = default
    return dict(islice(defaults.items(), limits.MAX_STRATEGY_PARAMETERS))


def is_parameter(value: Any) -> bool:
    """Return whether `value` is a finite number that a strategy parameter can hold."""
    return isinstance(value, int | float) and abs(value) < MAX_PARAMETER_MAGNITUDE


def normalize_number(value: Any) -> Any:
    """Return `value`, converted to a built-in type if it is a NumPy scalar or an `IntEnum`."""
    if isinstance(value, IntEnum):
        return int(value)
    return value.item() if isinstance(value, np.generic) else value
