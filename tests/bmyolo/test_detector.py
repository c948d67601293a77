import itertools
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from bmyolo import Detector, Result, UserError
from hw.config import SMALLEST
from hw.driver.pipeline import DEPTH
from ref_model.host.boxes import overlap
from sim.board.virtual_board import virtual_board
from tests.samples import photo, small_model, workspace, write_darknet


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    workspace(tmp_path, monkeypatch)


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_the_stock_network_finds_the_dog_bicycle_and_car(resize, data):
    detector = Detector("yolov3-tiny", data / "darknet/yolov3-tiny.weights", resize=resize)
    found = detector.detect(data / "photos/dog.jpg")
    for name, box in {"dog": (130, 220, 320, 540), "bicycle": (120, 130, 570, 430), "car": (470, 80, 690, 170)}.items():
        boxes = np.array([detection.box for detection in found if detection.name == name])
        assert overlap(np.array(box), boxes).max() > 0.45, name


def test_paths_arrays_and_pil_images_agree():
    detector = Detector("model.safetensors")
    found = detector.detect("photo.png")
    assert found and [d.score for d in found] == sorted((d.score for d in found), reverse=True)
    results = list(detector.stream([Path("photo.png"), photo(), np.asarray(photo())]))
    assert [result.detections for result in results] == [found] * 3
    assert [result.source for result in results] == ["photo.png", None, None]
    assert results[0].annotated().size == (120, 80)
    assert results[0].annotated() != results[0].image


@pytest.mark.parametrize("on", ["ref", ["ref", "ref", "ref"]])
def test_an_endless_stream_comes_in_order(on):
    images = [photo(100 + 10 * n, 80).rotate(20 * n) for n in range(5)]
    singly = [Detector(small_model())(image) for image in images]
    with Detector(small_model(), on=on) as detector:
        for _ in range(2):
            results = itertools.islice(detector.stream(itertools.cycle(images)), 20)
            assert [result.detections for result in results] == singly * 4


@pytest.fixture
def boards():
    """Starts a virtual board in the place of each "board" in a list of targets."""
    with ExitStack() as stack:

        def start():
            return stack.enter_context(virtual_board("arty_a7", SMALLEST)).url

        yield lambda on: [start() if spec == "board" else spec for spec in on]


def boxes_of(on="ref"):
    return Detector(small_model(groups=(1, 4, 4)), size=32, score=0.1, on=on)


@pytest.mark.parametrize("on", [["board"], ["board", "board"], ["ref", "board"], ["ref", "ref"]])
def test_a_triggered_camera_gets_each_answer_before_its_next_trigger(on, boards):
    images, triggers = [photo().rotate(40 * n) for n in range(4)], queue.SimpleQueue()
    expected = [boxes_of()(image) for image in images]
    assert all(expected) and expected[0] != expected[1]

    def camera():
        while (image := triggers.get(timeout=60)) is not None:  # the limit only ends a failing test
            yield image

    source = camera()
    with boxes_of(boards(on)) as detector:
        for start in (0, 2):  # the second stream takes up the camera while the first one's thread waits in it
            results = detector.stream(source)
            for number in (start, start + 1):
                triggers.put(images[number])
                assert next(results).detections == expected[number]
            results.close()
    triggers.put(None)


@pytest.mark.parametrize("on", [["ref"], ["board"], ["board", "ref"]])
def test_a_live_stream_takes_the_newest_frame_and_queues_few(on, boards):
    """The camera stalls while the first results wait, and then gives many frames in one buffer."""
    ahead, count = 1 if on == ["ref"] else len(on) + 1, 30
    images = [np.asarray(photo().rotate(10 * number)) for number in range(count)]
    taken, finished = threading.Semaphore(0), threading.Event()
    burst = threading.Event()

    def camera():
        buffer = images[0].copy()
        for number, image in enumerate(images):
            buffer[:] = image
            yield buffer
            assert number >= ahead or taken.acquire(timeout=60)  # the limits only end a failing test
            assert number != ahead - 1 or burst.wait(60)
        buffer[:] = 0
        finished.set()

    with boxes_of(boards(on)) as detector:
        fit = detector._fitted
        detector._fitted = lambda image: (fit(image), taken.release())[0]
        results = detector.stream(camera(), live=True)
        got = [next(results)]
        burst.set()
        assert finished.wait(60)
        got += results
    assert [result.index for result in got] == [*range(ahead), count - 1]
    assert [result.detections for result in got] == [boxes_of()(images[result.index]) for result in got]


