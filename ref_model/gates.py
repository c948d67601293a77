"""A gate is a small map that says which cells can hold a detection, so that the host fetches and decodes no others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .codes import Codes, value

VALUE_OF_BYTE = value(np.arange(256, dtype=np.uint8).view(np.int8).astype(np.int32))  # quicker than ``value``


@dataclass(frozen=True, eq=False)
class Gate:
    """A cell's best score is taken to have a logit of at most ``max(value(codes) * scale + offset)``."""

    node: int  # of the backbone, whose map holds the codes
    maps: tuple[int, ...]  # the outputs, on the same grid, of which only the open cells are read
    scale: NDArray[np.float32]  # (channels,)
    offset: NDArray[np.float32]  # (channels,)

    def open_cells(self, codes: Codes, score: float) -> NDArray[np.bool_]:
        """(rows, columns): the cells that can reach ``score``. The others give no boxes, on any target."""
        with np.errstate(divide="ignore"):
            least_logit = np.log(score) - np.log1p(-score)
        return (VALUE_OF_BYTE.take(codes.view(np.uint8)) * self.scale + self.offset >= least_logit).any(axis=2)
