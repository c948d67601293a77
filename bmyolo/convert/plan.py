"""How much of everything a conversion uses, so that its time and memory stay bounded for any network."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from hw.compiler import outline_program
from hw.config import EngineConfig
from ref_model.backbone import IMAGE
from ref_model.graph import Graph
from ref_model.layers import CLASSIC, AddLayer, BMLayer
from ref_model.shapes import INPUT_MULTIPLE
from ref_model.support.errors import UserError
from ref_model.support.integers import ceil_div

from .cut import CUTS, Cut, Wiring, find_cut, wire
from .windows import BATCH_WINDOWS

DEFAULT_GROUP = 4
MAX_EFFORT = 100
MAX_FRAMES = 1280
MAP_BYTES = 2.1e9  # of the frames, and of the engine's and the float network's maps of them
TUNED_WEIGHTS = 400_000  # a larger layer learns too slowly from crops, and is only fitted alone
BLOCK_LAYERS = 16  # the most convolutions of the engine that are tuned together

_FEWEST_FRAMES = 400  # however slow the network, if the memory allows
_SURVEY_FRAMES = 16, 96  # the fewest and the most
_FIRST_FIT_BYTES, _FIRST_FIT_WINDOWS, _FIRST_FIT_FRAMES = 4e8, 2**18, 64  # the layers that will be tuned need no more
_CROP_CELLS = 10  # a crop's side, on its block's coarsest grid
_PIXELS_A_STEP, _FEWEST_CROPS = 4 * 160**2, 2
_MAX_STEPS_A_FRAME = 4  # of tuning; more would overfit a few photos

# Times are rough seconds on one core. They share out the steps and pace the progress bar.
_FIT_SECONDS, _FIT_STEPS = 12, (48, 96)
_FIRST_FIT_SHARE = 0.5  # of those steps, for a layer that will be tuned
_FRAMES_SECONDS, _SURVEY_SECONDS = 360, 20
_TUNING_SECONDS, _MOST_TUNING_STEPS = 600, 4000
_FIT_TERMS_A_SECOND, _TUNING_TERMS_A_SECOND, _MATRIX_PRODUCTS_A_SECOND = 15e9, 13e9, 50e9
_GATHER_SECONDS = 1e-9  # to copy one term of a window
_VALUE_SECONDS = 3e-9  # for each value of a map, in one pass
_FILTERS_A_VECTOR = 64  # fewer take as long
_SET_UP_STEPS = 8  # a layer's covariance and rounding take about as long as these


@dataclass(frozen=True)
class Work:
    steps: int
    seconds: float


@dataclass(frozen=True)
class Block:
    """Neighbouring nodes, which are tuned together unless there are no ``last_steps``."""

    nodes: tuple[int, ...]
    last_steps: dict[int, int]  # for each convolution that is tuned
    side: int = 0  # of a crop, in the frame's pixels
    crops: int = 0  # in a step
    seconds: float = 0


@dataclass(frozen=True)
class Plan:
    blocks: tuple[Block, ...]
    fits: dict[int, Work]  # for each of the engine's convolutions
    frames: dict[int, int]  # whose maps are kept when the work reaches each node
    first_fit_frames: dict[int, int]  # likewise, for the fits that come before tuning
    frame_seconds: dict[int, float]  # to take those frames through each of the engine's nodes

    @property
    def seconds(self) -> float:
        tuning = sum(block.seconds for block in self.blocks)
        return sum(fit.seconds for fit in self.fits.values()) + tuning + sum(self.frame_seconds.values())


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


def _values(wiring: Wiring, nodes: Collection[int]) -> int:
    return sum(math.prod(wiring.shapes[node]) for node in nodes)


def _convolutions(wiring: Wiring, nodes: Collection[int]) -> dict[int, BMLayer]:
    return {node: layer for node in nodes if isinstance(layer := wiring.nodes[node].layer, BMLayer)}


def _pass_seconds(wiring: Wiring, nodes: Collection[int], terms_a_second: float = _MATRIX_PRODUCTS_A_SECOND) -> float:
    """For a frame."""
    terms = sum(_values(wiring, [node]) * layer.window for node, layer in _convolutions(wiring, nodes).items())
    return terms / terms_a_second + _values(wiring, nodes) * _VALUE_SECONDS * _MATRIX_PRODUCTS_A_SECOND / terms_a_second


def _is_small(layer: BMLayer) -> bool:
    return layer.window * layer.filters <= TUNED_WEIGHTS


def _partition(wiring: Wiring) -> list[list[int]]:
    """Runs of small convolutions, and each large one alone, with the nodes that follow them. The head comes last."""
    order, count = list(wiring.nodes), len(wiring.engine)
    layers, starts = _convolutions(wiring, order[:count]), []
    for small, members in groupby(layers, lambda node: _is_small(layers[node])):
        run = list(members)
        parts = ceil_div(len(run), BLOCK_LAYERS) if small else len(run)
        starts += [order.index(part[0]) for part in np.array_split(run, parts)]
    if count < len(order) and not _is_small(layers[order[starts[-1]]]):
        starts.append(count)
    return [order[start:stop] for start, stop in pairwise([*starts, len(order)])]


def _is_tuned(wiring: Wiring, nodes: Sequence[int]) -> bool:
    """The head gains nothing from being tuned by itself. It is tuned only to take the loss back to the engine."""
    small = [node for node, layer in _convolutions(wiring, nodes).items() if _is_small(layer)]
    return len(small) > 1 and not wiring.engine.isdisjoint(small)


def _map_bytes(wiring: Wiring, first_fits: bool) -> dict[int, int]:
    """For a frame, while the caches move on from each convolution or add: a byte for a code, and two for a float."""
    order = list(wiring.nodes)
    alone = {node for nodes in _partition(wiring) if first_fits or not _is_tuned(wiring, nodes) for node in nodes}
    stops = [
        position
        for position, node in enumerate(order[: len(wiring.engine)])
        if isinstance(wiring.nodes[node].layer, BMLayer | AddLayer)
    ]
    found = {}
    for here, after in pairwise([*stops, len(wiring.engine)]):
        node, live = order[here], {*wiring.live(here), *wiring.live(after)}
        wired = wiring.nodes[node]
        joined = math.prod(wired.input_shape(wiring.shapes)) * (
            wired.channels != wiring.shapes[wired.sources[0].node][2]
        )
        found[node] = _values(wiring, live) + 2 * _values(wiring, live | {node} & alone) + joined
    return found


def _rising(counts: Mapping[int, float], most: int) -> dict[int, int]:
    """Whole, and lowered so that no frame is taken on only to be dropped."""
    lowered = list(accumulate(reversed(list(counts.values())), min))[::-1]
    return {node: int(np.clip(count, 1, most)) for node, count in zip(counts, lowered, strict=True)}


def frame_count(wiring: Wiring, effort: float) -> int:
    """How many frames to fit on."""
    *_, last_bytes = _map_bytes(wiring, False).values()
    in_time = max(effort * _FRAMES_SECONDS / (3 * _pass_seconds(wiring, wiring.nodes)), min(effort, 1) * _FEWEST_FRAMES)
    in_memory = MAP_BYTES / (max(last_bytes, _values(wiring, [IMAGE])) + _values(wiring, [IMAGE]))
    return max(int(min(MAX_FRAMES * min(effort, 1), in_time, in_memory)), 2)


def survey(wiring: Wiring, frames: int, effort: float) -> tuple[Work, Work]:
    """The frames whose saliency is found, and those that the sensitivities are measured on."""
    seconds = _pass_seconds(wiring, wiring.nodes, _TUNING_TERMS_A_SECOND)
    count = min(math.ceil(min(effort, 1) ** 0.5 * np.clip(_SURVEY_SECONDS / seconds, *_SURVEY_FRAMES)), frames)
    return Work(frames, frames * _pass_seconds(wiring, wiring.nodes)), Work(count, count * seconds)


def _fit(layer: BMLayer, effort: float) -> Work:
    terms = len(layer.weights) * layer.window * max(layer.filters, _FILTERS_A_VECTOR)
    seconds = BATCH_WINDOWS * (terms / _FIT_TERMS_A_SECOND + layer.window * _GATHER_SECONDS)
    seconds += layer.window * layer.weights.size / _MATRIX_PRODUCTS_A_SECOND
    steps = math.ceil(effort * np.clip(_FIT_SECONDS / seconds, *_FIT_STEPS))
    return Work(steps, (steps + _SET_UP_STEPS) * seconds)


def _block(wiring: Wiring, nodes: Sequence[int], steps: float) -> Block:
    """The engine's layers are rounded one by one. The first round is the longest, as all can still make room."""
    if not _is_tuned(wiring, nodes):
        return Block(tuple(nodes), {})
    height, width, _ = wiring.shapes[IMAGE]
    layers = {node: layer for node, layer in _convolutions(wiring, nodes).items() if _is_small(layer)}
    side = ceil_div(_CROP_CELLS * max(map(wiring.stride, layers)), INPUT_MULTIPLE) * INPUT_MULTIPLE
    if any(INPUT_MULTIPLE % wiring.stride(node) for node in (*nodes, *wiring.inputs(nodes))):
        side = max(height, width)
    pixels = min(side, height) * min(side, width)
    crops = max(round(_PIXELS_A_STEP / max(pixels, 160**2)), _FEWEST_CROPS)
    firsts = [node for node in layers if node in wiring.engine] + [node for node in nodes if node not in wiring.engine][
        :1
    ]
    shares = 1 / np.arange(1, len(firsts) + 1)
    rounds = np.ceil(steps * shares / shares.sum()).astype(int)
    ends = dict(zip(firsts, rounds.cumsum().tolist(), strict=True))
    seconds = rounds @ [_pass_seconds(wiring, nodes[nodes.index(node) :], _TUNING_TERMS_A_SECOND) for node in firsts]
    last_steps = {node: ends.get(node, ends[firsts[-1]]) for node in layers}
    return Block(tuple(nodes), last_steps, side, crops, float(seconds) * crops * pixels / (height * width))


