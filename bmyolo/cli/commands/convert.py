"""Fit a BM model to a Darknet network, from a folder of unlabelled photos."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ref_model.support.command import add_overwrite_option
from ref_model.support.errors import UserError

from ..group_sizes import group_sizes
from ..options import add_board_option, input_size

if TYPE_CHECKING:
    from bmyolo.convert import Report

POOR_ERROR = 0.45  # of the last map; YOLOv3-tiny still keeps over nine tenths of its AP at 0.4


def _effort(text: str) -> float:
    from bmyolo.convert.plan import check_effort

    try:
        check_effort(effort := float(text))
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None
    return effort


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="CFG", help="a Darknet cfg, or a built-in name such as yolov3-tiny")
    parser.add_argument("weights", type=Path, metavar="WEIGHTS", help="its Darknet weights")
    parser.add_argument("--images", type=Path, required=True, metavar="DIR", help="photos like those it will see")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add_overwrite_option(parser)
    parser.add_argument(
        "--group",
        type=group_sizes,
        default=4,
        metavar="N|all",
        help="group size G of every layer but the first, which gets 1; or a list with one a layer (default: 4)",
    )
    parser.add_argument("--names", type=Path, metavar="FILE", help="class names, one a line")
    parser.add_argument("--size", type=input_size, metavar="W[xH]", help="input size (default: the cfg's)")
    add_board_option(parser, "the board that must be able to run the model")
    parser.add_argument("--effort", type=_effort, default=1.0, help="scales the time taken (default: 1)")


def _print_table(report: "Report") -> None:
    rows, photos = report.layers, "held-out photos" if report.held_out else "the one photo that it was fitted on"
    print(f"Each map's error on {photos}, as a share of the float map's spread:")
    print("layer  kernel  channels  filters      G   error")
    for row in rows:
        layer = row.layer
        print(
            f"{row.node:5}  {f'{layer.size}x{layer.size}':>6}  {layer.channels:8}  {layer.filters:7}  "
            f"{layer.group or 'all':>5}  {row.error:6.1%}"
        )
    if rows[-1].error > POOR_ERROR:
        print("These errors will cost much accuracy: use a smaller --group, or go on with `bmyolo train`.")


def run(args: argparse.Namespace) -> int:
    from bmyolo.convert import check_engine, convert
    from bmyolo.images import list_images
    from bmyolo.models import with_input_size
    from hw.config import engine_for
    from ref_model.darknet import load_darknet
    from ref_model.model_file import save_model
    from ref_model.support.outputs import check_outputs

    engine, photos = engine_for(args.board), list_images(args.images)
    inputs = [Path(path) for path in (args.cfg, args.weights, args.names, *photos) if path]
    check_outputs([args.output], inputs, args.overwrite)
    model = with_input_size(load_darknet(args.cfg, args.weights, args.names), args.size)
    try:
        check_engine(model.network.graph, args.group, engine)
    except UserError as error:
        raise UserError(f"{args.cfg}: {error}") from None
    reports: list[Report] = []
    save_model(convert(model, photos, args.group, effort=args.effort, report=reports.append), args.output)
    _print_table(reports[0])
    print(f"Wrote {args.output}")
    return 0
