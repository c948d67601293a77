"""The cells of ``cells.py``, mapped by hand to 7-series LUTs and carry chains. A test proves the two equal.

Synthesis tools leave a LUT6's second output unused in most of these places, and map small comparators badly.
"""

from collections.abc import Callable, Sequence

from amaranth import Cat, Const, Instance, Signal, Value

from ref_model.codes import EXP_BITS

from .cells import Cells

Function = Callable[..., int]


def _truth_table(function: Function, inputs: int, rows: int) -> int:
    return sum((function(*(row >> bit & 1 for bit in range(inputs))) & 1) << row for row in range(rows))


class XilinxCells(Cells):
    def _lut(self, inputs: Sequence[Value], function: Function) -> Value:
        output, rows = Signal(), 2 ** len(inputs)
        pins = {f"i_I{n}": pin for n, pin in enumerate(inputs)}
        table = Const(_truth_table(function, len(inputs), rows), rows)
        self.m.submodules += Instance(f"LUT{len(inputs)}", p_INIT=table, o_O=output, **pins)
        return output

    def _lut_pair(self, inputs: Sequence[Value], upper: Function, lower: Function) -> tuple[Value, Value]:
        """Two functions of the same five inputs or fewer, in one LUT. Only the upper can drive a chain's select."""
        o6, o5 = Signal(), Signal()
        pins = {f"i_I{n}": inputs[n] if n < len(inputs) else Const(1) for n in range(6)}
        table = Const(_truth_table(upper, len(inputs), 32) << 32 | _truth_table(lower, len(inputs), 32), 64)
        self.m.submodules += Instance("LUT6_2", p_INIT=table, o_O6=o6, o_O5=o5, **pins)
        return o6, o5

    def _chain(self, stages: Sequence[tuple[Value, Value]]) -> tuple[Value, Value]:
        """Each stage is (propagate, carry if not). Returns the sum bits and the last carry."""
        sums, carries = [], [Const(0, 1)]
        for start in range(0, len(stages), 4):
            select, generate = (Cat(*pins, Const(0, 3))[:4] for pins in zip(*stages[start : start + 4], strict=True))
            total, carry = Signal(4), Signal(4)
            self.m.submodules += Instance(
                "CARRY4", i_CI=carries[-1], i_CYINIT=Const(0), i_S=select, i_DI=generate, o_O=total, o_CO=carry
            )
            sums.extend(total)
            carries.extend(carry)
        return Cat(sums[: len(stages)]), carries[len(stages)]

    def _first_stage(
        self, inputs: Sequence[Value], carry: Function, bit: Function
    ) -> tuple[tuple[Value, Value], Value]:
        """A stage that starts a chain with any ``carry``, and ``bit`` to stand for its sum. Both come from one LUT."""
        no_carry, lowest = self._lut_pair(inputs, lambda *pins: not carry(*pins), bit)
        return (no_carry, Const(1)), lowest

    def add(self, a: Value, b: Value, live: Sequence[Value]) -> Value:
        stages = [
            self._lut_pair([x, y, *live], lambda x, y, p, q: (x ^ y) & p & q, lambda x, y, p, q: x & y & p & q)
            for x, y in zip(a, b, strict=True)
        ]
        return Cat(self._chain(stages))

    def differ(self, pairs: Sequence[tuple[Value, Value]]) -> list[Value]:
        if len(pairs) < 2:
            return super().differ(pairs)
        both = self._lut_pair([*pairs[0], *pairs[1]], lambda a, b, c, d: a ^ b, lambda a, b, c, d: c ^ d)
        return [*both, *self.differ(pairs[2:])]

    def exceeds(self, a: Value, b: Value, always: Value | None = None) -> Value:
        def equal(a0: int, a1: int, b0: int, b1: int, forced: int = 0) -> int:
            return (a0, a1) == (b0, b1) and not forced

        def greater(a0: int, a1: int, b0: int, b1: int, forced: int = 0) -> int:
            return (a1, a0) > (b1, b0) or forced

        digits = [[*a[bit : bit + 2], *b[bit : bit + 2]] for bit in range(0, len(a), 2)]
        if always is not None:
            digits[-1].append(always)
        return self._chain([self._lut_pair(digit, equal, greater) for digit in digits])[1]

    def larger(self, a: Value, b: Value) -> Value:
        first_wins = self.exceeds(a, b)
        return Cat(
            self._lut_pair(
                [*a[bit : bit + 2], *b[bit : bit + 2], first_wins],
                lambda a0, a1, b0, b1, wins: a0 if wins else b0,
                lambda a0, a1, b0, b1, wins: a1 if wins else b1,
            )
            for bit in range(0, len(a), 2)
        )

    def by_sign(self, logs: Sequence[Value], negative: Sequence[Value]) -> tuple[Value, Value]:
        def pick(sign: int) -> Function:
            return lambda a, b, sa, sb, wins: a if sa == sign and (wins or sb != sign) else b & (sb == sign)

        first_wins = self.exceeds(*logs)
        pairs = [self._lut_pair([a, b, *negative, first_wins], pick(0), pick(1)) for a, b in zip(*logs, strict=True)]
        return Cat(pair[0] for pair in pairs), Cat(pair[1] for pair in pairs)

    def look_up(self, table: Sequence[int], log: Value) -> Value:
        def column(bit: int) -> Function:
            return lambda *address: table[sum(pin << n for n, pin in enumerate(address))] >> bit

        return Cat(self._lut(list(log), column(bit)) for bit in range(EXP_BITS))

    def add_signed(self, magnitudes: Sequence[Value], negative: Sequence[Value]) -> Value:
        columns = [[a, b, *negative] for a, b in zip(*(Cat(each, Const(1)) for each in magnitudes), strict=True)]
        first, lowest = self._first_stage(
            columns[0], lambda a, b, p, q: (a ^ p) + (b ^ q) + p > 1, lambda a, b, p, q: a ^ b ^ q
        )
        stages = [
            self._lut_pair(pins, lambda a, b, p, q: a ^ p ^ b ^ q, lambda a, b, p, q: a ^ p) for pins in columns[1:]
        ]
        return Cat(lowest, Cat(self._chain([first, *stages]))[1:])

    def accumulate(
        self, total: Value, carries: Value, a: Value, b: Value, ones: Sequence[Value] = ()
    ) -> tuple[Value, Value]:
        saved = [Const(0, 1), *carries, *[Const(0, 1)] * (len(total) - len(carries) - 1)]
        columns = list(zip(total, a, b, saved, strict=False))
        pairs = [
            self._lut_pair(pins, lambda t, x, y, c: t ^ x ^ y ^ c, lambda t, x, y, c: t + x + y > 1)
            for pins in columns[bool(ones) :]
        ]
        selects = [*(pair[0] for pair in pairs), total[len(a)] ^ saved[len(a)], *total[len(a) + 1 :]]
        stages, majorities = list(zip(selects, saved[bool(ones) :], strict=True)), Cat(pair[1] for pair in pairs)
        if not ones:
            return self._chain(stages)[0], majorities
        # Five bits meet in the lowest place, so it makes two carries: one is saved, and one enters the chain.
        pins = [total[0], a[0], b[0], *ones]
        first, lowest = self._first_stage(pins, lambda *bits: sum(bits) > 3, lambda *bits: sum(bits))
        upper = self._chain([first, *stages])[0][1:]
        return Cat(lowest, upper), Cat(self._lut(pins, lambda *bits: sum(bits) > 1), majorities)
