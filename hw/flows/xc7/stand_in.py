"""The design that nextpnr is given: the hard blocks, with stubs in place of the logic.

A LUT stands for the logic on each of their pins, and one flip-flop for each slice that needs a clock. Each stub is
fixed at a LUT of its own, by which its route is known in the FASM.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ..xray.database import Tile
from ..xray.toolchain import Flavour
from .device import Device, tile_place
from .netlist import HIGH, Netlist
from .pack.atoms import Packing
from .pack.connections import Connections
from .place.placement import Placement

_LUTS_OF_A_TILE = [(side, letter) for letter in "ABCD" for side in (0, 1)]
_BUFFER = {"INIT": "10"}
# A PLL's wires leave the router's usual bounding box, all of which it would search before it looked outside.
_SETTINGS = {"router2/bbMargin/x": 8, "router2/bbMargin/y": 8}


class LutPlace(NamedTuple):
    tile: tuple[int, int]
    side: int  # which of the tile's two slices
    letter: str


class Stub(NamedTuple):
    """What the hard block at its other end is."""

    kind: Literal["sink", "source"]
    number: int  # of the connection for a sink, and of the net for a source


class _FreeLuts:
    def __init__(self, device: Device) -> None:
        self._tiles = list(device.logic_tiles)
        self._used = Counter[tuple[int, int]]()
        self._columns, self._rows = np.array(self._tiles).T

    def nearest_first(self, x: int, y: int) -> Iterator[LutPlace]:
        """Each one that is asked for is taken."""
        for index in np.argsort(abs(self._columns - x) + abs(self._rows - y), kind="stable"):
            tile = self._tiles[index]
            while (count := self._used[tile]) < len(_LUTS_OF_A_TILE):
                self._used[tile] += 1
                yield LutPlace(tile, *_LUTS_OF_A_TILE[count])


def place_stubs(packing: Packing, wiring: Connections, placement: Placement, device: Device) -> dict[LutPlace, Stub]:
    """Next to their blocks, which leaves nextpnr little to route."""
    by_block: dict[int, set[Stub]] = {index: set() for index, atom in enumerate(packing.atoms) if atom.hard}
    ends = zip(wiring.nets.tolist(), wiring.sources.tolist(), wiring.sinks.tolist(), strict=True)
    for connection, (net, source, sink) in enumerate(ends):
        if sink in by_block:
            by_block[sink].add(Stub("sink", connection))
        if source in by_block and net > HIGH:
            by_block[source].add(Stub("source", net))
    free = _FreeLuts(device)
    return {
        lut: stub
        for block, stubs in by_block.items()
        for stub, lut in zip(sorted(stubs), free.nearest_first(*placement.tiles[block]), strict=False)
    }


def _bel(flavour: Flavour, tile: Tile, site: str, index: int, bel: str) -> str:
    """The name of a place in the ``index``-th of a tile's sites of one kind."""
    if flavour == "debian":
        x, y = (index, 0) if site == "SLICE" else (0, index)
        return f"X{tile.x}Y{tile.y}/{site}_X{x}Y{y}.{bel}"
    return f"{sorted((name for name in tile.sites if name.startswith(site)), key=tile_place)[index]}/{bel}"


def _cell(kind: str, pins: Mapping[str, list[int]], directions: Mapping[str, str], **more: Any) -> dict[str, Any]:
    connections = {port: [net if net > HIGH else str(net) for net in nets] for port, nets in pins.items()}
    return {"type": kind, "connections": connections, "port_directions": dict(directions), **more}


def _clock_loads(packing: Packing, placement: Placement) -> Iterator[tuple[tuple[int, int], int, int]]:
    """The tile, side and clock of each slice that has one."""
    for quarters in placement.slices():
        atoms = [packing.atoms[index] for quarter in quarters for index in quarter.atoms]
        for clock in {user.clock for atom in atoms for user in (atom.control, atom.memory) if user}:
            yield quarters[0].tile, quarters[0].side, clock


def stand_in_module(
    netlist: Netlist,
    packing: Packing,
    wiring: Connections,
    placement: Placement,
    stubs: Mapping[LutPlace, Stub],
    device: Device,
    flavour: Flavour,
) -> dict[str, Any]:
    """As Yosys would write it."""
    hard = {index: atom.hard for index, atom in enumerate(packing.atoms) if atom.hard}
    pins = {index: {port: list(nets) for port, nets in cell.pins.items()} for index, cell in hard.items()}
    cells, undriven = {}, netlist.new_net()

    def add_to_slice(tile: tuple[int, int], side: int, bel: str, kind: str, nets: dict[str, int], **more: Any) -> None:
        name = _bel(flavour, device.logic_tiles[tile], "SLICE", side, bel)
        directions = {port: "output" if port == "O" else "input" for port in nets}
        connections = {port: [net] for port, net in nets.items()}
        cells[name] = _cell(kind, connections, directions, attributes={"PLACE": name}, **more)

    for (tile, side, letter), (kind, number) in stubs.items():
        if kind == "sink":
            port, bit = re.findall(r"(\w+)\[(\d+)\]", wiring.sink_pins[number])[0]
            pins[wiring.sinks[number]][port][int(bit)] = own = netlist.new_net()
        nets = {"I0": undriven, "O": own} if kind == "sink" else {"I0": number}
        add_to_slice(tile, side, f"{letter}6LUT", "LUT1", nets, parameters=_BUFFER)
    for index, cell in hard.items():
        cells[cell.name] = _cell(cell.type, pins[index], cell.directions, parameters=cell.parameters)
        if index in placement.block_rams:
            tile, half = placement.block_rams[index]
            bel = _bel(flavour, device.block_rams[tile], cell.type.removesuffix("E1"), half, cell.type)
            cells[cell.name]["attributes"] = {"PLACE": bel}
    for tile, side, clock in _clock_loads(packing, placement):
        add_to_slice(tile, side, "AFF", "FDRE", {"C": clock, "D": undriven})
    ports = {name: {"direction": direction, "bits": nets} for name, (direction, nets) in netlist.ports.items()}
    names = {name: {"bits": port["bits"]} for name, port in ports.items()}
    return {"attributes": {"top": "1"}, "settings": _SETTINGS, "ports": ports, "cells": cells, "netnames": names}
