"""A whole conversion. Each layer is fitted and rounded on the exact fixed-point maps of the layers before it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ref_model.backbone import COLOURS, Backbone
from ref_model.codes import value
from ref_model.fast.kernel import run_backbone
from ref_model.fast.threads import in_threads_with_progress
from ref_model.graph import ConvParameters, Floats, Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import map_values
from ref_model.layers import BMLayer
from ref_model.model import MapScale, Model
from ref_model.shapes import IMAGE
from ref_model.support.errors import UserError
from ref_model.support.integers import ceil_div
from ref_model.support.progress import progress

from .calibration import read_frames, split_frames
from .channel_ordering import channel_order
from .converted_layers import ConvertedLayers, reorder_filters, run_maps
from .cut import Cut, find_cut
from .float_layer import FloatLayer
from .joint_tuning import FittedLayer, Tuner
from .layer_fit import fit_layer
from .plan import DEFAULT_GROUP, Plan, Work, layer_groups, make_plan
from .windows import WindowSampler

log = logging.getLogger(__name__)

FIRST_FIT_FRAMES = 384  # the layers that will be tuned are small, and need no more
LARGEST_PARAMETER = 1e6  # far above a trained network's, and small enough for float32 to hold the fit's squares
_ORDERING_FRAMES, _ORDERING_PIXELS = 256, 2**16  # whose activations decide a layer's order of channels
_MAX_STEPS_A_FRAME = 4  # of tuning; more would overfit a few photos
_BAR = "converting: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class LayerReport:
    node: int
    layer: BMLayer
    error: float  # root mean square, of its last map, over the float map's spread; at most 1
    held_out: bool  # whether that is on photos kept out of the fit, as it is unless there was only one


def _check_size(node: int, layer: ConvParameters | FloatLayer) -> None:
    if not (np.abs(layer.weights).max() < LARGEST_PARAMETER and np.abs(layer.bias).max() < LARGEST_PARAMETER):
        raise UserError(
            f"layer {node}'s values are past {LARGEST_PARAMETER:.0e}, as if training diverged; use other weights"
        )


class _Conversion:
    def __init__(
        self, network: Network, cut: Cut, plan: Plan, mirror: bool, rng: np.random.Generator, bar: tqdm
    ) -> None:
        self.network, self.cut, self.plan, self.rng, self.bar = network, cut, plan, rng, bar
        self.mirror = mirror

    def _begin(self, name: str, work: Work) -> Callable[[float], object]:
        """Returns a function that moves the bar on by a share of this ``work``."""
        self.bar.set_postfix_str(name, refresh=False)
        percent = 100 * work.seconds / sum(each.seconds for each in self.plan.fits + self.plan.rounds)
        return lambda share: self.bar.update(min(share * percent, self.bar.total - self.bar.n))

    def _order_for_next(self, number: int, layer: BMLayer, scale: Floats, maps: NDArray) -> NDArray[np.intp]:
        if number + 1 == len(self.cut.stages):
            return np.arange(layer.filters)
        codes = run_maps(layer, maps[:: ceil_div(len(maps), _ORDERING_FRAMES)]).reshape(-1, layer.filters)
        activations = (
            value(codes[self.rng.choice(len(codes), min(len(codes), _ORDERING_PIXELS), replace=False)]) * scale
        )
        weights = self.network.parameters[self.cut.stages[number + 1].node].weights.transpose(0, 2, 3, 1)
        return channel_order(activations, weights, self.plan.template.layers[number + 1].group)

    def _fit_next(self, converted: ConvertedLayers) -> FittedLayer:
        """Add the next layer to ``converted``, fitted alone."""
        number = len(converted.layers)
        node, template, work = self.cut.stages[number].node, self.plan.template.layers[number], self.plan.fits[number]
        advance = self._begin(f"layer {node}", work)
        samples = WindowSampler(converted.maps(), template)
        covariance = samples.covariance(self.rng)
        plain = FloatLayer.plain(template, self.network.parameters[node], converted.order, converted.scale)
        _check_size(node, plain)  # its inputs' scales are now folded in
        fitted = fit_layer(plain, template, samples, covariance, work.steps, self.rng, advance)
        layer, scale = fitted.rounded(samples, covariance, self.rng)
        order = self._order_for_next(number, layer, scale, converted.maps())
        converted.add(reorder_filters(layer, order), order, scale[order])
        return FittedLayer(node, fitted.reordered(order), order, scale[order], covariance)

    def _fit_front(self, frames: NDArray[np.uint8]) -> list[FittedLayer]:
        converted = ConvertedLayers(frames[:: ceil_div(len(frames), FIRST_FIT_FRAMES)].copy())
        return [self._fit_next(converted) for _ in self.plan.rounds]

    def _tune_front(self, front: Sequence[FittedLayer], frames: NDArray[np.uint8]) -> ConvertedLayers:
        stages = self.cut.stages[: len(front)]
        nodes = [
            each.node for each in stages if each is stages[-1] or {each.node, each.last_node} & {*self.cut.outputs}
        ]
        tuner = Tuner(self.network, nodes, frames, self.rng, self.mirror)
        converted, ratio = ConvertedLayers(frames), np.ones(COLOURS, np.float32)
        steps = [min(work.steps, _MAX_STEPS_A_FRAME * len(frames)) for work in self.plan.rounds]
        for work in self.plan.rounds:
            advance = self._begin("tuning", work)
            first, *rest = front
            samples = WindowSampler(converted.maps(), first.layer.template)
            first = replace(first, layer=first.layer.rescaled(ratio), covariance=samples.covariance(self.rng))
            first, *front = tuner.tune_round(converted.layers, [first, *rest], steps, advance)
            layer, scale = first.layer.rounded(samples, first.covariance, self.rng)
            converted.add(layer, first.order, scale)
            ratio = scale / first.scale
        return converted

    def run(self, frames: NDArray[np.uint8]) -> ConvertedLayers:
        converted = self._tune_front(self._fit_front(frames), frames) if self.plan.rounds else ConvertedLayers(frames)
        while len(converted.layers) < len(self.cut.stages):
            self._fit_next(converted)
        return converted


def _errors(network: Network, backbone: Backbone, scales: Sequence[MapScale], frames: NDArray) -> list[float]:
    nodes = [node + bool(layer.pool) for node, layer in backbone.numbered()]
    teacher = FloatRunner(network, outputs=nodes, threads=1)

    def error_and_variance(frame: NDArray[np.uint8]) -> list[tuple]:
        ours, theirs = run_backbone(backbone, frame), teacher.run({IMAGE: unit_range(frame)})
        return [
            (np.mean((map_values(ours[node], scale) - theirs[node]) ** 2), theirs[node].var(axis=(0, 1)).mean())
            for node, scale in zip(nodes, scales, strict=True)
        ]

    totals = np.sum(in_threads_with_progress("measuring the errors", error_and_variance, frames), axis=0)
    return [float(np.sqrt(error / max(variance, error, 1e-30))) for error, variance in totals]


def convert(
    model: Model,
    image_paths: Sequence[Path],
    groups: int | Sequence[int] = DEFAULT_GROUP,
    *,
    effort: float = 1.0,
    seed: int = 0,
    mirror: bool = True,
    report: Callable[[list[LayerReport]], object] | None = None,
) -> Model:
    """Fit a BM backbone to a float model's front, on unlabelled photos.

    ``groups`` is G for every layer but the first, or a G for each layer; 0 is the classic neuron. ``effort`` scales
    the time taken. Without ``mirror``, no photo is flipped. ``report`` is given each layer's error.
    """
    if model.backbone:
        raise UserError("this is a BM model already; convert the float network that it came from")
    network, graph = model.network, model.network.graph
    cut = find_cut(graph)
    plan = make_plan(graph, cut, layer_groups(groups, len(cut.stages)), effort)
    for stage in cut.stages:
        _check_size(stage.node, network.parameters[stage.node])
    log.info("%s", cut)
    rng = np.random.default_rng(seed)
    frames, held_out = split_frames(read_frames(image_paths, model, plan.frames, mirror, rng))
    with progress("converting, in per cent", 100, bar_format=_BAR, smoothing=0) as bar:
        converted = _Conversion(network, cut, plan, mirror, rng, bar).run(frames)
    backbone = Backbone(tuple(converted.layers), cut.outputs)
    if report:
        errors = _errors(network, backbone, converted.scales, held_out if len(held_out) else frames)
        rows = zip(backbone.numbered(), errors, strict=True)
        report([LayerReport(node, layer, error, len(held_out) > 0) for (node, layer), error in rows])
    by_node = {
        node: scale
        for stage, scale in zip(cut.stages, converted.scales, strict=True)
        for node in (stage.node, stage.last_node)
    }
    head = {node: parameters for node, parameters in network.parameters.items() if node >= cut.node_count}
    scales = {node: by_node[node] for node in cut.outputs}
    return replace(model, network=Network(graph, head), backbone=backbone, scales=scales)
