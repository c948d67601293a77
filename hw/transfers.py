"""The requests that carry a frame up and its maps down. The driver sends them, and the estimates count them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from boards.ddr3 import WORD_BYTES
from ref_model.frame_coding import GROUP_BYTES, PLAIN, RUN_BYTES
from ref_model.support.integers import ceil_div

from .program import MapRegion
from .protocol import CODES_PACKED, HEADER_BITS, MAX_CODE_WORDS, PACKED_BYTES, QUEUE_BYTES

WINDOW_BYTES = QUEUE_BYTES - 16  # of unanswered requests; the board keeps a few of its own free
ANSWER_EVERY = 4  # requests at least, of which the others may be quiet
PACKED_WORD_BYTES = WORD_BYTES // CODES_PACKED * PACKED_BYTES
_REQUEST_WORDS = 14  # what a request and its reply cost on Ethernet, in packed words


class Write(NamedTuple):
    start: int  # words into the frame
    words: int  # that it fills
    payload: slice  # of the coded frame


def frame_writes(frame_bytes: int, coding: str) -> Iterator[Write]:
    """One for each run of a frame of so many RGB bytes. The engine's frames are whole words in every coding."""
    words, run_words = frame_bytes // WORD_BYTES, RUN_BYTES // GROUP_BYTES[coding] * GROUP_BYTES[PLAIN] // WORD_BYTES
    for run, start in enumerate(range(0, words, run_words)):
        yield Write(start, min(run_words, words - start), slice(run * RUN_BYTES, (run + 1) * RUN_BYTES))


class Read(NamedTuple):
    address: int
    words: int  # a multiple of four
    skip: int


def _reads(address: int, words: int, skip: int = 0) -> Iterator[Read]:
    """The last may take up to three words too many."""
    for start in range(0, words, MAX_CODE_WORDS):
        count = min(MAX_CODE_WORDS, CODES_PACKED * ceil_div(words - start, CODES_PACKED))
        yield Read(address + start * (skip + 1), count, skip)


def _cost(reads: Iterable[Read]) -> int:
    return sum(read.words + _REQUEST_WORDS for read in reads)


def plan_reads(region: MapRegion, cells: Sequence[int] | None = None) -> tuple[list[Read], bool]:
    """The reads for these cells of a map (or all), and whether they take the whole map, which may be quicker."""
    whole, grid = list(_reads(region.address, region.words)), region.words // region.planes
    if cells is None or (grid - 1) >> HEADER_BITS["skip"]:
        return whole, True
    first = list(_reads(region.address, region.planes, grid - 1))
    if len(cells) * _cost(first) >= _cost(whole):
        return whole, True
    return [Read(address + cell, words, skip) for cell in cells for address, words, skip in first], False
