"""Small seeded ONNX detectors, with the layers and the decodings of the YOLO families."""

import math

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

NAMES = ("cat", "dog's bowl", "вело")
HEIGHT, WIDTH = 64, 96
STRIDES = (8, 16)
ANCHORS = (((10, 13), (16, 30.5)), ((33, 23), (62, 45)))
BEST = 20  # the rows that an end-to-end model gives


class Builder:
    """Its maps are names, and ``channels`` has each one's depth. A number or a list as an input becomes a constant."""

    def __init__(self, opset=17, dynamic=False, batch=1, activation="silu", size=(HEIGHT, WIDTH)):
        self.opset, self.dynamic, self.batch, self.activation, self.size = opset, dynamic, batch, activation, size
        self.rng = np.random.default_rng(0)
        self.nodes, self.tensors, self.channels = [], [], {"images": 3}

    def constant(self, values):
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.tensors.append(numpy_helper.from_array(values, f"constant{len(self.tensors)}"))
        return self.tensors[-1].name

    def op(self, kind, *inputs, outputs=1, channels=None, **attributes):
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        names = [f"{kind}{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, f"/{kind}{len(self.nodes)}", **attributes))
        self.channels |= dict.fromkeys(names, channels or self.channels.get(next(iter(inputs), None)))
        return names[0] if outputs == 1 else names

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def activate(self, x, name):
        op = self.op
        match name:
            case "silu":
                return op("Mul", x, op("Sigmoid", x))
            case "mish":
                return op("Mish", x) if self.opset >= 18 else op("Mul", x, op("Tanh", op("Softplus", x)))
            case "hardswish" if self.opset >= 14:
                return op("HardSwish", x)
            case "hardswish" if self.opset >= 12:
                return op("Mul", x, op("HardSigmoid", x, alpha=1 / 6))
            case "hardswish":
                return op("Div", op("Mul", x, op("Clip", op("Add", x, 3.0), 0.0, 6.0)), 6.0)
            case "leaky":
                return op("LeakyRelu", x, alpha=0.1)
        return op("Relu", x) if name == "relu" else x

    def conv(self, x, filters, size=1, stride=1, activation=None, group=1, **attributes):
        shape = (filters, self.channels[x] // group, *np.broadcast_to(size, 2))
        weights = self.normal(*shape) * 1.5 / math.sqrt(math.prod(shape[1:]))
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [(int(side) - 1) // 2 for side in shape[2:]] * 2)
        bias = 0.3 * self.normal(filters)
        sums = self.op("Conv", x, weights, bias, channels=filters, strides=[stride] * 2, group=group, **attributes)
        return self.activate(sums, activation or self.activation)

    def concat(self, *maps):
        return self.op("Concat", *maps, axis=1, channels=sum(self.channels[name] for name in maps))

    def split(self, x, sizes, axis=1):
        if self.opset < 13:
            parts = self.op("Split", x, outputs=len(sizes), axis=axis, split=sizes)
        else:
            parts = self.op("Split", x, sizes, outputs=len(sizes), axis=axis)
        self.channels |= zip(parts, sizes, strict=True)
        return parts

    def side(self, x, axis):
        """As a list of one number."""
        return self.op("Gather", self.op("Shape", x), [axis])

    def halves(self, x):
        half = self.channels[x] // 2
        if not self.dynamic:
            return self.split(x, [half, half])
        middle = self.op("Div", self.op("Add", self.side(x, 1), [1]), [2])
        return [self.op("Slice", x, *span, [1], channels=half) for span in (([0], middle), (middle, [2**63 - 1]))]

    def upsample(self, x):
        if self.opset < 11:
            return self.op("Upsample" if self.opset < 10 else "Resize", x, [1.0, 1, 2, 2], mode="nearest")
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, np.zeros(0), [1.0, 1, 2, 2], mode="nearest", **rounding)

    def attention(self, x, heads=2, key_size=2, areas=1, scale=None):
        op, channels = self.op, self.channels[x]
        value_size = channels // heads
        head_size = 2 * key_size + value_size
        mixed = self.conv(x, heads * head_size, activation="linear")
        mixed = op("Transpose", op("Reshape", mixed, [0, heads, head_size, areas, -1]), perm=[0, 3, 1, 2, 4])
        mixed = op("Reshape", mixed, [self.batch * areas, heads, head_size, -1])
        queries, keys, values = self.split(mixed, [key_size, key_size, value_size], axis=2)
        logits = op("Mul", op("MatMul", op("Transpose", queries, perm=[0, 1, 3, 2]), keys), scale or key_size**-0.5)
        attended = op("MatMul", values, op("Transpose", op("Softmax", logits, axis=3), perm=[0, 1, 3, 2]))

        def as_map(cells):
            cells = op("Transpose", op("Reshape", cells, [self.batch, areas, channels, -1]), perm=[0, 2, 1, 3])
            return op("Reshape", cells, op("Shape", x), channels=channels)

        position = self.conv(as_map(values), channels, 3, activation="linear", group=channels)
        return op("Add", x, self.conv(op("Add", as_map(attended), position), channels, activation="linear"))

    def features(self, stem=None, middle=None):
        """The maps of ``STRIDES``. ``middle`` adds layers at the end of the backbone."""
        x = self.conv(stem(self) if stem else self.conv("images", 8, 3, 2), 16, 3, 2)
        kept, worked = self.halves(self.conv(x, 16))
        x = self.conv(self.concat(kept, worked, self.op("Add", worked, self.conv(worked, 8, 3))), 16)
        fine = self.conv(x, 16, 3, 2)
        x = self.conv(fine, 8, 3, 2)
        x = self.conv(self.concat(x, self.op("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4)), 16)
        coarse = middle(self, x) if middle else x
        return self.conv(self.concat(self.upsample(coarse), fine), 16, 3), coarse

    def cells(self, x, stride):
        """(2, cells): each one's column and row."""
        if not self.dynamic:
            return self.constant(np.indices([side // stride for side in self.size], float)[::-1].reshape(2, -1))
        op = self.op
        rows, columns = (op("Gather", op("Shape", x), axis) for axis in (2, 3))
        number = op("Reshape", op("Range", 0, op("Mul", rows, columns), 1), [1, -1])
        both = op("Concat", op("Mod", number, columns), op("Div", number, columns), axis=0)
        return op("Cast", both, to=TensorProto.FLOAT)

    def anchor_boxes(self, maps, power=2.0):
        """YOLOv5's: (batch, boxes, 5 + classes)."""
        op, fields, scales = self.op, 5 + len(NAMES), []
        for x, stride, anchors in zip(maps, STRIDES, ANCHORS, strict=True):
            raw = op("Reshape", self.conv(x, len(anchors) * fields, activation="linear"), [0, len(anchors), fields, -1])
            centres, sides, scores = self.split(op("Sigmoid", raw), [2, 2, fields - 4], axis=2)
            centres = op(
                "Mul", op("Add", op("Sub", op("Mul", centres, 2.0), 0.5), self.cells(x, stride)), float(stride)
            )
            sides = op("Mul", op("Pow", op("Mul", sides, 2.0), power), np.array(anchors, float)[..., None])
            rows = op("Transpose", op("Concat", centres, sides, scores, axis=2), perm=[0, 1, 3, 2])
            scales.append(op("Reshape", rows, [0, -1, fields]))
        return op("Concat", *scales, axis=1)

    def anchor_free_boxes(self, maps, bins=4, corners=False, centre=0.5):
        """YOLOv8's: (batch, 4 + classes, boxes)."""
        op, scales = self.op, []
        for x, stride in zip(maps, STRIDES, strict=True):
            last = [self.conv(self.conv(x, 8, 3), filters, activation="linear") for filters in (4 * bins, len(NAMES))]
            sides, logits = self.split(op("Reshape", self.concat(*last), [0, 0, -1]), [4 * bins, len(NAMES)])
            if bins > 1:
                shares = op(
                    "Softmax", op("Transpose", op("Reshape", sides, [0, 4, bins, -1]), perm=[0, 1, 3, 2]), axis=3
                )
                steps = np.arange(bins, dtype=float).reshape(1, bins, 1, 1)
                sides = op("Reshape", op("Conv", op("Transpose", shares, perm=[0, 3, 1, 2]), steps), [0, 4, -1])
            centres = op("Add", self.cells(x, stride), centre)
            before, after = self.split(sides, [2, 2])
            low, high = op("Sub", centres, before), op("Add", centres, after)
            box = (low, high) if corners else (op("Div", op("Add", low, high), 2.0), op("Sub", high, low))
            scales.append(
                op("Concat", op("Mul", op("Concat", *box, axis=1), float(stride)), op("Sigmoid", logits), axis=1)
            )
        return op("Concat", *scales, axis=2)

    def best_boxes(self, maps, bins=1):
        """YOLOv10's: (batch, ``BEST``, 6)."""
        op = self.op
        rows = op("Transpose", self.anchor_free_boxes(maps, bins, corners=True), perm=[0, 2, 1])
        boxes, scores = self.split(rows, [4, len(NAMES)], axis=2)
        scores, places = (
            op("Reshape", top, [0, -1, 1]) for top in op("TopK", op("Flatten", scores), [BEST], outputs=2)
        )
        boxes = op("GatherElements", boxes, op("Tile", op("Div", places, len(NAMES)), [1, 1, 4]), axis=1)
        return op("Concat", boxes, scores, op("Cast", op("Mod", places, len(NAMES)), to=TensorProto.FLOAT), axis=2)

    def model(self, *outputs, **metadata):
        shape = ["batch", 3, "height", "width"] if self.dynamic else [self.batch, 3, *self.size]
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        image = helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "sample", [image], ports, self.tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        metadata = {"names": dict(enumerate(NAMES)), "imgsz": list(self.size), "task": "detect"} | metadata
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items() if value is not None})
        return model


def _six_by_six(net):
    return net.conv("images", 8, 6, 2)


def onnx_model(kind="v8", stem=None, middle=None, metadata=None, **options):
    """``kind`` is v5, v8, v10 or v11. The options are ``Builder``'s."""
    net = Builder(**options)
    maps = net.features(stem or (_six_by_six if kind == "v5" else None), Builder.attention if kind == "v11" else middle)
    decode = {"v5": net.anchor_boxes, "v10": net.best_boxes}.get(kind, net.anchor_free_boxes)
    return net.model(decode(maps), **(metadata or {}))


def write_onnx(path, kind="v8", **options):
    onnx.save(onnx_model(kind, **options), path)
    return path


def run_onnx(path, pixels):
    """The file's first output for one (height, width, 3) image in 0..1, from ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    [port] = session.get_inputs()
    batch = pixels.transpose(2, 0, 1)[None].repeat(port.shape[0] if isinstance(port.shape[0], int) else 1, axis=0)
    return session.run(None, {port.name: batch.astype(np.float16 if "16" in port.type else np.float32)})[0][0]
