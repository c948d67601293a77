"""What an engine takes on the 7 series, worked out from its parameters in no time. ``--synth`` gives Yosys's counts."""

import math
from dataclasses import dataclass, replace

from boards.ddr3 import ADDRESS_BITS
from ref_model.codes import ACCUMULATOR_BITS
from ref_model.support.integers import ceil_div

from ..config import EXACT_SLOTS, MAX_SIDE, WORD_CHANNELS, EngineConfig
from ..instructions import CODE_BITS, SUMS_DEPTH, Step

# These three are read off Yosys's counts; the rest follows from the hand mapping.
_CONTROL_LUTS, _CONTROL_FFS = 2_700, 2_000
_FILTER_LUTS, _FILTER_FFS = 170, 200  # a requantiser and its share of the pool
_EXACT_UNIT_LUTS, _EXACT_UNIT_FFS = 105, 169


@dataclass(frozen=True)
class Resources:
    lut: int
    ff: int
    bram36: float


# The rest of an Arty: DDR3, Ethernet, UART and the protocol.
BOARD = Resources(lut=6_000, ff=4_700, bram36=5)


def _block_rams(depth: int, width: int) -> float:
    """In the best shape. A 36-kbit block is two 18-kbit ones, but only whole can it be nine bits wide at 4,096."""
    shapes = [(512, 36, 0.5), (1024, 18, 0.5), (2048, 9, 0.5), (4096, 4, 0.5), (8192, 2, 0.5), (4096, 9, 1.0)]
    return min(ceil_div(depth, rows) * ceil_div(width, bits) * size for rows, bits, size in shapes)


def unit_luts(slots: int, exact: bool = False) -> int:
    """One unit of the array, with no share of the way out."""
    if exact:
        return _EXACT_UNIT_LUTS
    adders, groups_and_sum = 5 * slots + ceil_div(slots, 2), 40
    return adders + (9 * slots // 2 + 12 * (slots // 2 - 1) if slots > 1 else 2) + groups_and_sum


def estimate(config: EngineConfig, whole: bool = False) -> Resources:
    """The engine alone, or ``whole`` with the rest of a board."""
    pixels, filters, slots = config.pixels, config.filters, config.slots
    units, operand_bits = pixels * filters, slots * CODE_BITS
    bands = ceil_div(pixels, 4)
    way_out = ACCUMULATOR_BITS * filters * (bands + ceil_div(bands - 1, 5))
    turns = ((pixels - 1).bit_length() + 1) // 2
    lut = units * unit_luts(slots, config.exact) + way_out + pixels * (operand_bits * (turns + 1) + slots + 12)
    lut += filters * (_FILTER_LUTS + slots) + _CONTROL_LUTS
    ff = (
        units * (_EXACT_UNIT_FFS if config.exact else 26 * slots + 64)
        + way_out
        + pixels * (operand_bits * (turns + 3) + 30)
    )
    ff += filters * (_FILTER_FFS + 3 * operand_bits) + _CONTROL_FFS
    bram = (
        pixels * _block_rams(config.map_depth, operand_bits + 2)
        + config.step_words * _block_rams(config.weight_depth, 16 * CODE_BITS)
        + _block_rams(config.weight_depth, sum(Step.widths().values()))
        + _block_rams(SUMS_DEPTH, filters * ACCUMULATOR_BITS)
        + _block_rams(MAX_SIDE + 1, filters * CODE_BITS)
        + _block_rams(512, filters * CODE_BITS)
        + _block_rams(512, ADDRESS_BITS)
    )
    rest = BOARD if whole else Resources(0, 0, 0)
    return Resources(lut + rest.lut, ff + rest.ff, bram + rest.bram36)


def reshaped(base: EngineConfig, pixels: int | None, filters: int | None, group: int | None) -> EngineConfig:
    """``base`` with another array, and buffers of about the same size.

    ``group`` is the smallest G that is to run at full speed; 1 takes exact units.
    Unless ``pixels`` is given, it is the most that take no more LUTs than ``base``, or else the fewest allowed.
    """
    exact = base.exact if group is None else group == 1
    slots = EXACT_SLOTS if exact else base.slots if group is None else group
    # A whole word's pixels suit any number of slots, so this checks the other two.
    shape = EngineConfig(WORD_CHANNELS, base.filters if filters is None else filters, slots, exact=exact)

    def with_pixels(count: int) -> EngineConfig:
        rows = 2 ** round(math.log2(base.map_rows * base.pixels / max(count, 1)))
        steps = base.weight_depth * base.slots // shape.slots
        return replace(shape, pixels=count, map_depth=min(rows, 4096) * shape.parts, weight_depth=steps)

    if pixels is not None:
        return with_pixels(pixels)

    def luts(config: EngineConfig) -> int:
        return estimate(replace(config, exact=False)).lut  # once placed, the two kinds of unit are about as large

    options = [with_pixels(count) for count in range(max(shape.parts, 2), 65, shape.parts)]
    return [options[0], *(each for each in options if luts(each) <= luts(base))][-1]
