from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from boards.board import Clocks
from hw.compiler import compile_program, outline_program
from hw.config import SMALLEST, EngineConfig, engine_for
from hw.estimates.timing import estimate
from hw.instructions import Load, Run, Store, Table, byte_codes, code_bytes
from ref_model.backbone import FRAME, Backbone, Source, Wired, chained
from ref_model.layers import CLASSIC, BMLayer, PoolLayer, UpsampleLayer
from ref_model.seeded import LayerShape, seeded_backbone
from ref_model.support.errors import LimitError, UserError
from sim.engine.random_graphs import random_graph
from tests.hw.compiler.networks import template

ARTY = engine_for("arty_a7")


def blank(filters, pools, group=4, size=3, stride=1):
    layers, channels = [], 3
    for count, pool in zip(filters, pools, strict=True):
        layers.append(BMLayer.blank(count, size, channels, group if layers else 1, stride, "leaky"))
        layers += [PoolLayer(2, pool)] * bool(pool)
        channels = count
    return Backbone(chained(layers), (len(layers) - 1,))


def only(kind, program):
    return [each for each in program.instructions if isinstance(each, kind)]


def test_codes_survive_memory_whatever_the_spare_bits_hold():
    codes = np.arange(-31, 32, dtype=np.int8)
    assert code_bytes(np.int8([5, -5])).tolist() == [5, 37]
    for spare in (0, 0x40, 0x80, 0xC0):
        assert (byte_codes(code_bytes(codes) | np.uint8(spare)) == codes).all()


@pytest.mark.parametrize("config", [ARTY, engine_for("arty_a7_35"), engine_for("ecpix5"), SMALLEST])
@pytest.mark.parametrize(("group", "side"), [(4, 640), (1, 416), (CLASSIC, 416)])
def test_every_board_takes_the_whole_network(config, group, side):
    backbone = template("yolov3-tiny", group=group)
    program = outline_program(backbone, config, side, side)
    assert sum(layer.terms for layer in program.layers) == backbone.terms(side, side)
    assert estimate(program, Clocks(100, 150)).cycles > backbone.terms(side, side) / config.lanes / 1.5


def test_stock_shape_has_the_published_work():
    assert template("yolov3-tiny").terms(416, 416) == 1_869_004_800


