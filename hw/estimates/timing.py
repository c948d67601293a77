"""How many cycles a program takes, worked out from its instructions without simulating the engine.

The map loader, the weight ring, the array and the store each have a list of tasks, which wait for one another as the
blocks do. Those that run at the same time share the memory.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from math import inf

from boards.board import Clocks

from ..config import EngineConfig
from ..instructions import SUMS_DEPTH, TILE_GAP, Load, Run, Store
from ..program import WORDS_A_CYCLE, Outline

# Fitted to simulations of LiteDRAM's controller, with its row changes, turn-arounds and refresh.
_WRITE_COST = 1.2  # of a word, as against a read
_LOAD_WORDS = 10  # lost where a load starts
_READ_CYCLES = 45  # from wanting a word to using it
_WRITE_CYCLES = 80  # from a job's last sum to its last word in memory
_LOAD_GAP, _STORE_GAP = 3, 24  # cycles between two instructions


@dataclass(frozen=True)
class Estimate:
    layers: tuple[int, ...]  # system cycles

    @property
    def cycles(self) -> int:
        return sum(self.layers)


@dataclass(slots=True)
class _Task:
    cycles: float = 0  # if it has the memory to itself
    memory: float = 0  # of those, the cycles for which it uses the memory
    awaited: "list[tuple[_Task, float]]" = field(default_factory=list)  # each with the delay after its end
    left: float = 1  # the share still to do
    end: float = inf


def _append(block: list[_Task], cycles: float, words: float, *awaited: tuple[_Task, float]) -> _Task:
    memory = words / WORDS_A_CYCLE
    block.append(_Task(max(cycles, memory), memory, list(awaited)))
    return block[-1]


def _paces(running: list[_Task]) -> list[float]:
    """The share of each task that is done in a cycle. The memory is split evenly among those that want more."""
    paces, spare = [], 1.0
    running.sort(key=lambda task: task.memory / task.cycles)
    for number, task in enumerate(running):
        allowed = spare / (len(running) - number)
        paces.append(1 / max(task.cycles, task.memory / allowed))
        spare -= paces[-1] * task.memory
    return paces


def _play(blocks: list[list[_Task]]) -> None:
    """Give every task its end."""
    now, waiting = 0.0, [block[::-1] for block in blocks]
    while waiting := [block for block in waiting if block]:
        running, span = [], inf
        for block in waiting:
            task = block[-1]
            start = max([other.end + delay for other, delay in task.awaited], default=0)
            if start > now:
                span = min(span, start - now)
            elif task.cycles:
                running.append(task)
            else:
                block.pop().end, span = now, 0
        if span:
            paces = _paces(running)
            span = min([span, *(task.left / pace for task, pace in zip(running, paces, strict=True))])
            now += span
            for task, pace in zip(running, paces, strict=True):
                task.left -= pace * span
                if task.left < 1e-9:
                    task.cycles = 0


class _Timeline:
    def __init__(self, config: EngineConfig, clocks: Clocks) -> None:
        self._config, self._array_clock = config, 1 / clocks.ratio
        self.blocks: list[list[_Task]] = [[], [], [], []]
        self._loader, self._ring, self._array, self._store = self.blocks
        self._lead = _append(self._store, _READ_CYCLES, 0)  # the array may run on once the store has come so far
        self.written = {0: self._lead}  # by the count of words that it completes
        self._loaded, self._after = [self._lead], -1  # by load; and what the last load awaited, until a run does it
        self._steps_before = [0]  # of each job, in the ring
        self._frees: list[_Task] = []  # after which each job frees its steps

    def load(self, load: Load) -> None:
        words = load.words + _LOAD_WORDS
        awaited = (self.written[load.after], _WRITE_CYCLES * bool(load.after) + _READ_CYCLES)
        task = _append(self._loader, load.places + _LOAD_GAP, words, awaited)
        if load.after == self._after:  # one task for both is quicker to play
            self._loader.pop()
            self._loader[-1].cycles += task.cycles
            self._loader[-1].memory += task.memory
        self._loaded.append(self._loader[-1])
        self._after = load.after

    def _weights(self, steps: int, first_tile: _Task) -> _Task:
        """Some of a job's steps may have to wait for room until an earlier job frees its own."""
        before, config = self._steps_before, self._config
        before.append(before[-1] + steps)
        excess = before[-1] - config.weight_depth
        blocker = bisect_left(before, excess) - 1
        late = min(excess - before[blocker], steps) if blocker >= 0 else 0
        for job, count in ((blocker - 1, steps - late), (blocker, late)):
            freed = self.written[0] if job < 0 else self._frees[job] if job < len(self._frees) else first_tile
            if count:
                _append(self._ring, 0, count * config.step_words, (freed, _READ_CYCLES))
        return self._ring[-1]

    def job(self, run: Run, store: Store) -> None:
        array, pixels = self._array, self._config.pixels
        tile = max(run.steps * run.beats + TILE_GAP, pixels) * self._array_clock
        first_tile = _append(array, tile, 0, (self._loaded[run.loads], 0), (self._lead, 0))
        weights = (self._weights(run.steps * run.tiles**run.stream, first_tile), 0)
        early, late = ([], [weights]) if run.stream else ([weights], [])
        self._frees.append(_append(array, max(run.tiles - 2, 0) * tile, 0, *early))
        last_tile = _append(array, (run.tiles > 1) * tile, 0, *late)

        plain, pooled = store.words()
        walk, words = store.rows * store.columns + pooled * store.plain, (plain + pooled) * _WRITE_COST
        queued = min(SUMS_DEPTH / store.pixels, 1)
        self._lead = _append(self._store, walk * (1 - queued), words * (1 - queued), (first_tile, 0), *early)
        _append(self._store, walk * queued + store.spare + _STORE_GAP, words * queued)
        self.written[next(reversed(self.written)) + plain + pooled] = _append(self._store, 0, 0, (last_tile, pixels))
        self._after = -1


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
    _play(timeline.blocks)
    ends = [round(timeline.written[layer.written].end) + _WRITE_CYCLES for layer in program.layers]
    return Estimate(tuple(end - start for start, end in zip([0, *ends], ends, strict=False)))


def gops(terms: int, seconds: float) -> float:
    """A term counts as two operations, as a multiply-add does."""
    return 2 * terms / seconds / 1e9
