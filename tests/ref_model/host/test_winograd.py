import numpy as np
import pytest

from ref_model.darknet import load_darknet, read_graph
from ref_model.host import floating
from ref_model.host.floating import FloatRunner
from ref_model.host.winograd import Tiling, tilings
from ref_model.shapes import IMAGE, node_shapes
from tests.samples import branching_graph, cfg_text, write_darknet


@pytest.mark.parametrize("side", [2, 3, 4])
def test_tiles_give_the_plain_convolution_whether_or_not_they_divide_the_map(tmp_path, monkeypatch, side):
    network = load_darknet(*write_darknet(tmp_path, cfg_text(branching_graph("mish")))).network
    shapes, nodes = node_shapes(network.graph), (3, 8, 11, 13, 19)
    chosen = {n: Tiling(side, *shapes[n][:2], network.parameters[n].weights.shape[1], shapes[n][2]) for n in nodes}
    monkeypatch.setattr(floating, "tilings", lambda *_: chosen)
    image = {IMAGE: np.random.default_rng(0).random(shapes[IMAGE], np.float32)}
    plain, tiled = (FloatRunner(network, outputs=nodes, whole_maps=whole).run(image) for whole in (False, True))
    for node in nodes:
        assert 0 < np.abs(tiled[node] - plain[node]).max() < 1e-4 * plain[node].std()


def test_only_wide_layers_are_tiled_and_their_memory_is_bounded():
    tiny, full = read_graph("yolov3-tiny"), read_graph("yolov3")
    found = tilings(tiny, range(len(tiny.nodes)))
    assert {14, 21} <= set(found) and {0, 2, 13}.isdisjoint(found)
    assert 0 < sum(tiling.weights for tiling in tilings(full, range(len(full.nodes))).values()) <= 2**25
