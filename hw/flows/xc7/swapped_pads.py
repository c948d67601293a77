"""A way round a fault in openXC7's chip databases, which would exchange the Arty A7-35's DDR3 addresses 6 and 9.

They list a tile's sites in the order of their names as text, so the pads Y9 and Y10 each get the other's wires.
Their settings still go by name. So we ask for the other pin of such a pair, and move its settings back.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...design import Pin
from ..tools import run
from ..xray import database
from ..xray.toolchain import Tools
from .device import tile_place

_PROBE = Path(__file__).with_name("hooks") / "list_upper_pads.py"
_HALF = re.compile(r"(?P<site>\w+\.(?:IOB|ILOGIC|OLOGIC|IDELAY)_Y)(?P<half>[01])\.")


@dataclass(frozen=True)
class SwappedPads:
    pairs: dict[tuple[int, int], list[str]]  # the two package pins, by their tile's place

    def exchange(self, pins: Iterable[Pin]) -> list[Pin]:
        other = {pin: partner for pair in self.pairs.values() for pin, partner in zip(pair, pair[::-1], strict=True)}
        return [pin._replace(site=other.get(pin.site, pin.site)) for pin in pins]

    def restore(self, fasm: str) -> str:
        return "\n\n".join(map(self._restore_paragraph, fasm.split("\n\n")))

    def _restore_paragraph(self, paragraph: str) -> str:
        """Only a cell's settings are moved. Those among a net's switches follow its wires, and are right."""
        lines = [line for line in paragraph.splitlines() if not line.startswith("#")]
        of_a_cell = lines and all(_HALF.match(line) or line.endswith(".OUT_DIFF") for line in lines)
        if of_a_cell and tile_place(lines[0].partition(".")[0]) in self.pairs:
            return _HALF.sub(lambda found: f"{found['site']}{1 - int(found['half'])}.", paragraph)
        return paragraph


def swapped_pairs(upper_pads: Sequence[str], package_pins: Collection[database.Pin]) -> SwappedPads:
    """An upper pad truly has an even row."""
    tiles = {pin.tile for pin in package_pins if pin.site in upper_pads and pin.half}
    pairs = defaultdict(list)
    for pin in package_pins:
        if pin.tile in tiles:
            pairs[tile_place(pin.tile)].append(pin.name)
    return SwappedPads(dict(pairs))


def find_swapped_pads(tools: Tools, part: str, folder: Path) -> SwappedPads:
    """nextpnr is asked, since a later release may have them right."""
    if tools.flavour != "openxc7":
        return SwappedPads({})
    command = [*tools.nextpnr, "--chipdb", str(tools.chip_database(part)), "--run", str(_PROBE)]
    upper_pads = re.findall(r"^upper pad (\w+)$", run(command, folder, "pads.log", tools.environment()), re.MULTILINE)
    return swapped_pairs(upper_pads, database.Database(tools.database, part).pins.values())
