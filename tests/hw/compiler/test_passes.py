import numpy as np
import pytest

from hw.compiler.passes import Lowering, Part, Plane, Pool
from hw.config import EngineConfig
from ref_model.backbone import FRAME, Backbone, Source, Wired
from ref_model.codes import MAX_CODE
from ref_model.fixed import run_layer
from ref_model.layers import AddLayer, BMLayer, PoolLayer, UpsampleLayer


def convolution(filters, *sources, size=1, stride=1):
    channels = sum(source.channels for source in sources)
    return Wired(BMLayer.blank(filters, size, channels, 1, stride, "leaky"), sources)


def lowered(*nodes, outputs=()):
    """The last node is always an output."""
    lowering = Lowering(Backbone(dict(enumerate(nodes)), (*outputs, len(nodes) - 1)), EngineConfig(), 32, 32)
    return lowering, [each for passes in lowering.passes for each in passes]


def test_a_pool_of_a_concat_rides_on_the_passes_that_make_its_parts():
    pool = Wired(PoolLayer(2, 2), (Source(0, 0, 32), Source(1, 0, 20)))
    lowering, (first, second) = lowered(convolution(32, FRAME), convolution(20, Source(0, 16, 32)), pool)
    assert first.pooled == {0: Plane(2, 0), 1: Plane(2, 1)} and second.pooled == {0: Plane(2, 2), 1: Plane(2, 3)}
    assert list(lowering.stored) == [0, 2]


def test_a_plane_that_is_out_of_line_is_pooled_by_a_copy_which_changes_no_code():
    _, (_, copy) = lowered(convolution(16, FRAME), Wired(PoolLayer(2, 2), (Source(0, 1, 4),)))
    assert (copy.view, copy.plain, copy.pool) == ((Part(0, 1, 4),), None, Pool(2))
    codes = np.arange(-MAX_CODE, MAX_CODE + 1, dtype=np.int8).repeat(3).reshape(1, -1, 3)
    assert (run_layer(codes, copy.layer) == codes).all()


def test_a_wide_pool_goes_on_from_a_narrower_one():
    pools = [Wired(PoolLayer(size, 1), (Source(0, 0, 16),)) for size in (5, 9, 13)]
    _, passes = lowered(convolution(16, FRAME), *pools)
    assert [each.pool for each in passes] == [Pool(1), Pool(1, backward=True)] * 6


def test_an_add_loads_only_the_planes_that_each_of_its_passes_needs():
    _, (_, *adds) = lowered(convolution(64, FRAME), Wired(AddLayer.blank(32), (Source(0, 0, 64),)))
    assert [each.view for each in adds] == [(Part(0, n, n + 16), Part(0, n + 32, n + 48)) for n in (0, 16)]


@pytest.mark.parametrize(("outputs", "stored"), [((), [0, 2]), ((1,), [0, 1, 2])])
def test_an_upsampling_is_stored_only_for_the_host(outputs, stored):
    nodes = convolution(4, FRAME, stride=2), Wired(UpsampleLayer(), (Source(0, 0, 4),)), convolution(4, Source(1, 0, 4))
    assert list(lowered(*nodes, outputs=outputs)[0].stored) == stored


@pytest.mark.parametrize(
    ("filters", "outputs", "paired", "halved"),
    [(8, (), True, {1}), (8, (1,), True, set()), (8, (0,), False, set()), (9, (), False, set())],
)
def test_a_slim_first_layer_takes_two_pixels_at_a_time(filters, outputs, paired, halved):
    first, pool = convolution(filters, FRAME, size=3), Wired(PoolLayer(2, 2), (Source(0, 0, filters),))
    lowering, passes = lowered(first, pool, convolution(4, Source(1, 0, filters)), outputs=outputs)
    assert (passes[0].paired, lowering.halved) == (paired, halved)
