"""A float network as a list of nodes, numbered as Darknet numbers its sections.

A node reads the one before it (the image, for node 0) unless it names other sources by absolute index.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Conv:
    """Padded with zeros by ``size - 1`` in all, ``(size - 1) // 2`` of it at the top and left.

    Its parameters are in ``Network.parameters``.
    """

    filters: int
    size: int
    stride: int = 1
    activation: str = "leaky"  # a name in ``ACTIVATIONS``
    batch_norm: bool = True


@dataclass(frozen=True)
class MaxPool:
    """Padded with minus infinity by ``size - 1`` in all, ``(size - 1) // 2`` of it at the top and left."""

    size: int
    stride: int


@dataclass(frozen=True)
class Route:
    """Joins its sources along the channels, keeping part ``group_id`` of ``groups`` of each."""

    sources: tuple[int, ...]
    groups: int = 1
    group_id: int = 0


@dataclass(frozen=True)
class Shortcut:
    """Adds ``source`` to the node before."""

    source: int


@dataclass(frozen=True)
class Upsample:
    stride: int


@dataclass(frozen=True)
class Yolo:
    """A detection scale. ``mask`` picks its anchors, which are (width, height) in input pixels."""

    anchors: tuple[tuple[float, float], ...]
    mask: tuple[int, ...]
    classes: int
    scale_xy: float = 1.0
    ignore_threshold: float = 0.7


@dataclass(frozen=True)
class DistanceYolo(Yolo):
    """A scale whose boxes are suppressed by distance-IoU, as YOLOv4's are. The last scale decides for all."""

    exponent: float = 0.6


@dataclass(frozen=True)
class SigmoidYolo(Yolo):
    """YOLOv5's scale: a box's side is its anchor's times ``(2 * sigmoid(t)) ** 2``, not times ``exp(t)``."""

    scale_xy: float = 2.0


@dataclass(frozen=True)
class AnchorFreeYolo:
    """YOLOv8's scale: one box a cell, and no objectness.

    The map has ``bins`` channels for each of the distances from the cell's centre to the box's left, top, right and
    bottom, and then the classes' logits. A distance, in cells, is the mean of 0, 1, 2... under the softmax of its
    bins; with one bin, it is that channel itself.
    """

    classes: int
    bins: int = 16
    one_to_one: bool = False  # trained to give each object one box, as YOLOv10 is, so nothing is suppressed


@dataclass(frozen=True)
class GroupedConv:
    """Like a ``Conv``, but each of ``groups`` parts of the filters reads only its own part of the channels."""

    filters: int
    size: int
    stride: int
    activation: str
    groups: int

    @property
    def description(self) -> str:
        return f"a {'depthwise' if self.groups == self.filters else 'grouped'} convolution"


@dataclass(frozen=True)
class Attention:
    """Self-attention among the cells, taken row by row and divided into ``areas`` equal runs.

    The map holds each head in turn: ``key_size`` channels of queries, as many of keys, and then its values.
    """

    heads: int
    key_size: int
    areas: int = 1

    @property
    def description(self) -> str:
        return "an attention block"


@dataclass(frozen=True)
class Operator:
    """One of the ONNX operators that ``ref_model.operators`` lists."""

    kind: str
    sources: tuple[int, ...]
    settings: tuple[float, ...] = ()

    @property
    def description(self) -> str:
        return f"ONNX's {self.kind} operator"


Scale = Yolo | AnchorFreeYolo  # the nodes that give boxes
HostNode = GroupedConv | Attention | Operator  # no engine runs these
Node = Conv | MaxPool | Route | Shortcut | Upsample | Scale | HostNode

# By their names in a model file.
NODE_TYPES: dict[str, type[Node]] = {
    "conv": Conv,
    "maxpool": MaxPool,
    "route": Route,
    "shortcut": Shortcut,
    "upsample": Upsample,
    "yolo": Yolo,
    "distance_yolo": DistanceYolo,
    "sigmoid_yolo": SigmoidYolo,
    "anchor_free_yolo": AnchorFreeYolo,
    "grouped_conv": GroupedConv,
    "attention": Attention,
    "operator": Operator,
}


@dataclass(frozen=True)
class Graph:
    """The input is RGB in 0..1, ``height`` by ``width``."""

    nodes: tuple[Node, ...]
    width: int
    height: int


@dataclass(frozen=True)
class ConvParameters:
    """Batch norm is folded in."""

    weights: Floats  # (filters, channels, size, size); the channels of one group, if there are several
    bias: Floats  # (filters,)


@dataclass(frozen=True)
class Network:
    graph: Graph
    parameters: dict[int, ConvParameters]  # by node; in a BM model, the head's nodes only
