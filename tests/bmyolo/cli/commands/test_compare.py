import json
import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from bmyolo.cli.main import main
from bmyolo.convert.gates import with_gates
from boards.board import Clocks
from hw.config import SMALLEST
from hw.result import EngineDescription, EngineResult
from ref_model.backbone import FrameResult
from ref_model.fixed import run_backbone
from ref_model.model_file import save_model
from ref_model.seeded import seeded_frame
from tests.board_files import small_board
from tests.samples import branching_model, photo, small_model, workspace

COMPARE = ["compare", "photo.png", "--model", "model.safetensors", "--on", "cocotb"]
VALUES = 16 * 24 * 8 + 8 * 12 * 12 + 4 * 6 * 12 + 4 * 6 * 10  # nodes 1 to 4


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    workspace(tmp_path, monkeypatch)


@pytest.fixture
def engine(monkeypatch):
    """A stand-in that runs the plain reference, then lets ``spoil`` change each frame's maps."""

    class Engine:
        def spoil(self, number, maps):
            pass

        def run(self, frames):
            for number, frame in enumerate(frames):
                maps = run_backbone(small_model().backbone, frame)
                del maps[0]
                self.spoil(number, maps)
                yield FrameResult(maps, 1000 + 100 * number)

    made = Engine()
    monkeypatch.setattr("bmyolo.targets.selection._one_target", lambda *_: nullcontext(made))
    return made


