"""Darknet's cfg files. Every option is implemented, known not to change the detections, or refused."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ..graph import Conv, DistanceYolo, Graph, MaxPool, Node, Route, Shortcut, Upsample, Yolo
from ..shapes import IMAGE, check_graph
from ..support.errors import UserError
from ..support.reading import read_text

MAX_CFG_BYTES = 1_000_000
_NUMBER_LIMIT = 10**9

# The options of pjreddie's, AlexeyAB's and hank-ai's parsers that leave a single image's detections as they are:
# those of training, augmentation, the GPU, logging and tracking. Darknet reads no max_epochs, but ships a cfg with it.
_NET_IGNORED = """
    batch subdivisions sequential_subdivisions time_steps max_batches max_epochs momentum decay adam b1 b2 eps
    learning_rate learning_rate_min burn_in policy step scale steps scales seq_scales gamma power sgdr_cycle sgdr_mult
    clip loss_scale ema_alpha label_smooth_eps attention adversarial_lr notruth try_fix_nan weights_reject_freq
    equidistant_point num_sigmas_reject_badlabels badlabels_rejection_percentage
    contrastive contrastive_jit_flip contrastive_color unsupervised
    angle aspect saturation exposure hue max_crop min_crop max_ratio min_ratio center flip blur gaussian_noise
    mixup cutmix mosaic mosaic_bound random resize_step track augment_speed
    dynamic_minibatch optimized_memory workspace_size_limit_mb use_cuda_graph max_chart_loss show_receptive_field
"""
_EVERY_LAYER_IGNORED = """
    stopbackward onlyforward dont_update burnin_update train_only_bn learning_rate smooth clip truth dontsave
