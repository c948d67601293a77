"""What else a unit's LUTs could buy: four int8 multiply-adds a clock. No engine uses this.

It is mapped by hand from the same cells as the BM unit, so that the comparison is fair.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ref_model.codes import ACCUMULATOR_BITS

from ..engine.compute.xilinx import XilinxCells
from ..engine.pipeline import delayed

TERMS = 4
# A weight arrives as four radix-4 Booth digits, lowest first. A whole column shares the recoding, so it is not counted.
BoothDigit = data.StructLayout({"once": 1, "twice": 1, "negative": 1})


class YardstickCells(XilinxCells):
    def add_unsigned(self, a: Value, b: Value) -> Value:
        return Cat(self._chain([(self._lut([x, y], lambda x, y: x ^ y), x) for x, y in zip(a, b, strict=True)]))

    def booth_row(self, partial: Value, activation: Value, digit: Any) -> Value:
        """``(partial >> 2) + digit * activation`` in ten bits, a LUT each."""
        wide, before = (
            Cat(Const(0), activation, activation[-1].replicate(2)),
            Cat(partial[2:], partial[-1].replicate(2)),
        )
        stages = [(Const(0), digit.negative)]
        for bit in range(len(before)):
            pins = [before[bit], wide[bit + 1], wide[bit], digit.once, digit.twice, digit.negative]
            stages.append(
                (self._lut(pins, lambda p, a, b, once, twice, n: p ^ (a & once | b & twice) ^ n), before[bit])
            )
        return self._chain(stages)[0][1:]


class Int8Unit(wiring.Component):
    """``result`` grows by every product, and by 2**15 for each, modulo 2**24.

    Ports:
        activations: one for each term.
        weights: one for each term.
        clear: zero the accumulator.
        result: the accumulator.
    """

    def __init__(self, cells: type[YardstickCells] = YardstickCells) -> None:
        self._cells = cells
        activations = data.ArrayLayout(signed(8), TERMS)
        weights = data.ArrayLayout(data.ArrayLayout(BoothDigit, 4), TERMS)
        super().__init__(
            {"activations": In(activations), "weights": In(weights), "clear": In(1), "result": Out(ACCUMULATOR_BITS)}
        )

    def _pair_sums(self, m: Module, cells: YardstickCells) -> list[Value]:
        products = []
        for activation, digits in zip(self.activations, self.weights, strict=True):
            partial, low = Const(0, 10), Cat()
            for number in range(len(digits)):
                if number == 2:
                    partial, low, activation, digits = (delayed(m, x) for x in (partial, low, activation, digits))
                if number:
                    low = Cat(low, partial[:2])
                partial = cells.booth_row(partial, activation, digits[number])
            products.append(delayed(m, Cat(low, partial[:-1], ~partial[-1])))
        return [cells.add_unsigned(*products[n : n + 2]) for n in (0, 2)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        cells = self._cells(m)
        pairs = [delayed(m, pair) for pair in self._pair_sums(m, cells)]
        carries = Signal(len(pairs[0]))
        for register, following in zip(
            (self.result, carries), cells.accumulate(self.result, carries, *pairs), strict=True
        ):
            m.d.sync += register.eq(Mux(self.clear, 0, following))
        return m
