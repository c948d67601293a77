import numpy as np
import pytest

from ref_model import codes
from ref_model.activations import ACTIVATIONS, attenuations
from ref_model.codes import SHIFT_RANGE
from ref_model.fast.rounding import Requantiser, encode
from ref_model.fast.simd import aligned_empty


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_sums_of_every_size_get_their_code(activation):
    shift, knee = np.array([SHIFT_RANGE[0], -3, 0, 17, 17, 50, SHIFT_RANGE[-1]]), np.array([95, -9, 3, 20, -32, 41, 60])
    magnitudes = np.concatenate([np.arange(5000), np.geomspace(5000, 2**23 - 1, 5000).astype(int)])
    sums = np.concatenate([magnitudes, -magnitudes])[:, None].repeat(len(shift), axis=1)
    floats, found = aligned_empty(sums.shape, np.float32), aligned_empty(sums.shape, np.int8)
    floats[:] = sums
    Requantiser(activation, shift, knee, len(shift)).write(floats, found)
    np.testing.assert_array_equal(found, codes.requantise(sums, shift, attenuations(activation), knee))


def test_encoding_is_the_definitions():
    values = np.float32([0, 1e-30, np.inf, *2 ** (np.arange(-200, 600) / 64 + 1e-4)])
    values = np.concatenate([values, -values])
    np.testing.assert_array_equal(encode(values), codes.encode(values))
    np.testing.assert_array_equal(encode(values / 8, -12), codes.encode(values))
