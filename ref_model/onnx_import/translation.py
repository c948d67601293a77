"""One pass over a file's operators, which makes each value a constant, a layer, or neither.

Values of the last kind are the insides of attention blocks and of the decoding.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..activations import LEAKY_SLOPE
from ..backbone import COLOURS
from ..graph import Conv, Floats, GroupedConv, Shortcut
from ..operators import BINARY, POINTWISE, POOLS
from ..support.errors import UserError
from . import windows
from .blocks import as_attention, as_rearrangement, seeded_map
from .evaluation import USE_A_YOLO, Evaluator, can_evaluate, slices, split_edges
from .layers import Layer, UnsupportedError, join, layer, operator, pick_channels
from .source import OnnxFile, Op, refusing_malformed

_CHANNEL_AXES = (1, -3)
_BATCH_NORM_EPSILON = 1e-5
_SETTING_LIMIT = POINTWISE["Clip"]["max"]
# The ways in which exporters spell each activation. Numbers have three digits, which float16 keeps.
_ACTIVATIONS = {
    "Relu(x)": "relu",
    f"LeakyRelu(x,{LEAKY_SLOPE})": "leaky",
    "Mul(Sigmoid(x),x)": "silu",
    "Swish(x)": "silu",
    "Swish(x,1)": "silu",
    "Mul(Tanh(Softplus(x)),x)": "mish",
    "Mish(x)": "mish",
    "HardSwish(x)": "hardswish",
    "Mul(HardSigmoid(x,0.167,0.5),x)": "hardswish",
    "Mul(HardSigmoid(x,0.167),x)": "hardswish",
    "Div(Mul(Clip(Add(3,x),0,6),x),6)": "hardswish",
    "Mul(Div(Clip(Add(3,x),0,6),6),x)": "hardswish",
}
_LONGEST_SPELLING = max(map(len, _ACTIVATIONS))


class _Formula(NamedTuple):
    """A value as a function of ``x``, the sums of a convolution."""

    conv: Layer
    text: str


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


def _layers(op: Op, inputs: Sequence[Any]) -> list[Layer]:
    """One for each output. Each input is a layer, a constant, or None if it is left out."""
    is_layer = [isinstance(value, Layer) for value in inputs]
    along_channels = op.attributes.get("axis") in _CHANNEL_AXES
    if op.kind in BINARY and len(inputs) == 2:
        return [_arithmetic(op.kind, *inputs)]
    if op.kind == "Concat" and along_channels and all(is_layer):
        return [join(inputs)]
    if any(is_layer[1:]):
        raise UnsupportedError
    if op.kind == "Split" and along_channels:
        edges = split_edges(inputs[0].channels, inputs[1] if inputs[1:] else None, len(op.outputs))
        return [pick_channels(inputs[0], range(start, end)) for start, end in pairwise(edges)]
    return [_function_of_map(op, *inputs)]


class Translation:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.constants = dict(file.constants)
        self.layers = {file.image: Layer(None, (), (file.height, file.width, COLOURS))}
        self._formulas: dict[str, _Formula] = {}
        self._faults: dict[Op, str] = {}  # why operators that read only layers and constants gave no layer
        self._evaluator = Evaluator()
        for op in file.ops_behind(file.outputs, self._is_known):
            with refusing_malformed(op):
                self._translate(op)

    def _is_known(self, name: str) -> bool:
        return not name or name in self.constants or name in self.layers

    def evaluate(self, ops: Sequence[Op], maps: Mapping[str, Floats]) -> dict[str, NDArray]:
        """Every value that ``ops`` make, when each image of the batch has these (channels, height, width) maps."""
        self._check_evaluable(ops)
        evaluator = Evaluator()
        values = {name: np.broadcast_to(given, (self.file.batch, *given.shape)) for name, given in maps.items()}
        for op in ops:
            values |= evaluator.run(op, [values.get(name, self.constants.get(name)) for name in op.inputs])
        return values

    def seeded_maps(self, names: Sequence[str]) -> dict[str, Floats]:
        Evaluator().charge(sum(math.prod(self.layers[name].shape) for name in names), "its size")
        return {name: seeded_map(self.layers[name], seed) for seed, name in enumerate(names)}

    def _check_evaluable(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if not can_evaluate(op):
                raise self._refusal(op)

    def _refusal(self, op: Op) -> UserError:
        fault = self._faults.get(op)
        return UserError(f"operator {op} is not implemented{f', as {fault}' if fault else ' there'}; {USE_A_YOLO}")

    def _translate(self, op: Op) -> None:
        read = [name for name in op.inputs if name]
        if op.kind == "Shape" and read[0] in self.layers:
            height, width, channels = self.layers[read[0]].shape
            blank = np.broadcast_to(np.float32(0), (self.file.batch, channels, height, width))
            self.constants |= self._evaluator.run(op, [blank])
        elif all(name in self.constants for name in read):
            self.constants |= self._evaluator.run(op, [self.constants.get(name) for name in op.inputs])
        else:
            if self._needs_maps(op):
                self.layers |= {name: self._block(name) for name in read if not self._is_known(name)}
            if all(map(self._is_known, read)):
                self._add_layers(op)

    def _needs_maps(self, op: Op) -> bool:
        """Whether a block must end here, as this operator is part of the network proper."""
        if op.kind == "Conv":  # but not the one that averages YOLOv8's bins
            return op.inputs[1] in self.constants and len(self.constants[op.inputs[1]]) > 1
        return op.kind in (*BINARY, "Concat") and any(name in self.layers for name in op.inputs)

    def _add_layers(self, op: Op) -> None:
        formula = self._formula(op)
        if formula and (activation := _ACTIVATIONS.get(formula.text)):
            assert isinstance(formula.conv.node, Conv | GroupedConv)
            self.layers[op.outputs[0]] = replace(formula.conv, node=replace(formula.conv.node, activation=activation))
            return
        try:
            made = _layers(op, [self.layers.get(name, self.constants.get(name)) for name in op.inputs])
        except UnsupportedError as error:
            self._faults[op] = str(error)
            if op.kind == "Conv":
                raise self._refusal(op) from None
            return
        self.layers |= zip(op.outputs, made, strict=False)
        if made[0].parameters and op.kind not in ("Identity", "Cast"):
            self._evaluator.charge(made[0].parameters.weights.size, op)
        if formula:
            self._formulas[op.outputs[0]] = formula

    def _formula(self, op: Op) -> _Formula | None:
        """``op``'s result as a formula, if it may be an activation or a step towards one."""
        read = [name for name in op.inputs if name]
        maps = [name for name in read if name in self.layers]
        if op.kind in ("Identity", "Cast"):
            return self._formulas.get(read[0])
        numbers = [self.constants[name] for name in read if name not in maps]
        if op.kind not in (*POINTWISE, *BINARY, "Mish", "Swish") or any(number.size != 1 for number in numbers):
            return None
        # ``x + 3`` is folded into a convolution, so it may be the ``x`` of an activation as well as a part of one.
        plain = [self._sums(name) or self._formulas.get(name) for name in maps]
        nested = [self._formulas.get(name) or self._sums(name) for name in maps]
        found = [
            formula for parts in (plain, nested) if (formula := self._spell(op, dict(zip(maps, parts, strict=True))))
        ]
        return next((formula for formula in found if formula.text in _ACTIVATIONS), found[-1] if found else None)

    def _sums(self, name: str) -> _Formula | None:
        node = self.layers[name].node
        is_linear = isinstance(node, Conv | GroupedConv) and node.activation == "linear"
        return _Formula(self.layers[name], "x") if is_linear else None

    def _spell(self, op: Op, parts: Mapping[str, _Formula | None]) -> _Formula | None:
        formulas = {name: formula for name, formula in parts.items() if formula}
        convs = {formula.conv for formula in formulas.values()}
        if len(formulas) != len(parts) or len(convs) != 1:
            return None
        terms = [
            formulas[name].text if name in parts else f"{self.constants[name].item():.3g}" for name in op.inputs if name
        ]
        terms = sorted(terms) if op.kind in ("Add", "Mul") else terms
        text = f"{op.kind}({','.join(terms + [f'{value:.3g}' for _, value in sorted(op.attributes.items())])})"
        return _Formula(convs.pop(), text) if len(text) <= _LONGEST_SPELLING else None

    def _block(self, name: str) -> Layer:
        """The layer that gives the value ``name``, which the operators behind it make by way of other shapes."""
        ops = self.file.ops_behind([name], self._is_known)
        self._check_evaluable(ops)
        sources = list({self.layers[read] for op in ops for read in op.inputs if read in self.layers})
        if len(sources) == 1:
            names = [read for op in ops for read in op.inputs if read in self.layers]
            [given] = self.seeded_maps(names[:1]).values()
            values = self.evaluate(ops, dict.fromkeys(names, given))
            weights = [values[op.outputs[0]] for op in ops if op.kind == "Softmax"]
            if (result := values[name]).ndim == 4 and len(result) == self.file.batch and result.size:
                if weights:
                    found = as_attention(*sources, given, result[0], weights[0][:: self.file.batch].shape)
                else:
                    found = as_rearrangement(*sources, given, result[0])
                if found:
                    return found
        if self._faults.get(ops[0]):
            raise self._refusal(ops[0])
        raise UserError(
            f"the operators from {ops[0]} to {ops[-1]} are neither YOLO's attention nor a choice of channels; "
            f"{USE_A_YOLO}"
        )
