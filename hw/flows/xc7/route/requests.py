"""What the router is asked for: the node that each connection starts from, and the pins that it may end on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..netlist import HIGH, LOW
from ..pack.atoms import SHARED_INPUTS, Packing
from ..pack.connections import ANY_LUT_PIN, LOOSE_D, Connections
from ..periphery import BoxWire, Periphery
from ..place.placement import Placement, Quarter
from ..timing.delays import OUTPUT_MUX
from .graph import Interconnect

LUT_PINS = 6
NO_NODE = NO_CONNECTION = -1
_CONSTANT_WIRES = {LOW: "GND_WIRE", HIGH: "VCC_WIRE"}


class Requests(NamedTuple):
    """Sorted by source. A pin of a 36-kbit block RAM is two pins of the interconnect, so it makes two."""

    sources: NDArray[np.int32]  # nodes
    targets: NDArray[np.int32]  # (requests, 6): for a LUT, its pins in order; the rest is NO_NODE
    end_delays: NDArray[np.float32]  # (requests, 6): out of the source's slice, and from each target to its cell
    connections: NDArray[np.int32]
    net_starts: NDArray[np.int64]  # where the source changes
    taken: NDArray[np.int64]  # nodes that the periphery uses


def takes_second_flop(packing: Packing, quarter: Quarter) -> bool:
    """Whether the quarter's guest finds the first flip-flop taken, and so leaves by the multiplexer."""
    return quarter.atom is not None and packing.atoms[quarter.atom].flop is not None


class _Collector:
    def __init__(self, packing: Packing, placement: Placement, interconnect: Interconnect) -> None:
        self._packing, self._interconnect, self._rows = packing, interconnect, placement.rows
        self._homes = {
            atom: quarter for quarters in placement.slices() for quarter in quarters for atom in quarter.atoms
        }
        self.rows: list[tuple[int, int]] = []
        self.targets: list[list[int]] = []
        self.delays: list[list[float]] = []

    def node(self, place: tuple[int, int], wire: int | str) -> int:
        number = self._interconnect.wires[wire] if isinstance(wire, str) else wire
        return self._interconnect.graph.nodes.item(place[0] * self._rows + place[1], number)

    def slice_source(self, atom: int, pin: str) -> tuple[int, float]:
        home, mux = self._homes[atom], self._packing.atoms[atom].mux
        delay = OUTPUT_MUX[mux[0]] if pin == "MUX" and mux else 0
        if atom == home.guest and takes_second_flop(self._packing, home):
            pin, delay = "MUX", OUTPUT_MUX["5Q"]
        wire = self._interconnect.slice_pins[home.side][home.letter + pin.removeprefix("O6")].wire
        return self.node(home.tile, wire), delay

    def slice_targets(self, atom: int, pin: str) -> tuple[tuple[int, int], list[tuple[int, float]]]:
        home = self._homes[atom]
        if pin == LOOSE_D:
            pin = "X" if atom == home.guest else ANY_LUT_PIN
        if pin == ANY_LUT_PIN:
            count = SHARED_INPUTS if self._packing.atoms[atom].o5 else LUT_PINS  # the sixth then stays high
            names = [f"{home.letter}{number + 1}" for number in range(count)]
        else:
            names = [pin if pin in ("CE", "SR", "WE") else home.letter + pin]
        pins = map(self._interconnect.slice_pins[home.side].__getitem__, names)
        return home.tile, [(self.node(home.tile, pin.wire), pin.delay) for pin in pins]

    def add(self, source: tuple[int, float], targets: list[tuple[int, float]], connection: int) -> None:
        spare = LUT_PINS - len(targets)
        self.rows.append((source[0], connection))
        self.targets.append([node for node, _ in targets] + [NO_NODE] * spare)
        self.delays.append([source[1] + delay for _, delay in targets] + [0] * spare)


def collect_requests(
    packing: Packing, wiring: Connections, placement: Placement, periphery: Periphery, interconnect: Interconnect
) -> Requests:
    collector = _Collector(packing, placement, interconnect)

    def source(net: int, atom: int, near: tuple[int, int]) -> tuple[int, float]:
        if net in _CONSTANT_WIRES:  # each switch box has its own
            return collector.node(near, _CONSTANT_WIRES[net]), 0
        if net in periphery.sources:
            return collector.node(*periphery.sources[net]), 0
        return collector.slice_source(atom, wiring.source_pins[net])

    def add_hard_pins(net: int, atom: int, pins: list[BoxWire], connection: int) -> None:
        for place, wire in pins:
            collector.add(source(net, atom, place), [(collector.node(place, wire), 0)], connection)

    ends = zip(wiring.nets.tolist(), wiring.sources.tolist(), wiring.sinks.tolist(), wiring.sink_pins, strict=True)
    for connection, (net, driver, sink, pin) in enumerate(ends):
        if packing.atoms[sink].hard:
            add_hard_pins(net, driver, periphery.sinks[connection], connection)
        else:
            place, targets = collector.slice_targets(sink, pin)
            collector.add(source(net, driver, place), targets, connection)
    for net, pins in periphery.other_sinks.items():
        add_hard_pins(net, NO_NODE, pins, NO_CONNECTION)
    sources, connections = np.array(collector.rows, np.int32).T
    order = np.argsort(sources, kind="stable")
    return Requests(
        sources[order],
        np.array(collector.targets, np.int32)[order],
        np.array(collector.delays, np.float32)[order],
        connections[order],
        np.append(np.unique(sources[order], return_index=True)[1], len(order)),
        np.array([collector.node(place, wire) for place, wire in periphery.taken if wire in interconnect.wires], int),
    )
