"""The ONNX operators that an ``Operator`` node may be, and the shapes that they give.

A node holds only a name from here and some numbers, so a model file can make the host run nothing else.
"""

from collections.abc import Sequence
from typing import Any

from .graph import Operator
from .layers import Shape

# Each one's settings, by their names in ONNX and with its defaults.
POINTWISE: dict[str, dict[str, float]] = {
    **{kind: {} for kind in "Abs Erf Exp HardSwish Neg Relu Sigmoid Softplus Sqrt Tanh".split()},
    "Clip": {"min": -1e9, "max": 1e9},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
}
BINARY = ("Add", "Sub", "Mul", "Div", "Max", "Min")  # of two maps; a side of 1 is repeated
POOLS = ("AveragePool", "MaxPool")
MAX_SETTING = 64  # for a window's side, a stride, a padding or a factor


def _are_whole(settings: Sequence[float], lowest: int, highest: int) -> bool:
    return all(lowest <= number <= highest and number == int(number) for number in settings)


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    if any(1 not in pair and pair[0] != pair[1] for pair in zip(first, second, strict=True)):
        return None
    height, width, channels = map(max, first, second)
    return height, width, channels


def _geometric_shape(kind: str, settings: Sequence[int], shape: Shape) -> Shape | None:
    height, width, channels = shape
    call: tuple[Any, ...] = (kind, *settings)
    match call:
        case [("GlobalAveragePool" | "GlobalMaxPool")]:
            return 1, 1, channels
        case [("ReduceMean" | "ReduceMax")]:  # over the channels
            return height, width, 1
        case ["Softmax"]:  # over the channels
            return shape
        case ["Pad", before, after]:  # with zeros
            return height + before + after, width + before + after, channels
        case ["Resize", factor, 0 | 1 as _aligns_corners] if factor:  # bilinear
            return height * factor, width * factor, channels
        case ["DepthToSpace", block] if block and channels % block**2 == 0:  # in PyTorch's order
            return height * block, width * block, channels // block**2
        case [_, size, stride, before, after, 0 | 1 as _counts_padding] if kind in POOLS and stride:
            spare = before + after - size
            if max(before, after) < size and min(height, width) + spare >= 0:
                return (height + spare) // stride + 1, (width + spare) // stride + 1, channels
    return None


def operator_shape(node: Operator, inputs: Sequence[Shape]) -> Shape | None:
    """None if there is no such operator, or if its settings or its inputs do not suit it."""
    if node.kind in BINARY:
        return _broadcast(*inputs) if len(inputs) == 2 and not node.settings else None
    if len(inputs) != 1:
        return None
    height, width, channels = inputs[0]
    if node.kind in POINTWISE:
        return inputs[0] if len(node.settings) == len(POINTWISE[node.kind]) else None
    if node.kind == "Gather":  # its settings are the channels that it keeps
        picks = node.settings and _are_whole(node.settings, 0, channels - 1)
        return (height, width, len(node.settings)) if picks else None
    if not _are_whole(node.settings, 0, MAX_SETTING):
        return None
    return _geometric_shape(node.kind, [int(number) for number in node.settings], inputs[0])
