"""Triton twins of the CPU's compiled kernels: rounding, the group sums and their gradients."""

import math
from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from ref_model.codes import LOWEST_LEVEL, MAX_CODE, STEPS
from ref_model.layers import group_length, padding

_PIXELS = 64  # fewer than a block has threads, which makes Triton load them straight into registers
_HALVES_UP = 1 + 2e-6  # the exp table rounds its one tie, 0.5, upward
_ROUNDER = tl.constexpr(1.5 * 2**23)  # added to a float32, it leaves no bits for a fraction
_ELEMENTS = tl.constexpr(1024)  # that one program rounds, or finds the gradient of
_TERMS = 64  # of a window that one program takes, if its groups are shorter


@triton.jit
def _nearest(
    source: tl.tensor,
    target: tl.tensor,
    count: int,
    steps: tl.constexpr,
    flush: tl.constexpr,
    least: tl.constexpr,
    most: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * _ELEMENTS + tl.arange(0, _ELEMENTS)
    x = tl.load(source + index, index < count).to(tl.float32)
    level = tl.floor(tl.log2(tl.abs(x)) * steps + 0.5)
    magnitude = tl.where(level >= flush, tl.exp2(tl.minimum(tl.maximum(level, least), most) / steps), 0.0)
    tl.store(target + index, tl.where(x < 0, -magnitude, magnitude), index < count)


def nearest(x: Tensor, unit_level: int) -> Tensor:
    out = torch.empty_like(x)
    if out.stride() != x.stride():
        x = out.copy_(x)
    levels = (unit_level + code for code in (LOWEST_LEVEL, 1, MAX_CODE))
    _nearest[(triton.cdiv(x.numel(), _ELEMENTS.value),)](x, out, x.numel(), STEPS, *levels)
    return out


@triton.jit(do_not_specialize=["count", "terms", "group"])
def _group_sums(
    planes: tl.tensor,  # (channels, padded pixels of the whole batch)
    offsets: tl.tensor,  # (terms,): from a pixel's place in the planes to each of its terms
    places: tl.tensor,  # (padded pixels,): the row of sums for each, or -1 for padding
    weights: tl.tensor,  # (terms, branches, padded filters)
    sums: tl.tensor,  # (pixels, filters)
    count: int,
    terms: int,
    group: int,
    filters: int,
    pitch: int,
    branches: tl.constexpr,
    unroll: tl.constexpr,
    block_pixels: tl.constexpr,
    block_filters: tl.constexpr,
) -> None:
    pixel = tl.program_id(0) * block_pixels + tl.arange(0, block_pixels)[:, None]
    column = tl.program_id(1) * block_filters + tl.arange(0, block_filters)[None, :]
    place = tl.load(places + pixel, pixel < count, -1).to(tl.int64)
    tile, real = sums + place * filters + column, (place >= 0) & (column < filters)
    total = tl.load(tile, real, 0.0)
    zeros = total * 0  # made so, the maxima get the tile's layout, which needs a third of the loads
    for start in range(0, terms, group):
        high, low = zeros, zeros
        for run in range(start, start + group, unroll):
            for step in tl.static_range(unroll):
                x = tl.load(planes + tl.load(offsets + run + step) + pixel)
                row = weights + (run + step) * branches * pitch
                products = x * tl.load(row + column)
                high = tl.maximum(high, products)
                if branches == 2:
                    products = x * tl.load(row + pitch + column)
                low = tl.minimum(low, products)
        total += (high + _ROUNDER) + (low - _ROUNDER)
    tl.store(tile, total, real)


@lru_cache(64)
def _layout(shape: torch.Size, size: int, terms: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """Offsets, places and the length of a plane. One strip of padding serves both of its neighbours."""
    batch, channels, height, width = shape
    pad = padding(size)[1]
    rows = torch.arange(batch * height * width, dtype=torch.int32, device=device).view(batch, height, width)
    places = F.pad(rows, (0, pad, 0, pad), value=-1).flatten()
    plane = len(places) + 2 * pad * (width + pad + 1) + _PIXELS
    taps = torch.arange(size, device=device)
    offsets = (
        taps[:, None, None] * (width + pad) + taps[:, None] + torch.arange(channels, device=device) * plane
    ).flatten()
    return F.pad(offsets, (0, terms - len(offsets))), places, plane


def group_sums(x: Tensor, weights: Tensor, group: int, stride: int) -> Tensor:
    """Products are in accumulator units. The first branch gives the positive terms and the last the negative ones."""
    batch, channels, height, width = x.shape
    branches, filters, _, size, _ = weights.shape
    (before, pad), window = padding(size), size * size * channels
    group = group_length(group, window)
    terms = triton.cdiv(window, group) * group
    offsets, places, plane = _layout(x.shape, size, terms, x.device)

    planes = x.new_zeros(channels, plane)
    body = planes[:, before * (width + pad + 1) :][:, : len(places)].unflatten(1, (batch, height + pad, width + pad))
    body[:, :, :height, :width] = x.transpose(0, 1)
    block = 64 if filters % 64 == 0 else 32 if filters > 16 else 16
    pitch = triton.cdiv(filters, block) * block
    columns = weights.permute(3, 4, 2, 0, 1).reshape(window, branches, filters) * _HALVES_UP
    columns = F.pad(columns, (0, pitch - filters, 0, 0, 0, terms - window)).contiguous()

    sums = x.new_zeros(batch, height, width, filters)
    _group_sums[triton.cdiv(len(places), _PIXELS), pitch // block](
        planes, offsets, places, columns, sums, len(places), terms, group, filters, pitch,
        branches, math.gcd(group, 4), _PIXELS, block,
    )  # fmt: skip
    return sums[:, ::stride, ::stride].permute(0, 3, 1, 2)


def sparsified(errors: Tensor, noise: float) -> Tensor:
    """``winners.sparsify`` of (..., filters) errors."""
    rows = errors.flatten(0, -2).T.contiguous()
    sizes = rows.abs()
    step = noise * sizes.square().sum(1, keepdim=True) / sizes.sum(1, keepdim=True).clamp(min=1e-30)
    counts = (sizes / step.clamp(min=1e-30)).clamp_(max=1).cumsum(1, dtype=torch.float64).add_(0.5).floor_()
    kept = counts.diff(prepend=torch.zeros_like(counts[:, :1])) > 0
    return (sizes.maximum(step).copysign_(rows) * kept).T.reshape(errors.shape)


@triton.jit(do_not_specialize=["count", "window", "group"])
def _gradients(
    source: tl.tensor,  # padded maps, channels last
    offsets: tl.tensor,  # (window,): from a corner to each of its terms
    weights: tl.tensor,  # (filters, window)
    corners: tl.tensor,  # (count,), as are the next two: one for each error
    filters: tl.tensor,
    errors: tl.tensor,
    for_source: tl.tensor,
    for_weights: tl.tensor,
    count: int,
    window: int,
    group: int,
    block_errors: tl.constexpr,
    block_groups: tl.constexpr,
    block_terms: tl.constexpr,
) -> None:
    entry = tl.program_id(0).to(tl.int64) * block_errors + tl.arange(0, block_errors)[:, None, None]
    member = tl.arange(0, block_terms)[None, None, :]
    term = (tl.program_id(1) * block_groups + tl.arange(0, block_groups)[None, :, None]) * group + member
    real = (entry < count) & (member < group) & (term < window)
    place = tl.load(corners + entry, entry < count, 0) + tl.load(offsets + term, term < window, 0)
    at = tl.load(filters + entry, entry < count, 0) * window + term
    x, w = tl.load(source + place, real, 0.0), tl.load(weights + at, real, 0.0)
    # As on a CPU, a float's bits put its sign first, even a zero's, and then its size.
    bits = (x * w).to(tl.int32, bitcast=True)
    high = tl.max(bits, 2, keep_dims=True)
    low = tl.max(bits ^ -(2**31), 2, keep_dims=True) ^ -(2**31)
    won, error = real & ((bits == high) | (bits == low)), tl.load(errors + entry, entry < count, 0.0)
    tl.atomic_add(for_source + place, error * w, won & (w != 0), sem="relaxed")
    tl.atomic_add(for_weights + at, error * x, won & (x != 0), sem="relaxed")


def gradients(maps: Tensor, weights: Tensor, group: int, stride: int, errors: Tensor) -> tuple[Tensor, Tensor]:
    """``neuron.gradients``, with (branches, filters, size, size, channels) weights."""
    (_, height, width, channels), size = maps.shape, weights.shape[2]
    (pad, after), row = padding(size), size * channels
    source, weights = F.pad(maps.float(), (0, 0, pad, after, pad, after)).contiguous(), weights.float().contiguous()
    for_source, for_weights = torch.zeros_like(source), torch.zeros_like(weights)
    frame, down, across, filters = errors.nonzero(as_tuple=True)
    pitch, terms = source.shape[2] * channels, torch.arange(size * row, device=maps.device)
    corners = (frame * source.shape[1] + down * stride) * pitch + across * stride * channels
    listed = corners, filters.contiguous(), errors[frame, down, across, filters]

    groups, block_terms = triton.cdiv(len(terms), group), triton.next_power_of_2(group)
    block_groups = max(_TERMS // block_terms, 1)
    block_errors = max(_ELEMENTS.value // (block_groups * block_terms), 1)
    grid = max(triton.cdiv(len(corners), block_errors), 1), triton.cdiv(groups, block_groups)
    for branch, for_branch in zip(weights, for_weights, strict=True):
        _gradients[grid](
            source, terms // row * pitch + terms % row, branch, *listed, for_source, for_branch,
            len(corners), len(terms), group, block_errors, block_groups, block_terms,
        )  # fmt: skip
    return for_source[:, pad : pad + height, pad : pad + width], for_weights
