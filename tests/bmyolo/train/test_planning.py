"""The printed plan, --epochs and --time, early stopping, and fine-tuning on a few photos."""

import re
import shutil

import numpy as np
import pytest

from bmyolo.datasets.scoring import Scores
from bmyolo.train import trainer
from bmyolo.train.job import prepare
from bmyolo.train.loop import forecast, judging
from bmyolo.train.recipe import Recipe
from ref_model.model_file import load_model
from tests.bmyolo.train.conftest import train


@pytest.fixture
def out(tmp_path):
    return tmp_path / "m.safetensors"


def with_scores(monkeypatch, *qualities):
    """The held-out AP50s, of which the last repeats. Returns the head's weights at each."""
    seen = []

    def score_net(net, photos):
        seen.append(net.export().network.parameters[9].weights)
        return Scores({"AP": 0, "AP50": qualities[min(len(seen), len(qualities)) - 1]}, {})

    monkeypatch.setattr(judging, "score_net", score_net)
    return seen


def interrupt_at(monkeypatch, stop):
    step = trainer.Trainer._step

    def interrupted(self, *rest):
        if self.state.total_steps == stop:
            monkeypatch.setattr(trainer.Trainer, "_step", step)
            self.save()
            raise KeyboardInterrupt
        return step(self, *rest)

    monkeypatch.setattr(trainer.Trainer, "_step", interrupted)


@pytest.fixture
def known_speeds(monkeypatch):
    """A float step takes a second, and a conversion ten minutes."""
    monkeypatch.setattr(forecast.Forecast, "_timed_step", lambda *_: 1.0)
    monkeypatch.setattr(forecast.Forecast, "_fit_seconds", lambda _, effort: 600 * effort)


def plan_of(text):
    return [line.split(maxsplit=2) for line in re.findall(r"^  (.*)", text, re.MULTILINE)]


def test_the_plan_comes_before_the_first_step(shapes, classical, out, known_speeds, monkeypatch, capsys):
    interrupt_at(monkeypatch, 0)
    assert train(shapes, "--model", classical, "--stages", "adapt:60,fit,repeat:8", "--batch", 8, "-o", out) == 130
    assert plan_of(capsys.readouterr().err) == [
        ["adapt", "01:03", "60 steps, 10.0 epochs"],
        ["fit", "10:00", "converts the backbone at effort 1"],
        ["repeat", "01:22", "40 steps, 6.7 epochs, in up to 5 rounds"],
        ["in", "all", "12:25  estimated; --time or --epochs changes it"],
    ]


def test_epochs_are_shared_by_the_stages_that_have_no_length(shapes, small_cfg):
    recipe = Recipe(shapes, model=str(small_cfg), stages="classical,fit,joint,head:7", epochs=160, batch=8)
    assert [phase.length.amount for phase in prepare(recipe).phases] == [900, 0, 60, 7]


def test_time_shortens_the_conversion_and_is_kept_on_resuming(
    shapes, classical, out, known_speeds, monkeypatch, capsys
):
    plans = []
    for step_seconds in (1.0, 5.0):
        monkeypatch.setattr(forecast.Forecast, "_timed_step", lambda *_, seconds=step_seconds: seconds)
        interrupt_at(monkeypatch, 0)
        assert train(shapes, "--model", classical, "--time", "10m", "-o", out) == 130
        plans.append(plan_of(capsys.readouterr().err))
    (adapt, fit, _), (resumed, _, _) = plans
    assert fit == ["fit", "05:00", "converts the backbone at effort 0.5"]
    steps, resumed_steps = (int(re.match(r"about (\d+) steps", row[2])[1]) for row in (adapt, resumed))
    assert 200 < steps < 300 and resumed_steps == pytest.approx(steps / 5, abs=1)


def test_too_short_a_time_is_refused(shapes, classical, out, known_speeds, capsys):
    assert train(shapes, "--model", classical, "--time", "10s", "-o", out) == 2
    assert "--time 00:10 leaves none to train" in capsys.readouterr().err


def test_a_stalled_stage_stops_early_and_keeps_its_best_even_if_resumed(shapes, classical, out, monkeypatch, capsys):
    seen = with_scores(monkeypatch, 0.1, 0.5, 0.4)
    arguments = shapes, "--model", classical, "--stages", "head", "--epochs", 25, "--batch", 2, "-o", out
    interrupt_at(monkeypatch, 100)
    assert (train(*arguments), train(*arguments)) == (130, 0)
    assert "head: stopped early, as the held-out score had stalled, at step 31" in capsys.readouterr().err
    np.testing.assert_array_equal(load_model(out).network.parameters[9].weights, seen[1])


@pytest.mark.parametrize(("start", "end", "share"), [(0.52, 0.51, 0.5), (0.4, 0.6, 1), (0.6, 0.55, 0)])
def test_adapt_keeps_the_average_unless_an_end_is_clearly_better(
    shapes, classical, out, monkeypatch, start, end, share
):
    seen = with_scores(monkeypatch, start, end, 0.5)
    assert train(shapes, "--model", classical, "--stages", "adapt:3@0.01", "--batch", 2, "-o", out) == 0
    moved = load_model(out).network.parameters[9].weights - seen[0]
    assert np.linalg.norm(moved) / np.linalg.norm(seen[1] - seen[0]) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("cut", ["backbone", "neck"])
def test_adapt_learns_a_new_class_beside_a_known_one(shapes, classical, out, tmp_path, capsys, cut):
    renamed = shutil.copytree(shapes, tmp_path / "renamed")
    (renamed / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [disc, tile]\n")
    arguments = "--stages", "adapt:80@0.003", "--batch", 8, "--cut", cut
    assert train(renamed, "--model", classical, *arguments, "-o", out) == 0
    table = re.findall(r"^[\d.]+  ([\d.]+)  (\w+)$", capsys.readouterr().err, re.MULTILINE)
    assert [name for _, name in table] == ["disc", "tile"] and all(float(ap50) > 0.8 for ap50, _ in table)
    old, new = (load_model(path).network.parameters for path in (classical, out))
    assert [node for node in old if not np.allclose(new[node].weights, old[node].weights, rtol=1e-4)] == [8, 9, 11]
