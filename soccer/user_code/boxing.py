"""Calls from compiled code into Python, with arguments and a result that are converted natively.

numba would box a named tuple by unpickling and calling its class. Here each value has a prototype
instead: a Python object of the same structure, which supplies the classes and the arrays, and any
floats that have not changed.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from soccer.jit.decorators import INTERPRETED

# The byte offsets of CPython's fields. The C API's accessors would double the cost of a `View`.
_TYPE_OFFSET = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
_FLOAT_OFFSET, _ITEMS_OFFSET = object.__basicsize__, tuple.__basicsize__
_OBJECT, _DOUBLE = cgutils.voidptr_t, ir.DoubleType()


class _Converter:
    """An emitter of the LLVM code that boxes and unboxes values. That code needs the GIL."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.builder, self.api = builder, context.get_python_api(builder)

    def get_item(self, container: Any, index: int) -> Any:
        """Return a borrowed reference to the item `index` of the Python tuple `container`."""
        return self.builder.load(self._locate_item(container, index))

    def box_value(self, value_type: Any, value: Any, prototype: Any) -> Any:
        """Return a new reference to an object that equals `value`."""
        builder = self.builder
        if isinstance(value_type, types.Array):
            self.api.incref(prototype)
            return prototype
        if (is_equal := self._compare_floats(value_type, value, prototype)) is None:
            return self._create_object(value_type, value, prototype)
        result = cgutils.alloca_once_value(builder, prototype)
        with builder.if_else(is_equal) as (if_equal, if_different):
            with if_equal:
                self.api.incref(prototype)
            with if_different:
                builder.store(self._create_object(value_type, value, prototype), result)
        return builder.load(result)

    def unbox_value(self, value: Any, prototype: Any, target: Any, is_valid: Any) -> None:
        """Store `value` at `target`, or clear `is_valid` if it is not typed like `prototype`."""
        builder, api, value_class = self.builder, self.api, self._get_class(value)
        if target.type.pointee == _DOUBLE:
            return self._unbox_number(value, target, is_valid)
        has_class = builder.icmp_unsigned("==", value_class, self._get_class(prototype))
        builder.store(builder.and_(builder.load(is_valid), has_class), is_valid)
        if isinstance(target.type.pointee, ir.ArrayType):
            with builder.if_then(has_class):
                size, item_count = api.tuple_size(value), len(target.type.pointee)
                builder.store(builder.icmp_signed("==", size, size.type(item_count)), is_valid)
            with builder.if_then(builder.load(is_valid)):
                for index in range(item_count):
                    item_target = cgutils.gep_inbounds(builder, target, 0, index)
                    self._unbox_number(self.get_item(value, index), item_target, is_valid)

    def _unbox_number(self, value: Any, target: Any, is_valid: Any) -> None:
        builder, api, value_class = self.builder, self.api, self._get_class(value)
        arguments = [value_class, api.get_c_object("PyFloat_Type")]
        function_type = ir.FunctionType(cgutils.int32_t, [_OBJECT, _OBJECT])
        is_subtype = cgutils.get_or_insert_function(
            builder.module, function_type, "PyType_IsSubtype"
        )
        is_float = cgutils.is_not_null(builder, builder.call(is_subtype, arguments))
        is_int = builder.icmp_unsigned("==", value_class, api.get_c_object("PyLong_Type"))
        with builder.if_else(builder.or_(is_float, is_int)) as (if_number, otherwise):
            with if_number:
                builder.store(api.float_as_double(value), target)
                with builder.if_then(builder.and_(is_int, api.c_api_error()), likely=False):
                    api.err_clear()  # The integer overflows a float.
                    builder.store(cgutils.false_bit, is_valid)
            with otherwise:
                builder.store(cgutils.false_bit, is_valid)

    def _create_object(self, value_type: Any, value: Any, prototype: Any) -> Any:
        builder = self.builder
        if not isinstance(value_type, types.BaseTuple):
            return self.api.from_native_value(types.unliteral(value_type), value)
        result = self.api.tuple_new(len(value_type))
        for index, item in enumerate(cgutils.unpack_tuple(builder, value, len(value_type))):
            item = self.box_value(value_type[index], item, self.get_item(prototype, index))
            builder.store(item, self._locate_item(result, index))
        if isinstance(value_type, types.BaseNamedTuple):  # It has the layout of a plain tuple.
            self.api.incref(named_class := self._get_class(prototype))
            builder.store(named_class, self._locate_field(result, _TYPE_OFFSET, _OBJECT))
        return result

    def _compare_floats(self, value_type: Any, value: Any, prototype: Any) -> Any:
        """Return whether `value` has the bits of `prototype`, or None unless it is all floats."""
        builder, result = self.builder, cgutils.true_bit
        if value_type == types.float64:
            bits = builder.load(self._locate_field(prototype, _FLOAT_OFFSET, ir.IntType(64)))
            return builder.icmp_unsigned("==", builder.bitcast(value, bits.type), bits)
        if getattr(value_type, "dtype", None) != types.float64:
            return None
        for index, item in enumerate(cgutils.unpack_tuple(builder, value)):
            is_equal = self._compare_floats(types.float64, item, self.get_item(prototype, index))
            result = builder.and_(result, is_equal)
        return result

    def _get_class(self, value: Any) -> Any:
        return self.builder.load(self._locate_field(value, _TYPE_OFFSET, _OBJECT))

    def _locate_item(self, container: Any, index: int) -> Any:
        offset = _ITEMS_OFFSET + index * ctypes.sizeof(ctypes.c_void_p)
        return self._locate_field(container, offset, _OBJECT)

    def _locate_field(self, value: Any, offset: int, field_type: Any) -> Any:
        address = self.builder.gep(value, [cgutils.intp_t(offset)])
        return self.builder.bitcast(address, field_type.as_pointer())


