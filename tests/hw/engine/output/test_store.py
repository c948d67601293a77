from itertools import chain, product

import numpy as np

from hw.config import SMALLEST
from hw.engine.memory import output_layout
from hw.engine.output.store import Order, StoreUnit
from hw.instructions import BIASES_A_WORD, Bias, FilterSetting, Pooling, Store, Table
from ref_model.activations import attenuations
from ref_model.codes import ACCUMULATOR_BITS, SILENCE, requantise
from ref_model.fixed import max_pool
from ref_model.layers import PoolLayer
from sim.toolchain.formal import Claim, Verdict
from tests.block_bench import bench, join, join_codes
from tests.hw.engine.blocks import WIDE, run_benches

ANY_REQUANTISER = (
    "module bm_requantiser(input clk, input [39:0] total, setting, activation, output [5:0] code); endmodule"
)
FILTERS, FIELDS = WIDE.filters, output_layout(WIDE)
SETTING_BITS = sum(FilterSetting.widths().values())
POOLS = ("stride 2", "forward", "backward")
KINDS = [(None, True), *product(POOLS, (False, True)), ("halves", False)]


def order(instruction):
    return instruction.pack() | instruction.opcode << Order["opcode"].offset


def pooled(codes, pool):
    """The words of the pooled map, the pool's kind, and its padding to the left, right, top and bottom."""
    height, width, _ = codes.shape
    match pool:
        case "stride 2":
            return max_pool(codes, PoolLayer(2, 2)), Pooling.STRIDE_2, (0, width % 2, 0, height % 2)
        case "forward":
            return max_pool(codes, PoolLayer(2, 1)), Pooling.STRIDE_1, (0, 1, 0, 1)
        case "backward":
            return max_pool(codes[::-1, ::-1], PoolLayer(2, 1))[::-1, ::-1], Pooling.STRIDE_1, (1, 0, 1, 0)
        case "halves":
            pixels = max_pool(codes.reshape(height, 2 * width, -1), PoolLayer(2, 2))
            return pixels.reshape(-1, 2, FILTERS // 2)[:, ::-1], Pooling.PAIRED, (0, 0, 0, 0)
    return codes[:0], Pooling.NONE, (0, 0, 0, 0)


def strip(b, number, pool, plain):
    """Its orders, its sums, and the words that should come of them. With both maps, many pooled words must wait."""
    height, width, spare, lane = b.rng.integers([1, 1, 0, 0], [6, 8, 4, 4]).tolist()
    height, width = (12, 11) if pool and plain else (side << (pool == "halves") for side in (height, width))
    table = attenuations("silu" if number < len(KINDS) // 2 else "leaky")
    bias, shift, knee = b.rng.integers([[-300], [5], [10]], [[300], [20], [30]], (3, FILTERS))
    sums = b.rng.integers(-3000, 3000, (height * width + spare, FILTERS))
    codes = requantise(sums[: height * width].reshape(height, width, -1) + bias, shift, table, knee)
    maxima, kind, (left, right, top, bottom) = pooled(codes, pool)
    addresses = [(2 * number + n) * 2**20 + 2**18 - 3 for n in range(2)]
    raster = left + width + right, top + height + bottom, left, right, top, bottom
    store = Store(*raster, spare, kind, pool == "halves", plain, lane, *addresses)
    settings = [FilterSetting.of(*each).pack() for each in zip(bias, shift, knee, strict=True)]
    biases = [Bias(join(settings[n : n + BIASES_A_WORD], SETTING_BITS)) for n in range(0, FILTERS, BIASES_A_WORD)]
    entries = [Table(*each) for each in enumerate(SILENCE - table.ravel())] * (number % (len(KINDS) // 2) == 0)
    words = [
        join_codes(pixel) | lane << FIELDS["lane"].offset | address + n << FIELDS["address"].offset
        for address, stored in zip(addresses, [codes if plain else codes[:0], maxima], strict=True)
        for n, pixel in enumerate(stored.reshape(-1, FILTERS))
    ]
    assert len(words) == sum(store.words())
    totals = [join(pixel % 2**ACCUMULATOR_BITS, ACCUMULATOR_BITS) for pixel in sums]
    return [order(each) for each in (*entries, *biases, store)], totals, words


@bench("full", "random", "starved", "choked")
async def every_pool_and_a_change_of_table(b):
    strips = [strip(b, number, *kind) for number, kind in enumerate(KINDS)]
    orders, sums, words = (list(chain(*each)) for each in zip(*strips, strict=True))
    b.source("store_i", orders)
    unused, found = b.source("store_sums", sums), b.monitor("store_o")
    b.each_clock(lambda: b.__setitem__("store_room", not b.stalls()))
    await b.until(lambda: len(found) >= len(words))
    maps = [word >> FIELDS["address"].offset >> 19 for word in found]
    assert np.count_nonzero(np.diff(maps)) < len(found) / 16, "the two maps' words do not come in bursts"
    found.sort()  # the two maps' words interleave
    await b.expect(found, words)
    assert not unused


def test_benches():
    run_benches(__file__)


def test_it_is_proved_to_give_a_word_only_soon_after_there_was_room():
    """So at most ``latency`` come once there is none, which the writer's proof assumes."""
    claim = Claim(store=(store := StoreUnit(SMALLEST)))
    had_room = claim.past(store.room, store.latency)
    assert claim.check(~store.o.valid | had_room, libraries=[ANY_REQUANTISER], reaching=store.o.valid) is Verdict.PROVED
