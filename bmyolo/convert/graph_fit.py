"""From the first node to the last: each is fitted, tuned with its block, and rounded on the engine's exact maps."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import COLOURS, IMAGE
from ref_model.codes import PIXEL_SCALE
from ref_model.graph import ConvParameters, Floats, Network
from ref_model.layers import AddLayer, BMLayer, Layer
from ref_model.support.errors import UserError

from .cut import Wiring
from .float_layer import FloatLayer
from .joint_tuning import Crops, Tuner
from .layer_fit import fit_layer
from .map_cache import CodeMaps, FloatMaps, from_bfloat16
from .ordering.graph import lanes
from .plan import Block, Plan
from .rounding import round_add
from .windows import WindowSampler

LARGEST_PARAMETER = 1e6  # far above a trained network's, and small enough for float32 to hold the fit's squares
_ADD_PIXELS = 2**15  # whose sums choose a residual add's shifts
_CURVATURE_POWER = 0.25  # under 1, as the layers that read a map will be fitted again, and then heed other directions
_LEAST_CURVATURE = 0.05  # in any direction, as a share of the mean

Begin = Callable[[str, float], Callable[[float], object]]  # from a task's name and seconds, to what counts its shares
Curvature = Callable[[int, tuple[int, ...]], Floats]  # at a node's map, through its readers outside a block


def check_size(node: int, layer: ConvParameters | FloatLayer) -> None:
    if not (np.abs(layer.weights).max() < LARGEST_PARAMETER and np.abs(layer.bias).max() < LARGEST_PARAMETER):
        raise UserError(
            f"layer {node}'s values are past {LARGEST_PARAMETER:.0e}, as if training diverged; use other weights"
        )


def _tempered(curvature: Floats) -> Floats:
    """Nearer to its own diagonal."""
    size = np.sqrt(np.diag(curvature).astype(float) + 1e-6 * np.diag(curvature).mean() + 1e-30)
    strengths, directions = np.linalg.eigh(curvature / np.outer(size, size))
    strengths = (strengths.clip(0) + _LEAST_CURVATURE) ** _CURVATURE_POWER
    return ((directions * strengths / strengths.mean()) @ directions.T * np.outer(size, size)).astype(np.float32)


def _on_whole_steps(wiring: Wiring) -> set[int]:
    """The convolutions that feed a residual add or have a knee. The first layer gains more from a free scale."""
    found = lanes(wiring)
    added = [found[node] for node in wiring.engine if isinstance(wiring.nodes[node].layer, AddLayer)]
    return {
        node
        for node, wired in wiring.nodes.items()
        if isinstance(wired.layer, BMLayer)
        and ((wired.layer.knee is not None and node > 0) or any(np.isin(found[node], each).any() for each in added))
    }


class GraphFit:
    """``network`` has its channels in the engine's order, and ``wiring`` has each layer's G.

    The results are ``codes.nodes``, ``scales``, and the ``head``'s convolutions that were tuned.
    """

    def __init__(
        self,
        network: Network,
        wiring: Wiring,
        frames: NDArray[np.uint8],
        saliency: Floats,
        frame_coding: str,
        plan: Plan,
        rng: np.random.Generator,
        begin: Begin,
    ) -> None:
        self._network, self._wiring, self._saliency, self._plan = network, wiring, saliency, plan
        self._rng, self._begin, self._counts = rng, begin, plan.frames
        self._positions = {node: position for position, node in enumerate(wiring.nodes)}
        self._whole_steps = _on_whole_steps(wiring)
        self.codes, self._floats = CodeMaps(wiring, frames, frame_coding), FloatMaps(wiring, frames, network)
        self.scales = {IMAGE: np.full(COLOURS, 1 / (255 * PIXEL_SCALE), np.float32)}  # for a ``value`` of 1
        self.head: dict[int, ConvParameters] = {}

    def _inputs(self, node: int) -> NDArray:
        self.codes.advance(self._positions[node], self._counts[node])
        return self._wiring.nodes[node].gather(self.codes.maps)

    def _samples(self, node: int) -> WindowSampler:
        inputs, layer = self._inputs(node), self._wiring.nodes[node].layer
        assert isinstance(layer, BMLayer)
        return WindowSampler(inputs, layer, self._saliency[: len(inputs)])

    def _plain(self, node: int) -> FloatLayer:
        wired = self._wiring.nodes[node]
        assert isinstance(wired.layer, BMLayer)
        plain = FloatLayer.plain(wired.layer, self._network.parameters[node], wired.gather(self.scales))
        check_size(node, plain)  # its inputs' scales are now folded in
        return plain

    def _finish(self, node: int, layer: Layer, scale: Floats) -> None:
        self.codes.nodes[node], self.scales[node] = replace(self._wiring.nodes[node], layer=layer), scale
        if self._counts is self._plan.frames:
            self._begin(f"layer {node}", self._plan.frame_seconds[node])(1)

    def _round(self, node: int, layer: FloatLayer, samples: WindowSampler, covariance: Floats) -> None:
        self._finish(node, *layer.rounded(samples, covariance, self._rng, node in self._whole_steps))

    def _fit_alone(self, node: int) -> tuple[FloatLayer, Floats]:
        """Finish a convolution. Returns it as it was before rounding, and its window's covariance."""
        template, work = self._wiring.nodes[node].layer, self._plan.fits[node]
        assert isinstance(template, BMLayer)
        advance, samples = self._begin(f"layer {node}", work.seconds), self._samples(node)
        self._floats.advance(self._positions[node] + 1, self.codes.count)
        targets, covariance = self._floats.maps[node].reshape(-1, template.filters), samples.covariance(self._rng)

        def wanted(chosen: NDArray[np.intp]) -> Floats:
            return from_bfloat16(targets[chosen])

        layer = fit_layer(self._plain(node), template, samples, wanted, covariance, work.steps, self._rng, advance)
        self._round(node, layer, samples, covariance)
        return layer, covariance

    def _pass_on(self, node: int) -> None:
        """Finish a node that has no weights to fit."""
        wired = self._wiring.nodes[node]
        layer, scale = wired.layer, wired.gather(self.scales)
        if isinstance(layer, AddLayer):
            self.codes.advance(self._positions[node], self._counts[node])
            shape = self.codes.count, *self._wiring.shapes[node][:2]
            pixels = tuple(self._rng.integers(0, shape, (_ADD_PIXELS, 3)).T)
            layer, scale = round_add(
                scale, wired.gather({each: maps[pixels] for each, maps in self.codes.maps.items()})
            )
        self._finish(node, layer, scale)

    def _fork(self, count: int) -> Self:
        other = copy(self)
        other.codes, other._floats = self.codes.fork(count), self._floats.fork(count)
        other.scales, other._counts = dict(self.scales), self._plan.first_fit_frames
        return other

    def _tuner(self, block: Block, curvature: Curvature) -> Tuner:
        """With the block's layers as they are fitted alone, on fewer frames."""
        wiring, layers, covariances = self._wiring, {}, {}
        draft = self._fork(self._plan.first_fit_frames.get(block.nodes[0], 0))
        for node in block.nodes:
            wired = wiring.nodes[node]
            if node in self._plan.fits:
                layers[node], covariances[node] = draft._fit_alone(node)
            elif node in wiring.engine:
                draft._pass_on(node)
            elif isinstance(wired.layer, BMLayer | AddLayer):
                draft.scales[node] = np.ones(wired.layer.filters, np.float32)
                layers |= {node: draft._plain(node)} if isinstance(wired.layer, BMLayer) else {}
            else:
                draft.scales[node] = wired.gather(draft.scales)
        exits = set(wiring.live(self._positions[block.nodes[-1]] + 1)).intersection(block.nodes)
        curvatures = {node: _tempered(curvature(node, block.nodes)) for node in exits}
        return Tuner(self._network, wiring, layers, draft.scales, covariances, curvatures)

    def _tune(self, tuner: Tuner, block: Block, node: int, steps: range, advance: Callable[[float], object]) -> None:
        """The block's nodes from this one on."""
        position, count = self._positions[node], self._counts.get(node, max(self._counts.values()))
        self.codes.advance(position, count)
        self._floats.advance(position, count)
        nodes = {each: self._wiring.nodes[each] for each in block.nodes[block.nodes.index(node) :]}
        caches = self.codes, self._floats
        crops = Crops(self._network, self._wiring, nodes, tuner.exits(nodes), caches, self._saliency, block.side)
        share = 1 / max(block.last_steps.values())
        tuner.tune(
            nodes,
            lambda batches: crops.draw(batches * block.crops, self._rng),
            self.scales,
            steps,
            block.last_steps,
            lambda: advance(share),
        )

    def _input_ratio(self, node: int, assumed: Mapping[int, Floats]) -> Floats:
        wired = self._wiring.nodes[node]
        return wired.gather(self.scales) / wired.gather(assumed)

    def _run_tuned(self, block: Block, curvature: Curvature) -> None:
        tuner, done = self._tuner(block, curvature), 0
        engine = [node for node in block.nodes if node in self._wiring.engine]
        for node in engine:
            if node not in block.last_steps:
                self._pass_on(node)
                continue
            self._tune(tuner, block, node, range(done, block.last_steps[node]), self._begin("tuning", block.seconds))
            samples, done = self._samples(node), block.last_steps[node]
            layer = tuner.layers[node].rescaled(self._input_ratio(node, tuner.scales))
            self._round(node, layer, samples, samples.covariance(self._rng))
            del samples
        if head := block.nodes[len(engine) :]:
            steps = range(done, max(block.last_steps.values()))
            self._tune(tuner, block, head[0], steps, self._begin("tuning the head", block.seconds))
            for node in block.last_steps.keys() & head:
                self.head[node] = (
                    tuner.layers[node].rescaled(1 / self._wiring.nodes[node].gather(tuner.scales)).parameters()
                )

    def run(self, block: Block, curvature: Curvature) -> None:
        if block.last_steps:
            return self._run_tuned(block, curvature)
        for node in block.nodes:
            if node in self._plan.fits:
                self._fit_alone(node)
            elif node in self._wiring.engine:
                self._pass_on(node)
