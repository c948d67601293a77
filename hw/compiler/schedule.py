"""Order one frame's instructions, so that loads overlap the work before them.

A *job* is one strip through one block of filters. Every dependency is a count: a load waits for the words
written by the job that made its input and by the last job to read its buffer rows; a run waits for its loads.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boards.ddr3 import WORD_BYTES
from ref_model.activations import attenuations
from ref_model.backbone import COLOURS
from ref_model.codes import SILENCE, TABLE_ENTRIES

from ..config import WORD_CHANNELS, EngineConfig
from ..instructions import MOST_BEATS, End, Instruction, Load, Pooling, Run, Store, Table, Weights
from ..program import WORDS_A_CYCLE, MapRegion
from .passes import Pass, Plane
from .steps import Steps
from .strips import Strip, StripLayout, array_cycles, tile_count
from .window import InputPlane, Window, input_planes

_NO_JOB = -1


@dataclass(frozen=True)
class Plan:
    work: Pass
    window: Window
    steps: Steps
    layout: StripLayout
    weights_address: int


def _runs(rows: list[int], longest: int) -> Iterator[tuple[int, int]]:
    """The first of each run of consecutive rows, and their count."""
    first, count = rows[0], 0
    for row in rows:
        if row != first + count or count == longest:
            yield first, count
            first, count = row, 0
        count += 1
    yield first, count


class Schedule:
    """Add the passes in order, then take the ``instructions``. ``frame`` is the input's address."""

    def __init__(self, config: EngineConfig, frame: int, maps: dict[int, MapRegion]) -> None:
        self._config, self._frame, self._maps = config, frame, maps
        self._jobs: list[list[Instruction]] = []
        self._written = {_NO_JOB: 0}  # words written by the end of each job
        self._loads: dict[int, list[Instruction]] = defaultdict(list)  # by the job that they follow
        self.load_count = 0
        self._free_row = 0
        self._spare_cycles: list[float] = []  # of each job, roughly: those that the memory still has for loads
        self._loading_job = _NO_JOB  # during which the latest load should run
        self._last_reader = np.full(config.map_rows, _NO_JOB)
        self._last_writer = {name: np.full((region.planes, region.shape[0]), _NO_JOB) for name, region in maps.items()}
        self._table = np.full(2 * TABLE_ENTRIES, -1)  # a run starts with any table

    @property
    def written(self) -> int:
        return self._written[len(self._jobs) - 1]

    def add(self, plan: Plan) -> None:
        planes, map_rows = input_planes(plan.work.view), self._config.map_rows
        for strip in plan.layout.strips:
            row = self._free_row
            for plane in planes:
                for phase, pitch in enumerate(plan.layout.pitches):
                    count = pitch * plan.window.column_phases
                    self._add_loads(plan, strip, plane, phase, np.arange(row, row + count) % map_rows)
                    row += count
            for block in range(plan.steps.blocks):
                self._add_job(plan, strip, block)
            self._last_reader[np.arange(self._free_row, row) % map_rows] = len(self._jobs) - 1
            self._free_row = row % map_rows

    def instructions(self) -> list[Instruction]:
        """A job's weights go before the loads that it waits for, so that they are fetched meanwhile."""
        ordered: list[Instruction] = []
        for number, (weights, *job) in enumerate(self._jobs):
            ordered += [weights, *self._loads.get(number - 1, ()), *job]
        return [*ordered, End(self.written)]

    def _add_loads(self, plan: Plan, strip: Strip, plane: InputPlane, phase: int, buffer_rows: np.ndarray) -> None:
        """Those of one row phase of one plane."""
        work, window = plan.work, plan.window
        reach, stride, split = window.row_phases[phase], window.row_stride, window.column_phases
        wanted = [row * stride + phase for row in range(strip.top - reach.before, strip.top + strip.rows + reach.after)]
        rows = [row >> plane.upsampled for row in wanted if 0 <= row < work.height]
        lead = ((wanted[0] < 0) * window.width + window.sideways.before) * split
        trail = ((wanted[-1] >= work.height) * window.width + window.sideways.after) * split

        awaited = int(self._last_reader[buffer_rows].max())
        if window.frame:
            start, row_words, width = self._frame, work.width * COLOURS // WORD_BYTES, window.width
            halves = window.column_stride == 1
        else:
            region = self._maps[plane.map]
            start, row_words, width = region.row_address(plane.number, 0), region.row_words, work.width
            halves = region.halves
            awaited = max(awaited, int(self._last_writer[plane.map][plane.number, rows[0] : rows[-1] + 1].max()))
        filler = width % split  # an odd row is a pixel short of its odd phase
        runs = list(_runs(rows, 1 if filler else min(Load.largest("height"), Load.largest("words") // row_words)))
        for number, (first, count) in enumerate(runs):
            load = Load(
                after=self._written[awaited],
                address=start + first * row_words,
                words=count * row_words,
                height=count,
                width=width,
                lead=lead * (number == 0),
                trail=filler + trail * (number == len(runs) - 1),
                row=int(buffer_rows[0]),
                resume=number > 0,
                frame=window.frame,
                twice=halves or plane.upsampled,
                halves=halves,
                split=split > 1,
                pitch=plan.layout.pitches[phase] * (split > 1),
            )
            self._place(load, awaited)

    def _place(self, load: Load, awaited: int) -> None:
        """Put a load after the first job that has time for it, so that waiting loads never fill their queue.

        A full queue would hold back the instructions of the jobs after it.
        """
        last = len(self._jobs) - 1
        job = max(self._loading_job, awaited + 1)
        while job < last and self._spare_cycles[job] <= 0:
            job += 1
        self._loading_job = job = min(job, last)
        if self._jobs:
            self._spare_cycles[job] -= max(load.places, load.words / WORDS_A_CYCLE)
        self._loads[job].append(load)
        self.load_count += 1

    def _record_write(self, plane: Plane | None, top: int, rows: int) -> int:
        """Note that the next job writes these rows, if it writes the plane at all, and return their address."""
        if plane is None:
            return 0
        self._last_writer[plane.map][plane.number, top : top + rows] = len(self._jobs)
        return self._maps[plane.map].row_address(plane.number, top)

    def _store(self, plan: Plan, strip: Strip, block: int) -> Store:
        work, window, config = plan.work, plan.window, self._config
        number, lane = divmod(block, WORD_CHANNELS // config.filters)
        plain, pooled = work.plain and Plane(work.plain.map, work.plain.number + number), work.pooled.get(number)
        stride, backward = work.pool if work.pool and pooled else (0, False)

        def overhangs(side: int) -> bool:
            return (stride == 1 and not backward) or (stride == 2 and side % 2 == 1)

        top, right = backward and strip.pooled_top == 0, overhangs(window.width) and not work.paired
        bottom = overhangs(window.height) and strip is plan.layout.strips[-1]
        rows = top + strip.rows + bottom
        return Store(
            columns=backward + window.width + right,
            rows=rows,
            left=backward,
            right=right,
            top=top,
            bottom=bottom,
            spare=-strip.rows * window.width % config.pixels,
            pool=Pooling.PAIRED if work.paired else Pooling(stride),
            halves=pooled is not None and self._maps[pooled.map].halves,
            plain=plain is not None,
            lane=lane,
            plain_address=self._record_write(plain, strip.top, strip.rows),
            pooled_address=self._record_write(pooled, strip.pooled_top, rows // 2 if stride == 2 else rows - 1),
        )

    def _table_changes(self, activation: str) -> list[Table]:
        before, self._table = self._table, SILENCE - attenuations(activation).ravel()
        return [Table(entry, int(self._table[entry])) for entry in np.flatnonzero(self._table != before).tolist()]

    def _add_job(self, plan: Plan, strip: Strip, block: int) -> None:
        steps, tiles = plan.steps, tile_count(strip.rows, plan.window, self._config)
        quarters = 2 ** (MOST_BEATS // steps.beats) - 1
        run = Run(self.load_count, self._free_row, tiles, steps.count, steps.streamed, quarters)
        weights = Weights(plan.weights_address + block * steps.words, steps.words)
        table, store = self._table_changes(plan.work.layer.activation), self._store(plan, strip, block)
        self._written[len(self._jobs)] = self.written + sum(store.words())
        moved = steps.words + sum(store.words())
        self._spare_cycles.append(array_cycles(tiles, steps.count * steps.beats) - moved / WORDS_A_CYCLE)
        self._jobs.append([weights, run, *table, *steps.biases[block], store, *[weights] * (tiles - 1) * run.stream])
