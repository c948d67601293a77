"""The engine's instructions and memory formats, defined once for the compiler and the gateware."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from ref_model.codes import ACCUMULATOR_BITS, ATTENUATION_BITS, MAGNITUDE_BITS, MAX_CODE, SILENCE, TABLE_ENTRIES, Codes

CODE_BITS = MAGNITUDE_BITS + 1  # in memory a code is a byte: magnitude, then sign, then two spare bits
LEVEL_BITS = 8  # of a signed count of code steps
OPCODE_BITS = 3
BIASES_A_WORD = 2
# A frame's colour fills four channels: a pixel's code and its excess, then those of the pixel to its left.
COLOUR_SPACING = 4
MOST_BEATS = 4  # clocks for which the array may play one step
RING_MARGIN = 32  # steps that the weight ring may leave empty while it waits for room for a burst
TILE_GAP = 2  # array clocks between tiles
SUMS_DEPTH = 512  # pixels by which the array may lead the store


def bits(width: int) -> Any:
    return field(metadata={"bits": width})


@dataclass(frozen=True)
class Packed:
    """Unsigned fields, the first in the lowest bits."""

    @classmethod
    @cache
    def widths(cls) -> dict[str, int]:
        return {item.name: item.metadata["bits"] for item in fields(cls)}

    @classmethod
    def largest(cls, name: str) -> int:
        return 2 ** cls.widths()[name] - 1

    def pack(self) -> int:
        packed = 0
        for name, width in reversed(self.widths().items()):
            number = int(getattr(self, name))
            if not 0 <= number < 1 << width:
                raise OverflowError(f"{type(self).__name__}.{name} is {number:,}, past its limit of {2**width - 1:,}")
            packed = packed << width | number
        return packed


class Opcode(IntEnum):
    END = 0
    LOAD = 1
    WEIGHTS = 2
    RUN = 3
    BIAS = 4
    STORE = 5
    TABLE = 6


class Pooling(IntEnum):
    """What a store does with each 2x2 window."""

    NONE = 0
    STRIDE_1 = 1
    STRIDE_2 = 2
    PAIRED = 3  # stride 2, where the upper half of the filters holds the pixel to the right


@dataclass(frozen=True)
class Instruction(Packed):
    """One memory word: the opcode, then the fields."""

    opcode: ClassVar[Opcode]

    def word(self) -> bytes:
        return (self.pack() << OPCODE_BITS | self.opcode).to_bytes(WORD_BYTES, "little")


@dataclass(frozen=True)
class End(Instruction):
    """Finish, once ``after`` words have been written."""

    opcode = Opcode.END
    after: int = bits(ADDRESS_BITS)


@dataclass(frozen=True)
class Load(Instruction):
    """Once ``after`` words have been written, copy whole image rows of one plane into the map buffer."""

    opcode = Opcode.LOAD
    after: int = bits(ADDRESS_BITS)
    address: int = bits(ADDRESS_BITS)
    words: int = bits(12)
    height: int = bits(6)
    width: int = bits(10)  # in places of the map buffer, which hold a pixel each, or a pair of a frame's
    lead: int = bits(10)  # zero places before
    trail: int = bits(10)  # and after
    row: int = bits(12)  # of the map buffer
    resume: int = bits(1)  # start where the load before ended, and not at ``row``
    frame: int = bits(1)  # the words hold RGB bytes, which are taken two pixels at a time
    twice: int = bits(1)  # each word, or pair of pixels, fills two places
    halves: int = bits(1)  # with ``twice``: the first place gets the upper half of the word, or the left pixel
    split: int = bits(1)  # every second place, padding included, goes ``pitch`` rows further on
    pitch: int = bits(12)

    @property
    def places(self) -> int:
        return self.lead + self.height * self.width + self.trail


@dataclass(frozen=True)
class Weights(Instruction):
    """Append steps to the weight ring, as it has room."""

    opcode = Opcode.WEIGHTS
    address: int = bits(ADDRESS_BITS)
    words: int = bits(20)


@dataclass(frozen=True)
class Run(Instruction):
    """Once ``loads`` loads are complete, play the ring's next ``steps`` over each of ``tiles`` buffer rows."""

    opcode = Opcode.RUN
    loads: int = bits(20)
    row: int = bits(12)
    tiles: int = bits(13)
    steps: int = bits(16)
    stream: int = bits(1)  # the steps overflow the ring, so each tile gets a copy of its own
    # The quarters of a step's slots that count in its first beat: 0b1111, 0b0011 or 0b0001. The others follow in turn.
    quarters: int = bits(MOST_BEATS)

    @property
    def beats(self) -> int:
        return MOST_BEATS // self.quarters.bit_length()


