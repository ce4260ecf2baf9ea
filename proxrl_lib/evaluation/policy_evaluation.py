"""One call from a log to a value function, with an interval for its start value."""

import math
import textwrap
from dataclasses import dataclass

import numpy as np

from .._typing import FloatArray
from .._validation import check_scalar
from ..batch.ridge_search import MIN_ROWS, RidgeValidator, search_ridge
from ..batch.td_system import LinearSolution, TDSystem, check_residual
from ..problems.eligibility import state_trace
from ..problems.predictor import LinearPredictor
from ..problems.transitions import Transitions, check_termination
from .importance_sampling import estimate_by_importance_sampling
from .interval import compute_interval

# The range of the ridge at which the interval is computed, as multiples of 1 / n.
_INTERVAL_RIDGES = (1e-3, 0.1)
_MAX_UNOBSERVED_FRACTION = 0.02
_MIN_EFFECTIVE_EPISODES = 10
# Rows of features that are scaled to at most 1 differ if their projections differ by more.
_PROJECTION_TOLERANCE = 1e-4
# The range of the number of significant digits that are printed.
_MIN_DIGITS, _MAX_DIGITS = 3, 8
_LINE_WIDTH = 88


@dataclass(frozen=True, eq=False, repr=False)
class PolicyEvaluation(LinearPredictor):
    """The target policy's estimated value function, and its value at the start.

    Attributes:
        theta: The weights, which solve (A + ridge · diag(feature_scale²))θ = b. If a
            feature has a large offset, the ridge and the scale apply to it once centred.
        ridge: The ridge that was chosen or given.
        feature_scale: Each feature's largest absolute value in the log. A rare feature
            that may be the tail of a local basis function gets at least the typical one.
        relative_residual: The norm of that system's residual over the norm of b, with
            each equation divided by its feature's root mean square. At most 1e-4.
        start_value: The mean estimated value of the states in which episodes start:
            row 0, and each row after a terminated or truncated one.
        confidence_interval: An approximate 95% interval, (low, high), for the start
            value. It allows for sampling error and for the estimator's bias, but not for
            approximation error: it is an interval for what these features would give
            with unlimited data.
        importance_sampling_estimate: The weighted per-decision estimate of the start
            value, which uses no features. NaN if the log cannot provide it.
        notes: Why a result is NaN, and other warnings.
    """

    theta: FloatArray
    ridge: float
    feature_scale: FloatArray
    relative_residual: float
    start_value: float
    confidence_interval: tuple[float, float]
    importance_sampling_estimate: float
    notes: list[str]

    def __repr__(self) -> str:
        low, high = self.confidence_interval
        digits = _count_digits(self.start_value, high - low)
        heading = (
            f"PolicyEvaluation(start value {self.start_value:.{digits}g}, 95% interval "
            f"{low:.{digits}g} to {high:.{digits}g}; importance sampling "
            f"{self.importance_sampling_estimate:.3g}; ridge {self.ridge:.2g})"
        )
        paragraphs = [heading, *(f"- {note}" for note in self.notes)]
        return "\n".join(
            textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ") for text in paragraphs
        )


def _count_digits(value: float, width: float) -> int:
    """Return the significant digits of ``value`` that show two digits of ``width``."""
    if not 0 < width < abs(value):
        return _MIN_DIGITS
    digits = math.ceil(math.log10(abs(value) / width)) + 2
    return min(max(digits, _MIN_DIGITS), _MAX_DIGITS)


def _count_unmarked_ends(system: TDSystem) -> int:
    """Return how many unflagged rows have a φ′ that differs from the next row's φ."""
    # One random projection compares the rows, with no copy of the features.
    direction = np.random.default_rng(0).normal(size=len(system.active))
    direction = system.expand_weights(direction / system.feature_maximum)
    data = system.data
    gaps = abs((data.phi @ direction)[1:] - (data.phi_next @ direction)[:-1])
    is_unmarked_end = (gaps > _PROJECTION_TOLERANCE) & data.table.trace_mask[:-1]
    return int(np.count_nonzero(is_unmarked_end))


