"""The float path, from Darknet's files to decoded boxes, against OpenCV's Darknet reader."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from bmyolo.images import fit_image
from ref_model.architectures import built_in_graph
from ref_model.darknet import read_network
from ref_model.graph import Conv, MaxPool, Route
from ref_model.host.boxes import decode
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.shapes import IMAGE, yolo_nodes
from tests.samples import CFG, cfg_text, photo, small_graph, write_darknet

TOLERANCE = 1e-3


def assert_agrees_with_opencv(cfg, weights, image):
    network = read_network(cfg, weights)
    graph = network.graph
    pixels = unit_range(fit_image(image, graph.height, graph.width)[0])
    ours = FloatRunner(network).run({IMAGE: pixels})

    peer = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    peer.setInput(pixels.transpose(2, 0, 1)[None])
    scales = list(yolo_nodes(graph))
    results = peer.forward([f"conv_{node - 1}" for node in scales] + [f"yolo_{node}" for node in scales])
    for node, theirs in zip(scales, results, strict=False):
        assert 0.1 < theirs.std() < 20
        assert np.abs(ours[node] - theirs[0].transpose(1, 2, 0)).max() < TOLERANCE

    # OpenCV gives a row for each cell and anchor, and zeroes the scores under 0.2.
    rows = np.concatenate(results[len(scales) :])
    boxes = decode(graph, ours, 0)
    kept = rows[:, 5:] > 0
    assert kept.any()
    assert np.abs(boxes.scores.reshape(kept.shape) - rows[:, 5:])[kept].max() < TOLERANCE
    corners = boxes.corners[boxes.classes == 0] / ((graph.width, graph.height) * 2)
    centres_and_sides = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    np.testing.assert_allclose(centres_and_sides, rows[:, :4], rtol=TOLERANCE, atol=TOLERANCE)


def test_stock_weights(data, tmp_path):
    text = (data / "darknet/yolov3-tiny.cfg").read_text().replace("mask = 0,1,2", "mask = 1,2,3")
    (tmp_path / "a.cfg").write_text(text)
    assert_agrees_with_opencv(tmp_path / "a.cfg", data / "darknet/yolov3-tiny.weights", data / "photos/dog.jpg")


@pytest.mark.parametrize("multiplier", [0.125, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov3", "yolov3-spp"])
def test_built_in_networks_with_seeded_weights(name, multiplier, tmp_path):
    graph = built_in_graph(name, classes=4, multiplier=multiplier, width=256, height=160)
    assert_agrees_with_opencv(*write_darknet(tmp_path, cfg_text(graph)), photo())


def test_yolov4_tiny_with_seeded_weights(data, tmp_path):
    assert_agrees_with_opencv(*write_darknet(tmp_path, (data / "darknet/yolov4-tiny.cfg").read_text()), photo())


@pytest.mark.parametrize(
    "changes",
    [
        {1: MaxPool(3, 2)},
        {1: MaxPool(5, 2), 2: Conv(12, 5, 2, "relu")},
        {7: Route((3,), groups=3, group_id=1)},
    ],
)
def test_unusual_layers(changes, tmp_path):
    graph = small_graph()
    graph = replace(graph, nodes=tuple(changes.get(index, node) for index, node in enumerate(graph.nodes)))
    assert_agrees_with_opencv(*write_darknet(tmp_path, cfg_text(graph)), photo())


@pytest.mark.parametrize("activation", ["mish", "swish"])
def test_darknet_s_smooth_activations(activation, tmp_path):
    text = CFG.replace("activation=leaky", f"activation={activation}")
    assert_agrees_with_opencv(*write_darknet(tmp_path, text), photo())


def test_slices_compose(tmp_path):
    network = read_network(*write_darknet(tmp_path, CFG))
    image = {IMAGE: unit_range(np.asarray(photo(64, 128)))}
    middle = FloatRunner(network, outputs=(2, 4)).run(image)
    assert {node: values.shape for node, values in middle.items()} == {2: (16, 8, 12), 4: (8, 4, 10)}
    whole, halves = FloatRunner(network).run(image), FloatRunner(network, inputs=(2, 4)).run(middle)
    for node in (6, 11):
        np.testing.assert_allclose(halves[node], whole[node], atol=1e-5)
    with pytest.raises(ValueError, match="cannot be computed"):
        FloatRunner(network, inputs=(4,))
