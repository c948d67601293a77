import itertools
import queue
import threading
import weakref
from concurrent.futures import Future

import pytest

from bmyolo.targets.read_ahead import _turns, read_ahead, read_until

WAIT = 30  # seconds; only a failing test waits so long


def test_a_quick_source_fills_the_depth_and_no_more():
    source, submitted = itertools.count(), queue.SimpleQueue()

    def submit(item):
        future = Future()
        submitted.put(future)
        if item == 0:
            future.set_result("first")
        return future

    results = read_ahead(source, submit, depth=4)
    assert next(results) == "first"
    futures = [submitted.get(timeout=WAIT) for _ in range(4)]  # while the caller works on the first
    futures[1].set_result("second")
    assert next(results) == "second"
    submitted.get(timeout=WAIT)
    results.close()
    assert next(source) == 5


def camera(closed, count):
    """Its stream closes while it waits for each frame."""
    for number in range(count):
        closed.set()
        yield number
    closed.set()


@pytest.mark.parametrize("kind", [iter, itertools.chain])  # one that can be referred to weakly, and one that cannot
def test_an_item_that_comes_after_its_stream_closed_goes_to_the_next_however_many_sources_wait(kind):
    before, events = set(_turns), [threading.Event() for _ in range(20)]
    sources = [kind(camera(closed, 2)) for closed in events]
    for source, closed in zip(sources, events, strict=True):
        assert list(read_until(source, closed)) == []
    assert [list(read_until(source, threading.Event())) for source in sources] == [[0, 1]] * 20
    assert set(_turns) <= before


@pytest.mark.parametrize("count", [0, 5])
def test_a_source_that_has_ended_or_been_dropped_is_not_kept_alive(count):
    before, closed = set(_turns), threading.Event()
    source = camera(closed, count)
    assert list(read_until(source, closed)) == []
    assert (id(source) in _turns) == bool(count)
    alive = weakref.ref(source)
    del source
    assert alive() is None and set(_turns) <= before
