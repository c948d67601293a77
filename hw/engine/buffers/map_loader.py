"""Carry out ``Load``: memory words, or a frame's RGB bytes, into the map buffer."""

from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from hw.config import WORD_CHANNELS, EngineConfig
from hw.instructions import CODE_BITS, Load, Run, code_bytes
from ref_model.backbone import COLOURS
from ref_model.codes import PIXEL_CODE, PIXEL_EXCESS

from ..layouts import layout_of
from ..memory import Addresses, ReadQueue, Words
from ..pipeline import Queue, copy_fields, delayed, select, wire
from .map_buffer import write_layout

_Placement = layout_of(Load, *(name for name in Load.widths() if name not in ("after", "address", "words")))
_PIXEL_PAIRS = (code_bytes(PIXEL_CODE) | code_bytes(PIXEL_EXCESS).astype(int) << CODE_BITS).tolist()
_PAIR_BYTES = 2 * COLOURS
_PAIRS_A_ROUND = 8  # after which a frame's pairs of pixels line up with its words again
_PAIR_ENDS = [_PAIR_BYTES * (n + 1) - 1 for n in range(_PAIRS_A_ROUND + 1)]  # the last byte of each
_TAIL_BYTES = _PAIR_BYTES - 2  # the most that a pair can have in the word before


def _colour_codes(m: Module, pair: Value) -> Value:
    """A word's codes from two pixels' bytes: for each colour, the right pixel's code and excess, then the left's."""
    m.submodules.pixel_table = table = Memory(
        shape=2 * CODE_BITS, depth=256, init=_PIXEL_PAIRS, attrs={"rom_style": "logic"}
    )
    places = []
    for colour in range(COLOURS):
        for byte in (COLOURS + colour, colour):
            port = table.read_port(domain="comb")
            m.d.comb += port.addr.eq(pair.word_select(byte, 8))
            places.append(port.data)
    return Cat(places)


