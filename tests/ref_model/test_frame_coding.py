import numpy as np
import pytest

from ref_model.frame_coding import (
    COARSE,
    FINE,
    FRAME_CODINGS,
    GROUP_BYTES,
    LUMA_STEPS,
    PLAIN,
    RUN_BYTES,
    coded_bytes,
    decode,
    encode,
    received,
)
from ref_model.seeded import seeded_frame


def test_known_bytes_decode_to_known_pixels():
    # Co +13 and Cg -3, then Y steps of +3, -7, half a turn, and -86, which wraps round.
    coarse = decode(np.array([0xE4, 0xE1, 0x98], np.uint8), COARSE)
    assert coarse.tolist() == [[147, 128, 121], [140, 121, 114], [255, 249, 242], [182, 163, 156]]
    # Codes 1, 6, 63 and 16: steps of +1, +7, -1 and +30.
    fine = decode(np.array([0b00_11_10_01, 0x00, 0x10, 0x4F], np.uint8), FINE)
    assert fine.tolist() == [[level] * 3 for level in (129, 136, 135, 165)]


@pytest.mark.parametrize("coding", FRAME_CODINGS)
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (64, 96)])
def test_any_frame_keeps_its_shape_and_has_the_stated_size(coding, shape):
    frame = seeded_frame(*shape)
    assert len(encode(frame, coding)) == coded_bytes(shape[0] * shape[1], coding)
    assert received(frame, coding).shape == frame.shape
    assert (received(frame[:, ::-1], coding) == received(frame[:, ::-1].copy(), coding)).all()
    assert (received(frame, PLAIN) == frame).all()


@pytest.mark.parametrize("coding", LUMA_STEPS)
def test_each_run_is_coded_alone(coding):
    frame, run = seeded_frame(64, 96), 4 * RUN_BYTES // GROUP_BYTES[coding]
    second = frame.reshape(-1, 3)[run : 2 * run]
    assert (encode(frame, coding)[RUN_BYTES : 2 * RUN_BYTES] == encode(second, coding)).all()
    assert (received(frame, coding).reshape(-1, 3)[run : 2 * run] == received(second, coding)).all()


@pytest.mark.parametrize("coding", LUMA_STEPS)
def test_saturated_colours_settle_and_hard_edges_are_crossed_at_once(coding):
    corners = 255 * np.indices((2, 2, 2)).reshape(3, -1).T.astype(np.uint8)
    bars = corners.repeat(32, axis=0)[None]
    assert np.abs(received(bars, coding).astype(int) - bars)[0, 31::32].max() <= 4
    stripes = np.tile(np.array([20, 235], np.uint8).repeat(3), 64).reshape(1, -1, 3)
    assert (
        np.abs(received(stripes, coding).astype(int) - stripes).max() <= {FINE: 5, COARSE: 21}[coding]
    )  # half the widest gap
