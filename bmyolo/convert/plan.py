"""How much of everything a conversion uses, so that its time and memory stay bounded for any network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from hw.compiler import compile_program
from hw.config import EngineConfig
from ref_model.backbone import Backbone
from ref_model.graph import Graph
from ref_model.layers import CLASSIC, BMLayer
from ref_model.shapes import node_shapes, weight_shapes
from ref_model.support.errors import UserError

from .cut import Cut, find_cut
from .joint_tuning import CROP_SIDE, CROPS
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
    fits: tuple[Work, ...]  # for each layer
    rounds: tuple[Work, ...]  # of tuning: one for each of the first layers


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


def _template(graph: Graph, cut: Cut, groups: Sequence[int]) -> Backbone:
    layers, kernels = [], weight_shapes(graph)
    for stage, group in zip(cut.stages, groups, strict=True):
        filters, channels, size, _ = kernels[stage.node]
        signs = np.array([1, -1] if group == CLASSIC else [1], np.int8)
        weights = np.multiply.outer(signs, np.ones((filters, size, size, channels), np.int8))
        zeros, leaky = np.zeros(filters, np.int32), stage.conv.activation == "leaky"
        layers.append(BMLayer(weights, zeros, zeros, group, stage.conv.stride, leaky, stage.pool))
    return Backbone(tuple(layers), cut.outputs)


def _fit(layer: BMLayer, effort: float) -> Work:
    terms = len(layer.weights) * layer.window * max(layer.filters, _FILTERS_A_VECTOR)
    seconds = BATCH_WINDOWS * (terms / _FIT_TERMS_A_SECOND + layer.window * _GATHER_SECONDS)
    seconds += layer.window * layer.weights.size / _MATRIX_PRODUCTS_A_SECOND
    steps = 0 if layer.group == 1 else math.ceil(effort * np.clip(_FIT_SECONDS / seconds, *_FIT_STEPS))
    return Work(steps, (steps + _SET_UP_STEPS) * seconds)


def _rounds(template: Backbone, graph: Graph, effort: float) -> tuple[Work, ...]:
    """The first round is the longest, as all the layers can still make room for each other."""
    shapes = template.shapes(min(graph.height, CROP_SIDE), min(graph.width, CROP_SIDE))
    front = takewhile(lambda item: item[1].window * item[1].filters <= TUNED_WEIGHTS, template.numbered())
    terms = [CROPS * math.prod(shapes[node][:2]) * layer.weights.size for node, layer in front]
    costs = np.array(terms) / _TUNING_TERMS_A_SECOND
    if not costs.size:
        return ()
    seconds, shares = (costs[::-1].cumsum()[::-1] + costs.sum()) / 2, 1 / np.arange(1, len(costs) + 1)
    scale = effort * min(_TUNING_SECONDS / (seconds @ shares), _MOST_TUNING_STEPS / shares.sum())
    steps = np.ceil(scale * shares)
    return tuple(Work(int(count), float(count * each)) for count, each in zip(steps, seconds, strict=True))


def make_plan(graph: Graph, cut: Cut, groups: Sequence[int], effort: float) -> Plan:
    check_effort(effort)
    template, shapes = _template(graph, cut, groups), node_shapes(graph)
    values = {node: math.prod(shape) for node, shape in shapes.items()}
    frame_bytes = values[-1] + max(
        values[stage.node - 1] * bool(stage.node) + values[stage.last_node] for stage in cut.stages
    )
    frames = max(int(min(MAX_FRAMES * min(effort, 1), MAP_BYTES / frame_bytes)), 2)

    fits = tuple(_fit(layer, effort) for layer in template.layers)
    return Plan(template, frames, fits, _rounds(template, graph, effort))


def check_engine(graph: Graph, groups: int | Sequence[int], engine: EngineConfig) -> None:
    """Refuse, before any work, a network whose converted backbone ``engine`` could not run."""
    cut = find_cut(graph)
    compile_program(_template(graph, cut, layer_groups(groups, len(cut.stages))), engine, graph.height, graph.width)
