from dataclasses import replace

import pytest

from bmyolo.convert import find_cut
from ref_model.backbone import Source
from ref_model.darknet import read_graph
from ref_model.graph import Conv, MaxPool, Route
from ref_model.support.errors import UserError


def tiny_with(index, node):
    graph = read_graph("yolov3-tiny")
    return replace(graph, nodes=(*graph.nodes[:index], node, *graph.nodes[index + 1 :]))


@pytest.mark.parametrize(
    ("name", "cut", "convolutions", "outputs"),
    [
        ("yolov3-tiny", "backbone", 7, (8, 12)),
        ("yolov3-tiny", "neck", 11, (14, 21)),
        ("yolov3", "backbone", 52, (36, 61, 74)),
        ("yolov3", "neck", 72, (80, 92, 104)),
        ("yolov3-spp", "backbone", 52, (36, 61, 74)),
        ("yolov3-spp", "neck", 73, (87, 99, 111)),
    ],
)
def test_the_engine_gets_the_feature_extractor_or_all_but_the_last_convolutions(name, cut, convolutions, outputs):
    found = find_cut(read_graph(name), cut)
    assert (len(found.convolutions), found.outputs) == (convolutions, outputs)
    assert f"runs {convolutions} convolutions, up to layer {outputs[-1]}" in str(found)


def test_yolov4_tinys_splits_and_concats_stay_on_the_engine(data):
    graph = read_graph(data / "darknet/yolov4-tiny.cfg")
    backbone, neck = (find_cut(graph, cut) for cut in ("backbone", "neck"))
    assert (backbone.outputs, neck.outputs) == ((23, 26), (28, 35))
    assert backbone.nodes[4].sources == (Source(2, 32, 64),)
    assert backbone.nodes[7].sources == (Source(5, 0, 32), Source(4, 0, 32))


@pytest.mark.parametrize(
    ("index", "node", "reason"),
    [(4, Conv(64, 5), "layer 4 is 5x5 with stride 1"), (5, MaxPool(3, 2), "layer 5 is a 3x3 pool of stride 2")],
)
def test_it_stops_at_what_the_engine_lacks(index, node, reason):
    cut = find_cut(tiny_with(index, node))
    assert (max(cut.nodes), cut.outputs) == (index - 1, (index - 1,))
    assert reason in cut.reason


def test_it_stops_at_a_window_too_long_to_fit():
    assert "layer 12 has a window of 18,432 terms" in find_cut(tiny_with(10, Conv(2048, 3)), "neck").reason


def test_a_1x1_on_a_finer_grid_stays_in_the_backbone():
    assert find_cut(tiny_with(4, Conv(16, 1, activation="relu"))).outputs == (8, 12)


def test_a_network_with_no_front_or_a_head_on_the_image_is_refused():
    with pytest.raises(UserError, match=r"layer 0 is 7x7.*none of this network"):
        find_cut(tiny_with(0, Conv(16, 7)))
    with pytest.raises(UserError, match="reads the image"):
        find_cut(tiny_with(17, Route((-1,))))
