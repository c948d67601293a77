"""The detector as programs use it."""

import copy
import difflib
import os
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from hw.result import EngineResult
from ref_model.backbone import Frame, FrameResult, Maps
from ref_model.formats.names import name_key
from ref_model.frame_coding import received
from ref_model.graph import Floats
from ref_model.host.boxes import Cells, find_boxes
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import Head
from ref_model.model import Model
from ref_model.model_file import RESIZE_MODES
from ref_model.shapes import IMAGE
from ref_model.support.errors import UserError

from .defaults import BOARD, IOU, SCORE
from .images import ImageLike, Placement, fit_image, letterbox_grey, open_image
from .media.newest import newest
from .models import open_model, with_input_size
from .targets.read_ahead import CLOSE_SECONDS, read_until
from .targets.selection import Target, check_specs, open_target
from .timings import Timings


@dataclass(frozen=True)
class Detection:
    name: str
    score: float
    box: tuple[float, float, float, float]  # x0, y0, x1, y1, in pixels of the upright original
    class_index: int

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "score": round(self.score, 5), "box": [round(edge, 2) for edge in self.box]}


@dataclass(frozen=True)
class Result:
    source: str | None  # the path, if the image came as one
    image: Image.Image = field(repr=False)  # upright RGB
    detections: list[Detection]
    cycles: int | None = None  # of the engine's system clock, where an engine ran
    timings: Timings | None = field(default=None, compare=False)  # every result of a detector has them
    index: int = field(default=0, compare=False)  # the image's place in its stream, dropped ones counted

    def annotated(self) -> Image.Image:
        """A copy of the image with its boxes."""
        from .media.drawing import draw_detections

        return draw_detections(self.image, self.detections)


class _Prepared(NamedTuple):
    """An image whose frame is on its way through the backbone."""

    number: int
    path: str | None
    image: Image.Image
    placement: Placement
    arrived: float  # by ``time.perf_counter``
    seconds: float  # that preparing it took


def _numbered(sources: Iterator[ImageLike]) -> Iterator[tuple[int, ImageLike, float]]:
    """Each with its place in the stream and the time of its arrival."""
    for index, source in enumerate(sources):
        yield index, source, time.perf_counter()


def _engine_stages(result: EngineResult) -> dict[str, float]:
    """Seconds, under the names that ``Timings`` has for them."""
    stages = {
        "engine_ms": result.engine_seconds,
        "upload_ms": result.upload_seconds,
        "download_ms": result.download_seconds,
    }
    return {name: seconds for name, seconds in stages.items() if seconds is not None}


def _class_indices(wanted: Iterable[str | int], names: Sequence[str]) -> list[int]:
    indices = []
    for item in [wanted] if isinstance(wanted, str) else wanted:
        text = str(item)
        if named := [index for index, name in enumerate(names) if name_key(name) == name_key(text)]:
            indices += named if isinstance(item, str) else [item]
        elif text.isdecimal() and int(text) < len(names):
            indices.append(int(text))
        else:
            nearest = ", ".join(difflib.get_close_matches(text, names, n=3, cutoff=0))
            raise UserError(f"the model has no class {text!r}; the nearest of its {len(names)} are {nearest}")
    return indices


