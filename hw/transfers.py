"""The requests that carry a frame up and its maps down. The driver sends them, and the estimates count them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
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


@lru_cache(maxsize=256)  # every frame has the same ones
def _reads(address: int, words: int, skip: int = 0) -> tuple[Read, ...]:
    """The last may take up to three words too many."""
    words = CODES_PACKED * ceil_div(words, CODES_PACKED)
    starts = range(0, words, MAX_CODE_WORDS)
    return tuple(Read(address + start * (skip + 1), min(MAX_CODE_WORDS, words - start), skip) for start in starts)


def _cost(words: int) -> int:
    return CODES_PACKED * ceil_div(words, CODES_PACKED) + _REQUEST_WORDS * ceil_div(words, MAX_CODE_WORDS)


def plan_reads(region: MapRegion, cells: Sequence[int] | None = None) -> tuple[list[Read], bool]:
    """The reads for these cells of a map (or all), and whether they take the whole map, which may be quicker."""
    skip = region.words // region.planes - 1
    if cells is None or skip >> HEADER_BITS["skip"] or len(cells) * _cost(region.planes) >= _cost(region.words):
        return list(_reads(region.address, region.words)), True
    first = _reads(region.address, region.planes, skip)
    return [Read(address + cell, words, skip) for cell in cells for address, words, _ in first], False
