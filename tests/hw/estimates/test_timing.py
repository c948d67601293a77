import pytest

from hw.compiler import outline_program
from hw.config import SMALLEST, engine_for
from hw.estimates.timing import estimate
from hw.program import WORDS_A_CYCLE
from sim.engine.jobs import USUAL_CLOCKS, simulate
from sim.engine.random_cases import case_of
from tests.hw.compiler.networks import template
from tests.samples import branching_model


def cycles(backbone):
    return estimate(outline_program(backbone, engine_for("arty_a7"), 416, 416), USUAL_CLOCKS).cycles


@pytest.mark.parametrize("group", [1, 4])
def test_it_is_close_to_the_engine_on_a_memory_as_quick_as_the_ddr3(group):
    """The estimate is fitted to the DDR3, on which writes and short loads cost more than they do here."""
    case = case_of(SMALLEST, branching_model(group=group).backbone, 64, 96, stall=1 - WORDS_A_CYCLE)
    (outcome,) = simulate(case.job)
    assert estimate(case.job.program, USUAL_CLOCKS).cycles == pytest.approx(outcome.cycles, rel=0.05)


def test_the_compiler_keeps_the_arty_at_its_speeds():
    whole, half = template("yolov3-tiny"), template("yolov3-tiny", multiplier=0.5)
    assert cycles(whole) < 1_100_000 and cycles(template("yolov3-tiny", "neck")) < 1_500_000
    assert half.terms(416, 416) / cycles(half) > 0.75 * whole.terms(416, 416) / cycles(whole)
