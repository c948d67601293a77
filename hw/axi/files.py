"""What a user takes away: the engine's Verilog once, and a memory image for each model."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from boards.ddr3 import WORD_BYTES
from ref_model.backbone import Backbone
from ref_model.support.errors import UserError
from ref_model.support.files import write_atomically
from ref_model.support.outputs import check_outputs, remove_own_outputs
from ref_model.support.reading import read_text

from ..compiler import compile_program
from ..config import EngineConfig
from .constraints import vivado_constraints
from .registers import IDENTITY, c_header, register_header, shape_code

DESCRIPTION = "engine.json"
MODEL_FILES = ("model.bin", "model.json", "bm_model.h")
_DESCRIPTION_BYTES = 2**16


def _write(folder: Path, files: dict[str, str | bytes]) -> list[str]:
    for name, contents in files.items():
        write_atomically(folder / name, contents)
    return list(files)


def _json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2) + "\n"


def export(config: EngineConfig, family: str, folder: Path, overwrite: bool = False) -> list[str]:
    """Write the Verilog, its constraints, the C header and the engine's description. Returns the files' names."""
    from .top import TOP, axi_sources

    description = {"identity": IDENTITY, "top": TOP, "family": family, "engine": asdict(config)}
    others = {**vivado_constraints(TOP), "bm_engine.h": register_header(config), DESCRIPTION: _json(description)}
    files: dict[str, str | bytes] = {**axi_sources(config, family), **others}
    check_outputs([folder / name for name in files], [], overwrite)
    remove_own_outputs([path for path in folder.glob("bm_*.v") if path.name not in files])  # of another array
    return _write(folder, files)


def exported_engine(folder: Path) -> EngineConfig:
    """The engine that ``export`` wrote in ``folder``."""
    path, remedy = folder / DESCRIPTION, "name a folder that `python -m hw.build --axi` wrote"
    if not path.is_file():
        raise UserError(f"{path} is missing; {remedy}")
    try:
        record = json.loads(read_text(path, "an engine's description", _DESCRIPTION_BYTES))
        if type(record["identity"]) is int and record["identity"] != IDENTITY:
            raise UserError(f"{path} is from a release with another memory format; export the engine again")
        sizes = [record["engine"][each.name] for each in fields(EngineConfig)]
        kinds = [each.type for each in fields(EngineConfig)]
        described = record["identity"] == IDENTITY and [*map(type, sizes)] == kinds
    except (ValueError, KeyError, TypeError, RecursionError):
        described = False
    if not described:
        raise UserError(f"{path} does not describe an engine; {remedy}")
    try:
        return EngineConfig(*sizes)
    except UserError as error:
        raise UserError(f"{path}: {error}; {remedy}") from None


def pack(
    backbone: Backbone,
    config: EngineConfig,
    height: int,
    width: int,
    folder: Path,
    slots: int = 1,
    *,
    inputs: Sequence[Path] = (),
    overwrite: bool = False,
) -> list[str]:
    """Write the memory image, and where everything lies in bytes from the base address, as JSON and for C.

    ``inputs`` are files that must not be replaced, even with ``overwrite``.
    """
    check_outputs([folder / name for name in MODEL_FILES], inputs, overwrite)
    program = compile_program(backbone, config, height, width, slots)
    sizes = {"image_bytes": len(program.image), "memory_bytes": program.end * WORD_BYTES}
    whole = {"shape": shape_code(config), **sizes, "height": height, "width": width}
    numbers, places = {f"MODEL_{key.upper()}": number for key, number in whole.items()}, []
    for index, slot in enumerate(program.slots):
        starts, maps = {"entry": slot.entry * WORD_BYTES, "frame": slot.frame * WORD_BYTES}, {}
        numbers |= {f"SLOT{index}_{key.upper()}": number for key, number in starts.items()}
        for node in backbone.outputs:
            region = slot.maps[node]
            maps[node] = {"offset": region.address * WORD_BYTES, "bytes": region.words * WORD_BYTES}
            maps[node] |= dict(zip(("height", "width", "channels"), region.shape, strict=True))
            numbers |= {f"SLOT{index}_MAP{node}_{key.upper()}": number for key, number in maps[node].items()}
        places.append({**starts, "maps": maps})
    header = c_header("MODEL", "Where model.bin and its frames and maps lie, in bytes from the base.", numbers)
    layout = _json({**whole, "slots": places})
    contents: list[str | bytes] = [program.image, layout, header]
    return _write(folder, dict(zip(MODEL_FILES, contents, strict=True)))
