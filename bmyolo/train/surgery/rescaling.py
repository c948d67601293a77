"""Making up for a backbone map whose channels have been scaled or moved, in everything that reads it."""

import numpy as np
import torch
from numpy.typing import NDArray

from ref_model.backbone import COLOURS, IMAGE
from ref_model.graph import Floats
from ref_model.layers import AddLayer, BMLayer

from ..net import Net
from ..wiring import carriers, readers


@torch.no_grad()
def rewire(net: Net, node: int, ratio: Floats, order: NDArray | None = None) -> None:
    """Channel c of the node's map now holds what channel ``order[c]`` did, divided by ``ratio[c]``.

    An add takes only ratios of whole code steps. Only a map that is read whole, and by no add, can take an ``order``.
    """
    cut, passing = net.cut, carriers(net.cut, node)
    # For each channel of each map: its ratio, and how far away its old place is.
    unchanged = np.array([[1.0], [0.0]])
    changes, shapes = {IMAGE: unchanged.repeat(COLOURS, axis=1)}, {IMAGE: (1, 1, COLOURS)}
    for each, wired in cut.nodes.items():
        shapes[each] = wired.layer.shape(wired.input_shape(shapes))
        changes[each] = wired.gather(changes) if each in passing[1:] else unchanged.repeat(shapes[each][2], axis=1)
        if each == node:
            changes[each] = np.stack([ratio, np.zeros(len(ratio)) if order is None else order - np.arange(len(order))])

    def tensors(change: NDArray) -> tuple[torch.Tensor, torch.Tensor]:
        ratios, moves = net.conv(0).bias.new_tensor(change)
        return ratios, moves.long() + torch.arange(len(moves), device=moves.device)

    for reader in sorted({reader for each in passing for reader in readers(cut, each)}):
        ratios, places = tensors(cut.nodes[reader].gather(changes))
        if isinstance(cut.nodes[reader].layer, BMLayer):
            weight = net.conv(reader).weight
            weight.copy_(weight[:, places] * ratios[:, None, None])
        elif isinstance(cut.nodes[reader].layer, AddLayer):
            net.add(reader).set_factors(net.add(reader).factors() * ratios)
    for output in set(passing).intersection(net.outputs):
        head_input, (ratios, places) = net.reader(output), tensors(changes[output])
        head_input.order.copy_(places.argsort()[head_input.order])
        head_input.scale.mul_(ratios[head_input.order])
