"""A run in progress: its networks and state, and saving and loading them."""

import logging
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ..batches import Batch, Batches
from ..job import Job
from ..loss.objective import phase_loss
from ..stages import Length, Phase, stage_ranges
from .checkpoint import StateDict, TrainingState, load_checkpoint, other_run_error, save_checkpoint
from .distributed import ProcessGroup
from .migration import OLDEST_FORMATS, default_stages_then, has_weights_of, stored_outputs
from .plots import plot_progress

CALIBRATION_FRAMES = 16  # for batch norm statistics and the ranges of maps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFolder:
    """The files that a run keeps beside its model."""

    checkpoint: Path
    plot: Path
    teacher: Path
    lock: Path

    @classmethod
    def beside(cls, output: Path) -> Self:
        names = "checkpoint.safetensors", "progress.png", "teacher.safetensors", "lock"
        return cls(*(output.with_suffix(".run") / name for name in names))


class Run:
    def __init__(self, job: Job, folder: RunFolder, processes: ProcessGroup) -> None:
        self.job, self.folder, self.processes = job, folder, processes
        self.student = job.student.to(processes.device)
        self.teacher = job.teacher.to(processes.device) if job.teacher else None
        self.state = TrainingState(job.identity, stages=job.stages)
        self.saved: dict[
            str, StateDict
        ] = {}  # the student before this stage and at its best, and a resumed optimiser's moments
        graph, recipe = self.student.graph, job.recipe
        self.batches = Batches(
            job.photos, graph.height, graph.width, self.student.resize, processes.device, recipe.seed, recipe.mirror
        )
        self.saved_at = time.monotonic()

    @property
    def phases(self) -> list[Phase]:
        return self.job.phases

    def snapshot(self) -> StateDict:
        return {name: tensor.clone() for name, tensor in self.student.state_dict().items()}

    def calibration_frames(self) -> Tensor:
        return self.batches.draw(self.state.total_steps, CALIBRATION_FRAMES, self.processes.rank).frames

    def loss(self, phase: Phase, batch: Batch) -> Tensor:
        return phase_loss(phase, self.student, self.teacher, batch, self.job.known_classes)

    def share_spent(self, phase: Phase) -> float:
        spent = self.processes.broadcast(self.state.seconds) if phase.length.timed else self.state.step
        return spent / phase.length.amount

    def share_done(self, phase: Phase) -> float:
        """Of the schedule, which runs ahead of the planned length once the score has stalled."""
        return self.state.patience.progress(self.share_spent(phase))

    def save(self, optimiser: torch.optim.Optimizer | None = None) -> None:
        if self.processes.is_main and all(parameter.isfinite().all() for parameter in self.student.parameters()):
            self.state.groups = [(index, conv.group) for index, conv in self.student.bm_convs.items()]
            self.state.frame_coding = self.student.frame_coding
            moments = {
                f"{name}:{moment}": tensor
                for name, parameter in self.student.named_parameters()
                for moment, tensor in (optimiser.state.get(parameter, {}) if optimiser else {}).items()
            }
            parts = {
                "student": self.student.state_dict(),
                "teacher": self.teacher.state_dict() if self.teacher else {},
            }
            save_checkpoint(self.folder.checkpoint, self.state, {**self.saved, **parts, "moments": moments})
            if self.state.losses:
                plot_progress(self.state, self.folder.plot)
        self.saved_at = time.monotonic()

    def load(self) -> None:
        """From the checkpoint. The stages, their lengths and the cut are those that the run began with."""
        self.state, self.saved = load_checkpoint(self.folder.checkpoint, self.job.identity)
        self.state.stages = self.state.stages or default_stages_then(self.job.stages)
        self.job = self.job.as_begun(self.state.stages, stored_outputs(self.saved["student"]))
        if self.state.plan:
            planned = zip(self.phases, self.state.plan, strict=True)
            phases = [
                replace(phase, length=Length(amount, timed), rate=rate) for phase, (amount, timed, rate) in planned
            ]
            self.job = replace(self.job, phases=phases)
        self.student = self.job.student.to(self.processes.device)
        self.student.frame_coding = self.state.frame_coding
        if self.state.version in OLDEST_FORMATS:
            self._check_stored_networks()
        if stored := self.saved.pop("teacher", None):
            self.teacher = self.teacher or deepcopy(self.student)
            self.teacher.load_state_dict(stored)
        for index, group in self.state.groups:
            if index not in self.student.bm_convs or self.student.bm_convs[index].group != group:
                self.student.make_bm(index, group)
        self.student.load_state_dict(self.saved.pop("student"))
        log.info("%s: resuming at step %s", self.folder.checkpoint, f"{self.state.total_steps:,}")

    def _check_stored_networks(self) -> None:
        """An earlier format names neither teacher nor backbone, but may hold untrained copies of them."""
        if self.teacher and not has_weights_of(self.saved.get("teacher", {}), self.teacher):
            raise other_run_error(self.folder.checkpoint, ["teacher"])
        start = self.saved.get("before") if self.state.phase in stage_ranges(self.phases)[0] else None
        if start and not has_weights_of(start, self.student):
            raise other_run_error(self.folder.checkpoint, ["starting weights"])
