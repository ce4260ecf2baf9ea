"""The sparse matrices Φ and Φ − γΦ′ of a log, with each distinct row stored once.

A feature vector occurs as φ′ and then as φ, and tiles or a table repeat it at every visit.
Products with the distinct rows take a fraction of the work of products with the log.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .._jit import jit
from .._typing import FloatArray, IntArray
from ..problems.centering import Centering
from ..problems.matrices import FeatureMatrix, scale_rows
from ..problems.row_blocks import split_rows
from ..problems.table import RowIndex, SparseRows
from ..problems.transitions import Transitions
from .threads import map_in_threads

# A CSR matrix whose values are viewed as integers, so that they can be hashed.
type _RowBits = tuple[NDArray[np.uint64], NDArray[np.uint32], NDArray[np.uint64]]

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_SAMPLED_MATRIX_ROWS = 64


@dataclass(frozen=True, eq=False)
class FactoredMatrix:
    """The square matrix ``distinct.T @ core @ distinct``."""

    core: sparse.csr_array
    distinct: sparse.csr_array

    def multiply_out(self) -> sparse.csr_array:
        """Return the matrix."""
        return self.distinct.T.tocsr() @ (self.core @ self.distinct)

    def make_operator(self) -> LinearOperator:
        """Return the matrix as an operator that applies one factor after another."""
        left, core, right = map(
            aslinearoperator, (self.distinct.T, self.core, self.distinct)
        )
        return left @ core @ right

    def estimate_nonzero_count(self) -> float:
        """Return an estimate of the matrix's number of nonzeros, from a sample of rows."""
        size = self.distinct.shape[1]
        sample = np.random.default_rng(0).choice(size, _SAMPLED_MATRIX_ROWS)
        rows = self.distinct[:, sample].T.tocsr() @ self.core @ self.distinct
        return rows.nnz * size / _SAMPLED_MATRIX_ROWS


@dataclass(frozen=True, eq=False)
class FactoredRows:
    """The matrix ``coefficients @ distinct``, which is never formed."""

    coefficients: sparse.csr_array
    distinct: sparse.csr_array

    def __getitem__(self, rows: RowIndex) -> sparse.csr_array:
        return self.coefficients[rows] @ self.distinct

    def __matmul__(self, weights: FloatArray) -> FloatArray:
        return self.coefficients @ (self.distinct @ weights)

    def multiply_rows(
        self, rows: IntArray, weights: FloatArray, choices: IntArray
    ) -> FloatArray:
        """Return ``(self @ weights)[rows, choices]``."""
        return (self @ weights)[rows, choices]

    def sum_rows(self, coefficients: FloatArray) -> FloatArray:
        """Return the sum of the rows, each multiplied by its coefficient."""
        return coefficients @ self.coefficients @ self.distinct

    def sum_products(self, weights: FloatArray, other: Self) -> FactoredMatrix:
        """Return ``self.T @ diag(weights) @ other``. The two must share ``distinct``."""
        weighted = sparse.csr_array(scale_rows(self.coefficients, weights))
        weighted.eliminate_zeros()
        return FactoredMatrix(weighted.T.tocsr() @ other.coefficients, self.distinct)


@jit(nogil=True, inline="always")
def _hash_row(matrix: _RowBits, row: int) -> np.uint64:
    starts, columns, bits = matrix
    total = np.uint64(0)
    for index in range(starts[row], starts[row + 1]):
        # The high bits hold the exponent, and a product spreads only the low ones.
        word = bits[index] ^ (bits[index] >> np.uint64(32))
        total = (total ^ word ^ columns[index]) * _HASH_MULTIPLIER
        total ^= total >> np.uint64(32)
    return total


@jit(nogil=True, inline="always")
def _are_rows_equal(first: _RowBits, row: int, second: _RowBits, other_row: int) -> bool:
    (starts, columns, bits), (other_starts, other_columns, other_bits) = first, second
    start, other_start = starts[row], other_starts[other_row]
    length = starts[row + 1] - start
    if length != other_starts[other_row + 1] - other_start:
        return False
    is_equal = True
    for offset in range(length):
        is_equal &= columns[start + offset] == other_columns[other_start + offset]
        is_equal &= bits[start + offset] == other_bits[other_start + offset]
    return is_equal


