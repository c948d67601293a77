"""Seeded backbones and frames, for tests and known-answer checks. They detect nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .backbone import COLOURS, IMAGE, Backbone, Frame, Wired, chained
from .codes import KNEE_ENTRY, MAX_CODE, PIXEL_CODE, STEPS, Codes
from .fixed import add_sums, group_sums, run_layer
from .layers import CLASSIC, AddLayer, BMLayer, Layer, PoolLayer

_MEAN_CODES_BELOW_MAX = 11  # of a weight
_LEAST_SPREAD = 4  # of a filter's sums, in accumulator units, so that a constant one has a logarithm
_BIAS_SPREAD = 0.5  # as a share of the sums' spread
_HEADROOM_CODES = (2, 10)  # from a sum of one spread up to the last code: some filters saturate often
_KNEE_SPREAD = 6  # in codes: how far an activation may bend from a sum of one spread
_ADD_WEIGHT_SPREAD = 8  # in codes, below the last

Sums = Callable[[Codes, BMLayer], NDArray[np.int32]]


@dataclass(frozen=True)
class LayerShape:
    filters: int
    group: int = 4
    size: int = 3
    stride: int = 1
    pool: int = 0  # the stride of a 2x2 pool after it
    activation: str = "leaky"


SMALL = (LayerShape(16, group=1, pool=2), LayerShape(24, pool=2), LayerShape(20, group=8, pool=1), LayerShape(8))


def seeded_frame(height: int, width: int, seed: int = 0) -> Frame:
    return np.random.default_rng(seed).integers(0, 256, (height, width, COLOURS), dtype=np.uint8)


def _shifts(spread: NDArray, rng: np.random.Generator) -> NDArray[np.int32]:
    return (STEPS * np.log2(spread) - MAX_CODE + rng.integers(*_HEADROOM_CODES, len(spread))).astype(np.int32)


def _seeded_convolution(
    layer: BMLayer, codes: Codes, rng: np.random.Generator, sums_of: Sums
) -> tuple[BMLayer, NDArray]:
    """The layer, and its biased sums."""
    window = layer.weights.shape[1:]
    magnitudes = np.clip(MAX_CODE - rng.exponential(_MEAN_CODES_BELOW_MAX, (2, *window)), 0, None).round()
    signed = (
        [magnitudes[0], -magnitudes[1]] if layer.group == CLASSIC else [magnitudes[0] * rng.choice([-1, 1], window)]
    )
    layer = replace(layer, weights=np.array(signed, np.int8))
    sums = sums_of(codes, layer)
    spread = sums.std(axis=(0, 1)) + _LEAST_SPREAD
    bias = spread * rng.normal(0, _BIAS_SPREAD, layer.filters) - sums.mean(axis=(0, 1))
    layer = replace(layer, bias=bias.astype(np.int32), shift=_shifts(spread, rng))
    if layer.knee is not None:
        knee = STEPS * np.log2(spread) - KNEE_ENTRY + rng.integers(-_KNEE_SPREAD, _KNEE_SPREAD, layer.filters)
        layer = replace(layer, knee=knee.astype(np.int32))
    return layer, sums + layer.bias


def _seeded_add(layer: AddLayer, codes: Codes, rng: np.random.Generator) -> tuple[AddLayer, NDArray]:
    layer = replace(layer, weights=MAX_CODE - rng.integers(0, _ADD_WEIGHT_SPREAD, layer.weights.shape, np.int8))
    sums = add_sums(codes, layer)
    size = np.sqrt(np.square(sums, dtype=float).mean(axis=(0, 1))) + _LEAST_SPREAD
    return replace(layer, shift=_shifts(size, rng)), sums


def with_seeded_weights(template: Backbone, seed: int = 0, sums_of: Sums = group_sums, side: int = 32) -> Backbone:
    """The same graph with random weights, and biases and shifts set so that the maps use the whole range of codes.

    They are set on a frame of this ``side``. A layer whose map of it is one cell shows no spread, and will saturate.
    For a large graph, give the compiled ``group_sums`` as ``sums_of``.
    """
    rng = np.random.default_rng(seed)
    maps = {IMAGE: PIXEL_CODE[seeded_frame(side, side, seed)]}
    nodes = {}
    for node, wired in template.nodes.items():
        layer, codes = wired.layer, wired.gather(maps)
        if isinstance(layer, BMLayer):
            layer, sums = _seeded_convolution(layer, codes, rng, sums_of)
            maps[node] = layer.codes(sums)
        elif isinstance(layer, AddLayer):
            layer, sums = _seeded_add(layer, codes, rng)
            maps[node] = layer.codes(sums)
        else:
            maps[node] = run_layer(codes, layer)
        nodes[node] = Wired(layer, wired.sources)
    return replace(template, nodes=nodes)


def seeded_backbone(shapes: Sequence[LayerShape] = SMALL, seed: int = 0) -> Backbone:
    """A chain with seeded weights. Its outputs are the last map and the middle convolution's."""
    layers: list[Layer] = []
    channels, convolutions = COLOURS, []
    for shape in shapes:
        convolutions.append(len(layers))
        layers.append(BMLayer.blank(shape.filters, shape.size, channels, shape.group, shape.stride, shape.activation))
        if shape.pool:
            layers.append(PoolLayer(2, shape.pool))
        channels = shape.filters
    outputs = {convolutions[(len(shapes) - 1) // 2], len(layers) - 1}
    return with_seeded_weights(Backbone(chained(layers), tuple(sorted(outputs))), seed)
