"""Random networks on many shapes of array, against the reference."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hw.config import SMALLEST, EngineConfig, engine_for

from ..engine.jobs import engine_simulator, run_jobs
from ..engine.random_cases import Case, mismatches, random_case
from ..toolchain.runner import BenchFailure, Simulator

# Every value of each parameter but ``pixels``, with buffers from the least that runs anything to the most.
SHAPES = (
    SMALLEST,
    EngineConfig(pixels=2, filters=4, slots=16, map_depth=256, weight_depth=64),
    EngineConfig(pixels=2, filters=8, slots=8, map_depth=512, weight_depth=128),
    EngineConfig(pixels=3, filters=4, slots=16, map_depth=4096, weight_depth=8192),
    EngineConfig(pixels=4, filters=8, slots=4, map_depth=512, weight_depth=64),
    EngineConfig(pixels=4, filters=16, slots=4, map_depth=16384, weight_depth=256),
    EngineConfig(pixels=5, filters=4, slots=16, map_depth=64, weight_depth=512),
    EngineConfig(pixels=2, filters=16, slots=16, map_depth=1024, weight_depth=64),
    EngineConfig(pixels=6, filters=4, slots=8, map_depth=256, weight_depth=4096),
    EngineConfig(pixels=7, filters=4, slots=16, map_depth=128, weight_depth=128),
    EngineConfig(pixels=8, filters=4, slots=4, map_depth=256, weight_depth=128),
    EngineConfig(pixels=8, filters=8, slots=2, map_depth=1024, weight_depth=256),
    EngineConfig(pixels=10, filters=4, slots=8, map_depth=128, weight_depth=64),
    EngineConfig(pixels=12, filters=4, slots=4, map_depth=128, weight_depth=1024),
    EngineConfig(pixels=16, filters=16, slots=1, map_depth=2048, weight_depth=512),
    EngineConfig(pixels=18, filters=4, slots=8, map_depth=64, weight_depth=256),
    EngineConfig(pixels=64, filters=4, slots=4, map_depth=64, weight_depth=64),
    EngineConfig(pixels=4, filters=4, map_depth=1024, weight_depth=64, exact=True),
    EngineConfig(pixels=8, filters=16, exact=True),
    *map(engine_for, ("arty_a7_35", "ecpix5", "arty_a7")),
)


def shape_name(config: EngineConfig) -> str:
    return f"{config.pixels} x {config.filters} x {config.slots}{' exact' * config.exact}"


@dataclass(frozen=True)
class Tally:
    cases: int
    values: int
    cycles: int
    failures: list[str]


def check_cases(simulator: Simulator, cases: Sequence[Case], scratch: Path) -> Tally:
    try:
        outcomes = run_jobs(simulator, [case.job for case in cases], scratch)
    except BenchFailure as failure:
        finished = len(list(scratch.glob("*/result.json")))
        return Tally(finished, 0, 0, [f"{cases[min(finished, len(cases) - 1)].name}: {failure}"])
    values = sum(codes.size for outcome in outcomes for codes in outcome.maps.values())
    return Tally(len(cases), values, sum(outcome.cycles for outcome in outcomes), mismatches(cases, outcomes))


def check_shape(config: EngineConfig, seeds: range) -> Tally:
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
        return check_cases(engine_simulator(config), [random_case(config, seed) for seed in seeds], Path(scratch))
