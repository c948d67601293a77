import time
from contextlib import closing

from bmyolo.bench.instant_board import InstantBoard
from hw.driver.pipeline import Pipeline
from hw.driver.session import Session
from ref_model.fixed import run_backbone
from ref_model.seeded import seeded_backbone
from sim.board.timed_link import stream
from tests.board_rig import SIDE, assert_right, frames


def test_the_driver_gets_the_maps_that_it_holds_from_every_slot():
    backbone, inputs = seeded_backbone(), frames(1) * 70
    maps = run_backbone(backbone, inputs[0])
    with closing(InstantBoard("arty_a7", time.perf_counter)) as link:
        pipeline = Pipeline(session := Session(link), backbone, SIDE, SIDE)
        link.hold(pipeline.program, {node: maps[node] for node in backbone.outputs})
        assert_right(list(stream(pipeline, inputs))[-3:], inputs[-3:], backbone)
    assert link.seconds > 0 and session.channel.resent == 0