"""
_LAYER_IGNORED = {
    "convolutional": "assisted_excitation grad_centr reverse dot angle stream wait_stream",
    "route": "stream wait_stream",
    "yolo": """
        jitter truth_thresh random resize max map focal_loss counters_per_class objectness_smooth label_smooth_eps
        cls_normalizer iou_normalizer obj_normalizer delta_normalizer iou_loss iou_thresh iou_thresh_kind max_delta
        show_details track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm embedding_layer
    """,
}

T = TypeVar("T")


def _integer(text: str) -> int:
    if abs(number := int(text)) >= _NUMBER_LIMIT:
        raise ValueError(text)
    return number


def _number(text: str) -> float:
    if not abs(number := float(text)) < _NUMBER_LIMIT:
        raise ValueError(text)
    return number


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(_number(item) for item in text.rstrip(",").split(","))


def _integers(text: str) -> tuple[int, ...]:
    return tuple(_integer(item) for item in text.rstrip(",").split(","))


_EXPECTED: dict[Callable, str] = {
    _integer: "a whole number of at most nine digits",
    _number: "a number",
    _integers: "whole numbers with commas between them",
    _numbers: "numbers with commas between them",
}


@dataclass
class _Section:
    """Reading an option removes it, so that those left over are the ones that nothing implements."""

    origin: str
    name: str
    line: int
    options: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # each key's lines and values

    def error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.origin}, line {line}: {message}")

    def take(self, key: str, parse: Callable[[str], T], default: T | None = None) -> T:
        values: dict[T, int] = {}
        for line, text in self.options.pop(key, []):
            try:
                values.setdefault(parse(text), line)
            except ValueError:
                raise self.error(line, f"{key}={text[:40]} must be {_EXPECTED[parse]}") from None
        if len(values) > 1:
            first, second, *_ = values.values()
            raise self.error(second, f"{key} has another value on line {first}; delete one of the two")
        if values:
            return next(iter(values))
        if default is None:
            raise self.error(self.line, f"[{self.name}] has no {key}; add it")
        return default

    def require(self, **implemented: float | str) -> None:
        """Options that change the result unless they have these values."""
        for key, value in implemented.items():
            line, text = self.options.get(key, [(self.line, "")])[0]
            found = self.take(key, str, value) if isinstance(value, str) else self.take(key, _number, value)
            if found != value:
                raise self.error(line, f"{key}={text[:40]} is not implemented; use a network with {key}={value}")

    def finish(self, ignored: str) -> None:
        for key, [(line, _), *_] in self.options.items():
            if key not in ignored.split():
                raise self.error(
                    line, f"[{self.name}] option {key[:40]} is not implemented; correct it, or use a network without it"
                )


def _sections(text: str, origin: str) -> list[_Section]:
    sections: list[_Section] = []
    for number, line in enumerate(text.split("\n"), 1):
        # Darknet drops every space, inside a line too.
        content = "".join(re.split("[#;]", line, maxsplit=1)[0].lower().split())
        key, equals, value = content.partition("=")
        if content.startswith("[") and content.endswith("]"):
            sections.append(_Section(origin, content[1:-1], number))
        elif key and equals and sections:
            sections[-1].options.setdefault(key, []).append((number, value))
        elif content:
            expected = "[section] or key=value" if sections else "[net]"
            raise UserError(f"{origin}, line {number}: expected {expected}, not {line[:40]!r}; give a Darknet cfg")
    if not sections or sections[0].name not in ("net", "network"):
        raise UserError(f"{origin}: it does not start with [net]; give a Darknet cfg")
    return sections


def _conv(section: _Section, index: int) -> Conv:
    size, stride = section.take("size", _integer, 1), section.take("stride", _integer, 1)
    if size % 2 == 0:  # Darknet pads an even window otherwise than a ``Conv`` does
        raise section.error(section.line, f"size={size} is not implemented; use an odd size")
    padding = section.take("padding", _integer, 0)
    if not section.take("pad", _integer, 0) and padding != size // 2:
        raise section.error(section.line, f"size={size} with padding {padding} is not implemented; only pad=1 is")
    section.require(groups=1, dilation=1, stride_x=stride, stride_y=stride, binary=0, xnor=0, antialiasing=0, flipped=0)
    section.require(bin_output=0, sway=0, rotate=0, stretch=0, stretch_sway=0, coordconv=0)
    # Cross-iteration batch norm gathers its statistics differently, but stores and applies them alike.
    batch_norms = [section.take(key, _integer, 0) for key in ("batch_normalize", "cbn")]
    activation = section.take("activation", str, "logistic")
    return Conv(
        filters=section.take("filters", _integer),
        size=size,
        stride=stride,
        activation="silu" if activation == "swish" else activation,
        batch_norm=any(batch_norms),
    )


def _max_pool(section: _Section, index: int) -> MaxPool:
    stride = section.take("stride", _integer, 1)
    size = section.take("size", _integer, stride)
    section.require(padding=size - 1, stride_x=stride, stride_y=stride, maxpool_depth=0, antialiasing=0)
    section.require(out_channels=1, maxpool_zero_nonmax=0)
    return MaxPool(size, stride)


def _absolute(layer: int, index: int) -> int:
    # One before layer 0 would be the image, which Darknet cannot route: keep it out of range.
    return layer if layer >= 0 else index + layer - (index + layer == IMAGE)


def _route(section: _Section, index: int) -> Route:
    layers = tuple(_absolute(layer, index) for layer in section.take("layers", _integers))
    return Route(layers, section.take("groups", _integer, 1), section.take("group_id", _integer, 0))


def _shortcut(section: _Section, index: int) -> Shortcut:
    section.require(activation="linear", alpha=1, beta=1, weights_type="none", weights_normalization="none")
    return Shortcut(_absolute(section.take("from", _integer), index))


def _upsample(section: _Section, index: int) -> Upsample:
    section.require(scale=1)
    return Upsample(section.take("stride", _integer, 2))


def _yolo(section: _Section, index: int) -> Yolo:
    sides = section.take("anchors", _numbers)
    count = section.take("num", _integer, len(sides) // 2)
    if len(sides) != 2 * count:
        raise section.error(section.line, f"num={count} needs {2 * count} numbers in anchors, not {len(sides)}")
    section.require(new_coords=0)
    yolo = Yolo(
        anchors=tuple(zip(sides[::2], sides[1::2], strict=True)),
        mask=section.take("mask", _integers, tuple(range(count))),
        classes=section.take("classes", _integer),
        scale_xy=section.take("scale_x_y", _number, 1.0),
        ignore_threshold=section.take("ignore_thresh", _number, 0.5),
    )
    kind, beta = section.take("nms_kind", str, "default"), section.take("beta_nms", _number, DistanceYolo.exponent)
    if kind not in ("default", "greedynms", "diounms") or not 0 < beta <= 10:
        raise section.error(
            section.line,
            f"nms_kind={kind[:40]} with beta_nms={beta} is not implemented; use default, greedynms or diounms",
        )
    # Despite its name, Darknet's greedynms is distance-IoU too, with a fixed exponent.
    exponent = beta if kind == "diounms" else DistanceYolo.exponent
    return yolo if kind == "default" else DistanceYolo(**vars(yolo), exponent=exponent)


_READERS: dict[str, Callable[[_Section, int], Node]] = {
    "convolutional": _conv,
    "maxpool": _max_pool,
    "route": _route,
    "shortcut": _shortcut,
    "upsample": _upsample,
    "yolo": _yolo,
}
_SHORT_NAMES = {"conv": "convolutional", "max": "maxpool"}


@dataclass(frozen=True)
class Cfg:
    graph: Graph
    letterbox: bool = False


def parse_cfg(text: str, origin: str = "cfg") -> Cfg:
    """``origin`` names the text in errors."""
    net, *layers = _sections(text, origin)
    width, height = net.take("width", _integer), net.take("height", _integer)
    letterbox = bool(net.take("letter_box", _integer, 0))
    net.require(channels=3, inputs=width * height * 3)
    net.finish(_NET_IGNORED)
    nodes = []
    for index, section in enumerate(layers):
        kind = _SHORT_NAMES.get(section.name, section.name)
        reader = _READERS.get(kind)
        if reader is None:
            raise section.error(
                section.line, f"section [{section.name[:40]}] is not implemented; use only {', '.join(_READERS)}"
            )
        nodes.append(reader(section, index))
        section.require(dontload=0, dontloadscales=0, numload=0)  # these change how the weights file is read
        section.finish(_EVERY_LAYER_IGNORED + _LAYER_IGNORED.get(kind, ""))
    graph = Graph(tuple(nodes), width, height)
    places = {index: f"{origin}, line {section.line} (layer {index})" for index, section in enumerate(layers)}
    check_graph(graph, lambda index: places.get(index, origin))
    return Cfg(graph, letterbox)


def read_cfg(path: Path) -> Cfg:
    return parse_cfg(read_text(path, "Darknet cfg", MAX_CFG_BYTES), str(path))
