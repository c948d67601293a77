"""The engine's parameters: all that the compiler must know about a bitstream."""

from dataclasses import dataclass, fields, replace

from boards.board import board_named
from ref_model.codes import EXP_BITS
from ref_model.support.errors import UserError

WORD_CHANNELS = 16  # a memory word holds one pixel of this many channels, a byte each
MAX_SIDE = 640
SIDE_MULTIPLE = 32
EXACT_SLOTS = 4


@dataclass(frozen=True)
class EngineConfig:
    """The array is ``pixels`` x ``filters`` units, and each takes ``slots`` terms of one group a clock.

    An ``exact`` unit has no maxima. It adds all its ``slots`` terms, which is G = 1 at full speed, and runs no other G.
    """

    pixels: int = 20
    filters: int = 16
    slots: int = 4  # unless exact, the smallest G that runs at full speed
    map_depth: int = 4096  # entries in each pixel's bank of the map buffer
    weight_depth: int = 2048  # steps in the weight ring
    exact: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.exact, bool):
            raise UserError(f"exact must be True or False, not {self.exact!r}")
        if self.exact and self.slots != EXACT_SLOTS:
            raise UserError(f"an exact unit has {EXACT_SLOTS} slots, not {self.slots}")
        if self.slots not in (1, 2, 4, 8, 16):
            raise UserError(f"the smallest group must be 1, 2, 4, 8 or 16, not {self.slots}")
        if self.filters not in (4, 8, 16) or self.filters * self.slots < WORD_CHANNELS:
            raise UserError(f"filters must be 4, 8 or 16, and at least 16 / smallest group, not {self.filters}")
        if not 2 <= self.pixels <= 64 or self.pixels % self.parts:
            raise UserError(f"pixels must be in 2..64 and a multiple of {self.parts}, not {self.pixels}")
        for name, depth, most in (("map", self.map_depth, 4096 * self.parts), ("weight", self.weight_depth, 8192)):
            if not 64 <= depth <= most or depth & (depth - 1):
                raise UserError(f"the {name} depth must be a power of two in 64..{most}, not {depth}")

    @property
    def lanes(self) -> int:
        """Terms a clock."""
        return self.pixels * self.filters * self.slots

    @property
    def group(self) -> int:
        """The smallest G that runs at full speed."""
        return 1 if self.exact else self.slots

    @property
    def group_offset(self) -> int:
        """What a step that closes a group adds besides its terms, so that the array never subtracts."""
        return self.slots << EXP_BITS if self.exact else 2**EXP_BITS - 1

    @property
    def parts(self) -> int:
        """Steps that it takes to read all the channels of a word."""
        return WORD_CHANNELS // self.slots

    @property
    def map_rows(self) -> int:
        """The map buffer's size, in rows of one word for each of ``pixels``."""
        return self.map_depth // self.parts

    @property
    def step_words(self) -> int:
        """Memory words in one step's weights."""
        return self.filters * self.slots // WORD_CHANNELS


SMALLEST = EngineConfig(pixels=4, filters=4)


def engine_for(board: str, size: str = "full") -> EngineConfig:
    """The default engine of a board, given by name or path; or with ``size="small"`` a roomy, slow one."""
    sizes, known = board_named(board).engine, [each.name for each in fields(EngineConfig)]
    if unknown := [name for name in sizes if name not in known]:
        raise UserError(f"{board}: an engine has no {unknown[0]!r}; choose from {', '.join(known)}")
    try:
        engine = EngineConfig(**sizes)  # type: ignore[arg-type]
    except UserError as error:
        raise UserError(f"{board}: in its engine, {error}") from None
    return replace(SMALLEST, exact=engine.exact) if size == "small" else engine
