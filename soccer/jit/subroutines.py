"""Subroutines, whose machine code all callers share, and the struct of arrays that they receive.

A caller holds only the name of a slot with the subroutine's address. The first call fills the slot,
from the disk cache or the compiler, so a feature that a setup does not use is never compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, get_args
from weakref import WeakValueDictionary

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.core.typing import templates

from soccer.jit import decorators, intrinsics
from soccer.jit.intrinsics import Record

_SUBROUTINE_OPTIONS = decorators.UNCHECKED_OPTIONS | {"no_cpython_wrapper": True}


class StructType(types.Type):
    """The numba type of a `Struct`: a pointer to the address and the length of each field."""

    def __init__(self, name: str, fields: dict[str, types.Type]) -> None:
        super().__init__(name)
        self.fields = fields


class Struct:
    """Records and one-dimensional arrays, which compiled code receives through a single pointer.

    Each annotated name is a `Record`, None, or an array whose class attribute is its dtype. Only
    Python assigns to a field, and only while no compiled code is using the instance.
    """

    numba_type: ClassVar[StructType]
    _instances: ClassVar[WeakValueDictionary[int, Struct]] = WeakValueDictionary()

    def __init_subclass__(cls) -> None:
        fields = {
            name: numba.from_dtype(getattr(cls, name))[::1]
            if annotation is np.ndarray
            else _convert_annotation(annotation)
            for name, annotation in cls.__annotations__.items()
        }
        cls.numba_type = StructType(cls.__name__, fields)

    def __init__(self, *values: Any) -> None:
        self._table = np.zeros((len(values), 2), np.int64)
        self.address = self._table.ctypes.data
        self._instances[self.address] = self
        for name, value in zip(self.numba_type.fields, values, strict=True):
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in (fields := self.numba_type.fields) and value is not None:
            array = np.frombuffer(value, value.dtype)
            self._table[list(fields).index(name)] = array.ctypes.data, len(array)


@intrinsics.define_intrinsic(lambda address, struct_type: Struct._instances[address])
def get_struct_at(typing: Any, address: Any, struct_type: Any) -> Any:
    """Return the `Struct` of `struct_type` at `address`. Its owner must keep it alive."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return struct_type.instance_type(types.intp, struct_type), generate_code


extending.register_model(StructType)(models.OpaqueModel)


@templates.infer_getattr
class _StructAttributes(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        return struct_type.fields.get(name)


@extending.lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, struct_type: Any, value: Any, name: str) -> Any:
    field_type, index = struct_type.fields[name], list(struct_type.fields).index(name)
    if field_type == types.none:
        return context.get_dummy_value()
    table = builder.bitcast(value, cgutils.intp_t.as_pointer())
    address, length = (builder.load(cgutils.gep(builder, table, 2 * index + i)) for i in (0, 1))
    for load in (address, length):
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    if isinstance(field_type, types.Array):
        return intrinsics.emit_array(context, builder, field_type, address, length)
    return builder.inttoptr(address, context.get_value_type(field_type))


def _convert_annotation(annotation: Any) -> Any:
    """Return the numba type of a number, a tuple, a `Record`, a `Struct` or None."""
    annotation = getattr(annotation, "__value__", annotation)  # A `type` statement's alias.
    if annotation is None:
        return types.none
    if items := get_args(annotation):
        return types.Tuple([*map(_convert_annotation, items)])
    if issubclass(annotation, tuple):
        items = tuple(map(_convert_annotation, annotation.__annotations__.values()))
        return types.BaseTuple.from_types(items, annotation)
    if issubclass(annotation, Struct):
        return annotation.numba_type
    return numba.typeof(annotation.allocate() if issubclass(annotation, Record) else annotation(0))


def subroutine[F: Callable[..., Any]](
    function: F, is_cold: bool = False, variant_field: str = "", variant_mask: int = 0
) -> F:
    """Return `function`, registered so that it is compiled once, at its first call by any caller.

    Its annotations give its signature. A call with arguments of other types is inlined instead.

    Args:
        function: The function to compile, without reference counting or bounds checks.
        is_cold: Whether callers are optimised for not calling it.
        variant_field: The dotted path of an integer in the first argument. Its value selects the
            machine code in which `intrinsics.get_variant` has that value.
        variant_mask: The bits of that integer which are used.
    """
    if decorators.INTERPRETED:
        return function
    *argument_types, return_type = map(_convert_annotation, function.__annotations__.values())
    signature, symbol = return_type(*argument_types), f"{function.__module__}.{function.__name__}"

    def fill_slot(variant: int) -> None:
        duplicate, options = decorators.copy_function(function, variant), _SUBROUTINE_OPTIONS
        dispatcher = decorators.compile_cached(duplicate, str(variant), **options)
        slots[variant, 0] = intrinsics.compile_signature(dispatcher, signature)

    fillers = [partial(fill_slot, variant) for variant in range(variant_mask + 1)]
    slots = np.array([(0, id(filler)) for filler in fillers], np.int64)
    llvm.add_symbol(symbol, slots.ctypes.data)

    class Template(templates.ConcreteTemplate):
        key, cases, unsafe_casting = function, [signature], False
        slot_fillers = fillers  # This reference keeps them, and so the slots, alive.

    @extending.lower_builtin(function, *argument_types)
    def generate_call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        slot = builder.module.globals.get(symbol)
        slot = slot or ir.GlobalVariable(builder.module, cgutils.intp_t, symbol)
        if variant_field:
            value, value_type = values[0], argument_types[0]
            for name in variant_field.split("."):
                value = context.get_getattr(value_type, name)(
                    context, builder, value_type, value, name
                )
                value_type = context.typing_context.resolve_getattr(value_type, name)
            variant = builder.and_(value, value.type(variant_mask))
            slot = builder.gep(slot, [builder.add(variant, variant)])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
            filler = builder.load(cgutils.gep(builder, slot, 1))
            intrinsics.emit_python_call(context, builder, filler)
        address, attributes = builder.load(slot), ["cold"] * is_cold
        return intrinsics.emit_call(context, builder, address, signature, values, attributes)

    templates.infer_global(function, types.Function(Template))
    return decorators.inline(function)


def cold_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Return `function` as the subroutine of a feature that most setups do not use."""
    return subroutine(function, is_cold=True)
