"""This computer's time for its part of a frame, from a few milliseconds of measurement and with no ONNX Runtime.

Two short loops are timed, a matrix product and a packet's encoding and decoding, and each stage costs a multiple of
one of them. docs/performance.md says what the multiples were fitted to.
"""

import math
import os
import timeit
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import numpy as np
import threadpoolctl

from boards.ddr3 import WORD_BYTES
from ref_model.graph import Graph
from ref_model.host.winograd import tilings
from ref_model.shapes import IMAGE, needed_nodes, node_shapes, weight_shapes, yolo_nodes
from ref_model.support.cores import thread_limit

from ..packets import decode, encode
from ..protocol import MAX_WORDS, VERSION, Command, Header

_MATRIX_SIDE = 192  # large enough for the full rate, and small enough to end before the scheduler interrupts
_REPEATS = 12
_PARALLEL_SHARE = 0.8  # of a float network's time, in Amdahl's law
# In multiply-adds of the matrix product:
_VALUE_COST = 33  # writing one value of a float map
# In packets encoded and decoded:
_RESIZE_COST, _RESIZE_PIXEL_COST = 160, 0.00174  # reading a 640x480 picture, and each pixel made of it
_ENCODE_PIXEL_COST = 0.0005  # in a lossy frame coding
_GATE_COST = 30  # finding a gate's open cells, and running the head on them
_CODE_COST = 0.0004  # one downloaded code, from its packet to a float
_BOXES_COST = 55  # decoding and suppression
_REQUEST_COST = 5  # the driver's and the socket's work for a request and its reply


@dataclass(frozen=True)
class FloatWork:
    multiply_adds: int
    values: int  # in the maps that it writes
    tiling_saves: int  # multiply-adds' time, in a head


def float_work(graph: Graph, inputs: Collection[int] = (IMAGE,), scales: Collection[int] | None = None) -> FloatWork:
    """From the maps of ``inputs`` to those of ``scales``, by default all the [yolo] nodes."""
    shapes, weights = node_shapes(graph), weight_shapes(graph)
    nodes = needed_nodes(graph, inputs, yolo_nodes(graph) if scales is None else scales)
    multiply_adds = sum(math.prod(shapes[node][:2] + weights[node]) for node in nodes if node in weights)
    saving = sum(tiling.plain_cost - tiling.cost for tiling in tilings(graph, nodes).values())
    return FloatWork(multiply_adds, sum(math.prod(shapes[node]) for node in nodes), saving)


@dataclass(frozen=True)
class Host:
    """A computer's speed. Every method gives seconds."""

    multiply_add: float  # seconds, on one core
    packet: float  # seconds to encode and decode a full one
    cores: int
    threads: int  # for the float layers

    def float_layers(self, work: FloatWork, threads: int, tiled: bool = False) -> float:
        one_core = self.multiply_add * (work.multiply_adds - tiled * work.tiling_saves + _VALUE_COST * work.values)
        return one_core * (1 - _PARALLEL_SHARE + _PARALLEL_SHARE / threads)

    def resize(self, pixels: int) -> float:
        return self.packet * (_RESIZE_COST + _RESIZE_PIXEL_COST * pixels)

    def encode(self, pixels: int) -> float:
        return self.packet * _ENCODE_PIXEL_COST * pixels

    def gates(self, count: int) -> float:
        return self.packet * _GATE_COST * count

    def unpack(self, codes: int) -> float:
        return self.packet * _CODE_COST * codes

    def boxes(self) -> float:
        return self.packet * _BOXES_COST

    def requests(self, count: int) -> float:
        return self.packet * _REQUEST_COST * count


def _multiply_add_seconds() -> float:
    left, right = np.ones((2, _MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=1):
        seconds = min(timeit.repeat(lambda: left @ right, number=1, repeat=_REPEATS)) / _MATRIX_SIDE**3
    # ONNX Runtime uses AVX-512 wherever there is any, also where OpenBLAS is kept to vectors of half that width.
    narrow = any(library.get("architecture") in ("Haswell", "Zen") for library in blas.info())
    extensions = np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())
    return seconds / 2 if narrow and {"AVX512F", "X86_V4"} & set(extensions) else seconds


def _packet_seconds() -> float:
    header, payload = Header(VERSION, Command.WRITE, MAX_WORDS, 1, 1, 1, MAX_WORDS), bytes(MAX_WORDS * WORD_BYTES)
    return min(timeit.repeat(lambda: decode(encode(header, payload)), number=_REPEATS, repeat=_REPEATS)) / _REPEATS


@cache
def measure_host() -> Host:
    """The best of several tries, so it is this computer's speed when it has nothing else to do."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Host(_multiply_add_seconds(), _packet_seconds(), cores, min(thread_limit() or cores, cores))
