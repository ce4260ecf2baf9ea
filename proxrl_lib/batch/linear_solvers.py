"""Direct and Krylov solvers for a square system, equilibrated by a scale per unknown."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, gcrotmk, splu

from .. import progress
from .._typing import FloatArray
from ..problems.moments import RANK_TOLERANCE
from .blas_threads import limit_blas_threads

type Operator = FloatArray | sparse.csr_array | LinearOperator

# GCROT(m, k) stores about 2m + 2k vectors.
_GCROT_INNER_ITERATIONS = 20
# Orthogonalising this many vectors of a large system costs as much as a product. So its
# first attempt keeps fewer, which suffices if it is well conditioned.
_LARGE_SIZE, _LARGE_SUBSPACE_SIZES = 50_000, (10, 5)
SHORT_SOLVE_PRODUCTS = 400
_MAX_LU_OPERATIONS = 5e10
_MAX_DIAGONAL_RATIO = 40
_SINGLE_THREAD_SIZES = range(100, 1500)  # a smaller matrix gets one thread anyway


class Inverse(Protocol):
    """Applies the inverse of a factorized matrix, or of its transpose, to a vector."""

    def __call__(self, vector: FloatArray, transpose: bool = False) -> FloatArray: ...


def factorize_matrix(
    matrix: FloatArray, scale: FloatArray
) -> tuple[Callable[[FloatArray], FloatArray], int]:
    """Return a function that applies the pseudoinverse of ``matrix``, and its rank.

    The rank is that of ``matrix / outer(scale, scale)``, whose entries should be of
    order 1 at most. Least squares and least norm are in the unscaled coordinates.
    """
    scaled = matrix / scale / scale[:, None]
    # SciPy's BLAS threads would wait for the cores on which NumPy's are spinning.
    with limit_blas_threads() if len(scale) in _SINGLE_THREAD_SIZES else nullcontext():
        factors, pivots, _ = linalg.lapack.dgetrf(scaled)
    norm = max(np.linalg.norm(scaled, 1), 1.0)
    if linalg.lapack.dgecon(factors, norm)[0] > 100 * RANK_TOLERANCE:

        def apply_inverse(vector: FloatArray) -> FloatArray:
            return linalg.lapack.dgetrs(factors, pivots, vector / scale)[0] / scale

        return apply_inverse, len(scale)

    left, singular_values, right = np.linalg.svd(scaled)
    rank = int(np.sum(singular_values > RANK_TOLERANCE * max(singular_values[0], 1.0)))
    left_null_space, null_space = (
        np.linalg.qr(basis / scale[:, None])[0]
        for basis in (left[:, rank:], right[rank:].T)
    )

    def apply_pseudoinverse(vector: FloatArray) -> FloatArray:
        vector = vector - left_null_space @ (left_null_space.T @ vector)
        coordinates = left[:, :rank].T @ (vector / scale) / singular_values[:rank]
        solution = right[:rank].T @ coordinates / scale
        return solution - null_space @ (null_space.T @ solution)

    return apply_pseudoinverse, rank


def compute_relative_residual(
    residual: FloatArray, vector: FloatArray, scale: FloatArray
) -> float:
    """Return ‖residual / scale‖ / ‖vector / scale‖, or the numerator if ``vector`` is 0."""
    numerator, denominator = (
        linalg.norm(x / scale, check_finite=False) for x in (residual, vector)
    )
    return float(numerator / (denominator or 1.0))


def is_factorization_affordable(matrix: sparse.csr_array) -> bool:
    """Return whether a sparse LU factorization would take a few seconds at most.

    The estimate is the operation count of an envelope method in reverse Cuthill–McKee
    order. SuperLU's minimum-degree order usually needs fewer.
    """
    size = matrix.shape[0]
    pattern = abs(matrix) + abs(matrix.T) + sparse.eye_array(size)
    # Dense rows, such as a constant feature's, are eliminated last.
    is_kept = np.diff(pattern.indptr) <= 10 * np.sqrt(size)
    dense_count = size - is_kept.sum()
    widths = np.zeros(0)
    if is_kept.any():
        pattern = pattern[is_kept][:, is_kept]
        position = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
        first = np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1])
        widths = (position - first + dense_count).astype(float)
    return bool(widths @ widths + float(dense_count) ** 3 / 3 <= _MAX_LU_OPERATIONS)


def factorize_sparse_matrix(matrix: sparse.csr_array, scale: FloatArray) -> Inverse | None:
    """Return a function that applies the inverse of ``matrix``, or None if singular."""
    scaling = sparse.diags_array(1 / scale)
    try:
        # A's pattern is nearly symmetric, and diagonal pivots preserve that ordering.
        factors = splu(
            (scaling @ matrix @ scaling).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=1e-4,
            options={"SymmetricMode": True},
        )
    except RuntimeError:
        return None

    def apply_inverse(vector: FloatArray, transpose: bool = False) -> FloatArray:
        return factors.solve(vector / scale, "T" if transpose else "N") / scale

    return apply_inverse


class LUPreconditioner:
    """Sparse LU factors of ``matrix + diag(diagonal)``, reused for similar diagonals."""

    def __init__(self, matrix: sparse.csr_array, min_diagonal: FloatArray) -> None:
        self._matrix, self._min_diagonal = matrix, min_diagonal
        self._diagonal = np.zeros(len(min_diagonal))
        self._inverse: Inverse | None = None

    @cached_property
    def _is_affordable(self) -> bool:
        return is_factorization_affordable(self._matrix)

    def get_inverse(self, diagonal: FloatArray, scale: FloatArray) -> Inverse | None:
        """Return an approximate inverse, or None if factorizing fails or costs too much."""
        if not self._is_affordable:
            return None
        diagonal = np.maximum(diagonal, self._min_diagonal)
        ratios = self._diagonal / diagonal
        if ratios.max() > _MAX_DIAGONAL_RATIO or ratios.min() < 1 / _MAX_DIAGONAL_RATIO:
            self._diagonal, self._inverse = diagonal, None  # frees the old factors first
            shifted = self._matrix + sparse.diags_array(diagonal)
            self._inverse = factorize_sparse_matrix(shifted, scale)
        return self._inverse


def solve_iteratively(
    matrix: Operator,
    diagonal: FloatArray,
    vector: FloatArray,
    scale: FloatArray,
    initial_guess: FloatArray | None,
    tolerance: float,
    max_products: int,
    preconditioner: Callable[[FloatArray], FloatArray] | None = None,
) -> FloatArray:
    """Solve (matrix + diag(diagonal)) x = vector by GCROT, a restarted GMRES.

    Returns:
        The iterate at a relative residual of ``tolerance``, or after about
        ``max_products`` matrix-vector products. The caller must check its residual.
    """
    # A right-hand side of unit norm makes the iterates independent of its unit.
    norm, inverse_scale = linalg.norm(vector / scale) or 1.0, 1 / scale

    inner_count = outer_count = _GCROT_INNER_ITERATIONS
    is_first_attempt = preconditioner is None and max_products <= SHORT_SOLVE_PRODUCTS
    if is_first_attempt and len(vector) >= _LARGE_SIZE:
        inner_count, outer_count = _LARGE_SUBSPACE_SIZES

    def multiply(x: FloatArray) -> FloatArray:
        bar.update()
        x = x * inverse_scale
        product = matrix @ x
        product += np.multiply(diagonal, x, out=x)
        return np.multiply(product, inverse_scale, out=product)

    def precondition(x: FloatArray) -> FloatArray:
        return x if preconditioner is None else scale * preconditioner(scale * x)

    with (
        progress.make_bar(None, "TD system", " products") as bar,
        np.errstate(all="ignore"),
    ):
        x, _ = gcrotmk(
            LinearOperator(matrix.shape, multiply, dtype=float),
            vector / scale / norm,
            None if initial_guess is None else initial_guess * scale / norm,
            M=LinearOperator(matrix.shape, precondition, dtype=float),
            rtol=tolerance / 2,  # a margin for the drift of the recursive residual
            m=inner_count,
            k=outer_count,
            maxiter=max_products // inner_count,
        )
    return x * norm / scale
