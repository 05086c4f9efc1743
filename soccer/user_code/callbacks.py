"""The Python side of a function call, for every kind of user function."""

import ctypes
import inspect
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from soccer.engine.view import PitchView, Point, View
from soccer.errors import StrategyError, build_name_error, warn_once
from soccer.jit.allowlist import CompileError
from soccer.jit.decorators import INTERPRETED, inline
from soccer.jit.guards import UNDO_LOG_SIZE
from soccer.jit.intrinsics import copy_fields
from soccer.jit.translator import Translation
from soccer.user_code.compiler import (
    build_attempt,
    build_converter,
    build_entry,
    build_python_call,
    store_result,
)
from soccer.user_code.loader import describe_error, format_path
from soccer.user_code.runtime import CallTimeout, next_call_id, run_user_code
from soccer.user_code.signatures import SIGNATURES, get_argument_names
from soccer.user_code.source import Scope

# Compiled code is disabled when its fallbacks exceed this count plus 1% of all calls.
MAX_FALLBACK_COUNT = 200
_FALLBACK_CAUSE = "many calls fail a guard, such as for an exception or the rounding of a `sum`"


class Callback:
    """The binding of a user's `function` to the record `call`, in the `scope` of one run.

    `readers` maps each argument name to a function that returns a prototype of the argument, with
    the arrays of the current episode state, and "episode" to one that returns the episode's index.
    """

    def __init__(self, function: Any, call: Any, scope: Scope, readers: Mapping[str, Any]) -> None:
        self.function, self.call, self._source = function, call, function.source
        prototype, function_kind = function.get_prototype(), function.job
        self._argument_names = names = get_argument_names(prototype, function_kind)
        self._read_episode = readers["episode"]
        self._bind_instance(prototype)
        self._convert, self._scope = build_converter(function_kind), scope
        self._undo_log, self._fallback_count = np.zeros(UNDO_LOG_SIZE, np.int64), 0
        # Compiled code holds only addresses. A bound method here would form a reference cycle.
        argument_readers = [readers[name] for name in names]
        self._get_prototypes = cache(partial(_build_prototypes, function_kind, argument_readers))
        self._handles = np.array([id(self), id(self._get_prototypes)], np.int64)
        call["callback"], call["undo_log"] = self._handles.ctypes.data, self._undo_log.ctypes.data
        self._return_value: Any = None
        is_choice = function_kind == "choose"
        call["result_limit"] = readers["agent"]().q.shape[1] if is_choice else np.inf
        call["parameters"][: len(function.parameters)] = list(function.parameters.values())
        self._record = copy_fields(call)
        self._record.return_value = memoryview(call["return_value"])  # Its writes are faster.
        self.translation: Translation | None = None
        self.compile_error: CompileError | None = None
        scope.register_callback(self)
        translations = self._source.translations if self._source.in_memory_object is None else {}
        try:
            if INTERPRETED:
                raise CompileError("NUMBA_DISABLE_JIT is set")
            if function_kind not in translations:
                translations[function_kind] = Translation(
                    prototype, self._convert, "agent" in names
                )
            self.translation = translations[function_kind]
        except CompileError as error:
            self.reject_translation(error.with_traceback(None))
        scope.reject_unsafe_translations()

    @property
    def cache_key(self) -> str:
        """Return a string that identifies the machine code of `build_caller`."""
        types = "".join(type(value).__name__[0] for value in self.function.parameters.values())
        digest = self.translation.digest + types if self.translation else len(self._argument_names)
        return f"{self.function.job}_{digest}"

    def build_entry(self) -> Any:
        """Return the compilable entry of the function, or None if it runs as Python."""
        entry = self.translation and self.translation.entry
        return entry and build_entry(entry, self._argument_names, self.function.parameters)

    def build_caller(self) -> Any:
        """Return the compilable `call_function(call, arguments)`, which falls back to Python."""
        attempt_call = build_attempt(self.build_entry())
        call_in_python = build_python_call(self.function.job, self._argument_names)

        def call_function(call: Any, arguments: tuple) -> None:
            if not attempt_call(call, arguments):
                call_in_python(call, arguments)

        return inline(call_function)

    def reject_translation(self, error: CompileError) -> None:
        """Switch to Python because of `error`, using the scope's instance of the function."""
        self.translation, self.compile_error, self.call["runs_as_python"] = None, error, True
        instance = self._scope.get_instance(self._source, error)
        self._bind_instance(instance)
        self._fallback_count = -1

    def _bind_instance(self, instance: Any) -> None:
        function = self.function.bind_parameters(instance)
        # CPython calls a bound method faster than the object that defines it.
        self._callable = function.__call__ if inspect.ismethod(function.__call__) else function

    def run_function(self, arguments: tuple) -> Any:
        """Run the function in Python, and return its unconverted result."""
        if self._fallback_count >= 0:  # The count is -1 once compiled code is no longer attempted.
            self._undo_compiled_attempt()
        try:
            self._return_value = run_user_code(
                self._source, next_call_id(), self._callable, arguments
            )
        except (Exception, SystemExit, CallTimeout) as error:
            raise wrap_error(self.function, error, self._read_episode()) from error
        return self._return_value

    def __call__(self) -> None:
        """Convert and store a result that compiled code could not, or raise `StrategyError`."""
        value = self._return_value
        try:
            store_result(self._record, self._convert(value))
        except Exception as error:
            expected, limit = SIGNATURES[self.function.job].requirement, self._record.result_limit
            cause = str(error) if isinstance(error, StrategyError) else expected.format(limit - 1)
            actual = "It had no return value" if value is None else f"It returned {value!r:.80}"
            message = f"{format_location(self.function)} failed: {cause}. {actual}"
            raise StrategyError(f"{message} (episode {self._read_episode()}).") from None

    def report_warnings(self) -> None:
        """Warn once, with the cause, if the function has run as Python."""
        error = self.compile_error
        if error and self.call["call_count"] and not (INTERPRETED or self._source.is_generated):
            location = f" ({format_path(error.file)}, line {error.line})" if error.line else ""
            warn_once(
                f"{self.function.function} runs as Python, about 20 times slower than compiled, "
                f"because {error.cause}{location}."
            )

    def _undo_compiled_attempt(self) -> None:
        """Roll back the array writes of the failed compiled call, and count the fallback."""
        entries = self._undo_log[1 : 1 + self._undo_log[0]].reshape(-1, 2)
        for address, bits in entries[::-1].tolist():
            ctypes.c_int64.from_address(address).value = bits
        self._fallback_count += 1
        allowed_count = MAX_FALLBACK_COUNT + self.call["call_count"] / 100
        if self._fallback_count > min(allowed_count, 100 * MAX_FALLBACK_COUNT):
            self.compile_error = CompileError(_FALLBACK_CAUSE)
            self.call["runs_as_python"], self._fallback_count = True, -1


