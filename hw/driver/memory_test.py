"""Testing the levelled DDR3's data, address and byte mask lines, and naming the one that is faulty."""

from collections.abc import Sequence

import numpy as np

from boards.ddr3 import ADDRESS_BITS, DATA_LINES, LANES, WORD_BYTES, Register
from ref_model.support.errors import UserError
from ref_model.support.progress import progress

from ..packets import decode_status
from ..protocol import Command
from .channel import Channel
from .ddr3 import MEMORY_ADVICE, pattern_seed, set_register

QUICK_TEST_WORDS = 2**12
CHUNK_WORDS = 2**14  # a request over this many takes half a millisecond
_ADDRESS_BLOCK_BITS = 4  # the address test's blocks hold 2**4 words
# Any two bytes of a word are told apart by one of these, each way round.
_BYTE_ENABLES = (0x5555, 0xAAAA, 0x3333, 0xCCCC, 0x0F0F, 0xF0F0, 0x00FF, 0xFF00)


def _failure(channel: Channel, address: int, cause: str) -> UserError:
    where = f"{channel.link.name}: the DDR3 failed its test from byte {address * WORD_BYTES:#x}"
    return UserError(f"{where}: {cause}; {MEMORY_ADVICE}")


def _check_blocks(channel: Channel, blocks: Sequence[tuple[int, int]], round_: int) -> None:
    """Fill all the (address, words) blocks, each with its own pattern, and only then read them."""
    total_bytes = 2 * WORD_BYTES * sum(words for _, words in blocks)
    with progress("testing the DDR3", total_bytes, unit="B", unit_scale=True) as bar:
        for address, words in blocks:
            channel.post(Command.FILL, address, words, pattern_seed(address, round_))
            bar.update(words * WORD_BYTES)
        requests = []
        for address, words in blocks:
            requests.append(channel.post(Command.VERIFY, address, words, pattern_seed(address, round_)))
            bar.update(words * WORD_BYTES)
        results = [decode_status(channel.wait(request)).bad_lines for request in requests]
    for (address, _), bad_lines in zip(blocks, results, strict=True):
        lines = [str(line) for line in range(DATA_LINES) if bad_lines >> line & 1]
        if len(lines) == DATA_LINES:
            raise _failure(channel, address, "an address line is faulty")
        if lines:
            raise _failure(channel, address, f"data lines {', '.join(lines)} read wrong")


def _check_byte_masks(channel: Channel) -> None:
    """The engine writes parts of words, and whole words show nothing of a mask line that never rises."""
    old = np.frombuffer(b"".join(pattern_seed(word, 0) for word in range(len(_BYTE_ENABLES))), np.uint8)
    old = old.reshape(-1, WORD_BYTES)
    channel.post(Command.WRITE, 0, len(old), old.tobytes())
    for address, enables in enumerate(_BYTE_ENABLES):
        channel.post(Command.WRITE_BYTES, address, enables, (~old[address]).tobytes())
    found = np.frombuffer(channel.call(Command.READ, 0, len(old)), np.uint8).reshape(old.shape)
    expected = np.where(np.array(_BYTE_ENABLES)[:, None] >> np.arange(WORD_BYTES) & 1, ~old, old)
    for lane in range(LANES):  # byte b of a word travels on lane b % LANES
        if (found == expected)[:, lane::LANES].all():
            continue
        stuck = (found == ~old)[:, lane::LANES].all()
        fault = "is stuck low, so masked bytes are overwritten" if stuck else "masks the wrong bytes"
        raise _failure(channel, 0, f"the mask line of byte lane {lane} (DM{lane}) {fault}")


def prove_memory(channel: Channel, words: int = QUICK_TEST_WORDS) -> None:
    """Test the first ``words`` words, every address line and the byte masks, then tell the board that it may run."""
    _check_blocks(channel, [(at, min(CHUNK_WORDS, words - at)) for at in range(0, words, CHUNK_WORDS)], round_=1)
    addresses = (0, *(2**bit for bit in range(_ADDRESS_BLOCK_BITS, ADDRESS_BITS)))
    _check_blocks(channel, [(address, 2**_ADDRESS_BLOCK_BITS) for address in addresses], round_=2)
    _check_byte_masks(channel)
    channel.wait(set_register(channel, Register.READY, 1))
