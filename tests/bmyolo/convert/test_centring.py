import numpy as np
import pytest

from bmyolo.convert.centring import best_forms
from bmyolo.convert.guard.sensitivity import ROUNDING_VARIANCE
from bmyolo.kernels.activation import activate


@pytest.mark.parametrize("activation", ["silu", "leaky"])
def test_only_a_channel_far_above_zero_is_moved_and_it_keeps_its_signal(activation):
    sums = (np.random.default_rng(0).normal(0, [2, 0.5], (4000, 2)) + np.array([0, 30])).astype(np.float32)
    gain, level, factor, offset = best_forms(sums, activation)
    assert (gain[0], level[0], factor[0], offset[0]) == (1, 0, 1, 0)
    moved, wanted = activate(gain * sums + level, activation)[0], activate(sums, activation)[0]
    assert np.abs(moved * factor)[:, 1].mean() < 0.1 * wanted[:, 1].mean()
    noise_of_its_codes = ROUNDING_VARIANCE**0.5 * wanted[:, 1].mean()
    assert (factor * moved + offset - wanted)[:, 1].std() < 0.05 * noise_of_its_codes
