"""What a user wants to know of a routed design: each clock's slack, the slowest paths, the area, and a picture."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ref_model.support.files import atomic_path

from .device import BLOCK_RAM_ROWS, Device
from .netlist import Netlist
from .pack.atoms import QUARTERS, Atom, Packing
from .place.placement import Placement
from .timing.analysis import Slack, Timer
from .timing.delays import CLOCK_UNCERTAINTY

PATHS, PICTURE = "timing.rpt", "placement.png"
_PATHS_A_CLOCK, _ENDS_SEARCHED = 8, 200

_SLICE_PIXELS = (5, 4)
_FREE, _BLOCK_RAM = "#e8e8e8", "#202020"
_PARTS = {  # a net belongs to the first whose pattern its name holds
    "array, even rows": (r"\.(unit|relay)_\d*[02468]_", "#1f6fb4"),
    "array, odd rows": (r"\.(unit|relay)_\d+_", "#8fc1e8"),
    "rest of the engine": (r"\.engine\.", "#3a9d4f"),
    "DDR3": (r"\.dram\.", "#d1412f"),
    "Ethernet": (r"\.ethernet\.", "#f0a020"),
    "other logic": ("", "#9467bd"),
}


def clock_figures(timer: Timer, slack: Slack) -> dict[str, dict[str, Any]]:
    """``mhz`` is the fastest that a clock could run, and ``needed_mhz`` what it is held to."""
    figures = {}
    for clock, end in timer.worst_ends(slack).items():
        spare = float(slack.ends[end])
        figures[clock.name] = {
            "mhz": round(1000 / max(clock.period - spare, CLOCK_UNCERTAINTY), 2),
            "needed_mhz": round(1000 / clock.period, 2),
            "slack_ns": round(spare, 3),
            "met": spare >= 0,
        }
    return figures


def _distinct_paths(netlist: Netlist, timer: Timer, slack: Slack, ends: np.ndarray) -> Iterator[str]:
    """One for each pair of registers, whatever their bits and copies."""
    seen: set[str] = set()
    for end in ends[np.argsort(slack.ends[ends])][:_ENDS_SEARCHED]:
        steps = [(netlist.names.get(net, "(unnamed)"), arrival) for net, arrival in timer.path(slack, end)]
        pair = re.sub(r"\d+", "", steps[0][0] + steps[-1][0])
        if pair not in seen and len(seen) < _PATHS_A_CLOCK:
            seen.add(pair)
            yield f"\n  slack {slack.ends[end]:.3f}"
            yield from (f"    {arrival:7.3f}  {name}" for name, arrival in steps)


def worst_paths(netlist: Netlist, timer: Timer, slack: Slack) -> str:
    lines = [f"Set-up paths, with the time in ns at each net's source. Slack is less {CLOCK_UNCERTAINTY} ns for skew."]
    for number, clock in enumerate(timer.graph.clocks):
        lines.append(f"\nClock {clock.name}: {clock.mhz:g} MHz, held to {clock.period:.3f} ns")
        lines += _distinct_paths(netlist, timer, slack, np.flatnonzero(timer.graph.end_clocks == number))
    return "\n".join(lines) + "\n"


def area(packing: Packing, placement: Placement, device: Device) -> dict[str, dict[str, float]]:
    """A LUT counts whether it holds logic, memory, or only a wire to a carry chain or a flip-flop."""
    slices, atoms = list(placement.slices()), packing.atoms
    in_luts = [atoms[quarter.atom] for quarters in slices for quarter in quarters if quarter.atom is not None]
    hard = Counter(atom.hard.type for atom in atoms if atom.hard)
    available = int(np.count_nonzero(device.slices))
    flops = sum(bool(atom.flop) + bool(atom.second_flop) for atom in atoms)
    return {
        "slice": {"used": len(slices), "available": available},
        "lut": {
            "used": len(in_luts),
            "as_wires": packing.wire_luts + sum(atom.loose for atom in in_luts),
            "available": QUARTERS * available,
        },
        "ff": {"used": flops, "available": 2 * QUARTERS * available},
        "bram36": {"used": hard["RAMB36E1"] + hard["RAMB18E1"] / 2},
        "control_set": {"used": len({atom.control for atom in atoms} - {None})},
    }


def _names(netlist: Netlist, atom: Atom) -> Iterator[str]:
    nets = [
        *atom.lut_inputs,
        *([atom.flop.q] if atom.flop else []),
        *(atom.memory.pins.values() if atom.memory else []),
    ]
    return (netlist.names[net] for net in nets if net in netlist.names)


def draw_placement(netlist: Netlist, packing: Packing, placement: Placement, device: Device, path: Path) -> None:
    """Each slice has the colour of the part that most of its nets belong to."""
    (width, height), (columns, rows) = _SLICE_PIXELS, device.slices.shape
    image = Image.new("RGB", (columns * width + 150, rows * height), "white")
    draw = ImageDraw.Draw(image)

    def fill(column: int, row: int, colour: str, size: tuple[int, int] = (1, 1)) -> None:
        left, top = column * width, (rows - row - size[1]) * height
        draw.rectangle((left, top, left + size[0] * width - 1, top + size[1] * height - 1), colour)

    for column, row in np.argwhere(device.slices).tolist():
        fill(column, row, _FREE)
    patterns = [(re.compile(pattern), colour) for pattern, colour in _PARTS.values()]
    for quarters in placement.slices():
        atoms = (packing.atoms[index] for quarter in quarters for index in quarter.atoms)
        names = [name for atom in atoms for name in _names(netlist, atom)] or [""]
        votes = Counter(next(colour for pattern, colour in patterns if pattern.search(name)) for name in names)
        fill(2 * quarters[0].tile[0] + quarters[0].side, quarters[0].tile[1], votes.most_common(1)[0][0])
    for (x, y), _ in placement.block_rams.values():
        fill(2 * x, y - BLOCK_RAM_ROWS // 2, _BLOCK_RAM, (2, BLOCK_RAM_ROWS - 1))
    legend = {name: colour for name, (_, colour) in _PARTS.items()} | {"block RAM": _BLOCK_RAM, "free slice": _FREE}
    for line, (name, colour) in enumerate(legend.items()):
        left, top = columns * width + 10, 10 + 20 * line
        draw.rectangle((left, top, left + 12, top + 12), colour)
        draw.text((left + 18, top), name, "black", font_size=12)
    with atomic_path(path) as temporary:
        image.quantize().save(temporary, "PNG")
