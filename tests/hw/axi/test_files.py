import json
import re
from dataclasses import replace
from unittest.mock import patch

import pytest

from hw.axi import export
from hw.axi.__main__ import main
from hw.axi.registers import shape_code
from hw.compiler import compile_program
from hw.config import SMALLEST
from ref_model.model_file import save_model
from ref_model.support.errors import UserError
from sim.verify.networks import SHAPES
from tests.samples import small_model


@pytest.fixture
def folder(tmp_path):
    with patch("hw.axi.top.axi_sources", return_value={}):  # test_top.py runs the Verilog
        export(SMALLEST, "generic", tmp_path)
    save_model(small_model(), tmp_path / "m.safetensors")
    return tmp_path


def run(folder, *options):
    return main([str(folder / "m.safetensors"), "--engine", str(folder), *options])


def defines(path):
    return {name: int(number, 16) for name, number in re.findall(r"#define BM_(\w+) (0x\w+)u", path.read_text())}


def test_the_image_and_both_layouts_are_the_compiler_s(folder):
    assert run(folder, "--size", "96", "32") == 0
    backbone = small_model().backbone
    program, layout = compile_program(backbone, SMALLEST, 32, 96, 2), json.loads((folder / "model.json").read_text())
    header, node = defines(folder / "bm_model.h"), backbone.outputs[0]
    assert (folder / "model.bin").read_bytes() == program.image
    assert layout["memory_bytes"] == header["MODEL_MEMORY_BYTES"] == 16 * program.end
    assert layout["slots"][1]["entry"] == header["SLOT1_ENTRY"] == 16 * program.slots[1].entry
    offset = layout["slots"][1]["maps"][str(node)]["offset"]
    assert offset == header[f"SLOT1_MAP{node}_OFFSET"] == 16 * program.slots[1].maps[node].address
    assert header["MODEL_SHAPE"] == defines(folder / "bm_engine.h")["SHAPE"]


def test_engines_that_need_other_images_have_other_codes():
    engines = {*SHAPES, replace(SMALLEST, map_depth=2048), replace(SMALLEST, weight_depth=1024)}
    assert len({shape_code(config) for config in engines}) == len(engines)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{", "[", "does not describe an engine"),
        ('"pixels": 4', '"pixels": "4"', "does not describe an engine"),
        ('"pixels": 4', '"pixels": true', "does not describe an engine"),
        ('"pixels": 4', '"pixels": 5', "pixels must be in 2..64"),
        ('"identity": ', '"identity": 9', "export the engine again"),
    ],
)
def test_a_damaged_description_gets_one_line(folder, capsys, old, new, message):
    path = folder / "engine.json"
    path.write_text(path.read_text().replace(old, new))
    assert run(folder) == 2 and not (folder / "model.bin").exists()
    error = capsys.readouterr().err
    assert message in error and "engine.json" in error and error.count("\n") == 1


def test_an_earlier_release_s_export_is_named_as_such_whatever_its_fields(folder, capsys):
    (folder / "engine.json").write_text(json.dumps({"identity": 0x424D_0001, "engine": {"pixels": 4}}))
    assert run(folder) == 2 and "export the engine again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--size", "100", "32"], "multiples of 32"), (["--slots", "0"], "1..16"), (["--engine", "none"], "is missing")],
)
def test_bad_options_are_named(folder, capsys, options, message):
    assert run(folder, *options) == 2 and message in capsys.readouterr().err


def test_the_model_is_never_overwritten(folder, capsys):
    model = (folder / "m.safetensors").rename(folder / "model.bin")
    before = model.read_bytes()
    for options in ([], ["--overwrite"]):
        assert main([str(model), "--engine", str(folder), *options]) == 2 and model.read_bytes() == before
        assert "input" in capsys.readouterr().err


def test_an_image_replaces_only_an_earlier_one_unless_told_to(folder, capsys):
    assert run(folder) == 0 and run(folder, "--slots", "1") == 0
    image = (folder / "model.bin").read_bytes()
    (folder / "bm_model.h").write_text("mine")
    assert run(folder) == 2 and "--overwrite" in capsys.readouterr().err
    assert (folder / "bm_model.h").read_text() == "mine" and (folder / "model.bin").read_bytes() == image
    assert run(folder, "--overwrite") == 0 and "MODEL_SHAPE" in defines(folder / "bm_model.h")


def test_an_export_replaces_and_removes_only_its_own_files_unless_told_to(tmp_path):
    def export_modules(*names, **options):
        with patch("hw.axi.top.axi_sources", return_value=dict.fromkeys(names, "generated")):
            export(SMALLEST, "generic", tmp_path, **options)

    (tmp_path / "bm_wrapper.v").write_text("mine")
    export_modules("bm_unit.v", "bm_relay9.v")
    export_modules("bm_unit.v", "bm_relay7.v")
    assert {path.name for path in tmp_path.glob("*.v")} == {"bm_unit.v", "bm_relay7.v", "bm_wrapper.v"}
    (tmp_path / "bm_unit.v").write_text("edited")
    with pytest.raises(UserError, match="--overwrite"):
        export_modules("bm_unit.v")
    assert (tmp_path / "bm_unit.v").read_text() == "edited" and (tmp_path / "bm_relay7.v").exists()
    export_modules("bm_unit.v", overwrite=True)
    assert (tmp_path / "bm_unit.v").read_text() == "generated"
