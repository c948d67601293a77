import numpy as np

from hw.config import MAX_SIDE
from hw.engine.output.pool import Pool
from ref_model.fixed import max_pool
from ref_model.layers import PoolLayer
from tests.block_bench import bench, join_codes, split_codes
from tests.hw.engine.blocks import CONFIG, run_benches

HALF = CONFIG.filters // 2


async def pooled(b, codes, paired=False):
    """What comes out for each pixel of ``codes``, and of a row and a column of padding after them."""
    height, width, _ = codes.shape
    inputs, entered = [], []
    for row, column in np.ndindex(height + 1, width + 1):
        while b.idles():
            inputs.append({"pool_valid": 0, "pool_i": join_codes(b.codes(CONFIG.filters))})
        padding = row == height or column == width
        pixel = join_codes(b.codes(CONFIG.filters) if padding else codes[row, column])
        entered.append(len(inputs))
        ports = {"valid": 1, "i": pixel, "padding": padding, "column": width + 1 - column, "paired": paired}
        inputs.append({f"pool_{name}": value for name, value in ports.items()})
    seen = (await b.play([*inputs, {"pool_valid": 0}], ["pool_o"]))["pool_o"]
    found = [split_codes(seen[clock + Pool.latency], CONFIG.filters) for clock in entered]
    return np.reshape(found, (height + 1, width + 1, -1))


@bench("full", "random")
async def windows(b):
    for height, width in [(5, 7), (6, 1), (1, MAX_SIDE)]:
        codes = b.codes(height, width, CONFIG.filters)
        assert ((await pooled(b, codes))[1:, 1:] == max_pool(codes, PoolLayer(2, 1))).all()


@bench("full", "random")
async def pairs_of_pixels(b):
    codes = b.codes(6, 10, HALF)
    found = await pooled(b, codes.reshape(6, 5, CONFIG.filters), paired=True)
    assert (found[1::2, :-1, :HALF] == max_pool(codes, PoolLayer(2, 2))).all()


def test_benches():
    run_benches(__file__)
