# amaranth: UnusedElaboratable=no
"""A board file of the user's, outside the package."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import boards
from boards.board import board_named, board_names
from hw import build
from hw.config import EngineConfig, engine_for
from ref_model.support.errors import UserError

ARTY = Path(boards.__file__).with_name("arty_a7.py").read_text()
MINE = (
    ARTY.replace('name="arty_a7"', 'name="mine"')
    .replace("array_mhz=", "array_mhz=125, #")
    .replace("engine=", 'engine={"pixels": 4, "filters": 4}, #')
)
OWN_PLATFORM = """
from dataclasses import replace
from amaranth.build import Resource
from amaranth_boards.arty_a7 import ArtyA7_100Platform as Arty

def without(name, pin):
    for each in Arty.resources:
        if each.name != name:
            yield each
        elif pin:
            yield Resource(name, 0, *(signal for signal in each.ios if signal.name != pin))

class Mine(Arty):
    resources = list(without({name!r}, {pin!r}))

BOARD = replace(BOARD, platform=Mine)
"""


@pytest.fixture
def board_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="my board.py"):
        (tmp_path / name).write_bytes(text.encode())
        return name

    return write


def test_the_boards_are_found_by_their_files():
    assert board_names() == ["arty_a7", "arty_a7_35", "ecpix5"]
    assert [board_named(name).name for name in board_names()] == board_names()
    with pytest.raises(UserError, match="unknown board 'shell'; choose from arty_a7, "):
        board_named("shell")


def test_a_file_gives_the_engine_and_the_clocks_however_it_was_saved(board_file):
    board = board_named(board_file(MINE))
    assert (board.name, board.clocks, engine_for("my board.py")) == ("mine", (100, 125), EngineConfig(4, 4))
    assert board_named(Path(board_file("\ufeff" + MINE.replace("\n", "\r\n"), "OTHER.PY"))) == board
    assert sorted(path.name for path in Path().iterdir()) == ["OTHER.PY", "my board.py"]


def test_a_file_has_an_exact_twin(board_file):
    assert engine_for(board_file(MINE) + ":exact") == EngineConfig(4, 4, exact=True)


def test_a_file_that_gives_no_ethernet_rate_gets_its_shells(board_file):
    text = Path(boards.__file__).with_name("ecpix5.py").read_text().replace("ethernet_mbit=", "#")
    assert board_named(board_file(text)).ethernet_mbit == 1000


def test_a_file_is_built_under_its_name_and_its_text_is_in_the_hash(board_file):
    def built(text, name):
        assert build.main(["--board", board_file(text, name), "--tool", "none"]) == 0
        return json.loads(Path("build/mine/report.json").read_text())

    first = built(MINE, "a.py")
    assert (first["board"], first["engine"]["lanes"], first["clocks_mhz"]["array"]) == ("mine", 64, 125)
    assert built(MINE.replace("UNTUNED_SPLIT_40", "UNTUNED_SPLIT_50"), "a.py")["build"] != first["build"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nBOARD = (", "my board.py, line 2: SyntaxError"),
        ("import no_such_module", "my board.py, line 1: ModuleNotFoundError"),
        ("raise SystemExit(1)", "my board.py, line 1: SystemExit"),
        ("", "my board.py does not set BOARD"),
        ("BOARD = 3", "my board.py does not set BOARD"),
        (MINE.replace("    part=", "    #"), "missing 1 required keyword-only argument: 'part'"),
        (MINE.replace("    part=", "    chip="), "unexpected keyword argument 'chip'"),
        (MINE.replace('"mine"', '"../up"'), "name must be"),
        (MINE.replace("csg324-1", "[exit]"), "part must be"),
        (MINE.replace("array_mhz=125", "array_mhz=125e6"), "array_mhz must be a number in 25..300"),
        (MINE.replace('"bram36"', '"bram"'), "capacity must be"),
        (MINE.replace('"pixels": 4', '"pixel": 4'), "my board.py: an engine has no 'pixel'"),
        (MINE.replace('"pixels": 4', '"pixels": 5'), "my board.py: in its engine, pixels must"),
        (MINE.replace("100Platform", "200Platform"), "its platform 'amaranth_boards.arty_a7:ArtyA7_200Platform'"),
        (MINE.replace("artix7:Artix7Shell", "board:Board"), "is no shell"),
        (MINE.replace("ethernet_mbit=100", "ethernet_mbit=1000"), "its shell's PHY runs at 100 Mbit"),
        (MINE.replace("MT41K128M16", "MT0"), "memory_chip 'MT0'"),
        (MINE.replace('"button"', '"knob"'), "resource 'knob'"),
        (MINE.replace("system_mhz=100", "system_mhz=97.3"), "PLL"),
        *(
            (MINE + OWN_PLATFORM.format(name=name, pin=None), f"resource '{name}'")
            for name in ("uart", "ddr3", "clk100")
        ),
        (MINE + OWN_PLATFORM.format(name="ddr3", pin="dqs"), "resource 'ddr3' lacks dqs"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_a_faulty_file_gets_one_line_that_names_the_fault(board_file, capsys, text, words):
    assert build.main(["--board", board_file(text), "--tool", "none"]) == 2
    error = capsys.readouterr().err
    assert words in error and error.count("\n") == 1 and not Path("build").exists()


def test_reading_a_board_imports_no_generator():
    script = (
        "import sys; from hw.config import engine_for; from boards.board import board_names\n"
        "print([engine_for(name).lanes > 0 for name in board_names()], {'amaranth', 'litex'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[True, True, True] set()\n"
