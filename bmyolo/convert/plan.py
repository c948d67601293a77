"""How much of everything a conversion uses, so that its time and memory stay bounded for any network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hw.compiler import compile_program
from hw.config import EngineConfig
from ref_model.backbone import Backbone
from ref_model.graph import Graph
from ref_model.layers import CLASSIC, BMLayer
from ref_model.support.errors import UserError

from .cut import CUTS, Cut, find_cut
from .windows import BATCH_WINDOWS

DEFAULT_GROUP = 4
MAX_EFFORT = 100
MAX_FRAMES = 1280
MAP_BYTES = 1.7e9  # of the frames and one layer's inputs and outputs
TUNED_WEIGHTS = 400_000  # a larger layer learns too slowly from crops, and is only fitted alone

# Times are rough seconds on one core. They share out the steps and pace the progress bar.
_FIT_SECONDS, _FIT_STEPS = 12, (50, 120)
_TUNING_SECONDS, _MOST_TUNING_STEPS = 160, 5000
_FIT_TERMS_A_SECOND, _TUNING_TERMS_A_SECOND, _MATRIX_PRODUCTS_A_SECOND = 11e9, 13e9, 50e9
_GATHER_SECONDS = 1e-9  # to copy one term of a window
_FILTERS_A_VECTOR = 64  # fewer take as long
_SET_UP_STEPS = 4  # a layer's covariance and rounding take about as long as these


@dataclass(frozen=True)
class Work:
    steps: int
    seconds: float


@dataclass(frozen=True)
class Plan:
    template: Backbone  # the result's shape, with weights of no meaning
    frames: int
    fits: dict[int, Work]  # for each convolution


def check_effort(effort: float) -> None:
    if not 0 < effort <= MAX_EFFORT:
        raise UserError(f"the effort must be above 0 and at most {MAX_EFFORT}, not {effort:g}")


def layer_groups(group: int | Sequence[int], layers: int) -> tuple[int, ...]:
    """One number is for every layer but the first, which is too sensitive for any G but 1."""
    groups = (1, *[group] * (layers - 1)) if isinstance(group, int) else tuple(group)
    if len(groups) != layers:
        raise UserError(f"{len(groups)} group sizes for a backbone of {layers} convolutions; give one, or {layers}")
    if min(groups) < CLASSIC:
        raise UserError(f"a group size must be at least 1, or all, not {min(groups)}")
    return groups


def _fit(layer: BMLayer, effort: float) -> Work:
    terms = len(layer.weights) * layer.window * max(layer.filters, _FILTERS_A_VECTOR)
    seconds = BATCH_WINDOWS * (terms / _FIT_TERMS_A_SECOND + layer.window * _GATHER_SECONDS)
    seconds += layer.window * layer.weights.size / _MATRIX_PRODUCTS_A_SECOND
    steps = 0 if layer.group == 1 else math.ceil(effort * np.clip(_FIT_SECONDS / seconds, *_FIT_STEPS))
    return Work(steps, (steps + _SET_UP_STEPS) * seconds)


def make_plan(graph: Graph, cut: Cut, groups: Sequence[int], effort: float) -> Plan:
    check_effort(effort)
    template = cut.template(groups)
    frame_bytes = sum(map(math.prod, template.shapes(graph.height, graph.width).values()))
    frames = max(int(min(MAX_FRAMES * min(effort, 1), MAP_BYTES / frame_bytes)), 2)
    return Plan(template, frames, {node: _fit(layer, effort) for node, layer in template.numbered()})


def check_engine(graph: Graph, groups: int | Sequence[int], engine: EngineConfig, cut: str = CUTS[0]) -> None:
    """Refuse, before any work, a network whose converted backbone ``engine`` could not run."""
    found = find_cut(graph, cut)
    compile_program(found.template(layer_groups(groups, len(found.convolutions))), engine, graph.height, graph.width)
