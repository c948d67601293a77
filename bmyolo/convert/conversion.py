"""A whole conversion, from photos to a model and a report of what it lost."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE, Backbone
from ref_model.fast.threads import in_threads
from ref_model.frame_coding import FINE
from ref_model.graph import Floats, Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.layers import BMLayer
from ref_model.model import MapScale, Model
from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from .calibration import read_frames, split_frames, with_held_out
from .cut import CUTS, Cut, wire
from .gates import with_gates
from .graph_fit import Begin, GraphFit, check_size
from .guard.agreement import Agreement, compare
from .guard.detection_loss import saliency
from .guard.sensitivity import measure_sensitivity
from .ordering.graph import GraphOrdering, reordered
from .plan import DEFAULT_GROUP, check_effort, frame_count, layer_groups, make_plan, resolved, survey

log = logging.getLogger(__name__)

_SALIENCY_POWER, _SALIENCY_FLOOR = 0.7, 0.2  # under 1 and above 0, so that no part of a photo is left out of the fit
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class LayerReport:
    node: int
    layer: BMLayer
    error: float  # root mean square, of its map, over the float map's spread; at most 1


@dataclass(frozen=True)
class Report:
    layers: list[LayerReport]
    agreement: Agreement | None  # none if the float network finds too little in the photos
    held_out: bool  # whether these are on photos kept out of the fit, as they are unless there was only one


@contextmanager
def _paced(task: str, total_seconds: float) -> Iterator[Begin]:
    with progress(f"{task}, in per cent", 100, bar_format=_BAR, smoothing=0) as bar:

        def begin(name: str, seconds: float) -> Callable[[float], object]:
            bar.set_postfix_str(name, refresh=False)
            return lambda share: bar.update(min(100 * share * seconds / total_seconds, bar.total - bar.n))

        yield begin


def _tempered(found: Floats) -> Floats:
    found = (found / (found.mean() + 1e-30)) ** _SALIENCY_POWER
    return found / (found.mean() + 1e-30) + np.float32(_SALIENCY_FLOOR)


class Conversion:
    """A float model and what is learnt of it from ``frames``, from which BM models of any group sizes can be made."""

    def __init__(self, model: Model, cut: Cut, frames: NDArray[np.uint8], effort: float, seed: int) -> None:
        self.model, self.cut, self.frames, self.effort = model, cut, frames, effort
        network, self._rng = model.network, np.random.default_rng(seed)
        self._wiring, runner = wire(network.graph, cut), FloatRunner(network, threads=1)
        looking, probing = survey(self._wiring, len(frames), effort)
        with _paced("finding what the detections depend on", looking.seconds + probing.seconds) as begin:
            advance = begin("", looking.seconds)

            def look(frame: NDArray[np.uint8]) -> Floats:
                advance(1 / len(frames))
                return saliency(network.graph, runner.run({IMAGE: unit_range(frame)}))

            self._saliency = np.stack(in_threads(look, frames))
            chances = _tempered(self._saliency).sum(axis=(1, 2), dtype=float)
            probed = frames[self._rng.choice(len(frames), probing.steps, replace=False, p=chances / chances.sum())]
            self.sensitivity = measure_sensitivity(network, self._wiring, probed, self._rng, begin("", probing.seconds))
        self.ordering = GraphOrdering(network, self._wiring, self.sensitivity, effort, seed)

    def run(self, groups: Sequence[int], frame_coding: str) -> tuple[Model, dict[int, MapScale]]:
        """The model, and how each convolution's map reads as the float network's."""
        cut, original = self.cut, self.model.network
        wiring = replace(self._wiring, nodes=self._wiring.nodes | cut.template(groups).nodes)
        plan = make_plan(wiring, len(self.frames), self.effort)
        with _paced("converting", plan.seconds) as begin:
            orders = self.ordering.orders(dict(zip(cut.convolutions, groups, strict=True)))

            def curvature(node: int, inside: tuple[int, ...]) -> Floats:
                return self.sensitivity.curvature(node, len(orders[node]), inside)[np.ix_(orders[node], orders[node])]

            network = reordered(original, wiring.nodes, orders)
            fit = GraphFit(
                network, wiring, self.frames, _tempered(self._saliency), frame_coding, plan, self._rng, begin
            )
            for block in plan.blocks:
                fit.run(block, curvature)
        places = {node: np.argsort(order) for node, order in orders.items()}
        scales = {node: MapScale(places[node].astype(np.int32), fit.scales[node][places[node]]) for node in cut.nodes}
        head = {node: parameters for node, parameters in original.parameters.items() if node not in cut.nodes}
        head |= reordered(Network(original.graph, fit.head), wiring.nodes, places).parameters
        converted = replace(
            self.model,
            network=Network(original.graph, head),
            backbone=Backbone(fit.codes.nodes, cut.outputs, frame_coding=frame_coding),
            scales={node: scales[node] for node in cut.outputs},
        )
        return with_gates(converted, self.frames), {node: scales[node] for node in cut.convolutions}


def convert(
    model: Model,
    image_paths: Sequence[Path],
    groups: int | Sequence[int] = DEFAULT_GROUP,
    *,
    cut: str | Cut = CUTS[0],
    frame_coding: str = FINE,
    effort: float = 1.0,
    seed: int = 0,
    mirror: bool = True,
    report: Callable[[Report], object] | None = None,
) -> Model:
    """Fit a BM backbone to a float model's front, on unlabelled photos.

    ``groups`` is G for every layer but the first, or a G for each layer; 0 is the classic neuron. ``effort`` scales
    the time taken. Without ``mirror``, no photo is flipped. ``report`` is given each layer's error.
    """
    if model.backbone:
        raise UserError("this is a BM model already; convert the float network that it came from")
    check_effort(effort)
    network, found = model.network, resolved(model.network.graph, cut)
    chosen = layer_groups(groups, len(found.convolutions))
    for node in found.convolutions:
        check_size(node, network.parameters[node])
    log.info("%s", found)
    rng, count = np.random.default_rng(seed), frame_count(wire(network.graph, found), effort)
    frames, held_out = split_frames(read_frames(image_paths, model, with_held_out(count), mirror, rng))
    rng.shuffle(frames)  # the first layers take only the first frames, which should not all be views of a few photos
    converted, scales = Conversion(model, found, frames, effort, seed).run(chosen, frame_coding)
    if report:
        agreement, errors = compare(model, converted, scales, held_out if len(held_out) else frames)
        assert converted.backbone
        rows = [
            LayerReport(node, layer, errors[node]) for node, layer in converted.backbone.numbered() if node in errors
        ]
        report(Report(rows, agreement, len(held_out) > 0))
    return converted
