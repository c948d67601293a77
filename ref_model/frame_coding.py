"""How a frame crosses the link. A coding may lose detail, so it is part of a model's definition."""

import numpy as np
from numpy.typing import NDArray

PLAIN = "rgb"
FRAME_CODINGS = (PLAIN,)


def received(frame: NDArray[np.uint8], coding: str) -> NDArray[np.uint8]:
    """The RGB frame that the engine finds in its memory."""
    return frame
