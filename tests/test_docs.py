"""The manual's commands parse, its quick ones and its examples run, and the files and names in it exist."""

import json
import pkgutil
import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from bmyolo import Detector
from bmyolo.cli.main import build_parser, main
from bmyolo.convert import convert
from hw import build
from hw.axi import __main__ as axi
from hw.config import SMALLEST, WORD_CHANNELS
from hw.instructions import code_bytes
from ref_model.fixed import run_backbone
from ref_model.model_file import load_model, save_model
from tests.manual import PAGES, ROOT, TUTORIAL, blocks, commands
from tests.onnx_samples import write_onnx
from tests.samples import CFG, photo, small_graph, small_model, weights_bytes, write_video

PACKAGES = ("ref_model", "boards", "hw", "sim", "bmyolo")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def is_quick(command):
    return command.split()[0] in ("detect", "compare", "eval", "info") and not re.search(
        "camera|udp|sim|g8|parts", command
    )


def example(page):
    (text,) = blocks(ROOT / "docs" / page, "python")
    return text


def run_example(page, **given):
    exec(example(page), given)
    return given


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """Small stand-ins for the files that the manual names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sim.engine.jobs.engine_for", lambda board: SMALLEST)
    save_model(replace(small_model(), names=("person", "car")), "tiny.safetensors")
    for name in ("dog.jpg", "eagle.jpg", "photo.jpg", "photos/a.jpg", "val/1.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        photo().save(name)
    write_video("clip.mp4")
    write_onnx("yolov8n.onnx")
    labels = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 120, "height": 80}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [5, 5, 40, 40]}],
        "categories": [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
    }
    Path("val.json").write_text(json.dumps(labels))
    Path("my_board.py").write_text(example("boards.md"))


def test_every_command_parses():
    for program, parser in (("bmyolo", build_parser()), ("python -m hw.build", build.parser())):
        assert commands(program)
        for command in commands(program):
            parser.parse_args(shlex.split(command))


@pytest.mark.parametrize("command", [*filter(is_quick, commands("bmyolo", {*PAGES} - {TUTORIAL}))])
def test_quick_commands_run(users_folder, command):
    assert main(shlex.split(command)) == 0


def test_every_page_with_a_python_example_has_a_test_of_it():
    tested = {"usage.md", "model-format.md", "convert.md", "training.md", "axi.md", "boards.md", TUTORIAL.name}
    assert {page.name for page in PAGES if blocks(page, "python")} == tested


def test_the_api_example_runs(users_folder):
    run_example("usage.md")
    assert Path("1.png").is_file()


def test_the_model_file_example_writes_the_same_bytes(users_folder):
    run_example("model-format.md")
    assert Path("copy.safetensors").read_bytes() == Path("tiny.safetensors").read_bytes()


def test_the_conversion_example_makes_a_bm_model(users_folder, monkeypatch):
    Path("tiny.safetensors").unlink()
    Path("yolov3-tiny").write_text(CFG)  # a file is taken before the built-in network of its name
    Path("yolov3-tiny.weights").write_bytes(weights_bytes(small_graph()))
    monkeypatch.setattr("bmyolo.convert.convert", partial(convert, effort=0.02))
    run_example("convert.md")
    first, *others = (layer.group for layer in load_model("tiny.safetensors").backbone.layers)
    assert (first, {*others}) == (1, {4})


def test_the_pytorch_example_learns_and_exports_a_layer():
    made = run_example("training.md")
    assert any(parameter.grad.any() for parameter in made["conv"].parameters())
    assert (made["layer"].filters, made["layer"].group, made["layer"].activation) == (32, 8, "relu")


def test_the_board_example_is_the_board_that_info_sizes(users_folder, capsys):
    assert main(["info", "--board", "my_board.py", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["board"], facts["array_mhz"]) == ("my_board", 125)


def test_the_axi_example_finds_the_detectors_boxes(users_folder):
    page = [ROOT / "docs/axi.md"]
    [export], [pack] = commands("python -m hw.build", page), commands("python -m hw.axi", page)
    assert build.main([*shlex.split(export), "--size", "small"]) == 0
    assert axi.main(shlex.split(pack)) == 0
    layout, detector = json.loads(Path("engine/model.json").read_text()), Detector("tiny.safetensors")
    memory = bytearray(layout["memory_bytes"])

    def run_engine(entry):
        """The reference stands in for the engine, with the layout of memory that the page describes."""
        [slot] = (slot for slot in layout["slots"] if slot["entry"] == entry)
        shape = layout["height"], layout["width"], 3
        frame = np.frombuffer(memory, np.uint8, np.prod(shape), slot["frame"]).reshape(shape)
        maps = run_backbone(detector.model.backbone, frame)
        for node, place in slot["maps"].items():
            codes = np.pad(maps[int(node)], [(0, 0), (0, 0), (0, -place["channels"] % WORD_CHANNELS)])
            planes = np.split(code_bytes(codes), codes.shape[2] // WORD_CHANNELS, axis=2)
            memory[place["offset"] : place["offset"] + place["bytes"]] = np.stack(planes).tobytes()

    detections = run_example("axi.md", memory=memory, run_engine=run_engine)["detections"]
    assert detections and detections == detector.detect("dog.jpg")


@each_page
def test_links_lead_somewhere(page):
    text = page.read_text()
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert section in (re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings), section
    for file in re.findall(r'<img src="([^"]+)"', text):
        assert (page.parent / file).is_file(), file


@each_page
def test_named_paths_exist(page):
    folders = "|".join((*PACKAGES, "tests", "benchmarks", "docs"))
    for path in re.findall(rf"(?<![\w/.-])(?:{folders})/(?:[\w./*-]*[\w/*])?", page.read_text()):
        assert any(ROOT.glob(path)), path


@each_page
def test_named_modules_and_classes_exist(page):
    for name in re.findall(rf"`((?:{'|'.join(PACKAGES)})(?:\.\w+)+)`", page.read_text()):
        if name != "bmyolo.bit":
            pkgutil.resolve_name(name)


def test_the_module_map_has_every_part_of_every_package():
    text = (ROOT / "CONTRIBUTING.md").read_text()
    for package in PACKAGES:
        for part in ROOT.glob(f"{package}/*/__init__.py"):
            assert f"`{package}/{part.parent.name}/`" in text
