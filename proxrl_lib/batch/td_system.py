"""The TD system Aθ = b of a log, held as a dense matrix, a sparse one or an operator."""

import copy
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .. import progress
from .._typing import BoolArray, FloatArray
from ..exceptions import ConvergenceError
from ..problems.centering import Centering, find_centering
from ..problems.column_statistics import compute_column_statistics, find_used_columns
from ..problems.eligibility import Trace
from ..problems.matrices import SPARSE_DENSITY, convert_to_dense, scale_rows
from ..problems.moments import MAX_DENSE_FEATURES
from ..problems.row_blocks import RowSlice, split_rows
from ..problems.traces import (
    accumulate_backward,
    accumulate_forward,
    compute_trace_recursion,
)
from ..problems.transitions import Transitions
from .factored_rows import FactoredMatrix, FactoredRows, factor_rows
from .feature_scale import estimate_feature_scale
from .lazy_rows import LazyRows
from .linear_solvers import (
    SHORT_SOLVE_PRODUCTS,
    LUPreconditioner,
    Operator,
    compute_relative_residual,
    factorize_matrix,
    solve_iteratively,
)
from .threads import map_in_threads

RESIDUAL_TOLERANCE = 1e-4
# Sparse rows with more active features get a Krylov solve. With no ridge the limit is
# higher, because only a dense factorization gives the least-squares solution.
_MAX_DIRECT_FEATURES = 300
_MAX_DIRECT_FEATURES_WITHOUT_RIDGE = 2_000
_MAX_PRODUCTS = 10_000
# The relative residuals at which a short solve stops, without and with LU factors.
_SHORT_SOLVE_TOLERANCE = 1e-6
_PRECONDITIONED_TOLERANCE = 1e-9
# One solve to this relative residual is often cheaper than LU factors.
_LOOSE_TOLERANCE = 1e-3
_SMALL_NONZERO_COUNT = 2_000_000
_MIN_PRECONDITIONER_RIDGE = 1e-3  # times 1 / n


class LinearSolution(NamedTuple):
    """The active features' weights, and the rank of the system if it was factorized."""

    weights: FloatArray
    relative_residual: float
    rank: int | None


def _check_finite(*vectors: FloatArray) -> None:
    if not np.isfinite(vectors).all():
        raise ValueError("A or b overflows: lower trace_decay, or rescale the features")


def _report_progress(blocks: list[RowSlice]) -> Iterator[RowSlice]:
    # Creating a bar costs more than a small system's only block.
    if len(blocks) == 1:
        yield from blocks
        return
    with progress.make_bar(len(blocks), "TD system", " blocks") as bar:
        for block in blocks:
            yield block
            bar.update()


