"""All that decides a run's result. A checkpoint is resumed only by a job with the same identity.

Files count by what they hold and not by their paths, so that a run can move to another folder or computer.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bmyolo.datasets.dataset import Photo
from ref_model.backbone import Backbone
from ref_model.layers import AddLayer, BMLayer
from ref_model.model import Model

from .recipe import Recipe

Identity = dict[str, Any]  # by the name under which a difference is reported

_FILE_OPTIONS = ("labels", "images", "names", "model", "weights", "teacher")


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _names_and_labels(photos: Sequence[Photo]) -> Iterator[bytes]:
    for photo in photos:
        yield photo.path.name.encode(errors="replace") + photo.boxes.tobytes() + photo.classes.tobytes()


def _graph_and_biases(model: Model) -> Iterator[bytes]:
    yield repr(model.network.graph).encode()
    yield from (parameters.bias.tobytes() for parameters in model.network.parameters.values())


def _whole_model(model: Model) -> Iterator[bytes]:
    yield from _graph_and_biases(model)
    yield model.resize.encode()
    yield from (parameters.weights.tobytes() for parameters in model.network.parameters.values())
    for layer in model.backbone.layers if model.backbone else ():
        yield b"%d" % layer.group + layer.weights.tobytes() + layer.bias.tobytes() + layer.shift.tobytes()
    yield from (scale.order.tobytes() + scale.scale.tobytes() for scale in model.scales.values())


def _wiring(backbone: Backbone) -> Iterator[bytes]:
    """What a backbone holds besides its convolutions' weights, biases and shifts."""
    yield backbone.frame_coding.encode()
    for node, wired in backbone.nodes.items():
        yield repr((node, [[*map(int, source)] for source in wired.sources])).encode()
        if isinstance(layer := wired.layer, BMLayer):
            yield layer.knees.tobytes()
        elif isinstance(layer, AddLayer):
            yield layer.weights.tobytes() + layer.shift.tobytes()


def run_identity(
    recipe: Recipe, photos: Sequence[Photo], held_out: Sequence[Photo], start: Model, teacher: Model | None
) -> Identity:
    """Stored checkpoints hold these digests, so what goes into one must never change; add an entry instead."""
    return {
        **{name: value for name, value in asdict(recipe).items() if name not in _FILE_OPTIONS},
        "photos or labels": _digest(_names_and_labels(photos)),
        "network": _digest(_graph_and_biases(start)),
        "held-out photos": _digest(_names_and_labels(held_out)),
        # Their lengths stand for their pixels, which would take minutes to hash.
        "photo files": _digest(b"%d," % photo.path.stat().st_size for photo in (*photos, *held_out)),
        "starting weights": _digest(_whole_model(start)),
        "teacher": teacher and _digest(_whole_model(teacher)),
        "starting backbone": start.backbone and _digest(_wiring(start.backbone)),
    }
