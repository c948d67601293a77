"""The BM neuron's exact gradients, in which only the terms that won their groups take part.

The work is one pass over the window for each error that is not zero, so pools and ``sparsify`` make it cheap. Vectors
run along the window. A *set* is the vectors whose winners are found together: four that hold short groups, or all those
of any other group. Shapes are as in ``neuron``.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from ref_model.fast import simd
from ref_model.fast.formats import FLOATS, Extremes
from ref_model.fast.group_loop import LONG, SHORT_GROUPS
from ref_model.fast.jit import compiled
from ref_model.fast.padding import NO_TERM, Indices, PaddedMaps, pieces, widened
from ref_model.fast.simd import LANES, LONG_ROW
from ref_model.fast.staging import Code, Memory, Value, Variable, generated
from ref_model.graph import Floats

_SET = 4  # vectors. Transposed, they put the terms of a group of up to this many in one lane.
_FILTER_MULTIPLE = 16  # whole vectors, and whole bytes of a mask
# A set's weights and their gradient, for a tile of filters, stay in the first cache. In the second stay a block's
# inputs and errors, and a chunk of sets for all filters.
_TILE_FILTERS, _BLOCK_PIXELS, _CHUNK_WEIGHTS = 64, 128, 2**15


@compiled(fastmath=True)
def _add_moments(errors: Floats, size: Floats, power: Floats) -> None:
    for row in range(len(errors)):
        for index in range(len(size)):
            error = errors[row, index]
            size[index] += abs(error)
            power[index] += error * error


@compiled(fastmath=True)
def _thin(errors: Floats, steps: Floats, owed: Floats, sums: Floats) -> None:
    """An error under its column's step is kept, as a whole step, only when those dropped add up to one."""
    for row in range(len(errors)):
        for index in range(len(steps)):
            error, step = errors[row, index], steps[index]
            total = owed[index] + min(abs(error), step)
            kept = np.float32(total >= step)
            thinned = kept * np.copysign(max(abs(error), step), error)
            errors[row, index], owed[index] = thinned, total - kept * step
            sums[index] += thinned


