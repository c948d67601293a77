"""One order for each map of a graph, which serves all its readers.

A pool or an upsampling keeps its input's order, and the two halves of a residual add must have the same. So each
filter starts a *lane* that runs on through such nodes. Lanes can change places only if they go everywhere together:
through the same maps, and on the same side of every split. Such lanes make a *bundle*.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import COLOURS, FRAME, IMAGE, Source, Wired
from ref_model.graph import ConvParameters, Network
from ref_model.layers import AddLayer, BMLayer

from ..cut import Wiring
from ..guard.sensitivity import Sensitivity
from .channels import anneal_order, can_gain, pair_costs, shared_taps

Order = NDArray[np.intp]  # the old channel for each new place


def lanes(wiring: Wiring) -> dict[int, NDArray[np.intp]]:
    """For each node, a number for the lane of each channel."""
    found, count = {IMAGE: np.arange(COLOURS)}, COLOURS
    for node, wired in wiring.nodes.items():
        if isinstance(wired.layer, BMLayer):
            found[node], count = count + np.arange(wired.layer.filters), count + wired.layer.filters
            continue
        found[node] = wired.gather(found)
        while isinstance(wired.layer, AddLayer) and (np.not_equal(*np.split(found[node], 2))).any():
            halves, merged = np.stack(np.split(found[node], 2)), np.arange(count)
            np.minimum.at(merged, halves.max(axis=0), halves.min(axis=0))
            found = {each: merged[numbers] for each, numbers in found.items()}
        found[node] = found[node][: wiring.shapes[node][2]]
    return found


def _bundles(wiring: Wiring, found: Mapping[int, NDArray[np.intp]]) -> list[list[int]]:
    """Those that may be reordered. A lane that a map holds twice stays put, as do the frame's and the scales'."""
    runs = {Source(node, 0, len(numbers)) for node, numbers in found.items()}
    runs |= {source for wired in wiring.nodes.values() for source in wired.sources}
    pinned = {FRAME, *(source for view in wiring.scales.values() for source in view.sources)}
    routes, bundles = defaultdict(list), defaultdict(list)
    for run in sorted(runs | pinned):
        for lane in found[run.node][run.start : run.stop].tolist():
            routes[lane].append(run)
    for lane, route in sorted(routes.items()):
        if len(set(route)) == len(route) and pinned.isdisjoint(route):
            bundles[tuple(route)].append(lane)
    return list(bundles.values())


class GraphOrdering:
    def __init__(self, network: Network, wiring: Wiring, sensitivity: Sensitivity, effort: float, seed: int) -> None:
        """It uses up the samples of ``sensitivity``, which for a deep network are large."""
        self._network, self._wiring, self._effort, self._seed = network, wiring, effort, seed
        self._lanes = lanes(wiring)
        self._costs = {}  # the detection loss for each tap at which two of a convolution's input channels share a group
        for node in list(sensitivity.samples):
            importance, weights = sensitivity.filters[node], network.parameters[node].weights.transpose(0, 2, 3, 1)
            weighted = weights * np.sqrt(importance * len(importance))[:, None, None, None]
            self._costs[node] = pair_costs(sensitivity.samples.pop(node), weighted.reshape(-1, weights.shape[3]))

    def _taps(self, groups: Mapping[int, int]) -> dict[int, NDArray[np.float64]]:
        kernels = {node: self._network.parameters[node].weights.shape[1:] for node in groups}
        return {
            node: shared_taps(channels, channels * size * size, groups[node])
            for node, (channels, size, _) in kernels.items()
            if can_gain(groups[node], channels)
        }

    def orders(self, groups: Mapping[int, int]) -> dict[int, Order]:
        """For every node, given the G of each of the engine's convolutions."""
        taps, rng = self._taps(groups), np.random.default_rng(self._seed)
        read = {node: self._wiring.nodes[node].gather(self._lanes) for node in taps}
        moved = np.arange(max(numbers.max() for numbers in self._lanes.values()) + 1)
        for bundle in map(np.array, _bundles(self._wiring, self._lanes)):
            readers = []
            for node, numbers in read.items():
                # A reader has the whole bundle, once or several times, or none of it.
                places = np.flatnonzero(np.isin(numbers, bundle))
                for copy in places[np.argsort(numbers[places], kind="stable")].reshape(len(bundle), -1).T:
                    readers.append((self._costs[node][np.ix_(copy, copy)], taps[node][np.ix_(copy, copy)]))
            moved[bundle] = bundle[anneal_order(readers, len(bundle), self._effort, rng)]
        return {node: _places(numbers, moved) for node, numbers in self._lanes.items()}

    def losses(self, groups: Mapping[int, int]) -> dict[int, float]:
        """The detection loss that each convolution's groups should add, with the best orders for them all."""
        orders, losses = self.orders(groups), dict.fromkeys(groups, 0.0)
        for node, taps in self._taps(groups).items():
            order = input_order(self._wiring.nodes[node], orders)
            losses[node] = float((self._costs[node][np.ix_(order, order)] * taps).sum() / 2)
        return losses


def _places(numbers: NDArray[np.intp], moved: NDArray[np.intp]) -> Order:
    """Where in a map of these lanes each one's replacement is."""
    places = np.zeros_like(moved)
    places[numbers] = np.arange(len(numbers))
    return np.where(moved[numbers] == numbers, np.arange(len(numbers)), places[moved[numbers]])


def input_order(wired: Wired, orders: Mapping[int, Order]) -> Order:
    offsets = np.cumsum([0, *(source.channels for source in wired.sources)])
    parts = zip(wired.sources, offsets, strict=False)
    return np.concatenate([orders[node][start:stop] - start + offset for (node, start, stop), offset in parts])


def reordered(network: Network, nodes: Mapping[int, Wired], orders: Mapping[int, Order]) -> Network:
    """With the filters and inputs of the convolutions among ``nodes`` in these orders."""
    parameters = dict(network.parameters)
    for node in parameters.keys() & nodes.keys():
        weights, order = parameters[node].weights, orders[node]
        weights = weights[order][:, input_order(nodes[node], orders)]
        parameters[node] = ConvParameters(np.ascontiguousarray(weights), parameters[node].bias[order])
    return replace(network, parameters=parameters)
