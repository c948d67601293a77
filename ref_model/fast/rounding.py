"""From floats to codes: ``codes.encode``, and ``codes.requantise`` by a table."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from ..activations import attenuations
from ..codes import ACCUMULATOR_BITS, LOWEST_LEVEL, MANTISSA_BITS, MAX_CODE, STEPS, Codes, requantise
from .jit import compiled
from .padding import widened

FLOAT_MANTISSA_BITS, _FLOAT_EXPONENT_BIAS = 23, 127  # of a float32
# The mantissas from which a float rounds to the next code.
HALF_STEPS = tuple(np.ceil((2 ** ((np.arange(STEPS) + 0.5) / STEPS) - 1) * 2**FLOAT_MANTISSA_BITS).astype(np.int32))

LONG_ROW = 256  # numbers, enough for the compiler's vector loops to pay
KEY_GAIN = 4  # on a sum, which keeps every octave's key apart from zero's
_KEYS = 64 << MANTISSA_BITS  # of a sum: 2 signs, 32 octaves and its mantissa


@compiled()
def _encode(floats: NDArray[np.int32], unit_level: int, codes: Codes) -> None:
    for index in range(floats.size):
        bits = floats[index]
        level = np.int32(STEPS * ((bits >> FLOAT_MANTISSA_BITS & 255) - _FLOAT_EXPONENT_BIAS) - unit_level)
        for half_step in HALF_STEPS:
            level = np.int32(level + (np.int32(bits & 2**FLOAT_MANTISSA_BITS - 1) >= half_step))
        magnitude = min(max(level, np.int32(1)), np.int32(MAX_CODE)) * (level >= LOWEST_LEVEL)
        codes[index] = -magnitude if bits < 0 else magnitude


def encode(values: NDArray[np.float32], unit_level: int = 0) -> Codes:
    """``codes.encode`` of ``values / 2**(unit_level / 4)``."""
    codes = np.empty(values.shape, np.int8)
    _encode(np.ascontiguousarray(values, np.float32).ravel().view(np.int32), unit_level, codes.ravel())
    return codes


@compiled()
def _to_keys(bits: NDArray[np.uint32], starts: NDArray[np.uint32]) -> None:
    """A float's sign, octave and mantissa, which is all that its code depends on. ``starts`` repeats along them."""
    for first in range(0, len(bits), len(starts)):
        row = bits[first : first + len(starts)]
        for at in range(len(row)):
            magnitude = np.uint32(row[at] >> FLOAT_MANTISSA_BITS - MANTISSA_BITS) & np.uint32(_KEYS // 2 - 1)
            row[at] = starts[at] + magnitude + np.uint32(row[at] >> 31) * np.uint32(_KEYS // 2)


@compiled()
def _look_up(table: Codes, keys: NDArray[np.uint32], out: Codes) -> None:
    for at in range(len(keys)):
        out[at] = table[keys[at]]


@cache
def _keyed_sums() -> NDArray[np.int64]:
    """A sum for each key."""
    mantissas = np.arange(2**MANTISSA_BITS, 2 ** (MANTISSA_BITS + 1))
    magnitudes = (mantissas << np.arange(ACCUMULATOR_BITS)[:, None] >> MANTISSA_BITS).ravel()
    totals, sums = np.concatenate([magnitudes, -magnitudes]), np.zeros(_KEYS, np.int64)
    keys = (KEY_GAIN * totals).astype(np.float32).view(np.uint32)
    _to_keys(keys, np.zeros(1, np.uint32))
    sums[keys] = totals
    return sums


@lru_cache(2**12)
def _code_row(activation: str, shift: int, knee: int) -> Codes:
    """``requantise`` for every key."""
    return requantise(_keyed_sums(), shift, attenuations(activation), knee)


class Requantiser:
    """For rows of ``width`` sums, the first of which are the filters'. Those of one shift and knee share a table."""

    def __init__(self, activation: str, shift: NDArray, knee: NDArray, width: int) -> None:
        settings, rows = np.unique(np.stack([shift, knee], axis=1), axis=0, return_inverse=True)
        self._table = np.concatenate([_code_row(activation, *each) for each in settings.tolist()])
        self._starts = np.tile(widened(rows.ravel() * _KEYS, width, np.uint32), max(LONG_ROW // width, 1))

    def write(self, sums: NDArray[np.float32], out: Codes) -> None:
        """``sums`` are biased and times ``KEY_GAIN``, and are overwritten. Both are contiguous."""
        keys = sums.reshape(-1).view(np.uint32)
        _to_keys(keys, self._starts)
        _look_up(self._table, keys, out.reshape(-1))