def _estimate_without_features(system: TDSystem) -> tuple[float, list[str]]:
    """Return the importance-sampling estimate or NaN, and the notes on it."""
    if unmarked_count := _count_unmarked_ends(system):
        return math.nan, [
            f"After {unmarked_count:,} unflagged rows the next row does not start from "
            "phi_next, so there is no importance-sampling estimate. start_value is only "
            "as right as the flags: mark each end as terminated or truncated."
        ]
    data = system.data
    estimate = estimate_by_importance_sampling(data)
    if estimate.unobserved_fraction > _MAX_UNOBSERVED_FRACTION:
        return math.nan, [
            "There is no importance-sampling estimate: episodes are truncated, or reach "
            f"a ratio of 0, with {estimate.unobserved_fraction:.0%} of the discounted "
            "horizon unobserved."
        ]
    if len(data.episode_starts) == 1 and np.any(data.ratio != 1):
        return math.nan, [
            "There is no importance-sampling estimate: in a single episode the normalised "
            "weights are all 1, and the return is the behaviour's."
        ]
    if estimate.effective_episodes < _MIN_EFFECTIVE_EPISODES:
        return estimate.value, [
            "The importance-sampling estimate has an effective sample size of only "
            f"{estimate.effective_episodes:.0f}, so it is noisy and may be biased."
        ]
    return estimate.value, []


def _solve_with_interval(
    validator: RidgeValidator, ridge: float | None
) -> tuple[float, LinearSolution, tuple[float, float]]:
    """Return the ridge, the solution, and an interval computed at a small ridge."""
    system = validator.system
    low, high = (multiple / len(system.data) for multiple in _INTERVAL_RIDGES)
    if ridge is None:
        ridge, solution, reference_ridge = search_ridge(validator)
        interval_ridge = min(reference_ridge, high)
    else:
        solution = system.solve(ridge * validator.scale**2)
        interval_ridge = min(max(ridge, low), high)
    check_residual(solution)
    weights = solution.weights if interval_ridge == ridge else None
    return ridge, solution, compute_interval(validator, interval_ridge, weights)


def evaluate_policy(
    data: Transitions, *, ridge: float | None = None, trace_decay: float = 0.0
) -> PolicyEvaluation:
    """Estimate the target policy's values from a log, by LSTD with a cross-validated ridge.

    The folds hold whole episodes, or contiguous blocks of a long one. Sparse rows may
    have any number of features, and take memory in proportion to their nonzeros.

    Args:
        data: The transitions, dense or sparse.
        ridge: The ridge on weights in the units of ``feature_scale``, which skips the
            search. It is ``lstd``'s ridge if each feature's largest absolute value is 1.
        trace_decay: λ, from 0 to 1. A larger one lowers the approximation error, and
            off-policy raises the variance.

    Returns:
        The weights, the start value with its interval, and a second estimate of the
        start value by importance sampling.

    Raises:
        ValueError: If ``ridge`` is omitted and ``data`` has fewer than 25 rows.
        ConvergenceError: If the system is not solved to a relative residual of 1e-4.

    >>> import proxrl_lib as prl
    >>> chain = prl.domains.boyan()  # the true start value is -24
    >>> result = prl.evaluate_policy(chain.sample(5000, sampling="trajectory"))
    >>> low, high = result.confidence_interval
    >>> round(result.start_value), low < -24 < high
    (-24, True)
    """
    if not isinstance(data, Transitions):
        raise TypeError(f"data must be Transitions, not {type(data).__name__}")
    trace_decay = check_scalar("trace_decay", trace_decay, 0, 1)
    ridge = None if ridge is None else check_scalar("ridge", ridge, 0)
    if ridge is None and len(data) < MIN_ROWS:
        raise ValueError(
            f"data has {len(data)} rows, which is too few to cross-validate: "
            f"collect at least {MIN_ROWS}, or pass ridge"
        )
    check_termination(data)
    if not data.ratio.any():
        raise ValueError("data.ratio is 0 in every row, so no row describes the target")

    system = TDSystem(data, state_trace, trace_decay)
    if not system.root_mean_square.any():
        raise ValueError("data.phi is 0 in every row, so it can represent no values")
    estimate, notes = _estimate_without_features(system)
    if ridge is not None and len(data) < MIN_ROWS:
        scale, low, high = system.feature_scale, -math.inf, math.inf
        solution = system.solve(ridge * scale**2)
        check_residual(solution)
        notes.append(f"The interval is unbounded: it needs at least {MIN_ROWS} rows.")
    else:
        validator = RidgeValidator(system)
        ridge, solution, (low, high) = _solve_with_interval(validator, ridge)
        scale = validator.scale
    if not (data.ratio * data.reward).any():
        low, high = -math.inf, math.inf
        notes.append(
            "The interval is unbounded: no row with a positive ratio has a reward."
        )

    theta = system.expand_weights(solution.weights)
    start_value = float(np.mean((data.phi @ theta)[data.episode_starts]))
    feature_scale = np.ones(data.n_features)
    feature_scale[system.active] = scale
    return PolicyEvaluation(
        column_labels=data.column_labels,
        theta=theta,
        ridge=ridge,
        feature_scale=feature_scale,
        relative_residual=solution.relative_residual,
        start_value=start_value,
        confidence_interval=(min(low, start_value), max(high, start_value)),
        importance_sampling_estimate=estimate,
        notes=notes,
    )
