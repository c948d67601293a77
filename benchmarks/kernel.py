"""CPU time of the compiled kernel on a 416x416 frame of YOLOv3-tiny's shape, for several group sizes."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from timeit import repeat

from ref_model.backbone import Backbone
from ref_model.fast import kernel, simd
from ref_model.layers import CLASSIC
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame

FILTERS_AND_POOLS = ((32, 2), (64, 2), (128, 2), (256, 2), (512, 1), (1024, 0))


def main(side: int = 416, filters_and_pools: Sequence[tuple[int, int]] = FILTERS_AND_POOLS) -> None:
    frame = seeded_frame(side, side)
    shapes = [LayerShape(16, group=1, pool=2), *(LayerShape(n, pool=pool) for n, pool in filters_and_pools)]
    first, *rest = seeded_backbone(shapes).layers
    print(f"{simd.LANES} lanes, one thread")
    for group in (1, 4, 8, 16, CLASSIC):
        layers = [replace(layer, group=group) for layer in rest]
        if group == CLASSIC:
            layers = [replace(layer, weights=abs(layer.weights[[0, 0]])) for layer in layers]
            for layer in layers:
                layer.weights[1] *= -1
        backbone = Backbone((first, *layers), (0,))
        seconds = min(repeat(partial(kernel.run_backbone, backbone, frame), timer=time.process_time, number=1))
        rate = backbone.terms(side, side) / seconds
        print(f"G = {group or 'all':>3}: {1e3 * seconds:6.1f} ms, {rate / 1e9:5.1f} G terms/s")


if __name__ == "__main__":
    main()
