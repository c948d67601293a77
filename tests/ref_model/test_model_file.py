import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from ref_model.darknet import load_darknet
from ref_model.fixed import run_backbone
from ref_model.graph import ConvParameters
from ref_model.host.boxes import find_boxes
from ref_model.host.head import Head
from ref_model.model_file import load_model, save_model
from ref_model.support.errors import UserError
from tests.samples import CFG, small_model, write_darknet

STORED = Path(__file__).parent / "stored"
FORMAT_1 = STORED / "format_1"


@pytest.mark.parametrize(("version", "outputs"), [(1, (2, 4)), (2, (13, 19, 22, 23))])
def test_a_stored_model_still_opens_and_gives_its_output(version, outputs, tmp_path):
    """These files stand for every model that users have stored. Never write them again."""
    folder = STORED / f"format_{version}"
    expected = safetensors.numpy.load_file(folder / "expected.safetensors")
    save_model(load_model(folder / "model.safetensors"), tmp_path / "saved again")
    for model in map(load_model, (folder / "model.safetensors", tmp_path / "saved again")):
        maps = run_backbone(model.backbone, expected["frame"])
        assert model.names == ("cat", "traffic light")
        assert model.backbone.outputs == outputs
        for node in outputs:
            assert np.array_equal(maps[node], expected[f"map.{node}"])
        boxes = find_boxes(model.network.graph, Head(model).candidates(maps, 0.25), 0.25, 0.45)
        assert boxes.classes.tolist() == expected["classes"].tolist() != []
        np.testing.assert_allclose(boxes.scores, expected["scores"], atol=1e-4)
        np.testing.assert_allclose(boxes.corners, expected["corners"], atol=1e-2)


@pytest.mark.parametrize("kind", ["bm", "float"])
def test_round_trip(kind, tmp_path):
    model = small_model() if kind == "bm" else load_darknet(*write_darknet(tmp_path, CFG + "nms_kind=diounms"))
    model = replace(model, names=("猫", '"<b>'), resize="letterbox")
    save_model(model, tmp_path / "a")
    loaded = load_model(tmp_path / "a")
    assert (loaded.network.graph, loaded.names, loaded.resize) == (model.network.graph, model.names, "letterbox")
    for node, parameters in model.network.parameters.items():
        assert np.array_equal(loaded.network.parameters[node].weights, parameters.weights)
    if model.backbone:
        for ours, theirs in zip(model.backbone.layers, loaded.backbone.layers, strict=True):
            assert all(np.array_equal(value, vars(theirs)[key]) for key, value in vars(ours).items())
    save_model(loaded, tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_head_rounded_to_float16_is_stored_so(tmp_path):
    model = small_model()
    halves = {n: ConvParameters(p.weights.astype(np.float16), p.bias) for n, p in model.network.parameters.items()}
    save_model(replace(model, network=replace(model.network, parameters=halves)), tmp_path / "a")
    stored = safetensors.numpy.load_file(tmp_path / "a")
    assert (stored["node.5.weights"].dtype, stored["node.5.bias"].dtype) == (np.float16, np.float32)
    loaded = load_model(tmp_path / "a").network.parameters[5].weights
    assert loaded.dtype == np.float32 and np.array_equal(loaded, halves[5].weights)


def test_an_invalid_model_is_not_written(tmp_path):
    with pytest.raises(UserError, match=r"not written.* 1 names for 2 classes"):
        save_model(replace(small_model(), names=("a",)), tmp_path / "a")
    assert not list(tmp_path.iterdir())


EDITS = {
    "model format 3, but this release reads formats 1 to 2; upgrade": lambda d, t: d.update(version=3, nodes=None),
    "lacks 'names'": lambda d, t: d.pop("names"),
    "its 'width' is \"96\"": lambda d, t: d.update(width="96"),
    "each side must be in": lambda d, t: d.update(width=2**20),
    "unknown type 'reorg'": lambda d, t: d["nodes"][1].update(type="reorg"),
    "unknown setting 'dilation'": lambda d, t: d["nodes"][0].update(dilation=2),
    "weights by here, past the limit": lambda d, t: d["nodes"][4].update(filters=10**9),
    "not those of the graph's layers": lambda d, t: d["backbone"]["layers"][0].update(stride=1),
    "the head reads a map": lambda d, t: d["backbone"].update(outputs=[4]),
    "node.5.bias": lambda d, t: t.pop("node.5.bias"),
    "layer 5 has a value that is NaN": lambda d, t: t["node.5.bias"].fill(np.nan),
    "layer 5 needs weights of shape": lambda d, t: t.update({"node.5.weights": t["node.10.weights"].copy()}),
    "is I64, not I32": lambda d, t: t.update({"output.2.order": np.arange(12)}),
    "channel order does not fit": lambda d, t: t["output.2.order"].fill(12),
    "backbone node 2: a weight code is outside": lambda d, t: t["backbone.1.weights"].fill(99),
}


def _layer(description, number):
    return description["backbone"]["layers"][number]


FORMAT_2_EDITS = {
    "backbone has a layer of unknown type 'blur'": lambda d, t: _layer(d, 1).update(type="blur"),
    "unknown setting 'pool'": lambda d, t: _layer(d, 1).update(pool=2),
    r"its 'sources' is \[0, 8\]": lambda d, t: _layer(d, 1).update(sources=[[0, 8]]),
    "node 1: its sources are not channels": lambda d, t: _layer(d, 1).update(sources=[[3, 0, 8]]),
    "two of its backbone's layers have one number": lambda d, t: d["backbone"]["layers"].append(_layer(d, 0)),
    "2,000 layers, past the limit": lambda d, t: d["backbone"].update(layers=[_layer(d, 0)] * 2000),
    "backbone.0.knee": lambda d, t: t.pop("backbone.0.knee"),
    "cannot add 16 channels": lambda d, t: t.update({"backbone.4.weights": t["backbone.0.weights"].copy()}),
    "frame coding 'jpeg'": lambda d, t: d["backbone"].update(frame_coding="jpeg"),
    "gate 22 needs a finite scale": lambda d, t: t["gate.22.offset"].fill(np.inf),
}


@pytest.mark.parametrize("message", EDITS | FORMAT_2_EDITS)
def test_a_damaged_model_is_named(message, tmp_path):
    path = STORED / f"format_{1 if message in EDITS else 2}" / "model.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["bmyolo"])
    tensors = safetensors.numpy.load_file(path)
    (EDITS | FORMAT_2_EDITS)[message](description, tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors", {"bmyolo": json.dumps(description)})
    with pytest.raises(UserError, match=f"a.safetensors: .*{message}"):
        load_model(tmp_path / "a.safetensors")


def test_other_files_are_named(tmp_path):
    for contents, message in [
        ((FORMAT_1 / "model.safetensors").read_bytes()[:-5], "truncated"),
        (b"", "truncated"),
        (b"\xff" * 100, "not a model file"),
        (b"<html><body>Sign in</body></html>", "a web page"),
        ((FORMAT_1 / "expected.safetensors").read_bytes(), "not a bmyolo model"),
    ]:
        (tmp_path / "a").write_bytes(contents)
        with pytest.raises(UserError, match=message):
            load_model(tmp_path / "a")
