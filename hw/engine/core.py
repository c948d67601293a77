"""Fetch one frame's instructions and hand each to the block that carries it out."""

from typing import Any

from amaranth import Cat, DomainRenamer, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from boards.ddr3 import ADDRESS_BITS
from boards.ports import MemoryPort

from ..config import EngineConfig
from ..instructions import OPCODE_BITS, SUMS_DEPTH, End, Opcode
from .buffers.map_buffer import MapBuffer
from .buffers.map_loader import MapLoader
from .buffers.weight_ring import WeightRing
from .compute.array import Array
from .crossing import CrossingQueue, synchronised
from .layouts import Activity, layout_of, sums_layout
from .memory import Arbiter, ReadQueue, Writer
from .output.store import StoreUnit
from .pipeline import Queue, delayed
from .sequencer import Dealer, Stepper, tile_layout

QUEUE_DEPTH = 32  # instructions that each block may have waiting
_TILES_AHEAD = 8  # that the dealer may be of the stepper


class Core(wiring.Component):
    """Runs the program at ``entry`` once, from reset, then raises ``finished``.

    Ports:
        memory: the DDR3, or whatever holds the program and the maps.
        entry: the address of the program's first instruction.
        finished: the program has ended, and its last word is in memory.
        halt: start no more memory accesses.
        quiet: with ``halt``, the memory has answered all that it was asked.
        activity: what the array does, or waits for.
    """

    def __init__(self, config: EngineConfig, family: str) -> None:
        self._config, self._family = config, family
        super().__init__(
            {
                "memory": Out(MemoryPort()),
                "entry": In(ADDRESS_BITS),
                "finished": Out(1),
                "halt": In(1),
                "quiet": Out(1),
                "activity": Out(Activity),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        m.submodules.arbiter = arbiter = Arbiter(readers=3)
        m.submodules.fetch = fetch = ReadQueue(depth=QUEUE_DEPTH, length_bits=None)
        m.submodules.ring = ring = WeightRing(config)
        m.submodules.loader = loader = MapLoader(config)
        m.submodules.dealer = dealer = Dealer(config, room=SUMS_DEPTH)
        m.submodules.store = store = StoreUnit(config, self._family)
        m.submodules.writer = writer = Writer(config)

        connect(m, arbiter.memory, flipped(self.memory))
        readers: list[Any] = [fetch, ring, loader]
        for number, reader in enumerate(readers):
            connect(m, reader.request, arbiter.reads[number])
            connect(m, arbiter.replies[number], reader.reply)
        connect(m, store.o, writer.i)
        connect(m, writer.request, arbiter.writes)
        connect(m, writer.write, arbiter.write)
        m.d.comb += [arbiter.halt.eq(self.halt), self.quiet.eq(arbiter.quiet), store.room.eq(writer.room)]
        m.d.comb += [loader.written.eq(writer.written), dealer.loads.eq(loader.loads)]

        m.d.comb += [fetch.span.valid.eq(1), fetch.span.p.address.eq(self.entry)]
        self._dispatch(m, fetch.o, writer.written, {"loader": loader, "ring": ring, "dealer": dealer, "store": store})
        self._compute(m, ring, loader, dealer, store)
        return m

    def _dispatch(self, m: Module, words: Any, written: Signal, blocks: dict[str, Any]) -> None:
        word, held = Signal.like(words.payload, reset_less=True), Signal()
        opcode, fields = word[:OPCODE_BITS], word[OPCODE_BITS:]
        m.d.comb += words.ready.eq(~held)
        with m.If(~held):
            m.d.sync += [word.eq(words.payload), held.eq(words.valid)]

        opcodes = {
            "loader": [Opcode.LOAD],
            "ring": [Opcode.WEIGHTS],
            "dealer": [Opcode.RUN],
            "store": [Opcode.TABLE, Opcode.BIAS, Opcode.STORE],
        }
        for name, block in blocks.items():
            m.submodules[f"{name}_queue"] = queue = Queue(block.i.p.shape(), QUEUE_DEPTH)
            connect(m, queue.o, block.i)
            m.d.comb += [queue.i.payload.eq(fields), queue.i.valid.eq(held & opcode.matches(*opcodes[name]))]
            if name == "store":
                m.d.comb += queue.i.p.opcode.eq(opcode)
            with m.If(queue.i.valid & queue.i.ready):
                m.d.sync += held.eq(0)
        end = layout_of(End)(fields[: layout_of(End).size])
        m.d.sync += self.finished.eq(held & (opcode == Opcode.END) & (written == end.after))

    def _compute(self, m: Module, ring: WeightRing, loader: MapLoader, dealer: Dealer, store: StoreUnit) -> None:
        """The part on the array's clock, and the queues into and out of it."""
        config, on_array_clock = self._config, DomainRenamer("array")
        m.submodules.maps = maps = MapBuffer(config)
        m.submodules.tiles = tiles = CrossingQueue(tile_layout(config), _TILES_AHEAD, source="sync", target="array")
        m.submodules.stepper = stepper = on_array_clock(Stepper(config, map_latency=maps.latency))
        m.submodules.array = array = on_array_clock(Array(config))
        m.submodules.sums = sums = CrossingQueue(
            sums_layout(config), SUMS_DEPTH, source="array", target="sync", credited=True
        )

        connect(m, loader.write, maps.write)
        connect(m, dealer.o, tiles.i)
        connect(m, tiles.o, stepper.i)
        connect(m, stepper.ring, ring.port)
        connect(m, sums.o, store.sums)
        m.d.comb += [maps.tile.eq(stepper.tile), maps.step.eq(stepper.step), maps.valid.eq(stepper.valid)]
        m.d.comb += [array.activations.eq(maps.activations), array.weights.eq(stepper.weights)]
        m.d.comb += array.muted.eq(stepper.muted)
        m.d.comb += [array.flags.eq(stepper.flags), sums.i.payload.eq(array.o.payload), sums.i.valid.eq(array.o.valid)]
        m.d.comb += dealer.sum_taken.eq(delayed(m, sums.o.valid & sums.o.ready, reset=True))

        busy, starved = synchronised(m, Cat(stepper.busy, stepper.starved), "sync", "stepper_state")
        m.d.sync += self.activity.eq(Mux(starved, Activity.WEIGHTS, Mux(busy, Activity.COMPUTE, dealer.awaited)))
