from dataclasses import replace
from itertools import chain, cycle, repeat

import numpy as np
import pytest
import torch

from bmyolo.convert import find_cut
from bmyolo.train.arithmetic import CEILING, round_to_codes, to_codes
from bmyolo.train.net import Net
from bmyolo.train.surgery.equalisation import equalise
from bmyolo.train.surgery.initialisation import reshape_model
from bmyolo.train.surgery.weight_rounding import round_weights
from ref_model import fixed
from ref_model.activations import ACTIVATIONS
from ref_model.architectures import built_in_graph
from ref_model.darknet import load_darknet, read_graph
from ref_model.frame_coding import FINE, PLAIN
from ref_model.graph import Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import Head, map_values
from ref_model.layers import CLASSIC
from ref_model.model import Model
from ref_model.seeded import seeded_frame
from ref_model.shapes import IMAGE, yolo_nodes
from tests.samples import branching_graph, branching_model

FRAME = seeded_frame(64, 96)
FRAMES = torch.from_numpy(FRAME).movedim(-1, 0)[None].float()


def seeded_net(graph, cut="backbone"):
    torch.manual_seed(0)
    graph = replace(graph, height=64, width=96)
    return Net(Model(Network(graph, {}), ("a", "b")), find_cut(graph, cut)).eval()


def net_and_groups(small_cfg, kind, groups):
    """The chain of ``small_cfg``, or with an activation's name, a graph with every kind of node up to its neck."""
    net = seeded_net(read_graph(small_cfg)) if kind == "chain" else seeded_net(branching_graph(kind), "neck")
    return net, dict(zip(net.layers, chain(groups[:1], cycle(groups[1:])), strict=False))


@torch.no_grad()
def assert_exact(net, backbone):
    found, wanted = net.eval().backbone_maps(FRAMES), fixed.run_backbone(backbone, FRAME)
    assert set(net.outputs) < set(found)
    for node in set(found) - {IMAGE}:
        np.testing.assert_array_equal(to_codes(found[node])[0], wanted[node], f"node {node}")


@torch.no_grad()
def outputs(net):
    return {node: x[0].movedim(0, -1).numpy() for node, x in net.eval()(FRAMES).items()}


def assert_same(found, wanted, nodes, tolerance=1e-4):
    for node in nodes:
        np.testing.assert_allclose(found[node], wanted[node], atol=tolerance * np.abs(wanted[node]).max())


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov3-spp", "yolov4-tiny.cfg", *ACTIVATIONS])
def test_a_float_network_is_the_reference_one_and_trains(name, request):
    if name.endswith(".cfg"):
        net = seeded_net(read_graph(request.getfixturevalue("data") / "darknet" / name))
    elif name in ACTIVATIONS:
        net = seeded_net(branching_graph(name), "neck")
    else:
        net = seeded_net(built_in_graph(name, 2, 0.125))
    yolos, model = yolo_nodes(net.graph), net.export()
    wanted = FloatRunner(model.network).run({IMAGE: unit_range(FRAME)})
    assert_same(outputs(net), wanted, yolos)
    loaded = Net(model)
    loaded.unfold(torch.cat([FRAMES, FRAMES.flip(2)]))
    assert_same(outputs(loaded), wanted, yolos)
    maps = net.train()(FRAMES)
    sum(maps[node].square().sum() for node in yolos).backward()
    assert all(conv.weight.grad.abs().max() > 0 for conv in net.convs.values())


