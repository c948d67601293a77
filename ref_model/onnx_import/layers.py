"""A network as layers that point to their inputs, so that they can be fused or dropped before they are numbered."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..graph import ConvParameters, Graph, Network, Node, Operator, Route, Shortcut
from ..layers import Shape
from ..shapes import IMAGE, MAX_MAP_VALUES, node_fault, output_shape
from ..support.errors import UserError

MAX_CHANNELS = 65_536
_MAX_PARTS = 8  # a run of channels that needs more routes than this is gathered on the host


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    node: Node | None  # None for the image. Its sources are filled in by ``to_network``
    inputs: tuple["Layer", ...]
    shape: Shape
    parameters: ConvParameters | None = None

    @property
    def channels(self) -> int:
        return self.shape[2]


class UnsupportedError(Exception):
    """No node of ours does this."""


def layer(node: Node, *inputs: Layer, parameters: ConvParameters | None = None) -> Layer:
    shapes = [source.shape for source in inputs]
    if fault := node_fault(node, shapes):
        raise UnsupportedError(fault)
    height, width, channels = shape = output_shape(node, shapes)
    if channels > MAX_CHANNELS or math.prod(shape) > MAX_MAP_VALUES:
        raise UserError(
            f"it has a map of {width}x{height}x{channels}, past the limit of {MAX_CHANNELS:,} channels or "
            f"{MAX_MAP_VALUES:,} values; use a smaller model"
        )
    return Layer(node, inputs, shape, parameters)


def operator(kind: str, *inputs: Layer, settings: Sequence[float] = ()) -> Layer:
    return layer(Operator(kind, (), tuple(map(float, settings))), *inputs)


def join(parts: Sequence[Layer]) -> Layer:
    return layer(Route(()), *parts) if len(parts) > 1 else parts[0]


def pick_channels(source: Layer, channels: Sequence[int]) -> Layer:
    """By routes, which an engine can follow, if the channels are one run."""
    count = len(channels)
    if count and list(channels) == list(range(start := channels[0], start + count)):
        if count == source.channels:
            return source
        length = math.gcd(start, count, source.channels)
        if count // length <= _MAX_PARTS:
            parts = range(start // length, (start + count) // length)
            return join([layer(Route((), source.channels // length, part), source) for part in parts])
    return operator("Gather", source, settings=channels)


def _depth_first(outputs: Sequence[Layer]) -> Iterator[Layer]:
    """Each after its inputs. This gives the layers in the order of the network's source, however the file has them."""
    seen: set[Layer] = set()
    stack = [(output, False) for output in reversed(outputs)]
    while stack:
        current, is_ready = stack.pop()
        if is_ready:
            yield current
        elif current not in seen:
            seen.add(current)
            stack += [(current, True), *((source, False) for source in reversed(current.inputs))]


def to_network(outputs: Sequence[Layer], width: int, height: int) -> Network:
    nodes: list[Node] = []
    numbers: dict[Layer, int] = {}
    for current in _depth_first(outputs):
        node, sources = current.node, [numbers[source] for source in current.inputs]
        if isinstance(node, Route | Operator):
            nodes.append(replace(node, sources=tuple(sources)))
        elif node is not None:
            *others, latest = sorted(sources)
            if latest != len(nodes) - 1:
                nodes.append(Route((latest,)))
            nodes.append(Shortcut(*others) if isinstance(node, Shortcut) else node)
        numbers[current] = IMAGE if node is None else len(nodes) - 1
    parameters = {number: current.parameters for current, number in numbers.items() if current.parameters}
    return Network(Graph(tuple(nodes), width, height), parameters)
