"""Run a photo through the engine's RTL, check every value, and draw what it finds."""

import argparse
from pathlib import Path

from ref_model.support.command import add_overwrite_option

from .. import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_target_options(parser, default="cocotb")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("runs", "demo.jpg"), help="the picture (default: %(default)s)"
    )
    add_overwrite_option(parser)


def run(args: argparse.Namespace) -> int:
    from bmyolo import models
    from bmyolo.compare.comparison import Comparison, check_engines
    from bmyolo.detector import Detector
    from bmyolo.images import fit_image, letterbox_grey, open_image
    from bmyolo.media.annotated import PICTURE_SUFFIXES, save_picture
    from bmyolo.media.drawing import draw_detections
    from bmyolo.media.printed import text_lines
    from bmyolo.targets.selection import check_specs, open_target
    from ref_model.support.errors import one_line
    from ref_model.support.outputs import check_outputs, check_suffix

    specs = check_specs(args.on or "cocotb")
    check_engines(specs)
    check_suffix(args.out, PICTURE_SUFFIXES)
    check_outputs([args.out], [models.DEMO_PHOTO, models.BUNDLED_MODEL], args.overwrite)
    photo = open_image(models.DEMO_PHOTO)
    detector = Detector()
    backbone, graph = detector.model.backbone, detector.model.network.graph
    assert backbone
    frame, placement = fit_image(photo, graph.height, graph.width, detector.resize, letterbox_grey(graph))
    print(f"Model: the bundled person detector; {detector.describe()}")
    print(
        f"Photo: astronaut Eileen Collins (NASA, public domain)\nEngine: {args.board} on {', '.join(specs)}", flush=True
    )
    height, width, _ = frame.shape
    comparison = Comparison(backbone, height, width)
    with open_target(specs, backbone, height, width, every_map=True, board=args.board) as target:
        [compared] = comparison.run(target, [(models.DEMO_PHOTO.name, frame)])
    print("", *comparison.table(), comparison.verdict(), comparison.speed(specs), sep="\n")
    if comparison.first:
        print(comparison.first)
    detections = detector.finish(compared.found, placement)
    save_picture(draw_detections(photo, detections), args.out)
    print("", text_lines(compared.source, detections), f"wrote {one_line(args.out)}", sep="\n")
    return 1 if comparison.mismatches else 0
