import pytest

from hw.driver import check
from hw.driver.check import StepError, check_board
from hw.driver.ddr3 import Window
from ref_model.seeded import SMALL, seeded_backbone
from sim.board.faults import NO_WINDOW, MemoryFaults
from tests.board_rig import BadLink


def failure(link):
    with pytest.raises(StepError) as caught:
        list(check_board(link))
    return caught.value


def test_a_sound_board_passes_every_step(link):
    found = dict(check_board(link))
    assert list(found) == ["link", "identity", "traffic", "memory", "engine"]
    assert "lane 0 at bitslip 2, delays 5..17" in found["memory"] and "so were the byte masks" in found["memory"]


def test_no_cable(link):
    bad = BadLink(link, rate=0)
    bad.unplugged_until = float("inf")
    assert failure(bad).step == "link"


def test_a_link_that_loses_only_long_packets(link):
    send = link.send
    link.send = lambda packet: len(packet) > 1000 or send(packet)
    assert failure(link).step == "link"


def test_a_dead_byte_lane(link):
    link.simulator.set_faults(MemoryFaults((NO_WINDOW, Window(0, 3, 12))))
    error = failure(link)
    assert error.step == "memory" and "lane 0" in str(error)


def test_a_stuck_mask_line_is_not_blamed_on_the_array(link):
    link.simulator.set_faults(MemoryFaults(masks_stuck_low=0b10))
    error = failure(link)
    assert error.step == "memory" and "DM1" in str(error) and "--array-mhz" not in str(error)


def test_an_engine_that_computes_wrongly(link, monkeypatch):
    pipeline = check.Pipeline
    monkeypatch.setattr(check, "Pipeline", lambda s, _, *a, **k: pipeline(s, seeded_backbone(SMALL, seed=1), *a, **k))
    error = failure(link)
    assert error.step == "engine" and "--array-mhz" in str(error)
