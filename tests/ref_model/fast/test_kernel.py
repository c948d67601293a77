from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ref_model import fixed
from ref_model.activations import ACTIVATIONS
from ref_model.backbone import Backbone, chained
from ref_model.codes import MAX_CODE
from ref_model.fast import kernel
from ref_model.layers import CLASSIC, POOLS, AddLayer, BMLayer, PoolLayer
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame, with_seeded_weights
from tests.samples import branching_model

ALL_CODES = np.arange(-MAX_CODE, MAX_CODE + 1, dtype=np.int8)

shapes = st.builds(
    LayerShape,
    filters=st.sampled_from([1, 3, 16, 33, 64, 70]),
    group=st.sampled_from([CLASSIC, 1, 2, 3, 4, 7, 8, 16, 5000]),
    size=st.sampled_from([1, 3]),
    stride=st.sampled_from([1, 2]),
    pool=st.sampled_from([0, 1, 2]),
    activation=st.sampled_from(ACTIVATIONS),
)


def unbiased(weights, group):
    zeros = np.zeros(weights.shape[1], np.int32)
    return BMLayer(weights, zeros, zeros, group)


@given(st.lists(shapes, min_size=1, max_size=3), st.integers(1, 20), st.integers(1, 20), st.integers(0, 999))
def test_every_map_equals_the_definition(shapes, height, width, seed):
    backbone, frame = seeded_backbone(shapes, seed), seeded_frame(height, width, seed)
    np.testing.assert_equal(kernel.run_backbone(backbone, frame), fixed.run_backbone(backbone, frame))


def test_a_map_of_several_batches():
    backbone, frame = seeded_backbone(), seeded_frame(95, 67)
    np.testing.assert_equal(kernel.run_backbone(backbone, frame), fixed.run_backbone(backbone, frame))


@pytest.mark.parametrize(("activation", "group"), [("leaky", 4), ("silu", 1), ("mish", 2)])
def test_a_graph_of_every_kind_of_layer(activation, group):
    backbone, frame = branching_model("neck", activation, group).backbone, seeded_frame(64, 96)
    np.testing.assert_equal(kernel.run_backbone(backbone, frame), fixed.run_backbone(backbone, frame))


@pytest.mark.parametrize("group", [1, 4])
def test_a_first_layer_of_even_size(group):
    backbone = with_seeded_weights(Backbone(chained([BMLayer.blank(5, 6, 3, group, 2, "silu")]), (0,)))
    frame = seeded_frame(11, 14)
    np.testing.assert_equal(kernel.run_backbone(backbone, frame), fixed.run_backbone(backbone, frame))


@pytest.mark.parametrize("shape", [(15, 18, 3), (1, 2, 70)])
def test_every_pool(shape):
    codes = np.random.default_rng(0).choice(ALL_CODES, (9, *shape)).min(axis=0)
    for layer in (PoolLayer(*each) for each in POOLS):
        np.testing.assert_array_equal(kernel.run_layer(codes, layer), fixed.run_layer(codes, layer))


def test_an_add_of_every_two_codes():
    layer = AddLayer(np.stack([ALL_CODES, np.roll(ALL_CODES, 9)]), np.arange(len(ALL_CODES), dtype=np.int32) % 20 - 8)
    codes = np.stack(np.meshgrid(ALL_CODES, ALL_CODES), axis=2).repeat(layer.filters, axis=2)
    np.testing.assert_array_equal(kernel.run_layer(codes, layer), fixed.run_layer(codes, layer))


@pytest.mark.parametrize(("group", "channels"), [(1, 1), (2, 8), (4, 16), (8, 32), (CLASSIC, 5)])
def test_every_pair_of_codes(group, channels):
    alone = np.arange(channels) == channels - 1
    layer = unbiased(ALL_CODES.reshape(1, -1, 1, 1, 1) * alone, group)
    codes = ALL_CODES.reshape(1, -1, 1) * alone
    np.testing.assert_array_equal(kernel.group_sums(codes, layer), fixed.group_sums(codes, layer))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_terms_do_not_overflow(sign):
    layer = unbiased(np.full((1, 2, 3, 3, 512), sign * MAX_CODE, np.int8), group=1)
    codes = np.full((3, 3, 512), MAX_CODE, np.int8)
    sums = kernel.group_sums(codes, layer)
    assert sums[1, 1, 0] == sign * 4608 * 1722
    np.testing.assert_array_equal(sums, fixed.group_sums(codes, layer))


def test_chosen_windows_and_strided_read_only_maps():
    layer = seeded_backbone().layers[2]
    codes = np.random.default_rng(0).choice(ALL_CODES, (layer.channels, 9, 7)).transpose(1, 2, 0)
    codes.flags.writeable = False
    expected = fixed.group_sums(codes, layer)
    np.testing.assert_array_equal(kernel.group_sums(codes, layer), expected)
    np.testing.assert_array_equal(kernel.window_sums(fixed.windows(codes, 3, 1)[4], layer), expected[4])


def test_what_would_read_out_of_bounds_is_refused():
    layer = seeded_backbone().layers[1]
    with pytest.raises(ValueError, match="16 channels, not 15"):
        kernel.group_sums(np.zeros((4, 4, 15), np.int8), layer)
    with pytest.raises(ValueError, match="144 terms, not 16"):
        kernel.window_sums(np.zeros((4, 16), np.int8), layer)
    with pytest.raises(ValueError, match="shifts"):
        kernel.run_layer(np.zeros((4, 4, 16), np.int8), replace(layer, shift=layer.shift + 200))
