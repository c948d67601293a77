from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boards.board import Clocks
from hw.compiler import compile_program
from hw.config import SMALLEST, EngineConfig, engine_for
from hw.estimates.timing import estimate
from hw.instructions import Load, Run, Store, byte_codes, code_bytes
from ref_model.backbone import Backbone
from ref_model.layers import CLASSIC, BMLayer
from ref_model.seeded import seeded_backbone
from ref_model.support.errors import UserError


def blank(filters, pools, group=4, outputs=None):
    layers, channels = [], 3
    for count, pool in zip(filters, pools, strict=True):
        size = group if layers else 1
        weights = np.zeros((2 if size == CLASSIC else 1, count, 3, 3, channels), np.int8)
        layers.append(BMLayer(weights, np.zeros(count, np.int32), np.zeros(count, np.int32), size, pool=pool))
        channels = count
    return Backbone(tuple(layers), outputs or (len(layers) + sum(map(bool, pools)) - 1,))


def tiny(group=4):
    return blank([16, 32, 64, 128, 256, 512, 1024], [2, 2, 2, 2, 2, 1, 0], group, (8, 12))


def test_codes_survive_memory_whatever_the_spare_bits_hold():
    codes = np.arange(-31, 32, dtype=np.int8)
    assert code_bytes(np.int8([5, -5])).tolist() == [5, 37]
    for spare in (0, 0x40, 0x80, 0xC0):
        assert (byte_codes(code_bytes(codes) | np.uint8(spare)) == codes).all()


@pytest.mark.parametrize("config", [engine_for("arty_a7"), engine_for("arty_a7_35"), engine_for("ecpix5"), SMALLEST])
@pytest.mark.parametrize(("group", "side"), [(4, 640), (1, 416), (CLASSIC, 416)])
def test_every_board_takes_the_whole_network(config, group, side):
    backbone = tiny(group)
    program = compile_program(backbone, config, side, side)
    assert sum(layer.terms for layer in program.layers) == backbone.terms(side, side)
    assert estimate(program, Clocks(100, 150)).cycles > backbone.terms(side, side) / config.lanes / 1.5


def test_stock_shape_has_the_published_work():
    assert tiny().terms(416, 416) == 1_869_004_800


def test_slots_share_inner_maps_only_and_nothing_overlaps():
    backbone = seeded_backbone()
    program = compile_program(backbone, SMALLEST, 64, 32, slots=3)
    regions = {(region.address, region.words) for slot in program.slots for region in slot.maps.values()}
    assert len(regions) == len(program.slots[0].maps) + 2 * len(backbone.outputs)
    spans = sorted(
        [(0, len(program.image) // 16), *regions, *((slot.frame, 64 * 32 * 3 // 16) for slot in program.slots)]
    )
    assert [start + words for start, words in spans] == [*(start for start, _ in spans[1:]), program.end]


@given(
    st.lists(st.tuples(st.integers(1, 70), st.sampled_from([0, 1, 2])), min_size=1, max_size=4),
    st.integers(1, 8),
    st.integers(1, 8),
    st.sampled_from([EngineConfig(), SMALLEST, EngineConfig(24, 8, 2, 4096, 64)]),
)
def test_no_instruction_waits_for_a_later_one(layers, height, width, config):
    program = compile_program(blank(*zip(*layers, strict=True)), config, 32 * height, 32 * width)
    written = loads = 0
    for instruction in program.instructions:
        if isinstance(instruction, Load):
            assert instruction.after <= written
            loads += 1
        elif isinstance(instruction, Run):
            assert instruction.loads <= loads
        elif isinstance(instruction, Store):
            written += sum(instruction.words())
    assert program.instructions[-1].after == written


@pytest.mark.parametrize(
    ("backbone", "side", "message"),
    [
        (blank([4], [0]), 672, "672x672 input; use multiples of 32 up to 640"),
        (blank([4], [0]), 100, "100x100 input; use multiples of 32"),
        (blank([512, 4], [0, 0]), 640, "backbone layer 2: its thinnest strip, of 512 channels .* use a narrower input"),
        (blank([1024], [0]), 640, "the model and its maps take 4.. MB, past the engine's 256 MB; use a smaller"),
        (blank([8000, 1], [2, 0], group=1), 32, "backbone layer 2: its window takes 72,000 steps"),
    ],
)
def test_limits_are_named_with_a_remedy(backbone, side, message):
    with pytest.raises(UserError, match=message):
        compile_program(backbone, engine_for("arty_a7"), side, side)


def test_a_sum_that_could_overflow_is_refused():
    first = blank([1], [0]).layers[0]
    weights = np.full_like(first.weights, 31)
    most = 2**23 - 1 - 27 * 1722
    Backbone((replace(first, weights=weights, bias=np.int32([-most])),), (0,))
    with pytest.raises(UserError, match="layer 1: a sum could reach 8,388,608"):
        Backbone((replace(first, weights=weights, bias=np.int32([-most - 1])),), (0,))


@pytest.mark.parametrize("changes", [{"pixels": 6}, {"filters": 5}, {"slots": 3}, {"map_depth": 100}])
def test_impossible_arrays_are_refused(changes):
    with pytest.raises(UserError, match="must be"):
        EngineConfig(**changes)
