"""The stored checkpoints were written by the releases that had their formats, on the ``shapes`` photos.

checkpoint_1/checkpoint.safetensors was cut short at step 5, while stage joint annealed tiny.cfg. Those in ``STORED``
were cut short at step 3 of ``REFINING``, which starts from the models in checkpoint_2.
"""

import hashlib
import json
import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from bmyolo.cli.main import main
from bmyolo.datasets.labels import read_dataset
from bmyolo.train.bm import GREY_LEVEL
from bmyolo.train.job import prepare
from bmyolo.train.loop.checkpoint import FORMAT_VERSION, load_checkpoint
from bmyolo.train.loop.distributed import ProcessGroup
from bmyolo.train.loop.run import RunFolder
from bmyolo.train.recipe import Recipe
from bmyolo.train.stages import Length
from bmyolo.train.trainer import Trainer
from ref_model.model_file import load_model, save_model
from ref_model.support.errors import UserError

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).parent / f"checkpoint_{version}" for version in (1, 2, 3))
REFINING = {
    "model": str(FORMAT_2 / "start.safetensors"),
    "teacher": FORMAT_2 / "teacher.safetensors",
    "stages": "joint:6",
    "batch": 4,
}
STORED = {
    1: FORMAT_1 / "refining.safetensors",
    2: FORMAT_2 / "checkpoint.safetensors",
    3: FORMAT_3 / "refining.safetensors",
}
KEY = "bmyolo.checkpoint"


@pytest.fixture
def output(tmp_path):
    (tmp_path / "m.run").mkdir()
    return tmp_path / "m.safetensors"


@pytest.fixture
def folder(output):
    return RunFolder.beside(output)


def new_trainer(shapes, folder, options):
    return Trainer(prepare(Recipe(shapes, **options)), folder, ProcessGroup(torch.device("cpu")))


def restored(shapes, folder, options):
    trainer = new_trainer(shapes, folder, options)
    trainer._restore()
    return trainer


def train(shapes, output, options, *flags):
    return main(["train", str(shapes), *(f"--{key}={value}" for key, value in options.items()), f"-o{output}", *flags])


def record_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()[KEY])


def copy_stored(source, shapes, folder):
    """From format 3 on it holds a digest of the photos' lengths, which change with Pillow's PNG encoder."""
    record = record_of(source)
    if "photo files" in record["recipe"]:
        dataset = read_dataset(shapes)
        lengths = "".join(f"{photo.path.stat().st_size}," for photo in (*dataset.photos, *dataset.held_out))
        record["recipe"]["photo files"] = hashlib.sha256(lengths.encode()).hexdigest()
    save_file(load_file(source), folder.checkpoint, {KEY: json.dumps(record)})
    return record


def test_a_format_1_checkpoint_resumes_with_the_same_outputs(shapes, output, folder, capsys):
    options = {"model": str(FORMAT_1 / "tiny.cfg"), "stages": "classical:3,joint:6", "batch": 4}
    shutil.copy(FORMAT_1 / "checkpoint.safetensors", folder.checkpoint)
    resumed = restored(shapes, folder, options)
    _, parts = load_checkpoint(folder.checkpoint, {})
    as_stored = deepcopy(resumed.student)
    as_stored.load_state_dict(parts["student"])
    frames = resumed.calibration_frames()
    wanted, found = (net.eval()(frames)[6] for net in (as_stored, resumed.student))
    assert (found - wanted).norm() < 1e-3 * wanted.norm()
    # The first map's pool now has the batch norm's mean.
    first = resumed.student.conv(0)
    torch.testing.assert_close(first(frames * GREY_LEVEL, True).mean((0, 2, 3)), first.bias, atol=0.05, rtol=0)
    for path in (folder.plot, folder.teacher):  # no record says who wrote them
        path.write_bytes(b"from the earlier release")
    assert train(shapes, output, options) == 0
    assert "resuming at step 5" in capsys.readouterr().err
    assert [layer.group for layer in load_model(output).backbone.layers] == [1, 4]


def test_a_format_1_stage_is_judged_by_todays_score_of_its_start(shapes, folder):
    shutil.copy(STORED[1], folder.checkpoint)
    record, resumed = record_of(STORED[1]), restored(shapes, folder, REFINING)
    [(_, _, ap, ap50)] = record["scores"]
    assert record["before"] == ap50 and ap > 0.1
    assert resumed.state.start_quality == pytest.approx(ap + ap50, abs=0.01)
    assert resumed.state.scores == record["scores"]
    weight = resumed.student.conv(0).weight
    assert torch.equal(weight, load_file(STORED[1])["student/convs.0.weight"])


def test_a_format_2_checkpoint_resumes_whole(shapes, output, folder, capsys):
    shutil.copy(STORED[2], folder.checkpoint)
    resumed = restored(shapes, folder, REFINING)
    resumed.save(resumed._schedule(resumed.phases[0]).optimiser)
    torch.testing.assert_close(load_file(folder.checkpoint), load_file(STORED[2]), rtol=0, atol=0)
    old, new = record_of(STORED[2]), record_of(folder.checkpoint)
    assert new["version"] == FORMAT_VERSION and new["recipe"].items() > old["recipe"].items()
    assert (new["annealing"], new["rounded"]) == (old["easing"], old["settled"]) == ([], [0])
    assert new["start_quality"] == pytest.approx(old["before"], abs=0.01)
    for name in ("phase", "step", "seconds", "total_steps", "groups", "losses", "scores"):
        assert new[name] == old[name]
    assert train(shapes, output, REFINING) == 0
    assert "resuming at step 3" in capsys.readouterr().err and output.exists()


