"""Seeded mutations of good files. Each is refused with a UserError, or gives a network that runs."""

import json
import re
import struct

import numpy as np
import pytest

from ref_model.darknet import read_network
from ref_model.fast.kernel import run_backbone
from ref_model.formats.cfg import parse_cfg
from ref_model.graph import ConvParameters, Network
from ref_model.host.boxes import find_boxes
from ref_model.host.head import Head
from ref_model.model_file import load_model, save_model
from ref_model.seeded import seeded_frame
from ref_model.shapes import weight_shapes
from tests.fuzzing import is_small, mutate_bytes, run_float, tally
from tests.samples import CFG, small_model, write_darknet

CASES = [1_000, pytest.param(20_000, marks=pytest.mark.long)]
WORDS = [*"0 1 2 3 4 -1 -2 7 32 64 1e9 nan inf 0.5 , = [ ] # \0 ٣ [yolo] [route] relu".split(" "), "9" * 4299, "", "\n"]
LINES = ["[shortcut]\nfrom=-1", "[maxpool]", "groups=2", "group_id=1", "scale_x_y=2", "nms_kind=diounms", "[net]"]
VALUES = [None, True, 0, 1, 2, 3, -1, 10**30, 10**400, 0.5, -2.5, float("nan"), "", "yolo", "\ud800", [], [0], [[]], {}]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("cases", CASES)
def test_cfg(cases):
    def attempt(rng):
        tokens = re.split(r"([=,\n])", CFG)
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([n for n, token in enumerate(tokens) if token[-1:].isdigit() or rng.random() < 0.1])
            tokens[at] = rng.choice([rng.choice(WORDS), rng.choice(tokens), f"{tokens[at]}\n{rng.choice(LINES)}"])
        graph = parse_cfg("".join(tokens)).graph
        if is_small(graph):
            zeros = {
                n: ConvParameters(np.zeros(shape), np.zeros(shape[0])) for n, shape in weight_shapes(graph).items()
            }
            run_float(Network(graph, zeros))

    tally(attempt, cases)


@pytest.mark.parametrize("cases", CASES)
def test_weights(cases, tmp_path):
    cfg, weights = write_darknet(tmp_path)
    clean = weights.read_bytes()

    def attempt(rng):
        weights.write_bytes(mutate_bytes(rng, clean, 150))
        run_float(read_network(cfg, weights))

    tally(attempt, cases)


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutate_tree(rng, tree):
    parent, key = rng.choice(list(places(tree)))
    if rng.random() < 0.15:
        del parent[key]
    elif isinstance(parent[key], list) and rng.random() < 0.5:
        parent[key].reverse()
    else:
        parent[key] = rng.choice(VALUES)


@pytest.mark.parametrize("cases", CASES)
def test_model_file(cases, tmp_path):
    path = tmp_path / "a.safetensors"
    save_model(small_model(), path)
    clean = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", clean)[0]

    def mutated(rng):
        if rng.random() < 0.3:
            return mutate_bytes(rng, clean, end)
        header = json.loads(clean[8:end])
        description = json.loads(header["__metadata__"]["bmyolo"])
        mutate_tree(rng, description if rng.random() < 0.7 else header)
        text = json.dumps(header | {"__metadata__": {"bmyolo": json.dumps(description)}}).encode()
        return struct.pack("<Q", len(text)) + text + clean[end:]

    def attempt(rng):
        path.write_bytes(mutated(rng))
        model = load_model(path)
        graph = model.network.graph
        "".join(model.names).encode()
        if is_small(graph):
            maps = run_backbone(model.backbone, seeded_frame(graph.height, graph.width))
            assert np.isfinite(find_boxes(graph, Head(model, threads=1).run(maps), 0.5, 0.45).corners).all()

    tally(attempt, cases)
