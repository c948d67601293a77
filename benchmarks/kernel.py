"""CPU time of the compiled kernels on a frame, for several group sizes, with a network's shapes and seeded weights.

    OMP_NUM_THREADS=1 python benchmarks/kernel.py [MODEL [WEIGHTS]]

The network is YOLOv3-tiny unless one is given, and is cut at the neck. The reference is a whole frame. The other two
columns are the sums and the gradients of the convolutions, as conversion and training find them.
"""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from timeit import repeat

import numpy as np

from bmyolo.convert.cut import find_cut
from bmyolo.kernels import neuron
from bmyolo.models import open_model, with_input_size
from ref_model.architectures import built_in_graph
from ref_model.backbone import IMAGE, Backbone, Frame
from ref_model.codes import PIXEL_CODE, value
from ref_model.fast import kernel, simd
from ref_model.graph import Graph
from ref_model.layers import CLASSIC
from ref_model.seeded import seeded_frame, with_seeded_weights

SIDE = 416
GROUPS = (1, 2, 4, 8, CLASSIC)
ERROR_SHARE = 0.25  # that are not zero


def _seconds(function: Callable[[], object]) -> float:
    """The least of three, as the first may compile."""
    return min(repeat(function, timer=time.process_time, repeat=3, number=1))


def _float_seconds(backbone: Backbone, frame: Frame) -> tuple[float, float]:
    codes, rng = kernel.run_backbone(backbone, frame) | {IMAGE: PIXEL_CODE[frame]}, np.random.default_rng(0)
    forward = backward = 0.0
    for node, layer in backbone.numbered():
        maps = value(backbone.nodes[node].gather(codes))[None]
        weights = np.ascontiguousarray(value(layer.weights).reshape(-1, layer.filters, layer.window).swapaxes(1, 2))
        arguments = maps, weights, layer.group_length, layer.size, layer.stride
        errors = (rng.random((1, *codes[node].shape), np.float32) < ERROR_SHARE).astype(np.float32)
        forward += _seconds(partial(neuron.map_sums, *arguments))
        backward += _seconds(partial(neuron.gradients, *arguments, errors))
    return forward, backward


def main(graph: Graph, groups: Sequence[int] = GROUPS) -> None:
    cut, frame = find_cut(graph, "neck"), seeded_frame(graph.height, graph.width)
    print(f"Vectors of {8 * simd.VECTOR_BYTES} bits; ms a frame, and G terms/s")
    print(f"{'G':>3} {'reference':>14} {'sums':>14} {'gradients':>14}")
    for group in groups:
        template = cut.template([1] + [group] * (len(cut.convolutions) - 1))
        backbone = with_seeded_weights(template, sums_of=kernel.group_sums)
        times = _seconds(partial(kernel.run_backbone, backbone, frame)), *_float_seconds(backbone, frame)
        terms = backbone.terms(graph.height, graph.width)
        print(f"{group or 'all':>3}", *(f"{1e3 * each:7.1f} {terms / each / 1e9:6.1f}" for each in times))


if __name__ == "__main__":
    given = sys.argv[1:]
    main(with_input_size(open_model(*given), SIDE).network.graph if given else built_in_graph("yolov3-tiny"))
