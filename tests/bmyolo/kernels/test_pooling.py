import numpy as np
import pytest

from bmyolo.kernels.pooling import pool, unpool
from ref_model import fixed
from ref_model.layers import POOLS, PoolLayer


@pytest.mark.parametrize(("size", "stride"), POOLS)
@pytest.mark.parametrize("shape", [(2, 9, 15, 5), (1, 2, 1, 40)])
def test_each_error_goes_back_to_its_maximum(size, stride, shape):
    rng = np.random.default_rng(size)
    ranks = rng.permutation(np.prod(shape)).reshape(shape)
    maps = (ranks - ranks.size * 0.8).astype(np.float32)
    largest, taps = pool(maps, stride, size)
    np.testing.assert_array_equal(largest, [fixed.max_pool(each, PoolLayer(size, stride)) for each in maps])
    errors = rng.standard_normal(largest.shape, np.float32)
    by_rank = np.bincount(np.searchsorted(np.sort(maps, None), largest.ravel()), errors.ravel(), maps.size)
    np.testing.assert_allclose(unpool(errors, stride, taps, shape, size), by_rank[ranks], atol=1e-5)
