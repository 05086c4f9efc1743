"""The adapters by which compiled code calls a function, each compiled once per process.

An adapter runs the function's translation, or else calls into Python. Both paths store the
converted result in `call.return_value`. A translation is only an optimisation, so it may fail to
compile.
"""

import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from soccer.engine import sensors
from soccer.engine.actions import RETURN_PROTOTYPE
from soccer.engine.episode import build_outcome, copy_values
from soccer.engine.geometry import EPSILON
from soccer.engine.state import SHOOTER, Call, EpisodeState, Rules
from soccer.engine.view import build_call_view, build_view
from soccer.jit.allowlist import CompileError, parse_numba_error
from soccer.jit.decorators import CHECKED_OPTIONS, compile_cached, inline, inline_with_checks
from soccer.jit.guards import INT64, require_or_fall_back
from soccer.jit.intrinsics import (
    attach_members,
    call_python,
    compile_to_address,
    get_array_at,
    take_first,
)
from soccer.user_code.boxing import call_boxed
from soccer.user_code.signatures import SIGNATURES

if TYPE_CHECKING:
    from soccer.user_code.callbacks import Callback

_USER_OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
_lock = threading.RLock()
_results_by_name: dict[str, Any] = {}  # A failed compilation stores its `CompileError`.
# The index of each named argument in the tuple `arguments` that a caller passes.
_ARGUMENT_INDICES = {"view": 0, "after": 0, "agent": 0, "before": 1, "state": 1, "step": 1}
_ARGUMENT_INDICES |= {"outcome": 2, "next_action": 2}
_ARGUMENTS_WITH_MEMBERS = {"view", "before", "after", "agent"}


@cache
def build_converter(function_kind: str) -> Any:
    """Return the function that converts a return value of `function_kind` to a tuple of floats."""
    _, convert, requirement, _ = SIGNATURES[function_kind]
    is_ignored = not requirement
    zeros = (0.0,) * (8 if convert is SIGNATURES["features"].convert else 3)

    def convert_result(value: Any) -> tuple[float, ...]:
        if value is None:
            require_or_fall_back(is_ignored)
            return zeros
        return convert(value)

    return inline_with_checks(convert_result)


@inline
def store_result(call: Call, values: tuple[float, ...]) -> None:
    """Write `values` to `call.return_value`. The first must be below `call.result_limit`."""
    require_or_fall_back(values[0] < call.result_limit)
    for index in range(len(values)):
        call.return_value[index] = values[index] + 0.0  # A compiled -0.0 may be Python's int 0.


def build_entry(function: Any, names: tuple[str, ...], parameters: dict[str, Any]) -> Any:
    """Return `entry(call, arguments)`, which calls `function` with the arguments in `names`.

    The entry reads the values of `parameters` at run time, so one compilation serves all values.
    """
    expressions = []
    for name in names:
        item, has_members = f"arguments[{_ARGUMENT_INDICES[name]}]", name in _ARGUMENTS_WITH_MEMBERS
        expressions.append(f"attach_members({item}, call.undo_log)" if has_members else item)
    for index, (name, value) in enumerate(parameters.items()):
        expressions.append(f"{name}={type(value).__name__}(call.parameters[{index}])")
    text = f"lambda call, arguments: store_result(call, function({', '.join(expressions)}))"
    namespace = globals() | {"function": function, "attach_members": attach_members}
    return inline_with_checks(eval(text, namespace))


def build_attempt(entry: Any) -> Any:
    """Return `attempt_call(call, arguments)`, which returns False if Python must run the call."""
    entry = entry or inline(lambda call, arguments: require_or_fall_back(False))

    @inline_with_checks  # Separate, because numba suppresses errors raised after a `try`.
    def attempt_call(call: Call, arguments: Any) -> bool:
        rng_state, get_array_at(call.undo_log, 1, INT64)[0] = arguments[0].stream[0], 0
        call.call_count += 1
        if call.runs_as_python:
            return False
        try:
            entry(call, arguments)
        except Exception:
            arguments[0].stream[0] = rng_state
            return False
        return True

    return attempt_call