class MapLoader(wiring.Component):
    """One place a clock, padding included. ``loads`` counts the loads that are wholly in the buffer.

    Ports:
        i: ``Load`` instructions.
        written: how many words the store has written; a load waits for those that it reads.
        request: addresses, for the arbiter.
        reply: their words.
        write: each pixel and its position, for the map buffer.
        loads: how many loads are complete.
    """

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(layout_of(Load))),
                "written": In(ADDRESS_BITS),
                "request": Out(Addresses),
                "reply": In(Words),
                "write": Out(stream.Signature(write_layout(config), always_ready=True)),
                "loads": Out(Run.widths()["loads"]),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.words = words = ReadQueue(depth=64, length_bits=Load.widths()["words"])
        m.submodules.placements = placements = Queue(_Placement, 4)
        wiring.connect(m, words.request, wiring.flipped(self.request))
        wiring.connect(m, wiring.flipped(self.reply), words.reply)

        due = Signal()
        m.d.sync += due.eq(self.i.valid & ~self.i.ready & (self.written >= self.i.p.after))
        m.d.comb += [*copy_fields(words.span.p, self.i.p), *copy_fields(placements.i.p, self.i.p)]
        m.d.comb += self.i.ready.eq(due & words.span.ready & placements.i.ready)
        m.d.comb += [words.span.valid.eq(self.i.ready), placements.i.valid.eq(self.i.ready)]
        self._place(m, placements.o, words.o)
        return m

    def _place(self, m: Module, placements: Any, words: Any) -> None:
        load, position = Signal(_Placement, reset_less=True), Signal(self.write.p.shape(), reset_less=True)
        left, column = Signal.like(load.lead, reset_less=True), Signal.like(load.width, reset_less=True)
        padding, real, finished = Signal(), Signal(), Signal()
        again, odd = Signal(reset_less=True), Signal(reset_less=True)  # the next place repeats this; it is split off
        pair, tail = Signal(range(_PAIRS_A_ROUND), reset_less=True), Signal(8 * _TAIL_BYTES, reset_less=True)
        last_in_word = [n for n, (a, b) in enumerate(pairwise(_PAIR_ENDS)) if a // WORD_BYTES < b // WORD_BYTES]
        ends_word, ends_row = ~again & (~load.frame | pair.matches(*last_in_word)), column == load.width

        with m.If(padding | real):
            m.d.sync += [left.eq(left - 1), odd.eq(load.split & ~odd)]
            with m.If(odd | ~load.split):
                wraps = position.turn == self._config.pixels - 1
                m.d.sync += position.turn.eq(Mux(wraps, 0, position.turn + 1))
                m.d.sync += position.row.eq(position.row + wraps)
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += placements.ready.eq(1)
                m.d.sync += [load.eq(placements.p), left.eq(placements.p.lead), column.eq(1)]
                m.d.sync += [pair.eq(0), odd.eq(0), again.eq(placements.p.twice)]
                with m.If(placements.valid):
                    m.next = "LEAD"
                    with m.If(~placements.p.resume):
                        m.d.sync += [position.row.eq(placements.p.row), position.turn.eq(0)]
            with m.State("LEAD"):
                m.d.comb += padding.eq(left != 0)
                with m.If(~padding):
                    m.next = "BODY"
            with m.State("BODY"):
                m.d.comb += [real.eq(words.valid), words.ready.eq(ends_word)]
                m.d.sync += left.eq(load.trail)
                with m.If(real):
                    m.d.sync += [column.eq(column + 1), pair.eq(pair + ~again), again.eq(load.twice & ~again)]
                    with m.If(ends_word):
                        m.d.sync += tail.eq(words.payload[-len(tail) :])
                    with m.If(ends_row):
                        m.d.sync += [column.eq(1), load.height.eq(load.height - 1)]
                        with m.If(load.height == 1):
                            m.next = "TRAIL"
            with m.State("TRAIL"):
                m.d.comb += [padding.eq(left != 0), finished.eq(~padding)]
                with m.If(finished):
                    m.next = "IDLE"

        # 1: out of the queue. 2: the place's bytes. 3: its codes.
        word, before, which = (delayed(m, value) for value in (words.payload, tail, pair))
        other_half = delayed(m, again & load.halves, name="other_half")
        starts = [end % WORD_BYTES + 1 - _PAIR_BYTES + _TAIL_BYTES for end in _PAIR_ENDS[:-1]]
        rgb = wire(m, 8 * _PAIR_BYTES, select(which, [Cat(before, word)[8 * n :][: 8 * _PAIR_BYTES] for n in starts]))
        plain = Cat(word.word_select(n, 8)[:CODE_BITS] for n in range(WORD_CHANNELS))
        if self._config.filters == WORD_CHANNELS:  # no narrower array writes two pixels to a word
            plain = Mux(other_half, plain[len(plain) // 2 :].replicate(2), plain)
        rgb = Mux(other_half, rgb[: 8 * COLOURS].replicate(2), rgb)
        rgb, plain = delayed(m, rgb, name="rgb"), delayed(m, plain, name="plain")
        codes = Mux(delayed(m, padding, 2), 0, Mux(delayed(m, load.frame, 2), _colour_codes(m, rgb), plain))
        row = delayed(m, (position.row + Mux(odd, load.pitch, 0))[: len(position.row)], name="row")
        m.d.comb += [
            self.write.valid.eq(delayed(m, padding | real, 3, reset=True)),
            self.write.p.codes.eq(delayed(m, codes, name="codes")),
            self.write.p.edges.eq(delayed(m, Cat(column == 1, ends_row), 3)),
            self.write.p.row.eq(delayed(m, row, 2)),
            self.write.p.turn.eq(delayed(m, position.turn, 3)),
        ]
        m.d.sync += self.loads.eq(self.loads + delayed(m, finished, 3, reset=True))
