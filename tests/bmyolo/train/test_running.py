import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors import safe_open
from tqdm import tqdm

from bmyolo.cli.main import main
from bmyolo.datasets.labels import read_dataset
from bmyolo.datasets.scoring import Scores, score_model
from bmyolo.train import trainer
from bmyolo.train.job import prepare
from bmyolo.train.loop import judging, run
from bmyolo.train.net import Net
from bmyolo.train.recipe import Recipe
from bmyolo.train.validation import score_net
from ref_model.frame_coding import FINE
from ref_model.layers import CLASSIC
from ref_model.model_file import load_model
from ref_model.support import progress
from tests.bmyolo.train.conftest import train
from tests.board_files import small_board

DOCS = Path(__file__).parents[3] / "docs"


def groups(path):
    return [layer.group for layer in load_model(path).backbone.layers]


@pytest.fixture(scope="module")
def ap50(shapes, tmp_path_factory):
    """Scores a model file in the reference, and checks that PyTorch gives it the same figures."""
    photos, path = read_dataset(shapes).held_out, tmp_path_factory.mktemp("coco") / "val.json"
    boxes = [
        {"image_id": number, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for number, photo in enumerate(photos)
        for (x0, y0, x1, y1), label in zip(
            (photo.boxes * (80, 64, 80, 64)).tolist(), photo.classes.tolist(), strict=True
        )
    ]
    images = [{"id": number, "file_name": photo.path.name} for number, photo in enumerate(photos)]
    categories = [{"id": 0, "name": "disc"}, {"id": 1, "name": "square"}]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))

    def score(file):
        model = load_model(file)
        figures = score_model(model, path, shapes / "images/val")
        assert score_net(Net(model), photos).figures == pytest.approx(figures, abs=1e-6)
        return figures["AP50"]

    return score


def test_classical_training_learns(classical, ap50):
    assert load_model(classical).backbone is None and load_model(classical).names == ("disc", "square")
    assert ap50(classical) > 0.8
    assert (classical.with_suffix(".run") / "progress.png").read_bytes().startswith(b"\x89PNG")
    assert not (classical.with_suffix(".run") / "checkpoint.safetensors").exists()


def test_the_published_stages_make_a_classic_detector(shapes, classical, ap50, tmp_path, capsys):
    stages, out = "layers:160@0.02,head:40@0.003,tune:20,head:10,repeat:8", tmp_path / "classic.safetensors"
    assert train(shapes, "--model", classical, "--group", "all", "--stages", stages, "--batch", 8, "-o", out) == 0
    assert groups(out) == [1, CLASSIC, CLASSIC, CLASSIC]
    reported = re.findall(r"AP50 ([\d.]+)\n", capsys.readouterr().err)  # but not of a round that was undone
    assert ap50(out) == pytest.approx(float(reported[-1]), abs=2e-3)
    assert ap50(out) > 0.6


def test_distillation_needs_no_labels_and_raises_g_by_steps(shapes, classical, ap50, tmp_path, monkeypatch):
    seen, loss = [], trainer.Trainer.loss
    monkeypatch.setattr(
        trainer.Trainer, "loss", lambda t, *rest: seen.append(t.student.conv(4).group) or loss(t, *rest)
    )
    first, second = tmp_path / "g4.safetensors", tmp_path / "g16.safetensors"
    photos = "--images", shapes / "images/train", "--batch", 8
    assert train(*photos, "--model", classical, "--stages", "distil:20@0.002", "-o", first) == 0
    arguments = "--model", first, "--teacher", classical, "--group", 16, "--stages", "distil:40@0.002"
    assert train(*photos, *arguments, "-o", second) == 0
    assert seen == sorted(seen) and set(seen) == {2, 4, 8, 16}
    assert groups(second) == [1, 16, 16, 16] and ap50(second) > 0.7


@pytest.mark.parametrize(("trained", "stages"), [("head", "head:3"), ("backbone", "tune:12")])
def test_a_stage_alone_changes_only_its_part(shapes, classical, tmp_path, trained, stages):
    assert (
        train(shapes, "--model", classical, "--stages", stages, "--hold-out", 0, "-o", tmp_path / "m.safetensors") == 0
    )
    old, new = (load_model(path).network.parameters for path in (classical, tmp_path / "m.safetensors"))
    for node in old:
        changed = abs(new[node].weights - old[node].weights).max() > 1e-5 * abs(old[node].weights).max()
        assert changed == ((node >= 8) == (trained == "head"))