def sparsify(errors: Floats, noise: float) -> Floats:
    """Zero most of the small (rows, filters) errors, and raise the rest so that each filter's total size is kept.

    That adds at most ``noise`` times the errors' own power. Returns each filter's new sum.
    """
    if not errors.flags.c_contiguous:
        raise ValueError("the errors are changed in place, so they must be contiguous")
    rows, filters = errors.shape
    # Rows taken as one, for the vectors' sake.
    fold = next(each for each in range(max(LONG_ROW // filters, 1), 0, -1) if rows % each == 0)
    errors = errors.reshape(rows // fold, -1)
    size, power, sums = np.zeros((3, fold, filters), np.float32)
    _add_moments(errors, size.ravel(), power.ravel())
    steps = np.tile(np.float32(noise) * power.sum(axis=0) / np.maximum(size.sum(axis=0), np.float32(1e-30)), fold)
    _thin(errors, steps, steps / 2, sums.ravel())
    return sums.sum(axis=0)


@cache
def _sets(window: int, row: int, group: int) -> tuple[int, Indices, Indices]:
    """The short group or ``LONG``, the (sets, vectors) first terms, and each lane's term as it is worked on."""
    if group > 1 and (group not in SHORT_GROUPS or row % group):
        terms = pieces(window, row, group, LANES)
        return LONG, terms[..., 0], terms
    vectors = pieces(window, row, window, LANES)[0]
    terms = np.pad(vectors, ((0, -len(vectors) % _SET), (0, 0)), constant_values=NO_TERM).reshape(-1, _SET, LANES)
    swapped = terms.reshape(len(terms), _SET, -1, _SET).swapaxes(1, 3).reshape(terms.shape)
    return group, terms[..., 0], np.ascontiguousarray(swapped) if group > 1 else terms


def _extremes(terms: list[Value]) -> Extremes:
    """Where no term has one of the signs, both are the other sign's largest."""
    half = len(terms) // 2
    return FLOATS.extremes(_extremes(terms[:half]), _extremes(terms[half:])) if half else (terms[0], terms[0])


def _across(extremes: Extremes, lanes: list[int]) -> Extremes:
    return FLOATS.extremes(extremes, (extremes[0].shuffle(lanes), extremes[1].shuffle(lanes)))


def _won(term: Value, extremes: Extremes) -> Value:
    return term.compare("==", extremes[1].where(term.compare("<", 0), extremes[0]))


def _winners(group: int, terms: list[Value]) -> list[Value]:
    """Of a transposed set."""
    if group == 1:
        return [term.compare("==", term) for term in terms]
    quads = np.arange(LANES).reshape(_SET, -1).T.ravel()  # which four neighbouring terms each lane has
    found = []
    for start in range(0, _SET, group):
        extremes = _extremes(terms[start : start + group])
        for bit in range((group // _SET).bit_length() - 1):
            extremes = _across(extremes, np.argsort(quads)[quads ^ 1 << bit].tolist())
        found += [_won(term, extremes) for term in terms[start : start + group]]
    return found


def _plus_share(total: Value, won: Value, error: Value, factor: Value) -> Value:
    if simd.MASKS:
        return (total + error * factor).where(won, total)
    return total + error.where(won, 0) * factor


def _add_share(place: Memory, won: Value, error: Value, factor: Value) -> None:
    place.store(_plus_share(place.load(LANES), won, error, factor))


def _add_to(place: Memory, change: Value) -> None:
    place.store(place.load(LANES) + change)


@dataclass(frozen=True)
class _Visit:
    """One set of one pixel's window, and a tile of filters. A gradient that is not wanted is None."""

    offsets: Memory  # of each vector in the window
    window: Memory
    for_window: Memory | None
    weights: Memory  # (filters, vectors, LANES)
    for_weights: Memory | None
    errors: Memory
    mask: Value  # of the errors that are not zero

    def short_groups(self, code: Code, group: int) -> None:
        """The inputs and their gradient stay in registers."""
        span, offsets = _SET if group > 1 else 1, [self.offsets[vector] for vector in range(_SET)]
        inputs = simd.transposed([(self.window + offset).load(LANES) for offset in offsets], span)
        for_inputs = [Variable(each.like(0)) for each in inputs]
        for index in code.set_bits(self.mask):
            places = [(index * _SET + vector) * LANES for vector in range(_SET)]
            weights = [(self.weights + at).load(LANES) for at in places]
            terms = [x * w for x, w in zip(inputs, weights, strict=True)]
            error = (self.errors + index).broadcast(LANES)
            for vector, won in enumerate(_winners(group, terms)):
                for_inputs[vector].value = _plus_share(for_inputs[vector].value, won, error, weights[vector])
                if self.for_weights:
                    _add_share(self.for_weights + places[vector], won, error, inputs[vector])
        if self.for_window:
            for offset, change in zip(offsets, simd.transposed([each.value for each in for_inputs], span), strict=True):
                _add_to(self.for_window + offset, change)

    def long_group(self, code: Code) -> None:
        vectors = self.offsets.shape[1]
        for index in code.set_bits(self.mask):
            error, first = (self.errors + index).broadcast(LANES), index * vectors * LANES
            high, low = (Variable(error.like(each)) for each in FLOATS.no_terms)
            for vector in code.range(0, vectors):
                x = (self.window + self.offsets[vector]).load(LANES)
                term = x * (self.weights + first + vector * LANES).load(LANES)
                high.value, low.value = FLOATS.extremes((high.value, low.value), (term, term))
            extremes = high.value, low.value
            for bit in range(LANES.bit_length() - 1):
                extremes = _across(extremes, [lane ^ 1 << bit for lane in range(LANES)])
            for vector in code.range(0, vectors):
                offset, at = self.offsets[vector], first + vector * LANES
                x, w = (self.window + offset).load(LANES), (self.weights + at).load(LANES)
                won = _won(x * w, extremes)
                if self.for_window:
                    _add_share(self.for_window + offset, won, error, w)
                if self.for_weights:
                    _add_share(self.for_weights + at, won, error, x)


@generated
def _add_gradients(
    group: int,
    in_maps: bool,
    in_weights: bool,
    code: Code,
    source: Memory,
    for_source: Memory,
    corners: Memory,
    offsets: Memory,  # (sets, vectors)
    weights: Memory,  # (sets, filters, vectors, LANES)
    for_weights: Memory,
    errors: Memory,  # (pixels, filters)
    masks: Memory,  # a bit for each
) -> None:
    (sets, vectors), filters = offsets.shape, errors.shape[1]
    for block in code.tiles(corners.shape[0], _BLOCK_PIXELS):
        for first, last in code.tiles(filters, _FILTER_MULTIPLE if group == LONG else _TILE_FILTERS):
            in_tile = (code.index(2) << last - first - 1) - 1
            for number in code.range(0, sets):
                tile = (number * filters + first) * vectors * LANES
                for pixel in code.range(*block):
                    at = pixel * filters + first
                    mask, corner = masks[at >> 3] & in_tile, corners[pixel]
                    visit = _Visit(
                        offsets + number * vectors,
                        source + corner,
                        for_source + corner if in_maps else None,
                        weights + tile,
                        for_weights + tile if in_weights else None,
                        errors + at,
                        mask,
                    )
                    with code.when(mask.compare("!=", 0)):
                        if group == LONG:
                            visit.long_group(code)
                        else:
                            visit.short_groups(code, group)


@generated
def _move(back: bool, code: Code, columns: Memory, terms: Memory, packed: Memory) -> None:
    """Between (window, filters) and (sets, filters, vectors, LANES). Moving ``back`` adds."""
    sets, filters, vectors, _ = packed.shape
    for number in code.range(0, sets):
        for vector in code.range(0, vectors):
            lanes = [terms[(number * vectors + vector) * LANES + lane] for lane in range(LANES)]
            for first in code.range(0, filters, LANES):
                homes = [(columns + term.max(0) * filters + first, term.compare("!=", NO_TERM)) for term in lanes]
                places = [
                    packed + ((number * filters + first + row) * vectors + vector) * LANES for row in range(LANES)
                ]
                if back:
                    rows = simd.transposed([place.load(LANES) for place in places])
                    for (home, real), row in zip(homes, rows, strict=True):
                        _add_to(home, row.where(real, 0))
                else:
                    rows = simd.transposed([home.load(LANES).where(real, 0) for home, real in homes])
                    for place, row in zip(places, rows, strict=True):
                        place.store(row)


class WinnerGradients:
    """The work of ``neuron.gradients``, which threads share by frames."""

    def __init__(
        self, maps: Floats, weights: Floats, group: int, size: int, stride: int, in_maps: bool, in_weights: bool
    ) -> None:
        _, window, filters = weights.shape
        short, starts, self._terms = _sets(window, window // size, group)
        slack = LANES if short == LONG or window // size % LANES else 0
        self._source = PaddedMaps(maps.shape, size, np.float32, slack, maps)
        self.for_source = PaddedMaps((len(maps) * in_maps, *maps.shape[1:]), size, np.float32, slack)
        self.corners, self._offsets = self._source.corners(stride), self._source.offsets(starts)
        self._weights = widened(weights, filters + -filters % _FILTER_MULTIPLE)
        self._add, self._in_weights = _add_gradients(short, in_maps, in_weights), in_weights

    def of_frames(self, frames: slice, errors: Floats) -> Floats:
        """Fill these frames of ``for_source``, and return their part of the gradient in the weights."""
        branches, window, width = self._weights.shape
        errors = widened(errors, width).reshape(-1, width)
        masks = np.append(np.packbits(errors != 0, bitorder="little"), np.zeros(_TILE_FILTERS // 8, np.uint8))
        maps = self._source.frames, self.for_source.frames, self.corners[frames].ravel()
        for_weights = np.zeros((branches * self._in_weights, window, width), np.float32)
        step = max(_CHUNK_WEIGHTS // (self._terms[0].size * width), 1)
        room = simd.aligned_empty((2, step, width, *self._terms.shape[1:]), np.float32)
        for branch, first in product(range(branches), range(0, len(self._terms), step)):
            terms = self._terms[first : first + step]
            packed, for_packed = room[:, : len(terms)]
            for_packed.fill(0)
            _move(False)(self._weights[branch], terms, packed)
            self._add(*maps, self._offsets[first : first + step], packed, for_packed, errors, masks)
            if self._in_weights:
                _move(True)(for_weights[branch], terms, for_packed)
        return for_weights
