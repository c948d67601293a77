"""How much each map and filter of a float network matters to its detections.

Random gradients of the detection loss are taken back through the whole graph. Their mean outer product at a map is the
loss's curvature there, so errors ``e`` in each of its pixels cost about ``e @ curvature @ e``.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE, Source, Wired
from ref_model.codes import STEPS
from ref_model.graph import Floats, Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.layers import BMLayer
from ref_model.shapes import MAX_NODES

from ...kernels.winners import sparsify
from ..cut import Wiring
from ..float_layer import plain_layers
from ..graph_pass import GraphPass, scatter
from .detection_loss import DetectionLoss, detection_losses

HOST = MAX_NODES  # stands for a head that passes no gradients, as a reader of the engine's outputs
ROUNDING_VARIANCE = (np.log(2) / STEPS) ** 2 / 12  # of a code, over its square

_SAMPLE_PIXELS, _SAMPLE_VALUES = 2**15, 2**22  # the most that are kept of a convolution's input
_ALL_SAMPLE_VALUES = 2**26
_EVEN_SHARE = 0.25  # of those samples, which are drawn without regard to where errors matter
_GRADIENT_NOISE = 0.1
_NUDGE = 0.1  # of an output, as a share of its spread, to see what such a head makes of it


@dataclass
class Sensitivity:
    """Losses are for each box of the float network, in the units of ``DetectionLoss``."""

    curvatures: dict[tuple[int, Source], Floats] = field(default_factory=dict)  # by reader, and what it reads
    filters: dict[int, Floats] = field(default_factory=dict)  # the loss for unit variance in each of a layer's sums
    samples: dict[int, Floats] = field(default_factory=dict)  # (pixels, channels) of its input, where errors matter
    rounding_loss: float = 0.0  # that the engine's maps are codes

    def curvature(self, node: int, channels: int, ignored: Container[int]) -> Floats:
        """At a node's map, through all its readers but the ``ignored``."""
        total = np.zeros((channels, channels), np.float32)
        for (reader, source), block in self.curvatures.items():
            if source.node == node and reader not in ignored:
                total[source.start : source.stop, source.start : source.stop] += block
        return total


class _Survey:
    def __init__(self, network: Network, wiring: Wiring, frames: int, rng: np.random.Generator) -> None:
        self._network, self._wiring, self._frames, self._rng = network, wiring, frames, rng
        self._layers = plain_layers(network, wiring.nodes)
        self._head = None if wiring.scales else FloatRunner(network, wiring.outputs)
        self._totals: dict = defaultdict(float)
        self._samples: dict[int, list[Floats]] = defaultdict(list)
        self._boxes = self._rounding_loss = 0.0

    def _losses(self, wanted: Mapping[int, Floats]) -> dict[int, DetectionLoss]:
        losses = detection_losses(self._network.graph, wanted, self._network.graph.height)
        self._boxes += sum(loss.boxes for loss in losses.values())
        return losses

    def _probe_scales(self, done: GraphPass) -> dict[int, Floats]:
        errors: dict[int, Floats] = {}
        scales = self._wiring.scales
        for node, loss in self._losses({node: view.gather(done.maps) for node, view in scales.items()}).items():
            scatter(loss.probe(self._rng), scales[node], errors, done.maps)
        return errors

    def _probe_head(self, done: GraphPass, head: FloatRunner) -> dict[int, Floats]:
        """White noise in each output, as strong as a nudge shows that it should be."""
        maps, errors = {node: done.maps[node][0] for node in head.inputs}, {}
        wanted = head.run(maps)
        losses = self._losses(wanted)
        for node, values in maps.items():
            spread = values.std(axis=(0, 1)) + _NUDGE * values.std() + 1e-12
            nudge, probe = self._rng.standard_normal((2, *values.shape), np.float32)
            found = head.run(maps | {node: values + _NUDGE * spread * nudge})
            loss = sum(each.of(found[scale] - wanted[scale]) for scale, each in losses.items())
            errors[node] = probe[None] * ((loss / values.size) ** 0.5 / _NUDGE / spread)
            self._add_curvatures(HOST, (Source(node, 0, values.shape[2]),), errors[node], values[None])
        return errors

    def _add_curvatures(self, reader: int, sources: tuple[Source, ...], errors: Floats, inputs: Floats) -> None:
        ends = np.cumsum([source.channels for source in sources])[:-1]
        for source, part in zip(sources, np.split(errors.reshape(-1, errors.shape[3]), ends, axis=1), strict=True):
            self._totals[reader, source] += part.T @ part

    def _watch(self, done: GraphPass, node: int, errors: Floats) -> None:
        wired, inputs = self._wiring.nodes[node], done.inputs[node]
        self._add_curvatures(node, wired.sources, errors, inputs)
        if not isinstance(wired.layer, BMLayer):
            return
        self._rounding_loss += ROUNDING_VARIANCE * float(np.square(errors * inputs).sum()) * self._reads_codes(wired)
        if node in self._wiring.engine:
            energy = np.einsum("nhwc,nhwc->nhw", errors, errors).ravel().astype(float) + 1e-30
            chances = (1 - _EVEN_SHARE) * energy / energy.sum() + _EVEN_SHARE / energy.size
            values = min(_SAMPLE_VALUES, _ALL_SAMPLE_VALUES // len(self._layers))
            count = min(_SAMPLE_PIXELS, values // wired.channels) // self._frames + 1
            chosen = self._rng.choice(len(chances), min(count, len(chances)), p=chances)
            self._samples[node].append(inputs.reshape(len(chances), -1)[chosen])

    def _reads_codes(self, wired: Wired) -> bool:
        return any(source.node in self._wiring.engine for source in wired.sources)

    def _step(self, node: int, inputs: Floats, errors: Floats, _: bool) -> Floats | None:
        self._totals[node] += np.einsum("nhwf,nhwf->f", errors, errors)
        sparsify(errors.reshape(-1, errors.shape[3]), _GRADIENT_NOISE)
        return self._layers[node].map_gradients(inputs, errors, in_weights=False)[0]

    def add(self, frame: NDArray[np.uint8]) -> None:
        done = GraphPass(self._wiring.nodes, self._layers, {IMAGE: unit_range(frame[None])}, self._wiring.unit_scales())
        errors = self._probe_head(done, self._head) if self._head else self._probe_scales(done)
        done.backward(errors, self._step, lambda node, found: self._watch(done, node, found))

    def result(self) -> Sensitivity:
        boxes = np.float32(max(self._boxes, 1e-12))
        return Sensitivity(
            {key: total / boxes for key, total in self._totals.items() if isinstance(key, tuple)},
            {key: total / boxes for key, total in self._totals.items() if isinstance(key, int)},
            {node: np.concatenate(parts) for node, parts in self._samples.items()},
            self._rounding_loss / float(boxes),
        )


def measure_sensitivity(
    network: Network,
    wiring: Wiring,
    frames: NDArray[np.uint8],
    rng: np.random.Generator,
    advance: Callable[[float], object] = lambda _: None,
) -> Sensitivity:
    survey = _Survey(network, wiring, len(frames), rng)
    for frame in frames:
        survey.add(frame)
        advance(1 / len(frames))
    return survey.result()
