"""The protocol as the gateware speaks it, packet by packet."""

import random
import zlib

import numpy as np
import pytest

from hw.config import SMALLEST
from hw.driver.ddr3 import start_memory
from hw.driver.memory_test import prove_memory
from hw.driver.session import Session
from hw.packets import checksum, decode, decode_status, encode, pack_codes, slip_decode, slip_encode
from hw.protocol import (
    CLAIM_SECONDS,
    FRAME_WRITES,
    MAX_CODE_WORDS,
    MAX_DECODED_WORDS,
    MAX_PACKET,
    MAX_WORDS,
    SEEDED,
    VERSION,
    Command,
    Header,
    Identity,
    Outcome,
)
from hw.system.dma import BURST
from ref_model import frame_coding
from ref_model.seeded import SMALL, seeded_backbone
from ref_model.support.errors import UserError
from sim.board.simulator import Simulator
from sim.board.timed_link import SimulatedLink
from tests.board_rig import loaded


def request(command, sequence=0, address=0, amount=0, payload=b"", client=1, version=VERSION, **more):
    return encode(Header(version, command, amount, client, sequence, address, len(payload) // 16, **more), payload)


def ask(link, *args, **options):
    link.send(request(*args, **options))
    header, payload = decode(link.receive(0.1))
    return header.code, payload


@pytest.fixture
def claimed(link):
    with Session(link) as session:
        start_memory(session.channel, session.identity.memory)
    assert ask(link, Command.CLAIM) == (Outcome.DONE, b"")
    return link


def test_anyone_may_identify_but_only_the_owner_do_more(link):
    assert Identity.decode(ask(link, Command.IDENTIFY)[1]).engine == SMALLEST
    assert ask(link, Command.STATUS) == (Outcome.UNCLAIMED, b"")
    assert ask(link, Command.CLAIM)[0] == Outcome.DONE
    assert ask(link, Command.IDENTIFY, client=2)[0] == Outcome.DONE
    for command in (Command.CLAIM, Command.RELEASE, Command.STATUS, Command.RUN):
        assert ask(link, command, client=2) == (Outcome.BUSY, b"")
    assert ask(link, Command.RELEASE)[0] == Outcome.DONE
    assert ask(link, Command.CLAIM, client=2)[0] == Outcome.DONE


def test_a_claim_expires_only_in_silence_and_only_for_a_rival(link):
    ask(link, Command.CLAIM)
    for sequence in range(3):
        link.receive(CLAIM_SECONDS - 0.5)
        assert ask(link, Command.CLAIM, client=2)[0] == Outcome.BUSY
        assert ask(link, Command.STATUS, sequence)[0] == Outcome.DONE
    link.receive(2 * CLAIM_SECONDS)
    assert ask(link, Command.STATUS, 3)[0] == Outcome.DONE
    link.receive(CLAIM_SECONDS + 0.5)
    assert ask(link, Command.CLAIM, client=2)[0] == Outcome.DONE
    assert ask(link, Command.STATUS, 4)[0] == Outcome.BUSY


def test_each_write_is_made_once_and_in_order(claimed):
    old, new = bytes(range(16)), bytes(range(16, 32))
    assert ask(claimed, Command.WRITE, 0, 5, 1, old)[0] == Outcome.DONE
    assert ask(claimed, Command.WRITE, 2, 5, 1, old)[0] == Outcome.EARLY
    assert ask(claimed, Command.WRITE, 1, 5, 1, new)[0] == Outcome.DONE
    assert ask(claimed, Command.CLAIM)[0] == Outcome.DONE  # a late copy must not restart the numbering
    assert ask(claimed, Command.WRITE, 0, 5, 1, old)[0] == Outcome.DONE
    for _ in range(2):
        assert ask(claimed, Command.READ, 2, 5, 1) == (Outcome.DONE, new)


@pytest.mark.parametrize("words", [0, 1, BURST - 1, BURST, BURST + 1, MAX_WORDS])
def test_write_read_and_checksum_agree(claimed, words):
    data, address = random.Random(words).randbytes(16 * words), 2**24 - 200
    ask(claimed, Command.WRITE, 0, address, words, data)
    assert ask(claimed, Command.READ, 1, address, words)[1] == data
    assert ask(claimed, Command.CHECKSUM, 2, address, words, bytes(16))[1] == checksum(data)
    assert ask(claimed, Command.READ, 3, address + words, 1)[1] == bytes(16)


@pytest.mark.parametrize("enables", [0, 1, 0x8000, 0x36C5, 0xFFFF])
def test_write_bytes_changes_only_the_enabled_bytes_of_one_word(claimed, enables):
    old, new = bytes(range(48)), bytes(range(100, 116))
    ask(claimed, Command.WRITE, 0, 7, 3, old)
    assert ask(claimed, Command.WRITE_BYTES, 1, 8, enables, new) == (Outcome.DONE, b"")
    merged = bytes(new[n] if enables >> n & 1 else old[16 + n] for n in range(16))
    assert ask(claimed, Command.READ, 2, 7, 3)[1] == old[:16] + merged + old[32:]
    ask(claimed, Command.WRITE, 3, 7, 3, old)
    assert ask(claimed, Command.READ, 4, 7, 3)[1] == old


@pytest.mark.parametrize("coding", frame_coding.LUMA_STEPS)
def test_any_run_of_a_coded_frame_is_decoded_as_the_reference_does(link, coding):
    rng = np.random.default_rng(0)
    with Session(link) as session:
        channel = session.channel
        start_memory(channel, session.identity.memory)
        for address, words in ((0, MAX_WORDS), (400, 3), (500, 48), (900, MAX_WORDS)):
            coded = rng.integers(0, 256, 16 * words, np.uint8)
            expected = frame_coding.decode(coded, coding).tobytes()
            channel.post(FRAME_WRITES[coding], address, len(expected) // 16, coded.tobytes())
            assert session.holds(address, expected + bytes(16))


@pytest.mark.parametrize(("amount", "words"), [(MAX_DECODED_WORDS, 0), (MAX_DECODED_WORDS, 1), (1, MAX_WORDS)])
def test_a_coded_run_of_the_wrong_length_fills_its_words_and_harms_no_later_request(claimed, amount, words):
    claimed.send(request(Command.WRITE_FINE, 0, 4000, amount, bytes(16 * words), quiet=1))
    assert ask(claimed, Command.READ, 1, 4000 + amount - 1, 2)[1][16:] == bytes(16)


@pytest.mark.parametrize(("words", "skip"), [(0, 0), (4, 0), (20, 3), (MAX_CODE_WORDS, 0), (8, 2**15 - 1)])
def test_codes_come_packed_and_from_evenly_spaced_words(claimed, words, skip):
    data = np.random.default_rng(words).integers(0, 256, (words, 16), np.uint8)
    for index, word in enumerate(data):
        claimed.send(request(Command.WRITE, index, 9 + index * (skip + 1), 1, word.tobytes(), quiet=1))
    assert ask(claimed, Command.READ_CODES, words, 9, words, skip=skip) == (Outcome.DONE, pack_codes(data))


def test_a_quiet_request_is_answered_only_with_a_payload_or_a_refusal(claimed):
    for _ in range(2):
        claimed.send(request(Command.WRITE, 0, 5, 1, bytes(range(16)), quiet=1))
        assert claimed.receive(0.1) is None
    assert ask(claimed, Command.READ, 1, 5, 1, quiet=1) == (Outcome.DONE, bytes(range(16)))
    assert ask(claimed, Command.WRITE, 3, 5, 1, bytes(16), quiet=1) == (Outcome.EARLY, b"")


def test_one_run_waits_behind_another_and_a_claim_ends_both(link):
    def status():
        return decode_status(session.channel.call(Command.STATUS))

    with loaded(link, seeded_backbone(SMALL)) as (session, pipeline):
        first, second = (session.run(slot.entry) for slot in pipeline.program.slots[:2])
        assert (first, second, status().runs, status().busy) == (0, 1, 0, 1)
        link.receive(0.1)
        assert (status().runs, status().busy) == (2, 0)
        assert status().cycles(first) == pytest.approx(status().cycles(second), rel=0.05) != 0
        whole = status().cycles(first)
        for _ in range(3):
            session.run(pipeline.program.slots[0].entry)
        with pytest.raises(UserError, match="refused RUN"):
            status()
        link.simulator.state.ticks = 100
        with Session(SimulatedLink(link.simulator, port=2)) as session:
            assert status().runs == 3 and status().cycles(2) < 0.9 * whole


def test_verify_names_the_data_line_of_one_wrong_bit(claimed):
    seed = bytes(range(1, 17))
    ask(claimed, Command.FILL, 0, 64, 40, seed)
    assert decode_status(ask(claimed, Command.VERIFY, 1, 64, 40, seed)[1]).bad_lines == 0
    words = ask(claimed, Command.READ, 2, 64, 40)[1]
    assert len({words[at : at + 16] for at in range(0, len(words), 16)}) == 40
    wrong = int.from_bytes(words[-16:], "little") ^ 1 << 16 * 7 + 11
    ask(claimed, Command.WRITE, 3, 64 + 39, 1, wrong.to_bytes(16, "little"))
    assert decode_status(ask(claimed, Command.VERIFY, 4, 64, 40, seed)[1]).bad_lines == 1 << 11


def test_bad_requests_are_named_and_use_no_sequence_number(claimed):
    assert ask(claimed, Command.STATUS, version=VERSION + 1)[0] == Outcome.BAD_VERSION
    assert ask(claimed, Command.RUN)[0] == Outcome.NOT_READY
    for command, amount, words in [
        (len(Command), 0, 0),
        (Command.WRITE_BYTES, 2, 2),
        (Outcome.DONE, 0, 0),
        (Command.WRITE, 2, 1),
        (Command.READ, 91, 0),
        (Command.READ_CODES, 6, 0),
        (Command.READ_CODES, MAX_CODE_WORDS + 4, 0),
        (Command.WRITE_FINE, 0, 1),
        (Command.WRITE_COARSE, MAX_DECODED_WORDS + 1, 1),
        (Command.FILL, 1, 0),
        (Command.STATUS, 0, 1),
    ]:
        assert ask(claimed, command, 0, 0, amount, bytes(16 * words)) == (Outcome.BAD_REQUEST, b"")
    assert ask(claimed, Command.STATUS, 1)[0] == Outcome.EARLY


def fuzzed(rng):
    """Mostly near misses: a packet of any shape, then perhaps cut, stretched or damaged, then perhaps resealed."""
    command = rng.choice([*Command, rng.randrange(256)])
    words = rng.choice([command in SEEDED, command in SEEDED, rng.randrange(4), MAX_WORDS, MAX_WORDS + 1])
    amount = rng.choice([words, words, 0, rng.randrange(200)])
    address, payload, skip = rng.getrandbits(24), rng.randbytes(16 * words), rng.choice([0, rng.getrandbits(15)])
    packet = bytearray(request(command, rng.randrange(3), address, amount, payload, rng.randrange(3), skip=skip))
    match rng.randrange(6):
        case 0:
            del packet[rng.randrange(1, len(packet)) :]
        case 1:
            packet += rng.randbytes(rng.choice([1, 4, 16, 2048, 4096, 17000]) if rng.random() < 0.3 else 16)
        case 2:
            packet[rng.randrange(len(packet))] ^= 1 << rng.randrange(8)
    if len(packet) > 4 and rng.random() < 0.5:
        packet[-4:] = zlib.crc32(packet[:-4]).to_bytes(4, "little")
    return bytes(packet)


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.long)])
def test_fuzzed_packets_are_answered_exactly_when_the_host_would_accept_them(link, count):
    rng, unsound = random.Random(count), 0
    for _ in range(count):
        packet = fuzzed(rng)
        if (sound := decode(packet)) and (sound[0].code == Command.CONTROL or sound[0].quiet):
            continue  # CONTROL could let a RUN loose on noise, which is the engine's fuzzing and not the parser's
        link.send(packet)
        reply = link.receive(0.01)
        assert (reply is None) == (sound is None), packet.hex()
        if sound:
            assert decode(reply)[0]._replace(version=0, code=0, words=0) == sound[0]._replace(
                version=0, code=0, words=0
            )
        unsound += sound is None
        assert link.receive(0.001) is None and link.simulator.state.quiet
    assert count / 4 < unsound < 3 * count / 4
    with Session(link) as session:
        assert session.status().dropped == unsound
        start_memory(session.channel, session.identity.memory)
        prove_memory(session.channel)


def test_the_serial_line_finds_each_packet_after_any_noise():
    rng = random.Random(0)
    with Simulator("arty_a7", SMALLEST, serial=True) as simulator:
        for length in (0, 1, 2, 19, 20, MAX_PACKET, 2047, 2048, 5000):
            for alphabet in (b"\xdb\xdc\xdd\x00", b"\xc0\xdb\xdc\xdd\x00"):
                awkward = int.from_bytes(rng.choices(b"\xc0\xdb\xdc\xdd", k=3))
                simulator.send(
                    bytes(rng.choices(alphabet, k=length)) + slip_encode(request(Command.STATUS, client=awkward))
                )
                line = b""
                while not simulator.state.quiet:
                    line += (simulator.advance(10_000) or [b""])[0]
                (frame,) = filter(None, line.split(b"\xc0"))
                assert decode(slip_decode(frame))[0] == Header(VERSION, Outcome.UNCLAIMED, 0, awkward, 0, 0, 0)
