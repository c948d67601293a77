import pytest
import torch
from torch.nn import functional as F

from bmyolo.train.arithmetic import CEILING, MAX_P, SUM_UNIT, UNIT, group_sums, round_to_codes
from bmyolo.train.classic.p_norm import p_norm_sums
from bmyolo.train.classic.powers import EMPTY_BRANCH
from ref_model.codes import MAX_CODE, value
from ref_model.layers import CLASSIC

pytestmark = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA"))]
)


def problem(device, signed):
    torch.manual_seed(0)
    x = round_to_codes(torch.randn(2, 8, 6, 6, device=device) * 3)
    return x if signed else x.relu(), torch.rand(10, 8, 3, 3, device=device) ** 3 * CEILING


def engine_sums(x, weights, stride, signed):
    positive, negative = weights.chunk(2)
    return group_sums(x, torch.stack([positive, -negative]), CLASSIC, stride, signed) * SUM_UNIT


def distance(found, wanted):
    return (found - wanted).norm() / wanted.norm()


def test_it_goes_from_the_convolution_to_the_maximum(device):
    x, weights = problem(device, True)
    assert distance(p_norm_sums(x, weights, 1, True, 1), F.conv2d(x, torch.sub(*weights.chunk(2)), padding=1)) < 2e-3
    weights = round_to_codes(weights)
    errors = [distance(p_norm_sums(x, weights, 1, True, p), engine_sums(x, weights, 1, True)) for p in (1, 4, MAX_P)]
    assert errors[0] > 0.5 > errors[1] > 0.1 > errors[2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("stride", "signed"), [(1, True), (2, False)])
def test_hard_sums_are_the_engines(device, dtype, stride, signed):
    x, weights = problem(device, signed)
    found = p_norm_sums(x.to(dtype), weights, stride, signed, MAX_P, hard=True)
    torch.testing.assert_close(found, engine_sums(x, weights, stride, signed).to(dtype), atol=1e-4, rtol=2**-7)


def test_every_pair_of_codes_gives_the_engines_term(device):
    values = torch.from_numpy(value(range(MAX_CODE + 1))).to(device) * UNIT
    x, weights = values.view(1, 1, 1, -1), torch.cat([values, 0 * values]).view(-1, 1, 1, 1)
    torch.testing.assert_close(p_norm_sums(x, weights, 1, False, MAX_P, True), engine_sums(x, weights, 1, False))


@pytest.mark.parametrize(("ties", "term"), [(15, 1.0), (16, 2**0.25)])
def test_sixteen_ties_count_as_the_next_code(device, ties, term):
    x, weights = torch.ones(1, ties, 1, 1, device=device), torch.zeros(2, ties, 1, 1, device=device)
    weights[0] = 1
    assert p_norm_sums(x, weights, 1, False, MAX_P, hard=True).item() == pytest.approx(term, abs=SUM_UNIT)


@pytest.mark.parametrize("p", [1, 3, MAX_P])
@pytest.mark.parametrize(("stride", "signed"), [(1, True), (2, False)])
def test_the_gradient_is_the_p_norms(device, p, stride, signed):
    x, weights = (each.requires_grad_() for each in problem(device, signed))

    def both_branches(part):
        sums = F.conv2d(part.double() ** p, weights.double() ** p, None, stride, 1)
        return torch.sub(*((sums + EMPTY_BRANCH**p) ** (1 / p)).chunk(2, 1))

    found, wanted = p_norm_sums(x, weights, stride, signed, p), both_branches(x.relu()) - both_branches((-x).relu())
    outer = torch.randn_like(found)
    for ours, theirs in zip(*(torch.autograd.grad(y, (x, weights), outer) for y in (found, wanted)), strict=True):
        assert distance(ours, theirs) < 5e-3  # a GPU's float32 convolutions have 10 bits
