"""A recipe checked against its files and turned into a job, before any time is spent on training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from hw.config import engine_for
from ref_model.darknet import read_graph
from ref_model.fast.threads import in_threads_with_progress
from ref_model.formats.names import name_key, read_names
from ref_model.frame_coding import FINE
from ref_model.graph import HostNode, Network, SigmoidYolo, Yolo
from ref_model.layers import CLASSIC
from ref_model.model import Model
from ref_model.shapes import weight_shapes, yolo_nodes
from ref_model.support.errors import UserError

from ..convert import check_engine, find_cut
from ..convert.cut import CUTS
from ..convert.plan import DEFAULT_GROUP
from ..datasets.labels import Dataset, Photo, read_dataset
from ..images import open_image
from ..models import open_model, with_input_size
from .batches import fit_photo
from .identity import Identity, run_identity
from .net import Net
from .recipe import Recipe
from .stages import FEWEST_PHOTOS, Phase, StageRequest, parse_stages, plan_phases, with_steps
from .surgery.initialisation import reshape_model, with_fitted_anchors
from .wiring import cut_at, cut_of

MAX_HELD_OUT = 200  # by default, and at most a tenth of the photos
_FINE_TUNING = {"epochs": 50, "rate": 5e-4}  # stage classical, when it starts from weights
_NEW_CLASSES = {"epochs": 5, "rate": 3e-4, "light_augmentation": False, "averages": False}  # stage adapt
_FLOAT_STAGES = ("classical", "adapt")  # either can start a run with new classes
# Stages joint and distil, when they make classic neurons.
_ANNEALING = {"epochs": 300, "rate": 8e-3, "rate_by_window": False, "teacher_weight": 1.0}


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    photos: list[Photo]
    held_out: list[Photo]
    held_out_name: str  # where those come from
    class_names: Sequence[str]  # none without labels
    known_classes: list[int]  # those that the starting network can already find
    stages: str
    start: Model
    student: Net
    teacher: Net | None
    groups: dict[int, int]  # the G to reach, by backbone convolution
    phases: list[Phase]
    identity: Identity

    def as_begun(self, stages: str | None, outputs: Sequence[int]) -> Self:
        """With the stages and the cut that a checkpoint has, which an earlier release may have chosen otherwise."""
        student = self.student
        if tuple(outputs) != student.outputs:
            torch.manual_seed(self.recipe.seed)
            student = Net(self.start, cut_at(student.graph, outputs))
        stages, groups = stages or self.stages, _groups(self.recipe, student)
        phases = _plan(parse_stages(stages), self.recipe, student, groups, len(self.photos), self.known_classes)
        return replace(self, stages=stages, student=student, groups=groups, phases=phases)


def _open_start(recipe: Recipe) -> Model:
    if recipe.from_scratch:
        model = Model(Network(read_graph(recipe.model), {}), ())
    else:  # with labels, --names is theirs
        model = open_model(recipe.model, recipe.weights, None if recipe.labels else recipe.names)
    return replace(with_input_size(model, recipe.size), resize=recipe.resize or model.resize)


def _default_stages(recipe: Recipe, model: Model, dataset: Dataset) -> str:
    if model.backbone:
        return "joint" if dataset.names else "distil"
    if recipe.group == CLASSIC:
        return "classical,joint" if dataset.names else "distil"
    if not dataset.names:
        return "fit,distil"
    few_photos = not recipe.from_scratch and recipe.width == 1 and len(dataset.photos) <= FEWEST_PHOTOS
    first = "adapt" if few_photos else "classical"
    return f"{first},fit" if (recipe.group or DEFAULT_GROUP) <= DEFAULT_GROUP else f"{first},fit,joint"


def _plan(
    requests: Sequence[StageRequest],
    recipe: Recipe,
    student: Net,
    groups: dict[int, int],
    photos: int,
    known_classes: Sequence[int],
) -> list[Phase]:
    """A stage's default length and rate depend on what it starts from."""
    made = {index: conv.group for index, conv in student.bm_convs.items()}
    annealing = any(group == CLASSIC != made.get(index) for index, group in groups.items())
    suited: list[StageRequest] = []
    for request in requests:
        changes: dict[str, Any] = {}
        if request.stage.name == "classical" and (suited or not recipe.from_scratch):
            changes = _FINE_TUNING
        elif request.stage.name == "adapt" and len(known_classes) < len(student.names):
            changes = _NEW_CLASSES | {"teacher": bool(known_classes)}
        elif request.stage.name in ("joint", "distil") and annealing:
            changes = _ANNEALING
        annealing = annealing and not request.stage.converts
        suited.append(replace(request, stage=replace(request.stage, **changes)))
    phases = plan_phases(suited, student.layers, photos, recipe.batch)
    if (recipe.epochs or recipe.time) and all(phase.fixed or not phase.length.amount for phase in phases):
        option = "--epochs" if recipe.epochs else "--time"
        raise UserError(f"{option} is for the stages that train and have no length, and there is none; leave it out")
    return with_steps(phases, recipe.epochs * photos / recipe.batch) if recipe.epochs else phases


