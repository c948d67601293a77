"""Running a detector over labelled photos, and the COCO figures of its results, from pycocotools."""

import contextlib
import io
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ref_model.formats.names import name_key, numbered_names
from ref_model.model import Model
from ref_model.support.errors import UserError, one_line
from ref_model.support.progress import progress

from ..defaults import EVAL_SCORE
from ..detector import Detector
from ..media.coco_results import coco_results
from .dataset import GroundTruth, Record, Split, check_size
from .ground_truth import ground_truth
from .labels import read_split
from .summary import listed_names

FIGURES = {
    "AP": "mean precision, IoU 0.50 to 0.95",
    "AP50": "at IoU 0.50",
    "AP75": "at IoU 0.75",
    "AP_small": "boxes under 32x32 pixels",
    "AP_medium": "boxes from 32x32 to 96x96",
    "AP_large": "boxes over 96x96",
    "AR1": "mean recall, with 1 box an image and class",
    "AR10": "with 10",
    "AR100": "with 100",
    "AR_small": "boxes under 32x32 pixels",
    "AR_medium": "boxes from 32x32 to 96x96",
    "AR_large": "boxes over 96x96",
}
NO_BOXES = -1.0  # pycocotools' figure where nothing is labelled
_SCORING_SECONDS_A_RESULT = 1e-4  # roughly, for the estimate of the time left

log = logging.getLogger(__name__)


def figure_text(figure: float) -> str:
    return f"{figure:.4f}" if figure >= 0 else "none  "


@dataclass(frozen=True)
class Scores:
    figures: dict[str, float]  # those of FIGURES
    per_class: dict[str, dict[str, float]]  # AP and AP50, by the labels' name for the class

    def class_table(self) -> list[str]:
        rows = (
            f"{figure_text(row['AP'])}  {figure_text(row['AP50'])}  {one_line(name)}"
            for name, row in self.per_class.items()
        )
        return ["AP      AP50    class", *rows]


@dataclass(frozen=True)
class Evaluation:
    """A detector's results on a split, and what to score them against."""

    truth: GroundTruth
    results: list[Record]  # a COCO results file's rows
    categories: set[int]  # those that the detector looks for: it is not blamed for the others

    def scores(self) -> Scores:
        return score_results(self.truth, self.results, self.categories)


def match_categories(categories: Mapping[int, str], names: Sequence[str], origin: object) -> dict[int, int]:
    """The category of each of a model's classes that the labels have.

    Matching by name makes it immaterial whether a file numbers COCO's classes 0 to 79 or 1 to 90.
    """
    by_name = {name_key(name): number for number, name in categories.items()}
    found = {index: by_name[name_key(name)] for index, name in enumerate(names) if name_key(name) in by_name}
    if not found:
        remedy = "give --names" if tuple(names) == numbered_names(len(names)) else "rename the categories"
        raise UserError(
            f"{origin}: none of its categories ({', '.join(list(categories.values())[:3])}, ...) is "
            f"among the model's classes ({', '.join(names[:3])}, ...); {remedy}"
        )
    return found


def evaluate(detector: Detector, split: Split) -> Evaluation:
    """Detect on every photo of the split."""
    categories = split.coco.categories if split.coco else dict(enumerate(split.class_names))
    category_ids = match_categories(categories, detector.names, split.origin)
    scored = {number for index, number in category_ids.items() if detector.classes is None or index in detector.classes}
    if not scored:
        raise UserError(f"{split.origin}: it has none of the classes to keep; change --classes")
    if unknown := [name for number, name in categories.items() if number not in category_ids.values()]:
        log.info("not scored, as the model has no such class: %s", listed_names(unknown))
    image_ids: Sequence[int | str] = split.coco.image_ids if split.coco else range(len(split.photos))
    stream = detector.stream([photo.path for photo in split.photos])
    results, sizes = [], []
    with progress("detecting", len(split.photos), unit="photo") as bar:
        for image_id, photo, result in zip(image_ids, split.photos, stream, strict=True):
            check_size(photo.path, result.image.size, photo.size, split.origin)
            results += coco_results(image_id, result.detections, category_ids)
            sizes.append(result.image.size)
            bar.update()
    return Evaluation(split.coco or ground_truth(split.photos, sizes, split.class_names), results, scored)


def _indexed(truth: GroundTruth, annotations: Iterable[Record]) -> COCO:
    # pycocotools sorts image ids as NumPy values, which mixes up numbers and strings,
    # and it takes an annotation id of 0 for "unmatched".
    positions = {image_id: position for position, image_id in enumerate(truth.image_ids)}
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": position} for position in positions.values()],
        "categories": [{"id": number} for number in truth.categories],
        "annotations": [
            {**record, "id": number, "image_id": positions[record["image_id"]]}
            for number, record in enumerate(annotations, 1)
        ],
    }
    dataset.createIndex()
    return dataset


def match_results(truth: GroundTruth, results: Sequence[Record], categories: Iterable[int] | None = None) -> COCOeval:
    """pycocotools' scorer, run to the end. It knows each image by its position in ``truth.image_ids``."""
    found = ({**row, "area": row["bbox"][2] * row["bbox"][3], "iscrowd": 0} for row in results)
    with (
        progress("scoring", expected_seconds=len(results) * _SCORING_SECONDS_A_RESULT),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        scorer = COCOeval(_indexed(truth, truth.annotations), _indexed(truth, found), "bbox")
        scorer.params.catIds = sorted(set(truth.categories if categories is None else categories))
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer


def _mean_precision(precision: NDArray) -> float:
    return NO_BOXES if (precision == NO_BOXES).all() else float(precision.mean())


def score_results(truth: GroundTruth, results: Sequence[Record], categories: Iterable[int] | None = None) -> Scores:
    """Over ``categories`` (all, by default). A size or a class with no labelled box gets ``NO_BOXES``."""
    scorer = match_results(truth, results, categories)
    precision = scorer.eval["precision"][..., 0, -1]  # (IoU, recall, category), for all sizes and 100 boxes an image
    per_class = {
        truth.categories[category]: {
            "AP": _mean_precision(precision[:, :, column]),
            "AP50": _mean_precision(precision[0, :, column]),
        }
        for column, category in enumerate(scorer.params.catIds)
    }
    return Scores(dict(zip(FIGURES, map(float, scorer.stats), strict=True)), per_class)


def score_model(model: Model, labels: Path | str, images: Path | str | None = None, **options: Any) -> dict[str, float]:
    """The twelve figures over the model's own classes. ``options`` are ``Detector``'s."""
    split = read_split(Path(labels), Path(images) if images else None, model.names)
    with Detector(model, **{"score": EVAL_SCORE, **options}) as detector:
        return evaluate(detector, split).scores().figures
