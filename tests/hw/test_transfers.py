import pytest

from hw.program import MapRegion
from hw.protocol import MAX_CODE_WORDS
from hw.transfers import Read, plan_reads


def test_a_deep_cell_takes_several_reads_of_whole_fours():
    region = MapRegion(1000, (13, 13, 16 * (MAX_CODE_WORDS + 1)))
    assert plan_reads(region, [5]) == (
        [Read(1005, MAX_CODE_WORDS, 168), Read(1005 + 169 * MAX_CODE_WORDS, 4, 168)],
        False,
    )


@pytest.mark.parametrize(
    ("side", "cells", "whole"), [(26, 300, False), (26, 500, True), (181, 1, False), (182, 1, True)]
)
def test_the_whole_map_is_read_when_that_is_quicker_or_its_planes_lie_too_far_apart(side, cells, whole):
    assert plan_reads(MapRegion(0, (side, side, 256)), range(cells))[1] == whole
