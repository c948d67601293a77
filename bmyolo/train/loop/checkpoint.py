"""A run's saved state: one safetensors file, with a ``TrainingState`` as JSON inside."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ref_model.frame_coding import PLAIN
from ref_model.support.errors import UserError
from ref_model.support.files import atomic_path

from ..identity import Identity
from .migration import upgraded_record
from .patience import Patience

FORMAT_VERSION = 4
_KEY = "bmyolo.checkpoint"

StateDict = dict[str, Tensor]


@dataclass
class TrainingState:
    recipe: Identity
    version: int = FORMAT_VERSION
    stages: str | None = None  # followed in place of the command's, which a later release may read otherwise
    plan: list[tuple[float, bool, float]] = field(default_factory=list)  # each phase's length, if timed, and rate
    frame_coding: str = PLAIN  # the student's
    phase: int = 0
    step: int = 0  # of this phase
    seconds: float = 0.0  # of this phase
    total_steps: int = 0
    groups: list[tuple[int, int]] = field(default_factory=list)  # (node, G) of the student's BM layers
    annealing: list[tuple[int, int]] = field(default_factory=list)  # (node, G at the start) of those this phase changes
    rounded: list[int] = field(default_factory=list)  # the nodes whose weights this phase has rounded
    start_quality: float = 0.0  # of the student when this stage began
    scored_step: int = 0  # of this phase, when it was last scored along the way
    patience: Patience = field(default_factory=Patience)  # of this stage
    losses: list[tuple[int, str, float]] = field(default_factory=list)  # (total steps, stage, loss)
    scores: list[tuple[int, str, float, float]] = field(default_factory=list)  # (total steps, stage, AP, AP50)

    def next_phase(self) -> None:
        self.phase, self.step, self.seconds, self.annealing, self.rounded = self.phase + 1, 0, 0.0, [], []
        self.scored_step = 0


def save_checkpoint(path: Path, state: TrainingState, parts: dict[str, StateDict]) -> None:
    tensors = {f"{part}/{name}": t.contiguous() for part, named in parts.items() for name, t in named.items()}
    with atomic_path(path) as partial:
        save_file(tensors, partial, {_KEY: json.dumps(asdict(state))})


def other_run_error(path: Path, differences: Sequence[str]) -> UserError:
    return UserError(
        f"{path}: an unfinished run with other settings ({', '.join(differences)}); repeat its command to finish it, "
        "delete this file to start again, or choose another output"
    )


def load_checkpoint(path: Path, identity: Identity) -> tuple[TrainingState, dict[str, StateDict]]:
    """It must be of a run with this ``identity``. Its parts are student, teacher, before, best and moments."""
    parts: dict[str, StateDict] = {}
    identity = json.loads(json.dumps(identity))  # as it would be stored
    try:
        with safe_open(path, "pt") as file:
            record = json.loads(file.metadata()[_KEY])
            if (version := record["version"]) > FORMAT_VERSION:
                raise UserError(f"{path}: format version {version}, but this release reads {FORMAT_VERSION}; upgrade")
            record = record if version == FORMAT_VERSION else upgraded_record(record, identity)
            state = TrainingState(**record | {"patience": Patience(**record.get("patience", {}))})
            for key in file.keys():
                part, name = key.split("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key)
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}: not a whole checkpoint ({error}); delete it to start again") from None
    if differences := [name for name, setting in identity.items() if state.recipe.get(name) != setting]:
        raise other_run_error(path, differences)
    return state, parts
