"""A BM layer while its weights are still floats."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ref_model.backbone import Wired
from ref_model.graph import ConvParameters, Floats, Network
from ref_model.layers import BMLayer

from ..kernels import neuron
from .rounding import round_layer, with_bias, with_shifts
from .windows import WindowSampler, damped

# In a group, a term that loses cannot stand in for another, so rounding damps the covariance more as G grows. The
# figures are empirical: shares of the diagonal at G = 1 and at the reference G, and the power of G from there on.
_LINEAR_DAMPING = 1e-3
_REFERENCE_GROUP, _REFERENCE_DAMPING, _DAMPING_POWER = 4, 0.1, 1.5
_SHIFT_BATCHES = 4  # of windows, whose sums choose each filter's shift


@dataclass(frozen=True, eq=False)
class FloatLayer:
    """It reads the values of codes, and gives sums in the float network's units."""

    template: BMLayer  # for its shape, group size, stride and activation
    weights: Floats  # (branches, window, filters)
    bias: Floats

    @classmethod
    def plain(cls, template: BMLayer, parameters: ConvParameters, scale: Floats) -> Self:
        """The ordinary convolution, on an input whose channels have this ``scale``."""
        weights = (parameters.weights.transpose(0, 2, 3, 1) * scale).reshape(template.filters, -1)
        return cls(replace(template, group=1), np.ascontiguousarray(weights.T)[None], parameters.bias)

    def parameters(self) -> ConvParameters:
        """Of the ordinary convolution with these weights."""
        kernels = self.weights[0].T.reshape(self.template.weights.shape[1:]).transpose(0, 3, 1, 2)
        return ConvParameters(np.ascontiguousarray(kernels), self.bias)

    def sums(self, windows: Floats) -> Floats:
        return neuron.sums(windows, self.weights, self.template.group_length) + self.bias

    def gradient(self, windows: Floats, errors: Floats) -> Floats:
        if self.template.group == 1:
            return (windows.T @ errors)[None]
        return neuron.gradient(windows, self.weights, self.template.group_length, errors)

    def map_sums(self, maps: Floats, of_codes: bool) -> Floats:
        """Maps that hold the values of codes take a quicker kernel, which rounds each term as the engine does."""
        template = self.template
        if of_codes:
            return neuron.map_sums(maps, self.weights, template.group_length, template.size, template.stride, self.bias)
        return neuron.convolve(maps, self.weights, template.size, template.stride, self.bias)

    def map_gradients(
        self, maps: Floats, errors: Floats, in_maps: bool = True, in_weights: bool = True
    ) -> tuple[Floats, Floats]:
        """In the maps and in the weights."""
        group, size, stride = self.template.group_length, self.template.size, self.template.stride
        return neuron.gradients(maps, self.weights, group, size, stride, errors, in_maps, in_weights)

    def moved(self, change: Floats, bias: Floats) -> Self:
        """With ``change`` added to the weights, as far as a classic neuron's branches keep their signs."""
        weights = self.weights + change
        if len(weights) == 2:
            weights = np.stack([weights[0].clip(min=0), weights[1].clip(max=0)])
        return replace(self, weights=weights, bias=bias)

    def rescaled(self, ratio: Floats) -> Self:
        """For an input whose channels' scales have grown by ``ratio``."""
        return replace(self, weights=self.weights * np.tile(ratio, self.template.size**2)[:, None])

    def rounded(
        self, samples: WindowSampler, covariance: Floats, rng: np.random.Generator, whole_steps: bool = False
    ) -> tuple[BMLayer, Floats]:
        """The fixed-point layer, and what a ``value`` of 1 stands for in each of its channels.

        With ``whole_steps`` that is a power of 2**(1/4), as a residual add needs.
        """
        template = self.template
        damping = _LINEAR_DAMPING
        if template.group != 1:
            damping = _REFERENCE_DAMPING * (template.group_length / _REFERENCE_GROUP) ** _DAMPING_POWER
        layer, unit = round_layer(
            self.weights.transpose(0, 2, 1).reshape(template.weights.shape),
            self.bias,
            template.group,
            stride=template.stride,
            activation=template.activation,
            covariance=damped(covariance, damping),
            whole_steps=whole_steps,
        )
        batches = samples.batches(_SHIFT_BATCHES, rng)
        sums = [samples.exact_sums(chosen, layer) for chosen in batches]
        # Rounding moves each filter's mean a little. The bias takes it back.
        layer = with_bias(layer, (self.sums(samples.windows(batches[0])) / unit - sums[0]).mean(axis=0))
        return with_shifts(layer, unit, np.concatenate(sums))


def plain_layers(network: Network, nodes: Mapping[int, Wired]) -> dict[int, FloatLayer]:
    """The ordinary convolutions among ``nodes``, in the float network's own units."""
    return {
        node: FloatLayer.plain(wired.layer, network.parameters[node], np.ones(wired.channels, np.float32))
        for node, wired in nodes.items()
        if isinstance(wired.layer, BMLayer)
    }