def _build_prototypes(function_kind: str, readers: list[Any], state_index: int) -> tuple[Any, ...]:
    """Return what `call_boxed` needs for the current episode state, which is at `state_index`."""
    arguments = tuple(reader() for reader in readers)
    return Callback.run_function, arguments, SIGNATURES[function_kind].prototype


def format_location(function: Any) -> str:
    """Return the name of a user's `function`, preceded by its path and line if it has them."""
    prototype = function.get_prototype()
    code = getattr(prototype, "__code__", None) or getattr(prototype.__call__, "__code__", None)
    location = f"{format_path(code.co_filename)}, line {code.co_firstlineno}: " if code else ""
    return location + function.function


def _find_nested_fields(owner: Any, name: str) -> list[str]:
    """Return the nested fields of a view that `name` may mean, such as view.ball.y for ball_y."""
    return [
        f"view.{field}.{member}"
        for field in (View._fields if isinstance(owner, View) else ())
        for member in getattr(getattr(owner, field), "_fields", ())
        if name in (f"{field}_{member}", field + member, member)
    ]


def wrap_error(function: Any, error: BaseException, episode: int | None = None) -> BaseException:
    """Return the exception to raise for an `error` that `function` raised in `episode`."""
    if INTERPRETED:  # A debugger needs the original exception.
        return error
    message = describe_error(error, "error", f"{function.function} failed: ")
    if isinstance(error, AttributeError) and isinstance(error.obj, View | Point | PitchView):
        fields = {name for name in dir(error.obj) if name[0] != "_"} - {
            *dir(tuple),
            "stream",
            "held_actions",
        }
        # For view.keeper.speed, suggest view.keeper_speed.
        flat_names = [f"view.{name}" for name in View._fields if name.endswith(f"_{error.name}")]
        name_error = build_name_error("field", error.name, fields)
        if names := _find_nested_fields(error.obj, str(error.name)) or flat_names:
            name_error = StrategyError(f"Unknown field '{error.name}'. Use {' or '.join(names)}.")
        message = message.partition("AttributeError")[0] + str(name_error)
    if isinstance(error, AttributeError) and "can't set attribute" in str(error):
        message += ". Only array elements are writable, as in agent.q[:] *= 0.9"
    return StrategyError(message if episode is None else f"{message} (episode {episode}).")
