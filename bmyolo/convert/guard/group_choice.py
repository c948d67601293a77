"""Each layer's G: as large as accuracy allows, or as small as a frame rate allows."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boards.board import board_named
from hw.compiler import outline_program
from hw.config import engine_for
from hw.estimates.link import board_rate
from hw.estimates.timing import estimate
from ref_model.model import Model
from ref_model.support.errors import UserError

from ..cut import Cut
from ..gates import with_blank_gates
from ..plan import DEFAULT_GROUP, layer_groups

GROUPS = (DEFAULT_GROUP, 2, 1)  # G = 3 is as slow as 1
# The detection loss that a conversion may be expected to have.
# The stock YOLOv3-tiny at G = 4 has 0.35, or 0.43 with its neck. YOLOv8n has 0.55 from rounding alone.
ALLOWED_LOSS = 0.5
_ROUNDING_FACTOR = 1.5  # the weights' codes and the engine's tables lose about half as much as the maps' codes
_LEAST_SHARE = 0.02  # of the rounding's loss, that groups may always add
_FEWEST_CYCLES = 100  # that a smaller G is taken to cost
_BUDGET_PRECISION = 0.003

Groups = tuple[int, ...]
Table = Mapping[int, NDArray[np.float64]]  # by G, a figure for each convolution


def describe_groups(groups: Groups) -> str:
    counts = sorted(Counter(groups).items(), key=lambda item: -item[1])
    parts = [f"{group or 'all'} in {count} layer{'s' * (count > 1)}" for group, count in counts]
    return f"G is {', '.join(parts)}: --group {','.join(str(group or 'all') for group in groups)}"


def _total(table: Table, groups: Groups) -> float:
    return float(sum(table[group][layer] for layer, group in enumerate(groups)))


def lowerings(losses: Table, cycles: Table, start: Groups, budget: float = math.inf) -> Iterator[Groups]:
    """From ``start`` on, each has one smaller G: where that saves most loss for its cycles, and keeps to ``budget``."""
    groups = start
    while True:
        yield groups
        room = budget - _total(cycles, groups)
        moves = [
            ((losses[group][layer] - losses[lower][layer]) / max(extra, _FEWEST_CYCLES), layer, lower)
            for layer, group in enumerate(groups)
            for lower in losses
            if lower < group and (extra := cycles[lower][layer] - cycles[group][layer]) <= room
        ]
        if not moves:
            return
        _, layer, lower = max(moves)
        groups = (*groups[:layer], lower, *groups[layer + 1 :])


def for_accuracy(losses: Table, cycles: Table, start: Groups, rounding_loss: float, allowed: float) -> Groups:
    """The first of the ``lowerings`` whose loss, with that of the rounding, is ``allowed``."""
    room = max(allowed - _ROUNDING_FACTOR * rounding_loss, _LEAST_SHARE * rounding_loss)
    return next(groups for groups in lowerings(losses, cycles, start) if _total(losses, groups) <= room)


def for_rate(losses: Table, cycles: Table, start: Groups, is_fast_enough: Callable[[Groups], bool]) -> Groups:
    """The last of the ``lowerings`` under the largest budget that ``is_fast_enough``, as ``start`` must be."""
    least, most = _total(cycles, start), sum(each.sum() for each in cycles.values())
    best = start
    while most > least * (1 + _BUDGET_PRECISION):
        *_, groups = lowerings(losses, cycles, start, budget := (least + most) / 2)
        if groups == best or is_fast_enough(groups):
            least, best = budget, groups
        else:
            most = budget
    return best


class Speed:
    """How fast a board would run a network's conversions, by the estimates that ``bmyolo info`` gives."""

    def __init__(self, model: Model, cut: Cut, board: str) -> None:
        self._model, self._cut, self._board, self._engine = model, cut, board, engine_for(board)
        self._size, self._clocks = (model.network.graph.height, model.network.graph.width), board_named(board).clocks
        self.choices = (1,) if self._engine.exact else GROUPS
        self.fastest = self.everywhere(self.choices[0])
        self.cycles = {group: self._layer_cycles(self.everywhere(group)) for group in self.choices}

    def everywhere(self, group: int) -> Groups:
        return layer_groups(group, len(self._cut.convolutions))

    def _layer_cycles(self, groups: Groups) -> NDArray[np.float64]:
        program = outline_program(self._cut.template(groups), self._engine, *self._size)
        return np.array(estimate(program, self._clocks).layers, float)

    def rate(self, groups: Groups, frame_coding: str) -> float:
        """Frames a second of a stream, if the host keeps up."""
        gated = with_blank_gates(self._model, replace(self._cut.template(groups), frame_coding=frame_coding)).backbone
        assert gated
        return board_rate(gated, *self._size, self._board)

    def coding_for(self, fps: float, codings: Sequence[str]) -> str:
        """The first that can reach this rate."""
        rates = {coding: self.rate(self.fastest, coding) for coding in codings}
        if max(rates.values()) < fps:
            raise UserError(
                f"{self._board} streams this network at {math.floor(10 * max(rates.values())) / 10} frames a second "
                f"at most, not {fps:g}; ask for fewer, or use a smaller --size"
            )
        return next(coding for coding, rate in rates.items() if rate >= fps)