def test_a_match(engine, capsys):
    assert main([*COMPARE[:2], *COMPARE[1:], "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"values": 2 * VALUES, "mismatches": 0, "cycles": 1050}


def test_a_mismatch_names_the_first_layer_channel_and_pixel(engine, capsys):
    def spoil(number, maps):
        if number == 1:
            maps[4][0, 0, 0] += 1
            maps[2][7, 11, 11] += 1
            maps[2][5, 9, 3] = 99

    engine.spoil = spoil
    photo().save("second.png")
    assert main([*COMPARE[:2], "second.png", *COMPARE[2:]]) == 1
    out = capsys.readouterr().out
    assert f"3 mismatches in {2 * VALUES:,} values, 2 frames" in out
    assert "second.png, layer 2 (node 2), channel 3, pixel x=9 y=5: the engine has code 99" in out


@pytest.mark.parametrize("fault", ["no map", "wrong shape", "no result"])
def test_a_silent_target_cannot_pass(fault, engine, capsys):
    if fault == "no result":
        engine.run = lambda frames: (frame for frame in frames if False)
    engine.spoil = lambda _, maps: maps.pop(4) if fault == "no map" else maps.update({4: maps[4][:1]})
    assert main(COMPARE) == 2
    assert "the target returned no" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--on", "ref"], "always equals itself"),
        (["--report", "photo.png"], "is an input"),
        (["--waveform", "a.fst"], "end its name in .vcd"),
        (["--on", "sim", "--waveform", "a.vcd"], "use --on cocotb"),
        (["--board", "zynq"], "unknown board"),
        (["--size", "1280"], "640"),
    ],
)
def test_refusals(arguments, message, capsys):
    assert main([*COMPARE, *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_report_is_self_contained_and_keeps_text_as_text(engine):
    engine.spoil = lambda number, maps: maps[4].fill(31) if number == 8 else None
    save_model(replace(small_model(), names=("<script>", "b")), "model.safetensors")
    Path("in").mkdir()
    for number in range(9):
        photo().save(f'in/{number}"<i>.png')
    assert main(["compare", "in", *COMPARE[2:], "--report", "r.html"]) == 1
    page = Path("r.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    assert "7 of 9 frames are shown" in page and "layer 3 (node 4)" in page
    assert "<td>63,400<td>" in page
    pictures = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(pictures) == 14 and all(picture.startswith("data:image/jpeg") for picture in pictures)
    assert pictures[0] != pictures[1] and pictures[2] == pictures[3], "the frame with the mismatch comes first"


def test_the_report_holds_no_7_series_estimate_against_another_familys_chip(engine):
    assert main([*COMPARE, "--board", "ecpix5", "--report", "r.html"]) == 0
    page = Path("r.html").read_text()
    assert "Flip-flops" in page and "On the chip" not in page


def test_the_frame_rate_is_at_the_boards_clock(engine, capsys):
    assert main([*COMPARE, "--board", "ecpix5"]) == 0
    assert "at 75 MHz: 75,000.0 frames a second" in capsys.readouterr().out


def test_a_boards_own_clocks_and_engine_outrank_the_board_option(engine, capsys):
    plain, own = engine.run, EngineDescription("<mine>", SMALLEST, Clocks(80, 90))
    engine.run = lambda frames: (EngineResult(each.maps, each.cycles, engine=own) for each in plain(frames))
    assert main([*COMPARE, "--report", "r.html"]) == 0
    assert "at 80 MHz: 80,000.0 frames a second" in capsys.readouterr().out
    page = Path("r.html").read_text()
    assert "&lt;mine&gt; engine (64 add-and-compare lanes at 90 MHz)" in page and "On the chip" not in page


@pytest.mark.parametrize(("option", "name"), [("--report", "r.html"), ("--waveform", "a.vcd")])
def test_a_file_of_the_users_is_not_replaced(engine, capsys, option, name):
    Path(name).write_text("mine")
    assert main([*COMPARE, option, name]) == 2 and Path(name).read_text() == "mine"
    out, error = capsys.readouterr()
    assert not out and "--overwrite" in error


def test_a_report_replaces_its_own_or_any_with_overwrite(engine):
    Path("r.html").write_text("mine")
    assert main([*COMPARE, "--report", "r.html", "--overwrite"]) == 0 == main([*COMPARE, "--report", "r.html"])
    assert "Resources" in Path("r.html").read_text()


@pytest.fixture
def smallest_engine(monkeypatch):
    """The real RTL, at the size that compiles quickest."""
    monkeypatch.setattr("sim.engine.jobs.engine_for", lambda board: SMALLEST)


def test_the_rtl_matches_and_finds_the_references_boxes(smallest_engine, capsys):
    assert main([*COMPARE, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["values"], found["mismatches"]) == (VALUES, 0) and found["cycles"] > 0
    lines = []
    for target in ("cocotb", "ref"):
        assert main(["detect", *COMPARE[1:-1], target, "--json"]) == 0
        lines.append(capsys.readouterr().out)
    assert lines[0] == lines[1] and "score" in lines[0]


def test_a_gated_graph_with_a_lossy_frame_equals_the_reference(smallest_engine, capsys):
    model = branching_model(activation="silu")
    model = replace(model, backbone=replace(model.backbone, frame_coding="ycocg4"))
    save_model(with_gates(model, seeded_frame(64, 96)[None]), "graph.safetensors")
    assert main(["compare", "photo.png", "--model", "graph.safetensors", "--on", "cocotb", "--report", "a.html"]) == 0
    out = capsys.readouterr().out
    assert "24x16x8 added" in out and re.search(r"^0 mismatches in", out, re.MULTILINE)
    assert "24x16x8 added" in Path("a.html").read_text()


def test_a_board_file_sets_the_engine_and_both_clocks_under_cocotb(capsys):
    cycles = []
    for array_mhz in (50, 150):
        Path("mine.py").write_text(small_board(system_mhz=50, array_mhz=array_mhz))
        assert main([*COMPARE, "--board", "mine.py"]) == 0
        count, rate = re.search(r"([\d,]+) cycles .* at 50 MHz: ([\d,.]+) frames", capsys.readouterr().out).groups()
        cycles.append(int(count.replace(",", "")))
        assert rate == f"{50e6 / cycles[-1]:,.1f}"
    assert cycles[0] > 1.5 * cycles[1]


@pytest.mark.long
def test_a_waveform(smallest_engine):
    assert main([*COMPARE, "--waveform", "a.vcd"]) == 0
    assert "$enddefinitions" in Path("a.vcd").read_text()


def test_a_model_past_the_engines_limits_is_named(capsys):
    assert main([*COMPARE, "--size", "704"]) == 2
    assert capsys.readouterr().err == (
        "bmyolo: error: model.safetensors: the engine cannot take a 704x704 input; use multiples of 32 up to 640\n"
    )