def call_boxed(
    owner: int, handle: int, index: int, arguments: tuple, default: Any
) -> tuple[bool, Any]:
    """Call a Python method with the tuple `arguments` as its only argument.

    Args:
        owner: The `id` of the method's instance.
        handle: The `id` of a cached function that maps `index` to a tuple of the unbound method,
            the prototype of `arguments`, and `default`. The instance must keep it alive.
        index: The key of the prototype that holds the arrays of `arguments`.
        arguments: Numbers, arrays, and tuples of those.
        default: None, a float, or a tuple of floats.

    Returns:
        Whether the result has the type of `default`, with integers for floats, and if so its value.
    """
    instance, get_entry = (ctypes.cast(int(x), ctypes.py_object).value for x in (owner, handle))
    get_entry(int(index))[0](instance, _convert_scalars(arguments))
    return False, default


def _convert_scalars(value: Any) -> Any:
    """Return `value` with built-in numbers for NumPy's, which do not raise on a zero divisor."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_convert_scalars, value))
    return value.item() if isinstance(value, np.generic) else value


def _compile_call(
    typing: Any, owner: Any, handle: Any, index: Any, arguments: Any, default: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converter = _Converter(context, builder)
        api, result = converter.api, cgutils.alloca_once_value(builder, values[4])
        is_valid = cgutils.alloca_once_value(builder, cgutils.true_bit)
        gil = api.gil_ensure()

        def call_object(function: Any, *operands: Any) -> Any:
            """Return `function(*operands)`, and release the last one. An exception propagates."""
            returned = api.call_function_objargs(function, operands)
            api.decref(operands[-1])
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
                api.gil_release(gil)
                context.call_conv.return_exc(builder)
            return returned

        instance, get_entry = (builder.inttoptr(value, _OBJECT) for value in values[:2])
        entry = call_object(get_entry, api.long_from_ssize_t(values[2]))
        function, prototype, expected = (converter.get_item(entry, item) for item in range(3))
        api.decref(entry)  # The cache holds another reference.
        returned = call_object(
            function, instance, converter.box_value(arguments, values[3], prototype)
        )
        converter.unbox_value(returned, expected, result, is_valid)
        api.decref(returned)
        api.gil_release(gil)
        items = [builder.load(is_valid), builder.load(result)]
        return context.make_tuple(builder, signature.return_type, items)

    result_type = types.Tuple([types.boolean, default])
    return result_type(types.intp, types.intp, types.intp, arguments, default), generate_code


if not INTERPRETED:
    call_boxed = extending.intrinsic(_compile_call)
