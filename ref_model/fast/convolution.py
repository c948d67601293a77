"""The group sums of a ``BMLayer``, on codes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..backbone import COLOURS
from ..codes import Codes
from ..fixed import frame_codes
from ..graph import Floats
from ..layers import BMLayer
from . import simd
from .formats import BYTES, EXACT_WORDS, Format
from .group_loop import SHORT_GROUPS, group_loop
from .jit import compiled
from .padding import NO_TERM, Indices, PaddedMaps, contiguous
from .simd import LANES, TABLE_LENGTH, VECTOR_BYTES
from .staging import Code, Memory, generated

_BATCH_SUMS, _LEAST_BATCH_PIXELS = 2**16, 256  # in one call: few enough to stay in the cache, but worth its weights
_LONGEST_WORD_GROUP = 1 if simd.QUICK_LOOK_UP else 8  # past it, twice the lanes make up for the bytes' look-ups

# Every code, at the place that its low bits give it.
CODES_BY_INDEX = np.roll(np.arange(-TABLE_LENGTH // 2, TABLE_LENGTH // 2, dtype=np.int8), TABLE_LENGTH // 2)
CODES_BY_INDEX[TABLE_LENGTH // 2] = 0


@generated
def _translate(numbers: Format, code: Code, codes: Memory, out: Memory) -> None:
    tables = numbers.of_codes(CODES_BY_INDEX).view(np.int8).reshape(TABLE_LENGTH, -1).T.tolist()
    order = np.arange(len(tables) * VECTOR_BYTES).reshape(len(tables), -1).T.ravel()
    for start in code.range(0, codes.shape[0], VECTOR_BYTES):
        parts = [simd.look_up(table, (codes + start).load(VECTOR_BYTES)) for table in tables]
        (out + start).store(parts[0].shuffle(order, parts[-1]))


@compiled()
def _pack(weights: Codes, terms: Indices, table: NDArray, out: NDArray) -> None:
    """``weights`` is (filters, branches x window), and ``out`` starts as zeros."""
    steps, slots = terms.shape
    for block in range(len(out)):
        own = weights[block * LANES : (block + 1) * LANES]
        for step in range(steps):
            for slot in range(slots):
                if terms[step, slot] != NO_TERM:
                    term = np.uint64(terms[step, slot])
                    for lane in range(len(own)):
                        out[block, step, lane, slot] = table[own[lane, term] & TABLE_LENGTH - 1]


def _format(layer: BMLayer) -> Format:
    group = layer.group_length
    half_empty = group in SHORT_GROUPS and layer.channels in (group, 2 * group)  # as the bytes' slots would be
    return EXACT_WORDS if group <= _LONGEST_WORD_GROUP or half_empty else BYTES


class Convolution:
    """A layer's weights, packed for the loop."""

    def __init__(self, layer: BMLayer) -> None:
        self._channels, self._stride = layer.channels, layer.stride
        self._loop = group_loop(_format(layer), len(layer.weights), layer.size, layer.channels, int(layer.group_length))
        self._weights = self._loop.blank_weights(layer.filters)
        self.width = len(self._weights) * LANES  # the filters, and zeros that fill the last vector
        self._ones = np.ones(self.width, np.float32)
        by_filter = contiguous(layer.weights.swapaxes(0, 1).reshape(layer.filters, -1), np.int8)
        self._weights.fill(0)
        _pack(by_filter, self._loop.terms, self._loop.numbers.of_codes(CODES_BY_INDEX), self._weights)

    def _source(self, inputs: NDArray) -> tuple[PaddedMaps, NDArray]:
        """How the map is laid out, and its numbers in the loop's format."""
        if inputs.shape[2] != self._channels:
            raise ValueError(f"the layer reads {self._channels} channels, not {inputs.shape[2]}")
        loop = self._loop
        padded = loop.padded((1, *inputs.shape[:2], loop.channels), np.int8)
        padded.inside[0, ..., : self._channels] = inputs
        source = padded.frames[0]
        if loop.numbers != BYTES:
            source = simd.aligned_empty(source.shape, loop.numbers.dtype)
        _translate(loop.numbers)(padded.frames[0], source)
        return padded, source

    def batches(self, inputs: NDArray, bias: Floats) -> Iterator[tuple[slice, Floats]]:
        """Runs of pixels, and their (pixels, width) biased sums, which a float holds exactly."""
        padded, source = self._source(inputs)
        self._loop.interleave(source)
        corners, offsets = padded.corners(self._stride).ravel(), padded.offsets(self._loop.starts)
        step = max(_BATCH_SUMS // self.width, _LEAST_BATCH_PIXELS)
        room = simd.aligned_empty((min(step, len(corners)), self.width), np.float32)
        for start in range(0, len(corners), step):
            own = corners[start : start + step]
            self._loop.sums(source, own, offsets, self._weights, self._ones, bias, room)
            yield slice(start, start + step), room[: len(own)]


@compiled()
def _look_up_rows(table: NDArray, rows: NDArray[np.uint8], starts: Indices, out: NDArray) -> None:
    for number, start in enumerate(starts):
        row, target = rows[number], out[start:]
        for at in range(len(row)):
            target[at] = table[row[at]]


class FrameConvolution(Convolution):
    """For a frame's pixels. Where a colour has two codes, each is a channel."""

    def __init__(self, layer: BMLayer) -> None:
        codes = np.stack(frame_codes(np.arange(256, dtype=np.uint8), layer), axis=1)
        self._parts = codes.shape[1]
        super().__init__(replace(layer, weights=layer.weights.repeat(self._parts, axis=4)))
        numbers = self._loop.numbers.of_codes(codes)
        self._by_grey = numbers.view(f"i{numbers[0].nbytes}").ravel()

    def _source(self, inputs: NDArray) -> tuple[PaddedMaps, NDArray]:
        if inputs.shape[2] != COLOURS or self._channels != COLOURS * self._parts:
            raise ValueError(f"a frame, and the layer that reads it, must have {COLOURS} channels")
        padded = self._loop.padded((1, *inputs.shape[:2], self._channels), self._loop.numbers.dtype)
        rows, source = contiguous(inputs, np.uint8).reshape(len(inputs), -1), padded.frames[0]
        _look_up_rows(self._by_grey, rows, padded.rows() // self._parts, source.view(self._by_grey.dtype))
        return padded, source
