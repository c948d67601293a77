import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bmyolo import Detector
from bmyolo.cli.main import main
from bmyolo.media.inputs import Inputs
from bmyolo.media.video import read_video
from ref_model.model_file import load_model, save_model
from tests.onnx_samples import NAMES, write_onnx
from tests.samples import photo, workspace, write_darknet, write_video


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    workspace(tmp_path, monkeypatch)


def detect(*arguments):
    return main(["detect", *arguments, "--model", "model.safetensors", "--score", "0.7"])


def expected(image="photo.png"):
    found = Detector("model.safetensors", score=0.7).detect(image)
    assert found
    return found


def json_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_by_default_it_prints_and_draws(capsys):
    assert detect("photo.png") == 0
    assert f"photo.png: {len(expected())} objects" in capsys.readouterr().out
    [result] = Detector("model.safetensors", score=0.7).stream(["photo.png"])
    assert np.array_equal(Image.open("runs/detect/photo.boxes.png"), result.annotated())
    assert detect(".", "--json") == 0
    assert [line["source"] for line in json_lines(capsys)] == ["photo.png"], "its own drawings are not inputs"


def test_json_lines(capsys):
    assert detect("photo.png", "--json") == 0
    [line] = json_lines(capsys)
    assert list(line) == ["source", "detections"]
    for found, wanted in zip(line["detections"], expected(), strict=True):
        assert found == {
            "name": wanted.name,
            "score": pytest.approx(wanted.score, abs=1e-4),
            "box": pytest.approx(wanted.box, abs=0.01),
        }
    assert files(".") == ["model.safetensors", "photo.png"]


def test_the_float_network(tmp_path, capsys):
    write_darknet(tmp_path)
    Path("a.names").write_text("x\ny\n")
    model = ["--model", "net.cfg", "--weights", "net.weights", "--names", "a.names"]
    assert main(["detect", "photo.png", *model, "--classes", "y", "--size", "128x64", "--json"]) == 0
    assert {found["name"] for found in json_lines(capsys)[0]["detections"]} == {"y"}


def test_coco_results_and_yolo_text():
    os.rename("photo.png", "000139.png")
    assert detect("000139.png", "--coco", "r.json", "--yolo", "labels", "--yolo-scores") == 0
    rows, lines = json.loads(Path("r.json").read_text()), np.loadtxt("labels/000139.txt")
    for row, line, wanted in zip(rows, lines, expected("000139.png"), strict=True):
        x0, y0, x1, y1 = wanted.box
        assert (row["image_id"], row["category_id"]) == (139, {"cat": 17, "traffic light": 10}[wanted.name])
        assert row["bbox"] == pytest.approx([x0, y0, x1 - x0, y1 - y0], abs=0.01)
        fractions = [(x0 + x1) / 240, (y0 + y1) / 160, (x1 - x0) / 120, (y1 - y0) / 80]
        assert line == pytest.approx([wanted.class_index, *fractions, wanted.score], abs=1e-5)


def test_inputs_with_one_base_name_keep_their_own_outputs():
    for name in ("a/dog.png", "a/dog.JPG", "a/sub/dog.png", "b/Dog.png", "b/dog-2.png", "b/猫 1.gif"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        photo().save(name)
    assert detect("a", "b", "-o", "out", "--yolo", "labels", "--coco", "r.json") == 0
    stems = ["Dog-3", "dog-2-2", "dog-2", "dog", "sub/dog", "猫 1"]
    assert [name.split(".")[0] for name in files("out")] == [name.split(".")[0] for name in files("labels")] == stems
    assert {row["image_id"] for row in json.loads(Path("r.json").read_text())} == set(stems)


def test_unreadable_inputs_are_reported_and_the_rest_run(capsys):
    Path("bad.jpg").write_text("no")
    Path("bad.mp4").write_text("no")
    assert detect("bad.jpg", "gone.jpg", "photo.png", "bad.mp4", "--json") == 1
    captured = capsys.readouterr()
    assert [json.loads(line)["source"] for line in captured.out.splitlines()] == ["photo.png"]
    assert sorted(line.split(": ")[2] for line in captured.err.splitlines()) == ["bad.jpg", "bad.mp4", "gone.jpg"]


def test_a_run_that_reads_nothing_keeps_the_old_results(capsys):
    Path("bad.jpg").write_text("no")
    Path("r.json").write_text("old")
    assert detect("bad.jpg", "--coco", "r.json", "--overwrite") == 2
    assert Path("r.json").read_text() == "old"
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "photo.png"], "is an input"),
        (["-o", "link.png"], "is an input"),
        (["--coco", "model.safetensors"], "is an input"),
        (["--yolo", "."], "photo.txt: it exists"),
        (["--coco", "."], "is a folder"),
        (["-o", "photo.txt"], "no folder that you can write in"),
        (["-o", "a.mp4"], "end its name in .jpg"),
        (["-o", "a.png", "--coco", "a.png"], "two outputs"),
        (["link.png", "-o", "a.png"], "cannot hold 2 inputs"),
    ],
)
def test_nothing_of_the_users_is_overwritten(arguments, message, capsys):
    Path("photo.txt").write_text("0 0.5 0.5 1 1\n")
    Path("link.png").symlink_to("photo.png")
    before = {name: Path(name).read_bytes() for name in files(".")}
    assert detect("photo.png", *arguments) == 2
    assert message in capsys.readouterr().err
    assert {name: Path(name).read_bytes() for name in files(".")} == before


