"""The engine's activations and residual add as PyTorch modules. In evaluation, both round as the engine does."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ref_model.activations import LEAKY_SLOPE, SCALE_FREE, attenuations, knee_of
from ref_model.codes import (
    FINE_STEPS,
    KNEE_ENTRY,
    LEAK,
    MAX_CODE,
    SHIFT_RANGE,
    SILENCE,
    STEPS,
    TABLE_ENTRIES,
    TERM_SCALE,
    encode,
    value,
)
from ref_model.fixed import run_layer
from ref_model.layers import AddLayer, BMLayer

from .arithmetic import UNIT, round_to_codes, to_codes
from .ops.folded_conv import per_filter

FLOAT_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "leaky": partial(F.leaky_relu, negative_slope=LEAKY_SLOPE),
    "relu": F.relu,
    "linear": lambda x: x,
    "silu": F.silu,
    "mish": F.mish,
    "hardswish": F.hardswish,
}


class Activation(nn.Module):
    """``f(x)`` for a map that has been scaled by ``scale`` to suit the codes: ``scale * f(x / scale)``.

    The scale is a whole number of code steps. A scale-free function stores none.
    """

    scale: Tensor

    def __init__(self, name: str, filters: int) -> None:
        super().__init__()
        self.name, self.scale_free = name, name in SCALE_FREE
        self.register_buffer("scale", torch.ones(filters), persistent=not self.scale_free)

    def forward(self, x: Tensor, on_engine: bool) -> Tensor:
        if self.scale_free:
            leaks = on_engine and self.name == "leaky"
            return F.leaky_relu(x, 2 ** (-LEAK / STEPS)) if leaks else FLOAT_ACTIVATIONS[self.name](x)
        scale = per_filter(self.scale)
        if on_engine and not self.training:
            return x * self._table_gains(x / scale)
        return (FLOAT_ACTIVATIONS[self.name](x / scale) * scale).to(x.dtype)

    def _table_gains(self, x: Tensor) -> Tensor:
        taken = attenuations(self.name)
        gains = x.new_tensor(2.0 ** (-taken / FINE_STEPS) * (taken != SILENCE))
        entries = (STEPS * x.abs().log2() + KNEE_ENTRY).clamp(0, TABLE_ENTRIES - 1).long()
        return gains[(x < 0).long(), entries]

    def applied_to(self, layer: BMLayer) -> BMLayer:
        """``layer`` with this function, and with the knees that its shifts and this scale imply."""
        knee = knee_of(UNIT * 2 ** (-layer.shift / STEPS) / self.scale.cpu().numpy())
        knee = knee.clip(SHIFT_RANGE[0], SHIFT_RANGE[-1])
        return replace(layer, activation=self.name, knee=None if self.scale_free else knee)

    def load_layer(self, layer: BMLayer) -> None:
        """The inverse of ``applied_to``."""
        if layer.knee is not None:
            self.scale.copy_(torch.from_numpy(UNIT * 2 ** ((layer.knee + KNEE_ENTRY - layer.shift) / STEPS)))


class ResidualAdd(nn.Module):
    """An ``AddLayer``. It starts as a plain sum, and its weights only follow the scales of its maps."""

    codes: Tensor
    shift: Tensor

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.zeros((2, filters), dtype=torch.int8))
        self.register_buffer("shift", torch.zeros(filters, dtype=torch.int32))
        self.set_factors(torch.ones(2 * filters))

    def factors(self) -> Tensor:
        """What each input channel is multiplied by."""
        weights = self.codes.sign() * torch.exp2((self.codes.abs() - self.shift) / STEPS) * TERM_SCALE
        return weights.flatten()

    def set_factors(self, factors: Tensor) -> None:
        """Each is rounded to a whole number of code steps."""
        pairs = factors.view(2, -1).cpu().numpy() / TERM_SCALE
        shift = MAX_CODE - np.round(STEPS * np.log2(np.abs(pairs).max(axis=0).clip(min=1e-9)))
        shift = shift.clip(SHIFT_RANGE[0], SHIFT_RANGE[-1])
        self.load_layer(AddLayer(encode(pairs * 2 ** (shift / STEPS)), shift.astype(np.int32)))

    def forward(self, x: Tensor, on_engine: bool) -> Tensor:
        if on_engine and not self.training:
            codes = run_layer(to_codes(x), self.to_layer())
            return torch.from_numpy(value(codes) * np.float32(UNIT)).movedim(-1, 1).to(x)
        terms = (round_to_codes(x) if on_engine else x) * per_filter(self.factors()).to(x.dtype)
        return torch.add(*terms.chunk(2, 1))

    def to_layer(self) -> AddLayer:
        return AddLayer(self.codes.cpu().numpy().copy(), self.shift.cpu().numpy().copy())

    def load_layer(self, layer: AddLayer) -> None:
        self.codes.copy_(torch.tensor(layer.weights))
        self.shift.copy_(torch.tensor(layer.shift))
