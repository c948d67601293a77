"""Describe a model, or a network yet to be converted, and say whether and how fast it runs on a board."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ref_model.support.errors import UserError

from .. import options
from ..group_sizes import group_sizes

if TYPE_CHECKING:
    from boards.board import Board
    from ref_model.model import Model

_LIMITS = {"upload": "the upload", "engine": "the engine", "download": "the download", "host": "this host"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a model or ONNX file, a Darknet cfg, or a name such as yolov3-tiny (default: the bundled detector)",
    )
    parser.add_argument(
        "--group",
        type=group_sizes,
        metavar="N|all",
        help="for a float network: the group sizes that `convert` would be given (default: the board's full speed)",
    )
    parser.add_argument("--cut", choices=("backbone", "neck"), help="likewise, its cut (default: backbone)")
    options.add_board_option(parser, "the board to estimate for")
    parser.add_argument(
        "--link", choices=("ethernet", "serial"), help="to the board (default: ethernet, or serial with --baud)"
    )
    parser.add_argument("--baud", type=options.count, metavar="N", help="of a serial link (default: as in hw.build)")
    parser.add_argument("--size", type=options.input_size, metavar="W[xH]", help="input size (default: the model's)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _end_to_end(model: "Model", board: "Board", baud: int | None, cycles: int) -> dict[str, Any]:
    from bmyolo.targets.read_ahead import live_depth
    from hw.estimates.end_to_end import estimate_end_to_end
    from hw.estimates.host import measure_host
    from hw.estimates.link import Wire, estimate_link

    graph, backbone, host = model.network.graph, model.backbone, measure_host()
    assert backbone
    wire = Wire.serial(baud) if baud else Wire.ethernet(board)
    link = estimate_link(board, wire, cycles, backbone, graph.height, graph.width)
    whole = estimate_end_to_end(graph, backbone, link, host)
    live_latency = whole.latency_with(live_depth(1))
    return {
        "link": wire.name,
        "stream_fps": 1 / whole.period,
        "latency_ms": 1e3 * whole.latency,
        "limited_by": whole.limit,
        "limits_fps": {part: 1 / seconds for part, seconds in whole.streaming.items()},
        "stages_ms": {stage: 1e3 * seconds for stage, seconds in whole.alone.items()},
        "live_fps": live_depth(1) / live_latency,
        "live_latency_ms": 1e3 * live_latency,
        "bytes_up": link.bytes_up,
        "bytes_down": link.bytes_down,
        "wire_bytes_up": link.wire_bytes_up,
        "wire_bytes_down": link.wire_bytes_down,
        "host_share": whole.host_share,
        "host_threads": host.threads,
        "host_alone_fps": 1 / whole.host_alone,
        "slower_than_host": whole.period > whole.host_alone,
    }


def describe(model: "Model", board: str, baud: int | None = None) -> dict[str, Any]:
    """``baud`` is that of a serial link. With none, the link is the board's Ethernet."""
    from boards.board import board_named
    from boards.ddr3 import WORD_BYTES
    from hw.compiler import compile_program
    from hw.config import engine_for
    from hw.estimates.timing import estimate, gops
    from ref_model.layers import PoolLayer

    graph, backbone, config = model.network.graph, model.backbone, engine_for(board)
    described = board_named(board)
    clocks = described.clocks
    facts: dict[str, Any] = {
        "width": graph.width,
        "height": graph.height,
        "resize": model.resize,
        "names": list(model.names),
        "groups": [layer.group for layer in backbone.without_gates().layers] if backbone else [],
        "frame_coding": backbone.frame_coding if backbone else None,
        "board": described.name,
        **clocks._asdict(),
    }
    try:
        if backbone is None:
            raise UserError("it is a float network; make a BM one with `bmyolo convert`")
        program = compile_program(backbone, config, graph.height, graph.width)
    except UserError as error:
        return facts | {"runs": False, "reason": str(error)}
    timing, shapes = estimate(program, clocks), backbone.shapes(graph.height, graph.width)
    pooled = {
        wired.sources[0].node: node
        for node, wired in backbone.nodes.items()
        if isinstance(wired.layer, PoolLayer) and wired.layer.size == 2 and len(wired.sources) == 1
    }
    layers = [
        {
            "kernel": f"{layer.size}x{layer.size}/{layer.stride}",
            "output": "{1}x{0}x{2}".format(*shapes[pooled.get(node, node)]),
            "group": layer.group,
            "terms": work.terms,
            "cycles": cycles,
        }
        for (node, layer), work, cycles in zip(backbone.numbered(), program.layers, timing.layers, strict=True)
    ]
    return facts | {
        "runs": True,
        **_end_to_end(model, described, baud, timing.cycles),
        "layers": layers,
        "cycles": timing.cycles,
        "frames_per_second": 1 / clocks.seconds(timing.cycles),
        "gops": gops(backbone.without_gates().terms(graph.height, graph.width), clocks.seconds(timing.cycles)),
        "memory_bytes": program.end * WORD_BYTES,
    }


