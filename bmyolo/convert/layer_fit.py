"""Fitting one BM layer, on the engine's own input maps, to the float network's map.

The error is taken after the activation, so little is spent on sums that it would silence. As the inputs hold the
errors of the layers before, the fit also makes up for what it can of those.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ref_model.backbone import COLOURS
from ref_model.graph import Floats
from ref_model.layers import CLASSIC, BMLayer

from ..kernels.activation import activate
from ..kernels.winners import sparsify
from .float_layer import FloatLayer
from .windows import BATCH_WINDOWS, WindowSampler, damped

LEARNING_RATE = 0.16  # the first step moves a filter's output by this share of its error
LINEAR_RATE = 0.08  # likewise at G = 1, which starts nearer to its goal
MOMENTUM = 0.5
GRADIENT_NOISE = 1.5  # the share of their power that ``sparsify`` may add to the errors

# Empirical damping of the covariance, as a share of its diagonal. A long window is known less well from the same
# samples. An image's terms are far more alike than a map's, and so are all terms where none can lose.
_IMAGE_DAMPING, _LINEAR_DAMPING, _GROUP_DAMPING, _TERMS_A_UNIT_OF_DAMPING = 1e-3, 0.01, 0.08, 5000
_LINEAR_TERMS_A_UNIT_OF_DAMPING = 50_000

_LONGEST_WHOLE_WINDOW = 600  # whose covariance is inverted as it is
_LEAST_FIRST_GAIN = 0.5
_FLAT_SLOPE = 0.1  # errors count in full where the activation is steeper than this, so that few samples are wasted
_LEVEL_RATE = 0.5  # of a Newton step on the mean of the sums
_BIAS_BATCHES, _BIAS_STEPS = 3, 2
# Many passes over few windows would overfit. Each pass needs this many windows for every weight of a filter.
_WINDOWS_A_WEIGHT = 30
_FEWEST_PASSES = 1.5
_WINDOWS_FOR_TRUST, _LINEAR_WINDOWS_FOR_TRUST = 200, 40  # for every weight, at which the two aims count alike


def _damping(layer: BMLayer) -> float:
    if layer.channels <= COLOURS:
        return _IMAGE_DAMPING
    if layer.group == 1:
        return _LINEAR_DAMPING + layer.window / _LINEAR_TERMS_A_UNIT_OF_DAMPING
    return _GROUP_DAMPING + layer.window / _TERMS_A_UNIT_OF_DAMPING


def _whole_inverse(covariance: Floats, layer: BMLayer) -> Callable[[Floats], Floats]:
    return scipy.linalg.inv(damped(covariance, _damping(layer)), overwrite_a=True, assume_a="pos").__matmul__


def _factored_inverse(covariance: Floats, layer: BMLayer) -> Callable[[Floats], Floats]:
    """Taking the covariance to be that of the taps times that of the channels, which is far cheaper."""
    taps, channels, damping = layer.size**2, layer.channels, _damping(layer)
    blocks = covariance.reshape(taps, channels, taps, channels)
    of_channels = np.einsum("tatb->ab", blocks) / taps
    size = np.sqrt(np.diag(damped(of_channels, damping)) / (1 + damping))
    of_taps = np.einsum("sctc,c->st", blocks, size**-2) / channels
    tap_powers, tap_axes = np.linalg.eigh(of_taps / (np.diag(of_taps).mean() + 1e-12))
    channel_powers, channel_axes = np.linalg.eigh(of_channels / np.outer(size, size))
    channel_axes /= size[:, None]
    inverse = 1 / (np.outer(tap_powers, channel_powers).clip(0) + np.float32(damping)).reshape(-1, 1)

    def mixed(weights: Floats, by_tap: Floats, by_channel: Floats) -> Floats:
        parts = (by_tap @ weights.reshape(len(weights), taps, -1)).reshape(-1, channels, layer.filters)
        return (by_channel @ parts).reshape(weights.shape)

    return lambda weights: mixed(mixed(weights, tap_axes.T, channel_axes.T) * inverse, tap_axes, channel_axes)


class NaturalGradient:
    """Natural-gradient directions, with momentum. One inverse covariance of the window serves every filter.

    A direction changes its filter's output by about 1, so rates need no tuning for a network and cannot run away.
    With ``length_memory``, that holds for the mean of the last directions, and not for each.
    """

    def __init__(self, covariance: Floats, layer: BMLayer, momentum: float, length_memory: float = 0) -> None:
        factored = layer.size > 1 and layer.window > _LONGEST_WHOLE_WINDOW
        self._inverse = (_factored_inverse if factored else _whole_inverse)(covariance, layer)
        self._momentum, self._length_memory = np.float32(momentum), length_memory
        self._weights = self._bias = self._power = np.zeros(1, np.float32)
        self._steps = 0

    def direction(self, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """From the gradients in the (branches, window, filters) weights of centred inputs, and in the biases."""
        self._weights, self._bias = self._momentum * self._weights + weights, self._momentum * self._bias + bias
        direction, self._steps = self._inverse(self._weights), self._steps + 1
        power = np.einsum("bwf,bwf->f", direction, self._weights) + self._bias**2
        self._power = self._power + max(1 - self._length_memory, 1 / self._steps) * (power - self._power)
        length = np.sqrt(self._power.clip(1e-30))
        direction /= length
        return direction, self._bias / length


def _first_guess(plain: FloatLayer, template: BMLayer, windows: Floats) -> FloatLayer:
    """The plain weights, with the gain and bias for each filter that best make up for the terms lost."""
    if template.group == 1:
        return plain
    weights = plain.weights
    if template.group == CLASSIC:
        weights = np.concatenate([weights.clip(min=0), weights.clip(max=0)])
    wanted, sums = plain.sums(windows), FloatLayer(template, weights, np.zeros_like(plain.bias)).sums(windows)
    centred, slack = sums - sums.mean(axis=0), 1e-6 * np.mean(sums**2, axis=0) + 1e-30
    shared = np.mean(centred * (wanted - wanted.mean(axis=0)), axis=0)
    gain = np.maximum((shared + slack) / (np.mean(centred**2, axis=0) + slack), _LEAST_FIRST_GAIN)
    return FloatLayer(template, weights * gain, wanted.mean(axis=0) - gain * sums.mean(axis=0))


def _errors(sums: Floats, wanted: Floats, activation: str) -> tuple[Floats, Floats, Floats]:
    """Which way each sum should go; and for each filter, the loss's curvature in its bias, and its sums' error."""
    values, slopes = activate(sums, activation)
    misses = np.subtract(wanted, values, out=values)
    squares = np.square(slopes)
    size = np.sqrt(np.einsum("nf,nf->f", misses, misses) / (squares.sum(axis=0) + 1))
    softness = 1 / np.sqrt(squares + np.float32(_FLAT_SLOPE**2))
    curvature = np.einsum("nf,nf->f", squares, softness) + 1
    softness *= slopes
    return np.multiply(misses, softness, out=misses), curvature, size


def fit_layer(
    plain: FloatLayer,
    template: BMLayer,
    samples: WindowSampler,
    wanted: Callable[[NDArray[np.intp]], Floats],
    covariance: Floats,
    steps: int,
    rng: np.random.Generator,
    advance: Callable[[float], object],
) -> FloatLayer:
    """The layer of this ``template`` whose outputs for chosen windows are nearest to those ``wanted``."""
    passes = max(_FEWEST_PASSES, samples.count / (_WINDOWS_A_WEIGHT * template.window))
    steps = min(steps, math.ceil(passes * samples.count / BATCH_WINDOWS))
    # The float network's map teaches the layer to make up for earlier errors, but they are noise to the fit. So with
    # few samples for each weight, it aims partly at what the ordinary convolution makes of the same inputs.
    seen = min(samples.count, steps * BATCH_WINDOWS)
    needed = template.window * (_LINEAR_WINDOWS_FOR_TRUST if template.group == 1 else _WINDOWS_FOR_TRUST)
    trust = np.float32(seen / (seen + needed))

    one_tap = replace(plain, template=BMLayer.blank(template.filters, 1, template.window, 1, 1, "linear"))

    def target(chosen: NDArray[np.intp], windows: Floats) -> Floats:
        ordinary, _ = activate(one_tap.map_sums(windows[None, None], template.group != 1)[0, 0], template.activation)
        return ordinary + trust * (wanted(chosen) - ordinary)

    first, *batches = samples.batches(1 + steps + _BIAS_BATCHES, rng)
    windows = samples.windows(first)
    layer, natural = _first_guess(plain, template, windows), NaturalGradient(covariance, template, MOMENTUM)
    # The sums are held to a mean that is fitted in place of the bias, as each step of the weights would move it.
    level, rate = layer.sums(windows).mean(axis=0), LINEAR_RATE if template.group == 1 else LEARNING_RATE
    # A constant channel must stay so: noise would change the code that it rounds to, and so its readers' means.
    varies = plain.weights.any(axis=(0, 1))
    for step, chosen in enumerate(batches[:steps]):
        windows = samples.windows(chosen)
        sums = layer.sums(windows)
        sums += level - sums.mean(axis=0)
        errors, curvature, size = _errors(sums, target(chosen, windows), template.activation)
        total, left = errors.sum(axis=0), np.float32(1 - step / steps)
        level = level + _LEVEL_RATE * left * total / curvature
        errors -= total / len(errors)
        if template.group != 1:
            sparsify(errors, GRADIENT_NOISE)
        change, _ = natural.direction(layer.gradient(windows, errors), np.zeros_like(level))
        layer = layer.moved(np.multiply(change, rate * left * size * varies, out=change), layer.bias)
        advance(1 / steps)
    sums = np.concatenate([layer.sums(samples.windows(chosen)) for chosen in batches[steps:]])
    targets, change = wanted(np.concatenate(batches[steps:])), level - sums.mean(axis=0)
    for _ in range(_BIAS_STEPS):
        errors, curvature, _ = _errors(sums + change, targets, template.activation)
        change += errors.sum(axis=0) / curvature
    return replace(layer, bias=layer.bias + change)