def test_a_format_2_run_keeps_its_stages_as_they_were_read_then(shapes, folder):
    options = {"model": str(FORMAT_1 / "tiny.cfg"), "stages": "published:100@0.01, head:5@0", "batch": 4}
    trainer = new_trainer(shapes, folder, options)
    record = {"version": 2, "recipe": trainer.job.identity, "easing": [], "settled": [], "before": 0}
    tensors = {f"student/{name}": tensor.contiguous() for name, tensor in trainer.student.state_dict().items()}
    save_file(tensors, folder.checkpoint, {KEY: json.dumps(record)})
    restored(shapes, folder, options).save()
    first, *_, repeat, last = restored(shapes, folder, options).phases  # by now from today's format
    assert (first.length, first.rate) == (Length(75_000), 3e-3)
    assert (repeat.length, repeat.rate, last.rate) == (Length(50), 0.01, 3e-4)


def test_a_format_3_checkpoint_resumes_whole(shapes, output, folder, capsys):
    old = copy_stored(STORED[3], shapes, folder)
    resumed = restored(shapes, folder, REFINING)
    resumed.save(resumed._schedule(resumed.phases[0]).optimiser)
    torch.testing.assert_close(load_file(folder.checkpoint), load_file(STORED[3]), rtol=0, atol=0)
    new = record_of(folder.checkpoint)
    assert (
        new["recipe"].items() > old.pop("recipe").items()
        and new.items() > (old | {"version": FORMAT_VERSION, "stages": "joint:6"}).items()
    )
    assert train(shapes, output, REFINING) == 0
    assert "resuming at step 3" in capsys.readouterr().err and output.exists()


def test_a_format_3_run_keeps_its_shorter_cut(shapes, output, folder, capsys):
    options = {"model": str(FORMAT_3 / "routed.cfg"), "stages": "classical:3,layers:4,tune:2", "batch": 4}
    assert new_trainer(shapes, folder, options).student.layers == (0, 2, 4)
    copy_stored(FORMAT_3 / "layers.safetensors", shapes, folder)
    restored(shapes, folder, options).save()
    assert train(shapes, output, options) == 0  # by now from today's format
    assert "resuming at step 6" in capsys.readouterr().err
    assert [layer.group for layer in load_model(output).backbone.layers] == [1, 4]


def test_a_format_3_run_keeps_the_default_stages_that_it_began_with(shapes, folder):
    options = {"model": str(FORMAT_2 / "teacher.safetensors"), "batch": 4}
    copy_stored(FORMAT_3 / "fine_tuning.safetensors", shapes, folder)
    restored(shapes, folder, options).save()
    classical, fit = restored(shapes, folder, options).phases
    assert (classical.stage.name, classical.length, classical.rate) == ("classical", Length(12_500), 5e-4)
    assert (fit.stage.name, fit.rate) == ("fit", 1)


def with_other_backbone(model):
    nodes = model.backbone.nodes
    first = replace(nodes[0], layer=replace(nodes[0].layer, weights=-nodes[0].layer.weights))
    return replace(model, backbone=replace(model.backbone, nodes=nodes | {0: first}))


def with_other_last_weights(model):
    parameters = model.network.parameters
    last = replace(parameters[max(parameters)], weights=-parameters[max(parameters)].weights)
    return replace(model, network=replace(model.network, parameters=parameters | {max(parameters): last}))


@pytest.mark.parametrize("version", [*STORED, FORMAT_VERSION])
@pytest.mark.parametrize(
    ("option", "change", "named"),
    [
        ("model", with_other_backbone, "starting weights"),
        ("model", with_other_last_weights, "starting weights"),
        ("teacher", with_other_last_weights, "teacher"),
    ],
)
def test_another_models_checkpoint_is_refused_and_kept(shapes, output, folder, capsys, version, option, change, named):
    if version in STORED:
        copy_stored(STORED[version], shapes, folder)
    else:
        new_trainer(shapes, folder, REFINING).save()
    stored, other = folder.checkpoint.read_bytes(), output.with_name("other.safetensors")
    save_model(change(load_model(REFINING[option])), other)
    assert train(shapes, output, REFINING | {option: other}, "--overwrite") == 2
    assert f"other settings ({named})" in capsys.readouterr().err and folder.checkpoint.read_bytes() == stored


def test_a_run_moves_with_its_photos_but_notices_changed_ones(shapes, folder, tmp_path):
    new_trainer(shapes, folder, REFINING).save()
    moved = shutil.copytree(shapes, tmp_path / "moved")
    restored(moved, folder, REFINING)
    (moved / "labels/val/1.txt").unlink()
    shutil.copy(moved / "images/train/1.png", moved / "images/train/0.png")
    with pytest.raises(UserError, match=r"\(held-out photos, photo files\)"):
        restored(moved, folder, REFINING)


def test_damaged_and_newer_checkpoints_are_named(folder):
    path = folder.checkpoint
    save_file({"student/x": torch.zeros(99)}, path, {KEY: '{"version": 5}'})
    with pytest.raises(UserError, match="format version 5"):
        load_checkpoint(path, {})
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(UserError, match="not a whole checkpoint"):
        load_checkpoint(path, {})
