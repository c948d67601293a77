"""Compile a backbone into a memory image for one engine and one input size."""

from math import prod

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from ref_model.backbone import COLOURS, Backbone
from ref_model.layers import CLASSIC
from ref_model.support.errors import LimitError

from ..config import MAX_SIDE, SIDE_MULTIPLE, EngineConfig
from ..instructions import Run
from ..program import LayerWork, MapRegion, Outline, Program, Slot
from .passes import Lowering, Pass
from .schedule import Plan, Schedule
from .steps import Steps
from .strips import Workload, plan_strips
from .window import Window

MEMORY_WORDS = 2**ADDRESS_BITS
_PREFETCH_WORDS = 64  # the engine reads up to this far past a program's end
_SHRINK_ADVICE = "use a smaller input, fewer channels or larger groups"

_Allocation = tuple[int, dict[int, MapRegion]]  # a slot's frame address and maps


def _check_fits(words: int, what: str) -> None:
    if words >= MEMORY_WORDS:
        needed, held = (count * WORD_BYTES >> 20 for count in (words, MEMORY_WORDS))
        raise LimitError(f"{what} {needed} MB, past the engine's {held} MB; {_SHRINK_ADVICE}")


def _plan(work: Pass, config: EngineConfig, address: int) -> Plan:
    if config.exact and work.layer.group_length > 1:
        kind = "is a classic neuron" if work.layer.group == CLASSIC else f"has G = {work.layer.group}"
        raise LimitError(
            f"it {kind}, but this engine was built with --group 1 and runs only G = 1; "
            "convert with --group 1, or use the default build"
        )
    if max(work.height, work.width) > MAX_SIDE:
        raise LimitError(f"a map of {work.width}x{work.height} is past the limit of {MAX_SIDE} a side; upsample less")
    window = Window.of(work)
    steps = Steps(work, window, config)
    if steps.count > (most := Run.largest("steps")):
        raise LimitError(f"its window takes {steps.count:,} steps, past the limit of {most:,}; {_SHRINK_ADVICE}")
    load = Workload(steps.blocks, steps.count * steps.beats, steps.words, steps.streamed, work.pool, bool(work.plain))
    return Plan(work, window, steps, plan_strips(window, load, config), address)


class _Compilation:
    """Memory holds the weights, each slot's instructions, and then frames and maps."""

    def __init__(self, backbone: Backbone, config: EngineConfig, height: int, width: int, slots: int) -> None:
        if not all(0 < side <= MAX_SIDE and side % SIDE_MULTIPLE == 0 for side in (height, width)):
            raise LimitError(
                f"the engine cannot take a {width}x{height} input; use multiples of {SIDE_MULTIPLE} up to {MAX_SIDE}"
            )
        self._backbone, self._config, self._slots = backbone, config, slots
        self._frame_words, shapes = height * width * COLOURS // WORD_BYTES, backbone.shapes(height, width)
        self._terms = [prod(shapes[node]) * layer.window for node, layer in backbone.numbered()]
        self._lowering = Lowering(backbone, config, height, width)
        self._plans, self._first_entry = self._plan_passes()
        # Addresses do not change a program's length, so a dry run says where the maps can begin.
        self.outline = self._schedule(*self._allocate(self._first_entry)[0][0])
        self._length = len(self.outline.instructions) + _PREFETCH_WORDS
        self._allocations, self._end = self._allocate(self._first_entry + slots * self._length)

    def _plan_passes(self) -> tuple[list[list[Plan]], int]:
        """Each convolution's plans, and the first word after their weights."""
        plans: list[list[Plan]] = []
        address = 0
        for number, passes in enumerate(self._lowering.passes, 1):
            plans.append([])
            try:
                for work in passes:
                    plans[-1].append(plan := _plan(work, self._config, address))
                    address += plan.steps.blocks * plan.steps.words
                _check_fits(address, "the weights so far take")
            except LimitError as error:
                raise LimitError(f"backbone layer {number}: {error}") from None
        return plans, address

    def _allocate(self, start: int) -> tuple[list[_Allocation], int]:
        """Each slot's places, and the first word after them."""
        allocations: list[_Allocation] = []
        stored, halved = self._lowering.stored, self._lowering.halved
        for _ in range(self._slots):
            frame, maps = start, dict(allocations[0][1]) if allocations else {}
            start += self._frame_words
            for name in self._backbone.outputs if allocations else stored:
                maps[name] = MapRegion(start, stored[name], halves=name in halved)
                start += maps[name].words
            allocations.append((frame, maps))
        _check_fits(start, "the model and its maps take")
        return allocations, start

    def _schedule(self, frame: int, maps: dict[int, MapRegion]) -> Outline:
        order, work = Schedule(self._config, frame, maps), []
        for plans, terms in zip(self._plans, self._terms, strict=True):
            for plan in plans:
                order.add(plan)
            work.append(LayerWork(terms, order.written))
        _check_fits(order.written, "one frame writes")
        if order.load_count > (most := Run.largest("loads")):
            raise LimitError(f"a frame takes {order.load_count:,} loads, past the limit of {most:,}; {_SHRINK_ADVICE}")
        return Outline(self._config, tuple(order.instructions()), tuple(work))

    def program(self) -> Program:
        outlines = [self._schedule(*each) for each in self._allocations]
        weights = [plan.steps.image(plan.layout.pitches) for plans in self._plans for plan in plans]
        code = [
            b"".join(each.word() for each in outline.instructions).ljust(self._length * WORD_BYTES, b"\0")
            for outline in outlines
        ]
        slots = [
            Slot(self._first_entry + n * self._length, frame, {name: maps[name] for name in maps if name >= 0})
            for n, (frame, maps) in enumerate(self._allocations)
        ]
        return Program(**vars(outlines[0]), image=b"".join(weights + code), slots=tuple(slots), end=self._end)


def outline_program(backbone: Backbone, config: EngineConfig, height: int, width: int, slots: int = 1) -> Outline:
    """All that the engine's speed depends on, with the limits checked. It is quick, as it reads no weight."""
    return _Compilation(backbone, config, height, width, slots).outline


def compile_program(backbone: Backbone, config: EngineConfig, height: int, width: int, slots: int = 1) -> Program:
    return _Compilation(backbone, config, height, width, slots).program()