@pytest.mark.parametrize("stage", ["distil", "joint", "tune"])
def test_a_stage_that_does_harm_is_undone(shapes, classical, ap50, tmp_path, capsys, stage):
    stages, out = f"distil:10,{stage}:12@0.5", tmp_path / "m.safetensors"
    assert train(shapes, "--model", classical, "--stages", stages, "--batch", 4, "-o", out) == 0
    assert re.search(f"{stage}: done at step 22.*undone", capsys.readouterr().err)
    assert ap50(out) > 0.7


def test_a_rate_of_zero_moves_no_weight(shapes, classical, tmp_path):
    out = tmp_path / "m.safetensors"
    assert train(shapes, "--model", classical, "--stages", "head:5@0", "--hold-out", 0, "-o", out) == 0
    old, new = (load_model(path).network.parameters for path in (classical, out))
    for node in old:
        np.testing.assert_allclose(new[node].weights, old[node].weights, rtol=1e-5)


def test_the_seed_and_no_mirror_reach_stage_fit(shapes, classical, tmp_path, monkeypatch):
    calls, convert = [], trainer.convert
    monkeypatch.setattr(trainer, "convert", lambda *rest, **options: calls.append(options) or convert(*rest, **options))
    arguments = "--stages", "fit@0.01", "--seed", 7, "--no-mirror", "--cut", "neck", "-o", tmp_path / "m.safetensors"
    assert train(shapes, "--model", classical, *arguments) == 0
    cut = calls[0].pop("cut")
    assert cut.outputs == (6, 9) and calls == [{"frame_coding": FINE, "effort": 0.01, "seed": 7, "mirror": False}]


def test_it_names_its_splits_and_reports_every_long_phase(shapes, small_cfg, tmp_path, monkeypatch, capsys):
    bars = []
    monkeypatch.setattr(progress, "tqdm", lambda **options: bars.append(tqdm(**options)) or bars[-1])
    arguments = "--resize", "letterbox", "--batch", 2, "--stages", "classical:3,fit@0.01,tune:8,head:0.2s"
    assert train(shapes, "--model", small_cfg, *arguments, "-o", tmp_path / "m.safetensors") == 0
    assert capsys.readouterr().err.splitlines()[:2] == [
        f"training split of {shapes}: 48 photos, 84 boxes, 6 unlabelled photos",
        "held out, from its validation split: 16 photos, 28 boxes, 2 unlabelled photos",
    ]
    counted = {bar.desc: (bar.n, bar.total) for bar in bars if hasattr(bar, "desc") and bar.total}
    done, _ = counted.pop("converting, in per cent")
    assert done > 50  # a layer with G = 1 takes no steps
    for task, total in {
        "measuring photos for the anchors": 48,
        "checking held-out photos": 16,
        "reading photos": 14,  # the fit's at this effort, with those that it holds out
        "classical, in steps": 3,
        "detecting on held-out photos": 16,
        "tune, in steps": 8,  # over all four layers
        "head, in seconds": 0.2,
    }.items():
        assert counted[task] == pytest.approx((total, total))


