"""Kernels written as Python that emits LLVM's vector code, since Numba cannot vectorise them by itself.

A ``generated`` function runs once, while it is compiled. Its own loops and tests unroll and specialise the kernel, and
``Code`` gives those that the kernel runs. No bounds are checked.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import DTypeLike, NDArray

from .jit import compiled

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)


def _element(dtype: DTypeLike) -> ir.Type:
    return ir.FloatType() if dtype == np.float32 else ir.IntType(8 * np.dtype(dtype).itemsize)


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        operands = self.llvm, self.like(other).llvm
        if self.is_float:
            return Value(self.builder, getattr(self.builder, on_floats)(*operands, flags=["contract"]))
        return Value(self.builder, getattr(self.builder, on_integers)(*operands))

    return apply


class Value:
    """A number or a vector in the kernel. Integers are signed, and wrap."""

    def __init__(self, builder: ir.IRBuilder, llvm: Any) -> None:
        self.builder, self.llvm = builder, llvm
        self._element = getattr(llvm.type, "element", llvm.type)
        self.is_float = self._element == ir.FloatType()

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __and__, __or__, __lshift__, __rshift__ = map(_operator, ("and_", "or_", "shl", "ashr"))

    def __len__(self) -> int:
        return int(self.llvm.type.count)

    @property
    def bits(self) -> int:
        """Of one lane."""
        return 32 if self.is_float else int(self._element.width)

    def _new(self, llvm: Any) -> Self:
        return type(self)(self.builder, llvm)

    def like(self, other: Any) -> "Value":
        """A constant of this one's type. A list repeats along the lanes."""
        if isinstance(other, Value):
            return other
        if isinstance(other, list):
            other = other * (len(self) // len(other))
        return self._new(ir.Constant(self.llvm.type, other))

    def view(self, dtype: DTypeLike) -> Self:
        count = len(self) * self.bits // (8 * np.dtype(dtype).itemsize)
        return self._new(self.builder.bitcast(self.llvm, ir.VectorType(_element(dtype), count)))

    def astype(self, dtype: DTypeLike) -> Self:
        """Between integers' widths, or from an integer to a float, or back towards zero."""
        to, builder = _element(dtype), self.builder
        if to == self._element:
            return self
        resize = builder.sext if 8 * np.dtype(dtype).itemsize > self.bits else builder.trunc
        convert = builder.fptosi if self.is_float else builder.sitofp if dtype == np.float32 else resize
        return self._new(convert(self.llvm, ir.VectorType(to, len(self))))

    def compare(self, relation: str, other: Any, signed: bool = True) -> Self:
        """Floats are compared by their bits."""
        compare = self.builder.icmp_signed if signed else self.builder.icmp_unsigned
        operands = (each.view(np.int32) if self.is_float else each for each in (self, self.like(other)))
        return self._new(compare(relation, *(each.llvm for each in operands)))

    def where(self, condition: "Value", otherwise: Any) -> Self:
        return self._new(self.builder.select(condition.llvm, self.llvm, self.like(otherwise).llvm))

    def max(self, other: Any, signed: bool = True) -> Self:
        if self.is_float:
            return self.view(np.int32).max(other.view(np.int32), signed).view(np.float32)
        return self.where(self.compare(">", other, signed), other)

    def min(self, other: Any) -> Self:
        return self.where(self.compare("<", other), other)

    def shuffle(self, lanes: Iterable[int], other: "Value | None" = None) -> Self:
        """The lanes of ``other`` are numbered after this one's."""
        chosen = [int(lane) for lane in lanes]
        mask = ir.Constant(ir.VectorType(_LANE, len(chosen)), chosen)
        return self._new(self.builder.shuffle_vector(self.llvm, (self if other is None else other).llvm, mask))

    def swapped(self, distance: int) -> Self:
        """Each lane changes places with the one whose number differs by the bit ``distance``."""
        return self.shuffle(lane ^ distance for lane in range(len(self)))

    def call(self, instruction: str, *operands: "Value") -> Self:
        """The result of one of LLVM's intrinsic functions, which has this one's type."""
        kind = ir.FunctionType(self.llvm.type, [operand.llvm.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, instruction)
        return self._new(self.builder.call(function, [operand.llvm for operand in operands]))


class Variable:
    """A value that a loop carries."""

    def __init__(self, first: Value) -> None:
        self._builder, self._place = first.builder, cgutils.alloca_once(first.builder, first.llvm.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._place))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.llvm, self._place)


