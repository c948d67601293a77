import numpy as np
import pytest
from amaranth import Cat, Mux, Signal, signed
from amaranth.lib.memory import Memory

from hw.engine.output.requantiser import Requantiser, TableWrite
from hw.engine.pipeline import select, wire
from hw.instructions import CODE_BITS, FilterSetting, code_bytes
from ref_model.activations import ACTIVATIONS, attenuations
from ref_model.codes import (
    ACCUMULATOR_BITS,
    ATTENUATION_BITS,
    FINE_STEPS,
    MAX_CODE,
    SHIFT_RANGE,
    SILENCE,
    STEPS,
    TABLE_ENTRIES,
    requantise,
)
from sim.toolchain.formal import Claim, Verdict
from tests.block_bench import bench
from tests.hw.engine.blocks import run_benches

MODULUS, LARGEST = 2**ACCUMULATOR_BITS, 2 ** (ACCUMULATOR_BITS - 1) - 1


@bench("full")
async def every_shift_knee_and_activation(b):
    inputs, expected = [], {}
    tables = [*map(attenuations, ACTIVATIONS), *b.rng.integers(SILENCE + 1, size=(2, 2, TABLE_ENTRIES))]
    for first, table in enumerate(tables):
        writes = [{"entry": entry, "gain": gain, "enable": 1} for entry, gain in enumerate(SILENCE - table.ravel())]
        inputs += [{"requantiser_activation": TableWrite.const(each).as_bits()} for each in (*writes, {"gain": 9})]
        for shift in SHIFT_RANGE[first :: len(tables)]:
            bias = int(b.rng.integers(MODULUS))
            knee = int(b.rng.choice(SHIFT_RANGE) if shift % 3 == 0 else min(shift + 5, SHIFT_RANGE[-1]))
            near = 2 ** np.clip((shift + b.rng.uniform(-8, 50, 12)) / STEPS, 0, ACCUMULATOR_BITS - 1.01)
            sums = np.r_[0, LARGEST, -LARGEST, near.astype(int) * b.rng.choice([-1, 1], len(near))]
            inputs.append({"requantiser_setting": FilterSetting.of(bias, shift, knee).pack()})
            codes = code_bytes(requantise(sums, shift, table, knee))
            for total, code in zip((sums - bias) % MODULUS, codes, strict=True):
                expected[len(inputs) + Requantiser.latency] = code
                inputs.append({"requantiser_total": total})
            inputs += [{}] * Requantiser.latency
    codes = (await b.play(inputs, ["requantiser_code"]))["requantiser_code"]
    assert {clock: codes[clock] for clock in expected} == expected


def test_benches():
    run_benches(__file__)


@pytest.fixture(scope="module")
def thresholds():
    """The least magnitude of each fine log, from running the reference on every magnitude that there is."""
    found = {}
    for octave in range(ACCUMULATOR_BITS - 1):
        magnitudes, shift = np.arange(2**octave, 2 ** (octave + 1)), STEPS * octave - MAX_CODE // 2
        # Rounded up and rounded down, the two halves of a number add up to it.
        halves = (requantise(magnitudes, shift, np.full((2, TABLE_ENTRIES), taken)) for taken in (0, 1))
        logs = sum(half.astype(int) + shift for half in halves)
        assert (np.diff(logs) >= 0).all() and logs[0] == FINE_STEPS * octave
        for first in [0, *np.flatnonzero(np.diff(logs)) + 1]:
            found[int(logs[first])] = int(magnitudes[first])
    return found


def code_table():
    """By the sum's sign and its level, which is a signed byte. The shift takes a sum of 1 to each level."""
    levels = np.arange(256).astype(np.int8).astype(int)
    return code_bytes(requantise(np.array([[1], [-1]]), -levels, attenuations("linear"))).ravel().tolist()


def rounding_verdict(thresholds):
    """The block against the formula, with two tables that the reference filled: a sum's log, and a level's code."""
    claim = Claim(block=(block := Requantiser()))
    m, write, setting = claim.m, block.activation, Signal(block.setting.shape(), reset_less=True)
    m.d.comb += block.setting.eq(setting)
    with m.If(write.enable):  # any setting can be shifted in while the table is written, and then both hold still
        m.d.sync += setting.eq(Cat(block.total[0], setting))
    steady = Cat(claim.past(~write.enable, n + 1, reset=False) for n in range(block.latency)).all()

    def past(value, clocks=1):
        return claim.past(value, clocks, reset=False)

    # The sum, its log and its gain are registered when the block's are, so that the proof can take them one by one.
    biased = past((block.total + setting.bias)[:ACCUMULATOR_BITS])
    magnitude, log = past(abs(biased.as_signed())[: ACCUMULATOR_BITS - 1]), Signal(8)
    for number, least in thresholds.items():
        with m.If(magnitude >= least):
            m.d.comb += log.eq(number)
    log, negative, knee = past(log, 2), past(biased[-1], 4), -setting.to_entry.as_signed()
    place = past(wire(m, signed(8), (log >> 1) - knee))
    entry = Mux(place < 0, 0, Mux(place >= TABLE_ENTRIES, TABLE_ENTRIES - 1, place))[: len(write.entry) - 1]
    gains = [Signal(ATTENUATION_BITS, reset_less=True) for _ in range(2 * TABLE_ENTRIES)]
    for number, gain in enumerate(gains):
        with m.If(write.enable & (write.entry == number)):
            m.d.sync += gain.eq(write.gain)
    taken = SILENCE - past(select(wire(m, len(write.entry), Cat(entry, negative)), gains), 3)

    log, place, negative, zero = past(log, 4), past(place, 3), past(negative, 3), past(magnitude == 0, 6)
    shift = wire(m, signed(8), knee - setting.to_code - SILENCE // 2)
    in_range = Cat((each >= SHIFT_RANGE[0]) & (each <= SHIFT_RANGE[-1]) for each in (knee, shift)).all()
    m.submodules.codes = codes = Memory(shape=CODE_BITS, depth=512, init=code_table())
    port, level = codes.read_port(domain="comb"), wire(m, signed(10), ((log + 1 - taken) >> 1) - shift)
    m.d.comb += port.addr.eq(Cat(level[:8], negative))
    unwrapped = (place == (log >> 1) - knee) & (level == level[:8].as_signed())
    right = block.code.as_value() == Mux(zero | (taken == SILENCE), 0, port.data)
    return claim.check(~steady | ~in_range | (unwrapped & right), depth=block.latency)


def test_every_sum_setting_and_table_is_proved_to_round_as_the_reference_does(thresholds):
    assert rounding_verdict(thresholds) is Verdict.PROVED


def test_the_proof_notices_one_sum_that_rounds_the_other_way(thresholds):
    assert rounding_verdict(thresholds | {44: thresholds[44] + 1}) is Verdict.REFUTED
