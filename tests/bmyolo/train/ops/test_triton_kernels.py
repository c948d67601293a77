"""The CUDA kernels against the CPU's, in Triton's interpreter, which needs no GPU.

Triton reads TRITON_INTERPRET when it is imported, and PyTorch's optimisers import it, so they run in a fresh process.
"""

import importlib
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

from bmyolo.train import arithmetic
from bmyolo.train.arithmetic import SUM_UNIT, UNIT, UNIT_LEVEL, round_to_codes, to_codes
from bmyolo.train.classic import powers
from ref_model.codes import value
from ref_model.layers import CLASSIC, group_length

pytestmark = [pytest.mark.long, pytest.mark.skipif(platform.system() != "Linux", reason="Triton is for Linux only")]

LAYERS = [  # group, channels, filters, size, stride
    (1, 5, 7, 3, 1),
    (1, 3, 8, 6, 2),
    (4, 6, 40, 3, 2),
    (7, 9, 64, 1, 1),
    (64, 4, 3, 3, 1),
    (CLASSIC, 5, 20, 3, 1),
]


@pytest.fixture(scope="module")
def interpreter():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            assert process.submit(os.getenv, "TRITON_INTERPRET").result() == "1"  # which starts it
        yield lambda function, *arguments: process.submit(function, *arguments).result(timeout=600)


@pytest.fixture
def kernels():
    torch.manual_seed(0)
    return importlib.import_module("bmyolo.train.ops.triton_kernels")  # here, so that only these tests need Triton


def random_weights(group, channels, filters, size):
    weights = torch.randn(2 if group == CLASSIC else 1, filters, channels, size, size) * 3
    return weights.abs() * torch.tensor([1, -1]).view(2, 1, 1, 1, 1) if group == CLASSIC else weights


def test_rounding(interpreter, kernels):
    x = torch.randn(2, 5, 40, 40) * torch.logspace(-3, 1.5, 40)
    x[0, 0, 0] = 0
    assert len(np.unique(to_codes(x))) == 63
    torch.testing.assert_close(interpreter(kernels.nearest, x, UNIT_LEVEL), round_to_codes(x), rtol=1e-5, atol=0)


def test_every_pair_of_codes(interpreter, kernels):
    values = torch.from_numpy(value(np.arange(-31, 32))) * UNIT
    x, weights = values.view(1, 1, 1, -1), values.view(1, -1, 1, 1, 1)
    found = interpreter(kernels.group_sums, x, weights / SUM_UNIT, 1, 1)
    assert torch.equal(found, arithmetic.group_sums(x, weights, 1, 1, True))


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(("group", "channels", "filters", "size", "stride"), LAYERS)
def test_sums(interpreter, kernels, group, channels, filters, size, stride, signed):
    x = torch.randn(2, channels, 7, 5) * 3
    x = round_to_codes(x if signed else x.relu())
    weights = round_to_codes(random_weights(group, channels, filters, size))
    found = interpreter(arithmetic._cuda_sums, x, weights / SUM_UNIT, group, stride, signed)
    assert found.any() and torch.equal(found, arithmetic.group_sums(x, weights, group, stride, signed))


@pytest.mark.parametrize(("group", "channels", "filters", "size", "stride"), LAYERS)
def test_gradients(interpreter, kernels, group, channels, filters, size, stride):
    maps, length = torch.randn(2, 5, 4, channels), group_length(group, size * size * channels)
    weights = random_weights(group, channels, filters, size)
    shape = (*maps[:, ::stride, ::stride].shape[:3], filters)
    errors = torch.randn(shape) * (torch.rand(shape) < 0.5)
    wanted = arithmetic._cpu_gradients(maps.movedim(-1, 1), weights, length, stride, errors)
    found = interpreter(kernels.gradients, maps, weights.movedim(2, -1), length, stride, errors)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(("p", "hard"), [(1.0, False), (5.5, False), (arithmetic.MAX_P, True)])
def test_the_steps_round_the_p_norms_convolution(interpreter, kernels, signed, p, hard):
    twins = importlib.import_module("bmyolo.train.classic.triton_powers")

    def both(name, *arguments, atol=1e-30):
        arguments = [
            each.contiguous(memory_format=torch.channels_last) if getattr(each, "ndim", 0) else each
            for each in arguments
        ]
        wanted = getattr(powers, name)(*arguments)
        torch.testing.assert_close(interpreter(getattr(twins, name), *arguments), wanted, rtol=1e-3, atol=atol)
        return wanted

    x, p = torch.randn(2, 8, 5, 5) * 4, torch.tensor(p)
    inputs = both("powers", x, p, signed, True, torch.float32)
    weights = both("powers", torch.rand(12, 8, 3, 3) ** 3 * 8, p, False, hard, torch.float32)
    sums = torch.conv2d(inputs, weights, padding=1)
    outputs = both("roots", sums, p, signed, hard, atol=1e-3)
    both("sum_errors", torch.randn_like(outputs), sums, p, signed)
    both("base_errors", torch.randn_like(inputs), inputs, x, signed)
