"""Cross-layer equalisation and channel ordering, which prepare a trained float network to become BM."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bmyolo.convert import channel_order
from ref_model.backbone import Source
from ref_model.codes import STEPS
from ref_model.layers import AddLayer, BMLayer

from ..arithmetic import CEILING
from ..net import Net
from ..wiring import carriers, feeds_an_add, readers
from .rescaling import rewire

_LEAST_PEAK = 0.05  # so that a channel that never fired is not blown up
_ORDER_SAMPLES = 20_000  # pixels, whose activations decide the order


def _order(net: Net, index: int, activations: Tensor, groups: dict[int, int]) -> NDArray:
    """The order that suits the first convolution to read this map alone. A map that is split or added keeps its own."""
    cut, channels = net.cut, activations.shape[1]
    whole = [Source(node, 0, channels) for node in carriers(cut, index)]
    later = {reader: cut.nodes[reader] for source in whole for reader in readers(cut, source.node)}
    parts = {each for wired in later.values() for each in wired.sources if each.node in carriers(cut, index)}
    alone = [node for node, wired in later.items() if node in groups and len(wired.sources) == 1]
    joined = any(len(cut.nodes[source.node].sources) > 1 for source in whole[1:])
    if not alone or joined or feeds_an_add(cut, index) or not parts <= set(whole):
        return np.arange(channels)
    conv = net.conv(min(alone))
    weights = conv.weight * conv.folding()[0][:, None, None, None]
    samples = activations[:: len(activations) // _ORDER_SAMPLES + 1]
    return channel_order(samples.cpu().numpy(), weights.movedim(1, -1).cpu().numpy(), groups[min(alone)])


def _gains(activations: Tensor, whole_steps: bool) -> Tensor:
    gains = CEILING / activations.abs().amax(0).clamp(min=_LEAST_PEAK)
    return torch.exp2((STEPS * gains.log2()).floor() / STEPS) if whole_steps else gains


@torch.no_grad()
def equalise(net: Net, frames: Tensor, groups: dict[int, int]) -> None:
    """Scale each backbone map to the range of the codes, and order its channels for the next layer's groups.

    Whatever reads the map undoes both, so the network's outputs do not change.
    """
    maps = net.eval().backbone_maps(frames)
    for index, wired in net.cut.nodes.items():
        activations = maps[net.final_map(index)].movedim(1, -1).flatten(0, 2)
        if isinstance(wired.layer, AddLayer):
            gains = _gains(activations, whole_steps=True)
            net.add(index).set_factors(net.add(index).factors() * gains.repeat(2))
            rewire(net, index, (1 / gains).cpu().numpy())
        elif isinstance(wired.layer, BMLayer):
            conv, activation = net.conv(index), net.activation(index)
            order = _order(net, index, activations, groups)
            gains = _gains(activations, feeds_an_add(net.cut, index) or not activation.scale_free)
            scale, bias = conv.folding()
            conv.load_folded((conv.weight * (scale * gains)[:, None, None, None])[order], (bias * gains)[order])
            if not activation.scale_free:
                activation.scale.copy_((activation.scale * gains)[order])
            rewire(net, index, (1 / gains)[order].cpu().numpy(), order)
    net.unfold(frames)
