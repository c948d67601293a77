import subprocess
import sys
from pathlib import Path

import pytest

from bmyolo.cli.main import main
from ref_model.model_file import load_model
from tests.onnx_samples import NAMES, write_onnx
from tests.samples import photo, write_darknet

CONVERT = ["convert", "net.cfg", "net.weights", "--images", "photos", "-o", "bm.safetensors", "--effort", "0.05"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_darknet(tmp_path)
    Path("photos").mkdir()
    for angle in (0, 90, 180, 270):
        photo().rotate(angle).save(f"photos/{angle}.JPG")


def test_it_says_where_it_cut_tabulates_errors_and_writes_a_model_that_detects(capsys):
    Path("two.names").write_text("cat\r\ndog\r\n")
    assert main([*CONVERT, "--names", "two.names", "--size", "128x96", "--group", "4"]) == 0
    out, err = capsys.readouterr()
    assert "The engine runs 2 convolutions, up to layer 3" in err and "layer 4 ends the feature extractor" in err
    rows = [line.split() for line in out.splitlines() if line.endswith("%")]
    assert [row[:-1] for row in rows] == [["0", "3x3", "3", "8", "1"], ["2", "3x3", "8", "12", "4"]]
    model = load_model("bm.safetensors")
    assert (model.names, model.network.graph.width, model.network.graph.height) == (("cat", "dog"), 128, 96)
    assert main(["detect", "photos/0.JPG", "--model", "bm.safetensors", "--json"]) == 0


def test_an_onnx_file_is_converted_with_its_neck(capsys):
    write_onnx("net.onnx")
    assert main(["convert", "net.onnx", *CONVERT[3:], "--cut", "neck", "--effort", "0.01", "--group", "1"]) == 0
    model = load_model("bm.safetensors")
    assert (model.names, model.resize) == (NAMES, "letterbox") and model.backbone.gates
    assert "silu" in {layer.activation for layer in model.backbone.layers}
    assert main(["detect", "photos/0.JPG", "--model", "bm.safetensors"]) == 0


@pytest.mark.parametrize(("text", "groups"), [("8", [1, 8]), ("ALL", [1, 0]), ("all, 3", [0, 3])])
def test_group_sizes(text, groups):
    assert main([*CONVERT, "--group", text]) == 0
    assert [layer.group for layer in load_model("bm.safetensors").backbone.layers] == groups


def test_it_replaces_only_its_own_output_unless_told_to(capsys):
    Path("other.weights").write_bytes(weights := Path("net.weights").read_bytes())
    assert main([*CONVERT, "-o", "other.weights"]) == 2
    assert "--overwrite" in capsys.readouterr().err and Path("other.weights").read_bytes() == weights
    Path("bm.safetensors").write_bytes(b"someone else's")
    assert [main(CONVERT), main([*CONVERT, "--overwrite"]), main(CONVERT)] == [2, 0, 0]
    assert main([*CONVERT, "-o", "net.weights", "--overwrite"]) == 2


def test_the_errors_on_a_lone_photo_are_not_called_held_out(capsys):
    for angle in (90, 180, 270):
        Path(f"photos/{angle}.JPG").unlink()
    assert main(CONVERT) == 0
    assert "error on the one photo that it was fitted on" in capsys.readouterr().out


def test_a_poor_fit_points_to_training(capsys):
    main([*CONVERT, "--group", "1"])
    assert "bmyolo train" not in capsys.readouterr().out
    main([*CONVERT, "--group", "all,all"])
    assert "bmyolo train" in capsys.readouterr().out


@pytest.mark.parametrize(
    "option", ["--group=0", "--group=four", "--group=4,", "--effort=0", "--effort=nan", "--effort=x"]
)
def test_a_bad_number_is_one_line(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*CONVERT, option])
    [line] = capsys.readouterr().err.splitlines()
    assert option.split("=")[0] in line


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "net.weights"], "net.weights: this is an input"),
        (["-o", "photos/0.JPG"], "this is an input"),
        (["--images", "nowhere"], "nowhere: no such folder"),
        (["--group", "1,4,4"], "3 group sizes for a backbone of 2"),
        (["--size", "1024"], "net.cfg: the engine cannot take a 1024x1024 input"),
        (["--fps", "100000"], "frames a second at most, not 100000"),
        (["--fps", "0"], "the frame rate must be above 0"),
        (["--board", "basys3"], "unknown board 'basys3'"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(options, message, capsys):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert main([*CONVERT, *options]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_it_needs_no_pytorch():
    script = f"import sys; sys.modules['torch'] = None; from bmyolo.cli.main import main; sys.exit(main({CONVERT}))"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    assert load_model("bm.safetensors").backbone
