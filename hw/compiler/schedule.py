"""Order one frame's instructions, so that loads overlap the work before them.

A *job* is one strip through one block of filters. Every dependency is a count: a load waits for the words
written by the job that made its input and by the last job to read its buffer rows; a run waits for its loads.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from boards.ddr3 import WORD_BYTES
from ref_model.backbone import COLOURS
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS, EngineConfig
from ..instructions import PAIRED_POOL, End, Instruction, Load, Run, Store, Weights
from ..program import MapRegion
from .steps import LayerSteps, PooledLayer
from .strips import Strip, StripLayout, overflows_ring, tile_count

_NO_JOB = -1


@dataclass(frozen=True)
class LayerPlan:
    node: int
    layer: PooledLayer
    height: int  # of the input
    width: int
    steps: LayerSteps
    layout: StripLayout
    weights_address: int


class Schedule:
    """Add the layers in order, then take the ``instructions``. ``frame`` is the input's address."""

    def __init__(self, config: EngineConfig, frame: int, maps: dict[int, MapRegion]) -> None:
        self._config, self._frame, self._maps = config, frame, maps
        self._jobs: list[list[Instruction]] = []
        self._written = {_NO_JOB: 0}  # words written by the end of each job
        self._loads: dict[int, list[Instruction]] = defaultdict(list)  # by the job that they follow
        self._load_count = 0
        self._free_row = 0
        self._last_reader = np.full(config.map_rows, _NO_JOB)
        self._last_writer = {node: np.full((region.planes, region.shape[0]), _NO_JOB) for node, region in maps.items()}

    @property
    def written(self) -> int:
        return self._written[len(self._jobs) - 1]

    def add_layer(self, plan: LayerPlan) -> None:
        pitch, planes = plan.layout.pitch, plan.layout.planes
        for strip in plan.layout.strips:
            buffer_rows = (self._free_row + np.arange(planes * pitch).reshape(planes, pitch)) % self._config.map_rows
            for plane in range(planes):
                self._add_load(plan, strip, plane, buffer_rows[plane])
            for block in range(plan.steps.blocks):
                self._add_job(plan, strip, block)
            self._last_reader[buffer_rows] = len(self._jobs) - 1
            self._free_row = (self._free_row + planes * pitch) % self._config.map_rows

    def instructions(self) -> list[Instruction]:
        ordered = list(self._loads[_NO_JOB])
        for number, job in enumerate(self._jobs):
            ordered += job + self._loads[number]
        return [*ordered, End(self.written)]

    def _add_load(self, plan: LayerPlan, strip: Strip, plane: int, buffer_rows: np.ndarray) -> None:
        pad, width = plan.layer.size // 2, plan.width
        top, bottom = max(strip.top - pad, 0), min(strip.top + strip.rows + pad, plan.height)
        pixels = (bottom - top) * width
        awaited_job = int(self._last_reader[buffer_rows].max())
        if plan.node:
            address, words = self._maps[plan.node - 1].row_address(plane, top), pixels
            awaited_job = max(awaited_job, int(self._last_writer[plan.node - 1][plane, top:bottom].max()))
        else:
            row_words = width * plan.layer.channels // WORD_BYTES
            address, words = self._frame + top * row_words, (bottom - top) * row_words
        frame_pixels = 0 if plan.node else plan.layer.channels // COLOURS
        lead = (top - strip.top + pad) * width + pad
        trail = (strip.top + strip.rows + pad - bottom) * width + pad
        # One job later than it could be, so that a full queue of waiting loads never holds that job back.
        preceding_job = max(min(awaited_job + 1, len(self._jobs) - 1), next(reversed(self._loads), _NO_JOB))
        after, first_row = self._written[awaited_job], int(buffer_rows[0])
        load = Load(after, address, words, pixels, first_row, width, lead, trail, frame_pixels)
        self._loads[preceding_job].append(load)
        self._load_count += 1

    def _record_write(self, node: int, plane: int, top: int, rows: int) -> int:
        """Note that the next job writes these rows, if the map is stored at all, and return their address."""
        if node not in self._maps:
            return 0
        self._last_writer[node][plane, top : top + rows] = len(self._jobs)
        return self._maps[node].row_address(plane, top)

    def _add_job(self, plan: LayerPlan, strip: Strip, block: int) -> None:
        config, layer, steps = self._config, plan.layer, plan.steps
        plane, lane = divmod(block, WORD_CHANNELS // config.filters)
        top, rows, columns = (
            strip.top // layer.stride,
            ceil_div(strip.rows, layer.stride),
            ceil_div(plan.width, layer.stride),
        )

        def padded(real: int, kept: int, at_edge: bool) -> int:
            """The rows or columns that the store walks: a pool at the map's edge may need one beyond it."""
            needs_padding = at_edge and (layer.pool == 1 or (layer.pool == 2 and kept % 2 == 1))
            return kept * layer.stride + 1 if needs_padding else real

        plain_address = self._record_write(plan.node, plane, top, rows)
        pooled_address = 0
        if layer.pool:
            pooled_rows = ceil_div(rows, 2) if layer.pool == 2 else rows - (not strip.last)
            pooled_address = self._record_write(plan.node + 1, plane, top // layer.pool, pooled_rows)
        count, stream = tile_count(strip, plan.width, config), overflows_ring(steps, config)
        store = Store(
            width=plan.width,
            height=strip.rows,
            columns=padded(plan.width, columns, True),
            rows=padded(strip.rows, rows, strip.last),
            spare=count * config.pixels - strip.rows * plan.width,
            decimate=layer.stride == 2,
            leaky=layer.activation == "leaky",
            pool=PAIRED_POOL if steps.paired else layer.pool,
            plain=plan.node in self._maps,
            lane=lane,
            plain_address=plain_address,
            pooled_address=pooled_address,
        )
        run = Run(self._load_count, self._free_row, count, steps.count, stream)
        weights = Weights(plan.weights_address + block * steps.words, steps.words)
        self._written[len(self._jobs)] = self.written + sum(store.words())
        self._jobs.append([run, *steps.biases[block], store, *[weights] * (count if stream else 1)])
