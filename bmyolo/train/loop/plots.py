"""A run's loss and AP as one picture."""

from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from ref_model.support.files import atomic_path

from ..stages import STAGES
from .checkpoint import TrainingState


def plot_progress(state: TrainingState, path: Path) -> None:
    figure = Figure(figsize=(8, 6 if state.scores else 3.5))
    axes = figure.subplots(2 if state.scores else 1, sharex=True, squeeze=False)[:, 0]
    lines = {}
    for stage, rows in groupby(state.losses, lambda row: row[1]):
        steps, _, losses = zip(*rows, strict=True)
        [lines[stage]] = axes[0].plot(steps, losses, ".-", markersize=2, color=f"C{list(STAGES).index(stage)}")
    axes[0].set(ylabel="loss", yscale="log")
    axes[0].legend(lines.values(), lines.keys())
    if state.scores:
        steps, _, ap, ap50 = zip(*state.scores, strict=True)
        axes[1].plot(steps, ap50, "o-", label="AP50")
        axes[1].plot(steps, ap, "s-", label="AP")
        axes[1].set(ylabel="on the held-out photos", ylim=(0, None))
        axes[1].legend()
    axes[-1].set_xlabel("step")
    with atomic_path(path) as partial:
        figure.savefig(partial)