@pytest.mark.parametrize("name", ["m.safetensors", "m.run/progress.png", "m.run/teacher.safetensors"])
def test_it_replaces_only_its_own_output_unless_told_to(shapes, classical, tmp_path, capsys, name):
    arguments = shapes, "--model", classical, "--stages", "distil:1", "--batch", 2, "-o", tmp_path / "m.safetensors"
    (precious := tmp_path / name).parent.mkdir(exist_ok=True)
    precious.write_bytes(b"precious")
    assert train(*arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert name in line and "--overwrite" in line and precious.read_bytes() == b"precious"
    assert train(*arguments, "--overwrite") == 0
    assert train(*arguments) == 0


def test_a_small_gain_in_ap50_does_not_excuse_worse_boxes(shapes, classical, tmp_path, monkeypatch, capsys):
    figures = iter([{"AP": 0.140, "AP50": 0.302}, {"AP": 0.128, "AP50": 0.308}, {}])
    monkeypatch.setattr(judging, "score_net", lambda *_: Scores(next(figures), {}))
    assert train(shapes, "--model", classical, "--stages", "head:1", "-o", tmp_path / "m.safetensors") == 0
    assert "AP 0.128, AP50 0.308; worse than before it" in capsys.readouterr().err


def test_defaults_suit_the_start_and_the_neuron(shapes, classical):
    def plan(**options):
        return [(phase.stage.name, phase.rate) for phase in prepare(Recipe(shapes, **options)).phases]

    assert plan(width=0.1, group=CLASSIC) == [("classical", 3e-3), ("joint", 8e-3)]
    assert plan(model=str(classical)) == [("adapt", 1e-4), ("fit", 1)]
    assert plan(model=str(classical), width=0.5) == [("classical", 5e-4), ("fit", 1)]
    assert plan(model=str(classical), group=8)[-1] == ("joint", 5e-4)


@pytest.mark.parametrize("stop", [3, 9, 15, 16, 20])
def test_a_resumed_run_ends_as_an_unbroken_one(shapes, small_cfg, tmp_path, monkeypatch, stop):
    arguments = shapes, "--model", small_cfg, "--group", "all", "--batch", 2, "--hold-out", 2
    arguments += "--stages", "classical:4,layers:8,joint:5,repeat:8", "-o"
    monkeypatch.setattr(run, "plot_progress", lambda *_: None)
    assert train(*arguments, tmp_path / "whole.safetensors") == 0
    step, steps = trainer.Trainer._step, []

    def interrupted(self, *rest):
        steps.append(self.state.total_steps)
        if len(steps) == stop + 1:
            raise KeyboardInterrupt
        return step(self, *rest)

    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_step", interrupted)
    assert train(*arguments, tmp_path / "broken.safetensors") == 130
    assert train(*arguments, tmp_path / "broken.safetensors") == 0
    assert steps[stop + 1] == stop
    assert (tmp_path / "broken.safetensors").read_bytes() == (tmp_path / "whole.safetensors").read_bytes()


def test_a_killed_run_leaves_a_checkpoint_that_only_its_own_command_resumes(shapes, classical, tmp_path, capsys):
    out, checkpoint = tmp_path / "m.safetensors", tmp_path / "m.run/checkpoint.safetensors"
    arguments = [*map(str, (shapes, "--model", classical, "--stages", "head:2,head:2s", "-o", out))]
    with subprocess.Popen([sys.executable, "-m", "bmyolo", "train", *arguments]) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not out.exists()
    assert train(*arguments, "--seed", 1) == 2
    assert "other settings (seed)" in capsys.readouterr().err
    with FileLock(tmp_path / "m.run/lock"):
        assert train(*arguments) == 2
    assert "another run" in capsys.readouterr().err
    assert train(*arguments) == 0
    assert "resuming at step 2" in capsys.readouterr().err and out.exists()


WORKER = """
import os, sys
from safetensors.torch import save_file
from bmyolo.cli.main import main
from bmyolo.train.trainer import Trainer

run = Trainer.run
def recorded(self, started):
    net = run(self, started)
    state = {name: tensor.contiguous() for name, tensor in net.state_dict().items()}
    frames = self.batches.draw(0, 2, self.processes.rank).frames.contiguous()
    save_file({**state, "frames": frames}, os.environ["RANK"])
    return net
Trainer.run = recorded
sys.exit(main(sys.argv[1:]))
"""


def test_two_processes_train_one_network(shapes, classical, ap50, tmp_path, capfd):
    (tmp_path / "worker.py").write_text(WORKER)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "worker.py"]
    arguments = ["train", shapes, "--model", classical, "--stages", "joint:20,repeat:8", "-o", "m.safetensors"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*launch, *arguments, "--device=cpu"], cwd=tmp_path, env=environment, check=True, timeout=600)
    with safe_open(tmp_path / "0", "pt") as leader, safe_open(tmp_path / "1", "pt") as other:
        differing = [name for name in leader.keys() if not torch.equal(leader.get_tensor(name), other.get_tensor(name))]
    assert differing == ["frames"]
    assert capfd.readouterr().err.count("joint: done at step 20") == 1
    assert ap50(tmp_path / "m.safetensors") > 0.7


