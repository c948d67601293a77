import numpy as np
import pytest

from bmyolo.convert import channel_order
from ref_model.layers import CLASSIC


def families(count, size):
    """Channels of one family never fire together. In the given order, each run of ``size`` mixes families."""
    rng = np.random.default_rng(0)
    firing = rng.integers(0, size, (4000, 1, count)) == np.arange(size)[:, None]
    inputs = (firing * rng.exponential(1, firing.shape)).reshape(4000, -1).astype(np.float32)
    return inputs, rng.standard_normal((32, 3, 3, count * size), np.float32)


@pytest.mark.parametrize("group", [2, 4, 8])
def test_channels_that_never_fire_together_share_a_group(group):
    order = channel_order(*families(4, group), group)
    assert sorted(order) == list(range(4 * group))
    assert all(len(set(members % 4)) == 1 for members in order.reshape(4, group))


def test_groups_that_straddle_taps_still_keep_families_together():
    order = channel_order(*families(4, 4), 3)
    assert np.count_nonzero(order % 4 != np.roll(order, 1) % 4) == 4


@pytest.mark.parametrize("group", [1, 16, 100, CLASSIC])
def test_the_order_stays_where_it_cannot_help(group):
    assert channel_order(*families(4, 4), group).tolist() == list(range(16))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dead", [slice(0, 3), slice(None)])
def test_dead_channels(dead):
    inputs, weights = families(4, 4)
    inputs[:, dead], weights[..., 5] = 0, 0
    assert sorted(channel_order(inputs, weights, 4)) == list(range(16))
