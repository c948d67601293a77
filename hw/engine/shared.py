"""The Verilog of the blocks that the engine instantiates by name. Every build of an engine needs it."""

from typing import Any

from amaranth import ClockDomain, Module, Value
from amaranth.lib import wiring

from ..config import EngineConfig
from ..verilog import to_verilog
from .compute.array import relay_widths
from .compute.unit import unit_for
from .instance import RELAY, REQUANTISER, UNIT
from .output.requantiser import Requantiser
from .pipeline import delayed


class _Register(wiring.Component):
    """One copy of a broadcast register.

    Ports:
        i: any bits.
        o: the same, a clock later.
    """

    def __init__(self, width: int) -> None:
        super().__init__({"i": wiring.In(width), "o": wiring.Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.o.eq(delayed(m, self.i))
        return m


def module_verilog(block: wiring.Component, name: str) -> str:
    """A block with no reset, as a module with a port ``clk``."""
    m = Module()
    m.domains.sync = domain = ClockDomain(reset_less=True)
    m.submodules.block = block
    ports = [(path[0], Value.cast(value), None) for path, _, value in block.signature.flatten(block)]
    return to_verilog(m, name, ports=[("clk", domain.clk, None), *ports])


def engine_modules(config: EngineConfig, family: str = "generic") -> dict[str, str]:
    """Verilog text by file name."""
    blocks = {
        UNIT: unit_for(config, family),
        **{RELAY.format(width=width): _Register(width) for width in (2, *relay_widths(config))},
        REQUANTISER: Requantiser(),
    }
    return {f"{name}.v": module_verilog(block, name) for name, block in blocks.items()}


def design_sources(design: wiring.Component, name: str, config: EngineConfig, family: str) -> dict[str, str]:
    """Verilog text by file name: a design that holds an engine, as module ``name``, and the shared modules."""
    return {f"{name}.v": to_verilog(design, name), **engine_modules(config, family)}
