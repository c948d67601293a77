"""What the user asks of ``bmyolo train``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ref_model.architectures import BUILT_IN
from ref_model.support.errors import UserError

from ..defaults import BOARD
from .stages import parse_time

MAX_BATCH = 1024
MAX_EPOCHS = 1_000_000
MAX_WIDTH = 8
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Recipe:
    """``bmyolo train``'s options; see its help. Their names are stored in checkpoints."""

    labels: Path | None = None
    images: Path | None = None
    names: Path | None = None
    classes: Sequence[str] | None = None
    hold_out: int | None = None
    model: str = "yolov3-tiny"
    weights: Path | None = None
    teacher: Path | None = None
    width: float = 1.0
    size: tuple[int, int] | None = None
    resize: str | None = None
    keep_anchors: bool = False
    cut: str | None = None
    group: int | None = None
    first_group: int | None = None
    board: str = BOARD
    stages: str | None = None
    epochs: int | None = None
    time: str | None = None
    batch: int = 16
    mirror: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if not 2 <= self.batch <= MAX_BATCH:
            raise UserError(f"--batch {self.batch} must be in 2..{MAX_BATCH}")
        if self.epochs is not None and not 1 <= self.epochs <= MAX_EPOCHS:
            raise UserError(f"--epochs {self.epochs} must be in 1..{MAX_EPOCHS:,}")
        if self.time is not None:
            parse_time(self.time)
        if self.epochs and self.time:
            raise UserError("--epochs and --time each set the run's length; give one of them")
        if not 0 <= self.seed <= MAX_SEED:
            raise UserError(f"--seed {self.seed} must be in 0..{MAX_SEED}")
        if self.hold_out is not None and self.hold_out < 0:
            raise UserError(f"--hold-out {self.hold_out} must be a number of photos, 0 or more")
        if not 0 < self.width <= MAX_WIDTH:
            raise UserError(f"--width {self.width:g} must be above 0 and at most {MAX_WIDTH}")
        if self.width > 1 and not self.from_scratch:
            raise UserError(f"--width {self.width:g} must be at most 1, as weights cannot be widened")

    @property
    def from_scratch(self) -> bool:
        return self.weights is None and (self.model in BUILT_IN or Path(self.model).suffix.lower() == ".cfg")

    @property
    def files(self) -> list[Path]:
        """Those that the options name, which no output may replace."""
        return [*filter(None, [self.labels, self.names, self.weights, self.teacher]), Path(self.model)]
