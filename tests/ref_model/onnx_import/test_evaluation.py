"""The operators that are run in NumPy, in the forms that the sample detectors do not use, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from ref_model.onnx_import.evaluation import Evaluator
from ref_model.onnx_import.reading import read_onnx
from tests.onnx_samples import HEIGHT, WIDTH, Builder, run_onnx

X = "images"


def whole(op):
    return op("Cast", op("Mul", op("Sub", X, 0.5), 20.0), to=TensorProto.INT64)


def flags(op):
    return op("Xor", op("Less", X, 0.3), op("And", op("Not", op("Less", X, 0.1)), op("Equal", whole(op), 0)))


CASES = {
    "softmax over the rest": (11, lambda op: op("Softmax", X)),
    "slice by attributes": (9, lambda op: op("Slice", X, starts=[1, -5], ends=[99, -1], axes=[1, 3])),
    "slice backwards": (17, lambda op: op("Slice", X, [-2], [-(2**63)], [2], [-3])),
    "uneven split": (18, lambda op: op("Split", X, outputs=5, axis=3, num_outputs=5)[4]),
    "squeeze": (11, lambda op: op("Squeeze", op("Unsqueeze", X, axes=[0, -1]), axes=[0])),
    "reduce by attribute": (12, lambda op: op("ReduceMax", X, axes=[-1], keepdims=0)),
    "reduce by input": (18, lambda op: op("ReduceSum", X, [1, 2])),
    "smallest": (17, lambda op: op("TopK", X, [3], outputs=2, axis=2, largest=0)[0]),
    "whole division": (17, lambda op: op("Div", whole(op), -3)),
    "remainders": (17, lambda op: op("Sub", op("Mod", whole(op), 3), op("Mod", whole(op), 4, fmod=1))),
    "logic": (17, lambda op: op("Where", flags(op), op("Max", X, 0.2), op("Neg", op("Min", X, 0.7)))),
    "functions": (17, lambda op: op("Add", op("Floor", op("Mul", X, 8.0)), op("Sqrt", op("Exp", X)))),
    "expand": (17, lambda op: op("Expand", op("Gather", X, [1], axis=1), [1, 4, 1, 1])),
    "filled": (17, lambda op: op("Add", op("ConstantOfShape", op("Shape", X, start=-2)), op("Identity", X))),
    "constant": (17, lambda op: op("Mul", X, op("Constant", value_float=1.5))),
    "scatter": (17, lambda op: op("ScatterND", X, [[0, 2, 5], [0, 0, 1]], np.ones((2, WIDTH)))),
}


@pytest.mark.parametrize("name", CASES)
def test_against_onnx_runtime(name, tmp_path):
    opset, result = CASES[name]
    net = Builder(opset)
    onnx.save(net.model(net.op("Cast", result(net.op), to=TensorProto.FLOAT)), path := tmp_path / "a.onnx")
    pixels = np.random.default_rng(0).random((HEIGHT, WIDTH, 3), np.float32)
    file, evaluator = read_onnx(path), Evaluator()
    values = file.constants | {X: pixels.transpose(2, 0, 1)[None]}
    for op in file.ops:
        values |= evaluator.run(op, [values.get(name) for name in op.inputs])
    np.testing.assert_allclose(values[file.outputs[0]][0], run_onnx(path, pixels), rtol=1e-5, strict=True)
