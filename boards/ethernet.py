"""LiteEth's MAC, ARP, ping and one raw UDP port, behind a link port."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

import migen
from amaranth import ClockSignal, ResetSignal
from amaranth.lib.wiring import In
from liteeth.common import eth_phy_description, icmp_protocol
from liteeth.core.arp import LiteEthARP
from liteeth.core.icmp import LiteEthICMPEcho, LiteEthICMPRX, LiteEthICMPTX
from liteeth.core.ip import LiteEthIP
from liteeth.core.udp import LiteEthUDP
from liteeth.mac.common import LiteEthMACCrossbar, LiteEthMACDepacketizer, LiteEthMACPacketizer
from liteeth.mac.core import LiteEthMACCore
from liteeth.phy.mii import LiteEthPHYMII
from litex.gen import LiteXModule
from litex.gen.genlib.misc import WaitTimer
from litex.soc.interconnect import packet, stream

from .ip_checksum import lean_ip
from .litex_core import LiteXCore
from .ports import LinkPort

_LONGEST_PING = 128  # bytes of data; under 248
_GIGABIT_QUEUE_WORDS = 4096  # a client's whole window can arrive before much of it has been taken


@dataclass(frozen=True)
class Addresses:
    ip: IPv4Address
    host_ip: IPv4Address  # the only sender whose UDP is heard
    mac: int
    port: int


class _Mac(LiteXModule):
    """LiteEth's MAC with registers round its core, without which a byte's handshake crosses the whole stack."""

    def __init__(self, phy: Any, width: int) -> None:
        self.core = LiteEthMACCore(phy, width, with_sys_datapath=width > 8, tx_cdc_buffered=True, rx_cdc_buffered=True)
        self.crossbar = LiteEthMACCrossbar(width)
        self.packetizer, self.depacketizer = LiteEthMACPacketizer(width), LiteEthMACDepacketizer(width)
        self.sent, self.received = (stream.Buffer(eth_phy_description(width), pipe_ready=True) for _ in range(2))
        self.sending = stream.Pipeline(self.crossbar.master.source, self.packetizer, self.sent, self.core.sink)
        self.receiving = stream.Pipeline(self.core.source, self.received, self.depacketizer, self.crossbar.master.sink)


class _Ping(LiteXModule):
    """LiteEth's echo, with the length worked out ahead: otherwise it is the design's longest path."""

    def __init__(self, ip: LiteEthIP, address: int, width: int) -> None:
        self.rx, self.tx = LiteEthICMPRX(address, width), LiteEthICMPTX(address, width)
        self.echo = LiteEthICMPEcho(width, fifo_depth=_LONGEST_PING)
        port, length = ip.crossbar.get_port(icmp_protocol, width), migen.Signal(9)
        # Only a ping that fits needs its true length. The low byte of one shorter than its header wraps to too long.
        self.sync += length.eq(migen.Cat(self.rx.source.length[:8], port.source.length[8:] != 0))
        self.comb += [
            port.source.connect(self.rx.sink),
            self.rx.source.connect(self.echo.sink, omit={"length"}),
            self.echo.sink.length.eq(length),
            self.echo.source.connect(self.tx.sink),
            self.tx.source.connect(port.sink),
        ]


class _WideSender(LiteXModule):
    """Bytes to 32-bit words, of which every reply is a whole number, held until the packet can go with no gap."""

    def __init__(self, narrow: stream.EndpointDescription) -> None:
        layout = stream.EndpointDescription([("data", 32)], narrow.param_layout)
        self.sink = sink = stream.Endpoint(narrow)
        self.converter = converter = stream.Converter(8, 32)
        self.fifo = fifo = packet.PacketFIFO(layout, payload_depth=512, param_depth=2, buffered=True)
        self.buffer = stream.Buffer(layout, pipe_ready=True)
        self.source = self.buffer.source
        # In a stall LiteX's StrideConverter takes the next packet's parameters, and PacketFIFO stores them twice.
        self.sync += migen.If(sink.valid & sink.ready, fifo.sink.param.eq(sink.param))
        self.comb += [
            sink.connect(converter.sink, keep={"valid", "ready", "last", "data"}),
            converter.source.connect(fifo.sink, keep={"ready", "last", "data"}),
            fifo.sink.valid.eq(converter.source.valid & fifo.sink.ready),
            fifo.source.connect(self.buffer.sink),
        ]


class Ethernet(LiteXCore):
    """Subclasses make a PHY, then call ``attach``."""

    link: Any

    def __init__(self, lowering: Mapping[type, type]) -> None:
        super().__init__("bmyolo_ethernet", {"link": In(LinkPort())}, lowering)

    def attach(self, phy: Any, addresses: Addresses, mhz: float, stall_seconds: float = 2) -> None:
        """A gigabit PHY outruns a byte a clock, so its stack is four bytes wide and has packet FIFOs."""
        wide = phy.rx_clk_freq > mhz * 1e6
        self.design.phy = phy
        address, width = int(addresses.ip), 32 if wide else 8
        self.design.mac = mac = _Mac(phy, width)
        self.design.arp = arp = LiteEthARP(mac, addresses.mac, address, mhz * 1e6, dw=width)
        self.design.ip = ip = lean_ip(mac, addresses.mac, address, arp.table, with_broadcast=False, dw=width)
        self.design.ping = _Ping(ip, address, width)
        self.design.udp = udp = LiteEthUDP(ip, address, width)
        port = udp.crossbar.get_port(addresses.port, width)
        self._join_receiver(port.source, int(addresses.host_ip), wide)
        self._join_sender(port.sink, wide)
        self.design.comb += [port.sink.src_port.eq(addresses.port), port.sink.ip_address.eq(int(addresses.host_ip))]
        self._watch(mac.core.source, int(stall_seconds * mhz * 1e6))

    def _join_receiver(self, source: stream.Endpoint, host: int, wide: bool) -> None:
        layout = stream.EndpointDescription([("data", len(source.data))], [("src_port", 16)])
        stages = [stream.Buffer(layout, pipe_ready=True)]
        if wide:
            narrow = stream.EndpointDescription([("data", 8)], layout.param_layout)
            stages += [
                stream.SyncFIFO(layout, _GIGABIT_QUEUE_WORDS, buffered=True),
                stream.Buffer(layout),
                stream.StrideConverter(layout, narrow),
                stream.Buffer(narrow),
            ]
        self.design.submodules += *stages, stream.Pipeline(*stages)
        from_host = migen.Signal()  # the IP header stands still for many clocks before the first byte comes
        self.design.sync += from_host.eq(source.ip_address == host)
        self.design.comb += [
            source.connect(stages[0].sink, keep={"ready", "last", "data", "src_port"}),
            stages[0].sink.valid.eq(source.valid & from_host),
        ]
        inside, outside = stages[-1].source, self.link.receive
        self.give("receive_valid", outside.valid, inside.valid)
        self.give("receive_data", outside.payload.data, inside.data)
        self.give("receive_last", outside.payload.last, inside.last)
        self.give("receive_port", outside.payload.port, inside.src_port)
        self.take("receive_ready", outside.ready, inside.ready)

    def _join_sender(self, sink: stream.Endpoint, wide: bool) -> None:
        narrow = stream.EndpointDescription([("data", 8)], [("dst_port", 16), ("length", 11)])
        stages = [stream.Buffer(narrow, pipe_ready=True)]
        if wide:
            stages.append(_WideSender(narrow))
        self.design.submodules += *stages, stream.Pipeline(*stages)
        self.design.comb += [
            stages[-1].source.connect(sink),
            sink.last_be.eq(sink.last << (len(sink.last_be) - 1)),
        ]
        inside, outside = stages[0].sink, self.link.send
        self.take("send_valid", outside.valid, inside.valid)
        self.take("send_data", outside.payload.data, inside.data)
        self.take("send_last", outside.payload.last, inside.last)
        self.take("send_port", outside.payload.port, inside.dst_port)
        self.take("send_length", outside.payload.length, inside.length)
        self.give("send_ready", outside.ready, inside.ready)

    def _watch(self, received: stream.Endpoint, clocks: int) -> None:
        """Make the ``sys`` domain, with a watchdog: a ping longer than its header says blocks LiteEth for good."""
        domain = self.domain("sys")
        self.take("clk", ClockSignal(), domain.clk)
        self.design.watchdog = watchdog = WaitTimer(clocks)
        reset = migen.Signal(reset=1, reset_less=True)
        self.design.sync += [
            watchdog.wait.eq(received.valid & ~received.ready),
            reset.eq(self.port("i", "rst", ResetSignal()) | watchdog.done),
        ]
        self.design.comb += domain.rst.eq(reset)


class MiiEthernet(Ethernet):
    """100 Mbit. ``pins`` holds a value or a pin for each of LiteEth's pad names, and for the two clocks."""

    def __init__(
        self,
        pins: Mapping[str, Any],
        addresses: Addresses,
        mhz: float,
        lowering: Mapping[type, type],
        stall_seconds: float = 2,
    ) -> None:
        super().__init__(lowering)
        clocks = self.pads("clock", tx=("i", pins["tx_clk"]), rx=("i", pins["rx_clk"]))
        pads = self.pads(
            "pad",
            **{name: ("i", pins[name]) for name in ("rx_dv", "rx_data")},
            **{name: ("o", pins[name]) for name in ("rst_n", "tx_en", "tx_data")},
        )
        self.attach(LiteEthPHYMII(clocks, pads), addresses, mhz, stall_seconds)
