"""Work spread over the processor's cores. ``OMP_NUM_THREADS``, or else ``NUMBA_NUM_THREADS``, sets how many."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

from ref_model.floating import thread_limit

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS: int = thread_limit() or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    if THREADS == 1:
        return list(map(function, items))
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def shares(count: int, multiple: int = 1) -> list[tuple[int, int]]:
    """``range(count)`` cut at multiples of ``multiple`` into a (start, stop) for each thread."""
    step = -(-count // (multiple * THREADS)) * multiple
    return [(start, min(start + step, count)) for start in range(0, count, step)]
