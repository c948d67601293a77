"""Split a layer's input into strips: bands of whole rows, each of which fits the map buffer."""

from dataclasses import dataclass

from ref_model.support.errors import LimitError
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS, EngineConfig
from ..estimates.timing import WORDS_A_CYCLE
from ..instructions import RING_MARGIN, TILE_GAP, Load
from .steps import LayerSteps, PooledLayer

# Only the choice of strip height rests on these, never a result.
_ARRAY_CLOCKS_A_CYCLE = 1.5  # a typical ratio, and not the board's: a program depends on the array's shape alone
_HANDOVER_CYCLES = 150  # from a strip's last sum to the first pixel that replaces it
_UNHIDDEN_LOAD_SHARE = 0.3  # the share of a layer's first load that the layer before does not hide
_FRAME_PIXELS_A_WORD = 4  # roughly: a word holds 16 bytes of RGB
_COST_TOLERANCE = 1.003  # layouts within this factor of the quickest count as equal

_MOST_PIXELS = 2 ** Load.widths()["pixels"] - 1


@dataclass(frozen=True)
class Strip:
    top: int  # its first row in the layer's input
    rows: int  # that the array computes
    last: bool


@dataclass(frozen=True)
class StripLayout:
    strips: tuple[Strip, ...]
    pitch: int  # buffer rows for each plane
    planes: int  # of 16 channels each


def tile_count(strip: Strip, width: int, config: EngineConfig) -> int:
    """A tile is the run of ``config.pixels`` pixels that the array computes at once."""
    return ceil_div(strip.rows * width, config.pixels)


def overflows_ring(steps: LayerSteps, config: EngineConfig) -> bool:
    """Whether one block's steps are too many for the weight ring, so that each tile reads them from memory again."""
    return steps.count > config.weight_depth - RING_MARGIN


def _split(layer: PooledLayer, height: int, width: int, rows: int, config: EngineConfig) -> StripLayout:
    strips = []
    for top in range(0, height, rows):
        last = top + rows >= height
        # A pool of stride 1 looks one row into the next strip.
        strips.append(Strip(top, height - top if last else rows + (layer.pool == 1), last))
    pixels = (strips[0].rows + layer.size - 1) * width + layer.size - 1
    return StripLayout(tuple(strips), ceil_div(pixels, config.pixels), ceil_div(layer.channels, WORD_CHANNELS))


def _estimated_cycles(layout: StripLayout, steps: LayerSteps, width: int, config: EngineConfig) -> float:
    """Rough system cycles."""
    pixels = layout.planes * layout.pitch * config.pixels
    loading = pixels if steps.first else pixels / WORDS_A_CYCLE
    reading = loading / _FRAME_PIXELS_A_WORD if steps.first else loading
    overlapped = 2 * layout.planes * layout.pitch <= config.map_rows
    total = loading * overlapped * (1 if steps.first else _UNHIDDEN_LOAD_SHARE)
    for strip in layout.strips:
        count = tile_count(strip, width, config)
        compute = steps.blocks * count * max((steps.count + TILE_GAP) / _ARRAY_CLOCKS_A_CYCLE, config.pixels)
        weights = steps.blocks * steps.words * (count if overflows_ring(steps, config) else 1) / WORDS_A_CYCLE
        if overlapped:
            total += max(compute, weights + reading, loading + _HANDOVER_CYCLES)
        else:
            total += max(compute, weights) + loading + _HANDOVER_CYCLES
    return total


def plan_strips(layer: PooledLayer, steps: LayerSteps, height: int, width: int, config: EngineConfig) -> StripLayout:
    """The quickest layout. Each strip starts on a row that the stride and the pool keep."""
    row_multiple = layer.stride * max(layer.pool, 1)
    layouts = [
        _split(layer, height, width, rows, config) for rows in range(row_multiple, height + row_multiple, row_multiple)
    ]
    fitting = [
        layout
        for layout in layouts
        if layout.planes * layout.pitch <= config.map_rows and layout.pitch * config.pixels <= _MOST_PIXELS
    ]
    if not fitting:
        needed, held = (rows * config.pixels for rows in (layouts[0].planes * layouts[0].pitch, config.map_rows))
        raise LimitError(
            f"its thinnest strip, of {layer.channels} channels and {width} pixels a row, takes {needed:,} words, and "
            f"the engine's map buffer holds {held:,}; use a narrower input, fewer channels or a larger engine"
        )
    costs = [_estimated_cycles(layout, steps, width, config) for layout in fitting]
    # Among near equals, the tallest strips read the least from memory.
    return [layout for layout, cost in zip(fitting, costs, strict=True) if cost <= _COST_TOLERANCE * min(costs)][-1]
