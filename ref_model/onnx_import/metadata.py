"""What an export says of itself, and the kinds of model that are refused by name."""

import ast
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..formats.names import MAX_NAMES_BYTES
from ..support.errors import UserError

DEFAULT_SIDE = 640  # Ultralytics', for a file of dynamic size that does not give its own
GIVE_A_DETECTOR = "bmyolo finds upright boxes only, so give a YOLO model of the detect task"

_TASKS = {"segment": "a segmentation", "pose": "a pose", "obb": "an oriented-box", "classify": "a classification"}
_HEADS = {"RTDETRDecoder": "RT-DETR", "WorldDetect": "YOLO-World"}
_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "QLinear", "ConvInteger", "MatMulInteger")
_SUPPRESSING = ("NonMaxSuppression", "EfficientNMS")


def _literal(text: str) -> Any:
    """The value of a Python literal, or None. Nothing in it is run."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in its strings
            return ast.literal_eval(text) if len(text) <= MAX_NAMES_BYTES else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def class_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """Empty if it gives none. They are a dict by index, or in older files a list."""
    if "names" not in metadata:
        return ()
    names = _literal(metadata["names"])
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items() if isinstance(index, str | int)}
        names = [by_index.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | int | float) for name in names):
        raise UserError(f"its metadata's class names, {metadata['names'][:40]!r}, are no list; give --names FILE")
    return tuple(map(str, names))


def export_size(metadata: Mapping[str, str]) -> tuple[int, int]:
    """(height, width)."""
    match _literal(metadata.get("imgsz", "")):
        case [int(height), int(width)]:
            return height, width
        case int(side):
            return side, side
    return DEFAULT_SIDE, DEFAULT_SIDE


def check_task(metadata: Mapping[str, str]) -> None:
    if (task := metadata.get("task", "detect")) != "detect":
        raise UserError(f"this is {_TASKS.get(task, f'a {task[:40]!r}')} model; {GIVE_A_DETECTOR}")
    if head := _HEADS.get(metadata.get("head", "")):
        raise UserError(f"this is {head}, whose head is not implemented; give a YOLO model of the detect task")


def check_operators(kinds: Iterable[str]) -> None:
    for kind in kinds:
        if kind.startswith(_QUANTISED):
            raise UserError(
                f"this is a quantised graph, with {kind[:40]}; export it in float32 or float16, as conversion does its "
                "own rounding"
            )
        if kind.startswith(_SUPPRESSING):
            raise UserError("it has suppression built in; export it without nms=True, as bmyolo does its own")
