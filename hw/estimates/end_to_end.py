"""What a user gets from a board, its link and a host together, from a picture to its boxes."""

from dataclasses import dataclass

from ref_model.backbone import Backbone
from ref_model.frame_coding import PLAIN
from ref_model.graph import Graph
from ref_model.shapes import IMAGE, needed_nodes, yolo_nodes

from ..protocol import CODES_PACKED, PACKED_BYTES
from .host import Host, float_work
from .link import LinkEstimate


@dataclass(frozen=True)
class EndToEnd:
    alone: dict[str, float]  # seconds of each stage in turn, for a frame that has the board to itself
    streaming: dict[str, float]  # seconds that upload, engine, download and host are each taken up by a frame
    host_share: float  # of the multiply-adds
    host_alone: float  # seconds for a frame of the whole float network, with no board

    @property
    def latency(self) -> float:
        return sum(self.alone.values())

    @property
    def limit(self) -> str:
        return max(self.streaming, key=self.streaming.__getitem__)

    @property
    def period(self) -> float:
        """Seconds from one result of a stream to the next."""
        return self.streaming[self.limit]

    def latency_with(self, frames: int) -> float:
        """With so many always under way. By Little's law, their rate is ``frames`` over this."""
        return max(self.latency, frames * self.period)


def estimate_end_to_end(graph: Graph, backbone: Backbone, link: LinkEstimate, host: Host) -> EndToEnd:
    head, whole = float_work(graph, backbone.outputs), float_work(graph)
    pixels, gated = graph.height * graph.width, [node for gate in backbone.gates for node in gate.maps]
    resize, encode = host.resize(pixels), host.encode(pixels) * (backbone.frame_coding != PLAIN)
    ungated_scales = [scale for scale in yolo_nodes(graph) if IMAGE in needed_nodes(graph, gated, [scale])]
    ungated = float_work(graph, backbone.outputs, ungated_scales)

    def finish(threads: int) -> float:
        codes = link.bytes_down * CODES_PACKED // PACKED_BYTES
        layers = host.float_layers(ungated, threads, tiled=True)
        return host.unpack(codes) + host.gates(len(backbone.gates)) + layers + host.boxes()

    # Resizing, the link and the head each have a thread, so the slowest sets the pace unless the cores run out.
    requests = host.requests(link.writes + link.reads)
    host_period = max(
        resize + encode, requests, finish(host.threads), (resize + encode + requests + finish(1)) / host.cores
    )
    alone = {
        "resize": resize + encode,
        "upload": max(link.alone["upload"], host.requests(link.writes)),
        "engine": link.alone["engine"],
        "download": max(link.alone["download"], host.requests(link.reads)),
        "head": finish(host.threads),
    }
    return EndToEnd(
        alone,
        link.streaming | {"host": host_period},
        head.multiply_adds / (head.multiply_adds + backbone.without_gates().terms(graph.height, graph.width)),
        resize + host.float_layers(whole, host.threads) + host.boxes(),
    )
