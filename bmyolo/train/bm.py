"""The bipolar morphological convolution as a PyTorch module."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ref_model.codes import ACCUMULATOR_BITS, PIXEL_CODE, PIXEL_EXCESS, SHIFT_RANGE, STEPS, value
from ref_model.layers import CLASSIC, FRAME_KERNELS, BMLayer

from .arithmetic import (
    CEILING,
    MAX_P,
    SUM_UNIT,
    UNIT,
    at_log_table_precision,
    group_sums,
    round_to_codes,
    straight_through,
    to_codes,
    unrounded_sums,
    with_winner_gradient,
)
from .classic.p_norm import p_norm_sums
from .ops.folded_conv import FoldedConv2d, per_filter
from .ops.pooling import max_pool

GREY_LEVEL = CEILING / 255

_SHIFT_OFFSET = round(STEPS * np.log2(UNIT / SUM_UNIT))  # the shift of a filter whose weights need no scaling
_BIAS_LIMIT = 2 ** (ACCUMULATOR_BITS - 2)
_LARGEST_SHIFT = 56  # past it, a bias of CEILING would not fit under _BIAS_LIMIT
_OTHER_BRANCH_SHARE = 0.05  # of a weight, given to its other branch: a zero there would never get a gradient


class BMConv2d(FoldedConv2d):
    """A convolution in which each group of ``group`` terms keeps only its largest positive and negative one.

    ``group=CLASSIC`` is the classic neuron: ``weight`` then holds the magnitudes of v+ for every filter, and after
    them those of v-, which train independently.

    Inputs and weights are rounded to the engine's codes, and inputs saturate at ``±CEILING``. In evaluation mode,
    ``round_to_codes`` of the output, its ReLU, or its leaky ReLU with slope 2**(-13/4) is the engine's map exactly.
    Only the terms that won get a gradient. To save time, most small errors are left out of it and the rest count for
    more, which adds at most ``gradient_noise`` times their power; at 0 the gradient is exact. The classic neuron has
    too few winners to learn much that way, and takes the gradient of its branches' p-norms unless ``p`` is None.
    With a ``p``, training finds the maxima as ``p_norm_sums`` does, whose weights are always rounded.

    ``signed=False`` promises inputs >= 0, which halves the classic neuron's work. With ``pixels``, the input is an
    image in steps of ``GREY_LEVEL``, coded as the engine's first layer codes it.
    """

    pixel_values: Tensor

    def __init__(
        self,
        channels: int,
        filters: int,
        size: int,
        stride: int = 1,
        batch_norm: bool = False,
        *,
        group: int = 4,
        signed: bool = True,
        pixels: bool = False,
    ) -> None:
        if group < 0 or (size % 2 == 0 and (size, stride) not in FRAME_KERNELS):
            raise ValueError(f"the group must be CLASSIC or positive and the size odd, not {group} and {size}")
        super().__init__(channels, filters, size, stride, batch_norm)
        self.group, self.signed, self.pixels = group, signed and not pixels, pixels
        self.gradient_noise = 0.5
        self.rounded = True  # whether training rounds the weights too, as evaluation always does
        self.p: float | None = MAX_P if group == CLASSIC else None
        self.soft = False  # whether the classic neuron's forward pass uses the p-norm too, as it does in annealing
        self.register_buffer("pixel_values", torch.from_numpy(value([PIXEL_CODE, PIXEL_EXCESS])) * UNIT, False)
        if group == CLASSIC:
            self.weight = nn.Parameter(_split(self.weight.detach()))

    @classmethod
    def from_float(cls, conv: FoldedConv2d, group: int, signed: bool = True, pixels: bool = False) -> Self:
        shape = conv.channels, conv.filters, conv.size, conv.stride, conv.batch_norm
        module = cls(*shape, group=group, signed=signed, pixels=pixels)
        state = conv.state_dict()
        module.load_state_dict(state | {"weight": _split(state["weight"])} if group == CLASSIC else state)
        return module.to(conv.weight.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def extra_repr(self) -> str:
        return f"{self.channels}, {self.filters}, {self.size}, stride={self.stride}, group={self.group or 'all'}"

    def branches(self) -> Tensor:
        """The signed weights: (branches, filters, channels, size, size)."""
        return self._with_signs(self.weight.abs() if self.group == CLASSIC else self.weight)

    def _with_signs(self, weights: Tensor) -> Tensor:
        """From the layout of ``weight``, with magnitudes for a classic neuron, to that of ``branches``."""
        if self.group != CLASSIC:
            return weights[None]
        return torch.stack([weights[: self.filters], -weights[self.filters :]])

    def _scaled_weights(self, scale: Tensor) -> tuple[Tensor, Tensor]:
        """``weight`` with each filter's largest at code 31, and the levels taken off."""
        weights = (self.weight.abs() if self.group == CLASSIC else self.weight).unflatten(0, (-1, self.filters))
        with torch.no_grad():
            levels = (weights.abs().amax((0, 2, 3, 4)) * scale / CEILING).log2().mul(STEPS).round()
            levels = levels.clamp(_SHIFT_OFFSET - _LARGEST_SHIFT, _SHIFT_OFFSET - SHIFT_RANGE[0])
        return (weights * (scale * torch.exp2(-levels / STEPS))[:, None, None, None]).flatten(0, 1), levels

    def _input_parts(self, x: Tensor) -> list[Tensor]:
        if not self.pixels or (self.group == 1 and self.training):  # a pixel's two codes are within a grey level or two
            return [x]
        grey = (x / GREY_LEVEL).round().long()
        return [table[grey] for table in self.pixel_values[: 2 if self.group == 1 else 1]]

    def convolve(self, x: Tensor, scale: Tensor, bias: Tensor | None, pooled: bool) -> Tensor:
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        with torch.autocast(device, enabled=False):
            weights, levels = self._scaled_weights(scale)
            factor = torch.exp2(levels / STEPS)
            parts = self._input_parts(x)
            if self.training:
                y, unit = self._trainable_sums(parts[0].to(dtype), weights)
                y = (max_pool(y, 2, 2) if pooled else y) * per_filter(factor * unit).to(dtype)
                return y if bias is None else y + per_filter(bias).to(dtype)
            branches = self._with_signs(weights)
            first, *rest = (group_sums(part, branches, self.group, self.stride, self.signed) for part in parts)
            sums = sum(rest, first)
            biased = (max_pool(sums, 2, 2) if pooled else sums) + per_filter(_whole_bias(bias, factor))
            return at_log_table_precision(biased) * per_filter(factor.detach() * SUM_UNIT)

    def _trainable_sums(self, x: Tensor, weights: Tensor) -> tuple[Tensor, float]:
        """The sums, and their unit."""
        if self.p is not None:
            return self._p_norm_sums(x, weights, self.p), 1
        if self.group == 1:  # all that this leaves out is each term's rounding to an accumulator unit
            kernels = straight_through(weights, round_to_codes(weights.detach())) if self.rounded else weights
            return F.conv2d(
                x if self.pixels else round_to_codes(x), kernels.to(x.dtype), None, self.stride, self.padding
            ), 1
        branches, kernel = self._with_signs(weights), group_sums if self.rounded else unrounded_sums
        sums = kernel(x, branches, self.group, self.stride, self.signed, x.dtype)
        return with_winner_gradient(sums, x, branches, self.group, self.stride, self.gradient_noise), SUM_UNIT

    def _p_norm_sums(self, x: Tensor, weights: Tensor, p: float) -> Tensor:
        if self.soft or p == MAX_P:
            return p_norm_sums(x, weights, self.stride, self.signed, p, hard=not self.soft)
        maxima = p_norm_sums(x.detach(), weights.detach(), self.stride, self.signed, MAX_P, hard=True)
        return straight_through(p_norm_sums(x, weights, self.stride, self.signed, p), maxima)

    @torch.no_grad()
    def to_layer(self, leaky: bool = True) -> BMLayer:
        """This convolution for the reference and the engine, with the leaky or plain ReLU that follows it."""
        scale, bias = self.folding()
        weights, levels = self._scaled_weights(scale)
        whole_bias = _whole_bias(bias, torch.exp2(levels / STEPS)).int().cpu().numpy()
        shift = (_SHIFT_OFFSET - levels).int().cpu().numpy()
        codes = to_codes(self._with_signs(weights))
        return BMLayer(codes, whole_bias, shift, self.group, self.stride, "leaky" if leaky else "relu")

    def load_layer(self, layer: BMLayer) -> None:
        """The inverse of ``to_layer``."""
        factor = torch.exp2(torch.tensor(_SHIFT_OFFSET - layer.shift) / STEPS)
        weights = torch.from_numpy(value(layer.weights)).movedim(-1, -3) * UNIT * factor[:, None, None, None]
        bias = torch.tensor(layer.bias) * factor * SUM_UNIT
        self.load_folded(weights.flatten(0, 1).to(self.bias.device), bias)


def _split(weight: Tensor) -> Tensor:
    """Signed weights as the magnitudes of v+ and v-, whose difference they still are."""
    return torch.cat([weight.relu(), weight.neg().relu()]) + _OTHER_BRANCH_SHARE * weight.abs().repeat(2, 1, 1, 1)


def _whole_bias(bias: Tensor | None, factor: Tensor) -> Tensor:
    if bias is None:
        return torch.zeros_like(factor)
    return (bias.detach() / (factor * SUM_UNIT)).round().clamp(-_BIAS_LIMIT, _BIAS_LIMIT)
