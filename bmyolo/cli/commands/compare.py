"""Check every value that an engine computes against the fixed-point reference."""

import argparse
import json
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ref_model.support.command import add_overwrite_option
from ref_model.support.errors import UserError

from .. import options

if TYPE_CHECKING:
    from bmyolo.compare.comparison import Comparison
    from ref_model.backbone import Frame


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, a folder or a video")
    parser.add_argument("--frames", type=options.count, metavar="N", help="stop each video or camera after N frames")
    options.add_model_options(parser, darknet=False)
    options.add_target_options(parser, default=None)
    group = parser.add_argument_group("outputs")
    group.add_argument("--json", action="store_true", help="print values, mismatches and cycles as one JSON object")
    group.add_argument("--report", type=Path, metavar="FILE", help="write one self-contained HTML page")
    group.add_argument(
        "--waveform",
        type=Path,
        metavar="FILE.vcd",
        help="with --on cocotb, write the cycles before the first mismatch, or else before the last map's first value",
    )
    add_overwrite_option(group)


def _write_waveform(path: Path, comparison: "Comparison", frame: "Frame", board: str) -> None:
    from sim.engine.jobs import CocotbTarget

    first = comparison.first
    place = (first.node, first.row, first.column, first.channel) if first else (max(comparison.maps), 0, 0, 0)
    with CocotbTarget(comparison.backbone, comparison.height, comparison.width, board=board) as target:
        target.write_waveform(first.frame if first else frame, path, *place)


def _print_outcome(args: argparse.Namespace, comparison: "Comparison") -> None:
    if args.json:
        print(json.dumps({key: getattr(comparison, key) for key in ("values", "mismatches", "cycles")}), flush=True)
    else:
        print(*comparison.table(), comparison.verdict(), comparison.speed(args.on), sep="\n", flush=True)
    if comparison.first:
        hint = "" if args.waveform else "; for its signals, run that input with --on cocotb --waveform FILE.vcd"
        print(f"{comparison.first}{hint}", file=sys.stderr if args.json else sys.stdout, flush=True)


def run(args: argparse.Namespace) -> int:
    from bmyolo.compare.comparison import Comparison, check_engines
    from bmyolo.compare.report import Report
    from bmyolo.images import fit_image, letterbox_grey
    from bmyolo.media.inputs import Inputs, Picture
    from bmyolo.models import open_model, with_input_size
    from bmyolo.targets.selection import check_specs, open_target
    from ref_model.support.errors import one_line
    from ref_model.support.outputs import check_outputs, check_suffix

    check_engines(check_specs(args.on))
    if args.waveform:
        check_suffix(args.waveform, [".vcd"])
        if set(args.on) != {"cocotb"}:
            raise UserError("only the engine under cocotb can write a waveform; use --on cocotb")
    inputs = Inputs(args.inputs, args.frames)
    check_outputs(
        [args.report, args.waveform], [*inputs.paths, *options.model_paths(args), Path(args.board)], args.overwrite
    )
    model = with_input_size(open_model(args.model), args.size)
    if model.backbone is None:
        raise UserError(f"{args.model}: a float network has no backbone to compare; make one with `bmyolo convert`")
    height, width = model.network.graph.height, model.network.graph.width
    resize = args.resize or model.resize
    comparison = Comparison(model.backbone, height, width, args.board)
    report = args.report and Report(model, Path(args.model or "bundled").name, resize, args.on, args.board)
    waiting: deque[Picture] = deque()

    def frames() -> Iterator[tuple[str, "Frame"]]:
        for picture in inputs:
            waiting.append(picture)
            yield picture.label, fit_image(picture.image, height, width, resize, letterbox_grey(model.network.graph))[0]

    with (
        open_target(args.on, model.backbone, height, width, every_map=True, board=args.board) as target,
        inputs.progress() as bar,
    ):
        for compared in comparison.run(target, frames()):
            picture = waiting.popleft()
            if report:
                report.add(picture.image, compared)
            bar.update()
    _print_outcome(args, comparison)
    if report:
        report.write(args.report, comparison)
    if args.waveform:
        _write_waveform(args.waveform, comparison, compared.frame, args.board)
    for path in filter(None, (args.report, args.waveform)):
        print(f"wrote {one_line(path)}", file=sys.stderr)
    return 1 if comparison.mismatches or inputs.failures else 0
