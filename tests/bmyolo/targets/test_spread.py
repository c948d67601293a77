import itertools
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bmyolo.targets.read_ahead import read_ahead
from bmyolo.targets.spread import Spread
from ref_model.support.errors import UserError


class Pipelined:
    """Like a board, it takes up to ``depth`` frames at once, and works on them in a thread of its own."""

    def __init__(self, depth=1, delay=0.0, fails_at=None):
        self.depth, self.delay, self.fails_at, self.done = depth, delay, fails_at, 0

    def _compute(self, frame):
        time.sleep(self.delay)
        if self.done == self.fails_at:
            raise UserError("unplugged")
        self.done += 1
        return frame

    def run(self, frames, live, score=0):
        with ThreadPoolExecutor(1) as engine:
            yield from read_ahead(frames, lambda frame: engine.submit(self._compute, frame), self.depth)


def test_results_keep_their_order_and_every_target_works():
    targets = [Pipelined(3, 0.002), Pipelined(20, 0.001), Pipelined(1, 0.001)]
    assert list(Spread(targets).run(range(200))) == list(range(200))
    assert all(target.done for target in targets)


def test_it_reads_only_a_little_ahead_and_stops_when_closed():
    threads, frames = threading.active_count(), itertools.count()
    results = Spread([Pipelined(2), Pipelined(2)]).run(frames)
    assert list(itertools.islice(results, 5)) == list(range(5))
    time.sleep(0.05)
    results.close()
    assert next(frames) < 30
    assert threading.active_count() == threads


def test_a_failure_follows_the_results_before_it():
    got = []
    with pytest.raises(UserError, match="unplugged"):
        got.extend(Spread([Pipelined(2, 0.001), Pipelined(2, fails_at=3)]).run(itertools.count()))
    assert got == list(range(len(got)))


def test_a_failure_in_the_frames_reaches_the_caller():
    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(Spread([Pipelined(4, 0.01), Pipelined(4, 0.01)]).run(1 / n for n in (2, 1, 0)))
    assert got == [0.5, 1]


def test_a_failure_is_reported_while_the_source_blocks():
    triggers = queue.SimpleQueue()
    triggers.put(0)
    with pytest.raises(UserError, match="unplugged"):
        next(Spread([Pipelined(2, fails_at=0), Pipelined(2, fails_at=0)]).run(iter(triggers.get, None)))
    triggers.put(None)


def test_a_target_that_fails_before_its_first_frame_is_reported():
    class Broken:
        def run(self, frames, live, score=0):
            raise UserError("no simulator")

    with pytest.raises(UserError, match="no simulator"):
        list(Spread([Broken(), Broken()]).run(range(5)))
