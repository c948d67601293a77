"""Max pooling with Darknet's padding. PyTorch's own is slow on a CPU for maps of few channels."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from bmyolo.kernels import pooling
from ref_model.layers import padding

INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size: NumPy has no bfloat16, but can move its bits


def _bits(x: Tensor) -> NDArray:
    return x.detach().movedim(1, -1).view(INTEGERS[x.element_size()]).numpy()


class _MaxPool2x2(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        largest, ctx.taps = pooling.pool(_bits(x), 2)
        ctx.shape = x.movedim(1, -1).shape
        return torch.from_numpy(largest).view(x.dtype).movedim(-1, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        errors = pooling.unpool(_bits(gradient), 2, ctx.taps, ctx.shape)
        return torch.from_numpy(errors).view(gradient.dtype).movedim(-1, 1)


def max_pool(x: Tensor, size: int, stride: int) -> Tensor:
    if size == stride == 2:
        return F.max_pool2d(x, 2, ceil_mode=True) if x.is_cuda else _MaxPool2x2.apply(x)
    before, after = padding(size)
    return F.max_pool2d(F.pad(x, (before, after, before, after), value=-torch.inf), size, stride)
