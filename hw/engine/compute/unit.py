"""One pixel of one filter: add logs, take exps, accumulate. A BM unit keeps only each sign's largest log of a group."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw.config import EXACT_SLOTS, EngineConfig
from ref_model.codes import ACCUMULATOR_BITS, EXP_BITS, EXP_TABLE

from ..layouts import SUM_BITS, Operand
from ..pipeline import delayed
from .cells import Cells
from .xilinx import XilinxCells

FAMILIES = {"generic": Cells, "xilinx": XilinxCells}

# All but the first drive flip-flops' synchronous resets, which cost no LUT.
Control = data.StructLayout(
    {
        "first": 1,  # the term starts a group
        "pending": 1,  # no group is ready to be added
        "clear": 1,  # zero the accumulator
    }
)

LARGEST_EXP = 2**EXP_BITS - 1
EXPS = [min(int(entry), LARGEST_EXP) for entry in EXP_TABLE]  # no two codes add up to the one clipped entry


def unit_latency(slots: int, exact: bool = False) -> int:
    """Clocks from a step's operands to its ``first``."""
    return 1 if exact else 1 + max(slots.bit_length() - 1, 1)


class _Accumulating(wiring.Component):
    """Takes ``slots`` terms a clock, and sums them modulo 2**24. Nothing is rounded but the exp table's entries.

    ``Backbone`` proves that the biased sum fits, so wrapping loses nothing.

    Counted from a step's operands, ``first`` comes ``unit_latency`` clocks later and ``pending`` one after that.
    ``clear`` may come with a tile's first ``pending``, and ``result`` is whole three clocks after its last.

    Ports:
        activations: this step's codes, each with a flag that it is not zero.
        weights: the codes that they meet.
        control: ``first``, ``pending`` and ``clear``.
        passed_weights: ``weights`` a clock later, for the next pixel.
        result: the accumulator.
    """

    def __init__(self, *, slots: int, family: str = "generic") -> None:
        self._slots, self._cells = slots, FAMILIES[family]
        operands = data.ArrayLayout(Operand, slots)
        super().__init__(
            {
                "activations": In(operands),
                "weights": In(operands),
                "control": In(Control),
                "passed_weights": Out(operands),
                "result": Out(ACCUMULATOR_BITS),
            }
        )

    def _addends(self, m: Module, cells: Cells, logs: list[Value], negative: list[Value]) -> Sequence[Value]:
        """What the accumulator takes: two numbers, and perhaps two single bits."""
        raise NotImplementedError

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        cells, control = self._cells(m), self.control
        m.d.comb += self.passed_weights.eq(delayed(m, self.weights, name="held_weights"))

        pairs = [(self.activations[slot], self.weights[slot]) for slot in range(self._slots)]
        sums = [cells.add(a.code.magnitude, w.code.magnitude, (a.live, w.live)) for a, w in pairs]
        signs = cells.differ([(a.code.negative, w.code.negative) for a, w in pairs])
        # 1: the terms.
        logs = [delayed(m, log, name=f"log{n}") for n, log in enumerate(sums)]
        negative = [delayed(m, sign, name=f"negative{n}") for n, sign in enumerate(signs)]
        a, b, *ones = (
            delayed(m, Mux(control.pending, 0, addend), name=f"addend{n}")
            for n, addend in enumerate(self._addends(m, cells, logs, negative))
        )

        # Saving the carries for a clock makes a three-input adder of one LUT a bit.
        total, carries = Signal(ACCUMULATOR_BITS, reset_less=True), Signal(len(a), reset_less=True)
        for register, following in zip((total, carries), cells.accumulate(total, carries, a, b, ones), strict=True):
            m.d.sync += register.eq(Mux(control.clear, 0, following))
        m.d.comb += self.result.eq(total)
        return m


class Unit(_Accumulating):
    """``result`` = sum over groups of (exp(largest positive) - exp(largest negative) + LARGEST_EXP).

    A step's terms belong to one group, and a longer group takes several steps.
    """

    def _step_maxima(self, m: Module, cells: Cells, logs: list[Value], negative: list[Value]) -> list[Value]:
        """The largest positive and the largest negative log of this step."""
        if self._slots == 1:
            split = [(Mux(negative[0], 0, logs[0]), Mux(negative[0], logs[0], 0))]
        else:
            split = [cells.by_sign(logs[n : n + 2], negative[n : n + 2]) for n in range(0, self._slots, 2)]
        # 2 onwards: a tree of maxima for each sign.
        maxima = []
        for sign, level in zip(("plus", "minus"), zip(*split, strict=True), strict=True):
            while True:
                held = [delayed(m, log, name=f"{sign}{n}_of{len(level)}") for n, log in enumerate(level)]
                if len(held) == 1:
                    break
                level = tuple(cells.larger(a, b) for a, b in zip(held[::2], held[1::2], strict=True))
            maxima.append(held[0])
        return maxima

    def _addends(self, m: Module, cells: Cells, logs: list[Value], negative: list[Value]) -> Sequence[Value]:
        addends = []
        tables = {"plus": EXPS, "minus": [LARGEST_EXP - entry for entry in EXPS]}
        for (sign, table), log in zip(tables.items(), self._step_maxima(m, cells, logs, negative), strict=True):
            largest = Signal(SUM_BITS, reset_less=True, name=f"{sign}_largest")
            m.d.sync += largest.eq(Mux(cells.exceeds(log, largest, always=self.control.first), log, largest))
            addends.append(cells.look_up(table, largest))
        return addends


class ExactUnit(_Accumulating):
    """``result`` = sum over terms of (sign * exp(log) + 2**EXP_BITS), which is G = 1.

    It has no maxima, so it has no use for ``first``, and a step that is ``pending`` adds nothing.
    """

    def __init__(self, *, family: str = "generic") -> None:
        super().__init__(slots=EXACT_SLOTS, family=family)

    def _addends(self, m: Module, cells: Cells, logs: list[Value], negative: list[Value]) -> Sequence[Value]:
        # 2: every term's exp. 3: their sums, two by two.
        exps = [delayed(m, cells.look_up(EXPS, log), name=f"exp{n}") for n, log in enumerate(logs)]
        signs = [delayed(m, sign, name=f"sign{n}") for n, sign in enumerate(negative)]
        # To negate is to invert and add one. A pair's adder has room for the first term's one, and passes the other on.
        return cells.add_signed(exps[:2], signs[:2]), cells.add_signed(exps[2:], signs[2:]), signs[1], signs[3]


def unit_for(config: EngineConfig, family: str = "generic") -> wiring.Component:
    return ExactUnit(family=family) if config.exact else Unit(slots=config.slots, family=family)
