import numpy as np
import pytest

from bmyolo.convert.guard.agreement import FEWEST_BOXES, agreement
from ref_model.host.boxes import Boxes


def frames(shift=0, label=0, count=FEWEST_BOXES):
    corners = np.array([[shift, 0, shift + 100, 100]], np.float32)
    return [Boxes(corners, np.array([0.9], np.float32), np.array([label]))] * count


@pytest.mark.parametrize(
    ("found", "ap", "ap50"),
    [(frames(), 1, 1), (frames(shift=16), 0.5, 1), (frames(shift=50), 0, 0), (frames(label=1), 0, 0)],
)
def test_the_float_networks_boxes_are_the_truth(found, ap, ap50):
    result = agreement(frames(), found)
    assert (result.ap, result.ap50, result.boxes) == pytest.approx((ap, ap50, FEWEST_BOXES))


def test_a_class_counts_by_its_boxes():
    wanted = frames(count=30) + frames(label=1, count=10)
    assert agreement(wanted, frames(count=40)).ap50 == pytest.approx(0.75)


def test_too_few_boxes_give_no_figure():
    assert agreement(*[frames(count=FEWEST_BOXES - 1)] * 2) is None
