"""Any slice of a float network, run by ONNX Runtime."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ..activations import LEAKY_SLOPE
from ..backbone import Frame
from ..formats import onnx_format
from ..graph import Attention, Conv, Floats, GroupedConv, MaxPool, Network, Operator, Route, Shortcut, Upsample
from ..layers import padding
from ..operators import POINTWISE
from ..shapes import IMAGE, needed_nodes, node_shapes, sources, yolo_nodes
from ..support.cores import thread_limit
from .winograd import Tiling, tilings

_LOG_ERRORS_ONLY = 3  # in ONNX Runtime's levels


def unit_range(frame: Frame) -> Floats:
    """Pixels as a float network takes them."""
    return np.divide(frame, 255, dtype=np.float32)


def _window(size: int, stride: int, before: int, after: int) -> dict[str, list[int]]:
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [before, before, after, after]}


def _centred_window(size: int, stride: int) -> dict[str, list[int]]:
    return _window(size, stride, *padding(size))


class _OnnxBuilder:
    """An ONNX graph under construction. Its maps are (1, channels, height, width)."""

    def __init__(self, network: Network, tiled: Mapping[int, Tiling]) -> None:
        self.network, self._tiled = network, tiled
        self.channels = {node: shape[2] for node, shape in node_shapes(network.graph).items()}
        self.operators: list[bytes] = []
        self.constants: list[bytes] = []

    def constant(self, values: Any, dtype: type) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx_format.tensor(name, np.asarray(values, dtype)))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self.operators)}"
        self.operators.append(onnx_format.operator(operator, inputs, output, attributes))
        return output

    def node(self, index: int, inputs: list[str]) -> str:
        match node := self.network.graph.nodes[index]:
            case Conv() if tiling := self._tiled.get(index):
                return self._activation(node.activation, self._tiled_sums(index, inputs[0], tiling))
            case Conv() | GroupedConv():
                parameters = self.network.parameters[index]
                constants = [self.constant(values, np.float32) for values in (parameters.weights, parameters.bias)]
                groups = node.groups if isinstance(node, GroupedConv) else 1
                sums = self.apply("Conv", *inputs, *constants, group=groups, **_centred_window(node.size, node.stride))
                return self._activation(node.activation, sums)
            case MaxPool():
                return self.apply("MaxPool", *inputs, **_centred_window(node.size, node.stride))
            case Attention():
                return self._attention(node, inputs[0], self.channels[index] // node.heads)
            case Operator():
                return self._operator(node, inputs)
            case Upsample():
                scales = self.constant([1, 1, node.stride, node.stride], np.float32)
                rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return self.apply("Resize", *inputs, "", scales, mode="nearest", **rounding)
            case Shortcut():
                return self.apply("Add", *inputs)
            case Route():
                parts = [self._part(node, *pair) for pair in zip(node.sources, inputs, strict=True)]
                return self.apply("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        return inputs[0]

    def _reshaped(self, name: str, *shape: int) -> str:
        return self.apply("Reshape", name, self.constant(shape, np.int64))

    def _mixed(self, matrix: NDArray, name: str, *shape: int) -> str:
        return self.apply("MatMul", self.constant(matrix, np.float32), self._reshaped(name, *shape))

    def _tiled_sums(self, index: int, source: str, tiling: Tiling) -> str:
        parameters, height, width, filters = self.network.parameters[index], tiling.height, tiling.width, tiling.filters
        points, side, (rows, columns) = tiling.points, tiling.side, tiling.tiles
        x = self.apply("Transpose", source, perm=[0, 2, 3, 1])
        x = self._mixed(tiling.of_inputs(height).reshape(-1, height), x, height, -1)
        x = self._mixed(tiling.of_inputs(width).reshape(-1, width), x, points * rows, width, -1)
        x = self._reshaped(x, points, rows, points, columns, -1)
        # A product of its own for each point, as ONNX Runtime packs only a plain matrix of weights beforehand.
        products = []
        for point, weights in enumerate(tiling.of_kernels(parameters.weights)):
            place = np.array(divmod(point, points))
            edges = (self.constant(each, np.int64) for each in (place, place + 1, [0, 2]))
            tiles = self._reshaped(self.apply("Slice", x, *edges), rows * columns, -1)
            products.append(self.apply("MatMul", tiles, self.constant(weights, np.float32)))
        y = self._mixed(tiling.to_outputs(), self.apply("Concat", *products, axis=0), points, -1)
        y = self._mixed(tiling.to_outputs(), y, side, points, -1)
        y = self.apply("Transpose", self._reshaped(y, side, side, rows, columns, filters), perm=[2, 0, 3, 1, 4])
        y = self._slice(self._slice(self._reshaped(y, 1, rows * side, -1, filters), 0, height, 1), 0, width, 2)
        y = self.apply("Add", y, self.constant(parameters.bias, np.float32))
        return self.apply("Transpose", y, perm=[0, 3, 1, 2])

    def _activation(self, name: str, sums: str) -> str:
        match name:
            case "linear":
                return sums
            case "relu":
                return self.apply("Relu", sums)
            case "leaky":
                return self.apply("LeakyRelu", sums, alpha=LEAKY_SLOPE)
            case "hardswish":
                return self.apply("HardSwish", sums)
            case "silu":
                return self.apply("Mul", sums, self.apply("Sigmoid", sums))
            case "mish":
                return self.apply("Mul", sums, self.apply("Tanh", self.apply("Softplus", sums)))
        raise ValueError(f"no activation is called {name!r}")

    def _attention(self, node: Attention, source: str, value_size: int) -> str:
        head_size = 2 * node.key_size + value_size
        heads = self.apply("Reshape", source, self.constant([node.heads, head_size, node.areas, -1], np.int64))
        heads = self.apply("Transpose", heads, perm=[0, 2, 1, 3])  # (heads, areas, channels, cells)
        edges = (0, node.key_size, 2 * node.key_size, head_size)
        queries, keys, values = (self._slice(heads, start, end, axis=2) for start, end in pairwise(edges))
        queries = self.apply("Mul", queries, self.constant(node.key_size**-0.5, np.float32))
        logits = self.apply("MatMul", self.apply("Transpose", queries, perm=[0, 1, 3, 2]), keys)
        weights = self.apply("Transpose", self.apply("Softmax", logits, axis=3), perm=[0, 1, 3, 2])
        mixed = self.apply("Transpose", self.apply("MatMul", values, weights), perm=[0, 2, 1, 3])
        front = self.constant([1, node.heads * value_size], np.int64)
        return self.apply("Reshape", mixed, self.apply("Concat", front, self.apply("Shape", source, start=2), axis=0))

    def _operator(self, node: Operator, inputs: list[str]) -> str:
        kind, whole = node.kind, [int(number) for number in node.settings]
        match kind:
            case "Clip":
                return self.apply(kind, *inputs, *(self.constant(limit, np.float32) for limit in node.settings))
            case "Gather":
                return self.apply(kind, *inputs, self.constant(whole, np.int64), axis=1)
            case "Pad":
                before, after = whole
                return self.apply(kind, *inputs, self.constant([0, 0, before, before, 0, 0, after, after], np.int64))
            case "Resize":
                factor, aligns_corners = whole
                scales = self.constant([1, 1, factor, factor], np.float32)
                grid = "align_corners" if aligns_corners else "half_pixel"
                return self.apply(kind, *inputs, "", scales, mode="linear", coordinate_transformation_mode=grid)
            case "DepthToSpace":
                return self.apply(kind, *inputs, blocksize=whole[0], mode="CRD")
            case "AveragePool":
                return self.apply(kind, *inputs, **_window(*whole[:-1]), count_include_pad=whole[-1])
            case "MaxPool":
                return self.apply(kind, *inputs, **_window(*whole[:-1]))
            case "ReduceMean" | "ReduceMax":
                return self.apply(kind, *inputs, axes=[1])
            case "Softmax":
                return self.apply(kind, *inputs, axis=1)
        return self.apply(kind, *inputs, **dict(zip(POINTWISE.get(kind, ()), map(float, node.settings), strict=True)))

    def _slice(self, name: str, start: int, end: int, axis: int) -> str:
        return self.apply("Slice", name, *(self.constant([value], np.int64) for value in (start, end, axis)))

    def _part(self, route: Route, source: int, name: str) -> str:
        if route.groups == 1:
            return name
        length = self.channels[source] // route.groups
        return self._slice(name, route.group_id * length, (route.group_id + 1) * length, axis=1)

    def port(self, name: str, node: int) -> bytes:
        return onnx_format.port(name, [1, None, None, self.channels[node]])


def _onnx_model(network: Network, inputs: Sequence[int], outputs: Sequence[int], whole_maps: bool) -> bytes:
    needed = needed_nodes(network.graph, inputs, outputs)
    if IMAGE in needed:
        raise ValueError(f"nodes {list(outputs)} cannot be computed from nodes {list(inputs)} alone")
    onnx = _OnnxBuilder(network, tilings(network.graph, needed) if whole_maps else {})
    names = {node: onnx.apply("Transpose", f"input{node}", perm=[0, 3, 1, 2]) for node in inputs}
    for index in needed:
        names[index] = onnx.node(index, [names[source] for source in sources(network.graph, index)])
    results = [onnx.port(onnx.apply("Transpose", names[node], perm=[0, 2, 3, 1]), node) for node in outputs]
    ports = [onnx.port(f"input{node}", node) for node in inputs]
    return onnx_format.model(onnx.operators, onnx.constants, ports, results)


class FloatRunner:
    """Computes the maps of ``outputs`` (by default the [yolo] nodes, undecoded) from those of ``inputs``.

    Maps are (height, width, channels), of any size. Node -1 is the image, RGB in 0..1: see ``unit_range``.
    ``threads`` defaults to ``OMP_NUM_THREADS``, or else to every core.
    With ``whole_maps``, they must be of the graph's own size. That takes longer to set up, and runs faster.
    """

    def __init__(
        self,
        network: Network,
        inputs: Sequence[int] = (IMAGE,),
        outputs: Sequence[int] | None = None,
        threads: int | None = None,
        whole_maps: bool = False,
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(yolo_nodes(network.graph) if outputs is None else outputs)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_ERRORS_ONLY
        options.intra_op_num_threads = threads or thread_limit()
        # Idle workers would otherwise spin on the cores that the kernel, the simulator or the link needs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        model = _onnx_model(network, self.inputs, self.outputs, whole_maps)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, maps: Mapping[int, Floats]) -> dict[int, Floats]:
        feeds = {f"input{node}": np.ascontiguousarray(maps[node], np.float32)[None] for node in self.inputs}
        return {node: batch[0] for node, batch in zip(self.outputs, self._session.run(None, feeds), strict=True)}

    __call__ = run
