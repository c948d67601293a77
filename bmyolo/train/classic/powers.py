"""The steps before and after ``p_norm``'s convolution, on a CPU. ``triton_powers`` has their twins for CUDA."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ref_model.codes import STEPS

from ..arithmetic import CODE_VALUES, SATURATION, SUM_UNIT, to_codes
from ..ops.pooling import INTEGERS

EMPTY_BRANCH = 2.0**-6  # under half an accumulator unit. Added to each branch, it keeps the root's gradient finite
LEAST_POWER = 2.0**-100  # a smaller one counts as zero, as its gradient could overflow
LEVEL_SLACK = 0.01  # of a code's step, so that a sum that is a hair under its term's power keeps its level
HALF = 0.5 + 1e-4  # the exp table rounds its one tie, 0.5, upward


def _powered(x: Tensor, p: Tensor) -> Tensor:
    """Nothing on the way is zero or subnormal, with which a CPU is slow."""
    logs = x.float().clamp_min(LEAST_POWER).log2_().mul_(p).clamp_min_(math.log2(LEAST_POWER))
    return F.threshold(logs.exp2_(), LEAST_POWER, 0, inplace=True)


def powers(x: Tensor, p: Tensor, signed: bool, rounded: bool, dtype: torch.dtype) -> Tensor:
    """Those of the positive part; and if ``signed``, after them in the batch, those of the negative part."""
    signs = (1, -1) if signed else (1,)
    if not rounded:
        return torch.cat([_powered(sign * x, p) for sign in signs]).to(dtype)
    tables = torch.stack([_powered(sign * torch.from_numpy(CODE_VALUES), p) for sign in signs]).to(dtype)
    found = tables.view(INTEGERS[dtype.itemsize]).numpy().take(to_codes(x).view(np.uint8), axis=1)
    return torch.from_numpy(found).view(dtype).flatten(0, 1).movedim(-1, 1)


def base_errors(errors: Tensor, powers: Tensor, x: Tensor, signed: bool) -> Tensor:
    """From the errors of ``powers`` to those of ``x``, over p."""
    scaled = (errors * powers).nan_to_num_(0, 0, 0)  # the error of a power of zero may have overflowed
    scaled = (torch.add(*scaled.chunk(2)) if signed else scaled).to(x.dtype).div_(x).nan_to_num_(0, 0, 0)
    return torch.ops.aten.hardtanh_backward(scaled, x, -SATURATION, SATURATION)


def roots(sums: Tensor, p: Tensor, signed: bool, hard: bool) -> Tensor:
    """The branches' signed total. The second half of the filters of ``sums`` is those of v-."""
    logs = (sums.float() + EMPTY_BRANCH**p).log2_().div_(p)
    if hard:
        largest = logs.mul_(STEPS).add_(LEVEL_SLACK).floor_().div_(STEPS).exp2_()
        up, down = largest.div_(SUM_UNIT).add_(HALF).floor_().mul_(SUM_UNIT).chunk(2, 1)
    else:
        up, down = logs.exp2_().chunk(2, 1)
    return (torch.sub(*(up - down).chunk(2)) if signed else up - down).to(sums.dtype)


def sum_errors(errors: Tensor, sums: Tensor, p: Tensor, signed: bool) -> Tensor:
    """From the errors of ``roots`` to those of ``sums``, times p."""
    errors = torch.cat([errors, -errors], 1)
    slopes = (sums.float() + EMPTY_BRANCH**p).log2_().mul_(1 / p - 1).exp2_()
    return slopes.mul_(torch.cat([errors, -errors]) if signed else errors).to(sums.dtype)
