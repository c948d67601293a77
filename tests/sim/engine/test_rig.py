"""The rig's checks can fail."""

from dataclasses import replace

import pytest
from amaranth.sim import Simulator

from boards.ddr3 import WORD_BYTES
from hw.config import SMALLEST
from hw.instructions import Opcode
from ref_model.seeded import LayerShape
from sim.engine import rig as engine_rig
from sim.engine.jobs import simulate
from sim.engine.random_cases import chosen_case
from sim.toolchain.runner import BenchFailure

READ, WRITE = {"address": 105, "write": 0}, {"address": 115, "write": 1}


def faults(command, *, stall=0, then=None, write_valid=1, read_ready=1, busy=1):
    """Offer a command for a clock and ``then`` another, to a memory whose words 100..109 are read-only."""
    memory, found = engine_rig.TestMemory(), []

    async def bench(ctx):
        port = memory.port
        ctx.set(memory.settings, {"latency": 3, "stall": stall, "spell": 9, "base": 100, "writable": 10, "end": 20})
        for signal, value in [(port.write.valid, write_valid), (port.read.ready, read_ready), (memory.busy, busy)]:
            ctx.set(signal, value)
        for offer in (command, then, *[None] * 8):
            ctx.set(port.command.valid, offer is not None)
            ctx.set(port.command.payload, offer or command)
            await ctx.tick()
        found.extend(bit for bit in range(len(engine_rig.FAULTS)) if ctx.get(memory.faults) >> bit & 1)

    simulator = Simulator(memory)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return found


def test_each_broken_rule_raises_its_own_fault():
    assert faults(READ, then=WRITE) == []
    assert faults(READ, stall=255) == [0]
    assert faults(WRITE, write_valid=0) == [1]
    assert faults(READ, read_ready=0) == [2]
    assert faults({**READ, "address": 120}) == faults({**READ, "address": 99}) == [3]
    assert faults({**WRITE, "address": 109}) == [4]
    assert faults(READ, busy=0) == [5]


@pytest.fixture(scope="module")
def case():
    return chosen_case(SMALLEST, [LayerShape(4, 3, size=1, pool=2), LayerShape(4)], 32, 32)


def altered(case, opcode, **fields):
    """The case's job with other fields in its last instruction of a kind."""
    program = case.job.program
    index = max(n for n, each in enumerate(program.instructions) if each.opcode == opcode)
    start, word = (program.slots[0].entry + index) * WORD_BYTES, replace(program.instructions[index], **fields).word()
    image = program.image[:start] + word + program.image[start + WORD_BYTES :]
    return replace(case.job, program=replace(program, image=image))


@pytest.mark.parametrize(
    ("opcode", "fields", "message"),
    [(Opcode.STORE, {"plain_address": 0}, "a write fell on the program"), (Opcode.RUN, {"loads": 99}, "stopped short")],
)
def test_a_stray_write_and_a_hang_fail_the_bench(case, opcode, fields, message):
    with pytest.raises(BenchFailure, match=message):
        simulate(altered(case, opcode, **fields))


def test_a_wrong_value_is_reported(case):
    right, wrong = simulate(case.job, altered(case, Opcode.BIAS, settings=0))
    assert case.mismatch(right) is None and "values of node 2 differ" in case.mismatch(wrong)
