"""Train a detector on your own labels, or distil a float one into a BM model (needs PyTorch)."""

import argparse
import importlib.util
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ref_model.support.command import add_overwrite_option
from ref_model.support.errors import UserError

from .. import options
from ..group_sizes import group_size

if TYPE_CHECKING:
    from bmyolo.train.recipe import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="MODEL",
        help="the model file to write; repeat the command to resume a run that was cut short",
    )  # fmt: skip
    add_overwrite_option(parser)
    parser.argument_default = argparse.SUPPRESS  # the defaults are the Recipe's
    data = parser.add_argument_group("photos")
    data.add_argument(
        "labels", type=Path, nargs="?", default=None, metavar="LABELS",
        help="COCO JSON, data.yaml, a Darknet .data or list, or a folder with YOLO text labels",
    )  # fmt: skip
    data.add_argument("--images", type=Path, metavar="DIR", help="the photos of a COCO file, or photos with no labels")
    data.add_argument("--names", type=Path, metavar="FILE", help="class names, one a line")
    data.add_argument("--classes", type=lambda text: text.split(","), metavar="A,B", help="train on these classes only")
    data.add_argument("--hold-out", type=int, metavar="N", help="photos to score on (default: a tenth, at most 200)")
    data.add_argument("--no-mirror", dest="mirror", action="store_false", help="for classes that a mirror changes")

    network = parser.add_argument_group("network")
    network.add_argument("--model", help="a cfg, a built-in name or a model file (default: yolov3-tiny)")
    network.add_argument("--weights", type=Path, metavar="FILE", help="Darknet weights to start from")
    network.add_argument("--teacher", type=Path, metavar="MODEL", help="the float model that a BM --model came from")
    network.add_argument("--width", type=float, metavar="X", help="multiplies every layer's filters (default: 1)")
    network.add_argument("--size", type=options.input_size, metavar="W[xH]", help="input size (default: the model's)")
    network.add_argument("--resize", choices=("letterbox", "stretch"), help="how photos are fitted to that size")
    network.add_argument("--keep-anchors", action="store_true", help="from scratch, use the cfg's and not k-means")
    network.add_argument(
        "--cut", choices=("backbone", "neck"),
        help="the engine runs the feature extractor, or all but each scale's last convolution (default: backbone)",
    )  # fmt: skip
    network.add_argument("--group", type=group_size, metavar="N|all", help="G after the first layer (default: 4)")
    network.add_argument("--first-group", type=group_size, metavar="N|all", help="G in the first layer (default: 1)")
    options.add_board_option(network, "the board that must be able to run the model")

    run = parser.add_argument_group("run")
    run.add_argument(
        "--epochs", type=options.count, metavar="N", help="passes over the photos, shared among the stages"
    )
    run.add_argument("--time", metavar="T", help="for the whole run, conversion included, such as 20m or 1.5h")
    run.add_argument(
        "--stages", metavar="NAME[:LENGTH][@RATE],...",
        help="from classical, adapt, layers, head, tune, repeat, fit, distil, joint, or published for the six stages; "
        "a length is steps, or a time such as 30m (default: classical,fit; from weights, with up to 1,000 photos, "
        "adapt,fit; with no labels fit,distil)",
    )  # fmt: skip
    run.add_argument("--batch", type=options.count, metavar="N", help="frames a step, over all processes (default: 16)")
    run.add_argument("--seed", type=int, metavar="N", help="for the weights and the augmentation (default: 0)")
    run.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: CUDA if there is one")


def recipe_of(args: argparse.Namespace) -> "Recipe":
    from bmyolo.train.recipe import Recipe

    return Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe) if field.name in args})


def run(args: argparse.Namespace) -> int:
    if missing := [name for name in ("torch", "matplotlib", "yaml") if not importlib.util.find_spec(name)]:
        raise UserError(f"training needs {missing[0]}; install the train extra: pip install '.[train]' in the checkout")
    from bmyolo.train.pipeline import train

    train(recipe_of(args), args.output, args.device, args.overwrite)
    return 0
