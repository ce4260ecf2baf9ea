"""Least-squares TD."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from .._typing import FloatArray
from .._validation import check_positive, check_scalar
from ..exceptions import ConvergenceError
from ..problems.eligibility import Trace, state_trace
from ..problems.moments import Moments
from ..problems.predictor import LinearPredictor
from ..problems.protocol import Problem, compute_trace_moments
from ..problems.transitions import Transitions, check_termination
from .linear_solvers import compute_relative_residual, factorize_matrix
from .ridge_search import MIN_ROWS, RidgeValidator, search_ridge
from .td_system import LinearSolution, TDSystem

# A system is well-posed if, to first order, a ridge of 1 / n changes the weights by at
# most this multiple of their norm.
_MAX_SENSITIVITY = 10.0
_MAX_TRIAL_PRODUCTS = 300
# A given ridge on features with offsets takes a dense QR factorization.
_MAX_ROTATED_FEATURES = 2_000


@dataclass(frozen=True, eq=False)
class LstdFit(LinearPredictor):
    """The solution of a TD system.

    Attributes:
        theta: The weights.
        rank: The rank of the system, or None if a Krylov method solved it.
        ridge: The ridge that was given; or the one that was chosen, which is on the
            scale of ``evaluate_policy``'s, and is 0 for a well-posed system.
        relative_residual: The norm of the system's residual over that of b, with each
            equation divided by its feature's root mean square.
    """

    theta: FloatArray
    rank: int | None
    ridge: float = field(repr=False)
    relative_residual: float = field(repr=False)


def _solve_if_well_posed(system: TDSystem, scale: FloatArray) -> LinearSolution | None:
    """Return the solution with no ridge, or None if a tiny ridge would change it."""
    zeros = np.zeros(len(system.active))
    if system.is_direct(has_ridge=False):
        equilibration = system.get_equilibration(zeros)
        apply_inverse, rank = factorize_matrix(system.get_dense_matrix(), equilibration)
        weights = apply_inverse(system.vector)
        residual = compute_relative_residual(
            system.vector - system.matrix @ weights, system.vector, equilibration
        )
        solution = LinearSolution(weights, residual, rank)
        derivative = apply_inverse(scale**2 * weights)
    else:
        try:
            solution = system.solve(zeros, max_products=_MAX_TRIAL_PRODUCTS)
            derivative = system.solve(
                zeros,
                scale**2 * solution.weights,
                tolerance=1e-3,
                max_products=_MAX_TRIAL_PRODUCTS,
            ).weights
        except ConvergenceError:
            return None
    change, size = (abs(scale * x).max() for x in (derivative, solution.weights))
    return solution if change / len(system.data) <= _MAX_SENSITIVITY * size else None


def _choose_ridge(system: TDSystem) -> tuple[float, FloatArray, LinearSolution]:
    """Return the default ridge, the feature scale of its unit, and the solution."""
    if solution := _solve_if_well_posed(system, system.feature_scale):
        return 0.0, system.feature_scale, solution
    validator = RidgeValidator(system)
    is_rescaled = validator.scale is not system.feature_scale
    if is_rescaled and (solution := _solve_if_well_posed(system, validator.scale)):
        return 0.0, validator.scale, solution
    search = search_ridge(validator)
    return search.ridge, validator.scale, search.solution


def _rotate_moments(moments: Moments, centered: Moments) -> tuple[FloatArray, Moments]:
    """Return an orthogonal Q, and the moments of φQ, whose columns are not collinear.

    Unlike centring, a rotation keeps ridge · I diagonal.
    """
    scale = centered.scale
    factor = moments.centering.restore_rows(np.diag(scale))
    Q, R, pivots = linalg.qr(factor.T, pivoting=True)
    L = R.T[np.argsort(pivots)] / scale[:, None]  # φQ = φ̃L
    return Q, Moments(L.T @ centered.A @ L, L.T @ centered.b, L.T @ centered.C @ L)


def _solve_moments(moments: Moments, ridge: float) -> LstdFit:
    """Return the solution of (A + ridge · I)θ = b, by a dense factorization."""
    if not (np.isfinite(moments.A).all() and np.isfinite(moments.b).all()):
        raise ValueError("A or b overflows: lower trace_decay, or rescale the features")
    if moments.centered and ridge:
        rotation, rotated = _rotate_moments(moments, moments.centered)
        fit = _solve_moments(rotated, ridge)
        return replace(fit, theta=rotation @ fit.theta)
    if moments.centered:
        fit = _solve_moments(moments.centered, ridge)
        return replace(fit, theta=moments.centering.restore_weights(fit.theta))
    A, b = moments.A + ridge * np.eye(len(moments.b)), moments.b
    scale = np.hypot(moments.scale, np.sqrt(ridge))
    apply_inverse, rank = factorize_matrix(A, scale)
    theta = apply_inverse(b)
    return LstdFit(theta, rank, ridge, compute_relative_residual(b - A @ theta, b, scale))


def solve_td_system(
    data: Transitions,
    trace: Trace,
    trace_decay: float = 0.0,
    ridge: float | None = None,
    tolerance: float | None = None,
) -> LstdFit:
    """Return ``lstd``'s fit of a log for ``state_trace`` or ``action_trace``.

    The caller checks ``trace_decay``, ``ridge`` and ``tolerance``.
    """
    system = TDSystem(data, trace, trace_decay)
    if ridge and system.centering.shift is not None:
        # A given ridge penalises the weights of the original features.
        if data.n_features <= _MAX_ROTATED_FEATURES:
            moments = compute_trace_moments(data, trace_decay, trace)
            return _solve_moments(moments, ridge).with_labels(data)
        system = TDSystem(data, trace, trace_decay, center=False)
    if ridge is not None or len(data) < MIN_ROWS:
        ridge = ridge or 0.0
        diagonal = np.full(len(system.active), ridge)
        solution = system.solve(diagonal, tolerance=tolerance, is_only_solve=True)
    else:
        ridge, scale, solution = _choose_ridge(system)
        if tolerance and solution.rank is None and solution.relative_residual > tolerance:
            solution = system.solve(
                ridge * scale**2, initial_guess=solution.weights, tolerance=tolerance
            )
    rank = solution.rank
    if rank is not None and ridge > 0:
        rank += data.n_features - len(system.active)
    theta = system.expand_weights(solution.weights)
    return LstdFit(theta, rank, ridge, solution.relative_residual).with_labels(data)


def lstd(
    problem: Problem,
    trace_decay: float = 0.0,
    ridge: float | None = None,
    *,
    tolerance: float | None = None,
) -> LstdFit:
    """Solve the TD system Aθ = b, for transitions or exactly for an MDP.

    Args:
        problem: Transitions, dense or sparse and with any number of features, or an MDP.
        trace_decay: λ, from 0 to 1.
        ridge: A number solves (A + ridge · I)θ = b, so 0 is the textbook method. If
            omitted, the ridge is 0 unless the log leaves θ ill-determined, so that a
            ridge worth a hundredth of one row would change it by a tenth. Then it is
            cross-validated as in ``evaluate_policy``, which needs 25 rows.
        tolerance: The largest ``relative_residual`` to accept from a Krylov method. With
            a given ``ridge``, the method stops there. If omitted it is 1e-4, and a log
            with under two million nonzeros is solved to more digits where that is cheap.

    Returns:
        The weights, with the ridge and the residual. A singular system gets the
        least-squares solution of least norm, once features with a large offset are
        centred. Sparse rows with over 2,000 active features are solved by a Krylov method,
        which returns some exact solution.

    Raises:
        ValueError: If a log has ``gamma`` 1 and no terminated row.
        ConvergenceError: If a Krylov solve does not reach ``tolerance``.

    >>> import proxrl_lib as prl
    >>> prl.lstd(prl.Transitions([[1, 1]], [[1, 1]], [1], gamma=0.5))
    LstdFit(theta=array([1., 1.]), rank=1)
    """
    trace_decay = check_scalar("trace_decay", trace_decay, 0, 1)
    ridge = None if ridge is None else check_scalar("ridge", ridge, 0)
    tolerance = None if tolerance is None else check_positive("tolerance", tolerance)
    if tolerance and tolerance >= 1:
        raise ValueError(f"tolerance must be below 1, which θ = 0 meets, not {tolerance:g}")
    check_termination(problem)
    if isinstance(problem, Transitions):
        return solve_td_system(problem, state_trace, trace_decay, ridge, tolerance)
    moments = compute_trace_moments(problem, trace_decay)
    return _solve_moments(moments, ridge or 0.0).with_labels(problem)
