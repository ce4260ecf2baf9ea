"""Limits BLAS to one thread, safely when solvers run in several Python threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from scipy import linalg  # noqa: F401  (loads SciPy's BLAS, for the controller to find)
from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController().select(user_api="blas")
_lock = threading.Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, unless another caller is already managing the thread count.

    The count may belong to the whole process. A second caller would then save the first
    caller's limit as the original count, and restore that limit for good.
    """
    if not _lock.acquire(blocking=False):
        yield
        return
    try:
        with _BLAS.limit(limits=1):
            yield
    finally:
        _lock.release()
