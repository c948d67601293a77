import os
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ref_model import fixed
from ref_model.codes import MAX_CODE, SHIFT_RANGE, encode, requantise
from ref_model.fast import kernel
from ref_model.layers import CLASSIC, BMLayer
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame

ALL_CODES = np.arange(-MAX_CODE, MAX_CODE + 1, dtype=np.int8)

shapes = st.builds(
    LayerShape,
    filters=st.sampled_from([1, 3, 16, 33, 64, 70]),
    group=st.sampled_from([CLASSIC, 1, 2, 3, 4, 7, 16, 5000]),
    size=st.sampled_from([1, 3]),
    stride=st.sampled_from([1, 2]),
    pool=st.sampled_from([0, 1, 2]),
    leaky=st.booleans(),
)


def unbiased(weights, group):
    zeros = np.zeros(weights.shape[1], np.int32)
    return BMLayer(weights, zeros, zeros, group)


@given(st.lists(shapes, min_size=1, max_size=3), st.integers(1, 20), st.integers(1, 20), st.integers(0, 999))
def test_every_map_equals_the_definition(shapes, height, width, seed):
    backbone, frame = seeded_backbone(shapes, seed), seeded_frame(height, width, seed)
    np.testing.assert_equal(kernel.run_backbone(backbone, frame), fixed.run_backbone(backbone, frame))


def test_a_map_of_several_batches():
    backbone, frame = seeded_backbone(), seeded_frame(95, 67)
    np.testing.assert_equal(kernel.run_backbone(backbone, frame), fixed.run_backbone(backbone, frame))


def test_every_pair_of_codes():
    layer = unbiased(ALL_CODES.reshape(1, -1, 1, 1, 1), group=1)
    codes = ALL_CODES.reshape(1, -1, 1)
    np.testing.assert_array_equal(kernel.group_sums(codes, layer), fixed.group_sums(codes, layer))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_terms_do_not_overflow(sign):
    layer = unbiased(np.full((1, 2, 3, 3, 512), sign * MAX_CODE, np.int8), group=1)
    codes = np.full((3, 3, 512), MAX_CODE, np.int8)
    sums = kernel.group_sums(codes, layer)
    assert sums[1, 1, 0] == sign * 4608 * 1722
    np.testing.assert_array_equal(sums, fixed.group_sums(codes, layer))


@pytest.mark.parametrize("leaky", [True, False])
@pytest.mark.parametrize("shift", [SHIFT_RANGE[0], -3, 0, 17, 50, SHIFT_RANGE[-1]])
def test_sums_of_every_size_get_their_code(shift, leaky):
    magnitudes = np.concatenate([np.arange(5000), np.geomspace(5000, 2**23 - 1, 5000).astype(int)])
    bias = np.concatenate([magnitudes, -magnitudes]).astype(np.int32)
    layer = BMLayer(np.zeros((1, bias.size, 1, 1, 1), np.int8), bias, np.full_like(bias, shift), 1, leaky=leaky)
    codes = kernel.run_layer(np.zeros((1, 1, 1), np.int8), layer)
    np.testing.assert_array_equal(codes[0, 0], requantise(bias, layer.shift, leaky))


def test_chosen_windows_and_strided_read_only_maps():
    layer = seeded_backbone().layers[2]
    codes = np.random.default_rng(0).choice(ALL_CODES, (layer.channels, 9, 7)).transpose(1, 2, 0)
    codes.flags.writeable = False
    expected = fixed.group_sums(codes, layer)
    np.testing.assert_array_equal(kernel.group_sums(codes, layer), expected)
    np.testing.assert_array_equal(kernel.window_sums(fixed.windows(codes, 3, 1)[4], layer), expected[4])


def test_what_would_read_out_of_bounds_is_refused():
    layer = seeded_backbone().layers[1]
    with pytest.raises(ValueError, match="16 channels, not 15"):
        kernel.group_sums(np.zeros((4, 4, 15), np.int8), layer)
    with pytest.raises(ValueError, match="144 terms, not 16"):
        kernel.window_sums(np.zeros((4, 16), np.int8), layer)
    with pytest.raises(ValueError, match="shifts"):
        kernel.run_layer(np.zeros((4, 4, 16), np.int8), replace(layer, shift=layer.shift + 200))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 instruction sets")
@pytest.mark.parametrize(
    "features",
    ["+avx2", pytest.param("+ssse3", marks=pytest.mark.long), pytest.param("+sse2", marks=pytest.mark.long)],
)
def test_on_older_processors(features, tmp_path):
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "every_pair or several_batches or overflow"]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=300)


def test_encoding_is_the_definitions():
    values = np.float32([0, 1e-30, np.inf, *2 ** (np.arange(-200, 600) / 64 + 1e-4)])
    values = np.concatenate([values, -values])
    np.testing.assert_array_equal(kernel.encode(values), encode(values))
    np.testing.assert_array_equal(kernel.encode(values / 8, -12), encode(values))
