"""Operations that give Python's result bit for bit, or raise `PythonFallback`.

numba types a variable as float if any branch makes it one, where Python may hold an int. The two
agree while every result is below 2**53, except for the sign of a zero and the dtype of an array.
"""

import math
import operator
from typing import Any

import numpy as np
from numba.extending import overload

from soccer.jit.allowlist import OPERATIONS, get_type_code
from soccer.jit.decorators import CHECKED_OPTIONS, INLINED_OPTIONS, inline, inline_with_checks
from soccer.jit.intrinsics import fma, get_array_at, libm_pow, locate_item

MAX_EXACT_INTEGER = 2.0**53
# The log holds its used length, then (address, bits) pairs. A call that overflows it falls back.
UNDO_LOG_SIZE = 200_001
INT64 = np.dtype(np.int64)


class PythonFallback(Exception):
    """The compiled result of this call may differ from Python's, so Python must repeat it."""


@inline
def require_or_fall_back(condition: bool) -> None:
    """Raise `PythonFallback` unless `condition` is true."""
    if not condition:
        raise PythonFallback


def _define_overload(select_implementation: Any) -> Any:
    """Define a compiled function whose implementation depends on the types of its arguments."""
    options = {"strict": False, "jit_options": CHECKED_OPTIONS | INLINED_OPTIONS}
    return overload(select_implementation, **options)(select_implementation)


@_define_overload
def log_write(array: Any, index: Any) -> Any:
    """Append the address and the bits of each element of `array[index]` to its undo log."""

    def log_element(array: Any, index: Any) -> None:
        address, log_address = locate_item(array, index)
        if log_address:
            size, bits = get_array_at(log_address, 1, INT64)[0], get_array_at(address, 1, INT64)[0]
            require_or_fall_back(size < UNDO_LOG_SIZE - 2)
            entry = get_array_at(log_address + 8 * size, 3, INT64)
            entry[1], entry[2], get_array_at(log_address, 1, INT64)[0] = address, bits, size + 2
        else:  # In Python, a local array of integral values may have an integer dtype.
            require_or_fall_back(array.flat[0] % 1 != 0 or array.flat[array.size - 1] % 1 != 0)

    def log_region(array: Any, index: Any) -> None:
        region = array[index]
        for position in np.ndindex(region.shape):
            log_write(region, position)

    index_count = {"i": 1, "t": getattr(index, "count", 0)}.get(get_type_code(index))
    return log_element if index_count == array.ndim else log_region


def _build_in_place_operator(function: Any) -> Any:
    def apply_in_place(array: Any, operand: Any) -> Any:
        log_write(array, slice(None))
        array[:] = function(array, operand)  # As in NumPy, the operand may overlap the array.
        return array

    return inline_with_checks(apply_in_place)


@inline_with_checks
def _compute_float_power(base: float, exponent: float) -> float:
    # With a negative exponent, two ints give a float or raise.
    require_or_fall_back(exponent >= 0 or exponent % 1 != 0 or base % 1 != 0)
    result, error = base * 1.0 * base, math.nan
    if exponent == 2:
        error = fma(base, base, -result)
    elif exponent == 0.5 and base > 1e-100:
        result = math.sqrt(base)
        error = fma(-result, result, base) / (2 * result)
    if result + 1.0625 * error != result:  # Only near a tie may `pow` round these differently.
        result = libm_pow(base, exponent)
    require_or_fall_back(abs(result) < MAX_EXACT_INTEGER)
    return result


@_define_overload
def compute_power(base: Any, exponent: Any) -> Any:
    if get_type_code(base) + get_type_code(exponent) == "ii":
        return lambda base, exponent: int(_compute_float_power(base, exponent))
    return lambda base, exponent: _compute_float_power(base, exponent)


@inline_with_checks
def _compute_hypot(x: float, y: float) -> float:
    """Return `math.hypot(x, y)`, correctly rounded as Python's is and C's is not.

    The estimate h = sqrt(x² + y²) is corrected to h - (h² - x² - y²) / 2h.
    """
    require_or_fall_back(not math.isnan(x * 1.0 + y))  # `max` and `min` would drop a NaN.
    x, y = max(abs(x * 1.0), abs(y)), min(abs(x * 1.0), abs(y))
    require_or_fall_back(x == 0 or 1e-100 < x < MAX_EXACT_INTEGER)
    h = math.sqrt(fma(x, x, y * y))
    excess = fma(-y, y, h * h - x * x) + (fma(h, h, -(h * h)) - fma(x, x, -(x * x)))
    return h - excess / (2 * h) if x else 0.0


@inline_with_checks
def _compute_distance(first: Any, second: Any) -> float:
    (x, y), (other_x, other_y) = first, second
    return _compute_hypot(x - other_x, y - other_y)


def _build_sum(uses_numpy: bool) -> Any:
    def sum_floats(values: Any) -> float:
        """Return `sum(values)`, or fall back if Python's rounding depends on the item types.

        Python uses Neumaier's compensated summation, except after an int and for NumPy floats.
        """
        total, compensation, may_be_integer = 0.0, 0.0, True
        for value in values:
            larger, smaller = (total, value) if abs(total) >= abs(value) else (value, total)
            total += value
            compensation += (larger - total) + smaller
            require_or_fall_back(compensation == 0 or not (uses_numpy or may_be_integer))
            may_be_integer = may_be_integer and value % 1 == 0
        require_or_fall_back(abs(total) < MAX_EXACT_INTEGER)
        return total + compensation

    return inline_with_checks(sum_floats)


@_define_overload
def _convert_float(value: Any) -> Any:
    """Implement `float(value)`, because numba's implementation rejects a bool."""
    constant = float(value.literal_value) if hasattr(value, "literal_value") else None
    return (lambda value: value * 1.0) if constant is None else lambda value: constant


def _wrap_with_asarray(function: Any) -> Any:
    return inline_with_checks(lambda values: function(np.asarray(values)))


FLOAT_SUMS = {uses_numpy: _build_sum(uses_numpy) for uses_numpy in (False, True)}
IN_PLACE_OPERATORS = {
    getattr(operator, f"i{name}"): _build_in_place_operator(getattr(operator, name))
    for name in ("add", "sub", "mul", "truediv")
}
# The implementation that compiled code substitutes for each of these allowlisted functions.
REPLACEMENTS: dict[Any, Any] = {
    **{pow: compute_power, math.hypot: _compute_hypot, math.dist: _compute_distance},
    **{f: _wrap_with_asarray(f) for f in (np.max, np.min, np.argmax, np.argmin, np.sum, np.mean)},
    float: _convert_float,
    any: inline_with_checks(lambda values: True in values),
    all: inline_with_checks(lambda values: False not in values),
    math.pow: inline_with_checks(lambda base, exponent: libm_pow(base, exponent)),
    np.clip: inline_with_checks(lambda value, low, high: np.minimum(np.maximum(value, low), high)),
    np.linalg.norm: inline_with_checks(lambda values: math.sqrt((np.asarray(values) ** 2).sum())),
}
_ORIGINAL_OPERATIONS = {REPLACEMENTS.get(key, key): key for key in OPERATIONS}


def get_operation(callee_type: Any) -> Any:
    """Return the library function that a callee's type denotes, or None for any other callee.

    Users' helpers and the package's functions need no entry in the allowlist.
    """
    function = getattr(callee_type, "typing_key", None)
    is_internal = str(getattr(function, "__module__", "")).startswith(("soccer.", "numba."))
    return _ORIGINAL_OPERATIONS.get(function, None if is_internal else function)
