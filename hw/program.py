"""What the compiler hands to a driver: a memory image, and where frames and maps go."""

from dataclasses import dataclass

import numpy as np

from ref_model.codes import Codes
from ref_model.support.integers import ceil_div

from .config import WORD_CHANNELS, EngineConfig
from .instructions import Instruction, byte_codes

WORDS_A_CYCLE = 0.84  # read from memory, in simulations of LiteDRAM's controller


@dataclass(frozen=True)
class MapRegion:
    """A map in memory: planes of 16 channels, each a word a pixel, row by row."""

    address: int
    shape: tuple[int, int, int]  # height, width, channels
    halves: bool = False  # a word holds two pixels of up to 8 channels, the first in its upper half; never an output

    @property
    def planes(self) -> int:
        return ceil_div(self.shape[2], WORD_CHANNELS)

    @property
    def row_words(self) -> int:
        return self.shape[1] >> self.halves

    @property
    def words(self) -> int:
        return self.planes * self.shape[0] * self.row_words

    def row_address(self, plane: int, row: int) -> int:
        return self.address + (plane * self.shape[0] + row) * self.row_words

    def unpack(self, raw: bytes) -> Codes:
        height, width, channels = self.shape
        if self.halves:
            halves = np.frombuffer(raw, np.uint8).reshape(-1, 2, WORD_CHANNELS // 2)
            return byte_codes(halves[:, ::-1, :channels].reshape(self.shape))
        words = np.frombuffer(raw, f"V{WORD_CHANNELS}").reshape(self.planes, height, width)
        pixels = np.ascontiguousarray(words.transpose(1, 2, 0)).view(np.uint8)
        return byte_codes(pixels[..., :channels])


@dataclass(frozen=True)
class Slot:
    """Room for one frame in flight. Output maps are the slot's own; inner maps are shared."""

    entry: int
    frame: int  # height x width x 3 bytes of RGB
    maps: dict[int, MapRegion]  # by graph node: the outputs, and the other nodes that are stored


@dataclass(frozen=True)
class LayerWork:
    """A convolution, with the adds and pools that come between it and the next."""

    terms: int
    written: int  # words that the frame has written when this layer ends


@dataclass(frozen=True)
class Outline:
    """What a frame asks of the engine."""

    config: EngineConfig
    instructions: tuple[Instruction, ...]
    layers: tuple[LayerWork, ...]


@dataclass(frozen=True)
class Program(Outline):
    """Addresses count 16-byte words. The ``instructions`` are the first slot's."""

    image: bytes  # weights and instructions, to load at address 0
    slots: tuple[Slot, ...]
    end: int  # the first unused word
