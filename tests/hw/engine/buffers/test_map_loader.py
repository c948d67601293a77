import numpy as np

from boards.ddr3 import ADDRESS_BITS, WORD_BYTES
from hw.config import WORD_CHANNELS
from hw.engine.buffers.map_buffer import write_layout
from hw.engine.buffers.map_loader import MapLoader
from hw.instructions import Load, code_bytes
from ref_model.backbone import COLOURS
from ref_model.codes import PIXEL_CODE, PIXEL_EXCESS
from sim.toolchain.formal import Claim, Verdict
from tests.block_bench import bench, join_codes
from tests.hw.engine.blocks import CONFIG, run_benches

FIELDS, HALF = write_layout(CONFIG), WORD_CHANNELS // 2
SHAPES = {  # (width, height) of each load that has these flags
    (): [(5, 3), (1, 1), (1, 63), (13, 7)],
    ("frame",): [(16, 3)],
    ("frame", "twice", "halves"): [(32, 3), (16, 1)],
    ("twice",): [(6, 2)],
    ("twice", "halves"): [(10, 3)],
    ("split",): [(8, 3), (7, 1)],
    ("split", "twice", "halves"): [(4, 2)],
}


def contents(b, flags, places):
    """The bytes in memory, the codes that each place in the buffer should get, and which of them are defined."""
    defined = np.full(WORD_CHANNELS, True)
    if "frame" in flags:
        pixels = 1 if "twice" in flags else 2
        rgb = b.rng.permutation(places * pixels * COLOURS).astype(np.uint8).reshape(places, pixels, COLOURS)
        pairs = np.stack([PIXEL_CODE[rgb], PIXEL_EXCESS[rgb]], axis=-1)[:, ::-1].swapaxes(1, 2)
        codes = np.pad(pairs, [(0, 0), (0, 1), (0, 2 - pixels), (0, 0)]).reshape(places, WORD_CHANNELS)
        return rgb.tobytes(), codes, np.arange(WORD_CHANNELS) % 4 < 2 * pixels
    stored = b.codes(places >> ("twice" in flags), WORD_CHANNELS)
    codes = stored.repeat(1 + ("twice" in flags), axis=0)
    if "halves" in flags:
        codes[::2, :HALF], defined[HALF:] = stored[:, HALF:], False
    return code_bytes(stored).tobytes(), codes, defined


@bench()
async def maps_and_frames(b):
    memory, afters, loads, expected, start = {}, {}, [], [], 0
    for number, (flags, width, height) in enumerate((kind, *each) for kind in SHAPES for each in SHAPES[kind]):
        raw, codes, defined = contents(b, flags, width * height)
        address, after = number << 20 | int(b.rng.integers(2**19)), number * 1_300_001
        phases, resume = 1 + ("split" in flags), number % 3 == 2
        lead, trail, row, pitch = b.rng.integers([3, 20, CONFIG.map_rows, CONFIG.map_rows]).tolist()
        lead, trail, words = lead * phases, trail * phases + len(codes) % phases, len(raw) // WORD_BYTES
        for n in range(words):
            memory[address + n] = int.from_bytes(raw[n * WORD_BYTES :][:WORD_BYTES], "little")
            afters[address + n] = after
        switches = {flag: flag in flags for flag in ("frame", "twice", "halves", "split")}
        load = Load(after, address, words, height, width, lead, trail, row, resume, pitch=pitch, **switches)
        loads.append(load.pack())
        start = start if resume else row * CONFIG.pixels
        for place in range(load.places):
            row, turn = divmod(start + place // phases, CONFIG.pixels)
            row, pixel = (row + place % phases * pitch) % CONFIG.map_rows, place - lead
            payload = row << FIELDS["row"].offset | turn << FIELDS["turn"].offset
            mask = -1 << FIELDS["row"].offset | join_codes([-31] * WORD_CHANNELS)  # padding has no column
            if 0 <= pixel < len(codes):
                edges = (pixel % width == 0) | (pixel % width == width - 1) << 1
                payload |= join_codes(codes[pixel] * defined) | edges << FIELDS["edges"].offset
                mask = -1 << FIELDS["edges"].offset | join_codes(-31 * defined)
            expected.append((payload, mask))
        start += load.places // phases

    def word_at(address):
        assert afters[address] <= b["loader_written"], "a word was read before it was written"
        return memory[address]

    b.source("loader_i", loads)
    b.each_clock(lambda: b.__setitem__("loader_written", min(b["loader_written"] + 29_989, 2**ADDRESS_BITS - 1)))
    asked, found = b.serve_reads("loader", word_at), b.monitor("loader_write")
    await b.until(lambda: b["loader_loads"] == len(loads))
    assert len(found) == len(expected)
    await b.expect(asked, list(memory))
    assert [(payload & mask, mask) for payload, (_, mask) in zip(found, expected, strict=True)] == expected


def test_benches():
    run_benches(__file__)


def test_it_is_proved_to_hold_its_requests_and_to_take_no_load_early():
    claim = Claim(loader=(loader := MapLoader(CONFIG)))
    claim.assume(claim.holds_still(loader.i))
    in_time = ~loader.i.ready | (loader.i.valid & claim.past(loader.written >= loader.i.p.after))
    assert claim.check(in_time, claim.holds_still(loader.request), reaching=loader.request.valid) is Verdict.PROVED
