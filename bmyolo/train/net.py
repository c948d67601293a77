"""A detector's graph as a PyTorch module, made from a ``Model`` and exported to one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ref_model.backbone import IMAGE, Backbone, Wired
from ref_model.frame_coding import PLAIN, received
from ref_model.graph import Conv, ConvParameters, MaxPool, Network, Route, Shortcut, Upsample
from ref_model.layers import AddLayer, BMLayer, Layer, PoolLayer, UpsampleLayer
from ref_model.model import MapScale, Model
from ref_model.shapes import needed_nodes, node_shapes, sources, weight_shapes, yolo_nodes

from ..convert import Cut, find_cut
from .arithmetic import UNIT, round_to_codes
from .bm import GREY_LEVEL, BMConv2d
from .engine_layers import Activation, ResidualAdd
from .ops.folded_conv import FoldedConv2d, per_filter
from .ops.pooling import max_pool
from .wiring import cut_of, fused_pools, reads_negatives

_PIXEL_RANGE = 255 * GREY_LEVEL  # a Model's float layers read 0..1; here all layers read 0..CEILING

Maps = dict[int, Tensor]  # by graph node: (batch, channels, height, width)


class HeadInput(nn.Module):
    """How the head reads a backbone output, as ``MapScale`` says."""

    order: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("order", torch.arange(channels))
        self.register_buffer("scale", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).gather(-1, self.order.expand(x.movedim(1, -1).shape)).movedim(-1, 1) * per_filter(
            self.scale
        ).to(x.dtype)


def gather(wired: Wired, maps: Mapping[int, Tensor]) -> Tensor:
    """A node's input. A whole map is not sliced, as a slice's gradient is a copy."""
    parts = [
        maps[node] if stop - start == maps[node].shape[1] else maps[node][:, start:stop]
        for node, start, stop in wired.sources
    ]
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0].contiguous(memory_format=torch.channels_last)


def _upsampled(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor).to(x.dtype)


class Net(nn.Module):
    """The nodes of ``cut`` are the backbone, whose convolutions become BM from front to back."""

    def __init__(self, model: Model, cut: Cut | None = None, frame_coding: str = PLAIN) -> None:
        """A BM model has its own cut and frame coding. A convolution that has no parameters starts at random."""
        super().__init__()
        self.graph, self.names, self.resize = model.network.graph, model.names, model.resize
        self.cut = cut_of(model) if model.backbone else cut or find_cut(self.graph)
        self.frame_coding = model.backbone.frame_coding if model.backbone else frame_coding
        self.layers, self.outputs, self._fused_pools = self.cut.convolutions, self.cut.outputs, fused_pools(self.cut)
        self.extractor_end = max(find_cut(self.graph).nodes)  # the feature extractor's last node, whatever the cut
        self._hosted = needed_nodes(self.graph, self.outputs, yolo_nodes(self.graph))
        self.convs, self.activations, self.adds = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for index, (filters, channels, size, _) in weight_shapes(self.graph).items():
            node = cast(Conv, self.graph.nodes[index])
            batch_norm = node.activation != "linear" or index in self.layers
            conv = self.convs[str(index)] = FoldedConv2d(channels, filters, size, node.stride, batch_norm)
            self.activations[str(index)] = Activation(node.activation, filters)
            if given := model.network.parameters.get(index):
                conv.load_folded(torch.tensor(given.weights) / (1 if index else _PIXEL_RANGE), torch.tensor(given.bias))
        for index, wired in self.cut.nodes.items():
            if isinstance(wired.layer, AddLayer):
                self.adds[str(index)] = ResidualAdd(wired.layer.filters)
        shapes = node_shapes(self.graph)
        self.readers = nn.ModuleDict({str(node): HeadInput(shapes[node][2]) for node in self.outputs})
        if model.backbone:
            self._load_backbone(model.scales)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _load_backbone(self, scales: Mapping[int, MapScale]) -> None:
        for index, wired in self.cut.nodes.items():
            if isinstance(layer := wired.layer, BMLayer):
                self.make_bm(index, layer.group)
                self.load_layer(index, layer)
            elif isinstance(layer, AddLayer):
                self.add(index).load_layer(layer)
        for index, scale in scales.items():
            self.reader(index).order.copy_(torch.tensor(scale.order))
            self.reader(index).scale.copy_(torch.tensor(scale.scale) / UNIT)

    def conv(self, index: int) -> FoldedConv2d:
        return cast(FoldedConv2d, self.convs[str(index)])

    def activation(self, index: int) -> Activation:
        return cast(Activation, self.activations[str(index)])

    def add(self, index: int) -> ResidualAdd:
        return cast(ResidualAdd, self.adds[str(index)])

    def reader(self, index: int) -> HeadInput:
        return cast(HeadInput, self.readers[str(index)])

    @property
    def head(self) -> list[int]:
        return [index for index in map(int, self.convs) if index not in self.layers]

    @property
    def neck_and_head(self) -> list[int]:
        return [index for index in map(int, self.convs) if index > self.extractor_end or index in self.head]

    @property
    def bm_convs(self) -> dict[int, BMConv2d]:
        return {index: conv for index in self.layers if isinstance(conv := self.conv(index), BMConv2d)}

    def _on_engine(self, node: int) -> bool:
        """Whether a node of the backbone has the engine's arithmetic yet."""
        return isinstance(self.conv(max(layer for layer in self.layers if layer <= node)), BMConv2d)

    def final_map(self, index: int) -> int:
        """The node whose map a backbone convolution gives: its own, or that of the pool which is fused with it."""
        return self._fused_pools.get(index, index)

    def make_bm(self, index: int, group: int) -> BMConv2d:
        conv = BMConv2d.from_float(self.conv(index), group, reads_negatives(self.cut, index), pixels=not index)
        self.convs[str(index)] = conv
        return conv

    def to_layer(self, index: int) -> BMLayer:
        return self.activation(index).applied_to(self.bm_convs[index].to_layer())

    def load_layer(self, index: int, layer: BMLayer) -> None:
        self.bm_convs[index].load_layer(layer)
        self.activation(index).load_layer(layer)

    def _activate(self, index: int, x: Tensor) -> Tensor:
        return self.activation(index)(x, isinstance(self.conv(index), BMConv2d))

    def _received(self, frames: Tensor) -> Tensor:
        """What the first layer gets. Training skips the coding, which is slow and adds only a little noise."""
        if self.training or not self._on_engine(0):
            return frames
        pixels = frames.movedim(1, -1).byte().contiguous().cpu().numpy()
        return (
            torch.from_numpy(np.stack([received(each, self.frame_coding) for each in pixels])).movedim(-1, 1).to(frames)
        )

    def backbone_maps(self, frames: Tensor, last: int | None = None, given: Maps | None = None) -> Maps:
        """The maps up to node ``last``, but those that a fused pool replaces.

        ``frames`` are in grey levels. ``given`` are maps of them from an earlier call, which are not made again.
        """
        maps = dict(given) if given else {IMAGE: self._received(frames) * GREY_LEVEL}
        for index, wired in self.cut.nodes.items():
            if last is not None and index > last:
                break
            if self.final_map(index) in maps:
                continue
            x = gather(wired, maps)
            match layer := wired.layer:
                case BMLayer():
                    maps[self.final_map(index)] = self._activate(index, self.conv(index)(x, index in self._fused_pools))
                case AddLayer():
                    maps[index] = self.add(index)(x, self._on_engine(index))
                case PoolLayer():
                    maps[index] = max_pool(x, layer.size, layer.stride)
                case UpsampleLayer():
                    maps[index] = _upsampled(x, layer.factor)
        return maps

    def forward(self, frames: Tensor, given: Maps | None = None) -> Maps:
        """The backbone's outputs as the head reads them, and every node of the head."""
        inner = self.backbone_maps(frames, given=given)
        maps = {
            node: self.reader(node)(round_to_codes(inner[node]) if self._on_engine(node) else inner[node])
            for node in self.outputs
        }
        for index in self._hosted:
            maps[index] = self._run_node(index, [maps[source] for source in sources(self.graph, index)])
        return maps

    def _run_node(self, index: int, inputs: list[Tensor]) -> Tensor:
        match node := self.graph.nodes[index]:
            case Conv():
                return self._activate(index, self.conv(index)(inputs[0]))
            case MaxPool():
                return max_pool(inputs[0], node.size, node.stride)
            case Upsample():
                return _upsampled(inputs[0], node.stride)
            case Route():
                parts = [x.chunk(node.groups, 1)[node.group_id] if node.groups > 1 else x for x in inputs]
                return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            case Shortcut():
                return inputs[0] + inputs[1]
        return inputs[0]

    def freeze_batch_norms(self) -> Self:
        """Training's arithmetic, which is the faster, with every batch norm frozen."""
        for index in map(int, self.convs):
            self.conv(index).frozen = True
        return self.train()

    @torch.no_grad()
    def unfold(self, frames: Tensor) -> None:
        """Give loaded weights back their batch norms, from these frames' statistics. The outputs do not change."""
        hooks = [
            conv.register_forward_hook(lambda conv, _, y: cast(FoldedConv2d, conv).unfold(y))
            for conv in self.convs.values()
            if conv.batch_norm
        ]
        self.freeze_batch_norms()(frames)
        for hook in hooks:
            hook.remove()

    @torch.no_grad()
    def _parameters_of(self, index: int) -> ConvParameters:
        conv = self.conv(index)
        scale, bias = conv.folding()
        weights = conv.weight * scale[:, None, None, None] * (1 if index else _PIXEL_RANGE)
        return ConvParameters(np.ascontiguousarray(weights.cpu().numpy()), bias.cpu().numpy())

    def _exported_layer(self, index: int, layer: Layer) -> Layer:
        if isinstance(layer, BMLayer):
            return self.to_layer(index)
        return self.add(index).to_layer() if isinstance(layer, AddLayer) else layer

    def export(self) -> Model:
        """A float model while the backbone is as it was made, and a BM model, with no gates, once it is all BM."""
        convs = self.bm_convs
        floats = {index: self._parameters_of(index) for index in (self.head if convs else map(int, self.convs))}
        if not convs:
            return Model(Network(self.graph, floats), self.names, resize=self.resize)
        nodes = {i: replace(wired, layer=self._exported_layer(i, wired.layer)) for i, wired in self.cut.nodes.items()}
        backbone = Backbone(nodes, self.outputs, frame_coding=self.frame_coding)
        readers = {index: self.reader(index) for index in self.outputs}
        scales = {i: MapScale(r.order.int().cpu().numpy(), (r.scale * UNIT).cpu().numpy()) for i, r in readers.items()}
        head = {index: _rounded_to_float16(parameters) for index, parameters in floats.items()}
        return Model(Network(self.graph, head), self.names, backbone, scales, self.resize)


def _rounded_to_float16(parameters: ConvParameters) -> ConvParameters:
    """Weights that float16 holds take half the room in a model file."""
    return replace(parameters, weights=parameters.weights.astype(np.float16).astype(np.float32))
