"""The BM neuron with float weights, and its gradients.

``maps`` is (frames, height, width, channels), ``weights`` is (branches, window, filters), and ``group`` is a group's
length. A matrix of windows, (rows, window), stands for so many maps of one pixel.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ref_model.fast.formats import FLOATS, WORD_ONE, WORD_TERM, WORDS, Format
from ref_model.fast.group_loop import group_loop
from ref_model.fast.jit import compiled
from ref_model.fast.padding import NO_TERM, Indices, widened
from ref_model.fast.simd import LANES
from ref_model.fast.staging import Code, Memory, Value, generated
from ref_model.fast.threads import in_threads, shares
from ref_model.graph import Floats

from .winners import WinnerGradients

_LARGEST_WORD = int((WORD_TERM * WORD_ONE) ** 0.5)  # for the largest input, and for each filter's largest weight
_LEAST_SIZE = 1e-15  # so that what is all zeros can be scaled too
_ROUNDER = np.float32(1.5 * 2**23)  # added to a float, it leaves the nearest integer in the low bits
_MAGNITUDE = 0x7FFFFFFF


@compiled()
def _largest_bits(bits: NDArray[np.int32]) -> np.int32:
    """Of floats' magnitudes. In one pass, where NumPy needs two."""
    largest = np.int32(0)
    for at in range(len(bits)):
        largest = max(largest, np.int32(bits[at] & _MAGNITUDE))
    return largest


@compiled()
def _largest_bits_by_column(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    largest = np.zeros(bits.shape[1], np.int32)
    for row in bits:
        for at in range(len(row)):
            largest[at] = max(largest[at], np.int32(row[at] & _MAGNITUDE))
    return largest


@compiled()
def _to_words(rows: Floats, gain: np.float32, starts: Indices, out: NDArray[np.int16]) -> None:
    for number, start in enumerate(starts):
        row, target = rows[number], out[start:]
        for at in range(len(row)):
            target[at] = np.float32(row[at] * gain + _ROUNDER).view(np.int32)


@generated
def _pack(numbers: Format, code: Code, weights: Memory, terms: Memory, gains: Memory, out: Memory) -> None:
    filters = weights.shape[1]

    def scaled(term: Value, first: Value) -> Value:
        vector = (weights + term.max(0) * filters + first).load(LANES) * (gains + first).load(LANES)
        return vector.where(term.compare("!=", NO_TERM), 0)

    for step in code.range(0, terms.shape[0]):
        for block in code.range(0, out.shape[0]):
            vector = scaled(terms[step * numbers.slots], block * LANES)
            if numbers == WORDS:
                pair = vector, scaled(terms[step * numbers.slots + 1], block * LANES)
                low, high = ((each + float(_ROUNDER)).view(np.int32) for each in pair)
                vector = low & 0xFFFF | high << 16
            (out + (block * out.shape[1] + step) * (LANES * numbers.slots)).store(vector)


def _word_gain(largest_bits: ArrayLike) -> NDArray:
    return _LARGEST_WORD / np.maximum(np.asarray(largest_bits, np.int32).view(np.float32), np.float32(_LEAST_SIZE))


def _check_window(maps: Floats, weights: Floats, size: int) -> None:
    if size * size * maps.shape[3] != weights.shape[1]:
        raise ValueError(f"the layer reads {weights.shape[1] // size**2} channels, not {maps.shape[3]}")


def _sums(
    numbers: Format, maps: Floats, weights: Floats, group: int, size: int, stride: int, bias: ArrayLike
) -> Floats:
    _check_window(maps, weights, size)
    (branches, _, filters), channels = weights.shape, maps.shape[3]
    loop = group_loop(numbers, branches, size, channels, int(group))
    maps, columns = widened(maps, loop.channels), widened(weights.reshape(-1, filters), filters + -filters % LANES)
    source, packed = loop.padded(maps.shape, numbers.dtype), loop.blank_weights(filters)
    flat, offsets = source.frames.reshape(-1), source.offsets(loop.starts)
    if numbers == WORDS:
        gain = _word_gain(_largest_bits(maps.reshape(-1).view(np.int32)))
        gains = _word_gain(_largest_bits_by_column(columns.view(np.int32)))
        _to_words(maps.reshape(-1, maps[0, 0].size), gain, source.rows(), flat)
        scale = WORD_ONE / gain / gains
    else:
        source.inside[:] = maps
        scale = gains = np.ones_like(columns[0])
    loop.interleave(flat)
    _pack(numbers)(columns, loop.terms, gains, packed)
    corners, bias = source.corners(stride), widened(np.broadcast_to(bias, filters), len(scale))
    out = np.empty((corners.size, len(scale)), np.float32)
    in_threads(
        lambda part: loop.sums(flat, corners.ravel()[part], offsets, packed, scale, bias, out[part]), shares(len(out))
    )
    return np.ascontiguousarray(out[:, :filters]).reshape(*corners.shape, filters)


def map_sums(maps: Floats, weights: Floats, group: int, size: int, stride: int, bias: ArrayLike = 0) -> Floats:
    """Over all branches and groups of every window, the largest positive term plus the largest negative one.

    As in the engine, a term is rounded to 11 bits of the largest input times its filter's largest weight. So the maps
    should hold the values of codes, with each channel's scale folded into the weights.
    """
    return _sums(WORDS, maps, weights, group, size, stride, bias)


def convolve(maps: Floats, weights: Floats, size: int, stride: int, bias: ArrayLike = 0) -> Floats:
    """The ordinary convolution, in float32."""
    return _sums(FLOATS, maps, weights, 1, size, stride, bias)


def sums(windows: Floats, weights: Floats, group: int) -> Floats:
    """``map_sums`` of chosen windows, but with no rounding at G = 1."""
    if group == 1:
        return windows @ weights.sum(axis=0)
    return map_sums(windows[None, None], weights, group, 1, 1)[0, 0]


def gradients(
    maps: Floats,
    weights: Floats,
    group: int,
    size: int,
    stride: int,
    errors: Floats,
    in_maps: bool = True,
    in_weights: bool = True,
) -> tuple[Floats, Floats]:
    """Of ``(errors * map_sums(...)).sum()``, in ``maps`` and in ``weights``. One that is not asked for is empty."""
    _check_window(maps, weights, size)
    job = WinnerGradients(maps, weights, int(group), size, stride, in_maps, in_weights)
    if errors.shape != (wanted := (*job.corners.shape, weights.shape[2])):
        raise ValueError(f"the layer's sums have shape {wanted}, not {errors.shape}")
    for_weights, *others = in_threads(lambda frames: job.of_frames(frames, errors[frames]), shares(len(maps)))
    for other in others:
        for_weights += other
    return job.for_source.inside, for_weights[..., : weights.shape[2]]


def gradient(windows: Floats, weights: Floats, group: int, errors: Floats) -> Floats:
    """Of ``(errors * sums(windows, weights, group)).sum()``, in the weights."""
    return gradients(windows[:, None, None], weights, group, 1, 1, errors[:, None, None], in_maps=False)[1]
