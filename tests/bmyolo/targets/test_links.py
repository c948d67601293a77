"""The driver over real sockets and pseudo-terminals, to virtual boards on loopback."""

import random
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bmyolo.targets.links import UdpLink, open_board, open_link
from bmyolo.targets.selection import open_target
from hw.config import SMALLEST
from hw.driver.channel import SilenceError
from hw.driver.pipeline import DEPTH
from hw.driver.session import Session
from hw.packets import decode
from hw.protocol import Command
from ref_model.support.errors import UserError
from sim.board.virtual_board import LOOPBACK, virtual_board
from tests.board_rig import SIDE, TINY, assert_right, frames

ROOT = Path(__file__).parents[3]


@pytest.fixture
def board():
    with virtual_board("arty_a7", SMALLEST) as board:
        yield board


@pytest.mark.parametrize("serial", [False, True])
def test_frames_are_exact_for_one_client_after_another(serial):
    with virtual_board("arty_a7", SMALLEST, serial) as board:
        for inputs in (frames(6), frames(1, 9)):
            with open_board(board.url, TINY, SIDE, SIDE) as target:
                assert_right(list(target.run(inputs)), inputs)


def test_frames_are_spread_over_two_boards_and_come_back_in_order(board):
    inputs = frames(16)
    with virtual_board("arty_a7", SMALLEST, serial=True) as other:
        with open_target([board.url, other.url], TINY, SIDE, SIDE) as target:
            assert_right(list(target.run(inputs)), inputs)
        assert all(each.simulator.trace().words_written for each in (board, other))


def test_an_abandoned_run_leaks_nothing_into_the_next_and_a_reused_buffer_is_safe(board):
    def camera(inputs):
        buffer = inputs[0].copy()
        for frame in inputs:
            buffer[:] = frame
            yield buffer

    with open_board(board.url, TINY, SIDE, SIDE) as target:
        next(target.run(frames(8, 20)))
        assert_right(list(target.run(camera(frames(5)))), frames(5))


def test_junk_datagrams_during_a_run_change_nothing(board):
    rng, inputs = random.Random(0), frames(8)
    with socket.socket(type=socket.SOCK_DGRAM) as junk, open_board(board.url, TINY, SIDE, SIDE) as target:

        def noisy():
            for frame in inputs:
                for length in (0, 1, 20, 1460, 9000):
                    junk.sendto(rng.randbytes(length), (LOOPBACK, urlsplit(board.url).port))
                yield frame

        assert_right(list(target.run(noisy())), inputs)


def reset(board):
    with board.lock:
        board.simulator.reset()


def test_after_a_reset_the_model_is_loaded_again_and_no_frame_is_lost(board, caplog):
    inputs, results = frames(DEPTH + 6), []  # so that one is still to be sent at the second reset
    with open_board(board.url, TINY, SIDE, SIDE) as target:
        assert target.identity.engine == SMALLEST
        reset(board)
        for result in target.run(inputs):
            results.append(result)
            if len(results) == 4:
                reset(board)
    assert_right(results, inputs)
    assert caplog.text.count("connected to it again") == 2


def test_a_board_that_resets_at_every_run_is_an_error_and_not_a_loop(board, monkeypatch):
    def brown_out(link, packet):
        if decode(packet)[0].code == Command.RUN:
            reset(board)
        send(link, packet)

    send = UdpLink.send
    with open_board(board.url, TINY, SIDE, SIDE) as target:
        with monkeypatch.context() as patch, pytest.raises(UserError, match="the board was reset"):
            patch.setattr(UdpLink, "send", brown_out)
            list(target.run(frames(1)))
        assert_right(list(target.run(frames(2))), frames(2))


@pytest.mark.parametrize(("serial", "words"), [(False, "nothing listens"), (True, "check the port's name")])
def test_a_board_that_vanishes_is_a_clear_error_and_is_used_again_when_it_is_back(serial, words, tmp_path):
    threads, device, port = threading.active_count(), tmp_path / "device", 0

    def switch_on():
        board = served.enter_context(virtual_board("arty_a7", SMALLEST, serial, port))
        if serial:  # as udev names a USB adapter, whichever number it gets
            device.symlink_to(board.url.removeprefix("serial://"))
            served.callback(device.unlink)
        return f"serial://{device}" if serial else board.url

    with ExitStack() as served:
        url = switch_on()
        port = 0 if serial else urlsplit(url).port
        with open_board(url, TINY, SIDE, SIDE, patience=2) as target:
            served.close()
            with pytest.raises(UserError, match=words):
                list(target.run(frames(2)))
            switch_on()
            assert_right(list(target.run(frames(2))), frames(2))
    assert threading.active_count() <= threads + 1  # tqdm keeps one


def test_a_serial_port_that_fails_in_use_is_named():
    with ExitStack() as served:
        board = served.enter_context(virtual_board("arty_a7", SMALLEST, serial=True))
        with open_link(board.url) as link, pytest.raises(UserError, match="check the USB cable"):
            served.close()
            Session(link)


def test_a_run_that_is_resumed_after_the_board_is_released_is_an_error(board):
    with open_board(board.url, TINY, SIDE, SIDE) as target:
        results = target.run(frames(12))
        next(results)
    with pytest.raises(UserError, match="released while a stream"):
        list(results)


def test_an_idle_client_keeps_its_claim_and_an_idle_board_is_not_clocked(board):
    with open_board(board.url, TINY, SIDE, SIDE) as target:
        clock = board.simulator.state.clock
        with open_link(board.url) as link, pytest.raises(UserError, match="busy with another"), Session(link):
            pass
        assert board.simulator.state.clock - clock < 50_000  # in more than three seconds
        assert_right(list(target.run(frames(1))), frames(1))
    time.sleep(0.3)
    assert board.simulator.state.quiet


def test_a_killed_client_is_outwaited(board):
    script = (
        "import itertools, sys; from bmyolo.targets.links import open_board; from tests.board_rig import *\n"
        "with open_board(sys.argv[1], TINY, SIDE, SIDE) as target:\n"
        "    for _ in target.run(itertools.cycle(frames(3, 30))): print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script, board.url], cwd=ROOT, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline()
        client.kill()
    with open_board(board.url, TINY, SIDE, SIDE) as target:
        assert_right(list(target.run(frames(3))), frames(3))


def test_a_silent_port_is_an_error_with_advice():
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((LOOPBACK, 0))
        url = f"udp://{LOOPBACK}:{silent.getsockname()[1]}"
        with pytest.raises(SilenceError, match="host-ip"), open_board(url, TINY, SIDE, SIDE, patience=0.1):
            pass


@pytest.mark.parametrize(
    "url",
    [
        "udp://",
        "udp://127.0.0.1:0",
        "udp://127.0.0.1:70000",
        "udp://127.0.0.1:x",
        "udp://127.0.0.1/a",
        "udp://[",
        "ref",
        "serial://",
        "serial://{}?baud=fast",
        "serial://{}?baud=0",
        "serial://{}?speed=1",
        "serial://{}",
    ],
)
def test_a_bad_url_is_one_line(url, tmp_path):
    with pytest.raises(UserError) as caught, open_link(url.format(tmp_path / "absent")):
        pass
    assert "\n" not in str(caught.value) and ";" in str(caught.value)
