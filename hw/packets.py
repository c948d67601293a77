"""Making and reading the packets of hw/protocol.py, on the host."""

import zlib
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from boards.ddr3 import WORD_BITS, WORD_BYTES

from .protocol import (
    CHECKSUM_POLYNOMIAL,
    CODES_PACKED,
    CRC_BYTES,
    EMPTY_PACKET,
    HEADER_BITS,
    MAX_PACKET,
    PACKED_BYTES,
    SLIP_END,
    SLIP_ESCAPE,
    SLIP_ESCAPED,
    STATUS_BITS,
    VERSION,
    Header,
    Status,
)

_VERSION, _CODE, _AMOUNT, _CLIENT, _SEQUENCE, _SKIP, _QUIET, _ADDRESS, _WORDS, _ = accumulate(
    HEADER_BITS.values(), initial=0
)  # where each field starts
_NUMBERS, _CLIENT_BITS = slice(_CLIENT // 8, _SKIP // 8), HEADER_BITS["client"]  # the client's and the sequence's
_CLIENT_MASK = 2**_CLIENT_BITS - 1
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own


def _split(word: bytes, bits: Mapping[str, int]) -> dict[str, int]:
    value, fields = int.from_bytes(word, "little"), {}
    for name, width in bits.items():
        fields[name] = value & ((1 << width) - 1)
        value >>= width
    return fields


def _joined(record: Header | Status, bits: Mapping[str, int]) -> int:
    value = 0
    for name, width in reversed([*bits.items()]):
        if (field := getattr(record, name)) >> width:
            raise ValueError(f"{field} does not fit a {width}-bit field of {record}")
        value = value << width | field
    return value


def _sealed(header: int, payload: bytes | memoryview) -> bytes:
    body = header.to_bytes(WORD_BYTES, "little") + payload
    return body + zlib.crc32(body).to_bytes(CRC_BYTES, "little")


def encode(header: Header, payload: bytes | memoryview = b"") -> bytes:
    return _sealed(_joined(header, HEADER_BITS), payload)


def encode_request(
    client: int,
    sequence: int,
    code: int,
    address: int,
    amount: int,
    payload: bytes | memoryview,
    skip: int,
    quiet: bool,
) -> bytes:
    """As ``encode``, in a third of the time, for fields that are known to fit."""
    header = VERSION << _VERSION | code << _CODE | amount << _AMOUNT | client << _CLIENT | sequence << _SEQUENCE
    header |= skip << _SKIP | quiet << _QUIET | address << _ADDRESS | len(payload) // WORD_BYTES << _WORDS
    return _sealed(header, payload)


def _whole(packet: bytes) -> bool:
    return (
        EMPTY_PACKET <= len(packet) <= MAX_PACKET
        and len(packet) == EMPTY_PACKET + WORD_BYTES * packet[_WORDS // 8]
        and zlib.crc32(packet) == _CRC_RESIDUE
    )


def decode(packet: bytes) -> tuple[Header, bytes] | None:
    """The header and the payload, or None for anything that is not a whole, undamaged packet."""
    if not _whole(packet):
        return None
    return Header(**_split(packet[:WORD_BYTES], HEADER_BITS)), packet[WORD_BYTES:-CRC_BYTES]


def decode_reply(client: int, packet: bytes) -> tuple[int, int, int, bytes] | None:
    """The version, code, sequence number and payload, if it is a whole, undamaged packet for ``client``."""
    numbers = int.from_bytes(packet[_NUMBERS], "little")
    if numbers & _CLIENT_MASK != client or not _whole(packet):
        return None
    return packet[0], packet[1], numbers >> _CLIENT_BITS, packet[WORD_BYTES:-CRC_BYTES]


def decode_status(payload: bytes) -> Status:
    return Status(**_split(payload, STATUS_BITS))


def encode_status(status: Status) -> bytes:
    return _joined(status, STATUS_BITS).to_bytes(WORD_BYTES, "little")


def pack_codes(words: NDArray[np.uint8]) -> bytes:
    """As READ_CODES does: the first of each four codes lies in the top two bits of the other three."""
    fours = words.reshape(-1, CODES_PACKED) & 0x3F
    return (fours[:, 1:] | fours[:, :1] >> np.array([0, 2, 4], np.uint8) << 6).tobytes()


def unpack_codes(packed: bytes) -> NDArray[np.uint8]:
    """(words, 16) as memory holds them, but for the top two bits of each byte, which no code uses."""
    # Each group of three bytes, with one more to make an integer.
    groups = np.ndarray(len(packed) // PACKED_BYTES, "<u4", packed + b"\0", strides=PACKED_BYTES).copy()
    first = groups >> 6 & 0x03 | groups >> 12 & 0x0C | groups >> 18 & 0x30
    return (groups << 8 | first).view(np.uint8).reshape(-1, WORD_BYTES)


def slip_encode(packet: bytes) -> bytes:
    """The first END closes whatever noise came before."""
    for plain, escaped in SLIP_ESCAPED.items():
        packet = packet.replace(bytes([plain]), bytes([SLIP_ESCAPE, escaped]))
    return bytes([SLIP_END]) + packet + bytes([SLIP_END])


def slip_decode(frame: bytes) -> bytes:
    """``frame`` is what lay between two ENDs."""
    for plain, escaped in reversed(SLIP_ESCAPED.items()):
        frame = frame.replace(bytes([SLIP_ESCAPE, escaped]), bytes([plain]))
    return frame


def checksum(data: bytes | memoryview) -> bytes:
    """From zero, for each word in turn: multiply by x over GF(2), modulo the polynomial, and add the word."""
    words = np.frombuffer(data, np.uint8).reshape(-1, WORD_BYTES)[::-1]
    total = 0
    for power in range(WORD_BITS):  # words that lie 128 apart join end to end
        total ^= int.from_bytes(words[power::WORD_BITS].tobytes(), "little") << power
    while high := total >> WORD_BITS:
        total &= (1 << WORD_BITS) - 1
        for power in range(CHECKSUM_POLYNOMIAL.bit_length()):
            total ^= high << power if CHECKSUM_POLYNOMIAL >> power & 1 else 0
    return total.to_bytes(WORD_BYTES, "little")
