"""From a recipe to a model file."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from ref_model.model import Model
from ref_model.model_file import save_model
from ref_model.support.errors import UserError, one_line
from ref_model.support.integers import ceil_div
from ref_model.support.outputs import check_outputs

from ..convert.gates import with_gates
from ..datasets.labels import Photo, dataset_files
from ..datasets.summary import log_split
from .batches import fit_photo
from .job import Job, prepare
from .loop.checkpoint import load_checkpoint
from .loop.distributed import ProcessGroup, process_group
from .loop.run import RunFolder
from .recipe import Recipe
from .trainer import Trainer

_GATE_PHOTOS = 24

log = logging.getLogger(__name__)


def _check_run_outputs(job: Job, output: Path, folder: RunFolder, overwrite: bool) -> None:
    """A checkpoint is never replaced by another run's, even with ``overwrite``: it may hold hours of work."""
    recipe = job.recipe
    inputs = [*recipe.files, *(photo.path for photo in (*job.photos, *job.held_out))]
    if overwrite and recipe.labels:  # slow, and without it a label file is refused as someone else's anyway
        inputs += dataset_files(recipe.labels, recipe.images)
    check_outputs([output, folder.checkpoint, folder.plot], inputs, overwrite=True)
    resumed = load_checkpoint(folder.checkpoint, job.identity)[0] if folder.checkpoint.exists() else None
    # What a run wrote beside its checkpoint is its own, even if another computer or release wrote it.
    outputs = [output] if resumed else [output, folder.plot]
    converting = [index for index, phase in enumerate(job.phases) if phase.stage.converts]
    if converting and not job.student.bm_convs and not (resumed and resumed.phase >= converting[0]):
        outputs.append(folder.teacher)
    check_outputs(outputs, inputs, overwrite)


def _log_job(job: Job, processes: ProcessGroup) -> None:
    log_split(f"training split of {one_line(job.recipe.labels or job.recipe.images)}", job.photos, job.class_names)
    if job.held_out:
        log_split(job.held_out_name, job.held_out, job.class_names)
    graph, classes = job.student.graph, len(job.student.names)
    network = f"{classes} class{'es' * (classes != 1)} at {graph.width}x{graph.height}"
    log.info("%s, on %d x %s", network, processes.size, processes.device.type)


def _finished(model: Model, photos: Sequence[Photo]) -> Model:
    """With gates for the weights as they now are, if its cut allows any."""
    if not model.backbone:
        return model
    graph, some = model.network.graph, photos[:: ceil_div(len(photos), _GATE_PHOTOS)]
    return with_gates(model, np.stack([fit_photo(photo, graph.height, graph.width, model.resize)[0] for photo in some]))


def train(recipe: Recipe, output: Path, device: str = "auto", overwrite: bool = False) -> None:
    """Resumes, if an earlier run of this recipe to this output was cut short."""
    started = time.monotonic()
    check_outputs([output], recipe.files, overwrite)  # at once, as reading a large data set takes minutes
    folder = RunFolder.beside(output)
    with process_group(device) as processes:
        if recipe.batch % processes.size or recipe.batch < 2 * processes.size:
            raise UserError(
                f"--batch {recipe.batch} must give each of {processes.size} processes an equal share of 2 or more"
            )
        job = prepare(recipe)
        trainer = Trainer(job, folder, processes)
        if not processes.is_main:
            trainer.run(started)
            return
        _check_run_outputs(job, output, folder, overwrite)
        folder.lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(folder.lock, timeout=0):
                _log_job(job, processes)
                save_model(_finished(trainer.run(started).export(), job.photos), output)
                folder.checkpoint.unlink(missing_ok=True)
                log.info("wrote %s; its plot is %s", output, folder.plot)
        except Timeout:
            raise UserError(
                f"{output}: another run is training it now; wait for it, or choose another output"
            ) from None
