from dataclasses import replace

import numpy as np
import pytest

from hw.config import SMALLEST
from hw.driver.channel import SEQUENCES, BoardBusyError, SilenceError
from hw.driver.pipeline import Pipeline
from hw.driver.session import Session
from hw.packets import decode, encode
from hw.protocol import CLAIM_SECONDS, VERSION, Command
from ref_model.codes import value
from ref_model.fixed import run_backbone
from ref_model.frame_coding import COARSE, PLAIN
from ref_model.gates import Gate
from ref_model.seeded import SMALL, LayerShape, seeded_backbone
from ref_model.support.errors import UserError
from sim.board.timed_link import SimulatedLink, stream
from tests.board_rig import SIDE, TINY, BadLink, assert_right, frames, loaded

GATED_LAYERS = [(4, 2), (72, 2), (20, 1), (4, 1), (16, 1), (4, 1)]  # filters and stride


@pytest.mark.parametrize("every_map", [False, True])
def test_a_stream_of_frames_is_exact(link, every_map):
    backbone, inputs = seeded_backbone(SMALL), frames(4)
    with loaded(link, backbone, every_map) as (session, pipeline):
        results = list(stream(pipeline, inputs))
    assert_right(results, inputs, backbone)
    assert (len(results[0].maps) > len(backbone.outputs)) == every_map
    assert session.channel.resent == 0


@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.long)])
def test_a_link_that_drops_repeats_reorders_and_damages_gives_no_wrong_result(link, count):
    bad, inputs = BadLink(link, rate=0.05, seed=count), frames(count)
    with loaded(bad) as (_, pipeline):
        assert_right(list(stream(pipeline, inputs)), inputs)
    assert min(bad.mishaps.values()) > count / 2 and len(bad.mishaps) == 5


def gated(backbone):
    """At a score of one half, one gate opens the few cells where a channel is at its largest, and the other none."""
    values, ones = value(run_backbone(backbone, frames(1)[0])[3]).reshape(-1, 4), np.ones(4, np.float32)
    peaks = values.max(axis=0)
    rare = (values == peaks).sum(axis=0) < 8
    gates = Gate(3, (1, 2), ones, np.where(rare, -peaks, -99 * ones)), Gate(5, (4,), 0 * ones, -ones)
    return replace(backbone, outputs=(1, 2, 3, 4, 5), gates=gates)


@pytest.mark.parametrize(("coding", "rate"), [(COARSE, 0), (PLAIN, 0.05)])
def test_only_a_gates_open_cells_are_fetched_unless_the_whole_map_is_quicker(link, coding, rate):
    shapes = [LayerShape(filters, size=1, stride=stride) for filters, stride in GATED_LAYERS]
    backbone, inputs = gated(replace(seeded_backbone(shapes), frame_coding=coding)), frames(1) * 2
    with loaded(BadLink(link, rate), backbone) as (_, pipeline):
        few, every = (list(stream(pipeline, inputs, score)) for score in (0.5, 0))
    assert_right(every, inputs, backbone)
    for result, whole in zip(few, every, strict=True):
        cells = backbone.gates[0].open_cells(whole.maps[3], 0.5)
        assert 1 < cells.sum() < 20 and whole.maps[4].any() and not result.maps[4].any()
        np.testing.assert_array_equal(result.maps[1], whole.maps[1] * cells[..., None])
        np.testing.assert_array_equal(result.maps[2][cells], whole.maps[2][cells])


def test_sequence_numbers_wrap(link):
    """The board's 24 bits cannot be run through, so the link shifts the numbers on their way."""
    session = Session(link)
    with session:
        channel, send, receive = session.channel, link.send, link.receive
        offset = (SEQUENCES - 5 - channel._sequence) % SEQUENCES

        def shifted(packet, by):
            header, payload = decode(packet)
            return encode(header._replace(sequence=(header.sequence + by) % SEQUENCES), payload)

        channel._sequence = SEQUENCES - 5
        link.send = lambda packet: send(shifted(packet, -offset))
        link.receive = lambda timeout: (packet := receive(timeout)) and shifted(packet, offset)
        requests = [channel.post(Command.STATUS) for _ in range(10)]
        assert all(len(channel.wait(request)) == 16 for request in requests)
        assert channel.resent == 0


