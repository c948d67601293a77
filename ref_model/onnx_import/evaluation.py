"""Running the operators round a network's convolutions in NumPy: sums on shapes, attention and decoding.

They come from the user's file, so each result is sized before it is made. ONNX Runtime never sees them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..support.errors import UserError
from ..support.integers import ceil_div
from .source import Op, refusing_malformed

MAX_COMPUTED_VALUES = 400_000_000  # for a file's constants, and for each check of a block
MAX_SETTINGS = 256  # in a list of sides, axes or parts
_PRODUCTS_A_VALUE = 64  # a matrix product is charged for its time as well as for its result
USE_A_YOLO = "give a YOLO detector as Ultralytics exports it"


def _ints(values: Any) -> tuple[int, ...]:
    if np.size(values) > MAX_SETTINGS:
        raise ValueError(f"it has a list of {np.size(values):,} sides")
    return tuple(int(value) for value in np.ravel(values))


def _divide(left: NDArray, right: NDArray) -> NDArray:
    """Integers round towards zero."""
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _constant(**attributes: Any) -> NDArray:
    [value] = map(np.asarray, attributes.values())
    if value.dtype.kind not in "biuf":
        raise TypeError("its value is no number")
    return value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value


def _reshape(data: NDArray, shape: NDArray, allowzero: int = 0) -> NDArray:
    return data.reshape([side if side or allowzero else data.shape[axis] for axis, side in enumerate(_ints(shape))])


def slices(rank: int, starts: NDArray, ends: NDArray, axes: Any = None, steps: Any = None) -> tuple[slice, ...]:
    """What Slice takes of each axis."""
    count = np.size(starts)
    taken = [slice(None)] * rank
    axes, steps = range(count) if axes is None else axes, [1] * count if steps is None else steps
    for axis, start, end, step in zip(*map(_ints, (axes, starts, ends, steps)), strict=True):
        taken[axis] = slice(start, end, step)
    return tuple(taken)


def split_edges(length: int, sizes: NDArray | None, parts: int) -> list[int]:
    """Where Split's parts start, and where the last one ends."""
    if sizes is None:
        return [min(part * ceil_div(length, parts), length) for part in range(parts + 1)]
    edges = [0, *np.cumsum(_ints(sizes)).tolist()]
    if edges != sorted(edges) or (len(edges), edges[-1]) != (parts + 1, length):
        raise ValueError(f"its parts do not add up to {length}")
    return edges


def _split(data: NDArray, sizes: NDArray | None = None, *, num_outputs: int, axis: int = 0) -> list[NDArray]:
    return np.split(data, split_edges(data.shape[axis], sizes, num_outputs)[1:-1], axis)


