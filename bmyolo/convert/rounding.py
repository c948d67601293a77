"""From float weights and biases to a layer's codes, and from its sums to its shifts."""

from dataclasses import replace

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ref_model.activations import SCALE_FREE, knee_of
from ref_model.activations import gain as activation_gain
from ref_model.codes import (
    ACCUMULATOR_BITS,
    EXP_TABLE,
    LEAK,
    MAX_CODE,
    SHIFT_RANGE,
    STEPS,
    TERM_SCALE,
    Codes,
    encode,
    value,
)
from ref_model.fast.rounding import encode as fast_encode
from ref_model.fixed import add_sums
from ref_model.graph import Floats
from ref_model.layers import AddLayer, BMLayer, group_length

SLOPE = 2 ** (-LEAK / STEPS)  # the engine's leaky slope

_LARGEST = float(value(MAX_CODE))
_VALUES = value(np.arange(-MAX_CODE, MAX_CODE + 1))
_BLOCK = 96  # terms whose rounding errors are passed on in one matrix product
_SEARCH_WEIGHTS = 2**21  # the search for the best gains rounds about this many weights
_MAX_GAINS, _LEAST_GAIN = 256, 0.7  # it tries gains down to this share of the largest, two codes lower
_SLACK = 0.06  # in steps: how far from a whole one it may still look, where the gain must be on one
_HEADROOM = 1  # codes
_ACCUMULATOR_SHARE = 0.7  # that a filter may fill before rounding; the rest is for rounding up


def _round_with_feedback(weights: Floats, feedback: Floats, sign: int) -> tuple[Codes, Floats]:
    """Round (window, filters) term by term, moving each error onto the later terms that stand in for it best (GPTQ).

    Returns the codes and each filter's squared output error. A ``sign`` other than 0 is the only one allowed.
    """
    weights, codes = weights.copy(), np.empty(weights.shape, np.int8)
    errors = np.empty_like(weights)
    for start in range(0, len(weights), _BLOCK):
        stop = min(start + _BLOCK, len(weights))
        weights[start:stop] -= feedback[:start, start:stop].T @ errors[:start]
        for term in range(start, stop):
            wanted = weights[term] - feedback[start:term, term] @ errors[start:term]
            codes[term] = fast_encode(wanted) * (wanted * sign >= 0)
            errors[term] = (wanted - _VALUES[codes[term] + MAX_CODE]) / feedback[term, term]
    return codes, np.square(errors).sum(axis=0)


