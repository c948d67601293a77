"""The combinational cells of a unit, written plainly for any FPGA and for fast simulation."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.memory import Memory

from ref_model.codes import EXP_BITS

from ..layouts import SUM_BITS
from ..pipeline import wire


def _gated(flag: Value, value: Value) -> Value:
    """``value`` or 0. As a mask and not a multiplexer, it costs a simulator no mispredicted branch."""
    return value & flag.replicate(len(value))


class Cells:
    def __init__(self, m: Module) -> None:
        self.m = m

    def add(self, a: Value, b: Value, live: Sequence[Value]) -> Value:
        """``a + b``, or 0 unless both ``live`` flags are set."""
        return _gated(live[0] & live[1], a + b)

    def differ(self, pairs: Sequence[tuple[Value, Value]]) -> list[Value]:
        return [a ^ b for a, b in pairs]

    def exceeds(self, a: Value, b: Value, always: Value | None = None) -> Value:
        return a > b if always is None else (a > b) | always

    def larger(self, a: Value, b: Value) -> Value:
        return Mux(a > b, a, b)

    def by_sign(self, logs: Sequence[Value], negative: Sequence[Value]) -> tuple[Value, Value]:
        """Of two terms, the larger positive one and the larger negative one; 0 where there is none."""
        first_wins = wire(self.m, 1, logs[0] > logs[1], "first_wins")

        def pick(first: Value, second: Value) -> Value:
            return _gated(first & (first_wins | ~second), logs[0]) | _gated(second & ~(first & first_wins), logs[1])

        return pick(~negative[0], ~negative[1]), pick(negative[0], negative[1])

    def look_up(self, table: Sequence[int], log: Value) -> Value:
        rom = Memory(shape=EXP_BITS, depth=2**SUM_BITS, init=table, attrs={"rom_style": "logic"})
        self.m.submodules += rom
        port = rom.read_port(domain="comb")
        self.m.d.comb += port.addr.eq(log)
        return port.data

    def add_signed(self, magnitudes: Sequence[Value], negative: Sequence[Value]) -> Value:
        """Two terms, each as ``2**EXP_BITS`` plus its signed value. A negative second term is one too low."""
        first, second = (
            Cat(magnitude, Const(1)) ^ sign.replicate(EXP_BITS + 1)
            for magnitude, sign in zip(magnitudes, negative, strict=True)
        )
        return (first + second + negative[0])[: EXP_BITS + 2]

    def accumulate(
        self, total: Value, carries: Value, a: Value, b: Value, ones: Sequence[Value] = ()
    ) -> tuple[Value, Value]:
        """The next total and carries, where ``total + 2 * carries`` grows by ``a + b``, and by any two ``ones``."""
        majority = (total[: len(a)] & (a | b)) | (a & b)
        if not ones:
            return ((total ^ a ^ b) + (carries << 1))[: len(total)], majority
        lowest = wire(self.m, 3, total[0] + a[0] + b[0] + ones[0] + ones[1], "lowest")
        upper = (total ^ a ^ b)[1:] + carries + lowest[2]
        return Cat(lowest[0], upper)[: len(total)], Cat(lowest[1:].any(), majority[1:])
