"""What each layer does as a phase goes on: it eases in, learns ever more slowly, and if it is BM, settles."""

import math

import numpy as np
import torch

from ref_model.backbone import CLASSIC

from .arithmetic import SHARPEST
from .checkpoint import Progress
from .net import Net
from .stages import Phase

# Shares of a phase. Layers that are easing in must all be BM before the first settles.
WARM_UP, EASED_IN = 0.03, 0.6
SETTLING, SETTLING_AFTER_EASING = (0.3, 0.95), (0.9, 0.98)
FROZEN = 0.92  # the share of a layer's life from which its batch norm is frozen

_WINDOW = 1024  # a relative rate is for a window of this length


def trained_layers(net: Net, phase: Phase) -> list[int]:
    if phase.layer is not None:
        return [phase.layer]
    return {"all": [*map(int, net.convs)], "head": net.head}.get(phase.stage.trains, [])


class Schedule:
    """``groups`` is the G that each backbone layer is to reach. ``done`` is always the share of the phase."""

    def __init__(self, net: Net, phase: Phase, groups: dict[int, int], progress: Progress) -> None:
        self.phase, self._net, self._groups, self._progress = phase, net, groups, progress
        self._lives = dict.fromkeys(trained_layers(net, phase), 1.0)  # the share for which each layer learns
        if phase.stage.trains == "all":
            first, last = SETTLING_AFTER_EASING if progress.easing else SETTLING
            ends = np.linspace(first, last, len(net.bm_convs))
            self._lives.update(zip(net.bm_convs, ends.tolist(), strict=True))
        settings = [
            {
                "params": [p],
                "weight_decay": phase.stage.decay * (p.ndim > 1),
                "peak": phase.rate * (_WINDOW / p[0].numel() if phase.stage.relative and p.ndim > 1 else 1) ** 0.5,
                "life": life,
            }
            for index, life in self._lives.items()
            for p in net.conv(index).parameters()
        ]
        self.optimiser = torch.optim.AdamW(settings, phase.rate, betas=(0.9, 0.99), fused=True)

    def due_to_settle(self, done: float) -> list[int]:
        ended = (index for index in self._net.bm_convs if done >= self._lives.get(index, math.inf))
        return [index for index in ended if index not in self._progress.settled]

    def ease(self, done: float) -> None:
        """New BM layers: the classic neuron by raising p, and the others by doubling G."""
        for conv in self._net.bm_convs.values():
            conv.p = None  # one that is only being refined does better with its own gradient
        eased = min(done / EASED_IN, 1)
        for index, start in self._progress.easing:
            conv, wanted = self._net.bm_convs[index], self._groups[index]
            if wanted == CLASSIC:
                conv.p, conv.soft = SHARPEST**eased, eased < 1
            else:
                doublings = math.ceil(math.log2(max(wanted / start, 1)))
                conv.group = min(start << 1 + int(eased * max(doublings - 1, 0)), wanted)

    def set_modes_and_rates(self, done: float) -> None:
        net, lives, progress = self._net.train(), self._lives, self._progress
        for index, conv in net.bm_convs.items():
            conv.rounded = done >= lives.get(index, 0)
        live = self.phase.stage.live or bool(progress.easing)
        for index in map(int, net.convs):
            net.conv(index).requires_grad_(done < lives.get(index, 0))
            net.conv(index).frozen = not (live and done < FROZEN * lives.get(index, 0))
        warmed = min(max(done / WARM_UP, (progress.step + 1) / 1000), 1)
        for setting in self.optimiser.param_groups:
            setting["lr"] = setting["peak"] * warmed * max(1 - done / setting["life"], 0)
