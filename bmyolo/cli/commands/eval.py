"""Score a model on labelled photos: the twelve COCO figures, and AP by class."""

import argparse
import json
from pathlib import Path

from bmyolo.defaults import EVAL_SCORE
from ref_model.support.command import add_overwrite_option

from .. import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="COCO JSON, or a YOLO data set as `train` takes it")
    parser.add_argument("--images", type=Path, metavar="DIR", help="a COCO file's images (default: found beside it)")
    parser.add_argument(
        "--split", choices=("val", "test", "train"), help="the photos to score (default: the first of these there is)"
    )
    options.add_model_options(parser)
    options.add_target_options(parser)
    options.add_box_options(parser, EVAL_SCORE)
    parser.add_argument("--results", type=Path, metavar="FILE", help="write the detections as a COCO results file")
    add_overwrite_option(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")


def run(args: argparse.Namespace) -> int:
    from bmyolo.datasets.labels import dataset_files, read_split
    from bmyolo.datasets.scoring import FIGURES, evaluate, figure_text
    from bmyolo.datasets.summary import log_split
    from ref_model.support.errors import one_line
    from ref_model.support.files import write_atomically
    from ref_model.support.outputs import check_outputs

    with options.make_detector(args) as detector:
        split = read_split(args.labels, args.images, detector.names, args.split)
        # Listing every split's files takes time, and a file that does not exist yet is none of them.
        inputs = dataset_files(args.labels, args.images) if args.results and args.results.exists() else []
        check_outputs([args.results], [*inputs, *options.model_paths(args)], args.overwrite)
        log_split(f"split {split.name} ({one_line(split.origin)})", split.photos, split.class_names)
        evaluation = evaluate(detector, split)
    if args.results:
        write_atomically(args.results, json.dumps(evaluation.results))
    scores = evaluation.scores()
    if args.json:
        print(json.dumps({**scores.figures, "split": split.name, "per_class": scores.per_class}))
        return 0
    print(detector.describe())
    categories = f"{len(scores.per_class)} of the labels' {len(split.class_names)} categories"
    print(f"split {split.name}: {len(split.photos):,} images; {categories}")
    for name, meaning in FIGURES.items():
        print(f"{name:10} {figure_text(scores.figures[name])}  {meaning}")
    print("", *scores.class_table(), sep="\n")
    return 0
