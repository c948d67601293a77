"""A hash that changes whenever a build's gateware might, and is quick to take."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_SOURCES = (
    "boards/*.py",
    "hw/engine/**/*.py",
    "hw/system/*.py",
    "hw/config.py",
    "hw/instructions.py",
    "hw/protocol.py",
    "hw/verilog.py",
    "ref_model/codes.py",
    "ref_model/frame_coding.py",
)
_GENERATORS = ("amaranth", "amaranth-boards", "migen", "litex", "litedram", "liteeth")


def _matching(pattern: str) -> list[Path]:
    if not (paths := sorted(_ROOT.glob(pattern))):
        raise ValueError(f"no file in {_ROOT} matches {pattern}, so a change to those sources would go unseen")
    return paths


@cache
def _generator(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Read once, as Python reads its modules once."""
    texts = (path.read_text(encoding="utf-8") for pattern in patterns for path in _matching(pattern))
    return *map(version, _GENERATORS), *texts


def fingerprint(options: object, *more_sources: str) -> str:
    """Of ``repr(options)``, the gateware's sources, and the versions of the libraries that generate it."""
    return hashlib.sha256(repr((options, _generator(_SOURCES + more_sources))).encode()).hexdigest()[:16]
