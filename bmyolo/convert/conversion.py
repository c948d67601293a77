"""A whole conversion. Each layer is fitted and rounded on the exact fixed-point maps of the layers before it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import COLOURS, Backbone
from ref_model.codes import PIXEL_SCALE
from ref_model.fast.kernel import run_backbone, run_layer
from ref_model.fast.threads import in_threads, in_threads_with_progress
from ref_model.graph import ConvParameters, Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import map_values
from ref_model.layers import AddLayer, BMLayer
from ref_model.model import MapScale, Model
from ref_model.shapes import IMAGE
from ref_model.support.errors import UserError

from .calibration import read_frames, split_frames
from .cut import CUTS, find_cut
from .float_layer import FloatLayer
from .layer_fit import fit_layer
from .plan import DEFAULT_GROUP, Plan, layer_groups, make_plan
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


def _fit_layers(network: Network, plan: Plan, frames: NDArray, rng: np.random.Generator) -> tuple[dict, dict]:
    maps, scales = {IMAGE: frames}, {IMAGE: np.full(COLOURS, 1 / (255 * PIXEL_SCALE), np.float32)}
    nodes = {}
    for node, wired in plan.template.nodes.items():
        layer, inputs, scale = wired.layer, wired.gather(maps), wired.gather(scales)
        if isinstance(layer, AddLayer):
            raise UserError(f"layer {node} is a residual add, which cannot be converted yet")
        if isinstance(layer, BMLayer):
            samples = WindowSampler(inputs, layer)
            covariance = samples.covariance(rng)
            plain = FloatLayer.plain(layer, network.parameters[node], np.arange(len(scale)), scale)
            _check_size(node, plain)
            fitted = fit_layer(plain, layer, samples, covariance, plan.fits[node].steps, rng, lambda _: None)
            layer, scale = fitted.rounded(samples, covariance, rng)
        nodes[node], scales[node] = replace(wired, layer=layer), scale
        maps[node] = np.stack(in_threads(partial(run_layer, layer=layer), inputs))
    return nodes, {node: MapScale(np.arange(len(scale), dtype=np.int32), scale) for node, scale in scales.items()}


def _errors(network: Network, backbone: Backbone, scales: Sequence[MapScale], frames: NDArray) -> list[float]:
    nodes = [node for node, _ in backbone.numbered()]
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
    cut: str = CUTS[0],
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
    found = find_cut(graph, cut)
    plan = make_plan(graph, found, layer_groups(groups, len(found.convolutions)), effort)
    for node in found.convolutions:
        _check_size(node, network.parameters[node])
    log.info("%s", found)
    rng = np.random.default_rng(seed)
    frames, held_out = split_frames(read_frames(image_paths, model, plan.frames, mirror, rng))
    nodes, scales = _fit_layers(network, plan, frames, rng)
    backbone = Backbone(nodes, found.outputs)
    if report:
        measured = held_out if len(held_out) else frames
        errors = _errors(network, backbone, [scales[node] for node in found.convolutions], measured)
        rows = zip(backbone.numbered(), errors, strict=True)
        report([LayerReport(node, layer, error, len(held_out) > 0) for (node, layer), error in rows])
    head = {node: parameters for node, parameters in network.parameters.items() if node not in nodes}
    scales = {node: scales[node] for node in found.outputs}
    return replace(model, network=Network(graph, head), backbone=backbone, scales=scales)
