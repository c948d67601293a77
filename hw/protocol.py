"""The packets between host and board, defined once for the driver and the gateware. See docs/protocol.md.

A packet is a one-word header, up to ``MAX_WORDS`` words, and the CRC-32 of both. Every field is little-endian.
"""

import json
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import NamedTuple, Self

from boards.ddr3 import ADDRESS_BITS, DATA_LINES, WORD_BYTES, MemorySetup
from ref_model.frame_coding import COARSE, FINE, PLAIN
from ref_model.support.errors import UserError
from ref_model.support.integers import ceil_div

from .config import EngineConfig

VERSION = 2
PROGRAM_FORMAT = 2  # goes up when the compiler's output stops suiting earlier bitstreams
UDP_PORT = 4660
BAUD = 3_000_000

CRC_BYTES = 4
MAX_WORDS = 90  # the most that fit in one Ethernet frame
EMPTY_PACKET = WORD_BYTES + CRC_BYTES
MAX_PACKET = EMPTY_PACKET + MAX_WORDS * WORD_BYTES
MAX_COUNT = 2**16 - 1
MAX_DECODED_WORDS = 511  # that one packet of a coded frame may fill
CODES_PACKED, PACKED_BYTES = 4, 3  # READ_CODES sends four codes in three bytes, and so four words in three
MAX_CODE_WORDS = MAX_WORDS // PACKED_BYTES * CODES_PACKED
QUEUE_BYTES, QUEUE_PACKETS = 16384, 32  # the board's room for requests

TICKS_PER_SECOND = 8
CLAIM_SECONDS = 3  # of silence, after which another client may take the board

SLIP_END, SLIP_ESCAPE = 0xC0, 0xDB  # RFC 1055 frames the packets on a serial line
SLIP_ESCAPED = {SLIP_ESCAPE: 0xDD, SLIP_END: 0xDC}

CHECKSUM_POLYNOMIAL = 0x87  # x**128 + x**7 + x**2 + x + 1, which is primitive


class Command(IntEnum):
    IDENTIFY = 0
    CLAIM = 1
    RELEASE = 2
    STATUS = 3
    WRITE = 4
    READ = 5
    CHECKSUM = 6
    FILL = 7
    VERIFY = 8
    CONTROL = 9
    RUN = 10  # if the engine is running, this run follows at once
    WRITE_BYTES = 11  # one word, of which only the bytes whose bits are set in ``amount``
    WRITE_FINE = 12  # a run of a coded frame, which fills ``amount`` words with RGB
    WRITE_COARSE = 13
    READ_CODES = 14  # the low six bits of each byte, from a multiple of four words


# They change nothing, so a repeat is carried out again. A repeat of any other is only acknowledged.
QUERIES = (Command.IDENTIFY, Command.STATUS, Command.READ, Command.READ_CODES, Command.CHECKSUM, Command.VERIFY)
FRAME_WRITES = {PLAIN: Command.WRITE, FINE: Command.WRITE_FINE, COARSE: Command.WRITE_COARSE}
SEEDED = (Command.CHECKSUM, Command.FILL, Command.VERIFY)  # they carry one word, and cover ``amount``


class Outcome(IntEnum):
    """No outcome has a command's number, so an echo of a request is never taken for its reply."""

    DONE = 0x80
    EARLY = 0x81  # an earlier request is missing
    BUSY = 0x82  # another client holds the board
    UNCLAIMED = 0x83
    NOT_READY = 0x84  # a run is already waiting, or the memory has not been started
    BAD_REQUEST = 0x85
    BAD_VERSION = 0x86


class Header(NamedTuple):
    """A reply repeats its request's header, but for ``version``, ``code`` and ``words``."""

    version: int
    code: int  # a Command or an Outcome
    amount: int  # words of memory, a register's value, or byte enables
    client: int
    sequence: int
    address: int  # of a word, or a register's number
    words: int  # after the header
    skip: int = 0  # words of memory that are passed over after each one
    quiet: int = 0  # send no reply, unless it has a payload or is a refusal


class Status(NamedTuple):
    busy: int  # a run is under way, or waiting
    memory_ready: int
    runs: int  # that have ended, modulo its range
    strobes: int  # by lane
    bad_lines: int  # the data lines that differed in the last VERIFY
    even_cycles: int  # of the latest run with an even number, so far. Runs are numbered from 0
    odd_cycles: int
    dropped: int  # damaged packets, and those that found no room

    def cycles(self, run: int) -> int:
        return self.odd_cycles if run % 2 else self.even_cycles


# In the order of the wire. ``version``, ``code`` and ``words`` lie where every version has them, so that a board of any
# version can say that it is the wrong one.
HEADER_BITS = {
    "version": 8,
    "code": 8,
    "amount": 16,
    "client": 24,
    "sequence": 24,
    "skip": 15,
    "quiet": 1,
    "address": ADDRESS_BITS,
    "words": 8,
}
STATUS_BITS = dict(zip(Status._fields, (1, 1, 6, 8, DATA_LINES, 32, 32, 16), strict=True))


@dataclass(frozen=True)
class Identity:
    """All that the driver needs to know about a bitstream."""

    board: str
    build: str  # a hash of the gateware's sources and the build's options
    program_format: int
    engine: EngineConfig
    system_mhz: float
    array_mhz: float
    memory: MemorySetup
    simulated: bool = False

    def encode(self) -> bytes:
        text = json.dumps(asdict(self), separators=(",", ":")).encode()
        return text.ljust(ceil_div(len(text), WORD_BYTES) * WORD_BYTES)

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        try:
            fields = json.loads(payload)
            sequence = tuple(
                (int(register), int(value), int(wait)) for register, value, wait in fields["memory"]["sequence"]
            )
            memory = MemorySetup(**{**fields["memory"], "sequence": sequence})
            return cls(**{**fields, "engine": EngineConfig(**fields["engine"]), "memory": memory})
        except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
            raise UserError(
                "the board's identity is not one that this release reads; build its bitstream again"
            ) from error
