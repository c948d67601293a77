"""IPv4's header checksum with one adder. LiteEth's has two for each word of the header: 480 LUTs in all."""

from typing import Any
from unittest.mock import patch

import migen
from liteeth.common import ipv4_header
from liteeth.core import ip

_WORD_BITS = 16
_FOLDS = 2  # clocks in which the last carries come round


@migen.ResetInserter()
@migen.CEInserter()
class SerialChecksum(migen.Module):
    """The ports of LiteEth's: once ``done``, ``value`` is the checksum of ``header``, which must have held still."""

    def __init__(self, skip_checksum: bool = False) -> None:
        self.header, self.value, self.done = migen.Signal(8 * ipv4_header.length), migen.Signal(16), migen.Signal()
        skipped = 8 * ipv4_header.fields["checksum"].byte if skip_checksum else None
        words = [
            self.header[bit : bit + _WORD_BITS] for bit in range(0, len(self.header), _WORD_BITS) if bit != skipped
        ]
        last = len(words) + _FOLDS
        count, word, total = migen.Signal(max=last + 2), migen.Signal(_WORD_BITS), migen.Signal(_WORD_BITS + 1)
        self.sync += migen.If(
            ~self.done,
            count.eq(count + 1),
            word.eq(migen.Array([*words, 0])[count]),  # past its end, an array gives its last item
            # The carry out comes back in through a place below the lowest, which keeps the sum to one adder.
            total.eq((migen.Cat(1, total[:-1]) + migen.Cat(total[-1], word))[1:]),
            self.done.eq(count == last),
        )
        self.comb += self.value.eq(~migen.Cat(total[8:16], total[:8]))


def lean_ip(*arguments: Any, **options: Any) -> ip.LiteEthIP:
    """LiteEth's IP layer, with ``SerialChecksum`` for both ways. It has no parameter for that."""
    with patch.object(ip, "LiteEthIPV4Checksum", SerialChecksum):
        return ip.LiteEthIP(*arguments, **options)
