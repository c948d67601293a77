"""Find small LUTs that can share one physical LUT."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .atoms import SHARED_INPUTS, Atom, Packing, fit_together
from .logic import Lut

_LEAST_SLACK_NS = 0.8  # sharing takes a LUT's quickest pin, and sends one output the slow way
_LEAST_PLACED_SLACK_NS = 1.3  # and strangers also pull each other out of place
_LOCAL_FANOUT = 12  # a net with more readers says little about whether two of them lie near each other
_NEIGHBOURS = 12  # tried on each net
_FARTHEST_ROWS = 4.0


def _singles(packing: Packing, slack: NDArray, least_slack: float) -> dict[Atom, Lut]:
    return {
        atom: atom.o6
        for atom in packing.atoms
        if atom.o6 and not atom.o5 and not atom.stage
        if len(atom.o6.inputs) <= SHARED_INPUTS and slack[atom.o6.output] > least_slack
    }


def _can_share(first: Atom, second: Atom) -> bool:
    assert first.o6 and second.o6
    controls = {first.control, second.control} - {None}
    chained = first.o6.output in second.o6.inputs or second.o6.output in first.o6.inputs
    return len(controls) < 2 and not chained and fit_together(first.o6, second.o6)


def _match(candidates: Iterable[tuple[Atom, Atom]], single: dict[Atom, Lut]) -> Iterator[tuple[int, int]]:
    """Take each pair, best first, of which neither is taken yet."""
    for first, second in candidates:
        if first in single and second in single and _can_share(first, second):
            yield single.pop(first).output, single.pop(second).output


def find_pairs(packing: Packing, slack: NDArray) -> dict[int, int]:
    """Partners by output net, among LUTs that share inputs and have ``slack`` (in ns, by net) to spare."""
    single = _singles(packing, slack, _LEAST_SLACK_NS)
    readers: dict[int, list[Atom]] = defaultdict(list)
    for atom, lut in single.items():
        for net in lut.inputs:
            readers[net].append(atom)

    def affinity(pair: tuple[Atom, Atom]) -> float:
        first, second = (single[atom].inputs for atom in pair)
        return sum(min(1, _LOCAL_FANOUT / 2 / len(readers[net])) for net in first if net in second)

    candidates = {
        (first, second): affinity((first, second))
        for atoms in readers.values()
        for index, first in enumerate(atoms)
        for second in atoms[index + 1 : index + 1 + _NEIGHBOURS]
    }
    related = [pair for pair in candidates if candidates[pair] >= 0.5]
    return dict(_match(sorted(related, key=lambda pair: -candidates[pair]), single))


def find_neighbours(packing: Packing, slack: NDArray, places: NDArray, most: int) -> dict[int, int]:
    """Up to ``most`` more partners, related or not, among the LUTs that lie nearest. ``places`` is by atom, in rows."""
    single = _singles(packing, slack, _LEAST_PLACED_SLACK_NS)
    numbers = np.flatnonzero([atom in single for atom in packing.atoms])
    near = numbers[KDTree(places[numbers]).query_pairs(_FARTHEST_ROWS, output_type="ndarray")]
    apart = np.abs(places[near[:, 0]] - places[near[:, 1]]).sum(axis=1)
    candidates = ((packing.atoms[first], packing.atoms[second]) for first, second in near[apart.argsort()].tolist())
    return dict(islice(_match(candidates, single), most))
