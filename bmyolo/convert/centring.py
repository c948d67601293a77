"""Rewriting a float network so that its maps lose less to their codes.

A code's error is a share of its value, so a channel that stays far above zero loses much of its signal. Such a channel
meets only the straight part of its activation. Its filter is moved and scaled to give nearly the same signal about
zero, and its readers undo that. They must all be 1x1 convolutions, as a wider one's padding would change its meaning.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE
from ref_model.graph import ConvParameters, Floats, Network
from ref_model.host.floating import unit_range
from ref_model.layers import BMLayer, UpsampleLayer

from ..kernels.activation import activate
from .cut import Wiring
from .float_layer import plain_layers
from .graph_pass import GraphPass
from .guard.detection_loss import on_grid
from .guard.sensitivity import ROUNDING_VARIANCE
from .ordering.graph import lanes

FRAMES = 24  # that show each channel's range
_PIXELS_A_FRAME = 160
# New sums are ``gain * (sums - their mean) + level``. With a small gain, a smooth activation is straight about zero.
_GAINS, _LEVELS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 64), (0, 0.5, 1, 1.5, 2)
_BENDING_COST = 2  # against the codes' noise, of an error that is alike in neighbouring pixels
_LEAST_SAVING = 0.2


def _free_lanes(wiring: Wiring, found: dict[int, NDArray[np.intp]]) -> NDArray[np.bool_]:
    """Those that only 1x1 convolutions read, before or after upsampling."""
    free = np.ones(max(numbers.max() for numbers in found.values()) + 1, bool)
    for wired in wiring.nodes.values():
        if not (isinstance(wired.layer, UpsampleLayer) or (isinstance(wired.layer, BMLayer) and wired.layer.size == 1)):
            free[wired.gather(found)] = False
    for numbers in [view.gather(found) for view in wiring.scales.values()] or [found[node] for node in wiring.outputs]:
        free[numbers] = False
    return free


def best_forms(sums: Floats, activation: str) -> Floats:
    """For (samples, filters), each filter's (a, b, c, d), where ``c * f(a * sums + b) + d`` stands for ``f(sums)``."""
    wanted, mean = activate(sums, activation)[0], sums.mean(axis=0)
    ones, zeros = np.ones_like(mean), np.zeros_like(mean)
    forms = [(ones, zeros, ones, zeros)]
    costs = [(1 - _LEAST_SAVING) * ROUNDING_VARIANCE * np.square(wanted).mean(axis=0)]
    for gain in _GAINS:
        for level in _LEVELS:
            found = activate(gain * (sums - mean + level), activation)[0]
            centred = found - found.mean(axis=0)
            factor = (centred * wanted).mean(axis=0) / (centred.var(axis=0) + 1e-30)
            noise = ROUNDING_VARIANCE * factor**2 * np.square(found).mean(axis=0)
            usable = (factor * gain > 0.1) & (factor * gain < 10)  # not so for a filter that hardly varies
            costs.append(np.where(usable, _BENDING_COST * (wanted - factor * found).var(axis=0) + noise, np.inf))
            forms.append((gain * ones, gain * (level - mean), factor, (wanted - factor * found).mean(axis=0)))
    return np.array(forms, np.float32)[np.argmin(costs, axis=0), :, np.arange(len(mean))].T


def centred(
    network: Network, wiring: Wiring, frames: NDArray[np.uint8], saliency: Floats, rng: np.random.Generator
) -> Network:
    found = lanes(wiring)
    free, layers = _free_lanes(wiring, found), plain_layers(network, wiring.nodes)
    samples: dict[int, list[Floats]] = {
        node: [] for node in layers if node in wiring.engine and free[found[node]].any()
    }
    for frame, weights in zip(frames, saliency, strict=True):
        done = GraphPass(wiring.nodes, layers, {IMAGE: unit_range(frame[None])}, wiring.unit_scales())
        for node, parts in samples.items():
            chances = on_grid(weights, *wiring.shapes[node][:2]).ravel().astype(float)
            chosen = rng.choice(len(chances), _PIXELS_A_FRAME, p=chances / chances.sum())
            parts.append(done.sums[node].reshape(len(chances), -1)[chosen])
    forms = np.tile(np.array([[1], [0], [1], [0]], np.float32), len(free))
    for node, parts in samples.items():
        lanes_here = free[found[node]]
        best = best_forms(np.concatenate(parts)[:, lanes_here], layers[node].template.activation)
        forms[:, found[node][lanes_here]] = best
    parameters = dict(network.parameters)
    for node in layers:
        (gain, level), (factor, offset) = forms[:2, found[node]], forms[2:, wiring.nodes[node].gather(found)]
        weights, bias = parameters[node].weights, parameters[node].bias
        bias = gain * (bias + weights.sum(axis=(2, 3)) @ offset) + level
        parameters[node] = ConvParameters(weights * np.outer(gain, factor)[..., None, None], bias)
    return replace(network, parameters=parameters)
