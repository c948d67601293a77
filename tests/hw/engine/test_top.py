"""Whole frames through the engine's Verilog: a quick seeded slice of ``python -m sim.verify``."""

import numpy as np
import pytest

from hw.config import SMALLEST, engine_for
from ref_model.fast.kernel import group_sums, run_backbone
from ref_model.layers import CLASSIC
from ref_model.seeded import LayerShape, with_seeded_weights
from sim.engine.jobs import simulate
from sim.engine.random_cases import case_of, chosen_case, large_cases, mismatches
from sim.verify.networks import SHAPES, check_shape, shape_name
from tests.hw.compiler.networks import template
from tests.samples import branching_model


def assert_exact(*cases):
    outcomes = simulate(*(case.job for case in cases))
    assert mismatches(cases, outcomes) == []
    assert all(outcome.maps[max(outcome.maps)].any() for outcome in outcomes)


@pytest.mark.parametrize("shape", [0, 1, 11, 17], ids=lambda n: shape_name(SHAPES[n]))
def test_random_networks_stalls_and_interruptions(shape):
    tally = check_shape(SHAPES[shape], range(100 * shape, 100 * shape + 16))
    assert tally.failures == [] and tally.cases == 16


def test_a_classic_neuron_network():
    shapes = [LayerShape(filters, CLASSIC, pool=pool) for filters, pool in [(8, 2), (20, 2), (33, 1), (6, 0)]]
    assert_exact(chosen_case(SMALLEST, shapes, 32, 64))


@pytest.mark.parametrize(("activation", "group"), [("leaky", 4), ("silu", 1)])
def test_a_network_with_every_kind_of_node(activation, group):
    assert_exact(case_of(SMALLEST, branching_model("neck", activation, group).backbone, 32, 64))


def test_the_longest_rows_columns_and_windows():
    assert_exact(*large_cases(SMALLEST)[:3])


@pytest.mark.parametrize("array_mhz", [41, 150])
@pytest.mark.parametrize("kind", ["rst", "abort"])
def test_a_run_broken_off_at_any_moment_leaves_nothing_behind(kind, array_mhz):
    shapes = [LayerShape(4, 3, size=1, stride=2, pool=2), LayerShape(5, pool=1)]
    moments = [*range(12), *range(12, 2_500, 97)]
    cases = [chosen_case(SMALLEST, shapes, 32, 32, array_mhz=array_mhz, interruptions=((kind, n),)) for n in moments]
    assert_exact(*cases)


@pytest.mark.long
def test_a_whole_frame_of_the_backbone_s_shape_on_the_arty():
    backbone = with_seeded_weights(template("yolov3-tiny", "backbone"), sums_of=group_sums, side=96)
    case = case_of(engine_for("arty_a7"), backbone, 416, 416)
    (outcome,) = simulate(case.job)
    assert case.mismatch(outcome, run_backbone) is None
    assert outcome.maps[8].shape == (26, 26, 256) and outcome.maps[12].shape == (13, 13, 1024)
    assert len(np.unique(outcome.maps[12])) > 20
    assert outcome.cycles <= 1_200_000  # on the test memory, which is slower than the DDR3


@pytest.mark.long
@pytest.mark.parametrize(("cut", "convolutions"), [("backbone", 52), ("neck", 72)])
def test_the_whole_of_yolov3(cut, convolutions):
    backbone = with_seeded_weights(template("yolov3", cut), sums_of=group_sums, side=96)
    case = case_of(SMALLEST, backbone, 32, 64, latency=2, stall=0)
    (outcome,) = simulate(case.job)
    assert len(outcome.layers) == convolutions and case.mismatch(outcome, run_backbone) is None
    assert all(len(np.unique(outcome.maps[node])) > 20 for node in backbone.outputs)
