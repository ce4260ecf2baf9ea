"""A confidence interval for the mean value of the logged start states."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .._typing import FloatArray
from ..batch.cross_validation import assign_blocks
from ..batch.ridge_search import RidgeValidator
from ..batch.td_system import RESIDUAL_TOLERANCE
from ..problems.column_statistics import find_used_columns

CONFIDENCE = 0.95
# Long episodes are cut, so that the variance is estimated from at least this many blocks.
_MIN_BLOCKS = 40
_ADJOINT_TOLERANCE = 1e-3
# The estimate of the ridge's bias is itself shrunk, so this multiple of it is allowed for.
_RIDGE_BIAS_FACTOR = 2


class ErrorEstimate(NamedTuple):
    """A standard error, and the degrees of freedom with which it is estimated."""

    standard_error: float
    degrees_of_freedom: float


def estimate_error_of_sum(terms: FloatArray) -> ErrorEstimate:
    """Return the standard error of a sum of independent terms with a common mean.

    The degrees of freedom are Satterthwaite's, so a sum that is dominated by a few terms
    gets a wider interval.
    """
    deviations = terms - terms.mean()
    norm = linalg.norm(deviations)
    if norm == 0:
        return ErrorEstimate(0.0, np.inf)
    count = len(terms)
    # The relative variance of the sample variance, which is 2 / count for normal terms.
    relative_variance = np.sum((deviations / norm) ** 4) - 1 / count
    degrees_of_freedom = 2 / max(relative_variance, 2 / (count - 1))
    return ErrorEstimate(norm * np.sqrt(count / (count - 1)), degrees_of_freedom)


def compute_half_width(errors: list[ErrorEstimate]) -> float:
    """Return the half-width of Welch's t interval for a sum of independent errors."""
    standard_errors, degrees_of_freedom = np.array(errors).T
    total = linalg.norm(standard_errors)
    if total == 0:
        return 0.0
    combined = 1 / np.sum((standard_errors / total) ** 4 / degrees_of_freedom)
    return float(total * special.stdtrit(combined, (1 + CONFIDENCE) / 2))


def compute_interval(
    validator: RidgeValidator, ridge: float, weights: FloatArray | None
) -> tuple[float, float]:
    """Return an interval for the start value of the TD solution of unlimited data.

    With R the ridge's matrix, φ₀ the mean start feature and z = (A + R)⁻ᵀφ₀, the error of
    φ₀ᵀθ is Σₜ (zᵀeₜ)δₜ / n − zᵀRθ*: a sampling error and the ridge's bias.

    Args:
        validator: The log's system and folds.
        ridge: A positive ridge that is small enough for θ to stand in for θ*.
        weights: The solution at that ridge, if it is known.
    """
    if weights is None:
        weights = validator.solve_all_rows(ridge, RESIDUAL_TOLERANCE).weights
    system, data, rows = validator.system, validator.system.data, validator.rows
    diagonal = ridge * validator.scale**2
    starts = data.episode_starts
    start_weights = np.bincount(starts, minlength=len(data)) / len(starts)
    start_phi = system.sum_features(start_weights)
    start_values = (system.phi @ weights)[starts]
    adjoint = system.solve(
        diagonal, start_phi, transpose=True, tolerance=_ADJOINT_TOLERANCE
    ).weights

    # Held-out TD errors, because a fit with many features shrinks its own.
    td_errors = validator.compute_td_errors(validator.fit_folds(ridge))
    influence = system.multiply_traces(adjoint)[rows] * td_errors
    block_count = _MIN_BLOCKS * len(data) // len(rows)
    _, blocks = np.unique(assign_blocks(data, block_count)[rows], return_inverse=True)
    block_sums = np.bincount(blocks, influence)
    weight_error = estimate_error_of_sum(block_sums / np.sqrt(len(data) * len(rows)))
    start_state_error = estimate_error_of_sum(start_values / len(start_values))
    half_width = compute_half_width([weight_error, start_state_error])

    # The ridge alone sets the weight of a feature that is in no trace. Its true weight
    # may be as large as the largest one.
    is_unobserved = ~find_used_columns(data.phi, system.gain > 0)[system.active]
    sensitivity = abs(adjoint * diagonal / validator.scale)[is_unobserved].sum()
    half_width += sensitivity * abs(weights * validator.scale).max()

    corrections = [0.0, _RIDGE_BIAS_FACTOR * adjoint @ (diagonal * weights)]
    if len(rows) == len(data):
        # The jackknife estimates LSTD's bias of order 1 / n, which grows with the number
        # of features. Its first-order noise cancels only if every fold is used.
        changes = (validator.fit_folds(ridge).weights - weights) @ start_phi
        corrections.append(-(1 - validator.fold_fractions) @ changes)
    centres = start_values.mean() + np.array(corrections)
    return float(centres.min() - half_width), float(centres.max() + half_width)
