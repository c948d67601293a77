"""The frames that a conversion is fitted on."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ref_model.backbone import COLOURS
from ref_model.fast.threads import in_threads_with_progress
from ref_model.model import Model
from ref_model.support.errors import UserError
from ref_model.support.integers import ceil_div

from ..images import fit_image, letterbox_grey, open_image

VIEWS = 8  # with too few photos, each gives up to this many frames
FEW_PHOTOS = 50
HELD_OUT = 10  # one photo in this many is kept out of the fit, to measure it
_CROP_SHARES = 0.55, 0.95  # of a photo's sides

log = logging.getLogger(__name__)


def _view(photo: Image.Image, number: int, mirror: bool, rng: np.random.Generator) -> Image.Image:
    """The photo, its mirror image, and then crops of both; or without ``mirror``, the photo and its crops."""
    if number >= (2 if mirror else 1):
        extent = np.ceil(np.multiply(photo.size, rng.uniform(*_CROP_SHARES, 2)))
        corner = np.floor((photo.size - extent) * rng.random(2))
        photo = photo.crop((*corner, *corner + extent))
    return photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror and number % 2 else photo


def read_frames(
    paths: Sequence[Path], model: Model, count: int, mirror: bool, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """At most ``count`` frames, as (photos, views, height, width, 3)."""
    if not paths:
        raise UserError("a conversion needs photos to fit on; give a few hundred")
    graph = model.network.graph
    chosen = [paths[index] for index in rng.permutation(len(paths))[:count]]
    views = min(count // len(chosen), VIEWS)
    frames = np.empty((len(chosen), views, graph.height, graph.width, COLOURS), np.uint8)
    generators = rng.spawn(len(chosen))

    def read(index: int) -> UserError | None:
        try:
            photo = open_image(chosen[index])
        except UserError as error:
            return error
        for number in range(views):
            view = _view(photo, number, mirror, generators[index])
            frames[index, number] = fit_image(view, graph.height, graph.width, model.resize, letterbox_grey(graph))[0]
        return None

    outcomes = in_threads_with_progress("reading photos", read, range(len(chosen)))
    errors = [error for error in outcomes if error]
    if len(errors) == len(chosen):
        raise errors[0]
    if errors:
        log.warning(
            "%d of %d photos cannot be read and are left out; the first is %s", len(errors), len(chosen), errors[0]
        )
        frames = frames[[error is None for error in outcomes]]
    if len(frames) < min(FEW_PHOTOS, count):
        log.warning("only %d photo%s: a few hundred give a more accurate model", len(frames), "s" * (len(frames) > 1))
    return frames


def with_held_out(count: int) -> int:
    """How many frames to read, so that ``count`` are left to fit on."""
    return count + ceil_div(count, HELD_OUT - 1)


def split_frames(frames: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The frames to fit on, and those held out. All of a photo's views go one way, and a lone photo is fitted on."""
    fitted = max(len(frames) - ceil_div(len(frames), HELD_OUT), 1)
    return frames[:fitted].reshape(-1, *frames.shape[2:]), frames[fitted:].reshape(-1, *frames.shape[2:])
