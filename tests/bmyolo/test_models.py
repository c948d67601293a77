import gzip
import io
import pickle
import zipfile

import pytest
import torch

from bmyolo.models import open_model
from ref_model.model_file import save_model
from ref_model.support.errors import UserError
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
@pytest.mark.parametrize("name", ["best.pt", "best.weights", "best.safetensors"])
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
