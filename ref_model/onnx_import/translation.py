"""One pass over a file's operators, which makes each value a constant, a layer, or neither.

Values of the last kind are the insides of attention blocks and of the decoding.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..backbone import COLOURS
from ..graph import Floats
from ..operators import BINARY
from ..support.errors import UserError
from .activations import Activations
from .blocks import as_attention, as_rearrangement, seeded_map
from .evaluation import USE_A_YOLO, Evaluator, can_evaluate, not_implemented
from .layers import Layer, UnsupportedError
from .maps import layers_for
from .source import OnnxFile, Op, refusing_malformed

MAX_BLOCKS = 200  # each is checked by running it


class Translation:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.constants = dict(file.constants)
        self.layers = {file.image: Layer(None, (), (file.height, file.width, COLOURS))}
        self._activations = Activations(self.layers, self.constants)
        self._blocks = 0
        self._measured: set[str] = set()  # the values that come of a map's shape, which --size changes
        self._faults: dict[Op, str] = {}  # why operators that read only layers and constants gave no layer
        self._evaluator = Evaluator()
        for op in file.ops_behind(file.outputs, self._is_known):
            with refusing_malformed(op):
                self._translate(op)

    def _is_known(self, name: str) -> bool:
        return not name or name in self.constants or name in self.layers

    def evaluate(self, ops: Sequence[Op], maps: Mapping[str, Floats]) -> dict[str, NDArray]:
        """Every value that ``ops`` make, when each image of the batch has these (channels, height, width) maps."""
        evaluator = Evaluator()
        values = {name: np.broadcast_to(given, (self.file.batch, *given.shape)) for name, given in maps.items()}
        for op in ops:
            values |= evaluator.run(op, [values.get(name, self.constants.get(name)) for name in op.inputs])
        return values

    def seeded_maps(self, names: Sequence[str]) -> dict[str, Floats]:
        Evaluator().charge(sum(math.prod(self.layers[name].shape) for name in names), "its size")
        return {name: seeded_map(self.layers[name], seed) for seed, name in enumerate(names)}

    def _translate(self, op: Op) -> None:
        read = [name for name in op.inputs if name]
        if op.kind == "Shape" or (self._measured.intersection(read) and all(name in self.constants for name in read)):
            self._measured.update(op.outputs)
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
        if op.kind in BINARY and self._measured.intersection(op.inputs):
            self._faults[op] = "its constant depends on a map's size"
            return
        if fused := self._activations.follow(op):
            self.layers[op.outputs[0]] = fused
            return
        try:
            made = layers_for(op, [self.layers.get(name, self.constants.get(name)) for name in op.inputs])
        except UnsupportedError as error:
            self._faults[op] = str(error)
            if op.kind == "Conv":
                raise not_implemented(op, str(error)) from None
            return
        self.layers |= zip(op.outputs, made, strict=False)
        if made[0].parameters and op.kind not in ("Identity", "Cast"):
            self._evaluator.charge(made[0].parameters.weights.size, op)

    def _block(self, name: str) -> Layer:
        """The layer that gives the value ``name``, which the operators behind it make by way of other shapes."""
        ops = self.file.ops_behind([name], self._is_known)
        for op in ops:
            if not can_evaluate(op):
                raise not_implemented(op, self._faults.get(op))
        self._blocks += 1
        if self._blocks > MAX_BLOCKS:
            raise UserError(f"it is past the limit of {MAX_BLOCKS} attention blocks and shuffles; use a smaller model")
        if found := self._recognise(ops, name):
            return found
        if fault := self._faults.get(ops[0]):
            raise not_implemented(ops[0], fault)
        raise UserError(
            f"the operators from {ops[0]} to {ops[-1]} are neither YOLO's attention nor a choice of channels; "
            f"{USE_A_YOLO}"
        )

    def _recognise(self, ops: Sequence[Op], name: str) -> Layer | None:
        names = [read for op in ops for read in op.inputs if read in self.layers]
        if len({self.layers[read] for read in names}) != 1:
            return None
        source, [given] = self.layers[names[0]], self.seeded_maps(names[:1]).values()
        values = self.evaluate(ops, dict.fromkeys(names, given))
        result = values[name]
        if result.ndim != 4 or len(result) != self.file.batch or not result.size:
            return None
        if weights := [values[op.outputs[0]] for op in ops if op.kind == "Softmax"]:
            return as_attention(source, given, result[0], weights[0][:: self.file.batch].shape)
        return as_rearrangement(source, given, result[0])
