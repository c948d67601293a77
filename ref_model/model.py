"""A detector: a float network, or a BM backbone with a float head."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .backbone import Backbone
from .graph import Floats, Network


@dataclass(frozen=True, eq=False)
class MapScale:
    """How the head reads a backbone output: ``value(codes)[..., order] * scale``."""

    order: NDArray[np.int32]  # (channels,): the engine's channel for each of the head's
    scale: Floats  # (channels,), in the head's order


@dataclass(frozen=True, eq=False)
class Model:
    network: Network  # the whole graph; with a backbone, parameters for the host's nodes only
    names: tuple[str, ...]
    backbone: Backbone | None = None
    scales: dict[int, MapScale] = field(default_factory=dict)  # one for each of backbone.outputs but the gates' own
    resize: str = "stretch"  # or letterbox: how images are fitted unless the user says otherwise
