"""Tuning a block of layers together, on crops of its input maps, towards the detections.

Fitted alone, a layer cannot know which of its errors the layers after it average away, and which they add up. A block
that reaches the scales has the detection loss itself. The maps that it hands on have that loss's curvature.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ref_model.backbone import IMAGE, Wired
from ref_model.fast.threads import in_threads
from ref_model.fixed import windows
from ref_model.graph import Floats, Network
from ref_model.host.floating import FloatRunner

from ..kernels.winners import sparsify
from .cut import Wiring
from .float_layer import FloatLayer
from .graph_pass import GraphPass, scatter
from .guard.detection_loss import SALIENCY_STRIDE, detection_losses, on_grid
from .layer_fit import NaturalGradient
from .map_cache import CodeMaps, FloatMaps, from_bfloat16
from .windows import code_values

# The first steps move a filter's sums by this share of their spread. A layer of G = 1 or 2 starts nearer to its goal.
LEARNING_RATE, SMALL_GROUP_RATE = 8e-4, 3e-4
MOMENTUM = 0.8
LENGTH_MEMORY = 0.9  # a step is long or short as its gradient is, against the last ten or so
GRADIENT_NOISE = 1.0  # the share of their power that ``sparsify`` may add to each layer's errors
_LEAST_SPREAD = 0.5  # that a grouped term is taken to have, as a share of its mean
_CALIBRATION_STEPS = 8  # whose crops show the spread and the mean of each filter's sums


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: dict[int, Floats]  # the engine's maps
    wanted: dict[int, Floats]  # the float network's, at the block's exits
    saliency: Floats  # (crops, rows, columns), each crop's with a mean of 1
    height: int  # in the frame's pixels


class Crops:
    """Batches for ``nodes``, from the caches' maps before them. Crops are likelier where ``saliency`` is higher."""

    def __init__(
        self,
        network: Network,
        wiring: Wiring,
        nodes: Mapping[int, Wired],
        exits: Collection[int],
        caches: tuple[CodeMaps, FloatMaps],
        saliency: Floats,
        side: int,
    ) -> None:
        self._codes, self._floats = ({node: cache.maps[node] for node in wiring.inputs(nodes)} for cache in caches)
        self._teacher = FloatRunner(network, list(self._codes), list(exits), threads=1)
        self._first_layer = next(iter(nodes.values())).layer
        self._grid = max(map(wiring.stride, self._codes))
        self._frame = np.array(wiring.shapes[IMAGE][:2])
        self._extent = np.minimum(self._frame, side)
        self._saliency = saliency[: caches[0].count]
        self._chances = np.cumsum(self._saliency, dtype=float)

    def _corners(self, count: int, rng: np.random.Generator) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each crop's frame, and its top and left, which lie on the grid of every input."""
        cells = np.searchsorted(self._chances, rng.random(count) * self._chances[-1])
        frames, *cell = np.unravel_index(cells, self._saliency.shape)
        corners = (np.stack(cell, axis=1) + 0.5) * SALIENCY_STRIDE - self._extent * rng.uniform(0.25, 0.75, (count, 2))
        return frames, np.round(corners.clip(0, self._frame - self._extent) / self._grid).astype(np.intp) * self._grid

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        frames, corners = self._corners(count, rng)

        def cropped(maps: NDArray) -> NDArray:
            height, width = self._extent * maps.shape[1:3] // self._frame
            places = zip(frames, corners * maps.shape[1:3] // self._frame, strict=True)
            return np.stack([maps[frame, top : top + height, left : left + width] for frame, (top, left) in places])

        inputs = {node: code_values(cropped(maps), self._first_layer) for node, maps in self._codes.items()}
        floats = {node: from_bfloat16(cropped(maps)) for node, maps in self._floats.items()}
        found = in_threads(
            lambda crop: self._teacher.run({node: each[crop] for node, each in floats.items()}), range(count)
        )
        wanted = {node: np.stack([maps[node] for maps in found]) for node in self._teacher.outputs}
        saliency = cropped(self._saliency)
        return Batch(inputs, wanted, saliency / saliency.mean(axis=(1, 2), keepdims=True), int(self._extent[0]))


def _covariance(maps: Floats, layer: FloatLayer) -> Floats:
    """Of a window of the head."""
    terms = np.concatenate([windows(each, layer.template.size, layer.template.stride) for each in maps])
    terms = terms.reshape(-1, layer.template.window)
    terms -= terms.mean(axis=0)
    return terms.T @ terms / len(terms)


class _LayerOptimiser:
    """Natural-gradient descent on one layer. ``inputs`` and ``sums`` are those of typical crops."""

    def __init__(self, layer: FloatLayer, covariance: Floats, inputs: Floats, sums: Floats) -> None:
        if layer.template.group != 1:
            # A nearly constant term would get long steps, which change who wins its group and so move the sums' mean.
            least = np.tile(np.square(_LEAST_SPREAD * inputs.mean(axis=(0, 1, 2))), layer.template.size**2)
            np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), least))
        self._natural_gradient = NaturalGradient(covariance, layer.template, MOMENTUM, LENGTH_MEMORY)
        rate = SMALL_GROUP_RATE if layer.template.group in (1, 2) else LEARNING_RATE
        self._first_length = rate * sums.std(axis=(0, 1, 2)) * layer.weights.any(axis=(0, 1))  # a constant stays so
        # How far each weight moves its filter's mean, which the bias then has to take back.
        _, self._mean_gradient = layer.map_gradients(inputs, np.full_like(sums, 1 / sums[..., 0].size), in_maps=False)

    def moved(self, layer: FloatLayer, gradient: Floats, bias_gradient: Floats, share: float) -> FloatLayer:
        gradient -= self._mean_gradient * bias_gradient
        change, bias_change = self._natural_gradient.direction(gradient, bias_gradient)
        bias_change -= np.einsum("bwf,bwf->f", change, self._mean_gradient)
        length = np.float32(share) * self._first_length
        return layer.moved(np.multiply(change, length, out=change), layer.bias + bias_change * length)


