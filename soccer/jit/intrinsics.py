"""Extensions of numba: calls by address or into Python, raw memory, records and tuple methods."""

import ctypes
import operator
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import callconv, cgutils, types
from numba.core.datamodel import models
from numba.core.imputils import impl_ret_borrowed
from numba.core.typeconv.rules import default_type_manager
from numba.np.arrayobj import populate_array
from numba.np.unsafe.ndarray import to_fixed_tuple

from soccer.jit.decorators import CHECKED_OPTIONS, INLINED_OPTIONS, INTERPRETED
from soccer.jit.pipeline import VARIANT_SYMBOL

_functions_by_address: dict[int, Any] = {}
_METHOD_OPTIONS = CHECKED_OPTIONS | INLINED_OPTIONS


def compile_to_address(function: Any, return_prototype: Any, *arguments: Any) -> int:
    """Compile `function` for the types of `arguments`, and return its address.

    The return type is that of `return_prototype`. Compiled code passes the address to
    `call_address`.
    """
    if INTERPRETED:
        _functions_by_address[id(function)] = function
        return id(function)
    signature = numba.typeof(return_prototype)(*map(numba.typeof, arguments))
    return compile_signature(function, signature)


def compile_signature(dispatcher: Any, signature: Any) -> int:
    """Compile `dispatcher` for the numba `signature`, keep it alive, and return its address."""
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature.args]
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    _functions_by_address[address] = dispatcher
    return address


def get_function_at(address: int) -> Any:
    """Return the dispatcher for which `compile_to_address` returned `address`."""
    return _functions_by_address[address]


def compile_for_types(function: Any, *arguments: Any) -> Any:
    """Return an entry point of `function` that accepts only the types of `arguments`.

    It bypasses numba's dispatch, which is slow to infer the type of each record.
    """
    return function if INTERPRETED else function.compile(tuple(map(numba.typeof, arguments)))


