"""Which of a network's nodes the engine runs, and which are left to the host."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hw.estimates.host import float_work
from ref_model.backbone import FRAME, IMAGE, Backbone, Source, Wired
from ref_model.graph import Conv, Floats, Graph, HostNode, MaxPool, Route, Shortcut, Upsample
from ref_model.layers import FRAME_KERNELS, KERNELS, POOLS, AddLayer, BMLayer, Layer, PoolLayer, Shape, UpsampleLayer
from ref_model.shapes import needed_nodes, node_shapes, sources, yolo_nodes
from ref_model.support.errors import UserError

CUTS = ("backbone", "neck")
MAX_WINDOW = 9216  # the fit holds several square matrices of this side
_KERNELS_TEXT = "sizes 1 and 3, strides 1 and 2"
_POOLS_TEXT = "2x2 pools, and odd ones up to 13x13 with stride 1"

View = tuple[Source, ...]  # a map, as channels of the maps that the engine stores


@dataclass(frozen=True)
class Cut:
    nodes: dict[int, Wired]  # the engine's, with blank layers of G = 1; a route is only in its readers' sources
    outputs: tuple[int, ...]  # those that the host reads
    reason: str  # why the engine runs no more

    @property
    def convolutions(self) -> tuple[int, ...]:
        return tuple(node for node, wired in self.nodes.items() if isinstance(wired.layer, BMLayer))

    def template(self, groups: Sequence[int]) -> Backbone:
        """The converted backbone's shape, given each convolution's G. Its weights have no meaning."""
        nodes = dict(self.nodes)
        for node, group in zip(self.convolutions, groups, strict=True):
            layer = nodes[node].layer
            assert isinstance(layer, BMLayer)
            blank = BMLayer.blank(layer.filters, layer.size, layer.channels, group, layer.stride, layer.activation)
            nodes[node] = replace(nodes[node], layer=blank)
        return Backbone(nodes, self.outputs)

    def __str__(self) -> str:
        count = len(self.convolutions)
        return (
            f"The engine runs {count} convolution{'s' * (count > 1)}, up to layer {max(self.nodes)}; "
            f"the host runs the rest, because {self.reason}."
        )


@dataclass(frozen=True)
class Wiring:
    """All that a conversion can pass gradients through: the engine's nodes, and then the head's if it is like them."""

    nodes: dict[int, Wired]
    engine: frozenset[int]
    outputs: tuple[int, ...]  # of the engine
    scales: dict[int, Wired]  # what each detection scale reads, whatever the layer; none if the head is left out
    shapes: dict[int, Shape]

    def stride(self, node: int) -> int:
        return self.shapes[IMAGE][0] // self.shapes[node][0]

    def unit_scales(self) -> dict[int, Floats]:
        return {node: np.ones(shape[2], np.float32) for node, shape in self.shapes.items()}

    def inputs(self, nodes: Collection[int]) -> list[int]:
        """The other nodes that these read."""
        return sorted({source.node for node in nodes for source in self.nodes[node].sources}.difference(nodes))

    def live(self, position: int) -> list[int]:
        """Of the nodes before the one at ``position``, those that are read from there on."""
        order = list(self.nodes)
        last = [] if self.scales else [node for node in order[:position] if node in self.outputs]
        return sorted({*self.inputs(order[position:]), *last})


def _part(view: View, route: Route) -> list[Source]:
    """The channels of ``view`` that ``route`` keeps."""
    length = sum(source.channels for source in view) // route.groups
    start, parts = route.group_id * length, []
    for node, first, stop in view:
        kept = Source(node, first + max(start, 0), min(first + start + length, stop))
        parts += [kept] * (kept.channels > 0)
        start -= stop - first
    return parts


def _joined(parts: list[Source]) -> View:
    """With neighbouring runs of one map made one."""
    view = parts[:1]
    for part in parts[1:]:
        touches = (part.node, part.start) == (view[-1].node, view[-1].stop)
        view[-1:] = [view[-1]._replace(stop=part.stop)] if touches else [view[-1], part]
    return tuple(view)


class _Cutter:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.shapes = graph, node_shapes(graph)
        self.views: dict[int, View] = {IMAGE: (FRAME,)}  # of the nodes that are wired

    def origins(self, index: int) -> set[int]:
        """The nodes, other than routes, whose maps node ``index`` reads."""
        found, waiting = set(), set(sources(self.graph, index))
        for source in reversed(range(IMAGE, index)):
            if source in waiting and source != IMAGE and isinstance(self.graph.nodes[source], Route):
                waiting.update(sources(self.graph, source))
            elif source in waiting:
                found.add(source)
        return found

    def neck_start(self) -> int:
        """The first upsampling or detection, or before it a 1x1 or narrowing convolution on the coarsest grid.

        Those inside a residual, split or pooling block do not count.
        """
        nodes, shapes = self.graph.nodes, self.shapes
        detections = yolo_nodes(self.graph)
        end = min(index for index, node in enumerate(nodes) if isinstance(node, Upsample) or index in detections)
        fewest_rows = min(rows for rows, _, _ in shapes.values())
        coarsest = [index for index in range(1, end) if shapes[index - 1][0] == fewest_rows]
        last_add = max((index for index in coarsest if isinstance(nodes[index], Shortcut)), default=0)
        joins = [
            index
            for index, node in enumerate(nodes)
            if isinstance(node, MaxPool) or (isinstance(node, Route) and len(node.sources) > 1)
        ]
        joined = {origin for index in joins for origin in self.origins(index)}
        for index in coarsest:
            node = nodes[index]
            narrows = isinstance(node, Conv) and (node.size == 1 or node.filters < shapes[index - 1][2])
            if narrows and index > last_add and index not in joined and len(self.origins(index)) == 1:
                return index
        return end

    def layer(self, index: int, view: View) -> Layer | str:
        """The node as a blank layer, or why the engine cannot run it."""
        node, channels = self.graph.nodes[index], sum(source.channels for source in view)
        if any(source.node == IMAGE for source in view) and (index or not isinstance(node, Conv)):
            return "reads the image, which on the engine only a first convolution can"
        match node:
            case Conv() if (node.size, node.stride) not in (KERNELS if index else FRAME_KERNELS):
                return f"is {node.size}x{node.size} with stride {node.stride}, and the engine has {_KERNELS_TEXT}"
            case Conv() if (window := node.size**2 * channels) > MAX_WINDOW:
                return f"has a window of {window:,} terms, past the {MAX_WINDOW:,} that can be converted"
            case Conv():
                return BMLayer.blank(node.filters, node.size, channels, 1, node.stride, node.activation)
            case MaxPool() if (node.size, node.stride) in POOLS:
                return PoolLayer(node.size, node.stride)
            case MaxPool():
                return f"is a {node.size}x{node.size} pool of stride {node.stride}, and the engine has {_POOLS_TEXT}"
            case Shortcut():
                return AddLayer.blank(channels // 2)
            case Upsample() if node.stride == UpsampleLayer.factor:
                return UpsampleLayer()
            case Upsample():
                return f"upsamples by {node.stride}, and the engine only by {UpsampleLayer.factor}"
        assert isinstance(node, HostNode)
        return f"is {node.description}, which the engine lacks"

    def wire(self, candidates: list[int]) -> tuple[dict[int, Wired], str | None]:
        """Those that the engine can run without the host's help, and the first obstacle."""
        nodes: dict[int, Wired] = {}
        views, obstacle = self.views, None
        for index in candidates:
            node, read = self.graph.nodes[index], sources(self.graph, index)
            if not all(source in views for source in read):
                continue
            if isinstance(node, Route):
                views[index] = _joined([part for source in read for part in _part(views[source], node)])
                continue
            view = tuple(part for source in read for part in views[source])
            if isinstance(layer := self.layer(index, view), str):
                obstacle = obstacle or f"layer {index} {layer}"
            else:
                nodes[index], views[index] = Wired(layer, view), (Source(index, 0, self.shapes[index][2]),)
        return nodes, obstacle

    def read_by_host(self, nodes: dict[int, Wired]) -> set[int]:
        hosted = needed_nodes(self.graph, nodes, yolo_nodes(self.graph))
        if IMAGE in hosted:
            raise UserError(
                "a layer after the first reads the image, which a BM model's head cannot; remove that route"
            )
        return {source for index in hosted for source in sources(self.graph, index) if source in nodes}


