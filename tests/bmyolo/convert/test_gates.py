from dataclasses import replace

import numpy as np
import pytest

from bmyolo.convert.gates import with_gates
from ref_model.fast.kernel import run_backbone
from ref_model.graph import AnchorFreeYolo, Conv, ConvParameters, Network
from ref_model.host.boxes import find_boxes
from ref_model.host.head import Head, map_values
from ref_model.model_file import load_model, save_model
from ref_model.seeded import seeded_frame
from ref_model.support.errors import UserError
from tests.samples import branching_model

FRAMES = np.stack([seeded_frame(64, 96, seed) for seed in range(12)])
FITTED, UNSEEN = FRAMES[:8], FRAMES[8:]


def sparse_model(classes=None):
    """Few of its cells score. With ``classes``, its scales are YOLOv8's."""
    model, rng = branching_model(), np.random.default_rng(1)
    nodes, parameters = list(model.network.graph.nodes), {}
    maps = run_backbone(model.backbone, FRAMES[0])
    for node, old in model.network.parameters.items():
        filters = 4 + classes if classes else len(old.bias)
        if classes:
            nodes[node : node + 2] = Conv(filters, 1, 1, "linear", False), AnchorFreeYolo(classes, bins=1)
        weights = rng.standard_normal((filters, *old.weights.shape[1:]), np.float32)
        sums = map_values(maps[node - 1], model.scales[node - 1]) @ weights[..., 0, 0].T
        gain = 2 / sums.std(axis=(0, 1))
        bias = (-7 if classes else -4) - gain * sums.mean(axis=(0, 1))
        parameters[node] = ConvParameters(weights * gain[:, None, None, None], bias)
    graph = replace(model.network.graph, nodes=tuple(nodes))
    return replace(model, network=Network(graph, parameters), names=tuple(map(str, range(classes or 2))))


@pytest.mark.parametrize(("classes", "layers"), [(None, 2), (20, 4)])
def test_gates_close_most_cells_and_lose_no_box(classes, layers, tmp_path):
    plain = sparse_model(classes)
    save_model(with_gates(plain, FITTED), tmp_path / "a")
    model = load_model(tmp_path / "a")
    assert len(model.backbone.nodes) == len(plain.backbone.nodes) + layers
    head, graph, boxes, opened = Head(model, threads=1), model.network.graph, 0, []
    for frame in UNSEEN:
        maps = run_backbone(model.backbone, frame)
        for score in (0.005, 0.1, 0.25, 0.6):
            fetched = dict(maps)
            for gate in model.backbone.gates:
                cells = gate.open_cells(maps[gate.node], score)
                fetched |= {node: maps[node] * cells[..., None] for node in gate.maps}
                opened += [cells.mean()] * (score == 0.25)
            expected = find_boxes(graph, Head(plain, threads=1).run(maps), score, 0.45)
            found = find_boxes(graph, head.candidates(fetched, score), score, 0.45)
            np.testing.assert_allclose(found.corners, expected.corners, rtol=1e-3, atol=1e-2)
            boxes += len(expected) * (score >= 0.1)
    assert boxes > 10 and np.mean(opened) < 0.4


def test_a_closed_gate_gives_no_boxes():
    model = with_gates(sparse_model(), FITTED)
    maps = run_backbone(model.backbone, UNSEEN[0])
    maps |= {gate.node: 0 * maps[gate.node] for gate in model.backbone.gates}
    assert len(find_boxes(model.network.graph, Head(model, threads=1).candidates(maps, 0.25), 0.25, 0.45)) == 0


def test_new_gates_replace_the_old_and_a_deep_head_gets_none():
    once = with_gates(sparse_model(), FITTED)
    assert with_gates(once, UNSEEN).backbone.nodes.keys() == once.backbone.nodes.keys()
    assert with_gates(branching_model("backbone"), FITTED).backbone.gates == ()


def test_a_gate_on_a_deep_head_is_refused(tmp_path):
    model = with_gates(sparse_model(), FITTED)
    nodes = list(model.network.graph.nodes)
    nodes[20] = replace(nodes[20], activation="relu")
    network = replace(model.network, graph=replace(model.network.graph, nodes=tuple(nodes)))
    with pytest.raises(UserError, match="a gate's maps are not those of one detection scale"):
        save_model(replace(model, network=network), tmp_path / "a")
