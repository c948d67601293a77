"""Adding gates: small layers in which the engine estimates each cell's best score, so that the host skips most cells.

A scale's score logits are linear in its maps' values. One layer of G = 1 computes how far each is above a floor.
If they are more than one memory word holds, a second layer adds them up, and the sum is no less than the largest.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hw.config import WORD_CHANNELS
from ref_model.backbone import Backbone, Maps, Source, Wired
from ref_model.codes import MAX_CODE, SHIFT_RANGE, STEPS, TERM_SCALE, Codes, value
from ref_model.fast.kernel import run_backbone, run_layer
from ref_model.fast.threads import in_threads
from ref_model.gates import Gate
from ref_model.graph import Floats
from ref_model.host.boxes import score_channels
from ref_model.host.floating import FloatRunner
from ref_model.layers import BMLayer
from ref_model.model import MapScale, Model, cellwise_scales
from ref_model.shapes import node_shapes, yolo_nodes
from ref_model.support.integers import ceil_div

from .rounding import round_layer, with_bias
from .windows import damped

FLOOR = -4.0  # a logit: for a score under about 0.02, every cell is open
_SPAN = 16.0  # of logits above the floor, which the last code stands for
_FRAMES = 24  # whose cells set the rounding and the margin
_DAMPING = 1e-2
_HALF_A_CODE = 2 ** (0.5 / STEPS)  # by which a layer's output may be too low


def _score_logits(model: Model, scale: int, maps: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Their weights on the values of the maps' joined codes, (logits, channels), and their biases.

    The head is linear here, so one cell for each channel and a cell of zeros show all of it.
    """
    lengths = [len(model.scales[node].order) for node in maps]
    probes = np.split(np.eye(sum(lengths) + 1, sum(lengths), dtype=np.float32), np.cumsum(lengths)[:-1], axis=1)
    inputs = {
        node: probe[None, :, model.scales[node].order] * model.scales[node].scale
        for node, probe in zip(maps, probes, strict=True)
    }
    answers = FloatRunner(model.network, maps, (scale,), threads=1).run(inputs)[scale][0]
    logits = answers[:, score_channels(yolo_nodes(model.network.graph)[scale])]
    return (logits[:-1] - logits[-1]).T, logits[-1]


def _positive_part(weights: Floats, bias: Floats, codes: Codes) -> tuple[BMLayer, Floats]:
    """A layer for ``relu(weights @ value(codes) + bias)``, and what a ``value`` of 1 stands for in each filter."""
    values = value(codes).reshape(-1, weights.shape[1])
    mean = values.mean(axis=0)
    covariance = damped((values - mean).T @ (values - mean) / len(values), _DAMPING)
    layer, unit = round_layer(weights[None, :, None, None], bias, 1, activation="relu", covariance=covariance)
    # Rounding moves each filter's mean a little. The bias takes it back.
    rounded = value(layer.weights).reshape(weights.shape) * (unit * TERM_SCALE)[:, None]
    layer = with_bias(layer, (bias + (weights - rounded) @ mean) / unit)
    shift = np.ceil(STEPS * np.log2(_SPAN / unit) - MAX_CODE).clip(SHIFT_RANGE[0], SHIFT_RANGE[-1])
    return replace(layer, shift=shift.astype(np.int32)), (unit * 2 ** (shift / STEPS)).astype(np.float32)


def with_blank_gates(model: Model, template: Backbone) -> Model:
    """``model``'s graph over ``template``, with gates whose numbers have no meaning. It needs no weights."""
    graph = model.network.graph
    shapes = node_shapes(graph)
    channels = {node: shapes[node][2] for node in template.outputs}
    scales = {node: MapScale(np.arange(n, dtype=np.int32), np.ones(n, np.float32)) for node, n in channels.items()}
    model, nodes, gates = replace(model, scales=scales), dict(template.nodes), []
    for scale, maps in cellwise_scales(model).items():
        logits = len(range(shapes[scale][2])[score_channels(yolo_nodes(graph)[scale])])
        sources = tuple(Source(each, 0, channels[each]) for each in maps)
        for filters in (logits, 1) if logits > WORD_CHANNELS else (logits,):
            node, inputs = max(max(nodes) + 1, len(graph.nodes)), sum(source.channels for source in sources)
            nodes[node] = Wired(BMLayer.blank(filters, 1, inputs, 1, 1, "relu"), sources)
            sources = (Source(node, 0, filters),)
        gates.append(Gate(node, maps, *np.ones((2, filters), np.float32)))
    outputs = (*template.outputs, *(gate.node for gate in gates))
    return replace(model, backbone=replace(template, nodes=nodes, outputs=outputs, gates=tuple(gates)))


def _fitted(model: Model, scale: int, gate: Gate, nodes: dict[int, Wired], samples: Maps) -> Gate:
    """A blank gate with its scale and margin. Its layers in ``nodes`` get their weights."""
    reads = nodes[gate.node].sources[0].node
    first = gate.node if reads in gate.maps else reads
    weights, bias = _score_logits(model, scale, gate.maps)
    codes = nodes[first].gather(samples)
    best_logits, bias = (value(codes) @ weights.T + bias).max(axis=2), bias - FLOOR
    for node in range(first, gate.node + 1):
        layer, factor = _positive_part(weights, bias, codes)
        nodes[node], codes = replace(nodes[node], layer=layer), run_layer(codes, layer)
        factor *= _HALF_A_CODE
        weights, bias = factor[None], np.zeros(1, np.float32)  # a second layer adds up the first one's
    # A logit far above the floor is past any score that a user would ask for.
    shortfall = np.minimum(best_logits - FLOOR, _SPAN / 2) - (value(codes) * factor).max(axis=2)
    return replace(gate, scale=factor, offset=np.full_like(factor, FLOOR + max(shortfall.max(), 0)))


def with_gates(model: Model, frames: NDArray[np.uint8]) -> Model:
    """The model with a new gate for each scale that can have one, and no other. ``frames`` are typical ones.

    A gate's margin is the most by which it fell short of a cell's logit in any of the frames that it looked at.
    """
    assert model.backbone
    backbone = model.backbone.without_gates()
    if not (scales := cellwise_scales(model)):
        return replace(model, backbone=backbone)

    def outputs(frame: NDArray[np.uint8]) -> list[Codes]:
        maps = run_backbone(backbone, frame)
        return [maps[node] for node in backbone.outputs]

    found = in_threads(outputs, frames[:: ceil_div(len(frames), _FRAMES)])
    samples = dict(zip(backbone.outputs, map(np.concatenate, zip(*found, strict=True)), strict=True))
    blank = with_blank_gates(model, backbone).backbone
    assert blank
    nodes = dict(blank.nodes)
    gates = tuple(_fitted(model, scale, gate, nodes, samples) for scale, gate in zip(scales, blank.gates, strict=True))
    return replace(model, backbone=replace(blank, nodes=nodes, gates=gates))
