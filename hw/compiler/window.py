"""Where a pass's input lies in the map buffer, so that the pixels of a tile are side by side under every tap.

At stride 2, the even and the odd rows of each plane are loaded apart, as *phases*, and so are the columns. The frame's
columns need no phases, since a place in the buffer can hold two of its pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from ref_model.layers import padding
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS
from .passes import Part, Pass, View


class InputPlane(NamedTuple):
    map: int
    number: int
    upsampled: bool

    @classmethod
    def holding(cls, part: Part, channel: int) -> Self:
        return cls(part.map, channel // WORD_CHANNELS, part.upsampled)


def input_planes(view: View) -> list[InputPlane]:
    """In the order in which they lie in the buffer."""
    every = (InputPlane.holding(part, channel) for part in view for channel in range(part.start, part.stop))
    return sorted(set(every))


class Reach(NamedTuple):
    """How many places the taps go before an output pixel's own, and after it."""

    before: int
    after: int

    @classmethod
    def of(cls, taps: range, stride: int) -> Self:
        return cls(-(taps[0] // stride), taps[-1] // stride)


@dataclass(frozen=True)
class Window:
    rows: range  # the taps, in input pixels from an output pixel's own
    columns: range
    row_stride: int
    column_stride: int
    height: int  # of the output
    width: int
    planes: int
    frame: bool
    row_phases: tuple[Reach, ...]

    @classmethod
    def of(cls, work: Pass) -> Self:
        (before, after), stride = padding(work.layer.size), work.layer.stride
        rows, columns = range(-before, after + 1), range(-before, after + 1 + work.paired)
        column_stride = 2 if work.paired else stride
        phases = [rows[(phase + before) % stride :: stride] for phase in range(min(stride, work.height))]
        return cls(
            rows,
            columns,
            stride,
            column_stride,
            height=ceil_div(work.height, stride),
            width=ceil_div(work.width, column_stride),
            planes=len(input_planes(work.view)),
            frame=work.reads_frame,
            row_phases=tuple(Reach.of(taps, stride) for taps in phases if taps),
        )

    @property
    def column_phases(self) -> int:
        return 1 if self.frame else self.column_stride

    @property
    def sideways(self) -> Reach:
        return Reach.of(self.columns, self.column_stride)

    def places(self, rows: int) -> list[int]:
        """That a strip of so many output rows takes in each row phase, for one plane and one column phase."""
        return [(rows + sum(reach)) * self.width + sum(self.sideways) for reach in self.row_phases]
