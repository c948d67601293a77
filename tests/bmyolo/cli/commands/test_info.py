import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bmyolo.cli.main import main
from hw.estimates.host import Host
from ref_model.model_file import save_model
from tests.board_files import small_board
from tests.onnx_samples import write_onnx
from tests.samples import CFG, photo, small_model, workspace, write_darknet


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    workspace(tmp_path, monkeypatch)


def facts(capsys, *arguments, status=0):
    assert main(["info", *arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_it_gives_groups_and_speed(capsys):
    large = facts(capsys, "model.safetensors", "--size", "640")
    small = facts(capsys, "model.safetensors", "--size", "640", "--board", "arty_a7_35")
    assert large["groups"] == [1, 4, 0]
    assert large["runs"]
    assert large["cycles"] == sum(layer["cycles"] for layer in large["layers"]) < small["cycles"]
    assert large["gops"] == pytest.approx(small_model().backbone.terms(640, 640) / large["cycles"] / 5)


@pytest.fixture
def host(monkeypatch):
    """Sets the host's speed, in seconds for a multiply-add, in place of measuring it."""
    return lambda seconds: monkeypatch.setattr("hw.estimates.host.measure_host", lambda: Host(seconds, 5e-6, 4, 1))


@pytest.mark.parametrize(
    ("board", "simulated", "limit"), [("arty_a7", 45.3, "download"), ("arty_a7_35", 20.5, "engine")]
)
def test_the_stock_networks_rate_is_the_one_that_bench_system_simulates(capsys, host, board, simulated, limit):
    host(1e-11)
    found = facts(capsys, "yolov3-tiny", "--board", board)
    assert (found["stream_fps"], found["limited_by"]) == (pytest.approx(simulated, rel=0.05), limit)
    assert (found["bytes_up"], found["bytes_down"]) == (416 * 416, (26 * 26 * 256 + 13 * 13 * 1024) * 6 // 8)
    assert found["host_share"] == pytest.approx(0.913 / 2.782, rel=1e-3)
    assert found["latency_ms"] == pytest.approx(sum(found["stages_ms"].values()))
    assert found["live_fps"] <= found["stream_fps"] < found["frames_per_second"]


@pytest.mark.parametrize(
    ("seconds", "words"), [(3e-12, ["by the download", "SLOWER than"]), (1e-10, ["by this host", "faster than"])]
)
def test_it_leads_with_the_users_rate_and_compares_the_host_alone(capsys, host, seconds, words):
    host(seconds)
    found = facts(capsys, "yolov3-tiny")
    assert found["slower_than_host"] == (found["stream_fps"] < found["host_alone_fps"]) == (seconds == 3e-12)
    main(["info", "yolov3-tiny"])
    text = capsys.readouterr().out
    assert all(each in text for each in words)
    assert text.split(" frames a second")[0].endswith(f"{found['stream_fps']:.1f}")


def test_with_the_neck_on_the_engine_only_open_cells_come_back(capsys, host):
    host(1e-11)
    found = facts(capsys, "yolov3-tiny", "--cut", "neck")
    assert (found["frame_coding"], len(found["groups"]), len(found["layers"])) == ("ycocg6", 11, 13)
    assert found["bytes_down"] < 30_000 and found["host_share"] == pytest.approx(0.066 / 2.782, rel=0.01)
    assert found["stream_fps"] > 60 and found["stages_ms"]["head"] < 1


def test_an_onnx_file_is_sized_for_the_boards_own_group(capsys):
    write_onnx(Path("net.onnx"), "v8")
    usual, exact = (
        facts(capsys, "net.onnx", "--cut", "neck", "--board", name) for name in ("arty_a7", "arty_a7:exact")
    )
    assert (set(usual["groups"]), set(exact["groups"]), usual["resize"]) == ({1, 4}, {1}, "letterbox")


def test_a_serial_link_goes_at_its_baud_rate(capsys, host):
    host(1e-11)
    usual, slow = facts(capsys, "--link", "serial"), facts(capsys, "--baud", "115200")
    for found, baud in [(usual, 3_000_000), (slow, 115_200)]:
        assert 0.95 < found["stream_fps"] * found["bytes_up"] / (baud / 10) < 1


def test_the_speed_is_at_the_boards_clocks(capsys):
    found = facts(capsys, "model.safetensors", "--board", "ecpix5")
    assert (found["system_mhz"], found["array_mhz"]) == (75, 112.5)
    assert found["frames_per_second"] == pytest.approx(75e6 / found["cycles"])


def test_it_starts_without_the_generators():
    slow = {"amaranth", "litex", "numba", "onnxruntime"}
    script = f"import sys; from bmyolo.cli.main import main; main(['info']); print({slow} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("of memory.\nset()\n")


def test_it_says_why_a_model_does_not_run(capsys):
    assert "multiples of 32 up to 640" in facts(capsys, "model.safetensors", "--size", "672", status=1)["reason"]
    assert main(["info", "model.safetensors", "--size", "672"]) == 1
    assert "It does not run on arty_a7" in capsys.readouterr().out


def test_names_cannot_drive_the_terminal(capsys, tmp_path):
    save_model(replace(small_model(), names=("cat", "a\x1b[2Jb")), tmp_path / "odd.safetensors")
    main(["info", "odd.safetensors"])
    assert "\x1b" not in "".join(capsys.readouterr())


def test_an_unknown_board_is_one_line(capsys):
    assert main(["info", "model.safetensors", "--board", "zed"]) == 2
    assert "choose from arty_a7" in capsys.readouterr().err


def test_a_built_in_network_is_sized_with_no_weights(capsys):
    usual, coarse = facts(capsys, "yolov3-tiny"), facts(capsys, "yolov3-tiny", "--group", "all", "--size", "320")
    assert (usual["groups"], len(usual["names"]), usual["width"]) == ([1, 4, 4, 4, 4, 4, 4], 80, 416)
    assert (coarse["groups"], coarse["width"]) == ([1, 0, 0, 0, 0, 0, 0], 320)
    assert main(["info", "yolov3-tiny"]) == 0
    assert "The engine runs 7 convolutions, up to layer 12" in capsys.readouterr().out


def test_a_cfg_is_sized_as_its_converted_model_is(capsys):
    cfg, weights = write_darknet(Path())
    Path("mine.py").write_text(small_board())
    Path("photos").mkdir()
    for angle in (0, 90, 180, 270):
        photo().rotate(angle).save(f"photos/{angle}.png")
    options = ["--group", "8", "--board", "mine.py"]
    before = facts(capsys, str(cfg), *options)
    converting = ["convert", str(cfg), str(weights), "--images", "photos", "-o", "m.safetensors", "--effort", "0.01"]
    assert main([*converting, *options]) == 0
    capsys.readouterr()
    assert before.pop("cut") and before == facts(capsys, "m.safetensors", "--board", "mine.py")
    assert (before["board"], before["groups"]) == ("mine", [1, 8])


def test_a_network_that_the_engine_cannot_start_gets_the_reason(capsys):
    Path("LINEAR.CFG").write_text(CFG.replace("size=3", "size=5", 1))
    assert "layer 0 is 5x5" in facts(capsys, "LINEAR.CFG", status=1)["reason"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model.safetensors --group 4", "only with a cfg"),
        ("model.safetensors --cut neck", "only with a cfg"),
        ("yolov3-tiny --group 4,4", "2 group sizes for a backbone of 7"),
        ("--link ethernet --baud 9600", "is for a serial line"),
        ("tiny.weights", "give its cfg"),
        ("absent.cfg", "no such file"),
    ],
)
def test_what_cannot_be_sized_is_refused(capsys, arguments, words):
    assert main(["info", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
