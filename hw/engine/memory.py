"""The engine's side of the memory port: bursts of reads, bursts of writes, and who goes next."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from boards.ddr3 import ADDRESS_BITS, WORD_BITS
from boards.ports import MemoryPort, MemoryWrite

from ..config import WORD_CHANNELS, EngineConfig
from ..instructions import CODE_BITS, Store
from .layouts import Code
from .pipeline import Queue, delayed, wire

BURST = 16  # DDR3 loses a dozen clocks at each change of direction or row, so nobody starts for fewer words
Span = data.StructLayout({"address": ADDRESS_BITS, "words": ADDRESS_BITS})
Addresses = stream.Signature(ADDRESS_BITS)
Words = stream.Signature(WORD_BITS, always_ready=True)


class Reader(wiring.Component):
    """Asks for each span's words, but never for more than ``capacity`` beyond the ``released`` count.

    With no ``length_bits``, the first span never ends.

    Ports:
        span: runs of consecutive words to read.
        released: how many words, of all so far, their user has made room for again.
        request: their addresses, for the arbiter.
    """

    def __init__(self, *, capacity: int, length_bits: int | None) -> None:
        self._capacity, self._length_bits = capacity, length_bits
        super().__init__(
            {"span": In(stream.Signature(Span)), "released": In(capacity.bit_length()), "request": Out(Addresses)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        busy, bursting = Signal(), Signal()
        asked = Signal.like(self.released)
        held = wire(m, len(asked), asked - self.released, "held")
        with m.If(held >= self._capacity - 1):  # one more may be on offer, and must stay so until it is taken
            m.d.sync += bursting.eq(bursting & busy & ~self.request.ready)
        with m.Elif(held < self._capacity - BURST):
            m.d.sync += bursting.eq(1)

        address = Signal(ADDRESS_BITS, reset_less=True)
        m.d.comb += [
            self.span.ready.eq(~busy),
            self.request.valid.eq(busy & bursting),
            self.request.payload.eq(address),
        ]
        with m.If(~busy):
            m.d.sync += [busy.eq(self.span.valid), address.eq(self.span.p.address)]
        with m.Elif(bursting & self.request.ready):
            m.d.sync += [address.eq(address + 1), asked.eq(asked + 1)]
        if self._length_bits:
            left = Signal(self._length_bits, reset_less=True)
            with m.If(~busy):
                m.d.sync += left.eq(self.span.p.words)
            with m.Elif(bursting & self.request.ready):
                m.d.sync += [busy.eq(left != 1), left.eq(left - 1)]
        return m


class ReadQueue(wiring.Component):
    """A reader with a queue for its words, since the memory cannot be told to wait.

    Ports:
        span: runs of consecutive words to read.
        request: their addresses, for the arbiter.
        reply: the words, from the arbiter.
        o: the same words, when their user is ready.
    """

    def __init__(self, *, depth: int, length_bits: int | None) -> None:
        self._depth, self._length_bits = depth, length_bits
        super().__init__(
            {
                "span": In(stream.Signature(Span)),
                "request": Out(Addresses),
                "reply": In(Words),
                "o": Out(stream.Signature(WORD_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.reader = reader = Reader(capacity=self._depth, length_bits=self._length_bits)
        m.submodules.queue = queue = Queue(WORD_BITS, self._depth)
        wiring.connect(m, wiring.flipped(self.span), reader.span)
        wiring.connect(m, reader.request, wiring.flipped(self.request))
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        m.d.comb += [queue.i.payload.eq(self.reply.payload), queue.i.valid.eq(self.reply.valid)]
        released = Signal.like(reader.released)
        m.d.sync += released.eq(released + (self.o.valid & self.o.ready))
        m.d.comb += reader.released.eq(released)
        return m


def output_layout(config: EngineConfig) -> data.StructLayout:
    codes = data.ArrayLayout(Code, config.filters)
    return data.StructLayout({"codes": codes, "lane": Store.widths()["lane"], "address": ADDRESS_BITS})


class Writer(wiring.Component):
    """Gathers words into bursts, and holds each until the memory takes it. ``room`` promises 32 free places.

    Ports:
        i: a pixel's codes, with their word's address and their lane of it.
        room: more may come.
        request: the addresses, for the arbiter.
        write: the data and byte enables, in the same order.
        written: how many words the memory has taken.
    """

    DEPTH = 512

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(output_layout(config), always_ready=True)),
                "room": Out(1),
                "request": Out(Addresses),
                "write": Out(stream.Signature(MemoryWrite)),
                "written": Out(ADDRESS_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        filters, word = self._config.filters, self.i.payload
        lanes = WORD_CHANNELS // filters
        held = data.StructLayout({"codes": word.codes.shape(), "lane": range(lanes)})
        m.submodules.addresses = addresses = Queue(ADDRESS_BITS, self.DEPTH, buffered=True)
        m.submodules.words = words = Queue(held, self.DEPTH, buffered=True)
        m.d.comb += [addresses.i.valid.eq(self.i.valid), addresses.i.payload.eq(word.address)]
        m.d.comb += [words.i.valid.eq(self.i.valid), words.i.payload.eq(Cat(word.codes, word.lane))]
        m.d.sync += self.room.eq(words.level < self.DEPTH - 34)

        quiet, bursting = Signal(range(BURST)), Signal()
        m.d.sync += quiet.eq(Mux(self.i.valid, 0, quiet + 1))
        with m.If(~addresses.o.valid):
            m.d.sync += bursting.eq(0)
        with m.Elif((addresses.level >= 4 * BURST) | quiet.all()):
            m.d.sync += bursting.eq(1)
        m.d.comb += [
            self.request.valid.eq(addresses.o.valid & bursting),
            self.request.payload.eq(addresses.o.payload),
            addresses.o.ready.eq(self.request.ready & bursting),
        ]

        head = words.o.payload
        m.d.comb += [
            self.write.valid.eq(words.o.valid),
            self.write.p.data.eq(Cat(Cat(code, Const(0, 8 - CODE_BITS)) for code in head.codes).replicate(lanes)),
            self.write.p.enable.eq(Cat((head.lane == lane).replicate(filters) for lane in range(lanes))),
            words.o.ready.eq(self.write.ready),
        ]
        m.d.sync += self.written.eq(self.written + (words.o.valid & self.write.ready))
        return m


class Arbiter(wiring.Component):
    """Gives the port to the readers and the writer in turn, a burst at a time, and routes replies back.

    With ``halt`` it starts nothing new; ``quiet`` then says that the memory owes and is owed nothing.

    Ports:
        reads: each reader's addresses.
        replies: each reader's words.
        writes: the writer's addresses.
        write: the writer's data.
        memory: the port that they share.
        halt: start nothing new.
        quiet: with ``halt``, no access is open.
    """

    OPEN_READS = 64
    LONGEST_TURN = 64

    def __init__(self, *, readers: int) -> None:
        super().__init__(
            {
                "reads": In(Addresses).array(readers),
                "replies": Out(Words).array(readers),
                "writes": In(Addresses),
                "write": In(stream.Signature(MemoryWrite)),
                "memory": Out(MemoryPort()),
                "halt": In(1),
                "quiet": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        clients, memory = [*self.reads, self.writes], self.memory
        turn, length = Signal(range(len(clients))), Signal(range(self.LONGEST_TURN))
        m.submodules.commands = commands = Queue(memory.command.p.shape(), 4)
        m.submodules.owners = owners = Queue(turn.shape(), self.OPEN_READS)
        wiring.connect(m, commands.o, wiring.flipped(memory.command))
        wiring.connect(m, wiring.flipped(self.write), wiring.flipped(memory.write))

        # Registered, with a place to spare in each queue, to keep the memory's ready out of the clients' paths.
        free = delayed(m, (commands.level < 3) & (owners.level < self.OPEN_READS - 1) & ~self.halt, reset=True)
        wanted, writing = Cat(client.valid for client in clients), turn == len(self.reads)
        taken = wire(m, 1, wanted.bit_select(turn, 1) & free, "taken")
        m.d.comb += [client.ready.eq(free & (turn == number)) for number, client in enumerate(clients)]
        m.d.comb += [
            commands.i.valid.eq(taken),
            commands.i.p.address.eq(Array(client.payload for client in clients)[turn]),
            commands.i.p.write.eq(writing),
            owners.i.valid.eq(taken & ~writing),
            owners.i.payload.eq(turn),
        ]
        m.d.sync += length.eq(length + taken)
        with m.If(~wanted.bit_select(turn, 1) | (taken & length.all())):
            m.d.sync += length.eq(0)
            with m.Switch(turn):
                for number in range(len(clients)):
                    with m.Case(number):
                        for distance in reversed(range(1, len(clients))):
                            with m.If(wanted[(number + distance) % len(clients)]):
                                m.d.sync += turn.eq((number + distance) % len(clients))

        word = delayed(m, memory.read.payload, name="word")
        m.d.comb += [memory.read.ready.eq(1), owners.o.ready.eq(memory.read.valid)]
        for number, reply in enumerate(self.replies):
            m.d.comb += reply.payload.eq(word)
            m.d.sync += reply.valid.eq(memory.read.valid & (owners.o.payload == number))

        open_writes = Signal(range(Writer.DEPTH + 1))
        m.d.sync += open_writes.eq(open_writes + (taken & writing) - (memory.write.valid & memory.write.ready))
        m.d.sync += self.quiet.eq(self.halt & ~free & ~owners.o.valid & (open_writes == 0))
        return m
