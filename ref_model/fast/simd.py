"""This processor's vectors, and the few operations for which LLVM does not find its instruction by itself.

Each has a portable form too. Numba's ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES`` choose the instruction set.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike, NDArray

from .staging import Value

TABLE_LENGTH = 64
OVERHANG = 64  # numbers: the most that a kernel takes at once
LONG_ROW = 256  # numbers, enough for the compiler's own vector loops to pay
_CACHE_LINE = 64
_SHUFFLE_BYTES = 16  # that x86's plain byte shuffle chooses among

_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES, _ARM = _FEATURE_LIST.split(","), _TRIPLE.startswith(("aarch64", "arm64"))
_X86_SETS = (  # a feature, its vector's bytes and its instructions' names; the first that is present serves
    ("+avx512bw", 64, "llvm.x86.avx512.{}.512"),
    ("+avx2", 32, "llvm.x86.avx2.{}"),
    ("+ssse3", 16, "llvm.x86.ssse3.{}.128"),
)
VECTOR_BYTES, _X86 = next(((size, names) for feature, size, names in _X86_SETS if feature in _FEATURES), (16, ""))
LANES = VECTOR_BYTES // 4  # of 32 bits
REGISTERS = 32 if _ARM or VECTOR_BYTES == 64 else 16
MASKS = VECTOR_BYTES == 64  # an operation can skip lanes at no cost
QUICK_LOOK_UP = _ARM or "+avx512vbmi" in _FEATURES  # one instruction


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """An array in which no vector straddles two cache lines, with room for ``OVERHANG`` more after its end."""
    itemsize = np.dtype(dtype).itemsize
    room = np.empty((math.prod(shape) + OVERHANG) * itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.__array_interface__["data"][0] % _CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    zeros = aligned_empty(shape, dtype)
    zeros.fill(0)
    return zeros


def look_up(table: list[int], indices: Value) -> Value:
    """The entry, of ``TABLE_LENGTH`` bytes, that each byte's low six bits index."""
    if QUICK_LOOK_UP and not _ARM:
        return indices.call(_X86.format("permvar.qi"), indices.like(table), indices)
    indices &= TABLE_LENGTH - 1
    quarters = np.reshape(table, (-1, _SHUFFLE_BYTES))
    if _ARM:
        return indices.call("llvm.aarch64.neon.tbl4.v16i8", *map(indices.like, quarters.tolist()), indices)
    found = indices.like(0)
    if not _X86:
        for index in np.flatnonzero(table).tolist():
            found = indices.like(table[index]).where(indices.compare("==", index), found)
        return found
    # A negative index gives zero, so each quarter adds what it changes from the one before.
    for number, change in enumerate(np.diff(quarters, axis=0, prepend=0).tolist()):
        if any(change):
            found += indices.call(_X86.format("pshuf.b"), indices.like(change), indices - _SHUFFLE_BYTES * number)
    return found


def fraction_product(left: Value, right: Value) -> Value:
    """Of 16-bit lanes: ``left * right / 2**15``, rounded with ties upward."""
    if _X86 or _ARM:
        return left.call(_X86.format("pmul.hr.sw") or "llvm.aarch64.neon.sqrdmulh.v8i16", left, right)
    return (left.astype(np.int32) * right.astype(np.int32) + 2**14 >> 15).astype(np.int16)


def pair_sums(vector: Value) -> Value:
    """Each two neighbouring lanes, of 8 or 16 bits, added into one lane of twice the width."""
    bits, pairs = vector.bits, vector.view(f"i{vector.bits // 4}")
    if _X86 and bits == 8:
        return pairs.call(_X86.format("pmaddubs.w" if VECTOR_BYTES == 64 else "pmadd.ub.sw"), vector.like(1), vector)
    if VECTOR_BYTES > 16:
        return pairs.call(_X86.format("pmaddw.d" if VECTOR_BYTES == 64 else "pmadd.wd"), vector, vector.like(1))
    return (pairs << bits >> bits) + (pairs >> bits)


def add_quads(totals: Value, low: Value, high: Value, high_factor: int) -> Value:
    """Add ``low + high_factor * high``, for each four neighbouring bytes, to a 32-bit lane. Two must fit 16 bits."""
    if "+avx512vnni" not in _FEATURES:
        return totals + pair_sums(pair_sums(low) + pair_sums(high) * high_factor)
    for part, factor in ((low, 1), (high, high_factor)):
        totals = totals.call(_X86.format("vpdpbusd"), totals, part.like(factor).view(np.int32), part.view(np.int32))
    return totals


def transposed(rows: Sequence[Value], span: int = LANES) -> list[Value]:
    """``span`` vectors, with each square of ``span`` neighbouring lanes transposed."""
    rows, distance = list(rows), 1
    while distance < span:
        first = [lane ^ distance | LANES if lane & distance else lane for lane in range(LANES)]
        second = [lane | LANES if lane & distance else lane ^ distance for lane in range(LANES)]
        rows = [
            rows[row ^ distance].shuffle(second, rows[row])
            if row & distance
            else rows[row].shuffle(first, rows[row ^ distance])
            for row in range(len(rows))
        ]
        distance *= 2
    return rows
