"""A board's bitstream for the Artix-7 with open tools: ``xc7`` routes the design, and ``xray`` assembles it."""

from dataclasses import dataclass
from pathlib import Path

from ref_model.support.errors import UserError

from ..design import CLOCK_NETS, TOP, Design
from .tools import BITSTREAM, Implementation, lower_array_mhz
from .xray.toolchain import Flavour, find_tools, require_tools

WORK = "open_flow"  # the folder, within the build's, for its netlists, logs and reports


@dataclass(frozen=True)
class OpenArtix:
    flavour: Flavour

    def installed(self) -> bool:
        return find_tools(self.flavour) is not None

    def files(self, design: Design) -> dict[str, str]:
        return {}

    def implement(self, design: Design, folder: Path, seed: int) -> Implementation:
        from .xc7.flow import route  # Numba and SciPy take a second to load
        from .xray.bitstream import assemble
        from .xray.database import Database

        part = design.board.part
        tools = require_tools(self.flavour, part)
        routed = route(design.sources, TOP, design.pins, design.shell.pin_clocks, part, tools, folder / WORK, seed)
        for name, mhz in design.clocks.items():
            if routed.timing.get(CLOCK_NETS[name], {}).get("needed_mhz", 0) < round(mhz, 2):
                raise UserError(f"the {name} clock was not timed at {mhz:g} MHz; use --tool vivado for this board")
        met = all(clock["met"] for clock in routed.timing.values())
        if met:
            assemble(routed.fasm, Database(tools.database, part), tools, folder / BITSTREAM)
        tool = f"bmyolo, with {self.flavour} nextpnr {tools.versions()['nextpnr']}"
        lower_mhz = lower_array_mhz(routed.timing, {CLOCK_NETS["array"]})
        return Implementation(tool, met, routed.timing, routed.area, None, lower_mhz)
