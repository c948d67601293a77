"""The stages of training, and a list of them as the phases that the trainer runs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from bmyolo.convert.plan import check_effort
from ref_model.support.errors import UserError

MAX_ROUNDS = 5
FEWEST_PHOTOS = 1000  # by default, a smaller data set gets as many steps as this one


@dataclass(frozen=True)
class Stage:
    name: str
    trains: str  # all, neck (all after the feature extractor), head, layer (each backbone layer in turn) or nothing
    epochs: float  # its length unless the user gives one
    rate: float
    weight_decay: float = 0.0
    labels: bool = False
    teacher: bool = False
    teacher_weight: float = 1.0  # of its loss, beside that of any labels
    converts: bool = False  # whether it turns float layers into BM ones
    batch_statistics: bool = False  # whether batch norm uses each batch's own, even if no layer is annealed
    rate_by_window: bool = False  # whether a layer's rate falls with its window's root, as its weights' size does
    output_rate: float = 1.0  # the factor on the rate of each scale's last convolution
    light_augmentation: bool = False  # as every stage without labels has
    averages: bool = False  # whether its last weights are averaged with its first


STAGES = {
    stage.name: stage
    for stage in (
        Stage("classical", "all", epochs=300, rate=3e-3, weight_decay=0.05, labels=True, batch_statistics=True),
        Stage("adapt", "neck", epochs=2, rate=1e-4, labels=True, light_augmentation=True, output_rate=4, averages=True),
        Stage("layers", "layer", epochs=30, rate=5e-3, teacher=True, converts=True),
        Stage("head", "head", epochs=10, rate=3e-4, weight_decay=0.05, labels=True),
        Stage("tune", "layer", epochs=20, rate=3e-4, labels=True),
        Stage("repeat", "nothing", epochs=10, rate=0, labels=True),
        Stage("fit", "nothing", epochs=0, rate=1, converts=True),  # its rate is convert's effort
        Stage("distil", "all", epochs=10, rate=1e-4, teacher=True, converts=True, rate_by_window=True),
        Stage(
            "joint",
            "all",
            epochs=20,
            rate=5e-4,
            weight_decay=0.05,
            labels=True,
            teacher=True,
            teacher_weight=0.3,
            converts=True,
        ),
    )
}
PUBLISHED = "classical,layers,head,tune,head,repeat"

_NUMBER = r"\d{1,9}(?:\.\d+)?"
_TIME = rf"(?P<time>{_NUMBER})(?P<unit>[smh])"
_STAGE = re.compile(rf"(?P<name>[a-z]+)(?::(?:(?P<steps>\d{{1,9}})|{_TIME}))?(?:@(?P<rate>{_NUMBER}(?:e-\d\d?)?))?")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Length:
    amount: float
    timed: bool = False  # seconds, not steps

    def share(self, parts: int) -> "Length":
        return Length(self.amount / parts if self.timed else math.ceil(self.amount / parts), self.timed)


@dataclass(frozen=True)
class StageRequest:
    stage: Stage
    length: Length | None = None
    rate: float | None = None


@dataclass(frozen=True)
class Phase:
    """One run of the optimiser."""

    stage: Stage
    length: Length
    rate: float
    layer: int | None = None  # the convolution's node, in a stage that goes layer by layer
    starts_stage: bool = True  # a round of ``repeat`` counts as one stage
    ends_stage: bool = True
    round: int = 0  # of ``repeat``, from 1
    fixed: bool = False  # whether the user gave its length, or for ``fit`` its effort

    @property
    def title(self) -> str:
        return f"round {self.round} of repeat" if self.round else self.stage.name


def parse_time(text: str) -> float:
    """``90s``, ``30m`` or ``1.5h``, in seconds."""
    found = re.fullmatch(_TIME, text.strip().lower())
    if not found or not float(found["time"]):
        raise UserError(f"{text[:40]!r} is no time; write a number above 0 and its unit, such as 90s, 30m or 1.5h")
    return float(found["time"]) * _SECONDS[found["unit"]]


def _parse_item(item: str) -> list[StageRequest]:
    found = _STAGE.fullmatch(item)
    if not found or found["name"] not in (*STAGES, "published"):
        raise UserError(
            f"{item!r} is no stage; write NAME, NAME:STEPS or NAME:30m, then @RATE if you wish, with a name from "
            f"{', '.join(STAGES)}, or published"
        )
    length, rate = None, float(found["rate"]) if found["rate"] else None
    if found["steps"]:
        length = Length(int(found["steps"]))
    elif found["time"]:
        length = Length(float(found["time"]) * _SECONDS[found["unit"]], timed=True)
    if length and not length.amount:
        raise UserError(f"{item!r} has no length; leave the stage out, or give it a step or more")
    if found["name"] == "fit" and length:
        raise UserError(f"{item!r}: fit takes no length; scale its time by its effort, as in fit@0.5")
    if found["name"] == "fit" and rate is not None:
        check_effort(rate)
    names = PUBLISHED if found["name"] == "published" else found["name"]
    return [StageRequest(STAGES[name], length, rate) for name in names.split(",")]


def parse_stages(text: str) -> list[StageRequest]:
    """``NAME[:LENGTH][@RATE],...``. A length is steps, or a time such as ``90s``, ``30m`` or ``4h``.

    A length or rate on ``published`` is for each of its six stages.
    """
    return [request for item in re.sub(r"\s", "", text.lower()).split(",") for request in _parse_item(item)]


def _phases(request: StageRequest, length: Length, layers: Sequence[int], round_: int = 0) -> list[Phase]:
    stage, rate = request.stage, request.stage.rate if request.rate is None else request.rate
    fixed = (request.rate if stage.name == "fit" else request.length) is not None
    if stage.trains != "layer":
        return [Phase(stage, length, rate, starts_stage=not round_, round=round_, fixed=fixed)]
    share = length.share(len(layers))
    return [
        Phase(stage, share, rate, layer, layer == layers[0], not round_ and layer == layers[-1], round_, fixed)
        for layer in layers
    ]


def plan_phases(requests: Sequence[StageRequest], layers: Sequence[int], photos: int, batch: int) -> list[Phase]:
    """``repeat`` becomes rounds of ``tune`` and ``head``. Its length is that of one round."""
    phases = []
    for request in requests:
        length = request.length or Length(math.ceil(request.stage.epochs * max(photos, FEWEST_PHOTOS) / batch))
        if request.stage.name != "repeat":
            phases += _phases(request, length, layers)
            continue
        for round_ in range(1, MAX_ROUNDS + 1):
            for stage in (STAGES["tune"], STAGES["head"]):
                phases += _phases(replace(request, stage=stage), length.share(2), layers, round_)
    return phases


def with_steps(phases: Sequence[Phase], steps: float) -> list[Phase]:
    """The phases that the user gave no length share ``steps``, as their default lengths do."""
    total = sum(phase.length.amount for phase in phases if not phase.fixed)
    return [
        phase if phase.fixed else replace(phase, length=Length(math.ceil(phase.length.amount * steps / total)))
        for phase in phases
    ]


def stage_ranges(phases: Sequence[Phase], whole_repeats: bool = False) -> list[range]:
    """The indices of each stage's phases. A round of ``repeat`` is a stage, unless ``whole_repeats``."""
    last_rounds = (0, MAX_ROUNDS) if whole_repeats else range(MAX_ROUNDS + 1)
    stops = [index + 1 for index, phase in enumerate(phases) if phase.ends_stage and phase.round in last_rounds]
    return [range(start, stop) for start, stop in pairwise([0, *stops])]
