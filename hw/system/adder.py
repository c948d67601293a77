"""A sum with a carry in, as one carry chain."""

from amaranth import Cat, Value
from amaranth.hdl import ValueLike


def add_with_carry(left: Value, right: Value, carry: ValueLike) -> Value:
    """``left + right + carry`` for unsigned values. Written that way, it is synthesised as two adders."""
    return (Cat(1, left) + Cat(carry, right))[1:]
