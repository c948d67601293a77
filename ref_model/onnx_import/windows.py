"""Layers for ONNX's convolutions, pools, padding and resizing."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graph import Conv, ConvParameters, GroupedConv, MaxPool, Upsample
from ..shapes import MAX_PARAMETERS, MAX_WINDOW_SIDE
from ..support.integers import ceil_div
from .layers import Layer, UnsupportedError, layer, operator

Attributes = Mapping[str, Any]

# The ways of Resize that, for a whole factor, repeat each cell.
_REPEATING = {
    ("asymmetric", "floor"),
    *((grid, f"round_prefer_{way}") for grid in ("half_pixel", "pytorch_half_pixel") for way in ("floor", "ceil")),
}


def _same_on_both_axes(values: Any, what: str) -> int:
    rows, columns = map(int, values)
    if rows != columns:
        raise UnsupportedError(f"its {what} differs between rows and columns")
    return rows


def _pads(attributes: Attributes, source: Layer, spans: list[int], stride: int) -> list[int]:
    """Top, left, bottom and right."""
    if not (mode := attributes.get("auto_pad", "")).startswith("SAME"):
        return [int(pad) for pad in attributes.get("pads", [0] * 4)]
    totals = [max(span - 1 - (side - 1) % stride, 0) for span, side in zip(spans, source.shape, strict=False)]
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if mode == "SAME_UPPER" else larger + smaller


def _is_centred(source: Layer, spans: list[int], stride: int, pads: list[int]) -> bool:
    """Whether the windows lie where those of a ``Conv`` or a ``MaxPool`` do."""
    return all(
        before == (span - 1) // 2 and (side + before + after - span) // stride + 1 == ceil_div(side, stride)
        for side, span, before, after in zip(source.shape[:2], spans, pads[:2], pads[2:], strict=True)
    )


def conv_layer(source: Layer, weights: NDArray, bias: NDArray | None = None, stride: int = 1, groups: int = 1) -> Layer:
    """Linear, and centred."""
    filters, channels, size, _ = weights.shape
    bias = np.zeros(filters) if bias is None else bias
    if channels * groups != source.channels or bias.shape != (filters,):
        raise ValueError(f"its weights do not fit {source.channels} channels")
    dense = Conv(filters, size, stride, "linear", batch_norm=False)
    parameters = ConvParameters(*(np.ascontiguousarray(values, np.float32) for values in (weights, bias)))
    node = dense if groups == 1 else GroupedConv(filters, size, stride, "linear", groups)
    return layer(node, source, parameters=parameters)


def _over_blocks(conv: Layer) -> Layer:
    """Makes one 6x6 convolution of early YOLOv5's first two layers: 2x2 blocks as channels, and a 3x3 over them."""
    [blocks] = conv.inputs
    match blocks.node, conv.node:
        case Conv(size=2, stride=2, activation="linear"), Conv(size=3, stride=1):
            assert blocks.parameters and conv.parameters
            if blocks.inputs[0].node is None and not blocks.parameters.bias.any():
                weights = np.einsum("fmyx,mcij->fcyixj", conv.parameters.weights, blocks.parameters.weights)
                return conv_layer(blocks.inputs[0], weights.reshape(conv.channels, -1, 6, 6), conv.parameters.bias, 2)
    return conv


