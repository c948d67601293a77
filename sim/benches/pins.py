"""The real driver runs a small network through the Ethernet pins, then through the UART's, of ``sim.board.pin_rig``."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cocotb
import numpy as np
from cocotb.queue import Queue
from cocotb.simtime import get_sim_time
from cocotb.task import bridge, resume
from cocotb.triggers import SimTimeoutError, Timer, with_timeout
from cocotbext.eth import GmiiFrame, GmiiSink, GmiiSource, MiiSink, MiiSource
from cocotbext.uart import UartSink, UartSource
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import ARP, Ether

from hw.driver.ddr3 import Window
from hw.driver.pipeline import Pipeline
from hw.driver.session import Session
from hw.packets import encode, slip_decode, slip_encode
from hw.protocol import BAUD, MAX_PACKET, MAX_WORDS, QUEUE_BYTES, SLIP_END, VERSION, Command, Header
from ref_model.fixed import run_backbone
from ref_model.frame_coding import FINE
from ref_model.seeded import LayerShape, seeded_backbone, seeded_frame

from ..board.faults import MemoryFaults
from ..board.pin_rig import ADDRESSES, STALL_SECONDS
from ..board.timed_link import stream
from ..toolchain.runner import SETTINGS

BACKBONE = replace(
    seeded_backbone([LayerShape(4, group=1, stride=2, pool=2), LayerShape(4, pool=2)]), frame_coding=FINE
)
SIDE = 32
WINDOW = QUEUE_BYTES // MAX_PACKET  # full packets
HOST_MAC, HOST_PORT = "02:00:00:00:00:99", 50_000
BOARD_MAC, BOARD_IP, HOST_IP = ADDRESSES.mac.to_bytes(6).hex(":"), str(ADDRESSES.ip), str(ADDRESSES.host_ip)
IDENTIFY = encode(Header(VERSION, Command.IDENTIFY, 0, 1, 0, 0, 0))


def _gigabit() -> bool:
    return json.loads(os.environ[SETTINGS])["gigabit"]


class PinLink:
    """For the driver, which runs in a thread of cocotb's, in simulated time."""

    name, advice = "the pins", "see the bench's log"

    def __init__(self, send: Callable[[bytes], None], shortest_timeout: float) -> None:
        self.arrivals: Queue[bytes] = Queue()
        self.shortest_timeout, self._send, self._now = shortest_timeout, send, get_sim_time("sec")

    def now(self) -> float:
        return self._now

    @resume
    async def send(self, packet: bytes) -> None:
        self._send(packet)

    @resume
    async def receive(self, timeout: float) -> bytes | None:
        try:
            return await with_timeout(self.arrivals.get(), int(timeout * 1e9) + 1, "ns")
        except SimTimeoutError:
            return None
        finally:
            self._now = get_sim_time("sec")


class Host:
    """An IP stack on the far side of the PHY."""

    def __init__(self, dut: Any) -> None:
        source, sink = (GmiiSource, GmiiSink) if _gigabit() else (MiiSource, MiiSink)
        self.source = source(dut.rx_data, dut.rx_er, dut.rx_dv, dut.phy_clk)
        self.sink = sink(dut.tx_data, dut.tx_er, dut.tx_en, dut.phy_clk)
        self.link = PinLink(lambda packet: self.send(self.datagram(packet)), shortest_timeout=0.002)
        self.others: Queue[Any] = Queue()
        cocotb.start_soon(self._listen())

    @staticmethod
    def datagram(payload: bytes, sender: str = HOST_IP, to: str = BOARD_IP, port: int = ADDRESSES.port) -> Any:
        return IP(src=sender, dst=to) / UDP(sport=HOST_PORT, dport=port) / payload

    def send(self, packet: Any, damaged: bool = False) -> None:
        frame = GmiiFrame.from_payload(bytes(Ether(src=HOST_MAC, dst=BOARD_MAC) / packet))
        frame.data[-8] ^= damaged
        self.source.send_nowait(frame)

    async def _listen(self) -> None:
        while True:
            frame = await self.sink.recv()
            assert frame.check_fcs()
            packet = Ether(bytes(frame.get_payload()))
            assert packet.src == BOARD_MAC
            if ARP in packet and packet.op == 1:
                assert packet.pdst == HOST_IP
                self.send(ARP(op=2, hwsrc=HOST_MAC, psrc=HOST_IP, hwdst=BOARD_MAC, pdst=BOARD_IP))
            elif UDP in packet:
                rebuilt = packet[IP].copy()
                del rebuilt.chksum
                assert IP(bytes(rebuilt)).chksum == packet[IP].chksum
                assert (packet.dst, packet[IP].dst, packet.dport) == (HOST_MAC, HOST_IP, HOST_PORT)
                self.link.arrivals.put_nowait(bytes(packet[UDP].payload)[: packet[UDP].len - 8])
            else:
                self.others.put_nowait(packet)

    async def settle(self, seconds: float = 100e-6) -> None:
        await self.source.wait()
        await Timer(round(seconds * 1e9), "ns")

    async def ping(self) -> None:
        self.send(IP(src=HOST_IP, dst=BOARD_IP) / ICMP(id=7, seq=3) / bytes(range(56)))
        reply = await with_timeout(self.others.get(), 200, "us")
        assert bytes(reply[ICMP]) == bytes(ICMP(type=0, id=7, seq=3) / bytes(range(56)))


