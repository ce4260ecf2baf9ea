"""The TD system of a log as an operator, with the constant feature's weight eliminated."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .._typing import BoolArray, FloatArray, IntArray
from ..problems.matrices import FeatureMatrix, convert_to_dense, scale_rows
from ..problems.transitions import Transitions
from .certificate import ROUNDING
from .column_cache import ColumnCache, DenseColumnCache, SparseColumnCache

# With more features than this, the cached columns of a sparse log stay sparse.
_MAX_DENSE_COLUMN_LENGTH = 4000
# Gathering more of the features takes longer than a product with all of them.
_MAX_GATHERED_FRACTION = 0.05
# Vectors this near, relative to their norm, differ only by rounding.
_REUSE_TOLERANCE = 1e-14


class TDRows:
    """The factors Φ and Δ = Φ − γΦ′ of a log's matrix A, which all its folds share.

    If ``has_constant``, the last feature is held apart from the others.
    """

    def __init__(self, data: Transitions, has_constant: bool) -> None:
        self.data, self.has_constant = data, has_constant
        differences = scale_rows(data.phi_next, -data.discounts)
        differences += data.phi
        self.feature_count = data.n_features - 1 if has_constant else data.n_features
        self.constant_difference: FloatArray = np.zeros(len(data))
        if has_constant:
            self.constant_difference = convert_to_dense(differences[:, [-1]])[:, 0].copy()
        self.phi = data.phi[:, : self.feature_count]
        # Transposed, since columns of A are computed from columns of Δ.
        transpose = differences[:, : self.feature_count].T
        self.differences = sparse.csr_array(transpose) if data.is_sparse else transpose


class CenteredSystem:
    """Aθ = b on some rows of a log, for the features other than the constant.

    The constant's own equation says that the mean of ρδ is zero. Solving it for the
    constant's weight and substituting leaves the Schur complement A = ΦᵀWΔ − uvᵀ, where W
    holds ρ / n. In a continuing task u is the mean of φ, so this centres the features.

    Attributes:
        A: The matrix, as an operator that takes no memory of its own.
        b: The right-hand side.
        row_count: The number of rows, n.
    """

    def __init__(self, rows: TDRows, is_included: BoolArray) -> None:
        self.rows, self.row_count = rows, int(is_included.sum())
        weights = rows.data.ratio * is_included / self.row_count
        self._weights = weights
        reward = weights * rows.data.reward
        # Zero if there is no constant, or if γ = 1 and no row terminates.
        pivot = weights @ rows.constant_difference
        self._inverse_pivot = 1 / pivot if pivot else 0.0
        self._u = (weights * rows.constant_difference) @ rows.phi * self._inverse_pivot
        self._v = rows.differences @ weights
        self._mean_reward = reward.sum()
        self.b = reward @ rows.phi - self._mean_reward * self._u
        # What the subtraction leaves of equal terms is rounding error, not a correlation.
        if np.abs(self.b).max(initial=0) <= ROUNDING * np.abs(reward).sum():
            self.b[:] = 0
        self._last_transpose_product = np.zeros(len(self.b)), np.zeros(len(self.b))
        shape = (rows.feature_count, rows.feature_count)
        self.A = LinearOperator(
            shape, self._multiply, self._multiply_transpose, dtype=float
        )

    def _multiply(self, x: FloatArray) -> FloatArray:
        x = x.ravel()
        (support,) = x.nonzero()  # a solution is sparse
        if len(support) < _MAX_GATHERED_FRACTION * len(x):
            differences = x[support] @ self.rows.differences[support]
        else:
            differences = x @ self.rows.differences
        td_terms = self._weights * differences
        return td_terms @ self.rows.phi - (self._v @ x) * self._u

    def _multiply_transpose(self, y: FloatArray) -> FloatArray:
        # A solver's last residual recurs, rescaled, in its certificate and its next solve.
        y, (last_y, last_product) = y.ravel(), self._last_transpose_product
        multiple = (y @ last_y) / ((last_y @ last_y) or 1.0)
        if np.linalg.norm(y - multiple * last_y) <= _REUSE_TOLERANCE * np.linalg.norm(y):
            return multiple * last_product
        products = self._weights * (self.rows.phi @ y)
        product = self.rows.differences @ products - (self._u @ y) * self._v
        self._last_transpose_product = y.copy(), product.copy()
        return product

    def _compute_uncentered_columns(self, indices: IntArray) -> FeatureMatrix:
        left = self.rows.differences[indices]
        if isinstance(left, sparse.csr_array):
            left.data *= self._weights[left.indices]
            left.eliminate_zeros()  # the excluded rows
        else:
            left *= self._weights
        return left @ self.rows.phi

    def compute_columns(self, indices: IntArray) -> FloatArray:
        """Return the columns of A at ``indices``, one in each row of a dense array."""
        columns = convert_to_dense(self._compute_uncentered_columns(indices))
        return columns - np.outer(self._v[indices], self._u)

    def make_column_cache(self) -> ColumnCache:
        """Return an empty cache for the columns of A."""
        if self.rows.data.is_sparse and len(self.b) > _MAX_DENSE_COLUMN_LENGTH:
            return SparseColumnCache(self._compute_uncentered_columns, self._u, self._v)
        return DenseColumnCache(self.compute_columns, len(self.b))

    def append_constant(self, weights: FloatArray) -> FloatArray:
        """Return ``weights``, followed by the constant's weight if there is a constant."""
        if not self.rows.has_constant:
            return weights
        constant = (self._mean_reward - self._v @ weights) * self._inverse_pivot
        return np.append(weights, constant)
