"""Measure a board's frame rate and latency, the engine's speed and size, and the host's share of a frame."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ref_model.support.errors import UserError

from .. import options

PARTS = {
    "stream": "From a picture to its boxes: the board and its Ethernet simulated, and one thread of this host timed",
    "layers": "Each layer, simulated on a memory with 25 clocks of latency that stalls 30% of the time",
    "system": "The whole system, simulated with LiteDRAM; GOPS are the backbone's, at the board's clocks",
    "shapes": "The whole system on other shapes, simulated with LiteDRAM",
    "logic": "Synthesised by Yosys, not placed; delays leave out routing",
    "groups": "What G buys: LUTs synthesised, GOPS estimated",
    "host": "The host's time for a frame, in milliseconds",
    "startup": "Whole commands, warm",
    "memory": "Peak memory of `detect` over a long video",
}
# Roughly, for the stock model on two cores, with the simulators compiled.
_PART_SECONDS = {
    "stream": 240,
    "layers": 30,
    "system": 90,
    "shapes": 90,
    "logic": 400,
    "groups": 90,
    "host": 30,
    "startup": 30,
    "memory": 120,
}


def _part(text: str) -> str:
    if text not in PARTS:
        raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(PARTS)}")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", type=_part, metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    options.add_model_options(parser, darknet=False)
    options.add_board_option(parser, "the board to measure")
    parser.add_argument(
        "--photos", type=Path, metavar="DIR", help="for stream and the host's parts (default: the bundled one)"
    )
    parser.add_argument(
        "--count", type=options.count, default=10, metavar="N", help="of those photos to use (default: 10)"
    )
    parser.add_argument(
        "--peer", type=Path, nargs=2, metavar=("CFG", "WEIGHTS"), help="time OpenCV on this float network too"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON object for each part")


def _measure(args: argparse.Namespace) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    from bmyolo.bench import host, logic, speed, stream
    from bmyolo.images import list_images
    from bmyolo.models import BUNDLED_MODEL, DEMO_PHOTO, open_model, with_input_size
    from hw.config import engine_for
    from ref_model.support.progress import progress

    engine_for(args.board)  # a faulty board is refused before any part has run
    model = with_input_size(open_model(args.model), args.size)
    if model.backbone is None:
        raise UserError(f"{args.model}: a float network has no backbone to time; make one with `bmyolo convert`")
    work = (model.backbone, model.network.graph.height, model.network.graph.width, args.board)
    photos, path = (
        list_images(args.photos)[: args.count] if args.photos else [DEMO_PHOTO],
        Path(args.model or BUNDLED_MODEL),
    )
    measures = {
        "stream": lambda: stream.measure(model, photos, args.board, args.peer),
        "layers": lambda: speed.layers(*work),
        "system": lambda: speed.system(*work),
        "shapes": lambda: speed.shapes(*work),
        "logic": lambda: logic.design(args.board),
        "groups": lambda: logic.groups(*work),
        "host": lambda: host.shares(model, photos, args.peer),
        "startup": lambda: host.startup(path, photos[0]),
        "memory": lambda: host.memory(path, photos),
    }
    for part in args.parts or PARTS:
        with progress(f"Measuring {part}", expected_seconds=_PART_SECONDS[part]):
            rows = measures[part]()
        yield part, rows


def run(args: argparse.Namespace) -> int:
    from bmyolo.bench.tables import print_table

    for part, rows in _measure(args):
        if args.json:
            print(json.dumps({"part": part, "rows": rows}), flush=True)
        else:
            print(f"\n{PARTS[part]}:\n")
            print_table(rows)
    return 0