@dataclass(frozen=True)
class FilterSetting(Packed):
    """Three numbers to add, each in two's complement."""

    bias: int = bits(ACCUMULATOR_BITS)
    to_entry: int = bits(LEVEL_BITS)  # takes the sum's level to its entry of the activation table
    to_code: int = bits(LEVEL_BITS)  # takes that entry's number, with its gain, to the code

    @classmethod
    def of(cls, bias: int, shift: int, knee: int) -> Self:
        """The table holds its gains ``SILENCE // 2`` code steps too high, and ``to_code`` takes that back."""
        return cls(bias % 2**ACCUMULATOR_BITS, -knee % 2**LEVEL_BITS, (knee - shift - SILENCE // 2) % 2**LEVEL_BITS)


@dataclass(frozen=True)
class Bias(Instruction):
    """Shift in two filters' settings, for the next store."""

    opcode = Opcode.BIAS
    settings: int = bits(BIASES_A_WORD * sum(FilterSetting.widths().values()))


@dataclass(frozen=True)
class Table(Instruction):
    """Set one entry of the activation table, for the stores that follow."""

    opcode = Opcode.TABLE
    entry: int = bits(TABLE_ENTRIES.bit_length())  # those of negative sums are the upper half
    gain: int = bits(ATTENUATION_BITS)  # SILENCE less the attenuation


@dataclass(frozen=True)
class Store(Instruction):
    """Requantise, pool and write a run's sums. They fill a raster but for its padding, and then ``spare`` go unused."""

    opcode = Opcode.STORE
    columns: int = bits(10)
    rows: int = bits(10)
    left: int = bits(1)  # the first column is padding for the pool
    right: int = bits(1)
    top: int = bits(1)
    bottom: int = bits(1)
    spare: int = bits(6)
    pool: int = bits(2)  # a Pooling
    halves: int = bits(1)  # with PAIRED, on 16 filters: two pixels share a word, the first in its upper half
    plain: int = bits(1)  # write the map before the pool
    lane: int = bits(2)  # which part of each word, where the array has fewer filters than a word
    plain_address: int = bits(ADDRESS_BITS)
    pooled_address: int = bits(ADDRESS_BITS)

    @property
    def pixels(self) -> int:
        """Those that are not padding."""
        return (self.rows - self.top - self.bottom) * (self.columns - self.left - self.right)

    def words(self) -> tuple[int, int]:
        """How many it writes of the plain map and of the pooled one."""
        rows, columns = self.rows, self.columns
        pooled = (0, (rows - 1) * (columns - 1), (rows // 2) * (columns // 2), rows // 2 * (columns >> self.halves))
        return self.pixels * self.plain, pooled[self.pool]


@dataclass(frozen=True)
class Step(Packed):
    """Where a step's activations lie. It rides in the spare bits of the step's first word of weights."""

    row: int = bits(12)  # the offset from the tile is row * pixels + turn
    turn: int = bits(6)
    part: int = bits(4)  # of the word's channels
    left: int = bits(1)  # a tap that must not wrap round to the row above
    right: int = bits(1)  # or below
    closes: int = bits(1)  # its group, at each beat


def code_bytes(codes: Codes) -> NDArray[np.uint8]:
    return (np.abs(codes) | (codes < 0) * np.int8(1 << MAGNITUDE_BITS)).astype(np.uint8)


def byte_codes(raw: NDArray[np.uint8]) -> Codes:
    magnitudes = raw.view(np.int8) & MAX_CODE
    signs = (raw << (7 - MAGNITUDE_BITS)).view(np.int8) >> 7
    return (magnitudes ^ signs) - signs
