"""Carries out one request at a time, and answers it."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from boards.ddr3 import WORD_BYTES
from boards.ports import ControlPort, MemoryPort

from ..instructions import CODE_BITS
from ..protocol import (
    CODES_PACKED,
    MAX_CODE_WORDS,
    MAX_DECODED_WORDS,
    MAX_WORDS,
    STATUS_BITS,
    VERSION,
    Command,
    Outcome,
)
from .admission import Admission
from .dma import Dma
from .frame_decoder import FrameDecoder
from .framing import REPLY_SIDEBAND, RETURN_ADDRESS, HeaderLayout, byte_offset
from .launcher import EnginePort, Launcher
from .streams import packet_stream
from .word_register import WordRegister

_DECODED = (Command.WRITE_FINE, Command.WRITE_COARSE)
_STORED = (Command.WRITE, Command.WRITE_BYTES, *_DECODED)  # their payload goes to memory
_READS = (Command.READ, Command.READ_CODES)


class Executor(wiring.Component):
    """Every request but a quiet one gets one reply, after its effect. Payloads move at a byte a clock.

    One state machine takes a request through four stages: its header, its payload, its work on memory, and its reply.

    Ports:
        i: whole, undamaged requests, with their CRC.
        o: replies, without a CRC.
        memory: the DDR3, by way of the arbiter.
        control: the DDR3 controller's registers.
        engine: the engine's controls.
        tick: pulses at ``TICKS_PER_SECOND``, to time a claim's expiry.
        dropped: pulses for each packet that was dropped, to be counted in the status.
        held: a client holds the board.
        idle: no request has been begun.
    """

    i: Any
    o: Any
    memory: Any
    control: Any
    engine: Any
    tick: Any
    dropped: Any
    held: Any
    idle: Any

    def __init__(self, *, identity: bytes) -> None:
        if len(identity) % WORD_BYTES or not 0 < len(identity) <= MAX_WORDS * WORD_BYTES:
            raise ValueError(f"the identity must be 1..{MAX_WORDS} whole words, not {len(identity)} bytes")
        self._identity = identity
        self._admission, self._dma, self._register = Admission(), Dma(), WordRegister()
        self._decoder, self._launcher = FrameDecoder(), Launcher()
        self._header = Signal(HeaderLayout, name="header", reset_less=True)
        self._doing = {command: Signal(name=f"doing_{command.name.lower()}", reset_less=True) for command in Command}
        self._decoding, self._storing, self._reading = (
            Signal(name=name, reset_less=True) for name in ("decoding", "storing", "reading")
        )
        self._silent = Signal(name="silent", reset_less=True)
        self._byte_index = Signal(range(WORD_BYTES), name="byte_index")  # in the word being received or sent
        self._word_ends = self._byte_index == WORD_BYTES - 1
        self._words_left = Signal(range(MAX_DECODED_WORDS + 1), name="words_left", reset_less=True)
        self._reply_words = Signal(range(MAX_WORDS + 1), name="reply_words", reset_less=True)
        self._return_address = {name: Signal(n, name=name, reset_less=True) for name, n in RETURN_ADDRESS.items()}
        super().__init__(
            {
                "i": In(packet_stream(**RETURN_ADDRESS)),
                "o": Out(packet_stream(**REPLY_SIDEBAND)),
                "memory": Out(MemoryPort()),
                "control": Out(ControlPort()),
                "engine": Out(EnginePort()),
                "tick": In(1),
                "dropped": In(1),
                "held": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._connect_blocks(m)
        identity_address = Signal(range(len(self._identity)), reset_less=True)
        table_byte = self._look_up(m, identity_address)
        m.d.sync += self.control.write.eq(0)
        with m.FSM(init="header") as fsm:
            self._header_states(m)
            self._start_state(m)
            self._payload_states(m)
            self._work_state(m)
            self._reply_header_state(m)
            self._reply_payload_states(m, identity_address, table_byte)
        with m.If(fsm.ongoing("start")):
            m.d.sync += identity_address.eq(0)
        m.d.comb += self.idle.eq(fsm.ongoing("header") & (self._byte_index == 0))
        return m

    def _any_of(self, *commands: Command) -> Value:
        """Whether the request being carried out is one of these."""
        return Cat(self._doing[command] for command in commands).any()

    def _shift_header(self) -> list[Any]:
        """The header is a shift register: bytes enter at its top, and the reply's leave from its bottom."""
        shifted = Cat(self._header.as_value()[8:], self.i.payload.data)
        return [self._header.eq(shifted), self._byte_index.eq(self._byte_index + 1)]

    def _connect_blocks(self, m: Module) -> None:
        m.submodules.admission = admission = self._admission
        m.submodules.dma = dma = self._dma
        m.submodules.word_register = register = self._register
        m.submodules.decoder = decoder = self._decoder
        m.submodules.launcher = launcher = self._launcher
        wiring.connect(m, launcher.engine, wiring.flipped(self.engine))
        wiring.connect(m, dma.memory, wiring.flipped(self.memory))
        header, masked = self._header, self._doing[Command.WRITE_BYTES]
        m.d.comb += [
            admission.header.eq(header),
            admission.tick.eq(self.tick),
            admission.can_run.eq(self.control.ready & ~launcher.waiting),
            self.held.eq(admission.held),
            dma.address.eq(header.address),
            dma.count.eq(Mux(masked, 1, header.amount)),
            dma.skip.eq(header.skip),
            dma.byte_enables.eq(Mux(masked, header.amount, -1)),
            dma.write.eq(self._storing | self._doing[Command.FILL]),
            dma.i.payload.eq(register.word),
            decoder.fine.eq(self._doing[Command.WRITE_FINE]),
            decoder.coded.eq(self.i.payload.data),
            register.link_byte.eq(Mux(self._decoding, decoder.rgb, self.i.payload.data)),
            register.memory_word.eq(dma.o.payload),
            register.summing.eq(self._doing[Command.CHECKSUM]),
            self.control.register.eq(header.address),
            self.control.value.eq(header.amount),
            launcher.entry.eq(header.address),
            self.o.payload.last.eq(self._word_ends & (self._words_left == 0)),
            self.o.payload.words.eq(self._reply_words),
            *(self.o.payload[name].eq(kept) for name, kept in self._return_address.items()),
        ]

    def _status(self, m: Module) -> Value:
        """``runs`` is sent first: the cycles of a run that it has counted stand still."""
        status = Signal(data.StructLayout(STATUS_BITS))
        dropped = Signal.like(status.dropped)
        with m.If(self.dropped):
            m.d.sync += dropped.eq(dropped + 1)
        m.d.comb += [
            status.busy.eq(self._launcher.busy),
            status.runs.eq(self._launcher.runs),
            status.memory_ready.eq(self.control.ready),
            status.strobes.eq(self.control.strobes),
            status.bad_lines.eq(self._register.bad_lines),
            Cat(status.even_cycles, status.odd_cycles).eq(Cat(self._launcher.cycles)),
            status.dropped.eq(dropped),
        ]
        return status.as_value()

    def _look_up(self, m: Module, identity_address: Signal) -> Signal:
        """The byte of the identity or of the status that is to be sent next, two clocks after its address."""
        m.submodules.identity = identity = Memory(shape=8, depth=len(self._identity), init=self._identity)
        reader, status, table_byte = identity.read_port(), self._status(m), Signal(8, reset_less=True)
        status_bytes = Array(status[at : at + 8] for at in range(0, len(status), 8))
        status_byte = Mux(self._byte_index < len(status_bytes), status_bytes[self._byte_index], 0)
        m.d.comb += reader.addr.eq(identity_address)
        m.d.sync += table_byte.eq(Mux(self._doing[Command.IDENTIFY], reader.data, status_byte))
        return table_byte

    def _header_states(self, m: Module) -> None:
        """Take in the header, and ask whether to carry it out. A refused request does nothing and skips its payload."""
        header, execute = self._header, self._admission.execute
        with m.State("header"):
            m.d.comb += self.i.ready.eq(1)
            with m.If(self.i.valid):
                m.d.sync += self._shift_header()
                m.d.sync += [register.eq(self.i.payload[name]) for name, register in self._return_address.items()]
                with m.If(self._word_ends):
                    m.next = "compare"
        with m.State("compare"):
            m.next = "decide"
        with m.State("decide"):
            m.d.comb += self._admission.decide.eq(1)
            m.next = "decode"
        with m.State("decode"):
            m.d.sync += [flag.eq(execute & (header.code == command)) for command, flag in self._doing.items()]
            for flag, commands in ((self._decoding, _DECODED), (self._storing, _STORED), (self._reading, _READS)):
                m.d.sync += flag.eq(execute & header.code.matches(*commands))
            words = Mux(header.code.matches(*_DECODED), header.amount, header.words)
            m.d.sync += self._words_left.eq(Mux(execute, words, 0))
            m.next = "start"

    def _start_state(self, m: Module) -> None:
        """Start the DMA or the engine, or write the register, and size the reply."""
        doing, dma = self._doing, self._dma
        with m.State("start"):
            m.d.comb += [
                dma.start.eq(dma.write | self._reading | self._any_of(Command.CHECKSUM, Command.VERIFY)),
                self._register.clear.eq(doing[Command.VERIFY]),
                self._decoder.restart.eq(1),
                self._launcher.run.eq(doing[Command.RUN]),
                self._launcher.cancel.eq(doing[Command.CLAIM]),
            ]
            m.d.sync += self.control.write.eq(doing[Command.CONTROL])
            with m.If(self._reading):
                words = self._header.amount[: MAX_CODE_WORDS.bit_length()]
                saved = Mux(doing[Command.READ_CODES], words[exact_log2(CODES_PACKED) :], 0)
                m.d.sync += self._reply_words.eq(words - saved)
            with m.Elif(doing[Command.IDENTIFY]):
                m.d.sync += self._reply_words.eq(len(self._identity) // WORD_BYTES)
            with m.Else():
                m.d.sync += self._reply_words.eq(self._any_of(Command.STATUS, Command.VERIFY, Command.CHECKSUM))
            with m.If(self._words_left != 0):
                m.next = "payload"
            with m.Else():
                m.next = "skip to end"

    def _payload_states(self, m: Module) -> None:
        """Gather the payload into words. Those to be written go to the DMA, and a seed stays in the register.

        A request's bytes come with no gaps. The decoder never gets past the last, however many words it is to fill.
        """
        dma, register, decoder, words_left = self._dma, self._register, self._decoder, self._words_left
        with m.State("payload"):
            has_byte = ~self._decoding | decoder.gives
            m.d.comb += [
                self.i.ready.eq(~self._decoding | (decoder.takes & ~self.i.payload.last)),
                decoder.step.eq(self._decoding),
                register.from_link.eq(1),
                register.enable.eq(has_byte),
            ]
            with m.If(has_byte):
                m.d.sync += self._byte_index.eq(self._byte_index + 1)
                with m.If(self._word_ends):
                    m.d.sync += words_left.eq(words_left - 1)
                    with m.If(self._storing):
                        m.next = "store word"
                    with m.Else():
                        m.next = "skip to end"
        with m.State("store word"):
            m.d.comb += dma.i.valid.eq(1)
            with m.If(dma.i.ready & (words_left != 0)):
                m.next = "payload"
            with m.Elif(dma.i.ready):
                m.next = "skip to end"
        with m.State("skip to end"):
            m.d.comb += self.i.ready.eq(1)
            done = self._admission.outcome == Outcome.DONE
            m.d.sync += self._silent.eq(self._header.quiet & done & (self._reply_words == 0))
            with m.If(self.i.valid & self.i.payload.last):
                m.next = "work"

    def _work_state(self, m: Module) -> None:
        """Fill, verify or sum a word a clock, and wait for writes to land. A READ's words wait for the reply."""
        doing, dma, register = self._doing, self._dma, self._register
        with m.State("work"):
            m.d.comb += [
                dma.i.valid.eq(doing[Command.FILL]),
                dma.o.ready.eq(~self._reading),
                register.enable.eq(dma.i.ready | (dma.o.valid & dma.o.ready)),
                register.from_memory.eq(doing[Command.CHECKSUM]),
                register.compare.eq(doing[Command.VERIFY] & dma.o.valid),
            ]
            read = self._header.amount[: MAX_CODE_WORDS.bit_length()]
            m.d.sync += self._words_left.eq(Mux(self._reading, read, self._reply_words))
            with m.If(~dma.busy & self._silent):
                m.next = "header"
            with m.Elif(~dma.busy | self._reading):
                m.next = "reply header"

    def _reply_header_state(self, m: Module) -> None:
        """Send the request's header back, with three of its bytes replaced."""
        replaced = {"version": VERSION, "code": self._admission.outcome, "words": self._reply_words}
        with m.State("reply header"):
            m.d.comb += self.o.valid.eq(1)
            with m.Switch(self._byte_index):
                for field, byte in replaced.items():
                    with m.Case(byte_offset(field)):
                        m.d.comb += self.o.payload.data.eq(byte)
                with m.Default():
                    m.d.comb += self.o.payload.data.eq(self._header.as_value()[:8])
            with m.If(self.o.ready):
                m.d.sync += self._shift_header()
                with m.If(self._word_ends):
                    m.next = "next word"

    def _reply_payload_states(self, m: Module, identity_address: Signal, table_byte: Signal) -> None:
        """Send words from the register at a byte a clock, or the identity or the status at a byte in three.

        Of each four codes that are packed, the first is kept back, and fills the top two bits of the other three.
        """
        dma, register, index = self._dma, self._register, self._byte_index
        from_register, packing = self._reading | self._doing[Command.CHECKSUM], self._doing[Command.READ_CODES]
        kept, keeping = Signal(CODE_BITS, reset_less=True), index[: exact_log2(CODES_PACKED)] == 0
        byte = Cat(register.word[:CODE_BITS], Mux(packing, kept[: 8 - CODE_BITS], register.word[CODE_BITS:8]))
        with m.State("next word"):
            m.d.comb += [dma.o.ready.eq(1), register.enable.eq(dma.o.valid), register.from_memory.eq(1)]
            with m.If(self._words_left == 0):
                m.next = "finish"
            with m.Elif(dma.o.valid | ~self._reading):
                m.d.sync += self._words_left.eq(self._words_left - 1)
                m.next = "reply byte"
        with m.State("reply byte"):
            m.d.comb += [
                self.o.valid.eq(~(packing & keeping)),
                self.o.payload.data.eq(Mux(from_register, byte, table_byte)),
                register.enable.eq(self.o.ready),
            ]
            with m.If(self.o.ready):
                m.d.sync += [index.eq(index + 1), identity_address.eq(identity_address + 1)]
                m.d.sync += kept.eq(Mux(keeping, register.word[:CODE_BITS], kept[8 - CODE_BITS :]))
                with m.If(~from_register):
                    m.next = "look up"
                with m.Elif(self._word_ends):
                    m.next = "next word"
        with m.State("look up"):
            m.next = "looked up"
        with m.State("looked up"):
            with m.If(index == 0):
                m.next = "next word"
            with m.Else():
                m.next = "reply byte"
        with m.State("finish"), m.If(~dma.busy):
            m.next = "header"
