"""Anchors: fitting them to a data set, and choosing the ones that answer for a box."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ref_model.graph import Floats, Graph, Yolo
from ref_model.shapes import yolo_nodes

ASSIGNMENT_IOU = 0.35  # an anchor whose shape overlaps a box's by this much learns it too, beside the best one
_MOST_SAMPLES, _ROUNDS = 50_000, 100  # of k-means, which they keep to a few seconds


def anchored_scales(graph: Graph) -> dict[int, Yolo]:
    """All the scales of a network that labels can train."""
    return {node: scale for node, scale in yolo_nodes(graph).items() if isinstance(scale, Yolo)}


def shape_overlap(sides: NDArray, anchors: NDArray) -> NDArray:
    """(boxes, anchors): IoU with their centres together."""
    shared = np.minimum(sides[:, None], anchors).prod(-1)
    return shared / (sides.prod(-1)[:, None] + anchors.prod(-1) - shared)


def fit_anchors(sides: Floats, count: int) -> tuple[tuple[float, float], ...]:
    """k-means on (boxes, 2) widths and heights, with IoU for nearness. Whole pixels, from small to large."""
    sides = np.maximum(sides[np.argsort(sides.prod(1), kind="stable")][:: len(sides) // _MOST_SAMPLES + 1], 1)
    anchors = sides[((np.arange(count) + 0.5) / count * len(sides)).astype(int)]
    for _ in range(_ROUNDS):
        nearest, before = shape_overlap(sides, anchors).argmax(1), anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = sides[nearest == index].mean(0)
        if np.array_equal(anchors, before):
            break
    return tuple((w, h) for w, h in anchors[np.argsort(anchors.prod(1), kind="stable")].round().tolist())


@dataclass(frozen=True, eq=False)
class Assignment:
    """Which of a scale's predictions learns which box."""

    boxes: NDArray[np.int64]  # indices of boxes
    anchors: NDArray[np.int64]  # positions in the scale's mask
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]


def assign(
    graph: Graph, grids: dict[int, tuple[int, int]], images: NDArray, boxes: Floats, best_only: bool = False
) -> dict[int, Assignment]:
    """By [yolo] node, whose (rows, columns) are in ``grids``. A prediction that two boxes want gets the better fit."""
    yolos = anchored_scales(graph)
    sides, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
    overlaps = {node: shape_overlap(sides, np.array(yolo.anchors)[list(yolo.mask)]) for node, yolo in yolos.items()}
    enough = np.minimum(np.hstack([*overlaps.values()]).max(1, keepdims=True), 1 if best_only else ASSIGNMENT_IOU)
    assignments = {}
    for node, overlap in overlaps.items():
        box, anchor = np.nonzero(overlap >= enough)
        best_first = np.argsort(-overlap[box, anchor], kind="stable")
        box, anchor = box[best_first], anchor[best_first]
        rows, columns = grids[node]
        cells = (centres[box] * (columns / graph.width, rows / graph.height)).astype(np.int64)
        column, row = np.minimum(cells, (columns - 1, rows - 1)).T
        slots = ((images[box] * rows + row) * columns + column) * overlap.shape[1] + anchor
        first = np.unique(slots, return_index=True)[1]
        assignments[node] = Assignment(box[first], anchor[first], row[first], column[first])
    return assignments
