from dataclasses import replace

import pytest

from boards.board import board_named
from hw.compiler import outline_program
from hw.config import SMALLEST
from hw.estimates.link import ETHERNET_OVERHEAD, Wire, estimate_link
from hw.estimates.timing import estimate
from hw.packets import decode, slip_encode
from hw.protocol import Command
from ref_model.frame_coding import COARSE, FINE, PLAIN
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame
from sim.board.timed_link import open_bench, stream
from tests.board_rig import SIDE, TINY, frames, link, loaded  # noqa: F401

BOARD = board_named("arty_a7")
LIGHT = LayerShape(4, group=1, size=1, stride=2, pool=2)


def estimated(backbone, side, wire):
    cycles = estimate(outline_program(backbone, SMALLEST, side, side), BOARD.clocks).cycles
    return estimate_link(BOARD, wire, cycles, backbone, side, side)


@pytest.mark.parametrize(
    ("limit", "coding", "mbit", "side", "count", "layers"),
    [
        pytest.param("upload", PLAIN, 100, 128, 4, [LIGHT], marks=pytest.mark.long),
        ("upload", FINE, 100, 160, 3, [LIGHT]),
        pytest.param("upload", COARSE, 100, 256, 4, [LIGHT], marks=pytest.mark.long),
        pytest.param("upload", PLAIN, 1000, 416, 3, [LIGHT], marks=pytest.mark.long),
        ("download", FINE, 100, 32, 3, [LayerShape(48, group=1, size=1)]),
        ("engine", FINE, 100, 64, 3, [LayerShape(32, group=1, pool=2), LayerShape(64, pool=2), LayerShape(4, pool=2)]),
    ],
)
def test_rate_and_latency_are_within_5_percent_of_the_simulated_ones(
    limit, coding, mbit, side, count, layers, monkeypatch
):
    wire = Wire.ethernet(replace(BOARD, ethernet_mbit=mbit))
    monkeypatch.setattr(Wire, "ethernet", lambda board: wire)
    backbone, frame = seeded_backbone(layers), seeded_frame(side, side)
    backbone = replace(backbone, outputs=(max(backbone.nodes),), frame_coding=coding)
    guess = estimated(backbone, side, wire)
    with open_bench(BOARD.name, SMALLEST, backbone, side, side) as bench:
        alone, streamed = bench.stream([frame]), bench.stream([frame] * count)
    assert max(guess.streaming, key=guess.streaming.get) == limit
    assert (guess.frames_per_second, guess.latency) == pytest.approx(
        (streamed.frames_per_second, alone.latency), rel=0.05
    )


def test_the_wires_bytes_are_those_that_the_driver_sends_and_gets(link, monkeypatch):  # noqa: F811
    def logged(packets, packet):
        packets += [packet] if packet else []
        return packet

    up, down, send, receive = [], [], link.send, link.receive
    with loaded(link) as (_, pipeline), monkeypatch.context() as patch:
        patch.setattr(link, "send", lambda packet: send(logged(up, packet)))
        patch.setattr(link, "receive", lambda timeout: logged(down, receive(timeout)))
        list(stream(pipeline, frames(1)))
    commands = [decode(packet)[0].code for packet in up]
    monkeypatch.setattr("hw.estimates.link._POLLS", commands.count(Command.STATUS))  # they vary with the first guess
    guess, serial = (estimated(TINY, SIDE, wire) for wire in (Wire.ethernet(BOARD), Wire.serial(3_000_000)))
    assert (guess.writes, guess.reads) == (commands.count(Command.WRITE_FINE), commands.count(Command.READ_CODES))
    for packets, on_ethernet, on_serial in [
        (up, guess.wire_bytes_up, serial.wire_bytes_up),
        (down, guess.wire_bytes_down, serial.wire_bytes_down),
    ]:
        assert on_ethernet == sum(len(packet) + ETHERNET_OVERHEAD for packet in packets)
        assert on_serial == pytest.approx(sum(len(slip_encode(packet)) for packet in packets), rel=0.01)


def test_a_gigabit_link_goes_at_a_byte_a_clock():
    assert Wire.ethernet(board_named("ecpix5")).byte_seconds == pytest.approx(1 / 75e6)