def convolution(attributes: Attributes, source: Layer, weights: NDArray, bias: NDArray | None = None) -> Layer:
    """A dilated or oblong kernel becomes a square one with zeros in it."""
    stride = _same_on_both_axes(attributes.get("strides", (1, 1)), "stride")
    gaps = [int(gap) for gap in attributes.get("dilations", (1, 1))]
    spans = [(side - 1) * gap + 1 for side, gap in zip(weights.shape[2:], gaps, strict=True)]
    if not _is_centred(source, spans, stride, _pads(attributes, source, spans, stride)):
        raise UnsupportedError("its padding does not centre its window")
    if (size := max(spans)) > MAX_WINDOW_SIDE or size**2 * math.prod(weights.shape[:2]) > MAX_PARAMETERS:
        raise UnsupportedError(f"its window spans {size} cells, which is too many")
    if weights.shape[2:] != (size, size):
        top, left = ((size - 1) // 2 - (span - 1) // 2 for span in spans)
        square = np.zeros((*weights.shape[:2], size, size), np.float32)
        square[..., top : top + spans[0] : gaps[0], left : left + spans[1] : gaps[1]] = weights
        weights = square
    return _over_blocks(conv_layer(source, weights, bias, stride, int(attributes.get("group", 1))))


def transposed_convolution(
    attributes: Attributes, source: Layer, weights: NDArray, bias: NDArray | None = None
) -> Layer:
    """Where its windows do not overlap, it is a 1x1 convolution whose filters are then spread over each block."""
    size = _same_on_both_axes(weights.shape[2:], "window")
    plain = {"strides": [size] * 2, "kernel_shape": [size] * 2, "dilations": [1, 1], "group": 1, "pads": [0] * 4}
    plain |= {"output_padding": [0, 0], "auto_pad": "NOTSET"}
    if plain | {"strides": [1, 1], **attributes} != plain:
        raise UnsupportedError("its windows overlap")
    filters = weights.reshape(len(weights), -1).T[..., None, None]
    conv = conv_layer(source, filters, None if bias is None else bias.repeat(size**2))
    return operator("DepthToSpace", conv, settings=[size])


def scaled(source: Layer, gain: NDArray | float, offset: NDArray | float) -> Layer:
    """``source * gain + offset`` for each channel, folded into ``source`` if that is a linear convolution."""
    gain, offset = (np.broadcast_to(np.asarray(values, np.float32), source.channels) for values in (gain, offset))
    if source.node is None:
        raise UnsupportedError("it rescales the image, so the range of pixels that the model expects is unknown")
    if isinstance(source.node, Conv | GroupedConv) and source.node.activation == "linear":
        assert source.parameters
        weights, bias = source.parameters.weights * gain[:, None, None, None], source.parameters.bias * gain + offset
        return replace(source, parameters=ConvParameters(weights, bias))
    return conv_layer(source, gain.reshape(-1, 1, 1, 1), offset, groups=source.channels)


def pool(kind: str, attributes: Attributes, source: Layer) -> Layer:
    size = _same_on_both_axes(attributes["kernel_shape"], "window")
    stride = _same_on_both_axes(attributes.get("strides", (1, 1)), "stride")
    pads = _pads(attributes, source, [size] * 2, stride)
    before, after = _same_on_both_axes(pads[:2], "padding"), _same_on_both_axes(pads[2:], "padding")
    if max(attributes.get("dilations", [1])) > 1 or (attributes.get("ceil_mode") and stride > 1):
        raise UnsupportedError("it is dilated, or rounds its size up")
    if kind == "MaxPool" and _is_centred(source, [size] * 2, stride, pads):
        return layer(MaxPool(size, stride), source)
    return operator(kind, source, settings=[size, stride, before, after, attributes.get("count_include_pad", 0)])


def padding(attributes: Attributes, source: Layer, pads: NDArray, value: NDArray | None = None) -> Layer:
    befores, afters = pads.reshape(2, 4)
    if attributes.get("mode", "constant") != "constant" or np.any(value) or befores[:2].any() or afters[:2].any():
        raise UnsupportedError("it does not just put zeros round a map")
    return operator("Pad", source, settings=[_same_on_both_axes(side[2:], "padding") for side in (befores, afters)])


def resizing(
    attributes: Attributes, source: Layer, _region: Any = None, scales: Any = None, sizes: Any = None
) -> Layer:
    if sizes is not None and sizes.size:
        scales = [1, sizes[1] / source.channels, *(sizes[2:] / source.shape[:2])]
    factor, mode = int(scales[2]), attributes.get("mode", "nearest")
    grid = attributes.get("coordinate_transformation_mode", "half_pixel")
    if list(scales) == [1, 1, factor, factor]:
        if mode == "nearest" and (grid, attributes.get("nearest_mode", "round_prefer_floor")) in _REPEATING:
            return layer(Upsample(factor), source)
        if mode == "linear" and grid in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            return operator("Resize", source, settings=[factor, grid == "align_corners"])
    raise UnsupportedError("it is not nearest or bilinear upsampling by a whole factor")
