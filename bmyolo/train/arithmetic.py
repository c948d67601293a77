"""The engine's rounding and group sums on tensors, with their gradients.

Here a code is held as a real number on one grid, ``±2**(k / 4)``, on which code 31 is ``CEILING``.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ref_model.codes import MANTISSA_BITS, MAX_CODE, STEPS, TERM_SCALE, Codes, value
from ref_model.fast import kernel
from ref_model.fast.rounding import FLOAT_MANTISSA_BITS, encode
from ref_model.fast.threads import in_threads
from ref_model.graph import Floats
from ref_model.layers import CLASSIC, BMLayer, group_length

from ..kernels import neuron, winners

CEILING = 8.0  # room for the tail of a batch-normalised map
UNIT_LEVEL = round(STEPS * np.log2(CEILING)) - MAX_CODE  # a code's k, less the code
UNIT = 2.0 ** (UNIT_LEVEL / STEPS)  # this grid's number for a value() of 1
SATURATION = CEILING * 2 ** (0.5 / STEPS)  # what is past the last code's reach gets no gradient
SUM_UNIT = UNIT * UNIT / TERM_SCALE  # this grid's number for 1 in the accumulator
MAX_P = 16.0  # the p-norm's last p; past it, the power of two codes' product would not fit a float's exponent

CODE_VALUES = value(np.arange(256).astype(np.int8)) * np.float32(UNIT)  # by a code's byte


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, surrogate: Tensor, result: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def straight_through(surrogate: Tensor, result: Tensor) -> Tensor:
    """``result``, whose gradient goes to ``surrogate``."""
    return _StraightThrough.apply(surrogate, result)


def _channels_last(x: Tensor) -> Floats:
    return x.detach().movedim(-3, -1).float().contiguous().cpu().numpy()


def _columns(weights: Tensor) -> Floats:
    """(branches, window, filters)."""
    return weights.detach().permute(0, 3, 4, 2, 1).flatten(1, 3).float().contiguous().numpy()


def to_codes(x: Tensor) -> Codes:
    """The nearest codes, channels last."""
    return encode(_channels_last(x), UNIT_LEVEL)


def _nearest(x: Tensor) -> Tensor:
    if x.is_cuda:
        from .ops import triton_kernels

        return triton_kernels.nearest(x, UNIT_LEVEL)
    if x.ndim >= 3 and not x.is_contiguous():
        return _nearest(x.movedim(-3, -1).contiguous()).movedim(-1, -3)
    return torch.from_numpy(CODE_VALUES.take(encode(x.float().numpy(), UNIT_LEVEL).view(np.uint8))).to(x.dtype)


def _saturated(x: Tensor) -> Tensor:
    return F.hardtanh(x, -SATURATION, SATURATION) if x.requires_grad else x


def round_to_codes(x: Tensor) -> Tensor:
    """``codes.encode`` on this grid. The gradient passes straight through, except where ``x`` saturates."""
    return straight_through(_saturated(x), _nearest(x.detach())) if x.requires_grad else _nearest(x)


def at_log_table_precision(sums: Tensor) -> Tensor:
    """Each sum as the log table sees it: the middle of the interval that its leading bits name."""
    half = 1 << (FLOAT_MANTISSA_BITS - MANTISSA_BITS - 1)
    return (sums.view(torch.int32) & -2 * half | half).view(torch.float32)


def _cuda_sums(x: Tensor, weights: Tensor, group: int, stride: int, signed: bool) -> Tensor:
    from .ops import triton_kernels

    if group == CLASSIC and signed:
        return triton_kernels.group_sums(x, weights[:1], group, stride) + triton_kernels.group_sums(
            x, weights[1:], group, stride
        )
    return triton_kernels.group_sums(x, weights, group, stride)


def group_sums(
    x: Tensor, weights: Tensor, group: int, stride: int, signed: bool, dtype: torch.dtype = torch.float32
) -> Tensor:
    """``fixed.group_sums`` of a batch of maps and (branches, filters, channels, size, size) weights, both rounded.

    The result is whole accumulator units. Unless ``signed``, ``x`` must hold nothing negative.
    """
    if x.is_cuda:
        # Half precision names a code well enough, but is too coarse for the products.
        x, weights = _nearest(x.detach().float()), _nearest(weights.detach()) / SUM_UNIT
        return _cuda_sums(x, weights, group, stride, signed).to(dtype)
    unused = np.zeros(weights.shape[1], np.int32)
    layer, codes = BMLayer(to_codes(weights), unused, unused, group, stride), to_codes(x)
    sums = torch.empty((*codes[:, ::stride, ::stride].shape[:3], layer.filters), dtype=dtype)
    in_threads(lambda frame: sums[frame].copy_(torch.from_numpy(kernel.group_sums(codes[frame], layer))), range(len(x)))
    return sums.permute(0, 3, 1, 2)


def unrounded_sums(
    x: Tensor, weights: Tensor, group: int, stride: int, signed: bool, dtype: torch.dtype = torch.float32
) -> Tensor:
    """``group_sums`` with the weights as they are."""
    x, weights = _nearest(x.detach().float()), weights.detach() / SUM_UNIT
    if x.is_cuda:
        return _cuda_sums(x, weights, group, stride, signed).to(dtype)
    columns = _columns(weights)
    length = group_length(group, columns.shape[1])
    sums = neuron.map_sums(_channels_last(x), columns, length, weights.shape[-1], stride)
    return torch.from_numpy(sums).movedim(-1, 1).to(dtype)


def _cpu_gradients(x: Tensor, weights: Tensor, group: int, stride: int, errors: Tensor) -> tuple[Tensor, Tensor]:
    """Those of ``x`` and of ``weights``, channels last, as ``errors`` are."""
    size = weights.shape[-1]
    for_maps, for_columns = neuron.gradients(_channels_last(x), _columns(weights), group, size, stride, errors.numpy())
    return torch.from_numpy(for_maps), torch.from_numpy(for_columns).unflatten(1, (size, size, -1)).movedim(-1, 1)


class _WinnerGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: Tensor, x: Tensor, weights: Tensor, group: int, stride: int, noise: float) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.settings = group_length(group, weights[0, 0].numel()), stride, noise
        return sums.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights), (group, stride, noise) = ctx.saved_tensors, ctx.settings
        errors = gradient.movedim(1, -1).to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        if x.is_cuda:
            from .ops import triton_kernels

            found = triton_kernels.gradients(
                x.movedim(1, -1), weights.movedim(2, -1), group, stride, triton_kernels.sparsified(errors, noise)
            )
        else:
            winners.sparsify(errors.flatten(0, 2).numpy(), noise)
            found = _cpu_gradients(x, weights, group, stride, errors)
        return None, *(part.div_(SUM_UNIT).movedim(-1, -3) for part in found), None, None, None


def with_winner_gradient(sums: Tensor, x: Tensor, weights: Tensor, group: int, stride: int, noise: float) -> Tensor:
    """``sums`` with the neuron's own gradient, taken before rounding and after ``winners.sparsify`` by ``noise``."""
    return _WinnerGradient.apply(sums, _saturated(x), weights, group, stride, noise)
