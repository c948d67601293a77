import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from bmyolo.convert.rounding import SLOPE
from bmyolo.train import arithmetic
from bmyolo.train.arithmetic import CEILING, SUM_UNIT, UNIT, round_to_codes, to_codes
from bmyolo.train.bm import GREY_LEVEL, BMConv2d
from bmyolo.train.ops.folded_conv import FoldedConv2d
from bmyolo.train.ops.pooling import max_pool
from ref_model import fixed
from ref_model.codes import encode, value
from ref_model.fast.formats import WORD_TERM
from ref_model.layers import CLASSIC
from ref_model.seeded import seeded_frame

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA"))]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def trained_looking(conv):
    with torch.no_grad():
        for tensor, low, high in ((conv.gain, -2, 2), (conv.bias, -1, 1), (conv.mean, -1, 1), (conv.deviation, 0.5, 2)):
            tensor.uniform_(low, high)
    return conv


@pytest.mark.parametrize("device", DEVICES)
def test_rounding_is_the_reference_encoding(device):
    x = torch.randn(2, 5, 40, 40) * torch.logspace(-3, 1.5, 40)
    x[0, 0, 0] = 0
    rounded = round_to_codes(x.to(device))
    codes = encode(x.movedim(1, -1).numpy() / UNIT)
    assert set(codes.ravel()) == set(range(-31, 32))
    np.testing.assert_array_equal(to_codes(rounded), codes)
    np.testing.assert_allclose(rounded.movedim(1, -1).cpu(), value(codes) * UNIT, rtol=1e-5)


def test_rounding_passes_the_gradient_until_it_saturates():
    x = torch.tensor([0.001, -3.0, CEILING, -20.0], requires_grad=True)
    round_to_codes(x).sum().backward()
    assert x.grad.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("device", DEVICES)
def test_every_pair_of_codes_gives_the_exp_table(device):
    values = torch.from_numpy(value(np.arange(-31, 32))).to(device) * UNIT
    sums = arithmetic.group_sums(values.view(1, 1, 1, -1), values.view(1, -1, 1, 1, 1), 1, 1, True)
    codes = np.arange(-31, 32)
    wanted = np.sign(np.outer(codes, codes)) * fixed.EXP_TABLE[np.add.outer(abs(codes), abs(codes))]
    np.testing.assert_array_equal(sums[0, :, 0].cpu(), wanted)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("group", "channels", "filters", "size", "stride", "signed"),
    [
        (1, 5, 7, 3, 1, True),
        (4, 6, 40, 3, 2, True),
        (7, 9, 64, 1, 1, True),
        (64, 4, 3, 3, 1, False),
        (CLASSIC, 5, 20, 3, 1, True),
        (CLASSIC, 8, 16, 3, 2, False),
    ],
)
def test_evaluation_gives_the_reference_codes(device, group, channels, filters, size, stride, signed):
    conv = trained_looking(BMConv2d(channels, filters, size, stride, True, group=group, signed=signed)).to(device)
    x = torch.randn(2, channels, 9, 6, device=device) * 3
    x = x if signed else x.relu()
    ours = to_codes(round_to_codes(F.leaky_relu(conv.eval()(x), SLOPE)))
    layer = conv.to_layer()
    for codes, found in zip(to_codes(round_to_codes(x)), ours, strict=True):
        np.testing.assert_array_equal(found, fixed.run_layer(codes, layer))
    assert len(np.unique(ours)) > 20


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("group", "size", "stride", "activation"),
    [(1, 3, 1, "relu"), (1, 6, 2, "linear"), (3, 3, 1, "relu"), (CLASSIC, 3, 1, "relu")],
)
def test_a_first_layer_codes_pixels_as_the_engine_does(device, group, size, stride, activation):
    conv = trained_looking(BMConv2d(3, 8, size, stride, batch_norm=True, group=group, pixels=True)).eval().to(device)
    frame = seeded_frame(16, 24)
    y = conv(torch.from_numpy(frame).to(device).movedim(-1, 0)[None] * GREY_LEVEL)
    wanted = fixed.run_layer(frame, replace(conv.to_layer(), activation=activation))
    np.testing.assert_array_equal(to_codes(round_to_codes(y.relu() if activation == "relu" else y))[0], wanted)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("group", "p"), [(4, None), (CLASSIC, None), (CLASSIC, 4), (CLASSIC, arithmetic.MAX_P)])
def test_training_runs_the_engine_sums_forward(device, group, p):
    conv = BMConv2d(8, 6, 3, group=group).to(device)
    conv.p = p
    x = torch.randn(2, 8, 5, 5, device=device, requires_grad=True)
    torch.testing.assert_close(conv.train()(x), conv.eval()(x), rtol=2**-5, atol=SUM_UNIT / 8)


@pytest.mark.parametrize("group", [1, 4, CLASSIC])
def test_a_layer_survives_loading(group):
    layer = trained_looking(BMConv2d(6, 10, 3, batch_norm=True, group=group)).to_layer()
    copy = BMConv2d(6, 10, 3, batch_norm=True, group=group)
    copy.load_layer(layer)
    copy.unfold(copy.eval()(torch.randn(2, 6, 8, 8)))
    for name in ("weights", "bias", "shift"):
        np.testing.assert_array_equal(getattr(copy.to_layer(), name), getattr(layer, name))


