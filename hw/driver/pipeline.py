"""Frames through a board, with upload, compute and download overlapped."""

from collections import deque
from dataclasses import dataclass, field
from math import prod

import numpy as np

from boards.board import Clocks
from ref_model.backbone import COLOURS, Backbone, Frame
from ref_model.support.errors import LimitError, UserError

from ..compiler import compile_program
from ..estimates.timing import estimate
from ..packets import decode_status
from ..program import Slot
from ..protocol import EMPTY_PACKET, FRAME_WRITES, MAX_CODE_WORDS, MAX_PACKET, STATUS_BITS, Command
from ..result import EngineDescription, EngineResult
from ..transfers import frame_writes
from .channel import Request
from .download import Download
from .encoder import coded_frame
from .session import Session

SLOTS = 3  # of memory: for the run in progress, for the one that waits behind it, and for the link
DEPTH = SLOTS + 1  # frames that keep every stage busy
_RUNS_AT_ONCE = 2  # the board's limit
RUN_NUMBERS = 2 ** STATUS_BITS["runs"]
_HUNG = 10  # times the estimated cycles
_EARLIEST = 0.9  # of the estimated cycles: when the first run's end is first looked for
_LONGEST_WAIT = 0.05  # seconds
_OVERDUE_SHARE = 0.02  # a run that is late, as any simulated one is, is asked about ever more seldom


@dataclass
class Job:
    """One frame. Its ``result`` is there once the pipeline has handed it back."""

    engine: EngineDescription
    slot: Slot
    coded: memoryview
    download: Download
    writes: list[Request] = field(default_factory=list)
    run: int = 0  # the board's number for it
    started: float | None = None  # when its run was asked for, or the one before was seen to have ended
    cycles: int | None = None  # once the engine has finished it

    def result(self) -> EngineResult:
        upload, download = _span(self.writes), _span(self.download.requests())
        return EngineResult(
            self.download.maps(),
            self.cycles,
            download[1] - upload[0],
            engine=self.engine,
            upload_seconds=upload[1] - upload[0],
            download_seconds=download[1] - download[0],
        )


def _span(requests: list[Request]) -> tuple[float, float]:
    """When the first was sent, and when all had been answered."""
    return requests[0].posted_at, max(request.answered_at for request in requests)


