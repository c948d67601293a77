"""An ONNX file in plain Python and NumPy values."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ..support.errors import UserError

EXPORT_AGAIN = "export it again"
# What a damaged file's values, which may be of any type and shape, make Python and NumPy raise.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


@dataclass(frozen=True, eq=False)
class Op:
    """One operator. Whatever its opset, it has the inputs and attributes that the latest one gives it."""

    kind: str
    name: str
    inputs: tuple[str, ...]  # an empty name is an input left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.kind[:40]} {self.name[-60:]!r}"


@dataclass(frozen=True, eq=False)
class OnnxFile:
    ops: tuple[Op, ...]  # each after those that it reads
    constants: dict[str, NDArray]  # every float is a float32
    image: str  # the input's name
    batch: int
    height: int
    width: int
    outputs: tuple[str, ...]
    metadata: dict[str, str]

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {name: op for op in self.ops for name in op.outputs}

    def ops_behind(self, names: Iterable[str], is_known: Callable[[str], bool]) -> list[Op]:
        """The operators to run, in order, to get ``names`` from the values that are known."""
        wanted, found = set(names), []
        for op in reversed(self.ops):
            if any(name and name in wanted and not is_known(name) for name in op.outputs):
                wanted.update(op.inputs)
                found.append(op)
        return found[::-1]


@contextmanager
def refusing_malformed(part: object) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise UserError(f"{part} is malformed ({str(error)[:100]!r}); {EXPORT_AGAIN}") from None
