"""Dense and sparse feature rows behind one interface, for compiled loops.

``starts`` and ``columns`` are None for dense rows, and Numba then removes the sparse
branches at compile time.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._jit import jit
from .._typing import BoolArray, FloatArray, IntArray
from .._validation import set_read_only
from ..problems.table import SparseRows, TransitionTable
from .trace_factors import TraceFactors

type RowStarts = NDArray[np.uint64] | None
type Columns = NDArray[np.uint32] | None
type Span = tuple[np.uint64, np.uint64]
#: starts, columns, the values of φ, and those of φ′.
type PairedEntries = tuple[RowStarts, Columns, FloatArray, FloatArray]

_MAX_MERGED_ENTRIES = 2**19
_END_COLUMN = np.uint32(2**32 - 1)  # a sentinel above every column

# A call that is not inlined counts references to its arrays, which outweighs a short row.
compile_loop = jit(
    nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy", forceinline=True
)


@compile_loop
def _merge_rows(
    features: SparseRows, next_features: SparseRows, rows: IntArray, next_rows: IntArray
) -> PairedEntries:
    """Return φ and φ′ on the union of their columns, which are sorted in each row."""
    starts, columns, values = features
    next_starts, next_columns, next_values = next_features
    capacity = size = np.uint64(0)
    for t in range(len(rows)):
        capacity += starts[rows[t] + 1] - starts[rows[t]]
        capacity += next_starts[next_rows[t] + 1] - next_starts[next_rows[t]]
    merged_starts, union = np.zeros(len(rows) + 1, np.uint64), np.empty(capacity, np.uint32)
    first, second = np.empty(capacity), np.empty(capacity)
    for t in range(len(rows)):
        index, stop = starts[rows[t]], starts[rows[t] + 1]
        next_index, next_stop = next_starts[next_rows[t]], next_starts[next_rows[t] + 1]
        while index < stop or next_index < next_stop:
            column = columns[index] if index < stop else _END_COLUMN
            other = next_columns[next_index] if next_index < next_stop else _END_COLUMN
            union[size] = min(column, other)
            first[size] = values[index] if column <= other else 0.0
            second[size] = next_values[next_index] if other <= column else 0.0
            index += np.uint64(column <= other)
            next_index += np.uint64(other <= column)
            size += np.uint64(1)
        merged_starts[t + 1] = size
    return merged_starts, union, first, second


class RowPairs(NamedTuple):
    """φ and φ′ of some transitions. The two have entries in the same columns.

    Attributes:
        rows: The row of ``entries`` that holds each φ.
        next_rows: The same for each φ′.
    """

    entries: PairedEntries
    rows: IntArray
    next_rows: IntArray
    bootstrap_mask: BoolArray

    @classmethod
    def from_table(cls, table: TransitionTable, rows: IntArray) -> Self:
        """Return the pairs of the table's ``rows``. Dense features are not copied."""
        phi, phi_next = table.features, table.next_features
        index, next_index = table.state_index.take(rows), table.next_state_index.take(rows)
        entries: PairedEntries
        if isinstance(phi, SparseRows) and isinstance(phi_next, SparseRows):
            entries = _merge_rows(phi, phi_next, index, next_index)
            index = next_index = np.arange(len(rows), dtype=np.uint32)
        else:
            entries = None, None, _flatten_matrix(phi), _flatten_matrix(phi_next)
        return cls(entries, index, next_index, table.bootstrap_mask.take(rows))

    def select_rows(self, start: int, stop: int) -> Self:
        """Return the pairs from index ``start`` to ``stop``."""
        entries, rows, next_rows, mask = self
        return type(self)(
            entries, rows[start:stop], next_rows[start:stop], mask[start:stop]
        )


class RowChunk(NamedTuple):
    """Consecutive rows of a stream, with their features and ``TraceFactors``."""

    table: TransitionTable
    rows: IntArray
    pairs: RowPairs
    trace_factors: TraceFactors

    def select_rows(self, start: int, stop: int) -> Self:
        """Return the rows from index ``start`` to ``stop``."""
        factors = (x if isinstance(x, float) else x[start:stop] for x in self.trace_factors)
        rows, pairs = self.rows[start:stop], self.pairs.select_rows(start, stop)
        return type(self)(self.table, rows, pairs, TraceFactors(*factors))

    def scale_features(self, factors: FloatArray) -> Self:
        """Return a copy in which each feature is multiplied by its factor."""
        table, rows = self.table, self.rows
        phi = _scale_columns(table.features, table.state_index[rows], factors)
        phi_next = _scale_columns(
            table.next_features, table.next_state_index[rows], factors
        )
        table, rows = table.with_features(rows, phi, phi_next)
        return type(self)(table, rows, RowPairs.from_table(table, rows), self.trace_factors)


def split_for_merging(
    table: TransitionTable, rows: IntArray, feature_count: int, sample_count: int
) -> list[IntArray]:
    """Return the rows in parts of whole updates, whose ``RowPairs`` take bounded memory."""
    matrices = [
        x for x in (table.features, table.next_features) if isinstance(x, SparseRows)
    ]
    row_entries = sum(len(x.values) / (len(x.starts) - 1) for x in matrices)
    # Each part costs a pass over all the features.
    max_entries = max(_MAX_MERGED_ENTRIES, 2 * feature_count)
    size = math.ceil(max_entries / max(row_entries, 1)) * sample_count
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _flatten_matrix(matrix: FloatArray | SparseRows) -> FloatArray:
    values = np.asarray(matrix, float).reshape(-1)
    values.flags.writeable = False  # Numba would compile again for a writable array
    return values


@compile_loop
def get_span(starts: RowStarts, row: int, width: int) -> Span:
    """Return the range of ``values`` that holds the row."""
    if starts is None:
        return np.uint64(row * width), np.uint64((row + 1) * width)
    return starts[row], starts[row + 1]


@compile_loop
def get_column(columns: Columns, start: np.uint64, offset: int | np.uint64) -> np.uint64:
    """Return the column of an entry, in a row that begins at ``start``."""
    if columns is None:
        return np.uint64(offset)
    return np.uint64(columns[start + offset])


def _scale_columns(
    matrix: FloatArray | SparseRows, rows: IntArray, factors: FloatArray
) -> FloatArray | SparseRows:
    """Return the given rows, with each column multiplied by its factor."""
    if not isinstance(matrix, SparseRows):
        selected = matrix.take(rows, axis=0)
        return np.multiply(selected, factors, out=selected)
    first = matrix.starts[rows].astype(np.int64)
    lengths = matrix.starts[rows + 1].astype(np.int64) - first
    starts = np.append(0, np.cumsum(lengths))
    indices = np.repeat(first - starts[:-1], lengths) + np.arange(starts[-1])
    columns = matrix.columns[indices]
    values = matrix.values[indices] * factors[columns]
    return SparseRows(
        set_read_only(starts.astype(np.uint64)),
        set_read_only(columns),
        set_read_only(values),
    )
