"""What each layer does as a phase goes on: it is annealed, learns ever more slowly, and if it is BM, is rounded."""

import math

import numpy as np
import torch

from ref_model.layers import CLASSIC

from ..arithmetic import MAX_P
from ..net import Net
from ..stages import Phase
from .checkpoint import TrainingState

# Shares of a phase. Annealing must be over before the first layer is rounded.
WARM_UP, ANNEALED = 0.03, 0.6
ROUNDING, ROUNDING_AFTER_ANNEALING = (0.3, 0.95), (0.9, 0.98)
BATCH_NORM_FROZEN = 0.92  # the share of a layer's steps from which its batch norm is frozen

_REFERENCE_WINDOW = 1024  # with ``rate_by_window``, the rate is for a window of this length
_MAX_WARM_UP_STEPS = 1000
_ADAM_BETAS = 0.9, 0.99


def trained_layers(net: Net, phase: Phase) -> list[int]:
    if phase.layer is not None:
        return [phase.layer]
    return {"all": [*map(int, net.convs)], "neck": net.neck_and_head, "head": net.head}.get(phase.stage.trains, [])


def _peak_rate(phase: Phase, parameter: torch.Tensor) -> float:
    if phase.stage.rate_by_window and parameter.ndim > 1:
        return phase.rate * (_REFERENCE_WINDOW / parameter[0].numel()) ** 0.5
    return phase.rate


class Schedule:
    """``groups`` is the G that each backbone layer is to reach. ``done`` is always the share of the phase."""

    def __init__(self, net: Net, phase: Phase, groups: dict[int, int], state: TrainingState) -> None:
        self.phase, self._net, self._groups, self._state = phase, net, groups, state
        self._stops = dict.fromkeys(trained_layers(net, phase), 1.0)  # the share at which each layer stops learning
        if phase.stage.trains == "all":
            first, last = ROUNDING_AFTER_ANNEALING if state.annealing else ROUNDING
            ends = np.linspace(first, last, len(net.bm_convs))
            self._stops.update(zip(net.bm_convs, ends.tolist(), strict=True))
        settings = [
            {
                "params": [p],
                "weight_decay": phase.stage.weight_decay * (p.ndim > 1),
                "peak": _peak_rate(phase, p) * (1 if net.conv(index).batch_norm else phase.stage.output_rate),
                "stop": stop,
            }
            for index, stop in self._stops.items()
            for p in net.conv(index).parameters()
        ]
        self.optimiser = torch.optim.AdamW(settings, phase.rate, betas=_ADAM_BETAS, fused=True)

    def due_for_rounding(self, done: float) -> list[int]:
        ended = (index for index in self._net.bm_convs if done >= self._stops.get(index, math.inf))
        return [index for index in ended if index not in self._state.rounded]

    def anneal(self, done: float) -> None:
        """New BM layers: the classic neuron by raising p, and the others by doubling G."""
        for conv in self._net.bm_convs.values():
            conv.p = None  # one that is only being refined does better with its own gradient
        annealed = min(done / ANNEALED, 1)
        for index, start in self._state.annealing:
            conv, wanted = self._net.bm_convs[index], self._groups[index]
            if wanted == CLASSIC:
                conv.p, conv.soft = MAX_P**annealed, annealed < 1
            else:
                doublings = math.ceil(math.log2(max(wanted / start, 1)))
                conv.group = min(start << 1 + int(annealed * max(doublings - 1, 0)), wanted)

    def set_modes_and_rates(self, done: float) -> None:
        net, stops, state = self._net.train(), self._stops, self._state
        for index, conv in net.bm_convs.items():
            conv.rounded = done >= stops.get(index, 0)
        batch_statistics = self.phase.stage.batch_statistics or bool(state.annealing)
        for index in map(int, net.convs):
            net.conv(index).requires_grad_(done < stops.get(index, 0))
            net.conv(index).frozen = not (batch_statistics and done < BATCH_NORM_FROZEN * stops.get(index, 0))
        warmed = min(max(done / WARM_UP, (state.step + 1) / _MAX_WARM_UP_STEPS), 1)
        for setting in self.optimiser.param_groups:
            setting["lr"] = setting["peak"] * warmed * max(1 - done / setting["stop"], 0)
