"""What a board file says, and how one is found by name or by path. Light to import: no Amaranth, no LiteX."""

import hashlib
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ref_model.support.errors import UserError
from ref_model.support.reading import read_text

MHZ_RANGE = (25, 300)  # of either clock
RESOURCES = ("lut", "ff", "bram36")
EXACT_SUFFIX = ":exact"  # names the design that `hw.build --group 1` makes
_FOLDER = Path(__file__).parent
_MOST_BYTES = 2**20


class Clocks(NamedTuple):
    """The array of units has a clock of its own. All else runs on the system's, in which cycles are counted."""

    system_mhz: float
    array_mhz: float

    @property
    def ratio(self) -> float:
        """The array's clocks in one system cycle."""
        return self.array_mhz / self.system_mhz

    def seconds(self, cycles: float) -> float:
        return cycles / (self.system_mhz * 1e6)


@dataclass(frozen=True, kw_only=True)
class Board:
    """``platform`` and ``shell`` are each a class, or its name as "module:Class".

    A name is imported only to build the design, which keeps Amaranth and LiteX out of commands that must start quickly.
    """

    name: str  # what the bitstream calls itself, and its folder under build/
    platform: type | str  # an Amaranth platform, as in amaranth-boards: the pins and their standards
    shell: type | str  # a subclass of boards.shell.Shell: the chip family's clocks, DDR3 PHY and Ethernet PHY
    part: str  # as Vivado, or nextpnr-ecp5's options, name it
    system_mhz: float
    array_mhz: float
    engine: Mapping[str, int]  # fields of hw.config.EngineConfig: the largest engine that fits
    ethernet_mbit: int = 0  # the shell's; if it is left out, ``board_named`` imports the shell to ask, which is slow
    memory_chip: str  # a class in litedram.modules, 16 bits wide and of at least 256 MB
    leds: tuple[tuple[str, int], ...]  # four resources; an RGB one shows green
    loader: str  # openFPGALoader's name for the board
    capacity: Mapping[str, int]  # how many of each of RESOURCES the chip has
    reset_button: str | None = None  # number 0 of this resource resets the design; the platform gives its polarity
    pin_attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # added to the platform's, by port
    constraints: tuple[str, ...] = ()  # more lines for the vendor's constraint file
    file_hash: str = ""  # of the board file's text; ``board_named`` fills it in

    def __post_init__(self) -> None:
        def need(name: str, sound: object, what: str) -> None:
            if not sound:
                raise UserError(f"the board's {name} must be {what}, not {getattr(self, name)!r}")

        # These three reach folder names, Tcl and command lines.
        need("name", _matches(r"\w[\w.-]{0,31}", self.name), "at most 32 letters, digits, _ . or -")
        need("part", _matches(r"[\w .-]+", self.part), "a part's name, such as 'xc7a100tcsg324-1'")
        need("loader", _matches(r"\w[\w.-]*", self.loader), "openFPGALoader's name for it")
        for name in ("platform", "shell"):
            need(name, isinstance(getattr(self, name), type | str), "a class or 'module:Class'")
        for name, mhz in self.clocks._asdict().items():
            sound = isinstance(mhz, int | float) and MHZ_RANGE[0] <= mhz <= MHZ_RANGE[1]
            need(name, sound, "a number in {}..{}".format(*MHZ_RANGE))
        need("engine", _are_counts(self.engine), "a dict of whole numbers, such as {'pixels': 8, 'filters': 8}")
        need("ethernet_mbit", self.ethernet_mbit in (0, 10, 100, 1000), "10, 100 or 1000")
        sound = _are_counts(self.capacity) and set(RESOURCES) <= set(self.capacity)
        need("capacity", sound, f"a dict with a count for each of {', '.join(RESOURCES)}")
        need("memory_chip", isinstance(self.memory_chip, str), "the name of a class in litedram.modules")
        sound = isinstance(self.leds, tuple | list) and all(isinstance(led, tuple | list) for led in self.leds)
        need("leds", sound, "pairs of a resource's name and number, such as (('led', 0), ('led', 1))")
        need("reset_button", isinstance(self.reset_button, str | None), "a resource's name or None")
        need("constraints", isinstance(self.constraints, tuple | list), "a tuple of lines")

    @property
    def clocks(self) -> Clocks:
        return Clocks(self.system_mhz, self.array_mhz)

    @property
    def platform_class(self) -> Any:
        return self._imported("platform", "request")

    @property
    def shell_class(self) -> Any:
        return self._imported("shell", "family")

    def _imported(self, name: str, attribute: str) -> Any:
        given = getattr(self, name)
        try:
            found = pkgutil.resolve_name(given) if isinstance(given, str) else given
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"board {self.name}: its {name} {given!r} cannot be imported ({error})") from error
        if not (isinstance(found, type) and hasattr(found, attribute)):
            raise UserError(f"board {self.name}: {given!r} is no {name}; see {_FOLDER / 'arty_a7.py'} for an example")
        return found


def _matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(pattern, value, re.ASCII))


def _are_counts(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(count, int) and count > 0 for count in value.values())


def board_names() -> list[str]:
    """The boards that come with the package: its files that define a ``BOARD``."""
    return sorted(path.stem for path in _FOLDER.glob("*.py") if re.search(rb"(?m)^BOARD\b", path.read_bytes()))


@cache
def _run_board_file(path: Path, text: str) -> Board:
    """It is run as if it lay in this package, so a copy of one of ours works anywhere, and it leaves no .pyc."""
    file_hash = hashlib.sha256(text.encode()).hexdigest()[:16]
    module = ModuleType(f"{__package__}._file_{file_hash}")
    module.__file__, module.__package__ = str(path), __package__
    sys.modules[module.__name__] = module  # dataclasses look a class's module up
    try:
        exec(compile(text, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line, reason = lines[-1] if lines else None, str(error).replace("Board.__init__()", "Board()")
        if isinstance(error, SyntaxError) and not lines:
            line, reason = error.lineno, error.msg
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{path}{f', line {line}' if line else ''}: {kind}{reason}") from error
    if not isinstance(board := getattr(module, "BOARD", None), Board):
        raise UserError(f"{path} does not set BOARD to a boards.board.Board; see {_FOLDER / 'arty_a7.py'} for one")
    return replace(board, file_hash=file_hash, ethernet_mbit=board.ethernet_mbit or board.shell_class.ethernet_mbit)


def board_named(board: str | os.PathLike[str]) -> Board:
    """The ``BOARD`` of one of this package's boards, or of a Python file of the user's, which is run.

    With ``EXACT_SUFFIX`` after either, its engine has exact units.
    """
    name, path = os.fspath(board), Path(board)
    if name.endswith(EXACT_SUFFIX):
        plain = board_named(name.removesuffix(EXACT_SUFFIX))
        return replace(plain, engine={**plain.engine, "exact": True})
    if path.suffix.lower() != ".py":
        if name not in (names := board_names()):
            raise UserError(f"unknown board {name!r}; choose from {', '.join(names)}, or give a board's .py file")
        path = _FOLDER / f"{name}.py"
    return _run_board_file(path, read_text(path, "board file", _MOST_BYTES))
