from dataclasses import replace

import pytest

from boards.board import board_named
from hw.estimates.end_to_end import estimate_end_to_end
from hw.estimates.host import Host, float_work
from hw.estimates.link import Wire, estimate_link
from ref_model.darknet import read_graph
from tests.samples import small_model

QUICK = Host(multiply_add=1e-13, packet=1e-8, cores=4, threads=4)


def estimated(host=QUICK, cycles=10_000, download=1e-4):
    model, board = small_model(), board_named("arty_a7")
    link = estimate_link(board, Wire.ethernet(board), cycles, model.backbone, 64, 96)
    link = replace(link, alone=link.alone | {"download": download}, streaming=link.streaming | {"download": download})
    return estimate_end_to_end(model.network.graph, model.backbone, link, host)


def test_the_stock_networks_work_is_what_darknet_prints():
    assert 2 * float_work(read_graph("yolov3-tiny")).multiply_adds == pytest.approx(5.565e9, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        ({}, "upload"),
        ({"cycles": 1_000_000}, "engine"),
        ({"download": 0.01}, "download"),
        ({"host": replace(QUICK, multiply_add=1e-6)}, "host"),
        ({"host": replace(QUICK, packet=1e-4)}, "host"),
    ],
)
def test_the_slowest_part_sets_the_rate(change, limit):
    found = estimated(**change)
    assert found.limit == limit
    assert estimated().period <= found.period < found.latency


def test_one_core_does_the_hosts_stages_in_turn():
    slow = Host(multiply_add=1e-8, packet=1e-5, cores=1, threads=1)
    assert estimated(slow).period > 1.2 * estimated(replace(slow, cores=4)).period


def test_frames_that_queue_add_to_the_latency():
    found = estimated(cycles=1_000_000)
    assert found.latency_with(1) == found.latency < found.latency_with(2) == 2 * found.period
