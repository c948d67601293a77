"""The training loop: runs a recipe's phases on a network, and resumes them from a checkpoint."""

import logging
import math
import time
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from bmyolo.convert import convert
from ref_model.model_file import save_model
from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from .batches import Batch, Batches
from .job import Job
from .loop.checkpoint import FORMAT_VERSION, StateDict, TrainingState, load_checkpoint, other_run_error, save_checkpoint
from .loop.distributed import ProcessGroup
from .loop.migration import has_weights_of, stored_outputs
from .loop.plots import plot_progress
from .loop.schedule import Schedule, trained_layers
from .loop.stages import Phase, stage_ranges
from .loss.losses import TEACHER_WEIGHT, label_loss, map_loss, teacher_loss
from .net import Net
from .surgery.equalisation import equalise
from .surgery.weight_rounding import round_weights
from .validation import score_net

SAVE_SECONDS = 30.0
_LOG_STEPS = 20  # whose losses are averaged for one point of the plot
_SCORE_STEPS, _SCORES_A_PHASE = 500, 5  # a phase is scored along the way only if that is cheap beside its steps
_CALIBRATION_FRAMES = 16  # for batch norm statistics and the ranges of maps
_JUDGING_BATCHES, _JUDGING_FRAMES = 8, 8  # on which a stage without labels is kept or undone
_MAX_GRADIENT_NORM = 1.0
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

log = logging.getLogger(__name__)


def _snapshot(net: Net) -> StateDict:
    return {name: tensor.clone() for name, tensor in net.state_dict().items()}


def _stage_title(phase: Phase) -> str:
    return f"round {phase.round} of repeat" if phase.round else phase.stage.name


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


