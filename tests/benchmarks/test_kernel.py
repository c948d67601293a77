from benchmarks import kernel
from ref_model.layers import CLASSIC
from tests.samples import branching_graph


def test_it_gives_three_rates_for_every_group_size(capsys):
    kernel.main(branching_graph(), (4, CLASSIC))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [(row[0], len(row)) for row in rows] == [("4", 7), ("all", 7)]
    assert all(float(milliseconds) > 0 for row in rows for milliseconds in row[1::2])
