"""Seeded random graphs, with every kind of layer and sources that start and stop at any channel."""

from dataclasses import replace
from typing import Any

import numpy as np

from hw.config import WORD_CHANNELS, EngineConfig
from ref_model.activations import ACTIVATIONS
from ref_model.backbone import FRAME, IMAGE, Backbone, Source, Wired
from ref_model.codes import ACCUMULATOR_BITS, MAX_CODE, SHIFT_RANGE
from ref_model.layers import CLASSIC, POOLS, AddLayer, BMLayer, Layer, PoolLayer, Shape, UpsampleLayer

_MOST_NODES = 9
_SIDES = (1024, 32)  # maps are joined only if they match on a large frame and on the least
_GROUPS = (1, 1, 2, 2, 3, 4, 4, 4, 5, 8, 16, 23, 1000, CLASSIC)


class _Drawing:
    def __init__(self, rng: np.random.Generator, config: EngineConfig) -> None:
        self._rng, self._config = rng, config
        self.nodes: dict[int, Wired] = {}
        self._shapes: dict[int, Shape] = {IMAGE: (*_SIDES, FRAME.channels)}

    def pick(self, *options: Any) -> Any:
        return options[self._rng.integers(len(options))]

    def add(self, layer: Layer, *sources: Source) -> None:
        node, wired = len(self.nodes), Wired(layer, sources)
        self.nodes[node], self._shapes[node] = wired, layer.shape(wired.input_shape(self._shapes))

    def _convolution(self, filters: int, size: int, channels: int, group: int, stride: int) -> BMLayer:
        group = 1 if self._config.exact else group
        return BMLayer.blank(filters, size, channels, group, stride, self.pick(*ACTIVATIONS))

    def first(self) -> None:
        """Often the slim, pooled layer for which the array takes two pixels at a time."""
        if self._rng.random() < 0.25:
            filters = int(self._rng.integers(self._config.filters // 2)) + 1
            self.add(self._convolution(filters, 3, FRAME.channels, 1, 1), FRAME)
            self.add(PoolLayer(2, 2), Source(0, 0, filters))
            return
        size, stride = self.pick((1, 1), (1, 2), (3, 1), (3, 2), (3, 2), (6, 2))
        filters, group = self.pick(1, 2, 3, 4, 8, 17), self.pick(1, 1, 1, 2, 3, CLASSIC)
        self.add(self._convolution(filters, size, FRAME.channels, group, stride), FRAME)

    def _source(self, node: int) -> Source:
        """All of its channels, or whole planes of them, or any run."""
        channels = self._shapes[node][2]
        step = self.pick(channels, channels, WORD_CHANNELS, 1)
        start, stop = sorted(self._rng.choice([*range(0, channels, step), channels], 2, replace=False).tolist())
        return Source(node, start, stop)

    def _sources(self) -> list[Source]:
        last = len(self.nodes) - 1
        first = self.pick(last, last, last, int(self._rng.integers(last + 1)))
        peers = [node for node in self.nodes if self._shapes[node][:2] == self._shapes[first][:2]]
        others = [self.pick(*peers) for _ in range(self.pick(0, 0, 1, 2))]
        return [self._source(node) for node in self._rng.permutation([first, *others]).tolist()]

    def another(self) -> None:
        sources = self._sources()
        channels = sum(source.channels for source in sources)
        match self.pick("convolution", "convolution", "convolution", "convolution", "pool", "pool", "add", "upsample"):
            case "convolution":
                filters = self.pick(16, 32, *self._rng.integers(1, 41, 3).tolist())
                size, stride = self.pick(1, 3, 3), self.pick(1, 2)
                self.add(self._convolution(filters, size, channels, self.pick(*_GROUPS), stride), *sources)
            case "pool":
                self.add(PoolLayer(*self.pick((2, 2), (2, 2), (2, 1), (3, 1), self.pick(*POOLS))), *sources)
            case "add":
                odd_one = [sources[0]._replace(stop=sources[0].start + 1)] * (channels % 2)
                self.add(AddLayer.blank((channels + 1) // 2), *sources, *odd_one)
            case "upsample" if self._shapes[sources[0].node][0] < _SIDES[0]:
                self.add(UpsampleLayer(), *sources)


def random_graph(rng: np.random.Generator, config: EngineConfig) -> Backbone:
    """Of blank layers that suit the engine's units."""
    drawing, count = _Drawing(rng, config), rng.integers(1, _MOST_NODES + 1)
    drawing.first()
    while len(drawing.nodes) < count:
        drawing.another()
    last = len(drawing.nodes) - 1
    return Backbone(drawing.nodes, tuple(sorted({last, drawing.pick(last, int(rng.integers(last + 1)))})))


def with_extremes(backbone: Backbone, rng: np.random.Generator) -> Backbone:
    """Every weight at its largest, and some filters with the largest bias that fits and any shift and knee."""
    nodes = dict(backbone.nodes)
    for node, layer in backbone.numbered():
        layer = replace(layer, weights=np.sign(layer.weights) * np.int8(MAX_CODE))
        most = 2 ** (ACCUMULATOR_BITS - 1) - 1 - replace(layer, bias=layer.bias * 0).sum_bound()
        bias = rng.choice([-1, 1], layer.filters) * (most >> rng.integers(0, 20, layer.filters) * rng.integers(2))
        shift, knee = rng.integers(SHIFT_RANGE.start, SHIFT_RANGE.stop, (2, layer.filters))
        chosen = rng.random(layer.filters) < 0.4
        bias, shift, knee = np.where(chosen, [bias, shift, knee], [layer.bias, layer.shift, layer.knees]).astype("i4")
        layer = replace(layer, bias=bias, shift=shift, knee=None if layer.knee is None else knee)
        nodes[node] = replace(nodes[node], layer=layer)
    return replace(backbone, nodes=nodes)


def describe(backbone: Backbone) -> str:
    """One line, for the report of a failure."""

    def name(layer: Layer) -> str:
        if isinstance(layer, BMLayer):
            return f"{layer.filters} of {layer.size}x{layer.size}/{layer.stride}, G {layer.group}, {layer.activation}"
        return "add" if isinstance(layer, AddLayer) else str(layer)

    nodes = (f"{node}: {name(each.layer)} on {[*map(tuple, each.sources)]}" for node, each in backbone.nodes.items())
    return f"[{'; '.join(nodes)}] to {backbone.outputs}"
