"""How a frame crosses the link. A coding may lose detail, so it is part of a model's definition.

The lossy codings take the pixels in reading order, in groups of four that share their colour (YCoCg 4:1:1). Y, Co and
Cg are signed bytes, and a code picks the step from one to the next of its kind. Sums wrap round, so that a step of 128
crosses any edge at once. The encoder follows the decoder's values, so errors do not add up.

A group's bytes are, low bits first: with 6-bit Y codes, the low 2 bits of each; the 4-bit codes of Co and Cg; and the
high 4 bits of each Y code. All three values start from zero in each run of ``RUN_BYTES``, which is a packet's payload.
"""

from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from .support.integers import ceil_div

Bytes = NDArray[np.uint8]

RUN_BYTES = 1440
GROUP_PIXELS = 4
MID_GREY = 128


def _signed_steps(*sizes: int) -> tuple[int, ...]:
    """A step for each code: zero, the sizes, half a turn, and the sizes downwards."""
    return (0, *sizes, -MID_GREY, *(-size for size in reversed(sizes)))


CHROMA_STEPS = _signed_steps(1, 3, 7, 13, 23, 40, 72)
PLAIN, FINE, COARSE = "rgb", "ycocg6", "ycocg4"
LUMA_STEPS = {  # their gaps grow geometrically
    FINE: _signed_steps(
        *(1, 2, 3, 4, 6, 7, 9, 11, 12, 14, 16, 19, 21, 24, 27, 30),
        *(33, 37, 40, 45, 49, 54, 59, 65, 71, 77, 84, 92, 100, 108, 118),
    ),
    COARSE: _signed_steps(3, 7, 14, 23, 37, 57, 86),
}
GROUP_BYTES = {PLAIN: 3 * GROUP_PIXELS, FINE: 4, COARSE: 3}
FRAME_CODINGS = tuple(GROUP_BYTES)
_LOW_PLACES = np.arange(0, 8, 2, dtype=np.uint8)  # of the four pairs of low bits in their byte


def coded_bytes(pixels: int, coding: str) -> int:
    return ceil_div(pixels, GROUP_PIXELS) * GROUP_BYTES[coding]


@cache
def nearest_moves(steps: tuple[int, ...]) -> NDArray[np.uint16]:
    """At 256 * value + target: 256 * the nearest value that one step reaches + its code. Values here are 0..255."""
    levels = np.arange(256, dtype=np.int16)
    reached = (levels[:, None] + np.array(steps, np.int16)) % 256
    codes = np.abs(reached[:, None, :] - levels[:, None]).argmin(axis=2)
    return (256 * np.take_along_axis(reached, codes, axis=1).astype(int) + codes).astype(np.uint16).ravel()


def _in_runs(groups: NDArray, coding: str) -> NDArray:
    """(groups, samples of a group) as (runs, samples of a run), with zeros after the last."""
    run = min(RUN_BYTES // GROUP_BYTES[coding], len(groups))
    return np.pad(groups, ((0, -len(groups) % run), (0, 0))).reshape(-1, run * groups.shape[1])


def _codes(targets: NDArray, steps: tuple[int, ...], coding: str) -> Bytes:
    """For signed targets (groups, samples of a group), the codes that follow them most closely, one at a time."""
    moves = _in_runs(np.minimum(targets + MID_GREY, 255).astype(np.uint16), coding).T.copy()
    table, last = nearest_moves(steps), np.full(moves.shape[1], 256 * MID_GREY, np.uint16)
    for sample in moves:  # of every run at once
        last = table.take(last & 0xFF00 | sample, out=sample)
    return moves.T.astype(np.uint8).reshape(-1, targets.shape[1])[: len(targets)]


def _values(codes: Bytes, steps: tuple[int, ...], coding: str) -> NDArray[np.int16]:
    sums = np.array(steps, np.int8).take(_in_runs(codes, coding)).cumsum(axis=1, dtype=np.int8)
    return sums.reshape(-1, codes.shape[1])[: len(codes)].astype(np.int16)


def pixel_groups(frame: Bytes) -> Bytes:
    """(groups, 12) from RGB pixels of any shape. Black fills a last group that is not whole."""
    rgb, size = frame.reshape(-1), GROUP_BYTES[PLAIN]
    return (np.pad(rgb, (0, -len(rgb) % size)) if len(rgb) % size else rgb).reshape(-1, size)


def _row_sums(rows: NDArray) -> NDArray:
    """As a column. NumPy's own sum is slow along so short an axis."""
    return reduce(np.add, rows.T)[:, None]


def encode(frame: Bytes, coding: str) -> Bytes:
    """The bytes that cross the link."""
    if coding == PLAIN:
        return pixel_groups(frame).reshape(-1)
    red, green, blue = pixel_groups(frame).reshape(-1, GROUP_PIXELS, 3).transpose(2, 0, 1).astype(np.int16, order="C")
    y = _codes((red + 2 * green + blue + 2) // 4 - MID_GREY, LUMA_STEPS[coding], coding)
    co, cg = (
        _codes((_row_sums(difference) + divisor // 2) // divisor, CHROMA_STEPS, coding)
        for difference, divisor in ((red - blue, 2 * GROUP_PIXELS), (2 * green - red - blue, 4 * GROUP_PIXELS))
    )
    nibbles = np.hstack([co, cg, y >> 2 if coding == FINE else y])
    low_bits = [_row_sums((y & 3) << _LOW_PLACES)] if coding == FINE else []
    return np.hstack([*low_bits, nibbles[:, ::2] | nibbles[:, 1::2] << 4]).reshape(-1)


def decode(data: Bytes, coding: str) -> Bytes:
    """(pixels, 3): the RGB that the board makes of whole groups."""
    if coding == PLAIN:
        return data.reshape(-1, 3)
    groups = data.reshape(-1, GROUP_BYTES[coding])
    nibbles = np.stack([groups[:, -3:] & 0xF, groups[:, -3:] >> 4], axis=2).reshape(len(groups), -1)
    co, cg, y = np.split(nibbles, [1, 2], axis=1)
    if coding == FINE:
        y = y << 2 | groups[:, :1] >> _LOW_PLACES & 3
    co, cg = (_values(codes, CHROMA_STEPS, coding) for codes in (co, cg))
    y = _values(y, LUMA_STEPS[coding], coding) + MID_GREY
    return np.stack([y + co - cg, y + cg, y - co - cg], axis=2).clip(0, 255).astype(np.uint8).reshape(-1, 3)


def received(frame: Bytes, coding: str) -> Bytes:
    """The (height, width, 3) frame that the engine finds in its memory. Apply it once: a second pass may differ."""
    return decode(encode(frame, coding), coding)[: frame.size // 3].reshape(frame.shape)
