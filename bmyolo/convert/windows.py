"""Windows of a layer's input maps, as the rows of a matrix."""

import math

import numpy as np
from numpy.typing import NDArray

from ref_model.codes import Codes, value
from ref_model.fast.jit import compiled
from ref_model.fast.kernel import window_sums
from ref_model.fast.threads import in_threads, shares
from ref_model.fixed import frame_codes, is_frame
from ref_model.graph import Floats
from ref_model.layers import BMLayer, Layer, padding
from ref_model.support.integers import ceil_div

BATCH_WINDOWS = 4096
_COVARIANCE_BATCHES, _LINEAR_COVARIANCE_BATCHES = 4, 8  # rounding trusts it far more at G = 1
_MEAN_VARIANCE_SHARE, _LEAST_VARIANCE = 0.02, 1e-3  # in the damping of a term that hardly varies

_BYTES = np.arange(256, dtype=np.uint8)


@compiled()
def _gather(maps: NDArray[np.uint8], table: NDArray, corners: NDArray, size: int, out: NDArray) -> None:
    """``out`` starts as zeros. Unsigned indices spare Numba a test each."""
    _, height, width, channels = maps.shape
    source, target = maps.ravel(), out.ravel()
    for index in range(len(corners)):
        frame, top, left = corners[index, 0], corners[index, 1], corners[index, 2]
        first, last = max(left, 0), min(left + size, width)
        for row in range(max(top, 0), min(top + size, height)):
            read = np.uint64(((frame * height + row) * width + first) * channels)
            write = np.uint64(((index * size + row - top) * size + first - left) * channels)
            for term in range(np.uint64((last - first) * channels)):
                target[write + term] = table[source[read + term]]


def _code_tables(maps: NDArray, layer: Layer) -> list[Codes]:
    """For each byte of the maps, the codes whose terms the layer adds."""
    return frame_codes(_BYTES, layer) if is_frame(maps) and isinstance(layer, BMLayer) else [_BYTES.view("i1")]


def _value_table(tables: list[Codes]) -> Floats:
    return np.sum([value(table.astype(int)) for table in tables], axis=0)


def code_values(maps: NDArray, layer: Layer) -> Floats:
    """What ``layer`` reads in maps of codes, or in frames."""
    return _value_table(_code_tables(maps, layer)).take(maps.view(np.uint8))


class WindowSampler:
    """``maps`` is (frames, height, width, channels): codes, or for a first layer the frames themselves.

    A window is named by its output pixel's flat index in ``grid``. Only the shape of ``layer`` matters.
    With a ``saliency``, (frames, rows, columns) on any grid, windows are drawn in proportion to it.
    """

    def __init__(self, maps: NDArray, layer: BMLayer, saliency: Floats | None = None) -> None:
        self._maps, self._layer = np.ascontiguousarray(maps).view(np.uint8), layer
        self._code_tables, self._saliency = _code_tables(maps, layer), saliency
        self._values = _value_table(self._code_tables)
        self.grid = (len(maps), ceil_div(maps.shape[1], layer.stride), ceil_div(maps.shape[2], layer.stride))
        self.count = math.prod(self.grid)

    def _salient(self, saliency: Floats, length: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Each cell gets its share to within one."""
        ends = np.cumsum(saliency, dtype=float)
        cells = np.searchsorted(ends, (rng.permutation(length) + rng.random()) * (ends[-1] / length))
        frame, *cell = np.unravel_index(cells, saliency.shape)
        ratios = np.divide(self.grid[1:], saliency.shape[1:])[:, None]
        return np.ravel_multi_index((frame, *((cell + rng.random((2, length))) * ratios).astype(np.intp)), self.grid)

    def batches(self, count: int, rng: np.random.Generator) -> list[NDArray[np.intp]]:
        """With no saliency, no window comes twice before all have come once."""
        if self._saliency is not None:
            return [*np.sort(self._salient(self._saliency, count * BATCH_WINDOWS, rng).reshape(count, -1))]
        lengths = [min(self.count, left) for left in range(count * BATCH_WINDOWS, 0, -self.count)]
        passes = [rng.choice(self.count, length, replace=False) for length in lengths]
        return np.split(np.concatenate(passes), count) if count else []

    def _windows(self, chosen: NDArray[np.intp], table: NDArray) -> NDArray:
        size, stride = self._layer.size, self._layer.stride
        frame, row, column = np.unravel_index(chosen, self.grid)
        corners = np.stack([frame, row * stride - padding(size)[0], column * stride - padding(size)[0]], axis=1)
        out = np.zeros((len(corners), self._layer.window), table.dtype)
        in_threads(lambda part: _gather(self._maps, table, corners[part], size, out[part]), shares(len(out)))
        return out

    def windows(self, chosen: NDArray[np.intp]) -> Floats:
        """(chosen, window): the values of the codes."""
        return self._windows(chosen, self._values)

    def exact_sums(self, chosen: NDArray[np.intp], layer: BMLayer) -> NDArray[np.int32]:
        """(chosen, filters): the engine's sums, with no bias."""
        parts = [window_sums(self._windows(chosen, table), layer) for table in self._code_tables]
        return np.sum(parts, axis=0, dtype=np.int32)

    def covariance(self, rng: np.random.Generator) -> Floats:
        """Of the window's terms."""
        count = _LINEAR_COVARIANCE_BATCHES if self._layer.group == 1 else _COVARIANCE_BATCHES
        total = np.zeros((self._layer.window, self._layer.window), np.float32)
        for chosen in self.batches(count, rng):
            centred = self.windows(chosen)
            centred -= centred.mean(axis=0)
            total += centred.T @ centred
        total /= count * BATCH_WINDOWS
        return total


def damped(covariance: Floats, share: float) -> Floats:
    """With ``share`` more on the diagonal, and enough for an input that never changes."""
    variance = np.diag(covariance)
    result = covariance.copy()
    np.fill_diagonal(result, variance * (1 + share) + _MEAN_VARIANCE_SHARE * share * variance.mean() + _LEAST_VARIANCE)
    return result
