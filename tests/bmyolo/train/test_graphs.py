"""Whole runs on networks that branch, and on those from ONNX."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bmyolo.train.loss.losses import teacher_loss
from bmyolo.train.net import Net
from ref_model.frame_coding import COARSE, FINE
from ref_model.graph import AnchorFreeYolo, Conv, ConvParameters, Graph, GroupedConv, Network, Route, SigmoidYolo
from ref_model.model import Model
from ref_model.model_file import load_model, save_model
from ref_model.shapes import weight_shapes
from tests.bmyolo.train.conftest import train
from tests.samples import branching_graph, cfg_text

STEM = (Conv(8, 3, 2, "silu"), Conv(8, 3, 2, "silu"))
BOXES_AND_CLASSES = (Conv(16, 1, 1, "linear"), Route((1,)), Conv(2, 1, 1, "linear"), Route((2, 4)))
ANCHOR_FREE = (*STEM, *BOXES_AND_CLASSES, AnchorFreeYolo(2, bins=4))
SIGMOID = (*STEM, Conv(7, 1, 1, "linear"), SigmoidYolo(((9.0, 9.0),), (0,), 2))


def seeded(nodes, seed=0):
    graph, rng = Graph(nodes, 64, 64), np.random.default_rng(seed)
    parameters = {
        node: ConvParameters(rng.normal(0, 0.2, shape).astype(np.float32), np.zeros(shape[0], np.float32))
        for node, shape in weight_shapes(graph).items()
    }
    return Model(Network(graph, parameters), ("disc", "square"))


def test_a_neck_model_keeps_its_cut_and_coding_and_gets_fresh_gates(shapes, tmp_path, capsys):
    cfg, first, second = tmp_path / "net.cfg", tmp_path / "1.safetensors", tmp_path / "2.safetensors"
    cfg.write_text(cfg_text(branching_graph("mish")))
    options = shapes, "--batch", 2, "--hold-out", 0
    assert train(*options, "--model", cfg, "--cut", "neck", "--stages", "classical:2,joint:2", "-o", first) == 0
    model = load_model(first)
    assert model.backbone.frame_coding == FINE and [gate.maps for gate in model.backbone.gates] == [(13,), (19,)]
    save_model(replace(model, backbone=replace(model.backbone, frame_coding=COARSE)), first)
    assert train(*options, "--model", first, "--cut", "backbone", "-o", second) == 2
    assert "keeps its own cut" in capsys.readouterr().err
    assert train(*options, "--model", first, "--stages", "head:3@0.1", "-o", second) == 0
    old, new = model.backbone, load_model(second).backbone
    assert new.frame_coding == COARSE and new.outputs == old.outputs
    assert not np.array_equal(new.layers[-1].weights, old.layers[-1].weights)  # a gate's


@pytest.mark.parametrize(("nodes", "named"), [(ANCHOR_FREE, "anchor-free head"), (SIGMOID, "YOLOv5's head")])
def test_a_later_head_is_distilled_but_takes_no_labels(shapes, tmp_path, capsys, nodes, named):
    save_model(seeded(nodes), start := tmp_path / "float.safetensors")
    options = "--model", start, "--batch", 2, "-o", tmp_path / "m.safetensors"
    assert train(shapes, *options) == 2
    assert named in capsys.readouterr().err
    assert train("--images", shapes / "images/val", "--stages", "distil:2", *options) == 0
    assert [layer.activation for layer in load_model(options[-1]).backbone.without_gates().layers] == ["silu", "silu"]


def test_an_anchor_free_student_is_judged_by_its_boxes_and_classes():
    net = Net(seeded(ANCHOR_FREE))
    wanted = net(torch.rand(1, 3, 64, 64) * 255)

    def loss(channels, change):
        raw = wanted[6].clone()
        raw[:, channels] += change
        return teacher_loss(wanted | {6: raw}, wanted, net.graph).item()

    assert loss(slice(0, 4), 1) == pytest.approx(0, abs=1e-3)  # a softmax does not see it
    assert min(loss(0, 1), loss(17, 1)) > 1


def test_a_layer_that_only_the_host_runs_is_refused_by_name(shapes, tmp_path, capsys):
    save_model(seeded((STEM[0], GroupedConv(8, 3, 2, "silu", 8), *SIGMOID[2:])), start := tmp_path / "f.safetensors")
    assert train("--images", shapes / "images/val", "--model", start, "-o", tmp_path / "m.safetensors") == 2
    assert "layer 1 is a depthwise convolution" in capsys.readouterr().err
