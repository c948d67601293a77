from functools import reduce
from operator import or_
from unittest.mock import patch

import numpy as np
import pytest
from amaranth import Array, Cat, Mux, Signal

from hw.engine.compute.cells import Cells
from hw.engine.compute.unit import FAMILIES, Control, Unit
from hw.engine.layouts import Operand
from hw.instructions import CODE_BITS, GROUP_OFFSET, TILE_GAP, code_bytes
from ref_model.codes import ACCUMULATOR_BITS, EXP_TABLE, MAX_CODE
from ref_model.fixed import group_sums
from ref_model.layers import BMLayer
from ref_model.support.integers import ceil_div
from sim.toolchain.formal import Claim, Verdict
from tests.block_bench import bench, join
from tests.hw.engine.blocks import SLOTS, run_benches


def operands(codes):
    return join(code_bytes(codes) | (codes != 0).astype(np.uint8) << CODE_BITS, Operand.size)


async def check_tiles(b, slots, tiles):
    """Each tile is (activations, weights, steps in a group), the first two of shape (steps, slots)."""
    name, latency = f"unit{slots}", Unit.latency(slots)
    clocks = sum(len(tile[0]) + TILE_GAP for tile in tiles) + 16
    inputs = [{f"{name}_activations": 0} for _ in range(clocks)]
    controls = {field: np.full(clocks, field in ("pending", "hide")) for field, _ in Control}
    results, now = [0] * clocks, 0
    for activations, weights, steps in tiles:
        controls["clear"][now + latency + 1] = True
        for step, codes in enumerate(zip(activations, weights, strict=True)):
            inputs[now] = {f"{name}_activations": operands(codes[0]), f"{name}_weights": operands(codes[1])}
            controls["first"][now + latency] = step % steps == 0
            controls["pending"][now + latency + 1] = (step + 1) % steps and step + 1 < len(weights)
            now += 1
        controls["hide"][now + latency + 3] = False
        layer = BMLayer(weights.reshape(1, 1, 1, 1, -1), None, None, group=steps * slots)
        total = group_sums(activations.reshape(1, 1, -1), layer).item() + GROUP_OFFSET * ceil_div(len(weights), steps)
        results[now + latency + 4] = total % 2**ACCUMULATOR_BITS
        now += TILE_GAP
    for ports, flags in zip(inputs, zip(*controls.values(), strict=True), strict=True):
        ports[f"{name}_control"] = join(flags, 1)
    seen = await b.play(inputs, [f"{name}_result", f"{name}_weights", f"{name}_passed_weights"])
    assert seen[f"{name}_result"][1:clocks] == results[1:]
    assert seen[f"{name}_passed_weights"][1:] == seen[f"{name}_weights"][:-1]


@bench("full")
async def every_pair_of_codes(b):
    codes = np.arange(-MAX_CODE, MAX_CODE + 1, dtype=np.int8)[:, None]
    await check_tiles(b, 1, [(codes, np.full_like(codes, weight), 1) for weight in codes])


@bench("full")
async def groups_of_any_length(b):
    for slots in SLOTS:
        lengths = b.rng.integers(1, 12, (40, 2))
        await check_tiles(b, slots, [(b.codes(n, slots), b.codes(n, slots), int(group)) for n, group in lengths])


def test_benches():
    run_benches(__file__)


def lane_verdict(slots, exp_table=EXP_TABLE):
    """Each stage of a unit against the neuron's formula. Together they make its result the reference's sum."""
    compared, summed = [], []

    class Watched(Cells):
        def exceeds(self, a, b, always=None):
            compared.append((a, b))
            return super().exceeds(a, b, always)

        def accumulate(self, *registers):
            summed.extend(registers)
            return super().accumulate(*registers)

    with patch.dict(FAMILIES, generic=Watched):
        unit = Unit(slots=slots)
    claim, control, (total, carries, *addends) = Claim(unit=unit), unit.control, summed

    def past(value, clocks=1):
        return claim.past(value, clocks, reset=False)

    pairs = [(unit.activations[n], unit.weights[n]) for n in range(slots)]
    claims, warm = [], past(Signal(init=1))
    for negative, (log, largest), addend in zip((0, 1), compared, addends, strict=True):
        terms = [
            Mux(
                a.live & w.live & (a.code.negative ^ w.code.negative == negative),
                a.code.magnitude + w.code.magnitude,
                0,
            )
            for a, w in pairs
        ]
        terms = [past(term, Unit.latency(slots)) for term in terms]
        claims += [Cat(log >= term for term in terms).all(), reduce(or_, (log == term for term in terms))]
        claims.append(largest == past(Mux(control.first | (log > largest), log, largest)))
        exp = Array(exp_table.tolist())[largest]
        claims.append(~warm | (addend == past(Mux(control.pending, 0, GROUP_OFFSET - exp if negative else exp))))
    held = (total + 2 * carries)[:ACCUMULATOR_BITS]
    claims.append(held == past(Mux(control.clear, 0, held + sum(addends))[:ACCUMULATOR_BITS]))
    claims.append(unit.result == past(Mux(control.hide, 0, total)))
    claims.append(past(Cat(addends) != 0) | (carries == 0))  # so a clock after its last addend, the total is whole
    return claim.check(*claims, depth=Unit.latency(slots) + 1)


@pytest.mark.parametrize("slots", SLOTS)
def test_the_lane_is_proved_to_follow_the_formula(slots):
    assert lane_verdict(slots) is Verdict.PROVED


def test_the_proof_notices_one_wrong_entry_of_the_exp_table():
    assert lane_verdict(1, EXP_TABLE + (np.arange(len(EXP_TABLE)) == 47)) is Verdict.REFUTED
