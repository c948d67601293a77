"""The YOLOv3 loss on labels, and the losses that make a student copy its teacher. All are means over the batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ref_model.graph import AnchorFreeYolo, Graph, Route, Yolo
from ref_model.shapes import BOX_FIELDS, BOX_SIDES, sources, yolo_nodes

from ..batches import Batch, to_device
from ..net import Maps
from .anchors import Assignment, anchored_scales, assign

BOX_WEIGHT = 3.0
MAP_WEIGHT = 20.0
_LARGEST_LOG_SIDE = 6.0  # of a box over its anchor, so that exp() cannot overflow
_MAX_BOX_PAIRS = 2**23  # compared at a time, to bound the memory in crowded scenes
_TOP_SCORE = 1 - 1e-6  # so that the logarithm of what is left stays finite
_OBJECTNESS = BOX_FIELDS - 1  # the field after the box's four


def _predictions(raw: Tensor, yolo: Yolo) -> Tensor:
    """(batch, rows, columns, anchors, fields)."""
    return raw.movedim(1, -1).unflatten(-1, (len(yolo.mask), -1)).float()


def decode_boxes(predictions: Tensor, yolo: Yolo, graph: Graph) -> Tensor:
    """(batch, rows x columns x anchors, 4) corners, as ``boxes.decode`` gives them."""
    rows, columns = predictions.shape[1:3]
    strides = np.array([graph.width / columns, graph.height / rows])
    middles = (np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None] + 0.5) * strides
    constants = middles, strides * yolo.scale_xy, np.array(yolo.anchors, float)[list(yolo.mask)] / 2
    middle, reach, half_anchors = (to_device(array, predictions.device) for array in constants)
    centres = middle + (predictions[..., :2].sigmoid() - 0.5) * reach
    halves = half_anchors * predictions[..., 2:4].clamp(max=_LARGEST_LOG_SIDE).exp()
    return torch.cat([centres - halves, centres + halves], -1).flatten(1, 3)


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = _area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    return shared, _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared + 1e-6


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union = _shared_and_union(a, b)
    hull = _area(torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])) + 1e-6
    return shared / union - (hull - union) / hull


@torch.no_grad()
def _background(corners: Tensor, images: Tensor, boxes: Tensor, threshold: float) -> Tensor:
    """(batch, predictions): 1 for those that overlap none of their frame's boxes by more than ``threshold``."""
    hits = corners.new_zeros(corners.shape[:2])
    step = max(1, _MAX_BOX_PAIRS // corners.shape[1])
    for some_images, some_boxes in zip(images.split(step), boxes.split(step), strict=True):
        shared, union = _shared_and_union(corners[some_images], some_boxes[:, None])
        hits.index_add_(0, some_images, (shared > threshold * union).float())
    return (hits == 0).float()


def _scores(predictions: Tensor) -> Tensor:
    return predictions[..., _OBJECTNESS, None].sigmoid() * predictions[..., BOX_FIELDS:].sigmoid() * _TOP_SCORE


def _scale_loss(
    predictions: Tensor, yolo: Yolo, graph: Graph, batch: Batch, assignment: Assignment, open_set: bool
) -> Tensor:
    _, rows, columns, anchors, _ = predictions.shape
    slots = ((batch.images[assignment.boxes] * rows + assignment.rows) * columns + assignment.columns) * anchors
    arrays = slots + assignment.anchors, assignment.boxes, batch.images, batch.boxes, batch.classes
    slot, box, images, boxes, classes = (to_device(array, predictions.device) for array in arrays)

    corners = decode_boxes(predictions, yolo, graph)
    box_loss = (1 - generalised_iou(corners.flatten(0, 1).index_select(0, slot), boxes[box])).sum()

    fields = predictions.flatten(0, 3)
    counted = _background(corners, images, boxes, yolo.ignore_threshold).flatten().index_fill_(0, slot, 1)
    present = torch.zeros_like(counted).index_fill_(0, slot, 1)
    object_loss = F.binary_cross_entropy_with_logits(
        fields[:, _OBJECTNESS], present, present if open_set else counted, reduction="sum"
    )
    if open_set:
        object_loss = object_loss - (_scores(fields).neg().log1p().sum(1) * (counted - present)).sum()

    logits = fields.index_select(0, slot)[:, BOX_FIELDS:]
    wanted = torch.zeros_like(logits).scatter_(1, classes[box, None], 1)
    return BOX_WEIGHT * box_loss + object_loss + F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")


def label_loss(maps: Maps, graph: Graph, batch: Batch, open_set: bool = False) -> Tensor:
    """Generalised IoU for the boxes; cross-entropy for the objectness, with its ignore threshold, and the classes.

    ``open_set`` suits a network that Darknet trained on more classes than are labelled. The background then needs only
    low scores, and not a low objectness, so that what it knows of other objects can stay. As in Darknet, only a box's
    best anchor learns it.
    """
    yolos = anchored_scales(graph)
    grids = {node: (maps[node].shape[2], maps[node].shape[3]) for node in yolos}
    assignments = assign(graph, grids, batch.images, batch.boxes, best_only=open_set)
    losses = [
        _scale_loss(_predictions(maps[n], yolo), yolo, graph, batch, assignments[n], open_set)
        for n, yolo in yolos.items()
    ]
    return torch.stack(losses).sum() / len(batch.frames)


def map_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The squared error, as a share of the teacher's mean square."""
    teacher = teacher.float()
    return F.mse_loss(student.float(), teacher) / teacher.square().mean().clamp(min=1e-12)


def _divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """Between the probabilities that two logits stand for."""
    return F.softplus(student) - F.softplus(teacher) - teacher.sigmoid() * (student - teacher)


def _box_divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    centres = _divergence(ours[..., :2], theirs[..., :2]).sum(-1)
    return centres + BOX_WEIGHT * (ours[..., 2:4] - theirs[..., 2:4]).square().sum(-1)


def kept_class_loss(student: Maps, teacher: Maps, graph: Graph, classes: Sequence[int]) -> Tensor:
    """Holds these classes' scores and boxes near the teacher's. The objectness alone is free to learn new classes."""
    losses = []
    for node, yolo in anchored_scales(graph).items():
        ours, theirs = _predictions(student[node], yolo), _predictions(teacher[node], yolo)
        found, wanted = (_scores(each)[..., [*classes]] for each in (ours, theirs))
        scores = torch.xlogy(wanted, found.clamp(min=1 - _TOP_SCORE)) + (1 - wanted) * found.neg().log1p()
        losses.append(((wanted.amax(-1) * _box_divergence(ours, theirs)).sum() - scores.sum()) / len(ours))
    return torch.stack(losses).sum()


def _anchored_divergence(student: Tensor, teacher: Tensor, yolo: Yolo) -> Tensor:
    ours, theirs = _predictions(student, yolo), _predictions(teacher, yolo)
    divergence = _divergence(ours, theirs)
    details = _box_divergence(ours, theirs) + divergence[..., BOX_FIELDS:].sum(-1)
    return (divergence[..., _OBJECTNESS] + theirs[..., _OBJECTNESS].sigmoid() * details).sum()


def _anchor_free_divergence(student: Tensor, teacher: Tensor, scale: AnchorFreeYolo) -> Tensor:
    """With no objectness, the teacher's best class says how far it sees an object."""
    fields = [BOX_SIDES * scale.bins, scale.classes]
    (our_box, ours), (their_box, theirs) = (raw.movedim(1, -1).float().split(fields, -1) for raw in (student, teacher))
    if scale.bins == 1:
        details = (our_box - their_box).square()
    else:
        logs = (box.unflatten(-1, (BOX_SIDES, -1)).log_softmax(-1).flatten(-2) for box in (our_box, their_box))
        details = F.kl_div(next(logs), next(logs), reduction="none", log_target=True)
    return _divergence(ours, theirs).sum() + (theirs.amax(-1).sigmoid() * details.sum(-1)).sum()


def _last_hidden_nodes(graph: Graph) -> set[int]:
    """Those that each scale's last convolutions read."""
    lasts = (sources(graph, n - 1) if isinstance(graph.nodes[n - 1], Route) else [n - 1] for n in yolo_nodes(graph))
    return {source for nodes in lasts for node in nodes for source in sources(graph, node)}


def teacher_loss(student: Maps, teacher: Maps, graph: Graph) -> Tensor:
    """The last hidden maps, every objectness, and the boxes and classes as far as the teacher sees an object.

    The backbone's maps are left free, so that its errors can go where the head does not look.
    """
    hidden = _last_hidden_nodes(graph) & {*student}
    losses = [MAP_WEIGHT * map_loss(student[node], teacher[node]) for node in sorted(hidden)]
    for node, scale in yolo_nodes(graph).items():
        if isinstance(scale, Yolo):
            losses.append(_anchored_divergence(student[node], teacher[node], scale) / len(student[node]))
        else:
            losses.append(_anchor_free_divergence(student[node], teacher[node], scale) / len(student[node]))
    return torch.stack(losses).sum()
