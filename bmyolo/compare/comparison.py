"""An engine's maps against the reference's, value by value."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from boards.board import board_named
from hw.config import engine_for
from hw.estimates.timing import gops
from hw.result import EngineDescription, EngineResult
from ref_model.backbone import Backbone, Frame, FrameResult, Maps
from ref_model.fast.kernel import run_backbone
from ref_model.layers import AddLayer, PoolLayer, UpsampleLayer
from ref_model.support.errors import UserError, one_line

from ..defaults import BOARD
from ..targets.selection import Target

_MADE_BY: dict[type, str] = {AddLayer: "added", PoolLayer: "pooled", UpsampleLayer: "upsampled"}


def check_engines(specs: Iterable[str]) -> None:
    if "ref" in specs:
        raise UserError("the reference always equals itself; use --on cocotb, sim, udp://HOST or serial://PORT")


@dataclass(frozen=True)
class Mismatch:
    source: str
    layer: int  # the backbone's, from 1
    node: int
    channel: int
    row: int
    column: int
    expected: int
    found: int
    frame: Frame = field(repr=False, compare=False)

    def __str__(self) -> str:
        return (
            f"first mismatch: {one_line(self.source)}, layer {self.layer} (node {self.node}), channel {self.channel}, "
            f"pixel x={self.column} y={self.row}: the engine has code {self.found}, the reference {self.expected}"
        )


@dataclass
class MapTally:
    layer: int  # the last convolution up to it, counted from 1
    made: str  # how, if not by that convolution
    shape: tuple[int, int, int]
    values: int = 0
    mismatches: int = 0

    @property
    def name(self) -> str:
        return "{1}x{0}x{2} {3}".format(*self.shape, self.made).strip()


@dataclass(frozen=True)
class ComparedFrame:
    source: str
    frame: Frame
    expected: Maps
    found: Maps
    mismatches: int


@dataclass
class Comparison:
    """The running totals over any number of frames."""

    backbone: Backbone
    height: int
    width: int
    board: str = BOARD  # stands for a target that does not say which engine it is
    maps: dict[int, MapTally] = field(default_factory=dict)  # by node: those that the target returned
    frames: int = 0
    first: Mismatch | None = None
    engines: list[EngineDescription] = field(default_factory=list)  # each kind that has returned a frame
    _cycles: int = 0
    _seconds: float = 0

    @property
    def values(self) -> int:
        return sum(tally.values for tally in self.maps.values())

    @property
    def mismatches(self) -> int:
        return sum(tally.mismatches for tally in self.maps.values())

    @property
    def cycles(self) -> int:
        """The mean for a frame."""
        return round(self._cycles / self.frames)

    @property
    def frame_rate(self) -> float:
        return self.frames / self._seconds

    @property
    def gops(self) -> float:
        return gops(self.backbone.terms(self.height, self.width), 1 / self.frame_rate)

    def _tally(self, node: int) -> MapTally:
        if node not in self.maps:
            starts = [start for start, _ in self.backbone.numbered() if start <= node]
            shape = self.backbone.shapes(self.height, self.width)[node]
            self.maps[node] = MapTally(len(starts), _MADE_BY.get(type(self.backbone.nodes[node].layer), ""), shape)
        return self.maps[node]

    def _count(self, result: FrameResult) -> None:
        if isinstance(result, EngineResult):
            engine = result.engine
        else:
            described = board_named(self.board)
            engine = EngineDescription(described.name, engine_for(self.board), described.clocks)
        if engine not in self.engines:
            self.engines.append(engine)
        self.frames += 1
        self._cycles += result.cycles or 0
        self._seconds += engine.clocks.seconds(result.cycles or 1)

    def add(self, source: str, frame: Frame, result: FrameResult) -> ComparedFrame:
        expected = run_backbone(self.backbone, frame)
        before = self.mismatches
        for node in sorted({*self.backbone.outputs, *result.maps}):
            if node not in result.maps or result.maps[node].shape != expected[node].shape:
                raise UserError(
                    f"{source}: the target returned no map of node {node}'s shape; run `bmyolo board --check`"
                )
            found, tally = result.maps[node], self._tally(node)
            wrong = found != expected[node]
            tally.values += wrong.size
            tally.mismatches += int(wrong.sum())
            if self.first is None and wrong.any():
                row, column, channel = place = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                codes = int(expected[node][place]), int(found[place])
                self.first = Mismatch(source, tally.layer, node, channel, row, column, *codes, frame)
        self._count(result)
        return ComparedFrame(source, frame, expected, result.maps, self.mismatches - before)

    def run(self, target: Target, frames: Iterable[tuple[str, Frame]]) -> Iterator[ComparedFrame]:
        """Send named frames through the target, and add each result."""
        waiting: deque[tuple[str, Frame]] = deque()

        def sent() -> Iterator[Frame]:
            for named in frames:
                waiting.append(named)
                yield named[1]

        for result in target.run(sent()):
            yield self.add(*waiting.popleft(), result)
        if waiting:
            raise UserError(f"{waiting[0][0]}: the target returned no result for it; run `bmyolo board --check`")

    def table(self) -> list[str]:
        lines = [f"{'layer':>5}  {'G':>3}  {'map':19} {'values':>12} {'mismatches':>11}"]
        for _, tally in sorted(self.maps.items()):
            group = self.backbone.layers[tally.layer - 1].group or "all"
            lines.append(f"{tally.layer:5}  {group:>3}  {tally.name:19} {tally.values:12,} {tally.mismatches:11,}")
        return lines

    def verdict(self) -> str:
        frames = f"{self.frames:,} frame{'' if self.frames == 1 else 's'}"
        return f"{self.mismatches:,} mismatch{'' if self.mismatches == 1 else 'es'} in {self.values:,} values, {frames}"

    def speed(self, specs: Iterable[str]) -> str:
        how = "counted by the board" if all("://" in spec for spec in specs) else "simulated"
        mhz = " and ".join(dict.fromkeys(f"{engine.clocks.system_mhz:g}" for engine in self.engines))
        return (
            f"{self.cycles:,} cycles a {self.width}x{self.height} frame at {mhz} MHz: "
            f"{self.frame_rate:,.1f} frames a second, {self.gops:.1f} GOPS ({how}; backbone only, link not included)"
        )
