"""Fitting one BM layer to the ordinary convolution that it replaces, on the same inputs."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg

from ref_model.backbone import COLOURS
from ref_model.graph import Floats
from ref_model.layers import CLASSIC, BMLayer

from .float_layer import FloatLayer
from .windows import BATCH_WINDOWS, WindowSampler, damped

LEARNING_RATE = 0.16  # the first step moves a filter's output by this share of its error
MOMENTUM = 0.5

# Empirical damping of the covariance, as a share of its diagonal. A long window is known less well from the same
# samples, and an image's terms are far more alike than a map's.
_IMAGE_WINDOW, _IMAGE_DAMPING = 3 * 3 * COLOURS, 1e-3
_MAP_DAMPING, _TERMS_A_UNIT_OF_DAMPING = 0.08, 5000

_LEAST_FIRST_GAIN = 0.5
# Many passes over few windows would overfit. Each pass needs this many windows for every weight of a filter.
_WINDOWS_A_WEIGHT = 30
_FEWEST_PASSES = 1.5


class NaturalGradient:
    """Natural-gradient directions, with momentum. One inverse covariance of the window serves every filter.

    Each direction changes its filter's output by about 1, so rates need no tuning for a network and cannot run away.
    """

    def __init__(self, covariance: Floats, momentum: float) -> None:
        window = len(covariance)
        damping = _IMAGE_DAMPING if window <= _IMAGE_WINDOW else _MAP_DAMPING + window / _TERMS_A_UNIT_OF_DAMPING
        self._inverse = scipy.linalg.inv(damped(covariance, damping), overwrite_a=True, assume_a="pos")
        self._momentum = np.float32(momentum)
        self._weights = self._bias = np.zeros(1, np.float32)

    def direction(self, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """From the gradients in the (branches, window, filters) weights of centred inputs, and in the biases."""
        self._weights, self._bias = self._momentum * self._weights + weights, self._momentum * self._bias + bias
        direction = self._inverse @ self._weights
        length = np.sqrt((np.einsum("bwf,bwf->f", direction, self._weights) + self._bias**2).clip(1e-30))
        direction /= length
        return direction, self._bias / length


def _first_guess(plain: FloatLayer, template: BMLayer, windows: Floats) -> FloatLayer:
    """The plain weights, with the gain and bias for each filter that best make up for the terms lost."""
    weights = plain.weights
    if template.group == CLASSIC:
        weights = np.concatenate([weights.clip(min=0), weights.clip(max=0)])
    wanted, sums = plain.sums(windows), FloatLayer(template, weights, np.zeros_like(plain.bias)).sums(windows)
    centred, slack = sums - sums.mean(axis=0), 1e-6 * np.mean(sums**2, axis=0) + 1e-30
    shared = np.mean(centred * (wanted - wanted.mean(axis=0)), axis=0)
    gain = np.maximum((shared + slack) / (np.mean(centred**2, axis=0) + slack), _LEAST_FIRST_GAIN)
    return FloatLayer(template, weights * gain, wanted.mean(axis=0) - gain * sums.mean(axis=0))


def fit_layer(
    plain: FloatLayer,
    template: BMLayer,
    samples: WindowSampler,
    covariance: Floats,
    steps: int,
    rng: np.random.Generator,
    advance: Callable[[float], object],
) -> FloatLayer:
    """The layer of this ``template`` whose sums are nearest to ``plain``'s, in the least squares."""
    if template.group == 1:
        return replace(plain, template=template)
    passes = max(_FEWEST_PASSES, samples.count / (_WINDOWS_A_WEIGHT * template.window))
    steps = min(steps, math.ceil(passes * samples.count / BATCH_WINDOWS))
    first, *batches, last = samples.batches(steps + 2, rng)
    layer, natural = _first_guess(plain, template, samples.windows(first)), NaturalGradient(covariance, MOMENTUM)
    for step, chosen in enumerate(batches):
        windows = samples.windows(chosen)
        errors = plain.sums(windows) - layer.sums(windows)
        errors -= errors.mean(axis=0)  # the bias will take that
        change, _ = natural.direction(layer.gradient(windows, errors), np.zeros_like(layer.bias))
        change *= LEARNING_RATE * (1 - step / steps) * errors.std(axis=0)
        layer = layer.moved(change, layer.bias)
        advance(1 / steps)
    windows = samples.windows(last)
    return replace(layer, bias=layer.bias + (plain.sums(windows) - layer.sums(windows)).mean(axis=0))
