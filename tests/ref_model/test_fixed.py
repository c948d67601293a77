"""The integer arithmetic against the BM formula in floating point, which is written out here from the maths alone."""

import itertools
import math
import zlib

import numpy as np
import pytest

from ref_model import codes, fixed
from ref_model.activations import attenuations, knee_of
from ref_model.backbone import FRAME, IMAGE, Backbone, Source, Wired
from ref_model.layers import CLASSIC, POOLS, AddLayer, BMLayer, PoolLayer, UpsampleLayer
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame, with_seeded_weights

UNIT = 2**-4.75  # accumulator units in one unit of a product


def real(code):
    return np.sign(code) * 2.0 ** (np.abs(code.astype(float)) / 4)


def log(values):
    return np.log(values, out=np.full(values.shape, -np.inf), where=values > 0)


def largest(inputs, logs):
    """B(a, v) = exp(max(log a + v))."""
    return math.exp(np.max(log(inputs) + logs))


def classic_neuron(x, v_plus, v_minus):
    plus, minus = np.maximum(x, 0), np.maximum(-x, 0)
    return largest(plus, v_plus) - largest(plus, v_minus) - largest(minus, v_plus) + largest(minus, v_minus)


def grouped_neuron(x, w, group):
    terms = x * w
    runs = [terms[start : start + group] for start in range(0, terms.size, group)]
    return sum(max(run.max(), 0) - max(-run.min(), 0) for run in runs)


def formula(x, layer):
    """The unbiased sums in accumulator units, and how many table entries each one adds."""
    half, weights = (layer.size - 1) // 2, real(layer.weights)
    rows, columns = range(0, x.shape[0], layer.stride), range(0, x.shape[1], layer.stride)
    out = np.zeros((len(rows), len(columns), layer.filters))
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        taps = itertools.product(*(range(at - half, at - half + layer.size) for at in (row, column)))
        inside = range(x.shape[0]), range(x.shape[1])
        window = np.concatenate([x[r, c] if r in inside[0] and c in inside[1] else 0 * x[0, 0] for r, c in taps])
        for f in range(layer.filters):
            if layer.group == CLASSIC:
                out[i, j, f] = classic_neuron(window, log(weights[0, f].ravel()), log(-weights[1, f].ravel()))
            else:
                out[i, j, f] = grouped_neuron(window, weights[0, f].ravel(), layer.group)
    return out * UNIT, 4 if layer.group == CLASSIC else min(2, layer.group) * math.ceil(window.size / layer.group)


@pytest.mark.parametrize("group", [1, 2, 4, 7, 16, 1000, CLASSIC])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 1), (1, 2)])
def test_sums_are_the_formula_but_for_the_tables_rounding(group, size, stride):
    rng = np.random.default_rng(group + size)
    layer = seeded_backbone([LayerShape(6), LayerShape(5, group, size, stride)], seed=group).layers[1]
    inputs = (rng.integers(-31, 32, (5, 6, 6)) * (rng.random((5, 6, 6)) < 0.8)).astype(np.int8)
    expected, entries = formula(real(inputs), layer)
    assert np.abs(expected).max() > 10 * entries
    np.testing.assert_allclose(fixed.group_sums(inputs, layer), expected, rtol=0, atol=entries / 2 + 1e-6)


def test_the_classic_neuron_has_four_branches_with_independent_weights():
    v_plus, v_minus = [31, 27, 23, 0], [-19, -31, -31, -15]
    zero = np.zeros(1, np.int32)
    layer = BMLayer(np.array([v_plus, v_minus], np.int8).reshape(2, 1, 1, 1, 4), zero, zero, CLASSIC)
    x = np.array([[[24, 16, -28, -20]]], np.int8)
    assert fixed.group_sums(x, layer).item() == 512 - 128 - 256 + 1024


def test_codes_sort_as_their_values_do():
    every = np.arange(-31, 32)
    np.testing.assert_allclose(codes.value(every), real(every), rtol=1e-6)
    assert (np.diff(codes.value(every)) > 0).all()
    np.testing.assert_array_equal(codes.encode(real(every)), every)


def test_encoding_is_nearest_in_the_log_and_saturates():
    values = np.geomspace(real(np.array(1)), real(np.array(31)), 9999)
    assert np.abs(4 * np.log2(codes.value(codes.encode(values)) / values)).max() <= 0.5001
    assert codes.encode([0, 0.6, -0.6, 0.7, -0.7, 1e9, -1e9]).tolist() == [0, 0, 0, 1, -1, 31, -31]


@pytest.mark.parametrize(("activation", "slope"), [("leaky", 2**-3.25), ("relu", 0), ("linear", 1)])
@pytest.mark.parametrize("shift", [-32, -5, 0, 22, 61])
def test_requantising_is_the_activation_to_within_a_code(shift, activation, slope):
    magnitudes = np.unique(np.geomspace(1, 2**23 - 1, 20000).astype(int))
    sums = np.concatenate([-magnitudes[::-1], [0], magnitudes])
    got = codes.requantise(sums, shift, attenuations(activation))
    wanted = np.where(sums > 0, sums, sums * slope) / 2 ** (shift / 4)
    level = 4 * np.log2(np.maximum(np.abs(wanted), 1e-9))
    kept, flushed = level > -2.4, level < -2.6
    # Half a step of rounding, and the mantissa's five bits.
    assert np.abs(np.abs(got) - np.clip(level, 1, 31))[kept].max() < 0.5 + 4 * np.log2(1 + 1 / 64)
    assert (np.sign(got) == np.sign(wanted))[kept].all()
    assert not got[flushed].any()
    assert (np.diff(got) >= 0).all()


