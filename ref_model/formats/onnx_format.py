"""The few ONNX messages that ``floating`` needs, as protobuf bytes. The field numbers are those of onnx.proto.

Every detection builds such a graph, and only one from an ONNX file should wait for the onnx package to load.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_OPSET, _IR_VERSION = 17, 8
_ELEMENT_TYPES = {"float32": 1, "int64": 7}
_ATTRIBUTE_FIELDS_AND_TYPES = {float: (2, 1), int: (3, 2), str: (4, 3), list: (8, 7)}

Value = int | float | str | bytes
Attribute = int | float | str | list[int]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([128 | number & 127]) + _varint(number >> 7)


def _message(fields: Mapping[int, Value | Sequence[Value]]) -> bytes:
    """A list is a repeated field, and bytes may be another message. No integer is negative."""
    parts = []
    for number, values in fields.items():
        for value in [values] if isinstance(values, Value) else values:
            if isinstance(value, int | np.integer):
                parts += [_varint(number << 3), _varint(int(value))]
            elif isinstance(value, float):
                parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                data = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def tensor(name: str, values: NDArray) -> bytes:
    data = np.asarray(values, values.dtype.newbyteorder("<")).tobytes()
    return _message({1: values.shape, 2: _ELEMENT_TYPES[values.dtype.name], 8: name, 9: data})


def _attribute(name: str, value: Attribute) -> bytes:
    field, kind = _ATTRIBUTE_FIELDS_AND_TYPES[type(value)]
    return _message({1: name, field: value, 20: kind})


def operator(kind: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Attribute]) -> bytes:
    return _message({1: inputs, 2: output, 4: kind, 5: [_attribute(*item) for item in attributes.items()]})


def port(name: str, shape: Iterable[int | None]) -> bytes:
    """A float input or output. A side of None may have any length."""
    sides = [_message({} if side is None else {1: side}) for side in shape]
    tensor_type = _message({1: _ELEMENT_TYPES["float32"], 2: _message({1: sides})})
    return _message({1: name, 2: _message({1: tensor_type})})


def model(operators: list[bytes], tensors: list[bytes], inputs: list[bytes], outputs: list[bytes]) -> bytes:
    graph = _message({1: operators, 2: "bmyolo", 5: tensors, 11: inputs, 12: outputs})
    return _message({1: _IR_VERSION, 7: graph, 8: _message({2: _OPSET})})
