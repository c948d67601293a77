"""Verify the engine at length: random networks on many arrays, RTL coverage, and planted faults."""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hw.config import SMALLEST
from ref_model.support.command import ArgumentParser, add_overwrite_option, run_command
from ref_model.support.errors import UserError
from ref_model.support.files import write_atomically
from ref_model.support.outputs import check_outputs
from ref_model.support.progress import progress

from ..engine.random_cases import Case, large_cases, random_case
from ..toolchain.runner import BenchFailure
from .coverage import GOALS, measure_coverage
from .mutations import Fate, hunt, mutated_simulator
from .networks import SHAPES, check_shape, shape_name

Report = tuple[bool, Any]  # whether the part passed, and its details


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError(f"give a whole number in 1..{2**16 - 1}, not {text!r}")
    return int(text)


def _seeds(args: argparse.Namespace, shape: int) -> range:
    first = ((args.seed - 1) * len(SHAPES) + shape) * args.cases
    return range(first, first + args.cases)


def _smallest_cases(args: argparse.Namespace) -> list[Case]:
    return [*(random_case(SMALLEST, seed) for seed in _seeds(args, 0)), *large_cases(SMALLEST)]


def _networks(args: argparse.Namespace) -> Report:
    shapes, details = SHAPES[: args.shapes], []
    with ProcessPoolExecutor(args.jobs) as pool, ExitStack() as stack:
        tallies = pool.map(check_shape, shapes, [_seeds(args, number) for number in range(len(shapes))])
        bar = stack.enter_context(progress("Arrays verified", len(shapes)))  # its thread starts after the forks
        for config, tally in zip(shapes, tallies, strict=True):
            line = f"{shape_name(config):>16}: {tally.cases} networks, {len(tally.failures)} failed"
            bar.write("\n  ".join([line, *tally.failures]))
            bar.update()
            details.append({**asdict(config), **asdict(tally)})
    cases, values, cycles = (sum(each[key] for each in details) for key in ("cases", "values", "cycles"))
    failed = sum(len(each["failures"]) for each in details)
    print(f"{cases:,} networks on {len(shapes)} arrays, {values:,} values in {cycles:,} cycles: {failed} failed")
    return not failed, details


def _coverage(args: argparse.Namespace) -> Report:
    coverage = measure_coverage(SMALLEST, _smallest_cases(args))
    for kind, goal in GOALS.items():
        print(f"{kind} coverage {coverage.share(kind):.1%} of {coverage.points[kind]:,} points (goal {goal:.0%})")
    print(f"line coverage with Yosys's empty placeholder statements {coverage.share('line', 'placeholder'):.1%}")
    return all(coverage.share(kind) >= goal for kind, goal in GOALS.items()), vars(coverage)


def _mutations(args: argparse.Namespace) -> Report:
    mutants = hunt(mutated_simulator(SMALLEST, args.mutations, args.seed), _smallest_cases(args))
    fates = Counter(mutant.fate for mutant in mutants)
    print(f"{len(mutants)} mutations:", *(f"{fates[fate]} {fate.value}" for fate in Fate), sep="\n  ")
    for mutant in mutants:
        if mutant.fate is Fate.SURVIVED:
            print("   ", mutant.command.partition(" -src ")[0])
            print("       ", mutant.site or "Another cell has its site; to waive it, name the signal that it drives.")
    return not fates[Fate.SURVIVED], [{**asdict(mutant), "fate": mutant.fate.value} for mutant in mutants]


PARTS = {"networks": _networks, "coverage": _coverage, "mutations": _mutations}


def _verify(args: argparse.Namespace) -> int:
    check_outputs([args.report], [], args.overwrite)
    try:
        reports = {name: PARTS[name](args) for name in args.only or PARTS}
    except BenchFailure as failure:
        raise UserError(failure) from None
    if args.report:
        write_atomically(args.report, json.dumps({name: details for name, (_, details) in reports.items()}, indent=1))
    failed = [name for name, (passed, _) in reports.items() if not passed]
    print(f"Failed: {', '.join(failed)}" if failed else "Passed")
    return 1 if failed else 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.verify", description=__doc__)
    add = parser.add_argument
    add("--only", choices=PARTS, action="append", help="run this part; may be repeated (default: all)")
    add("--shapes", type=_count, default=len(SHAPES), metavar="N", help="arrays to try (default: all %(default)s)")
    add("--cases", type=_count, default=50, metavar="N", help="random networks on each (default: %(default)s)")
    add("--mutations", type=_count, default=100, metavar="N", help="faults to plant (default: %(default)s)")
    add("--seed", type=_count, default=1, help="another gives other networks and faults (default: %(default)s)")
    add("--jobs", type=_count, default=os.cpu_count(), metavar="N", help="arrays at once (default: one a core)")
    add("--report", type=Path, metavar="FILE", help="write every failure, missed point and mutant here, as JSON")
    add_overwrite_option(parser)
    args = parser.parse_args(argv)
    return run_command("sim.verify", lambda: _verify(args))


if __name__ == "__main__":
    sys.exit(main())
