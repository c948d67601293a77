"""A model file's host-only nodes: each is refused, or runs and gives the shape that was worked out for it."""

import random

import numpy as np
import pytest

from ref_model.graph import Attention, Conv, ConvParameters, Graph, GroupedConv, Network, Operator
from ref_model.host.floating import FloatRunner
from ref_model.operators import BINARY, POINTWISE, POOLS
from ref_model.shapes import node_fault, node_shapes, weight_shapes

SHAPE = (4, 6, 12)
OTHERS = "GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax Softmax Pad Resize DepthToSpace Gather".split()


def runs(node, inputs=1):
    if node_fault(node, [SHAPE] * inputs):
        return False
    graph = Graph((Conv(SHAPE[2], 1), node), width=SHAPE[1], height=SHAPE[0])
    zeros = {n: ConvParameters(np.zeros(shape), np.zeros(shape[0])) for n, shape in weight_shapes(graph).items()}
    maps = FloatRunner(Network(graph, zeros), inputs=[0], outputs=[1], threads=1).run({0: np.ones(SHAPE)})
    assert maps[1].shape == node_shapes(graph)[1], node
    return True


@pytest.mark.parametrize("kind", [*POINTWISE, *BINARY, *POOLS, *OTHERS])
def test_an_operator_with_any_settings(kind):
    rng, numbers = random.Random(0), [0, 1] * 6 + [2, 3] * 3 + [-1, 0.5, 12, 64, 2e9]
    nodes = {
        Operator(kind, (0,) * rng.choice([1, 1, 2, 3]), tuple(map(float, rng.choices(numbers, k=rng.randrange(6)))))
        for _ in range(3000 if kind in POOLS else 200)
    }
    assert {runs(node, len(node.sources)) for node in nodes} == {False, True}


@pytest.mark.parametrize("kind", ["Loop", "Expand", "Conv", "relu", ""])
def test_no_other_operator_is_run(kind):
    assert "is not implemented" in node_fault(Operator(kind, (0,)), [SHAPE])


def test_attention_and_groups_with_any_settings():
    numbers = range(-1, 7)
    assert {runs(Attention(heads, keys, areas)) for heads in numbers for keys in numbers for areas in (0, 2, 5)} == {
        0,
        1,
    }
    assert {runs(GroupedConv(filters, 2, 2, "mish", groups)) for filters in numbers for groups in numbers} == {0, 1}
