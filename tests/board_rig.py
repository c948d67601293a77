"""A small network, a simulated board and a bad link, for the tests of the driver and the link gateware."""

import random
from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from hw.config import SMALLEST
from hw.driver.pipeline import Pipeline
from hw.driver.session import Session
from ref_model.fixed import run_backbone
from ref_model.frame_coding import FINE
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame
from sim.board.simulator import Simulator
from sim.board.timed_link import SimulatedLink

SIDE = 32
_TINY_LAYERS = [LayerShape(4, group=1, size=1, stride=2, pool=2), LayerShape(4, size=1), LayerShape(4, pool=2)]
TINY = replace(seeded_backbone(_TINY_LAYERS), frame_coding=FINE)


@pytest.fixture
def link():
    """To a fresh board with the smallest engine, in simulated time."""
    with Simulator("arty_a7", SMALLEST) as simulator:
        yield SimulatedLink(simulator)


@contextmanager
def loaded(link, backbone=TINY, every_map=False):
    session = Session(link)
    pipeline = Pipeline(session, backbone, SIDE, SIDE, every_map)
    with session:
        session.load(pipeline.program)
        yield session, pipeline


def frames(count, first=0):
    return [seeded_frame(SIDE, SIDE, first + seed) for seed in range(count)]


def assert_right(results, inputs, backbone=TINY):
    for result, frame in zip(results, inputs, strict=True):
        expected = run_backbone(backbone, frame)
        assert set(result.maps) >= set(backbone.outputs) and result.cycles > 0
        for node, codes in result.maps.items():
            np.testing.assert_array_equal(codes, expected[node])


class BadLink:
    """Each way, each of four mishaps befalls ``rate`` of the packets. A late one is up to 60 packets late."""

    def __init__(self, link, rate, seed=0):
        self._link, self.rate, self._random = link, rate, random.Random(seed)
        self.name, self.advice, self.shortest_timeout, self.now = (
            link.name,
            link.advice,
            link.shortest_timeout,
            link.now,
        )
        self._late = {"out": [], "in": []}
        self._arrived = deque()
        self.unplugged_until = 0
        self.mishaps = Counter()

    def _mangle(self, way, packet):
        if self.now() < self.unplugged_until:
            return []
        rate, late = self.rate, self._late[way]
        (mishap,) = self._random.choices(["drop", "repeat", "delay", "damage", None], [rate] * 4 + [1 - 4 * rate])
        self.mishaps[mishap] += 1
        due = [held for wait, held in late if wait == 0]
        late[:] = [(wait - 1, held) for wait, held in late if wait]
        if mishap in ("repeat", "delay"):
            late.append((self._random.choice([0, 0, 1, 3, 10, 60]), packet))
        if mishap == "damage":
            damaged = bytearray(packet)
            damaged[self._random.randrange(len(packet))] ^= self._random.randrange(1, 256)
            packet = bytes(damaged[: self._random.choice([len(packet), self._random.randrange(1, len(packet))])])
        return ([] if mishap in ("drop", "delay") else [packet]) + due

    def send(self, packet):
        for each in self._mangle("out", packet):
            self._link.send(each)

    def receive(self, timeout):
        if not self._arrived and (packet := self._link.receive(timeout)):
            self._arrived.extend(self._mangle("in", packet))
        return self._arrived.popleft() if self._arrived else None
