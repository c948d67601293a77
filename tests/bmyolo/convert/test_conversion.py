import logging
from dataclasses import replace

import numpy as np
import pytest

from bmyolo.convert import Report, conversion, convert
from bmyolo.convert.cut import find_cut, wire
from bmyolo.convert.guard.agreement import Agreement
from bmyolo.convert.guard.group_choice import Speed
from bmyolo.convert.plan import MAP_BYTES, frame_count, make_plan
from bmyolo.datasets.scoring import score_model
from bmyolo.images import fit_image, list_images
from hw.estimates.link import board_rate
from ref_model.darknet import load_darknet, read_graph
from ref_model.fast import kernel
from ref_model.frame_coding import FINE
from ref_model.host.floating import FloatRunner, unit_range
from ref_model.host.head import Head
from ref_model.layers import CLASSIC
from ref_model.model_file import check_model
from ref_model.shapes import IMAGE
from ref_model.support.errors import UserError
from tests.samples import CFG, branching_graph, cfg_text, photo, write_darknet

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

UNSEEN_ANGLES = range(7, 360, 30)
SEEDS = range(3)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for angle in range(0, 360, 15):
        photo(160, 160).rotate(angle).crop((24, 24, 136, 136)).save(folder / f"{angle}.png")
    return list_images(folder)


@pytest.fixture
def model(tmp_path):
    return load_darknet(*write_darknet(tmp_path))


def output_error(model, converted):
    """Of the worse [yolo] map, on photos that the fit did not see. The best constant output would score 1."""
    check_model(converted)
    frames = [fit_image(photo(160, 160).rotate(angle).crop((20, 30, 130, 130)), 64, 96)[0] for angle in UNSEEN_ANGLES]
    runner, head = FloatRunner(model.network), Head(converted)
    wanted = [runner.run({IMAGE: unit_range(frame)}) for frame in frames]
    got = [head.run(kernel.run_backbone(converted.backbone, frame)) for frame in frames]
    pairs = ([np.stack([maps[node] for maps in each]) for each in (got, wanted)] for node in wanted[0])
    return max(np.sqrt(np.mean((ours - theirs) ** 2) / theirs.var(axis=(0, 1, 2)).mean()) for ours, theirs in pairs)


def conversions(model, photos, groups=4):
    return [convert(model, photos, groups, effort=0.1, seed=seed) for seed in SEEDS]


def mean_error(model, converted):
    return np.mean([output_error(model, each) for each in converted])


# Each limit in this file is about three standard errors above the mean of six seeds. With next to no fitting (an effort
# of 0.002), G = 1 scores 0.26, G = 4 scores 0.32, and a group of the whole window 0.89.
@pytest.mark.parametrize(
    ("groups", "expected", "limit"),
    [(1, [1, 1], 0.245), (4, [1, 4], 0.28), (5, [1, 5], 0.28), ([3, 1000], [3, 1000], 0.76), (CLASSIC, [1, 0], 0.64)],
)
def test_the_converted_model_computes_what_the_float_one_does(model, photos, groups, expected, limit):
    converted = conversions(model, photos, groups)
    assert [layer.group for layer in converted[0].backbone.layers] == expected
    assert mean_error(model, converted) < limit


def test_the_descent_earns_its_time_and_the_report_shows_it(model, photos):
    errors = {}
    for effort in (0.004, 0.3):
        reports = []
        converted = convert(model, photos, 8, effort=effort, report=reports.append)
        rows = reports[0].layers
        assert [(row.node, row.layer.group) for row in rows] == [(0, 1), (2, 8)]
        errors[effort] = np.array([rows[1].error, output_error(model, converted)])
    assert (errors[0.3] < 0.85 * errors[0.004]).all()


def test_relu_odd_channel_counts_and_a_stride_1_pool(photos, tmp_path):
    text = CFG.replace("leaky", "relu").replace("filters=8", "filters=7")
    text = text.replace("stride=2\n\n[convolutional]", "stride=1\n\n[convolutional]", 1)
    model = load_darknet(*write_darknet(tmp_path, text))
    converted = conversions(model, photos, 1)
    first, first_pool, second, second_pool = (wired.layer for wired in converted[0].backbone.nodes.values())
    assert (first.activation, first_pool.stride, second.activation, second_pool.stride) == ("relu", 1, "relu", 2)
    assert mean_error(model, converted) < 0.31  # these maps' means are four times their spread


def test_dead_and_constant_channels(model, photos):
    for node in (0, 2):
        model.network.parameters[node].weights[:3] = 0
        model.network.parameters[node].bias[:3] = 0, 2, -2
    assert mean_error(model, conversions(model, photos)) < 0.345


@pytest.mark.parametrize("factor", [1e-5, 1e5])
def test_the_scale_of_a_layers_values_does_not_matter(model, photos, factor):
    first, second = model.network.parameters[0], model.network.parameters[2]
    first.weights[:], first.bias[:] = first.weights * factor, first.bias * factor
    second.weights[:] /= factor
    assert output_error(model, convert(model, photos, effort=0.1)) < 0.29


def test_a_diverged_network_is_refused_at_once(model):
    model.network.parameters[2].weights[:] *= 1e30
    with pytest.raises(UserError, match="layer 2's values are past 1e"):
        convert(model, [])


