"""The definition of the engine's arithmetic, in plain NumPy integers. Slow: ``fast.kernel`` is its fast twin."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .backbone import IMAGE, Backbone, Frame, Maps
from .codes import EXP_TABLE, PIXEL_CODE, PIXEL_EXCESS, Codes
from .frame_coding import received
from .layers import AddLayer, BMLayer, Layer, PoolLayer, padding


def windows(codes: NDArray, size: int, stride: int) -> NDArray:
    """(height, width, channels) to zero-padded (rows, columns, window), in (row, column, channel) order."""
    view = sliding_window_view(np.pad(codes, (padding(size), padding(size), (0, 0))), (size, size), axis=(0, 1))
    view = view[::stride, ::stride].transpose(0, 1, 3, 4, 2)
    return view.reshape(*view.shape[:2], -1)


def group_sums(codes: Codes, layer: BMLayer) -> NDArray[np.int32]:
    """Over all groups, exp(largest positive term) - exp(largest negative term). No bias."""
    inputs = windows(codes, layer.size, layer.stride)
    starts = np.arange(0, layer.window, layer.group_length)
    sums = np.zeros((*inputs.shape[:2], layer.filters), np.int32)
    for branch in layer.weights:
        for index, weights in enumerate(branch.reshape(layer.filters, -1)):
            logs, signs = np.abs(inputs) + np.abs(weights), np.sign(inputs) * np.sign(weights)
            for sign in (1, -1):
                largest = np.maximum.reduceat(np.where(signs == sign, logs, 0), starts, axis=2)
                sums[..., index] += sign * EXP_TABLE[largest].sum(axis=2)
    return sums


def frame_codes(frame: Frame, layer: BMLayer) -> list[Codes]:
    """The maps whose sums the first layer adds. Only G = 1 is linear, so only it can take the excess off."""
    return [PIXEL_CODE[frame], PIXEL_EXCESS[frame]] if layer.group == 1 else [PIXEL_CODE[frame]]


def add_sums(codes: Codes, layer: AddLayer) -> NDArray[np.int32]:
    """For each filter, the exponentials of its two terms."""
    halves = codes.reshape(*codes.shape[:-1], *layer.weights.shape)
    signs = np.sign(halves) * np.sign(layer.weights)
    return (signs * EXP_TABLE[np.abs(halves) + np.abs(layer.weights)]).sum(axis=-2, dtype=np.int32)


def max_pool(codes: Codes, layer: PoolLayer) -> Codes:
    """Repeating the edges is the same as padding them with minus infinity."""
    height, width, _ = codes.shape
    padded = np.pad(codes, (padding(layer.size), padding(layer.size), (0, 0)), mode="edge")
    rows = reduce(np.maximum, (padded[top : top + height : layer.stride] for top in range(layer.size)))
    return reduce(np.maximum, (rows[:, left : left + width : layer.stride] for left in range(layer.size)))


def is_frame(inputs: NDArray) -> bool:
    """A frame's pixels are unsigned bytes, and a map's codes are signed."""
    return inputs.dtype == np.uint8


def run_layer(inputs: NDArray, layer: Layer) -> Codes:
    """The layer's map, from a frame or from its joined sources."""
    match layer:
        case BMLayer():
            parts = frame_codes(inputs, layer) if is_frame(inputs) else [inputs]
            return layer.codes(sum((group_sums(part, layer) for part in parts), layer.bias))
        case AddLayer():
            return layer.codes(add_sums(inputs, layer))
        case PoolLayer():
            return max_pool(inputs, layer)
    return inputs.repeat(layer.factor, axis=0).repeat(layer.factor, axis=1)


def run_backbone(backbone: Backbone, frame: Frame, run: Callable[[NDArray, Layer], Codes] = run_layer) -> Maps:
    """Every node's map, for a frame as the host has it before the link."""
    maps: dict[int, NDArray] = {IMAGE: received(np.asarray(frame, np.uint8), backbone.frame_coding)}
    for node, wired in backbone.nodes.items():
        maps[node] = run(wired.gather(maps), wired.layer)
    del maps[IMAGE]
    return maps
