"""Per-column statistics of dense or sparse rows."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from .._jit import jit
from .._typing import BoolArray, FloatArray, IntArray
from .matrices import FeatureMatrix
from .row_blocks import split_rows


class ColumnStatistics(NamedTuple):
    """Per-column statistics. The extremes and the total are of nonzero absolute values."""

    maximum: FloatArray
    total: FloatArray
    total_square: FloatArray
    nonzero_count: FloatArray
    negative_count: FloatArray
    minimum: FloatArray

    @classmethod
    def from_array(cls, rows: FloatArray) -> Self:
        """Return the statistics of an array without Numba, at the cost of copying it."""
        magnitudes = abs(rows)
        with np.errstate(over="ignore"):
            return cls(
                maximum=magnitudes.max(axis=0),
                total=magnitudes.sum(axis=0),
                total_square=np.einsum("ij,ij->j", rows, rows),
                nonzero_count=(rows != 0).sum(axis=0, dtype=float),
                negative_count=(rows < 0).sum(axis=0, dtype=float),
                minimum=magnitudes.min(axis=0, where=rows != 0, initial=np.inf),
            )


@jit(nogil=True, inline="always")
def _add_entry(statistics: FloatArray, column: int, value: float) -> None:
    """Update ``statistics``, which has one row for each field of ``ColumnStatistics``."""
    # Conditional expressions vectorise better than max and min.
    magnitude, maximum, minimum = abs(value), statistics[0, column], statistics[5, column]
    nonzero = magnitude if magnitude > 0 else np.inf
    statistics[0, column] = magnitude if magnitude > maximum else maximum
    statistics[1, column] += magnitude
    statistics[2, column] += value * value
    statistics[3, column] += 1.0 if magnitude > 0 else 0.0
    statistics[4, column] += 1.0 if value < 0 else 0.0
    statistics[5, column] = nonzero if nonzero < minimum else minimum


@jit(nogil=True)
def _add_dense_rows(statistics: FloatArray, rows: FloatArray) -> None:
    for t in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            _add_entry(statistics, column, rows[t, column])


@jit(nogil=True)
def _add_sparse_entries(
    statistics: FloatArray, columns: IntArray, values: FloatArray
) -> None:
    for index in range(len(values)):
        _add_entry(statistics, columns[index], values[index])


def compute_column_statistics(
    rows: FeatureMatrix, more_rows: Iterable[FeatureMatrix] = ()
) -> ColumnStatistics:
    """Return the statistics of a dense or CSR matrix and ``more_rows``, with no copy."""
    statistics = np.zeros((len(ColumnStatistics._fields), rows.shape[1]))
    statistics[-1] = np.inf
    for block in chain([rows], more_rows):
        if isinstance(block, np.ndarray):
            _add_dense_rows(statistics, block)
        else:
            _add_sparse_entries(statistics, block.indices, block.data)
    return ColumnStatistics(*statistics)


def find_used_columns(rows: FeatureMatrix, row_mask: BoolArray) -> BoolArray:
    """Return a mask of the columns that are nonzero in some row of ``row_mask``."""
    if not isinstance(rows, np.ndarray):
        return row_mask @ (rows != 0) > 0
    is_used = np.zeros(rows.shape[1], bool)
    for block in split_rows(*rows.shape):
        is_used |= (rows[block] != 0)[row_mask[block]].any(axis=0)
        if is_used.all():
            break
    return is_used
