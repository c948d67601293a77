import random

import numpy as np
import pytest

from hw.flows.xc7.netlist import HIGH, LOW
from hw.flows.xc7.pack.logic import XOR, make_lut, sort_cells
from hw.flows.xc7.pack.pairs import find_neighbours
from ref_model.support.errors import UserError
from tests.hw.flows.xc7.netlists import Sketch


def test_constants_and_repeated_nets_fold_into_the_table():
    rng = random.Random(1)
    for _ in range(200):
        nets, table = rng.choices([LOW, HIGH, 2, 3, 4, 5], k=6), rng.getrandbits(64)
        lut, level = make_lut(9, nets, table), {LOW: 0, HIGH: 1} | {net: rng.getrandbits(1) for net in range(2, 6)}
        before, after = (sum(level[net] << bit for bit, net in enumerate(each)) for each in (nets, lut.inputs))
        assert table >> before & 1 == lut.table >> after & 1 and len(set(lut.inputs) - {LOW, HIGH}) == len(lut.inputs)


@pytest.mark.parametrize(
    ("length", "synchroniser", "flops", "stages"), [(4, False, 4, []), (6, False, 2, [4]), (6, True, 6, [])]
)
def test_only_the_inside_of_a_long_delay_line_becomes_a_shift_register(length, synchroniser, flops, stages):
    sketch = Sketch()
    clock, line = sketch.clock("clk", 100), [HIGH]
    for _ in range(length):
        line.append(sketch.flop(clock, line[-1]))
    sketch.netlist.synchronisers = set(line) if synchroniser else set()
    logic = sort_cells(sketch.netlist)
    assert len(logic.flops) == flops and [register.stages for register in logic.shift_registers] == stages


def test_neighbours_share_a_lut_nearest_first_unless_late_far_too_wide_or_on_other_enables():
    sketch = Sketch()
    clock = sketch.clock("clk", 100)

    def gate(inputs=2, enable=HIGH):
        output = sketch.lut(XOR, *(sketch.flop(clock) for _ in range(inputs)))
        sketch.flop(clock, output, enable)
        return output

    near, nearest, late, far = ((gate(), gate()) for _ in range(4))
    pairs = [near, nearest, late, far, (gate(3), gate(3)), (gate(), gate(enable=sketch.flop(clock)))]
    rows = {
        net: 100 * n + side * [2, 1, 1, 9, 1, 1][n] for n, pair in enumerate(pairs) for side, net in enumerate(pair)
    }
    packing, slack = sketch.packed()[0], np.full(sketch.netlist.net_count, 5.0)
    slack[late[0]] = 0.5
    places = np.array([(0, rows[atom.o6.output] if atom.o6 else 0) for atom in packing.atoms])
    assert find_neighbours(packing, slack, places, most=9) == dict([near, nearest])
    assert find_neighbours(packing, slack, places, most=1) == dict([nearest])


def test_a_cell_that_the_flow_cannot_place_is_named():
    sketch = Sketch()
    sketch.cell("DSP48E1", "P")
    with pytest.raises(UserError, match="cannot place this DSP48E1"):
        sort_cells(sketch.netlist)
