# amaranth: UnusedElaboratable=no
"""A whole board's design: its Verilog, pins and clocks."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from boards.board import Board, board_named
from boards.ethernet import Addresses
from boards.shell import Shell
from ref_model.support.errors import UserError

from .config import EngineConfig
from .engine.shared import engine_modules
from .fingerprint import fingerprint
from .protocol import PROGRAM_FORMAT, Identity
from .system.top import BoardTop, System
from .verilog import to_verilog

TOP = "bmyolo"
CLOCK_NETS = {"system": "clk", "array": "array_clk"}  # as Amaranth names them in the top module


@dataclass(frozen=True)
class DesignOptions:
    board: str  # a name or a path
    engine: EngineConfig
    array_mhz: float
    addresses: Addresses
    baud: int


class Pin(NamedTuple):
    port: str  # with its index, if the port is wider than a bit
    site: str
    attributes: dict[str, str]


@dataclass(frozen=True)
class Design:
    board: Board
    shell: Shell
    identity: Identity
    sources: dict[str, str]  # Verilog by file name
    pins: list[Pin]

    @property
    def clocks(self) -> dict[str, float]:
        """MHz of the two clocks that the PLLs make for the logic."""
        return {"system": self.identity.system_mhz, "array": self.identity.array_mhz}


def _pins(board: Board, shell: Shell, verilog: str) -> list[Pin]:
    (ports,) = re.findall(rf"^module {TOP}\((.*?)\);", verilog, re.MULTILINE | re.DOTALL)
    return [
        Pin(
            f"{name}[{index}]" if len(shell.pins[name]) > 1 else name,
            bit.name,
            {**bit.attrs, **board.pin_attributes.get(name, {})},
        )
        for name in sorted(re.findall(r"\w+", ports))
        for index, bit in enumerate(shell.pins[name].metadata)
    ]


def engine_family(board: Board) -> str:
    """Only the 7 series has a hand mapping."""
    return "xilinx" if board.shell_class.family == "xilinx" else "generic"


def generate(options: DesignOptions) -> Design:
    board = board_named(options.board)
    shell = board.shell_class(board, options.addresses, options.array_mhz, options.baud)
    if board.ethernet_mbit != shell.ethernet_mbit:
        raise UserError(
            f"board {board.name} has ethernet_mbit={board.ethernet_mbit}, but its shell's PHY runs at "
            f"{shell.ethernet_mbit} Mbit; give it that"
        )
    build = fingerprint(replace(options, board=board.file_hash), "hw/design.py")
    identity = Identity(
        board.name, build, PROGRAM_FORMAT, options.engine, board.system_mhz, shell.array_mhz, shell.dram.setup
    )
    family = engine_family(board)
    top = to_verilog(BoardTop(shell, System(identity, family)), TOP, platform=shell.platform, ports=[])
    sources = {f"{TOP}.v": top, **shell.dram.verilog(), **shell.ethernet.verilog()}
    return Design(board, shell, identity, sources | engine_modules(options.engine, family), _pins(board, shell, top))