class TDSystem:
    """A = EᵀD / n and b = Eᵀr / n, where E has the traces as rows and D has φ − γφ′.

    Features that are zero in every row are removed. The representation depends on the
    number of nonzeros and not on the container, so dense and sparse logs agree.

    Attributes:
        centering: The basis of every other attribute. Unless ``center`` is false, it
            removes the large offsets of features.
        active: The indices of the remaining features. Vectors are indexed like it.
        feature_scale: An estimate of each active feature's largest absolute value.
        feature_maximum: Its largest absolute value in φ, or that estimate if this is 0.
        root_mean_square: Each active feature's root mean square.
        vector: b.
    """

    def __init__(
        self, data: Transitions, trace: Trace, trace_decay: float, center: bool = True
    ) -> None:
        self.data, self.trace = data, trace
        self.row_weights = np.full(len(data), 1 / len(data))
        # eₜ = gain[t] φₜ + memory[t] eₜ₋₁
        self.gain, self.memory, _ = compute_trace_recursion(
            data.table, data.gamma, trace, trace_decay
        )
        self.has_memory = bool(self.memory.any())

        statistics = compute_column_statistics(data.phi)
        self.centering = find_centering(data.phi, statistics) if center else Centering()
        if self.centering.shift is not None:
            statistics = self.centering.compute_statistics(data.phi)
        discount = data.discounts
        is_active = statistics.maximum > 0
        if not is_active.all():
            is_active |= find_used_columns(data.phi_next, discount > 0)
        if not is_active.any():
            is_active[0] = True  # LAPACK rejects an empty matrix
        self.active = np.flatnonzero(is_active)
        self.feature_scale = estimate_feature_scale(statistics, len(data))[is_active]
        maximum = statistics.maximum[is_active]
        self.feature_maximum = np.where(maximum > 0, maximum, self.feature_scale)
        self.root_mean_square = np.sqrt(statistics.total_square[is_active] / len(data))

        self._nonzero_count = int(statistics.nonzero_count.sum())
        self.is_sparse = self._nonzero_count < SPARSE_DENSITY * len(data) * len(self.active)
        self.phi: FactoredRows | LazyRows
        self.differences: FactoredRows | LazyRows
        if self.is_sparse:
            self.phi, self.differences = factor_rows(data, self.centering, self.active)
        else:
            self.phi = LazyRows(data, self.centering, self.active)
            self.differences = LazyRows(data, self.centering, self.active, discount)
        self._matrix: Operator | None = None
        self._preconditioner: LUPreconditioner | None = None
        with np.errstate(over="ignore", invalid="ignore"):
            self.vector = self.sum_traces(data.reward * self.row_weights)
        _check_finite(self.vector, self.root_mean_square)

    @property
    def matrix(self) -> Operator:
        """A. It is built on first use, unless ``split_folds`` has built it from parts."""
        if self._matrix is None:
            with np.errstate(over="ignore", invalid="ignore"):
                return self._set_matrix(self._build_matrix())
        return self._matrix

    def _set_matrix(self, matrix: Operator) -> Operator:
        _check_finite(matrix @ (1 / self.feature_scale))
        self._matrix = matrix
        return matrix

    def sum_traces(self, coefficients: FloatArray) -> FloatArray:
        """Return Eᵀ coefficients, by running the trace's recursion backwards."""
        if self.has_memory:
            coefficients = coefficients.copy()
            accumulate_backward(coefficients[:, None], self.memory[1:])
        return self.sum_features(self.gain * coefficients)

    def multiply_traces(self, weights: FloatArray) -> FloatArray:
        """Return E weights: the inner product of each row's trace with ``weights``."""
        products = self.gain * (self.phi @ weights)
        if self.has_memory:
            accumulate_forward(products[:, None], self.memory)
        return products

    def sum_features(self, coefficients: FloatArray) -> FloatArray:
        """Return Φᵀ coefficients."""
        return self.phi.sum_rows(coefficients)

    def is_direct(self, has_ridge: bool) -> bool:
        """Return whether a solve factorizes a dense matrix."""
        if not self.is_sparse:
            return len(self.active) <= MAX_DENSE_FEATURES
        if has_ridge:
            return len(self.active) <= _MAX_DIRECT_FEATURES
        return len(self.active) <= _MAX_DIRECT_FEATURES_WITHOUT_RIDGE

    def _build_matrix(self) -> Operator:
        if self.is_direct(has_ridge=True):
            return self._sum_dense_products(self.row_weights)
        if not self._is_one_step_matrix_small:
            is_factored = self.is_sparse and not self.has_memory
            return self._factors.make_operator() if is_factored else self._make_operator()
        one_step = self._factors.multiply_out()
        self._set_preconditioner(one_step)
        return self._make_operator() if self.has_memory else one_step

    def _set_preconditioner(self, one_step: sparse.csr_array) -> None:
        # Traces fill A in, but A for λ = 0 remains a good preconditioner.
        min_diagonal = _MIN_PRECONDITIONER_RIDGE * self.feature_maximum**2 / len(self.data)
        self._preconditioner = LUPreconditioner(one_step, min_diagonal)

    @cached_property
    def _factors(self) -> FactoredMatrix:
        """The factors of the whole log's A for λ = 0, if the rows are sparse."""
        return self._compute_factors(self.row_weights)

    @cached_property
    def _is_one_step_matrix_small(self) -> bool:
        """Whether A for λ = 0 is sparse, with about as few nonzeros as Φ and D together."""
        limit = max(3 * self._nonzero_count, _SMALL_NONZERO_COUNT)
        return self.is_sparse and (
            len(self.active) ** 2 <= limit
            or self._factors.estimate_nonzero_count() <= limit
        )

    def _make_operator(self) -> LinearOperator:
        if self.is_sparse and not self.has_memory:
            return self._compute_factors(self.row_weights).make_operator()

        def multiply(x: FloatArray) -> FloatArray:
            return self.sum_traces(self.row_weights * (self.differences @ x))

        def multiply_transpose(x: FloatArray) -> FloatArray:
            return self.differences.sum_rows(self.row_weights * self.multiply_traces(x))

        shape = (len(self.active),) * 2
        return LinearOperator(shape, multiply, multiply_transpose, dtype=float)

    def _compute_factors(self, row_weights: FloatArray) -> FactoredMatrix:
        """Return Eᵀ diag(row_weights) D for λ = 0, if the rows are sparse."""
        assert isinstance(self.phi, FactoredRows)
        assert isinstance(self.differences, FactoredRows)
        return self.phi.sum_products(self.gain * row_weights, self.differences)

    def _sum_dense_products(self, row_weights: FloatArray) -> FloatArray:
        """Return Eᵀ diag(row_weights) D."""
        if self.is_sparse and not self.has_memory:
            return self._compute_factors(row_weights).multiply_out().toarray()
        # Traces are dense, so only one block of them is held at a time.
        feature_count = len(self.active)
        transpose = np.zeros((feature_count, feature_count))
        last_trace = np.zeros(feature_count)
        for block in _report_progress(split_rows(len(row_weights), feature_count)):
            weights = row_weights[block]
            # Rows of weight 0 are skipped. If there are none, a slice avoids a copy.
            offsets = slice(None) if weights.all() else np.flatnonzero(weights)
            rows = block if isinstance(offsets, slice) else block.start + offsets
            if not (self.has_memory or weights.any()):
                continue
            if self.has_memory:
                traces = convert_to_dense(scale_rows(self.phi[block], self.gain[block]))
                traces[0] += self.memory[block.start] * last_trace
                accumulate_forward(traces, self.memory[block])
                last_trace = traces[-1]
                weighted = scale_rows(traces[offsets], row_weights[rows])
            else:
                weighted = scale_rows(self.phi[rows], row_weights[rows] * self.gain[rows])
            transpose += self.differences[rows].T @ weighted
        return transpose.T

    def _build_parts(self, masks: list[BoolArray]) -> list[Operator] | None:
        """Return the term of A from each mask's rows, or None if A is an operator."""
        weights = [self.row_weights * mask for mask in masks]
        if self.is_direct(has_ridge=True):
            return list(map(self._sum_dense_products, weights))
        if self.has_memory or not self._is_one_step_matrix_small:
            return None
        return map_in_threads(
            lambda x: self._compute_factors(x).multiply_out(), weights, self._nonzero_count
        )

    def split_folds(self, masks: list[BoolArray]) -> list[Self]:
        """Return the system without the rows of each disjoint mask, still over all n."""
        # A sum of parts saves a second product of every row.
        is_summed = self._matrix is None
        other_masks = [~np.any(masks, axis=0)] if is_summed else []
        with np.errstate(over="ignore", invalid="ignore"):
            parts = self._build_parts([*other_masks, *masks])
            if parts and is_summed:
                whole = sum(parts[1:], parts[0])
                del parts[0]  # that of the rows in no mask
                self._set_matrix(whole)
                if isinstance(whole, sparse.csr_array):
                    self._set_preconditioner(whole)
            whole = self.matrix  # the folds share its preconditioner
            systems = []
            for mask in masks:
                system = copy.copy(self)
                system.row_weights = self.row_weights * ~mask
                system.vector = self.sum_traces(self.data.reward * system.row_weights)
                system._matrix = whole - parts.pop(0) if parts else system._make_operator()
                systems.append(system)
        return systems

    def get_dense_matrix(self) -> FloatArray:
        """Return A as an array."""
        if isinstance(self.matrix, LinearOperator):
            return self._sum_dense_products(self.row_weights)
        return convert_to_dense(self.matrix)

    def expand_weights(self, weights: FloatArray) -> FloatArray:
        """Return θ: ``weights`` for the active features, in the log's own basis."""
        theta = np.zeros(self.data.n_features)
        theta[self.active] = weights
        return self.centering.restore_weights(theta)

    def get_equilibration(self, diagonal: FloatArray) -> FloatArray:
        """Return the scale that gives C + diag(diagonal) a unit diagonal."""
        scale = np.hypot(self.root_mean_square, np.sqrt(diagonal))
        return np.where(scale > 0, scale, 1.0)

    def solve(
        self,
        diagonal: FloatArray,
        vector: FloatArray | None = None,
        *,
        transpose: bool = False,
        initial_guess: FloatArray | None = None,
        tolerance: float | None = None,
        max_products: int = _MAX_PRODUCTS,
        is_only_solve: bool = False,
    ) -> LinearSolution:
        """Solve (A + diag(diagonal)) x = vector, where ``vector`` defaults to b.

        ``is_only_solve`` tells that no later solve would reuse a factorization.

        Returns:
            The solution. A direct solve of a singular system gives the least-squares
            solution of least norm, whatever its residual.

        Raises:
            ConvergenceError: If a Krylov solve does not reach ``tolerance``, which
                defaults to ``RESIDUAL_TOLERANCE``.
        """
        matrix = self.matrix.T if transpose else self.matrix
        vector = self.vector if vector is None else vector
        scale = self.get_equilibration(diagonal)

        def make_solution(weights: FloatArray, rank: int | None = None) -> LinearSolution:
            residual = vector - matrix @ weights - diagonal * weights
            return LinearSolution(
                weights, compute_relative_residual(residual, vector, scale), rank
            )

        if self.is_direct(has_ridge=bool(diagonal.any())):
            shifted = self.get_dense_matrix() + np.diag(diagonal)
            apply_inverse, rank = factorize_matrix(
                shifted.T if transpose else shifted, scale
            )
            return make_solution(apply_inverse(vector), rank)

        run_krylov_method = partial(solve_iteratively, matrix, diagonal, vector, scale)
        preconditioner = self._preconditioner
        if preconditioner and is_only_solve and tolerance and tolerance >= _LOOSE_TOLERANCE:
            initial_guess = run_krylov_method(
                initial_guess, tolerance, SHORT_SOLVE_PRODUCTS
            )
            solution = make_solution(initial_guess)
            if solution.relative_residual <= tolerance:
                return solution
        inverse = preconditioner.get_inverse(diagonal, scale) if preconditioner else None
        # A short solve of a small log aims at extra digits. Only an ill-conditioned system
        # with no LU factors needs a long one, where a digit can cost thousands of products.
        short_tolerance = _PRECONDITIONED_TOLERANCE if inverse else _SHORT_SOLVE_TOLERANCE
        if self._nonzero_count > _SMALL_NONZERO_COUNT:
            short_tolerance = RESIDUAL_TOLERANCE
        weights = run_krylov_method(
            initial_guess,
            tolerance or short_tolerance,
            min(max_products, SHORT_SOLVE_PRODUCTS),
            partial(inverse, transpose=transpose) if inverse else None,
        )
        solution = make_solution(weights)
        tolerance = tolerance or RESIDUAL_TOLERANCE
        may_continue = not inverse and max_products > SHORT_SOLVE_PRODUCTS
        if solution.relative_residual > tolerance and may_continue:
            solution = make_solution(run_krylov_method(weights, tolerance, max_products))
        check_residual(solution, tolerance)
        return solution


def check_residual(solution: LinearSolution, tolerance: float = RESIDUAL_TOLERANCE) -> None:
    """Raise ``ConvergenceError`` unless the relative residual is within ``tolerance``."""
    if not solution.relative_residual <= tolerance:
        raise ConvergenceError(
            f"the TD system has a relative residual of {solution.relative_residual:.2g}, "
            f"above the tolerance of {tolerance:g}: A is singular or ill-conditioned. "
            "Increase ridge, or omit it to choose it by cross-validation"
        )
