"""The fixed-point part of a model, which the engine runs: a graph of layers, each with explicit sources."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .codes import Codes
from .frame_coding import FRAME_CODINGS, PLAIN
from .gates import Gate
from .layers import FRAME_KERNELS, KERNELS, BMLayer, Layer, Shape
from .support.errors import UserError

IMAGE = -1  # the node that stands for the frame
COLOURS = 3
_WIRING_SIDE = 1024  # of a frame on which a graph's grids are compared; every stride divides it

Frame = NDArray[np.uint8]  # (height, width, 3), RGB
Maps = dict[int, Codes]  # by node: (height, width, channels)


class Source(NamedTuple):
    """Channels ``start`` to ``stop - 1`` of a node's map."""

    node: int
    start: int
    stop: int

    @property
    def channels(self) -> int:
        return self.stop - self.start


FRAME = Source(IMAGE, 0, COLOURS)


@dataclass(frozen=True)
class Wired:
    """A layer and its input, which is its sources joined along the channels. Concats and splits need no more."""

    layer: Layer
    sources: tuple[Source, ...]

    @property
    def channels(self) -> int:
        return sum(source.channels for source in self.sources)

    def gather(self, maps: Mapping[int, NDArray]) -> NDArray:
        """Its input, from arrays whose last axis is each node's channels."""
        parts = [maps[node][..., start:stop] for node, start, stop in self.sources]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def input_shape(self, shapes: Mapping[int, Shape]) -> Shape:
        height, width, _ = shapes[self.sources[0].node]
        return height, width, self.channels

    def fault(self, shapes: Mapping[int, Shape]) -> str | None:
        """Why it cannot follow nodes of these shapes, if it cannot."""
        if not self.sources or not all(
            node in shapes and 0 <= start < stop <= shapes[node][2] for node, start, stop in self.sources
        ):
            return "its sources are not channels of the nodes before it"
        if len({shapes[source.node][:2] for source in self.sources}) != 1:
            return "it joins maps of different sizes"
        layer, reads_frame = self.layer, any(source.node == IMAGE for source in self.sources)
        if reads_frame and (self.sources != (FRAME,) or len(shapes) > 1 or not isinstance(layer, BMLayer)):
            return "only the first layer can read the frame, and it must be a convolution of the whole frame"
        if fault := layer.fault(self.channels):
            return fault
        if isinstance(layer, BMLayer) and (layer.size, layer.stride) not in (FRAME_KERNELS if reads_frame else KERNELS):
            return (
                f"size {layer.size} with stride {layer.stride} is past the engine's limits "
                "(sizes 1 and 3, strides 1 and 2)"
            )
        return None


def chained(layers: Iterable[Layer]) -> dict[int, Wired]:
    """Nodes numbered from 0, each of which reads the whole of the one before."""
    nodes, source = {}, FRAME
    for node, layer in enumerate(layers):
        nodes[node] = Wired(layer, (source,))
        source = Source(node, 0, layer.shape((1, 1, source.channels))[2])
    return nodes


@dataclass(frozen=True, eq=False)
class Backbone:
    """Only a valid one can be made.

    A node has the number of the float graph's node that it stands for. Those that only make gates come after the
    float graph's last.
    """

    nodes: dict[int, Wired]  # in rising order, which is the order of the work
    outputs: tuple[int, ...]  # the nodes whose maps the host reads, the gates' own included
    gates: tuple[Gate, ...] = ()
    frame_coding: str = PLAIN

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise UserError(f"backbone {fault}; convert or train the model again")

    def _fault(self) -> str | None:
        if any(before >= after for before, after in pairwise([IMAGE, *self.nodes])):
            return "nodes are not numbered in rising order from 0"
        shapes = {IMAGE: (_WIRING_SIDE, _WIRING_SIDE, COLOURS)}
        for node, wired in self.nodes.items():
            if fault := wired.fault(shapes):
                return f"node {node}: {fault}"
            shapes[node] = wired.layer.shape(wired.input_shape(shapes))
            if shapes[node][0] > _WIRING_SIDE:
                return f"node {node}: its map is finer than the frame"
        if not self.outputs or not set(self.outputs) <= set(self.nodes):
            return f"outputs {self.outputs} are not among its nodes"
        if self.frame_coding not in FRAME_CODINGS:
            return f"frame coding {self.frame_coding[:40]!r} is not one of {', '.join(FRAME_CODINGS)}"
        gated = [node for gate in self.gates for node in (gate.node, *gate.maps)]
        if len(set(gated)) != len(gated) or not set(gated) <= set(self.outputs):
            return "gates do not each have outputs of their own"
        for gate in self.gates:
            if {shapes[node][:2] for node in gate.maps} != {shapes[gate.node][:2]}:
                return f"gate {gate.node} is not on the grid of its maps"
            if not all(
                each.shape == shapes[gate.node][2:] and np.isfinite(each).all() for each in (gate.scale, gate.offset)
            ):
                return f"gate {gate.node} needs a finite scale and offset for each channel"
        return None

    @property
    def layers(self) -> tuple[BMLayer, ...]:
        """The convolutions."""
        return tuple(layer for _, layer in self.numbered())

    def numbered(self) -> Iterator[tuple[int, BMLayer]]:
        """Each convolution with its node."""
        return ((node, wired.layer) for node, wired in self.nodes.items() if isinstance(wired.layer, BMLayer))

    def without_gates(self) -> "Backbone":
        """Only the nodes that stand for the float network's."""
        outputs = tuple(node for node in self.outputs if all(node != gate.node for gate in self.gates))
        nodes = {node: wired for node, wired in self.nodes.items() if node <= max(outputs)}
        return replace(self, nodes=nodes, outputs=outputs, gates=()) if self.gates else self

    def shapes(self, height: int, width: int) -> dict[int, Shape]:
        """Every node's (height, width, channels), ``IMAGE`` included."""
        shapes = {IMAGE: (height, width, COLOURS)}
        for node, wired in self.nodes.items():
            shapes[node] = wired.layer.shape(wired.input_shape(shapes))
        return shapes

    def terms(self, height: int, width: int) -> int:
        """The convolutions' terms in a frame; one counts as two operations, as a multiply-add does."""
        shapes = self.shapes(height, width)
        return sum(prod(shapes[node]) * layer.window for node, layer in self.numbered())


@dataclass(frozen=True)
class FrameResult:
    """What a target (the reference, a simulator or a board) returns for a frame."""

    maps: Maps
    cycles: int | None = None  # system clocks from the frame in memory to the maps in memory
    seconds: float | None = None  # that the target took over it, by the wall's clock
