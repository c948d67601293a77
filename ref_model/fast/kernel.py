"""The compiled twin of ``fixed``: the same integers, a vector of filters at a time. It releases the GIL.

A code is held as the byte ``128 * negative + 32 + magnitude``, and zero as 0. The wrapping sum of two such bytes is
``64 + log`` for a positive term, ``192 + log`` for a negative one, and lacks the 64 if either code is zero.
So the signed maximum finds a group's largest positive term, and the unsigned maximum its largest negative one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from .. import fixed
from ..activations import attenuations
from ..backbone import Backbone, Frame, Maps
from ..codes import (
    ACCUMULATOR_BITS,
    EXP_TABLE,
    LOWEST_LEVEL,
    MANTISSA_BITS,
    MAX_CODE,
    SHIFT_RANGE,
    STEPS,
    Codes,
    requantise,
)
from ..fixed import frame_codes, is_frame
from ..layers import BMLayer, Layer, padding
from ..support.integers import ceil_div
from . import simd
from .group_loop import PIXELS, group_loop
from .jit import compiled, inlined
from .simd import FEW_LANES, LANES

_FOURFOLD = 0x01010101  # times a byte: that byte four times over
_NO_POSITIVE, _NO_NEGATIVE = 64 * _FOURFOLD, 192 * _FOURFOLD
_GROUPS_IN_A_WORD = (2**15 - 1) // int(EXP_TABLE.max())
_BATCH_SUMS = 2**16  # sums computed in one call: few enough to stay in cache
_KEYS = 64 << MANTISSA_BITS  # of a sum: 2 signs, 32 octaves and its mantissa
FLOAT_MANTISSA_BITS, _FLOAT_EXPONENT_BIAS = 23, 127  # of a float32
# The mantissas from which a float rounds to the next code.
_HALF_STEPS = tuple(np.ceil((2 ** ((np.arange(STEPS) + 0.5) / STEPS) - 1) * 2**FLOAT_MANTISSA_BITS).astype(np.int32))

_exp = simd.word_table(EXP_TABLE.tolist())

Result = TypeVar("Result")
Batches = Iterator[tuple[slice, NDArray[np.int32]]]  # runs of pixels, with their sums padded on both axes


@inlined
def _byte(code: int) -> int:
    return (32 + abs(code)) * (code != 0) + 128 * (code < 0)


@compiled()
def _fourfold_bytes(codes: Codes, out: NDArray[np.uint32], pitch: int) -> None:
    for row in range(codes.shape[0]):
        source, target = codes[row], out[row * pitch :]
        for index in range(source.size):
            target[index] = _byte(source[index]) * _FOURFOLD


@compiled()
def _pack(weights: Codes, out: NDArray[np.uint8]) -> None:
    for start in range(0, weights.shape[1], 256):
        for index in range(weights.shape[0]):
            source, target = weights[index, start : start + 256], out[index // LANES, start:, index % LANES]
            for term in range(source.size):
                target[term] = _byte(source[term])


@inlined
def _no_terms() -> Any:
    return simd.repeat_bytes(_NO_POSITIVE), simd.repeat_bytes(_NO_NEGATIVE)


@inlined
def _take_term(maxima: Any, weights: Any, code: int) -> Any:
    terms = simd.add(weights, simd.repeat_bytes(code))
    return simd.signed_max(maxima[0], terms), simd.unsigned_max(maxima[1], terms)


@inlined
def _add_group(total: Any, maxima: Any) -> Any:
    return simd.subtract(simd.add(total, _exp(maxima[0])), _exp(maxima[1]))


_add_groups = group_loop(simd.load, LANES, _no_terms, _take_term, _add_group)


@compiled()
def _add_sums(
    source: NDArray[np.uint32],
    corners: NDArray[np.uint64],
    offsets: NDArray[np.uint64],
    weights: NDArray[np.uint8],
    group: int,
    sums: NDArray[np.int32],
) -> None:
    """Groups are added in 16-bit words, which go to ``sums`` before they can overflow."""
    blocks, window, _ = weights.shape
    run, zero = group * _GROUPS_IN_A_WORD, simd.zero_words()
    for block in range(blocks):
        for start in range(0, window, run):
            terms = start, min(start + run, window)
            for pixel in range(0, corners.size, PIXELS):
                a, b, c, d = _add_groups(
                    (zero, zero, zero, zero), source, corners, offsets, pixel, weights, block, terms, group
                )
                simd.add_words_to(sums, (pixel * blocks + block) * LANES, a)
                simd.add_words_to(sums, ((pixel + 1) * blocks + block) * LANES, b)
                simd.add_words_to(sums, ((pixel + 2) * blocks + block) * LANES, c)
                simd.add_words_to(sums, ((pixel + 3) * blocks + block) * LANES, d)


@compiled()
def _add_pixel_terms(frame: NDArray, corners: NDArray, offsets: NDArray, terms: NDArray, sums: NDArray) -> None:
    blocks, window, greys, _ = terms.shape
    for block in range(blocks):
        for pixel, corner in enumerate(corners):
            at = (pixel * blocks + block) * FEW_LANES
            total = simd.load_few(sums, at)
            for term, offset in enumerate(offsets):
                entry = (block * window + term) * greys + frame[corner + offset]
                total = simd.add(total, simd.load_few(terms, entry * FEW_LANES))
            simd.store(sums, at, total)


@compiled()
def _key(total: int) -> np.uint32:
    """A sum's sign, octave and mantissa, which is all that its code depends on, read off its float."""
    bits = np.float32(4 * total).view(np.uint32)  # the 4 keeps every octave's key apart from zero's
    return (bits >> (FLOAT_MANTISSA_BITS - MANTISSA_BITS)) % (_KEYS // 2) + (bits >> 31) * (_KEYS // 2)


@compiled()
def _look_up_codes(sums: NDArray, bias: NDArray, rows: NDArray, table: Codes, out: Codes) -> None:
    for pixel in range(out.shape[0]):
        for index in range(out.shape[1]):
            out[pixel, index] = table[np.uint64(rows[index] + _key(sums[pixel, index] + bias[index]))]


@compiled()
def _encode(floats: NDArray[np.int32], unit_level: int, codes: Codes) -> None:
    for index in range(floats.size):
        bits = floats[index]
        level = np.int32(STEPS * ((bits >> FLOAT_MANTISSA_BITS & 255) - _FLOAT_EXPONENT_BIAS) - unit_level)
        for half_step in _HALF_STEPS:
            level = np.int32(level + (np.int32(bits & 2**FLOAT_MANTISSA_BITS - 1) >= half_step))
        magnitude = min(max(level, np.int32(1)), np.int32(MAX_CODE)) * (level >= LOWEST_LEVEL)
        codes[index] = -magnitude if bits < 0 else magnitude


def encode(values: NDArray[np.float32], unit_level: int = 0) -> Codes:
    """``codes.encode`` of ``values / 2**(unit_level / 4)``."""
    codes = np.empty(values.shape, np.int8)
    _encode(np.ascontiguousarray(values, np.float32).ravel().view(np.int32), unit_level, codes.ravel())
    return codes


@cache
def _keyed_sums() -> NDArray[np.int64]:
    """A sum for each key."""
    mantissas = np.arange(2**MANTISSA_BITS, 2 ** (MANTISSA_BITS + 1))
    magnitudes = (mantissas << np.arange(ACCUMULATOR_BITS)[:, None] >> MANTISSA_BITS).ravel()
    sums = np.zeros(_KEYS, np.int64)
    for total in (*magnitudes.tolist(), *(-magnitudes).tolist()):
        sums[_key(total)] = total
    return sums


@lru_cache(2**12)
def _code_row(activation: str, shift: int, knee: int) -> Codes:
    """``requantise`` for every key."""
    return requantise(_keyed_sums(), shift, attenuations(activation), knee)


def _once_a_layer(function: Callable[[BMLayer], Result]) -> Callable[[BMLayer], Result]:
    results: WeakKeyDictionary[BMLayer, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembered(layer: BMLayer) -> Result:
        if layer not in results:
            results[layer] = function(layer)
        return results[layer]

    return remembered


@_once_a_layer
def _code_table(layer: BMLayer) -> tuple[NDArray[np.intp], Codes]:
    """Where each filter's row starts, and the rows. Filters of one shift and knee share a row."""
    settings, rows = np.unique(np.stack([layer.shift, layer.knees], axis=1), axis=0, return_inverse=True)
    return rows.ravel() * _KEYS, np.concatenate([_code_row(layer.activation, *each) for each in settings.tolist()])


@_once_a_layer
def _packed_weights(layer: BMLayer) -> NDArray[np.uint8]:
    """(branches, blocks of filters, window, lanes)."""
    packed = simd.aligned_zeros((len(layer.weights), ceil_div(layer.filters, LANES), layer.window, LANES), np.uint8)
    for branch, out in zip(layer.weights, packed, strict=True):
        _pack(np.array(branch, np.int8, order="C").reshape(layer.filters, -1), out)
    return packed


@_once_a_layer
def _pixel_terms(layer: BMLayer) -> NDArray[np.int32]:
    """(blocks of filters, window, greys, lanes): what each grey level adds to a first layer's sum when G = 1."""
    weights = np.pad(layer.weights.reshape(layer.filters, -1), ((0, -layer.filters % FEW_LANES), (0, 0)))
    each_weight = replace(layer, weights=weights.reshape(1, -1, 1, 1, 1))
    greys = np.arange(256, dtype=np.uint8)[:, None]
    sums = np.sum([window_sums(part, each_weight) for part in frame_codes(greys, layer)], axis=0)
    terms = simd.aligned_zeros((len(weights) // FEW_LANES, layer.window, len(greys), FEW_LANES), np.int32)
    terms[:] = sums.reshape(len(greys), -1, FEW_LANES, layer.window).transpose(1, 3, 0, 2)
    return terms


def _empty_batches(pixels: int, width: int) -> Batches:
    step = max(_BATCH_SUMS // width, 256) // PIXELS * PIXELS
    for start in range(0, pixels, step):
        yield slice(start, start + step), np.zeros((min(step, pixels - start), width), np.int32)


def _batches(source: NDArray[np.uint32], corners: NDArray, offsets: NDArray, layer: BMLayer) -> Batches:
    packed, group = _packed_weights(layer), int(layer.group_length)
    corners = np.pad(corners, (0, -corners.size % PIXELS))
    for pixels, sums in _empty_batches(corners.size, packed.shape[1] * LANES):
        for branch in packed:
            _add_sums(source, corners[pixels], offsets, branch, group, sums)
        yield pixels, sums


def _windows_in(shape: tuple[int, ...], layer: BMLayer) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """In a map of this shape, padded and flattened: each window's first term, and each term's offset from that."""
    height, width, channels = shape
    if channels != layer.channels:
        raise ValueError(f"the layer reads {layer.channels} channels, not {channels}")
    pitch = (width + layer.size - 1) * channels
    corners = np.add.outer(np.arange(0, height, layer.stride) * pitch, np.arange(0, width, layer.stride) * channels)
    offsets = np.add.outer(np.arange(layer.size) * pitch, np.arange(layer.size * channels))
    return corners.ravel().astype(np.uint64), offsets.ravel().astype(np.uint64)


def _map_batches(codes: Codes, layer: BMLayer) -> Batches:
    height, width, channels = codes.shape
    pad, _ = padding(layer.size)
    pitch = (width + layer.size - 1) * channels
    source = np.zeros((height + layer.size - 1) * pitch, np.uint32)
    _fourfold_bytes(np.array(codes, np.int8, order="C").reshape(height, -1), source[pad * (pitch + channels) :], pitch)
    return _batches(source, *_windows_in(codes.shape, layer), layer)


def _frame_batches(frame: Frame, layer: BMLayer) -> Batches:
    """A first layer has too few filters to fill the lanes, but at G = 1 its terms can be looked up."""
    pad = padding(layer.size)
    source, terms = np.pad(frame, (pad, pad, (0, 0))).ravel(), _pixel_terms(layer)
    corners, offsets = _windows_in(frame.shape, layer)
    for pixels, sums in _empty_batches(corners.size, len(terms) * FEW_LANES):
        _add_pixel_terms(source, corners[pixels], offsets, terms, sums)
        yield pixels, sums


def _output_shape(inputs: NDArray, layer: BMLayer) -> tuple[int, int, int]:
    return ceil_div(inputs.shape[0], layer.stride), ceil_div(inputs.shape[1], layer.stride), layer.filters


def _joined(batches: Batches, shape: tuple[int, ...]) -> NDArray[np.int32]:
    out = np.empty(shape, np.int32).reshape(-1, shape[-1])
    for pixels, sums in batches:
        out[pixels] = sums[: len(out[pixels]), : shape[-1]]
    return out.reshape(shape)


def _requantised(batches: Batches, shape: tuple[int, ...], layer: BMLayer) -> Codes:
    bias = layer.bias.astype(np.int32)
    if bias.shape != (layer.filters,) or layer.shift.shape != bias.shape or not np.isin(layer.shift, SHIFT_RANGE).all():
        raise ValueError(f"the layer needs {layer.filters} biases, and as many shifts in {SHIFT_RANGE}")
    codes = np.empty(shape, np.int8).reshape(-1, shape[-1])
    for pixels, sums in batches:
        _look_up_codes(sums, bias, *_code_table(layer), codes[pixels])
    return codes.reshape(shape)


def group_sums(codes: Codes, layer: BMLayer) -> NDArray[np.int32]:
    """Over all groups, exp(largest positive term) - exp(largest negative term). No bias."""
    return _joined(_map_batches(codes, layer), _output_shape(codes, layer))


def window_sums(windows: Codes, layer: BMLayer) -> NDArray[np.int32]:
    """``group_sums`` for chosen pixels, given as (pixels, window) rows of ``fixed.windows``."""
    pixels, window = windows.shape
    if window != layer.window:
        raise ValueError(f"the layer's window has {layer.window} terms, not {window}")
    source = np.empty(windows.size, np.uint32)
    _fourfold_bytes(np.ascontiguousarray(windows, np.int8), source, window)
    corners, offsets = np.arange(0, windows.size, window, dtype=np.uint64), np.arange(window, dtype=np.uint64)
    return _joined(_batches(source, corners, offsets, layer), (pixels, layer.filters))


def run_layer(inputs: NDArray, layer: Layer) -> Codes:
    """``fixed.run_layer``."""
    if not isinstance(layer, BMLayer):
        return fixed.run_layer(inputs, layer)
    if not is_frame(inputs):
        batches = _map_batches(inputs, layer)
    elif layer.group == 1:
        batches = _frame_batches(inputs, layer)
    else:
        batches = _map_batches(frame_codes(inputs, layer)[0], layer)
    return _requantised(batches, _output_shape(inputs, layer), layer)


def run_backbone(backbone: Backbone, frame: Frame) -> Maps:
    """Every node's map."""
    return fixed.run_backbone(backbone, frame, run_layer)
