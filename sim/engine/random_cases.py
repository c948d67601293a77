"""Seeded random networks and memory behaviour, and the check that the engine agrees with the reference on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from hw.compiler import compile_program, outline_program
from hw.config import EngineConfig
from hw.estimates.timing import estimate
from hw.instructions import Instruction
from hw.program import Program
from ref_model.backbone import Backbone, Frame, Maps
from ref_model.fixed import run_backbone
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame, with_seeded_weights
from ref_model.support.errors import LimitError

from .jobs import USUAL_CLOCKS, Conditions, Job, Outcome
from .random_graphs import describe, random_graph, with_extremes

_MOST_CYCLES = 20_000  # many short runs find more than a few long ones


@dataclass(frozen=True)
class Case:
    name: str
    backbone: Backbone
    job: Job

    def mismatch(self, outcome: Outcome, reference: Callable[[Backbone, Frame], Maps] = run_backbone) -> str | None:
        expected = reference(self.backbone, self.job.frame)
        for node, found in sorted(outcome.maps.items()):
            if len(wrong := np.argwhere(found != expected[node])):
                return f"{self.name}: {len(wrong)} values of node {node} differ, first at {wrong[0].tolist()}"
        return None


def _relocated(program: Program, base: int) -> Program:
    """Every address in the instructions moved up by ``base``, so that small programs try the high address bits."""

    def moved(each: Instruction) -> bytes:
        names = [name for name in each.widths() if name.endswith("address")]
        return replace(each, **{name: (getattr(each, name) + base) % 2**ADDRESS_BITS for name in names}).word()

    start, code = program.slots[0].entry * WORD_BYTES, b"".join(map(moved, program.instructions))
    return replace(program, image=program.image[:start] + code + program.image[start + len(code) :])


def _random_base(program: Program, rng: np.random.Generator) -> int:
    """Anywhere, or where the program straddles a long carry."""
    base = int(rng.integers(2**ADDRESS_BITS))
    low_bits = int(rng.integers(ADDRESS_BITS // 2, ADDRESS_BITS + 1))
    straddling = (base >> low_bits << low_bits) - int(rng.integers(program.end))
    return straddling % 2**ADDRESS_BITS if rng.random() < 0.7 else base


def random_case(config: EngineConfig, seed: int) -> Case:
    rng = np.random.default_rng(seed)
    while True:
        template = random_graph(rng, config)
        height, width = rng.choice([32, 32, 32, 64, 96, 160], 2).tolist()
        try:
            cycles = estimate(outline_program(template, config, height, width), USUAL_CLOCKS).cycles
        except LimitError:  # a small buffer refuses wide layers
            continue
        if cycles <= _MOST_CYCLES:
            break
    backbone, frame = with_seeded_weights(template, seed), seeded_frame(height, width, seed)
    if rng.random() < 0.25:
        backbone, frame = with_extremes(backbone, rng), np.where(frame < 100, 0, 255).astype(np.uint8)
    program = compile_program(backbone, config, height, width)
    conditions = Conditions(
        latency=int(rng.choice([2, 3, 25, 25, 90])),
        stall=float(rng.choice([0, 0.3, 0.3, 0.8])),
        spell=int(rng.choice([1, 1, 7, 200])),
        seed=seed,
        array_mhz=float(rng.choice([41, 100, 112.5, 150, 150, 317])),
        interruptions=tuple(
            (str(rng.choice(["rst", "abort"])), int(cycles ** rng.random())) for _ in range(rng.choice([0, 0, 1, 3]))
        ),
        base=_random_base(program, rng),
    )
    job = Job(_relocated(program, conditions.base), frame, conditions)
    return Case(f"seed {seed}, {width}x{height}, {describe(backbone)}, {conditions}", backbone, job)


def case_of(config: EngineConfig, backbone: Backbone, height: int, width: int, **conditions: Any) -> Case:
    """A given network whose frames cross the link plain, on a seeded one."""
    chosen, frame = Conditions(**conditions), seeded_frame(height, width)
    program = _relocated(compile_program(backbone, config, height, width), chosen.base)
    return Case(f"{width}x{height}, {describe(backbone)}, {chosen}", backbone, Job(program, frame, chosen))


def chosen_case(config: EngineConfig, shapes: Sequence[LayerShape], height: int, width: int, **conditions: Any) -> Case:
    """Seeded weights in a chain of a given shape."""
    backbone = seeded_backbone(shapes)
    return case_of(config, replace(backbone, outputs=(max(backbone.nodes),)), height, width, **conditions)


def large_cases(config: EngineConfig) -> list[Case]:
    """What short random runs never reach: the longest rows, columns and windows, high counts, and a full buffer."""
    cheap = LayerShape(4, group=3, size=1, pool=2)
    shrinking = [replace(cheap, stride=2)] * 3
    # Each group adds an offset, so these take the accumulators past 2**23, and then to between 2**22 and 2**23.
    deep = [LayerShape(8100, size=1), LayerShape(4, group=17), LayerShape(2000, size=1), LayerShape(4, group=8)]
    # One row of 16 pixels fills the whole map buffer, so a stray write after its last load spoils its first.
    filling = [LayerShape(config.map_rows * config.pixels, size=1), LayerShape(32, size=1)]
    return [
        chosen_case(config, [replace(cheap, pool=1), LayerShape(4, pool=1)], 32, 640, base=0x7F_F000),
        chosen_case(config, [LayerShape(2, group=1, pool=2), LayerShape(4, stride=2)], 640, 32, base=0xFF_C000),
        chosen_case(config, [*shrinking, *deep], 32, 32, base=0x3F_0000),
        chosen_case(
            config, [cheap, LayerShape(40, size=1), LayerShape(4, size=1, pool=2)], 96, 160, stall=0.6, spell=200
        ),
        chosen_case(config, [replace(cheap, pool=0), shrinking[0]], 640, 640, latency=2, stall=0, base=0xF8_0000),
        chosen_case(config, [*shrinking[:2], cheap, *filling], 32, 512, latency=2, stall=0),
    ]


def mismatches(cases: Sequence[Case], outcomes: Iterable[Outcome]) -> list[str]:
    return [found for case, outcome in zip(cases, outcomes, strict=True) if (found := case.mismatch(outcome))]
