"""The real driver on a simulated board, in simulated time: for frame rates and cycle counts that no load can spoil."""

import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice

from hw.config import EngineConfig
from hw.driver.pipeline import DEPTH, Pipeline
from hw.driver.session import Session
from hw.estimates.link import Wire
from hw.protocol import TICKS_PER_SECOND
from ref_model.backbone import Backbone, Frame, FrameResult

from .simulator import RunTrace, Simulator

FEWEST_STREAMED = 3  # frames that give a rate


class SimulatedLink:
    """Time passes only while the driver waits."""

    name = "the simulated link"
    advice = "this is a fault in bmyolo"
    shortest_timeout = 0.01

    def __init__(self, simulator: Simulator, latency: float = 0, port: int = 1) -> None:
        self.simulator, self.latency, self._port = simulator, latency, port
        self._hz = round(simulator.board.system_mhz * 1e6)
        self._arriving: deque[tuple[int, bytes]] = deque()

    def now(self) -> float:
        return self.simulator.state.clock / self._hz

    def send(self, packet: bytes) -> None:
        self.simulator.send(packet, self._port)

    def receive(self, timeout: float) -> bytes | None:
        state, tick_clocks = self.simulator.state, self._hz // TICKS_PER_SECOND
        deadline = state.clock + int(timeout * self._hz) + 1
        while not (self._arriving and self._arriving[0][0] <= state.clock):
            before, until = state.clock, min(deadline, self._arriving[0][0]) if self._arriving else deadline
            if before >= deadline:
                return None
            if state.quiet:
                state.clock = until
            elif (reply := self.simulator.advance(until - before)) and reply[1] == self._port:
                self._arriving.append((state.clock + round(self.latency * self._hz), reply[0]))
            state.ticks += state.clock // tick_clocks - before // tick_clocks
        return self._arriving.popleft()[1]


def stream(pipeline: Pipeline, frames: Iterable[Frame], score: float = 0) -> Iterator[FrameResult]:
    """Keep the pipeline full, with no thread."""
    waiting = iter(frames)
    while True:
        while len(pipeline.jobs) < DEPTH and (frame := next(waiting, None)) is not None:
            pipeline.submit(pipeline.encode(frame), score)
        if not pipeline.jobs:
            return
        if job := pipeline.step():
            yield job.result()


@dataclass(frozen=True)
class Streamed:
    results: list[FrameResult]
    times: list[float]  # seconds from the first frame's first byte to each frame's maps

    @property
    def latency(self) -> float:
        return self.times[0]

    @property
    def frames_per_second(self) -> float:
        """From a line through the times, since a frame with many open cells comes late without delaying the next."""
        if len(self.times) < FEWEST_STREAMED:
            raise ValueError(f"a frame rate needs at least {FEWEST_STREAMED} frames, not {len(self.times)}")
        return 1 / statistics.linear_regression(range(len(self.times)), self.times).slope


class Bench:
    """A simulated board with a model loaded."""

    def __init__(self, link: SimulatedLink, pipeline: Pipeline) -> None:
        self._link, self._pipeline = link, pipeline

    def run(self, frame: Frame) -> tuple[FrameResult, RunTrace]:
        """One frame, with no other traffic in the memory."""
        (result,) = stream(self._pipeline, [frame])
        return result, self._link.simulator.trace()

    def stream(self, frames: list[Frame], score: float = 0, tick: Callable[[], object] = lambda: None) -> Streamed:
        """Over the board's Ethernet, from a host that takes the ``Wire``'s latency to answer.

        One frame has the board to itself. More are followed by others, so that the last are as busy as the rest, and
        that leaves the board unfit for more runs.
        """
        link, board = self._link, self._link.simulator.board
        wire = Wire.ethernet(board)
        link.simulator.pace(round(wire.byte_seconds / board.clocks.seconds(1)), wire.packet_overhead)
        link.latency, start, streamed = wire.latency, link.now(), Streamed([], [])
        for result in islice(stream(self._pipeline, cycle(frames) if frames[1:] else frames, score), len(frames)):
            streamed.results.append(result)
            streamed.times.append(link.now() - start)
            tick()
        link.simulator.pace(1, 0)
        link.latency = 0
        return streamed


@contextmanager
def open_bench(board: str, config: EngineConfig, backbone: Backbone, height: int, width: int) -> Iterator[Bench]:
    with Simulator(board, config) as simulator:
        link = SimulatedLink(simulator)
        session = Session(link)
        pipeline = Pipeline(session, backbone, height, width)
        with session:
            session.load(pipeline.program)
            yield Bench(link, pipeline)
