"""Scoring a run on its held-out photos, and deciding from that when a stage stops and which weights it keeps."""

import logging

import torch

from bmyolo.datasets.scoring import Scores

from ..stages import Phase
from ..validation import score_net
from .checkpoint import StateDict
from .patience import Patience
from .run import Run

_SCORING_TO_STOP, _SCORING_TO_PLOT = (20, 50), (5, 500)  # the most scores in a phase, and the fewest steps between
_FRAMES_A_PHOTO = 5  # that are trained on between two scores, for each held-out photo
_CLEARLY_BETTER = 1.05  # times the score of the averaged weights
_UNDONE = "; worse than before it, so it is undone"
_JUDGING_BATCHES, _JUDGING_FRAMES = 8, 8  # on which a stage without labels is kept or undone

log = logging.getLogger(__name__)


class Judge:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._scores: Scores | None = None  # the last, unless other weights have been loaded since

    def _score(self, phase: Phase) -> float:
        """AP plus AP50 on the held-out photos, or 0 if there are none. AP50 alone misses boxes that get worse."""
        quality = 0.0
        if self._run.job.held_out and self._run.processes.is_main:
            self._scores = score_net(self._run.student, self._run.job.held_out)
            ap, ap50 = self._scores.figures["AP"], self._scores.figures["AP50"]
            self._run.state.scores.append((self._run.state.total_steps, phase.stage.name, ap, ap50))
            quality = ap + ap50
        return self._run.processes.broadcast(quality)

    def _score_text(self) -> str:
        scores = self._run.state.scores
        return f", held-out AP {scores[-1][2]:.3f}, AP50 {scores[-1][3]:.3f}" if scores else ""

    @torch.no_grad()
    def _quality(self, phase: Phase) -> float:
        """The held-out score; or, for a stage that uses no labels, minus its loss on some fixed frames."""
        if phase.stage.labels:
            return self._score(phase)
        self._run.student.eval()
        batches = (self._run.batches.draw(step, _JUDGING_FRAMES) for step in range(_JUDGING_BATCHES))
        return self._run.processes.broadcast(-sum(self._run.loss(phase, batch).item() for batch in batches))

    def _load(self, weights: StateDict) -> None:
        self._run.student.load_state_dict(weights)
        self._scores = None

    def record_start(self, phase: Phase) -> None:
        """So that the stage can be undone if it does harm."""
        self._run.state.start_quality, self._run.saved["before"] = self._quality(phase), self._run.snapshot()
        if phase.stage.name == "adapt" and self._run.job.known_classes and self._run.state.scores:
            log.info("adapt: at the start%s", self._score_text())

    def score_along_the_way(self, phase: Phase, spent: float) -> None:
        """Only as often as is cheap beside the steps. A stage whose length the user did not fix may stop early."""
        state, job = self._run.state, self._run.job
        stops_early = phase.stage.labels and not (phase.fixed or phase.round or state.annealing)
        scores, fewest_steps = _SCORING_TO_STOP if stops_early else _SCORING_TO_PLOT
        fewest_steps = max(fewest_steps, _FRAMES_A_PHOTO * len(job.held_out) // job.recipe.batch)
        interval = max(state.step / spent / scores, fewest_steps)
        if not job.held_out or phase.layer is not None or state.step - state.scored_step < interval:
            return
        state.scored_step, quality = state.step, self._score(phase)
        if stops_early and state.patience.record(quality, state.step, spent):
            self._run.saved["best"] = self._run.snapshot()

    def _average(self, phase: Phase, before: StateDict, quality: float) -> str:
        """Halfway back to a good start usually beats both ends, by less than a few held-out photos can show."""
        adapted, start_quality = self._run.snapshot(), self._run.state.start_quality
        self._load(
            {name: x.lerp(before[name].to(x), 0.5) if x.is_floating_point() else x for name, x in adapted.items()}
        )
        if max(quality, start_quality) <= self._score(phase) * _CLEARLY_BETTER:
            return f"; its weights are averaged with the starting ones{self._score_text()}"
        self._load(adapted if quality >= start_quality else before)
        return "" if quality >= start_quality else _UNDONE

    def end_stage(self, phase: Phase) -> None:
        state, phases, patience = self._run.state, self._run.phases, self._run.state.patience
        stalled = patience.stalled_share is not None
        ending = "stopped early, as the held-out score had stalled," if stalled else "done"
        score, best = self._score(phase), self._run.saved.pop("best", None)
        if stalled and best and patience.best_quality > score:
            self._load(best)
            score = self._score(phase)
        report = f"{phase.title}: {ending} at step {state.total_steps:,}{self._score_text()}"
        before = self._run.saved.pop("before", None)
        if before and phase.stage.averages:
            report += self._average(phase, before, score)
        elif before:
            gain = (score if phase.stage.labels else self._quality(phase)) - state.start_quality
            if gain < 0:
                report += _UNDONE
                self._load(before)
            while gain <= 0 and state.phase < len(phases) and phases[state.phase].round > phase.round > 0:
                state.phase += 1
        state.patience = Patience()
        log.info("%s", report)

    def log_classes(self) -> None:
        if self._run.job.held_out and self._run.processes.is_main:
            scores = self._scores or score_net(self._run.student, self._run.job.held_out)
            log.info("on the held-out photos:\n%s", "\n".join(scores.class_table()))
