"""Opening an ONNX file, within limits, and levelling the differences between opsets."""

import math
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto

from ..backbone import COLOURS
from ..shapes import size_fault
from ..support.errors import UserError
from .metadata import check_operators, check_task, export_size
from .source import EXPORT_AGAIN, OnnxFile, Op, refusing_malformed

MAX_ONNX_BYTES = 1_100_000_000  # with its external data
MAX_OPERATORS = 20_000
MAX_BATCH = 256
MIN_OPSET = 7  # before it, broadcasting had other rules

_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_SOFTMAX_BY_AXIS_OPSET = 13
_RESIZE_MODES_OPSET = 11
# The attributes of earlier opsets that later ones take as the second input, the third, and so on.
_FORMER_ATTRIBUTES = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "TopK": ("k",),
    "Upsample": ("scales",),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceSum", "Squeeze", "Unsqueeze"), ("axes",)),
}


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _check_size(size: int) -> None:
    if size > MAX_ONNX_BYTES:
        raise UserError(f"{size:,} bytes, past the limit of {MAX_ONNX_BYTES:,} for an ONNX model; use a smaller one")


class _Reader:
    def __init__(self, path: Path, opset: int) -> None:
        self._folder, self._opset = path.parent.resolve(), opset
        self._size = path.stat().st_size
        self.constants: dict[str, NDArray] = {}

    def _external_bytes(self, tensor: TensorProto) -> bytes:
        entries = {entry.key: _text(entry.value) for entry in tensor.external_data}
        location, offset = entries["location"], int(entries.get("offset", 0))
        try:
            path = (self._folder / location).resolve()
            is_inside = path.is_relative_to(self._folder)
            size = path.stat().st_size if is_inside and path.is_file() else None
        except (OSError, RuntimeError):  # a name that is too long, or a circle of links
            is_inside, size = True, None
        if not is_inside:
            raise UserError(
                f"its weights are in {location[:80]!r}, which leads outside its folder; put that file itself beside it"
            )
        if size is None:
            raise UserError(f"its weights are in {location[:80]!r}, which is not beside it; copy that file too")
        length = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if min(offset, length) < 0 or offset + length > size:
            raise UserError(f"{location[:80]!r} has {size:,} bytes, too few for its weights; copy that file again")
        self._size += length
        _check_size(self._size)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def array(self, tensor: TensorProto) -> NDArray:
        with refusing_malformed(f"tensor {tensor.name[-60:]!r}"), np.errstate(all="ignore"):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor = TensorProto(
                    data_type=tensor.data_type, dims=tensor.dims, raw_data=self._external_bytes(tensor)
                )
            values = onnx.numpy_helper.to_array(tensor)
            if tensor.data_type in _FLOAT_TYPES:
                return values.astype(np.float32, copy=False)
            if values.dtype.kind not in "biu":
                raise TypeError(f"its values are {values.dtype}")
            return values

    def _attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.array(attribute.t)
            case AttributeProto.STRING:
                return _text(attribute.s)
            case AttributeProto.INT | AttributeProto.INTS | AttributeProto.FLOAT | AttributeProto.FLOATS:
                return onnx.helper.get_attribute_value(attribute)
        return None  # a subgraph, say: no operator that is implemented has one

    def op(self, node: onnx.NodeProto) -> Op:
        kind = _text(node.op_type)
        if node.domain not in _STANDARD_DOMAINS:
            kind = f"{kind}@{_text(node.domain)}"
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        inputs, outputs = list(map(_text, node.input)), tuple(map(_text, node.output))
        for position, key in enumerate(_FORMER_ATTRIBUTES.get(kind, ()), 1):
            if key in attributes:
                inputs += [""] * (position + 1 - len(inputs))
                inputs[position] = f"{outputs[0]}\0{key}"
                self.constants[inputs[position]] = np.array(attributes.pop(key))
        if kind == "Upsample" or (kind == "Resize" and self._opset < _RESIZE_MODES_OPSET):
            kind, inputs = "Resize", [inputs[0], "", inputs[1]]
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        elif kind == "Softmax" and self._opset < _SOFTMAX_BY_AXIS_OPSET:
            attributes = {"axis": 1, **attributes, "flattens": True}
        elif kind == "Cast":
            wanted = attributes["to"]
            attributes["to"] = (
                np.float32 if wanted in _FLOAT_TYPES else bool if wanted == TensorProto.BOOL else np.int64
            )
        return Op(kind, _text(node.name) or outputs[0], tuple(inputs), outputs, attributes)


