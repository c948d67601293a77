"""UDP and serial links to a board, by URL."""

import selectors
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from urllib.parse import parse_qsl, urlsplit

import serial

from hw.config import engine_for
from hw.driver.channel import PATIENCE, ConnectionLostError, Link
from hw.packets import slip_decode, slip_encode
from hw.protocol import BAUD, MAX_PACKET, SLIP_END, UDP_PORT
from hw.transfers import ANSWER_EVERY
from ref_model.backbone import Backbone
from ref_model.support.errors import UserError

from ..defaults import BOARD
from .board import BoardTarget


class UdpLink:
    advice = (
        "check the cable and that the board's first LED blinks; if ping works, the bitstream's --host-ip is not "
        "this machine's address, or a firewall drops the replies"
    )
    shortest_timeout = 0.01
    now = staticmethod(time.monotonic)

    def __init__(self, url: str) -> None:
        self.name = url
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, UDP_PORT if parts.port is None else parts.port
        except ValueError:
            host, port = None, 0
        if not host or not port or parts.path.strip("/") or parts.query or parts.username:
            raise UserError(f"{url}: not a board's address; use udp://HOST or udp://HOST:PORT, with a port in 1..65535")
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)  # with a timeout, Python would make two system calls of every send
        self._readable = selectors.DefaultSelector()
        self._readable.register(self._socket, selectors.EVENT_READ)
        try:
            self._socket.connect((host, port))
        except (OSError, UnicodeError) as error:
            self.close()
            raise ConnectionLostError(
                f"{url}: cannot reach it ({error}); give the IPv4 address that the build had as --ip"
            ) from error

    def _check(self, error: OSError) -> None:
        """Most errors only lose a packet: a cable that is out may come back in time."""
        if isinstance(error, ConnectionError):
            raise ConnectionLostError(f"{self.name}: nothing listens there; check the address and the port") from error

    def send(self, packet: bytes) -> None:
        try:
            self._socket.send(packet)
        except OSError as error:
            self._check(error)

    def receive(self, timeout: float) -> bytes | None:
        try:
            if not timeout or self._readable.select(timeout):
                return self._socket.recv(MAX_PACKET + 1)
        except OSError as error:
            self._check(error)
        return None

    def close(self) -> None:
        self._readable.close()
        self._socket.close()


class SerialLink:
    advice = (
        "check that the board's first LED blinks, that this is the second of its two USB serial ports, and that "
        "the URL ends in ?baud=N if the build had --baud N"
    )
    now = staticmethod(time.monotonic)

    def __init__(self, url: str) -> None:
        self.name = url
        device, _, query = url.removeprefix("serial://").partition("?")
        options = dict(parse_qsl(query, keep_blank_values=True))
        baud = options.pop("baud", str(BAUD))
        if not device or options or not baud.isdecimal() or not 0 < int(baud[:12]) < 2**31:
            raise UserError(
                f"{url}: not a serial port; use serial://PORT or serial://PORT?baud=N, as in serial:///dev/ttyUSB1"
            )
        try:
            self._port = serial.Serial(device, int(baud), timeout=0, write_timeout=30, exclusive=True)
        except (OSError, ValueError) as error:
            raise ConnectionLostError(
                f"{url}: {error}; check the port's name, that no other program has it, and that you may use it"
            ) from error
        with suppress(AttributeError, ValueError, NotImplementedError):  # Linux's USB adapters only
            self._port.set_low_latency_mode(True)
        # The full packets that share a reply, that reply, and the 16 ms for which an FTDI chip may sit on a short one.
        self.shortest_timeout = (ANSWER_EVERY + 1) * MAX_PACKET * 10 / int(baud) + 0.03
        self._frames: deque[bytes] = deque()
        self._partial = b""

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, serial.serialutil.SerialException) as error:
            raise ConnectionLostError(f"{self.name}: the port failed ({error}); check the USB cable") from error

    def send(self, packet: bytes) -> None:
        with self._reporting():
            self._port.write(slip_encode(packet))

    def receive(self, timeout: float) -> bytes | None:
        deadline = self.now() + timeout
        with self._reporting():
            while not self._frames:
                if not (waiting := self._port.in_waiting) and timeout:
                    time.sleep(0.0002)  # changing a port's timeout would set the whole port up again
                *frames, partial = (self._partial + self._port.read(waiting)).split(bytes([SLIP_END]))
                self._frames.extend(filter(None, frames))
                self._partial = partial[-2 * MAX_PACKET :]
                if self.now() >= deadline:
                    break
        return slip_decode(self._frames.popleft()) if self._frames else None

    def close(self) -> None:
        self._port.close()


@contextmanager
def _board_url(url: str, board: str, size: str) -> Iterator[str]:
    """``sim`` starts a virtual ``board``, and stops it afterwards."""
    if url == "sim":
        from sim.board.virtual_board import virtual_board

        with virtual_board(board, engine_for(board, size)) as virtual:
            yield virtual.url
    else:
        yield url


def _connect(url: str) -> AbstractContextManager[Link]:
    if not url.startswith(("udp://", "serial://")):
        raise UserError(f"{url!r} is not a board; use sim, udp://HOST[:PORT] or serial://PORT")
    return closing(UdpLink(url) if url.startswith("udp://") else SerialLink(url))


@contextmanager
def open_link(url: str, board: str = BOARD, size: str = "full") -> Iterator[Link]:
    """``board`` and ``size`` pick the design that ``sim`` simulates."""
    with _board_url(url, board, size) as address, _connect(address) as link:
        yield link


@contextmanager
def open_board(
    url: str,
    backbone: Backbone,
    height: int,
    width: int,
    every_map: bool = False,
    board: str = BOARD,
    patience: float = PATIENCE,
) -> Iterator[BoardTarget]:
    """A board with the model loaded. ``board`` picks the design that ``sim`` simulates."""
    with (
        _board_url(url, board, "full") as address,
        BoardTarget(lambda: _connect(address), backbone, height, width, every_map, patience) as target,
    ):
        yield target
