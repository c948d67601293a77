"""The integer arithmetic against the BM formula in floating point, which is written out here from the maths alone."""

import itertools
import math

import numpy as np
import pytest

from ref_model import codes, fixed
from ref_model.layers import CLASSIC, BMLayer
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame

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
    half, weights = layer.size // 2, real(layer.weights)
    rows, columns = range(0, x.shape[0], layer.stride), range(0, x.shape[1], layer.stride)
    out = np.zeros((len(rows), len(columns), layer.filters))
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        taps = itertools.product(range(row - half, row + half + 1), range(column - half, column + half + 1))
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


@pytest.mark.parametrize("leaky", [True, False])
@pytest.mark.parametrize("shift", [-32, -5, 0, 22, 61])
def test_requantising_is_the_activation_to_within_a_code(shift, leaky):
    magnitudes = np.unique(np.geomspace(1, 2**23 - 1, 20000).astype(int))
    sums = np.concatenate([-magnitudes[::-1], [0], magnitudes])
    got = codes.requantise(sums, np.array(shift), leaky)
    wanted = np.where(sums > 0, sums, sums * 2**-3.25 * leaky) / 2 ** (shift / 4)
    level = 4 * np.log2(np.maximum(np.abs(wanted), 1e-9))
    kept, flushed = level > -2.4, level < -2.6
    # Half a step of rounding, and the mantissa's five bits.
    assert np.abs(np.abs(got) - np.clip(level, 1, 31))[kept].max() < 0.5 + 4 * np.log2(1 + 1 / 64)
    assert (np.sign(got) == np.sign(wanted))[kept].all()
    assert not got[flushed].any()
    assert (np.diff(got) >= 0).all()


def test_a_pixels_two_codes_give_it_to_within_two_percent():
    grey = np.arange(256)
    got = (real(codes.PIXEL_CODE) + real(codes.PIXEL_EXCESS)) * 255 / 2**7.75
    np.testing.assert_allclose(got, grey, rtol=0.02, atol=0.8)


@pytest.mark.parametrize("stride", [1, 2])
def test_pooling_pads_right_and_bottom_with_minus_infinity(stride):
    x = np.random.default_rng(0).integers(-31, 0, (5, 6, 3)).astype(np.int8)
    expected = [[x[r : r + 2, c : c + 2].max(axis=(0, 1)) for c in range(0, 6, stride)] for r in range(0, 5, stride)]
    np.testing.assert_array_equal(fixed.max_pool(x, stride), expected)


def test_a_backbone_chains_the_formula():
    shapes = [LayerShape(5, 1, pool=2), LayerShape(6, 4, stride=2, leaky=False), LayerShape(4, CLASSIC, pool=1)]
    backbone, frame = seeded_backbone(shapes), seeded_frame(12, 16)
    maps = fixed.run_backbone(backbone, frame)
    assert {node: got.shape for node, got in maps.items()} == backbone.shapes(12, 16)
    for node, layer in backbone.numbered():
        x = real(maps[node - 1]) if node else real(codes.PIXEL_CODE[frame]) + real(codes.PIXEL_EXCESS[frame])
        sums, entries = formula(x, layer)
        slack = entries / 2 * (1 if node else 2)
        low, high = (
            codes.requantise(np.round(sums + layer.bias + d), layer.shift, layer.leaky) for d in (-slack, slack)
        )
        assert ((low <= maps[node]) & (maps[node] <= high)).all()
        assert (low == high).mean() > 0.3
