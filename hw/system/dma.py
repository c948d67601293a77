"""The host's way into memory."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from boards.ddr3 import ADDRESS_BITS, WORD_BITS, WORD_BYTES
from boards.ports import MemoryPort

from ..protocol import HEADER_BITS, MAX_COUNT
from .adder import add_with_carry

BURST = 32  # words, a LUT RAM's depth: each turn at the memory costs the engine some 30 clocks, however short it is


class Dma(wiring.Component):
    """Moves evenly spaced words between a stream and the memory, in bursts.

    Ports:
        start: a pulse that begins a transfer. The next five ports are read with it.
        write: the words go from ``i`` to the memory, and not from the memory to ``o``.
        address: of the first word.
        count: of words.
        skip: words to pass over after each.
        byte_enables: the bytes of each word that a write changes.
        busy: rises a clock after ``start``, and falls once the memory has taken, or ``o`` has given, the last word.
        i: the words to write. Its ``ready`` is a register.
        o: the words that were read.
        memory: the DDR3, by way of the arbiter.
    """

    start: Any
    write: Any
    address: Any
    count: Any
    skip: Any
    byte_enables: Any
    busy: Any
    i: Any
    o: Any
    memory: Any

    def __init__(self) -> None:
        super().__init__(
            {
                "start": In(1),
                "write": In(1),
                "address": In(ADDRESS_BITS),
                "count": In(range(MAX_COUNT + 1)),
                "skip": In(HEADER_BITS["skip"]),
                "byte_enables": In(WORD_BYTES),
                "busy": Out(1),
                "i": In(stream.Signature(WORD_BITS)),
                "o": Out(stream.Signature(WORD_BITS)),
                "memory": Out(MemoryPort()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, write, read = self.memory.command, self.memory.write, self.memory.read
        request = Signal.like(command.payload, reset_less=True)
        left, byte_enables = Signal.like(self.count, reset_less=True), Signal(WORD_BYTES, reset_less=True)
        skip = Signal.like(self.skip, reset_less=True)
        size, asked, stored, taken = (  # words of this burst
            Signal(range(BURST + 1), name=name, reset_less=True) for name in ("size", "asked", "stored", "taken")
        )
        gathered, arrived = self.i.valid & self.i.ready, read.valid

        for name, put, word, out in (
            ("outgoing", gathered, self.i.payload, write.payload.data),
            ("incoming", arrived, read.payload, self.o.payload),
        ):
            m.submodules[name] = burst = Memory(shape=WORD_BITS, depth=BURST, init=[])
            writer, reader = burst.write_port(), burst.read_port(domain="comb")
            m.d.comb += [writer.addr.eq(stored), writer.data.eq(word), writer.en.eq(put)]
            m.d.comb += [reader.addr.eq(taken), out.eq(reader.data)]

        # ``stored != taken``, kept in a register because the executor enables 128 flip-flops with ``o.valid``.
        occupied = Signal()
        with m.If(write.ready | (self.o.valid & self.o.ready)):
            m.d.sync += [taken.eq(taken + 1), occupied.eq(stored != taken + 1)]
        with m.If(gathered | arrived):
            m.d.sync += [stored.eq(stored + 1), occupied.eq(1)]
        m.d.comb += [
            command.payload.eq(request),
            write.payload.enable.eq(byte_enables),
            write.valid.eq(request.write & occupied),
            self.o.valid.eq(~request.write & occupied),
            read.ready.eq(1),
        ]

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [left.eq(self.count), skip.eq(self.skip), byte_enables.eq(self.byte_enables)]
                m.d.sync += [request.address.eq(self.address), request.write.eq(self.write)]
                with m.If(self.start):
                    m.next = "size"
            with m.State("size"):
                m.d.sync += [size.eq(Mux(left >= BURST, BURST, left)), asked.eq(1), stored.eq(0), taken.eq(0)]
                with m.If(left == 0):
                    m.next = "idle"
                with m.Elif(request.write):
                    m.d.sync += self.i.ready.eq(1)
                    m.next = "gather"
                with m.Else():
                    m.next = "ask"
            with m.State("gather"), m.If(self.i.valid & (stored + 1 == size)):
                m.d.sync += self.i.ready.eq(0)
                m.next = "ask"
            with m.State("ask"):
                m.d.comb += command.valid.eq(1)
                with m.If(command.ready):
                    m.d.sync += [asked.eq(asked + 1), left.eq(left - 1)]
                    m.d.sync += request.address.eq(add_with_carry(request.address, skip, 1))
                    with m.If(asked == size):
                        m.next = "finish"
            with m.State("finish"), m.If(taken == size):
                m.next = "size"
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m
