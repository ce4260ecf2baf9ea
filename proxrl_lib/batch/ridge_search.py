"""Chooses the ridge of a TD system by cross-validation."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .. import progress
from .._typing import FloatArray
from ..exceptions import ConvergenceError
from ..problems.transitions import Transitions
from .cross_validation import MIN_FOLD_ROWS, assign_folds, compute_return_errors
from .td_system import LinearSolution, TDSystem

FOLD_COUNT = 5
MIN_ROWS = FOLD_COUNT * MIN_FOLD_ROWS
# Ridges here are multiples of 1 / n, so that 1 is a prior as strong as one row.
_SMALL_RIDGES = np.logspace(0, -6, 13)
_LARGE_RIDGES = np.logspace(0.5, 4, 8)
# Above this ridge, only the sampling error can end the path.
_TYPICAL_RIDGE = 0.11
# The relative change in the values at which a smaller ridge is not worth trying.
_VALUE_TOLERANCE = 0.02
# A solve that does not converge is an error, unless an earlier change was this small.
_FALLBACK_VALUE_TOLERANCE = 5 * _VALUE_TOLERANCE
# The path ends after a minimum of the relative change, if that minimum is below this.
_MAX_CHANGE_AT_MINIMUM = 0.5
# Folds are left unused once this many rows are held out.
_MAX_VALIDATION_ROWS = 50_000
_FOLD_TOLERANCE = 1e-3
# The two feature scales are compared only if they differ by more than this factor.
_MIN_SCALE_RATIO = 10
# The square of an observed scale below this fraction of the estimate could underflow.
_MIN_SCALE_FRACTION = 1e-100
# The observed scale must lower the held-out loss by this many standard errors, estimated
# from blocks of rows, and by this fraction.
_MIN_GAIN_STANDARD_ERRORS = 3
_MIN_RELATIVE_GAIN = 0.02
_COMPARISON_BLOCKS = 20


class HeldOutFit(NamedTuple):
    """Each validation row's value, under weights fitted without its fold."""

    values: FloatArray
    weights: FloatArray  # one row for each fold


class RidgeSearch(NamedTuple):
    """The chosen ridge with its solution on all rows, and the reference ridge."""

    ridge: float
    solution: LinearSolution
    reference_ridge: float


class RidgeValidator:
    """Solves (A + ridge · diag(scale²))θ = b on the training rows of each fold.

    Attributes:
        rows: The indices of the validation rows.
        fold_fractions: The fraction of the log in each fold that is used.
        scale: The system's ``feature_scale``; or its ``feature_maximum``, if that
            predicts the validation rows significantly better.
    """

    def __init__(self, system: TDSystem) -> None:
        data, folds = system.data, assign_folds(system.data, FOLD_COUNT)
        fold_count = math.ceil(_MAX_VALIDATION_ROWS * FOLD_COUNT / len(data))
        used_folds = np.unique(folds)[:fold_count]
        self.system = system
        self.rows = np.flatnonzero(np.isin(folds, used_folds))
        self._fold_indices = np.searchsorted(used_folds, folds[self.rows])
        self.fold_fractions = np.bincount(folds)[used_folds] / len(data)
        self._training = system.split_folds([folds == fold for fold in used_folds])
        self._weights: dict[int, FloatArray] = {}
        self._fits: dict[float, HeldOutFit] = {}
        # Returns need no features. They stop at a fold's edge, where the weights change.
        is_edge = np.append(np.diff(folds) != 0, False)
        ones = np.ones((len(self.rows), 1))
        self._validation = Transitions(
            ones,
            ones,
            data.reward[self.rows],
            data.table.get_gamma(data.gamma, self.rows),
            data.ratio[self.rows],
            terminated=data.terminated[self.rows],
            truncated=(data.truncated | is_edge)[self.rows],
        )
        self.scale = self._choose_scale()

    def fit_folds(self, ridge: float) -> HeldOutFit:
        """Return the held-out values at ``ridge``."""
        if ridge not in self._fits:
            self._fits[ridge] = self._solve_folds(ridge * self.scale**2)
        return self._fits[ridge]

    def solve_all_rows(
        self, ridge: float, tolerance: float | None = None
    ) -> LinearSolution:
        """Return the solution on the whole log, warm-started from the folds'."""
        return self.system.solve(
            ridge * self.scale**2,
            initial_guess=self.fit_folds(ridge).weights.mean(axis=0),
            tolerance=tolerance,
        )

    def estimate_sampling_error(self, ridge: float) -> float:
        """Return the jackknife error norm of the values, or 0 if a fold is unused."""
        weights = self.fit_folds(ridge).weights
        if len(self.rows) < len(self.system.data):
            return 0.0
        deviations = self.system.phi @ (weights - weights.mean(axis=0)).T
        return np.sqrt(1 - 1 / len(weights)) * linalg.norm(deviations.ravel())

    def compute_td_errors(self, fit: HeldOutFit) -> FloatArray:
        """Return each validation row's TD error."""
        differences = self.system.differences.multiply_rows(
            self.rows, fit.weights.T, self._fold_indices
        )
        return self._validation.reward - differences

    def compute_return_errors(self, fit: HeldOutFit) -> FloatArray:
        """Return each validation row's λ-return minus its value."""
        td_errors = self.compute_td_errors(fit)[:, None]
        return compute_return_errors(self._validation, td_errors, self.system.trace)[:, 0]

    def _solve_folds(self, diagonal: FloatArray) -> HeldOutFit:
        for fold, training in enumerate(self._training):
            self._weights[fold] = training.solve(
                diagonal, initial_guess=self._weights.get(fold), tolerance=_FOLD_TOLERANCE
            ).weights
        weights = np.array(list(self._weights.values()))
        values = self.system.phi.multiply_rows(self.rows, weights.T, self._fold_indices)
        return HeldOutFit(values, weights)

    def _choose_scale(self) -> FloatArray:
        # A rare feature with a small maximum is either a tail or in a small unit. Only
        # in the second case do the held-out rows gain from a large weight on it.
        estimated, observed = self.system.feature_scale, self.system.feature_maximum
        is_similar = np.all(estimated <= _MIN_SCALE_RATIO * observed)
        if is_similar or observed.min() < _MIN_SCALE_FRACTION * estimated.min():
            return estimated
        try:
            observed_fit = self._solve_folds(observed**2 / len(self.system.data))
            estimated_fit = self._solve_folds(estimated**2 / len(self.system.data))
        except ConvergenceError:
            return estimated
        finally:
            self._weights.clear()
        with np.errstate(over="ignore", invalid="ignore"):
            observed_losses = self._compute_block_losses(observed_fit)
            estimated_losses = self._compute_block_losses(estimated_fit)
            gains = (estimated_losses - observed_losses) / estimated_losses.mean()
            standard_error = gains.std(ddof=1) / np.sqrt(_COMPARISON_BLOCKS)
        min_gain = max(_MIN_GAIN_STANDARD_ERRORS * standard_error, _MIN_RELATIVE_GAIN)
        return observed if gains.mean() > min_gain else estimated

    def _compute_block_losses(self, fit: HeldOutFit) -> FloatArray:
        """Return the sum of squared return errors in each block of validation rows."""
        blocks = np.array_split(self.compute_return_errors(fit), _COMPARISON_BLOCKS)
        return np.array([errors @ errors for errors in blocks])