class Pipeline:
    """``submit`` frames, and call ``step`` until each has come back. Frames take turns in the slots of memory."""

    def __init__(self, session: Session, backbone: Backbone, height: int, width: int, every_map: bool = False) -> None:
        """Refuses a model that the bitstream cannot run, without touching the board. Then load ``program``."""
        identity = session.identity
        self.engine = EngineDescription(
            identity.board, identity.engine, Clocks(identity.system_mhz, identity.array_mhz)
        )
        try:
            self.program = compile_program(backbone, identity.engine, height, width, slots=SLOTS)
        except LimitError as error:
            raise LimitError(f"{session.name}: {error}") from error
        self._session, self._channel, self._link = session, session.channel, session.channel.link
        self._backbone, self._shape = backbone, (height, width, COLOURS)
        self._writes = list(frame_writes(prod(self._shape), backbone.frame_coding))
        self._write = FRAME_WRITES[backbone.frame_coding]
        self._nodes = list(self.program.slots[0].maps) if every_map else backbone.outputs
        self._unread_runs = 1 if every_map else SLOTS  # the slots share the inner maps
        guess = estimate(self.program, self.engine.clocks).cycles
        self._cycle_limit = min(_HUNG * guess + 1_000_000, 2**32 - 2**28)
        self._first_guess, self._fewest_cycles = _EARLIEST * guess, 0
        self._submitted = 0
        self._poll: Request | None = None
        self._next_poll = 0.0
        self._reads_a_write = 1.0  # in full packets, while both have work
        self._reads_owed = 0.0
        self.jobs: deque[Job] = deque()
        # Every job is in one of these, but for those that have only their last replies to wait for.
        self._uploading: deque[Job] = deque()
        self._uploaded: deque[Job] = deque()
        self._running: deque[Job] = deque()

    def encode(self, frame: Frame) -> bytes:
        """A copy of the frame, as it will cross the link. Any thread may call this."""
        if frame.shape != self._shape or frame.dtype != np.uint8:
            raise ValueError(f"expected uint8 frames of shape {self._shape}, not {frame.dtype} {frame.shape}")
        return coded_frame(frame, self._backbone.frame_coding)

    def submit(self, coded: bytes, score: float = 0) -> None:
        """Cells of gated maps that cannot reach ``score`` may come back as zeros."""
        slot = self.program.slots[self._submitted % SLOTS]
        self._submitted += 1
        download = Download({node: slot.maps[node] for node in self._nodes}, self._backbone.gates, score)
        self._reads_a_write = max(len(download.waiting) / len(self._writes), 1)
        self.jobs.append(Job(self.engine, slot, memoryview(coded), download))
        self._uploading.append(self.jobs[-1])

    def idle_seconds(self) -> float:
        """For how long ``step`` would only wait for the engine, so that a caller can watch for new frames instead."""
        waiting = self._running and self._poll is None and self._channel.idle and not self._uploading
        if not waiting or self.jobs[0].cycles is not None or self._may_run():
            return 0
        return max(self._next_poll - self._link.now(), 0)

    def step(self) -> Job | None:
        """Post what can be posted, and wait a little for a reply. Returns the oldest job once it is complete."""
        if self._poll is not None and self._poll.reply is not None:
            self._read_status(self._poll)
        reading = None
        for job in self.jobs:
            if job.cycles is None:
                break
            if job.download.advance() and job is self.jobs[0]:
                return self.jobs.popleft()
            if reading is None and job.download.waiting:
                reading = job.download
        self._control()
        while self._transfer(reading):
            self._control()
        timed = self._running and self._poll is None and self._channel.idle
        self._channel.pump(self._next_poll - self._link.now() if timed else _LONGEST_WAIT)
        return None

    def _may_run(self) -> bool:
        ahead = len(self.jobs) - len(self._uploading) - len(self._uploaded)
        return bool(self._uploaded) and len(self._running) < _RUNS_AT_ONCE and ahead < self._unread_runs

    def _control(self) -> None:
        """Ask for the next run, and about the present one."""
        channel = self._channel
        while self._may_run() and channel.has_room(EMPTY_PACKET):
            job = self._uploaded.popleft()
            job.run, job.started = self._session.run(job.slot.entry), self._link.now()
            self._running.append(job)
        due = self._running and self._poll is None and self._link.now() >= self._next_poll
        if due and channel.has_room(EMPTY_PACKET):
            self._poll = channel.post(Command.STATUS)

    def _transfer(self, reading: Download | None) -> bool:
        """Fill the window with reads and writes, and return early, with True, at a frame's last write.

        The board takes them in order, so they are mixed to keep both wires busy.
        """
        channel, writes, owed = self._channel, self._writes, self._reads_owed
        reads = reading.waiting if reading else deque()
        # A slot is free once the engine has finished with its last frame.
        job = self._uploading[0] if self._uploading and len(self._uploaded) + len(self._running) < SLOTS else None
        while True:
            if reads and (owed >= 0 or job is None):
                if not channel.has_room(EMPTY_PACKET):
                    break
                requests, (address, words, skip) = reads.popleft()
                requests.append(channel.post(Command.READ_CODES, address, words, b"", skip))
                owed -= words / MAX_CODE_WORDS
            elif job is not None and channel.has_room(MAX_PACKET):
                start, words, part = writes[len(job.writes)]
                more = len(job.writes) + 1 < len(writes)
                job.writes.append(channel.post(self._write, job.slot.frame + start, words, job.coded[part], 0, more))
                owed = (owed if owed < 0 else 0) + self._reads_a_write
                if not more:
                    self._uploaded.append(self._uploading.popleft())
                    self._reads_owed = owed
                    return True
            else:
                break
        self._reads_owed = max(owed, -1)
        return False

    def _read_status(self, poll: Request) -> None:
        """Take in the runs that have ended, and ask again when the present one should."""
        status, now, self._poll = decode_status(poll.reply or b""), self._link.now(), None
        while self._running and (status.runs - self._running[0].run) % RUN_NUMBERS:
            job = self._running.popleft()
            job.cycles = status.cycles(job.run)
            self._fewest_cycles = min(self._fewest_cycles or job.cycles, job.cycles)
            if self._running:
                self._running[0].started = now
        self._next_poll = now
        if not self._running or not status.busy:
            return
        job, clocks = self._running[0], self.engine.clocks
        if (cycles := status.cycles(job.run)) > self._cycle_limit:
            raise UserError(
                f"{self._link.name}: the engine is still running after {cycles:,} cycles; "
                "its clock may be too fast: run bmyolo board --check, and build with a lower --array-mhz"
            )
        expected = self._fewest_cycles or self._first_guess
        overdue = now - (job.started or now) - clocks.seconds(expected)
        pause = min(_OVERDUE_SHARE * overdue, _LONGEST_WAIT)
        self._next_poll = max(poll.posted_at + min(clocks.seconds(expected - cycles), _LONGEST_WAIT), now + pause)
