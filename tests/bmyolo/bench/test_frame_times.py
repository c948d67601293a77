import itertools

import pytest

from bmyolo.bench import frame_times
from bmyolo.bench.frame_times import STAGES, measure
from bmyolo.bench.instant_board import InstantBoard
from bmyolo.models import DEMO_PHOTO
from tests.samples import small_model, write_darknet


def test_stages_add_up_and_ratios_follow(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_times, "InstantBoard", lambda board, clock: InstantBoard(board, lambda: 0))
    ticks = itertools.count()
    found = measure(small_model(), [DEMO_PHOTO], *write_darknet(tmp_path), rounds=2, clock=lambda: next(ticks) / 1000)
    assert found["stages_ms"] == pytest.approx(dict.fromkeys(STAGES, 1))
    assert [found[key] for key in ("host_ms", "host_to_opencv", "ref_to_opencv")] == pytest.approx([6, 6, 1])


def test_opencv_is_optional():
    found = measure(small_model(), [DEMO_PHOTO], rounds=1)
    assert found["host_ms"] > 0 and found["opencv_ms"] is found["host_to_opencv"] is None
