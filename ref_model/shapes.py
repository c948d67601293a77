"""What a graph's nodes read, the shapes that they give, and the limits that a graph must keep to."""

import math
from collections.abc import Callable, Collection

from .activations import ACTIVATIONS
from .backbone import COLOURS, IMAGE
from .graph import (
    AnchorFreeYolo,
    Attention,
    Conv,
    Graph,
    GroupedConv,
    MaxPool,
    Node,
    Operator,
    Route,
    Scale,
    Shortcut,
    Upsample,
    Yolo,
)
from .layers import Shape
from .operators import operator_shape
from .support.errors import UserError
from .support.integers import ceil_div

BOX_FIELDS = 5  # x, y, width, height and objectness come before an anchor's classes
BOX_SIDES = 4

INPUT_MULTIPLE = 32
MAX_INPUT_SIDE = 4096
MAX_NODES = 1000
MAX_WINDOW_SIDE = 31
MAX_PARAMETERS = 250_000_000
MAX_MAP_VALUES = 1_000_000_000  # in all of a frame's maps together


def sources(graph: Graph, index: int) -> tuple[int, ...]:
    """The nodes that node ``index`` reads."""
    node = graph.nodes[index]
    if isinstance(node, Route | Operator):
        return node.sources
    return (index - 1, node.source) if isinstance(node, Shortcut) else (index - 1,)


def yolo_nodes(graph: Graph) -> dict[int, Scale]:
    return {index: node for index, node in enumerate(graph.nodes) if isinstance(node, Scale)}


def class_count(graph: Graph) -> int:
    return next(iter(yolo_nodes(graph).values())).classes


def needed_nodes(graph: Graph, inputs: Collection[int], outputs: Collection[int]) -> list[int]:
    """The nodes to compute, in order, to get ``outputs`` from ``inputs``. ``IMAGE`` is among them if it is missing."""
    needed = set(outputs)
    for index in reversed(range(len(graph.nodes))):
        if index in needed and index not in inputs:
            needed.update(sources(graph, index))
    return sorted(needed.difference(inputs))


def output_shape(node: Node, inputs: list[Shape]) -> Shape:
    height, width, channels = inputs[0]
    match node:
        case Conv() | GroupedConv():
            return ceil_div(height, node.stride), ceil_div(width, node.stride), node.filters
        case MaxPool():
            return ceil_div(height, node.stride), ceil_div(width, node.stride), channels
        case Upsample():
            return height * node.stride, width * node.stride, channels
        case Route():
            return height, width, sum(shape[2] for shape in inputs) // node.groups
        case Attention():
            return height, width, channels - 2 * node.heads * node.key_size
        case Operator():
            shape = operator_shape(node, inputs)
            assert shape is not None, "check_graph refuses this node"
            return shape
    return inputs[0]


def node_shapes(graph: Graph) -> dict[int, Shape]:
    """Every node's shape at the graph's input size, ``IMAGE`` included."""
    shapes = {IMAGE: (graph.height, graph.width, COLOURS)}
    for index, node in enumerate(graph.nodes):
        shapes[index] = output_shape(node, [shapes[source] for source in sources(graph, index)])
    return shapes


def _weight_shape(node: Conv | GroupedConv, channels: int) -> tuple[int, int, int, int]:
    return node.filters, channels // node.groups if isinstance(node, GroupedConv) else channels, node.size, node.size


def weight_shapes(graph: Graph) -> dict[int, tuple[int, int, int, int]]:
    """Every convolution's (filters, channels, size, size)."""
    shapes = node_shapes(graph)
    return {
        index: _weight_shape(node, shapes[index - 1][2])
        for index, node in enumerate(graph.nodes)
        if isinstance(node, Conv | GroupedConv)
    }


def _text(shapes: list[Shape]) -> str:
    return " and ".join(f"{width}x{height}x{channels}" for height, width, channels in shapes)


def _yolo_fault(node: Yolo, channels: int) -> str | None:
    if not all(0 < side < math.inf for anchor in node.anchors for side in anchor):
        return "an anchor's side is not a positive number; correct the anchors"
    if not node.mask or not all(0 <= anchor < len(node.anchors) for anchor in node.mask):
        return f"mask={','.join(map(str, node.mask))} must pick from anchors 0..{len(node.anchors) - 1}"
    if not 0 < node.scale_xy <= 4:
        return f"scale_x_y={node.scale_xy}; it must be above 0 and at most 4"
    if channels != (wanted := len(node.mask) * (BOX_FIELDS + node.classes)):
        return (
            f"classes={node.classes} with {len(node.mask)} anchors needs filters={wanted} in the layer before, "
            f"which has {channels}; correct one of the two"
        )
    return None


def _attention_fault(node: Attention, shape: Shape) -> str | None:
    height, width, channels = shape
    if (
        min(node.heads, node.key_size, node.areas) < 1
        or channels % node.heads
        or channels <= 2 * node.heads * node.key_size
    ):
        return f"{channels} channels do not hold {node.heads} heads with keys of {node.key_size}, in {node.areas} areas"
    if height * width % node.areas:
        return f"attention cannot divide {width}x{height} cells into {node.areas} areas; use another input size"
    return None


