"""Seeded random streams. They use SplitMix64, so results do not depend on the NumPy version."""

import hashlib
import math
from statistics import NormalDist

import numpy as np

from soccer import limits
from soccer.errors import require_count
from soccer.jit.decorators import inline, inline_exported

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
# Marsaglia and Tsang's ziggurat covers the normal density with 256 strips of equal area.
STRIP_COUNT, TAIL_START, STRIP_AREA = 256, 3.6541528853610088, 0.00492867323399


def derive_key(seed: int, purpose: str, run: int = 0) -> np.uint64:
    """Return a key that is independent for each `purpose` and `run` of one `seed`."""
    require_count("seed", seed, limits.MAX_SEED, minimum=0)
    digest = hashlib.sha256(f"{seed} {purpose} {run}".encode()).digest()
    return np.uint64(int.from_bytes(digest[:8]))


@inline
def _mix_bits(bits: np.uint64) -> np.uint64:
    """Apply the output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def derive_subkey(key: np.uint64, index: int) -> np.uint64:
    """Return the key of the independent substream `index` of `key`."""
    return _mix_bits(key + np.uint64(index) * GOLDEN_GAMMA)


@inline
def convert_to_uniform(bits: np.uint64) -> float:
    """Map the 53 high bits of `bits` to a float in [0, 1)."""
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inline
def draw_bits(stream: np.ndarray) -> np.uint64:
    """Advance `stream`, and return 64 random bits."""
    stream[0] += GOLDEN_GAMMA
    return _mix_bits(stream[0])


@inline
def draw_uniform(stream: np.ndarray) -> float:
    """Advance `stream`, and return a uniform sample from [0, 1)."""
    return convert_to_uniform(draw_bits(stream))


@inline
def draw_index(stream: np.ndarray, count: int) -> int:
    """Return a uniform sample from `range(count)`."""
    return int(draw_uniform(stream) * count)


def _compute_strip_widths() -> np.ndarray:
    widths = [STRIP_AREA / math.exp(-(TAIL_START**2) / 2), TAIL_START]
    while len(widths) < STRIP_COUNT:
        height = STRIP_AREA / widths[-1] + math.exp(-(widths[-1] ** 2) / 2)
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


STRIP_WIDTHS = _compute_strip_widths()
STRIP_HEIGHTS = np.exp(-(STRIP_WIDTHS**2) / 2)


@inline
def draw_normal(stream: np.ndarray) -> float:
    """Return a standard normal sample. 99% of the draws need no logarithm or exponential."""
    while True:
        position = draw_uniform(stream) * STRIP_COUNT
        strip = np.uint64(np.int64(position))
        x = (2 * (position - np.int64(strip)) - 1) * STRIP_WIDTHS[strip]
        if abs(x) < STRIP_WIDTHS[strip + np.uint64(1)]:
            return x
        if strip == 0:
            return math.copysign(_draw_normal_tail(stream), x)
        low, high = STRIP_HEIGHTS[strip], STRIP_HEIGHTS[strip + np.uint64(1)]
        if low + draw_uniform(stream) * (high - low) < math.exp(-x * x / 2):
            return x


@inline
def _draw_normal_tail(stream: np.ndarray) -> float:
    """Return a standard normal sample conditional on exceeding `TAIL_START`."""
    while True:
        excess = -math.log(1 - draw_uniform(stream)) / TAIL_START
        if -2 * math.log(1 - draw_uniform(stream)) > excess * excess:
            return TAIL_START + excess


_QUANTILES = np.array([NormalDist().inv_cdf((index + 0.5) / 4096) for index in range(4096)])
NORMAL_QUANTILES = (_QUANTILES / _QUANTILES.std()).astype(np.float32)


@inline
def convert_to_normals(bits: np.uint64) -> tuple[float, float, float, float]:
    """Map `bits` to four independent standard normal samples, each one of 4,096 quantiles."""
    mask, table = np.uint64(4095), NORMAL_QUANTILES
    first, second = table[bits & mask], table[bits >> np.uint64(16) & mask]
    third, fourth = table[bits >> np.uint64(32) & mask], table[bits >> np.uint64(52)]
    return np.float64(first), np.float64(second), np.float64(third), np.float64(fourth)


@inline_exported
def draw_uniform_exported(stream: np.ndarray) -> float:
    """Call `draw_uniform` in compiled code, even if the caller runs as Python."""
    return draw_uniform(stream)


@inline_exported
def draw_normal_exported(stream: np.ndarray) -> float:
    """Call `draw_normal` in compiled code, even if the caller runs as Python."""
    return draw_normal(stream)
