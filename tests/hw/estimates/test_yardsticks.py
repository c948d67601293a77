import numpy as np
from amaranth import Cat, Const, Mux
from amaranth.sim import Simulator

from hw.engine.pipeline import wire
from hw.estimates.yardsticks import TERMS, Int8Unit, YardstickCells


class ModelledCells(YardstickCells):
    """The same mapping, with each primitive written as logic that Amaranth can simulate."""

    def _lut(self, inputs, function):
        rows = [function(*(row >> bit & 1 for bit in range(len(inputs)))) & 1 for row in range(2 ** len(inputs))]
        return wire(self.m, 1, Const(sum(bit << row for row, bit in enumerate(rows))) >> Cat(inputs))

    def _lut_pair(self, inputs, upper, lower):
        return self._lut(inputs, upper), self._lut(inputs, lower)

    def _chain(self, stages):
        sums, carry = [], Const(0)
        for propagate, generate in stages:
            sums.append(propagate ^ carry)
            carry = wire(self.m, 1, Mux(propagate, carry, generate))
        return Cat(sums), carry


def booth(weight):
    bits = [0, *(weight >> n & 1 for n in range(8))]
    digits = [bits[n] + bits[n + 1] - 2 * bits[n + 2] for n in range(0, 8, 2)]
    return [{"once": abs(digit) == 1, "twice": abs(digit) == 2, "negative": digit < 0} for digit in digits]


def test_the_int8_unit_multiplies_and_adds():
    dut, rng, span = Int8Unit(ModelledCells), np.random.default_rng(0), (-128, 128)
    extremes = [[[span[0]] * TERMS, [end] * TERMS] for end in (span[0], span[1] - 1)]
    steps = extremes + rng.integers(*span, (100, 2, TERMS)).tolist()
    results = []

    async def bench(ctx):
        for values in ([[[0] * TERMS] * 2] * len(steps), steps):  # idling first shows the offsets' share
            for clock, (activations, weights) in enumerate([*values, *[[[0] * TERMS] * 2] * 8]):
                ctx.set(dut.clear, clock == 0)
                ctx.set(dut.activations, activations)
                ctx.set(dut.weights, [booth(each) for each in weights])
                await ctx.tick()
            results.append(ctx.get(dut.result))

    simulator = Simulator(dut)
    simulator.add_clock(1e-8)

    async def warmed(ctx):
        ctx.set(dut.weights, [booth(0)] * TERMS)
        await ctx.tick().repeat(8)
        await bench(ctx)

    simulator.add_testbench(warmed)
    simulator.run()
    assert (results[1] - results[0]) % 2**24 == sum(sum(map(int.__mul__, *step)) for step in steps) % 2**24
