"""From one accumulator to one code: bias, activation and log."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw.instructions import FilterSetting
from ref_model.codes import (
    ACCUMULATOR_BITS,
    LEAK,
    LOG_TABLE,
    LOWEST_LEVEL,
    MAGNITUDE_BITS,
    MANTISSA_BITS,
    MAX_CODE,
    SHIFT_RANGE,
    STEPS,
)
from ref_model.support.integers import ceil_div

from ..layouts import Code, layout_of
from ..pipeline import delayed, select, wire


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


class Requantiser(wiring.Component):
    """``code = requantise(total + bias, shift, leaky)``, as in ``ref_model.codes``. One a clock.

    ``setting`` and ``leaky`` must hold still while a value is inside.

    Ports:
        total: the accumulator.
        setting: the filter's bias and shift.
        leaky: negative values are scaled down, and not made zero.
        code: the result, ``latency`` clocks later.
    """

    latency = 6

    def __init__(self) -> None:
        setting = layout_of(FilterSetting)
        super().__init__({"total": In(ACCUMULATOR_BITS), "setting": In(setting), "leaky": In(1), "code": Out(Code)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # 1: bias. 2: magnitude.
        biased = delayed(m, (self.total + self.setting.bias)[:ACCUMULATOR_BITS], name="biased")
        negative, low = biased[-1], biased[:-1]
        magnitude = delayed(m, ((low ^ negative.replicate(len(low))) + negative)[: len(low)], name="magnitude")
        # 3: the leading nibble. 4: its leading one, and the table.
        nibble, window = (delayed(m, x) for x in _leading(m, Cat(Const(0, MANTISSA_BITS), magnitude), 4, MANTISSA_BITS))
        bit, mantissa = _leading(m, window, 1, MANTISSA_BITS)
        fraction = delayed(m, select(mantissa[:MANTISSA_BITS], ((LOG_TABLE + 1) >> 1).tolist()), name="fraction")
        whole = delayed(m, Cat(Const(0, STEPS.bit_length() - 1), bit, nibble), name="whole")
        negative = delayed(m, negative, 2, name="negative")
        taken = delayed(m, self.setting.shift + Mux(negative, LEAK, 0), name="taken")
        live = delayed(m, mantissa[-1] & (self.leaky | ~negative), 2, name="live")
        # 5: the level, less the lowest shift. 6: clamp.
        level = delayed(m, wire(m, signed(9), whole + fraction - taken), name="level")
        lowest, first, last = (bound + SHIFT_RANGE[0] for bound in (LOWEST_LEVEL, 1, MAX_CODE))
        exact = (level - SHIFT_RANGE[0])[:MAGNITUDE_BITS]
        clamped = Mux(level > last, MAX_CODE, Mux(level < first, 1, exact))[:MAGNITUDE_BITS]
        code = Mux(live & (level >= lowest), Cat(clamped, delayed(m, negative, 2)), 0)
        m.d.comb += self.code.eq(delayed(m, code, name="held_code"))
        return m
