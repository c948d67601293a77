"""Winograd's minimal filtering, which gives a wide 3x3 convolution with up to four times fewer multiplications.

A map is cut into tiles of m x m outputs. Each tile's inputs and each kernel are turned into (m + 2) x (m + 2) points,
at each of which the convolution is one matrix product over the channels.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..graph import Conv, Floats, Graph
from ..shapes import node_shapes, weight_shapes
from ..support.integers import ceil_div

KERNEL = 3
_NODES = (0, 1, -1, 2, -0.5)  # of the interpolation, beside infinity. More would lose float32's precision
# In multiply-adds: reading one weight from memory, and the passes over one value at a point.
_WEIGHT_COST, _VALUE_COST = 6, 40
_LEAST_SAVING = 0.25
_MOST_WEIGHTS = 2**25  # once they are turned into points, which takes memory and time at start-up


def _evaluation(points: int, terms: int) -> NDArray[np.float64]:
    """(points, terms): a polynomial's values at the nodes, and its leading coefficient."""
    return np.vstack([np.vander(_NODES[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


@dataclass(frozen=True)
class Tiling:
    side: int  # of a tile's outputs
    height: int  # of the map
    width: int
    channels: int
    filters: int

    @property
    def points(self) -> int:
        return self.side + KERNEL - 1

    @property
    def tiles(self) -> tuple[int, int]:
        return ceil_div(self.height, self.side), ceil_div(self.width, self.side)

    def of_inputs(self, length: int) -> NDArray[np.float64]:
        """(points, tiles, length): from a row or column of the map, with its padding left out."""
        tiles, transform = ceil_div(length, self.side), np.linalg.inv(_evaluation(self.points, self.points)).T
        matrix = np.zeros((self.points, tiles, tiles * self.side + KERNEL - 1))
        for tile in range(tiles):
            matrix[:, tile, tile * self.side :][:, : self.points] = transform
        return matrix[..., 1 : length + 1]

    def of_kernels(self, weights: Floats) -> Floats:
        """From (filters, channels, 3, 3) to (points x points, channels, filters)."""
        one_way = _evaluation(self.points, KERNEL).astype(np.float32)
        taps = weights.transpose(2, 3, 1, 0).reshape(KERNEL**2, -1)
        return (np.kron(one_way, one_way) @ taps).reshape(-1, self.channels, self.filters)

    def to_outputs(self) -> NDArray[np.float64]:
        """(side, points)."""
        return _evaluation(self.points, self.side).T

    @property
    def weights(self) -> int:
        return self.points**2 * self.channels * self.filters

    @property
    def plain_cost(self) -> int:
        return KERNEL**2 * self.height * self.width * self.channels * self.filters

    @property
    def cost(self) -> int:
        """In multiply-adds of a plain convolution that would take as long."""
        tiles = math.prod(self.tiles)
        passes = _VALUE_COST * (self.channels + self.filters) + (self.height + self.width) * self.channels
        return (tiles + _WEIGHT_COST) * self.weights + tiles * self.points**2 * passes


def tilings(graph: Graph, nodes: Collection[int]) -> dict[int, Tiling]:
    """For those of ``nodes`` that gain enough, at the graph's own size."""
    shapes, kernels, found, room = node_shapes(graph), weight_shapes(graph), {}, _MOST_WEIGHTS
    for index in nodes:
        if isinstance(node := graph.nodes[index], Conv) and (node.size, node.stride) == (KERNEL, 1):
            (height, width, filters), channels = shapes[index], kernels[index][1]
            choices = (Tiling(side, height, width, channels, filters) for side in range(2, len(_NODES)))
            best = min(choices, key=lambda tiling: tiling.cost)
            if best.cost < (1 - _LEAST_SAVING) * best.plain_cost and best.weights <= room:
                found[index], room = best, room - best.weights
    return found
