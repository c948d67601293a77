"""A board as a target. A thread tends the link, so that the board works on while the host runs the head."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from hw.driver.channel import PATIENCE, ConnectionLostError, Link
from hw.driver.pipeline import DEPTH, Pipeline
from hw.driver.session import Session
from hw.protocol import CLAIM_SECONDS, Identity
from ref_model.backbone import Backbone, Frame, FrameResult
from ref_model.support.errors import UserError, one_line

from .read_ahead import live_depth, read_ahead

_KEEP_ALIVE_SECONDS = CLAIM_SECONDS / 3
_RECONNECT_SECONDS = 0.25  # between attempts

log = logging.getLogger(__name__)


@dataclass
class _Request:
    coded: bytes
    score: float
    future: Future[FrameResult] = field(default_factory=Future)


class BoardTarget:
    """Entering it claims the board and loads the model. Several threads may then ``run`` frames at once.

    If the board restarts or its link is lost, the next frame connects again and loads the model again, and the frames
    that were on their way are sent once more. ``identity`` is that of the bitstream that answered last.
    """

    identity: Identity

    def __init__(
        self,
        open_link: Callable[[], AbstractContextManager[Link]],
        backbone: Backbone,
        height: int,
        width: int,
        every_map: bool,
        patience: float = PATIENCE,
    ) -> None:
        self._open_link, self._patience = open_link, patience
        self._model = (backbone, height, width, every_map)
        self._arrivals: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._in_flight: deque[_Request] = deque()
        self._retrying = False  # whether those frames have outlived a connection, with no result since
        self._connection: ExitStack | None = None
        self._closed, self._closing = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        self._connect()
        self._thread = threading.Thread(target=self._tend, name=self._session.name, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._closing:  # nothing may follow the None, as nobody would answer it
            self._closed.set()
            self._arrivals.put(None)
        self._thread.join()

    def run(self, frames: Iterable[Frame], live: bool = False, score: float = 0) -> Iterator[FrameResult]:
        full = DEPTH + 1  # the caller works on one while the pipeline is full
        return read_ahead(frames, partial(self._submit, score=score), live_depth(1) if live else full)

    def _submit(self, frame: Frame, score: float) -> Future[FrameResult]:
        request = _Request(self._pipeline.encode(frame), score)
        with self._closing:
            if self._closed.is_set():
                raise self._closed_error()
            self._arrivals.put(request)
        return request.future

    def _closed_error(self) -> UserError:
        return UserError(
            f"{self._session.name}: the board was released while a stream was still running; "
            "read the results before close() or the end of the with block, or start a new stream"
        )

    def _connect(self) -> None:
        with ExitStack() as stack:
            session = Session(stack.enter_context(self._open_link()), self._patience)
            pipeline = Pipeline(session, *self._model)
            stack.enter_context(session).load(pipeline.program)
            self._session, self._pipeline, self.identity = session, pipeline, session.identity
            self._connection = stack.pop_all()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(OSError):  # a port that was unplugged may fail to close
                connection.close()

    def _reconnect(self) -> None:
        """A board that is starting up gets as long as a silent one does."""
        deadline = time.monotonic() + self._patience
        while self._connection is None:
            try:
                self._connect()
            except ConnectionLostError:
                if time.monotonic() > deadline or self._closed.wait(_RECONNECT_SECONDS):
                    raise
        log.warning("%s: lost the board, and connected to it again", one_line(self._session.name))
        for request in self._in_flight:
            self._pipeline.submit(request.coded, request.score)

    def _tend(self) -> None:
        try:
            while not self._closed.is_set():
                try:
                    self._step()
                except Exception as error:
                    self._recover(error)
        finally:
            self._in_flight.extend(iter(self._arrivals.get, None))
            self._fail(self._closed_error())
            self._disconnect()

    def _step(self) -> None:
        idle = self._pipeline.idle_seconds() if self._connection else 0
        if self._in_flight and self._arrivals.empty() and not idle:
            if self._connection is None:
                self._reconnect()
            elif job := self._pipeline.step():
                result = job.result()
                self._in_flight.popleft().future.set_result(result)
                self._retrying = False
            return
        try:
            request = self._arrivals.get(timeout=idle or _KEEP_ALIVE_SECONDS)
        except queue.Empty:
            if self._connection and not idle:
                self._session.status()  # keeps the claim
            return
        if request is None:
            self._arrivals.put(None)  # ``_tend`` reads up to it
            return
        self._in_flight.append(request)
        if self._connection:
            self._pipeline.submit(request.coded, request.score)

    def _recover(self, error: Exception) -> None:
        """The board's state is unknown now. A frame gets one more try, in case it is what restarts the board."""
        lost = self._connection is not None and isinstance(error, ConnectionLostError)
        self._retrying = lost and bool(self._in_flight) and not self._retrying
        if not self._retrying:
            self._fail(error)
        self._disconnect()

    def _fail(self, error: Exception) -> None:
        while self._in_flight:
            self._in_flight.popleft().future.set_exception(error)
