"""Pillow's bilinear resizing, to the bit, in vectors. Pillow's own would be half of the host's work beside a board."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..backbone import COLOURS, Frame
from ..fast.simd import aligned_empty
from ..fast.staging import Code, Memory, Value, Variable, generated

_FRACTION_BITS = 22  # of a weight
_PIXEL_LANES, _ROW_LANES = 4, 32  # a pixel's vector holds the next one's first byte too


@lru_cache(maxsize=64)
def _filters(size: int, new_size: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """For each new pixel, the first old one that it takes, and the weights (new_size, taps) of a triangle."""
    scale = size / new_size
    reach, centres = max(scale, 1), (np.arange(new_size) + 0.5) * scale
    firsts, ends = ((centres + side + 0.5).astype(np.int64).clip(0, size) for side in (-reach, reach))
    taps = (ends - firsts).max()
    starts = np.minimum(firsts, size - taps)
    places = starts[:, None] + np.arange(taps)
    weights = np.maximum(1 - np.abs((places - centres[:, None] + 0.5) * (1 / reach)), 0)
    weights *= (firsts[:, None] <= places) & (places < ends[:, None])
    weights /= weights.cumsum(axis=1)[:, -1:]
    return starts, (0.5 + weights * 2**_FRACTION_BITS).astype(np.int32)


def _blend(code: Code, lanes: int, pixels: Memory, step: Value | int, weights: Memory, taps: Value) -> Value:
    total = Variable(code.full(lanes, 1 << _FRACTION_BITS - 1, np.int32))
    for tap in code.range(0, taps):
        levels = (pixels + tap * step).load(lanes).astype(np.int32) & 0xFF
        total.value += levels * (weights + tap).broadcast(lanes)
    return (total.value >> _FRACTION_BITS).astype(np.uint8)


@generated
def _along_rows(code: Code, image: Memory, starts: Memory, weights: Memory, out: Memory) -> None:
    """It reads and writes one byte past each row."""
    columns, taps = weights.shape
    for row in code.range(0, image.shape[0]):
        source, target = image + row * image.shape[1], out + row * out.shape[1]
        for column in code.range(0, columns):
            first, filter_ = source + starts[column] * COLOURS, weights + column * taps
            (target + column * COLOURS).store(_blend(code, _PIXEL_LANES, first, COLOURS, filter_, taps))


@generated
def _down_columns(code: Code, image: Memory, starts: Memory, weights: Memory, out: Memory) -> None:
    """It reads and writes up to a vector past each row."""
    rows, taps = weights.shape
    for row in code.range(0, rows):
        source, target, filter_ = image + starts[row] * image.shape[1], out + row * out.shape[1], weights + row * taps
        for byte in code.range(0, out.shape[1], _ROW_LANES):
            (target + byte).store(_blend(code, _ROW_LANES, source + byte, image.shape[1], filter_, taps))


def _rows(height: int, width: int) -> NDArray[np.uint8]:
    """With room after the last for a kernel's overhang."""
    return aligned_empty((height, width * COLOURS), np.uint8)


def resized(image: Frame, height: int, width: int) -> Frame:
    """A new (height, width, 3) array."""
    old_height, old_width, _ = image.shape
    source, frame = _rows(old_height, old_width), _rows(height, width)
    source.reshape(image.shape)[:] = image
    across, down = _filters(old_width, width), _filters(old_height, height)
    # Each pass rounds, so their order shows in the last bit. This is Pillow 13's.
    if old_height - height > max(2 * (old_width - width), 0):
        _down_columns()(source, *down, between := _rows(height, old_width))
        _along_rows()(between, *across, frame)
    else:
        _along_rows()(source, *across, between := _rows(old_height, width))
        _down_columns()(between, *down, frame)
    return frame.reshape(height, width, COLOURS)
