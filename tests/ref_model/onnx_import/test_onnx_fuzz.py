"""Seeded mutations of good ONNX files. Each is refused with a UserError, or gives a network that runs."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ref_model.onnx_import import evaluation, load_onnx
from tests.fuzzing import is_small, mutate_bytes, run_float, tally
from tests.onnx_samples import onnx_model

CASES = [400, pytest.param(10_000, marks=pytest.mark.long)]
NUMBERS = [0, 1, 2, 3, 4, 8, -1, -2, 33, 10**4, 2**31, 2**62, -(2**63)]
KINDS = (
    "Add Mul Div Max Conv ConvTranspose Concat Split Slice Reshape Resize Softmax MaxPool AveragePool Pad Clip".split()
)
KINDS += (
    "Expand Tile Range ConstantOfShape Constant Gather GatherElements ScatterND TopK MatMul Shape Loop Relu".split()
)
ATTRIBUTES = "axis group strides pads dilations kernel_shape perm alpha mode to value auto_pad blocksize".split()

pytestmark = pytest.mark.filterwarnings("error")


def any_value(rng):
    numbers = [rng.choice(NUMBERS) for _ in range(rng.choice([1, 2, 4]))]
    tensor = numpy_helper.from_array(np.array(numbers))
    return rng.choice([numbers[0], numbers, numbers[:1] * len(numbers), 0.5, float("nan"), [0.5], "linear", tensor])


def mutate_graph(rng, graph):
    node, tensor = rng.choice(graph.node), rng.choice(graph.initializer)
    name = rng.choice([rng.choice(graph.node).output[0], tensor.name, "", "images"])
    match rng.randrange(8):
        case 0:
            node.op_type = rng.choice(KINDS)
        case 1 if node.input:
            node.input[rng.randrange(len(node.input))] = name
        case 2:
            node.input.append(name) if rng.random() < 0.5 or not node.input else node.input.pop()
        case 3:
            keys = [attribute.name for attribute in node.attribute] * 10 + ATTRIBUTES
            node.attribute.append(helper.make_attribute(rng.choice(keys), any_value(rng)))
        case 4:
            tensor.data_type = rng.randrange(28)
        case 5:
            tensor.dims[:] = rng.choice([tensor.dims[::-1], [], [*tensor.dims, 1], [rng.choice(NUMBERS)]])
        case 6:
            graph.output[0].name = name
        case _:
            kind = rng.choice([np.int64, np.int64, np.float32])
            values = np.array([rng.choice(NUMBERS) for _ in range(rng.randrange(6))], kind)
            tensor.CopyFrom(numpy_helper.from_array(values.squeeze() if rng.random() < 0.5 else values, tensor.name))


@pytest.mark.parametrize("cases", CASES)
def test_onnx(cases, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_COMPUTED_VALUES", 10**7)
    options = ({"opset": 11, "dynamic": True, "activation": "hardswish"}, {})
    clean = [onnx_model(kind, **each).SerializeToString() for kind in ("v5", "v10", "v11") for each in options]
    path = tmp_path / "a.onnx"

    def attempt(rng):
        data = rng.choice(clean)
        if rng.random() < 0.3:
            path.write_bytes(mutate_bytes(rng, data, 10_000))
        else:
            model = onnx.load_model_from_string(data)
            for _ in range(rng.randint(1, 2)):
                mutate_graph(rng, model.graph)
            path.write_bytes(model.SerializeToString())
        network = load_onnx(path).network
        if is_small(network.graph):
            run_float(network)

    tally(attempt, cases)
