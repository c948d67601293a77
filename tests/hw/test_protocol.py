import zlib

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from boards.ddr3 import MemorySetup
from hw import protocol
from hw.config import SMALLEST
from hw.packets import (
    checksum,
    decode,
    decode_reply,
    encode,
    encode_request,
    pack_codes,
    slip_decode,
    slip_encode,
    unpack_codes,
)
from hw.protocol import Command, Header, Identity
from ref_model.frame_coding import RUN_BYTES
from ref_model.support.errors import UserError

IDENTITY = Identity("b", "0123", 1, SMALLEST, 100, 150.0, MemorySetup(((0, 12, 2),), 32, 8, False))


def test_a_packet_has_the_documented_bytes():
    body = bytes.fromhex("02 04 0100 332211 070000 a882 563412 01") + bytes(range(16))
    header = Header(2, Command.WRITE, 1, 0x112233, 7, 0x123456, 1, skip=0x2A8, quiet=1)
    packet = body + zlib.crc32(body).to_bytes(4, "little")
    assert encode(header, bytes(range(16))) == packet
    assert decode(packet) == (header, bytes(range(16)))
    assert encode_request(0x112233, 7, Command.WRITE, 0x123456, 1, bytes(range(16)), 0x2A8, True) == packet
    assert decode_reply(0x112233, packet) == (2, Command.WRITE, 7, bytes(range(16)))
    assert decode_reply(0x112234, packet) is None


def test_the_largest_packet_fits_one_ethernet_frame_and_holds_one_run_of_a_coded_frame():
    assert protocol.MAX_PACKET <= 1500 - 28
    assert protocol.MAX_WORDS * 16 == RUN_BYTES


def test_a_field_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="24-bit"):
        encode(Header(1, 0, 0, 0, 0, 2**24, 0))


def test_any_damage_or_wrong_length_is_noticed():
    packet = encode(Header(1, 4, 1, 2, 3, 4, 1), bytes(16))
    assert all(decode(packet[:length]) is None for length in range(len(packet)))
    for bit in range(8 * len(packet)):
        assert decode((int.from_bytes(packet) ^ 1 << bit).to_bytes(len(packet))) is None
    assert decode(encode(Header(1, 4, 1, 2, 3, 4, 2), bytes(16))) is None


@given(st.binary(max_size=80))
def test_junk_with_a_right_crc_decodes_only_if_its_length_is_right(body):
    decoded = decode(body + zlib.crc32(body).to_bytes(4, "little"))
    assert (decoded is not None) == (len(body) >= 16 and len(body) == 16 + 16 * body[15])


@given(st.lists(st.sampled_from([0xC0, 0xDB, 0xDC, 0xDD, 0]), max_size=12).map(bytes))
@example(b"\xdb\xdc")
def test_slip_round_trip(packet):
    framed = slip_encode(packet)
    assert framed.count(0xC0) == 2
    assert slip_decode(framed[1:-1]) == packet


@given(st.integers(0, 700), st.randoms(use_true_random=True))
def test_the_checksum_is_its_definition(words, random):
    data, total = random.randbytes(16 * words), 0
    for start in range(0, len(data), 16):
        total = total << 1 ^ int.from_bytes(data[start : start + 16], "little")
        total ^= (2**128 + 0x87) * (total >> 128)
    assert checksum(data) == total.to_bytes(16, "little")


def test_identity_round_trip():
    assert len(IDENTITY.encode()) % 16 == 0
    assert Identity.decode(IDENTITY.encode()) == IDENTITY


@given(st.data())
def test_a_damaged_identity_is_read_or_refused_in_one_line(data):
    text = bytearray(IDENTITY.encode())
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(text) - 1))
        text[at : at + data.draw(st.integers(0, 3))] = data.draw(
            st.sampled_from([b"", b"[", b"0", b"e999", b'"', b"\xff"])
        )
    try:
        assert isinstance(Identity.decode(bytes(text)), Identity)
    except UserError as error:
        assert "\n" not in str(error)


def test_codes_are_packed_as_documented_and_unpacked_again():
    words = np.random.default_rng(0).integers(0, 256, (8, 16), np.uint8)
    words[0, :4] = 0b11_10_01, 0xC5, 6, 7
    assert pack_codes(words)[:3] == bytes([0x45, 0x86, 0xC7])
    assert (unpack_codes(pack_codes(words)) & 63 == words & 63).all()
