"""A forward and a backward pass through any part of a graph, with float weights."""

from collections.abc import Callable, Container, Mapping

import numpy as np

from ref_model.backbone import Wired
from ref_model.graph import Floats
from ref_model.layers import AddLayer, BMLayer, PoolLayer, UpsampleLayer

from ..kernels.activation import activate
from ..kernels.pooling import pool, unpool
from .float_layer import FloatLayer

# From a convolution's node, inputs and errors in its sums, to the errors in its inputs if they are wanted.
ConvolutionStep = Callable[[int, Floats, Floats, bool], Floats | None]


class GraphPass:
    """Maps are (frames, height, width, channels), and a 1 in a node's map stands for its entry in ``scales``.

    ``inputs`` has the maps that ``nodes`` read from outside. The ``rounded`` nodes' maps hold the values of codes.
    """

    def __init__(
        self,
        nodes: Mapping[int, Wired],
        layers: Mapping[int, FloatLayer],
        inputs: Mapping[int, Floats],
        scales: Mapping[int, Floats],
        rounded: Container[int] = (),
    ) -> None:
        self._nodes, self._scales, self.maps = nodes, scales, dict(inputs)
        self.inputs: dict[int, Floats] = {}  # of each node, joined
        self.sums: dict[int, Floats] = {}
        self._slopes: dict[int, Floats] = {}
        self._taps = {}
        for node, wired in nodes.items():
            layer, maps = wired.layer, np.ascontiguousarray(wired.gather(self.maps))
            self.inputs[node] = maps
            if isinstance(layer, PoolLayer):
                self.maps[node], self._taps[node] = pool(maps, layer.stride, layer.size)
            elif isinstance(layer, UpsampleLayer):
                self.maps[node] = maps.repeat(layer.factor, axis=1).repeat(layer.factor, axis=2)
            else:
                if isinstance(layer, AddLayer):
                    self.sums[node] = np.add(*np.split(maps * wired.gather(scales), 2, axis=3))
                else:
                    self.sums[node] = layers[node].map_sums(maps, node in rounded)
                scale = scales[node] if node in rounded else None
                self.maps[node], self._slopes[node] = activate(self.sums[node], layer.activation, scale)

    def _input_errors(self, node: int, errors: Floats, step: ConvolutionStep) -> Floats | None:
        wired, shape = self._nodes[node], self.inputs[node].shape
        match layer := wired.layer:
            case BMLayer():
                reads_inside = any(source.node in self._nodes for source in wired.sources)
                return step(node, self.inputs[node], np.multiply(errors, self._slopes[node], out=errors), reads_inside)
            case AddLayer():
                return np.tile(errors * self._slopes[node], 2) * wired.gather(self._scales)
            case PoolLayer():
                return unpool(errors, layer.stride, self._taps[node], shape, layer.size)
        return errors.reshape(shape[0], shape[1], layer.factor, shape[2], layer.factor, -1).sum(axis=(2, 4))

    def backward(
        self, errors: dict[int, Floats], step: ConvolutionStep, watch: Callable[[int, Floats], object] | None = None
    ) -> None:
        """Take ``errors`` in some maps back, using them up. ``watch`` is shown those in each node's inputs."""
        for node, wired in reversed(list(self._nodes.items())):
            if node not in errors or (found := self._input_errors(node, errors.pop(node), step)) is None:
                continue
            if watch:
                watch(node, found)
            scatter(found, wired, errors, self.maps)


def scatter(joined: Floats, wired: Wired, errors: dict[int, Floats], maps: Mapping[int, Floats]) -> None:
    """Add the errors in a node's joined input to those in its sources' ``maps``."""
    offset = 0
    for node, start, stop in wired.sources:
        part, offset = joined[..., offset : offset + stop - start], offset + stop - start
        if node not in errors and part.shape == maps[node].shape:
            errors[node] = np.ascontiguousarray(part)
        else:
            errors.setdefault(node, np.zeros_like(maps[node]))[..., start:stop] += part
