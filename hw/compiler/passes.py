"""Lower a backbone's graph to passes: convolutions from memory to memory, each with a 2x2 pool after it if it helps.

Concats, splits and upsamplings cost nothing, as their readers load the planes where they lie. An add is a convolution
with two weights a filter. A pool rides on the pass that makes its input where it can, and otherwise on a copy.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ref_model.backbone import IMAGE, Backbone, Source
from ref_model.codes import EXP_OFFSET, MAX_CODE, Codes
from ref_model.layers import AddLayer, BMLayer, PoolLayer, Shape, UpsampleLayer
from ref_model.support.errors import LimitError
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS, EngineConfig


class Part(NamedTuple):
    """Channels ``start`` to ``stop - 1`` of a map in memory."""

    map: int
    start: int
    stop: int
    upsampled: bool = False


View = tuple[Part, ...]  # joined along the channels


class Plane(NamedTuple):
    map: int
    number: int


class Pool(NamedTuple):
    stride: int
    backward: bool = False  # the window lies above and to the left of its pixel


@dataclass
class Pass:
    """A map has its node's number, or if it lies between the passes of a wide pool, one under ``IMAGE``."""

    layer: BMLayer
    view: View
    height: int  # of the view
    width: int
    plain: Plane | None  # where its first 16 filters go, before any pool
    sparse: bool = False  # no filter has two weights in one part of the view, so groups do not matter
    pool: Pool | None = None
    pooled: dict[int, Plane] = field(default_factory=dict)  # where each 16 filters go after the pool
    paired: bool = False  # each half of the array computes a pixel of its own, and the pool joins them

    @property
    def reads_frame(self) -> bool:
        return self.view[0].map == IMAGE


def _channels(view: View) -> int:
    return sum(part.stop - part.start for part in view)


def _sliced(view: View, start: int, stop: int) -> View:
    parts = []
    for part in view:
        first, end = part.start + max(start, 0), min(part.start + stop, part.stop)
        if first < end:
            parts.append(part._replace(start=first, stop=end))
        start, stop = (bound - (part.stop - part.start) for bound in (start, stop))
    return tuple(parts)


def _planes(channels: int) -> Iterator[tuple[int, int, int]]:
    """Each plane's number, and the start and stop of its channels."""
    for number, start in enumerate(range(0, channels, WORD_CHANNELS)):
        yield number, start, min(start + WORD_CHANNELS, channels)


def _elementwise(weights: Codes, shift: np.ndarray) -> BMLayer:
    """The weighted sum of maps that lie side by side. ``weights`` is (maps, channels)."""
    diagonals = np.hstack([np.diag(each) for each in weights])
    return BMLayer(diagonals[None, :, None, None], np.zeros_like(shift), shift, group=1, activation="linear")


def _copy(channels: int) -> BMLayer:
    """With the largest weight, the log of every code's exponential is that code again."""
    return _elementwise(np.full((1, channels), MAX_CODE, np.int8), np.full(channels, MAX_CODE - EXP_OFFSET, np.int32))


