"""Files that are no YOLO detector, are too large, or reach outside their folder."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from ref_model.onnx_import import evaluation, load_onnx, reading
from ref_model.support.errors import UserError
from tests.onnx_samples import NAMES, Builder, onnx_model, write_onnx


def assert_refused(model, message, folder):
    (path := folder / "a.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match=f"a.onnx: .*{message}"):
        load_onnx(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"task": "pose"}, "a pose model"),
        ({"task": "segment"}, "a segmentation model"),
        ({"task": "obb"}, "an oriented-box model"),
        ({"task": "classify"}, "a classification model"),
        ({"task": "depth"}, "a 'depth' model"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"names": ["one"]}, "3 classes, but 1 names are in its metadata"),
        ({"names": {0: "a", 1: "b", 3: "c"}}, "are no list"),
        ({"names": "[" * 5000}, "are no list"),
        ({"names": r"['a', 'b', '\ud800']"}, "not valid Unicode"),
    ],
)
def test_by_its_metadata(metadata, message, tmp_path):
    assert_refused(onnx_model(metadata=metadata), message, tmp_path)


def test_names_are_never_run(tmp_path):
    code = f"[open({str(tmp_path / 'ran')!r}, 'w').name, 'b', 'c']"
    assert_refused(onnx_model(metadata={"names": code}), "are no list", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (list(NAMES), NAMES),
        ('{"2": "c", "0": "a", "1": "b"}', ("a", "b", "c")),
        ({0: 7, 1: 8, 2: 9}, ("7", "8", "9")),
        (None, ("class0", "class1", "class2")),
    ],
)
def test_forms_of_names(names, expected, tmp_path):
    assert load_onnx(write_onnx(tmp_path / "a.onnx", metadata={"names": names})).names == expected


def test_a_names_file_replaces_bad_metadata(tmp_path):
    (tmp_path / "a.names").write_text("x\ny\nz\n")
    path = write_onnx(tmp_path / "a.onnx", metadata={"names": "?"})
    assert load_onnx(path, tmp_path / "a.names").names == ("x", "y", "z")


def with_keypoints(net, maps):
    points = [net.op("Reshape", net.conv(x, 6, activation="linear"), [1, 6, -1]) for x in maps]
    return [net.op("Concat", net.anchor_free_boxes(maps), net.op("Concat", *points, axis=2), axis=1)]


def classifier(net, maps):
    return [net.op("Gemm", net.op("Flatten", net.op("GlobalAveragePool", maps[1])), net.normal(16, 3))]


def suppressed(net, maps):
    boxes, scores = net.split(net.anchor_free_boxes(maps), [4, 3])
    return [net.op("NonMaxSuppression", net.op("Transpose", boxes, perm=[0, 2, 1]), scores)]


UNKNOWN = "is not decoded as YOLOv5's, YOLOv8's or YOLOv10's is"
OUTPUTS = {
    "pose": (with_keypoints, f"1x13x120, {UNKNOWN}"),
    "masks": (lambda net, maps: [net.anchor_boxes(maps), net.conv(maps[0], 4)], "a segmentation model's"),
    "classes": (classifier, "a classification model's"),
    "suppressed": (suppressed, "without nms=True"),
    "raw maps": (lambda net, maps: [net.conv(x, 16, activation="linear") for x in maps], UNKNOWN),
    "two decodings": (lambda net, maps: [net.anchor_boxes(maps), net.anchor_free_boxes(maps)], UNKNOWN),
    "cubed sides": (lambda net, maps: [net.anchor_boxes(maps, power=3.0)], UNKNOWN),
    "shifted grid": (lambda net, maps: [net.anchor_free_boxes(maps, centre=0.49)], UNKNOWN),
    "per cent": (lambda net, maps: [net.op("Mul", net.anchor_free_boxes(maps), np.c_[[1.0] * 4 + [100] * 3])], UNKNOWN),
    "worst first": (lambda net, maps: [net.op("Slice", net.best_boxes(maps), [-1], [-99], [1], [-1])], UNKNOWN),
    "other classes": (lambda net, maps: [net.op("Add", net.best_boxes(maps), [0.0] * 5 + [1])], UNKNOWN),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_by_its_outputs(name, tmp_path):
    outputs, message = OUTPUTS[name]
    net = Builder()
    assert_refused(net.model(*outputs(net, net.features()), task=None), message, tmp_path)


def doubled(net, x):
    for _ in range(40):
        x = net.concat(x, x)
    return net.op("Slice", x, [0], [16], [1], channels=16)


LAYERS = {
    "quantised": (
        lambda net, x: net.op("DequantizeLinear", net.op("QuantizeLinear", x, 0.1), 0.1),
        "a quantised graph",
    ),
    "unknown": (lambda net, x: net.op("LRN", x, size=3), "operator LRN '/LRN.*' is not implemented"),
    "another domain": (lambda net, x: net.op("Relu", x, domain="custom"), "Relu@custom"),
    "off centre": (lambda net, x: net.conv(x, 16, 3, pads=[2, 2, 0, 0]), "does not centre its window"),
    "cubic": (lambda net, x: net.op("Resize", x, "", [1.0] * 4, mode="cubic"), "not nearest or bilinear"),
    "by cell": (lambda net, x: net.op("Add", x, net.normal(4, 6)), "varies from cell to cell"),
    "by size": (lambda net, x: net.op("Div", x, net.op("Cast", net.side(x, 2), to=1)), "depends on a map's size"),
    "mirrored": (lambda net, x: net.op("Slice", x, [-1], [-99], [3], [-1]), "another axis than the channels"),
    "other attention": (lambda net, x: net.attention(x, scale=0.6), "neither YOLO's attention nor"),
    "not finite": (lambda net, x: net.op("Mul", net.conv(x, 16, activation="linear"), np.inf), "NaN or infinite"),
    "wide": (doubled, "past the limit of 65,536 channels"),
    "huge constant": (lambda net, x: net.op("Add", x, net.op("ConstantOfShape", [10**6] * 2)), "past the limit"),
    "huge range": (lambda net, x: net.op("Add", x, net.op("Range", 0, 10**12, 1)), "past the limit"),
    "huge tiling": (lambda net, x: net.op("Tile", x, [1, 10**4, 10**4, 1]), "past the limit"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_by_its_layers(name, tmp_path):
    middle, message = LAYERS[name]
    assert_refused(onnx_model(middle=middle), message, tmp_path)


def test_by_its_input(tmp_path):
    model = onnx_model(stem=lambda net: net.conv(net.op("Div", "images", 255.0), 8, 3, 2))
    assert_refused(model, "rescales the image", tmp_path)
    for axis, side, message in (
        (1, 1, "1x1x64x96"),
        (2, 70, "no multiple of 32"),
        (3, 2**40, "32..4096"),
        (0, 999, "batch"),
    ):
        model = onnx_model()
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_value = side
        assert_refused(model, message, tmp_path)
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    assert_refused(model, "not floats", tmp_path)


def test_by_its_wiring(tmp_path):
    model = onnx_model()
    model.graph.node[0].input[0] = model.graph.node[5].output[0]
    assert_refused(model, "in a circle", tmp_path)
    model.graph.node[0].input[0] = "nothing"
    assert_refused(model, "nothing in it gives the value 'nothing'", tmp_path)
    model.graph.node[0].output[0] = "images"
    assert_refused(model, "have one name", tmp_path)


@pytest.mark.parametrize(
    ("module", "limit"), [(reading, "MAX_ONNX_BYTES"), (reading, "MAX_OPERATORS"), (evaluation, "MAX_COMPUTED_VALUES")]
)
def test_limits(module, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 50)
    assert_refused(onnx_model(), "past the limit of 50", tmp_path)


@pytest.fixture
def external(tmp_path):
    """A model in ``inner``, without its weights, which are in ``inner/a.data``."""
    (tmp_path / "inner").mkdir()
    onnx.save(onnx_model(), tmp_path / "inner/a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    return onnx.load(tmp_path / "inner/a.onnx", load_external_data=False)


def relocated(model, location):
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = str(location) if entry.key == "location" else entry.value
    return model


def test_external_data_beside_the_model_is_read(external, tmp_path, monkeypatch):
    (tmp_path / "linked").symlink_to("inner")
    expected = load_onnx(write_onnx(tmp_path / "whole.onnx")).network.parameters
    for node, found in load_onnx(tmp_path / "linked/a.onnx").network.parameters.items():
        assert np.array_equal(found.weights, expected[node].weights)
    monkeypatch.setattr(reading, "MAX_ONNX_BYTES", external.ByteSize() + 1000)
    assert_refused(external, "past the limit", tmp_path / "inner")


def test_external_data_outside_the_folder_is_not_read(external, tmp_path):
    inner = tmp_path / "inner"
    (inner / "a.data").rename(tmp_path / "a.data")
    assert_refused(external, "not beside it", inner)
    (inner / "a.data").symlink_to(tmp_path / "a.data")
    (inner / "up").symlink_to(tmp_path)
    for location in ("../a.data", tmp_path / "a.data", "a.data", "up/a.data", "up/../inner/../a.data"):
        assert_refused(relocated(external, location), "leads outside its folder", inner)
    model = onnx_model()
    value = relocated(external, "../a.data").graph.initializer[0]
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["hidden"], value=value))
    assert_refused(model, "leads outside its folder", inner)


def test_external_data_that_is_cut_short(external, tmp_path):
    (tmp_path / "inner/a.data").write_bytes(bytes(100))
    assert_refused(external, "100 bytes, too few", tmp_path / "inner")
