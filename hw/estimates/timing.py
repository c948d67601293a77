"""How many cycles a program takes, worked out from its instructions without simulating the engine.

It follows when each block is next free: the map loader, the weight ring, the array, the store and the memory.
"""

from bisect import bisect_left
from dataclasses import dataclass

from boards.board import Clocks

from ..config import EngineConfig
from ..instructions import SUMS_DEPTH, TILE_GAP, Load, Run, Store
from ..program import Outline

WORDS_A_CYCLE = 0.8  # what LiteDRAM sustains, with row changes and refresh
_READ_CYCLES = 45  # from wanting a word to using it
_WRITE_CYCLES = 80  # from a job's last sum to its last word in memory
_STORE_GAP = 24


@dataclass(frozen=True)
class Estimate:
    layers: tuple[int, ...]  # system cycles

    @property
    def cycles(self) -> int:
        return sum(self.layers)


class _Timeline:
    def __init__(self, config: EngineConfig, clocks: Clocks) -> None:
        self._config, self._array_clock = config, 1 / clocks.ratio
        self._loaded, self._loads_paid = [float(_READ_CYCLES)], 0  # when each load is complete
        self._load_words: list[int] = []
        self._ring = self._array = self._store = self._memory = self._last_start = 0.0
        self._steps_before: list[int] = [0]  # of each job, in the ring
        self._freed_from: list[float] = []  # when each job begins to free its steps
        self.written_at = {0: float(_READ_CYCLES)}

    def load(self, load: Load) -> None:
        start = max(self._loaded[-1], self.written_at[load.after] + _READ_CYCLES)
        self._loaded.append(start + 3 + max(load.places, load.words / WORDS_A_CYCLE))
        self._load_words.append(load.words)

    def _weights_in(self, steps: int) -> float:
        """When the ring has received so many more steps."""
        step_cycles = self._config.step_words / WORDS_A_CYCLE
        self._ring = max(self._ring, 2 * _READ_CYCLES) + steps * step_cycles
        excess = self._steps_before[-1] + steps - self._config.weight_depth
        blocker = min(bisect_left(self._steps_before, excess), len(self._freed_from))
        for job in range(max(blocker - 2, 0), blocker):
            behind = (excess - self._steps_before[job]) * step_cycles
            self._ring = max(self._ring, self._freed_from[job] + _READ_CYCLES + behind)
        self._steps_before.append(self._steps_before[-1] + steps)
        return self._ring

    def job(self, run: Run, store: Store) -> None:
        pixels = self._config.pixels
        tile = max(run.steps * run.beats + TILE_GAP, pixels) * self._array_clock
        steps = run.steps * (run.tiles if run.stream else 1)
        start, weights_in = max(self._array, self._loaded[run.loads]), self._weights_in(steps)
        first_tile = max(start + tile, weights_in - (run.tiles - 1) * tile * run.stream)
        end = first_tile + (run.tiles - 1) * tile

        # Whatever a job moves is moved between the start of the job before and its own end.
        plain, pooled = store.words()
        moved = steps * self._config.step_words + plain + pooled + sum(self._load_words[self._loads_paid : run.loads])
        self._memory = max(self._memory, self._last_start) + moved / WORDS_A_CYCLE
        self._loads_paid, self._last_start, end = run.loads, start, max(end, self._memory)

        walk = max(store.rows * store.columns + pooled * store.plain, (plain + pooled) / WORDS_A_CYCLE)
        self._store = max(max(self._store + _STORE_GAP, first_tile) + walk + store.spare, end + pixels)
        self._array = max(end, self._store - walk * SUMS_DEPTH / store.pixels)
        self._freed_from.append(self._array - tile)
        self.written_at[next(reversed(self.written_at)) + plain + pooled] = self._store + _WRITE_CYCLES + pixels


def estimate(program: Outline, clocks: Clocks) -> Estimate:
    timeline = _Timeline(program.config, clocks)
    for instruction in program.instructions:
        match instruction:
            case Load():
                timeline.load(instruction)
            case Run():
                run = instruction
            case Store():
                timeline.job(run, instruction)
    ends = [round(timeline.written_at[layer.written]) for layer in program.layers]
    return Estimate(tuple(end - start for start, end in zip([0, *ends], ends, strict=False)))


def gops(terms: int, seconds: float) -> float:
    """A term counts as two operations, as a multiply-add does."""
    return 2 * terms / seconds / 1e9
