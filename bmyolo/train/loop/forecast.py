"""How long a run will take, from trial steps on this machine, and fitting it into the time that the user has."""

import math
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from tqdm import tqdm

from bmyolo.convert.plan import expected_seconds
from ref_model.graph import Network
from ref_model.model import Model
from ref_model.support.errors import UserError

from ..batches import Batches
from ..job import Job
from ..loss.objective import phase_loss
from ..net import Net
from ..stages import MAX_ROUNDS, Length, Phase, stage_ranges
from ..wiring import cut_at
from .distributed import ProcessGroup
from .schedule import trained_layers

_TRIAL_PHOTOS, _FEWEST_FRAMES = 4, 2
_TRIAL_SECONDS = 2.0  # a CPU's step that would take longer is tried with fewer frames
_BM_SLOWDOWN = 1.5  # of a step, against the float network's that is timed; BM kernels can take a minute to compile
_SCORING_SHARE = 1.5  # a stage's scores take about as long as training on the held-out photos this often
_CORE_SHARE = 0.6  # of each further core, that a conversion puts to use
_MOST_CONVERTING = 0.5  # of --time
_EFFORTS = (1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02)


def _is_fit(phase: Phase) -> bool:
    return phase.stage.name == "fit"


class Forecast:
    """All times are seconds, and are the main process's."""

    def __init__(self, job: Job, processes: ProcessGroup) -> None:
        self._job, self._processes = job, processes
        self._step_seconds: dict[tuple[str, bool], float] = {}

    def _timed_step(self, phase: Phase) -> float:
        job, processes, device = self._job, self._processes, self._processes.device
        share = job.recipe.batch // processes.size
        graph = job.student.graph
        with torch.random.fork_rng([]):
            net = Net(Model(Network(graph, {}), job.student.names), cut_at(graph, job.student.outputs)).to(device)
        layer = net.layers[len(net.layers) // 2]  # stands for each one of a stage that goes layer by layer
        phase = phase if phase.layer is None else replace(phase, layer=layer)
        net.freeze_batch_norms().requires_grad_(False)
        teacher = deepcopy(net)
        for index in trained_layers(net, phase):
            net.conv(index).requires_grad_().frozen = not phase.stage.batch_statistics
        photos = job.photos[:_TRIAL_PHOTOS]
        batches = Batches(photos, graph.height, graph.width, job.student.resize, device, job.recipe.seed, False)

        def frame_seconds(frames: int) -> float:
            started = time.monotonic()
            with processes.autocast():
                loss = phase_loss(phase, net, teacher, batches.draw(0, frames), job.known_classes)
            loss.backward()
            loss.item()  # waits for a GPU
            return (time.monotonic() - started) / frames

        seconds = frame_seconds(_FEWEST_FRAMES)
        frames = share if device.type == "cuda" else min(int(_TRIAL_SECONDS / seconds), share)
        if frames >= _FEWEST_FRAMES:
            seconds = min(frame_seconds(frames), frame_seconds(frames))  # the first warms up
        return processes.broadcast(seconds * share)

    def step_seconds(self, phases: Sequence[Phase], index: int) -> float:
        phase = phases[index]
        if (key := (phase.stage.name, phase.stage.teacher)) not in self._step_seconds:
            self._step_seconds[key] = self._timed_step(phase)
        is_bm = bool(self._job.student.bm_convs) or any(each.stage.converts for each in phases[: index + 1])
        return self._step_seconds[key] * (_BM_SLOWDOWN if is_bm else 1)

    def _fit_seconds(self, effort: float) -> float:
        student, cores = self._job.student, 1 + _CORE_SHARE * (torch.get_num_threads() - 1)
        return expected_seconds(student.graph, student.cut, effort) / cores

    def _training_seconds(self, phases: Sequence[Phase], index: int) -> float:
        phase = phases[index]
        if _is_fit(phase):
            return self._fit_seconds(phase.rate)
        return phase.length.amount * (1 if phase.length.timed else self.step_seconds(phases, index))

    def _scoring_seconds(self, phases: Sequence[Phase], index: int) -> float:
        if _is_fit(phases[index]) or not phases[index].ends_stage:
            return 0
        return _SCORING_SHARE * self.step_seconds(phases, index) * len(self._job.held_out) / self._job.recipe.batch

    def seconds(self, phases: Sequence[Phase], index: int) -> float:
        return self._training_seconds(phases, index) + self._scoring_seconds(phases, index)

    def within(self, phases: Sequence[Phase], limit: float, started: float) -> list[Phase]:
        """The stages that the user gave no length share what is left of ``limit``, as their default lengths do."""
        effort = next((e for e in _EFFORTS if self._fit_seconds(e) <= _MOST_CONVERTING * limit), _EFFORTS[-1])
        phases = [replace(phase, rate=effort) if _is_fit(phase) and not phase.fixed else phase for phase in phases]
        free = {i: self._training_seconds(phases, i) for i, p in enumerate(phases) if not (p.fixed or _is_fit(p))}
        rest = sum(self.seconds(phases, index) for index in range(len(phases))) - sum(free.values())
        rest = self._processes.broadcast(rest + time.monotonic() - started)
        if rest >= limit:
            raise UserError(
                f"--time {tqdm.format_interval(limit)} leaves none to train, as starting, scoring, converting and the "
                f"stages of a given length take about {tqdm.format_interval(rest)}; allow more"
            )
        for index, seconds in free.items():
            length = Length((limit - rest) * seconds / sum(free.values()), timed=True)
            phases[index] = replace(phases[index], length=length)
        return phases

    def _stage_line(self, phases: Sequence[Phase], indices: range) -> str:
        first, job = phases[indices.start], self._job
        if _is_fit(first):
            return f"converts the backbone at effort {first.rate:g}"
        steps = sum(
            phases[index].length.amount / (self.step_seconds(phases, index) if first.length.timed else 1)
            for index in indices
        )
        epochs = steps * job.recipe.batch / len(job.photos)
        amount = f"{'about ' * first.length.timed}{math.ceil(steps):,} steps, {epochs:,.1f} epochs"
        return f"{amount}, in up to {MAX_ROUNDS} rounds" if first.round else amount

    def lines(self, phases: Sequence[Phase], first: int, share_done: float) -> Iterator[str]:
        """The plan from phase ``first`` on, of which ``share_done`` is behind."""
        total = 0.0
        for indices in stage_ranges(phases, whole_repeats=True):
            if indices.stop > first:
                seconds = sum(self.seconds(phases, i) * (1 - share_done * (i == first)) for i in indices if i >= first)
                total += seconds
                name = "repeat" if phases[indices.start].round else phases[indices.start].stage.name
                yield f"  {name:10}{tqdm.format_interval(seconds):>9}  {self._stage_line(phases, indices)}"
        yield f"  {'in all':10}{tqdm.format_interval(total):>9}  estimated; --time or --epochs changes it"
