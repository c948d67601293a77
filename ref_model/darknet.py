"""From Darknet's cfg, weights and names files to a float model."""

import logging
import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .architectures import BUILT_IN, built_in_graph
from .formats.cfg import Cfg, read_cfg
from .formats.file_kinds import DARKNET_WEIGHTS, check_file_kind
from .formats.names import COCO_NAMES, default_names, read_names
from .formats.stock_weights import PUBLISHED_MASK, STOCK_FLOATS, STOCK_MASK, is_close
from .graph import Conv, ConvParameters, Floats, Graph, Network, Yolo
from .model import Model
from .shapes import class_count, weight_shapes, yolo_nodes
from .support.errors import UserError
from .support.reading import file_size

BATCH_NORM_EPSILON = 1e-5
FLOAT_BYTES = 4
HEADER_BYTES = (16, 20)
_MAX_VERSION = 1000  # Darknet takes a larger one for a flag that the weights are transposed

log = logging.getLogger(__name__)


def _find_cfg(cfg: Path | str, classes: int) -> Cfg:
    if str(cfg) in BUILT_IN and not Path(cfg).is_file():
        return Cfg(built_in_graph(str(cfg), classes))
    if not Path(cfg).exists():
        raise UserError(f"{cfg}: no such file; give a Darknet cfg or one of {', '.join(BUILT_IN)}")
    check_file_kind(Path(cfg))
    return read_cfg(Path(cfg))


def read_graph(cfg: Path | str, classes: int = len(COCO_NAMES)) -> Graph:
    """``cfg`` is a file or a built-in name. ``classes`` is for a built-in network: a file gives its own."""
    return _find_cfg(cfg, classes).graph


def _float_counts(graph: Graph) -> dict[int, int]:
    """A convolution stores its biases, then with batch norm its scales, means and variances, then its weights."""
    shapes = weight_shapes(graph)
    return {
        index: node.filters * (4 if node.batch_norm else 1) + math.prod(shapes[index])
        for index, node in enumerate(graph.nodes)
        if isinstance(node, Conv)
    }


def _header_bytes(path: Path, size: int) -> int:
    check_file_kind(path, DARKNET_WEIGHTS)
    if size < max(HEADER_BYTES):
        raise UserError(f"{path}: {size} bytes, too few for a weights header; download it again")
    with path.open("rb") as file:
        major, minor = struct.unpack("<2I", file.read(8))
    if max(major, minor) >= _MAX_VERSION:
        raise UserError(f"{path}: its header gives version {major}.{minor}; give a Darknet .weights file")
    return HEADER_BYTES[major * 10 + minor >= 2]


def _read_floats(path: Path, counts: dict[int, int], cfg: Path | str) -> Floats:
    size = file_size(path)
    header = _header_bytes(path, size)
    body = FLOAT_BYTES * sum(counts.values())
    if size - body == header:
        return np.fromfile(path, "<f4", offset=header)
    if size - body in HEADER_BYTES:
        raise UserError(
            f"{path}: its version means a {header}-byte header, but its length fits {cfg} with a {size - body}-byte "
            "one; the version is wrong or the file is damaged, so save or download it again"
        )
    if size > header + body:
        raise UserError(
            f"{path}: {size:,} bytes, but {cfg} uses only {header + body:,}; give the cfg it was trained with"
        )
    ends = header + FLOAT_BYTES * np.cumsum(list(counts.values()))
    layer = list(counts)[np.searchsorted(ends, size, side="right")]
    raise UserError(
        f"{path}: {size:,} bytes, but {cfg} needs {header + body:,}, so it ends in layer {layer}; "
        "download it again, or give the cfg it was trained with"
    )


def _fold_batch_norm(floats: Floats, shape: tuple[int, ...], place: str) -> ConvParameters:
    vectors, weights = np.split(floats, [len(floats) - math.prod(shape)])
    bias, *norm = vectors.reshape(-1, shape[0])
    weights = weights.reshape(shape)
    remedy = "its training diverged or the file is damaged, so use another checkpoint"
    if not np.isfinite(floats).all():
        raise UserError(f"{place}: a value is NaN or infinite; {remedy}")
    if norm:
        scale, mean, variance = norm
        with np.errstate(all="ignore"):
            gain = scale / np.sqrt(variance + np.float32(BATCH_NORM_EPSILON))
            weights *= gain[:, None, None, None]
            bias = bias - gain * mean
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise UserError(f"{place}: its batch norm has a negative variance or overflows; {remedy}")
    return ConvParameters(weights, bias)


def _parameters_by_kind(graph: Graph, layers: dict[int, Floats]) -> list[Floats]:
    """In the order of ``STOCK_SUMS``. ``layers`` holds each convolution's floats as the file has them."""
    kinds: list[list[Floats]] = [[np.zeros(0, np.float32)] for _ in range(4)]
    yolos = yolo_nodes(graph)
    for index, shape in weight_shapes(graph).items():
        vectors, weights = kinds[2:] if index + 1 in yolos else kinds[:2]
        vectors.append(layers[index][: -math.prod(shape)])
        weights.append(layers[index][-math.prod(shape) :])
    return [np.concatenate(parts) for parts in kinds]


def _with_stock_mask(graph: Graph, weights: Path) -> Graph:
    """The stock weights were trained with anchors 1 to 3 at the fine scale. Darknet's own cfg halves their AP."""
    index, fine = list(yolo_nodes(graph).items())[-1]
    if not isinstance(fine, Yolo) or fine.mask != PUBLISHED_MASK or len(fine.anchors) <= max(STOCK_MASK):
        return graph
    log.info("%s: the stock YOLOv3-tiny weights; using mask 1,2,3, which they were trained with, not 0,1,2", weights)
    return replace(graph, nodes=(*graph.nodes[:index], replace(fine, mask=STOCK_MASK), *graph.nodes[index + 1 :]))


def _load_weights(graph: Graph, path: Path, cfg: Path | str) -> Network:
    counts, shapes = _float_counts(graph), weight_shapes(graph)
    floats = _read_floats(path, counts, cfg)
    layers = dict(zip(counts, np.split(floats, np.cumsum([*counts.values()], dtype=int)), strict=False))
    if len(floats) == STOCK_FLOATS and is_close(_parameters_by_kind(graph, layers)):
        graph = _with_stock_mask(graph, path)
    return Network(
        graph,
        {index: _fold_batch_norm(layers[index], shape, f"{path}, layer {index}") for index, shape in shapes.items()},
    )


def read_network(cfg: Path | str, weights: Path | str) -> Network:
    """Batch norm is folded in. The stock YOLOv3-tiny weights get their right mask, and the log says so."""
    return _load_weights(read_graph(cfg), Path(weights), cfg)


def load_darknet(cfg: Path | str, weights: Path | str, names: Path | str | Sequence[str] | None = None) -> Model:
    """``names`` is a file or the names themselves. Without it, 80 classes are COCO's, and others are numbered."""
    listed = read_names(names) if isinstance(names, Path | str) else tuple(names or ())
    found = _find_cfg(cfg, len(listed or COCO_NAMES))
    classes = class_count(found.graph)
    if listed and len(listed) != classes:
        origin = names if isinstance(names, Path | str) else "names"
        raise UserError(
            f"{origin}: {len(listed)} names, but {cfg} has {classes} classes; give one name a line for each"
        )
    network = _load_weights(found.graph, Path(weights), cfg)
    return Model(network, listed or default_names(classes), resize="letterbox" if found.letterbox else "stretch")
