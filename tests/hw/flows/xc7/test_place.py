import random
from dataclasses import replace

import numpy as np
import pytest

from hw.flows.xc7.device import read_device
from hw.flows.xc7.netlist import HIGH
from hw.flows.xc7.pack.logic import XOR
from hw.flows.xc7.place.placement import place
from hw.flows.xc7.place.problem import Problem
from hw.flows.xc7.place.slots import EMPTY, legalise
from hw.flows.xray.database import Database
from ref_model.support.errors import UserError
from tests.hw.flows.xc7.netlists import Sketch

SIDE = 24


@pytest.fixture(scope="module")
def grid(tools):
    """A systolic mesh on four control sets, whose best placement has every neighbour within a tile or two."""
    sketch, rng = Sketch(), random.Random(1)
    clock = sketch.clock("clk", 200)
    enables, row = [HIGH, *(sketch.flop(clock) for _ in range(3))], [sketch.flop(clock) for _ in range(SIDE)]
    for _ in range(SIDE):
        for x in range(SIDE):
            row[x] = sketch.flop(clock, sketch.lut(XOR, row[x], row[x - 1] if x else HIGH), rng.choice(enables))
    packing, wiring, timer = sketch.packed()
    device = read_device(Database(tools.database, "xc7a35tcsg324-1"))
    delays = (0.3 + 0.05 * np.indices(device.shape).sum(axis=0)).astype(np.float32)
    return packing, lambda: Problem(sketch.netlist, packing, wiring, timer, device, {"clk": "E3"}, delays)


def test_the_35t_is_held_to_its_makers_slices(grid):
    assert 5100 < np.count_nonzero(grid[1]().device.slices) <= 5200


def test_a_placement_is_legal_compact_and_repeatable(grid):
    packing, problem = grid[0], grid[1]()
    placement = place(problem, seed=1)
    seated = np.sort(placement.holders[placement.holders != EMPTY]).tolist()
    assert seated == [index for index, atom in enumerate(packing.atoms) if not atom.hard]
    for quarters in placement.slices():
        atoms = [packing.atoms[index] for quarter in quarters for index in quarter.atoms]
        assert len({atom.control for atom in atoms} - {None}) <= 1 and quarters[0].tile in problem.device.logic_tiles
    apart = np.abs(placement.tiles[problem.sources] - placement.tiles[problem.sinks]).sum(axis=1)
    assert np.median(apart) <= 3  # at random it would be about 45
    assert np.array_equal(place(grid[1](), seed=1).holders, placement.holders)


def test_a_design_that_does_not_fit_is_refused(grid):
    problem = grid[1]()
    slices = problem.device.slices.copy()
    slices[:, 2:] = 0
    with pytest.raises(UserError, match="does not fit the chip"):
        legalise(
            problem.atoms,
            replace(problem.device, slices=slices),
            np.ones((len(problem.atoms.kinds), 2)),
            np.random.default_rng(1),
        )
