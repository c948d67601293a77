"""Turn a pass's window into steps: the weights for one read of the map buffer, with the place of that read."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boards.ddr3 import WORD_BYTES
from ref_model.backbone import COLOURS
from ref_model.codes import Codes
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS, EngineConfig
from ..instructions import (
    BIASES_A_WORD,
    CODE_BITS,
    COLOUR_SPACING,
    MOST_BEATS,
    RING_MARGIN,
    Bias,
    FilterSetting,
    Step,
    code_bytes,
)
from .passes import Pass
from .window import InputPlane, Window, input_planes

Integers = NDArray[np.intp]


class _Terms(NamedTuple):
    """For each term of the window, which is one weight with its input."""

    branch: Integers
    weight: Integers  # its index in the window
    group: Integers
    source: Integers  # the part of the view; two of them may name one channel
    plane: Integers
    row_phase: Integers
    column_phase: Integers
    row: Integers  # places from the start of the taps' reach
    column: Integers
    part: Integers  # of the word
    slot: Integers

    @property
    def read(self) -> tuple[Integers, ...]:
        """Terms that agree in all of these come from one read of the map buffer."""
        return self.branch, self.row_phase, self.row, self.column_phase, self.column, self.source, self.plane, self.part


def _terms(work: Pass, window: Window, slots: int) -> _Terms:
    layer, planes = work.layer, {plane: number for number, plane in enumerate(input_planes(work.view))}
    channels = [
        (source, planes[InputPlane.holding(part, channel)], channel % WORD_CHANNELS)
        for source, part in enumerate(work.view)
        for channel in range(part.start, part.stop)
    ]
    copies = 2 if window.frame and layer.group == 1 else 1  # a pixel's excess shares its colour's weight and group
    shape = (len(layer.weights), len(window.rows), len(window.columns), layer.channels, copies)
    indices = np.indices(shape).reshape(len(shape), -1)
    # A map of one row has no odd rows, so the taps on them meet only zeros.
    real = (indices[1] + window.rows.start) % window.row_stride < len(window.row_phases)
    branch, tap_row, tap_column, channel, copy = indices[:, real]
    weight = np.ravel_multi_index((tap_row, tap_column, channel), shape[1:4])
    row, row_phase = np.divmod(tap_row + window.rows.start, window.row_stride)
    column, column_phase = np.divmod(tap_column + window.columns.start, window.column_stride)
    source, plane, position = np.array(channels)[channel].T
    if window.frame:
        left_of_pair = window.column_stride - 1 - column_phase
        position, column_phase = channel * COLOUR_SPACING + left_of_pair * COLOUR_SPACING // 2 + copy, 0 * column_phase
    row += np.array(window.row_phases)[row_phase, 0]
    column += window.sideways.before
    group = _numbered(branch, weight // layer.group_length)
    return _Terms(
        branch, weight, group, source, plane, row_phase, column_phase, row, column, *np.divmod(position, slots)
    )


def _numbered(*keys: Integers) -> Integers:
    """The distinct combinations of the keys, numbered from 0 in order."""
    return np.unique(np.ravel_multi_index(keys, [key.max() + 1 for key in keys]), return_inverse=True)[1]


def _count(numbers: Integers) -> int:
    return int(numbers.max()) + 1


class Steps:
    """The steps that make one output pixel of a pass, for each block of ``config.filters`` filters.

    One read gives ``config.slots`` adjacent channels of one pixel. A step takes the terms of one group among them, and
    its other slots get zero weights. Where groups are a half or a quarter of a read, it takes them all, in ``beats``.
    """

    def __init__(self, work: Pass, window: Window, config: EngineConfig) -> None:
        self._work, self._window, self._config = work, window, config
        self._terms = terms = _terms(work, window, config.slots)
        reads = _numbered(*terms.read)
        if work.sparse or config.exact:
            self._step, self.beats, by_group = reads, 1, False
        else:
            self._step, self.beats, by_group = self._arrange(reads)
        self.count = _count(self._step)
        self._leaders = np.unique(self._step, return_index=True)[1]  # a term of each step
        self._closes = np.r_[np.diff(terms.group[self._leaders]) != 0, True] if by_group else np.ones(self.count, bool)
        self.blocks = ceil_div(work.layer.filters, config.filters)
        self.words = self.count * config.step_words  # of one block of filters

    def _arrange(self, reads: Integers) -> tuple[Integers, int, bool]:
        """Each term's step, the beats of a step, and whether a group may take several steps."""
        terms, slots = self._terms, self._config.slots
        steps = _numbered(terms.group, reads)
        for beats in (2, MOST_BEATS)[: slots.bit_length() - 1]:
            shares = _numbered(reads, terms.slot * beats // slots)
            one_group_each = _count(shares) == _count(terms.group) == _count(_numbered(terms.group, shares))
            # Reads that are only partly used leave idle beats, which are worth it only to fit the ring.
            if one_group_each and (beats * _count(reads) <= _count(steps) or self._overflows(_count(steps))):
                return reads, beats, False
        return steps, 1, True

    def _overflows(self, count: int) -> bool:
        return count > self._config.weight_depth - RING_MARGIN

    @property
    def streamed(self) -> bool:
        """Whether one block's steps are too many for the weight ring, so that each tile reads them again."""
        return self._overflows(self.count)

    def _controls(self, pitches: tuple[int, ...]) -> NDArray[np.uint8]:
        """(steps, 16): each step's control, two bits to a byte."""
        window, terms = self._window, _Terms(*(each[self._leaders] for each in self._terms))
        phase_starts = window.column_phases * np.cumsum([0, *pitches])
        first_row = terms.plane * phase_starts[-1] + phase_starts[terms.row_phase]
        first_row += terms.column_phase * np.array(pitches)[terms.row_phase]
        row, turn = np.divmod(terms.row * window.width + terms.column, self._config.pixels)
        sideways = terms.column - window.sideways.before
        fields = np.stack([first_row + row, turn, terms.part, sideways < 0, sideways > 0, self._closes], axis=1)
        controls = np.array([Step(*each).pack() for each in fields.tolist()])
        spare_bits = 8 - CODE_BITS  # the bits of each weight's byte that its code leaves free
        return (controls[:, None] >> spare_bits * np.arange(WORD_BYTES) << CODE_BITS).astype(np.uint8)

    def _weights(self) -> Codes:
        """(branches, filters, window). If paired, the second half of the filters has its kernel a pixel further on."""
        weights = self._work.layer.weights
        if self._work.paired:
            wide = np.zeros((2, self._config.filters // 2, len(self._window.rows), len(self._window.columns), COLOURS))
            for side in range(2):
                wide[side, : weights.shape[1], :, side : side + weights.shape[3]] = weights[0]
            return wide.astype(np.int8).reshape(1, self._config.filters, -1)
        return weights.reshape(*weights.shape[:2], -1)

    def image(self, pitches: tuple[int, ...]) -> bytes:
        """Every block's steps, for a strip in which a phase of a plane takes so many buffer rows, by row phase."""
        config, terms, weights = self._config, self._terms, code_bytes(self._weights())
        table = np.zeros((self.count, config.slots, self.blocks * config.filters), np.uint8)
        table[self._step, terms.slot, : weights.shape[1]] = weights[terms.branch, :, terms.weight]
        blocks = table.reshape(self.count, config.slots, self.blocks, config.filters).transpose(2, 0, 3, 1)
        steps = blocks.reshape(self.blocks, self.count, -1)
        steps[..., :WORD_BYTES] |= self._controls(pitches)
        return steps.tobytes()

    @cached_property
    def biases(self) -> list[list[Bias]]:
        """For each block, the instructions that set its filters' biases, shifts and knees."""
        layer, filters = self._work.layer, self._config.filters
        offset = self._config.group_offset * self.beats * int(self._closes.sum())
        numbers = zip(layer.bias.tolist(), layer.shift.tolist(), layer.knees.tolist(), strict=True)
        settings = [FilterSetting.of(bias - offset, shift, knee).pack() for bias, shift, knee in numbers]
        if self._work.paired:
            settings = 2 * (settings + [0] * (filters // 2 - len(settings)))
        width = sum(FilterSetting.widths().values())

        def bias_instruction(start: int) -> Bias:
            return Bias(sum(each << width * n for n, each in enumerate(settings[start : start + BIASES_A_WORD])))

        return [
            [bias_instruction(block * filters + n) for n in range(0, filters, BIASES_A_WORD)]
            for block in range(self.blocks)
        ]
