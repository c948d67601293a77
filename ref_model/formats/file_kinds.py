"""Telling what a model file is by its first bytes, whatever its name. Nothing in it is unpacked or run."""

import re
import shlex
from pathlib import Path

from ..support.errors import UserError
from ..support.reading import download_fault, file_size

DARKNET_WEIGHTS, SAFETENSORS, ONNX = "a Darknet weights file", "a safetensors file", "an ONNX model"
_SNIFFED_BYTES = 512
_ZIP = rb"PK\x03\x04.{26}"  # the first member's name follows
_CANNOT_READ = (
    "bmyolo reads only its own model files, ONNX and Darknet's: export the network in one of those formats, or train "
    "a new one on the same labels with `bmyolo train`"
)
_EXPORT = (
    "opening it could run code, so export it with `yolo export model={path} format=onnx` (in the yolov5 repository, "
    "`python export.py --weights {path} --include onnx`) and give the .onnx file, or start anew with `bmyolo train`"
)
_UNPACK = "unpack it, and give the file inside"

# (first bytes, kind, remedy). The first match counts: safetensors starts with a length, which may look like anything.
_KINDS = (
    (rb".{4}\0{4}\{\"", SAFETENSORS, "if it is a bmyolo model, give it as --model, with no --weights"),
    (rb"\0{4}[\x01\x02]\0{3}.\0{3}", DARKNET_WEIGHTS, "give it as --weights, and its cfg as --model"),
    (_ZIP + rb"[^\0]*/(data\.pkl|data/\d|version|byteorder|\.data/)", "a PyTorch file", _EXPORT),
    (rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "a PyTorch file", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", _CANNOT_READ),
    (_ZIP + rb"(metadata\.json|config\.json|model\.weights\.h5)", "a Keras model", _CANNOT_READ),
    (rb"\x89HDF\r\n", "an HDF5 file, such as Keras saves", _CANNOT_READ),
    (rb".{4}TFL3", "a TensorFlow Lite model", _CANNOT_READ),
    (rb"\x08\x01\x12", "a TensorFlow SavedModel", _CANNOT_READ),
    (
        rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
        ONNX,
        "it holds its own network and weights, so give it alone, in place of the cfg",
    ),
    (_ZIP, "a zip archive", _UNPACK),
    (rb"\x1f\x8b\x08", "a gzip archive", _UNPACK),
)


def _kind_and_remedy(path: Path) -> tuple[str | None, str]:
    file_size(path)  # refuses a pipe, which reading would wait on
    if fault := download_fault(path):
        raise UserError(f"{path}: {fault}")
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    known = ((kind, remedy) for pattern, kind, remedy in _KINDS if re.match(pattern, start, re.DOTALL))
    return next(known, (None, ""))


def is_onnx(path: Path) -> bool:
    """By its contents, or if they are of no known kind, by its name."""
    kind = _kind_and_remedy(path)[0] if path.is_file() else None
    return kind == ONNX if kind else path.suffix.lower() == ".onnx"


def check_file_kind(path: Path, expected: str | None = None) -> None:
    """Refuse a failed download, or a file of a known kind other than ``expected``. Unknown kinds pass."""
    kind, remedy = _kind_and_remedy(path)
    if kind not in (None, expected):
        raise UserError(f"{path}: this is {kind}; {remedy.format(path=shlex.quote(str(path)))}")
