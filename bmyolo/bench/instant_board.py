"""A stand-in for a board, behind a loopback socket, so that the real driver's own time can be measured."""

import socket
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from boards.board import board_named
from boards.ddr3 import WORD_BYTES, MemorySetup
from hw.config import WORD_CHANNELS, engine_for
from hw.driver.pipeline import RUN_NUMBERS
from hw.instructions import code_bytes
from hw.packets import decode, encode, encode_status, pack_codes
from hw.program import Program
from hw.protocol import CODES_PACKED, MAX_PACKET, PROGRAM_FORMAT, Command, Identity, Outcome, Status
from ref_model.backbone import Maps

from ..targets.links import UdpLink

_LOOPBACK = "127.0.0.1"


class InstantBoard(UdpLink):
    """The link to a board whose runs end at once, with the maps that it was given.

    The board answers in the caller's thread, whenever the driver has read all its replies. ``seconds`` counts the
    time that it takes, by ``clock``.
    """

    def __init__(self, board: str, clock: Callable[[], float]) -> None:
        self._far_end = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._far_end.bind((_LOOPBACK, 0))
        self._far_end.setblocking(False)
        super().__init__(f"udp://{_LOOPBACK}:{self._far_end.getsockname()[1]}")
        described, memory = board_named(board), MemorySetup((), 0, 0, False)
        self._identity = Identity(described.name, "", PROGRAM_FORMAT, engine_for(board), *described.clocks, memory)
        self._memory = np.zeros((0, WORD_BYTES), np.uint8)
        self._clock, self._runs, self._unread = clock, 0, 0
        self.shortest_timeout, self.seconds = 1.0, 0.0

    def hold(self, program: Program, maps: Maps) -> None:
        """Put these output maps in every slot."""
        if len(self._memory) == 0:  # a read may pass the end of its map
            self._memory = np.zeros((CODES_PACKED * program.end, WORD_BYTES), np.uint8)
        for node, codes in maps.items():
            padded = np.pad(code_bytes(codes), ((0, 0), (0, 0), (0, -codes.shape[2] % WORD_CHANNELS)))
            words = padded.reshape(-1, padded.shape[2] // WORD_CHANNELS, WORD_CHANNELS).swapaxes(0, 1)
            for slot in program.slots:
                region = slot.maps[node]
                self._memory[region.address : region.address + region.words] = words.reshape(-1, WORD_BYTES)

    def receive(self, timeout: float) -> bytes | None:
        if timeout and not self._unread:
            start = self._clock()
            with suppress(BlockingIOError):
                while True:
                    self._answer(*self._far_end.recvfrom(MAX_PACKET))
            self.seconds += self._clock() - start
        packet = super().receive(timeout)
        self._unread -= packet is not None
        return packet

    def _answer(self, packet: bytes, sender: tuple[str, int]) -> None:
        if not (request := decode(packet)) or (header := request[0]).quiet:
            return
        self._runs += header.code == Command.RUN
        payload = b""
        if header.code == Command.IDENTIFY:
            payload = self._identity.encode()
        elif header.code == Command.STATUS:
            payload = encode_status(Status(0, 1, self._runs % RUN_NUMBERS, 0, 0, 1, 1, 0))
        elif header.code == Command.READ_CODES:
            payload = pack_codes(self._memory[header.address :: header.skip + 1][: header.amount])
        self._far_end.sendto(
            encode(header._replace(code=Outcome.DONE, words=len(payload) // WORD_BYTES), payload), sender
        )
        self._unread += 1

    def close(self) -> None:
        super().close()
        self._far_end.close()
