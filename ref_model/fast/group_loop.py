"""The loop of the BM sums, shared by the engine's twin on codes and by conversion and training on floats.

A vector has 32 bits for each of ``LANES`` filters, and those hold a term in each of the format's *slots*. A *bundle* is
the steps, of one vector each, after which the slots' groups end. Short groups lie side by side, one in each slot, for
which the channels are interleaved. Any other group takes all the slots of its bundle.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..support.integers import ceil_div
from . import simd
from .formats import Extremes, Format
from .padding import NO_TERM, PaddedMaps, pieces
from .simd import LANES
from .staging import Code, Memory, Value, Variable, generated

SHORT_GROUPS = (1, 2, 4, 8, 16)  # each has a loop of its own, unrolled
LONG = 0  # in place of a short group's length
_BLOCK_PIXELS = 128  # whose windows stay in the cache while every block of filters reads them


def _no_terms(numbers: Format, code: Code) -> Extremes:
    high, low = (code.full(LANES * numbers.slots, each, numbers.dtype) for each in numbers.no_terms)
    return high, low


def _add_short_groups(
    numbers: Format, group: int, code: Code, partials: list[Variable], inputs: list[Memory], weights: Memory
) -> None:
    width = LANES * numbers.slots
    vectors = [(weights + step * width).load(width) for step in range(group)]
    for partial, own in zip(partials, inputs, strict=True):
        extremes = _no_terms(numbers, code)
        for step, vector in enumerate(vectors):
            term = numbers.term((own + step * numbers.slots).broadcast(LANES), vector)
            extremes = numbers.extremes(extremes, (term, term))
        partial.value = (
            numbers.add_group(partial.value, extremes) if group > 1 else numbers.add_term(partial.value, term)
        )


def _add_long_group(
    numbers: Format, code: Code, partials: list[Variable], windows: list[Memory], offsets: Memory, weights: Memory
) -> None:
    """Every slot adds the whole group."""
    width = LANES * numbers.slots
    found = [[Variable(each) for each in _no_terms(numbers, code)] for _ in windows]
    for step in code.range(0, offsets.shape[1]):
        offset, vector = offsets[step], (weights + step * width).load(width)
        for (high, low), window in zip(found, windows, strict=True):
            term = numbers.term((window + offset).broadcast(LANES), vector)
            high.value, low.value = numbers.extremes((high.value, low.value), (term, term))
    for (high, low), partial in zip(found, partials, strict=True):
        extremes = high.value, low.value
        for distance in range(1, numbers.slots // 2 + 1):
            extremes = numbers.extremes(extremes, (extremes[0].swapped(distance), extremes[1].swapped(distance)))
        partial.value = numbers.add_group(partial.value, extremes)


def _window_totals(
    numbers: Format, group: int, code: Code, windows: list[Memory], offsets: Memory, weights: Memory
) -> list[Value]:
    zeros = code.full(LANES, 0, np.int32).view(numbers.partial_dtype)
    totals, steps = [Variable(numbers.widened(zeros)) for _ in windows], group or offsets.shape[1]
    for run in code.tiles(offsets.shape[0], numbers.run):
        partials = [Variable(zeros) for _ in windows]
        for bundle in code.range(*run):
            own_weights = weights + bundle * steps * (LANES * numbers.slots)
            if group == LONG:
                _add_long_group(numbers, code, partials, windows, offsets + bundle * steps, own_weights)
            else:
                offset = offsets[bundle]
                _add_short_groups(numbers, group, code, partials, [each + offset for each in windows], own_weights)
        for total, partial in zip(totals, partials, strict=True):
            total.value += numbers.widened(partial.value)
    return [total.value.astype(np.float32) * (1 / numbers.slots if group == LONG else 1) for total in totals]


@generated
def _sums(
    numbers: Format,
    group: int,
    code: Code,
    source: Memory,
    corners: Memory,
    offsets: Memory,  # (bundles, steps), or only each bundle's first step where groups are short
    weights: Memory,  # (blocks of filters, steps of all bundles, LANES, slots)
    scale: Memory,
    bias: Memory,
    out: Memory,  # (pixels, filters)
) -> None:
    """``sums * scale + bias`` of the windows at ``corners``. The last three are floats, for whole blocks of filters."""
    together = 8 if group == 1 else simd.REGISTERS // 4  # pixels, which share each load of weights
    for top, bottom in code.tiles(corners.shape[0], _BLOCK_PIXELS):
        for block in code.range(0, weights.shape[0]):
            own_weights, first = weights + block * weights.shape[1] * (LANES * numbers.slots), block * LANES
            for pixel in code.range(top, bottom, together):
                pixels = [(pixel + number).min(bottom - 1) for number in range(together)]
                windows = [source + corners[each] for each in pixels]
                totals = _window_totals(numbers, group, code, windows, offsets, own_weights)
                factor, offset = (scale + first).load(LANES), (bias + first).load(LANES)
                for each, total in zip(pixels, totals, strict=True):
                    (out + each * out.shape[1] + first).store(total * factor + offset)


@generated
def _interleave(slots: int, group: int, code: Code, source: Memory) -> None:
    order = np.arange(simd.OVERHANG).reshape(-1, slots, group).swapaxes(1, 2).ravel()
    for start in code.range(0, source.shape[0], len(order)):
        (source + start).store((source + start).load(len(order)).shuffle(order))


class GroupLoop:
    """The loop for one format and one shape of layer. ``group`` is a group's length."""

    def __init__(self, numbers: Format, branches: int, size: int, channels: int, group: int) -> None:
        self.numbers, self._size = numbers, size
        self._group = group if group in SHORT_GROUPS and channels % group == 0 else LONG
        window, slots = size * size * channels, numbers.slots
        if self._group > 1:
            self.channels = channels + -channels % (slots * group)  # with the zeros that fill the last bundle
            by_tap = np.arange(window).reshape(-1, channels)
            terms = np.pad(by_tap, ((0, 0), (0, self.channels - channels)), constant_values=NO_TERM)
            starts = np.arange(0, terms.size, slots * group)[:, None]
            terms = np.ascontiguousarray(terms.reshape(-1, slots, group).swapaxes(1, 2))
        else:
            self.channels = channels
            terms = pieces(window, size * channels, window if group == 1 else group, slots)
            starts = terms[0, :, :1] if group == 1 else terms[..., 0]
        self.sums = _sums(numbers, self._group)
        self.starts = np.tile(starts, (branches, 1))  # in a window of the loop's channels, for the offsets
        # (steps, slots): where each weight is among a filter's, in all its branches
        self.terms = np.concatenate(
            [np.where(terms == NO_TERM, NO_TERM, terms + branch * window) for branch in range(branches)]
        ).reshape(-1, slots)

    def blank_weights(self, filters: int) -> NDArray:
        """(blocks of filters, steps, LANES, slots), to be filled as ``terms`` says."""
        return simd.aligned_empty(
            (ceil_div(filters, LANES), len(self.terms), LANES, self.numbers.slots), self.numbers.dtype
        )

    def padded(self, shape: tuple[int, ...], dtype: DTypeLike) -> PaddedMaps:
        """Zeros for maps of this shape, which has the loop's ``channels``."""
        return PaddedMaps(shape, self._size, dtype, 0 if self._group > 1 else self.numbers.slots)

    def interleave(self, source: NDArray) -> None:
        """Put flat padded maps, in the loop's format, into the order that it reads."""
        if self._group > 1:
            _interleave(self.numbers.slots, self._group)(source)


group_loop = lru_cache(2**10)(GroupLoop)