SMOOTH = {
    "silu": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


@pytest.mark.parametrize("activation", SMOOTH)
@pytest.mark.parametrize("unit_level", [-60, -41])
def test_a_table_gives_a_smooth_activation_to_within_about_a_code(activation, unit_level):
    unit, shift = 2 ** (unit_level / 4), -unit_level - 16  # the last code stands for 13.5
    sums = np.round(np.linspace(-12, 12, 20001) / unit).astype(int)
    got = real(codes.requantise(sums, shift, attenuations(activation), knee_of(np.array(unit)))) / 16
    wanted = SMOOTH[activation](sums * unit)
    positive = wanted > 0.1
    assert np.abs(4 * np.log2(got[positive] / wanted[positive])).max() < 1
    assert abs(np.mean(got[positive] / wanted[positive]) - 1) < 0.01
    assert np.abs(got - wanted)[~positive].max() < 0.13
    assert np.sqrt(np.mean((got - wanted)[~positive] ** 2)) < 0.02


def test_the_activation_tables_never_change():
    """Stored models name their activations, so these entries are part of the model format."""
    digests = {name: zlib.crc32(attenuations(name).astype(np.uint8).tobytes()) for name in SMOOTH}
    assert digests == {"silu": 1185500186, "mish": 3862730437, "hardswish": 658809702}


def test_an_add_is_the_weighted_sum_of_its_halves():
    rng = np.random.default_rng(0)
    x, weights = rng.integers(-31, 32, (4, 5, 12)).astype(np.int8), rng.integers(20, 32, (2, 6)).astype(np.int8)
    expected = (real(x[..., :6]) * real(weights[0]) + real(x[..., 6:]) * real(weights[1])) * UNIT
    np.testing.assert_allclose(fixed.add_sums(x, AddLayer(weights, np.zeros(6, np.int32))), expected, rtol=0, atol=1)


def test_adding_zero_at_the_top_weight_keeps_every_code():
    every = np.arange(-31, 32, dtype=np.int8).reshape(1, -1, 1)
    layer = AddLayer(np.full((2, 1), 31, np.int8), np.array([12], np.int32))
    np.testing.assert_array_equal(fixed.run_layer(np.concatenate([every, 0 * every], axis=2), layer), every)


def test_a_pixels_two_codes_give_it_to_within_two_percent():
    grey = np.arange(256)
    got = (real(codes.PIXEL_CODE) + real(codes.PIXEL_EXCESS)) * 255 / 2**7.75
    np.testing.assert_allclose(got, grey, rtol=0.02, atol=0.8)


@pytest.mark.parametrize(("size", "stride"), POOLS)
def test_pooling_pads_with_minus_infinity_and_mostly_right_and_below(size, stride):
    x = np.random.default_rng(0).integers(-31, 0, (5, 6, 3)).astype(np.int8)
    rows, columns = (
        [slice(max(at - (size - 1) // 2, 0), at + size // 2 + 1) for at in range(0, n, stride)] for n in (5, 6)
    )
    expected = [[x[r, c].max(axis=(0, 1)) for c in columns] for r in rows]
    np.testing.assert_array_equal(fixed.max_pool(x, PoolLayer(size, stride)), expected)


def test_a_layer_reads_its_sources_joined_in_order():
    first = BMLayer.blank(6, 6, 3, 1, 2, "linear")
    nodes = {
        0: Wired(first, (FRAME,)),
        2: Wired(PoolLayer(2, 2), (Source(0, 4, 6), Source(0, 1, 2))),
        5: Wired(UpsampleLayer(), (Source(2, 0, 3),)),
    }
    backbone, frame = with_seeded_weights(Backbone(nodes, (5,))), seeded_frame(8, 12)
    maps = fixed.run_backbone(backbone, frame)
    sums, entries = formula(real(codes.PIXEL_CODE[frame]), backbone.layers[0])
    np.testing.assert_allclose(
        fixed.group_sums(codes.PIXEL_CODE[frame], backbone.layers[0]), sums, rtol=0, atol=entries / 2
    )
    for row, column in np.ndindex(4, 6):
        block = maps[0][row // 2 * 2 :][:2, column // 2 * 2 :][:, :2]
        assert maps[5][row, column].tolist() == block.max(axis=(0, 1))[[4, 5, 1]].tolist()


def test_a_backbone_chains_the_formula():
    shapes = [LayerShape(5, 1, pool=2), LayerShape(6, 4, stride=2, activation="relu"), LayerShape(4, CLASSIC, pool=1)]
    backbone, frame = seeded_backbone(shapes), seeded_frame(12, 16)
    maps = fixed.run_backbone(backbone, frame)
    assert {IMAGE: frame.shape} | {node: got.shape for node, got in maps.items()} == backbone.shapes(12, 16)
    for node, layer in backbone.numbered():
        x = real(maps[node - 1]) if node else real(codes.PIXEL_CODE[frame]) + real(codes.PIXEL_EXCESS[frame])
        sums, entries = formula(x, layer)
        slack = entries / 2 * (1 if node else 2)
        low, high = (layer.codes(np.round(sums + layer.bias + d)) for d in (-slack, slack))
        assert ((low <= maps[node]) & (maps[node] <= high)).all()
        assert (low == high).mean() > 0.3
