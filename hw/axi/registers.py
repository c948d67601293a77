"""The register map, defined once for the gateware, the C header and the tests. Each register has 32 bits."""

from enum import IntEnum, IntFlag

from ..config import EngineConfig

IDENTITY = 0x424D_0002  # "BM", then the version of this map and of the memory image
REGISTER_ADDRESS_BITS = 12
PAGE_BYTES = 4096  # no AXI burst may cross one, and the base address is a multiple of it
_PIXELS_BITS, _LOG_BITS = 8, 5  # the widths of the SHAPE register's fields


class Register(IntEnum):
    IDENTITY = 0x00
    SHAPE = 0x04
    CONTROL = 0x08
    STATUS = 0x0C
    INTERRUPT = 0x10
    ENTRY = 0x14
    BASE_LOW = 0x18
    BASE_HIGH = 0x1C
    CYCLES = 0x20


class Control(IntFlag):
    START = 1
    ABORT = 2
    ACKNOWLEDGE = 4


class Status(IntFlag):
    BUSY = 1
    DONE = 2  # the run has ended, well or not
    ABORTED = 4
    READ_ERROR = 8
    WRITE_ERROR = 16


def shape_code(config: EngineConfig) -> int:
    """Engines with one code run the same memory images."""
    logs = [size.bit_length() - 1 for size in (config.filters, config.slots, config.map_depth, config.weight_depth)]
    return config.pixels | sum(each << _PIXELS_BITS + _LOG_BITS * n for n, each in enumerate([*logs, config.exact]))


def c_header(name: str, note: str, numbers: dict[str, int]) -> str:
    lines = [f"#define BM_{key} 0x{number:X}u" for key, number in numbers.items()]
    return "\n".join([f"/* {note} */", f"#ifndef BM_{name}_H", f"#define BM_{name}_H", *lines, "#endif", ""])


def register_header(config: EngineConfig) -> str:
    numbers = {"IDENTITY": IDENTITY, "SHAPE": shape_code(config)}
    for kind in (Register, Control, Status):
        numbers |= {f"{kind.__name__.upper()}_{name}": int(member) for name, member in kind.__members__.items()}
    return c_header("ENGINE", "The engine's registers, as byte offsets, and their bits.", numbers)
