"""Checkpoints of earlier formats.

Format 1 normalised each map before its pool, and scored a stage by AP50 alone; ``Trainer`` mends both as it resumes.
Formats 1 and 2 have less of the run's identity, other names for three fields, and another reading of ``--stages``.
Formats 1 to 3 were written when the engine ran only a chain, so their runs may have a shorter cut than today's.
They had no stage adapt either, and fine-tuned with stage classical.
"""

import re
from typing import Any

import torch
from torch import Tensor

from ..identity import Identity
from ..net import Net
from ..stages import PUBLISHED

OLDEST_FORMATS = (1, 2)
_RENAMED_FIELDS = {"easing": "annealing", "settled": "rounded", "before": "start_quality"}
_NEW_IN_IDENTITY = ("held-out photos", "photo files", "starting weights", "teacher", "starting backbone")


def _stages_as_then_read(text: str) -> str:
    """A length or rate on ``published`` was for its last stage alone, and a rate of 0 meant the default."""
    spelt_out = re.sub(r"\s", "", text.lower()).replace("published", PUBLISHED)
    return re.sub(r"@[0.]+(e-\d)?(?=,|$)", "", spelt_out)


def default_stages_then(stages: str) -> str:
    return stages.replace("adapt", "classical")


def upgraded_record(record: dict[str, Any], identity: Identity) -> dict[str, Any]:
    """The JSON of an earlier format in today's fields. What it did not record of its run is taken from ``identity``."""
    record = {_RENAMED_FIELDS.get(name, name): value for name, value in record.items()}
    if record["version"] in OLDEST_FORMATS:
        stages = record["recipe"]["stages"]
        record["stages"] = stages and _stages_as_then_read(stages)
    unrecorded = {name: value for name, value in identity.items() if name in _NEW_IN_IDENTITY}
    return record | {"recipe": unrecorded | record["recipe"]}


def stored_outputs(student: dict[str, Tensor]) -> list[int]:
    """The backbone's maps that a stored network's head reads, which tell its cut."""
    return sorted({int(name.split(".")[1]) for name in student if name.startswith("readers.")})


def has_weights_of(stored: dict[str, Tensor], net: Net) -> bool:
    """Whether a stored state is of ``net`` before any training, allowing for another processor's rounding."""
    weights = {name: tensor.cpu() for name, tensor in net.state_dict().items() if name.endswith(".weight")}
    return all(
        name in stored and stored[name].shape == tensor.shape and torch.allclose(stored[name], tensor, rtol=1e-4)
        for name, tensor in weights.items()
    )
