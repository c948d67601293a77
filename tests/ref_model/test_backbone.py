from dataclasses import replace

import numpy as np
import pytest

from ref_model.backbone import FRAME, Backbone, Source, Wired
from ref_model.gates import Gate
from ref_model.layers import AddLayer, BMLayer, PoolLayer, UpsampleLayer
from ref_model.support.errors import UserError

FIRST, WHOLE = Wired(BMLayer.blank(8, 3, 3, 1, 1, "leaky"), (FRAME,)), Source(0, 0, 8)
SECOND = BMLayer.blank(4, 1, 8, 4, 1, "silu")
HALVED = Wired(PoolLayer(2, 2), (WHOLE,))
ONES = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (Wired(SECOND, ()), "not channels of the nodes before"),
        (Wired(SECOND, (Source(2, 0, 8),)), "not channels of the nodes before"),
        (Wired(SECOND, (Source(0, 1, 9),)), "not channels of the nodes before"),
        (Wired(SECOND, (Source(0, 0, 4), Source(1, 0, 4))), "different sizes"),
        (Wired(SECOND, (Source(0, 0, 7),)), "reads 8 channels but is given 7"),
        (FIRST, "only the first layer can read the frame"),
        (Wired(BMLayer.blank(4, 6, 8, 4, 2, "relu"), (WHOLE,)), "size 6 with stride 2"),
        (Wired(replace(SECOND, knee=None), (WHOLE,)), "a silu layer needs a knee"),
        (Wired(replace(SECOND, knee=SECOND.knee + 96), (WHOLE,)), "a knee is outside"),
        (Wired(replace(SECOND, activation="gelu"), (WHOLE,)), "'gelu', is not one of"),
        (Wired(AddLayer.blank(8), (WHOLE,)), "cannot add 8 channels"),
        (Wired(PoolLayer(3, 2), (WHOLE,)), "no 3x3 pool of stride 2"),
    ],
)
def test_a_layer_that_cannot_follow_is_named(last, message):
    with pytest.raises(UserError, match=f"backbone node 2: .*{message}"):
        Backbone({0: FIRST, 1: HALVED, 2: last}, (2,))


def test_no_map_is_finer_than_the_frame():
    with pytest.raises(UserError, match="finer than the frame"):
        Backbone({0: FIRST, 1: Wired(UpsampleLayer(), (WHOLE,))}, (1,))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outputs": (3,)}, "not among its nodes"),
        ({"nodes": {1: HALVED, 0: FIRST}}, "rising order"),
        ({"frame_coding": "jpeg"}, "'jpeg' is not one of"),
        ({"gates": (Gate(2, (0,), ONES, ONES),) * 2}, "outputs of their own"),
        ({"gates": (Gate(2, (1,), ONES, ONES),)}, "not on the grid"),
        ({"gates": (Gate(2, (0,), ONES, ONES * np.nan),)}, "finite scale and offset"),
    ],
)
def test_the_whole_is_checked(change, message):
    backbone = Backbone({0: FIRST, 1: HALVED, 2: Wired(SECOND, (WHOLE,))}, (0, 1, 2), (Gate(2, (0,), ONES, ONES),))
    assert backbone.terms(32, 64) == 32 * 64 * (8 * 27 + 4 * 8)
    with pytest.raises(UserError, match=message):
        replace(backbone, **change)
