import numpy as np
import pytest

from hw.driver.encoder import coded_frame
from ref_model.frame_coding import FRAME_CODINGS, encode
from ref_model.seeded import seeded_frame


@pytest.mark.parametrize("coding", FRAME_CODINGS)
def test_it_equals_the_definition(coding):
    noise = seeded_frame(64, 96)
    saturated = (noise[:, ::4] // 128 * 255).repeat(4, axis=1)
    for frame in (noise, saturated, np.sort(noise, axis=1), noise[::-1, :, ::-1]):
        assert coded_frame(frame, coding) == encode(frame, coding).tobytes()
    assert noise.flags.writeable