def plain_neuron(x, weights, group):
    """With the whole tensor of terms, for autograd."""
    windows = F.unfold(x, 3, padding=1).unflatten(1, (-1, 9)).transpose(1, 2).flatten(1, 2)
    terms = windows[:, None, None] * weights.movedim(2, -1).flatten(2)[..., None]
    parts = terms.split(group or terms.shape[3], 3)
    return sum(part.amax(3).relu() - part.amin(3).neg().relu() for part in parts).sum(1).unflatten(2, x.shape[2:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("group", [4, 5, 32, CLASSIC])
def test_the_gradient_is_the_neurons_own(device, group):
    conv = BMConv2d(8, 4, 3, group=group).to(device)
    conv.gradient_noise, conv.p = 0, None
    x, outer = torch.randn(2, 8, 5, 5, device=device, requires_grad=True), torch.randn(2, 4, 5, 5, device=device)
    wanted = torch.autograd.grad(plain_neuron(x, conv.branches(), group), (x, conv.weight), outer)
    torch.testing.assert_close(torch.autograd.grad(conv(x), (x, conv.weight), outer), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("group", [1, 4, CLASSIC])
def test_unrounded_weights_meet_rounded_inputs(device, group):
    conv, x = BMConv2d(8, 4, 3, group=group).to(device), torch.randn(2, 8, 5, 5, device=device)
    conv.rounded, conv.p = False, None
    wanted = plain_neuron(round_to_codes(x), conv.branches(), group)
    # The CPU's 16-bit kernel rounds each term to this unit; at G = 4 there are 36 of them, whose errors add as noise.
    unit = (round_to_codes(x).abs().max() * conv.weight.abs().max()).item() / WORD_TERM
    on_cpu = {1: 1e-4, 4: 36**0.5 * unit, CLASSIC: 4 * 0.75 * unit}[group]
    torch.testing.assert_close(conv(x), wanted, atol=on_cpu if device == "cpu" else 0.03, rtol=1e-3)


@pytest.mark.parametrize("rounded", [True, False])
def test_an_input_of_other_channels_is_refused(rounded):
    conv = BMConv2d(8, 4, 3)
    conv.rounded = rounded
    with pytest.raises(ValueError, match="reads 8 channels, not 6"):
        conv(torch.randn(1, 6, 5, 5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_pool_is_pytorchs(dtype):
    x = (torch.randperm(378) - 189).view(2, 3, 7, 9).to(dtype).requires_grad_()  # no ties, which may go either way
    outer = torch.randn(2, 3, 4, 5).to(dtype)
    found, wanted = max_pool(x, 2, 2), F.max_pool2d(x, 2, ceil_mode=True)
    assert torch.equal(found, wanted)
    [ours], [theirs] = (torch.autograd.grad(y, x, outer) for y in (found, wanted))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("level", [0, 0.03, 100])
@pytest.mark.parametrize("p", [None, arithmetic.MAX_P])
def test_the_classic_gradient_is_finite_at_the_extremes(device, level, p):
    conv = BMConv2d(64, 4, 3, group=CLASSIC).to(device)
    conv.p = p
    x = torch.full((1, 64, 4, 4), float(level), device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        conv(x).sum().backward()
    assert x.grad.isfinite().all() and conv.weight.grad.isfinite().all()


def test_the_classic_branches_train_independently():
    """One input serves both branches here, which no signed weight can do."""
    teacher, student = (BMConv2d(2, 1, 1, group=CLASSIC, signed=False) for _ in range(2))
    with torch.no_grad():
        teacher.weight.copy_(torch.tensor([[1.0, 0.5], [0.5, 0.71]]).view(2, 2, 1, 1))
        student.weight.copy_(torch.tensor([[1.0, 0.1], [0.1, 0.71]]).view(2, 2, 1, 1))
    student.rounded = False
    optimiser = torch.optim.Adam([student.weight], 0.01)
    for _ in range(200):
        x = torch.rand(1, 2, 16, 16) * 4
        optimiser.zero_grad()
        F.mse_loss(student(x), teacher(x).detach()).backward()
        optimiser.step()
    assert F.mse_loss(student(x), teacher(x)) < 0.02 * teacher(x).var()
    assert (student.to_layer().weights != 0).all()


def test_folded_batch_norm_is_batch_norm():
    conv = FoldedConv2d(3, 4, 3, batch_norm=True)
    conv.deviation.uniform_(0.5, 2)
    conv.momentum = 1
    x = torch.randn(4, 3, 20, 20) + 1
    wanted = F.batch_norm(F.conv2d(x, conv.weight, padding=1), None, None, training=True)
    torch.testing.assert_close(conv.train()(x), wanted, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(conv.eval()(x), wanted, atol=1e-3, rtol=1e-3)


def test_the_layer_loads_neither_onnx_runtime_nor_the_compiler():
    script = "import sys, bmyolo.train.bm; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300).split())
    assert "torch" in loaded and not loaded & {"onnxruntime", "hw", "amaranth", "boards", "sim"}
