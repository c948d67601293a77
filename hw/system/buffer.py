"""A queue of whole packets, from which one that is half written can be taken back."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ..protocol import QUEUE_PACKETS
from .streams import packet_stream

_SLACK = 4  # bytes kept free, because ``i.ready`` is two clocks old
_BEAT_BITS = 9  # a byte and ``last``


class PacketBuffer(wiring.Component):
    """Holds ``depth`` bytes of packets. None of a packet comes out before it is committed.

    Packets that have sideband fields are also limited to ``QUEUE_PACKETS``.

    Ports:
        i: a packet's bytes. Its sideband fields are read at ``commit``.
        commit: lets the packet out. Pulse it a clock or more after the last byte.
        cancel: forgets all the bytes since the last ``commit``.
        o: each packet with no gaps, at a byte a clock, from three clocks after its ``commit``.
    """

    i: Any
    o: Any
    commit: Any
    cancel: Any

    def __init__(self, *, depth: int, **sideband: int) -> None:
        if depth & (depth - 1):
            raise ValueError(f"depth must be a power of two, not {depth}")
        self._depth, self._sideband_bits = depth, sum(sideband.values())
        packets = packet_stream(**sideband)
        super().__init__({"i": In(packets), "o": Out(packets), "commit": In(1), "cancel": In(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.memory = memory = Memory(shape=_BEAT_BITS, depth=self._depth, init=[])
        writer, reader = memory.write_port(), memory.read_port()
        written, committed, read = (Signal(range(self._depth), name=name) for name in ("written", "committed", "read"))

        m.d.comb += [
            writer.addr.eq(written),
            writer.data.eq(Cat(self.i.payload.data, self.i.payload.last)),
            writer.en.eq(self.i.valid & self.i.ready),
        ]
        with m.If(self.cancel):
            m.d.sync += written.eq(committed)
        with m.Elif(writer.en):
            m.d.sync += written.eq(written + 1)
        with m.If(self.commit):
            m.d.sync += committed.eq(written)
        used, room = Signal.like(written, reset_less=True), Signal()
        m.d.sync += [used.eq(written - read), room.eq(used < self._depth - _SLACK)]
        m.d.comb += self.i.ready.eq(room)

        fetched, held, waiting = Signal(), Signal(_BEAT_BITS, reset_less=True), read != committed
        m.d.comb += [
            reader.addr.eq(read),
            reader.en.eq(self.o.ready | ~self.o.valid),
            Cat(self.o.payload.data, self.o.payload.last).eq(held),
        ]
        with m.If(reader.en):
            m.d.sync += [fetched.eq(waiting), self.o.valid.eq(fetched), held.eq(reader.data)]
            with m.If(waiting):
                m.d.sync += read.eq(read + 1)

        if self._sideband_bits:
            m.submodules.sideband = sideband = SyncFIFO(width=self._sideband_bits, depth=QUEUE_PACKETS)
            m.d.comb += [
                sideband.w_data.eq(self.i.payload.as_value()[_BEAT_BITS:]),
                sideband.w_en.eq(self.commit),
                self.o.payload.as_value()[_BEAT_BITS:].eq(sideband.r_data),
                sideband.r_en.eq(self.o.valid & self.o.ready & self.o.payload.last),
            ]
            with m.If(~sideband.w_rdy | self.commit):
                m.d.sync += room.eq(0)
        return m
