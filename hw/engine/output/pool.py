"""A 2x2 maximum over a raster of codes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from hw.config import MAX_SIDE
from hw.instructions import CODE_BITS
from ref_model.codes import MAGNITUDE_BITS

from ..compute.unit import FAMILIES
from ..layouts import Code
from ..pipeline import delayed

_COLUMN_NAMES = MAX_SIDE + 2  # they count from 1, and the padding has one


def _rank(code: Any) -> Value:
    """An unsigned number that sorts as the code's value does. Rank 0 is the lowest code, so it serves as padding."""
    return Cat(code.magnitude ^ code.negative.replicate(MAGNITUDE_BITS), ~code.negative)


def _code(rank: Value) -> Value:
    return Cat(rank[:-1] ^ (~rank[-1]).replicate(MAGNITUDE_BITS), ~rank[-1])


class Pool(wiring.Component):
    """``o`` is the largest of ``i``, the pixel before it, and the two above those. One pixel a clock.

    In the first row and column it is meaningless. Rows must be at least two pixels long. When ``paired``, the lower
    half of the filters takes the upper half in place of the pixel before.

    Ports:
        i: a pixel's codes.
        valid: ``i`` is the raster's next pixel.
        padding: it lies outside the map, and counts as the lowest code.
        paired: ``i`` holds two pixels, side by side.
        column: a number for its place in the row.
        o: the maxima, ``latency`` clocks later.
    """

    latency = 4

    def __init__(self, *, filters: int, family: str = "generic") -> None:
        self._filters, self._cells = filters, FAMILIES[family]
        codes = data.ArrayLayout(Code, filters)
        super().__init__(
            {
                "i": In(codes),
                "valid": In(1),
                "padding": In(1),
                "paired": In(1),
                "column": In(range(_COLUMN_NAMES)),
                "o": Out(codes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        cells, ranks = self._cells(m), data.ArrayLayout(CODE_BITS, self._filters)

        def larger(a: Any, b: Any) -> Any:
            return delayed(m, ranks(Cat(cells.larger(x, y) for x, y in zip(a, b, strict=True))), name="larger")

        # 1: this pixel and the one before. 2: their maximum, and the row above's. 3: both held. 4: the result.
        this, before = Signal(ranks, reset_less=True), Signal(ranks, reset_less=True)
        arriving, half = [_rank(code) for code in self.i], self._filters // 2
        m.d.sync += this.eq(Mux(self.padding, 0, Cat(arriving)))
        valid, column = delayed(m, self.valid), delayed(m, self.column)
        with m.If(valid):
            m.d.sync += before.eq(this)
        with m.If(self.paired):
            m.d.sync += before[:half].eq(Cat(arriving[half:]))
        across = larger(this, before)
        m.submodules.line = line = Memory(shape=ranks, depth=_COLUMN_NAMES, init=[])
        write, read = line.write_port(), line.read_port()
        m.d.comb += [read.addr.eq(column), write.addr.eq(delayed(m, column))]
        m.d.comb += [write.data.eq(across), write.en.eq(delayed(m, valid))]
        m.d.comb += self.o.eq(Cat(_code(rank) for rank in larger(delayed(m, across), delayed(m, read.data))))
        return m
