"""The float network that classical training starts from, made to fit the user's classes, width and boxes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bmyolo.datasets.labels import Photo
from ref_model.architectures import FILTER_MULTIPLE
from ref_model.formats.names import name_key
from ref_model.graph import Conv, ConvParameters, Graph, Network, Node, Yolo
from ref_model.model import Model
from ref_model.shapes import BOX_FIELDS, check_graph, weight_shapes

from ..loss.anchors import anchored_scales, fit_anchors

_OBJECT_PRIOR = 0.005  # a new network starts by seeing almost nothing
_LONE_CLASS_ODDS = 0.01  # against the only class; with more, each starts equally likely


def _reshaped_graph(graph: Graph, classes: int, multiplier: float) -> Graph:
    yolos = anchored_scales(graph)

    def reshaped(index: int, node: Node) -> Node:
        if isinstance(node, Conv) and index + 1 in yolos:
            return replace(node, filters=len(yolos[index + 1].mask) * (BOX_FIELDS + classes))
        if isinstance(node, Conv) and multiplier != 1:
            return replace(node, filters=max(1, round(node.filters * multiplier / FILTER_MULTIPLE)) * FILTER_MULTIPLE)
        return replace(node, classes=classes) if isinstance(node, Yolo) else node

    graph = replace(graph, nodes=tuple(reshaped(index, node) for index, node in enumerate(graph.nodes)))
    check_graph(graph, lambda index: f"with {classes} classes and width {multiplier:g}, layer {index}")
    return graph


def _output_layer(
    shape: tuple[int, ...], old: ConvParameters | None, old_names: Sequence[str], names: Sequence[str]
) -> ConvParameters:
    """Boxes, objectness and the classes that keep their names keep their weights."""
    fields = BOX_FIELDS + len(names)
    anchors = shape[0] // fields
    weights, bias = np.zeros((anchors, fields, *shape[1:]), np.float32), np.zeros((anchors, fields), np.float32)
    bias[:, BOX_FIELDS - 1] = math.log(_OBJECT_PRIOR)
    bias[:, BOX_FIELDS:] = -math.log(max(len(names) - 1, _LONE_CLASS_ODDS))
    if old:
        known = {name_key(name): row for row, name in enumerate(old_names, BOX_FIELDS)}
        rows = {row: known[key] for row, key in enumerate(map(name_key, names), BOX_FIELDS) if key in known}
        rows |= {row: row for row in range(BOX_FIELDS)}
        old_weights = old.weights.reshape(anchors, -1, *old.weights.shape[1:])
        weights[:, [*rows]] = old_weights[:, [*rows.values()], : shape[1]]
        bias[:, [*rows]] = old.bias.reshape(anchors, -1)[:, [*rows.values()]]
    return ConvParameters(weights.reshape(shape), bias.ravel())


def reshape_model(model: Model, names: Sequence[str], multiplier: float) -> Model:
    """``model`` may have no parameters. If it has, ``multiplier`` is at most 1, and layers keep their first filters."""
    graph = _reshaped_graph(model.network.graph, len(names), multiplier)
    parameters = {}
    for index, shape in weight_shapes(graph).items():
        old = model.network.parameters.get(index)
        if index + 1 in anchored_scales(graph):
            parameters[index] = _output_layer(shape, old, model.names, names)
        elif old:
            parameters[index] = ConvParameters(old.weights[: shape[0], : shape[1]], old.bias[: shape[0]])
    return replace(model, network=Network(graph, parameters), names=tuple(names))


def with_fitted_anchors(model: Model, photos: Sequence[Photo], sizes: Sequence[tuple[int, int]] | None) -> Model:
    """``sizes`` are the photos' widths and heights, which only a letterbox needs."""
    graph = model.network.graph
    frame = np.array([graph.width, graph.height], np.float32)
    extents = [frame] * len(photos) if sizes is None else [np.array(size) * (frame / size).min() for size in sizes]
    sides = [(photo.boxes[:, 2:] - photo.boxes[:, :2]) * extent for photo, extent in zip(photos, extents, strict=True)]
    used = sorted({anchor for yolo in anchored_scales(graph).values() for anchor in yolo.mask})
    anchors = fit_anchors(np.concatenate(sides), len(used))
    nodes = (
        replace(node, anchors=anchors, mask=tuple(map(used.index, node.mask))) if isinstance(node, Yolo) else node
        for node in graph.nodes
    )
    return replace(model, network=replace(model.network, graph=replace(graph, nodes=tuple(nodes))))
