"""Every block of the engine side by side in one design, so that one build serves all their benches."""

from dataclasses import replace
from pathlib import Path

from amaranth import ClockDomain, DomainRenamer, Module, Signal, Value
from amaranth.lib import wiring

from hw.config import EngineConfig
from hw.engine.buffers.map_buffer import MapBuffer
from hw.engine.buffers.map_loader import MapLoader
from hw.engine.buffers.weight_ring import WeightRing
from hw.engine.compute.array import Array
from hw.engine.compute.unit import Unit
from hw.engine.memory import Arbiter, ReadQueue, Writer
from hw.engine.output.pool import Pool
from hw.engine.output.requantiser import Requantiser
from hw.engine.output.store import StoreUnit
from hw.engine.sequencer import Dealer, Stepper
from hw.engine.shared import engine_modules
from hw.verilog import to_verilog
from sim.engine import rig as engine_rig
from sim.toolchain.runner import build_simulator

# Pixels are no power of two, a step takes two words, and a word takes two writes.
CONFIG = EngineConfig(pixels=12, filters=8, map_depth=64, weight_depth=64)
WIDE = replace(CONFIG, filters=16)  # only this can put two pixels in a word
SLOTS = (1, 2, 4, 8, 16)
MAP_LATENCY, DEALER_ROOM, READERS = 7, 40, 3


def _sources():
    blocks = {
        **{f"unit{slots}": Unit(slots=slots) for slots in SLOTS},
        "array": Array(CONFIG),
        "requantiser": Requantiser(),
        "pool": Pool(filters=CONFIG.filters),
        "store": StoreUnit(WIDE),
        "loader": MapLoader(WIDE),
        "maps": MapBuffer(CONFIG),
        "dealer": Dealer(CONFIG, room=DEALER_ROOM),
        "ring": WeightRing(CONFIG),
        "stepper": Stepper(CONFIG, map_latency=MAP_LATENCY),
        **{f"reader{n}": ReadQueue(depth=32 << n, length_bits=16) for n in range(READERS)},
        "writer": Writer(CONFIG),
        "arbiter": Arbiter(readers=READERS),
        "memory": engine_rig.TestMemory(),
    }
    m, ports = Module(), []
    for name, prefix in (("sync", ""), ("array", "array_")):
        m.domains += (domain := ClockDomain(name))
        ports += [(f"{prefix}clk", domain.clk, None), (f"{prefix}rst", domain.rst, None)]
    for name, block in blocks.items():
        m.submodules[f"{name}_block"] = DomainRenamer("array")(block) if name == "stepper" else block
        members = ((path, Value.cast(value)) for path, _, value in block.signature.flatten(block))
        ports += [("_".join(map(str, (name, *path))), v, None) for path, v in members if isinstance(v, Signal)]

    arbiter = blocks["arbiter"]
    wiring.connect(m, blocks["stepper"].ring, blocks["ring"].port)
    for n in range(READERS):
        wiring.connect(m, blocks[f"reader{n}"].request, arbiter.reads[n])
        wiring.connect(m, arbiter.replies[n], blocks[f"reader{n}"].reply)
    wiring.connect(m, blocks["writer"].request, arbiter.writes)
    wiring.connect(m, blocks["writer"].write, arbiter.write)
    wiring.connect(m, arbiter.memory, blocks["memory"].port)
    return {"blocks.v": to_verilog(m, "blocks", ports=ports), **engine_modules(CONFIG)}


def run_benches(path):
    """Run the cocotb tests in the file at ``path``, which lies in or under this folder."""
    options = ["--no-public-flat-rw", "--public-depth", "1"]
    simulator = build_simulator("blocks", Path(__file__).read_text(), _sources, options)
    parts = Path(path).relative_to(Path(__file__).parent).with_suffix("").parts
    simulator.run(".".join(["tests.hw.engine", *parts]), {})