def make_plan(wiring: Wiring, frames: int, effort: float) -> Plan:
    """For ``frames`` to fit on."""
    parts = _partition(wiring)
    step_seconds = sum(_block(wiring, nodes, _MOST_TUNING_STEPS).seconds for nodes in parts) / _MOST_TUNING_STEPS
    steps = min(effort * min(_TUNING_SECONDS / (step_seconds + 1e-9), _MOST_TUNING_STEPS), _MAX_STEPS_A_FRAME * frames)
    blocks = tuple(_block(wiring, nodes, steps) for nodes in parts)
    tuned = {node for block in blocks for node in block.last_steps}
    fits = {
        node: _fit(layer, effort * (_FIRST_FIT_SHARE if node in tuned else 1))
        for node, layer in _convolutions(wiring, sorted(wiring.engine)).items()
    }
    room = MAP_BYTES - frames * _values(wiring, [IMAGE])
    kept = _rising({node: room / size for node, size in _map_bytes(wiring, False).items()}, frames)
    first: dict[int, int] = {}
    for block in blocks:
        counts = {
            node: min(
                _FIRST_FIT_BYTES / size, max(_FIRST_FIT_WINDOWS / math.prod(wiring.shapes[node][:2]), _FIRST_FIT_FRAMES)
            )
            for node, size in _map_bytes(wiring, True).items()
            if node in block.nodes
        }
        first |= _rising(counts, frames)
    most = max(kept.values())
    return Plan(blocks, fits, kept, first, {node: 2 * most * _pass_seconds(wiring, [node]) for node in wiring.engine})


def resolved(graph: Graph, cut: str | Cut) -> Cut:
    return cut if isinstance(cut, Cut) else find_cut(graph, cut)


def expected_seconds(graph: Graph, cut: str | Cut = CUTS[0], effort: float = 1) -> float:
    """Roughly what a conversion takes on one core. A few photos take as long as many, as they are cropped."""
    wiring = wire(graph, resolved(graph, cut))
    frames = frame_count(wiring, effort)
    return make_plan(wiring, frames, effort).seconds + sum(work.seconds for work in survey(wiring, frames, effort))


def check_engine(graph: Graph, groups: int | Sequence[int], engine: EngineConfig, cut: str | Cut = CUTS[0]) -> None:
    """Refuse, before any work, a network whose converted backbone ``engine`` could not run."""
    found = resolved(graph, cut)
    outline_program(found.template(layer_groups(groups, len(found.convolutions))), engine, graph.height, graph.width)
