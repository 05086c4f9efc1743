"""Vectors of four numbers, for loops that are too short for LLVM's vectorizer to speed up.

Each operation is one instruction on a processor with AVX, and rounds as its scalar form does.
With NUMBA_DISABLE_JIT, a vector is a NumPy array.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.datamodel import models

from soccer.jit.intrinsics import define_intrinsic

LANE_COUNT = 4


class VectorType(types.Type):
    """The numba type of a vector of `dtype`, which is float64 or int64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@extending.register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: VectorType) -> None:
        lane_type = manager.lookup(type_.dtype).get_value_type()
        super().__init__(manager, type_, ir.VectorType(lane_type, LANE_COUNT))


_FLOATS, _INTEGERS = VectorType(types.float64), VectorType(types.int64)


@define_intrinsic(lambda value: np.full(LANE_COUNT, value))
def broadcast_scalar(typing: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(None)
        for lane in range(LANE_COUNT):
            vector = builder.insert_element(vector, values[0], cgutils.int32_t(lane))
        return vector

    return VectorType(value)(value), generate_code


@define_intrinsic(lambda array, index: np.resize(array[index : index + LANE_COUNT], LANE_COUNT))
def load_vector(typing: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + 4]` of a contiguous array, without a bounds check."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.gep(
            context.make_array(array)(context, builder, values[0]).data, values[1:]
        )
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=8)

    return VectorType(array.dtype)(array, types.intp), generate_code


def _store_slice(array: np.ndarray, index: int, vector: np.ndarray) -> None:
    array[index : index + LANE_COUNT] = vector[: len(array) - index]


@define_intrinsic(_store_slice)
def store_vector(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to a contiguous `array` from `index`, except for lanes beyond its end."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields, lanes = context.make_array(array)(context, builder, values[0]), values[2]
        pointer, count = (
            builder.gep(fields.data, [values[1]]),
            builder.sub(fields.nitems, values[1]),
        )
        fits = builder.icmp_signed(">=", count, count.type(LANE_COUNT))
        with builder.if_else(fits, likely=True) as (whole, partial):
            with whole:
                builder.store(lanes, builder.bitcast(pointer, lanes.type.as_pointer()), align=8)
            with partial:
                for lane in map(count.type, range(LANE_COUNT - 1)):
                    with builder.if_then(builder.icmp_signed("<", lane, count)):
                        builder.store(
                            builder.extract_element(lanes, lane), builder.gep(pointer, [lane])
                        )
        return context.get_dummy_value()

    return types.none(array, types.intp, VectorType(array.dtype)), generate_code


@define_intrinsic(lambda vector, high: np.floor(np.fmin(np.fmax(vector, 0), high)))
def floor_clamped(typing: Any, vector: Any, high: Any) -> Any:
    """Return the floor of each lane, limited to [0, high]. NaN gives 0."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, limit = values
        for comparison, bound in ((">", limit.type(None)), ("<", limit)):
            result = builder.select(builder.fcmp_ordered(comparison, result, bound), result, bound)
        function_type = ir.FunctionType(limit.type, [limit.type])
        floor = cgutils.get_or_insert_function(builder.module, function_type, "llvm.floor.v4f64")
        return builder.call(floor, [result])

    return _FLOATS(_FLOATS, _FLOATS), generate_code


@define_intrinsic(lambda vector: vector.astype(np.int64))
def convert_to_integers(typing: Any, vector: Any) -> Any:
    """Return the lanes as integers. They must fit 32 bits, as AVX converts to no wider type."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow = builder.fptosi(values[0], ir.VectorType(cgutils.int32_t, LANE_COUNT))
        return builder.sext(narrow, context.get_value_type(_INTEGERS))

    return _INTEGERS(_FLOATS), generate_code


def _register_operator(function: Any, instruction: str) -> None:
    @extending.type_callable(function)
    def infer_type(context: Any) -> Any:
        return lambda left, right: _FLOATS if left == right == _FLOATS else None

    @extending.lower_builtin(function, VectorType, VectorType)
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _instruction)
