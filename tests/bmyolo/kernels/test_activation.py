import numpy as np
import pytest

from bmyolo.kernels.activation import activate
from ref_model.activations import ACTIVATIONS, gain
from ref_model.codes import MAX_CODE, encode, value

SUMS = (np.random.default_rng(0).standard_normal((2, 301, 7)) ** 3).astype(np.float32)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_values_and_slopes_are_the_functions(name):
    def function(x):
        return x * gain(name, x)

    values, slopes = activate(SUMS, name)
    np.testing.assert_allclose(values, function(SUMS), rtol=3e-3, atol=5e-3)
    smooth = abs(abs(SUMS) - 3) > 0.05  # hard-swish has corners there
    above, below = SUMS.astype(float) * 1.001, SUMS.astype(float) * 0.999
    wanted = (function(above) - function(below)) / (above - below)
    np.testing.assert_allclose(slopes[smooth], wanted[smooth], atol=5e-3)


@pytest.mark.parametrize("name", ["leaky", "silu"])
def test_with_a_scale_it_rounds_to_codes_and_saturates(name):
    scale = np.geomspace(1e-3, 1, 7, dtype=np.float32)
    (plain, plain_slopes), (values, slopes) = activate(SUMS, name), activate(SUMS, name, scale)
    np.testing.assert_allclose(values, value(encode(plain / scale)), rtol=1e-6)
    saturated = abs(plain / scale) > value(MAX_CODE + 0.5)
    assert saturated.any() and (values == 0).any()
    np.testing.assert_allclose(slopes, plain_slopes / scale * ~saturated, rtol=1e-5)
