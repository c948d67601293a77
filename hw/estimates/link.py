"""A frame's way to a board and back: its bytes, its time, and what limits a stream. The host's own work is left out.

It follows hw/driver/pipeline.py. The frame goes up in writes, a RUN starts the engine, STATUS requests find its end,
and reads bring the maps down. Requests and replies share the two wires, so each transfer loads both directions.
"""

from dataclasses import dataclass
from typing import Self

from boards.board import Board, board_named
from boards.ddr3 import WORD_BYTES
from ref_model.backbone import COLOURS, Backbone
from ref_model.frame_coding import PLAIN, coded_bytes
from ref_model.support.integers import ceil_div

from ..compiler import outline_program
from ..config import engine_for
from ..packets import slip_encode
from ..program import MapRegion
from ..protocol import EMPTY_PACKET, MAX_PACKET, QUEUE_PACKETS, SLIP_ESCAPED
from ..transfers import ANSWER_EVERY, PACKED_WORD_BYTES, WINDOW_BYTES, Read, frame_writes, plan_reads
from .timing import estimate

ETHERNET_OVERHEAD = 8 + 14 + 20 + 8 + 4 + 12  # preamble, three headers, frame check, gap
HOST_LATENCY = 200e-6  # assumed, from the end of a reply on the wire until the driver has it
_USB_LATENCY = 1e-3  # the same, for a serial adapter in its low-latency mode
_UART_BITS = 10  # a byte, between its start and stop bits
OPEN_CELLS = 16  # of each gate, in a typical photo at the default score
_POLLS = 3  # STATUS requests for a run
# hw/system/executor.py takes one request at a time, in either direction. These include its waits for the memory.
_WORD_CLOCKS, _DECODED_WORD_CLOCKS, _REQUEST_CLOCKS = 20, 22, 70
_LOST_CYCLES_A_WORD = 1.0  # of the engine's, for each word that the link moves to or from memory during a run


@dataclass(frozen=True)
class Wire:
    """A link's speed, which is the same each way at once."""

    name: str
    byte_seconds: float
    packet_overhead: int  # bytes
    latency: float  # seconds from the end of a reply until the driver has it
    expansion: float = 1  # bytes on the wire for each of a packet's

    @classmethod
    def ethernet(cls, board: Board) -> Self:
        mbit = board.ethernet_mbit
        byte_seconds = max(8 / (mbit * 1e6), board.clocks.seconds(1))  # the design takes at most a byte a clock
        return cls(f"{mbit} Mbit Ethernet", byte_seconds, ETHERNET_OVERHEAD, HOST_LATENCY)

    @classmethod
    def serial(cls, baud: int) -> Self:
        """SLIP doubles two of a byte's values. All are taken to be equally likely."""
        expansion = 1 + len(SLIP_ESCAPED) / 256
        return cls(f"a serial line at {baud:,} baud", _UART_BITS / baud, len(slip_encode(b"")), _USB_LATENCY, expansion)

    def bytes_for(self, packets: int, payload: int) -> int:
        """Of so many packets, with so many bytes of payload in all."""
        return round((packets * EMPTY_PACKET + payload) * self.expansion) + packets * self.packet_overhead


@dataclass(frozen=True)
class LinkEstimate:
    bytes_up: int  # the frame, as it is coded
    bytes_down: int  # the maps, packed: of gated ones, only the open cells
    wire_bytes_up: int  # with every header, request and reply
    wire_bytes_down: int
    writes: int  # requests
    reads: int
    alone: dict[str, float]  # seconds of upload, engine and download, for a frame that has the board to itself
    streaming: dict[str, float]  # seconds that each of the three is taken up by a frame, when they overlap

    @property
    def latency(self) -> float:
        """Seconds from a lone frame's first byte to its maps."""
        return sum(self.alone.values())

    @property
    def frames_per_second(self) -> float:
        return 1 / max(self.streaming.values())


