"""Maps laid out flat with their zero padding, so that a window is a corner and fixed offsets from it."""

import math

import numpy as np
from numpy.typing import NDArray

from ref_model.fast import simd
from ref_model.fast.simd import FEW_LANES
from ref_model.layers import padding


class PaddedMaps:
    """Zeros for (frames, height, width, channels) maps that a kernel of this ``size`` reads."""

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        frames, height, width, channels = shape
        pad, _ = padding(size)
        outer = frames, height + size - 1, width + size - 1, channels
        self.flat = simd.aligned_zeros((math.prod(outer) + FEW_LANES,), np.float32)  # a last vector may overhang
        self.inside = self.flat[:-FEW_LANES].reshape(outer)[:, pad : pad + height, pad : pad + width]
        self.row = size * channels  # terms that lie side by side
        self._frame_pitch, self._pitch = math.prod(outer[1:]), math.prod(outer[2:])

    def corners(self, stride: int) -> NDArray[np.intp]:
        """(frames, rows, columns): where each window starts."""
        frames, height, width, channels = self.inside.shape
        rows = np.add.outer(np.arange(frames) * self._frame_pitch, np.arange(0, height, stride) * self._pitch)
        return np.add.outer(rows, np.arange(0, width, stride) * channels)

    def offsets(self, terms: NDArray[np.intp]) -> NDArray[np.intp]:
        return terms // self.row * self._pitch + terms % self.row
