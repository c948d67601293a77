from hw.engine.compute.array import Flags
from hw.instructions import TILE_GAP
from ref_model.codes import ACCUMULATOR_BITS
from ref_model.fixed import group_sums
from ref_model.layers import BMLayer
from ref_model.support.integers import ceil_div
from tests.block_bench import bench, join, join_codes
from tests.hw.engine.blocks import CONFIG, run_benches

PIXELS, FILTERS, SLOTS = CONFIG.pixels, CONFIG.filters, CONFIG.slots


@bench("full", "random", "starved")
async def tiles(b):
    inputs, expected, last_end = [], [], -PIXELS

    def clock(activations=0, weights=None, muted=0, **flags):
        weights = b.codes(FILTERS, SLOTS) if weights is None else weights  # a bubble zeroes only the activations
        ports = {"activations": activations, "weights": join_codes(weights), "flags": Flags.const(flags).as_bits()}
        ports["muted"] = muted
        inputs.append({f"array_{name}": value for name, value in ports.items()})

    for steps, group in [(1, 1), (1, 1), *b.rng.integers(1, [30, 5], (8, 2)).tolist()]:
        activations, weights = b.codes(PIXELS, steps, SLOTS), b.codes(FILTERS, steps, SLOTS)
        muted = b.rng.random((steps, SLOTS)) < 0.2
        for gap in range(TILE_GAP):
            clock(begin=gap == TILE_GAP - 1)
        for step in range(steps):
            ends = step == steps - 1
            while b.idles() or (ends and len(inputs) < last_end + PIXELS):
                clock()
            closes = ends or (step + 1) % group == 0
            clock(join_codes(activations[:, step]), weights[:, step], join(muted[step], 1), closes=closes, ends=ends)
        last_end = len(inputs) - 1
        layer = BMLayer((weights * ~muted).reshape(1, FILTERS, 1, 1, -1), None, None, group * SLOTS)
        sums = group_sums(activations.reshape(1, PIXELS, -1), layer)[0] + CONFIG.group_offset * ceil_div(steps, group)
        expected += [join(pixel, ACCUMULATOR_BITS) for pixel in sums]
    clock()
    found = b.monitor("array_o")
    await b.play(inputs, [])
    await b.expect(found, expected)


def test_benches():
    run_benches(__file__)
