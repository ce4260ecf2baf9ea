"""Runs calls that release the GIL on several cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numba

# Starting threads takes about as long as a pass over this many entries.
_MIN_THREADED_ENTRIES = 2**18


def map_in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], entry_count: float
) -> list[R]:
    """Return ``function`` of each item. The calls read about ``entry_count`` entries."""
    if entry_count < _MIN_THREADED_ENTRIES:
        return list(map(function, items))
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
        return list(pool.map(function, items))
