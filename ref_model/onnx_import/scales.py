"""Replacing a file's decoding by detection nodes, once they have given the same boxes on seeded maps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from ..graph import AnchorFreeYolo, Conv, Floats, Scale, SigmoidYolo
from ..host.boxes import Cells, predictions
from ..shapes import BOX_FIELDS, BOX_SIDES, node_fault
from ..support.errors import UserError
from .evaluation import can_evaluate
from .layers import Layer, join, layer
from .metadata import GIVE_A_DETECTOR
from .translation import Translation

_BEST_FIELDS = 6  # an end-to-end model's row: corners, score and class
_MAX_SCALES = 5  # P2 to P6
_MAX_ROWS_CHECKED = 300
_RAW_MAP_RANK = 5  # early YOLOv5 exports give each scale's undecoded map too
_BOX_TOLERANCE, _SCORE_TOLERANCE = 0.01, 1e-5  # the former in pixels
# Operators that say what a file with no metadata is.
_TELLTALES = {"Gemm": "a classification", "Cos": "an oriented-box", "Sin": "an oriented-box"}

Grids = Sequence[Sequence[str]]  # for each scale, the names of its last convolutions' maps


def _as_centres(corners: Floats) -> Floats:
    return np.concatenate([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], axis=-1)


def _agree(theirs: NDArray, ours: NDArray) -> NDArray[np.bool_]:
    """For each row: a box, and then scores."""
    tolerance = np.full(ours.shape[-1], _SCORE_TOLERANCE, np.float32)
    tolerance[:BOX_SIDES] = _BOX_TOLERANCE
    return (np.abs(theirs - ours) <= tolerance).all(axis=-1)


class _Decoding:
    """The operators behind a file's output, back to the last convolutions, and what they make of seeded maps."""

    def __init__(self, translation: Translation, output: str) -> None:
        self._layers, self._file = translation.layers, translation.file

        def is_last_conv(name: str) -> bool:
            return name in self._layers and isinstance(self._layers[name].node, Conv | None)

        ops = self._file.ops_behind([output], lambda name: is_last_conv(name) or name in translation.constants)
        if unknown := [op for op in ops if not can_evaluate(op)]:
            kinds = [_TELLTALES[op.kind] for op in unknown if op.kind in _TELLTALES]
            likeness = f", as {kinds[-1]} model's is" if kinds else ", which no YOLO detector's is"
            raise UserError(f"its output is made with {unknown[-1]}{likeness}; {GIVE_A_DETECTOR}")
        names = list(dict.fromkeys(filter(is_last_conv, [output, *(name for op in ops for name in op.inputs)])))
        self._maps = translation.seeded_maps(names)
        for values in self._maps.values():
            values[:, 0, 0] = 0  # so that the first cell's boxes are the anchors
        self.result = translation.evaluate(ops, self._maps).get(output, np.zeros(0))
        by_grid: dict[tuple[int, ...], list[str]] = {}
        for name in sorted(names, key=lambda name: -self._layers[name].shape[0]):
            by_grid.setdefault(self._layers[name].shape[:2], []).append(name)
        self._grids = list(by_grid.values())

    def scales(self) -> list[Layer] | None:
        if self.result.ndim == 3 and self.result.size and self._grids:
            for grids, nodes in self._candidates():
                inputs = [join([self._layers[name] for name in names]) for names in grids]
                pairs = list(zip(nodes, inputs, strict=True))
                if not any(node_fault(node, [source.shape]) for node, source in pairs) and self._matches(grids, nodes):
                    return [layer(node, source) for node, source in pairs]
        return None

    def _candidates(self) -> Iterator[tuple[Grids, Sequence[Scale]]]:
        """The scales may go from fine to coarse or the other way, and the boxes' map may come first or second."""
        for grids in (self._grids, self._grids[::-1]):
            if all(len(names) == 1 for names in grids):
                yield from self._with_anchors(grids)
            elif all(len(names) == 2 for names in grids):
                for pairs in product(*((names, names[::-1]) for names in grids[:_MAX_SCALES])):
                    channels = {tuple(self._layers[name].channels for name in pair) for pair in pairs}
                    if len(channels) == 1 and len(pairs) == len(grids):
                        [(box_channels, classes)] = channels
                        for one_to_one in (False, True):
                            yield pairs, [AnchorFreeYolo(classes, box_channels // BOX_SIDES, one_to_one)] * len(pairs)

    def _with_anchors(self, grids: Grids) -> Iterator[tuple[Grids, Sequence[Scale]]]:
        rows, fields = self.result[0], self.result.shape[2]
        shapes = [self._layers[name].shape for [name] in grids]
        cells = [height * width for height, width, channels in shapes for _ in range(channels // fields)]
        if fields > BOX_FIELDS and sum(cells) == len(rows):
            anchors = tuple((width, height) for width, height in rows[np.cumsum([0, *cells[:-1]]), 2:4].tolist())
            edges = np.cumsum([0, *(channels // fields for *_, channels in shapes)]).tolist()
            yield grids, [SigmoidYolo(anchors, tuple(range(*span)), fields - BOX_FIELDS) for span in pairwise(edges)]

    def _predictions(self, grids: Grids, nodes: Sequence[Scale]) -> tuple[Floats, Floats]:
        """Ours, in the exports' order: by scale, then anchor, then cell."""
        found = []
        for names, node in zip(grids, nodes, strict=True):
            raw = np.concatenate([self._maps[name] for name in names]).transpose(1, 2, 0)
            cells = Cells.of_map(raw, np.ones(raw.shape[:2], bool))
            both = predictions(node, cells, self._file.height, self._file.width)
            found.append([values.transpose(1, 0, 2).reshape(-1, values.shape[2]) for values in both])
        corners, scores = map(np.concatenate, zip(*found, strict=True))
        return corners, scores

    def _matches(self, grids: Grids, nodes: Sequence[Scale]) -> bool:
        rows, node = self.result[0], nodes[0]
        if isinstance(node, SigmoidYolo):
            rows = np.hstack([rows[:, :BOX_SIDES], rows[:, BOX_SIDES, None] * rows[:, BOX_FIELDS:]])
        elif isinstance(node, AnchorFreeYolo) and node.one_to_one:
            return rows.shape[1] == _BEST_FIELDS and _are_best(rows, *self._predictions(grids, nodes))
        layouts = [layout for layout in (rows, rows.T) if layout.shape[1] == BOX_SIDES + node.classes]
        if not layouts:
            return False
        corners, scores = self._predictions(grids, nodes)
        return any(
            len(layout) == len(scores) and _agree(layout, np.hstack([boxes, scores])).all()
            for layout, boxes in product(layouts, (_as_centres(corners), corners))
        )


def _are_best(rows: NDArray, corners: Floats, scores: Floats) -> bool:
    """Whether ``rows`` are the boxes and classes with the best scores, best first. Equal scores may swap places."""
    rows = rows[:_MAX_ROWS_CHECKED]
    box, label = np.divmod(np.argsort(-scores, axis=None)[: 2 * len(rows)], scores.shape[1])
    best = np.column_stack([corners[box], scores[box, label], label])
    theirs, ours = rows[:, BOX_SIDES], best[: len(rows), BOX_SIDES]
    has_best_scores = len(theirs) == len(ours) and np.allclose(theirs, ours, atol=_SCORE_TOLERANCE)
    return has_best_scores and bool(_agree(rows[:, None], best).any(axis=1).all())


def find_scales(translation: Translation) -> list[Layer]:
    """The detection layers that do what the file's outputs do."""
    outputs = translation.file.outputs
    if len(outputs) > _MAX_SCALES + 1:
        raise UserError(f"it has {len(outputs):,} outputs, and a detector has one; {GIVE_A_DETECTOR}")
    if len(outputs) == 2 and outputs[1] in translation.layers and outputs[0] not in translation.layers:
        raise UserError(f"its second output is a map, as a segmentation model's masks are; {GIVE_A_DETECTOR}")
    decodings = [_Decoding(translation, output) for output in outputs]
    decoded = [decoding for decoding in decodings if decoding.result.ndim != _RAW_MAP_RANK]
    if len(decoded) == 1 and (scales := decoded[0].scales()):
        return scales
    shapes = " and ".join("x".join(map(str, decoding.result.shape[:_RAW_MAP_RANK])) for decoding in decodings)
    raise UserError(
        f"its output, {shapes}, is not decoded as YOLOv5's, YOLOv8's or YOLOv10's is; give a model of the detect task "
        "(not pose, segmentation or classification) as Ultralytics exports it"
    )
