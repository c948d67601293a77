"""How much an error in a scale's map matters to the detections, to second order about the float network's map.

A box counts by its score. Its errors are those of the log of the score, and of its edges as shares of its sides.
"""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from ref_model.graph import AnchorFreeYolo, Floats, Graph, Scale, SigmoidYolo, Yolo
from ref_model.host.boxes import Cells, can_score, predictions, score_channels
from ref_model.shapes import BOX_FIELDS, BOX_SIDES, yolo_nodes
from ref_model.support.integers import ceil_div

SALIENCY_STRIDE = 16

_SCORE_POWER = 0.8  # under 1, as a doubtful box may become a false detection
_LEAST_SCORE, _SURE_LOGIT = 1e-3, 4  # cells below it count for nothing; with no logit above -4, it is lowered to suit
_EDGE_WEIGHT = 15  # against the log of the score; edges that are 5% off cost about as much AP as a factor of 1.5
_LEAST_SIDE = 8  # in pixels
_BLURS = 1, 3  # in cells of the saliency: a detection depends on its own cell, and on those around it


def _anchor_factors(node: Yolo, values: Floats, weights: Floats, sides: Floats) -> Floats:
    chances = expit(values.reshape(-1, len(node.mask), BOX_FIELDS + node.classes))
    best = weights.max(axis=2, keepdims=True)
    edge = best * _EDGE_WEIGHT**0.5
    growth = 2 * (1 - chances[..., 2:4]) if isinstance(node, SigmoidYolo) else np.ones_like(sides)
    centres = chances[..., :2] * (1 - chances[..., :2]) * node.scale_xy / sides
    scores = np.concatenate([best, weights], axis=2) * (1 - chances[..., BOX_FIELDS - 1 :])
    return np.concatenate([edge * centres * 2**0.5, edge * growth / 2**0.5, scores], axis=2)


def _anchor_free_factors(node: AnchorFreeYolo, values: Floats, weights: Floats, sides: Floats) -> Floats:
    bins = values[:, : BOX_SIDES * node.bins].reshape(-1, BOX_SIDES, node.bins)
    slopes, distances = np.ones_like(bins), np.arange(node.bins)
    if node.bins > 1:
        chances = np.exp(bins - bins.max(axis=2, keepdims=True))
        chances /= chances.sum(axis=2, keepdims=True)
        slopes = chances * (distances - (chances @ distances)[..., None])
    edges = weights.max(axis=2) * _EDGE_WEIGHT**0.5 / np.tile(sides[:, 0], 2)
    scores = weights[:, 0] * (1 - expit(values[:, score_channels(node)]))
    return np.hstack([(slopes * edges[..., None]).reshape(len(bins), BOX_SIDES * node.bins), scores])


class DetectionLoss:
    """For one scale's float maps, (..., rows, columns, channels), whose cells are ``stride`` pixels apart.

    The loss is the sum of the squares of the errors times ``factors``, with the bins of one edge added up first.
    """

    def __init__(self, node: Scale, wanted: Floats, stride: float) -> None:
        self._bins = node.bins if isinstance(node, AnchorFreeYolo) else 1
        logits = wanted[..., score_channels(node)]
        chosen = can_score(logits, _LEAST_SCORE * float(np.exp(min(logits.max() + _SURE_LOGIT, 0))))
        values, origin = wanted[chosen], np.zeros(np.count_nonzero(chosen), np.intp)
        corners, scores = predictions(node, Cells(values, origin, origin, (1, 1)), round(stride), round(stride))
        sides = np.maximum(corners[..., 2:] - corners[..., :2], _LEAST_SIDE) / stride
        weights = scores ** (_SCORE_POWER / 2)
        if isinstance(node, AnchorFreeYolo):
            factors = _anchor_free_factors(node, values, weights, sides)
        else:
            factors = _anchor_factors(node, values, weights, sides)
        self.factors = np.zeros_like(wanted)
        self.factors[chosen] = factors.reshape(values.shape)
        self.boxes = float(np.square(weights.max(axis=2)).sum())  # their total weight

    def _by_edge(self, terms: Floats) -> Floats:
        """In place, each bin gets the sum of its edge's."""
        bins = terms[..., : BOX_SIDES * self._bins].reshape(*terms.shape[:-1], BOX_SIDES, self._bins)
        terms[..., : BOX_SIDES * self._bins] = bins.sum(axis=-1).repeat(self._bins, axis=-1)
        return terms

    def gradient(self, errors: Floats) -> Floats:
        """Of half the loss."""
        return self.factors * self._by_edge(self.factors * errors)

    def of(self, errors: Floats) -> float:
        return float(np.vdot(errors, self.gradient(errors)))

    def probe(self, rng: np.random.Generator) -> Floats:
        """A random gradient, whose product with any errors has their loss as its mean square."""
        noise = rng.standard_normal(self.factors.shape, np.float32)
        noise[..., : BOX_SIDES * self._bins] /= self._bins**0.5
        return self.factors * self._by_edge(noise)


def detection_losses(graph: Graph, wanted: Mapping[int, Floats], height: int) -> dict[int, DetectionLoss]:
    """For the float network's scales, on inputs of this ``height``."""
    scales = yolo_nodes(graph)
    return {node: DetectionLoss(scales[node], maps, height / maps.shape[-3]) for node, maps in wanted.items()}


def on_grid(maps: Floats, rows: int, columns: int) -> Floats:
    """(..., rows, columns): for each new cell, the old one under its centre."""
    tops, lefts = (
        (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip((rows, columns), maps.shape[-2:], strict=True)
    )
    return maps[..., tops[:, None], lefts]


def saliency(graph: Graph, wanted: Mapping[int, Floats]) -> Floats:
    """Where in a frame errors matter, from the float network's scales: a cell for each ``SALIENCY_STRIDE`` pixels."""
    rows, columns = graph.height // SALIENCY_STRIDE, graph.width // SALIENCY_STRIDE
    total = np.zeros((rows, columns), np.float32)
    for loss in detection_losses(graph, wanted, graph.height).values():
        energy = np.square(loss.factors).sum(axis=2)
        fine = ceil_div(len(energy), rows)
        spread = on_grid(energy, rows * fine, columns * fine).reshape(rows, fine, columns, fine).mean(axis=(1, 3))
        total += spread * (energy.size / total.size)
    return np.mean([gaussian_filter(total, blur) for blur in _BLURS], axis=0)
