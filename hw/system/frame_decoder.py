"""From a run of a coded frame to RGB bytes, as ``ref_model.frame_coding.decode`` defines it."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ref_model.frame_coding import CHROMA_STEPS, COARSE, FINE, LUMA_STEPS

from .adder import add_with_carry

# A group of four pixels takes 13 slots. These are the slots in which its bytes and codes are read:
_SLOTS = 13
_LOW_BITS, _CO, _CG, _LUMA = 0, 1, 2, (3, 6, 9, 12)
_HIGH_NIBBLES = (_CG, *_LUMA[1::2])
_SUM_BITS = 10  # of Y and both colour differences, signed


def _look_up(steps: Sequence[int], code: Value) -> Value:
    """A LUT for each bit, where a table of bytes might be given a block RAM."""
    columns = (sum((step >> bit & 1) << index for index, step in enumerate(steps)) for bit in range(8))
    return Cat(Const(column, len(steps)).bit_select(code, 1) for column in columns)


def _extended(byte: Value) -> Value:
    return Cat(byte, byte[-1].replicate(_SUM_BITS - len(byte)))


class FrameDecoder(wiring.Component):
    """Gives 12 bytes in every 13 steps, the first after 6. It takes no more than 2 bytes past the groups that it gave.

    Ports:
        restart: a pulse that begins a run.
        fine: the run has 6-bit Y codes. It holds from ``restart`` on.
        step: move on at this clock. ``coded`` must be there, and ``rgb`` is gone afterwards.
        coded: the run's next byte.
        takes: this step uses ``coded`` up.
        rgb: the next byte of the pixels, if ``gives``.
        gives: this step has a byte.
    """

    restart: Any
    fine: Any
    step: Any
    coded: Any
    takes: Any
    rgb: Any
    gives: Any

    def __init__(self) -> None:
        inputs = {"restart": In(1), "fine": In(1), "step": In(1), "coded": In(8)}
        super().__init__({**inputs, "takes": Out(1), "rgb": Out(8), "gives": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        slot, begun = Signal(_SLOTS, reset_less=True), Signal(reset_less=True)  # one-hot
        low_bits, change, y, co, cg = (
            Signal(8, name=name, reset_less=True) for name in ("low_bits", "change", "y", "co", "cg")
        )
        offset, total = (Signal(_SUM_BITS, name=name, reset_less=True) for name in ("offset", "total"))

        def after(delay: int, *slots: int) -> Value:
            return Cat(slot[(each + delay) % _SLOTS] for each in slots).any()

        # Each of these is set in the slot before. Three are the colour that the offset is being made for.
        high, luma, red, green, blue, was_blue = (
            Signal(name=name, reset_less=True) for name in ("high", "luma", "red", "green", "blue", "was_blue")
        )
        nibble = Mux(high, self.coded[4:], self.coded[:4])
        fine, coarse = _look_up(LUMA_STEPS[FINE], Cat(low_bits[:2], nibble)), _look_up(LUMA_STEPS[COARSE], nibble)
        orange, greenish = _extended(co), _extended(cg)
        with m.If(self.step):
            m.d.sync += [
                slot.eq(slot.rotate_left(1)),
                self.takes.eq(after(-1, *_HIGH_NIBBLES) | (after(-1, _LOW_BITS) & self.fine)),
                high.eq(after(-1, *_HIGH_NIBBLES)),
                luma.eq(after(-1, *_LUMA)),
                Cat(red, green, blue, was_blue).eq(Cat(luma, red, green, blue)),
            ]
            # 1: a code's step.
            m.d.sync += change.eq(Mux(luma, Mux(self.fine, fine, coarse), _look_up(CHROMA_STEPS, nibble)))
            with m.If(slot[_LOW_BITS] | luma):
                m.d.sync += low_bits.eq(Mux(luma, low_bits[2:], self.coded))
            # 2: its value. Also Co - Cg, Cg, and -Co - Cg - 1, in turn.
            for value, due in ((co, after(1, _CO)), (cg, after(1, _CG)), (y, red & begun)):
                with m.If(due):
                    m.d.sync += value.eq(value + change)
            chroma = (Mux(green, 0, Mux(red, orange, ~orange)), Mux(green, greenish, ~greenish))
            m.d.sync += offset.eq(add_with_carry(*chroma, ~green))
            # 3: a colour, less 128.
            m.d.sync += total.eq(add_with_carry(_extended(y), offset, was_blue))
            m.d.sync += [begun.eq(begun | slot[_LUMA[0]]), self.gives.eq(begun & ~after(1, _LUMA[0]))]
        with m.If(self.restart):
            m.d.sync += [slot.eq(1), self.takes.eq(self.fine), Cat(y, co, cg, begun, luma, self.gives).eq(0)]

        negative, within = total[-1], total[7:].all() | ~total[7:].any()
        m.d.comb += self.rgb.eq(Cat(Mux(within, total[:7], (~negative).replicate(7)), ~negative))
        return m
