"""Tuning the first layers together, so that their last maps match the float network's on crops of the frames.

FittedLayer alone, a layer cannot know which of its errors the layers after it average away, and which they add up.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ref_model.fast.kernel import encode
from ref_model.fast.threads import in_threads
from ref_model.graph import Floats, Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.layers import BMLayer
from ref_model.shapes import IMAGE

from ..kernels.pooling import pool, unpool
from ..kernels.winners import sparsify
from .converted_layers import run_maps
from .float_layer import FloatLayer
from .layer_fit import NaturalGradient
from .rounding import SLOPE
from .windows import WindowSampler

CROPS, CROP_SIDE = 4, 160  # in a step
_CALIBRATION_CROPS = 16  # on which the spread and the mean of each filter's sums are measured
LEARNING_RATE = 1e-3  # the first steps move a filter's sums by this share of their spread
MOMENTUM = 0.8
GRADIENT_NOISE = 0.25  # the share of their power that ``sparsify`` may add to each layer's errors


@dataclass(frozen=True, eq=False)
class FittedLayer:
    """A layer fitted alone, with its filters in the order that the next layer wants."""

    node: int
    layer: FloatLayer
    order: NDArray[np.intp]  # the float network's channel for each filter
    scale: Floats  # what a ``value`` of 1 stands for in each
    covariance: Floats  # of its window


class ForwardPass:
    """One layer's forward pass over whole maps, with what its backward pass needs."""

    def __init__(self, layer: FloatLayer, maps: NDArray) -> None:
        self.layer, self._slope = layer, np.float32(SLOPE * layer.template.leaky)
        self.inputs = WindowSampler(maps, layer.template).values()
        self.sums = self._pooled = layer.map_sums(self.inputs)
        if layer.template.pool:
            self._pooled, self._taps = pool(self.sums, layer.template.pool)

    def _gain(self, sums: Floats) -> Floats:
        return np.maximum(sums > 0, self._slope)

    def outputs(self) -> Floats:
        return self._pooled * self._gain(self._pooled)

    def errors_against(self, wanted: Floats) -> Floats:
        """Minus the gradient in the sums of the squared error of the map before the pool, over ``wanted``'s power."""
        gain = self._gain(self.sums)
        return gain * (wanted - gain * self.sums) / (np.square(wanted).sum() + 1e-12)

    def errors_from(self, output_errors: Floats) -> Floats:
        """From errors in ``outputs`` to errors in the sums."""
        pooled = output_errors * self._gain(self._pooled)
        stride = self.layer.template.pool
        return unpool(pooled, stride, self._taps, self.sums.shape) if stride else pooled


class _LayerOptimiser:
    """Natural-gradient descent on one layer. ``forward`` is a pass over typical crops."""

    def __init__(self, fitted: FittedLayer, forward: ForwardPass) -> None:
        self.fitted = fitted
        self._natural_gradient = NaturalGradient(fitted.covariance, MOMENTUM)
        self._spread = forward.sums.std(axis=(0, 1, 2))
        # How far each weight moves its filter's mean, which the bias then has to take back.
        _, self._mean_gradient = fitted.layer.map_gradients(
            forward.inputs, np.full_like(forward.sums, 1 / forward.sums[..., 0].size)
        )

    def step(self, forward: ForwardPass, errors: Floats, rate: float) -> Floats:
        """From errors in the sums, which it sparsifies, to errors in the inputs' values."""
        layer = self.fitted.layer
        total = sparsify(errors.reshape(-1, errors.shape[3]), GRADIENT_NOISE)
        input_errors, gradient = layer.map_gradients(forward.inputs, errors)
        change, bias_change = self._natural_gradient.direction(gradient - self._mean_gradient * total, total)
        bias_change -= np.einsum("bwf,bwf->f", change, self._mean_gradient)
        length = np.float32(rate) * self._spread
        self.fitted = replace(self.fitted, layer=layer.moved(change * length, layer.bias + bias_change * length))
        return input_errors


def _forward(fixed: Sequence[BMLayer], front: Sequence[FittedLayer], maps: NDArray) -> list[ForwardPass]:
    for layer in fixed:
        maps = run_maps(layer, maps)
    passes = [ForwardPass(front[0].layer, maps)]
    for before, fitted in pairwise(front):
        passes.append(ForwardPass(fitted.layer, encode(passes[-1].outputs() / before.scale)))
    return passes


def _backward(
    optimisers: Sequence[_LayerOptimiser],
    passes: Sequence[ForwardPass],
    wanted: Mapping[int, Floats],
    rates: Sequence[float],
) -> None:
    input_errors = None
    for optimiser, forward, rate in reversed(list(zip(optimisers, passes, rates, strict=True))):
        fitted = optimiser.fitted
        errors = (
            np.zeros_like(forward.sums) if input_errors is None else forward.errors_from(input_errors / fitted.scale)
        )
        if fitted.node in wanted:
            errors += forward.errors_against(wanted[fitted.node][..., fitted.order])
        input_errors = optimiser.step(forward, errors, rate)


class Tuner:
    """Makes the maps of the convolutions at ``nodes`` match ``network``'s."""

    def __init__(
        self, network: Network, nodes: Sequence[int], frames: NDArray[np.uint8], rng: np.random.Generator, mirror: bool
    ) -> None:
        self._teacher, self._frames, self._rng = FloatRunner(network, outputs=nodes, threads=1), frames, rng
        self._mirror = mirror

    def _crops(self, count: int) -> NDArray[np.uint8]:
        frames, rows, columns, _ = self._frames.shape
        height, width = min(rows, CROP_SIDE), min(columns, CROP_SIDE)
        corners = self._rng.integers(0, (frames, rows - height + 1, columns - width + 1), (count, 3))
        crops = [self._frames[frame, top : top + height, left : left + width] for frame, top, left in corners]
        return np.stack([crop[:, ::-1] if self._mirror and number % 2 else crop for number, crop in enumerate(crops)])

    @threadpool_limits.wrap(1, "blas")  # its idle threads would spin on the cores that the kernels need
    def tune_round(
        self,
        fixed: Sequence[BMLayer],
        front: Sequence[FittedLayer],
        rounds: Sequence[int],
        advance: Callable[[float], object],
    ) -> list[FittedLayer]:
        """One of the ``rounds``, which are steps, one round for each layer: tune ``front``, after the ``fixed`` layers.

        Each layer's rate falls to zero at the end of the round in which it is the first. It is rounded then, and the
        layers after it make up for that.
        """
        passes = _forward(fixed, front, self._crops(_CALIBRATION_CROPS))
        optimisers = [_LayerOptimiser(fitted, forward) for fitted, forward in zip(front, passes, strict=True)]
        steps, last_steps = rounds[len(fixed)], np.cumsum(rounds)[len(fixed) :]
        for step in range(last_steps[0] - steps, last_steps[0]):
            crops = self._crops(CROPS)
            maps = in_threads(lambda crop: self._teacher.run({IMAGE: unit_range(crop)}), crops)
            wanted = {node: np.stack([each[node] for each in maps]) for node in maps[0]}
            passes = _forward(fixed, [optimiser.fitted for optimiser in optimisers], crops)
            _backward(optimisers, passes, wanted, (LEARNING_RATE * (1 - step / last_steps)).tolist())
            advance(1 / steps)
        return [optimiser.fitted for optimiser in optimisers]
