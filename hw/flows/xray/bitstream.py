"""Assemble FASM into a bitstream, and read one back."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ref_model.support.errors import UserError
from ref_model.support.files import write_atomically
from ref_model.support.progress import progress

from .corrections import correct
from .database import Database
from .fasm import read_fasm
from .frames import Frames, encode
from .implied import add_implied_features
from .toolchain import Tools

_FASM_BYTES_PER_SECOND = 10e6


def _run(command: Sequence[str], tools: Tools, output: Path) -> bytes:
    """Returns the file ``output``. These programs do not always fail when they cannot write it."""
    done = subprocess.run(command, cwd=output.parent, env=tools.environment(), capture_output=True, text=True)
    if done.returncode or not output.exists():
        raise UserError(f"Project X-Ray failed: {' '.join(done.stderr.split())[:300]}")
    return output.read_bytes()


def fasm_frames(fasm_path: Path, database: Database) -> Frames:
    """The FASM's bits, with our corrections and the features that it implies."""
    with progress("Turning FASM into frames", expected_seconds=fasm_path.stat().st_size / _FASM_BYTES_PER_SECOND):
        features = read_fasm(fasm_path)
        correct(features, database)
        add_implied_features(features, database)
        return encode(features, database)


def write_frames(frames: Frames, database: Database, tools: Tools, bit_path: Path) -> None:
    """xc7frames2bit adds the empty frames, each frame's ECC, and the commands that load them."""
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
        listing, output = Path(scratch, "design.frames"), Path(scratch, "design.bit")
        with listing.open("w") as file:
            for address in frames.used_addresses():
                print(f"{address:#010x}", ",".join(map(hex, frames[address].tolist())), file=file)
        options = [f"--part_file={database.part_file}", f"--part_name={database.part}", f"--frm_file={listing.name}"]
        write_atomically(bit_path, _run([*tools.xc7frames2bit, *options, f"--output_file={output}"], tools, output))


def read_frames(bit_path: Path, database: Database, tools: Tools) -> Frames:
    """As Project X-Ray's bitread sees them, without their ECC."""
    with tempfile.TemporaryDirectory(prefix="bmyolo-") as scratch:
        output = Path(scratch, "design.frames")
        options = [f"--part_file={database.part_file}", "-z", f"-o={output}", str(bit_path.resolve())]
        listing = _run([*tools.bitread, *options], tools, output)
    frames = Frames()
    for frame in listing.split(b".frame")[1:]:
        address, *words = (int(word, 16) for word in frame.split())
        frames[address][:] = words
    return frames


def check_readback(frames: Frames, database: Database, tools: Tools, bit_path: Path) -> None:
    """Raises ``UserError`` unless the bitstream holds exactly ``frames``."""
    for address, word, bit in frames.differences(read_frames(bit_path, database, tools)):
        raise UserError(
            f"{bit_path} differs from its FASM at frame {address:#010x}, word {word}, bit {bit}; do not load it"
        )


def assemble(fasm_path: Path, database: Database, tools: Tools, bit_path: Path) -> None:
    """Write the bitstream, and check that it reads back."""
    frames = fasm_frames(fasm_path, database)
    write_frames(frames, database, tools, bit_path)
    check_readback(frames, database, tools, bit_path)
