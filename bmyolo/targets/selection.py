"""Where a backbone runs: the reference, a simulator, a board, or several at once."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from ref_model.backbone import Backbone, Frame, FrameResult
from ref_model.support.errors import UserError

from ..defaults import BOARD, TARGET_FORMS
from .spread import Spread, Target


class Reference:
    """The fixed-point arithmetic in software."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone

    def run(self, frames: Iterable[Frame], live: bool = False, score: float = 0) -> Iterator[FrameResult]:
        from ref_model.fast.kernel import run_backbone

        for frame in frames:
            start = time.perf_counter()
            maps = run_backbone(self._backbone, frame)
            yield FrameResult(maps, seconds=time.perf_counter() - start)


def check_specs(specs: str | Sequence[str]) -> tuple[str, ...]:
    """The targets' names as a tuple, each of a known form."""
    specs = (specs,) if isinstance(specs, str) else tuple(specs) or ("ref",)
    for spec in specs:
        if spec not in ("ref", "cocotb", "sim") and not spec.startswith(("udp://", "serial://")):
            raise UserError(f"unknown target {spec!r}; use {TARGET_FORMS}")
        if "://" in spec and specs.count(spec) > 1:
            raise UserError(f"target {spec} is given twice, but a board serves one client; give it once")
    return specs


def _one_target(
    spec: str, backbone: Backbone, height: int, width: int, every_map: bool, board: str
) -> AbstractContextManager[Target]:
    if spec == "ref":
        return nullcontext(Reference(backbone))
    if spec == "cocotb":
        from sim.engine.jobs import CocotbTarget

        return CocotbTarget(backbone, height, width, every_map=every_map, board=board)
    from .links import open_board

    return open_board(spec, backbone, height, width, every_map=every_map, board=board)


@contextmanager
def open_target(
    specs: str | Sequence[str],
    backbone: Backbone,
    height: int,
    width: int,
    every_map: bool = False,
    board: str = BOARD,
) -> Iterator[Target]:
    """``board`` picks the design that is simulated. With ``every_map``, results hold each layer's final map too."""
    specs = check_specs(specs)
    with ExitStack() as stack:
        targets = [stack.enter_context(_one_target(spec, backbone, height, width, every_map, board)) for spec in specs]
        yield targets[0] if len(targets) == 1 else Spread(targets)
