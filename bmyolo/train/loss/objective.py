"""What each stage minimises."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..batches import Batch
from ..net import Net
from ..stages import Phase
from .losses import kept_class_loss, label_loss, map_loss, teacher_loss


def _adapting_loss(student: Net, teacher: Net | None, batch: Batch, known_classes: Sequence[int]) -> Tensor:
    """The teacher is the starting network, whose frozen feature extractor the student shares."""
    features = student.backbone_maps(batch.frames, student.extractor_end)
    maps = student(batch.frames, features)
    loss = label_loss(maps, student.graph, batch, open_set=True)
    if teacher is None:
        return loss
    with torch.no_grad():
        wanted = teacher.eval()(batch.frames, features)
    return loss + kept_class_loss(maps, wanted, student.graph, known_classes)


def phase_loss(phase: Phase, student: Net, teacher: Net | None, batch: Batch, known_classes: Sequence[int]) -> Tensor:
    teacher = teacher if phase.stage.teacher else None
    if phase.stage.name == "adapt":
        return _adapting_loss(student, teacher, batch, known_classes)
    if teacher and phase.layer is not None:
        node = student.final_map(phase.layer)
        with torch.no_grad():
            wanted = teacher.eval().backbone_maps(batch.frames, phase.layer)
        return map_loss(student.backbone_maps(batch.frames, phase.layer)[node], wanted[node])
    maps = student(batch.frames)
    losses = [label_loss(maps, student.graph, batch)] if phase.stage.labels else []
    if teacher:
        with torch.no_grad():
            wanted = teacher.eval()(batch.frames)
        losses.append(phase.stage.teacher_weight * teacher_loss(maps, wanted, student.graph))
    return torch.stack(losses).sum()
