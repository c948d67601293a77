"""What the tests that route a design share: pins, and the way from FASM to recovered Verilog."""

import re
from collections import defaultdict
from dataclasses import dataclass

from hw.design import Pin
from hw.flows.xc7.flow import route
from hw.flows.xray.bitstream import assemble, read_frames, write_frames
from hw.flows.xray.database import Database
from hw.flows.xray.frames import encode
from sim.bitstream.features import decode
from sim.bitstream.netlist import recover
from tests.xc7_tools import installed_tools


@dataclass
class Chip:
    database: Database
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]

    @classmethod
    def with_ports(cls, part, clocks, inputs, outputs):
        """``inputs`` and ``outputs`` are widths by name. Pins are given out from the middle of the chip."""
        database = Database(installed_tools().database, part)
        middle = max(tile.y for tile in database.tiles.values()) / 2
        free = sorted(database.pins.values(), key=lambda pin: (abs(database.tiles[pin.tile].y - middle), pin.name))
        clock_pins = [pin for pin in free if re.search(r"P_T\d_MRCC", pin.function)][: len(clocks)]
        others = (pin.name for pin in free if pin not in clock_pins)
        ins, outs = (
            {port: [next(others) for _ in range(n)] for port, n in group.items()} for group in (inputs, outputs)
        )
        return cls(database, {clock: [pin.name] for clock, pin in zip(clocks, clock_pins, strict=True)} | ins, outs)

    def pins(self):
        return [
            Pin(f"{port}[{bit}]" if len(sites) > 1 else port, site, {"IOSTANDARD": "LVCMOS33"})
            for port, sites in (self.inputs | self.outputs).items()
            for bit, site in enumerate(sites)
        ]

    def route(self, sources, top, clock_mhz, folder):
        return route(sources, top, self.pins(), clock_mhz, self.database.part, installed_tools(), folder).fasm

    def assemble(self, fasm):
        bitstream = fasm.with_suffix(".bit")
        assemble(fasm, self.database, installed_tools(), bitstream)
        return bitstream

    def recover(self, bitstream, top):
        frames = read_frames(bitstream, self.database, installed_tools())
        return recover(frames, self.database, top, self.inputs, self.outputs)

    def altered(self, bitstream, name, change):
        """A copy of the bitstream, after ``change`` has edited its features."""
        features = decode(read_frames(bitstream, self.database, installed_tools()), self.database)
        change(features)
        write_frames(encode(features, self.database), self.database, installed_tools(), bitstream.with_stem(name))
        return bitstream.with_stem(name)


def flip_a_lut_bit(verilog, output):
    """A change to one bit of the two-input XOR that is nearest to ``output`` in the recovered ``verilog``.

    An XOR's every row is likely to be used, and a wrong one to show.
    """
    uses = defaultdict(list)
    for line in verilog.splitlines():
        if target := re.search(r"assign (\S+) =|(\w+)(?:\[[^]]*\])? <=|\) (BRAM\w+) \(", line):
            uses[target[target.lastindex]] += re.findall(r"CLB\w+|BRAM\w+?half\d", line)
    xors = set(re.findall(r"assign (\w+O6) = 1'\(4'h[69] ", verilog))
    cone = [output]
    for signal in cone:
        if signal in xors:
            tile, site, letter = re.fullmatch(r"(\w+)_(SLICE._X\d)_(\w)O6", signal).groups()
            break
        cone += uses.pop(signal, [])
    else:
        raise LookupError(f"no XOR leads to {output}")

    def change(features):
        name = f"{site}.{letter}LUT.INIT"
        features[tile][name] ^= 1 << 63  # unused pins are high

    return change
