"""The host's time for a frame, beside OpenCV's DNN module running the whole float network on the same photos."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hw.driver.pipeline import Pipeline
from hw.driver.session import Session
from ref_model.backbone import Frame
from ref_model.darknet import read_graph
from ref_model.fast.kernel import run_backbone
from ref_model.host.boxes import find_boxes
from ref_model.host.head import Head
from ref_model.model import Model
from ref_model.support.errors import UserError

from ..defaults import BOARD, IOU, SCORE
from ..detector import Detector
from ..images import Placement, fit_image, letterbox_grey, open_image, read_image
from .instant_board import InstantBoard

STAGES = ("resize", "pack", "packets", "unpack", "head", "nms")


class _Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._times: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.photo = 0

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = self._clock()
        yield
        self._times[stage][self.photo].append(self._clock() - start)

    def milliseconds(self) -> dict[str, float]:
        """The mean over photos of each one's median, the first round left out as a warm-up."""
        return {
            stage: 1e3 * statistics.mean(statistics.median(times[1:]) for times in photos.values())
            for stage, photos in self._times.items()
        }


@contextmanager
def _opencv(
    cfg: Path | str | None, weights: Path | str | None, size: tuple[int, int], threads: int
) -> Iterator[Callable[[Frame], object] | None]:
    """Resizing and the forward pass, with no suppression."""
    if cfg is None or weights is None:
        yield None
        return
    try:
        import cv2
    except ImportError:
        raise UserError("timing OpenCV needs it installed: pip install 'opencv-python-headless<5'") from None
    read_graph(cfg)
    try:
        net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    except cv2.error:
        raise UserError(f"OpenCV cannot read {cfg} with {weights}; give a cfg file and its weights") from None
    outputs = net.getUnconnectedOutLayersNames()

    def run(photo: Frame) -> object:
        net.setInput(cv2.dnn.blobFromImage(photo, 1 / 255, size))
        return net.forward(outputs)

    before = cv2.getNumThreads()
    cv2.setNumThreads(threads)
    try:
        yield run
    finally:
        cv2.setNumThreads(before)


def measure(
    model: Model,
    photos: Sequence[Path | str],
    cfg: Path | str | None = None,
    weights: Path | str | None = None,
    *,
    threads: int | None = None,
    board: str = BOARD,
    rounds: int = 10,
    with_ref: bool = True,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Any]:
    """Milliseconds a frame, from decoded photos. The contenders take turns, each with ``threads`` (default: all cores).

    The stage ``packets`` is the driver and its system calls, with a stand-in for the board whose own time is left out.

    Keys: ``threads``; ``stages_ms``, by stage; ``host_ms``, their sum; ``ref_ms``, all of ``--on ref``, if
    ``with_ref``; and, None without the Darknet ``cfg`` and ``weights``: ``opencv_ms``,
    ``host_to_opencv`` and ``ref_to_opencv``.
    """
    graph, backbone = model.network.graph, model.backbone
    if backbone is None or not photos:
        raise UserError("timing the host needs a BM model and at least one photo")
    threads = threads or os.cpu_count() or 1
    images = [read_image(photo) for photo in photos]

    def fit(image: Frame) -> tuple[Frame, Placement]:
        return fit_image(image, graph.height, graph.width, model.resize, letterbox_grey(graph))

    all_maps = (run_backbone(backbone, fit(image)[0]) for image in images)
    outputs = [{node: maps[node] for node in backbone.outputs} for maps in all_maps]
    with (
        closing(InstantBoard(board, clock)) as link,
        Detector(model, threads=threads) as detector,
        _opencv(cfg, weights, (graph.width, graph.height), threads) as peer,
    ):
        pipeline = Pipeline(Session(link), backbone, graph.height, graph.width)
        head, timed = Head(model, threads), _Stopwatch(lambda: clock() - link.seconds)
        for _ in range(rounds + 1):
            for timed.photo, (image, true_maps) in enumerate(zip(images, outputs, strict=True)):
                link.hold(pipeline.program, true_maps)
                with timed("resize"):
                    open_image(image)  # every result holds its picture
                    frame, placement = fit(image)
                with timed("pack"):
                    coded = pipeline.encode(frame)
                with timed("packets"):
                    pipeline.submit(coded, SCORE)
                    while (job := pipeline.step()) is None:
                        pass
                with timed("unpack"):
                    maps = job.result().maps
                with timed("head"):
                    raw = head.candidates(maps, SCORE)
                with timed("nms"):
                    placement.to_image(find_boxes(graph, raw, SCORE, IOU).corners)
                if with_ref:
                    with timed("ref"):
                        detector.detect(image)
                if peer:
                    with timed("opencv"):
                        peer(image)
    times = timed.milliseconds()
    host, ref, opencv = sum(times[stage] for stage in STAGES), times.get("ref"), times.get("opencv")
    return {
        "threads": threads,
        "stages_ms": {stage: times[stage] for stage in STAGES},
        "host_ms": host,
        "ref_ms": ref,
        "opencv_ms": opencv,
        "host_to_opencv": opencv and host / opencv,
        "ref_to_opencv": opencv and ref and ref / opencv,
    }
