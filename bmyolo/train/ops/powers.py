"""The steps before and after ``p_norm``'s convolution, in plain PyTorch. ``triton_powers`` has their twins for CUDA."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ref_model.codes import STEPS

from ..arithmetic import SATURATION, SUM_UNIT, round_to_codes

EMPTY_BRANCH = 2.0**-6  # under half an accumulator unit. Added to each branch, it keeps the root's gradient finite
LEAST_POWER = 2.0**-100  # a smaller one counts as zero, as its gradient could overflow
LEVEL_SLACK = 0.01  # of a code's step, so that a sum that is a hair under its term's power keeps its level
HALF = 0.5 + 1e-4  # the exp table rounds its one tie, 0.5, upward


def powers(x: Tensor, p: Tensor, signed: bool, rounded: bool, dtype: torch.dtype) -> Tensor:
    """Those of the positive part; and if ``signed``, after them in the batch, those of the negative part."""
    x = round_to_codes(x.float()) if rounded else x.float()
    powers = F.threshold_(x.abs().log2_().mul_(p).exp2_(), LEAST_POWER, 0).to(dtype)
    return torch.cat([powers * (x > 0), powers * (x < 0)]) if signed else powers * (x > 0)


def base_errors(errors: Tensor, powers: Tensor, x: Tensor, signed: bool) -> Tensor:
    """From the errors of ``powers`` to those of ``x``, over p."""
    scaled = torch.where(powers > 0, errors * powers, 0)
    scaled = scaled[: len(x)] + scaled[len(x) :] if signed else scaled
    return torch.where((x != 0) & (x.abs() <= SATURATION), scaled / x, 0)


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