@pytest.mark.parametrize("cut", ["backbone", "neck"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_bm_model_is_evaluated_as_the_reference_runs_it_and_exported_whole(cut, activation):
    seeded = branching_model(cut, activation)
    seeded = replace(seeded, backbone=replace(seeded.backbone, frame_coding=FINE if cut == "neck" else PLAIN))
    model = Net(seeded).export()
    for old, new in zip(seeded.backbone.layers, model.backbone.layers, strict=True):
        raised = new.shift - old.shift  # each filter's largest weight moves up to the last code
        np.testing.assert_array_equal(new.weights, old.weights + np.sign(old.weights) * raised[:, None, None, None])
        assert (new.knee is None) == (old.knee is None) and (old.knee is None or (new.knee == old.knee + raised).all())
    net = Net(model)
    assert_exact(net, model.backbone)
    net.unfold(torch.cat([FRAMES, FRAMES.flip(2)]))
    assert_exact(net, model.backbone)
    assert_exact(net, net.export().backbone)
    maps = net.train()(FRAMES)
    sum(maps[node].square().sum() for node in yolo_nodes(net.graph)).backward()
    assert all(conv.weight.grad.abs().max() > 0 for conv in net.convs.values())


@pytest.mark.parametrize("kind", ["chain", "relu", "silu"])
@pytest.mark.parametrize("groups", [(1, 4, 8, 3), (CLASSIC,) * 4])
def test_an_exported_bm_model_computes_what_training_did(small_cfg, kind, groups):
    net, groups = net_and_groups(small_cfg, kind, groups)
    before = outputs(net)
    equalise(net, FRAMES, groups)
    assert_same(outputs(net), before, before)
    peaks = net.backbone_maps(FRAMES)[3 if kind == "chain" else 4].abs().amax((0, 2, 3))
    if kind == "chain":
        torch.testing.assert_close(peaks, torch.full_like(peaks, CEILING))
    else:  # an add's map is scaled by whole steps
        assert CEILING * 2**-0.25 < peaks.min() <= peaks.max() <= CEILING

    for index, group in groups.items():
        net.make_bm(index, group).momentum = 1
        with torch.no_grad():  # its batch norm takes this frame's statistics, or a deep classic network would die out
            net.train().backbone_maps(FRAMES, index)
    model, found = net.export(), outputs(net)
    assert_exact(net, model.backbone)
    maps = fixed.run_backbone(model.backbone, FRAME)
    for node, scale in model.scales.items():
        np.testing.assert_allclose(found[node], map_values(maps[node], scale), rtol=1e-5)
        assert len(np.unique(maps[node])) > 10
    assert_same(found, Head(model).run(maps), yolo_nodes(net.graph), 2e-3)  # the head is stored as float16
    assert_same(outputs(Net(model)), found, found, 2e-3)


@pytest.mark.parametrize(
    ("kind", "groups"), [("chain", (1, 4, 8, 3)), ("chain", (1, CLASSIC)), ("leaky", (1, 2)), ("silu", (1, 2))]
)
def test_rounding_the_weights_keeps_the_outputs(small_cfg, kind, groups):
    net, groups = net_and_groups(small_cfg, kind, groups)
    frames = torch.cat([FRAMES, FRAMES.flip(2), FRAMES.flip(3)])
    equalise(net, frames, groups)
    for index, group in groups.items():
        conv = net.make_bm(index, group)
        conv.rounded, conv.p = False, None
    with torch.no_grad():
        net.conv(net.layers[1]).gain.mul_(4)  # so that its map saturates, which the later layers count on
        wanted, nearest = net.freeze_batch_norms()(frames), net.eval()(frames)
        for index in net.layers:
            round_weights(net, index, repeat(frames), np.random.default_rng(0))
        found = net.eval()(frames)
    for node in net.outputs:
        assert (found[node] - wanted[node]).norm() < (nearest[node] - wanted[node]).norm()
    for conv in net.bm_convs.values():
        weights, _ = conv._scaled_weights(conv.folding()[0])
        torch.testing.assert_close(weights, round_to_codes(weights))


def test_classes_that_keep_their_names_keep_their_weights(data):
    stock = load_darknet("yolov3-tiny", data / "darknet/yolov3-tiny.weights")
    old, new = (m.network.parameters[15] for m in (stock, reshape_model(stock, ["forklift", "Dog"], 0.5)))
    assert new.weights.shape == (21, 256, 1, 1)
    kept = [0, 1, 2, 3, 4, 5 + stock.names.index("dog")]
    np.testing.assert_array_equal(
        new.weights.reshape(3, 7, -1)[:, [0, 1, 2, 3, 4, 6]], old.weights.reshape(3, 85, -1)[:, kept, :256]
    )
    assert not new.weights[5].any()
