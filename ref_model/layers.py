"""What the engine can do to a map: convolve it, add its halves, pool it, or upsample it.

Each layer gives its output's ``shape`` from its input's, and its ``fault``: why it is not valid on an input of so
many channels, if it is not.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from .activations import ACTIVATIONS, SCALE_FREE, attenuations
from .codes import ACCUMULATOR_BITS, EXP_TABLE, MAX_CODE, SHIFT_RANGE, Codes, requantise
from .support.integers import ceil_div

CLASSIC = 0  # the group size that stands for "all": the classic neuron
KERNELS = ((1, 1), (1, 2), (3, 1), (3, 2))  # (size, stride)
FRAME_KERNELS = (*KERNELS, (6, 2))  # for the layer that reads the frame
POOLS = ((2, 1), (2, 2), *((size, 1) for size in range(3, 14, 2)))

Shape = tuple[int, int, int]  # (height, width, channels)


def group_length(group: int, window: int) -> int:
    """The terms in a whole group, for a group size that may be ``CLASSIC`` or longer than the window."""
    return min(group or window, window)


def padding(size: int) -> tuple[int, int]:
    """The rows that a window of this size needs above a map and below it, and likewise the columns."""
    return (size - 1) // 2, size // 2


def _range_fault(weights: Codes, *levels: NDArray) -> str | None:
    if weights.min() < -MAX_CODE or weights.max() > MAX_CODE:
        return f"a weight code is outside -{MAX_CODE}..{MAX_CODE}"
    if any(each.min() < SHIFT_RANGE[0] or each.max() > SHIFT_RANGE[-1] for each in levels):
        return f"a shift or a knee is outside {SHIFT_RANGE[0]}..{SHIFT_RANGE[-1]}"
    return None


@dataclass(frozen=True, eq=False)
class BMLayer:
    """One convolution and its activation.

    The window, flattened in (row, column, channel) order, is cut into runs of ``group`` terms.
    The classic neuron has two branches, ``+v+`` (codes >= 0) and ``-v-`` (codes <= 0), each one whole-window group.
    """

    weights: Codes  # (branches, filters, size, size, channels); one branch unless classic
    bias: NDArray[np.int32]  # (filters,), in accumulator units
    shift: NDArray[np.int32]  # (filters,), code steps taken off the log of the sum
    group: int
    stride: int = 1
    activation: str = "leaky"
    knee: NDArray[np.int32] | None = None  # (filters,), where the activation bends; none for a scale-free one

    @classmethod
    def blank(cls, filters: int, size: int, channels: int, group: int, stride: int, activation: str) -> Self:
        """A layer of this shape, with numbers of no meaning."""
        signs = np.array([1, -1] if group == CLASSIC else [1], np.int8).reshape(-1, 1, 1, 1, 1)
        weights, zeros = (
            np.broadcast_to(signs, (len(signs), filters, size, size, channels)),
            np.zeros(filters, np.int32),
        )
        return cls(weights, zeros, zeros, group, stride, activation, None if activation in SCALE_FREE else zeros)

    @property
    def filters(self) -> int:
        return self.weights.shape[1]

    @property
    def size(self) -> int:
        return self.weights.shape[2]

    @property
    def channels(self) -> int:
        return self.weights.shape[4]

    @property
    def window(self) -> int:
        return self.size * self.size * self.channels

    @property
    def group_length(self) -> int:
        return group_length(self.group, self.window)

    def sum_bound(self) -> int:
        """No input can take a biased sum's magnitude past this."""
        magnitudes = np.abs(self.weights).reshape(-1, self.filters, self.window)
        largest = np.maximum.reduceat(magnitudes, np.arange(0, self.window, self.group_length), axis=2)
        reach = np.where(largest > 0, EXP_TABLE[largest + MAX_CODE], 0).sum(axis=(0, 2), dtype=np.int64)
        # A pixel's two codes have opposite signs, so their terms never add up.
        return int((reach + np.abs(self.bias.astype(np.int64))).max())

    @property
    def knees(self) -> NDArray[np.int32]:
        return np.zeros_like(self.shift) if self.knee is None else self.knee

    def codes(self, biased_sums: NDArray) -> Codes:
        return requantise(biased_sums, self.shift, attenuations(self.activation), self.knees)

    def shape(self, source: Shape) -> Shape:
        return ceil_div(source[0], self.stride), ceil_div(source[1], self.stride), self.filters

    def fault(self, channels: int) -> str | None:
        shape = self.weights.shape
        branches = 2 if self.group == CLASSIC else 1
        if self.group < 0 or len(shape) != 5 or shape[0] != branches or shape[2] != shape[3] or 0 in shape:
            return f"weights of shape {shape} do not suit group size {self.group}"
        if self.channels != channels:
            return f"it reads {self.channels} channels but is given {channels}"
        if self.activation not in ACTIVATIONS:
            return f"its activation, {self.activation[:40]!r}, is not one of {', '.join(ACTIVATIONS)}"
        if (self.knee is None) != (self.activation in SCALE_FREE):
            return f"a {self.activation} layer needs {'a' if self.knee is None else 'no'} knee"
        if not self.bias.shape == self.shift.shape == self.knees.shape == (self.filters,):
            return f"it needs {self.filters} biases, shifts and knees"
        if fault := _range_fault(self.weights, self.shift, self.knees):
            return fault
        if self.group == CLASSIC and (self.weights[0].min() < 0 or self.weights[1].max() > 0):
            return "a classic neuron's branch holds a weight of the wrong sign"
        if (bound := self.sum_bound()) >= 2 ** (ACCUMULATOR_BITS - 1):
            return f"a sum could reach {bound:,}, past the {ACCUMULATOR_BITS}-bit accumulator"
        return None


