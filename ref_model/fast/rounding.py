"""From floats to codes: the twins of ``codes.encode`` and ``codes.requantise``."""

import math

import numpy as np
from numpy.typing import NDArray

from ..activations import attenuations
from ..codes import LOG_TABLE, LOWEST_LEVEL, MANTISSA_BITS, MAX_CODE, SILENCE, STEPS, TABLE_ENTRIES, Codes
from . import simd
from .jit import compiled
from .padding import widened
from .simd import TABLE_LENGTH, VECTOR_BYTES
from .staging import Code, Memory, Value, generated

FLOAT_MANTISSA_BITS, _FLOAT_EXPONENT_BIAS = 23, 127  # of a float32
# The mantissas from which a float rounds to the next code.
HALF_STEPS = tuple(np.ceil((2 ** ((np.arange(STEPS) + 0.5) / STEPS) - 1) * 2**FLOAT_MANTISSA_BITS).astype(np.int32))
_HALF_FLOAT, _TOP_BYTE = 16, 24  # bits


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


def _requantised(activation: str, sums: Value, shift: Value, knee: Value) -> Value:
    """In bytes, with the octave and the mantissa read off each sum's float."""
    top = (sums.view(np.int32) >> _HALF_FLOAT).astype(np.int16)
    exponent, mantissa, sign = (
        (top >> place - _HALF_FLOAT).astype(np.int8)
        for place in (FLOAT_MANTISSA_BITS, FLOAT_MANTISSA_BITS - MANTISSA_BITS, _TOP_BYTE)
    )
    fraction = simd.look_up(np.resize(LOG_TABLE, TABLE_LENGTH).tolist(), mantissa)
    level, negative = (exponent - _FLOAT_EXPONENT_BIAS) * STEPS + (fraction >> 1), sign.compare("<", 0)
    entry = (level - knee).max(0).min(TABLE_ENTRIES - 1)
    taken = simd.look_up(attenuations(activation).ravel().tolist(), (entry + TABLE_ENTRIES).where(negative, entry))
    level += ((fraction & 1) + 1 - taken >> 1) - shift
    fires = exponent.compare("!=", 0) & taken.compare("!=", SILENCE) & level.compare(">=", LOWEST_LEVEL)
    magnitude = level.max(1).min(MAX_CODE).where(fires, 0)
    return (magnitude * -1).where(negative, magnitude)


@generated
def _requantise(activation: str, code: Code, sums: Memory, shift: Memory, knee: Memory, out: Memory) -> None:
    for start, stop in code.tiles(sums.shape[0] * sums.shape[1], shift.shape[0]):
        for at in code.range(start, stop, VECTOR_BYTES):
            settings = ((each + (at - start)).load(VECTOR_BYTES) for each in (shift, knee))
            (out + at).store(_requantised(activation, (sums + at).load(VECTOR_BYTES), *settings))


class Requantiser:
    """``codes.requantise`` of rows of ``width`` biased sums, the first of which are the filters'."""

    def __init__(self, activation: str, shift: NDArray, knee: NDArray, width: int) -> None:
        repeats = math.lcm(width, VECTOR_BYTES) // width
        self._kernel = _requantise(activation)
        self._settings = [np.tile(widened(each, width, np.int8), repeats) for each in (shift, knee)]

    def write(self, sums: NDArray[np.float32], out: Codes) -> None:
        """Both are contiguous, and need room for an overhang."""
        self._kernel(sums, *self._settings, out.reshape(-1))
