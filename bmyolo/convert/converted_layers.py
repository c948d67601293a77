"""Fixed-point layers, and their maps on many frames."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import COLOURS
from ref_model.codes import PIXEL_SCALE
from ref_model.fast.kernel import run_layer
from ref_model.fast.threads import in_threads
from ref_model.fixed import node_maps
from ref_model.graph import Floats
from ref_model.layers import BMLayer
from ref_model.model import MapScale
from ref_model.support.integers import ceil_div


def reorder_filters(layer: BMLayer, order: NDArray) -> BMLayer:
    weights = np.ascontiguousarray(layer.weights[:, order])
    return replace(layer, weights=weights, bias=layer.bias[order], shift=layer.shift[order])


def run_maps(layer: BMLayer, maps: NDArray) -> NDArray[np.int8]:
    """The layer's last map for each frame or map of codes."""
    step = layer.stride * max(layer.pool, 1)
    out = np.empty((len(maps), ceil_div(maps.shape[1], step), ceil_div(maps.shape[2], step), layer.filters), np.int8)
    in_threads(lambda frame: np.copyto(out[frame], node_maps([layer], maps[frame], run_layer)[-1]), range(len(maps)))
    return out


class ConvertedLayers:
    """The fixed-point layers made so far, and their last maps on some frames."""

    def __init__(self, frames: NDArray[np.uint8]) -> None:
        self.layers: list[BMLayer] = []
        self.scales: list[MapScale] = []
        self._maps: NDArray = frames
        self._stale = False  # whether _maps is still the last layer's input
        # For each channel of the last map: the float network's channel, and what a ``value`` of 1 stands for.
        self.order, self.scale = np.arange(COLOURS), np.full(COLOURS, 1 / (255 * PIXEL_SCALE), np.float32)

    def maps(self) -> NDArray:
        if self._stale:
            self._maps, self._stale = run_maps(self.layers[-1], self._maps), False
        return self._maps

    def add(self, layer: BMLayer, order: NDArray[np.intp], scale: Floats) -> None:
        self.maps()
        places = np.argsort(order).astype(np.int32)
        self.layers.append(layer)
        self.scales.append(MapScale(places, scale[places]))
        self.order, self.scale, self._stale = order, scale, True
