"""Starts the engine, and keeps count of its runs."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from boards.ddr3 import ADDRESS_BITS

from ..protocol import STATUS_BITS


class EnginePort(wiring.Signature):
    """The engine's controls, seen from the side that starts it.

    Ports:
        start: a pulse that starts a run.
        entry: the word address of the run's first instruction, while ``start`` is high.
        abort: a pulse that ends a run early.
        busy: the engine is running, or leaving its reset.
        cycles: system clocks of the run in progress, or of the last.
    """

    def __init__(self) -> None:
        super().__init__(
            {"start": Out(1), "entry": Out(ADDRESS_BITS), "abort": Out(1), "busy": In(1), "cycles": In(32)}
        )


class Launcher(wiring.Component):
    """One run can wait behind the one in progress, so that the engine never waits for the link between frames.

    Ports:
        run: a pulse that asks for a run. Give it only while ``waiting`` is clear.
        entry: the word address of that run's first instruction.
        cancel: a pulse that ends the run in progress, and forgets the waiting one.
        engine: the engine's controls.
        waiting: a run has been asked for, and has not begun.
        busy: a run is waiting or under way, or the engine is leaving its reset.
        runs: counts those that have ended. A run's number is the value that this has during it.
        cycles: of the latest run with an even number, and with an odd one. Each is final before ``runs`` counts it.
    """

    run: Any
    entry: Any
    cancel: Any
    engine: Any
    waiting: Any
    busy: Any
    runs: Any
    cycles: Any

    def __init__(self) -> None:
        super().__init__(
            {
                "run": In(1),
                "entry": In(ADDRESS_BITS),
                "cancel": In(1),
                "engine": Out(EnginePort()),
                "waiting": Out(1),
                "busy": Out(1),
                "runs": Out(STATUS_BITS["runs"]),
                "cycles": Out(STATUS_BITS["even_cycles"]).array(2),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, engine = Module(), self.engine
        entry, engine_busy, running = Signal.like(self.entry, reset_less=True), Signal(init=1), Signal()
        m.d.comb += [engine.entry.eq(entry), self.busy.eq(self.waiting | running | engine_busy)]
        m.d.sync += [
            engine_busy.eq(engine.busy | engine.start),
            engine.abort.eq(self.cancel),
            engine.start.eq(self.waiting & ~engine_busy & ~engine.start & ~self.cancel),
        ]
        with m.If(~self.waiting):
            m.d.sync += [entry.eq(self.entry), self.waiting.eq(self.run)]
        with m.Elif(engine.start | self.cancel):
            m.d.sync += self.waiting.eq(0)
        with m.If(engine.start):
            m.d.sync += running.eq(1)
        with m.Elif(running & ~engine_busy):
            m.d.sync += [running.eq(0), self.runs.eq(self.runs + 1)]
        for parity, port in enumerate(self.cycles):
            cycles = Signal.like(port, name=f"cycles_{parity}", reset_less=True)
            m.d.comb += port.eq(cycles)
            with m.If(running & (self.runs[0] == parity)):
                m.d.sync += cycles.eq(engine.cycles)
        return m