def test_videos(tmp_path, capsys):
    for name in ("a.mp4", "b.mkv"):
        write_video(tmp_path / name)
    assert detect("a.mp4", "photo.png", "b.mkv", "--frames", "4", "--json", "-o", "out", "--yolo", "labels") == 0
    lines = json_lines(capsys)
    assert [line.get("time") for line in lines] == [0, 0.1, 0.2, 0.3, None, 0, 0.1, 0.2, 0.3]
    assert lines[0]["detections"] == lines[4]["detections"] != lines[1]["detections"]
    assert files("out") == ["a.boxes.mp4", "b.boxes.mp4", "photo.boxes.png"]
    assert len(list(read_video(Path("out/b.boxes.mp4")))) == 4
    assert files("labels/a") == [f"00000{n}.txt" for n in range(4)]


@pytest.mark.parametrize(("source", "status", "kept"), [("camera:0", 0, ["out.mp4"]), ("a.mp4", 130, [])])
def test_ctrl_c_ends_a_cameras_run_but_abandons_a_files(source, status, kept, tmp_path, monkeypatch):
    def interrupted(*_):
        yield from read_video(write_video(tmp_path / "b.mp4"))
        raise KeyboardInterrupt

    Path("a.mp4").touch()
    monkeypatch.setattr("bmyolo.media.video.read_camera", interrupted)
    monkeypatch.setattr("bmyolo.media.video.read_video", interrupted)
    assert detect(source, "-o", "new/out.mp4") == status
    assert files("new") == kept
    assert all(len(list(read_video(Path("new", name)))) == 6 for name in kept)


def test_only_cameras_are_streamed_live(tmp_path, monkeypatch, capsys):
    def stream(detector, images, **options):
        for result in plain(detector, images, **options):
            modes.append(options["live"])
            yield result

    modes, plain, video = [], Detector.stream, write_video(tmp_path / "a.mp4")
    monkeypatch.setattr(Detector, "stream", stream)
    monkeypatch.setattr("bmyolo.media.video.read_camera", lambda name, limit: read_video(video, limit))
    assert detect("photo.png", "a.mp4", "camera:0", "photo.png", "--frames", "3", "--json") == 0
    assert modes == [False] * 4 + [True] * 3 + [False]
    assert "mean latency" in capsys.readouterr().err


def test_a_command_can_be_repeated(tmp_path):
    write_video(tmp_path / "a.mp4")
    for _ in range(2):
        assert detect("photo.png") == 0
        assert detect("photo.png", "a.mp4", "-o", "out", "--coco", "r.json", "--yolo", "labels") == 0


@pytest.mark.parametrize(
    ("option", "name"),
    [("-o", "other.jpg"), ("--coco", "labels.json"), ("--coco", "b.safetensors"), ("--coco", "b.png")],
)
def test_other_files_and_other_kinds_of_output_need_overwrite(option, name, capsys):
    photo().save("other.jpg")
    Path("labels.json").write_text('{"images": []}')
    save_model(load_model("model.safetensors"), "b.safetensors")
    assert detect("photo.png", "-o", "b.png") == 0
    before = Path(name).read_bytes()
    assert detect("photo.png", option, name) == 2
    assert "add --overwrite" in capsys.readouterr().err and Path(name).read_bytes() == before
    assert detect("photo.png", option, name, "--overwrite") == 0
    assert Path(name).read_bytes() != before


