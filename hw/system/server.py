"""The board's end of the protocol, on both links."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from boards.ports import BytePort, ControlPort, LinkPort, MemoryPort

from .arbiter import Arbiter
from .executor import Executor
from .framing import ReplyQueue, RequestQueue
from .launcher import EnginePort
from .slip import SlipReceiver, SlipSender


class Server(wiring.Component):
    """Requests from both links share one queue, and each reply goes back the way its request came.

    Ports:
        link: UDP payloads, to and from the Ethernet core.
        serial: bytes, to and from the UART.
        memory: the DDR3 controller's port.
        control: the DDR3 controller's registers.
        engine: the engine's controls.
        engine_memory: the engine's memory port, which shares ``memory`` with the host's requests.
        tick: pulse it at ``TICKS_PER_SECOND``.
        held: a client holds the board.
        working: stays clear only while no packet is on its way through, so that a simulator may sleep.
    """

    link: Any
    serial: Any
    memory: Any
    control: Any
    engine: Any
    engine_memory: Any
    tick: Any
    held: Any
    working: Any

    def __init__(self, *, identity: bytes) -> None:
        self._identity = identity
        super().__init__(
            {
                "link": Out(LinkPort()),
                "serial": Out(BytePort()),
                "memory": Out(MemoryPort()),
                "control": Out(ControlPort()),
                "engine": Out(EnginePort()),
                "engine_memory": In(MemoryPort()),
                "tick": In(1),
                "held": Out(1),
                "working": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.slip_receiver = receiver = SlipReceiver()
        m.submodules.slip_sender = sender = SlipSender()
        m.submodules.requests = requests = RequestQueue()
        m.submodules.executor = executor = Executor(identity=self._identity)
        m.submodules.replies = replies = ReplyQueue()
        m.submodules.arbiter = arbiter = Arbiter()
        for source, sink in (
            (wiring.flipped(self.serial.receive), receiver.i),
            (requests.o, executor.i),
            (executor.o, replies.i),
            (sender.o, wiring.flipped(self.serial.send)),
            (executor.control, wiring.flipped(self.control)),
            (executor.engine, wiring.flipped(self.engine)),
            (executor.memory, arbiter.host),
            (wiring.flipped(self.engine_memory), arbiter.engine),
            (arbiter.memory, wiring.flipped(self.memory)),
        ):
            wiring.connect(m, source, sink)
        m.d.comb += [executor.tick.eq(self.tick), executor.dropped.eq(requests.dropped), self.held.eq(executor.held)]
        m.d.sync += self.working.eq(requests.i.valid | ~executor.idle | replies.o.valid)
        self._merge(m, receiver.o, requests.i)
        self._route(m, replies, sender.i)
        return m

    def _merge(self, m: Module, serial: Any, merged: Any) -> None:
        """Ethernet is listened to, except while a whole serial packet is copied in."""
        ethernet, copying, in_packet = self.link.receive, Signal(), Signal()
        m.d.comb += [
            merged.valid.eq(Mux(copying, serial.valid, ethernet.valid)),
            merged.payload.data.eq(Mux(copying, serial.payload.data, ethernet.payload.data)),
            merged.payload.last.eq(Mux(copying, serial.payload.last, ethernet.payload.last)),
            merged.payload.port.eq(ethernet.payload.port),
            merged.payload.serial.eq(copying),
            ethernet.ready.eq(merged.ready & ~copying),
            serial.ready.eq(merged.ready & copying),
        ]
        with m.If(merged.valid & merged.ready):
            m.d.sync += in_packet.eq(~merged.payload.last)
            with m.If(merged.payload.last):
                m.d.sync += copying.eq(0)
        with m.Elif(~in_packet):
            m.d.sync += copying.eq(serial.valid)

    def _route(self, m: Module, replies: ReplyQueue, serial: Any) -> None:
        ethernet, reply = self.link.send, replies.o.payload
        m.d.comb += [
            ethernet.valid.eq(replies.o.valid & ~reply.serial),
            serial.valid.eq(replies.o.valid & reply.serial),
            replies.o.ready.eq(Mux(reply.serial, serial.ready, ethernet.ready)),
            ethernet.payload.port.eq(reply.port),
            ethernet.payload.length.eq(replies.length),
        ]
        for sink in (ethernet, serial):
            m.d.comb += [sink.payload.data.eq(reply.data), sink.payload.last.eq(reply.last)]
