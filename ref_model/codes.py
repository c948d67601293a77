"""Number formats and tables, defined once for the reference, the trainer and the gateware.

An activation or a weight is a *code*: an integer in -31..31 that stands for ``sign * 2**(|code| / 4)``,
with 0 a true zero. Codes sort as their values do, so pooling works on them.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Codes = NDArray[np.int8]

STEPS = 4  # codes an octave
MAGNITUDE_BITS = 5
MAX_CODE = 2**MAGNITUDE_BITS - 1
LOWEST_LEVEL = -2  # levels from here to 1 are nearer to code 1 than to zero
LEAK = 13  # 2**(-13 / 4) = 0.105, the nearest step to Darknet's slope of 0.1

EXP_BITS = 11
EXP_OFFSET = 19
TERM_SCALE = 2.0 ** (-EXP_OFFSET / STEPS)  # accumulator units in one unit of value(a) * value(w)
EXP_TABLE = np.floor(2.0 ** (np.arange(2 * MAX_CODE + 2) / STEPS) * TERM_SCALE + 0.5).astype(np.int32)

ACCUMULATOR_BITS = 24
SHIFT_RANGE = range(-32, 96)

MANTISSA_BITS = 5
FINE_STEPS = 2 * STEPS  # a sum's log has a bit more than a code, so that an activation does not round it twice
_MANTISSAS = 1 + (np.arange(2**MANTISSA_BITS) + 0.5) / 2**MANTISSA_BITS
LOG_TABLE = np.floor(FINE_STEPS * np.log2(_MANTISSAS)).astype(np.int32)  # by the bits under a sum's leading one

# An activation is a table of fine steps to take off, by the sum's sign and by its level less the filter's knee.
TABLE_ENTRIES = 32
KNEE_ENTRY = 19  # the entry that starts at |x| = 1, so that the table spans 0.04 to 9.5
ATTENUATION_BITS = 6
SILENCE = 2**ATTENUATION_BITS - 1  # the entry that gives zero


def value(codes: ArrayLike) -> NDArray[np.float32]:
    """What the codes stand for."""
    codes = np.asarray(codes)
    return (np.sign(codes) * 2.0 ** (np.abs(codes) / STEPS)).astype(np.float32)


def _code_of_level(level: NDArray, sign: NDArray) -> Codes:
    return (np.where(level >= LOWEST_LEVEL, np.clip(level, 1, MAX_CODE), 0) * sign).astype(np.int8)


def encode(values: ArrayLike) -> Codes:
    """The nearest code in the log domain, saturating at 31 and flushing to zero under half of code 1."""
    values = np.asarray(values)
    return _code_of_level(np.round(STEPS * np.log2(np.maximum(np.abs(values), 1e-9))), np.sign(values))


def requantise(sums: NDArray, shift: ArrayLike, attenuations: NDArray, knee: ArrayLike = 0) -> Codes:
    """Activate biased sums and take their log: about ``encode(activation(sums) / 2**(shift / 4))``."""
    magnitude = np.abs(sums).astype(np.int64)
    octave = np.maximum(np.frexp(magnitude)[1] - 1, 0)
    fine = FINE_STEPS * octave + LOG_TABLE[(magnitude << MANTISSA_BITS >> octave) % 2**MANTISSA_BITS]
    taken = attenuations[(sums < 0).astype(np.intp), np.clip((fine >> 1) - np.asarray(knee), 0, TABLE_ENTRIES - 1)]
    return _code_of_level(((fine + 1 - taken) >> 1) - np.asarray(shift), np.sign(sums) * (taken != SILENCE))


# One code is too coarse for a pixel, so it gets two: the next code up, and a negative one for the excess.
PIXEL_SCALE = 2.0 ** (MAX_CODE / STEPS) / 255  # value in one grey level
_PIXELS = np.arange(256) * PIXEL_SCALE
PIXEL_CODE = np.searchsorted(value(np.arange(MAX_CODE + 1)), _PIXELS - 1e-3).astype(np.int8)
PIXEL_EXCESS = encode(_PIXELS - value(PIXEL_CODE))
