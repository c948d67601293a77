"""Starting the board's DDR3, and read levelling: finding the bitslip and delay at which each byte lane reads right."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from boards.ddr3 import LANES, WORD_BYTES, MemorySetup, Register
from ref_model.support.errors import UserError

from ..packets import decode_status
from ..protocol import Command
from .channel import Channel, Request

_ALL_LANES = 2**LANES - 1
_LEVELLING_WORDS = 49  # three full bursts and a lone word
SETTING_ATTEMPTS = 8  # as in LiteX's BIOS
_LONGEST_WAIT_MS = 1000  # of a start-up step, whatever the board's identity asks for
MEMORY_ADVICE = "check the board's power supply and cooling, and that the bitstream is this board's and met timing"


@dataclass(frozen=True)
class Window:
    """The delays, from ``first`` to ``last``, at which a lane reads right."""

    bitslip: int
    first: int
    last: int

    @property
    def width(self) -> int:
        return self.last - self.first + 1

    @property
    def centre(self) -> int:
        return (self.first + self.last) // 2


def set_register(channel: Channel, register: int, value: int = 1) -> Request:
    return channel.post(Command.CONTROL, register, value)


def _pulse(channel: Channel, lanes: int, registers: Sequence[Register]) -> None:
    """Selecting a lane also pauses an ECP5's strobe logic: pausing all together at the end keeps them in step."""
    set_register(channel, Register.LANE_SELECT, lanes)
    for register in registers:
        set_register(channel, register)
    for selection in (0,) if lanes == _ALL_LANES else (0, _ALL_LANES, 0):
        set_register(channel, Register.LANE_SELECT, selection)


def pattern_seed(address: int, round_: int) -> bytes:
    """A seed for FILL and VERIFY that differs for each block and each round of tests."""
    return hashlib.sha256(f"{address} {round_}".encode()).digest()[:WORD_BYTES]


def _good_lanes(channel: Channel, setup: MemorySetup) -> list[bool]:
    if setup.detects_strobes:
        set_register(channel, Register.STROBE_CLEAR)
    status = decode_status(channel.call(Command.VERIFY, 0, _LEVELLING_WORDS, pattern_seed(0, 0)))
    strobes = status.strobes if setup.detects_strobes else _ALL_LANES
    return [not status.bad_lines >> 8 * lane & 0xFF and bool(strobes >> lane & 1) for lane in range(LANES)]


def _windows(channel: Channel, setup: MemorySetup) -> Iterator[tuple[int, Window]]:
    """Try every bitslip and delay on both lanes at once."""
    for bitslip in range(setup.bitslips):
        good = []
        for delay in range(setup.delays):
            restart = [Register.BITSLIP_STEP if bitslip else Register.BITSLIP_RESET, Register.DELAY_RESET]
            _pulse(channel, _ALL_LANES, [Register.DELAY_STEP] if delay else restart)
            good.append(_good_lanes(channel, setup))
        for lane, flags in enumerate(zip(*good, strict=True)):
            for works, run in groupby(range(setup.delays), flags.__getitem__):
                if works:
                    delays = list(run)
                    yield lane, Window(bitslip, delays[0], delays[-1])


def _ignores_writes(channel: Channel, lane: int) -> bool:
    """Whether the lane reads much the same after all zeros as after all ones, which a bad read delay cannot cause."""
    reads = []
    for byte in (b"\x00", b"\xff"):
        channel.post(Command.WRITE, 0, _LEVELLING_WORDS, byte * (_LEVELLING_WORDS * WORD_BYTES))
        reads.append(int.from_bytes(channel.call(Command.READ, 0, _LEVELLING_WORDS)[lane::LANES]))
    lane_bits = 8 * _LEVELLING_WORDS * WORD_BYTES // LANES
    return (reads[0] ^ reads[1]).bit_count() < lane_bits // 16  # half of what a single working line would change


def _no_window(channel: Channel, lane: int, working: Window | None) -> UserError:
    """``working`` is another lane's window. The lanes' wires are about as long, so this one is tried there."""
    cause = "the DDR3 is not running"
    if working:
        _centre(channel, _ALL_LANES, working)
        cause = "a data line or the strobe of that lane is faulty"
        if _ignores_writes(channel, lane):
            cause = f"writes leave it unchanged, so its mask line (DM{lane}) is stuck high, or its strobe is open"
    return UserError(
        f"{channel.link.name}: DDR3 byte lane {lane} reads right at no bitslip and delay: {cause}; {MEMORY_ADVICE}"
    )


def _centre(channel: Channel, lanes: int, window: Window) -> None:
    slips, steps = [Register.BITSLIP_STEP] * window.bitslip, [Register.DELAY_STEP] * window.centre
    _pulse(channel, lanes, [Register.BITSLIP_RESET, *slips, Register.DELAY_RESET, *steps])


def _apply(channel: Channel, setup: MemorySetup, windows: Sequence[Window]) -> None:
    """A setting that passed in the scan may fail when it is made again, so read back, and repeat it if need be."""
    wrong = list(range(LANES))
    for _ in range(SETTING_ATTEMPTS):
        for lane in wrong:
            _centre(channel, 1 << lane, windows[lane])
        # All lanes are read again, since setting one pauses the others too.
        wrong = [lane for lane, good in enumerate(_good_lanes(channel, setup)) if not good]
        if not wrong:
            return
    window = windows[wrong[0]]
    raise UserError(
        f"{channel.link.name}: DDR3 byte lane {wrong[0]} read right at bitslip {window.bitslip} and delay "
        f"{window.centre} in the scan, but not after {SETTING_ATTEMPTS} attempts to set it there; {MEMORY_ADVICE}"
    )


def level(channel: Channel, setup: MemorySetup) -> list[Window]:
    """Put each lane in the middle of its widest window. Reads go through the controller, at full speed."""
    channel.post(Command.FILL, 0, _LEVELLING_WORDS, pattern_seed(0, 0))
    narrowest = max(1, setup.delays // 16)  # where taps are fine, a lone good one is luck
    widest: dict[int, Window] = {}
    for lane, window in _windows(channel, setup):
        if window.width >= narrowest and (lane not in widest or window.width > widest[lane].width):
            widest[lane] = window
    for lane in range(LANES):
        if lane not in widest:
            raise _no_window(channel, lane, next(iter(widest.values()), None))
    windows = [widest[lane] for lane in range(LANES)]
    _apply(channel, setup, windows)
    return windows


def start_memory(channel: Channel, setup: MemorySetup) -> list[Window]:
    """Reset and level the DDR3, which loses its contents. The engine must be idle."""
    set_register(channel, Register.READY, 0)
    for register, value, milliseconds in setup.sequence:
        request = set_register(channel, register, value)
        if milliseconds:
            channel.wait(request)
            until = channel.link.now() + min(milliseconds, _LONGEST_WAIT_MS) / 1000
            while (left := until - channel.link.now()) > 0:
                channel.pump(left)
    return level(channel, setup)