def test_a_model_is_loaded_once_and_again_if_it_differs_or_is_spoilt(link):
    def load(backbone):
        session = Session(link)
        with session:
            return session.load(Pipeline(session, backbone, SIDE, SIDE).program)

    other = seeded_backbone([LayerShape(4, size=1)])
    assert [load(TINY), load(TINY), load(other), load(TINY)] == [True, False, True, True]
    with Session(link) as session:
        session.write(3, bytes(range(16)))
    assert [load(TINY), load(TINY)] == [True, False]


def test_a_model_past_the_bitstreams_limits_is_refused_before_the_board_is_claimed(link):
    session = Session(link)
    session.identity = replace(session.identity, engine=replace(SMALLEST, map_depth=64))
    with pytest.raises(UserError, match=r"simulated link: backbone layer \d"):
        Pipeline(session, seeded_backbone([LayerShape(256, size=1), LayerShape(4)]), SIDE, SIDE)
    assert session.channel.sent == 1


def test_another_protocol_or_program_format_is_refused(link):
    session = Session(link)
    session.identity = replace(session.identity, program_format=0)
    with pytest.raises(UserError, match=r"format 0.*hw\.build"), session:
        pass
    send = link.send
    link.send = lambda packet: send(encode(decode(packet)[0]._replace(version=VERSION + 1)))
    with pytest.raises(UserError, match="protocol version"):
        Session(link)


def test_a_frame_of_the_wrong_shape_or_type_is_refused(link):
    pipeline = Pipeline(Session(link), TINY, SIDE, SIDE)
    for frame in (np.zeros((SIDE, 64, 3), np.uint8), np.zeros((SIDE, SIDE, 3))):
        with pytest.raises(ValueError, match="expected uint8"):
            pipeline.encode(frame)


@pytest.mark.parametrize("steps", [0, 1, 2, 3, 4, 5, 6])
def test_a_reset_mid_frame_is_a_clear_error_and_the_next_run_is_right(link, steps):
    inputs, results = frames(3), []
    with loaded(link) as (_, pipeline), pytest.raises(UserError, match="the board was reset"):
        for frame in inputs:
            pipeline.submit(pipeline.encode(frame))
        for step in range(10_000):
            if step == steps:
                link.simulator.reset()
            if job := pipeline.step():
                results.append(job.result())
    assert_right(results, inputs[: len(results)])
    with loaded(link) as (_, pipeline):
        assert_right(list(stream(pipeline, frames(1, 9))), frames(1, 9))


def test_a_short_unplugging_is_ridden_out_and_a_long_one_is_an_error(link):
    bad, inputs = BadLink(link, rate=0), frames(6)
    with loaded(bad) as (session, pipeline):
        results = stream(pipeline, inputs + inputs)
        first = next(results)
        bad.unplugged_until = bad.now() + 4
        assert_right([first, *(next(results) for _ in inputs[1:])], inputs)
        bad.unplugged_until, unplugged = float("inf"), bad.now()
        with pytest.raises(SilenceError, match="no answer"):
            list(results)
        assert bad.now() - unplugged < session.channel.patience + 2


def test_a_client_that_dies_mid_run_is_outwaited_and_leaves_nothing_stale(link):
    backbone = seeded_backbone(SMALL)
    dead = Session(link).__enter__()
    pipeline = Pipeline(dead, backbone, SIDE, SIDE)
    dead.load(pipeline.program)
    pipeline.submit(pipeline.encode(frames(1)[0]))
    while pipeline.jobs[0].started is None:
        pipeline.step()
    assert dead.status().busy
    link.simulator.state.ticks = 100  # its claim runs out while the engine is still running
    with loaded(SimulatedLink(link.simulator, port=2), backbone) as (_, pipeline):
        assert_right(list(stream(pipeline, frames(2, 5))), frames(2, 5), backbone)

    Session(link).__enter__()
    died = link.now()
    with Session(link):
        assert CLAIM_SECONDS - 0.2 < link.now() - died < CLAIM_SECONDS + 0.5


def test_a_second_client_is_told_that_the_board_is_busy(link):
    with Session(link) as first:
        second = SimulatedLink(link.simulator, port=2)
        send = second.send
        second.send = lambda packet: (first.status(), send(packet))
        with pytest.raises(BoardBusyError, match="busy with another client"), Session(second):
            pass
        assert not first.status().busy


def test_an_engine_that_never_finishes_is_an_error(link):
    with loaded(link) as (_, pipeline), pytest.raises(UserError, match="still running"):
        link.simulator.state.array_per_1000 = 0
        list(stream(pipeline, frames(1)))