@cache
def build_python_call(function_kind: str, names: tuple[str, ...]) -> Any:
    """Return `call_function(call, arguments)`, which runs the function of `call` in Python."""
    convert, prototype = build_converter(function_kind), SIGNATURES[function_kind].prototype
    items = "".join(f"arguments[{_ARGUMENT_INDICES[name]}], " for name in names)
    select_arguments = inline(eval(f"lambda arguments: ({items})"))

    @inline_with_checks  # Separate, because numba suppresses errors raised after a `try`.
    def attempt_store(call: Call, value: Any) -> bool:
        try:
            store_result(call, convert(value))
        except Exception:
            return False
        return True

    @inline
    def call_function(call: Call, arguments: Any) -> None:
        handles, selected = get_array_at(call.callback, 2, INT64), select_arguments(arguments)
        is_unboxed, value = call_boxed(
            handles[0], handles[1], call.state_index, selected, prototype
        )
        if not (is_unboxed and attempt_store(call, value)):
            call_python(handles[0])

    return call_function


def build_user_adapter(run_function: Any) -> Any:
    """Return the adapter by which the engine calls a user's function of a view."""

    def call_user(rules: Rules, state: EpisodeState, call: Call) -> tuple[float, ...]:
        view = build_call_view(
            rules, state, call, sensors.get_observation(rules, state, call.observer)
        )
        before = build_view(rules, call.before, view.memory, view.stream, view.held_actions)
        call.state_index = state.index
        run_function(call, (view, before, build_outcome(call.side, state.outcome)))
        x, y, pitch = call.return_value[0], call.return_value[1], rules.pitch
        min_x, max_x = pitch.half_length - rules.keeper_depth - EPSILON, pitch.half_length + EPSILON
        if call.side == SHOOTER:  # Here x says whether it shoots, and y is its aim.
            call.out_of_area_count += x != 0 and abs(y) > pitch.goal_width
        elif x > max_x or x < min_x or abs(y) > 0.5 * rules.keeper_width + EPSILON:
            call.out_of_area_count += x != state.keeper.x or y != state.keeper.y
        return x, y, call.return_value[2]

    return call_user


def build_builtin_adapter(builtin: Any, has_sensor_error: bool) -> Any:
    """Return the adapter by which the engine calls the function `builtin`, without guards."""
    convert, is_features = SIGNATURES[builtin.job].convert, builtin.job == "features"
    function, parameter_count = builtin.get_prototype(), len(builtin.parameters)
    observe = sensors.sense_state if has_sensor_error else sensors.get_exact_observation

    def call_builtin(rules: Rules, state: EpisodeState, call: Call) -> tuple[float, ...]:
        view = build_call_view(rules, state, call, observe(rules, state, call.observer))
        values = convert(function(view, *take_first(call.parameters, parameter_count)))
        if is_features:
            copy_values(call.return_value, values)
        return values[0], values[1], values[2]

    return call_builtin


def compile_once[T](name: str, build: Callable[[str], T], *callbacks: Callback) -> T:
    """Return `build(full_name)`, cached by `name` and the translations of the `callbacks`.

    A callback whose translation does not compile is switched to Python.
    """
    translations = {item: item.translation for item in callbacks if item.translation}
    full_name = "_".join([name, *(callback.cache_key for callback in callbacks)])
    with _lock, warnings.catch_warnings(action="ignore"):
        if full_name not in _results_by_name:
            try:
                _results_by_name[full_name] = build(full_name)
            except Exception as error:
                if not translations:
                    raise
                files = dict(pair for item in translations.values() for pair in item.files.items())
                _results_by_name[full_name] = parse_numba_error(error, files)
    if not isinstance(result := _results_by_name[full_name], CompileError):
        return result
    failed = [callback for callback in translations if not translations[callback].entry.overloads]
    for callback in failed or translations:
        callback.reject_translation(result)
    return compile_once(name, build, *callbacks)


def compile_adapter(function: Any, callback: Callback | None, has_sensor_error: bool) -> int:
    """Return the address of the adapter of `function`.

    `callback` is None for a built-in function, which inlines its sensor if `has_sensor_error`.
    """

    def build_address(name: str) -> int:
        if callback:
            adapter, options = build_user_adapter(callback.build_caller()), _USER_OPTIONS
        else:
            adapter, options = (
                build_builtin_adapter(function, has_sensor_error),
                CHECKED_OPTIONS | {"_nrt": False},
            )
        dispatcher = compile_cached(adapter, name, no_cpython_wrapper=True, **options)
        arguments = Rules.allocate(), EpisodeState.allocate(), Call.allocate()
        return compile_to_address(dispatcher, RETURN_PROTOTYPE, *arguments)

    if callback:
        return compile_once("user", build_address, callback)
    return compile_once(f"{function.job}_{function.function}_{has_sensor_error}", build_address)
