"""Fitting a BM backbone to a float one, from unlabelled photos. docs/convert.md describes the method."""

from .conversion import convert
from .cut import Cut, find_cut
from .guard.agreement import LayerReport, Report
from .ordering.channels import channel_order
from .plan import check_engine
from .rounding import round_layer, with_bias, with_shifts

__all__ = [
    "Cut",
    "LayerReport",
    "Report",
    "channel_order",
    "check_engine",
    "convert",
    "find_cut",
    "round_layer",
    "with_bias",
    "with_shifts",
]
