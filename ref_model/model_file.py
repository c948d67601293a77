"""A model as one safetensors file. docs/model-format.md describes it."""

import json
import typing
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from .activations import SCALE_FREE
from .backbone import Backbone, Source, Wired, chained
from .formats.file_kinds import SAFETENSORS, check_file_kind
from .gates import Gate
from .graph import NODE_TYPES, ConvParameters, DistanceYolo, Graph, Network, Node
from .layers import AddLayer, BMLayer, Layer, PoolLayer, UpsampleLayer
from .model import MapScale, Model, cellwise_scales
from .shapes import IMAGE, MAX_NODES, check_graph, class_count, needed_nodes, node_shapes, weight_shapes, yolo_nodes
from .support.errors import UserError
from .support.files import write_atomically
from .support.reading import file_size

FORMAT_VERSION = 2
METADATA_KEY = "bmyolo"
MAX_MODEL_BYTES = 1_100_000_000
RESIZE_MODES = ("stretch", "letterbox")

_TYPE_NAMES = {kind: name for name, kind in NODE_TYPES.items()}
_MAX_SCALE = 1e30  # keeps the head's inputs finite
_INT8, _INT32, _FLOAT = ("I8",), ("I32",), ("F16", "F32")
# Each kind of backbone layer: its class, and the settings that the description holds.
_LAYER_TYPES: dict[str, tuple[type[Layer], dict[str, type]]] = {
    "conv": (BMLayer, {"group": int, "stride": int, "activation": str}),
    "add": (AddLayer, {}),
    "maxpool": (PoolLayer, {"size": int, "stride": int}),
    "upsample": (UpsampleLayer, {}),
}
_LAYER_NAMES = {kind: name for name, (kind, _) in _LAYER_TYPES.items()}
_LAYER_TENSORS = {"weights": np.int8, "bias": np.int32, "shift": np.int32, "knee": np.int32}


def _check_backbone(model: Model, backbone: Backbone) -> None:
    graph = model.network.graph
    shapes, made = node_shapes(graph), backbone.shapes(graph.height, graph.width)
    scaled = list(backbone.without_gates().outputs)
    if any(shapes.get(node) != shape for node, shape in made.items() if node in shapes or node in scaled):
        raise UserError("the backbone's maps are not those of the graph's layers")
    if sorted(model.scales) != sorted(scaled):
        raise UserError(f"the backbone's outputs are {scaled}, its scales {list(model.scales)}")
    for node, scale in model.scales.items():
        channels = shapes[node][2]
        if scale.order.shape != (channels,) or scale.order.min() < 0 or scale.order.max() >= channels:
            raise UserError(f"layer {node}'s channel order does not fit its {channels} channels")
        if scale.scale.shape != (channels,) or not (np.abs(scale.scale) < _MAX_SCALE).all():
            raise UserError(f"layer {node} needs {channels} scales under {_MAX_SCALE:g}")


def check_model(model: Model) -> None:
    """Refuse a model whose parts do not fit each other."""
    graph, backbone = model.network.graph, model.backbone
    check_graph(graph, lambda index: "the graph" if index == IMAGE else f"layer {index}")
    if len(model.names) != class_count(graph):
        raise UserError(f"{len(model.names)} names for {class_count(graph)} classes")
    if any(name != name.encode(errors="replace").decode() for name in model.names):
        raise UserError("a class name is not valid Unicode")
    if model.resize not in RESIZE_MODES:
        raise UserError(f"resize is {model.resize[:40]!r}, not {' or '.join(RESIZE_MODES)}")
    if any(isinstance(node, DistanceYolo) and node.exponent <= 0 for node in graph.nodes):
        raise UserError("a distance-IoU exponent is not above 0")
    if backbone:
        _check_backbone(model, backbone)
        if {IMAGE, *backbone.nodes}.intersection(needed_nodes(graph, model.scales, yolo_nodes(graph))):
            raise UserError("the head reads a map that is not among the backbone's outputs")
        if not {gate.maps for gate in backbone.gates} <= set(cellwise_scales(model).values()):
            raise UserError("a gate's maps are not those of one detection scale")
    for index, shape in weight_shapes(graph).items():
        if not backbone or index not in backbone.nodes:
            found = model.network.parameters.get(index)
            if found is None or found.weights.shape != shape or found.bias.shape != shape[:1]:
                raise UserError(f"layer {index} needs weights of shape {shape} and {shape[0]} biases")
            if not (np.isfinite(found.weights).all() and np.isfinite(found.bias).all()):
                raise UserError(f"layer {index} has a value that is NaN or infinite")


def _head_nodes(graph: Graph, backbone: Backbone | None) -> list[int]:
    return [index for index in weight_shapes(graph) if not backbone or index not in backbone.nodes]


def _narrowest(values: NDArray) -> NDArray:
    """float16 where that loses nothing."""
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    return halves if np.array_equal(halves, values) else values.astype(np.float32)


