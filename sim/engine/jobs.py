"""Run frames through the engine's generated Verilog, under cocotb and Verilator."""

import json
import logging
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from boards.board import Clocks, board_named
from boards.ddr3 import WORD_BYTES
from hw.compiler import compile_program
from hw.config import EngineConfig, engine_for
from hw.estimates.timing import estimate
from hw.program import Program
from hw.result import EngineDescription, EngineResult
from ref_model.backbone import Backbone, Frame, Maps
from ref_model.frame_coding import received
from ref_model.support.files import atomic_path
from ref_model.support.progress import progress

from ..toolchain.runner import Simulator, build_simulator, half_period_ps

log = logging.getLogger(__name__)

WAVEFORM_CYCLES = 3_000
USUAL_CLOCKS = board_named("arty_a7").clocks
_SHIM = Path(__file__).with_name("rig.v")
# Only the shim's signals are visible to cocotb, which lets Verilator optimise the rest.
_OPTIONS = ("--timing", "--no-public-flat-rw")
# A rough pace, on one core: a cycle takes the time of its lanes, and of so many more for the rest of the design.
_LANE_SECONDS, _OTHER_LANES = 1e-8, 300
_NOTICE_SECONDS = 10


@dataclass(frozen=True)
class Conditions:
    """The memory and the clocks. The defaults are those that the project's cycle counts are stated for."""

    latency: int = 25
    stall: float = 0.3
    spell: int = 1  # clocks that each stall, or its absence, lasts
    seed: int = 0
    system_mhz: float = USUAL_CLOCKS.system_mhz
    array_mhz: float = USUAL_CLOCKS.array_mhz
    interruptions: tuple[tuple[str, int], ...] = ()  # ("rst" or "abort", clocks after a start), before the real run
    base: int = 0  # the program's addresses are moved this far up, modulo 2**24, and the rig takes it off again

    @classmethod
    def at(cls, clocks: Clocks) -> Self:
        return cls(system_mhz=clocks.system_mhz, array_mhz=clocks.array_mhz)

    @property
    def clocks(self) -> Clocks:
        return Clocks(self.system_mhz, self.array_mhz)


@dataclass(frozen=True)
class Job:
    program: Program
    frame: Frame
    conditions: Conditions = Conditions()
    watched: int = 0  # a word's address
    trace: tuple[int, int] | None = None  # record these cycles, then stop


@dataclass(frozen=True)
class Outcome:
    maps: Maps
    cycles: int
    layers: list[dict[str, int]]  # the rig's counters, over each layer
    watched_at: int


def rig_sources(config: EngineConfig, family: str = "generic") -> dict[str, str]:
    from hw.engine.shared import design_sources

    from .rig import EngineRig

    return {**design_sources(EngineRig(config, family), "rig", config, family), "bench.v": _SHIM.read_text()}


def engine_simulator(config: EngineConfig, *options: str) -> Simulator:
    return build_simulator("bench", repr(config), lambda: rig_sources(config), [*_OPTIONS, *options])


def _write_job(job: Job, folder: Path) -> None:
    program, conditions, slot = job.program, job.conditions, job.program.slots[0]
    # Memory starts as noise, so that reading a word that nobody wrote cannot pass unseen.
    memory = np.frombuffer(np.random.default_rng(conditions.seed).bytes(program.end * WORD_BYTES), np.uint8).copy()
    memory[: len(program.image)] = np.frombuffer(program.image, np.uint8)
    memory[slot.frame * WORD_BYTES :][: job.frame.size] = job.frame.ravel()
    folder.mkdir()
    (folder / "memory.bin").write_bytes(memory.reshape(-1, WORD_BYTES)[:, ::-1].tobytes())  # $fread is big-endian
    slowdown = (1 + conditions.latency / 25) / (1 - conditions.stall) ** 2
    description = {
        "entry": slot.entry,
        "system_half_period": half_period_ps(conditions.system_mhz),
        "array_half_period": half_period_ps(conditions.array_mhz),
        "memory": {
            "latency": conditions.latency,
            "stall": round(256 * conditions.stall),
            "spell": conditions.spell - 1,
            "seed": conditions.seed,
            "writable": slot.frame + job.frame.size // WORD_BYTES,
            "end": program.end,
            "watched": job.watched,
            "base": conditions.base,
        },
        "marks": [layer.written for layer in program.layers],
        "patience": round(slowdown * estimate(program, conditions.clocks).cycles) + 200 * conditions.spell + 2_000,
        "interruptions": conditions.interruptions,
        "trace": job.trace,
    }
    (folder / "job.json").write_text(json.dumps(description))


