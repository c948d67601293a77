"""The classic neuron as a convolution of powers, which tensor cores run far faster than anything can take maxima.

A branch's p-norm is ``conv(x**p, w**p) ** (1 / p)``: the plain convolution at p = 1, and the maximum as p grows. It is
also the log-sum-exp of the branch's logarithms. At p = 16, a product of two codes becomes a power of 16, so the sum's
leading hexadecimal digit stands at the largest term, unless about sixteen terms tie.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ref_model.layers import padding

from . import powers


def _steps(x: Tensor) -> ModuleType:
    if x.is_cuda:
        from . import triton_powers

        return triton_powers
    return powers


def _dense(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


class _PNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, p: Tensor, stride: int, signed: bool, hard: bool) -> Tensor:
        steps, x, weights = _steps(x), _dense(x), _dense(weights)
        inputs, kernels = steps.powers(x, p, signed, True, x.dtype), steps.powers(weights, p, False, hard, x.dtype)
        sums = _dense(F.conv2d(inputs, kernels, None, stride, padding(weights.shape[-1])[0]))
        ctx.save_for_backward(x, weights, p, inputs, kernels, sums)
        ctx.settings = stride, signed
        return steps.roots(sums, p, signed, hard)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights, p, inputs, kernels, sums), (stride, signed) = ctx.saved_tensors, ctx.settings
        steps, pad = _steps(x), padding(weights.shape[-1])[0]
        errors = steps.sum_errors(_dense(gradient), sums, p, signed)
        for_x, for_weights, _ = torch.ops.aten.convolution_backward(
            errors, inputs, kernels, None, [stride] * 2, [pad] * 2, [1, 1], False, [0, 0], 1,
            [*ctx.needs_input_grad[:2], False],
        )  # fmt: skip
        if ctx.needs_input_grad[0]:
            for_x = steps.base_errors(_dense(for_x), inputs, x, signed)
        if ctx.needs_input_grad[1]:
            for_weights = steps.base_errors(_dense(for_weights), kernels, weights, False)
        return for_x, for_weights, None, None, None, None


def p_norm_sums(x: Tensor, weights: Tensor, stride: int, signed: bool, p: float | Tensor, hard: bool = False) -> Tensor:
    """The classic neuron with p-norms for its maxima. ``weights`` are the magnitudes of every v+ and then every v-.

    ``x`` is rounded to codes, and unless ``signed``, what is negative in it counts as zero. With ``hard``, which needs
    ``MAX_P``, the weights are rounded too and the result is the maxima's, while the gradient stays the p-norms'.
    """
    p = p if isinstance(p, Tensor) else torch.full((), p, dtype=torch.float32, device=x.device)
    return _PNorm.apply(x, weights, p, stride, signed, hard)