@dataclass(frozen=True, eq=False)
class AddLayer:
    """A residual add: the first half of its input's channels plus the second, each times a weight for its scale.

    It is a linear 1x1 convolution of G = 1 with no bias, in which each filter has only two weights.
    """

    weights: Codes  # (2, filters)
    shift: NDArray[np.int32]  # (filters,)

    activation: ClassVar[str] = "linear"

    @classmethod
    def blank(cls, filters: int) -> Self:
        return cls(np.ones((2, filters), np.int8), np.zeros(filters, np.int32))

    @property
    def filters(self) -> int:
        return len(self.shift)

    def codes(self, sums: NDArray) -> Codes:
        return requantise(sums, self.shift, attenuations(self.activation))

    def shape(self, source: Shape) -> Shape:
        return source[0], source[1], self.filters

    def fault(self, channels: int) -> str | None:
        if channels % 2 or self.weights.shape != (2, channels // 2) or self.shift.shape != (channels // 2,):
            return f"weights of shape {self.weights.shape} and {self.shift.size} shifts cannot add {channels} channels"
        return _range_fault(self.weights, self.shift)


@dataclass(frozen=True)
class PoolLayer:
    """The largest code of each window. The ``padding`` counts as minus infinity."""

    size: int
    stride: int

    def shape(self, source: Shape) -> Shape:
        return ceil_div(source[0], self.stride), ceil_div(source[1], self.stride), source[2]

    def fault(self, channels: int) -> str | None:
        if (self.size, self.stride) in POOLS:
            return None
        return f"the engine has no {self.size}x{self.size} pool of stride {self.stride}"


@dataclass(frozen=True)
class UpsampleLayer:
    """Each pixel becomes a block of ``factor`` x ``factor``."""

    factor: ClassVar[int] = 2

    def shape(self, source: Shape) -> Shape:
        return source[0] * self.factor, source[1] * self.factor, source[2]

    def fault(self, channels: int) -> None:
        return None


Layer = BMLayer | AddLayer | PoolLayer | UpsampleLayer
