"""A frame's maps on their way down: which words to ask for, and their codes from the replies."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import Maps
from ref_model.codes import Codes
from ref_model.fast.jit import compiled
from ref_model.gates import Gate
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS
from ..instructions import CODE_BITS, byte_codes
from ..program import MapRegion
from ..protocol import CODES_PACKED, PACKED_BYTES, Command
from ..transfers import PACKED_WORD_BYTES, Read, plan_reads
from .channel import Channel, Request

_CODE_OF_BITS = byte_codes(np.arange(256, dtype=np.uint8) % 2**CODE_BITS)


@compiled()
def _unpack(packed: NDArray[np.uint8], places: NDArray[np.intp], table: Codes, words: Codes) -> None:
    """Row ``n`` of ``packed`` (words, 12) becomes row ``places[n]`` of ``words`` (words, 16)."""
    for index in range(len(places)):
        source, word = packed[index], words[places[index]]
        for group in range(WORD_CHANNELS // CODES_PACKED):
            first = 0
            for byte in range(PACKED_BYTES):
                bits = source[PACKED_BYTES * group + byte]
                word[CODES_PACKED * group + 1 + byte] = table[bits]
                first |= np.int64(bits) >> CODE_BITS << (8 - CODE_BITS) * byte
            word[CODES_PACKED * group] = table[np.uint8(first)]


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
        (height, width, channels), planes = self.region.shape, self.region.planes
        data = np.frombuffer(bytearray().join([each.reply or b"" for each in self.requests]), np.uint8)
        if self.cells is None:
            packed = data.reshape(-1, PACKED_WORD_BYTES)
            places = np.arange(planes)[:, None] + planes * np.arange(height * width)
        else:
            padded = CODES_PACKED * ceil_div(planes, CODES_PACKED)
            packed = data.reshape(-1, padded, PACKED_WORD_BYTES)[:, :planes].reshape(-1, PACKED_WORD_BYTES)
            places = planes * self.cells[:, None] + np.arange(planes)
        words = np.zeros((self.region.words, WORD_CHANNELS), np.int8)
        _unpack(np.ascontiguousarray(packed), places.ravel(), _CODE_OF_BITS, words)
        return words.reshape(height, width, -1)[..., :channels]


class Download:
    """Each gate's map comes first, and then only those cells of its other maps that can reach ``score``."""

    def __init__(self, regions: Mapping[int, MapRegion], gates: Iterable[Gate] = (), score: float = 0) -> None:
        self._regions, self._score = regions, score
        self._gates = deque(gates if score else ())  # those that have yet to be looked at
        self._fetches: dict[int, _Fetch] = {}
        self._gate_codes: Maps = {}
        self.waiting: deque[tuple[_Fetch, Read]] = deque()  # to be posted
        gated = {node for gate in self._gates for node in gate.maps}
        for node in dict.fromkeys([*(gate.node for gate in self._gates), *regions]):
            if node not in gated:
                self._plan(node)

    def _plan(self, node: int, cells: NDArray[np.intp] | None = None) -> None:
        reads, whole = plan_reads(self._regions[node], None if cells is None else cells.tolist())
        self._fetches[node] = fetch = _Fetch(self._regions[node], None if whole else cells, len(reads))
        self.waiting.extend([(fetch, read) for read in reads])

    def post_next(self, channel: Channel) -> int:
        """Returns the words asked for."""
        fetch, (address, words, skip) = self.waiting.popleft()
        fetch.requests.append(channel.post(Command.READ_CODES, address, words, skip=skip))
        return words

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