def _tensors(model: Model) -> dict[str, NDArray]:
    tensors = {}
    for index in _head_nodes(model.network.graph, model.backbone):
        tensors[f"node.{index}.weights"] = _narrowest(model.network.parameters[index].weights)
        tensors[f"node.{index}.bias"] = _narrowest(model.network.parameters[index].bias)
    for node, wired in model.backbone.nodes.items() if model.backbone else ():
        for name, dtype in _LAYER_TENSORS.items():
            if (values := getattr(wired.layer, name, None)) is not None:
                tensors[f"backbone.{node}.{name}"] = values.astype(dtype)
    for gate in model.backbone.gates if model.backbone else ():
        tensors[f"gate.{gate.node}.scale"] = gate.scale.astype(np.float32)
        tensors[f"gate.{gate.node}.offset"] = gate.offset.astype(np.float32)
    for node, scale in model.scales.items():
        tensors[f"output.{node}.order"] = scale.order.astype(np.int32)
        tensors[f"output.{node}.scale"] = scale.scale.astype(np.float32)
    return {name: np.ascontiguousarray(values) for name, values in tensors.items()}


def _backbone_description(backbone: Backbone) -> dict[str, Any]:
    layers = []
    for node, wired in backbone.nodes.items():
        name = _LAYER_NAMES[type(wired.layer)]
        settings = {key: kind(getattr(wired.layer, key)) for key, kind in _LAYER_TYPES[name][1].items()}
        layers.append({"node": node, "type": name, "sources": wired.sources, **settings})
    gates = [{"node": gate.node, "maps": gate.maps} for gate in backbone.gates]
    return {"layers": layers, "outputs": backbone.outputs, "gates": gates, "frame_coding": backbone.frame_coding}


def _description(model: Model) -> dict[str, Any]:
    graph = model.network.graph
    return {
        "version": FORMAT_VERSION,
        "names": model.names,
        "resize": model.resize,
        "width": graph.width,
        "height": graph.height,
        "nodes": [{"type": _TYPE_NAMES[type(node)], **asdict(node)} for node in graph.nodes],
        "backbone": _backbone_description(model.backbone) if model.backbone else None,
    }


def save_model(model: Model, path: Path | str) -> None:
    """Float tensors take half the room if float16 holds them exactly, so round a head to make its file small."""
    try:
        check_model(model)
    except UserError as error:
        raise UserError(f"{path}: not written, as the model is invalid: {error}") from None
    description = json.dumps(_description(model), separators=(",", ":"), default=lambda number: number.item())
    write_atomically(Path(path), safetensors.numpy.save(_tensors(model), {METADATA_KEY: description}))


def _typed(value: Any, kind: Any, name: str) -> Any:
    """A JSON value as the annotation ``kind``: a scalar type, or tuples of them."""
    if typing.get_origin(kind) is tuple and isinstance(value, list):
        kinds = typing.get_args(kind)
        kinds = kinds[:1] * len(value) if kinds[-1] is ... else kinds
        if len(kinds) == len(value):
            return tuple(_typed(item, item_kind, name) for item, item_kind in zip(value, kinds, strict=True))
    elif kind is float and type(value) in (int, float) and abs(value) < 2**31:
        return float(value)
    elif kind is not float and type(value) is kind and (kind is not int or abs(value) < 2**31):
        return value
    raise UserError(f"its {name!r} is {json.dumps(value)[:40]}")


def _member(record: Any, name: str, kind: Any) -> Any:
    if not isinstance(record, dict) or name not in record:
        raise UserError(f"its description lacks {name!r}")
    return _typed(record[name], kind, name)


def _refuse_unknown(record: dict[str, Any], known: Iterable[str]) -> None:
    if unknown := set(record) - {"type", *known}:
        raise UserError(f"it has a layer with the unknown setting {min(unknown)[:40]!r}")


def _node(record: Any) -> Node:
    kind = NODE_TYPES.get(_member(record, "type", str))
    if kind is None:
        raise UserError(f"it has a layer of unknown type {record['type'][:40]!r}")
    known = {field.name: field.type for field in fields(kind)}
    _refuse_unknown(record, known)
    return kind(**{name: _member(record, name, annotation) for name, annotation in known.items()})


def _tensor(file: Any, name: str, dtypes: tuple[str, ...]) -> NDArray:
    if (dtype := file.get_slice(name).get_dtype()) not in dtypes:
        raise UserError(f"tensor {name} is {dtype}, not {' or '.join(dtypes)}")
    values = file.get_tensor(name)
    return values.astype(np.float32, copy=False) if dtypes == _FLOAT else values


def _layer(file: Any, prefix: str, kind: type[Layer], settings: dict[str, Any]) -> Layer:
    names = ["weights", "shift"] if kind in (BMLayer, AddLayer) else []
    if kind is BMLayer:
        names += ["bias"] if settings["activation"] in SCALE_FREE else ["bias", "knee"]
    tensors = {name: _tensor(file, f"{prefix}.{name}", _INT8 if name == "weights" else _INT32) for name in names}
    return kind(**tensors, **settings)  # type: ignore[arg-type]


