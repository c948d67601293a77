"""The options of ``python -m hw.build``, and the design that they ask for."""

import argparse
import re
from ipaddress import AddressValueError, IPv4Address
from pathlib import Path

from boards.board import board_named, board_names
from boards.ethernet import Addresses
from ref_model.support.command import ArgumentParser, add_overwrite_option
from ref_model.support.errors import UserError

from .config import engine_for
from .design import DesignOptions
from .estimates.resources import reshaped
from .flows import trellis, vivado
from .flows.open_artix import OpenArtix
from .flows.tools import Flow
from .protocol import BAUD, UDP_PORT

FLOWS: dict[str, dict[str, Flow]] = {  # by chip family, in the order of preference
    "xilinx": {"vivado": vivado, "open": OpenArtix("debian"), "openxc7": OpenArtix("openxc7")},
    "ecp5": {"trellis": trellis},
}
CELLS = {"xilinx": "xilinx", "portable": "generic"}  # the engine's family for each choice of --cells
_DESCRIPTION = "Build a board's design: Verilog, constraints and report.json, then a bitstream if a tool is installed."


def parser() -> argparse.ArgumentParser:
    parser = ArgumentParser(prog="python -m hw.build", description=_DESCRIPTION)
    add = parser.add_argument
    add("--board", metavar="NAME", help=f"{', '.join(board_names())}, or a board's .py file")
    add("--install-tools", action="store_true", help="fetch Debian's nextpnr and Project X-Ray, for the Artix-7")
    add("--out", type=Path, metavar="DIR", help="default: build/BOARD")
    add_overwrite_option(parser)
    add("--synth", action="store_true", help="add Yosys's counts for the whole design to the report")
    add("--axi", action="store_true", help="write only the engine, with AXI ports, for a system of your own")
    add("--cells", choices=CELLS, help="with --axi: hand-mapped for Xilinx, or plain Verilog (default: the board's)")
    tools = [name for flows in FLOWS.values() for name in flows]
    add("--tool", choices=[*tools, "none"], help="what makes the bitstream (default: the first that is installed)")
    add(
        "--seed",
        type=int,
        default=1,
        help="of the open tools' placer: another may meet timing where one fails (default: 1)",
    )

    add = parser.add_argument_group("engine").add_argument
    add("--size", choices=("full", "small"), default="full", help="small is roomy and slow, for a first bring-up")
    add("--pixels", type=int, metavar="N", help="pixels that the array computes at once (default: as many as fit)")
    add("--filters", type=int, metavar="N", help="filters that it computes at once")
    add("--group", type=int, metavar="G", help="the smallest G that runs at full speed; a build for 1 runs no other G")
    add("--array-mhz", type=float, metavar="MHZ", help="default: the board's, or with --size small the system clock's")

    add = parser.add_argument_group("links").add_argument
    add("--ip", default="192.168.1.50", help="the board's address (default: %(default)s)")
    add("--host-ip", default="192.168.1.100", help="the one host that it serves (default: %(default)s)")
    add("--mac", help="default: 02:00 and then the bytes of --ip")
    add("--baud", type=int, default=BAUD, help="default: %(default)s")

    add = parser.add_argument_group("loading, through openFPGALoader").add_argument
    add("--program", action="store_true", help="load the FPGA, until the power goes")
    add("--flash", action="store_true", help="write the board's flash")
    add("--loader-board", metavar="NAME", help="its name for the board, as ecpix5_r03 for that revision")
    return parser


def _unicast(option: str, text: str) -> IPv4Address:
    try:
        address = IPv4Address(text)
    except AddressValueError as error:
        raise UserError(f"{option} {text!r} is not an IPv4 address; give one like 192.168.1.50") from error
    # LiteEth takes any address that ends in 255 for a broadcast.
    if address.is_multicast or address.is_loopback or address.is_unspecified or address.packed[-1] == 255:
        raise UserError(f"{option} {text} is not one machine's address on a network; give one like 192.168.1.50")
    return address


def _addresses(args: argparse.Namespace) -> Addresses:
    ip, host_ip = _unicast("--ip", args.ip), _unicast("--host-ip", args.host_ip)
    if ip == host_ip:
        raise UserError(f"--ip and --host-ip are both {ip}; give the board an address of its own")
    if args.mac is None:
        return Addresses(ip, host_ip, 0x02 << 40 | int(ip), UDP_PORT)
    digits = re.sub("[:-]", "", args.mac)
    if not re.fullmatch("[0-9a-f][02468ace][0-9a-f]{10}", digits, re.IGNORECASE) or not int(digits, 16):
        raise UserError(f"--mac {args.mac!r} is not a unicast MAC address; give one like 02:00:00:00:00:01")
    return Addresses(ip, host_ip, int(digits, 16), UDP_PORT)


def design_options(args: argparse.Namespace) -> DesignOptions:
    if args.seed < 0:
        raise UserError(f"--seed {args.seed} is negative; give a whole number from 0")
    engine = reshaped(engine_for(args.board, args.size), args.pixels, args.filters, args.group)
    clocks = board_named(args.board).clocks
    usual_mhz = min(clocks) if args.size == "small" else clocks.array_mhz
    mhz = usual_mhz if args.array_mhz is None else args.array_mhz
    return DesignOptions(args.board, engine, mhz, _addresses(args), args.baud)
