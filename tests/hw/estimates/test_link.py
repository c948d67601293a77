from dataclasses import replace

import pytest

from boards.board import board_named, board_names
from hw.compiler import compile_program
from hw.config import SMALLEST
from hw.estimates.link import ETHERNET_OVERHEAD, SHELL_MBIT, Wire, estimate_link
from hw.estimates.timing import estimate
from hw.packets import decode, slip_encode
from hw.protocol import Command
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame
from sim.board.timed_link import open_bench, stream
from tests.board_rig import SIDE, TINY, frames, link, loaded  # noqa: F401

BOARD = board_named("arty_a7")
LIGHT = LayerShape(4, group=1, size=1, stride=2, pool=2)


def estimated(backbone, side, wire):
    program = compile_program(backbone, SMALLEST, side, side)
    map_words = [program.slots[0].maps[node].words for node in backbone.outputs]
    return estimate_link(BOARD, wire, estimate(program, BOARD.clocks).cycles, side * side * 3, map_words)


@pytest.mark.parametrize(
    ("limit", "mbit", "side", "count", "layers"),
    [
        ("upload", 100, 128, 6, [LIGHT]),  # such short frames take a few to settle into their rhythm
        pytest.param("upload", 1000, 416, 3, [LIGHT], marks=pytest.mark.long),
        # Long enough that it hardly matters where between two of the driver's polls the engine ends.
        ("engine", 100, 64, 3, [LayerShape(32, group=1), LayerShape(64, pool=2), LayerShape(4, size=1, pool=2)]),
    ],
)
def test_rate_and_latency_are_within_5_percent_of_the_simulated_ones(limit, mbit, side, count, layers, monkeypatch):
    monkeypatch.setitem(SHELL_MBIT, BOARD.shell, mbit)
    backbone, frame = seeded_backbone(layers), seeded_frame(side, side)
    backbone = replace(backbone, outputs=(backbone.node_count - 1,))
    guess = estimated(backbone, side, Wire.ethernet(BOARD))
    with open_bench(BOARD.name, SMALLEST, backbone, side, side) as bench:
        latency, streamed = bench.latency(frame), bench.stream([frame] * count)
    assert max(guess.streaming, key=guess.streaming.get) == limit
    assert guess.frames_per_second == pytest.approx(streamed.frames_per_second, rel=0.05)
    assert guess.latency == pytest.approx(latency, rel=0.05)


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
    guess, serial = (estimated(TINY, SIDE, wire) for wire in (Wire.ethernet(BOARD), Wire.serial(3_000_000)))
    assert (guess.writes, guess.reads) == (commands.count(Command.WRITE), commands.count(Command.READ))
    for packets, on_ethernet, on_serial in [
        (up, guess.wire_bytes_up, serial.wire_bytes_up),
        (down, guess.wire_bytes_down, serial.wire_bytes_down),
    ]:
        assert on_ethernet == sum(len(packet) + ETHERNET_OVERHEAD for packet in packets)
        assert on_serial == pytest.approx(sum(len(slip_encode(packet)) for packet in packets), rel=0.01)


def test_the_quick_table_of_link_speeds_agrees_with_the_shells():
    boards = [board_named(name) for name in board_names()]
    assert SHELL_MBIT == {board.shell: board.shell_class.ethernet_mbit for board in boards}
    ecpix5 = board_named("ecpix5")
    assert Wire.ethernet(replace(ecpix5, shell=ecpix5.shell_class)) == Wire.ethernet(ecpix5)
    assert Wire.ethernet(ecpix5).byte_seconds == pytest.approx(1 / 75e6)
