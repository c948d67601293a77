"""A convolution that always runs with its batch norm folded in, as the engine does."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ref_model.layers import padding

from .pooling import max_pool

_EPSILON = 1e-5
_LEAST_GAIN = 1e-2  # its square must stay above _EPSILON, or the running deviation grows for ever
_LEAST_DEVIATION = 1e-3
_MOMENTUM = 0.05  # of the running statistics


def per_filter(values: Tensor) -> Tensor:
    """(filters,), shaped to broadcast over a map."""
    return values[:, None, None]


class FoldedConv2d(nn.Module):
    """A float convolution padded by ``(size - 1) // 2``, with a bias or a batch norm.

    The running gain is folded into the weights even in training, so a subclass rounds the very weights it will export.
    While ``frozen``, training uses the running statistics, as evaluation does.
    """

    gain: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, filters: int, size: int, stride: int = 1, batch_norm: bool = False) -> None:
        super().__init__()
        self.channels, self.filters, self.size, self.stride = channels, filters, size, stride
        self.padding, self.batch_norm = padding(size)[0], batch_norm
        self.frozen = False
        self.momentum = _MOMENTUM
        self.weight = nn.Parameter(torch.randn(filters, channels, size, size) / (channels * size * size) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(filters))
        if batch_norm:
            self.gain = nn.Parameter(torch.ones(filters))
        else:
            self.register_buffer("gain", torch.ones(filters))
        self.register_buffer("mean", torch.zeros(filters))
        self.register_buffer("deviation", torch.ones(filters))

    def positive_gain(self) -> Tensor:
        """A negative gain would swap a classic neuron's branches; the weights can change sign instead."""
        return self.gain.abs().clamp_min(_LEAST_GAIN)

    def folding(self) -> tuple[Tensor, Tensor]:
        """Each filter's factor on its weights, and its bias."""
        scale = self.positive_gain() / self.deviation
        return scale, self.bias - self.mean * scale

    def convolve(self, x: Tensor, scale: Tensor, bias: Tensor | None, pooled: bool) -> Tensor:
        y = F.conv2d(x, self.weight * scale[:, None, None, None], bias, self.stride, self.padding)
        return max_pool(y, 2, 2) if pooled else y

    def forward(self, x: Tensor, pooled: bool = False) -> Tensor:
        """If ``pooled``, a 2x2 pool of stride 2 comes before the batch norm, which leaves it a quarter of the work."""
        if self.frozen or not (self.training and self.batch_norm):
            return self.convolve(x, *self.folding(), pooled)
        gain = self.positive_gain()
        scale = gain.detach() / self.deviation
        mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)
        y = F.batch_norm(self.convolve(x, scale, None, pooled), mean, variance, gain, self.bias, True, 1.0, _EPSILON)
        self.mean.lerp_(mean / scale, self.momentum)
        self.deviation.lerp_((variance + _EPSILON).sqrt() / scale, self.momentum).clamp_(min=_LEAST_DEVIATION)
        return y

    @torch.no_grad()
    def load_folded(self, weight: Tensor, bias: Tensor) -> None:
        """Take weights whose batch norm is folded in. Each filter is stored at unit length, so one rate suits all."""
        branches = weight.unflatten(0, (-1, self.filters))
        if self.batch_norm:
            self.gain.copy_(branches.square().sum((0, 2, 3, 4)).sqrt())
        self.weight.copy_((branches / self.positive_gain()[:, None, None, None]).flatten(0, 1))
        self.bias.copy_(bias)
        self.mean.zero_()
        self.deviation.fill_(1)

    @torch.no_grad()
    def unfold(self, y: Tensor) -> None:
        """Given an output, set the batch norm to its statistics without changing what the layer computes."""
        scale, bias = self.folding()
        deviation, mean = torch.std_mean(y, (0, 2, 3), correction=0)
        self.gain.copy_(deviation)
        self.bias.copy_(mean)
        self.deviation.copy_(self.positive_gain() / scale)
        self.mean.copy_((mean - bias) / scale)
