"""Requests that are carried out once and in order, over a link that loses, repeats, reorders and damages packets."""

import secrets
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from ref_model.support.errors import UserError

from ..packets import decode_reply, encode_request
from ..protocol import EMPTY_PACKET, HEADER_BITS, QUERIES, QUEUE_PACKETS, VERSION, Command, Outcome
from ..transfers import ANSWER_EVERY, WINDOW_BYTES

SEQUENCES = 2 ** HEADER_BITS["sequence"]
_MOST_AT_ONCE = 8  # replies that are read before more requests are sent
_UNNUMBERED = (Command.IDENTIFY, Command.CLAIM)  # they come before the numbering starts
PATIENCE = 5.0  # seconds without progress
_LONGEST_TIMEOUT = 1.0  # seconds before a request is sent again
# After each answer the timeout shrinks by the first factor, but stays the second times the wait for that answer.
_TIMEOUT_DECAY, _TIMEOUT_MARGIN = 0.8, 3


class Link(Protocol):
    name: str
    advice: str  # what to check when nothing answers
    shortest_timeout: float  # seconds

    def send(self, packet: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes | None:
        """The next packet, or None if none comes in time."""

    def now(self) -> float:
        """Seconds, on the clock that ``timeout`` runs by."""


class BoardBusyError(UserError):
    """Another client holds the board."""


class ConnectionLostError(UserError):
    """The board has restarted or cannot be reached, so a new connection may succeed."""


class SilenceError(ConnectionLostError):
    """Nothing has answered for too long."""


@dataclass(slots=True)
class Request:
    command: Command
    sequence: int
    packet: bytes
    posted_at: float  # by the link's clock
    reply: bytes | None = None  # its payload
    answered_at: float = 0
    executed: bool = False  # as a later reply shows, though its own may be lost


class Channel:
    """Go-back-N: the board drops whatever follows a missing request, and says so.

    A query whose reply is lost is carried out again, perhaps after later requests. So wait for a query's reply
    before posting anything that would change it.

    A quiet request is answered by the reply to any later one, so one that is not quiet must follow it.
    """

    def __init__(self, link: Link, patience: float = PATIENCE) -> None:
        self.link, self.patience = link, patience
        self.sent = self.resent = 0
        self._client = secrets.randbits(HEADER_BITS["client"])
        self._sequence = 0
        self._pending: deque[Request] = deque()  # from the oldest unanswered request on
        self._room, self._quiet_run = WINDOW_BYTES, 0
        self._timeout = link.shortest_timeout
        self._last_event = self._last_progress = link.now()
        self._rewound = False  # the window has been sent again since the last answer

    @property
    def idle(self) -> bool:
        return not self._pending

    def has_room(self, packet_bytes: int) -> bool:
        """Whether the board's queue could hold such a request as well as all the unanswered ones."""
        return packet_bytes <= self._room and len(self._pending) < QUEUE_PACKETS

    def post(
        self,
        command: Command,
        address: int = 0,
        amount: int = 0,
        payload: bytes | memoryview = b"",
        skip: int = 0,
        quiet: bool = False,
    ) -> Request:
        """Send a request, as soon as the window has room. ``quiet`` lets it go without a reply of its own."""
        size = EMPTY_PACKET + len(payload)
        while not self.has_room(size):
            self.pump()
        if command in _UNNUMBERED:
            sequence = SEQUENCES - 1 - command
        else:
            sequence, self._sequence = self._sequence, (self._sequence + 1) % SEQUENCES
        self._quiet_run = (self._quiet_run + 1) % ANSWER_EVERY if quiet else 0
        packet = encode_request(self._client, sequence, command, address, amount, payload, skip, self._quiet_run > 0)
        request = Request(command, sequence, packet, self.link.now())
        if not self._pending:
            self._last_event = self._last_progress = request.posted_at
        self._pending.append(request)
        self._room -= size
        self.link.send(packet)
        self.sent += 1
        return request

    def wait(self, request: Request) -> bytes:
        while request.reply is None:
            self.pump()
        return request.reply

    def call(self, command: Command, address: int = 0, amount: int = 0, payload: bytes = b"") -> bytes:
        return self.wait(self.post(command, address, amount, payload))

    def pump(self, longest: float = _LONGEST_TIMEOUT) -> None:
        """Deal with the packets that have come, or with a timeout. With neither, wait for ``longest`` seconds."""
        if self._pending:
            longest = min(longest, self._last_event + self._timeout - self.link.now())
        for _ in range(_MOST_AT_ONCE):
            if (packet := self.link.receive(max(longest, 0))) is None:
                break
            if reply := decode_reply(self._client, packet):
                self._handle_reply(*reply)
            if not self._pending:
                return
            longest = 0
        now = self.link.now()
        if not self._pending:
            return
        if now - self._last_progress > self.patience:
            self._abandon()
            raise SilenceError(f"{self.link.name}: no answer for {self.patience:g} s; {self.link.advice}")
        if now >= self._last_event + self._timeout:
            self._timeout = min(2 * self._timeout, max(_LONGEST_TIMEOUT, self.link.shortest_timeout))
            self._resend(self._pending)

    def _abandon(self) -> None:
        self._pending.clear()
        self._room = WINDOW_BYTES

    def _resend(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if request.reply is None:
                self.link.send(request.packet)
                self.resent += 1
        self._last_event = self.link.now()

    def _handle_reply(self, version: int, code: int, sequence: int, payload: bytes) -> None:
        position = (sequence - self._pending[0].sequence) % SEQUENCES if self._pending else 0
        if position >= len(self._pending) or (request := self._pending[position]).reply is not None:
            return
        if code == Outcome.DONE:
            self._mark_answered(position, payload)
        elif code == Outcome.EARLY:
            # All that was sent behind a lost request is refused in turn: go back once, not for each refusal.
            if not self._rewound and not request.executed:
                self._rewound = True
                self._resend(each for each in self._pending if not each.executed)
        elif code >= min(Outcome):
            self._abandon()
            raise self._refusal(code, version, request.command)

    def _mark_answered(self, position: int, payload: bytes) -> None:
        now = self.link.now()
        needed = min(_TIMEOUT_MARGIN * (now - self._last_event), _LONGEST_TIMEOUT)
        self._timeout = max(self.link.shortest_timeout, _TIMEOUT_DECAY * self._timeout, needed)
        self._last_event = self._last_progress = now
        answered, self._rewound = self._pending[position], False
        answered.reply, answered.answered_at = payload, now
        answered.executed = True
        for request in islice(self._pending, position):
            if request.reply is None and request.command not in QUERIES:
                request.reply, request.answered_at = b"", now
            elif request.reply is None and not request.executed:
                self._resend([request])
            request.executed = True
        while self._pending and self._pending[0].reply is not None:
            self._room += len(self._pending.popleft().packet)

    def _refusal(self, code: int, version: int, command: Command) -> UserError:
        name = self.link.name
        if code == Outcome.BUSY:
            return BoardBusyError(f"{name}: the board is busy with another client; stop that one, or use another board")
        if code == Outcome.UNCLAIMED:
            return ConnectionLostError(
                f"{name}: the board was reset, or taken by another client, during the run; run it again"
            )
        if code == Outcome.BAD_VERSION:
            return UserError(
                f"{name}: the board's bitstream is from {'an older' if version < VERSION else 'a newer'} release "
                f"(protocol version {version}, and this release has {VERSION}); "
                "build it again with python -m hw.build, and load it"
            )
        return UserError(f"{name}: the board refused {command.name} (outcome {code:#x}); reset it and try again")