def test_slots_share_inner_maps_only_and_nothing_overlaps():
    backbone = seeded_backbone()
    program = compile_program(backbone, SMALLEST, 64, 32, slots=3)
    regions = {(region.address, region.words) for slot in program.slots for region in slot.maps.values()}
    assert len(regions) == len(program.slots[0].maps) + 2 * len(backbone.outputs)
    spans = sorted(
        [(0, len(program.image) // 16), *regions, *((slot.frame, 64 * 32 * 3 // 16) for slot in program.slots)]
    )
    assert [start + words for start, words in spans] == [*(start for start, _ in spans[1:]), program.end]


def test_an_outline_has_the_program_s_work_and_speed():
    backbone, clocks = seeded_backbone(), Clocks(100, 150)
    outline, program = (make(backbone, SMALLEST, 64, 32) for make in (outline_program, compile_program))
    assert outline.layers == program.layers and estimate(outline, clocks) == estimate(program, clocks)


def test_the_whole_of_yolov3_fits_the_arty_at_the_largest_input():
    backbone = template("yolov3", "neck", group=1)
    assert len(outline_program(backbone, ARTY, 640, 640, slots=3).layers) == 72


@pytest.mark.parametrize(
    ("config", "group", "steps", "beats"),
    [
        (ARTY, 8, 576, 1),
        (ARTY, 4, 576, 1),
        (ARTY, 2, 576, 2),
        (ARTY, 1, 576, 4),
        (ARTY, CLASSIC, 1152, 1),
        (engine_for("arty_a7:exact"), 1, 576, 1),
    ],
)
def test_small_groups_take_more_beats_and_no_more_of_the_ring(config, group, steps, beats):
    run = only(Run, outline_program(blank([256, 16], [2, 0], group), config, 32, 32))[-1]
    assert (run.steps, run.beats, run.stream) == (steps, beats, False)


def test_stride_2_computes_only_the_pixels_that_it_keeps():
    program = outline_program(blank([16, 16], [0, 0], stride=2), ARTY, 64, 64)
    assert sum(store.pixels for store in only(Store, program)) == 32 * 32 + 16 * 16


def test_the_table_is_loaded_whole_at_first_and_then_only_where_it_changes():
    shapes = [LayerShape(4, activation=name) for name in ("leaky", "leaky", "relu")]
    entries = [table.entry for table in only(Table, outline_program(seeded_backbone(shapes), SMALLEST, 32, 32))]
    assert entries == [*range(64), *range(32, 64)]


@given(
    st.integers(0, 2**32),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from([EngineConfig(), SMALLEST, EngineConfig(24, 8, 2, 4096, 64)]),
)
def test_no_instruction_waits_for_a_later_one(seed, height, width, config):
    try:
        program = outline_program(random_graph(np.random.default_rng(seed), config), config, 32 * height, 32 * width)
    except LimitError:
        assume(False)
    written = loads = 0
    for instruction in program.instructions:
        if isinstance(instruction, Load):
            assert instruction.after <= written
            loads += 1
        elif isinstance(instruction, Run):
            assert instruction.loads <= loads
        elif isinstance(instruction, Store):
            assert sum(instruction.words()), "a job that writes nothing cannot be waited for"
            written += sum(instruction.words())
    assert program.instructions[-1].after == written


@pytest.mark.parametrize(
    ("backbone", "side", "message"),
    [
        (blank([4], [0]), 672, "672x672 input; use multiples of 32 up to 640"),
        (blank([4], [0]), 100, "100x100 input; use multiples of 32"),
        (blank([512, 4], [0, 0]), 640, "backbone layer 2: its thinnest strip, of 512 channels .* use a narrower input"),
        (blank([1024], [0]), 640, "the model and its maps take 4.. MB, past the engine's 256 MB; use a smaller"),
        (blank([20000, 1], [2, 0], group=3), 32, "backbone layer 2: its window takes 90,000 steps"),
    ],
)
def test_limits_are_named_with_a_remedy(backbone, side, message):
    with pytest.raises(UserError, match=message):
        compile_program(backbone, ARTY, side, side)


@pytest.mark.parametrize(("group", "fault"), [(4, "has G = 4"), (CLASSIC, "is a classic neuron")])
def test_an_exact_engine_refuses_larger_groups(group, fault):
    with pytest.raises(LimitError, match=f"backbone layer 2: it {fault}, but this engine was built with --group 1"):
        outline_program(blank([4, 4], [0, 0], group), engine_for("arty_a7:exact"), 32, 32)


def test_maps_that_match_only_on_larger_frames_are_not_joined():
    nodes = chained([BMLayer.blank(3, 1, FRAME.channels, 1, 2, "leaky"), *[PoolLayer(2, 2)] * 5, UpsampleLayer()])
    nodes[7] = Wired(PoolLayer(2, 1), (Source(4, 0, 3), Source(6, 0, 3)))
    outline_program(Backbone(nodes, (7,)), SMALLEST, 64, 64)
    with pytest.raises(LimitError, match="at 96x64, node 7 joins maps of different sizes"):
        outline_program(Backbone(nodes, (7,)), SMALLEST, 64, 96)


def test_a_sum_that_could_overflow_is_refused():
    first = blank([1], [0]).layers[0]
    weights = np.full_like(first.weights, 31)
    most = 2**23 - 1 - 27 * 1722
    Backbone(chained([replace(first, weights=weights, bias=np.int32([-most]))]), (0,))
    with pytest.raises(UserError, match="node 0: a sum could reach 8,388,608"):
        Backbone(chained([replace(first, weights=weights, bias=np.int32([-most - 1]))]), (0,))


@pytest.mark.parametrize("changes", [{"pixels": 6}, {"filters": 5}, {"slots": 3}, {"map_depth": 100}])
def test_impossible_arrays_are_refused(changes):
    with pytest.raises(UserError, match="must be"):
        EngineConfig(**changes)
