import json
import sys

import pytest

from bmyolo.bench import host, speed, stream
from bmyolo.cli.main import main
from boards.board import board_named
from hw.compiler import compile_program
from hw.config import SMALLEST
from hw.estimates import link
from hw.estimates.timing import estimate
from ref_model.support.errors import UserError
from tests.samples import small_model, workspace


@pytest.fixture(autouse=True)
def _small_engine(tmp_path, monkeypatch):
    workspace(tmp_path, monkeypatch)
    for module in (speed, stream, link):
        monkeypatch.setattr(module, "engine_for", lambda board: SMALLEST)


def rows(capsys, part):
    assert main(["bench", part, "--model", "model.safetensors", "--size", "192x128", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["rows"]


def test_layers_add_up_and_match_the_estimate(capsys):
    *layers, total = rows(capsys, "layers")
    assert len(layers) == 3
    assert sum(layer["cycles"] for layer in layers) == pytest.approx(total["cycles"], abs=5)
    guess = estimate(compile_program(small_model().backbone, SMALLEST, 128, 192), board_named("arty_a7").clocks)
    assert guess.cycles == pytest.approx(total["cycles"], rel=0.03)


def test_a_wrong_engine_gets_no_figure(monkeypatch):
    right = stream.run_backbone
    monkeypatch.setattr(stream, "run_backbone", lambda *given: {n: -codes for n, codes in right(*given).items()})
    with pytest.raises(UserError, match="differ"):
        speed.layers(small_model().backbone, 32, 32, "arty_a7")


def test_the_host_is_timed(capsys):
    assert all(0 < row["head"] <= row["host"] for row in rows(capsys, "host"))


def test_a_stream_is_timed_from_the_picture_to_its_boxes(capsys):
    assert main(["bench", "stream", "--model", "model.safetensors", "--size", "64", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert row["engine ms"] < row["board ms"] < row["latency ms"] < row["board ms"] + row["host ms"]
    assert row["frames/s"] > 0 and row["mismatches"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_memory_is_measured(capsys, monkeypatch):
    monkeypatch.setattr(host, "FRAME_COUNTS", (2, 3))
    assert [(row["frames"], 20 < row["MiB"] < 2000) for row in rows(capsys, "memory")] == [(2, True), (3, True)]


@pytest.mark.long
def test_the_system_is_timed_over_its_link(capsys):
    (row,) = rows(capsys, "system")
    assert 0 < row["frames/s over Ethernet"] < row["backbone frames/s"]


@pytest.mark.long
def test_larger_groups_take_fewer_luts(capsys):
    luts = {row["datapath"]: row["LUTs a term"] for row in rows(capsys, "groups")}
    assert luts["G = 16"] < luts["G = 8"] < luts["G = 4"] < luts["int8 multiply-add"]


def test_counts_for_another_family_are_refused(capsys):
    assert main(["bench", "logic", "--board", "ecpix5"]) == 2
    assert "for the 7 series" in capsys.readouterr().err