@jit(nogil=True)
def _index_rows(
    matrix: _RowBits, indices: IntArray, distinct: _RowBits, slots: IntArray, count: int
) -> int:
    """Replace each −1 in ``indices`` by the index that its row has in ``distinct``.

    ``distinct`` has ``count`` rows, to which new ones are appended. ``slots`` is their
    hash table, with linear probing. Returns the new count.
    """
    starts, columns, bits = matrix
    distinct_starts, distinct_columns, distinct_bits = distinct
    mask = len(slots) - 1
    for row in range(len(indices)):
        if indices[row] >= 0:
            continue
        slot = np.int64(_hash_row(matrix, row) & np.uint64(mask))
        while slots[slot] >= 0 and not _are_rows_equal(matrix, row, distinct, slots[slot]):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            end = distinct_starts[count]
            for index in range(starts[row], starts[row + 1]):
                distinct_columns[end], distinct_bits[end] = columns[index], bits[index]
                end += np.uint64(1)
            slots[slot], distinct_starts[count + 1] = count, end
            count += 1
        indices[row] = slots[slot]
    return count


@jit(nogil=True)
def _index_successors(phi: _RowBits, phi_next: _RowBits, indices: IntArray) -> IntArray:
    """Return the index of the following row's φ where φ′ equals it, and −1 elsewhere."""
    next_indices = np.full_like(indices, -1)
    for row in range(len(indices) - 1):
        if _are_rows_equal(phi_next, row, phi, row + 1):
            next_indices[row] = indices[row + 1]
    return next_indices


@jit(nogil=True)
def _find_nonzeros(matrix: FloatArray) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the data, indices and indptr of a CSR matrix, many times faster than SciPy."""
    count = 0
    for row in matrix:
        for value in row:
            count += value != 0
    # Every entry is written, and a zero is then overwritten, which needs no branch.
    values, columns = np.empty(count + 1), np.empty(count + 1, np.int32)
    starts, end = np.zeros(len(matrix) + 1, np.int64), np.uint64(0)
    for index, row in enumerate(matrix):
        for column, value in enumerate(row):
            values[end], columns[end] = value, column
            end += np.uint64(value != 0)
        starts[index + 1] = end
    return values[:count], columns[:count], starts


def _convert_to_bits(centering: Centering, matrix: FeatureMatrix) -> _RowBits:
    if isinstance(matrix, np.ndarray):
        blocks = (centering.center_rows(matrix[rows]) for rows in split_rows(*matrix.shape))
        centered = sparse.vstack(
            [sparse.csr_array(_find_nonzeros(block), block.shape) for block in blocks]
        )
    else:
        centered = centering.center_rows(matrix)
    starts, columns, values = SparseRows.from_csr(centered)
    return starts, columns, values.view(np.uint64)


def factor_rows(
    data: Transitions, centering: Centering, active: IntArray
) -> tuple[FactoredRows, FactoredRows]:
    """Return the ``active`` columns of the centred Φ and Φ − γΦ′, with common rows."""
    phi, phi_next = map_in_threads(
        partial(_convert_to_bits, centering), [data.phi, data.phi_next], data.phi.size
    )
    row_count, capacity = len(data), len(phi[1]) + len(phi_next[1])
    # 32-bit indices make products faster. Capacity that is never written takes no memory.
    dtype = sparse.get_index_dtype(maxval=max(capacity, 2 * row_count, data.n_features))
    starts = np.zeros(2 * row_count + 1, np.uint64)
    columns, values = np.empty(capacity, np.uint32), np.empty(capacity)
    buffers = starts, columns, values.view(np.uint64)
    slots = np.full(2 ** (3 * row_count).bit_length(), -1, dtype)

    indices = np.full(row_count, -1, dtype)
    count = _index_rows(phi, indices, buffers, slots, 0)
    next_indices = _index_successors(phi, phi_next, indices)
    count = _index_rows(phi_next, next_indices, buffers, slots, count)

    end = starts[count]
    arrays = values[:end], columns[:end].astype(dtype), starts[: count + 1].astype(dtype)
    distinct = sparse.csr_array(arrays, shape=(count, data.n_features))[:, active]
    offsets, ones = np.arange(row_count + 1, dtype=dtype), np.ones(row_count)
    states = sparse.csr_array((ones, indices, offsets), shape=(row_count, count))
    successors = sparse.csr_array((data.discounts, next_indices, offsets), states.shape)
    return FactoredRows(states, distinct), FactoredRows(states - successors, distinct)
