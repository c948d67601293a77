"""From the [yolo] nodes' maps to boxes: decoding and non-maximum suppression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..graph import AnchorFreeYolo, DistanceYolo, Floats, Graph, Scale, SigmoidYolo, Yolo
from ..shapes import BOX_FIELDS, BOX_SIDES, yolo_nodes

MAX_BOXES = 1000  # an image keeps its best ones
_MAX_LOG_SIDE = 20  # keeps a box's area finite
_MAX_DISTANCE = 1e9  # likewise
_MIN_LOGIT = -80  # keeps exp() within float32
_MIN_DIVISOR = 1e-12
_OBJECTNESS = BOX_FIELDS - 1


@dataclass(frozen=True, eq=False)
class Boxes:
    corners: Floats  # (boxes, 4): x0, y0, x1, y1
    scores: Floats  # (boxes,)
    classes: NDArray[np.intp]  # (boxes,)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray) -> "Boxes":
        return Boxes(self.corners[rows], self.scores[rows], self.classes[rows])


@dataclass(frozen=True, eq=False)
class Cells:
    """Some cells of a scale's map, undecoded."""

    values: Floats  # (cells, channels)
    rows: NDArray[np.intp]  # (cells,)
    columns: NDArray[np.intp]  # (cells,)
    grid: tuple[int, int]  # the whole map's rows and columns

    @classmethod
    def of_map(cls, raw: Floats, chosen: NDArray[np.bool_]) -> "Cells":
        """``raw`` is (rows, columns, channels), and ``chosen`` (rows, columns)."""
        rows, columns = np.nonzero(chosen)
        return cls(raw[rows, columns], rows, columns, (raw.shape[0], raw.shape[1]))


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(logits, _MIN_LOGIT)))


def score_channels(node: Scale) -> slice:
    """The channels of a scale's map such that no score of a cell is above the sigmoid of their largest."""
    if isinstance(node, AnchorFreeYolo):
        return slice(BOX_SIDES * node.bins, BOX_SIDES * node.bins + node.classes, 1)
    fields = BOX_FIELDS + node.classes
    return slice(_OBJECTNESS, len(node.mask) * fields, fields)


def can_score(logits: Floats, score: float) -> NDArray[np.bool_]:
    """Which cells may hold a box that reaches ``score``. The last axis of ``logits`` is their ``score_channels``."""
    return _sigmoid(np.fmax.reduce(logits, axis=-1)) >= score


def _anchor_boxes(node: Yolo, cells: Cells, cell_size: NDArray) -> tuple[NDArray, Floats]:
    fields = cells.values.reshape(-1, len(node.mask), BOX_FIELDS + node.classes)
    offsets = (_sigmoid(fields[..., :2]) - 0.5) * node.scale_xy + 0.5
    centres = (np.stack([cells.columns, cells.rows], axis=1)[:, None] + offsets) * cell_size
    if isinstance(node, SigmoidYolo):
        growth = np.square(2 * _sigmoid(fields[..., 2:4]))
    else:
        growth = np.exp(np.minimum(fields[..., 2:4], _MAX_LOG_SIDE))
    sides = np.array(node.anchors)[list(node.mask)] * growth
    scores = _sigmoid(fields[..., _OBJECTNESS, None]) * _sigmoid(fields[..., BOX_FIELDS:])
    return np.concatenate([centres - sides / 2, centres + sides / 2], axis=2), scores


def _anchor_free_boxes(node: AnchorFreeYolo, cells: Cells, cell_size: NDArray) -> tuple[NDArray, Floats]:
    bins = cells.values[:, : BOX_SIDES * node.bins].reshape(-1, BOX_SIDES, node.bins)
    if node.bins == 1:
        distances = bins[..., 0].clip(-_MAX_DISTANCE, _MAX_DISTANCE)
    else:
        with np.errstate(invalid="ignore", over="ignore"):  # a box that is not finite is dropped later
            weights = np.exp(bins - bins.max(axis=2, keepdims=True))
        distances = weights @ np.arange(node.bins, dtype=np.float32) / weights.sum(axis=2)
    centres = np.stack([cells.columns, cells.rows], axis=1) + 0.5
    corners = np.hstack([(centres - distances[:, :2]) * cell_size, (centres + distances[:, 2:]) * cell_size])
    return corners[:, None], _sigmoid(cells.values[:, None, score_channels(node)])


