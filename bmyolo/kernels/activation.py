"""An activation, its rounding to the values of codes, and its slope, in one pass over a map."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from ref_model.activations import gain
from ref_model.codes import LOWEST_LEVEL, MAX_CODE, STEPS, value
from ref_model.fast.jit import compiled
from ref_model.fast.rounding import FLOAT_MANTISSA_BITS, HALF_STEPS
from ref_model.fast.simd import LONG_ROW
from ref_model.fast.threads import in_threads, shares
from ref_model.graph import Floats

_KEY_SHIFT = 16  # a float's top bits index the table: its sign, its exponent and seven bits more
_ONE = 2**14  # in the table's 16-bit fractions
_FLAT = 1e-6, 1e6  # outside these magnitudes, no gain changes

_EXPONENT, _MANTISSA = 0x7F800000, 0x007FFFFF
_FIRST, _LAST = value([1, MAX_CODE])
_FLUSHED, _SATURATED = (np.float32(2 ** (level / STEPS)) for level in (LOWEST_LEVEL - 0.5, MAX_CODE + 0.5))
# The mantissas of an octave's codes after its first. The last carries into the exponent.
_NEXT_VALUES = tuple(np.round((value(np.arange(1, STEPS + 1)) - 1) * 2**FLOAT_MANTISSA_BITS).astype(np.int32))


@cache
def _table(activation: str) -> NDArray[np.int32]:
    """For each key, the gain in the low half and the slope in the high half."""
    keys = np.arange(2 ** (32 - _KEY_SHIFT), dtype=np.uint32) << _KEY_SHIFT
    limits = np.array(_FLAT, np.float32).view(np.uint32)
    starts = np.clip(keys & (_EXPONENT | _MANTISSA), *limits) | keys & 2**31
    below, above = (ends.view(np.float32).astype(float) for ends in (starts, starts + 2**_KEY_SHIFT))
    slopes = (above * gain(activation, above) - below * gain(activation, below)) / (above - below)
    gains, slopes = np.round(_ONE * np.stack([gain(activation, (below + above) / 2), slopes])).astype(np.int32)
    return slopes << 16 | gains


@compiled()
def _nearest_value(magnitude: np.float32) -> np.float32:
    bits, mantissa = np.float32(min(max(magnitude, _FIRST), _LAST)).view(np.int32), np.int32(0)
    for step in range(STEPS):
        mantissa = _NEXT_VALUES[step] if np.int32(bits & _MANTISSA) >= HALF_STEPS[step] else mantissa
    return np.int32((bits & _EXPONENT) + mantissa).view(np.float32) if magnitude >= _FLUSHED else np.float32(0)


@compiled()
def _activate(sums: Floats, table: NDArray, factors: Floats, rounded: bool, values: Floats, slopes: Floats) -> None:
    """All are flat. ``factors`` repeats along the others."""
    entries = np.empty(len(factors), np.int32)
    for start in range(0, len(sums), len(factors)):
        row, row_values, row_slopes = sums[start : start + len(factors)], values[start:], slopes[start:]
        keys = row.view(np.uint16)
        for at in range(len(row)):  # apart, as it is the one step that does not suit vectors
            entries[at] = table[keys[2 * at + 1]]
        for at in range(len(row)):
            result = row[at] * (np.float32(np.int32(entries[at] & 0xFFFF)) * factors[at])
            slope = np.float32(np.int32(entries[at] >> 16)) * factors[at]
            row_values[at] = np.copysign(_nearest_value(abs(result)), result) if rounded else result
            row_slopes[at] = np.float32(0) if rounded & (abs(result) >= _SATURATED) else slope


def activate(sums: Floats, activation: str, scale: Floats | None = None) -> tuple[Floats, Floats]:
    """The activation of (..., filters) sums, and its derivative in them.

    With each filter's ``scale``, it is ``value(encode(activation(sums) / scale))``. The derivative then passes
    straight through the rounding, and is zero where the code saturates.
    """
    flat, filters = np.ascontiguousarray(sums, np.float32).ravel(), sums.shape[-1]
    factors = np.broadcast_to(1 / _ONE if scale is None else 1 / (_ONE * scale), filters).astype(np.float32)
    factors, table = np.tile(factors, max(LONG_ROW // filters, 1)), _table(activation)
    values, slopes = np.empty_like(flat), np.empty_like(flat)
    in_threads(
        lambda part: _activate(flat[part], table, factors, scale is not None, values[part], slopes[part]),
        shares(len(flat), len(factors)),
    )
    return values.reshape(sums.shape), slopes.reshape(sums.shape)
