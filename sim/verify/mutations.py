"""Plant faults in the engine with Yosys's ``mutate``, and see which of them the random cases catch.

One simulator holds them all, and an input picks the one that is live.
"""

import inspect
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from hw.config import EngineConfig
from hw.engine.instance import REQUANTISER, UNIT
from hw.flows.synthesis import run_yosys
from ref_model.support.progress import progress

from ..engine.jobs import rig_sources
from ..engine.random_cases import Case
from ..toolchain.formal import TOP, Verdict, decide
from ..toolchain.runner import BenchFailure, Simulator, build_simulator
from .networks import check_cases
from .sites import Site, Sites
from .waivers import WAIVERS

_BLOCKS = ("rig.engine", UNIT, REQUANTISER)  # a fault in a repeated block is in every copy
_SWITCH = "-ctrl mutation 16"
_PROOF_SECONDS = 60
_MUTANT_SECONDS = 2  # roughly; most are caught by the first case


class Fate(Enum):
    FAILED = "caught by a wrong value, a broken rule or a hang"
    TIMING = "caught by a change in the cycle counters"
    EQUAL = "proved to change nothing"
    WAIVED = "argued to change no result, in sim/verify/waivers.py"
    SURVIVED = "survived"


@dataclass(frozen=True)
class Mutant:
    command: str  # Yosys's
    fate: Fate
    evidence: str = ""
    site: Site | None = None  # of one that was not caught


def _plant(config: EngineConfig, count: int, seed: int) -> dict[str, str]:
    sources, blocks = rig_sources(config), " ".join(_BLOCKS)
    shim = sources.pop("bench.v")
    script = [
        *(f"read_verilog {name}" for name in sources),
        "hierarchy -top rig",
        "setattr -unset keep_hierarchy",
        f"setattr -mod -set keep_hierarchy 1 {blocks}",
        "proc -norom",
        "flatten -noscopeinfo",
        # Logic that drives nothing, or only a choice of "don't care", goes first, as it does in synthesis.
        *(2 * ["opt -mux_undef -nodffe -nosdff", "wreduce"]),
        "opt_clean -purge",
        "memory_collect",
        "setundef -zero -init",
        'setattr -set submod "memories" t:$mem_v2',
        "submod",
        "write_rtlil original.il",
        f"mutate -list {count} -seed {seed} {_SWITCH} 1 -o mutations.ys {blocks} %u %u t:$* %i",
        "script mutations.ys",
        "write_verilog -noattr mutated.v",
    ]
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
        for name, text in sources.items():
            Path(scratch, name).write_text(text)
        run_yosys(script, Path(scratch))
        made = {name: Path(scratch, name).read_text() for name in ("mutated.v", "mutations.ys", "original.il")}
    return {**made, "bench.v": shim}


def mutated_simulator(config: EngineConfig, count: int, seed: int) -> Simulator:
    options = ["--timing", "--no-public-flat-rw", "-DMUTATED", "--no-assert"]  # a mutant may match two cases at once
    identity = repr((config, count, seed, inspect.getsource(_plant), _BLOCKS, _SWITCH))
    return build_simulator("bench", identity, lambda: _plant(config, count, seed), options)


def changes_nothing(command: str, original: Path) -> bool:
    """Whether the mutated block is proved to drive its ports, memories and inner blocks as the original does."""
    module = re.findall(r"-module (\S+)", command)[0]
    loading = [
        "read_rtlil original.il",
        f"copy {module} unchanged",
        re.sub(rf"{_SWITCH} \d+", "", command),
        f"expose -evert {module} unchanged %u t:$* %d c:* %i",
        f"miter -equiv unchanged {module} {TOP}",
    ]
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
        Path(scratch, "original.il").write_text(original.read_text())
        return decide(loading, "trigger", Path(scratch), free_clocks=True, seconds=_PROOF_SECONDS) is Verdict.PROVED


def _uncaught(commands: Mapping[int, str], original: Path) -> dict[int, Mutant]:
    sites, mutants = Sites(original), {}
    with progress("Trying to prove the uncaught mutants harmless", len(commands)) as bar:
        for number, command in commands.items():
            if (site := sites.of(command)) and site in WAIVERS:
                mutants[number] = Mutant(command, Fate.WAIVED, WAIVERS[site], site)
            else:
                fate = Fate.EQUAL if changes_nothing(command, original) else Fate.SURVIVED
                mutants[number] = Mutant(command, fate, site=site)
            bar.update()
    return mutants


def hunt(simulator: Simulator, cases: Sequence[Case]) -> list[Mutant]:
    """Each mutant meets the cases from the shortest on, up to the first that it fails."""
    commands = dict(enumerate((simulator.folder / "mutations.ys").read_text().splitlines(), 1))
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as name:
        scratch = Path(name)
        # The first run after power-up takes other cycles than its repeats, which would pass for a catch.
        if failures := check_cases(simulator, [cases[0], *cases], scratch).failures:
            raise BenchFailure(f"the engine fails with no mutation: {failures[0]}")
        trials = {
            str(scratch / str(number)): [vars(region) for region in case.job.program.slots[0].maps.values()]
            for number, case in enumerate(cases, 1)
        }
        with progress(f"Running {len(commands)} mutants", expected_seconds=_MUTANT_SECONDS * len(commands)):
            simulator.run("sim.benches.mutants", {"mutations": list(commands), "trials": trials}, cwd=scratch)
        caught = {
            number: Mutant(commands[number], Fate[fate], evidence)
            for number, fate, evidence in json.loads((scratch / "caught.json").read_text())
        }
    rest = {number: command for number, command in commands.items() if number not in caught}
    mutants = caught | _uncaught(rest, simulator.folder / "original.il")
    return [mutants[number] for number in commands]