def _check_stages(requests: Sequence[StageRequest], recipe: Recipe, model: Model, dataset: Dataset) -> None:
    is_bm, has_teacher = model.backbone is not None, model.backbone is None or recipe.teacher is not None
    if recipe.from_scratch and requests[0].stage.name != "classical":
        raise UserError(
            f"{recipe.model} has no weights; add --weights FILE, or give labels and start with stage classical"
        )
    if recipe.teacher and not is_bm:
        raise UserError("--teacher is for a BM --model; a float one teaches its own BM copy")
    for stage in (request.stage for request in requests):
        if stage.labels and not dataset.names:
            raise UserError(f"stage {stage.name} needs labels; give them, or use the stages fit, layers and distil")
        if is_bm and stage.name in (*_FLOAT_STAGES, "layers", "fit"):
            raise UserError(f"stage {stage.name} needs a float network, but by then it is BM; start from its teacher")
        if stage.teacher and not stage.labels and not has_teacher:
            raise UserError(f"stage {stage.name} needs the float network; give its model file as --teacher")
        is_bm = is_bm or stage.converts


def _check_network(recipe: Recipe, model: Model, dataset: Dataset) -> None:
    graph = model.network.graph
    for index, node in enumerate(graph.nodes):
        if isinstance(node, HostNode):
            raise UserError(
                f"{recipe.model}: layer {index} is {node.description}, which cannot be trained here; "
                "train it where it came from, and then use bmyolo convert"
            )
    scale = next(iter(yolo_nodes(graph).values()))
    if dataset.names and (isinstance(scale, SigmoidYolo) or not isinstance(scale, Yolo)):
        kind = "YOLOv5's head" if isinstance(scale, SigmoidYolo) else "an anchor-free head, as YOLOv8 has"
        raise UserError(
            f"{recipe.model}: labels cannot train {kind}; train it where it came from, "
            "or give only --images DIR to distil it"
        )
    if model.backbone and recipe.cut and find_cut(graph, recipe.cut).outputs != cut_of(model).outputs:
        raise UserError(
            f"{recipe.model}: a BM model keeps its own cut, which is not --cut {recipe.cut}; "
            "leave that option out, or start from its teacher"
        )


def _chosen_classes(recipe: Recipe, dataset: Dataset) -> Dataset:
    if not recipe.classes:
        return dataset
    known = {name_key(name): name for name in dataset.names}
    if unknown := [name for name in recipe.classes if name_key(name) not in known]:
        raise UserError(
            f"the labels have no class {unknown[0]!r}; choose from {', '.join(dataset.names)[:200] or 'none'}"
        )
    return dataset.with_classes([*dict.fromkeys(known[name_key(name)] for name in recipe.classes)])