def _wired(file: Any, record: Any) -> tuple[int, Wired]:
    node, name = _member(record, "node", int), _member(record, "type", str)
    if name not in _LAYER_TYPES:
        raise UserError(f"its backbone has a layer of unknown type {name[:40]!r}")
    kind, known = _LAYER_TYPES[name]
    _refuse_unknown(record, ["node", "sources", *known])
    layer = _layer(file, f"backbone.{node}", kind, {key: _member(record, key, each) for key, each in known.items()})
    sources = _member(record, "sources", tuple[tuple[int, int, int], ...])
    return node, Wired(layer, tuple(Source(*source) for source in sources))


def _gate(file: Any, record: Any) -> Gate:
    node = _member(record, "node", int)
    scale, offset = (_tensor(file, f"gate.{node}.{name}", _FLOAT) for name in ("scale", "offset"))
    return Gate(node, _member(record, "maps", tuple[int, ...]), scale, offset)


def _records(record: Any, name: str) -> list[Any]:
    if len(records := _member(record, name, list)) > MAX_NODES:
        raise UserError(f"its backbone has {len(records):,} {name}, past the limit of {MAX_NODES:,}")
    return records


def _backbone(file: Any, record: Any) -> Backbone:
    layers = [_wired(file, each) for each in _records(record, "layers")]
    if len(nodes := dict(layers)) < len(layers):
        raise UserError("two of its backbone's layers have one number")
    gates = tuple(_gate(file, each) for each in _records(record, "gates"))
    return Backbone(nodes, _member(record, "outputs", tuple[int, ...]), gates, _member(record, "frame_coding", str))


def _format_1_backbone(file: Any, record: Any) -> Backbone:
    """Format 1 holds a chain of convolutions, numbered from 0, each with the stride of the 2x2 pool after it."""
    layers: list[Layer] = []
    for number, each in enumerate(_records(record, "layers")):
        settings = {key: _member(each, key, int) for key in ("group", "stride")}
        activation = "leaky" if _member(each, "leaky", bool) else "relu"
        layers.append(_layer(file, f"backbone.{number}", BMLayer, {**settings, "activation": activation}))
        if pool := _member(each, "pool", int):
            layers.append(PoolLayer(2, pool))
    if any(isinstance(layer, BMLayer) and layer.weights.ndim != 5 for layer in layers):
        raise UserError("a backbone layer's weights do not have five axes")
    return Backbone(chained(layers), _member(record, "outputs", tuple[int, ...]))


_BACKBONE_READERS = {1: _format_1_backbone, FORMAT_VERSION: _backbone}


def _model(file: Any, record: dict[str, Any]) -> Model:
    nodes = tuple(_node(node) for node in _member(record, "nodes", list))
    graph = Graph(nodes, _member(record, "width", int), _member(record, "height", int))
    check_graph(graph, lambda index: "the graph" if index == IMAGE else f"layer {index}")
    read_backbone = _BACKBONE_READERS[record["version"]]
    backbone = None if record.get("backbone") is None else read_backbone(file, record["backbone"])
    parameters = {
        node: ConvParameters(_tensor(file, f"node.{node}.weights", _FLOAT), _tensor(file, f"node.{node}.bias", _FLOAT))
        for node in _head_nodes(graph, backbone)
    }
    scales = {
        node: MapScale(_tensor(file, f"output.{node}.order", _INT32), _tensor(file, f"output.{node}.scale", _FLOAT))
        for node in (backbone.without_gates().outputs if backbone else ())
    }
    names, resize = _member(record, "names", tuple[str, ...]), _member(record, "resize", str)
    model = Model(Network(graph, parameters), names, backbone, scales, resize)
    check_model(model)
    return model


def load_model(path: Path | str) -> Model:
    """Float tensors come back as float32, however they were stored."""
    path = Path(path)
    check_file_kind(path, SAFETENSORS)
    if (size := file_size(path)) > MAX_MODEL_BYTES:
        raise UserError(f"{path}: {size:,} bytes, past the limit of {MAX_MODEL_BYTES:,} for a model")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            record = None if text is None else json.loads(text)
            version = None if text is None else _member(record, "version", int)
            if record and version in _BACKBONE_READERS:
                return _model(file, record)
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise UserError(
            f"{path}: truncated, or not a model file ({error}); copy it again, or make one with `bmyolo convert`"
        ) from None
    except UserError as error:
        raise UserError(f"{path}: damaged model file: {error}; copy it again") from None
    if version is None:
        raise UserError(f"{path}: a safetensors file, but not a bmyolo model; make one with `bmyolo convert`")
    raise UserError(
        f"{path}: model format {version}, but this release reads formats 1 to {FORMAT_VERSION}; upgrade bmyolo"
    )
