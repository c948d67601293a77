"""Bring-up: try each part of a board in turn, and name the first that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from ref_model.fixed import run_backbone
from ref_model.frame_coding import FINE
from ref_model.seeded import SMALL, seeded_backbone, seeded_frame
from ref_model.support.errors import UserError

from ..protocol import MAX_WORDS, STATUS_BITS, Command
from .channel import PATIENCE, Link, SilenceError
from .ddr3 import start_memory
from .memory_test import CHUNK_WORDS, prove_memory
from .pipeline import Pipeline
from .session import Session

_ROUND_TRIPS = 40
_DROPPED_MODULUS = 2 ** STATUS_BITS["dropped"]
_SIDE = 32  # of the test frame


class StepError(UserError):
    def __init__(self, step: str, cause: object) -> None:
        super().__init__(f"{step} failed: {cause}")
        self.step = step


@contextmanager
def step(name: str) -> Iterator[None]:
    try:
        yield
    except StepError:
        raise
    except UserError as error:
        raise StepError("link" if isinstance(error, SilenceError) else name, error) from error


def _describe(session: Session) -> str:
    identity, engine = session.identity, session.identity.engine
    return (
        f"{'virtual ' if identity.simulated else ''}{identity.board}, build {identity.build}, "
        f"{engine.pixels} pixels x {engine.filters} filters x G {engine.slots}, "
        f"clocks {identity.system_mhz:g} and {identity.array_mhz:g} MHz"
    )


def _try_traffic(session: Session) -> str:
    """Full-size packets both ways. What the memory makes of them does not matter yet."""
    channel, dropped = session.channel, session.status().dropped
    sent, resent = channel.sent, channel.resent
    for _ in range(_ROUND_TRIPS):
        channel.post(Command.WRITE, 0, MAX_WORDS, bytes(MAX_WORDS * WORD_BYTES))
        channel.call(Command.READ, 0, MAX_WORDS)
    packets, again = channel.sent - sent, channel.resent - resent
    damaged = (session.status().dropped - dropped) % _DROPPED_MODULUS
    return f"{packets} requests, {again} sent again, {damaged} damaged on arrival"


def _try_memory(session: Session) -> str:
    windows = start_memory(session.channel, session.identity.memory)
    words = CHUNK_WORDS if session.identity.simulated else 2**ADDRESS_BITS
    prove_memory(session.channel, words)
    lanes = (f"lane {lane} at bitslip {w.bitslip}, delays {w.first}..{w.last}" for lane, w in enumerate(windows))
    tested = f"{words * WORD_BYTES // 1024:,} KiB and every address line were tested, and so were the byte masks"
    return f"{'; '.join(lanes)}; {tested}"


def _try_engine(session: Session) -> str:
    backbone, frame = replace(seeded_backbone(SMALL), frame_coding=FINE), seeded_frame(_SIDE, _SIDE)
    pipeline = Pipeline(session, backbone, _SIDE, _SIDE, every_map=True)
    session.load(pipeline.program)
    pipeline.submit(pipeline.encode(frame))
    while (job := pipeline.step()) is None:
        pass
    result, expected = job.result(), run_backbone(backbone, frame)
    for node, codes in sorted(result.maps.items()):
        if wrong := np.count_nonzero(codes != expected[node]):
            raise UserError(
                f"{wrong} of the {codes.size} values of node {node} are wrong, though the memory is sound; "
                "the array probably misses timing: build with a lower --array-mhz, or with --size small"
            )
    return f"{sum(codes.size for codes in result.maps.values()):,} values right, in {result.cycles:,} cycles"


def check_board(link: Link, patience: float = PATIENCE) -> Iterator[tuple[str, str]]:
    """Yields each step that passes, with what it found. Raises StepError at the first that does not."""
    with step("identity"):
        session = Session(link, patience)
        yield "link", f"{link.name} answers"
        with session:
            yield "identity", _describe(session)
            for name, attempt in (("traffic", _try_traffic), ("memory", _try_memory), ("engine", _try_engine)):
                with step(name):
                    found = attempt(session)
                yield name, found