def _run_network(link: Any, frames: int, load_again: bool = False) -> None:
    session = Session(link, patience=0.005)
    # The modelled DDR3 needs no waits, and its window is near: sparing the rest saves millions of clocks.
    setup = session.identity.memory
    quick = replace(setup, sequence=tuple((*step[:2], 0) for step in setup.sequence), bitslips=2, delays=6)
    session.identity = replace(session.identity, memory=quick)
    pipeline = Pipeline(session, BACKBONE, SIDE, SIDE)
    inputs = [seeded_frame(SIDE, SIDE, seed + 10 * load_again) for seed in range(frames)]
    with session:
        if load_again:
            session.write(0, pipeline.program.image)
        session.load(pipeline.program)
        for frame, result in zip(inputs, stream(pipeline, inputs), strict=True):
            expected = run_backbone(BACKBONE, frame)
            assert list(result.maps) == list(BACKBONE.outputs)
            assert all(np.array_equal(codes, expected[node]) for node, codes in result.maps.items())
    assert session.channel.resent == 0


def _fill_window(link: Any) -> None:
    """Full packets, back to back, with replies waiting behind them."""
    data = np.random.default_rng(0).bytes(2 * WINDOW * MAX_WORDS * 16)
    with Session(link, patience=0.005) as session:
        session.write(2**20, data)
        reads = [session.channel.post(Command.READ, 2**20 + n * MAX_WORDS, MAX_WORDS) for n in range(WINDOW)]
        session.write(2**21, data[: len(data) // 2])
        assert b"".join(map(session.channel.wait, reads)) == data[: len(data) // 2]
        assert session.holds(2**20, data)
        mixed = [session.channel.post(Command.READ, 2**20, words) for words in (MAX_WORDS, 0, 1, 2, 0, 3, 1, 0, 5) * 2]
        assert all(data.startswith(session.channel.wait(request)) for request in mixed)
    assert session.channel.resent == 0


async def _start(dut: Any) -> Host:
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
    dut.faults.value = MemoryFaults((Window(1, 1, 4), Window(0, 2, 5))).bits
    await Timer(1, "us")
    dut.rst.value = 0
    await Timer(10, "us")
    assert dut.rst_n.value == 1
    return Host(dut)


@cocotb.test(timeout_time=5, timeout_unit="ms")
async def arp_and_ping_are_answered_and_strangers_are_not(dut: Any) -> None:
    host = await _start(dut)
    host.send(ARP(op=1, hwsrc=HOST_MAC, psrc=HOST_IP, pdst=BOARD_IP))
    reply = await host.others.get()
    assert (reply.op, reply.hwsrc, reply.psrc) == (2, BOARD_MAC, BOARD_IP)
    await host.ping()

    host.send(host.datagram(IDENTIFY, sender="192.0.2.101"))
    host.send(host.datagram(IDENTIFY, to="192.0.2.255"))
    host.send(host.datagram(IDENTIFY, port=ADDRESSES.port + 1))
    host.send(host.datagram(IDENTIFY), damaged=True)
    await host.settle()
    assert host.link.arrivals.empty()
    host.send(host.datagram(IDENTIFY))
    await host.link.arrivals.get()


@cocotb.test(timeout_time=10, timeout_unit="ms")
async def junk_frames_do_no_lasting_harm(dut: Any) -> None:
    host, rng = await _start(dut), np.random.default_rng(0)
    for length in (1, 5, 12, 13, 14, 30, 59, 200):
        host.source.send_nowait(GmiiFrame.from_raw_payload(rng.bytes(length)))
        host.send(host.datagram(rng.bytes(length - 1)))
    for junk in (host.datagram(b""), IP(src=HOST_IP, dst=BOARD_IP, len=60) / ICMP() / bytes(400)):
        host.send(junk)
        await host.settle(2 * STALL_SECONDS)
        host.send(host.datagram(bytes(100)))  # a runt, or the watchdog's reset, costs LiteEth the next frame too
        await host.settle()
        await host.ping()
    assert host.link.arrivals.empty()


@cocotb.test(timeout_time=50, timeout_unit="ms")
async def a_network_runs_over_ethernet(dut: Any) -> None:
    host = await _start(dut)
    await bridge(_run_network)(host.link, frames=3)
    await bridge(_fill_window)(host.link)


@cocotb.test(timeout_time=100, timeout_unit="ms")
async def a_network_runs_over_the_uart(dut: Any) -> None:
    """It follows the Ethernet test, which has levelled the memory."""
    source, sink = UartSource(dut.uart_rx, baud=BAUD), UartSink(dut.uart_tx, baud=BAUD)
    for end in (source, sink):
        end.log.setLevel(logging.WARNING)
    link = PinLink(lambda packet: source.write_nowait(slip_encode(packet)), shortest_timeout=0.02)

    async def listen() -> None:
        partial = b""
        while True:
            *frames, partial = (partial + await sink.read()).split(bytes([SLIP_END]))
            for frame in filter(None, frames):
                link.arrivals.put_nowait(slip_decode(frame))

    cocotb.start_soon(listen())
    source.write_nowait(b"AT\r\n\xdb")  # as from a modem manager
    await bridge(_run_network)(link, frames=1, load_again=True)
