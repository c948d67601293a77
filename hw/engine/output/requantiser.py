"""From one accumulator to one code: bias, activation and log."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from hw.instructions import LEVEL_BITS, FilterSetting, Table
from ref_model.codes import (
    ACCUMULATOR_BITS,
    ATTENUATION_BITS,
    LOG_TABLE,
    LOWEST_LEVEL,
    MAGNITUDE_BITS,
    MANTISSA_BITS,
    TABLE_ENTRIES,
)
from ref_model.support.integers import ceil_div

from ..layouts import Code, layout_of
from ..pipeline import delayed, select, wire

TableWrite = data.StructLayout({**Table.widths(), "enable": 1})


def _leading(m: Module, value: Value, digit: int, below: int) -> tuple[Value, Value]:
    """The index of the highest ``digit``-bit group of ``value`` that is not zero, and that group with the ``below``
    bits under it. ``value`` comes with ``below`` bits under its first group."""
    count = ceil_div(len(value) - below, digit)
    index, window = Signal(range(count)), Signal(digit + below)
    m.d.comb += window.eq(value)
    for number in range(1, count):
        with m.If(value[below + number * digit :][:digit].any()):
            m.d.comb += [index.eq(number), window.eq(value[number * digit :])]
    return index, window


def _clamped(level: Value, width: int) -> Value:
    """A two's complement number, held to what ``width`` unsigned bits can say."""
    return Mux(level[-1], 0, level[:width] | level[width:-1].any().replicate(width))


class Requantiser(wiring.Component):
    """``code = requantise(total + bias, shift, attenuations, knee)``, as in ``ref_model.codes``. One a clock.

    ``setting`` and the table must hold still while a value is inside.

    Ports:
        total: the accumulator.
        setting: the filter's bias, shift and knee.
        activation: writes an entry of the table.
        code: the result, ``latency`` clocks later.
    """

    latency = 8

    def __init__(self) -> None:
        setting = layout_of(FilterSetting)
        super().__init__(
            {"total": In(ACCUMULATOR_BITS), "setting": In(setting), "activation": In(TableWrite), "code": Out(Code)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.gains = gains = Memory(shape=ATTENUATION_BITS, depth=2 * TABLE_ENTRIES, init=[])
        write, read = gains.write_port(), gains.read_port(domain="comb")
        m.d.comb += Cat(write.addr, write.data, write.en).eq(self.activation)

        # 1: bias. 2: magnitude.
        biased = delayed(m, (self.total + self.setting.bias)[:ACCUMULATOR_BITS], name="biased")
        negative, low = biased[-1], biased[:-1]
        magnitude = delayed(m, ((low ^ negative.replicate(len(low))) + negative)[: len(low)], name="magnitude")
        # 3: the leading nibble. 4: its leading one, and the log in half steps.
        nibble, window = (delayed(m, x) for x in _leading(m, Cat(Const(0, MANTISSA_BITS), magnitude), 4, MANTISSA_BITS))
        bit, mantissa = _leading(m, window, 1, MANTISSA_BITS)
        fine = delayed(m, Cat(select(mantissa[:MANTISSA_BITS], LOG_TABLE.tolist()), bit, nibble), name="fine")
        # 5: the entry. 6: its gain, and the level without it.
        entry = delayed(m, (fine[1:] + self.setting.to_entry)[:LEVEL_BITS], name="entry")
        negative = delayed(m, negative, 4, name="negative")
        m.d.comb += read.addr.eq(Cat(_clamped(entry, len(read.addr) - 1), negative))
        gain = delayed(m, read.data, name="gain")
        shifted = delayed(m, Cat(delayed(m, fine[0]), (entry + self.setting.to_code)[:LEVEL_BITS]), name="shifted")
        # 7: the level. 8: the code, where the levels just under 1 round up to it.
        level = delayed(m, (shifted + gain)[1 : 1 + LEVEL_BITS], name="level")
        live = delayed(m, delayed(m, mantissa[-1], 3) & gain.any(), name="live")
        audible = ~level[-1] | level.as_signed().matches(*range(LOWEST_LEVEL, 0))
        clamped = wire(m, MAGNITUDE_BITS, _clamped(level, MAGNITUDE_BITS), "clamped")
        code = Mux(live & audible, Cat(clamped | (clamped == 0), delayed(m, negative, 2)), 0)
        m.d.comb += self.code.eq(delayed(m, code, name="held_code"))
        return m