class Memory:
    """A contiguous array, indexed as if flat. Adding a number to it moves its start."""

    def __init__(self, code: "Code", pointer: Any, dtype: DTypeLike, shape: list[Value]) -> None:
        self._code, self._pointer, self.dtype, self.shape = code, pointer, np.dtype(dtype), shape

    def __add__(self, index: Value | int) -> "Memory":
        pointer = self._code.builder.gep(self._pointer, [self._code.index(index).llvm], inbounds=True)
        return Memory(self._code, pointer, self.dtype, self.shape)

    def _as(self, kind: ir.Type) -> Any:
        return self._code.builder.bitcast(self._pointer, kind.as_pointer())

    def _load(self, kind: ir.Type) -> Value:
        return Value(self._code.builder, self._code.builder.load(self._as(kind), align=1))

    def __getitem__(self, index: Value | int) -> Value:
        """The eight bytes there, as an index."""
        return (self + index)._load(_INDEX)

    def load(self, count: int) -> Value:
        return self._load(ir.VectorType(_element(self.dtype), count))

    def broadcast(self, count: int) -> Value:
        """The first four bytes, ``count`` times over. That is a plain load, where fewer bytes cost a shuffle."""
        return self._load(ir.VectorType(_LANE, 1)).shuffle([0] * count).view(self.dtype)

    def store(self, vector: Value) -> None:
        self._code.builder.store(vector.llvm, self._as(vector.llvm.type), align=1)


class Code:
    """The kernel's constants and control flow. Python runs the body of each of these loops once, to emit it."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else Value(self.builder, _INDEX(int(number)))

    def full(self, count: int, number: float, dtype: DTypeLike) -> Value:
        return Value(self.builder, ir.Constant(ir.VectorType(_element(dtype), count), number))

    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        limits = (self.index(each).llvm for each in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *limits) as (index, _):
            yield Value(self.builder, index)

    def tiles(self, count: Value, length: Value | int) -> Iterator[tuple[Value, Value]]:
        """The start and stop of each run of ``length``."""
        for start in self.range(0, count, length):
            yield start, (start + length).min(count)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.llvm)

    def set_bits(self, mask: Value) -> Iterator[Value]:
        """The number of each bit that is set, of which there must be one."""
        left, (body, end) = Variable(mask), map(self.builder.append_basic_block, ("bit", "bits.end"))
        self.builder.branch(body)
        self.builder.position_at_end(body)
        yield Value(self.builder, self.builder.cttz(left.value.llvm, cgutils.true_bit))
        left.value &= left.value - 1
        self.builder.cbranch(left.value.compare("!=", 0).llvm, body, end)
        self.builder.position_at_end(end)


_emitters: dict[str, Callable[..., None]] = {}


@extending.intrinsic(prefer_literal=True)
def _emit(typing: Any, name: types.StringLiteral, arrays: Any) -> Any:
    if any(kind.layout != "C" for kind in arrays):
        raise TypeError(f"{name.literal_value} needs contiguous arrays, not {arrays}")

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        code, memories = Code(builder), []
        for kind, packed in zip(arrays, cgutils.unpack_tuple(builder, args[1]), strict=True):
            array = context.make_array(kind)(context, builder, packed)
            shape = [Value(builder, side) for side in cgutils.unpack_tuple(builder, array.shape)]
            memories.append(Memory(code, array.data, kind.dtype.name, shape))
        _emitters[name.literal_value](code, *memories)

    return types.none(name, arrays), build


def generated(emit: Callable[..., None]) -> Callable[..., Callable[..., None]]:
    """From ``emit(*settings, code, *memories)`` to ``kernel(*settings)(*arrays)``, compiled for each settings.

    The settings' ``str`` names the cached file.
    """

    @cache
    def specialised(*settings: Any) -> Callable[..., None]:
        name = "_".join([emit.__module__, emit.__name__, *map(str, settings)]).replace(".", "_")
        _emitters[name] = lambda *arguments: emit(*settings, *arguments)

        def kernel(*arrays: NDArray) -> None:
            _emit(name, arrays)  # type: ignore[arg-type, call-arg]

        kernel.__module__, kernel.__qualname__ = emit.__module__, name
        return compiled()(kernel)

    return specialised