def _has_change_stopped_falling(changes: list[float]) -> bool:
    """Return whether the last change is negligible, or the last two follow a minimum."""
    if changes[-1] <= _VALUE_TOLERANCE:
        return True
    earlier_minimum = min(changes[:-2])
    return earlier_minimum < min(changes[-2:]) and earlier_minimum < _MAX_CHANGE_AT_MINIMUM


def _fit_path(validator: RidgeValidator) -> tuple[FloatArray, int]:
    """Lower the ridge until its bias is below the sampling error, or stops falling.

    Returns:
        The ridges that were fitted, and the index of the reference ridge among them.
    """
    row_count = len(validator.system.data)
    ridges = _SMALL_RIDGES / row_count
    changes = [np.inf]  # the relative change in the values at each fitted ridge
    with progress.make_bar(None, "ridge search", " ridges") as bar:
        previous = validator.fit_folds(ridges[0]).values
        for ridge in ridges[1:]:
            try:
                values = validator.fit_folds(ridge).values
            except ConvergenceError:
                if min(changes) > _FALLBACK_VALUE_TOLERANCE:
                    raise
                break
            bar.update()
            change = linalg.norm(values - previous)
            changes.append(change / (linalg.norm(previous) or 1.0))
            previous = values
            # The remaining bias is about half of the change, since the grid ratio is √10.
            if change / 2 < validator.estimate_sampling_error(ridge):
                return ridges[: len(changes)], len(changes) - 1
            if ridge * row_count <= _TYPICAL_RIDGE and _has_change_stopped_falling(changes):
                break
    # Of ridges with equal changes, the smallest is the reference.
    reference_index = len(changes) - 1 - int(np.argmin(changes[::-1]))
    return ridges[: len(changes)], reference_index


def search_ridge(validator: RidgeValidator) -> RidgeSearch:
    """Return the ridge whose held-out values are nearest to common λ-returns.

    The returns bootstrap from the held-out values at one reference ridge, which is small
    enough to have little bias. If each candidate supplied its own returns, a large ridge
    would win by shrinking their variance.
    """
    system = validator.system
    ridges, reference_index = _fit_path(validator)
    reference = validator.fit_folds(ridges[reference_index])
    returns = reference.values + validator.compute_return_errors(reference)
    reference_ridge = float(ridges[reference_index])

    def score_ridge(ridge: float) -> float:
        return linalg.norm(validator.fit_folds(ridge).values - returns)

    scores = [score_ridge(ridge) for ridge in ridges]
    # Extend the grid while its largest ridge is the best.
    for ridge in _LARGE_RIDGES / len(system.data):
        if np.argmin(scores) > 0 or scores[0] == scores[1]:
            break
        ridges = np.append(ridge, ridges)
        scores.insert(0, score_ridge(ridge))
    # Off-policy, A + ridge can be nearly singular on all rows though on no fold. So a
    # candidate's score is the worse of its folds' and its final solution's.
    best_score, best = np.inf, None
    for index in np.argsort(scores):
        if scores[index] >= best_score:
            break
        solution = validator.solve_all_rows(ridges[index])
        values = (system.phi @ solution.weights)[validator.rows]
        score = max(scores[index], linalg.norm(values - returns))
        if score < best_score:
            best_score = score
            best = RidgeSearch(float(ridges[index]), solution, reference_ridge)
    if best is None:
        raise ConvergenceError("no ridge has a finite held-out score; rescale data.reward")
    return best
