"""The grid of units: a row for each pixel, a column for each filter."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw.config import EngineConfig
from ref_model.codes import ACCUMULATOR_BITS

from ..instance import RELAY_FANOUT, UNIT, instantiate, relay
from ..layouts import Code, Operand, sums_layout
from ..pipeline import delayed, select
from .unit import Control, unit_latency

_OR_INPUTS = 6
_MUX_INPUTS = 4  # rows in a band: as many as one LUT can choose between

Flags = data.StructLayout(
    {
        "begin": 1,  # at least a clock before a tile's first step
        "closes": 1,  # this step ends a group
        "ends": 1,  # and the tile
    }
)
_Choice = data.StructLayout({"row": range(_MUX_INPUTS), "none": 1})  # which of a band's rows has finished


def relay_widths(config: EngineConfig) -> list[int]:
    """Of the broadcast registers that the array instantiates."""
    return [Control.size + Operand.size * config.slots, _Choice.size]


def _operands(codes: Any, muted: Value | None = None) -> Value:
    live = Cat(code.magnitude.any() for code in codes)
    return Cat(Cat(code, flag) for code, flag in zip(codes, live if muted is None else live & ~muted, strict=True))


def _read_band(m: Module, rows: list[list[Value]], finishing: list[Value], name: str) -> list[Value]:
    """Each filter's sum from the row whose flag in ``finishing`` was set three clocks before, and otherwise zero."""
    choice, sums = Signal(_Choice, reset_less=True), []
    m.d.sync += choice.row.eq(reduce(or_, (Mux(flag, row, 0) for row, flag in enumerate(finishing))))
    m.d.sync += choice.none.eq(~Cat(finishing).any())
    for index, column in enumerate(zip(*rows, strict=True)):
        if index % RELAY_FANOUT == 0:
            relayed = _Choice(relay(m, Value.cast(choice), f"choice_{name}_{index}"))
        chosen = select(relayed.row, (column * _MUX_INPUTS)[:_MUX_INPUTS])
        sums.append(delayed(m, Mux(relayed.none, 0, chosen), name="chosen"))
    return sums


def _gather(m: Module, values: Sequence[Value], reset: bool) -> Value:
    while len(values) > 1:
        groups = (values[n : n + _OR_INPUTS] for n in range(0, len(values), _OR_INPUTS))
        values = [delayed(m, reduce(or_, group), reset=reset, name="gathered") for group in groups]
    return values[0]


class Array(wiring.Component):
    """Every clock, each pixel's activations meet each filter's weights. It never stalls: zeros are a bubble.

    Row ``p`` runs ``p`` clocks late. So weights only travel to the next row, and the rows finish one after another
    and share one tree of multiplexers to ``o``. Tiles must end at least ``pixels`` clocks apart.

    In an exact array, every step that is no bubble must close.

    Ports:
        activations: each pixel's codes for this step.
        weights: each filter's codes for this step.
        muted: the slots whose weights count as zeros in this step.
        flags: where groups and tiles begin and end.
        o: a finished tile's sums, one pixel a clock.
    """

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        codes = data.ArrayLayout(Code, config.slots)
        super().__init__(
            {
                "activations": In(data.ArrayLayout(codes, config.pixels)),
                "weights": In(data.ArrayLayout(codes, config.filters)),
                "muted": In(config.slots),
                "flags": In(Flags),
                "o": Out(stream.Signature(sums_layout(config), always_ready=True)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, flags = self._config, self.flags
        latency = unit_latency(config.slots, config.exact)
        # Rows see operands and control through two registers: one of their own, then a relay.
        control = Signal(Control)
        m.d.comb += [
            control.first.eq(delayed(m, flags.closes | flags.begin, latency + 1)),
            control.pending.eq(delayed(m, ~flags.closes, latency + 1)),
            control.clear.eq(delayed(m, flags.begin, latency + 2)),
        ]
        finishing = [delayed(m, flags.ends, latency + 4, reset=True)]  # by row: its sums are whole in two clocks
        weights = [delayed(m, _operands(codes, self.muted), 2, name="weights") for codes in self.weights]
        results: list[list[Value]] = []
        for pixel in range(config.pixels):
            codes = delayed(m, Value.cast(self.activations[pixel]), pixel, name="skewed")
            activations = delayed(m, _operands(self.activations[pixel].shape()(codes)), name="activations")
            control = delayed(m, Value.cast(control), name="control")
            broadcast = Cat(control, activations)
            results.append([])
            for index in range(config.filters):
                place = f"{pixel}_{index}"
                if index % RELAY_FANOUT == 0:
                    relayed = relay(m, broadcast, f"relay_{place}")
                weights[index], result = instantiate(
                    m,
                    UNIT,
                    f"unit_{place}",
                    {
                        "control": relayed[: Control.size],
                        "activations": relayed[Control.size :],
                        "weights": weights[index],
                    },
                    {"passed_weights": len(activations), "result": ACCUMULATOR_BITS},
                )
                results[-1].append(result)
            if pixel:
                finishing.append(delayed(m, finishing[-1], reset=True, name="finishing"))

        bands = [slice(first, first + _MUX_INPUTS) for first in range(0, config.pixels, _MUX_INPUTS)]
        sums = [_read_band(m, results[band], finishing[band], str(band.start)) for band in bands]
        valid = [delayed(m, Cat(finishing[band]).any(), 3, reset=True, name="valid") for band in bands]
        m.d.comb += self.o.valid.eq(_gather(m, valid, reset=True))
        m.d.comb += self.o.payload.eq(Cat(_gather(m, column, reset=False) for column in zip(*sums, strict=True)))
        return m
