"""Recognising a run of operators that takes a map apart and makes a map of it again, by what it computes."""

import numpy as np
from numpy.typing import NDArray

from ..graph import Attention, Conv, Floats, Graph, Network
from ..host.floating import FloatRunner
from ..shapes import node_fault
from .layers import MAX_CHANNELS, Layer, layer, pick_channels
from .windows import conv_layer

_ATTENTION_TOLERANCE = 5e-3  # on values of about 1; a float16 file has rounded the queries' scale
_MAX_BLOCK = 2


def seeded_map(source: Layer, seed: int = 0) -> Floats:
    """(channels, height, width). No two values of the top left block are equal, so each can be traced."""
    height, width, channels = source.shape
    values = np.random.default_rng(seed).standard_normal((channels, height, width), np.float32)
    corner = values[:, :_MAX_BLOCK, :_MAX_BLOCK]
    corner[...] = np.linspace(-2, 2, corner.size).reshape(corner.shape)
    return values


def as_rearrangement(source: Layer, given: Floats, result: NDArray) -> Layer | None:
    """If ``result`` is a choice of the channels of ``given``, or of the values in each 2x2 block of the image."""
    channels, height, width = given.shape
    block = height // result.shape[1]
    largest = _MAX_BLOCK if source.node is None else 1
    if (
        not 1 <= block <= largest
        or len(result) > MAX_CHANNELS
        or (height, width) != (block * result.shape[1], block * result.shape[2])
    ):
        return None
    blocks = given.reshape(channels, -1, block, width // block, block).transpose(0, 2, 4, 1, 3)
    planes = blocks.reshape(-1, *result.shape[1:])
    places = {value: place for place, value in enumerate(planes[:, 0, 0].tolist())}
    picked = [places.get(value, 0) for value in result[:, 0, 0].tolist()]
    if not np.array_equal(planes[picked], result):
        return None
    if block == 1:
        return pick_channels(source, picked)
    weights = np.equal.outer(picked, np.arange(len(planes)))
    return conv_layer(source, weights.reshape(-1, channels, block, block), stride=block)


def _attend(node: Attention, given: Floats) -> Floats:
    """As the host will run it. The convolution only gives the map its number of channels, and is not run."""
    graph = Graph((Conv(len(given), 1), node), width=given.shape[2], height=given.shape[1])
    runner = FloatRunner(Network(graph, {}), inputs=[0], outputs=[1], threads=1)
    return runner.run({0: given.transpose(1, 2, 0)})[1].transpose(2, 0, 1)


def as_attention(source: Layer, given: Floats, result: NDArray, weights_shape: tuple[int, ...]) -> Layer | None:
    """``weights_shape`` is that of the block's softmax, for one image: (areas, heads, cells, cells)."""
    areas, heads, *cells = weights_shape
    if result.shape[1:] != given.shape[1:] or not heads or [areas * side for side in cells] != [given[0].size] * 2:
        return None
    node = Attention(heads, (len(given) - len(result)) // (2 * heads), areas)
    if node_fault(node, [source.shape]) or (attention := layer(node, source)).channels != len(result):
        return None
    return attention if np.allclose(_attend(node, given), result, rtol=0, atol=_ATTENTION_TOLERANCE) else None
