"""Many frames' maps at one point of a graph: those that the nodes from there on still read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE, Frame, Wired
from ref_model.fast.kernel import run_layer
from ref_model.fast.threads import in_threads
from ref_model.frame_coding import received
from ref_model.graph import Floats, Network
from ref_model.host.floating import FloatRunner, unit_range

from .cut import Wiring

Runner = Callable[[dict[int, NDArray]], Mapping[int, NDArray]]


def to_bfloat16(maps: Floats) -> NDArray[np.uint16]:
    return ((maps.view(np.uint32) + 2**15) >> 16).astype(np.uint16)


def from_bfloat16(bits: NDArray[np.uint16]) -> Floats:
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)


class MapCache(ABC):
    """``maps`` holds (frames, height, width, channels) for each node that is live before the node at ``position``."""

    def __init__(self, wiring: Wiring, frames: NDArray[np.uint8]) -> None:
        self._wiring, self._frames, self._order = wiring, frames, list(wiring.nodes)
        self.position = self.count = 0
        self.maps: dict[int, NDArray] = {}

    @abstractmethod
    def _image(self, frame: Frame) -> NDArray: ...

    @abstractmethod
    def _runner(self, nodes: Sequence[int], outputs: Sequence[int]) -> Runner:
        """From one frame's maps that ``nodes`` read, to at least ``outputs``."""

    @abstractmethod
    def _dtype(self, node: int) -> type: ...

    def advance(self, position: int, count: int) -> None:
        """Move on to ``position``, with at least the first ``count`` frames."""
        had, count = self.count, max(self.count, min(count, len(self._frames)))
        live, old, self.maps = self._wiring.live(position), self.maps, {}
        nodes, new = self._order[self.position : position], [node for node in live if node not in old]
        inputs = {node: old[node] for node in self._wiring.inputs(nodes) if had}
        for node in live:
            if node not in new and count == had:
                self.maps[node] = old.pop(node)
                continue
            self.maps[node] = np.empty((count, *self._wiring.shapes[node]), self._dtype(node))
            if node not in new:
                self.maps[node][:had] = old.pop(node)
        if had and new:
            run = self._runner(nodes, new)
            self._fill(range(had), new, lambda frame: run({node: maps[frame] for node, maps in inputs.items()}))
        if count > had:
            run = self._runner(self._order[:position], live) if position else dict
            self._fill(range(had, count), live, lambda frame: run({IMAGE: self._image(self._frames[frame])}))
        self.position, self.count = position, count

    def _fill(self, frames: range, nodes: Sequence[int], compute: Callable[[int], Mapping[int, NDArray]]) -> None:
        def fill(frame: int) -> None:
            found = compute(frame)
            for node in nodes:
                self.maps[node][frame] = found[node]

        in_threads(fill, frames)

    def fork(self, count: int) -> Self:
        """A cache that goes on by itself from here, with at most ``count`` of these frames to start with."""
        other = copy(self)
        other.count, other.maps = min(count, self.count), {node: maps[:count] for node, maps in self.maps.items()}
        return other


class FloatMaps(MapCache):
    """The float network's, as bfloat16."""

    def __init__(self, wiring: Wiring, frames: NDArray[np.uint8], network: Network) -> None:
        super().__init__(wiring, frames)
        self._network = network

    def _image(self, frame: Frame) -> NDArray:
        return to_bfloat16(unit_range(frame))

    def _dtype(self, node: int) -> type:
        return np.uint16

    def _runner(self, nodes: Sequence[int], outputs: Sequence[int]) -> Runner:
        runner = FloatRunner(self._network, self._wiring.inputs(nodes), outputs, threads=1, whole_maps=True)

        def run(maps: dict[int, NDArray]) -> dict[int, NDArray]:
            found = runner.run({node: from_bfloat16(bits) for node, bits in maps.items()})
            return {node: to_bfloat16(values) for node, values in found.items()}

        return run


class CodeMaps(MapCache):
    """The engine's. Each node's finished layer goes into ``nodes`` before the cache moves past it."""

    def __init__(self, wiring: Wiring, frames: NDArray[np.uint8], frame_coding: str) -> None:
        super().__init__(wiring, frames)
        self._frame_coding = frame_coding
        self.nodes: dict[int, Wired] = {}

    def _image(self, frame: Frame) -> NDArray:
        return received(frame, self._frame_coding)

    def _dtype(self, node: int) -> type:
        return np.uint8 if node == IMAGE else np.int8

    def _runner(self, nodes: Sequence[int], outputs: Sequence[int]) -> Runner:
        def run(maps: dict[int, NDArray]) -> dict[int, NDArray]:
            for node in nodes:
                maps[node] = run_layer(self.nodes[node].gather(maps), self.nodes[node].layer)
            return maps

        return run

    def fork(self, count: int) -> Self:
        other = super().fork(count)
        other.nodes = dict(self.nodes)
        return other