@pytest.mark.parametrize(("options", "ahead"), [({}, DEPTH + 1), ({"live": True, "drop_stale": False}, 2)])
def test_a_board_reads_further_ahead_in_files_than_in_a_camera_and_loses_nothing(options, ahead, boards):
    asked, given, leads = threading.Semaphore(0), [], []

    def source():
        for number in range(8):
            leads.append(number + 1 - len(given))
            asked.release()
            yield photo()

    with boxes_of(boards(["board"])) as detector:
        for result in detector.stream(source(), **options):
            assert given or all(asked.acquire(timeout=60) for _ in range(ahead))
            given.append(result.index)
    assert (given, max(leads)) == (list(range(8)), ahead)


def test_leaving_a_live_stream_does_not_wait_for_a_stalled_camera():
    frames = queue.SimpleQueue()
    source, detector = iter(frames.get, None), boxes_of()
    for _ in range(2):  # the second stream gets the frame that the first one's thread was waiting for
        frames.put(photo())
        time.sleep(0.2)  # lets that thread end first, which is the order that could lose the frame
        results = detector.stream(source, live=True)
        assert next(results).detections
        results.close()
    frames.put(None)


@pytest.mark.parametrize("on", ["float", "ref", "board", "ref ref", "cocotb"])
def test_results_carry_their_timings(on, boards, tmp_path, monkeypatch):
    monkeypatch.setattr("sim.engine.jobs.engine_for", lambda board: SMALLEST)
    with Detector(*write_darknet(tmp_path)) if on == "float" else boxes_of(boards(on.split())) as detector:
        results = list(detector.stream(["photo.png"] * (1 if on == "cocotb" else 3)))
    for result in results:
        times = result.timings
        assert min(times.prepare_ms, times.head_ms, times.boxes_ms, times.waiting_ms) > 0
        assert (times.backbone_ms > 0) == (on != "float")
        assert times.engine_ms == (pytest.approx(result.cycles / 1e5) if on in ("board", "cocotb") else None)
        if on == "board":
            assert 0 < times.upload_ms < times.upload_ms + times.download_ms < times.backbone_ms
        else:
            assert times.upload_ms is times.download_ms is None
        assert result == Result(result.source, result.image, result.detections, result.cycles)


def test_a_bad_image_follows_the_results_before_it(boards):
    got = []
    with boxes_of(boards(["board"])) as detector, pytest.raises(UserError, match="absent"):
        got.extend(detector.stream([photo(), photo(), "absent.png", photo()]))
    assert len(got) == 2


def test_threads_share_one_detector_from_its_first_use(boards):
    images = [photo().rotate(40 * n) for n in range(6)]
    with boxes_of(boards(["board"])) as detector, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(detector.detect, images)) == [boxes_of()(image) for image in images]


@pytest.mark.parametrize("on", [["board"], ["board", "board"]])
def test_a_stream_does_not_outlive_its_board_but_the_detector_does(on, boards):
    with boxes_of(boards(on)) as detector:
        results = detector.stream(itertools.repeat(photo()))
        first = next(results)
        detector.close()
        with pytest.raises(UserError, match="released while a stream"):
            list(results)
        assert detector.detect(photo()) == first.detections


def test_options_change_the_boxes():
    def found(**options):
        return Detector(small_model(), **options).detect(photo())

    every = found()
    assert found(score=0.6) == [detection for detection in every if detection.score >= 0.6] != every
    lights = [detection for detection in every if detection.name == "traffic light"]
    assert found(classes=["Traffic_Light"]) == found(classes=[1]) == found(classes="1") == lights != every
    assert len(found(iou=0.1)) < len(every) < len(found(size=(192, 128)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": 25}, "must be in 0..1, not 25"),
        ({"iou": float("nan")}, "must be in 0..1"),
        ({"classes": ["cats"]}, "no class 'cats'; the nearest of its 2 are cat"),
        ({"size": 100}, "no multiple of 32; use 96x96"),
        ({"size": 10**6}, "each side must be in"),
        ({"resize": "crop"}, "stretch or letterbox"),
        ({"on": "fpga"}, "unknown target 'fpga'"),
        ({"names": "a.names"}, "has its own class names"),
        ({"weights": "net.weights"}, "need their network"),
        ({"model": "yolov3-tiny"}, "add --weights"),
        ({"model": "net.weights"}, "give them as --weights"),
        ({"model": "nothing"}, "nothing: no such file"),
        ({"model": "net.cfg", "weights": "net.weights", "on": "cocotb"}, "runs only on the host"),
    ],
)
def test_bad_options_are_named(options, message, tmp_path):
    write_darknet(tmp_path)
    with pytest.raises(UserError, match=message):
        Detector(**{"model": "model.safetensors", **options})