def _softmax(data: NDArray, axis: int = -1, flattens: bool = False) -> NDArray:
    axes = tuple(range(data.ndim)[axis:]) if flattens else axis
    powers = np.exp(data - data.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _weighted_sum(data: NDArray, weights: NDArray, **attributes: Any) -> NDArray:
    """A 1x1 convolution with one filter, which is how YOLOv8 averages its bins."""
    if (
        weights.shape != (1, data.shape[1], 1, 1)
        or any(attributes.get("pads", ()))
        or max(attributes.get("strides", [1])) > 1
    ):
        raise ValueError("it is no weighted sum of the channels")
    return np.einsum("c,bchw->bhw", weights.ravel(), data)[:, None]


def _top_k(data: NDArray, count: NDArray, axis: int = -1, largest: int = 1, **_order: int) -> list[NDArray]:
    order = np.argsort(-data if largest else data, axis, kind="stable").take(range(*_ints(count)), axis)
    return [np.take_along_axis(data, order, axis), order]


def _scatter(data: NDArray, indices: NDArray, updates: NDArray) -> NDArray:
    result = data.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def _reduction(function: Callable) -> Callable:
    def reduce(data: NDArray, axes: NDArray | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> NDArray:
        every = () if noop_with_empty_axes else None
        return function(data, every if axes is None else _ints(axes), keepdims=bool(keepdims))

    return reduce


def _ufunc(function: np.ufunc) -> Callable:
    """A surplus input must not become the ufunc's ``out``."""
    return (lambda data: function(data)) if function.nin == 1 else lambda left, right: function(left, right)


_BROADCASTING: dict[str, Callable] = {
    "Add": _ufunc(np.add),
    "Sub": _ufunc(np.subtract),
    "Mul": _ufunc(np.multiply),
    "Div": _divide,
    "Pow": lambda base, exponent: np.power(base, exponent).astype(base.dtype),
    "Mod": lambda left, right, fmod=0: np.fmod(left, right) if fmod else np.mod(left, right),
    "Max": _ufunc(np.maximum),
    "Min": _ufunc(np.minimum),
    "Equal": _ufunc(np.equal),
    "Less": _ufunc(np.less),
    "Xor": _ufunc(np.logical_xor),
    "And": _ufunc(np.logical_and),
    "Where": lambda condition, left, right: np.where(condition, left, right),
}
_FUNCTIONS: dict[str, Callable] = {
    **_BROADCASTING,
    "Identity": lambda data: data,
    "Cast": lambda data, to, **_rounding: data.astype(to, copy=False),
    "Not": _ufunc(np.logical_not),
    "Neg": _ufunc(np.negative),
    "Floor": _ufunc(np.floor),
    "Sqrt": _ufunc(np.sqrt),
    "Exp": _ufunc(np.exp),
    "Sigmoid": lambda data: 1 / (1 + np.exp(-data)),
    "Softmax": _softmax,
    "MatMul": _ufunc(np.matmul),
    "Conv": _weighted_sum,
    "ReduceMax": _reduction(np.max),
    "ReduceSum": _reduction(np.sum),
    "TopK": _top_k,
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=None: np.full(
        _ints(shape), np.float32(0) if value is None else value.flat[0]
    ),
    "Range": lambda start, limit, step: np.arange(start.item(), limit.item(), step.item(), dtype=start.dtype),
    "Shape": lambda data, start=0, end=None: np.array(data.shape[start:end], np.int64),
    "Reshape": _reshape,
    "Flatten": lambda data, axis=1: data.reshape(math.prod(data.shape[:axis]), -1),
    "Squeeze": lambda data, axes=None: data.squeeze(None if axes is None else _ints(axes)),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, _ints(axes)),
    "Transpose": lambda data, perm=None: data.transpose(perm),
    "Expand": lambda data, shape: np.broadcast_to(data, np.broadcast_shapes(data.shape, _ints(shape))),
    "Tile": lambda data, repeats: np.tile(data, _ints(repeats)),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Split": _split,
    "Slice": lambda data, *bounds: data[slices(data.ndim, *bounds)],
    "Gather": lambda data, indices, axis=0: data.take(indices, axis),
    "GatherElements": lambda data, indices, axis=0: np.take_along_axis(data, indices, axis),
    "ScatterND": _scatter,
}


def can_evaluate(op: Op) -> bool:
    return op.kind in _FUNCTIONS


def not_implemented(op: Op, fault: str | None = None) -> UserError:
    return UserError(f"operator {op} is not implemented{f', as {fault}' if fault else ' there'}; {USE_A_YOLO}")


def _cost(op: Op, inputs: Sequence[Any]) -> int:
    """No fewer than the values that ``op`` makes."""
    shapes = [np.shape(values) for values in inputs]
    match op.kind:
        case kind if kind in _BROADCASTING:
            return math.prod(np.broadcast_shapes(*shapes))
        case "Constant" | "Identity" | "Shape" | "Slice" | "Split" | "Squeeze" | "Transpose" | "Unsqueeze":
            return 0  # views
        case "ConstantOfShape":
            return abs(math.prod(_ints(inputs[0])))
        case "Range":
            start, limit, step = (float(values.item()) for values in inputs)
            return max(math.ceil((limit - start) / step), 0)
        case "Expand":
            return math.prod(np.broadcast_shapes(shapes[0], _ints(inputs[1])))
        case "Tile":
            return inputs[0].size * math.prod(max(repeats, 1) for repeats in _ints(inputs[1]))
        case "TopK":
            return 2 * inputs[0].size + abs(math.prod(_ints(inputs[1])))
        case "Gather" | "GatherElements":
            axis = op.attributes.get("axis", 0)
            others = math.prod(shapes[0]) // shapes[0][axis]
            if op.kind == "Gather":
                return others * inputs[1].size
            return math.prod(np.broadcast_shapes(*(np.delete(shape, axis) for shape in shapes))) * shapes[1][axis]
        case "ScatterND":
            return inputs[0].size + math.prod(shapes[1][:-1] + shapes[0][shapes[1][-1] :])
        case "MatMul":
            left, right = (1, *shapes[0]), shapes[1] if len(shapes[1]) > 1 else (*shapes[1], 1)
            values = math.prod(np.broadcast_shapes(left[:-2], right[:-2])) * left[-2] * right[-1]
            return values * max(ceil_div(left[-1], _PRODUCTS_A_VALUE), 1)
    return sum(map(math.prod, shapes))


class Evaluator:
    """Runs operators until they have made ``MAX_COMPUTED_VALUES``."""

    def __init__(self) -> None:
        self._spent = 0

    def charge(self, values: int, part: object) -> None:
        self._spent += values
        if self._spent > MAX_COMPUTED_VALUES:
            raise UserError(
                f"{part} takes the values to compute on import past the limit of {MAX_COMPUTED_VALUES:,}; "
                "export it with a smaller imgsz and batch, and use --size"
            )

    def run(self, op: Op, inputs: Sequence[NDArray | None]) -> dict[str, NDArray]:
        """Its results, by name."""
        if not can_evaluate(op):
            raise not_implemented(op)
        with refusing_malformed(op):
            self.charge(_cost(op, inputs), op)
            attributes = op.attributes | ({"num_outputs": len(op.outputs)} if op.kind == "Split" else {})
            results = _FUNCTIONS[op.kind](*inputs, **attributes)
            results = results if isinstance(results, list) else [results]
            return dict(zip(op.outputs, map(np.asarray, results), strict=True))