def _parse(path: Path) -> onnx.ModelProto:
    _check_size(path.stat().st_size)
    try:
        model = onnx.load_model_from_string(path.read_bytes())  # which opens no other file
    except DecodeError:
        raise UserError(f"truncated, or not an ONNX model; copy it or {EXPORT_AGAIN}") from None
    if (count := max(len(model.graph.node), len(model.graph.initializer))) > MAX_OPERATORS:
        raise UserError(f"{count:,} operators or tensors, past the limit of {MAX_OPERATORS:,}; use a smaller model")
    if not model.graph.node or not model.graph.output:
        raise UserError(f"it holds no ONNX graph; copy it or {EXPORT_AGAIN}")
    return model


def _input_shape(image: onnx.ValueInfoProto, metadata: dict[str, str]) -> tuple[int, int, int]:
    """(batch, height, width), with a value chosen for each that is dynamic."""
    tensor = image.type.tensor_type
    sides = [max(side.dim_value, 0) for side in tensor.shape.dim]
    if len(sides) != 4 or sides[1] not in (0, COLOURS) or tensor.elem_type not in _FLOAT_TYPES:
        shape = "x".join(str(side or "?") for side in sides[:8])
        kind = "floats" if tensor.elem_type in _FLOAT_TYPES else "not floats"
        raise UserError(
            f"its input is {shape}, {kind}; give a model that takes RGB floats, as batch x 3 x height x width"
        )
    default_height, default_width = export_size(metadata)
    batch, height, width = sides[0] or 1, sides[2] or default_height, sides[3] or default_width
    if fault := size_fault(width, height):
        raise UserError(fault)
    if batch > MAX_BATCH:
        raise UserError(f"its batch size is {batch:,}, past the limit of {MAX_BATCH}; export it with batch=1")
    return batch, height, width


def _in_order(ops: list[Op], given: set[str], outputs: tuple[str, ...]) -> list[Op]:
    """ONNX asks for this order, but ONNX Runtime's conversion to float16 puts the input's Cast last."""
    producers = {name: op for op in ops for name in op.outputs if name}
    if len(given | set(producers)) != len(given) + sum(bool(name) for op in ops for name in op.outputs):
        raise UserError(f"two of its values have one name; {EXPORT_AGAIN}")
    read = {name for op in ops for name in op.inputs if name}
    if missing := read.union(outputs) - given - set(producers):
        raise UserError(f"nothing in it gives the value {min(missing)[-60:]!r}; {EXPORT_AGAIN}")
    sorter = TopologicalSorter({op: [producers[name] for name in op.inputs if name in producers] for op in ops})
    try:
        return list(sorter.static_order())
    except CycleError:
        raise UserError(f"its operators read each other in a circle; {EXPORT_AGAIN}") from None


def read_onnx(path: Path) -> OnnxFile:
    model = _parse(path)
    metadata = {_text(entry.key): _text(entry.value) for entry in model.metadata_props}
    check_task(metadata)
    check_operators(_text(node.op_type) for node in model.graph.node)
    opset = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=0)
    if opset < MIN_OPSET:
        raise UserError(f"its opset is {opset}; copy it again, or export it with opset {MIN_OPSET} or later")
    reader = _Reader(path, opset)
    reader.constants |= {_text(tensor.name): reader.array(tensor) for tensor in model.graph.initializer if tensor.name}
    inputs = [port for port in model.graph.input if _text(port.name) not in reader.constants]
    if len(inputs) != 1 or not inputs[0].name:
        raise UserError(f"it has {len(inputs)} inputs; give a model whose only input is the image")
    image, outputs = _text(inputs[0].name), tuple(_text(port.name) for port in model.graph.output)
    batch, height, width = _input_shape(inputs[0], metadata)
    ops = []
    for number, node in enumerate(model.graph.node):
        with refusing_malformed(f"operator {number}"):
            ops.append(reader.op(node))
    ops = _in_order(ops, {image, *reader.constants}, outputs)
    return OnnxFile(tuple(ops), reader.constants, image, batch, height, width, outputs, metadata)
