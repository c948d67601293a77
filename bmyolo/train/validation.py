"""Scoring a network in PyTorch, with the engine's exact arithmetic and the detector's own decoding."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ref_model.host.boxes import find_boxes
from ref_model.shapes import yolo_nodes
from ref_model.support.progress import progress

from ..datasets.dataset import Photo, Record
from ..datasets.ground_truth import ground_truth
from ..datasets.scoring import Scores, score_results
from ..defaults import EVAL_SCORE, IOU
from ..detector import Detection
from ..images import Placement
from ..media.coco_results import coco_results
from .batches import fit_photo
from .net import Net

_BATCH = 8


def _detect_batch(net: Net, photos: Sequence[Photo]) -> Iterator[tuple[list[Detection], Placement]]:
    graph, device = net.graph, net.conv(0).weight.device
    frames, placements = zip(
        *(fit_photo(photo, graph.height, graph.width, net.resize) for photo in photos), strict=True
    )
    maps = net(torch.from_numpy(np.stack(frames)).to(device).permute(0, 3, 1, 2).float())
    raw = {node: maps[node].movedim(1, -1).cpu().numpy() for node in yolo_nodes(graph)}
    for position, placement in enumerate(placements):
        boxes = find_boxes(graph, {node: batch[position] for node, batch in raw.items()}, EVAL_SCORE, IOU)
        found = zip(
            placement.to_image(boxes.corners).tolist(), boxes.scores.tolist(), boxes.classes.tolist(), strict=True
        )
        detections = [
            Detection("", score, box, index) for box, score, index in found if box[0] < box[2] and box[1] < box[3]
        ]
        yield detections, placement


@torch.no_grad()
def score_net(net: Net, photos: Sequence[Photo]) -> Scores:
    categories = {index: index for index in range(len(net.names))}
    results: list[Record] = []
    sizes = []
    net.eval()
    with progress("detecting on held-out photos", len(photos), unit="photo") as bar:
        for start in range(0, len(photos), _BATCH):
            for image_id, (detections, placement) in enumerate(
                _detect_batch(net, photos[start : start + _BATCH]), start
            ):
                results += coco_results(image_id, detections, categories)
                sizes.append(placement.size)
                bar.update()
    return score_results(ground_truth(photos, sizes, net.names), results)
