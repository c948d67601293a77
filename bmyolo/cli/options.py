"""Command-line options that several commands share. Importing it is quick."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..defaults import BOARD, IOU, TARGET_FORMS

if TYPE_CHECKING:
    from ..detector import Detector


def input_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9})(?:x([0-9]{1,9}))?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write 416 or 640x384")
    return int(match[1]), int(match[2] or match[1])


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def add_model_options(parser: argparse.ArgumentParser, darknet: bool = True) -> None:
    """``darknet`` says whether the command takes a float network too."""
    group = parser.add_argument_group("model")
    or_cfg = ", an ONNX file, or with --weights a Darknet cfg or built-in name" if darknet else ""
    group.add_argument("--model", help=f"a model file{or_cfg} (default: the bundled person detector)")
    if darknet:
        group.add_argument("--weights", type=Path, metavar="FILE", help="Darknet weights: run the float network")
        group.add_argument("--names", type=Path, metavar="FILE", help="class names for Darknet or ONNX, one a line")
    else:
        parser.set_defaults(weights=None, names=None)
    group.add_argument("--size", type=input_size, metavar="W[xH]", help="input size (default: the model's)")
    group.add_argument(
        "--resize", choices=("letterbox", "stretch"), help="how images are fitted (default: the model's)"
    )


def add_board_option(parser: argparse._ActionsContainer, purpose: str) -> None:
    parser.add_argument(
        "--board",
        default=BOARD,
        metavar="NAME|FILE.py",
        help=f"{purpose}: a name or a board file, with :exact after it for a --group 1 build (default: {BOARD})",
    )


def add_target_options(parser: argparse.ArgumentParser, default: str | None = "ref") -> None:
    group = parser.add_argument_group("where the backbone runs")
    group.add_argument(
        "--on",
        action="append",
        required=default is None,
        metavar="TARGET",
        help=f"{TARGET_FORMS}; repeat it to spread frames" + (f" (default: {default})" if default else ""),
    )
    add_board_option(group, "the simulated design")


def add_box_options(parser: argparse.ArgumentParser, score: float) -> None:
    group = parser.add_argument_group("boxes")
    group.add_argument("--score", type=float, default=score, help="lowest score kept (default: %(default)s)")
    group.add_argument("--iou", type=float, default=IOU, help="overlap that suppresses a box (default: %(default)s)")
    group.add_argument("--classes", type=_comma_list, action="extend", metavar="A,B", help="classes to keep")


def model_paths(args: argparse.Namespace) -> list[Path]:
    """The files that the model comes from, which no output may replace."""
    from ..models import BUNDLED_MODEL

    return [Path(path) for path in (args.model or BUNDLED_MODEL, args.weights, args.names) if path]


def make_detector(args: argparse.Namespace) -> "Detector":
    """From the options of all three groups above."""
    from ..detector import Detector

    passed: dict[str, Any] = {
        key: getattr(args, key) for key in ("names", "board", "score", "iou", "classes", "size", "resize")
    }
    return Detector(args.model, args.weights, on=args.on or "ref", **passed)
