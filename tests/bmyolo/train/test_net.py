from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest
import torch

from bmyolo.train.arithmetic import CEILING, round_to_codes
from bmyolo.train.net import Net
from bmyolo.train.surgery.equalisation import equalise
from bmyolo.train.surgery.initialisation import reshape_model
from bmyolo.train.surgery.weight_rounding import round_weights
from ref_model import fixed
from ref_model.architectures import built_in_graph
from ref_model.darknet import load_darknet, read_graph
from ref_model.graph import Network
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import Head, map_values
from ref_model.layers import CLASSIC
from ref_model.model import Model
from ref_model.seeded import seeded_frame
from ref_model.shapes import IMAGE, yolo_nodes

FRAME = seeded_frame(64, 96)
FRAMES = torch.from_numpy(FRAME).movedim(-1, 0)[None].float()


def seeded_net(graph):
    torch.manual_seed(0)
    return Net(Model(Network(replace(graph, height=64, width=96), {}), ("a", "b"))).eval()


@torch.no_grad()
def outputs(net):
    return {node: x[0].movedim(0, -1).numpy() for node, x in net.eval()(FRAMES).items()}


def assert_same(found, wanted, nodes, tolerance=1e-4):
    for node in nodes:
        np.testing.assert_allclose(found[node], wanted[node], atol=tolerance * np.abs(wanted[node]).max())


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov3-spp", "yolov4-tiny.cfg"])
def test_a_float_network_is_the_reference_one_and_trains(name, request):
    if name.endswith(".cfg"):
        net = seeded_net(read_graph(request.getfixturevalue("data") / "darknet" / name))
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


@pytest.mark.parametrize("groups", [(1, 4, 8, 3), (CLASSIC,) * 4])
def test_an_exported_bm_model_computes_what_training_did(small_cfg, groups):
    net = seeded_net(read_graph(small_cfg))
    groups, before = dict(zip(net.layers, groups, strict=True)), outputs(net)
    equalise(net, FRAMES, groups)
    assert_same(outputs(net), before, before)
    peaks = net.backbone_maps(FRAMES)[3].abs().amax((0, 2, 3))
    torch.testing.assert_close(peaks, torch.full_like(peaks, CEILING))

    for index, group in groups.items():
        net.make_bm(index, group)
    model, found = net.export(), outputs(net)
    maps = fixed.run_backbone(model.backbone, FRAME)
    for node, scale in model.scales.items():
        np.testing.assert_allclose(found[node], map_values(maps[node], scale), rtol=1e-5)
        assert len(np.unique(maps[node])) > 10
    assert_same(found, Head(model).run(maps), yolo_nodes(net.graph), 2e-3)  # the head is stored as float16
    assert_same(outputs(Net(model)), found, found, 2e-3)


@pytest.mark.parametrize("groups", [(1, 4, 8, 3), (1, CLASSIC, CLASSIC, CLASSIC)])
def test_rounding_the_weights_keeps_the_outputs(small_cfg, groups):
    net = seeded_net(read_graph(small_cfg))
    frames, groups = torch.cat([FRAMES, FRAMES.flip(2), FRAMES.flip(3)]), dict(zip(net.layers, groups, strict=True))
    equalise(net, frames, groups)
    for index, group in groups.items():
        net.make_bm(index, group).rounded = False
    with torch.no_grad():
        net.conv(2).gain.mul_(4)  # so that its map saturates, which the later layers count on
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