def _planned_reads(backbone: Backbone, height: int, width: int, open_cells: int) -> tuple[list[Read], list[Read]]:
    """Those that follow a run at once, and those that wait for a gate."""
    shapes, gated = backbone.shapes(height, width), {node for gate in backbone.gates for node in gate.maps}
    first, second = [], []
    for node in backbone.outputs:
        if node in gated:
            second += plan_reads(MapRegion(0, shapes[node]), range(open_cells))[0]
        else:
            first += plan_reads(MapRegion(0, shapes[node]))[0]
    return first, second


def estimate_link(
    board: Board, wire: Wire, cycles: int, backbone: Backbone, height: int, width: int, open_cells: int = OPEN_CELLS
) -> LinkEstimate:
    """``cycles`` are the engine's for a frame."""
    coding, seconds = backbone.frame_coding, board.clocks.seconds
    bytes_up, words_up = coded_bytes(height * width, coding), height * width * COLOURS // WORD_BYTES
    writes = len(list(frame_writes(height * width * COLOURS, coding)))
    rounds = [reads for reads in _planned_reads(backbone, height, width, open_cells) if reads]
    reads, words_down = sum(map(len, rounds)), sum(read.words for each in rounds for read in each)
    bytes_down = words_down * PACKED_WORD_BYTES

    def on_wire(packets: int, payload: int) -> float:
        return wire.bytes_for(packets, payload) * wire.byte_seconds

    def in_executor(requests: int, words: int, word_clocks: int = _WORD_CLOCKS) -> float:
        return seconds(requests * _REQUEST_CLOCKS + words * word_clocks)

    def transfer(requests: int, payload: int, work: float, window: float) -> tuple[float, float]:
        """Its share of a stream, set by the wire, the executor or the window; and its time from start to end."""
        sending = on_wire(requests, payload)
        round_trip = (sending + work) / requests + on_wire(1, 0) + wire.latency
        share = max(sending, work, requests * round_trip / window)
        return share, share * (requests - 1) / requests + round_trip

    storing = in_executor(writes, words_up, _WORD_CLOCKS if coding == PLAIN else _DECODED_WORD_CLOCKS)
    uploading, upload = transfer(writes, bytes_up, storing, WINDOW_BYTES // MAX_PACKET - ANSWER_EVERY + 1)
    downloads = [
        transfer(len(each), words * PACKED_WORD_BYTES, in_executor(len(each), words), QUEUE_PACKETS)
        for each in rounds
        for words in [sum(read.words for read in each)]
    ]
    control = 1 + _POLLS
    up = (writes + control + reads, bytes_up)
    down = (ceil_div(writes, ANSWER_EVERY) + control + reads, bytes_down + _POLLS * WORD_BYTES)
    answers = ceil_div(max(writes - reads, 1), ANSWER_EVERY)  # in a stream, most reads' replies answer a write too
    streaming = {
        "upload": max(on_wire(*up), uploading),
        "engine": seconds(cycles + _LOST_CYCLES_A_WORD * (words_up + words_down)),
        "download": max(on_wire(answers + control + reads, down[1]), sum(share for share, _ in downloads)),
    }
    busier = max(("upload", "download"), key=streaming.__getitem__)
    streaming[busier] = max(streaming[busier], storing + in_executor(reads, words_down))
    alone = {
        "upload": upload - wire.latency,  # RUN follows the last write without waiting for its reply
        "engine": seconds(cycles) + 1.5 * (on_wire(2, WORD_BYTES) + wire.latency),
        "download": sum(whole for _, whole in downloads),
    }
    return LinkEstimate(
        bytes_up, bytes_down, wire.bytes_for(*up), wire.bytes_for(*down), writes, reads, alone, streaming
    )


def board_rate(backbone: Backbone, height: int, width: int, board: str) -> float:
    """Frames a second of a stream over the board's Ethernet, with a host that keeps up. It reads no weight."""
    described = board_named(board)
    cycles = estimate(outline_program(backbone, engine_for(board), height, width), described.clocks).cycles
    return estimate_link(described, Wire.ethernet(described), cycles, backbone, height, width).frames_per_second
