"""A frame's maps on their way down: which words to ask for, and their codes from the replies."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import Maps
from ref_model.codes import Codes
from ref_model.gates import Gate

from ..instructions import byte_codes
from ..packets import unpack_codes
from ..program import MapRegion
from ..transfers import Read, plan_reads
from .channel import Request


@dataclass
class _Fetch:
    """One map, or some of its cells."""

    region: MapRegion
    cells: NDArray[np.intp] | None  # in reading order; None for all
    count: int  # of reads
    requests: list[Request] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return len(self.requests) == self.count and all(each.reply is not None for each in reversed(self.requests))

    def codes(self) -> Codes:
        """Cells that were not fetched are zeros."""
        region, words = self.region, unpack_codes(b"".join([each.reply or b"" for each in self.requests]))
        if self.cells is None:
            return region.unpack(words[: region.words].tobytes())
        codes, channels = np.zeros(region.shape, np.int8), region.shape[2]
        if len(self.cells):
            codes.reshape(-1, channels)[self.cells] = byte_codes(words.reshape(len(self.cells), -1)[:, :channels])
        return codes


class Download:
    """Each gate's map comes first, and then only those cells of its other maps that can reach ``score``."""

    def __init__(self, regions: Mapping[int, MapRegion], gates: Iterable[Gate] = (), score: float = 0) -> None:
        self._regions, self._score = regions, score
        self._gates = deque(gates if score else ())  # those that have yet to be looked at
        self._fetches: dict[int, _Fetch] = {}
        self._gate_codes: Maps = {}
        self.waiting: deque[tuple[list[Request], Read]] = deque()  # to be posted, each with the list for its request
        gated = {node for gate in self._gates for node in gate.maps}
        for node in dict.fromkeys([*(gate.node for gate in self._gates), *regions]):
            if node not in gated:
                self._plan(node)

    def _plan(self, node: int, cells: NDArray[np.intp] | None = None) -> None:
        reads, whole = plan_reads(self._regions[node], None if cells is None else cells.tolist())
        self._fetches[node] = fetch = _Fetch(self._regions[node], None if whole else cells, len(reads))
        self.waiting.extend(zip(repeat(fetch.requests), reads))

    def advance(self) -> bool:
        """Plan the reads behind each gate that has arrived. Returns whether every map has."""
        while self._gates and self._fetches[self._gates[0].node].complete:
            gate = self._gates.popleft()
            self._gate_codes[gate.node] = codes = self._fetches[gate.node].codes()
            cells = np.flatnonzero(gate.open_cells(codes, self._score))
            for node in gate.maps:
                self._plan(node, cells)
        return not self._gates and not self.waiting and all(each.complete for each in reversed(self._fetches.values()))

    def requests(self) -> list[Request]:
        return [request for fetch in self._fetches.values() for request in fetch.requests]

    def maps(self) -> Maps:
        known = self._gate_codes
        return {node: known[node] if node in known else self._fetches[node].codes() for node in self._regions}
