"""How far a BM model's detections and maps are from its float network's. It needs no labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE, Frame
from ref_model.fast.kernel import run_backbone
from ref_model.fast.threads import in_threads_with_progress
from ref_model.host.boxes import Boxes, find_boxes
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import Head, map_values
from ref_model.layers import BMLayer
from ref_model.model import MapScale, Model
from ref_model.shapes import yolo_nodes

from ...datasets.dataset import GroundTruth, Record
from ...datasets.scoring import score_results
from ...defaults import IOU, SCORE

FEWEST_BOXES = 20  # of the float network, for an agreement to mean anything
_POOR_AP50, _RUINED_AP50 = 0.8, 0.6
_POOR_ERROR, _RUINED_ERROR = 0.6, 0.85
_LEAST_SCORE = 0.05  # of the BM model's boxes


@dataclass(frozen=True)
class Agreement:
    """COCO's AP and AP50, with the float network's boxes as the truth. Each class counts by its number of boxes."""

    ap: float
    ap50: float
    boxes: int


@dataclass(frozen=True)
class LayerReport:
    node: int
    layer: BMLayer
    error: float  # root mean square, of its map, over the float map's spread; at most 1


@dataclass(frozen=True)
class Report:
    """With no agreement, as the float network found too little in the photos, a model is judged by its last map."""

    layers: list[LayerReport]
    agreement: Agreement | None
    held_out: bool = True  # whether the photos were kept out of the fit, as they are unless there was only one

    @property
    def is_poor(self) -> bool:
        return self.agreement.ap50 < _POOR_AP50 if self.agreement else self.layers[-1].error > _POOR_ERROR

    @property
    def is_ruined(self) -> bool:
        return self.agreement.ap50 < _RUINED_AP50 if self.agreement else self.layers[-1].error > _RUINED_ERROR

    @property
    def summary(self) -> str:
        if found := self.agreement:
            return (
                f"it agrees with the float network's {found.boxes:,} boxes at AP {found.ap:.2f}, AP50 {found.ap50:.2f}"
            )
        return (
            f"its last map is {self.layers[-1].error:.0%} off, and the float network finds too few boxes "
            f"to compare (under {FEWEST_BOXES})"
        )


def _records(found: Sequence[Boxes]) -> Iterator[Record]:
    for image, boxes in enumerate(found):
        for (x0, y0, x1, y1), score, label in zip(
            boxes.corners.tolist(), boxes.scores.tolist(), boxes.classes.tolist(), strict=True
        ):
            box = [x0, y0, x1 - x0, y1 - y0]
            yield {
                "image_id": image,
                "category_id": label,
                "bbox": box,
                "score": score,
                "area": box[2] * box[3],
                "iscrowd": 0,
            }


def agreement(wanted: Sequence[Boxes], found: Sequence[Boxes]) -> Agreement | None:
    """For each frame's boxes. There is none if too few are ``wanted``."""
    labels, counts = np.unique(np.concatenate([boxes.classes for boxes in wanted]), return_counts=True)
    if counts.sum() < FEWEST_BOXES:
        return None
    truth = GroundTruth([*range(len(wanted))], [*_records(wanted)], {label: str(label) for label in labels.tolist()})
    results = [record for record in _records(found) if record["category_id"] in truth.categories]
    scores = score_results(truth, results).per_class
    ap, ap50 = (np.average([scores[str(label)][name] for label in labels], weights=counts) for name in ("AP", "AP50"))
    return Agreement(float(ap), float(ap50), int(counts.sum()))


def compare(original: Model, converted: Model, scales: Mapping[int, MapScale], frames: NDArray[np.uint8]) -> Report:
    """``scales`` has the convolutions to report on."""
    graph, backbone = original.network.graph, converted.backbone
    assert backbone
    teacher, head = FloatRunner(original.network, outputs=[*scales, *yolo_nodes(graph)], threads=1), Head(converted, 1)

    def measure(frame: Frame) -> tuple[Boxes, Boxes, list]:
        ours, theirs = run_backbone(backbone, frame), teacher.run({IMAGE: unit_range(frame)})
        squares = []
        for node, scale in scales.items():
            step = 1 + len(ours[node]) // 32  # a thousand pixels tell enough
            got, wanted = map_values(ours[node][::step, ::step], scale), theirs[node][::step, ::step]
            squares.append((np.mean((got - wanted) ** 2), wanted.var(axis=(0, 1)).mean()))
        found = find_boxes(graph, head.candidates(ours, _LEAST_SCORE), _LEAST_SCORE, IOU)
        return find_boxes(graph, theirs, SCORE, IOU), found, squares

    wanted, found, squares = zip(*in_threads_with_progress("comparing the detections", measure, frames), strict=True)
    errors = [float(np.sqrt(error / max(variance, error, 1e-30))) for error, variance in np.sum(squares, axis=0)]
    layers = dict(backbone.numbered())
    rows = [LayerReport(node, layers[node], error) for node, error in zip(scales, errors, strict=True)]
    return Report(rows, agreement(wanted, found))
