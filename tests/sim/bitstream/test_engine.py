"""A small engine goes through the whole flow, and what its bitstream describes runs in the engine's usual rig."""

import hashlib
from dataclasses import replace

import pytest
from amaranth import ClockSignal, Instance, Module, ResetSignal, Value
from amaranth.lib.wiring import In

from hw.config import SMALLEST
from hw.engine.shared import design_sources
from hw.engine.top import Engine
from sim.engine import rig
from sim.engine.jobs import rig_sources, run_jobs
from sim.engine.random_cases import mismatches, random_case
from sim.toolchain.runner import BenchFailure, build_simulator
from tests.sim.bitstream.chip import Chip, flip_a_lut_bit

PART = "xc7a200tffg1156-1"  # the engine has 370 pins
CLOCK_MHZ = {"clk": 100, "array_clk": 100}
CASES = 8


def ports(engine):
    return {
        "__".join(path): (member.flow, Value.cast(value)) for path, member, value in engine.signature.flatten(engine)
    }


class RecoveredEngine(Engine):
    def elaborate(self, platform):
        m = Module()
        pins = {f"{'i' if flow == In else 'o'}_{name}": value for name, (flow, value) in ports(self).items()}
        clocks = {"i_clk": ClockSignal(), "i_rst": ResetSignal(), "i_array_clk": ClockSignal("array")}
        m.submodules.chip = Instance("chip", **clocks, i_array_rst=ResetSignal("array"), **pins)
        return m


def run_cases(config, recovered, cases, folder):
    files = {name: text for name, text in rig_sources(config).items() if name in ("rig.v", "bench.v")} | recovered
    identity = hashlib.sha256(repr(files).encode()).hexdigest()
    simulator = build_simulator("bench", identity, lambda: files, ["--timing", "--no-public-flat-rw"], "-O0")
    folder.mkdir()
    return run_jobs(simulator, [case.job for case in cases], folder)


@pytest.mark.long
@pytest.mark.parametrize("config", [SMALLEST, replace(SMALLEST, exact=True)], ids=["bm", "exact"])
def test_a_small_engine_is_exact_from_its_bitstream_and_not_with_one_wrong_lut_bit(config, tmp_path, monkeypatch):
    engine = Engine(config, "xilinx")
    inputs, outputs = (
        {name: len(value) for name, (flow, value) in ports(engine).items() if (flow == In) == incoming}
        for incoming in (True, False)
    )
    chip = Chip.with_ports(PART, list(CLOCK_MHZ), {"rst": 1, "array_rst": 1, **inputs}, outputs)
    sources = design_sources(engine, "engine", config, "xilinx")
    bitstream = chip.assemble(chip.route(sources, "engine", CLOCK_MHZ, tmp_path))

    monkeypatch.setattr(rig, "Engine", RecoveredEngine)
    cases, right = [random_case(config, seed) for seed in range(CASES)], chip.recover(bitstream, "chip")
    assert mismatches(cases, run_cases(config, right, cases, tmp_path / "right")) == []

    flipped = chip.altered(bitstream, "flipped", flip_a_lut_bit(right["chip.v"], "memory__write__payload[0]"))
    try:
        wrong = mismatches(cases, run_cases(config, chip.recover(flipped, "chip"), cases, tmp_path / "flipped"))
    except BenchFailure as failure:  # the rig may see the fault first, as a broken rule or a run with no end
        wrong = "sim.benches.frames failed" in str(failure)
    assert wrong
