"""What a user gets from a board: photos through the real driver in simulated time, with this host's own time added."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boards.board import board_named
from hw.config import engine_for
from hw.estimates.link import board_rate
from ref_model.backbone import Backbone, Frame, Maps
from ref_model.fast.kernel import run_backbone
from ref_model.model import Model
from ref_model.support.progress import progress
from sim.board.timed_link import FEWEST_STREAMED, open_bench

from ..defaults import SCORE
from ..images import fit_image, letterbox_grey
from . import frame_times
from .tables import Rows

_ROUNDS = 5  # of timing the host
_LONE_SHARE = 0.3  # of the photos, which go one at a time


def mismatches(backbone: Backbone, frame: Frame, found: Maps, score: float = 0) -> int:
    """Codes that differ from the reference's, in the maps that came back. Cells that a gate closes do not count."""
    expected = run_backbone(backbone, frame)
    wrong = {node: codes != expected[node] for node, codes in found.items()}
    for gate in backbone.gates:
        open_cells = gate.open_cells(expected[gate.node], score)
        wrong |= {node: wrong[node][open_cells] for node in gate.maps}
    return sum(int(np.count_nonzero(each)) for each in wrong.values())


def measure(model: Model, photos: Sequence[Path], board: str, peer: Sequence[Path] | None) -> Rows:
    """Some of the photos go alone, for the latency, and the others as a stream. The host has one thread."""
    graph, backbone = model.network.graph, model.backbone
    assert backbone
    cfg, weights = peer or (None, None)
    host = frame_times.measure(
        model, photos, cfg, weights, threads=1, board=board, rounds=_ROUNDS, with_ref=False, clock=time.thread_time
    )
    frames = [fit_image(photo, graph.height, graph.width, model.resize, letterbox_grey(graph))[0] for photo in photos]
    alone = max(round(_LONE_SHARE * len(frames)), 1)
    frames += frames[-1:] * (alone + FEWEST_STREAMED - len(frames))
    with (
        open_bench(board, engine_for(board), backbone, graph.height, graph.width) as bench,
        progress("Simulating photos", len(frames), unit="photo") as bar,
    ):
        lone = [bench.stream([frame], SCORE, bar.update) for frame in frames[:alone]]
        streamed = bench.stream(frames[alone:], SCORE, bar.update)
    results = [result for run in (*lone, streamed) for result in run.results]
    on_board = 1e3 * statistics.mean(run.latency for run in lone)
    cycles = statistics.mean(run.results[0].cycles or 0 for run in lone)
    guess = board_rate(backbone, graph.height, graph.width, board)
    figures = {
        "frames/s": min(streamed.frames_per_second, 1e3 / host["host_ms"]),
        # The driver's work on packets is done while the wire is busy.
        "latency ms": on_board + host["host_ms"] - host["stages_ms"]["packets"],
        "board ms": on_board,
        "engine ms": 1e3 * board_named(board).clocks.seconds(cycles),
        "host ms": host["host_ms"],
        "OpenCV ms": host["opencv_ms"],
        "host / OpenCV": host["host_to_opencv"],
        "`info` frames/s": guess,
    }
    return [
        {
            **{name: figure and round(figure, 3) for name, figure in figures.items()},
            "error of `info`": f"{guess / streamed.frames_per_second - 1:+.1%}",
            "photos": len(photos),
            "mismatches": sum(
                mismatches(backbone, frame, result.maps, SCORE) for frame, result in zip(frames, results, strict=True)
            ),
        }
    ]