def test_the_same_photos_and_seed_give_the_same_model(model, photos):
    first, second, other = (convert(model, photos, effort=0.02, seed=seed) for seed in (0, 0, 1))
    assert not np.array_equal(first.backbone.layers[1].weights, other.backbone.layers[1].weights)
    np.testing.assert_equal(*([vars(layer) for layer in each.backbone.layers] for each in (first, second)))


def test_one_black_photo_still_gives_a_valid_model(model, tmp_path, caplog):
    photo().point(lambda _: 0).save(tmp_path / "black.png")
    check_model(convert(model, [tmp_path / "black.png"], effort=0.1))
    assert "only 1 photo" in caplog.text


def test_an_unreadable_photo_is_named_and_left_out(model, photos, tmp_path, caplog):
    (broken := tmp_path / "broken.jpg").write_text("not a photo")
    with caplog.at_level(logging.WARNING):
        assert output_error(model, convert(model, [broken, *photos], effort=0.1)) < 0.29
    assert "1 of 25 photos" in caplog.text and "broken.jpg" in caplog.text
    with pytest.raises(UserError, match=r"broken\.jpg"):
        convert(model, [broken])


def test_what_cannot_be_converted_is_refused_before_any_photo_is_read(model, photos):
    with pytest.raises(UserError, match="3 group sizes for a backbone of 2 convolutions"):
        convert(model, [], [1, 4, 4])
    with pytest.raises(UserError, match="at least 1, or all, not -4"):
        convert(model, [], -4)
    with pytest.raises(UserError, match="effort must be above 0"):
        convert(model, [], effort=0)
    with pytest.raises(UserError, match="needs photos"):
        convert(model, [])
    with pytest.raises(UserError, match="BM model already"):
        convert(convert(model, photos, effort=0.01), photos)


@pytest.mark.parametrize(("cut", "activation"), [("backbone", "leaky"), ("neck", "mish")])
def test_a_graph_with_every_kind_of_node(photos, tmp_path, cut, activation):
    model = load_darknet(*write_darknet(tmp_path, cfg_text(branching_graph(activation))))
    converted = convert(model, photos, 2, cut=cut, effort=0.1)
    assert converted.backbone.without_gates().outputs == {"backbone": (6, 11), "neck": (13, 19)}[cut]
    assert len(converted.backbone.gates) == {"backbone": 0, "neck": 2}[cut]
    assert output_error(model, converted) < 0.9 * output_error(model, convert(model, photos, 2, cut=cut, effort=0.002))


def test_a_frame_rate_buys_smaller_groups_as_far_as_it_allows(photos, tmp_path, monkeypatch):
    wide = load_darknet(*write_darknet(tmp_path, CFG.replace("filters=8", "filters=128").replace("=12", "=32")))
    speed = Speed(wide, find_cut(wide.network.graph), "arty_a7_35")
    slowest, fastest = (speed.rate(speed.everywhere(group), FINE) for group in (1, 4))
    monkeypatch.setattr(conversion, "compare", lambda *_: Report([], Agreement(1, 1, 100)))  # its boxes are noise
    for fps, second_group in ((slowest, 1), (fastest, 4)):
        backbone = convert(wide, photos[:2], board="arty_a7_35", fps=fps, effort=0.02).backbone
        assert backbone.layers[1].group == second_group
        assert board_rate(backbone, 64, 96, "arty_a7_35") >= fps


def test_a_ruined_model_is_handed_over_only_if_its_groups_were_asked_for(model, photos, monkeypatch):
    tried = []

    def ruined(original, centred, converted, *_):
        tried.append(converted.backbone.layers[1].group)
        return Report([], Agreement(0.1, 0.2, 100))

    monkeypatch.setattr(conversion, "compare", ruined)
    monkeypatch.setattr(conversion, "ALLOWED_LOSS", 1e9)
    with pytest.raises(UserError, match=r"ruined: .* AP50 0\.20"):
        convert(model, photos, effort=0.02)
    assert tried[0] == 4 > tried[1]
    assert convert(model, photos, 4, effort=0.02, report=lambda _: None).backbone


def test_memory_is_bounded_for_a_large_network():
    graph = replace(read_graph("yolov3"), width=640, height=640)
    wiring = wire(graph, find_cut(graph))
    plan = make_plan(wiring, frame_count(wiring, effort=100), effort=100)
    assert 16 < plan.frames[1] < MAP_BYTES / (640 * 640 * 32 + 320 * 320 * 64)


@pytest.mark.long
def test_the_stock_network_keeps_its_accuracy(data):
    model = load_darknet("yolov3-tiny", data / "darknet/yolov3-tiny.weights")
    converted = convert(model, list_images(data / "coco/train"))
    before, after = (score_model(each, data / "coco/val.json", data / "coco/val") for each in (model, converted))
    assert after["AP"] >= 0.95 * before["AP"] and after["AP50"] >= 0.95 * before["AP50"]


@pytest.mark.long
def test_tuning_goes_downhill_for_large_groups(data):
    model, reports = load_darknet("yolov3-tiny", data / "darknet/yolov3-tiny.weights"), []
    convert(model, list_images(data / "coco/train"), 64, effort=0.2, report=reports.append)
    assert reports[0].layers[-1].error < 0.85
