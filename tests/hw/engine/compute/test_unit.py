from functools import partial, reduce
from operator import or_
from unittest.mock import patch

import numpy as np
import pytest
from amaranth import Array, Cat, Mux, Signal

from hw.config import EngineConfig
from hw.engine.compute.cells import Cells
from hw.engine.compute.unit import FAMILIES, LARGEST_EXP, Control, ExactUnit, Unit, unit_latency
from hw.engine.layouts import Operand
from hw.instructions import CODE_BITS, TILE_GAP, code_bytes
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
    name, latency = f"unit{slots}", unit_latency(slots)
    clocks = sum(len(tile[0]) + TILE_GAP for tile in tiles) + 16
    inputs = [{f"{name}_activations": 0} for _ in range(clocks)]
    controls = {field: np.full(clocks, field == "pending") for field, _ in Control}
    results, now = {}, 0
    for activations, weights, steps in tiles:
        controls["clear"][now + latency + 1] = True
        for step, codes in enumerate(zip(activations, weights, strict=True)):
            inputs[now] = {f"{name}_activations": operands(codes[0]), f"{name}_weights": operands(codes[1])}
            controls["first"][now + latency] = step % steps == 0
            controls["pending"][now + latency + 1] = (step + 1) % steps and step + 1 < len(weights)
            now += 1
        layer = BMLayer(weights.reshape(1, 1, 1, 1, -1), None, None, group=steps * slots)
        total = group_sums(activations.reshape(1, 1, -1), layer).item() + LARGEST_EXP * ceil_div(len(weights), steps)
        results[now + latency + 3] = total % 2**ACCUMULATOR_BITS
        now += TILE_GAP
    for ports, flags in zip(inputs, zip(*controls.values(), strict=True), strict=True):
        ports[f"{name}_control"] = join(flags, 1)
    seen = await b.play(inputs, [f"{name}_result", f"{name}_weights", f"{name}_passed_weights"])
    assert {clock: seen[f"{name}_result"][clock] for clock in results} == results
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


class Lane:
    """A unit under proof, with the registers that its cells are given."""

    def __init__(self, make):
        compared, summed = [], []

        class Watched(Cells):
            def exceeds(self, a, b, always=None):
                compared.append((a, b))
                return super().exceeds(a, b, always)

            def accumulate(self, *registers):
                summed.extend(registers)
                return super().accumulate(*registers)

        with patch.dict(FAMILIES, generic=Watched):
            self.unit = make()
        self.claim, self.compared = Claim(unit=self.unit), compared
        self.total, self.carries, *self.addends, self.ones = summed
        self.warm = self.past(Signal(init=1))

    def past(self, value, clocks=1):
        return self.claim.past(value, clocks, reset=False)

    def terms(self):
        """Each one's log, which is 0 for a zero, and whether it is negative."""
        for slot in range(len(self.unit.weights)):
            a, w = self.unit.activations[slot], self.unit.weights[slot]
            yield Mux(a.live & w.live, a.code.magnitude + w.code.magnitude, 0), a.code.negative ^ w.code.negative

    def check(self, claims, depth):
        """With the claims about the accumulator, which all units share."""
        held, added = (self.total + 2 * self.carries)[:ACCUMULATOR_BITS], [*self.addends, *self.ones]
        return self.claim.check(
            *claims,
            held == self.past(Mux(self.unit.control.clear, 0, held + sum(added))[:ACCUMULATOR_BITS]),
            self.unit.result == self.total,
            self.past(Cat(added) != 0) | (self.carries == 0),  # so a clock after its last addend, the total is whole
            depth=depth,
        )


def lane_verdict(slots, exp_table=EXP_TABLE):
    """Each stage of a unit against the neuron's formula. Together they make its result the reference's sum."""
    lane, claims = Lane(lambda: Unit(slots=slots)), []
    control, past, offset = lane.unit.control, lane.past, EngineConfig(16, 16, slots).group_offset
    for negative, (log, largest), addend in zip((0, 1), lane.compared, lane.addends, strict=True):
        terms = [past(Mux(sign == negative, term, 0), unit_latency(slots)) for term, sign in lane.terms()]
        claims += [Cat(log >= term for term in terms).all(), reduce(or_, (log == term for term in terms))]
        claims.append(largest == past(Mux(control.first | (log > largest), log, largest)))
        exp = Array(exp_table.tolist())[largest]
        claims.append(~lane.warm | (addend == past(Mux(control.pending, 0, offset - exp if negative else exp))))
    return lane.check(claims, depth=unit_latency(slots) + 1)


def exact_lane_verdict(exp_table=EXP_TABLE):
    """In every clock that is not pending, the accumulator grows by four signed exps and the step's offset."""
    lane, latency = Lane(ExactUnit), unit_latency(4, exact=True)
    exps = [lane.past(Array(exp_table.tolist())[lane.past(log, latency)]) for log, _ in lane.terms()]
    signs = [lane.past(negative, latency + 1) for _, negative in lane.terms()]
    terms = [Mux(negative, -exp, exp) for exp, negative in zip(exps, signs, strict=True)]
    pairs = [EngineConfig(exact=True).group_offset // 2 + terms[n] + terms[n + 1] for n in (0, 2)]
    claims = [
        addend + one == lane.past(Mux(lane.unit.control.pending, 0, pair))
        for addend, one, pair in zip(lane.addends, lane.ones, pairs, strict=True)
    ]
    return lane.check(claims, depth=latency + 2)


@pytest.mark.parametrize("slots", SLOTS)
def test_the_lane_is_proved_to_follow_the_formula(slots):
    assert lane_verdict(slots) is Verdict.PROVED


def test_the_exact_lane_is_proved_to_follow_the_formula():
    assert exact_lane_verdict() is Verdict.PROVED


@pytest.mark.parametrize("verdict", [partial(lane_verdict, 1), exact_lane_verdict], ids=["bm", "exact"])
def test_the_proof_notices_one_wrong_entry_of_the_exp_table(verdict):
    assert verdict(EXP_TABLE + (np.arange(len(EXP_TABLE)) == 47)) is Verdict.REFUTED
