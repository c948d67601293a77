"""Project X-Ray's description of one part: its tiles, its pins, and the bits behind each feature."""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ref_model.support.errors import UserError

from .toolchain import database_part

# A tile's settings and a block RAM's contents are in different frames, and described by different files.
_SEGBITS_SUFFIX = {"CLB_IO_CLK": ".db", "BLOCK_RAM": ".block_ram.db"}


class Bit(NamedTuple):
    frame: int  # from the tile's first
    position: int  # within that frame, from the tile's first word
    value: bool


@dataclass(frozen=True)
class Window:
    """The part of the frames that one tile owns: ``words`` words from ``offset``, in each of ``frames`` frames."""

    block: str
    address: int
    frames: int
    offset: int
    words: int
    layout: str  # the tile type whose bits apply: a _SING tile borrows half of a full tile's
    skipped_words: int  # of that layout, before this tile's first


@dataclass(frozen=True)
class Tile:
    name: str
    type: str
    x: int
    y: int
    windows: tuple[Window, ...]
    sites: tuple[str, ...]


@dataclass(frozen=True)
class Pin:
    name: str
    bank: str
    site: str
    tile: str
    half: int  # 0 for the features IOB_Y0, ILOGIC_Y0 and OLOGIC_Y0
    function: str


Segbits = dict[str, dict[int, tuple[Bit, ...]]]  # by feature, then by index; a plain feature has only index 0


def _tile(name: str, entry: dict[str, Any]) -> Tile:
    windows = []
    for block, bits in entry["bits"].items():
        alias = bits.get("alias", {"type": entry["type"], "start_offset": 0})
        place = (int(bits["baseaddr"], 16), bits["frames"], bits["offset"], bits["words"])
        windows.append(Window(block, *place, alias["type"], alias["start_offset"]))
    return Tile(name, entry["type"], entry["grid_x"], entry["grid_y"], tuple(windows), tuple(entry["sites"]))


def _bit(text: str) -> Bit:
    frame, position = text.lstrip("!").split("_")
    return Bit(int(frame), int(position), not text.startswith("!"))


class Database:
    def __init__(self, root: Path, part: str) -> None:
        self.root, self.part = root, database_part(part)
        self.part_file = root / self.part / "part.yaml"
        if not self.part_file.is_file():
            raise UserError(f"Project X-Ray does not know the part {part}: {self.part_file} is missing")
        self._segbits: dict[tuple[str, str], Segbits] = {}
        self._pseudo_pips: dict[str, dict[str, str]] = {}

    @cached_property
    def die_folder(self) -> Path:
        parts, devices = (
            yaml.safe_load((self.root / f"mapping/{name}.yaml").read_text()) for name in ("parts", "devices")
        )
        return self.root / devices[parts[self.part]["device"]]["fabric"]

    @cached_property
    def tiles(self) -> dict[str, Tile]:
        grid = json.loads((self.die_folder / "tilegrid.json").read_text())
        return {name: _tile(name, entry) for name, entry in grid.items()}

    @cached_property
    def pins(self) -> dict[str, Pin]:
        """The package's general-purpose pins, by name."""
        pins = {}
        for row in csv.DictReader((self.part_file.parent / "package_pins.csv").read_text().splitlines()):
            if "IOB33" in row["tile"]:
                half = int(row["site"][-1]) % 2
                pins[row["pin"]] = Pin(row["pin"], row["bank"], row["site"], row["tile"], half, row["pin_function"])
        return pins

    @cached_property
    def bank_tiles(self) -> dict[str, str]:
        """The tile that holds each I/O bank's shared settings."""
        banks = json.loads((self.part_file.parent / "part.json").read_text())["iobanks"]
        return {bank: f"HCLK_IOI3_{place}" for bank, place in banks.items()}

    def required_features(self) -> list[str]:
        """FASM lines that every design for this part needs."""
        return self._lines(f"{self.part}/required_features.fasm")

    def _lines(self, name: str) -> list[str]:
        path = self.root / name
        return list(filter(str.strip, path.read_text().splitlines())) if path.exists() else []

    def segbits(self, window: Window) -> Segbits:
        key = (window.layout, window.block)
        if key not in self._segbits:
            features: Segbits = {}
            for line in self._lines(f"segbits_{window.layout.lower()}{_SEGBITS_SUFFIX[window.block]}"):
                name, *bits = line.split()
                feature, _, index = name.partition(".")[2].rstrip("]").partition("[")
                features.setdefault(feature, {})[int(index or 0)] = tuple(map(_bit, bits))
            self._segbits[key] = features
        return self._segbits[key]

    def pseudo_pips(self, tile_type: str) -> dict[str, str]:
        """Connections that have no bits, as ``SINK.SOURCE``, each with its kind: always, default or hint."""
        if tile_type not in self._pseudo_pips:
            rows = map(str.split, self._lines(f"ppips_{tile_type.lower()}.db"))
            self._pseudo_pips[tile_type] = {name.partition(".")[2]: kind for name, kind in rows}
        return self._pseudo_pips[tile_type]