class Trainer:
    def __init__(self, job: Job, folder: RunFolder, processes: ProcessGroup) -> None:
        self.job, self.folder, self.processes = job, folder, processes
        self.student = job.student.to(processes.device)
        self.teacher = job.teacher.to(processes.device) if job.teacher else None
        self.state = TrainingState(job.identity)
        self._saved: dict[str, StateDict] = {}  # the student before this stage, and a resumed optimiser's moments
        graph, recipe = self.student.graph, job.recipe
        self._batches = Batches(
            job.photos, graph.height, graph.width, self.student.resize, processes.device, recipe.seed, recipe.mirror
        )
        self._saved_at = time.monotonic()

    @property
    def phases(self) -> list[Phase]:
        return self.job.phases

    def run(self) -> Net:
        if self.folder.checkpoint.exists():
            self._restore()
        elif not self.job.recipe.from_scratch:
            self.student.unfold(self._calibration_frames())
        for indices in stage_ranges(self.phases):
            if self.state.phase not in indices:  # done already, or a round of ``repeat`` that is not needed
                continue
            last = self.phases[indices[-1]]
            self._batches.light_augmentation = not last.stage.labels
            if last.stage.trains == "nothing":
                self._enter(last)
                self.state.next_phase()
            else:
                self._train_stage(indices)
            self._end_stage(last)
            self._save()
        return self.student

    def _train_stage(self, indices: range) -> None:
        """One progress report covers all its phases, each of which may be too short to make its own."""
        state, first = self.state, self.phases[indices.start]
        amounts = [self.phases[index].length.amount for index in indices]
        spent = sum(amounts[: state.phase - indices.start]) + (state.seconds if first.length.timed else state.step)
        title = f"{_stage_title(first)}, in {'seconds' if first.length.timed else 'steps'}"
        with progress(title, sum(amounts), initial=min(spent, sum(amounts)), bar_format=_BAR) as bar:
            for phase in self.phases[state.phase : indices.stop]:
                if state.step == 0:
                    self._enter(phase)
                self._optimise(phase, bar)
                state.next_phase()

    def _calibration_frames(self) -> Tensor:
        return self._batches.draw(self.state.total_steps, _CALIBRATION_FRAMES, self.processes.rank).frames

    def _enter(self, phase: Phase) -> None:
        if phase.stage.converts and not self.student.bm_convs:
            self._start_bm_student(phase)
        for index, wanted in self.job.groups.items():
            conv, trained = self.student.bm_convs.get(index), index in trained_layers(self.student, phase)
            if phase.stage.converts and trained and not (conv and conv.group == wanted):
                self.state.annealing.append((index, conv.group if conv else 1))
                self.student.make_bm(index, wanted)
        self.processes.broadcast_state(self.student)
        refines = phase.stage.name not in ("classical", "layers", "fit") and not self.state.annealing
        if phase.starts_stage and refines:
            self._record_start(phase)

    def _record_start(self, phase: Phase) -> None:
        """So that the stage can be undone if it does harm."""
        self.state.start_quality, self._saved["before"] = self._quality(phase), _snapshot(self.student)

    def _start_bm_student(self, phase: Phase) -> None:
        """The float network becomes the teacher, and is kept as a model of its own."""
        model = self.student.export()
        if self.processes.is_main:
            save_model(model, self.folder.teacher)
        if phase.stage.name == "fit":
            recipe, paths, groups = self.job.recipe, [photo.path for photo in self.job.photos], self.job.groups
            fitted = convert(
                model,
                paths,
                [*groups.values()],
                cut=recipe.cut or "backbone",
                effort=phase.rate,
                seed=recipe.seed,
                mirror=recipe.mirror,
            )
            self.teacher, self.student = self.student, Net(fitted).to(self.processes.device)
            self.student.unfold(self._calibration_frames())
        else:
            equalise(self.student, self._calibration_frames(), self.job.groups)
            self.teacher = deepcopy(self.student)
        self.processes.broadcast_state(self.teacher)

    def _schedule(self, phase: Phase) -> Schedule:
        schedule = Schedule(self.student, phase, self.job.groups, self.state)
        parameters = dict(self.student.named_parameters())
        for key, saved in self._saved.pop("moments", {}).items():
            name, _, moment = key.partition(":")
            room = torch.empty_like(parameters[name] if saved.ndim else saved, device=self.processes.device)
            schedule.optimiser.state[parameters[name]][moment] = room.copy_(saved)
        return schedule

    def _advance(self, schedule: Schedule, done: float) -> None:
        """Bring every layer to this share of the phase."""
        step, rank = self.state.total_steps, self.processes.rank
        schedule.anneal(done)
        for index in schedule.due_for_rounding(done):
            batches = (self._batches.draw(step, _CALIBRATION_FRAMES, rank, part).frames for part in count(1))
            round_weights(self.student, index, batches, np.random.default_rng([self.job.recipe.seed, step]))
            self.processes.broadcast_state(self.student)
            self.state.rounded.append(index)
        schedule.set_modes_and_rates(done)

    def _loss(self, phase: Phase, batch: Batch) -> Tensor:
        student, teacher = self.student, self.teacher if phase.stage.teacher else None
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
            weight = TEACHER_WEIGHT if phase.stage.labels else 1
            losses.append(weight * teacher_loss(maps, wanted, student.graph))
        return torch.stack(losses).sum()

    def _step(self, schedule: Schedule, done: float) -> Tensor:
        state, processes = self.state, self.processes
        self._advance(schedule, done)
        batch = self._batches.draw(state.total_steps, self.job.recipe.batch // processes.size, processes.rank)
        with processes.autocast():
            loss = self._loss(schedule.phase, batch)
        loss.backward()
        trained = [parameter for parameter in self.student.parameters() if parameter.grad is not None]
        if processes.size > 1:
            statistics = [
                buffer for name, buffer in self.student.named_buffers() if name.endswith(("mean", "deviation"))
            ]
            processes.average([loss, *statistics, *(cast(Tensor, parameter.grad) for parameter in trained)])
        torch.nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM)
        schedule.optimiser.step()
        schedule.optimiser.zero_grad()
        state.step, state.total_steps = state.step + 1, state.total_steps + 1
        return loss.detach()

    def _share_done(self, phase: Phase) -> float:
        spent = self.processes.broadcast(self.state.seconds) if phase.length.timed else self.state.step
        return spent / phase.length.amount

    def _optimise(self, phase: Phase, bar: tqdm) -> None:
        state, schedule = self.state, self._schedule(phase)
        layer = "" if phase.layer is None else f"layer {self.student.layers.index(phase.layer) + 1}, "
        losses: list[Tensor] = []
        done = self._share_done(phase)
        while done < 1:
            started = time.monotonic()
            losses.append(self._step(schedule, done))
            if state.step % _LOG_STEPS == 0:
                bar.set_postfix_str(f"{layer}loss {self._log_loss(phase, losses):.3g}", refresh=False)
            state.seconds += time.monotonic() - started
            before, done = done, self._share_done(phase)
            bar.update(min((min(done, 1) - before) * phase.length.amount, bar.total - bar.n))
            crossed = int(before * _SCORES_A_PHASE) < int(done * _SCORES_A_PHASE) < _SCORES_A_PHASE
            if crossed and phase.layer is None and state.step / done >= _SCORE_STEPS * _SCORES_A_PHASE:
                self._score(phase)
            if time.monotonic() - self._saved_at > SAVE_SECONDS:
                self._save(schedule.optimiser)
        if losses:
            self._log_loss(phase, losses)
        self._advance(schedule, 1)
        if state.rounded:  # which left their batch norms folded
            self.student.unfold(self._calibration_frames())
            self.processes.broadcast_state(self.student)

    def _log_loss(self, phase: Phase, losses: list[Tensor]) -> float:
        loss = torch.stack(losses).mean().item()
        losses.clear()
        if not math.isfinite(loss):
            name = phase.stage.name
            raise UserError(f"the loss is {loss} in stage {name}; lower its rate, as in {name}@{phase.rate / 4:.2g}")
        self.state.losses.append((self.state.total_steps, phase.stage.name, loss))
        return loss

    def _score(self, phase: Phase) -> float:
        """AP plus AP50 on the held-out photos, or 0 if there are none. AP50 alone misses boxes that get worse."""
        scores, quality = self.state.scores, 0.0
        if self.job.held_out and self.processes.is_main:
            figures = score_net(self.student, self.job.held_out)
            scores.append((self.state.total_steps, phase.stage.name, figures["AP"], figures["AP50"]))
            quality = figures["AP"] + figures["AP50"]
        return self.processes.broadcast(quality)

    @torch.no_grad()
    def _quality(self, phase: Phase) -> float:
        """The held-out score; or, for a stage that uses no labels, minus its loss on some fixed frames."""
        if phase.stage.labels:
            return self._score(phase)
        self.student.eval()
        batches = (self._batches.draw(step, _JUDGING_FRAMES) for step in range(_JUDGING_BATCHES))
        return self.processes.broadcast(-sum(self._loss(phase, batch).item() for batch in batches))

    def _end_stage(self, phase: Phase) -> None:
        state, phases = self.state, self.phases
        report = f"{_stage_title(phase)}: done at step {state.total_steps:,}"
        score = self._score(phase)
        if state.scores:
            report += f", held-out AP {state.scores[-1][2]:.3f}, AP50 {state.scores[-1][3]:.3f}"
        if before := self._saved.pop("before", None):
            gain = (score if phase.stage.labels else self._quality(phase)) - state.start_quality
            if gain < 0:
                report += "; worse than before it, so it is undone"
                self.student.load_state_dict(before)
            while gain <= 0 and state.phase < len(phases) and phases[state.phase].round > phase.round > 0:
                state.phase += 1
        log.info("%s", report)

    def _save(self, optimiser: torch.optim.Optimizer | None = None) -> None:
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
            save_checkpoint(self.folder.checkpoint, self.state, {**self._saved, **parts, "moments": moments})
            if self.state.losses:
                plot_progress(self.state, self.folder.plot)
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        self.state, self._saved = load_checkpoint(self.folder.checkpoint, self.job.identity)
        self.job = self.job.as_begun(self.state.stages, stored_outputs(self._saved["student"]))
        self.student = self.job.student.to(self.processes.device)
        self.student.frame_coding = self.state.frame_coding
        if self.state.version < 3:
            self._check_stored_networks()
        if stored := self._saved.pop("teacher", None):
            self.teacher = self.teacher or deepcopy(self.student)
            self.teacher.load_state_dict(stored)
        for index, group in self.state.groups:
            if index not in self.student.bm_convs or self.student.bm_convs[index].group != group:
                self.student.make_bm(index, group)
        self.student.load_state_dict(self._saved.pop("student"))
        log.info("%s: resuming at step %s", self.folder.checkpoint, f"{self.state.total_steps:,}")
        if self.state.version < 3:
            self._migrate()
        self.state.version = FORMAT_VERSION

    def _check_stored_networks(self) -> None:
        """An earlier format names neither teacher nor backbone, but may hold untrained copies of them."""
        if self.teacher and not has_weights_of(self._saved.get("teacher", {}), self.teacher):
            raise other_run_error(self.folder.checkpoint, ["teacher"])
        start = self._saved.get("before") if self.state.phase in stage_ranges(self.phases)[0] else None
        if start and not has_weights_of(start, self.student):
            raise other_run_error(self.folder.checkpoint, ["starting weights"])

    def _migrate(self) -> None:
        state = self.state
        if state.version == 1:
            if state.step:
                phase = self.phases[state.phase]
                Schedule(self.student, phase, self.job.groups, state).anneal(self._share_done(phase))
            self._move_batch_norms()
        if before := self._saved.get("before"):  # its stored quality may be by another measure than today's
            phase, trained, scores = self.phases[state.phase], _snapshot(self.student), [*state.scores]
            self.student.load_state_dict(before)
            if state.version == 1:
                self._move_batch_norms()
            self._batches.light_augmentation = not phase.stage.labels
            self._record_start(phase)
            self.student.load_state_dict(trained)
            state.scores = scores

    def _move_batch_norms(self) -> None:
        """From before each pool to after it. The outputs do not change."""
        self.student.unfold(self._calibration_frames())
        self.processes.broadcast_state(self.student)
