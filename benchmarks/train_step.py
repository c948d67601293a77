"""Time a training step: python benchmarks/train_step.py [LABELS] OPTIONS...

It takes `bmyolo train`'s options, and times the first stage early on, while every layer still learns.
It writes nothing, whatever the output.
"""

import argparse
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bmyolo.cli.commands.train import add_arguments, recipe_of
from bmyolo.cli.options import count
from bmyolo.train.job import prepare
from bmyolo.train.loop.distributed import process_group
from bmyolo.train.loop.run import RunFolder
from bmyolo.train.loop.schedule import ROUNDING
from bmyolo.train.trainer import Trainer
from ref_model.support.command import ArgumentParser, run_command


def measure(args: argparse.Namespace) -> None:
    job = prepare(recipe_of(args))
    with process_group(args.device) as processes, TemporaryDirectory() as scratch:  # for the teacher that a stage saves
        trainer, phase = Trainer(job, RunFolder.beside(Path(scratch, "model")), processes), job.phases[0]
        trainer._enter(phase)
        schedule = trainer._schedule(phase)
        for _ in range(args.repeats):  # until the heap has grown
            trainer._step(schedule, ROUNDING[0] / 2).item()
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(args.repeats):
            trainer._step(schedule, ROUNDING[0] / 2).item()
        wall, cpu = (time.perf_counter() - wall) / args.repeats, (time.process_time() - cpu) / args.repeats
    print(f"{phase.stage.name}, batch {job.recipe.batch}, {processes.device.type}, {torch.get_num_threads()} threads")
    print(f"{wall:.3f} s a step ({cpu:.3f} core-seconds), {job.recipe.batch / wall:.1f} frames a second")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB at the peak")


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--repeats", type=count, default=3)
    args = parser.parse_args()
    return run_command("benchmarks/train_step.py", lambda: measure(args))


if __name__ == "__main__":
    sys.exit(main())
