"""The training loop: runs a recipe's phases on a network, and resumes them from a checkpoint."""

import logging
import math
import time
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import cast

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from bmyolo.convert import convert
from ref_model.model_file import save_model
from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from .job import Job
from .loop.checkpoint import FORMAT_VERSION
from .loop.distributed import ProcessGroup
from .loop.forecast import Forecast
from .loop.judging import Judge
from .loop.migration import OLDEST_FORMATS
from .loop.run import CALIBRATION_FRAMES, Run, RunFolder
from .loop.schedule import Schedule, trained_layers
from .net import Net
from .stages import Phase, parse_time, stage_ranges
from .surgery.equalisation import equalise
from .surgery.weight_rounding import round_weights

SAVE_SECONDS = 30.0
_LOG_STEPS = 20  # whose losses are averaged for one point of the plot
_MAX_GRADIENT_NORM = 1.0
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

log = logging.getLogger(__name__)


class Trainer(Run):
    def __init__(self, job: Job, folder: RunFolder, processes: ProcessGroup) -> None:
        super().__init__(job, folder, processes)
        self._judge = Judge(self)

    def run(self, started: float) -> Net:
        """``started`` is when the command began, by ``time.monotonic``."""
        if resumed := self.folder.checkpoint.exists():
            self._restore()
        self._plan(started)
        if not (resumed or self.job.recipe.from_scratch):
            self.student.unfold(self.calibration_frames())
        for indices in stage_ranges(self.phases):
            if self.state.phase not in indices:  # done already, or a round of ``repeat`` that is not needed
                continue
            last = self.phases[indices[-1]]
            self.batches.light_augmentation = last.stage.light_augmentation or not last.stage.labels
            if last.stage.trains == "nothing":
                self._enter(last)
                self.state.next_phase()
            else:
                self._train_stage(indices)
            self._judge.end_stage(last)
            if last.stage.name == "adapt":  # it was only the starting network
                self.teacher = None
            self.save()
        self._judge.log_classes()
        return self.student

    def _plan(self, started: float) -> None:
        state, forecast, phases = self.state, Forecast(self.job, self.processes), self.phases
        if self.job.recipe.time and not state.plan:
            phases = forecast.within(phases, parse_time(self.job.recipe.time), started)
            self.job = replace(self.job, phases=phases)
        state.plan = [(phase.length.amount, phase.length.timed, phase.rate) for phase in phases]
        done = self.share_done(phases[state.phase]) if state.step else 0
        log.info("plan:\n%s", "\n".join(forecast.lines(phases, state.phase, min(done, 1))))

    def _train_stage(self, indices: range) -> None:
        """One progress report covers all its phases, each of which may be too short to make its own."""
        state, first = self.state, self.phases[indices.start]
        amounts = [self.phases[index].length.amount for index in indices]
        spent = sum(amounts[: state.phase - indices.start]) + (state.seconds if first.length.timed else state.step)
        title = f"{first.title}, in {'seconds' if first.length.timed else 'steps'}"
        with progress(title, sum(amounts), initial=min(spent, sum(amounts)), bar_format=_BAR) as bar:
            for phase in self.phases[state.phase : indices.stop]:
                if state.step == 0:
                    self._enter(phase)
                self._optimise(phase, bar)
                state.next_phase()

    def _enter(self, phase: Phase) -> None:
        if phase.stage.converts and not self.student.bm_convs:
            self._start_bm_student(phase)
        for index, wanted in self.job.groups.items():
            conv, trained = self.student.bm_convs.get(index), index in trained_layers(self.student, phase)
            if phase.stage.converts and trained and not (conv and conv.group == wanted):
                self.state.annealing.append((index, conv.group if conv else 1))
                self.student.make_bm(index, wanted)
        self.processes.broadcast_state(self.student)
        if phase.stage.name == "adapt" and phase.stage.teacher:
            self.teacher = deepcopy(self.student)
        refines = phase.stage.name not in ("classical", "layers", "fit") and not self.state.annealing
        if phase.starts_stage and refines:
            self._judge.record_start(phase)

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
                cut=self.student.cut,
                frame_coding=self.student.frame_coding,
                effort=phase.rate,
                seed=recipe.seed,
                mirror=recipe.mirror,
            )
            self.teacher, self.student = self.student, Net(fitted).to(self.processes.device)
            self.student.unfold(self.calibration_frames())
        else:
            equalise(self.student, self.calibration_frames(), self.job.groups)
            self.teacher = deepcopy(self.student)
        self.processes.broadcast_state(self.teacher)

    def _schedule(self, phase: Phase) -> Schedule:
        schedule = Schedule(self.student, phase, self.job.groups, self.state)
        parameters = dict(self.student.named_parameters())
        for key, saved in self.saved.pop("moments", {}).items():
            name, _, moment = key.partition(":")
            room = torch.empty_like(parameters[name] if saved.ndim else saved, device=self.processes.device)
            schedule.optimiser.state[parameters[name]][moment] = room.copy_(saved)
        return schedule

    def _advance(self, schedule: Schedule, done: float) -> None:
        """Bring every layer to this share of the phase."""
        step, rank = self.state.total_steps, self.processes.rank
        schedule.anneal(done)
        for index in schedule.due_for_rounding(done):
            batches = (self.batches.draw(step, CALIBRATION_FRAMES, rank, part).frames for part in count(1))
            round_weights(self.student, index, batches, np.random.default_rng([self.job.recipe.seed, step]))
            self.processes.broadcast_state(self.student)
            self.state.rounded.append(index)
        schedule.set_modes_and_rates(done)

    def _step(self, schedule: Schedule, done: float) -> Tensor:
        state, processes = self.state, self.processes
        self._advance(schedule, done)
        batch = self.batches.draw(state.total_steps, self.job.recipe.batch // processes.size, processes.rank)
        with processes.autocast():
            loss = self.loss(schedule.phase, batch)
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

    def _optimise(self, phase: Phase, bar: tqdm) -> None:
        state, schedule = self.state, self._schedule(phase)
        layer = "" if phase.layer is None else f"layer {self.student.layers.index(phase.layer) + 1}, "
        losses: list[Tensor] = []
        done = self.share_done(phase)
        while done < 1:
            started = time.monotonic()
            losses.append(self._step(schedule, done))
            if state.step % _LOG_STEPS == 0:
                bar.set_postfix_str(f"{layer}loss {self._log_loss(phase, losses):.3g}", refresh=False)
            state.seconds += time.monotonic() - started
            if (spent := self.share_spent(phase)) < 1:
                started = time.monotonic()
                self._judge.score_along_the_way(phase, spent)
                state.seconds += time.monotonic() - started
            before, done = done, self.share_done(phase)
            bar.update(min((min(done, 1) - before) * phase.length.amount, bar.total - bar.n))
            if time.monotonic() - self.saved_at > SAVE_SECONDS:
                self.save(schedule.optimiser)
        if losses:
            self._log_loss(phase, losses)
        self._advance(schedule, 1)
        if state.rounded:  # which left their batch norms folded
            self.student.unfold(self.calibration_frames())
            self.processes.broadcast_state(self.student)

    def _log_loss(self, phase: Phase, losses: list[Tensor]) -> float:
        loss = torch.stack(losses).mean().item()
        losses.clear()
        if not math.isfinite(loss):
            name = phase.stage.name
            raise UserError(f"the loss is {loss} in stage {name}; lower its rate, as in {name}@{phase.rate / 4:.2g}")
        self.state.losses.append((self.state.total_steps, phase.stage.name, loss))
        return loss

    def _restore(self) -> None:
        self.load()
        if self.state.version in OLDEST_FORMATS:
            self._migrate()
        self.state.version = FORMAT_VERSION

    def _migrate(self) -> None:
        state = self.state
        if state.version == 1:
            if state.step:
                phase = self.phases[state.phase]
                Schedule(self.student, phase, self.job.groups, state).anneal(self.share_done(phase))
            self._move_batch_norms()
        if before := self.saved.get("before"):  # its stored quality may be by another measure than today's
            phase, trained, scores = self.phases[state.phase], self.snapshot(), [*state.scores]
            self.student.load_state_dict(before)
            if state.version == 1:
                self._move_batch_norms()
            self.batches.light_augmentation = not phase.stage.labels
            self._judge.record_start(phase)
            self.student.load_state_dict(trained)
            state.scores = scores

    def _move_batch_norms(self) -> None:
        """From before each pool to after it. The outputs do not change."""
        self.student.unfold(self.calibration_frames())
        self.processes.broadcast_state(self.student)
