"""The activation functions, each as ``x * gain(x)``. In the log domain a gain is a subtraction, read from a table."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from .codes import FINE_STEPS, KNEE_ENTRY, LEAK, SILENCE, STEPS, TABLE_ENTRIES

LEAKY_SLOPE = 0.1  # of a float network; the engine's is the nearest step
_SATURATED = 30  # past this, the smooth gains are 0 or 1 to float32's precision

_GAINS: dict[str, Callable[[NDArray], NDArray]] = {
    "leaky": lambda x: np.where(x > 0, 1, 2 ** (-LEAK / STEPS)),
    "relu": lambda x: x > 0,
    "linear": np.ones_like,
    "silu": lambda x: 1 / (1 + np.exp(-x.clip(-_SATURATED, _SATURATED))),
    "mish": lambda x: np.tanh(np.log1p(np.exp(x.clip(-_SATURATED, _SATURATED)))),
    "hardswish": lambda x: (x / 6 + 0.5).clip(0, 1),
}
ACTIVATIONS = tuple(_GAINS)
SCALE_FREE = ("leaky", "relu", "linear")  # f(kx) = k f(x), so the knee does not matter; these are also monotonic


def gain(activation: str, x: NDArray) -> NDArray[np.float32]:
    """``f(x) / x``, for the function that the engine approximates."""
    return np.asarray(_GAINS[activation](x), np.float32)


@cache
def attenuations(activation: str) -> NDArray[np.int32]:
    """(2, TABLE_ENTRIES): the fine steps that the function takes off a positive sum, and off a negative one."""
    middles = 2.0 ** ((np.arange(TABLE_ENTRIES) + 0.5 - KNEE_ENTRY) / STEPS)
    gains = np.maximum(gain(activation, np.stack([middles, -middles])), 2.0**-SILENCE)
    return np.minimum(np.round(-FINE_STEPS * np.log2(gains)), SILENCE).astype(np.int32)


def knee_of(unit: NDArray) -> NDArray[np.int32]:
    """The knees of filters in whose accumulators 1 stands for ``unit``. Exact where that is a power of 2**(1/4)."""
    return (np.round(-STEPS * np.log2(unit)) - KNEE_ENTRY).astype(np.int32)
