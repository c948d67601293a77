"""An imported network's boxes against those that ONNX Runtime gets from the file itself."""

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from bmyolo.images import fit_image
from bmyolo.models import with_input_size
from ref_model.activations import ACTIVATIONS
from ref_model.graph import AnchorFreeYolo, Attention, Conv, GroupedConv, HostNode, Operator, Route, SigmoidYolo
from ref_model.host.boxes import decode, find_boxes
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.model_file import load_model, save_model
from ref_model.onnx_import import load_onnx
from ref_model.shapes import IMAGE, sources, yolo_nodes
from tests.onnx_samples import ANCHORS, BEST, NAMES, Builder, onnx_model, run_onnx, write_onnx
from tests.samples import photo

TOLERANCE = 1e-3  # in pixels, and for scores


def maps_and_output(model, path, image=None):
    graph = model.network.graph
    pixels = unit_range(fit_image(image or photo(), graph.height, graph.width, model.resize)[0])
    return FloatRunner(model.network, threads=1).run({IMAGE: pixels}), run_onnx(path, pixels)


def assert_agrees(path, model=None, image=None, tolerance=TOLERANCE):
    """Every box and every score. Returns the graph."""
    model = model or load_onnx(path)
    graph = model.network.graph
    maps, rows = maps_and_output(model, path, image)
    boxes = decode(graph, maps, 0)
    corners, scores = boxes.corners[boxes.classes == 0], boxes.scores.reshape(-1, len(model.names))
    if isinstance(graph.nodes[-1], SigmoidYolo):  # the file goes anchor by anchor, and we go cell by cell
        scales = np.split(rows, np.cumsum([2 * raw[..., 0].size for raw in maps.values()])[:-1])
        rows = np.concatenate([np.stack(np.split(scale, 2), axis=1).reshape(scale.shape) for scale in scales])
        rows = np.hstack([rows[:, :4], rows[:, 4:5] * rows[:, 5:]])
    else:
        rows = rows.T
    assert np.ptp(scores, axis=0).max() > 0.05
    assert (
        np.abs(np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) - corners).max() < tolerance
    )
    assert np.abs(rows[:, 4:] - scores).max() < tolerance
    return graph


def host_nodes(graph):
    return [node for node in graph.nodes if isinstance(node, HostNode)]


def test_yolov8n(data):
    path = data / "onnx/yolov8n.onnx"
    model = load_onnx(path)
    graph = assert_agrees(path, model, data / "photos/dog.jpg")
    assert (graph.width, graph.height, model.resize, model.names[3]) == (640, 640, "letterbox", "motorcycle")
    assert not host_nodes(graph) and [*yolo_nodes(graph).values()] == [AnchorFreeYolo(80, 16)] * 3


@pytest.mark.parametrize("kind", ["v5", "v8", "v11"])
@pytest.mark.parametrize(
    "options", [{"opset": 9}, {"opset": 10}, {"opset": 12, "dynamic": True}, {"batch": 3}], ids=str
)
def test_families(kind, options, tmp_path):
    graph = assert_agrees(write_onnx(tmp_path / "a.onnx", kind, **options))
    assert bool(host_nodes(graph)) == (kind == "v11")
    assert graph == load_onnx(write_onnx(tmp_path / "plain.onnx", kind)).network.graph


def test_yolov5_has_its_anchors_and_its_even_window(tmp_path):
    graph = load_onnx(write_onnx(tmp_path / "a.onnx", "v5")).network.graph
    assert graph.nodes[0] == Conv(8, 6, 2, "silu", batch_norm=False)
    assert [*yolo_nodes(graph).values()] == [SigmoidYolo(ANCHORS[0] + ANCHORS[1], mask, 3) for mask in ((0, 1), (2, 3))]