class Tuner:
    """``layers`` read and give maps in the units of ``scales``. ``covariances`` are the engine's layers'.

    ``curvatures`` has one for each map that later blocks read.
    """

    def __init__(
        self,
        network: Network,
        wiring: Wiring,
        layers: Mapping[int, FloatLayer],
        scales: Mapping[int, Floats],
        covariances: dict[int, Floats],
        curvatures: Mapping[int, Floats],
    ) -> None:
        self._graph, self._wiring, self.layers, self.scales = network.graph, wiring, dict(layers), scales
        self._covariances, self._curvatures = covariances, curvatures
        self._optimisers: dict[int, _LayerOptimiser] = {}

    def _views(self, nodes: Mapping[int, Wired]) -> dict[int, Wired]:
        """The scales that these nodes reach."""
        views = self._wiring.scales.items()
        return {node: view for node, view in views if all(source.node in nodes for source in view.sources)}

    def exits(self, nodes: Mapping[int, Wired]) -> list[int]:
        read = {source.node for view in self._views(nodes).values() for source in view.sources}
        return [node for node in nodes if node in read or node in self._curvatures]

    def _forward(self, nodes: Mapping[int, Wired], batch: Batch, ratios: Mapping[int, Floats]) -> GraphPass:
        inputs = {node: np.multiply(maps, ratios[node], out=maps) for node, maps in batch.inputs.items()}
        return GraphPass(nodes, self.layers, inputs, self.scales, self._wiring.engine)

    def _errors(self, nodes: Mapping[int, Wired], done: GraphPass, batch: Batch) -> dict[int, Floats]:
        """Minus the loss's gradient in the exits' maps."""
        misses = {node: wanted - done.maps[node] * self.scales[node] for node, wanted in batch.wanted.items()}
        errors = {}
        for node in misses.keys() & self._curvatures.keys():
            rows, columns, channels = self._wiring.shapes[node]
            weights = on_grid(batch.saliency, *misses[node].shape[1:3])[..., None] / np.float32(rows * columns)
            errors[node] = (misses[node].reshape(-1, channels) @ self._curvatures[node]).reshape(misses[node].shape)
            errors[node] *= weights
        views = self._views(nodes)
        wanted = {node: view.gather(batch.wanted) for node, view in views.items()}
        missed = {node: view.gather(misses) for node, view in views.items()}
        # About the float network's maps the loss heeds missed boxes, and about the block's own it heeds false ones.
        for maps in (wanted, {node: wanted[node] - missed[node] for node in views}):
            losses = detection_losses(self._graph, maps, batch.height)
            boxes = np.float32(2 * max(sum(loss.boxes for loss in losses.values()) / len(batch.saliency), 1))
            for node, loss in losses.items():
                scatter(loss.gradient(missed[node]) / boxes, views[node], errors, done.maps)
        return {node: np.multiply(each, self.scales[node], out=each) for node, each in errors.items()}

    @threadpool_limits.wrap(1, "blas")  # its idle threads would spin on the cores that the kernels need
    def tune(
        self,
        nodes: Mapping[int, Wired],
        draw: Callable[[int], Batch],
        actual_scales: Mapping[int, Floats],
        steps: range,
        last_steps: Mapping[int, int],
        advance: Callable[[], object],
    ) -> None:
        """Take these ``steps`` on ``nodes``. ``draw`` gives the crops of so many steps.

        A layer's rate falls to zero at its last step. It is rounded then, and the layers after it make up for that.
        """
        ratios = {node: actual_scales[node] / self.scales[node] for node in self._wiring.inputs(nodes)}
        if not self._optimisers:
            done = self._forward(nodes, draw(_CALIBRATION_STEPS), ratios)
            for node in nodes.keys() & last_steps.keys():
                layer, inputs = self.layers[node], done.inputs[node]
                covariance = self._covariances.pop(node) if node in self._covariances else _covariance(inputs, layer)
                self._optimisers[node] = _LayerOptimiser(layer, covariance, inputs, done.sums[node])

        def descend(node: int, inputs: Floats, errors: Floats, for_inputs: bool) -> Floats | None:
            layer, total = self.layers[node], sparsify(errors.reshape(-1, errors.shape[3]), GRADIENT_NOISE)
            input_errors, gradient = layer.map_gradients(inputs, errors, for_inputs, node in self._optimisers)
            if node in self._optimisers:
                self.layers[node] = self._optimisers[node].moved(layer, gradient, total, 1 - step / last_steps[node])
            return input_errors if for_inputs else None

        for step in steps:  # noqa: B007
            batch = draw(1)
            done = self._forward(nodes, batch, ratios)
            done.backward(self._errors(nodes, done, batch), descend)
            advance()