def _split(recipe: Recipe, dataset: Dataset) -> tuple[list[Photo], list[Photo]]:
    """The photos to train on, and those to score on. The split is the same for every seed."""
    photos = dataset.photos
    if dataset.held_out or not dataset.names:
        return photos, dataset.held_out[: recipe.hold_out]
    count = min(len(photos) // 10, MAX_HELD_OUT) if recipe.hold_out is None else recipe.hold_out
    if count >= len(photos):
        raise UserError(f"--hold-out {count} must be in 0..{len(photos) - 1}, as there are {len(photos)} photos")
    shuffled = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
    return shuffled[count:], shuffled[:count]


def _classical_start(recipe: Recipe, model: Model, photos: Sequence[Photo], names: Sequence[str]) -> Model:
    model = reshape_model(model, names, recipe.width)
    if recipe.keep_anchors or not recipe.from_scratch:
        return model
    sizes = None
    if model.resize == "letterbox":
        sizes = in_threads_with_progress(
            "measuring photos for the anchors", lambda photo: photo.size or open_image(photo.path).size, photos
        )
    return with_fitted_anchors(model, photos, sizes)


def _groups(recipe: Recipe, student: Net) -> dict[int, int]:
    groups = {}
    for index in student.layers:
        asked, default = (recipe.group, DEFAULT_GROUP) if index else (recipe.first_group, 1)
        conv = student.bm_convs.get(index)
        groups[index] = asked if asked is not None else conv.group if conv else default
        if conv and conv.group == CLASSIC != groups[index]:
            raise UserError(f"{recipe.model}: a classic neuron cannot go back to groups; start from its teacher")
    return groups


def _open_teacher(recipe: Recipe, student: Net) -> Model | None:
    if recipe.teacher is None:
        return None
    model = open_model(recipe.teacher)
    if model.backbone or weight_shapes(model.network.graph) != weight_shapes(student.graph):
        raise UserError(f"{recipe.teacher}: a teacher must be the float network that {recipe.model} was made from")
    return model


def prepare(recipe: Recipe) -> Job:
    model = _open_start(recipe)
    names = read_names(recipe.names) if recipe.names else ()
    dataset = _chosen_classes(recipe, read_dataset(recipe.labels, recipe.images, names))
    _check_network(recipe, model, dataset)
    requests = parse_stages(stages := recipe.stages or _default_stages(recipe, model, dataset))
    _check_stages(requests, recipe, model, dataset)
    first = requests[0].stage.name
    if first != "classical" and recipe.width != 1:
        raise UserError("--width changes the network, so the stages must start with classical")
    if dataset.names and first not in _FLOAT_STAGES:
        dataset = dataset.with_classes(model.names)
    photos, held_out = _split(recipe, dataset)
    if dataset.names and not any(len(photo.boxes) for photo in photos):
        raise UserError(
            f"{recipe.labels}: no boxes of {', '.join(dataset.names)[:100]} to train on; "
            "for other classes, start from a float network with stage adapt or classical"
        )
    if not held_out and any(request.stage.name == "repeat" for request in requests):
        raise UserError("stage repeat needs held-out photos to tell when to stop; give --hold-out N")
    known = {name_key(name) for name in (model.names if first == "adapt" else dataset.names)}
    known_classes = [index for index, name in enumerate(dataset.names) if name_key(name) in known]
    if first in _FLOAT_STAGES:
        model = _classical_start(recipe, model, photos, dataset.names)
    torch.manual_seed(recipe.seed)
    student = Net(model, None if model.backbone else find_cut(model.network.graph, recipe.cut or CUTS[0]), FINE)
    teacher, groups, graph = _open_teacher(recipe, student), _groups(recipe, student), student.graph
    if any(request.stage.converts for request in requests):
        check_engine(graph, [*groups.values()], engine_for(recipe.board), student.cut)
    # A bad photo must not wait for the first stage's end to be found.
    in_threads_with_progress(
        "checking held-out photos", lambda photo: fit_photo(photo, graph.height, graph.width, model.resize)[1], held_out
    )
    return Job(
        recipe=recipe,
        photos=photos,
        held_out=held_out,
        held_out_name="held out, from its validation split" if dataset.held_out else "held out, at random",
        class_names=dataset.names,
        known_classes=known_classes,
        stages=stages,
        start=model,
        student=student,
        teacher=Net(teacher, cut_at(graph, student.outputs)) if teacher else None,
        groups=groups,
        phases=_plan(requests, recipe, student, groups, len(photos), known_classes),
        identity=run_identity(recipe, photos, held_out, model, teacher),
    )
