"""One client's hold on one board."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from boards.ddr3 import WORD_BYTES
from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from ..packets import checksum, decode_status
from ..program import Program
from ..protocol import CLAIM_SECONDS, MAX_WORDS, PROGRAM_FORMAT, Command, Identity, Status
from .channel import PATIENCE, BoardBusyError, Channel, Link
from .ddr3 import start_memory
from .memory_test import CHUNK_WORDS, prove_memory

SIMULATED_PATIENCE = 12  # times a real board's: a simulator on a busy machine is that slow
_RETRY_SECONDS = 0.1  # between claims
_CLAIM_MARGIN_SECONDS = 0.5  # the board counts a claim's age in coarse ticks
_RELEASE_SECONDS = 1.0  # no longer, as the claim expires anyway


def pieces(address: int, data: bytes, words: int = MAX_WORDS) -> Iterator[tuple[int, memoryview]]:
    """``data`` in parts of at most ``words`` words, each with its word address."""
    view = memoryview(data)
    for start in range(0, len(data), words * WORD_BYTES):
        yield address + start // WORD_BYTES, view[start : start + words * WORD_BYTES]


class Session:
    """Making one identifies the board. Entering it claims the board, and leaving it lets go."""

    def __init__(self, link: Link, patience: float = PATIENCE) -> None:
        self.channel = Channel(link, patience)
        self.name, self._runs = link.name, 0
        self.identity = Identity.decode(self.channel.call(Command.IDENTIFY))
        if self.identity.simulated:
            self.channel.patience *= SIMULATED_PATIENCE

    def __enter__(self) -> Self:
        if self.identity.program_format != PROGRAM_FORMAT:
            raise UserError(
                f"{self.name}: the bitstream runs programs of format {self.identity.program_format}, and this "
                f"release makes {PROGRAM_FORMAT}; build it again with python -m hw.build"
            )
        self._claim()
        deadline = self.channel.link.now() + self.channel.patience
        while (status := self.status()).busy:  # the claim has aborted a dead client's run
            if self.channel.link.now() > deadline:
                raise UserError(f"{self.name}: the engine does not stop; reset the board, and run bmyolo board --check")
        self._runs = status.runs
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.patience = min(self.channel.patience, _RELEASE_SECONDS)
        with suppress(UserError):
            self.channel.call(Command.RELEASE)

    def _claim(self) -> None:
        """Outwait a dead client's claim."""
        deadline = self.channel.link.now() + CLAIM_SECONDS + _CLAIM_MARGIN_SECONDS
        while True:
            last_try = self.channel.link.now() > deadline
            try:
                self.channel.call(Command.CLAIM)
                return
            except BoardBusyError:
                if last_try:
                    raise
                self.channel.pump(_RETRY_SECONDS)

    def status(self) -> Status:
        return decode_status(self.channel.call(Command.STATUS))

    def run(self, entry: int) -> int:
        """Ask for a run, and return the number by which the status will know it."""
        self.channel.post(Command.RUN, entry)
        self._runs += 1
        return self._runs - 1

    def holds(self, address: int, data: bytes) -> bool:
        """Whether the memory holds ``data``, by checksums."""
        return all(
            self.channel.call(Command.CHECKSUM, at, len(piece) // WORD_BYTES, bytes(WORD_BYTES)) == checksum(piece)
            for at, piece in pieces(address, data, CHUNK_WORDS)
        )

    def write(self, address: int, data: bytes) -> None:
        last = address + len(data) // WORD_BYTES - MAX_WORDS
        with progress("loading the model", len(data), unit="B", unit_scale=True) as bar:
            for at, piece in pieces(address, data):
                self.channel.post(Command.WRITE, at, len(piece) // WORD_BYTES, piece, quiet=at < last)
                bar.update(len(piece))

    def load(self, program: Program) -> bool:
        """Get the memory ready with the program in it. Returns False if an earlier client had left it so."""
        # The checksum is linear, so two similar models could share one: the digest tells them apart.
        regions = [(program.end, hashlib.sha256(program.image).digest()), (0, program.image)]
        if self.status().memory_ready and all(self.holds(*region) for region in regions):
            return False
        start_memory(self.channel, self.identity.memory)
        prove_memory(self.channel)
        for region in regions:
            self.write(*region)
        if not all(self.holds(*region) for region in regions):
            raise UserError(f"{self.name}: the model read back wrong from the DDR3; run bmyolo board --check")
        return True
