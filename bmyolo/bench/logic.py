"""What the design takes of the chip, and what each group size buys."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from amaranth.lib import wiring

from boards.board import board_named
from hw.build import design_options, parser
from hw.compiler import compile_program
from hw.config import EXACT_SLOTS, WORD_CHANNELS, EngineConfig, engine_for
from hw.design import TOP, generate
from hw.engine.compute.unit import ExactUnit, Unit
from hw.engine.shared import design_sources, module_verilog
from hw.engine.top import Engine
from hw.estimates import resources
from hw.estimates.timing import estimate, gops
from hw.estimates.yardsticks import TERMS, Int8Unit
from hw.flows.synthesis import Counts, synthesise
from ref_model.backbone import Backbone
from ref_model.layers import CLASSIC, BMLayer
from ref_model.support.errors import UserError

from .tables import Rows

LUT_SHARE, RAM_SHARE = 0.85, 0.95  # of the chip, that a design may fill


def _counts(sources: dict[str, str], top: str) -> Counts:
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as folder:
        return synthesise(sources, top, Path(folder))


def _capacity(board: str) -> dict[str, int]:
    described = board_named(board)
    if described.shell_class.family != "xilinx":
        raise UserError(f"these counts are for the 7 series; for {board}, run `python -m hw.build --synth`")
    return dict(described.capacity)


def design(board: str) -> Rows:
    """Yosys's counts for the engine alone and for the whole board, beside the quick estimate."""
    capacity, config = _capacity(board), engine_for(board)
    parts = {
        "engine": _counts(design_sources(Engine(config, "xilinx"), "engine", config, "xilinx"), "engine"),
        "whole": _counts(generate(design_options(parser().parse_args(["--board", board]))).sources, TOP),
    }
    return [
        {
            "design": f"{board_named(board).name}, {name}",
            "LUTs": f"{counts.lut:,} ({counts.lut / capacity['lut']:.0%})",
            "estimate": resources.estimate(config, whole=name == "whole").lut,
            "flip-flops": counts.ff,
            "BRAM36": f"{counts.bram36:g} ({counts.bram36 / capacity['bram36']:.0%})",
            "DSPs": counts.dsp,
            "multipliers": counts.multipliers,
            "control sets": counts.control_sets,
            "logic ns": counts.logic_delay_ns,
            "array logic ns": counts.array_logic_delay_ns,
        }
        for name, counts in parts.items()
    ]


def _regrouped(backbone: Backbone, group: int) -> Backbone:
    """The same shapes with another G after the first layer. Only its cycles mean anything."""

    def blank(layer: BMLayer) -> BMLayer:
        shape = (2 if group == CLASSIC else 1, *layer.weights.shape[1:])
        return replace(layer, weights=np.zeros(shape, np.int8), group=group)

    later = list(backbone.numbered())[1:]
    regrouped = {node: replace(backbone.nodes[node], layer=blank(layer)) for node, layer in later}
    return replace(backbone, nodes={**backbone.nodes, **regrouped})


def _largest_arrays(slots: int, exact: bool, unit_luts: int, capacity: dict[str, int]) -> Iterator[EngineConfig]:
    """For each depth of the buffers, the most pixels that fit if a unit takes ``unit_luts``."""
    parts = WORD_CHANNELS // slots
    for map_rows, weight_words in product((256, 512, 1024), (4096, 8192, 16384)):
        for pixels in range(64, 1, -parts):
            depths = map_rows * parts, min(weight_words // slots, 8192)
            config = EngineConfig(pixels, WORD_CHANNELS, slots, *depths, exact=exact)
            needs = resources.estimate(config, whole=True)
            luts = needs.lut + pixels * config.filters * (unit_luts - resources.unit_luts(slots, exact))
            if luts <= LUT_SHARE * capacity["lut"] and needs.bram36 <= RAM_SHARE * capacity["bram36"]:
                yield config
                break


def groups(backbone: Backbone, height: int, width: int, board: str) -> Rows:
    """A unit for each G, synthesised; and the quickest array of them that fits the chip, estimated."""
    capacity, clocks = _capacity(board), board_named(board).clocks

    def row(name: str, unit: wiring.Component, slots: int, group: int) -> dict[str, object]:
        luts = _counts({"unit.v": module_verilog(unit, "unit")}, "unit").lut
        network, speeds = _regrouped(backbone, group), {}
        for config in _largest_arrays(slots, not isinstance(unit, Unit), luts, capacity):
            try:
                speeds[config] = estimate(compile_program(network, config, height, width), clocks).cycles
            except UserError:  # its map buffer is too small
                continue
        best = min(speeds, key=speeds.__getitem__, default=None)
        return {
            "datapath": name,
            "LUTs a term": round(luts / slots * (2 if group == CLASSIC else 1), 1),  # two branches for each term
            "array that fits": best and f"{best.pixels}x{best.filters}x{slots}",
            "GOPS": best and round(gops(backbone.terms(height, width), clocks.seconds(speeds[best]))),
        }

    return [
        row("int8 multiply-add", Int8Unit(), TERMS, 1),
        row("G = 1, in a unit with no maxima", ExactUnit(family="xilinx"), EXACT_SLOTS, 1),
        *(row(f"G = {group}", Unit(slots=group, family="xilinx"), group, group) for group in (1, 4, 8, 16)),
        row("classic neuron", Unit(slots=WORD_CHANNELS, family="xilinx"), WORD_CHANNELS, CLASSIC),
    ]