def test_a_shorter_run_leaves_no_frames_of_a_longer_one(tmp_path):
    write_video(tmp_path / "a.mp4")
    assert detect("a.mp4", "--yolo", "labels") == 0
    Path("labels/a/classes.txt").touch()
    assert detect("a.mp4", "--yolo", "labels", "--frames", "2") == 0
    assert files("labels/a") == ["000000.txt", "000001.txt", "classes.txt"]


def test_a_corrected_frame_stops_the_run_before_it_starts_and_is_never_deleted(tmp_path, capsys):
    write_video(tmp_path / "a.mp4")
    assert detect("a.mp4", "--yolo", "labels") == 0
    corrected = Path("labels/a/000004.txt")
    corrected.write_text("0 0.5 0.5 1 1\n")
    before = {name: Path(name).read_bytes() for name in files(".")}
    assert detect("a.mp4", "--yolo", "labels", "--yolo-scores") == 2
    assert f"{corrected}: it has been changed" in capsys.readouterr().err
    assert {name: Path(name).read_bytes() for name in files(".")} == before
    assert detect("a.mp4", "--yolo", "labels", "--frames", "1", "--overwrite") == 0
    assert files("labels/a") == ["000000.txt", "000004.txt"] and str(corrected) in capsys.readouterr().err


def test_an_image_may_not_take_a_frames_file(tmp_path, capsys):
    Path("in/a").mkdir(parents=True)
    write_video(tmp_path / "in" / "a.mp4")
    photo().save("in/a/000002.png")
    assert detect("in", "--yolo", "labels") == 2
    assert "both an image and a frame" in capsys.readouterr().err


def test_sigterm_leaves_no_partial_file(tmp_path):
    code = """
import sys, time
from bmyolo.cli.main import main
from bmyolo.media import video

def stalled(*arguments, read=video.read_video):
    yield from read(*arguments)
    print("stalled", flush=True)
    time.sleep(100)

video.read_video = stalled
sys.exit(main())
"""
    write_video(tmp_path / "a.mp4", frames=40)  # enough for the encoder to begin its file
    command = ["detect", "a.mp4", "--model", "model.safetensors", "-o", "out", "--coco", "out/r.json"]
    with subprocess.Popen([sys.executable, "-c", code, *command], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        begun = files("out")
        process.terminate()
    assert len(begun) == 2 and process.returncode == 128 + signal.SIGTERM and files("out") == []


@pytest.mark.parametrize(("suffix", "limit"), [(".webp", 16_383), (".jpg", 65_500), (".mp4", 16_384)])
def test_an_encoders_size_limit_gets_one_line(suffix, limit, capsys):
    for width, status in ((limit + 1, 2), (limit, 0)):
        source, kind = ("wide.mjpeg", "JPEG") if suffix == ".mp4" else ("wide.png", "PNG")
        Image.new("RGB", (width, 2)).save(source, kind)
        assert detect(source, "-o", f"out/a{suffix}", "--json") == status
        if status:
            [line] = capsys.readouterr().err.splitlines()
            assert f"{width}x2 pixels is past the limit of {limit:,}" in line and not Path("out").exists()


def test_a_folders_other_files_are_named(capsys):
    Path("in").mkdir()
    photo().save("in/a.jpg")
    Path("in/b.HEIC").touch()
    assert detect("in", "--json") == 0
    assert "in: skipped 1 file that cannot be read here: b.HEIC" in capsys.readouterr().err


def test_the_frames_to_come_are_counted(tmp_path):
    write_video(tmp_path / "a.mp4")
    Path("bad.mp4").touch()
    for arguments, limit, total in [(["bad.mp4"], None, 7), (["camera:0"], 4, 9), (["camera:0"], None, None)]:
        with Inputs(["photo.png", "a.mp4", *arguments], limit).progress() as bar:
            assert bar.total == total


def test_an_onnx_file_at_another_size(capsys):
    write_onnx(Path("a.onnx"))
    assert main(["detect", "photo.png", "--model", "a.onnx", "--size", "128", "--json"]) == 0
    found = Detector("a.onnx", size=128, resize="letterbox").detect("photo.png")
    assert found and {detection.name for detection in found} <= set(NAMES)
    assert json_lines(capsys)[0]["detections"] == [detection.as_json() for detection in found]