def _values(node: Node, shape: Shape) -> int:
    """How many a node writes. Attention also weighs each cell against every other one of its area."""
    pairs = node.heads * (shape[0] * shape[1]) ** 2 // node.areas if isinstance(node, Attention) else 0
    return math.prod(shape) + pairs


def node_fault(node: Node, inputs: list[Shape]) -> str | None:
    """Why a node is invalid, or cannot read maps of these shapes."""
    channels = inputs[0][2]
    if isinstance(node, Conv | GroupedConv | MaxPool | Upsample) and not 1 <= node.stride <= INPUT_MULTIPLE:
        return f"stride={node.stride}; it must be in 1..{INPUT_MULTIPLE}"
    if isinstance(node, Conv | GroupedConv | MaxPool) and not 1 <= node.size <= MAX_WINDOW_SIDE:
        return f"size={node.size}; it must be in 1..{MAX_WINDOW_SIDE}"
    match node:
        case Conv() | GroupedConv() if node.filters < 1:
            return f"filters={node.filters}; it must be at least 1"
        case GroupedConv() if node.groups < 1 or channels % node.groups or node.filters % node.groups:
            return f"{channels} channels and {node.filters} filters do not divide into {node.groups} groups"
        case Conv() | GroupedConv() if node.activation not in ACTIVATIONS:
            return f"activation={node.activation[:40]} is not implemented; use a network with {', '.join(ACTIVATIONS)}"
        case Route() if len({shape[:2] for shape in inputs}) != 1:
            return f"it joins maps of different sizes, {_text(inputs)}; correct its layers or the input size"
        case Route() if not 0 <= node.group_id < node.groups or any(shape[2] % node.groups for shape in inputs):
            return f"{_text(inputs)} has no part {node.group_id} of {node.groups}; correct groups and group_id"
        case Shortcut() if inputs[0] != inputs[1]:
            return f"it adds maps of different shapes, {_text(inputs)}; only equal ones are implemented"
        case Attention():
            return _attention_fault(node, inputs[0])
        case Operator() if operator_shape(node, inputs) is None:
            return f"operator {node.kind[:40]!r} is not implemented with its settings, on {_text(inputs[:2])}"
        case Yolo() | AnchorFreeYolo() if node.classes < 1:
            return f"classes={node.classes}; it must be at least 1"
        case Yolo():
            return _yolo_fault(node, channels)
        case AnchorFreeYolo() if node.bins < 1 or channels != BOX_SIDES * node.bins + node.classes:
            return f"{channels} channels are not {node.bins} bins for each side of a box and {node.classes} classes"
    return None


def size_fault(width: int, height: int) -> str | None:
    """Why a network cannot take this input size, if it cannot."""
    if not all(INPUT_MULTIPLE <= side <= MAX_INPUT_SIDE for side in (width, height)):
        return f"input size {width}x{height}; each side must be in {INPUT_MULTIPLE}..{MAX_INPUT_SIDE}"
    if width % INPUT_MULTIPLE or height % INPUT_MULTIPLE:
        nearest = "x".join(str(round(side / INPUT_MULTIPLE) * INPUT_MULTIPLE) for side in (width, height))
        return f"input size {width}x{height} is no multiple of {INPUT_MULTIPLE}; use {nearest}"
    return None


def check_graph(graph: Graph, place: Callable[[int], str]) -> None:
    """Refuse a graph that is no detector or would exhaust memory. ``place`` names a node, or ``IMAGE`` the whole."""
    if fault := size_fault(graph.width, graph.height):
        raise UserError(f"{place(IMAGE)}: {fault}")
    if len(graph.nodes) > MAX_NODES:
        raise UserError(f"{place(IMAGE)}: {len(graph.nodes):,} layers, past the limit of {MAX_NODES:,}")
    shapes = {IMAGE: (graph.height, graph.width, COLOURS)}
    yolos = yolo_nodes(graph)
    parameters = values = 0
    for index, node in enumerate(graph.nodes):
        read = sources(graph, index)
        if not read or not all(source in shapes for source in read):
            raise UserError(f"{place(index)}: it reads layers {list(read)}; they must be among 0..{index - 1}")
        if any(source in yolos for source in read):
            raise UserError(f"{place(index)}: it reads a [yolo] layer's output; route round that layer")
        inputs = [shapes[source] for source in read]
        if fault := node_fault(node, inputs):
            raise UserError(f"{place(index)}: {fault}")
        if isinstance(node, Scale) and node.classes != class_count(graph):
            raise UserError(
                f"{place(index)}: classes={node.classes}, but the first [yolo] has {class_count(graph)}; use one"
            )
        shapes[index] = output_shape(node, inputs)
        values += _values(node, shapes[index])
        parameters += math.prod(_weight_shape(node, inputs[0][2])) if isinstance(node, Conv | GroupedConv) else 0
        if parameters > MAX_PARAMETERS:
            raise UserError(
                f"{place(index)}: {parameters:,} weights by here, past the limit of {MAX_PARAMETERS:,}; "
                "use fewer filters"
            )
        if values > MAX_MAP_VALUES:
            raise UserError(
                f"{place(index)}: {values:,} values in the maps by here, past the limit of {MAX_MAP_VALUES:,}; "
                "use a smaller input size"
            )
    if not yolos:
        raise UserError(f"{place(IMAGE)}: there is no [yolo] layer; give the whole of a YOLOv3 or YOLOv4-tiny network")
