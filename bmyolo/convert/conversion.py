"""A whole conversion, from photos to a model and a report of what it lost."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE, Backbone
from ref_model.fast.threads import in_threads
from ref_model.frame_coding import FINE, FRAME_CODINGS
from ref_model.graph import Floats, Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.model import MapScale, Model
from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from ..defaults import BOARD
from .calibration import read_frames, split_frames, with_held_out
from .centring import FRAMES, centred
from .cut import CUTS, Cut, host_share, wire
from .gates import with_gates
from .graph_fit import Begin, GraphFit, check_size
from .guard.agreement import Report, compare
from .guard.detection_loss import saliency
from .guard.group_choice import ALLOWED_LOSS, Groups, Speed, describe_groups, for_accuracy, for_rate
from .guard.sensitivity import measure_sensitivity
from .ordering.graph import GraphOrdering, reordered
from .plan import check_effort, frame_count, layer_groups, make_plan, resolved, survey

log = logging.getLogger(__name__)

_SALIENCY_POWER, _SALIENCY_FLOOR = 0.7, 0.2  # under 1 and above 0, so that no part of a photo is left out of the fit
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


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
        self._wiring, runner = wire(network.graph, cut), FloatRunner(network, threads=1, whole_maps=True)
        looking, probing = survey(self._wiring, len(frames), effort)
        with _paced("finding what the detections depend on", looking.seconds + probing.seconds) as begin:
            advance = begin("", looking.seconds)

            def look(frame: NDArray[np.uint8]) -> Floats:
                advance(1 / len(frames))
                return saliency(network.graph, runner.run({IMAGE: unit_range(frame)}))

            self._saliency = np.stack(in_threads(look, frames))
            weights = _tempered(self._saliency)
            chances = weights.sum(axis=(1, 2), dtype=float)
            probed = frames[self._rng.choice(len(frames), probing.steps, replace=False, p=chances / chances.sum())]
            self.network = network = centred(network, self._wiring, frames[:FRAMES], weights[:FRAMES], self._rng)
            self.sensitivity = measure_sensitivity(network, self._wiring, probed, self._rng, begin("", probing.seconds))
        self.ordering = GraphOrdering(network, self._wiring, self.sensitivity, effort, seed)

    def group_losses(self, groups: Groups) -> NDArray[np.float64]:
        """The detection loss that each convolution's groups should add."""
        return np.array([*self.ordering.losses(dict(zip(self.cut.convolutions, groups, strict=True))).values()])

    def run(self, groups: Sequence[int], frame_coding: str) -> tuple[Model, dict[int, MapScale]]:
        """The model, and how each convolution's map reads as the float network's."""
        cut, original = self.cut, self.network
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


def _attempts(conversion: Conversion, speed: Speed, fps: float | None, frame_coding: str) -> Iterator[Groups]:
    """The group sizes to try, each to be used only if those before it lose too much."""
    losses = {group: conversion.group_losses(speed.everywhere(group)) for group in speed.choices}
    if fps:
        yield for_rate(losses, speed.cycles, speed.fastest, lambda groups: speed.rate(groups, frame_coding) >= fps)
        return
    rounding = conversion.sensitivity.rounding_loss
    first = for_accuracy(losses, speed.cycles, speed.fastest, rounding, ALLOWED_LOSS)
    yield first
    if (cautious := for_accuracy(losses, speed.cycles, first, rounding, 0)) != first:
        yield cautious


def _check_request(model: Model, groups: object, fps: float | None, frame_coding: str | None, effort: float) -> None:
    if model.backbone:
        raise UserError("this is a BM model already; convert the float network that it came from")
    if fps is not None and groups is not None:
        raise UserError("a frame rate chooses the group sizes; give one or the other")
    if fps is not None and not 0 < fps < math.inf:
        raise UserError(f"the frame rate must be above 0, not {fps:g}")
    if frame_coding not in (None, *FRAME_CODINGS):
        raise UserError(f"the frame coding must be one of {', '.join(FRAME_CODINGS)}, not {str(frame_coding)[:40]!r}")
    check_effort(effort)


def convert(
    model: Model,
    image_paths: Sequence[Path],
    groups: int | Sequence[int] | None = None,
    *,
    cut: str | Cut = CUTS[0],
    board: str = BOARD,
    fps: float | None = None,
    frame_coding: str | None = None,
    effort: float = 1.0,
    seed: int = 0,
    mirror: bool = True,
    report: Callable[[Report], object] | None = None,
) -> Model:
    """Fit a BM backbone to a float model's front, on unlabelled photos.

    ``groups`` is G for every layer but the first, or a G for each layer; 0 is the classic neuron. Without it, G is 4
    wherever accuracy allows, or with ``fps`` as small as that rate on ``board`` allows; and a ruined model is refused.
    ``effort`` scales the time taken. Without ``mirror``, no photo is flipped. ``report`` is told what was lost.
    """
    _check_request(model, groups, fps, frame_coding, effort)
    network, found = model.network, resolved(model.network.graph, cut)
    given = None if groups is None else layer_groups(groups, len(found.convolutions))
    for node in found.convolutions:
        check_size(node, network.parameters[node])
    speed = None if given else Speed(model, found, board)
    if speed and fps:
        frame_coding = speed.coding_for(fps, [frame_coding] if frame_coding else FRAME_CODINGS)
    frame_coding = frame_coding or FINE
    log.info("%s That leaves it %.1f%% of the multiply-adds.", found, 100 * host_share(network.graph, found))

    rng, count = np.random.default_rng(seed), frame_count(wire(network.graph, found), effort)
    frames, held_out = split_frames(read_frames(image_paths, model, with_held_out(count), mirror, rng))
    rng.shuffle(frames)  # the first layers take only the first frames, which should not all be views of a few photos
    conversion = Conversion(model, found, frames, effort, seed)
    for chosen in _attempts(conversion, speed, fps, frame_coding) if speed else [given or ()]:
        log.info("%s", describe_groups(chosen))
        converted, scales = conversion.run(chosen, frame_coding)
        if not (speed or report):
            return converted
        outcome = compare(model.network, conversion.network, converted, scales, held_out if len(held_out) else frames)
        if not outcome.is_poor:
            break
        log.info("that model lost much: %s", outcome.summary)
    if speed and outcome.is_ruined:
        remedy = "ask for fewer frames a second" if fps and set(chosen) != {1} else "give more photos or more --effort"
        raise UserError(f"the model is ruined: {outcome.summary}; {remedy}, or give --group to get it as it is")
    if report:
        report(replace(outcome, held_out=len(held_out) > 0))
    return converted
