"""Split a pass's output into strips: bands of whole rows, each of whose inputs fits the map buffer."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from boards.ddr3 import WORD_BYTES
from ref_model.backbone import COLOURS
from ref_model.support.errors import LimitError
from ref_model.support.integers import ceil_div

from ..config import WORD_CHANNELS, EngineConfig
from ..instructions import TILE_GAP
from ..program import WORDS_A_CYCLE
from .passes import Pool
from .window import Window

# Only the choice of strip height rests on these, never a result.
_ARRAY_CLOCKS_A_CYCLE = 1.75  # a typical ratio, and not the board's: a program depends on the array's shape alone
_HANDOVER_CYCLES = 200  # from a strip's last sum to the first pixel that replaces it
_JOB_CYCLES = 25  # that the store takes between jobs
_UNHIDDEN_LOAD_SHARE = 0.5  # the share of a pass's first load that the pass before does not hide
_COST_TOLERANCE = 1.003  # layouts within this factor of the quickest count as equal


class Strip(NamedTuple):
    top: int  # the first row that the array computes
    rows: int
    pooled_top: int


@dataclass(frozen=True)
class StripLayout:
    strips: tuple[Strip, ...]
    pitches: tuple[int, ...]  # by row phase: the buffer rows of one plane's one column phase


class Workload(NamedTuple):
    """What the strips' cost depends on, besides the window."""

    blocks: int
    clocks: int  # of the array, for one tile
    weight_words: int  # of one block
    streamed: bool
    pool: Pool | None
    plain: bool


def tile_count(rows: int, window: Window, config: EngineConfig) -> int:
    """A tile is the run of ``config.pixels`` pixels that the array computes at once."""
    return ceil_div(rows * window.width, config.pixels)


def array_cycles(tiles: int, clocks: int) -> float:
    """Roughly, in system cycles, for tiles of so many beats."""
    return tiles * (clocks + TILE_GAP) / _ARRAY_CLOCKS_A_CYCLE


def _strips(height: int, rows: int, pool: Pool | None) -> tuple[Strip, ...]:
    """A pool of stride 1 looks one row into the strip before, or the one after."""
    stride, backward = pool or (0, False)
    strips = []
    for first in range(0, height, rows):
        top, bottom = max(first - backward, 0), min(first + rows + (stride == 1 and not backward), height)
        strips.append(Strip(top, bottom - top, first // max(stride, 1)))
    return tuple(strips)


def _pitches(rows: int, window: Window, config: EngineConfig) -> tuple[int, ...]:
    return tuple(ceil_div(places, config.pixels) for places in window.places(rows))


def _buffer_rows(rows: int, window: Window, config: EngineConfig) -> int:
    return window.planes * window.column_phases * sum(_pitches(rows, window, config))


def _strip_cycles(rows: int, window: Window, load: Workload, config: EngineConfig) -> tuple[float, float]:
    """Rough system cycles: to load a strip, and to compute it while another like it loads."""
    places = window.planes * window.column_phases * sum(window.places(rows))
    read = places * COLOURS * window.column_stride / WORD_BYTES if window.frame else places
    loading = max(places, read / WORDS_A_CYCLE)
    tiles = tile_count(rows, window, config)
    written = rows * window.width * (load.plain + (load.pool.stride**-2 if load.pool else 0))
    storing = max(tiles * config.pixels, written) + _JOB_CYCLES
    computing = load.blocks * max(array_cycles(tiles, load.clocks), storing)
    moving = load.blocks * (load.weight_words * (tiles if load.streamed else 1) + written) / WORDS_A_CYCLE
    # The part of the next strip that has no room in the buffer must wait for this one to end.
    late = max(2 - config.map_rows / _buffer_rows(rows, window, config), 0)
    early = 1 - late
    overlapped = max(computing, moving + early * read / WORDS_A_CYCLE, early * loading + _HANDOVER_CYCLES)
    return loading, overlapped + late * loading + _HANDOVER_CYCLES * (late > 0)


def _cycles(rows: int, window: Window, load: Workload, config: EngineConfig, overlap: int) -> float:
    whole, rest = divmod(window.height - 1, rows)
    (loading, each), (last_loading, last) = (
        _strip_cycles(count, window, load, config) for count in (rows + overlap, rest + 1)
    )
    first_load = loading if whole else last_loading
    return first_load * (1 if window.frame else _UNHIDDEN_LOAD_SHARE) + whole * each + last


@lru_cache(maxsize=1024)
def plan_strips(window: Window, load: Workload, config: EngineConfig) -> StripLayout:
    """The quickest layout. Each strip starts on a row that the pool keeps."""
    multiple = load.pool.stride if load.pool else 1
    overlap = int(multiple == 1 and bool(load.pool))
    sizes = {
        rows: _buffer_rows(min(rows + overlap, window.height), window, config)
        for rows in range(multiple, window.height + multiple, multiple)
    }
    costs = {rows: _cycles(rows, window, load, config, overlap) for rows in sizes if sizes[rows] <= config.map_rows}
    if not costs:
        needed, held = (rows * config.pixels for rows in (sizes[multiple], config.map_rows))
        channels, width = window.planes * WORD_CHANNELS, window.width * window.column_stride
        raise LimitError(
            f"its thinnest strip, of {channels} channels and {width} pixels a row, takes {needed:,} words, and "
            f"the engine's map buffer holds {held:,}; use a narrower input, fewer channels or a larger engine"
        )
    # Among near equals, the tallest strips read the least from memory.
    enough = _COST_TOLERANCE * min(costs.values())
    strips = _strips(window.height, max(rows for rows, cost in costs.items() if cost <= enough), load.pool)
    return StripLayout(strips, _pitches(max(strip.rows for strip in strips), window, config))
