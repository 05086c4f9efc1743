"""Scalar and two-dimensional vector primitives. Angles are in radians."""

import math

import numpy as np

from soccer.engine.state import Pair
from soccer.jit.decorators import inline
from soccer.jit.intrinsics import pin_value

type Vector = tuple[float, float]
type Triple = tuple[float, float, float]
# Lengths and times below this tolerance are treated as zero.
EPSILON = 1e-9
# The Taylor coefficients of atan about each centre c. That of order k is -Im (i - c)⁻ᵏ / k.
_ATAN_CENTRES = np.arange(257) / 256
_ATAN_TERMS = [-((1j - _ATAN_CENTRES) ** -k).imag / k for k in range(1, 5)]
_ATAN_SERIES = np.column_stack([np.arctan(_ATAN_CENTRES), *_ATAN_TERMS])


@inline
def clamp_value(value: float, low: float, high: float) -> float:
    """Return `value` limited to the interval [low, high]."""
    value = value if value > low else low
    return value if value < high else high


@inline
def get_min(first: float, second: float) -> float:
    """Return the smaller of `first` and `second`, without the NaN handling of `min`."""
    return first if first < second else second


@inline
def predict_min(first: float, second: float) -> float:
    """Return `get_min` by a branch, so that the CPU need not wait for the larger value."""
    return pin_value(first) if first < second else second


@inline
def compute_norm(x: float, y: float) -> float:
    """Return the Euclidean norm of (x, y), without the overflow handling of `math.hypot`."""
    return math.sqrt(x * x + y * y)


@inline
def compute_angle(x: float, y: float) -> float:
    """Return `math.atan2(y, x)` to within 1e-14, in a third of its time."""
    ratio = clamp_value(get_min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-300), 0.0, 1.0)
    nearest = np.rint(256 * ratio)
    a, h = _ATAN_SERIES[np.uint64(int(nearest))], ratio - nearest / 256
    angle = (a[0] + a[1] * h) + (h * h) * ((a[2] + a[3] * h) + a[4] * (h * h))
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    return math.copysign(math.pi - angle if x < 0 else angle, y)


@inline
def compute_cos_sin(angle: float) -> Vector:
    """Return the cosine and the sine of `angle`."""
    if abs(angle) < 0.3:  # Covers most kick noise. The series are faster, and accurate to 1e-13.
        s = angle * angle
        cos = 1 - s * (1 / 2 - s * (1 / 24 - s * (1 / 720 - s * (1 / 40320 - s * (1 / 3628800)))))
        sin = angle * (1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880)))))
        return cos, sin
    return math.cos(angle), math.sin(angle)


@inline
def rotate_vector(x: float, y: float, cos: float, sin: float) -> Vector:
    """Return (x, y) rotated anticlockwise by the angle whose cosine and sine are given."""
    return x * cos - y * sin, x * sin + y * cos


@inline
def rotate_by_angle(x: float, y: float, angle: float) -> Vector:
    """Return (x, y) rotated anticlockwise by `angle`."""
    return rotate_vector(x, y, *compute_cos_sin(angle))


@inline
def set_vector(vector: Pair, x: float, y: float) -> None:
    vector.x, vector.y = x, y


@inline
def copy_vector(target: Pair, source: Pair) -> None:
    # Otherwise x and y are copied by one load, which stalls after their separate stores.
    target.x, target.y = source.x, pin_value(source.y)
