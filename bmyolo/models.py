"""From what a user names to a model."""

from dataclasses import replace
from pathlib import Path

from ref_model.architectures import BUILT_IN
from ref_model.darknet import load_darknet
from ref_model.formats.file_kinds import DARKNET_WEIGHTS, ONNX, check_file_kind, is_onnx
from ref_model.model import Model
from ref_model.model_file import load_model
from ref_model.shapes import IMAGE, check_graph, size_fault
from ref_model.support.errors import UserError

BUNDLED_FOLDER = Path(__file__).parent / "bundled"
BUNDLED_MODEL = BUNDLED_FOLDER / "person.safetensors"
DEMO_PHOTO = BUNDLED_FOLDER / "astronaut.jpg"


def open_model(
    model: Model | Path | str | None = None, weights: Path | str | None = None, names: Path | str | None = None
) -> Model:
    """A model or ONNX file; or with ``weights`` a Darknet cfg or built-in name; or by default the bundled one."""
    if weights is not None:
        if model is None or isinstance(model, Model) or Path(model).suffix.lower() == ".safetensors":
            if Path(weights).is_file():
                check_file_kind(Path(weights), DARKNET_WEIGHTS)
            raise UserError(f"{weights}: Darknet weights need their network; give --model a cfg or a built-in name")
        return load_darknet(model, weights, names)
    if isinstance(model, Path | str) and is_onnx(Path(model)):
        from ref_model.onnx_import import load_onnx  # other models need not wait for the onnx package

        check_file_kind(Path(model), ONNX)
        return load_onnx(model, names)
    if names is not None:
        raise UserError(f"{names}: a model file has its own class names; give --names only with --weights or ONNX")
    if isinstance(model, Model):
        return model
    if model is None:
        return load_model(BUNDLED_MODEL)
    if str(model) in BUILT_IN or Path(model).suffix.lower() == ".cfg":
        raise UserError(f"{model}: this is a network without weights; add --weights FILE")
    if Path(model).suffix.lower() == ".weights":
        if Path(model).is_file():
            check_file_kind(Path(model), DARKNET_WEIGHTS)
        raise UserError(f"{model}: these are Darknet weights; give them as --weights, and their cfg as --model")
    return load_model(model)


def with_input_size(model: Model, size: int | tuple[int, int] | None) -> Model:
    """The same model at another input size: a side, or (width, height)."""
    if size is None:
        return model
    width, height = (size, size) if isinstance(size, int) else size
    if fault := size_fault(width, height):
        raise UserError(fault)
    graph = replace(model.network.graph, width=width, height=height)
    check_graph(graph, lambda index: f"at {width}x{height}" + ("" if index == IMAGE else f", layer {index}"))
    return replace(model, network=replace(model.network, graph=graph))
