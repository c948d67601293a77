"""Rounding a trained BM layer's float weights to codes, as ``convert`` rounds them.

Codes are too coarse to learn with: a first layer whose weights each take the nearest one has twice the error of a whole
converted network. So layers learn with float weights and are rounded front to back, each making up for those before it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bmyolo.convert.float_layer import FloatLayer
from bmyolo.convert.windows import BATCH_WINDOWS, WindowSampler
from ref_model.codes import SHIFT_RANGE, STEPS

from ..arithmetic import UNIT, to_codes
from ..net import Net, gather
from ..wiring import feeds_an_add
from .rescaling import rewire

_FEWEST_FRAMES, _FEWEST_WINDOWS = 48, 5 * BATCH_WINDOWS


def _inputs(net: Net, index: int, batches: Iterable[Tensor]) -> np.ndarray:
    """Enough of the layer's input maps to know its windows by."""
    maps: list[np.ndarray] = []
    for frames in batches:
        if index:
            maps += [*to_codes(gather(net.cut.nodes[index], net.backbone_maps(frames, index - 1)))]
        else:
            maps += [*frames.movedim(1, -1).byte().cpu().numpy()]
        if len(maps) >= max(_FEWEST_FRAMES, _FEWEST_WINDOWS / maps[0][..., 0].size):
            break
    return np.stack(maps)


@torch.no_grad()
def round_weights(net: Net, index: int, batches: Iterable[Tensor], rng: np.random.Generator) -> None:
    """Each filter gets the gain that suits its codes best. Whatever reads its map undoes that."""
    conv, template = net.freeze_batch_norms().bm_convs[index], net.to_layer(index)
    map_scale = net.activation(index).scale  # the rounding works in the activation function's own units
    scale, bias = (part / map_scale for part in conv.folding())
    weights = (conv.branches() * (scale * UNIT)[:, None, None, None]).movedim(2, -1).flatten(2).mT
    samples = WindowSampler(_inputs(net, index, batches), template)
    trained = FloatLayer(template, weights.contiguous().cpu().numpy(), bias.cpu().numpy())
    whole_steps = feeds_an_add(net.cut, index) or template.knee is not None
    layer, unit = trained.rounded(samples, samples.covariance(rng), rng, whole_steps=whole_steps)
    # The layers after it have learnt where its map saturates, so the map keeps its scale to within half a step.
    ratio = unit * map_scale.cpu().numpy() / UNIT
    shift = np.clip(layer.shift - np.round(STEPS * np.log2(ratio)), SHIFT_RANGE[0], SHIFT_RANGE[-1])
    net.load_layer(index, replace(layer, shift=shift.astype(np.int32)))
    conv.rounded = True
    rewire(net, index, ratio * 2 ** ((shift - layer.shift) / STEPS))
