"""How far a BM model's detections and maps are from its float network's. It needs no labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import IMAGE, Backbone, Frame
from ref_model.fast.kernel import run_backbone
from ref_model.fast.threads import in_threads, in_threads_with_progress
from ref_model.graph import Network
from ref_model.host.boxes import Boxes, find_boxes
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import Head, map_values
from ref_model.layers import BMLayer
from ref_model.model import MapScale, Model
from ref_model.support.integers import ceil_div

from ...datasets.dataset import GroundTruth, Record
from ...datasets.scoring import score_results
from ...defaults import IOU, SCORE

FEWEST_BOXES = 20  # of the float network, for an agreement to mean anything
_POOR_AP50, _RUINED_AP50 = 0.8, 0.6
_POOR_ERROR, _RUINED_ERROR = 0.6, 0.85
_MAP_FRAMES = 16  # on which the maps are compared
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


def _map_errors(
    network: Network, backbone: Backbone, scales: Mapping[int, MapScale], frames: NDArray[np.uint8]
) -> list[LayerReport]:
    teacher, layers = FloatRunner(network, outputs=list(scales), threads=1), dict(backbone.numbered())

    def error_and_variance(frame: Frame) -> list[tuple]:
        ours, theirs = run_backbone(backbone, frame), teacher.run({IMAGE: unit_range(frame)})
        return [
            (np.mean((map_values(ours[node], scale) - theirs[node]) ** 2), theirs[node].var(axis=(0, 1)).mean())
            for node, scale in scales.items()
        ]

    totals = np.sum(in_threads(error_and_variance, frames[:: ceil_div(len(frames), _MAP_FRAMES)]), axis=0)
    return [
        LayerReport(node, layers[node], float(np.sqrt(error / max(variance, error, 1e-30))))
        for node, (error, variance) in zip(scales, totals, strict=True)
    ]


def compare(
    original: Network, centred: Network, converted: Model, scales: Mapping[int, MapScale], frames: NDArray[np.uint8]
) -> Report:
    """The boxes are held against the ``original``'s, and the maps of ``scales`` against the ``centred`` network's."""
    graph, backbone = original.graph, converted.backbone
    assert backbone
    teacher, head = FloatRunner(original, threads=1, whole_maps=True), Head(converted, threads=1)

    def detect(frame: Frame) -> tuple[Boxes, Boxes]:
        ours, theirs = (
            head.candidates(run_backbone(backbone, frame), _LEAST_SCORE),
            teacher.run({IMAGE: unit_range(frame)}),
        )
        return find_boxes(graph, theirs, SCORE, IOU), find_boxes(graph, ours, _LEAST_SCORE, IOU)

    wanted, found = zip(*in_threads_with_progress("comparing the detections", detect, frames), strict=True)
    return Report(_map_errors(centred, backbone, scales, frames), agreement(wanted, found))
