"""Fit a BM model to a Darknet or ONNX network, from a folder of unlabelled photos."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ref_model.support.command import add_overwrite_option
from ref_model.support.errors import UserError

from ..group_sizes import group_sizes
from ..options import add_board_option, input_size

if TYPE_CHECKING:
    from bmyolo.convert import Report

# As in ``ref_model.frame_coding``, which would load NumPy.
_FRAME_CODINGS = ("rgb", "ycocg6", "ycocg4")


def _effort(text: str) -> float:
    from bmyolo.convert.plan import check_effort

    try:
        check_effort(effort := float(text))
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None
    return effort


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="NETWORK", help="an ONNX file, a Darknet cfg, or a name such as yolov3-tiny")
    parser.add_argument("weights", type=Path, nargs="?", metavar="WEIGHTS", help="a Darknet network's weights")
    parser.add_argument("--images", type=Path, required=True, metavar="DIR", help="photos like those it will see")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add_overwrite_option(parser)
    parser.add_argument(
        "--cut",
        choices=("backbone", "neck"),
        default="backbone",
        help="the engine runs the feature extractor, or all but each scale's last convolution (default: %(default)s)",
    )
    groups = parser.add_mutually_exclusive_group()
    groups.add_argument(
        "--group",
        type=group_sizes,
        metavar="N|all",
        help="group size G of every layer but the first, which gets 1; or a list with one a layer "
        "(default: 4 wherever accuracy allows)",
    )
    groups.add_argument("--fps", type=float, metavar="N", help="the most accurate model that streams at this rate")
    parser.add_argument(
        "--frame-coding",
        choices=_FRAME_CODINGS,
        help="how frames cross the link: 24, 8 or 6 bits a pixel (default: ycocg6, or the best that --fps allows)",
    )
    parser.add_argument("--names", type=Path, metavar="FILE", help="class names, one a line")
    parser.add_argument("--size", type=input_size, metavar="W[xH]", help="input size (default: the network's)")
    add_board_option(parser, "the board that must be able to run the model")
    parser.add_argument("--effort", type=_effort, default=1.0, help="scales the time taken (default: 1)")
    parser.add_argument("--seed", type=_seed, default=0, help="chooses the photos and their order (default: 0)")


def _print_report(report: "Report") -> None:
    photos = "held-out photos" if report.held_out else "the one photo that it was fitted on"
    print(f"Each map's error on {photos}, as a share of the float map's spread:")
    print("layer  kernel  channels  filters      G   error")
    for row in report.layers:
        layer = row.layer
        print(
            f"{row.node:5}  {f'{layer.size}x{layer.size}':>6}  {layer.channels:8}  {layer.filters:7}  "
            f"{layer.group or 'all':>5}  {row.error:6.1%}"
        )
    print(f"On {photos}, {report.summary}.")
    if report.is_poor:
        verdict = "This model is ruined" if report.is_ruined else "That will cost much accuracy"
        grouped = any(row.layer.group != 1 for row in report.layers)
        print(f"{verdict}: use {'a smaller --group' if grouped else 'more photos'}, or go on with `bmyolo train`.")


def run(args: argparse.Namespace) -> int:
    from bmyolo.convert import check_engine, convert
    from bmyolo.images import list_images
    from bmyolo.models import open_model, with_input_size
    from hw.config import engine_for
    from hw.estimates.link import board_rate
    from ref_model.model_file import save_model
    from ref_model.support.outputs import check_outputs

    engine, photos = engine_for(args.board), list_images(args.images)
    inputs = [Path(path) for path in (args.cfg, args.weights, args.names, *photos) if path]
    check_outputs([args.output], inputs, args.overwrite)
    model = with_input_size(open_model(args.cfg, args.weights, args.names), args.size)
    graph = model.network.graph
    try:
        check_engine(graph, engine.group if args.group is None else args.group, engine, args.cut)
    except UserError as error:
        raise UserError(f"{args.cfg}: {error}") from None
    reports: list[Report] = []
    options = {name: getattr(args, name) for name in ("cut", "board", "fps", "frame_coding", "effort", "seed")}
    converted = convert(model, photos, args.group, report=reports.append, **options)
    save_model(converted, args.output)
    _print_report(reports[0])
    assert converted.backbone
    rate = board_rate(converted.backbone, graph.height, graph.width, args.board)
    print(f"Wrote {args.output}, which {args.board} should stream at {rate:.1f} frames a second if the host keeps up.")
    return 0
