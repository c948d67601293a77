"""What training needs to know of the engine's graph: who reads a map, and where a filter's channel goes."""

from collections.abc import Collection
from dataclasses import replace

from ref_model.activations import SCALE_FREE
from ref_model.backbone import IMAGE, Source
from ref_model.graph import Graph
from ref_model.layers import AddLayer, BMLayer, PoolLayer, UpsampleLayer
from ref_model.model import Model
from ref_model.shapes import needed_nodes

from ..convert import Cut, find_cut


def cut_of(model: Model) -> Cut:
    """A BM model's own, without its gates."""
    assert model.backbone
    backbone = model.backbone.without_gates()
    return Cut(backbone.nodes, backbone.outputs, "the starting model is cut there")


def cut_at(graph: Graph, outputs: Collection[int]) -> Cut:
    """The engine gets all that these maps need."""
    widest, needed = find_cut(graph, "neck"), needed_nodes(graph, (), outputs)
    nodes = {node: wired for node, wired in widest.nodes.items() if node in needed}
    return replace(widest, nodes=nodes, outputs=tuple(sorted(outputs)), reason="the run began with that cut")


def readers(cut: Cut, node: int) -> list[int]:
    return [reader for reader, wired in cut.nodes.items() if any(source.node == node for source in wired.sources)]


def carriers(cut: Cut, node: int) -> list[int]:
    """The node, and the pools and upsamplings that pass on any of its channels."""
    found = [node]
    for later, wired in cut.nodes.items():
        if isinstance(wired.layer, PoolLayer | UpsampleLayer) and any(each.node in found for each in wired.sources):
            found.append(later)
    return found


def feeds_an_add(cut: Cut, node: int) -> bool:
    later = (reader for carrier in carriers(cut, node) for reader in readers(cut, carrier))
    return any(isinstance(cut.nodes[reader].layer, AddLayer) for reader in later)


def fused_pools(cut: Cut) -> dict[int, int]:
    """By convolution, the 2x2 pool of stride 2 that can come before its activation, as nothing else reads its map."""
    pools = {}
    for node, wired in cut.nodes.items():
        layer, after = wired.layer, readers(cut, node)
        if isinstance(layer, BMLayer) and layer.activation in SCALE_FREE and node not in cut.outputs:
            pool = cut.nodes[after[0]] if len(after) == 1 else None
            if pool and pool.layer == PoolLayer(2, 2) and pool.sources == (Source(node, 0, layer.filters),):
                pools[node] = after[0]
    return pools


def reads_negatives(cut: Cut, node: int) -> bool:
    """Whether the node's input can be below zero."""
    signed = {IMAGE: False}
    for each, wired in cut.nodes.items():
        reads = any(signed[source.node] for source in wired.sources)
        if each == node:
            break
        match layer := wired.layer:
            case BMLayer():
                signed[each] = layer.activation != "relu"
            case AddLayer():
                signed[each] = reads or bool(layer.weights.min() < 0)
            case _:
                signed[each] = reads
    return reads
