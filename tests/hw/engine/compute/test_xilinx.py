"""The hand-mapped blocks equal the portable ones, on Yosys's models of the 7-series cells, for ever and any input."""

from unittest.mock import patch

import pytest
from amaranth import Const, Value
from amaranth.lib import wiring

from hw.engine.compute import xilinx
from hw.engine.compute.unit import ExactUnit, Unit
from hw.engine.output import pool
from hw.engine.pipeline import delayed
from sim.toolchain.formal import Claim, Verdict
from sim.toolchain.xilinx_cells import cell_models

MODELS = cell_models("".join(f"  {cell} \n" for cell in ("LUT5", "LUT6", "LUT6_2", "CARRY4")))


def twins_verdict(block, warm_up=0, **parameters):
    """Whether the families' outputs agree on the same inputs, from ``warm_up`` clocks after power-up."""
    generic, mapped = block(**parameters), block(**parameters, family="xilinx")
    claim, equal = Claim(generic=generic, mapped=mapped), []
    warm = delayed(claim.m, Const(1), warm_up)
    for name, member in generic.signature.members.items():
        ours, theirs = Value.cast(getattr(generic, name)), Value.cast(getattr(mapped, name))
        if member.flow == wiring.In:
            claim.m.d.comb += theirs.eq(ours)
        else:
            equal.append(~warm | (theirs == ours))
    return claim.check(*equal, libraries=[MODELS])


def unit_verdict(slots):
    return twins_verdict(Unit, slots=slots)


def pool_verdict():
    """With a line of four pixels: the families share that memory's code. Its output starts undefined."""
    with patch.object(pool, "_COLUMN_NAMES", 4):
        return twins_verdict(pool.Pool, warm_up=pool.Pool.latency, filters=4)


@pytest.mark.parametrize("slots", [1, 2, 4, 8, 16])
def test_the_units_are_proved_equal(slots):
    assert unit_verdict(slots) is Verdict.PROVED


def test_the_exact_units_are_proved_equal():
    assert twins_verdict(ExactUnit) is Verdict.PROVED


def test_the_pools_are_proved_equal():
    assert pool_verdict() is Verdict.PROVED


@pytest.mark.parametrize(
    ("verdict", "function"),
    [(lambda: unit_verdict(4), "XilinxCells.by_sign"), (pool_verdict, "XilinxCells.larger")],
    ids=["unit", "pool"],
)
def test_one_wrong_bit_in_a_truth_table_is_found(monkeypatch, verdict, function):
    right = xilinx._truth_table

    def wrong(table, inputs, rows):
        return right(table, inputs, rows) ^ table.__qualname__.startswith(function) << 3

    monkeypatch.setattr(xilinx, "_truth_table", wrong)
    assert verdict() is Verdict.REFUTED