def _weightless(cfg: str) -> "Model":
    from ref_model.darknet import read_graph
    from ref_model.formats.cfg import read_cfg
    from ref_model.formats.names import default_names
    from ref_model.graph import Network
    from ref_model.model import Model
    from ref_model.shapes import class_count

    graph = read_graph(cfg)
    resize = "letterbox" if Path(cfg).is_file() and read_cfg(Path(cfg)).letterbox else "stretch"
    return Model(Network(graph, {}), default_names(class_count(graph)), resize=resize)


def describe_network(
    model: "Model", group: int | list[int] | None, cut: str | None, board: str, baud: int | None = None
) -> dict[str, Any]:
    """What converting it would give. The engine's speed depends only on the layers' shapes."""
    from bmyolo.convert.cut import CUTS, find_cut
    from bmyolo.convert.gates import with_blank_gates
    from bmyolo.convert.plan import layer_groups
    from hw.config import engine_for
    from ref_model.frame_coding import FINE

    try:
        found = find_cut(model.network.graph, cut or CUTS[0])
    except UserError as error:
        return describe(model, board) | {"reason": str(error)}
    groups = layer_groups(engine_for(board).group if group is None else group, len(found.convolutions))
    template = replace(found.template(groups), frame_coding=FINE)
    return describe(with_blank_gates(model, template), board, baud) | {"cut": str(found)}


def _figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def _print_end_to_end(facts: dict[str, Any]) -> None:
    def listed(figures: dict[str, float]) -> str:
        return ", ".join(f"{name} {_figure(value)}" for name, value in figures.items())

    shown = {
        key: _figure(value) for key, value in facts.items() if key.endswith(("_fps", "_ms")) and type(value) is float
    }
    up, down, wire_up, wire_down = (
        _figure(facts[key] / 1e3) for key in ("bytes_up", "bytes_down", "wire_bytes_up", "wire_bytes_down")
    )
    threads = f"{facts['host_threads']} thread{'s' * (facts['host_threads'] > 1)}"
    print(
        f"It runs on {facts['board']}. Estimated over {facts['link']}, with this host: {shown['stream_fps']} frames "
        f"a second, limited by {_LIMITS[facts['limited_by']]}, and {shown['latency_ms']} ms from a picture to its "
        f"boxes.\nThe board would be {'SLOWER' if facts['slower_than_host'] else 'faster'} than this host alone, which "
        f"would run the whole float network at roughly {shown['host_alone_fps']} frames a second ({threads}).\n\n"
        f"  Frames a second at most  {listed(facts['limits_fps'])}\n"
        f"  One frame's ms           {listed(facts['stages_ms'])}\n"
        f"  From a camera            up to {shown['live_fps']} frames a second, {shown['live_latency_ms']} ms each\n"
        f"  A frame's kB             {up} up as {facts['frame_coding']}, and {down} down; "
        f"{wire_up} and {wire_down} on the wire\n"
        f"  The host's share         {facts['host_share']:.0%} of the multiply-adds\n"
    )


def _print_facts(facts: dict[str, Any]) -> None:
    from bmyolo.bench.tables import print_table
    from ref_model.support.errors import one_line

    names = facts["names"]
    shown = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
    print(f"Input {facts['width']}x{facts['height']} ({facts['resize']}); classes ({len(names)}): {one_line(shown)}")
    if "cut" in facts:
        print(f"It is a float network, sized as `bmyolo convert` would make it with the G below. {facts['cut']}")
    if not facts["runs"]:
        return print(f"It does not run on {facts['board']}: {facts['reason']}")
    _print_end_to_end(facts)
    print_table([{"layer": n, **layer, "group": layer["group"] or "all"} for n, layer in enumerate(facts["layers"], 1)])
    print(
        f"\nThe engine by itself, estimated at {facts['system_mhz']:g} MHz with no link and no head: "
        f"{facts['cycles']:,} cycles, {facts['frames_per_second']:.1f} frames a second, {facts['gops']:.0f} GOPS, "
        f"{facts['memory_bytes'] / 1e6:.1f} MB of memory."
    )


def run(args: argparse.Namespace) -> int:
    from bmyolo.models import open_model, with_input_size
    from hw.protocol import BAUD
    from ref_model.architectures import BUILT_IN
    from ref_model.formats.file_kinds import is_onnx

    if args.baud and args.link == "ethernet":
        raise UserError(f"--baud {args.baud} is for a serial line; leave it out, or give --link serial")
    baud = args.baud or (BAUD if args.link == "serial" else None)
    suffix = Path(args.model or "").suffix.lower()
    if suffix == ".weights":
        raise UserError(f"{args.model}: a network's size does not depend on its weights; give its cfg or built-in name")
    weightless = args.model in BUILT_IN or suffix == ".cfg"
    model = with_input_size(_weightless(args.model) if weightless else open_model(args.model), args.size)
    if weightless or (args.model and is_onnx(Path(args.model))):
        facts = describe_network(model, args.group, args.cut, args.board, baud)
    elif args.group is not None or args.cut:
        raise UserError(
            "a model file has its own group sizes and cut; "
            "give --group and --cut only with a cfg, an ONNX file or a built-in name"
        )
    else:
        facts = describe(model, args.board, baud)
    if args.json:
        print(json.dumps(facts))
    else:
        _print_facts(facts)
    return 0 if facts["runs"] else 1
