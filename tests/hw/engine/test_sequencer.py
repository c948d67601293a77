import numpy as np
from amaranth import Mux

from boards.ddr3 import WORD_BYTES
from hw.engine.compute.array import Flags
from hw.engine.sequencer import Dealer, tile_layout
from hw.instructions import CODE_BITS, RING_MARGIN, TILE_GAP, Run, Step, Weights, code_bytes
from sim.toolchain.formal import Claim, Verdict
from tests.block_bench import bench, join, join_codes, split
from tests.hw.engine.blocks import CONFIG, DEALER_ROOM, MAP_LATENCY, run_benches

STEP_BITS = sum(Step.widths().values())
BEATS = {1: [0b1111], 2: [0b0011, 0b1100], 4: [0b0001, 0b0010, 0b0100, 0b1000]}  # the slots of each


def tile(row, steps, frees, quarters):
    fields = {"row": row % CONFIG.map_rows, "steps": steps, "frees": frees, "quarters": quarters}
    return tile_layout(CONFIG).const(fields).as_bits()


@bench()
async def dealer_waits_for_loads_and_room(b):
    bounds = [0, 1, 1, 0, 0], [CONFIG.map_rows, 5, 2**16, 2, 16]
    runs = [Run(n * 99_991, *b.rng.integers(*bounds).tolist()) for n in range(10)]
    places = [(run, n) for run in runs for n in range(run.tiles)]
    b.source("dealer_i", [run.pack() for run in runs])
    dealt, sums_taken = b.sink("dealer_o"), 0

    def surroundings():
        nonlocal sums_taken
        owed = len(dealt) * CONFIG.pixels - sums_taken
        assert owed <= DEALER_ROOM
        assert not dealt or places[len(dealt) - 1][0].loads <= b["dealer_loads"]
        b["dealer_sum_taken"] = taken = owed > 0 and not b.idles()
        b["dealer_loads"] = min(b["dealer_loads"] + 4_001, runs[-1].loads)
        sums_taken += taken

    b.each_clock(surroundings)
    tiles = [tile(run.row + n, run.steps, run.stream or n == run.tiles - 1, run.quarters) for run, n in places]
    await b.expect(dealt, tiles)


@bench()
async def ring_and_stepper_replay_and_stream(b):
    memory, spans, tiles, expected = [], [], [], []
    most_replayed = CONFIG.weight_depth - RING_MARGIN
    whole = [(1, 3, 1), (most_replayed, 2, 1), (2, 1, 1), (3 * CONFIG.weight_depth + 1, 1, 1), (17, 3, 1)]
    for steps, plays, beats in [*whole, (1, 2, 4), (5, 2, 2), (CONFIG.weight_depth + 3, 1, 4)]:
        codes, controls = b.codes(steps, CONFIG.filters * CONFIG.slots), b.rng.integers(2**STEP_BITS, size=steps)
        raw = code_bytes(codes)
        raw[:, :WORD_BYTES] |= np.array([split(int(c), 2, WORD_BYTES) for c in controls], np.uint8) << CODE_BITS
        spans.append(Weights(len(memory), steps * CONFIG.step_words).pack())
        memory += [join(word, 8) for word in raw.reshape(-1, WORD_BYTES)]
        for play in range(plays):
            row = int(b.rng.integers(CONFIG.map_rows))
            tiles.append(tile(row, steps, play == plays - 1, BEATS[beats][0]))
            for n, control in enumerate(controls.tolist()):
                for live in BEATS[beats]:
                    ends = n == steps - 1 and live == BEATS[beats][-1]
                    flags = Flags.const({"closes": control >> STEP_BITS - 1, "ends": ends}).as_bits()
                    expected.append((row, control, join_codes(codes[n]), live ^ 0b1111, flags))

    b.source("ring_i", spans)
    b.source("stepper_i", tiles, "array_clk")
    b.serve_reads("ring", memory.__getitem__)
    trace, found, begins, ends = [], [], [], []

    def watch():
        trace.append((b["stepper_valid"], b["stepper_tile"], b["stepper_step"]))
        flags = Flags.from_bits(b["stepper_flags"])
        if len(trace) > MAP_LATENCY and (issued := trace[-1 - MAP_LATENCY])[0]:
            found.append((*issued[1:], b["stepper_weights"], b["stepper_muted"], flags.as_bits()))
            assert len(begins) == len(ends) + 1
        begins.extend([len(trace)] * flags.begin)
        ends.extend([len(trace)] * flags.ends)

    b.each_clock(watch, "array_clk")
    await b.expect(found, expected)
    assert len(begins) == len(ends) == len(tiles)
    assert min(np.diff(ends)) >= CONFIG.pixels and min(np.subtract(begins[1:], ends[:-1])) >= TILE_GAP


def test_benches():
    run_benches(__file__)


def test_the_dealer_is_proved_to_hold_its_tiles_and_never_to_overfill_the_sums():
    claim = Claim(dealer=(dealer := Dealer(CONFIG, room=DEALER_ROOM)))
    owed = claim.count(Mux(dealer.o.valid & dealer.o.ready, CONFIG.pixels, 0), dealer.sum_taken, width=7)
    claim.assume(~dealer.sum_taken | (owed > 0))
    assert claim.check(claim.holds_still(dealer.o), owed <= DEALER_ROOM, reaching=owed == DEALER_ROOM) is Verdict.PROVED
