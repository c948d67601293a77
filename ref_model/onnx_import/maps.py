"""Layers for the operators that make maps of maps."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graph import Shortcut
from ..operators import BINARY, POINTWISE, POOLS
from . import windows
from .evaluation import MAX_SETTINGS, slices, split_edges
from .layers import Layer, UnsupportedError, join, layer, operator, pick_channels
from .source import Op

_CHANNEL_AXES = (1, -3)
_BATCH_NORM_EPSILON = 1e-5
_SETTING_LIMIT = POINTWISE["Clip"]["max"]
_WITH_WEIGHTS = ("Conv", "ConvTranspose", "BatchNormalization")


def _per_channel(values: NDArray, source: Layer) -> NDArray:
    sides = (1,) * (4 - values.ndim) + values.shape
    if sides not in ((1, 1, 1, 1), (1, source.channels, 1, 1)):
        raise UnsupportedError("its constant varies from cell to cell")
    return values.ravel()


def _arithmetic(kind: str, left: Any, right: Any) -> Layer:
    if isinstance(left, Layer) and isinstance(right, Layer):
        is_residual = kind == "Add" and left.shape == right.shape
        return layer(Shortcut(0), left, right) if is_residual else operator(kind, left, right)
    source, constant = (left, right) if isinstance(left, Layer) else (right, left)
    constant = _per_channel(constant, source)
    match kind:
        case "Add":
            return windows.scaled(source, 1, constant)
        case "Sub":
            return windows.scaled(source, 1, -constant) if source is left else windows.scaled(source, -1, constant)
        case "Mul":
            return windows.scaled(source, constant, 0)
        case "Div" if source is left:
            return windows.scaled(source, 1 / constant, 0)
    raise UnsupportedError("it does not scale or shift a map")


def _pointwise(op: Op, source: Layer, *limits: NDArray | None) -> Layer:
    given = {key: limit.item() for key, limit in zip(("min", "max"), limits, strict=False) if limit is not None}
    settings = [(op.attributes | given).get(key, default) for key, default in POINTWISE[op.kind].items()]
    if np.isnan(settings).any():
        raise ValueError("a setting is NaN")
    return operator(op.kind, source, settings=np.clip(settings, -_SETTING_LIMIT, _SETTING_LIMIT).tolist())


def _reduction(op: Op, source: Layer, axes: NDArray) -> Layer:
    match sorted((axes % 4).tolist()), op.attributes.get("keepdims", 1):
        case [1], 1:
            return operator(op.kind, source)
        case [2, 3], 1:
            return operator("GlobalMaxPool" if op.kind == "ReduceMax" else "GlobalAveragePool", source)
    raise UnsupportedError("it is neither over the channels nor over the cells")


def _channel_slice(source: Layer, *bounds: Any) -> Layer:
    batch, channels, rows, columns = slices(4, *bounds)
    if not batch == rows == columns == slice(None):
        raise UnsupportedError("it cuts along another axis than the channels")
    return pick_channels(source, range(source.channels)[channels])


def _function_of_map(op: Op, source: Layer, *constants: Any) -> Layer:
    attributes = op.attributes
    match op.kind:
        case "Identity" | "Dropout":
            return source
        case "Cast" if attributes["to"] is np.float32:
            return source
        case "Conv":
            return windows.convolution(attributes, source, *constants)
        case "ConvTranspose":
            return windows.transposed_convolution(attributes, source, *constants)
        case "BatchNormalization":
            scale, bias, mean, variance = constants
            gain = scale / np.sqrt(variance + attributes.get("epsilon", _BATCH_NORM_EPSILON))
            return windows.scaled(source, gain, bias - gain * mean)
        case "Pad" if len(constants) <= 2:
            return windows.padding(attributes, source, *constants)
        case "Resize":
            return windows.resizing(attributes, source, *constants)
        case "Slice":
            return _channel_slice(source, *constants)
        case "ReduceMean" | "ReduceMax" if constants:
            return _reduction(op, source, *constants)
        case "GlobalAveragePool" | "GlobalMaxPool":
            return operator(op.kind, source)
        case "Softmax" if attributes.get("axis") in _CHANNEL_AXES and "flattens" not in attributes:
            return operator(op.kind, source)
        case "DepthToSpace" if attributes.get("mode") == "CRD":
            return operator(op.kind, source, settings=[attributes["blocksize"]])
        case "Mish":
            return operator("Mul", source, operator("Tanh", operator("Softplus", source)))
        case "Swish" if attributes.get("alpha", 1) == 1:
            return operator("Mul", source, operator("Sigmoid", source))
        case kind if kind in POOLS:
            return windows.pool(kind, attributes, source)
        case kind if kind in POINTWISE:
            return _pointwise(op, source, *constants)
    raise UnsupportedError


def layers_for(op: Op, inputs: Sequence[Any]) -> list[Layer]:
    """One for each output. Each input is a layer, a constant, or None if it is left out."""
    is_layer = [isinstance(value, Layer) for value in inputs]
    along_channels = op.attributes.get("axis") in _CHANNEL_AXES
    if op.kind in BINARY and len(inputs) == 2:
        return [_arithmetic(op.kind, *inputs)]
    if op.kind == "Concat" and along_channels and all(is_layer):
        return [join(inputs)]
    if any(is_layer[1:]):
        raise UnsupportedError
    if op.kind not in _WITH_WEIGHTS and any(np.size(values) > MAX_SETTINGS for values in inputs[1:]):
        raise UnsupportedError
    if op.kind == "Split" and along_channels:
        edges = split_edges(inputs[0].channels, inputs[1] if inputs[1:] else None, len(op.outputs))
        return [pick_channels(inputs[0], range(start, end)) for start, end in pairwise(edges)]
    return [_function_of_map(op, *inputs)]
