"""From an ONNX detector, as Ultralytics exports it, to a float model. Importing this loads the onnx package.

``reading`` opens the file, ``translation`` turns its operators into ``layers``, and ``scales`` replaces its decoding.
What is spelled in many ways (attention, decoding) is not matched by pattern: ``evaluation`` runs those operators on
seeded values, and a node of ours takes their place only if it gives the same result.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..formats.names import default_names, read_names
from ..model import Model
from ..model_file import check_model
from ..shapes import class_count
from ..support.errors import UserError
from .layers import to_network
from .metadata import class_names
from .reading import read_onnx
from .scales import find_scales
from .translation import Translation


def _load(path: Path, given_names: Sequence[str]) -> Model:
    file = read_onnx(path)
    with np.errstate(all="ignore"):  # weights that are not finite are refused at the end, by layer
        network = to_network(find_scales(Translation(file)), file.width, file.height)
    classes = class_count(network.graph)
    names = tuple(given_names) or class_names(file.metadata) or default_names(classes)
    if len(names) != classes:
        origin = "were given" if given_names else "are in its metadata"
        raise UserError(f"it has {classes} classes, but {len(names)} names {origin}; give --names one name for each")
    model = Model(network, names, resize="letterbox")
    check_model(model)
    return model


def load_onnx(path: Path | str, names: Path | str | None = None) -> Model:
    """``names`` is a file of class names, which take the place of those in the model's metadata."""
    given_names = () if names is None else read_names(names)
    try:
        return _load(Path(path), given_names)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