def test_the_walk_through_in_miniature(shapes, small_cfg, tmp_path, monkeypatch, capsys):
    """The manual's own commands, with a small network and few steps."""
    section = (DOCS / "training.md").read_text().split("## From your own photos to the engine")[1].split("\n## ")[0]
    commands = [shlex.split(line)[1:] for line in re.findall(r"^bmyolo .*", section, re.MULTILINE)]
    assert [command[0] for command in commands] == ["train", "detect", "compare"]
    shutil.copytree(shapes, tmp_path / "parts")
    shutil.copy(shapes / "images/val/1.png", tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)
    small = "--model", str(small_cfg), "--width", "1", "--size", "64", "--batch", "8"
    assert main([*commands[0], *small, "--stages", "classical:300@0.01,fit@0.02"]) == 0
    capsys.readouterr()
    assert main([*commands[1], "--json"]) == 0
    found = sorted(json.loads(capsys.readouterr().out)["detections"][:2], key=lambda detection: detection["box"])
    labels = [int(line[0]) for line in (shapes / "labels/val/1.txt").read_text().splitlines()]
    assert [detection["name"] for detection in found] == [("disc", "square")[label] for label in labels]
    assert main([*commands[2], "--json"]) == 0
    compared = json.loads(capsys.readouterr().out)
    assert compared["mismatches"] == 0 < compared["values"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("LABELS --stages classic", "'classic' is no stage"),
        ("LABELS --stages classical:0", "no length"),
        ("LABELS --stages classical,fit:10", "fit takes no length"),
        ("LABELS --stages classical,fit@0", "effort must be above 0"),
        ("LABELS --stages classical,fit@101", "at most 100"),
        ("LABELS --stages classical@-1", "is no stage"),
        ("LABELS --stages unpublished", "'unpublished' is no stage"),
        ("LABELS --hold-out -5", "--hold-out -5 must be"),
        ("--images PHOTOS --model FLOAT --hold-out -5", "--hold-out -5 must be"),
        ("LABELS --time 20", "'20' is no time"),
        ("LABELS --time 0m", "'0m' is no time"),
        ("LABELS --time 5m --epochs 3", "give one of them"),
        ("LABELS --epochs 1000001", "must be in 1..1,000,000"),
        ("LABELS --epochs 3 --stages classical:5,fit", "there is none"),
        ("LABELS --model FLOAT --stages adapt --width 0.5", "must start with classical"),
        ("LABELS --batch 1", "--batch 1 must be in 2..1024"),
        ("LABELS --seed -1", "--seed -1 must be"),
        ("LABELS --width 0", "--width 0 must be"),
        ("LABELS --width nan", "--width nan must be"),
        ("LABELS --stages joint", "has no weights"),
        ("LABELS --classes dog", "no class 'dog'"),
        ("LABELS --model FLOAT --stages distil,layers", "by then it is BM"),
        ("LABELS --model FLOAT --width 2", "cannot be widened"),
        ("LABELS --model FLOAT --stages repeat --hold-out 0", "needs held-out photos"),
        ("LABELS --model FLOAT --size 704", "640"),
        ("LABELS --model FLOAT -o FLOAT", "would be overwritten"),
        ("LABELS --model FLOAT -o YAML --overwrite", "would be overwritten"),
        ("--images PHOTOS --model FLOAT --stages head", "needs labels"),
        ("", "nothing to train on"),
    ],
)
def test_a_wrong_request_is_refused_before_any_work(shapes, classical, tmp_path, capsys, arguments, cause):
    words = {"LABELS": shapes, "FLOAT": classical, "PHOTOS": shapes / "images", "YAML": shapes / "data.yaml"}
    assert train("-o", tmp_path / "m.safetensors", *(words.get(word, word) for word in arguments.split())) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())


def test_a_board_file_decides_whether_the_network_fits(shapes, classical, tmp_path, capsys):
    board, output = tmp_path / "mine.py", tmp_path / "m.safetensors"
    arguments = shapes, "--model", classical, "--stages", "joint:1", "--batch", 2, "--board", board, "-o", output
    board.write_text(small_board(engine={"pixels": 4, "filters": 4, "map_depth": 64}))
    assert train(*arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "map buffer holds 64" in line and not output.exists()
    board.write_text(small_board())
    assert train(*arguments) == 0
    assert groups(output) == [1, 4, 4, 4]