def predictions(node: Scale, cells: Cells, height: int, width: int) -> tuple[Floats, Floats]:
    """Corners (cells, boxes a cell, 4) in the pixels of a ``height`` by ``width`` input, and their classes' scores."""
    cell_size = np.array([width / cells.grid[1], height / cells.grid[0]])
    if isinstance(node, AnchorFreeYolo):
        corners, scores = _anchor_free_boxes(node, cells, cell_size)
    else:
        corners, scores = _anchor_boxes(node, cells, cell_size)
    return corners.astype(np.float32), scores


def _decode_scale(raw: Floats | Cells, node: Scale, height: int, width: int, score: float) -> Boxes:
    cells = raw if isinstance(raw, Cells) else Cells.of_map(raw, can_score(raw[..., score_channels(node)], score))
    corners, scores = predictions(node, cells, height, width)
    cell, box, classes = np.nonzero((scores >= score) & np.isfinite(corners).all(axis=2, keepdims=True))
    return Boxes(corners[cell, box], scores[cell, box, classes], classes)


def decode(graph: Graph, maps: Mapping[int, Floats | Cells], score: float) -> Boxes:
    """Every box and class that reaches ``score``, in the graph's input pixels.

    A scale may give its whole map, or only the cells that ``can_score``.
    """
    scales = [
        _decode_scale(maps[index], yolo, graph.height, graph.width, score) for index, yolo in yolo_nodes(graph).items()
    ]
    return Boxes(
        np.concatenate([boxes.corners for boxes in scales]),
        np.concatenate([boxes.scores for boxes in scales]),
        np.concatenate([boxes.classes for boxes in scales]),
    )


def _area(corners: Floats) -> Floats:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def overlap(box: Floats, others: Floats, exponent: float | None = None) -> Floats:
    """Intersection over union of one box with each of the others.

    With ``exponent``, less (squared distance of the centres / squared diagonal of the hull) to that power.
    """
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    iou = shared / np.maximum(_area(box) + _area(others) - shared, _MIN_DIVISOR)
    if exponent is None:
        return iou
    apart = np.square((box[:2] + box[2:] - others[:, :2] - others[:, 2:]) / 2).sum(axis=1)
    hull = np.square(np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])).sum(axis=1)
    return iou - (apart / np.maximum(hull, _MIN_DIVISOR)) ** exponent


def suppress(boxes: Boxes, iou: float, exponent: float | None = None, limit: int = MAX_BOXES) -> Boxes:
    """Best first, without the boxes that overlap a better kept one of their class by more than ``iou``."""
    boxes = boxes[np.argsort(-boxes.scores, kind="stable")]
    members = {label: np.flatnonzero(boxes.classes == label) for label in set(boxes.classes.tolist())}
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    for index, label in enumerate(boxes.classes.tolist()):
        if len(kept) == limit:
            break
        if alive[index]:
            kept.append(index)
            rivals = members[label][1:]
            if len(rivals):
                alive[rivals] = overlap(boxes.corners[index], boxes.corners[rivals], exponent) <= iou
                members[label] = rivals[alive[rivals]]
    return boxes[np.array(kept, np.intp)]


def find_boxes(
    graph: Graph, maps: Mapping[int, Floats | Cells], score: float, iou: float, classes: Sequence[int] | None = None
) -> Boxes:
    """Decode, keep ``classes`` (all, by default), and suppress."""
    boxes = decode(graph, maps, score)
    *_, last = yolo_nodes(graph).values()
    if classes is not None:
        boxes = boxes[np.isin(boxes.classes, classes)]
    if isinstance(last, AnchorFreeYolo) and last.one_to_one:
        return boxes[np.argsort(-boxes.scores, kind="stable")[:MAX_BOXES]]
    return suppress(boxes, iou, last.exponent if isinstance(last, DistanceYolo) else None)
