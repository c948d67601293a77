"""PathFinder (McMurchie and Ebeling, 1995): route again and again, with shared nodes ever dearer, until none is shared.

Connections that are short of slack pay less for sharing, so the others make way for them.
"""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from ..timing.analysis import AMPLE_SLACK, Slack, Timer
from .graph import Graph
from .lookahead import Lookahead
from .requests import Requests
from .search import TAKEN, Routes, empty_routes, route_nets

MOST_PASSES = 300
_FIRST_PRESSURE, _PRESSURE_GROWTH, _MOST_PRESSURE, _RESTART_PRESSURE = 0.3, 1.25, 2000.0, 2.0
_CLOSING_PRESSURE = 50.0  # from here on only shared connections are routed again, and no longer late ones
_HISTORY_NS = 0.04  # added to a node's price in each pass that ends with it shared
_CRITICALITY = (0.1, 0.96)
_RELAXED_NS = 2.5  # of slack, from which on a connection counts as least critical
_MEMORY = 0.93  # a connection that was critical stays nearly so, or it would swing back and forth
_TIMING_PASSES = 6  # at the start, in which connections that are nearly late are routed again too
_NEARLY_LATE_NS = 0.3
_PATIENCE = 8  # legal routings in a row that bring no gain

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Routing:
    hops: NDArray[np.int32]  # every switch that is on, as ``box * switches + switch``
    choices: NDArray[np.int8]  # by connection: which pin of its LUT it reaches
    slack: Slack


def _by_connection(requests: Requests, values: NDArray, connections: int) -> NDArray:
    largest = np.zeros(connections + 1, values.dtype)  # the last takes the requests that belong to none
    np.maximum.at(largest, requests.connections, values)
    return largest[:-1]


def _by_request(requests: Requests, slack: Slack) -> NDArray:
    return np.append(slack.connections, AMPLE_SLACK)[requests.connections]


def _snapshot(requests: Requests, routes: Routes, slack: Slack) -> Routing:
    longest = routes.lengths.max()
    hops = np.unique(routes.paths[:, :longest][np.arange(longest) < routes.lengths[:, None]])
    return Routing(hops, _by_connection(requests, routes.choices, len(slack.connections)), slack)


def route_design(
    graph: Graph, look: Lookahead, requests: Requests, timer: Timer, estimate: NDArray, seed: int
) -> Routing:
    """The legal routing with the most slack that it finds. ``estimate`` is the placer's, of each connection's delay."""
    routes, scratch = empty_routes(len(requests.sources), len(look.node_places))
    routes.history[requests.taken] = TAKEN
    rng, slack = np.random.default_rng(seed), timer.analyse(estimate)
    criticality, again = np.zeros(len(requests.sources), np.float32), np.ones(len(requests.sources), bool)
    best: Routing | None = None
    spare, pressure, fruitless = _by_request(requests, slack), _FIRST_PRESSURE, 0
    nets = np.arange(len(requests.net_starts) - 1)
    with progress("Routing", unit="pass") as bar:
        for number in range(MOST_PASSES):
            urgency = np.clip(1 - (spare - min(slack.worst, 0) / 2) / _RELAXED_NS, 0, 1) ** 2
            criticality = np.maximum(np.interp(urgency, (0, 1), _CRITICALITY), criticality * _MEMORY).astype(np.float32)
            order = np.lexsort((-criticality, requests.sources))
            nets = np.roll(nets, rng.integers(len(nets)))
            if route_nets(graph, look, requests, routes, scratch, nets, order, criticality, again, pressure) >= 0:
                raise UserError("a pin cannot be reached by any route; try another --seed")
            slack = timer.analyse(_by_connection(requests, routes.delays, len(estimate)))
            shared = np.flatnonzero(routes.users > 1)
            routes.history[shared] += _HISTORY_NS * (routes.users[shared] - 1)
            bar.set_postfix_str(f"{len(shared):,} wires shared, worst slack {slack.worst:.2f} ns", refresh=False)
            bar.update()
            log.debug("pass %d: %s, %d late", number, bar.postfix, np.count_nonzero(slack.ends < 0))
            spare = _by_request(requests, slack)
            pressure = min(pressure * _PRESSURE_GROWTH, _MOST_PRESSURE)
            again = spare < (
                _NEARLY_LATE_NS if number < _TIMING_PASSES else 0 if pressure < _CLOSING_PRESSURE else -np.inf
            )
            if not len(shared):
                fruitless = 0 if best is None or slack.worst > best.slack.worst + 0.01 else fruitless + 1
                if best is None or slack.worst > best.slack.worst:
                    best = _snapshot(requests, routes, slack)
                if slack.worst >= 0 or fruitless == _PATIENCE:
                    break
                pressure, again = _RESTART_PRESSURE, spare < _NEARLY_LATE_NS / 2
    if best is None:
        raise UserError(f"the design is too crowded to route ({len(shared):,} wires still shared); lower --pixels")
    return best