def _round_weights(weights: Floats, gain: Floats, covariance: Floats, whole_steps: bool) -> tuple[Codes, Floats]:
    """Codes for ``weights * gain``, (branches, window, filters), at the best of a few gains up to the given one."""
    branches, window, filters = weights.shape
    # Terms that matter most go first, while there are others left to take their error.
    order = np.argsort(-np.diag(covariance) * np.square(weights * gain).sum(axis=(0, 2)), kind="stable")
    # The Cholesky factor of the inverse is the inverse of the reversed matrix's factor.
    factor = scipy.linalg.cholesky(covariance[np.ix_(order[::-1], order[::-1])], lower=True, overwrite_a=True)
    feedback = np.ascontiguousarray(scipy.linalg.lapack.strtri(factor, lower=1, overwrite_c=1)[0][::-1, ::-1])
    tries = int(np.clip(_SEARCH_WEIGHTS // weights.size, 1, _MAX_GAINS))
    gains = gain * np.geomspace(1, _LEAST_GAIN, tries, dtype=np.float32)[:, None]
    if whole_steps:
        steps = np.linspace(0, 2, tries, endpoint=False)
        gains = (
            gain * 2 ** (-(steps // 1 + (steps + 0.5) % 1 * 2 * _SLACK - _SLACK) / STEPS).astype(np.float32)[:, None]
        )
    rounded = [
        _round_with_feedback((branch[order, None] * gains).reshape(window, -1), feedback, sign)
        for branch, sign in zip(weights, (1, -1) if branches == 2 else (0,), strict=True)
    ]
    best = (np.sum([error for _, error in rounded], axis=0).reshape(tries, filters) / gains**2).argmin(axis=0)
    codes = np.stack([codes.reshape(window, tries, filters)[:, best, np.arange(filters)] for codes, _ in rounded])
    return codes[:, np.argsort(order)], gains[best, np.arange(filters)]


def _on_whole_steps(factors: Floats) -> Floats:
    return (2 ** (np.round(STEPS * np.log2(factors)) / STEPS)).astype(np.float32)


def _largest_gain(weights: Floats, bias: Floats, group: int) -> Floats:
    """The gain that gives a filter's largest weight the last code, or less where its sum could then overflow."""
    starts = np.arange(0, weights.shape[1], group)
    reach = np.maximum.reduceat(np.abs(weights), starts, axis=1).sum(axis=(0, 1)) * _LARGEST + 2 * np.abs(bias)
    room = _ACCUMULATOR_SHARE * 2 ** (ACCUMULATOR_BITS - 1) / TERM_SCALE
    return 1 / np.maximum(np.maximum(np.abs(weights).max(axis=(0, 1)) / _LARGEST, reach / room), 1e-12)


def round_layer(
    weights: Floats,
    bias: Floats,
    group: int,
    *,
    stride: int = 1,
    activation: str = "leaky",
    covariance: Floats | None = None,
    whole_steps: bool = False,
) -> tuple[BMLayer, Floats]:
    """A layer with no shifts yet, and what one unit of each filter's accumulator stands for.

    ``weights`` is (branches, filters, size, size, channels) and multiplies the ``value`` of the input's codes, so
    the input's scales are folded in. With the window's ``covariance``, the rounding errors cancel each other.
    With ``whole_steps``, each unit is a power of 2**(1/4), which a knee and a residual add need to be exact.
    """
    branches, filters = weights.shape[:2]
    flat = np.ascontiguousarray(weights.reshape(branches, filters, -1).transpose(0, 2, 1), np.float32)
    gain = _largest_gain(flat, bias, group_length(group, flat.shape[1]))
    if whole_steps:
        gain = _on_whole_steps(gain / 2 ** (0.5 / STEPS))
    if covariance is None:
        codes = encode(flat * gain)
    else:
        codes, gain = _round_weights(flat, gain, covariance, whole_steps)
    if whole_steps:
        gain = _on_whole_steps(gain)
    unit = (1 / (gain * TERM_SCALE)).astype(np.float32)
    codes = np.ascontiguousarray(codes.transpose(0, 2, 1)).reshape(weights.shape)
    zeros = np.zeros(filters, np.int32)
    knee = None if activation in SCALE_FREE else knee_of(unit).clip(SHIFT_RANGE[0], SHIFT_RANGE[-1])
    layer = BMLayer(codes, zeros, zeros, group, stride, activation, knee)
    return with_bias(layer, bias / unit), unit


def with_bias(layer: BMLayer, bias: NDArray) -> BMLayer:
    """``bias`` is in accumulator units. It is clipped to what the accumulator has room for."""
    room = 2 ** (ACCUMULATOR_BITS - 1) - 1 - replace(layer, bias=np.zeros_like(layer.bias)).sum_bound()
    return replace(layer, bias=np.clip(np.round(bias), -room, room).astype(np.int32))


def _best_shifts(wanted: NDArray) -> NDArray[np.int32]:
    """For typical (samples, filters) outputs in accumulator units, the shifts that lose least of them."""
    filters = wanted.shape[1]
    # Level k's sum is 2**(k / 4). Counting the outputs by sign and level makes each shift's error one product.
    levels = np.arange(-LEAK, STEPS * ACCUMULATOR_BITS)
    found = np.round(STEPS * np.log2(np.maximum(np.abs(wanted), SLOPE))).astype(int) - levels[0]
    slots = (found + len(levels) * np.arange(filters))[wanted != 0]
    counts = np.bincount(slots, minlength=len(levels) * filters).reshape(filters, -1)
    shifts = np.array(SHIFT_RANGE)
    exact, step = 2 ** (levels / STEPS)[:, None], 2 ** (shifts / STEPS)
    # Unseen inputs reach higher than the sample does, so clipping is judged early.
    kept = np.minimum(value(encode(exact / step)), value(MAX_CODE - _HEADROOM)) * step
    shift = shifts[(counts @ np.square(kept - exact)).argmin(axis=1)]
    # A filter that never fired keeps room for one full term.
    return np.where(counts.any(axis=1), shift, round(STEPS * np.log2(EXP_TABLE[-1] / _LARGEST))).astype(np.int32)


def with_shifts(layer: BMLayer, unit: Floats, sums: NDArray) -> tuple[BMLayer, Floats]:
    """The layer with the shifts that lose least of its outputs, and what a ``value`` of 1 then stands for in each.

    ``sums`` is (samples, filters): its sums on typical inputs, without the bias.
    """
    sums = (sums + layer.bias).astype(np.float32)
    shift = _best_shifts(sums * activation_gain(layer.activation, sums * unit))
    return replace(layer, shift=shift), (unit * 2 ** (shift / STEPS)).astype(np.float32)


def round_add(scale: Floats, codes: Codes) -> tuple[AddLayer, Floats]:
    """The residual add for typical (samples, channels) ``codes`` of this ``scale``, and its output's scale."""
    scales = scale.reshape(2, -1)
    layer = AddLayer(encode(scales / scales.max(axis=0) * _LARGEST), np.zeros(scales.shape[1], np.int32))
    shift, unit = _best_shifts(add_sums(codes, layer)), scales.max(axis=0) / (_LARGEST * TERM_SCALE)
    return replace(layer, shift=shift), (unit * 2 ** (shift / STEPS)).astype(np.float32)
