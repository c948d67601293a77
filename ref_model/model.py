"""A detector: a float network, or a BM backbone with a float head."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .backbone import Backbone
from .graph import Conv, Floats, Network, Node, Route, Scale
from .shapes import needed_nodes, sources, yolo_nodes


@dataclass(frozen=True, eq=False)
class MapScale:
    """How the head reads a backbone output: ``value(codes)[..., order] * scale``."""

    order: NDArray[np.int32]  # (channels,): the engine's channel for each of the head's
    scale: Floats  # (channels,), in the head's order


@dataclass(frozen=True, eq=False)
class Model:
    network: Network  # the whole graph; with a backbone, parameters for the host's nodes only
    names: tuple[str, ...]
    backbone: Backbone | None = None
    scales: dict[int, MapScale] = field(default_factory=dict)  # one for each of backbone.outputs but the gates' own
    resize: str = "stretch"  # or letterbox: how images are fitted unless the user says otherwise


def _is_linear_in_a_cell(node: Node) -> bool:
    if isinstance(node, Conv):
        return (node.size, node.stride, node.activation) == (1, 1, "linear")
    return isinstance(node, Route | Scale)


def cellwise_scales(model: Model) -> dict[int, tuple[int, ...]]:
    """The detection scales that can have a gate, each with the backbone's maps that it reads.

    Each cell of such a scale is a linear function of the same cell of those maps, and no other scale reads them.
    """
    graph = model.network.graph
    hosted = {scale: needed_nodes(graph, model.scales, [scale]) for scale in yolo_nodes(graph) if model.scales}
    maps = {
        scale: tuple(sorted({source for node in nodes for source in sources(graph, node)}.intersection(model.scales)))
        for scale, nodes in hosted.items()
    }
    readers = Counter(node for each in maps.values() for node in each)
    return {
        scale: maps[scale]
        for scale, nodes in hosted.items()
        if all(_is_linear_in_a_cell(graph.nodes[node]) for node in nodes)
        and all(readers[node] == 1 for node in maps[scale])
    }
