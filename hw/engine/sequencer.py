"""Carry out ``Run``: the system's side deals out tiles, and the array's side steps through each."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import EngineConfig
from ..instructions import MOST_BEATS, Run, Step
from .buffers.weight_ring import RingPort
from .compute.array import Flags
from .layouts import Activity, layout_of, row_bits
from .pipeline import delayed, wire


def tile_layout(config: EngineConfig) -> data.StructLayout:
    steps = Run.widths()["steps"]
    return data.StructLayout({"row": row_bits(config), "steps": steps, "frees": 1, "quarters": MOST_BEATS})


def _next_quarters(now: Value) -> Value:
    """``now`` turned by as many places as it has bits set: one, two or all four."""
    a, b, c, d = now
    return Cat(d, (a & ~b) | (c & d), b, (c & ~d) | (a & b))


class Dealer(wiring.Component):
    """Deals a tile once its maps are loaded and its sums have room, since the array cannot stall.

    Ports:
        i: ``Run`` instructions.
        loads: how many ``Load`` instructions are complete.
        sum_taken: pulses for each pixel that the store takes from the queue of sums.
        o: the tiles.
        awaited: what holds up the next tile.
    """

    def __init__(self, config: EngineConfig, *, room: int) -> None:
        self._config, self._room = config, room
        super().__init__(
            {
                "i": In(stream.Signature(layout_of(Run))),
                "loads": In(Run.widths()["loads"]),
                "sum_taken": In(1),
                "o": Out(stream.Signature(tile_layout(config))),
                "awaited": Out(Activity),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        run, pixels = Signal(layout_of(Run), reset_less=True), self._config.pixels
        room = Signal(range(self._room + 1), init=self._room)
        m.d.sync += room.eq(room + self.sum_taken - Mux(self.o.valid & self.o.ready, pixels, 0))
        m.d.comb += [self.o.p.row.eq(run.row), self.o.p.steps.eq(run.steps), self.o.p.quarters.eq(run.quarters)]
        m.d.comb += self.o.p.frees.eq(run.stream | (run.tiles == 1))
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += [self.i.ready.eq(1), self.awaited.eq(Activity.PROGRAM)]
                m.d.sync += run.eq(self.i.payload)
                with m.If(self.i.valid):
                    m.next = "LOADS"
            with m.State("LOADS"):
                m.d.comb += self.awaited.eq(Activity.MAPS)
                with m.If(self.loads >= run.loads):
                    m.next = "DEAL"
            with m.State("DEAL"):
                m.d.comb += [self.awaited.eq(Activity.STORE), self.o.valid.eq(room >= pixels)]
                with m.If(self.o.valid & self.o.ready):
                    m.d.sync += [run.row.eq(run.row + 1), run.tiles.eq(run.tiles - 1)]
                    with m.If(run.tiles == 1):
                        m.next = "IDLE"
        return m


class Stepper(wiring.Component):
    """Plays a tile's steps from the ring, a beat a clock, then rewinds the ring unless the tile frees them.

    A step has 1, 2 or 4 beats, which share its slots. So groups smaller than a step take no more room in the ring.
    ``step`` goes to the map buffer; ``flags`` and ``weights`` follow ``map_latency`` clocks later, with its answer.
    Tiles are TILE_GAP clocks apart, and end at least ``pixels`` clocks apart.

    Ports:
        i: tiles.
        ring: the weight ring's read side.
        tile: the map buffer's row at which the tile starts.
        step: which activations to read, relative to that.
        valid: ``tile`` and ``step`` are a read, and not a bubble.
        flags: where groups and tiles begin and end.
        weights: each filter's codes for the step.
        muted: the slots that belong to its other beats.
        busy: a tile is being played.
        starved: its next step is not in the ring yet.
    """

    def __init__(self, config: EngineConfig, *, map_latency: int) -> None:
        self._config, self._map_latency = config, map_latency
        ring = RingPort(config)
        super().__init__(
            {
                "i": In(stream.Signature(tile_layout(config))),
                "ring": Out(ring),
                "tile": Out(row_bits(config)),
                "step": Out(layout_of(Step)),
                "valid": Out(1),
                "flags": Out(Flags),
                "weights": Out(ring.members["weights"].shape),
                "muted": Out(config.slots),
                "busy": Out(1),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ring, later = self.ring, self._map_latency
        tile, final = Signal(self.i.p.shape(), reset_less=True), Signal(reset_less=True)
        position, oldest = Signal.like(ring.filled), Signal.like(ring.filled)
        since_end = Signal(self._config.pixels - 1)  # ones while the last tile's rows are still being read
        begin, issue, starved = Signal(), Signal(), Signal()
        advance = wire(m, 1, issue & tile.quarters[-1], "advance")

        m.d.sync += since_end.eq(since_end >> 1)
        # Worked out a clock ahead. After a rewind it is right again by the time that the next tile starts.
        caught_up, newest = Signal(init=1), (ring.filled - 1)[: len(position)]
        filled, newest = (delayed(m, count, name="filled") for count in (ring.filled, newest))
        m.d.sync += caught_up.eq(Mux(advance, position == newest, position == filled))
        with m.FSM() as fsm:
            with m.State("IDLE"):
                m.d.comb += [self.i.ready.eq(1), begin.eq(self.i.valid)]
                m.d.sync += [tile.eq(self.i.payload), final.eq(self.i.p.steps == 1)]
                with m.If(self.i.valid):
                    m.next = "STEP"
            with m.State("STEP"):
                m.d.comb += [starved.eq(caught_up), issue.eq(~caught_up & ~(final & since_end[0]))]
                with m.If(issue):
                    m.d.sync += tile.quarters.eq(_next_quarters(tile.quarters))
                with m.If(advance):
                    m.d.sync += [position.eq(position + 1), tile.steps.eq(tile.steps - 1), final.eq(tile.steps == 2)]
                    with m.If(final):
                        m.d.sync += since_end.eq(-1)
                        m.next = "REWIND"
            with m.State("REWIND"):
                with m.If(tile.frees):
                    m.d.sync += oldest.eq(position)
                with m.Else():
                    m.d.sync += position.eq(oldest)
                m.next = "IDLE"
        m.d.sync += [self.busy.eq(~fsm.ongoing("IDLE") | begin), self.starved.eq(starved)]

        # Block RAM takes a clock, and its register another.
        m.d.comb += [ring.step_address.eq(position), self.step.eq(delayed(m, ring.step))]
        m.d.comb += [self.tile.eq(delayed(m, tile.row, 2)), self.valid.eq(delayed(m, issue, 2, reset=True))]
        m.d.comb += [ring.weights_address.eq(delayed(m, position, later)), self.weights.eq(delayed(m, ring.weights))]
        slots = self._config.slots
        muted = delayed(m, delayed(m, ~tile.quarters), 1 + later, name="muted")
        m.d.comb += [
            self.muted.eq(Cat(muted[slot * MOST_BEATS // slots] for slot in range(slots))),
            ring.free.eq(delayed(m, advance & tile.frees, later, reset=True)),
            self.flags.begin.eq(delayed(m, begin, 2 + later)),
            self.flags.closes.eq(delayed(m, self.valid & self.step.closes, later)),
            self.flags.ends.eq(delayed(m, advance & final, 2 + later, reset=True)),
        ]
        return m
