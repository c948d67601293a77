"""Cycles a frame, counted in simulation. They do not depend on the pixels or the weights' values."""

from dataclasses import replace

import numpy as np

from boards.board import board_named
from boards.ddr3 import WORD_BYTES
from hw.compiler import compile_program, outline_program
from hw.config import engine_for
from hw.estimates.timing import estimate, gops
from ref_model.backbone import FRAME, Backbone, Maps, Source, Wired
from ref_model.fast.kernel import group_sums
from ref_model.layers import AddLayer, BMLayer
from ref_model.seeded import seeded_frame, with_seeded_weights
from ref_model.support.errors import UserError
from ref_model.support.integers import ceil_div
from sim.board.timed_link import FEWEST_STREAMED, open_bench
from sim.engine.jobs import Conditions, Job, simulate

from ..defaults import SCORE
from .stream import mismatches
from .tables import Rows

_STALLS = ("maps", "weights", "store", "program")


def _check(backbone: Backbone, frame: np.ndarray, found: Maps) -> None:
    if mismatches(backbone, frame, found):
        raise UserError("the engine and the reference differ, so its speed means nothing; run `bmyolo compare`")


def layers(backbone: Backbone, height: int, width: int, board: str) -> Rows:
    """Each layer on the test memory: how full the lanes were, and what the array waited for."""
    config, clocks, frame = engine_for(board), board_named(board).clocks, seeded_frame(height, width)
    program = compile_program(backbone, config, height, width)
    (outcome,) = simulate(Job(program, frame, Conditions.at(clocks)))
    _check(backbone, frame, outcome.maps)
    counts = [{"terms": work.terms, **counters} for work, counters in zip(program.layers, outcome.layers, strict=True)]
    total = {key: sum(layer[key] for layer in counts) for key in counts[0]} | {"cycles": outcome.cycles}
    terms_a_cycle = config.lanes * clocks.ratio
    return [
        {
            "layer": name,
            "cycles": layer["cycles"],
            "GOPS": round(gops(layer["terms"], clocks.seconds(layer["cycles"]))),
            "lane use": f"{layer['terms'] / layer['cycles'] / terms_a_cycle:.0%}",
            "kB read": layer["words_read"] * WORD_BYTES // 1000,
            "kB written": layer["words_written"] * WORD_BYTES // 1000,
            **{f"waits: {cause}": layer[cause] for cause in _STALLS},
        }
        for name, layer in [*enumerate(counts, 1), ("all", total)]
    ]


def _on_board(backbone: Backbone, height: int, width: int, board: str, stream: bool = False) -> dict[str, object]:
    config, clocks, frame = engine_for(board), board_named(board).clocks, seeded_frame(height, width)
    with open_bench(board, config, backbone, height, width) as bench:
        result, _ = bench.run(frame)
        link = bench.stream([frame] * FEWEST_STREAMED, SCORE).frames_per_second if stream else None
    _check(backbone, frame, result.maps)
    assert result.cycles
    rate = 1 / clocks.seconds(result.cycles)
    guess = estimate(outline_program(backbone, config, height, width), clocks).cycles
    return {
        "input": f"{width}x{height}",
        "cycles": result.cycles,
        "GOPS": round(gops(backbone.terms(height, width), clocks.seconds(result.cycles))),
        "backbone frames/s": round(rate, 1),
        **({"frames/s over Ethernet": round(link, 1)} if link else {}),
        "error of `info`": f"{guess / result.cycles - 1:+.1%}",
    }


def system(backbone: Backbone, height: int, width: int, board: str) -> Rows:
    """The whole system, with LiteDRAM's controller, the protocol and the driver."""
    described = board_named(board)
    return [
        {"board": described.name, "MHz": described.system_mhz, **_on_board(backbone, height, width, board, stream=True)}
    ]


def _half_width(backbone: Backbone) -> Backbone:
    """The same graph with half of every map's channels, and new weights."""
    whole, nodes = backbone.without_gates(), {}
    for node, wired in whole.nodes.items():
        sources = tuple(
            source if source == FRAME else Source(source.node, source.start // 2, ceil_div(source.stop, 2))
            for source in wired.sources
        )
        layer, channels = wired.layer, sum(source.channels for source in sources)
        if isinstance(layer, BMLayer):
            filters = ceil_div(layer.filters, 2)
            layer = BMLayer.blank(filters, layer.size, channels, layer.group, layer.stride, layer.activation)
        elif isinstance(layer, AddLayer):
            layer = AddLayer.blank(channels // 2)
        nodes[node] = Wired(layer, sources)
    return with_seeded_weights(replace(whole, nodes=nodes), sums_of=group_sums)


def shapes(backbone: Backbone, height: int, width: int, board: str) -> Rows:
    """The whole system again, on other inputs and with half the channels."""
    half = _half_width(backbone)
    cases = [("whole", backbone, 320, 320), ("whole", backbone, 384, 640), ("half", half, height, width)]
    return [{"channels": name, **_on_board(network, rows, columns, board)} for name, network, rows, columns in cases]