class Detector:
    """Finds objects in images, with the backbone on any target and the head on this computer.

    ``model`` is a model or ONNX file, or with ``weights`` a Darknet cfg or built-in name; by default, the bundled one.
    ``on`` is ``ref``, ``cocotb``, ``sim``, ``udp://HOST``, ``serial://PORT`` or a list of them. It opens on first use
    and stays open until ``close`` or the end of a ``with`` block. ``size`` is a side or (width, height).
    ``threads`` is for the float layers: by default ``OMP_NUM_THREADS``, or else every core.

    Several threads may share one detector. After a board's restart it connects again and loads the model again.
    """

    def __init__(
        self,
        model: Model | Path | str | None = None,
        weights: Path | str | None = None,
        *,
        names: Path | str | None = None,
        on: str | Sequence[str] = "ref",
        board: str = BOARD,
        score: float = SCORE,
        iou: float = IOU,
        classes: Iterable[str | int] | None = None,
        size: int | tuple[int, int] | None = None,
        resize: str | None = None,
        threads: int | None = None,
    ) -> None:
        for name, threshold in (("score", score), ("IoU", iou)):
            if not 0 <= threshold <= 1:
                raise UserError(f"the {name} threshold must be in 0..1, not {threshold}")
        if resize not in (None, *RESIZE_MODES):
            raise UserError(f"resize must be {' or '.join(RESIZE_MODES)}, not {resize!r}")
        self._specs, self._board = check_specs(on), board
        self.model = with_input_size(open_model(model, weights, names), size)
        if self.model.backbone is None and set(self._specs) != {"ref"}:
            raise UserError("a float network runs only on the host; make a BM model of it with `bmyolo convert`")
        self.score, self.iou, self.resize = score, iou, resize or self.model.resize
        self.classes = None if classes is None else _class_indices(classes, self.names)
        self._host = (
            Head(self.model, threads) if self.model.backbone else FloatRunner(self.model.network, threads=threads)
        )
        self._opened, self._opening = ExitStack(), threading.Lock()
        self._target: Target | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    def describe(self) -> str:
        """One line: the arithmetic, the input size and the thresholds."""
        graph, backbone = self.model.network.graph, self.model.backbone
        groups = " ".join(str(layer.group or "all") for layer in backbone.without_gates().layers) if backbone else ""
        arithmetic = f"fixed-point BM backbone, G = {groups}" if backbone else "float network"
        return f"{arithmetic}; {graph.width}x{graph.height} {self.resize}; score {self.score}, IoU {self.iou}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the board or stop the simulator. A stream that is running on a board ends with an error."""
        with self._opening:
            self._target = None
            self._opened.close()

    def detect(self, image: ImageLike) -> list[Detection]:
        """The objects in one image, best first."""
        [result] = self.stream([image])
        return result.detections

    __call__ = detect

    def stream(self, images: Iterable[ImageLike], *, live: bool = False, drop_stale: bool = True) -> Iterator[Result]:
        """A result for each image, in order, as soon as it is ready.

        It reads only as far ahead as the target needs, so ``images`` may be endless. With a board or several targets
        they are read in another thread.

        ``live`` is for a camera, and keeps the delay short. A board gets at most two frames at once. A thread reads
        ``images`` as fast as they come, and only the newest is taken; ``Result.index`` says which it was. For a source
        that itself gives its newest image whenever it is asked, turn that off with ``drop_stale=False``.
        """
        if isinstance(images, str | os.PathLike):
            raise UserError(f"{images}: stream() takes many images; put it in a list, or call detect()")
        waiting: deque[_Prepared] = deque()
        closed = threading.Event()
        sources = read_until(images, closed)
        arrivals: Iterator[tuple[int, ImageLike, float]]
        if live and drop_stale:  # the copy is because a camera may fill its one buffer again meanwhile
            arrivals = newest(_numbered(map(copy.copy, sources)), CLOSE_SECONDS)
        else:
            arrivals = _numbered(sources)

        def frames() -> Iterator[Frame]:
            for index, source, arrived in arrivals:
                start = time.perf_counter()
                image = open_image(source)
                frame, placement = self._fitted(source if isinstance(source, np.ndarray) else image)
                path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
                waiting.append(_Prepared(index, path, image, placement, arrived, time.perf_counter() - start))
                yield frame

        score = self.score  # a board leaves out the cells that cannot reach it, so it holds for the whole stream
        outputs = self._backbone_outputs(frames(), live, score)
        try:
            for output in outputs:
                yield self._result(waiting.popleft(), output, score)
        finally:
            closed.set()
            outputs.close()

    def fit(self, image: ImageLike) -> tuple[Frame, Placement]:
        """The first step of ``detect``, for callers that run the backbone themselves.

        The frame is what the engine must find in its memory: it has been through the model's frame coding.
        """
        frame, placement = self._fitted(image)
        return received(frame, self.model.backbone.frame_coding) if self.model.backbone else frame, placement

    def finish(self, maps: Maps, placement: Placement) -> list[Detection]:
        """The last step of ``detect``: from the backbone's maps to boxes."""
        assert isinstance(self._host, Head), "a float network has no backbone"
        return self._detections(self._host.candidates(maps, self.score), placement, self.score)

    def _fitted(self, image: ImageLike) -> tuple[Frame, Placement]:
        graph = self.model.network.graph
        return fit_image(image, graph.height, graph.width, self.resize, letterbox_grey(graph))

    def _backbone_outputs(
        self, frames: Iterator[Frame], live: bool, score: float
    ) -> Generator[FrameResult | Frame, None, None]:
        """A float network has no backbone, so its frames pass through."""
        yield from self._open().run(frames, live, score) if self.model.backbone else frames

    def _result(self, prepared: _Prepared, output: FrameResult | Frame, score: float) -> Result:
        start = time.perf_counter()
        raw: Mapping[int, Floats | Cells]
        if isinstance(output, FrameResult):
            assert isinstance(self._host, Head)
            raw, backbone = self._host.candidates(output.maps, score), output
        else:
            assert isinstance(self._host, FloatRunner)
            raw, backbone = self._host.run({IMAGE: unit_range(output)}), FrameResult({})
        head_done = time.perf_counter()
        detections = self._detections(raw, prepared.placement, score)
        done = time.perf_counter()
        seconds = {
            "latency_ms": done - prepared.arrived,
            "prepare_ms": prepared.seconds,
            "backbone_ms": backbone.seconds or 0.0,
            "head_ms": head_done - start,
            "boxes_ms": done - head_done,
            **(_engine_stages(backbone) if isinstance(backbone, EngineResult) else {}),
        }
        timings = Timings(**{name: 1e3 * taken for name, taken in seconds.items()})
        return Result(prepared.path, prepared.image, detections, backbone.cycles, timings, prepared.number)

    def _open(self) -> Target:
        with self._opening:
            if self._target is None:
                graph, backbone = self.model.network.graph, self.model.backbone
                assert backbone is not None
                self._target = self._opened.enter_context(
                    open_target(self._specs, backbone, graph.height, graph.width, board=self._board)
                )
            return self._target

    def _detections(self, raw: Mapping[int, Floats | Cells], placement: Placement, score: float) -> list[Detection]:
        boxes = find_boxes(self.model.network.graph, raw, score, self.iou, self.classes)
        rows = zip(
            placement.to_image(boxes.corners).tolist(), boxes.scores.tolist(), boxes.classes.tolist(), strict=True
        )
        return [
            Detection(self.names[index], score, (x0, y0, x1, y1), index)
            for (x0, y0, x1, y1), score, index in rows
            if x0 < x1 and y0 < y1  # a box that lies wholly in a letterbox's border is nothing
        ]
