"""Several targets as one."""

import copy
import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Protocol

from ref_model.backbone import Frame, FrameResult

from .read_ahead import live_depth, read_ahead


class Target(Protocol):
    def run(self, frames: Iterable[Frame], live: bool = False, score: float = 0) -> Iterator[FrameResult]:
        """One result for each frame, in order. No result waits for a later frame.

        With ``live`` it reads at most ``live_depth`` frames ahead, which gives up some speed for a short delay.
        Cells of gated maps that cannot reach ``score`` may come back as zeros.
        """


class _Dispatcher:
    """One run over several targets. Each asks for a frame whenever it has room, so a slow one takes fewer."""

    def __init__(self) -> None:
        self._asked = threading.Semaphore(0)
        self._offered: queue.SimpleQueue[tuple[Frame, Future[FrameResult]] | None] = queue.SimpleQueue()
        self._stopped = False

    def on_demand(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """A camera's frame is not read before a target can take it, or it would grow stale in a queue."""
        source = iter(frames)
        while self._asked.acquire() and not self._stopped and (frame := next(source, None)) is not None:
            yield frame

    def submit(self, frame: Frame) -> Future[FrameResult]:
        future: Future[FrameResult] = Future()
        self._offered.put((copy.copy(frame), future))  # a camera may reuse its buffer
        return future

    def stop(self) -> None:
        self._stopped = True
        self._asked.release()
        self._offered.put(None)

    def _take(self, taken: deque[Future[FrameResult]]) -> Iterator[Frame]:
        while True:
            self._asked.release()
            offer = self._offered.get()
            if offer is None or self._stopped:
                self._offered.put(None)  # for the other targets
                return
            taken.append(offer[1])
            yield offer[0]

    def work(self, target: Target, live: bool, score: float) -> None:
        taken: deque[Future[FrameResult]] = deque()
        try:
            for result in target.run(self._take(taken), live, score):
                taken.popleft().set_result(result)
        except BaseException as error:
            if not taken:  # an error reaches the caller only in the place of a frame's result
                next(self._take(taken), None)
            if taken:
                taken[0].set_exception(error)


class Spread:
    """Each target works in a thread of its own. A failure follows the results of all the frames before it."""

    FRAMES_AHEAD = 8  # for each target: those on their way, and results that wait for a slower target's

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = targets

    def run(self, frames: Iterable[Frame], live: bool = False, score: float = 0) -> Iterator[FrameResult]:
        dispatcher = _Dispatcher()
        threads = [
            threading.Thread(target=dispatcher.work, args=[each, live, score], daemon=True) for each in self.targets
        ]
        for thread in threads:
            thread.start()
        depth = live_depth(len(threads)) if live else self.FRAMES_AHEAD * len(threads)
        results = read_ahead(dispatcher.on_demand(frames), dispatcher.submit, depth)
        try:
            while (result := next(results, None)) is not None:
                yield result
        finally:
            dispatcher.stop()  # first, since the reader may be waiting for a target to ask
            results.close()
            for thread in threads:
                if thread is not threading.current_thread():
                    thread.join()
