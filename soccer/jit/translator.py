"""Translation of a user's function and its helpers into copies that numba can compile.

The values that they read from globals, closures and defaults are frozen as constants.
"""

import builtins
import dis
import hashlib
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, IntEnum
from functools import partial
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import takewhile
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from soccer.jit.allowlist import OPERATIONS, UNLISTED_OPCODES, CompileError
from soccer.jit.decorators import USER_CALLABLE
from soccer.jit.guards import MAX_EXACT_INTEGER, REPLACEMENTS
from soccer.jit.passes import compile_guarded

_STATIC_DESCRIPTORS = (MemberDescriptorType, staticmethod, FunctionType)
_TUPLE_PROTOCOL = {"__bool__", "__contains__", "__getitem__", "__iter__", "__len__"}
_IDENTITY_ATTRIBUTES = ("__module__", "__name__", "_fields", "_field_defaults")


def resolve_name(function: Any, names: list[str]) -> Any:
    """Return the value of a dotted name, as `function` would read it now, without running code."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        value = ChainMap(cells, function.__globals__, vars(builtins))[names[0]]
        value = value.cell_contents if names[0] in cells else value
        for name in names[1:]:
            member = isinstance(value, ModuleType | Enum) or inspect.getattr_static(value, name)
            if hasattr(member, "__get__") and not isinstance(member, _STATIC_DESCRIPTORS):
                raise CompileError(f"`{name}` is a method or a property of a global")
            value = getattr(value, name)
    except AttributeError, KeyError, ValueError:
        raise CompileError(f"`{'.'.join(names)}` is not defined") from None
    return value


def is_named_tuple(cls: Any) -> bool:
    """Return whether `cls` is a named tuple class that overrides nothing which numba ignores."""
    is_named = getattr(cls, "__bases__", ()) == (tuple,) and hasattr(cls, "_fields")
    return is_named and not _TUPLE_PROTOCOL & vars(cls).keys()


def freeze_value(value: Any, label: str, as_float: bool = False) -> Any:
    """Return an immutable copy of `value`, or raise `CompileError` if its type is not listed."""
    if type(value) is np.ndarray and value.ndim and value.dtype in (np.float64, np.int64):
        freeze_value(abs(value).max(initial=0), label)
        return np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)
    if is_named_tuple(type(value)):
        return value._make(freeze_value(item, label) for item in value)
    if type(value) in (tuple, list, range) and len(value) <= 1_000:  # numba's tuple size limit.
        # numba can index only a tuple whose items have one type.
        as_float |= any(isinstance(part, float) for part in flatten_value(value))
        return tuple(freeze_value(item, label, as_float) for item in value)
    value = value.item() if type(value) in (np.float64, np.int64, np.bool_) else value
    if (type(value) is int or isinstance(value, IntEnum)) and abs(value) < MAX_EXACT_INTEGER:
        return float(value) if as_float else int(value)
    if value is None or type(value) in (bool, float, str):
        return value
    raise CompileError(f"it reads {label}, a {type(value).__name__} of an unsupported type or size")


def flatten_value(value: Any) -> list[Any]:
    """Return `value` and, if it is a tuple or a list, all of its items at any depth."""
    items = value if isinstance(value, tuple | list) else ()
    return [value, *(part for item in items for part in flatten_value(item))]


def unwrap_callable(value: Any) -> Any:
    """Return the Python function behind a numba dispatcher or a policy, or else `value`."""
    has_function = hasattr(type(value), "compilable_function")
    return value.compilable_function if has_function else getattr(value, "py_func", value)


def describe_value(value: Any) -> list[Any]:
    """Return a comparable description of `value`, with the array bytes that `repr` omits."""
    arrays = (part for part in flatten_value(value) if isinstance(part, np.ndarray))
    text = str(value.dtype) if isinstance(value, np.ndarray) else repr(unwrap_callable(value))
    return [text, *((array.shape, array.tobytes()) for array in arrays)]


class Translation:
    """A compilable copy of `function` and its helpers. The constructor may raise `CompileError`.

    `entry` is an uncompiled dispatcher of `convert(function(...))`, and `digest` identifies its
    code. `uses_numpy` says whether any value may be a NumPy scalar.
    """

    def __init__(self, function: Any, convert: Any, uses_numpy: bool) -> None:
        self.uses_numpy, self.names, self.files = uses_numpy, set[str](), dict[str, int]()
        # A getter and a description of each captured value that Python code could modify.
        self.captured: list[tuple[Callable[[], Any], Any]] = []
        self.mutable_size = 0  # The item count of the captured lists and arrays.
        self._dispatchers: dict[FunctionType, Any] = {}
        self._digest_inputs: list[Any] = []  # All inputs that determine the machine code.
        if not isinstance(function := unwrap_callable(function), FunctionType):
            raise CompileError(f"it is a {type(function).__name__}, not a `def` or a `lambda`")
        self.entry = self._translate_function(function, convert)
        if self.mutable_size and "PUSH_EXC_INFO" in self.names:  # Handlers are not compiled.
            raise CompileError("it has an `except`, which could modify a global list or array")
        self.uses_numpy |= "memory" in self.names
        self.digest = hashlib.sha256(repr(self._digest_inputs).encode()).hexdigest()[:16]
        for dispatcher in self._dispatchers.values():  # The name is the linker symbol.
            dispatcher.py_func.__qualname__ = f"translated_{self.digest}"

    def is_current(self) -> bool:
        """Return whether all captured values are unchanged."""
        with suppress(CompileError):
            return all(describe_value(read()) == description for read, description in self.captured)
        return False

    def _translate_function(self, function: Any, convert: Any = None) -> Any:
        code, self._dispatchers[function] = function.__code__, None
        ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        unsafe_reads = {(op.argval, op.line_number) for op in ops if op.opname == "LOAD_FAST_CHECK"}
        options = SimpleNamespace(translation=self, convert=convert, unsafe_reads=unsafe_reads)
        namespace = {"__name__": __name__, "__options__": options}
        self.names |= {*code.co_names, *(op.opname for op in ops)}
        self.files.setdefault(code.co_filename, code.co_firstlineno)
        self._digest_inputs += code.co_code, code.co_consts, code.co_names, code.co_varnames
        line, keyword_count = code.co_firstlineno, code.co_kwonlyargcount
        try:
            if code.co_flags & (CO_VARARGS | CO_VARKEYWORDS) or (keyword_count and not convert):
                raise CompileError("it has *args, **kwargs or a helper's keyword-only argument")
            values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            defaults = tuple(map(self._capture_default, values))
            for index, op in enumerate(ops):
                line = op.line_number or line
                if op.opname in UNLISTED_OPCODES:
                    raise CompileError(UNLISTED_OPCODES[op.opname])
                if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                    loads = takewhile(lambda load: load.opname == "LOAD_ATTR", ops[index + 1 :])
                    self._bind_name(function, namespace, [load.argval for load in (op, *loads)])
                elif type(op.argval) in (int, tuple) and "slice" not in op.argrepr:
                    freeze_value(op.argval, op.argrepr[:20])
        except CompileError as error:
            error.file, error.line = error.file or code.co_filename, error.line or line
            raise
        # Without the exception table, every exception leaves the function, for Python to handle.
        counts = {"co_argcount": code.co_argcount + keyword_count, "co_kwonlyargcount": 0}
        cells = tuple(CellType(namespace.get(name)) for name in code.co_freevars)
        code = code.replace(co_exceptiontable=b"", **counts)
        translated = FunctionType(code, namespace, None, defaults, cells)
        self._dispatchers[function] = compile_guarded(translated)
        return self._dispatchers[function]

    def _capture_default(self, value: Any) -> Any:
        return self._capture_value(lambda: value, "a default", not np.isscalar(value))

    def _bind_name(self, function: Any, namespace: dict[str, Any], names: list[str]) -> None:
        """Add the dotted name `names` to `namespace`, with a stub module for each prefix."""
        root = resolve_name(function, names[:1])
        is_fixed = _get_package(function) == "soccer" or root is np or root is sys.modules["math"]
        for depth, name in enumerate(names, 1):
            read, label = partial(resolve_name, function, names[:depth]), f"`{'.'.join(names)}`"
            is_last = depth == len(names) or isinstance(read(), tuple | list | np.ndarray)
            bound = self._capture_value(read, label, not is_fixed) if is_last else ModuleType(name)
            if isinstance(namespace.setdefault(name, bound), ModuleType) == is_last:
                raise CompileError(f"it uses both `{name}` and its attributes")
            if is_last:
                return
            namespace = vars(namespace[name])

    def _capture_value(self, read: Callable[[], Any], label: str, may_change: bool) -> Any:
        """Return the constant or the callable that replaces the value `read()` in compiled code."""
        value = unwrap_callable(original := read())
        package, parts = _get_package(value), flatten_value(value)
        self.uses_numpy |= any(_get_package(part) == "numpy" for part in parts)
        is_listed = callable(value) and value in (*OPERATIONS, *USER_CALLABLE)
        if may_change and not is_listed and (package != "soccer" or value is not original):
            self.captured.append((read, describe_value(original)))
        if not callable(value):
            self._digest_inputs += describe_value(value)
            self.mutable_size += sum(getattr(part, "size", 0) for part in parts)
            self.mutable_size += len(parts) * any(type(part) is list for part in parts)
            return freeze_value(value, label)
        self._digest_inputs += (getattr(value, key, 0) for key in _IDENTITY_ATTRIBUTES)
        is_exception = isinstance(value, type) and issubclass(value, Exception)
        if is_listed or is_exception or is_named_tuple(value):
            return REPLACEMENTS.get(value, value)
        if not isinstance(value, FunctionType) or package in ("numpy", *sys.stdlib_module_names):
            raise CompileError(f"it calls {label}, which is not in the allowlist")
        if value not in self._dispatchers:
            return self._translate_function(value)
        self._digest_inputs.append([*self._dispatchers].index(value))
        if not self._dispatchers[value]:
            raise CompileError("it is recursive")
        return self._dispatchers[value]


def _get_package(value: Any) -> str:
    return str(getattr(value, "__module__", type(value).__module__)).partition(".")[0]
