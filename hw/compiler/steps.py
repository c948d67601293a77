"""Turn a layer's window into steps: one clock's weights each, with the place of their activations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boards.ddr3 import WORD_BYTES
from ref_model.backbone import COLOURS
from ref_model.codes import ACCUMULATOR_BITS, SHIFT_RANGE
from ref_model.layers import BMLayer
from ref_model.support.integers import ceil_div

from ..config import EngineConfig
from ..instructions import BIASES_A_WORD, CODE_BITS, COLOUR_SPACING, Bias, FilterSetting, Step, code_bytes


@dataclass(frozen=True, eq=False)
class PooledLayer(BMLayer):
    pool: int = 0  # the stride of the 2x2 pool after it


def pair_pixels(layer: PooledLayer, config: EngineConfig) -> PooledLayer:
    """A first layer too slim for the array, as one that reads two pixels and gives each half the filters.

    Any other layer comes back as it is. The pool must then join the halves, so nothing may read the map before it.
    """
    half = config.filters // 2
    if (layer.group, layer.size, layer.stride, layer.pool) != (1, 3, 1, 2) or layer.filters > half:
        return layer
    # (side, filter, row, six columns, colour): each side's kernel over three pairs of pixels.
    wide = np.zeros((2, half, 3, 6, COLOURS), np.int8)
    for side in range(2):
        wide[side, : layer.filters, :, 1 + side : 4 + side] = layer.weights[0]
    pairs = wide.reshape(1, 2 * half, 3, 3, 2, COLOURS)[..., ::-1, :].swapaxes(-1, -2)
    bias, shift = (np.tile(np.pad(each, (0, half - layer.filters)), 2) for each in (layer.bias, layer.shift))
    return replace(layer, weights=pairs.reshape(1, 2 * half, 3, 3, 2 * COLOURS), bias=bias, shift=shift)


class LayerSteps:
    """The steps that make one output pixel of a layer, for each block of ``config.filters`` filters.

    A term is one weight with its input. A step takes the terms of one group whose channels the map buffer gives in
    one read, which is ``config.slots`` adjacent channels of one pixel. Its other slots get zero weights.
    ``first`` says that the layer reads the RGB frame.
    """

    def __init__(self, layer: BMLayer, config: EngineConfig, *, first: bool) -> None:
        self._layer, self._config, self.first = layer, config, first
        branches = len(layer.weights)
        copies = 2 if first and layer.group == 1 else 1  # a pixel's excess shares its colour's weight and group
        self.paired = first and layer.channels == 2 * COLOURS
        branch, self._term, copy = np.indices((branches, layer.window, copies)).reshape(3, -1)
        if self.paired:  # the outer pixel of each outer pair is in neither side's window
            tap_column, left_pixel = self._term // layer.channels % 3, self._term % 2
            used = tap_column != np.where(left_pixel, 0, 2)
            branch, self._term, copy = branch[used], self._term[used], copy[used]
        tap, channel = np.divmod(self._term, layer.channels)
        position = channel * (COLOUR_SPACING >> self.paired) + copy if first else channel
        group = branch * layer.window + self._term // layer.group_length
        part, self._slot = np.divmod(position, config.slots)
        keys = np.stack([group, tap, part])
        starts_step = np.r_[True, (np.diff(keys) != 0).any(axis=0)]
        self._branch, self._step = branch, np.cumsum(starts_step) - 1
        group, self._tap, self._part = keys[:, starts_step]
        self._ends_group = np.r_[np.diff(group) != 0, True]
        self.count = len(group)
        self.blocks = ceil_div(layer.filters, config.filters)
        self.words = self.count * config.step_words  # of one block of filters

    def _controls(self, width: int, pitch: int) -> NDArray[np.uint8]:
        """(steps, 16): each step's control, two bits to a byte."""
        config, size = self._config, self._layer.size
        controls = []
        for tap, pixel_part, ends_group in zip(
            self._tap.tolist(), self._part.tolist(), self._ends_group.tolist(), strict=True
        ):
            plane, part = divmod(pixel_part, config.parts)
            tap_row, tap_column = divmod(tap, size)
            row, rotation = divmod(tap_row * width + tap_column, config.pixels)
            left, right = size > 1 and tap_column == 0, tap_column == 2
            controls.append(Step(plane * pitch + row, rotation, part, left, right, ends_group).pack())
        spare_bits = 8 - CODE_BITS  # the bits of each weight's byte that its code leaves free
        return (np.array(controls)[:, None] >> spare_bits * np.arange(WORD_BYTES) << CODE_BITS).astype(np.uint8)

    def image(self, width: int, pitch: int) -> bytes:
        """Every block's steps, for an input ``width`` pixels wide whose planes lie ``pitch`` buffer rows apart."""
        layer, config = self._layer, self._config
        weights = code_bytes(layer.weights).reshape(-1, layer.filters, layer.window)
        table = np.zeros((self.count, config.slots, self.blocks * config.filters), np.uint8)
        table[self._step, self._slot, : layer.filters] = weights[self._branch, :, self._term]
        blocks = table.reshape(self.count, config.slots, self.blocks, config.filters).transpose(2, 0, 3, 1)
        steps = blocks.reshape(self.blocks, self.count, -1)
        steps[..., :WORD_BYTES] |= self._controls(width, pitch)
        return steps.tobytes()

    @cached_property
    def biases(self) -> list[list[Bias]]:
        """For each block, the instructions that set its filters' biases and shifts."""
        layer, filters = self._layer, self._config.filters
        offset = self._config.group_offset * int(self._ends_group.sum())
        settings = [
            FilterSetting((bias - offset) % 2**ACCUMULATOR_BITS, shift - SHIFT_RANGE[0]).pack()
            for bias, shift in zip(layer.bias.tolist(), layer.shift.tolist(), strict=True)
        ]
        width = sum(FilterSetting.widths().values())

        def bias_instruction(start: int) -> Bias:
            return Bias(sum(each << width * n for n, each in enumerate(settings[start : start + BIASES_A_WORD])))

        return [
            [bias_instruction(block * filters + n) for n in range(0, filters, BIASES_A_WORD)]
            for block in range(self.blocks)
        ]