@pytest.mark.parametrize("kind", ["v5", "v8"])
def test_a_scale_reads_its_last_convolutions_through_routes_only(kind, tmp_path):
    graph = load_onnx(write_onnx(tmp_path / "a.onnx", kind)).network.graph
    for index in yolo_nodes(graph):
        read = sources(graph, index - 1) if isinstance(graph.nodes[index - 1], Route) else [index - 1]
        assert {(graph.nodes[node].size, graph.nodes[node].activation) for node in read} == {(1, "linear")}


@pytest.mark.parametrize("kind", ["v5", "v8", "v11"])
def test_a_file_of_fixed_size_runs_at_another(kind, tmp_path):
    model = with_input_size(load_onnx(write_onnx(tmp_path / "a.onnx", kind)), (128, 160))
    assert_agrees(write_onnx(tmp_path / "b.onnx", kind, size=(160, 128)), model)


@pytest.mark.parametrize("kind", ["v5", "v8", "v11"])
@pytest.mark.parametrize("float32_ports", [False, True])
def test_float16(kind, float32_ports, tmp_path):
    """The same weights computed in float32 are the truth, as ONNX Runtime rounds a float16 file's results."""
    model = onnx_model(kind)
    for tensor in model.graph.initializer:
        if (values := onnx.numpy_helper.to_array(tensor)).dtype == np.float32 and values.size > 1:
            tensor.raw_data = values.astype(np.float16).astype(np.float32).tobytes()
    onnx.save(model, tmp_path / "full.onnx")
    onnx.save(convert_float_to_float16(model, keep_io_types=float32_ports), tmp_path / "half.onnx")
    graph = assert_agrees(tmp_path / "full.onnx", load_onnx(tmp_path / "half.onnx"))
    assert graph == load_onnx(tmp_path / "full.onnx").network.graph


@pytest.mark.parametrize("opset", [11, 12, 18])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_spelling_of_an_activation_is_fused(activation, opset, tmp_path):
    graph = assert_agrees(write_onnx(tmp_path / "a.onnx", activation=activation, opset=opset))
    assert graph.nodes[0].activation == activation and not host_nodes(graph)


@pytest.mark.parametrize("bins", [1, 4])
def test_an_end_to_end_model_is_not_suppressed(bins, tmp_path):
    net = Builder()
    onnx.save(net.model(net.best_boxes(net.features(), bins)), path := tmp_path / "a.onnx")
    model = load_onnx(path)
    maps, rows = maps_and_output(model, path)
    boxes = find_boxes(model.network.graph, maps, score=0, iou=0)[np.arange(BEST)]
    assert np.abs(np.column_stack([boxes.corners, boxes.scores, boxes.classes]) - rows).max() < TOLERANCE


def focus(net):
    starts = ([0, 0], [1, 0], [0, 1], [1, 1])
    return net.conv(net.concat(*(net.op("Slice", "images", at, [999] * 2, [2, 3], [2, 2]) for at in starts)), 8, 3)


def test_early_yolov5_s_first_layers_become_one_window(tmp_path):
    graph = assert_agrees(write_onnx(tmp_path / "a.onnx", "v5", stem=focus))
    assert graph.nodes[0] == Conv(8, 6, 2, "silu", batch_norm=False)


def batch_norm(net, x):
    sums = net.conv(x, 16, activation="linear")
    statistics = (net.normal(16), net.normal(16), net.normal(16), 1 + net.normal(16) ** 2)
    return net.activate(net.op("BatchNormalization", sums, *statistics, epsilon=0.1), "silu")


def sums_read_twice(net, x):
    sums = net.conv(x, 8, activation="linear")
    return net.concat(net.activate(sums, "silu"), net.op("Sub", 1.0, sums, channels=8))


ENGINE_LAYERS = {
    "batch norm": batch_norm,
    "sums read twice": sums_read_twice,
    "uneven split": lambda net, x: net.concat(*net.split(x, [4, 12])[::-1]),
    "dilated": lambda net, x: net.conv(x, 16, 3, dilations=[2, 2], pads=[2] * 4),
    "oblong": lambda net, x: net.conv(x, 16, (1, 3)),
    "same padding": lambda net, x: net.conv(x, 16, 2, auto_pad="SAME_UPPER"),
    "default resize": lambda net, x: net.conv(net.op("Resize", x, "", "", [1, 16, 8, 12]), 16, 3, 2),
}


