"""The compiled twin of ``fixed``: the same integers, a vector of filters at a time. It releases the GIL."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from .. import fixed
from ..backbone import Backbone, Frame, Maps
from ..codes import SHIFT_RANGE, Codes
from ..graph import Floats
from ..layers import AddLayer, BMLayer, Layer, PoolLayer, padding
from ..support.integers import ceil_div
from .convolution import CODES_BY_INDEX, Convolution, FrameConvolution
from .jit import compiled
from .padding import contiguous, widened
from .rounding import Requantiser
from .simd import LANES, TABLE_LENGTH, aligned_empty

Result = TypeVar("Result")


def _once_a_layer(function: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """The result must not refer to the layer, or neither would be freed."""
    results: WeakKeyDictionary[BMLayer | AddLayer, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembered(layer: BMLayer | AddLayer) -> Result:
        if layer not in results:
            results[layer] = function(layer)
        return results[layer]

    return remembered


_convolution, _frame_convolution = _once_a_layer(Convolution), _once_a_layer(FrameConvolution)


@_once_a_layer
def _for_windows(layer: BMLayer) -> BMLayer:
    return replace(layer, weights=layer.weights.reshape(-1, layer.filters, 1, 1, layer.window), stride=1)


@_once_a_layer
def _output_stage(layer: BMLayer) -> tuple[Floats, Requantiser]:
    """The bias, and what takes biased sums to codes."""
    shapes = {each.shape for each in (layer.bias, layer.shift, layer.knees)}
    if shapes != {(layer.filters,)} or not np.isin([layer.shift, layer.knees], SHIFT_RANGE).all():
        raise ValueError(f"the layer needs {layer.filters} biases, and as many shifts and knees in {SHIFT_RANGE}")
    width = ceil_div(layer.filters, LANES) * LANES
    requantiser = Requantiser(layer.activation, layer.shift, layer.knees, width)
    return widened(layer.bias, width), requantiser


def group_sums(codes: Codes, layer: BMLayer) -> NDArray[np.int32]:
    """Over all groups, exp(largest positive term) - exp(largest negative term). No bias."""
    convolution, out = _convolution(layer), np.empty(layer.shape(codes.shape), np.int32)
    for pixels, sums in convolution.batches(codes, np.zeros(convolution.width, np.float32)):
        out.reshape(-1, layer.filters)[pixels] = sums[:, : layer.filters]
    return out


def window_sums(windows: Codes, layer: BMLayer) -> NDArray[np.int32]:
    """``group_sums`` for chosen pixels, given as (pixels, window) rows of ``fixed.windows``."""
    if windows.shape[1] != layer.window:
        raise ValueError(f"the layer's window has {layer.window} terms, not {windows.shape[1]}")
    return group_sums(windows[None], _for_windows(layer))[0]


def _convolve(inputs: NDArray, layer: BMLayer) -> Codes:
    convolution = (_frame_convolution if fixed.is_frame(inputs) else _convolution)(layer)
    bias, requantiser = _output_stage(layer)
    codes = aligned_empty((*layer.shape(inputs.shape)[:2], convolution.width), np.int8)
    for pixels, sums in convolution.batches(inputs, bias):
        requantiser.write(sums, codes.reshape(-1, convolution.width)[pixels])
    return np.ascontiguousarray(codes[..., : layer.filters])


@_once_a_layer
def _add_stage(layer: AddLayer) -> tuple[Floats, Requantiser]:
    """(2 x filters, TABLE_LENGTH): each input channel's term, by its code; and what takes their sums to codes."""
    lone = AddLayer(np.stack([layer.weights.ravel(), np.zeros(layer.weights.size, np.int8)]), layer.shift)
    terms = fixed.add_sums(CODES_BY_INDEX[:, None].repeat(lone.weights.size, axis=1), lone)
    requantiser = Requantiser(layer.activation, layer.shift, np.zeros_like(layer.shift), layer.filters)
    return np.ascontiguousarray(terms.T, np.float32), requantiser


@compiled()
def _add_halves(codes: Codes, terms: Floats, sums: Floats) -> None:
    pixels, filters = sums.shape
    for pixel in range(pixels):
        for first in range(np.uint64(filters)):
            second = first + np.uint64(filters)
            sums[pixel, first] = (
                terms[first, codes[pixel, first] & TABLE_LENGTH - 1]
                + terms[second, codes[pixel, second] & TABLE_LENGTH - 1]
            )


def _add(inputs: Codes, layer: AddLayer) -> Codes:
    if fault := layer.fault(inputs.shape[2]):
        raise ValueError(fault)
    (terms, requantiser), codes = _add_stage(layer), aligned_empty(layer.shape(inputs.shape), np.int8)
    sums = aligned_empty(codes.shape, np.float32).reshape(-1, layer.filters)
    _add_halves(contiguous(inputs, np.int8).reshape(len(sums), -1), terms, sums)
    requantiser.write(sums, codes)
    return codes


@compiled()
def _keep_larger(best: Codes, others: Codes) -> None:
    for at in range(min(len(best), len(others))):
        best[at] = max(best[at], others[at])


@compiled()
def _pool_rows(rows: Codes, size: int, stride: int, before: int, channels: int, out: Codes) -> None:
    """Down and then across, at every column. ``out`` starts as each window's own pixel."""
    tall = np.empty(rows.shape[1], np.int8)
    for row in range(len(out)):
        for at in range(len(tall)):
            tall[at] = out[row, at]
        for other in range(max(row * stride - before, 0), min(row * stride - before + size, len(rows))):
            _keep_larger(tall, rows[other])
        for tap in range(size):
            _keep_larger(out[row, max(before - tap, 0) * channels :], tall[max(tap - before, 0) * channels :])


def _pool(inputs: Codes, layer: PoolLayer) -> Codes:
    height, _, channels = inputs.shape
    rows = contiguous(inputs, np.int8).reshape(height, -1)
    out = rows[:: layer.stride].copy()
    _pool_rows(rows, layer.size, layer.stride, padding(layer.size)[0], channels, out)
    pixels = out.view(f"V{channels}")[:, :: layer.stride]  # NumPy copies a whole pixel sooner than its channels
    return np.ascontiguousarray(pixels).view(np.int8).reshape(len(out), -1, channels)


def run_layer(inputs: NDArray, layer: Layer) -> Codes:
    """``fixed.run_layer``."""
    match layer:
        case BMLayer():
            return _convolve(inputs, layer)
        case AddLayer():
            return _add(inputs, layer)
        case PoolLayer():
            return _pool(inputs, layer)
    return fixed.run_layer(inputs, layer)  # upsampling is only copying


def run_backbone(backbone: Backbone, frame: Frame) -> Maps:
    """Every node's map."""
    return fixed.run_backbone(backbone, frame, run_layer)
