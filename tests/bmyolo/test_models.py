import gzip
import io
import pickle
import subprocess
import sys
import zipfile

import pytest
import torch

from bmyolo.models import open_model
from ref_model.model_file import save_model
from ref_model.support.errors import UserError
from tests.onnx_samples import NAMES, write_onnx
from tests.samples import small_model, write_darknet


def torch_bytes(**options):
    torch.save({"weight": torch.zeros(3)}, file := io.BytesIO(), **options)
    return file.getvalue()


def zip_bytes(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return file.getvalue()


FILES = [
    (r"a PyTorch file; .*`yolo export model=\S+best.\w+ format=onnx`.*`bmyolo train`", torch_bytes()),
    ("a PyTorch file", torch_bytes()[:100]),
    ("a PyTorch file", torch_bytes(_use_new_zipfile_serialization=False)),
    ("a Python pickle", pickle.dumps({})),
    ("a TensorFlow Lite model", b"\x1c\0\0\0TFL3" + bytes(40)),
    ("a Keras model", zip_bytes("metadata.json", "config.json", "model.weights.h5")),
    ("an HDF5 file", b"\x89HDF\r\n\x1a\n" + bytes(40)),
    ("a zip archive; unpack it", zip_bytes("net.weights")),
    ("a gzip archive", gzip.compress(b"weights")),
]


@pytest.mark.parametrize(("kind", "contents"), FILES, ids=[kind[:16] for kind, _ in FILES])
@pytest.mark.parametrize("name", ["best.pt", "best.weights", "best.safetensors", "best.onnx"])
def test_another_tool_s_file_is_named_by_its_contents(kind, contents, name, tmp_path):
    cfg, _ = write_darknet(tmp_path)
    (file := tmp_path / name).write_bytes(contents)
    for model, weights in ((file, None), (cfg, file), (None, file), (file, file)):
        with pytest.raises(UserError, match=f"{name}: this is {kind}"):
            open_model(model, weights)


def test_our_own_files_in_the_wrong_place_are_named(tmp_path):
    cfg, weights = write_darknet(tmp_path)
    with pytest.raises(UserError, match="a Darknet weights file; give it as --weights"):
        open_model(weights.rename(tmp_path / "renamed.bin"))
    save_model(small_model(), weights)
    with pytest.raises(UserError, match=r"a safetensors file; .* --model"):
        open_model(cfg, weights)


def test_a_header_length_that_looks_like_a_pickle_is_not_one(tmp_path):
    (tmp_path / "a").write_bytes((0x0280).to_bytes(8, "little") + b'{"__metadata__":{}}'.ljust(0x0280))
    with pytest.raises(UserError, match="not a bmyolo model"):
        open_model(tmp_path / "a")


@pytest.mark.parametrize("name", ["a.onnx", "a.bin", "a.safetensors"])
def test_an_onnx_file_is_known_by_its_contents(name, tmp_path):
    path = write_onnx(tmp_path / "a.onnx").rename(tmp_path / name)
    assert (open_model(path).names, open_model(str(path)).resize) == (NAMES, "letterbox")


def test_an_onnx_file_takes_no_weights(tmp_path):
    (cfg, weights), path = write_darknet(tmp_path), write_onnx(tmp_path / "a.onnx")
    for pair in ((path, weights), (cfg, path), (None, path)):
        with pytest.raises(UserError, match=r"a\.onnx: this is an ONNX model; .* give it alone"):
            open_model(*pair)


@pytest.mark.parametrize(("length", "message"), [(0, "no ONNX graph"), (3000, "truncated"), (None, "no such file")])
def test_a_broken_onnx_file(length, message, tmp_path):
    if length is not None:
        (tmp_path / "a.onnx").write_bytes(write_onnx(tmp_path / "whole.onnx").read_bytes()[:length])
    with pytest.raises(UserError, match=message):
        open_model(tmp_path / "a.onnx")


def test_other_models_do_not_load_the_onnx_package():
    code = "import sys, bmyolo; bmyolo.Detector(); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
