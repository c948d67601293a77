import migen
import numpy as np
import pytest

from boards.ip_checksum import SerialChecksum

LONGEST_CLOCKS = 14


def rfc_1071(header):
    total = sum(int.from_bytes(header[n : n + 2]) for n in range(0, len(header), 2))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF


@pytest.mark.parametrize("skip", [False, True])
def test_the_checksum_is_rfc_1071s(skip):
    rng, dut, found = np.random.default_rng(0), SerialChecksum(skip_checksum=skip), []
    carrying = [rng.choice([0, 1, 0xFE, 0xFF, 0xFF, 0xFF], 20).astype(np.uint8).tobytes() for _ in range(20)]
    headers = [bytes(20), b"\xff" * 20, b"\xff" * 18 + b"\1\0", *carrying, *(rng.bytes(20) for _ in range(10))]

    def bench():
        yield dut.ce.eq(1)
        for header in headers:
            yield [dut.header.eq(int.from_bytes(header, "little")), dut.reset.eq(1)]
            yield
            yield dut.reset.eq(0)
            yield
            assert not (yield dut.done)
            for _ in range(LONGEST_CLOCKS):
                if not (yield dut.done):
                    yield
            found.append(((yield dut.done), (yield dut.value)))

    migen.run_simulation(dut, bench())
    assert found == [(1, rfc_1071(header[:10] + header[12:] if skip else header)) for header in headers]
