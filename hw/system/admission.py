"""Which requests are carried out: the claim, the order, and each command's shape."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..protocol import (
    CLAIM_SECONDS,
    CODES_PACKED,
    MAX_CODE_WORDS,
    MAX_DECODED_WORDS,
    MAX_WORDS,
    QUERIES,
    SEEDED,
    TICKS_PER_SECOND,
    VERSION,
    Command,
    Outcome,
)
from .framing import HeaderLayout

CLAIM_TICKS = CLAIM_SECONDS * TICKS_PER_SECOND


class Admission(wiring.Component):
    """Decides whether a request is carried out, and what its reply says.

    The owner's requests are carried out in the order of their sequence numbers, from zero, and each only once,
    but for the queries. Its claim stays good until another client takes the board, which needs it to fall silent.

    Ports:
        header: the request's.
        decide: pulse it once ``header`` has stood for a clock.
        tick: pulses at ``TICKS_PER_SECOND``.
        can_run: the memory is ready and no run is waiting.
        outcome: the reply's code, from the clock after ``decide`` until the next.
        execute: carry the request out. It holds as long as ``outcome``.
        held: a client has claimed the board and has not fallen silent.
    """

    header: Any
    decide: Any
    tick: Any
    can_run: Any
    outcome: Any
    execute: Any
    held: Any

    def __init__(self) -> None:
        super().__init__(
            {
                "header": In(HeaderLayout),
                "decide": In(1),
                "tick": In(1),
                "can_run": In(1),
                "outcome": Out(8),
                "execute": Out(1),
                "held": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        header, code = self.header, self.header.code
        owner, expected = Signal.like(header.client, reset_less=True), Signal.like(header.sequence, reset_less=True)
        claimed, silence = Signal(), Signal(range(CLAIM_TICKS + 1))
        m.d.comb += self.held.eq(claimed & (silence != CLAIM_TICKS))
        with m.If(self.tick & self.held):
            m.d.sync += silence.eq(silence + 1)

        from_owner, in_order, repeated, right_version, well_formed = (
            Signal(name=name, reset_less=True)
            for name in ("from_owner", "in_order", "repeated", "right_version", "well_formed")
        )
        m.d.sync += [
            right_version.eq(header.version == VERSION),
            from_owner.eq(claimed & (header.client == owner)),
            in_order.eq(header.sequence == expected),
            repeated.eq((header.sequence - expected)[len(expected) - 1]),
        ]
        with m.If(code == Command.WRITE):
            m.d.sync += well_formed.eq(header.words == header.amount)
        with m.Elif(code == Command.READ):
            m.d.sync += well_formed.eq((header.words == 0) & (header.amount <= MAX_WORDS))
        with m.Elif(code == Command.READ_CODES):
            whole = header.amount & (CODES_PACKED - 1) == 0
            m.d.sync += well_formed.eq((header.words == 0) & (header.amount <= MAX_CODE_WORDS) & whole)
        with m.Elif(code.matches(Command.WRITE_FINE, Command.WRITE_COARSE)):
            m.d.sync += well_formed.eq((header.amount != 0) & (header.amount <= MAX_DECODED_WORDS))
        with m.Else():
            one_word = code.matches(*SEEDED, Command.WRITE_BYTES)
            m.d.sync += well_formed.eq((code <= max(Command)) & (header.words == one_word))

        claim, advance, outcome = Signal(), Signal(), Signal.like(self.outcome, reset_less=True)
        m.d.comb += self.outcome.eq(outcome)
        m.d.sync += [claim.eq(0), advance.eq(0)]
        with m.If(self.decide):
            m.d.sync += [outcome.eq(Outcome.DONE), self.execute.eq(0)]
            with m.If(~right_version):
                m.d.sync += outcome.eq(Outcome.BAD_VERSION)
            with m.Elif(~well_formed):
                m.d.sync += outcome.eq(Outcome.BAD_REQUEST)
            with m.Elif(code == Command.IDENTIFY):
                m.d.sync += self.execute.eq(1)
            with m.Elif(~from_owner):
                with m.If((code == Command.CLAIM) & ~self.held):
                    m.d.sync += [self.execute.eq(1), claim.eq(1)]
                with m.Else():
                    m.d.sync += outcome.eq(Mux(self.held, Outcome.BUSY, Outcome.UNCLAIMED))
            with m.Elif((code == Command.CLAIM) | repeated):
                m.d.sync += self.execute.eq(code.matches(*QUERIES))
            with m.Elif(~in_order):
                m.d.sync += outcome.eq(Outcome.EARLY)
            with m.Elif((code == Command.RUN) & ~self.can_run):
                m.d.sync += outcome.eq(Outcome.NOT_READY)
            with m.Else():
                m.d.sync += [self.execute.eq(1), advance.eq(1), claimed.eq(code != Command.RELEASE)]
            with m.If(from_owner):
                m.d.sync += silence.eq(0)
        with m.If(claim):
            m.d.sync += [owner.eq(header.client), expected.eq(0), claimed.eq(1), silence.eq(0)]
        with m.Elif(advance):
            m.d.sync += expected.eq(expected + 1)
        return m
