"""Carry out ``Table``, ``Bias`` and ``Store``: from the array's sums to words and their addresses."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from hw.config import WORD_CHANNELS, EngineConfig
from hw.instructions import CODE_BITS, OPCODE_BITS, Bias, FilterSetting, Opcode, Pooling, Store, Table

from ..instance import REQUANTISER, instantiate
from ..layouts import layout_of, sums_layout
from ..memory import output_layout
from ..pipeline import delayed, wire
from .pool import Pool
from .requantiser import Requantiser, TableWrite

_Fields = data.UnionLayout({"table": layout_of(Table), "bias": layout_of(Bias), "store": layout_of(Store)})
Order = data.StructLayout({"fields": _Fields, "opcode": OPCODE_BITS})
_HELD_WORDS = 32


class _Axis:
    """A walk along the columns or the rows of a raster. What the store asks of it comes straight from registers."""

    def __init__(self, name: str, length: Value, padded_before: Value, padded_after: Value, stride_1: Value) -> None:
        self._length, self._before, self._after, self._stride_1 = length, padded_before, padded_after, stride_1
        self.left = Signal(len(length), name=f"{name}_left", reset_less=True)
        self.last, self.padding, self.ends_window = (
            Signal(name=f"{name}_{flag}", reset_less=True) for flag in ("last", "padding", "ends_window")
        )

    def restart(self) -> list[Any]:
        flags = [self.last.eq(self._length == 1), self.padding.eq(self._before), self.ends_window.eq(0)]
        return [self.left.eq(self._length), *flags]

    def advance(self) -> list[Any]:
        return [
            self.left.eq(self.left - 1),
            self.last.eq(self.left == 2),
            self.padding.eq(self._after & (self.left == 2)),
            self.ends_window.eq(self._stride_1 | ~self.ends_window),
        ]


def _held(m: Module, codes: Any, put: Value, take: Value) -> Value:
    """The oldest of the words that were put. Its user keeps count."""
    m.submodules.held = memory = Memory(shape=codes.shape(), depth=_HELD_WORDS, init=[])
    write, read = memory.write_port(), memory.read_port(domain="comb")
    m.d.comb += [write.data.eq(codes), write.en.eq(put)]
    m.d.sync += [write.addr.eq(write.addr + put), read.addr.eq(read.addr + take)]
    return read.data


class StoreUnit(wiring.Component):
    """Walks a strip's raster, one pixel a clock, and gives one word a clock.

    Its pipeline never stalls: a pixel enters only while the writer has ``room``. If it writes both maps, it holds the
    pooled words back and pauses now and then to give them in a burst, since DDR3 is slow to change between two rows.

    Ports:
        i: ``Table``, ``Bias`` and ``Store`` instructions.
        sums: the array's accumulators, a pixel at a time.
        room: the writer can take all that the pipeline may hold.
        o: a pixel's codes and their address, for the writer.
    """

    latency = 1 + Requantiser.latency + Pool.latency

    def __init__(self, config: EngineConfig, family: str = "generic") -> None:
        self._config, self._family = config, family
        super().__init__(
            {
                "i": In(stream.Signature(Order)),
                "sums": In(stream.Signature(sums_layout(config))),
                "room": In(1),
                "o": Out(stream.Signature(output_layout(config), always_ready=True)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        filters = self._config.filters
        job = Signal(layout_of(Store), reset_less=True)
        settings = Signal(data.ArrayLayout(layout_of(FilterSetting), filters), reset_less=True)
        table, sliding = Signal(TableWrite, reset_less=True), job.pool == Pooling.STRIDE_1
        x = _Axis("x", job.columns, job.left, job.right, sliding)
        y = _Axis("y", job.rows, job.top, job.bottom, sliding)
        padding, advance, paired = x.padding | y.padding, Signal(), delayed(m, job.pool == Pooling.PAIRED)

        # The count of held words is kept here, at the head of the pipeline, and each release travels down it.
        ends_window = (job.pool != Pooling.NONE) & y.ends_window & (x.ends_window | paired)
        holds, held, pausing = delayed(m, advance & ends_window, reset=True), Signal(range(_HELD_WORDS + 1)), Signal()
        release = wire(m, 1, self.room & (held != 0) & (pausing | ~job.plain), "release")
        m.d.sync += held.eq(held + holds - release)
        m.d.sync += pausing.eq((held >= _HELD_WORDS - 2) | (pausing & (held != 0)))
        in_flight = Signal(self.latency)
        m.d.sync += [in_flight.eq(Cat(advance | release, in_flight)), table.eq(self.i.p.fields.table.as_value())]
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += job.eq(self.i.p.fields.store)
                with m.If(self.i.valid), m.Switch(self.i.p.opcode):
                    with m.Case(Opcode.TABLE):
                        m.d.sync += table.enable.eq(1)
                    with m.Case(Opcode.BIAS):
                        arrived = self.i.p.fields.bias.settings
                        m.d.sync += settings.eq(Cat(settings, arrived)[len(arrived) :])
                    with m.Default():
                        m.next = "START"
            with m.State("START"):
                m.d.sync += [x.restart(), y.restart()]
                m.next = "WALK"
            with m.State("WALK"):
                may_go = self.room & ~pausing
                m.d.comb += [self.sums.ready.eq(may_go & ~padding), advance.eq(may_go & (padding | self.sums.valid))]
                with m.If(advance & x.last):
                    m.d.sync += [x.restart(), y.advance()]
                    with m.If(y.last):
                        m.next = "FINISH"
                with m.Elif(advance):
                    m.d.sync += x.advance()
            with m.State("FINISH"):
                m.d.comb += self.sums.ready.eq(job.spare != 0)
                m.d.sync += pausing.eq(held != 0)
                with m.If(self.sums.ready & self.sums.valid):
                    m.d.sync += job.spare.eq(job.spare - 1)
                with m.If(~self.sums.ready & (held == 0) & (in_flight == 0)):
                    m.next = "IDLE"

        totals, codes = delayed(m, self.sums.payload, name="totals"), []
        for index in range(filters):
            inputs = {"total": totals[index], "setting": settings[index], "activation": table}
            codes.extend(instantiate(m, REQUANTISER, f"requantiser_{index}", inputs, {"code": CODE_BITS}))
        coded = 1 + Requantiser.latency
        m.submodules.pool = pool = Pool(filters=filters, family=self._family)
        m.d.comb += [pool.i.eq(Cat(codes)), pool.paired.eq(paired), pool.valid.eq(delayed(m, advance, coded))]
        m.d.comb += [pool.padding.eq(delayed(m, padding, coded)), pool.column.eq(delayed(m, x.left, coded))]

        # A word's release follows its pixel by two clocks or more, so it finds the word written.
        later = self.latency - 1
        plain, released = (delayed(m, flag, later, reset=True) for flag in (advance & ~padding & job.plain, release))
        pooled = _held(m, pool.o, delayed(m, holds, later, reset=True), released)
        self._give(m, job, delayed(m, pool.i, later - coded), plain, pooled, released)
        return m

    def _give(self, m: Module, job: Any, plain: Value, is_plain: Value, pooled: Value, is_pooled: Value) -> None:
        """Address each word. With ``halves``, the first pixel of two moves up as the second comes."""
        filters, word = self._config.filters, Signal(self.o.p.shape(), reset_less=True)
        halves, second = job.halves if filters == WORD_CHANNELS else Const(0), Signal()
        ends_word = is_pooled & (second | ~halves)
        m.d.comb += [self.o.valid.eq(delayed(m, is_plain | ends_word, reset=True)), self.o.payload.eq(word)]
        m.d.sync += [word.address.eq(Mux(is_plain, job.plain_address, job.pooled_address)), word.lane.eq(job.lane)]
        with m.If(is_plain):
            m.d.sync += word.codes.eq(plain)
        with m.Elif(is_pooled):
            m.d.sync += [word.codes.eq(pooled), second.eq(~ends_word)]
            with m.If(halves):
                m.d.sync += word.codes[filters // 2 :].eq(word.codes[: filters // 2])
        for address, used in ((job.plain_address, is_plain), (job.pooled_address, ends_word)):
            with m.If(used):
                m.d.sync += address.eq(address + 1)
