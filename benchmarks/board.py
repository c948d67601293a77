"""Run photos through the driver, the protocol, LiteDRAM and the engine, and time the link in simulated time.

python benchmarks/board.py MODEL PHOTOS [--board arty_a7] [--count 10] [--stream 3]
"""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bmyolo.cli.options import count
from bmyolo.defaults import BOARD
from bmyolo.images import fit_image, letterbox_grey, list_images
from hw.config import engine_for
from ref_model.fast.kernel import run_backbone
from ref_model.model_file import load_model
from ref_model.support.command import ArgumentParser, run_command
from ref_model.support.errors import UserError
from ref_model.support.progress import progress
from sim.board.timed_link import FEWEST_STREAMED, open_bench


def measure(args: argparse.Namespace) -> int:
    model, photos = load_model(args.model), list_images(args.photos)[: args.count]
    if model.backbone is None:
        raise UserError(f"{args.model}: a float network has no backbone to run; make one with `bmyolo convert`")
    if args.stream and not FEWEST_STREAMED <= args.stream <= len(photos):
        raise UserError(
            f"--stream must be 0, or from {FEWEST_STREAMED} to the number of photos ({len(photos)}), not {args.stream}"
        )
    height, width = model.network.graph.height, model.network.graph.width
    grey = letterbox_grey(model.network.graph)
    frames = [fit_image(path, height, width, model.resize, grey)[0] for path in photos]
    started, results = time.process_time(), []
    with (
        open_bench(args.board, engine_for(args.board), model.backbone, height, width) as bench,
        progress("Simulating photos", len(frames)) as bar,
    ):
        print(f"start-up and loading: {time.process_time() - started:.1f} s of CPU", flush=True)
        for frame in frames[args.stream :]:
            started = time.process_time()
            result, trace = bench.run(frame)
            results.append(result)
            bar.update()
            print(f"alone: {result.cycles:,} cycles, {time.process_time() - started:.1f} s of CPU, {trace}", flush=True)
        if args.stream:
            streamed = bench.stream(frames[: args.stream])
            results = streamed.results + results
            print(f"streamed: {streamed.frames_per_second:.2f} a second, first after {streamed.latency * 1e3:.1f} ms")
            print(f"streamed: {[result.cycles for result in streamed.results]} cycles")

    values = mismatches = 0
    for frame, result in zip(frames, results, strict=True):
        expected = run_backbone(model.backbone, frame)
        values += sum(codes.size for codes in result.maps.values())
        mismatches += sum(np.count_nonzero(codes != expected[node]) for node, codes in result.maps.items())
    print(f"{len(frames)} photos, {values:,} values, {mismatches} mismatches")
    return int(mismatches > 0)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--board", default=BOARD)
    parser.add_argument("--count", type=count, default=10, help="photos in all")
    parser.add_argument("--stream", type=int, default=3, help="of which so many go at the link's rate: 0, or 3 or more")
    args = parser.parse_args(argv)
    return run_command("benchmarks/board.py", lambda: measure(args))


if __name__ == "__main__":
    sys.exit(main())
