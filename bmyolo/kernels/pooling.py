"""A ``PoolLayer`` on (frames, height, width, channels) floats, and its gradient.

Floats are compared by their bits, so that bfloat16, which NumPy lacks, can come as int16.
"""

import numpy as np
from numpy.typing import NDArray

from ref_model.fast.jit import compiled
from ref_model.fast.threads import in_threads, shares
from ref_model.layers import padding
from ref_model.support.integers import ceil_div

Taps = NDArray[np.uint8]  # where in its window each maximum was: row * size + column


@compiled()
def _keep_larger(best: NDArray, taps: Taps, others: NDArray, other_taps: Taps, tap: int) -> None:
    for at in range(min(len(best), len(others))):
        new, old, new_tap, old_tap = others[at], best[at], np.uint8(other_taps[at] + tap), taps[at]
        better = (new != old) & ((new > old) != (new & old < 0))
        best[at], taps[at] = new if better else old, new_tap if better else old_tap


@compiled()
def _pool(rows: NDArray, size: int, stride: int, before: int, largest: NDArray, taps: Taps) -> None:
    """Down and then across. A row is pooled at every column, as a pixel's channels may not fill a vector."""
    (frames, height, length), channels = rows.shape, largest.shape[3]
    tall, best = np.empty(length, rows.dtype), np.empty(length, rows.dtype)
    zeros, down, which = np.zeros(length, np.uint8), np.empty(length, np.uint8), np.empty(length, np.uint8)
    for frame in range(frames):
        for row in range(largest.shape[1]):
            own, top = rows[frame, row * stride], row * stride - before
            for at in range(length):
                tall[at], down[at] = own[at], before * size
            for other in range(max(top, 0), min(top + size, height)):
                if other != row * stride:
                    _keep_larger(tall, down, rows[frame, other], zeros, (other - top) * size)
            for at in range(length):
                best[at], which[at] = tall[at], down[at] + before
            for tap in range(size):
                here, there = max(before - tap, 0) * channels, max(tap - before, 0) * channels
                if tap != before:
                    _keep_larger(best[here:], which[here:], tall[there:], down[there:], tap)
            for column in range(largest.shape[2]):
                start = np.uint64(column * stride * channels)
                for channel in range(np.uint64(channels)):
                    largest[frame, row, column, channel] = best[start + channel]
                    taps[frame, row, column, channel] = which[start + channel]


@compiled()
def _unpool(errors: NDArray, stride: int, taps: Taps, offsets: NDArray[np.intp], out: NDArray) -> None:
    _, _, width, channels = out.shape
    for frame in range(len(out)):
        target = out[frame].reshape(-1)
        target[:] = 0
        for row in range(errors.shape[1]):
            for column in range(errors.shape[2]):
                own = (row * width + column) * stride * channels
                for channel in range(channels):
                    at = np.uint64(own + offsets[taps[frame, row, column, channel]] + channel)
                    target[at] += errors[frame, row, column, channel]


def pool(maps: NDArray, stride: int, size: int = 2) -> tuple[NDArray, Taps]:
    frames, height, width, channels = maps.shape
    rows = np.ascontiguousarray(maps).view(f"i{maps.itemsize}").reshape(frames, height, -1)
    largest = np.empty((frames, ceil_div(height, stride), ceil_div(width, stride), channels), rows.dtype)
    taps, (before, _) = np.empty(largest.shape, np.uint8), padding(size)
    in_threads(lambda part: _pool(rows[part], size, stride, before, largest[part], taps[part]), shares(frames))
    return largest.view(maps.dtype), taps


def unpool(errors: NDArray, stride: int, taps: Taps, shape: tuple[int, ...], size: int = 2) -> NDArray:
    """The errors in maps of this ``shape``. Where windows do not overlap, floats may come as their bits."""
    errors, out = np.ascontiguousarray(errors), np.empty(shape, errors.dtype)
    steps = np.arange(size) - padding(size)[0]
    offsets = np.add.outer(steps * shape[2], steps).ravel() * shape[3]
    in_threads(lambda part: _unpool(errors[part], stride, taps[part], offsets, out[part]), shares(len(out)))
    return out