@pytest.mark.parametrize("name", ENGINE_LAYERS)
def test_layers_that_need_no_host_node(name, tmp_path):
    assert not host_nodes(assert_agrees(write_onnx(tmp_path / "a.onnx", middle=ENGINE_LAYERS[name])))


def shuffle(net, x):
    groups = net.op("Transpose", net.op("Reshape", x, [1, 2, 8, -1]), perm=[0, 2, 1, 3])
    return net.conv(net.op("Reshape", groups, net.op("Shape", x)), 16)


def gated(kind, **attributes):
    def gate(net, x):
        summary = net.op(kind, x, channels=1 if attributes.get("axes") == [1] else 16, **attributes)
        return net.op("Mul", x, net.op("Sigmoid", net.conv(summary, net.channels[summary], activation="linear")))

    return gate


def halved(kind, *constants, **attributes):
    return lambda net, x: net.conv(net.op(kind, x, *constants, **attributes), 16, 3, 2)


def applied(kind, *constants, **attributes):
    return lambda net, x: net.op(kind, x, *constants, **attributes)


HOST_LAYERS = [
    (lambda net, x: net.conv(x, 16, 3, group=16), GroupedConv(16, 3, 1, "silu", 16)),
    (lambda net, x: net.conv(x, 8, 3, group=2), GroupedConv(8, 3, 1, "silu", 2)),
    (applied("Mul", np.linspace(-2, 2, 16).reshape(16, 1, 1)), GroupedConv(16, 1, 1, "linear", 16)),
    (lambda net, x: net.attention(x, heads=4, key_size=3, areas=2), Attention(4, 3, 2)),
    (lambda net, x: net.op("LeakyRelu", net.conv(x, 16, activation="linear"), alpha=0.1001), "LeakyRelu"),
    (shuffle, "Gather"),
    (gated("GlobalAveragePool"), "GlobalAveragePool"),
    (gated("ReduceMax", axes=[2, 3]), "GlobalMaxPool"),
    (gated("ReduceMean", axes=[1]), "ReduceMean"),
    (applied("Clip", "", 0.5), "Clip"),
    (applied("HardSigmoid", beta=0.25), "HardSigmoid"),
    (applied("Softmax", axis=1), "Softmax"),
    (applied("AveragePool", kernel_shape=[3, 3], pads=[1] * 4), "AveragePool"),
    (applied("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1), "AveragePool"),
    (lambda net, x: net.op("MaxPool", net.op("Pad", x, [0] * 6 + [1, 1]), kernel_shape=[2, 2]), "Pad"),
    (halved("Resize", "", [1.0, 1, 2, 2], mode="linear"), "Resize"),
    (halved("Resize", "", [1.0, 1, 2, 2], mode="linear", coordinate_transformation_mode="align_corners"), "Resize"),
    (
        halved(
            "ConvTranspose", np.sin(range(768)).reshape(16, 12, 2, 2), np.cos(range(12)), strides=[2, 2], channels=12
        ),
        "DepthToSpace",
    ),
    *((applied(kind), kind) for kind in ("Abs", "Elu", "Erf", "Neg", "Softplus", "Tanh")),
]


@pytest.mark.parametrize(("middle", "expected"), HOST_LAYERS, ids=[str(expected) for _, expected in HOST_LAYERS])
def test_host_layers_agree_after_a_trip_through_a_model_file(middle, expected, tmp_path):
    path = write_onnx(tmp_path / "a.onnx", middle=middle)
    save_model(load_onnx(path), tmp_path / "a.safetensors")
    model = load_model(tmp_path / "a.safetensors")
    nodes = host_nodes(assert_agrees(path, model))
    assert expected in [node.kind if isinstance(node, Operator) else node for node in nodes]
    assert model.names == NAMES and all(node.description for node in nodes)
