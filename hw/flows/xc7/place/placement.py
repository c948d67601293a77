"""Place a packed design, and say where everything went."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ref_model.support.progress import progress

from . import anneal, spread
from .problem import Problem
from .slots import EMPTY, SLOTS, legalise


class Quarter(NamedTuple):
    """A quarter of a slice that is in use."""

    tile: tuple[int, int]
    side: int  # which of the tile's two slices
    letter: str
    atom: int | None  # in its LUT
    guest: int | None  # a loose flip-flop, which enters by X

    @property
    def atoms(self) -> list[int]:
        return [index for index in (self.atom, self.guest) if index is not None]


@dataclass(frozen=True)
class Placement:
    holders: NDArray[np.int32]  # the atom in each slot
    rows: int
    tiles: NDArray[np.int16]  # by atom
    block_rams: dict[int, tuple[tuple[int, int], int]]  # by atom: the tile, and which half

    def slices(self) -> Iterator[list[Quarter]]:
        by_slice = self.holders.reshape(-1, SLOTS)
        for number in np.flatnonzero((by_slice != EMPTY).any(axis=1)).tolist():
            (x, side), y = divmod(number // self.rows, 2), number % self.rows
            held = [None if atom == EMPTY else atom for atom in by_slice[number].tolist()]
            pairs = zip("ABCD", held[::2], held[1::2], strict=True)
            yield [Quarter((x, y), side, letter, *pair) for letter, *pair in pairs if pair != [None, None]]


def spread_out(problem: Problem, rng: np.random.Generator) -> NDArray:
    """A rough place for each atom."""
    problem.time_weights[:] = 0
    with progress("Spreading the cells", spread.STEPS) as bar:
        return spread.spread(problem, rng, bar.update)


def place(problem: Problem, seed: int, attempt: int = 0) -> Placement:
    rng = np.random.default_rng([seed, attempt])
    places = spread_out(problem, rng)
    block_rams = spread.assign_block_rams(problem.device, problem.atoms.kinds, places)
    for atom, (tile, _) in block_rams.items():
        places[atom] = tile
    holders = legalise(problem.atoms, problem.device, places, rng)
    with progress("Annealing the placement", anneal.ROUNDS) as bar:
        tiles = anneal.anneal(problem, holders, places, rng, bar.update)
    return Placement(holders, problem.device.shape[1], tiles, block_rams)