def find_cut(graph: Graph, cut: str = CUTS[0]) -> Cut:
    """``backbone`` gives the engine the feature extractor, and ``neck`` all but each scale's last convolutions."""
    if cut not in CUTS:
        raise UserError(f"the cut must be {' or '.join(CUTS)}, not {cut[:40]!r}")
    cutter, detections = _Cutter(graph), yolo_nodes(graph)
    kept_back = set(detections).union(*map(cutter.origins, detections))
    if cut == "neck":
        end, reason = len(graph.nodes), "each scale's last convolution needs float precision"
    else:
        end = cutter.neck_start()
        reason = f"layer {end} ends the feature extractor"
    nodes, obstacle = cutter.wire([index for index in range(end) if index not in kept_back])
    if not nodes:
        obstacle = obstacle or "layer 0 is the detection head"
        raise UserError(f"{obstacle}, so none of this network can run on the engine; use it as a float network")
    outputs = cutter.read_by_host(nodes)
    # The host upsamples what it reads itself, as that is a quarter of the download. Unread nodes go too.
    for node in reversed(list(nodes)):
        read = any(source.node == node for wired in nodes.values() for source in wired.sources)
        if not read and (node not in outputs or isinstance(nodes[node].layer, UpsampleLayer)):
            del nodes[node]
            outputs = cutter.read_by_host(nodes)
    return Cut(nodes, tuple(sorted(outputs)), obstacle or reason)


def wire(graph: Graph, cut: Cut) -> Wiring:
    cutter, detections = _Cutter(graph), yolo_nodes(graph)
    needed = needed_nodes(graph, (IMAGE,), detections)
    nodes, obstacle = cutter.wire([index for index in needed if index not in detections])
    scales = {} if obstacle else {node: Wired(UpsampleLayer(), cutter.views[node - 1]) for node in detections}
    nodes = cut.nodes | {node: wired for node, wired in nodes.items() if scales and node not in cut.nodes}
    shapes = {node: cutter.shapes[node] for node in (IMAGE, *nodes)}
    return Wiring(nodes, frozenset(cut.nodes), cut.outputs, scales, shapes)


def host_share(graph: Graph, cut: Cut) -> float:
    """Of the multiply-adds."""
    return float_work(graph, cut.outputs).multiply_adds / float_work(graph).multiply_adds
