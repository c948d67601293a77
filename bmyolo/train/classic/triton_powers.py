"""Triton twins of ``powers``, each one pass over its tensors, which are channels last."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ref_model.codes import LOWEST_LEVEL, MAX_CODE, STEPS

from ..arithmetic import SATURATION, SUM_UNIT, UNIT_LEVEL
from .powers import EMPTY_BRANCH, HALF, LEAST_POWER, LEVEL_SLACK

_ELEMENTS = tl.constexpr(1024)  # that one program takes
_STEPS, _SLACK, _SATURATION = tl.constexpr(STEPS), tl.constexpr(LEVEL_SLACK), tl.constexpr(SATURATION)
_SUM_UNIT, _HALF = tl.constexpr(SUM_UNIT), tl.constexpr(HALF)
_FLUSH, _LEAST, _MOST = (tl.constexpr(UNIT_LEVEL + code) for code in (LOWEST_LEVEL, 1, MAX_CODE))
_LOG_EMPTY, _LOG_LEAST_POWER = tl.constexpr(math.log2(EMPTY_BRANCH)), tl.constexpr(math.log2(LEAST_POWER))
_MOST_FILTERS = 64  # that one program takes


def _map(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=torch.channels_last)


@triton.jit
def _powers(
    source: tl.tensor, target: tl.tensor, p: tl.tensor, count: int, signed: tl.constexpr, rounded: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * _ELEMENTS + tl.arange(0, _ELEMENTS)
    x = tl.load(source + index, index < count).to(tl.float32)
    log = tl.log2(tl.abs(x))
    if rounded:
        level = tl.floor(log * _STEPS + 0.5)
        log = tl.where(level >= _FLUSH, tl.minimum(tl.maximum(level, _LEAST), _MOST) / _STEPS, -float("inf"))
    log *= tl.load(p)
    power = tl.where(log > _LOG_LEAST_POWER, tl.exp2(log), 0.0)
    tl.store(target + index, tl.where(x > 0, power, 0.0), index < count)
    if signed:
        tl.store(target + count + index, tl.where(x < 0, power, 0.0), index < count)


def powers(x: Tensor, p: Tensor, signed: bool, rounded: bool, dtype: torch.dtype) -> Tensor:
    out = _map((len(x) * (1 + signed), *x.shape[1:]), x, dtype)
    _powers[(triton.cdiv(x.numel(), _ELEMENTS.value),)](x, out, p, x.numel(), signed, rounded)
    return out


@triton.jit
def _base_errors(
    errors: tl.tensor, powers: tl.tensor, source: tl.tensor, target: tl.tensor, count: int, signed: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * _ELEMENTS + tl.arange(0, _ELEMENTS)
    real = index < count
    x = tl.load(source + index, real).to(tl.float32)
    error, power = tl.load(errors + index, real).to(tl.float32), tl.load(powers + index, real).to(tl.float32)
    if signed:
        error = tl.where(x < 0, tl.load(errors + count + index, real).to(tl.float32), error)
        power += tl.load(powers + count + index, real).to(tl.float32)
    tl.store(target + index, tl.where((power > 0) & (tl.abs(x) <= _SATURATION), error * power / x, 0.0), real)


def base_errors(errors: Tensor, powers: Tensor, x: Tensor, signed: bool) -> Tensor:
    out = _map(x.shape, x, x.dtype)
    _base_errors[(triton.cdiv(x.numel(), _ELEMENTS.value),)](errors, powers, x, out, x.numel(), signed)
    return out


@triton.jit
def _branches(
    sums: tl.tensor,  # (signs of x, pixels, signs of v, filters)
    outputs: tl.tensor,  # (pixels, filters): the result, or going backward, its errors
    sum_errors: tl.tensor,  # as ``sums``, and written only going backward
    exponent: tl.tensor,
    pixels: int,
    filters: int,
    signs: tl.constexpr,
    hard: tl.constexpr,
    backward: tl.constexpr,
    block_pixels: tl.constexpr,
    block_filters: tl.constexpr,
) -> None:
    pixel = tl.program_id(0).to(tl.int64) * block_pixels + tl.arange(0, block_pixels)[:, None]
    column = tl.program_id(1) * block_filters + tl.arange(0, block_filters)[None, :]
    real, p = (pixel < pixels) & (column < filters), tl.load(exponent)
    empty, inverse = tl.exp2(p * _LOG_EMPTY), 1 / p
    if backward:
        total = tl.load(outputs + pixel * filters + column, real).to(tl.float32)
    else:
        total = tl.zeros((block_pixels, block_filters), tl.float32)
    for branch in tl.static_range(2 * signs):
        place = ((branch // 2 * pixels + pixel) * 2 + branch % 2) * filters + column
        log = tl.log2(tl.load(sums + place, real, 0.0).to(tl.float32) + empty)
        sign = 1 - 2 * ((branch + branch // 2) % 2)
        if backward:
            tl.store(sum_errors + place, sign * total * tl.exp2(log * (inverse - 1)), real)
        elif hard:
            largest = tl.exp2(tl.floor(log * inverse * _STEPS + _SLACK) / _STEPS)
            total += sign * _SUM_UNIT * tl.floor(largest * (1 / _SUM_UNIT) + _HALF)
        else:
            total += sign * tl.exp2(log * inverse)
    if not backward:
        tl.store(outputs + pixel * filters + column, total, real)


def _run_branches(sums: Tensor, outputs: Tensor, errors: Tensor | None, p: Tensor, signed: bool, hard: bool) -> None:
    filters = outputs.shape[1]
    pixels, block = outputs.numel() // filters, math.gcd(filters, _MOST_FILTERS)
    rows = _ELEMENTS.value // block
    _branches[triton.cdiv(pixels, rows), filters // block](
        sums, outputs, errors, p, pixels, filters, 1 + signed, hard, errors is not None, rows, block
    )


def roots(sums: Tensor, p: Tensor, signed: bool, hard: bool) -> Tensor:
    out = _map((len(sums) // (1 + signed), sums.shape[1] // 2, *sums.shape[2:]), sums, sums.dtype)
    _run_branches(sums, out, None, p, signed, hard)
    return out


def sum_errors(errors: Tensor, sums: Tensor, p: Tensor, signed: bool) -> Tensor:
    out = _map(sums.shape, sums, sums.dtype)
    _run_branches(sums, errors, out, p, signed, False)
    return out
