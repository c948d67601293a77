"""The compiled twin of ``ref_model.frame_coding.encode``."""

import numpy as np
from numpy.typing import NDArray

from ref_model.backbone import Frame
from ref_model.fast.jit import compiled, inlined
from ref_model.frame_coding import (
    CHROMA_STEPS,
    FINE,
    GROUP_BYTES,
    GROUP_PIXELS,
    LUMA_STEPS,
    MID_GREY,
    PLAIN,
    RUN_BYTES,
    Bytes,
    nearest_moves,
    pixel_groups,
)

_FINE_BYTES = GROUP_BYTES[FINE]


@inlined
def _move(moves: NDArray[np.uint16], last: np.int64, target: np.int64) -> np.int64:
    return np.int64(moves[np.uint64(last & 0xFF00 | min(int(target), 255))])


@compiled()
def _encode(rgb: Bytes, luma_moves: NDArray, chroma_moves: NDArray, groups: Bytes) -> None:
    """(groups, 12) bytes of RGB into (groups, 3 or 4) bytes of codes."""
    size = groups.shape[1]
    low_bits = 2 * (size == _FINE_BYTES)
    for start in range(0, len(groups), RUN_BYTES // size):
        y = co = cg = np.int64(256 * MID_GREY)
        for index in range(start, min(start + RUN_BYTES // size, len(groups))):
            pixels, group = rgb[np.uint64(index)], groups[np.uint64(index)]
            orange = greenish = high = low = np.int64(0)
            for pixel in range(GROUP_PIXELS):
                red, green, blue = pixels[3 * pixel], pixels[3 * pixel + 1], pixels[3 * pixel + 2]
                magenta = np.int64(red) + np.int64(blue)
                orange += np.int64(red) - np.int64(blue)
                greenish += 2 * np.int64(green) - magenta
                y = _move(luma_moves, y, (magenta + 2 * np.int64(green) + 2) >> 2)
                high |= (y & 0xFF) >> low_bits << 4 * pixel
                low |= (y & 3) << 2 * pixel
            co = _move(chroma_moves, co, ((orange + 4) >> 3) + MID_GREY)
            cg = _move(chroma_moves, cg, ((greenish + 8) >> 4) + MID_GREY)
            group[0] = low  # overwritten where a group has no such byte
            group[size - 3], group[size - 2], group[size - 1] = co & 0xF | (cg & 0xF) << 4, high & 0xFF, high >> 8


def coded_frame(frame: Frame, coding: str) -> bytes:
    """The bytes that cross the link."""
    pixels = np.ascontiguousarray(pixel_groups(frame))
    if coding == PLAIN:
        groups = pixels
    else:
        pixels.flags.writeable = False  # so that one compiled kernel serves every caller
        groups = np.empty((len(pixels), GROUP_BYTES[coding]), np.uint8)
        _encode(pixels, nearest_moves(LUMA_STEPS[coding]), nearest_moves(CHROMA_STEPS), groups)
    return groups.tobytes()
