"""The number formats in which the compiled sums hold inputs, weights and terms.

Each has a ``term`` of an input and a weight, keeps a group's ``extremes`` (its largest positive and negative terms),
and adds those to a partial sum. After ``run`` groups at the most, that must be ``widened`` to 32 bits.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..codes import EXP_TABLE, TERM_SCALE, Codes, value
from . import simd
from .staging import Value

Extremes = tuple[Value, Value]

WORD_ONE = 2**15  # what a product of two words is divided by
WORD_TERM = 2**11 - 1  # the largest term that words may add
_ANY_RUN = 2**30


class Format(ABC):
    dtype: ClassVar[type]
    partial_dtype: ClassVar[type]
    slots: ClassVar[int]  # numbers in 32 bits
    run: ClassVar[int]
    no_terms: ClassVar[tuple[float, float]]  # the extremes of an empty group

    @abstractmethod
    def of_codes(self, codes: Codes) -> NDArray: ...

    @abstractmethod
    def term(self, inputs: Value, weights: Value) -> Value: ...

    def extremes(self, first: Extremes, second: Extremes) -> Extremes:
        """For numbers held as a sign and a magnitude."""
        return first[0].max(second[0]), first[1].max(second[1], signed=False)

    def add_term(self, partial: Value, term: Value) -> Value:
        """A group of one."""
        return partial + term

    def add_group(self, partial: Value, extremes: Extremes) -> Value:
        return self.add_term(self.add_term(partial, extremes[0]), extremes[1])

    def widened(self, partial: Value) -> Value:
        return partial


class LogBytes(Format):
    """A code is the byte ``128 * negative + 32 + magnitude``, and zero is 0.

    The wrapping sum of two is ``64 + log`` for a positive term, ``192 + log`` for a negative one, and lacks the 64 if
    either is zero. So the signed maximum finds the largest positive term, and the unsigned one the largest negative.
    """

    dtype, partial_dtype, slots, run, no_terms = np.int8, np.int32, 4, _ANY_RUN, (64, 192)
    _SPLIT = 128  # an exponential is looked up as two digits to this base, so that their differences fit a byte

    def __str__(self) -> str:
        return "bytes"

    def of_codes(self, codes: Codes) -> NDArray:
        return ((32 + np.abs(codes)) * (codes != 0) + 128 * (codes < 0)).astype(np.int8)

    def term(self, inputs: Value, weights: Value) -> Value:
        return inputs + weights

    def add_term(self, partial: Value, term: Value) -> Value:
        high, low = map(term.like, self.no_terms)
        return self.add_group(partial, self.extremes((high, low), (term, term)))

    def add_group(self, partial: Value, extremes: Extremes) -> Value:
        high, low = (
            simd.look_up(digits.tolist(), extremes[0]) - simd.look_up(digits.tolist(), extremes[1])
            for digits in np.divmod(EXP_TABLE, self._SPLIT)
        )
        return simd.add_quads(partial, low, high, self._SPLIT)


@dataclass(frozen=True)
class LinearWords(Format):
    """Values as 16-bit fractions, multiplied. It needs no table, so it suits small groups, and weights off the codes.

    No words multiply straight to ``EXP_TABLE``. To be ``exact``, terms carry four more bits, which a second product
    takes off the winners.
    """

    exact: bool

    dtype, partial_dtype, slots, run, no_terms = np.int16, np.int16, 2, (WORD_ONE - 1) // WORD_TERM, (0, 0)
    _TO_UNITS = 1888  # found by search: with it, every pair of codes rounds as the table does

    def __str__(self) -> str:
        return "exact_words" if self.exact else "words"

    def of_codes(self, codes: Codes) -> NDArray:
        return np.round(value(codes).astype(float) * WORD_ONE * (TERM_SCALE / self._TO_UNITS) ** 0.5).astype(np.int16)

    def term(self, inputs: Value, weights: Value) -> Value:
        return simd.fraction_product(inputs, weights)

    def extremes(self, first: Extremes, second: Extremes) -> Extremes:
        return first[0].max(second[0]), first[1].min(second[1])

    def add_term(self, partial: Value, term: Value) -> Value:
        return partial + (simd.fraction_product(term, term.like(self._TO_UNITS)) if self.exact else term)

    def widened(self, partial: Value) -> Value:
        return simd.pair_sums(partial)


class PlainFloats(Format):
    """Values as they are. They are compared by their bits, which more of a processor's units can do."""

    dtype, partial_dtype, slots, run, no_terms = np.float32, np.float32, 1, _ANY_RUN, (0.0, -0.0)

    def __str__(self) -> str:
        return "floats"

    def of_codes(self, codes: Codes) -> NDArray:
        return value(codes)

    def term(self, inputs: Value, weights: Value) -> Value:
        return inputs * weights


BYTES, EXACT_WORDS, WORDS, FLOATS = LogBytes(), LinearWords(exact=True), LinearWords(exact=False), PlainFloats()
