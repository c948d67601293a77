import random

import pytest
from amaranth import Module, ResetSignal, Signal
from amaranth.back import rtlil
from amaranth.sim import Simulator

from hw.flows.synthesis import run_yosys
from hw.packets import encode
from hw.protocol import CRC_BYTES, MAX_WORDS, Header
from hw.system.framing import PacketChecker, ReplyQueue, RequestQueue


def prove(tmp_path, claim):
    """By induction over the checker's whole state, so for every input and for ever."""
    m, checker, holds = Module(), PacketChecker(), Signal(name="holds")
    m.submodules.checker = checker
    taken = checker.i.valid & checker.i.ready
    ended = Signal(3)  # bit n: a packet's last byte was taken n + 1 clocks ago
    m.d.sync += ended.eq(ended << 1 | (taken & checker.i.payload.last))
    m.d.comb += holds.eq(claim(checker, ended) | ResetSignal())
    ports = [checker.i.valid, checker.i.payload.as_value(), checker.o.ready, holds]
    (tmp_path / "checker.il").write_text(rtlil.convert(m, ports=ports))
    script = [
        "read_rtlil checker.il",
        "prep -flatten -top top",
        "sat -tempinduct -prove holds 1 -set rst 0 -maxsteps 8",
    ]
    return "Induction step proven: SUCCESS!" in run_yosys(script, tmp_path)


def test_the_checker_is_proved_to_give_one_verdict_and_be_idle_three_clocks_after_any_packet(tmp_path):
    def claim(checker, ended):
        one_verdict = (checker.commit + checker.cancel) == ended[1]
        never_stalls_otherwise = checker.i.ready == ~(ended[0] | ended[1])
        return one_verdict & never_stalls_otherwise & (~ended[2] | checker.idle)

    assert prove(tmp_path, claim)


def test_the_prover_refuses_a_false_claim(tmp_path):
    assert not prove(tmp_path, lambda checker, ended: ~ended[1] | checker.idle)


@pytest.mark.parametrize("stalled", [0.0, 0.9])
def test_a_full_queue_drops_whole_packets_and_passes_the_rest_intact(stalled):
    rng, dut = random.Random(0), RequestQueue(depth=128)
    packets = [encode(Header(1, 4, 0, 0, n, 0, n % 4), rng.randbytes(16 * (n % 4))) for n in range(24)]
    passed, dropped = [], []

    async def send(ctx):
        for port, packet in enumerate(packets):
            for index, byte in enumerate(packet):
                ctx.set(dut.i.payload, {"data": byte, "last": index == len(packet) - 1, "port": port})
                ctx.set(dut.i.valid, 1)
                await ctx.tick().until(dut.i.ready)
            ctx.set(dut.i.valid, 0)
            await ctx.tick().repeat(16)
        await ctx.tick().repeat(1500 if stalled else 100)

    async def receive(ctx):
        partial = b""
        async for _, _, valid, ready, beat, drop in ctx.tick().sample(
            dut.o.valid, dut.o.ready, dut.o.payload, dut.dropped
        ):
            dropped.extend([1] * drop)
            if valid and ready:
                partial += bytes([beat.data])
                if beat.last:
                    passed.append((beat.port, partial))
                    partial = b""
            ctx.set(dut.o.ready, valid and rng.random() >= stalled)

    simulator = Simulator(dut)
    simulator.add_clock(1e-8)
    simulator.add_testbench(send)
    simulator.add_testbench(receive, background=True)
    simulator.run()
    assert all(packet == packets[port] for port, packet in passed)
    assert len(passed) + len(dropped) == len(packets) and len(passed) > 3
    assert bool(dropped) == bool(stalled)


@pytest.mark.parametrize("stalled", [0.0, 0.7])
def test_replies_get_their_crc_and_leave_with_no_gaps_at_full_rate(stalled):
    rng, dut = random.Random(0), ReplyQueue()
    sizes = [MAX_WORDS, 0, 0, MAX_WORDS, 1]  # more than the buffer holds
    packets = [encode(Header(1, 0x80, 0, 0, n, 0, words), rng.randbytes(16 * words)) for n, words in enumerate(sizes)]
    passed, waits = [], []

    async def send(ctx):
        ctx.set(dut.i.valid, 1)
        for port, packet in enumerate(packets):
            body = packet[:-CRC_BYTES]
            for index, byte in enumerate(body):
                last = index == len(body) - 1
                ctx.set(dut.i.payload, {"data": byte, "last": last, "port": port, "words": sizes[port]})
                while not (await ctx.tick().sample(dut.i.ready))[-1]:
                    waits.append(port)
        ctx.set(dut.i.valid, 0)

    async def receive(ctx):
        partial = b""
        while len(passed) < len(packets):
            _, _, valid, ready, beat, length = await ctx.tick().sample(
                dut.o.valid, dut.o.ready, dut.o.payload, dut.length
            )
            assert valid or not partial
            if valid and ready:
                partial += bytes([beat.data])
                assert (beat.port, length) == (len(passed), len(packets[len(passed)]))
                if beat.last:
                    passed.append(partial)
                    partial = b""
            ctx.set(dut.o.ready, valid and rng.random() >= stalled)

    simulator = Simulator(dut)
    simulator.add_clock(1e-8)
    simulator.add_testbench(send)
    simulator.add_testbench(receive)
    simulator.run_until(15_000e-8)
    assert passed == packets
    assert len(waits) > 100 if stalled else len(waits) <= 8 * len(packets)
