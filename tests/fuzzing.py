"""What the fuzz tests of the file readers share."""

import random

import numpy as np

from ref_model.host.boxes import find_boxes
from ref_model.host.floating import FloatRunner
from ref_model.shapes import IMAGE, node_shapes
from ref_model.support.errors import UserError


def tally(attempt, cases):
    """Both outcomes must be common, or the mutations test little."""
    refused = 0
    for seed in range(cases):
        try:
            attempt(random.Random(seed))
        except UserError as error:
            assert "\n" not in str(error) and len(str(error)) < 600, seed
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0.02 * cases < refused < 0.98 * cases


def mutate_bytes(rng, data, span):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(rng.choice([span, len(data) + 1]))
        patch = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, b"\x7f" * 4, b"9", b""])
        data[at : rng.choice([at + len(patch)] * 5 + [at, at + 4, len(data)])] = patch
    return bytes(data)


def is_small(graph):
    return sum(np.prod(shape) for shape in node_shapes(graph).values()) < 1e6


def run_float(network):
    graph = network.graph
    maps = FloatRunner(network, threads=1).run({IMAGE: np.ones((graph.height, graph.width, 3))})
    assert all(values.shape == node_shapes(graph)[node] for node, values in maps.items())
    assert np.isfinite(find_boxes(graph, maps, 0.5, 0.45).corners).all()
