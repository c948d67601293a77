"""Small seeded networks, models and files for the host's tests."""

import math
import struct

import av
import numpy as np
from PIL import Image

from bmyolo.models import DEMO_PHOTO
from ref_model.formats.cfg import parse_cfg
from ref_model.graph import Conv, ConvParameters, Graph, MaxPool, Network, Route, Shortcut, Upsample, Yolo
from ref_model.model import MapScale, Model
from ref_model.model_file import save_model
from ref_model.seeded import LayerShape, seeded_backbone, with_seeded_weights
from ref_model.shapes import node_shapes, weight_shapes

NAMES = ("cat", "traffic light")

CFG = """\
[net]
batch=64
width=96
height=64
channels=3

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
batch_normalize=1
filters=12
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
batch_normalize=1
filters=10
size=1
stride=1
pad=1
activation=leaky

[convolutional]
filters=14
size=1
stride=1
pad=1
activation=linear

[yolo]
mask=1,2
anchors=10,14, 23,27, 37,58
classes=2
num=3

[route]
layers=-3

[upsample]
stride=2

[route]
layers=-1,2

[convolutional]
filters=7
size=3
stride=1
pad=1
activation=linear

[yolo]
mask=0
anchors=10,14, 23,27, 37,58
classes=2
num=3
"""


def small_graph():
    return parse_cfg(CFG).graph


def _commas(values):
    return ",".join(f"{value:g}" for value in values)


def _section(node, index):
    match node:
        case Conv():
            options = f"filters={node.filters}\nsize={node.size}\nstride={node.stride}\npad=1"
            return f"[convolutional]\nbatch_normalize={node.batch_norm:d}\n{options}\nactivation={node.activation}"
        case MaxPool():
            return f"[maxpool]\nsize={node.size}\nstride={node.stride}"
        case Route():
            return f"[route]\nlayers={_commas(node.sources)}\ngroups={node.groups}\ngroup_id={node.group_id}"
        case Shortcut():
            return f"[shortcut]\nfrom={node.source - index}\nactivation=linear"
        case Upsample():
            return f"[upsample]\nstride={node.stride}"
    anchors = f"anchors={_commas(np.ravel(node.anchors))}\nnum={len(node.anchors)}\nmask={_commas(node.mask)}"
    return (
        f"[yolo]\n{anchors}\nclasses={node.classes}\nscale_x_y={node.scale_xy}\nignore_thresh={node.ignore_threshold}"
    )


def cfg_text(graph):
    sections = [_section(node, index) for index, node in enumerate(graph.nodes)]
    return "\n\n".join([f"[net]\nwidth={graph.width}\nheight={graph.height}\nchannels=3", *sections, ""])


def weights_bytes(graph, seed=0, version=(0, 2)):
    """A Darknet weights file whose maps neither die out nor blow up."""
    rng = np.random.default_rng(seed)
    parts = [struct.pack("<3i", *version, 0), bytes(8 if version[0] * 10 + version[1] >= 2 else 4)]
    for index, shape in weight_shapes(graph).items():
        filters = shape[0]
        arrays = [rng.normal(0, 0.3, filters)]
        if graph.nodes[index].batch_norm:
            arrays += [rng.uniform(0.8, 1.2, filters), rng.normal(0, 0.2, filters), rng.uniform(0.6, 1.4, filters)]
        gain = 0.3 if isinstance(graph.nodes[index + 1], Shortcut) else 1.2
        arrays.append(rng.standard_normal(shape, np.float32) * (gain / math.sqrt(math.prod(shape[1:]))))
        parts += [array.astype("<f4").tobytes() for array in arrays]
    return b"".join(parts)


def write_darknet(folder, text=CFG, **options):
    (folder / "net.cfg").write_text(text)
    (folder / "net.weights").write_bytes(weights_bytes(parse_cfg(text).graph, **options))
    return folder / "net.cfg", folder / "net.weights"


def small_model(seed=0, groups=(1, 4, 0)):
    """The first five nodes of ``CFG`` as a BM backbone, with a float head that finds a few boxes in anything."""
    graph = small_graph()
    first, second, third = groups
    layers = [
        LayerShape(8, first, stride=2, pool=2),
        LayerShape(12, second, stride=2, pool=2),
        LayerShape(10, third, 1),
    ]
    return _with_seeded_head(graph, seeded_backbone(layers, seed), seed)


def branching_graph(activation="leaky"):
    """Every kind of node that the engine runs: a split, a residual add, concats, a wide pool and an upsampling."""
    anchors = ((10.0, 14.0), (23.0, 27.0), (37.0, 58.0))
    nodes = (
        Conv(8, 3, 2, activation),
        Conv(16, 3, 2, activation),
        Route((1,), 2, 1),
        Conv(8, 3, 1, activation),
        Shortcut(2),
        Route((1, 4)),
        Conv(12, 1, 1, activation),  # 6
        MaxPool(2, 2),
        Conv(8, 3, 1, activation),
        MaxPool(5, 1),
        Route((8, 9)),
        Conv(16, 3, 1, activation),
        Conv(8, 1, 1, activation),  # 12: the neck starts
        Conv(20, 3, 1, activation),
        Conv(14, 1, 1, "linear", False),
        Yolo(anchors, (1, 2), 2),
        Route((12,)),
        Upsample(2),
        Route((17, 6)),
        Conv(12, 3, 1, activation),
        Conv(7, 1, 1, "linear", False),
        Yolo(anchors, (0,), 2),
    )
    return Graph(nodes, 96, 64)


def branching_model(cut="neck", activation="leaky", group=4, seed=0):
    """``branching_graph`` with seeded weights, and no gates."""
    from bmyolo.convert.cut import find_cut

    graph = branching_graph(activation)
    found = find_cut(graph, cut)
    template = found.template([1] + [group] * (len(found.convolutions) - 1))
    return _with_seeded_head(graph, with_seeded_weights(template, seed), seed)


def _with_seeded_head(graph, backbone, seed):
    rng = np.random.default_rng(seed)
    scales = {
        node: MapScale(rng.permutation(channels).astype(np.int32), rng.uniform(0.01, 0.03, channels).astype(np.float32))
        for node in backbone.outputs
        for channels in [node_shapes(graph)[node][2]]
    }
    parameters = {
        index: ConvParameters(
            (rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))).astype(np.float32),
            rng.normal(-0.7, 0.2, shape[0]).astype(np.float32),
        )
        for index, shape in weight_shapes(graph).items()
        if index not in backbone.nodes
    }
    return Model(Network(graph, parameters), NAMES, backbone, scales)


def photo(width=120, height=80):
    with Image.open(DEMO_PHOTO) as image:
        return image.resize((width, height))


def write_video(path, frames=6, size=(120, 80), rotation=0):
    """The photo, sliding to the right, at 10 frames a second and without loss."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", 10, {"qp": "0"})
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = *size, "rgb24"
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(frames):
            pixels = np.roll(np.asarray(photo(*size)), 5 * number, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return path


def workspace(folder, monkeypatch):
    """Make ``folder`` the current one, with a model and a photo in it."""
    monkeypatch.chdir(folder)
    save_model(small_model(), "model.safetensors")
    photo().save("photo.png")