def _read_outcome(job: Job, folder: Path) -> Outcome:
    result, dumped = json.loads((folder / "result.json").read_text()), (folder / "maps.bin").read_bytes()
    start = job.program.end - len(dumped) // WORD_BYTES
    maps = {
        node: region.unpack(dumped[(region.address - start) * WORD_BYTES :][: region.words * WORD_BYTES])
        for node, region in job.program.slots[0].maps.items()
    }
    ends: list[dict[str, int]] = result["layers"]
    starts = [dict.fromkeys(ends[0], 0), *ends[:-1]]
    layers = [{key: end[key] - before[key] for key in end} for before, end in zip(starts, ends, strict=True)]
    return Outcome(maps, result["cycles"], layers, result["watched_at"])


def expected_seconds(program: Program, conditions: Conditions) -> float:
    """To simulate one frame."""
    return estimate(program, conditions.clocks).cycles * (program.config.lanes + _OTHER_LANES) * _LANE_SECONDS


def run_jobs(simulator: Simulator, jobs: Sequence[Job], scratch: Path) -> list[Outcome]:
    """Run the jobs in one simulation, each in a new folder under ``scratch`` that is named by its index."""
    folders = [scratch / str(index) for index in range(len(jobs))]
    for job, folder in zip(jobs, folders, strict=True):
        _write_job(job, folder)
    seconds = sum(expected_seconds(job.program, job.conditions) for job in jobs)
    with progress("Simulating under cocotb", expected_seconds=seconds):
        simulator.run("sim.benches.frames", {"folders": list(map(str, folders))}, cwd=scratch)
    return [_read_outcome(job, folder) for job, folder in zip(jobs, folders, strict=True) if not job.trace]


def simulate(*jobs: Job) -> list[Outcome]:
    """Run jobs that were compiled for one engine."""
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
        return run_jobs(engine_simulator(jobs[0].program.config), jobs, Path(scratch))


class CocotbTarget:
    """A board's engine on the test memory."""

    def __init__(
        self, backbone: Backbone, height: int, width: int, every_map: bool = False, board: str = "arty_a7"
    ) -> None:
        self.program = compile_program(backbone, engine_for(board), height, width)
        described = board_named(board)
        self._engine = EngineDescription(described.name, self.program.config, described.clocks)
        self._conditions = Conditions.at(described.clocks)
        self._coding = backbone.frame_coding
        self._nodes = list(self.program.slots[0].maps) if every_map else backbone.outputs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Each frame has a simulation of its own, so nothing is left open."""

    def run(self, frames: Iterable[Frame], live: bool = False, score: float = 0.0) -> Iterator[EngineResult]:
        if (seconds := expected_seconds(self.program, self._conditions)) >= _NOTICE_SECONDS:
            log.info("Under cocotb a frame of this model takes roughly %.0f seconds", seconds)
        for frame in frames:
            start = time.perf_counter()
            (outcome,) = simulate(Job(self.program, received(frame, self._coding), self._conditions))
            maps = {node: outcome.maps[node] for node in self._nodes}
            yield EngineResult(maps, outcome.cycles, time.perf_counter() - start, engine=self._engine)

    def write_waveform(self, frame: Frame, path: Path, node: int, row: int, column: int, channel: int) -> None:
        """Record, as VCD, the cycles that lead up to the write of one value. The array's units are left out."""
        region = self.program.slots[0].maps[node]
        address = region.row_address(channel // WORD_BYTES, row) + (column >> region.halves)
        (outcome,) = simulate(Job(self.program, received(frame, self._coding), self._conditions, watched=address))
        window = (max(outcome.watched_at - WAVEFORM_CYCLES, 0), outcome.watched_at + 10)
        with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch, atomic_path(path) as partial:
            job = Job(self.program, received(frame, self._coding), self._conditions, trace=window)
            run_jobs(engine_simulator(self.program.config, "--trace"), [job], Path(scratch))
            shutil.move(Path(scratch, "0", "waveform.vcd"), partial)
