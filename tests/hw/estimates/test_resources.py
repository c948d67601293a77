import pytest

from boards.board import board_names
from hw.build_options import design_options, parser
from hw.config import SMALLEST, engine_for
from hw.engine.shared import design_sources
from hw.engine.top import Engine
from hw.estimates.resources import estimate, reshaped
from hw.flows.synthesis import synthesise


@pytest.mark.parametrize("size", ["full", "small"])
@pytest.mark.parametrize("board", board_names())
def test_no_option_changes_nothing(board, size):
    assert reshaped(engine_for(board, size), None, None, None) == engine_for(board, size)


@pytest.mark.parametrize(("slots", "pixels"), [(2, 24), (8, 12), (16, 6)])
def test_another_group_gets_an_array_that_fits_the_same_chip(slots, pixels):
    config = reshaped(engine_for("arty_a7"), None, None, slots)
    assert (config.pixels, config.slots) == (pixels, slots)
    assert estimate(config, whole=True).bram36 <= 0.95 * 135


@pytest.mark.parametrize("size", ["full", "small"])
@pytest.mark.parametrize("board", board_names())
def test_group_1_builds_the_exact_engine_that_other_commands_know(board, size):
    built = design_options(parser().parse_args(["--board", board, "--size", size, "--group", "1"])).engine
    assert built == engine_for(f"{board}:exact", size)
    assert (built.exact, built.group, built.slots, engine_for(board, size).exact) == (True, 1, 4, False)


@pytest.mark.long
@pytest.mark.parametrize("config", [SMALLEST, engine_for("arty_a7")])
def test_quick_resource_estimate_is_within_a_tenth_of_yosys(config, tmp_path):
    counts = synthesise(design_sources(Engine(config, "xilinx"), "engine", config, "xilinx"), "engine", tmp_path)
    guess = estimate(config)
    assert (guess.lut, guess.ff, guess.bram36) == pytest.approx((counts.lut, counts.ff, counts.bram36), rel=0.1)
    assert (counts.dsp, counts.multipliers) == (0, 0)
    assert counts.lut <= 44_000
    assert counts.bram36 <= 120
