import numpy as np
import pytest

from bmyolo.kernels import neuron
from bmyolo.kernels.winners import sparsify
from ref_model import fixed
from ref_model.fast import threads
from ref_model.fast.formats import WORD_TERM

CASES = [(1, 1, 5), (1, 4, 70), (1, 7, 3), (1, 40, 16), (2, 90, 9)]


def problem(branches, filters):
    rng = np.random.default_rng(filters)
    inputs = rng.standard_normal((150, 90), np.float32) * (rng.random((150, 90)) < 0.8)
    return inputs, rng.standard_normal((branches, 90, filters), np.float32), rng.standard_normal((150, filters), "f")


def winners(inputs, weights, group):
    """(branches, rows, window, filters): the terms that count."""
    terms = inputs[:, :, None] * weights[:, None]
    parts = np.split(terms, range(group, terms.shape[2], group), axis=2)
    won = [(p == p.max(2, keepdims=True, initial=0)) | (p == p.min(2, keepdims=True, initial=0)) for p in parts]
    return np.concatenate(won, axis=2)


def assert_sums(found, won, inputs, weights, largest_input):
    """Each term that counts is rounded to a unit, and its two factors more finely."""
    unit = largest_input * abs(weights).max(axis=(0, 1)) / WORD_TERM
    errors = (found.reshape(len(inputs), -1) - np.einsum("brwf,rw,bwf->rf", won, inputs, weights)) / unit
    terms = won.sum(axis=(0, 2))
    assert (abs(errors) <= 0.75 * terms).all() and np.square(errors).mean() < 0.1 * terms.mean()


@pytest.mark.parametrize(("branches", "group", "filters"), CASES)
def test_sums_and_gradient_use_the_terms_that_won(branches, group, filters):
    inputs, weights, errors = problem(branches, filters)
    won = winners(inputs, weights, group)
    assert_sums(neuron.sums(inputs, weights, group), won, inputs, weights, abs(inputs).max())
    expected = np.einsum("brwf,rw,rf->bwf", won, inputs, errors)
    np.testing.assert_allclose(neuron.gradient(inputs, weights, group, errors), expected, atol=1e-4)


def test_the_number_of_threads_changes_only_the_order_of_additions(monkeypatch):
    inputs, weights, errors = problem(1, 20)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "THREADS", count)
        results.append([neuron.sums(inputs, weights, 4), neuron.gradient(inputs, weights, 4, errors)])
    np.testing.assert_array_equal(results[0][0], results[1][0])
    np.testing.assert_allclose(results[0][1], results[1][1], atol=1e-4)


@pytest.mark.parametrize(
    ("branches", "group", "channels", "size", "stride"),
    [
        (1, 1, 3, 3, 1),
        (1, 1, 3, 6, 2),
        (1, 2, 6, 1, 2),
        (1, 4, 48, 1, 1),
        (1, 4, 8, 1, 1),
        (1, 4, 20, 3, 2),
        (1, 4, 7, 3, 1),
        (1, 7, 9, 3, 1),
        (1, 8, 8, 3, 1),
        (1, 16, 32, 3, 1),
        (1, 64, 16, 3, 1),
        (2, 171, 19, 3, 1),
    ],
)
def test_on_whole_maps_and_in_the_inputs_too(branches, group, channels, size, stride, monkeypatch):
    monkeypatch.setattr(threads, "THREADS", 2)
    rng = np.random.default_rng(group)
    maps = rng.standard_normal((3, 5, 6, channels), "f")
    columns, bias = rng.standard_normal((branches, size * size * channels, 35), "f"), rng.standard_normal(35, "f")

    def windows(of):
        return np.stack([fixed.windows(each, size, stride) for each in of]).reshape(-1, columns.shape[1])

    won, sums = winners(windows(maps), columns, group), neuron.map_sums(maps, columns, group, size, stride, bias)
    assert_sums(sums - bias, won, windows(maps), columns, abs(maps).max())
    plain = neuron.convolve(maps, columns, size, stride, bias).reshape(-1, 35)
    np.testing.assert_allclose(plain, windows(maps) @ columns.sum(axis=0) + bias, atol=1e-4)
    errors = rng.standard_normal(sums.shape, "f") * (rng.random(sums.shape) < 0.5)
    for_maps, for_weights = neuron.gradients(maps, columns, group, size, stride, errors)
    expected = np.einsum("brwf,rw,rf->bwf", won, windows(maps), errors.reshape(-1, 35))
    np.testing.assert_allclose(for_weights, expected, atol=1e-4)
    places = windows(np.arange(1, maps.size + 1).reshape(maps.shape))  # 0 is the padding
    for_windows = np.einsum("brwf,bwf,rf->rw", won, columns, errors.reshape(-1, 35))
    np.testing.assert_allclose(
        for_maps.ravel(), np.bincount(places.ravel(), for_windows.ravel(), maps.size + 1)[1:], atol=1e-4
    )


def test_either_gradient_alone_across_chunks_blocks_and_tiles():
    rng = np.random.default_rng(0)
    maps, weights, errors = (rng.standard_normal(each, "f") for each in ((1, 9, 15, 48), (1, 432, 80), (1, 9, 15, 80)))
    windows = fixed.windows(maps[0], 3, 1).reshape(-1, 432)
    for_maps, for_weights = neuron.gradients(maps, weights, 4, 3, 1, errors)
    expected = np.einsum("brwf,rw,rf->bwf", winners(windows, weights, 4), windows, errors.reshape(-1, 80))
    np.testing.assert_allclose(for_weights, expected, atol=1e-4)
    np.testing.assert_array_equal(neuron.gradients(maps, weights, 4, 3, 1, errors, in_weights=False)[0], for_maps)
    np.testing.assert_array_equal(neuron.gradients(maps, weights, 4, 3, 1, errors, in_maps=False)[1], for_weights)


def test_the_largest_terms_do_not_overflow_and_zeros_give_zeros():
    maps, weights = np.full((1, 1, 1, 999), 3, "f"), np.tile(np.float32([2, -2, 0]), (1, 999, 1))
    np.testing.assert_allclose(neuron.map_sums(maps, weights, 1, 1, 1).ravel(), [5994, -5994, 0], rtol=1e-3)
    assert not neuron.map_sums(0 * maps, weights, 1, 1, 1).any()


def test_what_would_read_out_of_bounds_is_refused():
    maps, weights = np.zeros((1, 4, 4, 3), "f"), np.zeros((1, 27, 5), "f")
    with pytest.raises(ValueError, match="3 channels, not 2"):
        neuron.map_sums(maps[..., :2], weights, 1, 3, 1)
    with pytest.raises(ValueError, match=r"shape \(1, 2, 2, 5\)"):
        neuron.gradients(maps, weights, 1, 3, 2, np.zeros((1, 4, 4, 5), "f"))


@pytest.mark.parametrize("noise", [0, 0.25, 1])
def test_thinning_keeps_the_mean_and_bounds_the_noise(noise):
    errors = (np.random.default_rng(0).standard_normal((40_000, 3), "f") ** 3 + 0.5) * np.float32([1e-6, 1, 0])
    thinned = errors.copy()
    sums = sparsify(thinned, noise)
    np.testing.assert_allclose([sums, thinned.sum(axis=0)], [errors.sum(axis=0)] * 2, rtol=0.08)
    assert (np.square(thinned - errors).sum(axis=0) <= noise * np.square(errors).sum(axis=0)).all()
    assert np.mean(thinned[:, :2] != 0) < 0.6 or noise == 0
