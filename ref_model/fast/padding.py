"""Maps laid out flat with their zero padding, so that a window is a corner and fixed offsets from it."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..layers import padding
from . import simd

NO_TERM = -1  # in a place that a window does not fill; its weight is zero

Indices = NDArray[np.intp]


def contiguous(array: NDArray, dtype: DTypeLike) -> NDArray:
    """And writable, or Numba would compile each kernel a second time."""
    return np.require(array, dtype, ["C", "W"])


def widened(array: NDArray, length: int, dtype: DTypeLike = np.float32) -> NDArray:
    """``contiguous``, with zeros to this ``length`` on its last axis."""
    if array.shape[-1] == length:
        return contiguous(array, dtype)
    wide = np.zeros((*array.shape[:-1], length), dtype)
    wide[..., : array.shape[-1]] = array
    return wide


def pieces(window: int, row: int, group: int, width: int) -> Indices:
    """(groups, pieces, width): each group's terms, cut into pieces that lie side by side in one ``row`` of a window."""
    cuts = np.union1d(range(0, window, row), [*range(0, window, group), window]).tolist()
    starts = np.concatenate([np.arange(start, stop, width) for start, stop in pairwise(cuts)])
    groups, terms = starts // group, starts[:, None] + np.arange(width)
    numbers = np.arange(len(starts)) - np.searchsorted(groups, groups)
    found = np.full((groups[-1] + 1, numbers.max() + 1, width), NO_TERM)
    found[groups, numbers] = np.where(terms < np.append(starts[1:], window)[:, None], terms, NO_TERM)
    return found


@lru_cache(2**7)
def _corners(shape: tuple[int, ...], pitch: int, stride: int) -> Indices:
    height, width, channels = shape
    return np.add.outer(np.arange(0, height, stride) * pitch, np.arange(0, width, stride) * channels)


class PaddedMaps:
    """Zeros, or these ``maps``, of the (frames, height, width, channels) that windows of this ``size`` read.

    Each frame has ``slack`` more after it, for a piece that overhangs.
    """

    def __init__(
        self, shape: tuple[int, ...], size: int, dtype: DTypeLike, slack: int, maps: NDArray | None = None
    ) -> None:
        frames, height, width, channels = shape
        (before, _), outer = padding(size), (height + size - 1, width + size - 1, channels)
        self._row, self._pitch = size * channels, math.prod(outer[1:])
        if maps is not None and size == 1 and not slack:
            self.frames, maps = contiguous(maps, dtype).reshape(frames, -1), None
        else:
            self.frames = simd.aligned_zeros((frames, math.prod(outer) + slack), dtype)
        padded = self.frames[:, : math.prod(outer)].reshape(frames, *outer)
        self.inside = padded[:, before : before + height, before : before + width]
        if maps is not None:
            self.inside[:] = maps
        self._first = before * (self._pitch + channels)

    def _in_every_frame(self, places: Indices) -> Indices:
        frames, length = self.frames.shape
        return places[None] if frames == 1 else np.add.outer(np.arange(frames) * length, places)

    def rows(self) -> Indices:
        """Where each row of ``inside`` starts."""
        return self._in_every_frame(np.arange(self.inside.shape[1]) * self._pitch + self._first).ravel()

    def corners(self, stride: int) -> Indices:
        """(frames, rows, columns): where each window starts."""
        return self._in_every_frame(_corners(self.inside.shape[1:], self._pitch, stride))

    def offsets(self, terms: Indices) -> Indices:
        rows, places = np.divmod(np.maximum(terms, 0), self._row)
        return rows * self._pitch + places
