from dataclasses import replace

import cv2
import numpy as np
import pytest

from ref_model.graph import AnchorFreeYolo, DistanceYolo, Graph, SigmoidYolo, Yolo
from ref_model.host.boxes import Boxes, Cells, can_score, decode, find_boxes, overlap, score_channels, suppress
from tests.samples import small_graph


def empty_maps():
    return {6: np.full((4, 6, 14), -20, np.float32), 11: np.full((8, 12, 7), -20, np.float32)}


def test_a_cell_decodes_by_the_formula():
    maps = empty_maps()
    maps[6][1, 4, 7:] = 0, np.log(3), np.log(2), 0, 0, -20, 20  # the second anchor, 37x58
    boxes = decode(small_graph(), maps, 0.25)
    assert (boxes.scores.tolist(), boxes.classes.tolist()) == ([0.5], [1])
    np.testing.assert_allclose(boxes.corners, [[72 - 37, 28 - 29, 72 + 37, 28 + 29]], atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_extreme_maps_give_finite_boxes():
    assert len(find_boxes(small_graph(), empty_maps(), 0.25, 0.45)) == 0
    maps = empty_maps()
    maps[11][0, :4] = np.array([[np.inf], [-np.inf], [np.nan], [1e30]])
    boxes = find_boxes(small_graph(), maps, 0.25, 0.45)
    assert len(boxes) and np.isfinite(boxes.corners).all()


@pytest.mark.parametrize("seed", range(5))
def test_suppression_is_opencvs(seed):
    rng = np.random.default_rng(seed)
    origins, sides = rng.uniform(0, 100, (300, 2)), rng.uniform(5, 60, (300, 2))
    scores, classes = (rng.permutation(300) + 1).astype(np.float32) / 300, rng.integers(0, 3, 300)
    boxes = Boxes(np.hstack([origins, origins + sides]).astype(np.float32), scores, classes)
    kept = cv2.dnn.NMSBoxesBatched(np.hstack([origins, sides]).tolist(), scores.tolist(), classes.tolist(), 0, 0.45)
    assert 20 < len(kept) < 280
    assert suppress(boxes, 0.45).scores.tolist() == scores[kept].tolist()
    assert suppress(boxes, 0.45, limit=20).scores.tolist() == scores[kept[:20]].tolist()


def test_distance_iou():
    box, other = np.array([0, 0, 4, 4], np.float32), np.array([[1, 0, 5, 4]], np.float32)
    assert overlap(box, other) == pytest.approx(0.6)
    assert overlap(box, other, 0.6) == pytest.approx(0.6 - (1 / 41) ** 0.6)


def test_the_last_scale_picks_the_suppression():
    graph, maps = small_graph(), empty_maps()
    maps[11][2, 2:4] = 0, 0, np.log(3.2), 0, 20, 20, -20  # two 32x14 boxes, 8 apart: IoU 0.6, distance-IoU 0.46
    distance = replace(graph, nodes=(*graph.nodes[:-1], DistanceYolo(**vars(graph.nodes[-1]))))
    assert [len(find_boxes(network, maps, 0.5, 0.5)) for network in (graph, distance)] == [1, 2]


def only_scale(node):
    return Graph((node,), width=96, height=64)


def test_yolov5_s_cell_decodes_by_the_formula():
    raw = np.full((4, 6, 6), -20, np.float32)
    raw[1, 4] = (
        np.log(3),
        0,
        np.log(3),
        0,
        20,
        0,
    )  # a sigmoid of 3/4 moves the centre half a cell, and gives 9/4 the side
    boxes = decode(only_scale(SigmoidYolo(((8, 10),), (0,), 1)), {0: raw}, 0.25)
    np.testing.assert_allclose(boxes.corners, [[80 - 9, 24 - 5, 80 + 9, 24 + 5]], atol=1e-4)


def test_yolov8_s_cell_decodes_by_the_formula():
    raw = np.full((4, 6, 14), -20, np.float32)
    raw[1, 4, [0, 4, 8, 10, 11, 13]] = 0  # 0 cells to the left, 1 up, 2 to the right and 1.5 down
    boxes = decode(only_scale(AnchorFreeYolo(classes=2, bins=3)), {0: raw}, 0.25)
    assert (boxes.scores.tolist(), boxes.classes.tolist()) == ([0.5], [1])
    np.testing.assert_allclose(boxes.corners, [[72, 24 - 16, 72 + 32, 24 + 24]], atol=1e-4)


SCALES = [
    Yolo(((8, 10), (20, 9)), (0, 1), 2),
    SigmoidYolo(((8, 10), (20, 9)), (1, 0), 2),
    AnchorFreeYolo(2, 3),
    AnchorFreeYolo(10, 1, one_to_one=True),
]


@pytest.mark.parametrize("node", SCALES, ids=lambda node: type(node).__name__)
def test_the_cells_that_can_score_hold_every_box(node):
    raw = np.random.default_rng(0).normal(-1, 2, (8, 12, 14)).astype(np.float32)
    cells = Cells.of_map(raw, can_score(raw[..., score_channels(node)], 0.7))
    every, found = decode(only_scale(node), {0: raw}, 0), decode(only_scale(node), {0: cells}, 0.7)
    assert len(found) and len(cells.values) < 8 * 12
    np.testing.assert_allclose(found.corners, every.corners[every.scores >= 0.7], atol=1e-4)
    assert not len(decode(only_scale(node), {0: Cells.of_map(raw, np.zeros((8, 12), bool))}, 0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("node", SCALES, ids=lambda node: type(node).__name__)
def test_every_kind_of_scale_survives_extreme_maps(node):
    raw = np.random.default_rng(0).choice([np.inf, -np.inf, np.nan, 3e38, -3e38, *range(20)], (8, 12, 14))
    boxes = find_boxes(only_scale(node), {0: raw.astype(np.float32)}, 0.25, 0.45)
    assert len(boxes) and np.isfinite(boxes.corners).all()
