"""From Verilog to FASM: map, pack, place, build the periphery, route and time."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ref_model.support.files import write_atomically
from ref_model.support.progress import progress

from ...design import Pin
from ..xray.database import Database
from ..xray.toolchain import Tools
from . import report
from .device import Device, read_device
from .fasm import slice_features, switch_features
from .mapping import map_to_cells
from .netlist import Netlist, read_netlist
from .pack.atoms import QUARTERS, Packing, pack
from .pack.connections import Connections, find_connections
from .pack.logic import sort_cells
from .pack.pairs import find_neighbours, find_pairs
from .periphery import Periphery, build_periphery
from .place.placement import Placement, place, spread_out
from .place.problem import COLUMN_PITCH, LUT, Problem
from .route.graph import read_interconnect
from .route.lookahead import build_lookahead, distance_delays
from .route.negotiation import Routing, route_design
from .route.requests import collect_requests
from .timing.analysis import Timer
from .timing.clocks import find_clocks
from .timing.delays import carry_delays
from .timing.graph import build_timing_graph

_UNPLACED_NS = 0.7  # a typical connection's delay
_CROWDED = 0.84  # of the LUTs: the rest is lost between control sets, or carries signals into flip-flops
_ATTEMPTS, _NEAR_MISS_NS = 4, 0.6  # another placement may make up so much

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Routed:
    fasm: Path
    timing: dict[str, dict[str, Any]]  # by clock
    area: dict[str, dict[str, float]]  # by resource


def _pack(
    netlist: Netlist, pad_mhz: Mapping[str, float], device: Device, sites: Mapping[str, str], delays: NDArray, seed: int
) -> tuple[Packing, Connections, Problem]:
    """A first packing shows which LUTs have the slack to share a site. On a crowded chip, neighbours share too."""
    logic, carries = sort_cells(netlist), carry_delays(device.database.root)
    clocks = find_clocks(netlist, logic.hard, pad_mhz)

    def packed(partners: dict[int, int]) -> tuple[Packing, Connections, Problem]:
        with progress("Packing"):
            packing = pack(logic, netlist, partners)
            wiring = find_connections(packing)
            timer = Timer(build_timing_graph(netlist, packing, wiring, clocks, carries))
            return packing, wiring, Problem(netlist, packing, wiring, timer, device, sites, delays)

    packing, wiring, problem = packed({})
    partners = find_pairs(packing, problem.timer.analyse(np.full(len(wiring), _UNPLACED_NS)).vertices)
    packing, wiring, problem = packed(partners)
    room = int(_CROWDED * QUARTERS * np.count_nonzero(device.slices))
    if (excess := int(np.count_nonzero(problem.atoms.kinds == LUT)) - room) <= 0:
        return packing, wiring, problem
    places = spread_out(problem, np.random.default_rng(seed))
    slack = problem.timer.analyse(problem.estimate(places)).vertices
    neighbours = find_neighbours(packing, slack, places * (COLUMN_PITCH, 1), excess)
    log.info("The chip is crowded, so %s more LUTs share a site", f"{len(neighbours):,}")
    return packed(partners | neighbours)


def route(
    sources: Mapping[str, str],
    top: str,
    pins: Sequence[Pin],
    pad_mhz: Mapping[str, float],
    part: str,
    tools: Tools,
    folder: Path,
    seed: int = 1,
) -> Routed:
    """``sources`` is Verilog by file name, and ``pad_mhz`` the clock on each port that has one.

    The FASM, the timing report and a picture of the placement go in ``folder``, whether or not timing is met.
    """
    folder.mkdir(parents=True, exist_ok=True)
    netlist = read_netlist(map_to_cells(sources, top, folder), top)
    with progress("Reading the chip's database"):
        device = read_device(Database(tools.database, part))
        interconnect = read_interconnect(device)
        lookahead = build_lookahead(device, interconnect)

    sites, delays = {pin.port: pin.site for pin in pins}, distance_delays(device, interconnect, lookahead)
    packing, wiring, problem = _pack(netlist, pad_mhz, device, sites, delays, seed)
    timer = problem.timer
    tried: list[tuple[Placement, Periphery, Routing]] = []
    for attempt in range(_ATTEMPTS):
        log.info("Placing %s cells", f"{len(packing.atoms):,}")
        placement = place(problem, seed, attempt)
        log.info("Routing the clocks and pads with nextpnr, then %s connections", f"{len(wiring):,}")
        periphery = build_periphery(netlist, packing, wiring, placement, device, tools, part, pins, folder, seed)
        requests = collect_requests(packing, wiring, placement, periphery, interconnect)
        routing = route_design(interconnect.graph, lookahead, requests, timer, problem.estimate(placement.tiles), seed)
        tightest = timer.graph.clocks[timer.graph.end_clocks[routing.slack.ends.argmin()]]
        log.info("Routed. The least slack is %.2f ns, on %s", routing.slack.worst, tightest.name)
        tried.append((placement, periphery, routing))
        if not -_NEAR_MISS_NS < routing.slack.worst < 0:
            break
    placement, periphery, routing = max(tried, key=lambda each: each[2].slack.worst)

    report.draw_placement(netlist, packing, placement, device, folder / report.PICTURE)
    features = [
        *periphery.features,
        *slice_features(packing, wiring, placement, routing.choices, device),
        *switch_features(routing.hops, interconnect, device),
    ]
    write_atomically(fasm := folder / f"{top}.fasm", "\n".join(features) + "\n")
    write_atomically(folder / report.PATHS, report.worst_paths(netlist, timer, routing.slack))
    return Routed(fasm, report.clock_figures(timer, routing.slack), report.area(packing, placement, device))
