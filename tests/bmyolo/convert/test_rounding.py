import numpy as np
import pytest

from bmyolo.convert import round_layer, with_shifts
from ref_model.codes import MAX_CODE, encode, value
from ref_model.fast.kernel import run_layer, window_sums
from ref_model.layers import CLASSIC


@pytest.fixture
def problem():
    """Windows of a smooth image, and edge filters, whose weights must cancel."""
    rng = np.random.default_rng(0)
    codes = encode(rng.uniform(20, 150, (3000, 1)) * rng.lognormal(0, 0.12, (3000, 27)))
    weights = rng.standard_normal((1, 12, 3, 3, 3), np.float32)
    weights -= weights.mean(axis=(2, 3, 4), keepdims=True)
    bias = rng.normal(0, 20, 12).astype(np.float32)
    return codes, weights, bias, value(codes) @ weights.reshape(12, -1).T + bias


def test_error_feedback_beats_nearest_rounding(problem):
    codes, weights, bias, wanted = problem
    errors = []
    for covariance in (None, np.cov(value(codes).T).astype(np.float32)):
        layer, unit = round_layer(weights, bias, 1, covariance=covariance)
        errors.append(((window_sums(codes, layer) + layer.bias) * unit - wanted).std() / wanted.std())
    assert errors[1] < 0.06 < 0.2 < errors[0]


@pytest.mark.parametrize(("activation", "slope"), [("leaky", 0.105), ("relu", 0), ("linear", 1)])
def test_shifts_use_the_codes_range(problem, activation, slope):
    codes, weights, bias, _ = problem
    layer, unit = round_layer(weights, bias, 1, activation=activation)
    sums = window_sums(codes, layer)
    layer, scale = with_shifts(layer, unit, sums)
    outputs = run_layer(codes.reshape(-1, 3, 3), layer)[1::3, 1]
    wanted = (sums + layer.bias) * unit
    wanted = np.maximum(wanted, slope * wanted)
    assert (value(outputs) * scale - wanted).std() < 0.06 * np.sqrt(np.mean(wanted**2))
    assert (np.abs(outputs).max(axis=0) > MAX_CODE - 8).all() and (outputs == MAX_CODE).mean() < 0.002


def test_a_classic_neurons_branches_keep_their_signs(problem):
    codes, weights, bias, _ = problem
    branches = np.concatenate([weights.clip(min=0), weights.clip(max=0)])
    layer, _ = round_layer(branches, bias, CLASSIC, covariance=np.cov(value(codes).T).astype(np.float32))
    assert layer.fault(3) is None and layer.weights[0].any() and layer.weights[1].any()


@pytest.mark.filterwarnings("error")
def test_a_filter_that_is_dead_or_all_bias_keeps_its_output(problem):
    codes, weights, bias, _ = problem
    weights[0, 0], weights[0, 1], weights[0, 2] = 0, 0, 1e-12
    bias[:3] = 0, 5, -5
    layer, unit = round_layer(weights, bias, 4)
    sums = window_sums(codes, layer)
    layer, scale = with_shifts(layer, unit, sums)
    assert layer.fault(3) is None
    outputs = value(run_layer(codes.reshape(-1, 3, 3), layer)[1::3, 1]) * scale
    np.testing.assert_allclose(outputs[0, :3], [0, 5, -0.525], rtol=0.1)


def test_a_long_window_of_large_weights_cannot_overflow():
    layer, unit = round_layer(np.ones((1, 2, 3, 3, 1024), np.float32), np.zeros(2, np.float32), 1)
    assert layer.fault(1024) is None
    full = np.full((1, 9216), MAX_CODE, np.int8)
    np.testing.assert_allclose(window_sums(full, layer) * unit, 9216 * value(MAX_CODE), rtol=0.1)