def define_intrinsic(python_function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a decorator for an intrinsic that is `python_function` under NUMBA_DISABLE_JIT."""
    return (lambda definition: python_function) if INTERPRETED else extending.intrinsic


def emit_call(
    context: Any, builder: Any, address: Any, signature: Any, operands: Any, attributes: Any = ()
) -> Any:
    """Emit a call of the function of `signature` at `address`, and return its result.

    Unlike numba's call, it initialises no temporaries, and returns any error status unchanged.
    """
    convention, return_type = context.call_conv, signature.return_type
    function_type = convention.get_function_type(return_type, signature.args)
    with builder.goto_entry_block():
        result = builder.alloca(function_type.args[0].pointee)
    arguments = context.get_arg_packer(signature.args).as_arguments(builder, operands)
    function = builder.inttoptr(address, function_type.as_pointer())
    exception = builder.function.args[1]
    status = builder.call(function, [result, exception, *arguments])
    set.update(status.attributes, attributes)  # llvmlite's `add` knows only a few of LLVM's.
    is_error = builder.icmp_signed("!=", status, callconv.RETCODE_OK)
    if return_type == types.none:
        is_error = builder.and_(is_error, builder.icmp_signed("!=", status, callconv.RETCODE_NONE))
    with cgutils.if_unlikely(builder, is_error):
        builder.ret(status)
    return context.get_returned_value(builder, return_type, builder.load(result))


def emit_python_call(context: Any, builder: Any, handle: Any) -> None:
    """Emit a call, with the GIL and without arguments, of the object whose `id` is `handle`."""
    python_api = context.get_python_api(builder)
    gil = python_api.gil_ensure()
    result = python_api.call_function_objargs(builder.inttoptr(handle, python_api.pyobj), ())
    python_api.decref(result)
    python_api.gil_release(gil)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        context.call_conv.return_exc(builder)


def emit_array(context: Any, builder: Any, array_type: Any, address: Any, length: Any) -> Any:
    """Emit a one-dimensional array of `array_type` with `length` items at `address`."""
    array = context.make_array(array_type)(context, builder)
    size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data, [length], [length.type(size)], size, None)
    return array._getvalue()


@define_intrinsic(lambda address, prototype, arguments: get_function_at(address)(*arguments))
def call_address(typing: Any, address: Any, prototype: Any, arguments: Any) -> Any:
    """Call the function at `address`, which returns the type of `prototype`. Errors propagate."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = cgutils.unpack_tuple(builder, values[2])
        return emit_call(context, builder, values[0], prototype(*arguments.types), operands)

    return prototype(address, prototype, arguments), generate_code


@define_intrinsic(lambda handle: ctypes.cast(int(handle), ctypes.py_object).value())
def call_python(typing: Any, handle: Any) -> Any:
    """Call the object whose `id` is `handle`, without arguments. Its owner must keep it alive."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_python_call(context, builder, values[0])
        return context.get_dummy_value()

    return types.none(handle), generate_code


def get_variant() -> int:
    """Return as a constant the `variant` attribute of the function that gets machine code, or 0.

    numba processes an inlined function once, and LLVM then removes each variant's dead code.
    """
    return 0


extending.type_callable(get_variant)(lambda context: lambda: types.int64)


@extending.lower_builtin(get_variant)
def _load_variant(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if (variable := builder.module.globals.get(VARIANT_SYMBOL)) is None:
        variable = ir.GlobalVariable(builder.module, ir.IntType(64), VARIANT_SYMBOL)
        variable.linkage, variable.initializer = "weak", ir.IntType(64)(0)
        variable.global_constant = True
    return builder.load(variable)


def pin_value(value: float) -> float:
    """Return `value`. LLVM neither merges its load with another, nor makes its `if` branch-free."""
    return value


extending.type_callable(pin_value)(lambda context: lambda value: types.float64)


@extending.lower_builtin(pin_value, types.float64)
def _emit_barrier(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    function_type = ir.FunctionType(ir.VoidType(), [])
    builder.call(builder.module.declare_intrinsic("llvm.sideeffect", (), function_type), [])
    return _emit_float_call("llvm.arithmetic.fence.f64", 1)[1](context, builder, signature, values)


def _wrap_address(address: int, length: int, dtype: np.dtype) -> np.ndarray:
    data: Any = (ctypes.c_char * (length * dtype.itemsize)).from_address(int(address))
    return np.frombuffer(data, dtype)


@define_intrinsic(_wrap_address)
def get_array_at(typing: Any, address: Any, length: Any, dtype: Any) -> Any:
    """Return an array of `length` items at `address`. Its owner must keep the memory alive."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_array(context, builder, array_type, values[0], values[1])

    return array_type(types.intp, types.intp, dtype), generate_code


@extending.intrinsic
def locate_item(typing: Any, array: Any, index: Any) -> Any:
    """Return the address of an element, and that of its array's undo log or 0."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = context.make_array(array)(context, builder, values[0])
        is_scalar = isinstance(index, types.Integer)
        indices = [values[1]] if is_scalar else cgutils.unpack_tuple(builder, values[1])
        pointer = cgutils.get_item_pointer(context, builder, array, fields, indices, True, True)
        addresses = [builder.ptrtoint(item, cgutils.intp_t) for item in (pointer, fields.parent)]
        return cgutils.pack_array(builder, addresses)

    return types.UniTuple(types.intp, 2)(array, index), generate_code


@extending.intrinsic
def unwrap_optional(typing: Any, value: Any) -> Any:
    """Return `value` without None in its type. The implicit conversion raises if it is None."""
    if (inner := getattr(value, "type", value)) != types.none:
        return inner(inner), lambda *parts: impl_ret_borrowed(*parts[:2], inner, parts[3][0])


def _emit_float_call(name: str, argument_count: int) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(values[0].type, [values[0].type] * argument_count)
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        function.attributes.add("nobuiltin")
        return builder.call(function, values)

    return types.float64(*[types.float64] * argument_count), generate_code


fma: Any = extending.intrinsic(lambda typing, a, b, c: _emit_float_call("llvm.fma.f64", 3))
# LLVM would rewrite some powers as products or roots, which round differently from Python's.
libm_pow: Any = extending.intrinsic(lambda typing, base, exponent: _emit_float_call("pow", 2))
take_first: Any = (lambda values, count: tuple(values[:count])) if INTERPRETED else to_fixed_tuple


def declare_array(dtype: type, *shape: int) -> Any:
    """Return the class attribute that declares a `Record` field as an array of `shape`."""
    return np.dtype((dtype, shape))


class Record:
    """A NumPy record type, which compiled code passes by reference.

    Each annotated name is a field: a number, an array from `declare_array`, or another record.
    Compiled code reads a field as `record.time`, and Python as `record["time"]`.
    """

    dtype: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        fields = [(name, getattr(cls, name, dtype)) for name, dtype in cls.__annotations__.items()]
        # With NUMBA_DISABLE_JIT, attributes need np.record, which slows all other access.
        cls.dtype = np.dtype((np.record if INTERPRETED else np.void, fields), align=True)

    @classmethod
    def allocate(cls) -> Self:
        """Return a new record in which all fields are zero."""
        return np.zeros(1, cls.dtype)[0]

    if TYPE_CHECKING:

        def __getitem__(self, name: str) -> Any: ...
        def __setitem__(self, name: str, value: Any) -> None: ...


def copy_fields(record: Any) -> Any:
    """Return a record's fields as attributes for Python: numbers are copied, arrays are shared."""
    if not (names := record.dtype.names):
        return record if record.ndim else record.item()
    if record.ndim:
        return [*map(copy_fields, record)]
    return SimpleNamespace(**{name: copy_fields(record[name]) for name in names})


def compile_members[Class: type](cls: Class) -> Class:
    """Make the public methods and properties of the named tuple `cls` callable in compiled code.

    They belong to a dedicated numba type, so other named tuples are unaffected. Compiled code
    converts an instance to that type with `attach_members`.
    """
    # The type is a global of this module so that the disk cache can pickle it.
    numba_type = type(f"{cls.__name__}Type", (types.NamedTuple,), {"__module__": __name__})
    globals()[numba_type.__name__] = numba_type
    extending.register_model(numba_type)(models.TupleModel)
    for name, member in vars(cls).items():
        if not name.startswith("_") and isinstance(member, property):
            _register_member(extending.overload_attribute, numba_type, name, member.fget)
        elif not name.startswith("_") and callable(member):
            _register_member(extending.overload_method, numba_type, name, member)

    @extending.typeof_impl.register(cls)
    def infer_type(instance: Any, context: Any) -> Any:
        return numba_type([extending.typeof_impl(item, context) for item in instance], cls)

    return cls


def _register_member(register: Any, numba_type: type, name: str, function: Any) -> None:
    # `wraps` exposes the signature of `function`, to which numba binds the arguments of a call.
    get_implementation = wraps(function, (), ())(lambda instance, *arguments, **keywords: function)
    register(numba_type, name, jit_options=_METHOD_OPTIONS)(get_implementation)


@extending.intrinsic
def _borrow_members(typing: Any, instance: Any, undo_log: Any) -> Any:
    cls = instance.instance_class
    result_type = globals()[f"{cls.__name__}Type"](instance.types, cls)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        for index, member in enumerate(instance.types):
            if isinstance(member, types.Array):
                field = builder.extract_value(result, index)
                array = context.make_array(member)(context, builder, field)
                array.meminfo = array.meminfo.type(None)
                array.parent = builder.inttoptr(values[1], array.parent.type)
                result = builder.insert_value(result, array._getvalue(), index)
        return result

    return result_type(instance, types.intp), generate_code


def attach_members[Instance](instance: Instance, undo_log: int = 0) -> Instance:
    """Return `instance` with the numba type that `compile_members` created for its class.

    Its arrays are borrowed, so that a user's function does not update their reference counts. Each
    array, and each view of it, carries the address `undo_log` in its unused `parent` field.
    """
    return instance


_ATTACH_OPTIONS = {"forceinline": True, "_nrt": False} | INLINED_OPTIONS


@extending.overload(attach_members, strict=False, jit_options=_ATTACH_OPTIONS)
def _compile_attach_members(instance: Any, undo_log: Any = 0) -> Any:
    return lambda instance, undo_log=0: _borrow_members(instance, undo_log)


def register_pair_conversion(point_class: type) -> None:
    """Let a compiled variable hold a `point_class` in one branch and an (x, y) pair in another."""
    point_type = types.NamedUniTuple(types.float64, 2, point_class)
    pair_type = types.UniTuple(types.float64, 2)
    for tuple_type in (pair_type, types.UniTuple(types.int64, 2)):
        default_type_manager.set_safe_convert(tuple_type, point_type)

    @extending.lower_cast(types.BaseAnonymousTuple, point_type)
    @extending.lower_cast(point_type, pair_type)
    def convert_pair(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
        source = pair_type if source == point_type else source
        return context.cast(builder, value, source, pair_type)


def register_row_assignment(cls: type) -> None:
    """Compile `array[index] = instance` for a named tuple `cls` of integers and floats."""
    items = ", ".join(f"float(value[{index}])" for index in range(len(cls._fields)))  # type: ignore[attr-defined]
    store_row = eval(f"lambda array, index, value: operator.setitem(array, index, ({items}))")

    @extending.overload(operator.setitem, strict=False, jit_options=_METHOD_OPTIONS)
    def compile_store(array: Any, index: Any, value: Any) -> Any:
        is_row = isinstance(array, types.Array) and getattr(value, "instance_class", None) is cls
        return store_row if is_row else None