class Lowering:
    """``passes`` has a list for each convolution: its own pass, then those of the nodes up to the next.

    ``stored`` has the shape of each map that reaches memory. In those that are ``halved``, a word holds two pixels.
    """

    def __init__(self, backbone: Backbone, config: EngineConfig, height: int, width: int) -> None:
        self._backbone, self._shapes = backbone, backbone.shapes(height, width)
        self._views: dict[int, View] = {}  # of the upsamplings that are not stored
        self._writers: dict[Plane, tuple[Pass, int]] = {}  # the pass, and which 16 of its filters
        self._wide_pools: dict[View, dict[int, int]] = {}  # by input and size: the node
        self.passes: list[list[Pass]] = []
        for node, wired in backbone.nodes.items():
            view, layer = self._view(wired.sources), wired.layer
            rows, columns, _ = wired.input_shape(self._shapes)
            if any(self._shapes[source.node][:2] != (rows, columns) for source in wired.sources):
                raise LimitError(
                    f"at {width}x{height}, node {node} joins maps of different sizes; "
                    "use an input that each stride divides"
                )
            match layer:
                case BMLayer():
                    self.passes.append([])
                    self._append(Pass(layer, view, rows, columns, Plane(node, 0)))
                case AddLayer():
                    self._add(node, layer, view)
                case PoolLayer():
                    self._pool(node, layer, view, rows, columns)
                case UpsampleLayer():
                    self._upsample(node, view)
        every = [each for passes in self.passes for each in passes]
        self._drop_unread(every)
        self.halved = self._pair_pixels(every, config)
        written = {plane.map for each in every for plane in (each.plain, *each.pooled.values()) if plane}
        self.stored: dict[int, Shape] = {name: self._shapes[name] for name in sorted(written)}

    def _view(self, sources: Iterable[Source]) -> View:
        return tuple(
            part
            for node, start, stop in sources
            for part in _sliced(self._views.get(node, (Part(node, 0, stop),)), start, stop)
        )

    def _append(self, new: Pass) -> None:
        self.passes[-1].append(new)
        if new.plain:
            for number in range(ceil_div(new.layer.filters, WORD_CHANNELS)):
                self._writers[Plane(new.plain.map, new.plain.number + number)] = new, number

    def _add(self, node: int, layer: AddLayer, view: View) -> None:
        rows, columns, channels = self._shapes[node]
        for number, start, stop in _planes(channels):
            both = _sliced(view, start, stop) + _sliced(view, channels + start, channels + stop)
            adding = _elementwise(layer.weights[:, start:stop], layer.shift[start:stop])
            self._append(Pass(adding, both, rows, columns, Plane(node, number), sparse=True))

    def _upsample(self, node: int, view: View) -> None:
        """The loader can double a map only once, so an upsampling that another reads is stored."""
        doubled = tuple(part._replace(upsampled=True) for part in view)
        wiring = self._backbone.nodes.values()
        readers = [wired.layer for wired in wiring if any(source.node == node for source in wired.sources)]
        if node not in self._backbone.outputs and not any(isinstance(layer, UpsampleLayer) for layer in readers):
            self._views[node] = doubled
            return
        rows, columns, channels = self._shapes[node]
        for number, start, stop in _planes(channels):
            part = _sliced(doubled, start, stop)
            self._append(Pass(_copy(stop - start), part, rows, columns, Plane(node, number), sparse=True))

    def _pool(self, node: int, layer: PoolLayer, view: View, rows: int, columns: int) -> None:
        """Each 2x2 pool of stride 1 widens the window by one. A wide pool goes on from a narrower one, if any."""
        if layer.size == 2:
            self._pool_2x2(node, Pool(layer.stride), view, rows, columns)
            return
        earlier, channels = self._wide_pools.setdefault(view, {}), _channels(view)
        done = max((size for size in earlier if size < layer.size), default=1)
        if done in earlier:
            view = (Part(earlier[done], 0, channels),)
        for size in range(done + 1, layer.size + 1):
            name = node if size == layer.size else min(self._shapes) - 1
            self._shapes[name] = self._shapes[node]
            self._pool_2x2(name, Pool(1, backward=size % 2 == 1), view, rows, columns)
            view = (Part(name, 0, channels),)
        earlier[layer.size] = node

    def _pool_2x2(self, name: int, pool: Pool, view: View, rows: int, columns: int) -> None:
        for number, start, stop in _planes(_channels(view)):
            parts = _sliced(view, start, stop)
            carrier, index = self._carrier(parts, pool) or (None, 0)
            if carrier is None:
                self._append(carrier := Pass(_copy(stop - start), parts, rows, columns, None, sparse=True))
            carrier.pool, carrier.pooled[index] = pool, Plane(name, number)

    def _carrier(self, parts: View, pool: Pool) -> tuple[Pass, int] | None:
        """The pass that writes these channels as one plane, and which of its planes that is, if it can pool them."""
        number, offset = divmod(parts[0].start, WORD_CHANNELS)
        found = self._writers.get(Plane(parts[0].map, number))
        if not found or len(parts) > 1 or offset or parts[0].upsampled:
            return None
        writer, index = found
        return found if writer.pool in (None, pool) and index not in writer.pooled else None

    def _drop_unread(self, passes: list[Pass]) -> None:
        """A map need not be written if only its pool reads it. Every job must write something, to be counted."""
        kept = {*self._backbone.outputs, *(part.map for each in passes for part in each.view)}
        kept |= {plane.map for plane, (writer, index) in self._writers.items() if index not in writer.pooled}
        for each in passes:
            if each.plain and each.plain.map not in kept:
                each.plain = None

    def _pair_pixels(self, passes: list[Pass], config: EngineConfig) -> set[int]:
        """Give a slim first layer two pixels at a time. Returns its pooled map if that can hold two to a word."""
        first, layer = passes[0], passes[0].layer
        slim = layer.filters <= config.filters // 2 and (layer.group, layer.size, layer.stride) == (1, 3, 1)
        first.paired = slim and first.pool == Pool(2) and not first.plain
        if not first.paired or config.filters < WORD_CHANNELS:
            return set()
        name = first.pooled[0].map
        upsampled = {part.map for each in passes for part in each.view if part.upsampled}
        return {name} - upsampled - set(self._backbone.outputs) if self._shapes[name][2] <= layer.filters else set()
