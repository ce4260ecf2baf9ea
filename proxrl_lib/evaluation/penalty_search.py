"""Chooses a support by cross-validation along the regularisation path."""

from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .. import progress
from .._typing import BoolArray, FloatArray, IntArray
from ..batch.blas_threads import limit_blas_threads
from ..batch.centered_system import CenteredSystem, TDRows
from ..batch.linear_solvers import factorize_matrix
from ..batch.path_solvers import REFIT_RIDGE, make_path_solver
from ..batch.threads import map_in_threads
from ..exceptions import ConvergenceError
from .projected_score import ProjectedScorer

FOLD_COUNT = 3
# The path ends at the first support that is larger than this.
MAX_SUPPORT_SIZE = 2000
# The ratio of the last possible penalty to the first.
_MIN_PENALTY_FRACTION = 1e-6
# Each decrease of log l1 is in this range, and aims to grow the support by this factor.
_MIN_LOG_STEP, _MAX_LOG_STEP = 0.05, 0.5
_SUPPORT_GROWTH = 1.25
# Added to both sizes, so that the first few features do not count as fast growth.
_SUPPORT_SIZE_OFFSET = 5
# A step is at most the last one divided by this.
_MIN_RELATIVE_GROWTH = 0.6
# Supports up to max(_MIN_BUDGET, n / _ROWS_PER_FEATURE) are compared by score alone.
_MIN_BUDGET, _ROWS_PER_FEATURE = 100, 20
# Pruning thresholds, as fractions of the largest contribution of a feature to the values.
_THRESHOLD_FRACTIONS = 0.7 ** np.arange(1, 15)
# A smaller support is preferred within this many standard errors of the best score. The
# customary 1 drops relevant features, which costs far more than keeping false ones.
_STANDARD_ERROR_TOLERANCE = 0.5
# The path continues to twice the chosen support's size, plus this many features.
_OVERSHOOT_MARGIN = 250
# It ends earlier at this multiple of that size, or of the budget if that is larger.
_MAX_BUDGET_OVERSHOOT = 1.25
# With more features than rows, the path ends at this many features for each row of a fold.
# Nearer 1, A is almost singular on the support, and LARS-TD's path may not terminate.
_MAX_FEATURES_PER_ROW = 0.4


class RegularizationPath(NamedTuple):
    """The solutions on the whole log at each penalty, and their cross-validated scores.

    Attributes:
        l1: The penalties, in decreasing order.
        weights: A sparse row for each penalty, with each feature's penalised weight times
            its scale. The constant feature's entry is zero.
        scores: The mean squared projected error of the refits against held-out λ-returns.
        standard_errors: The standard error of each score's difference from the best.
    """

    l1: FloatArray
    weights: sparse.csr_array
    scores: FloatArray
    standard_errors: FloatArray


class SearchResult(NamedTuple):
    """The chosen ``support``, the penalty ``l1`` that gave it, and the ``path``."""

    support: IntArray
    l1: float
    path: RegularizationPath


class _PathFit:
    """A path on some rows of the log, with LSTD refits within its latest support."""

    def __init__(self, rows: TDRows, method: str, is_included: BoolArray) -> None:
        self.system = CenteredSystem(rows, is_included)
        self.solver = make_path_solver(self.system, method)

    def refit_weights(self, support: IntArray) -> FloatArray:
        """Return LSTD's weights, the constant's included, on ``support``."""
        weights = np.zeros(len(self.system.b))
        if support.size:
            ridge = REFIT_RIDGE / self.system.row_count * np.eye(len(support))
            matrix = self.solver.get_submatrix(support) + ridge
            apply_inverse, _ = factorize_matrix(matrix, np.ones(len(support)))
            weights[support] = apply_inverse(self.system.b[support])
        return self.system.append_constant(weights)

    def compute_contributions(self, support: IntArray) -> FloatArray:
        """Return the standard deviation of each feature's term in the refitted values."""
        phi = self.system.rows.phi[:, support]
        variance = (phi**2).mean(axis=0) - phi.mean(axis=0) ** 2
        return np.abs(self.refit_weights(support)[support]) * np.sqrt(np.abs(variance))


class _Fold(_PathFit):
    """A path on the training rows, whose refits are scored on the other rows."""

    def __init__(self, rows: TDRows, method: str, blocks: IntArray, index: int) -> None:
        is_held_out = blocks % FOLD_COUNT == index
        super().__init__(rows, method, ~is_held_out)
        self.scorer = ProjectedScorer(
            rows.data[is_held_out], blocks[is_held_out], rows.has_constant
        )
        self.support: IntArray = np.zeros(0, np.intp)

    def add_solution(self, weights: FloatArray, candidate_size: int | None) -> None:
        """Add the support of ``weights``, cut to its ``candidate_size`` largest."""
        self.support = np.flatnonzero(weights)
        order = np.argsort(-np.abs(weights[self.support]), stable=True)
        candidate = np.sort(self.support[order[:candidate_size]])
        self.scorer.add_candidate(self.refit_weights(candidate))

    def add_thresholds(self, thresholds: FloatArray) -> None:
        """Add the latest support, pruned at each threshold, as candidates."""
        contributions = self.compute_contributions(self.support)
        for threshold in thresholds:
            pruned = self.support[contributions > threshold]
            self.scorer.add_candidate(self.refit_weights(pruned))


class _Comparison(NamedTuple):
    chosen_index: int
    scores: FloatArray
    standard_errors: FloatArray


def _compare_supports(
    folds: list[_Fold], supports: list[IntArray], row_count: int
) -> _Comparison:
    """Choose the smallest of ``supports`` whose score is close to the best.

    Where values are smooth but not sparse, the score improves slowly without end. So a
    support over the budget is best only if it cuts the root mean square error in
    proportion to its size.
    """
    fold_scores = [fold.scorer.compute_block_scores() for fold in folds]
    block_scores = np.hstack(fold_scores) / row_count
    scores = block_scores.sum(axis=1)
    sizes = np.array([len(support) for support in supports])
    inflation = np.maximum(sizes / _compute_budget(row_count), 1) ** 2
    best_index = np.argmin(scores * inflation)
    best = block_scores[best_index]
    # One outlying block would make any difference as large as its own standard error.
    deviations = np.minimum((block_scores - best).std(axis=1, ddof=1), best.std(ddof=1))
    standard_errors = np.sqrt(len(best)) * deviations
    is_acceptable = (
        scores - scores[best_index] <= _STANDARD_ERROR_TOLERANCE * standard_errors
    )
    index = np.argmin(np.where(is_acceptable, sizes, np.inf))
    return _Comparison(int(index), scores, standard_errors)


def _compute_budget(row_count: int) -> float:
    return max(_MIN_BUDGET, row_count / _ROWS_PER_FEATURE)


def _choose_log_step(last_step: float, supports: list[IntArray]) -> float:
    """Return the next decrease of log l1, aiming at ``_SUPPORT_GROWTH`` per penalty.

    RO-TD's whole path can lie within a factor of three in l1, or span six decades.
    """
    if len(supports) == 1:
        return _MIN_LOG_STEP
    previous_size = len(supports[-2]) + _SUPPORT_SIZE_OFFSET
    size = len(supports[-1]) + _SUPPORT_SIZE_OFFSET
    relative_growth = np.log(size / previous_size) / np.log(_SUPPORT_GROWTH)
    step = last_step / max(relative_growth, _MIN_RELATIVE_GROWTH)
    return float(np.clip(step, _MIN_LOG_STEP, _MAX_LOG_STEP))


def _follow_path(
    full: _PathFit, folds: list[_Fold]
) -> tuple[FloatArray, list[sparse.csr_array]]:
    """Return the penalties and the weights, from θ = 0 until the score stops improving."""
    row_count, max_l1 = full.system.row_count, full.solver.max_l1
    l1, log_step, max_size = max_l1, _MIN_LOG_STEP, 0.0
    is_underdetermined = len(full.system.b) > row_count
    max_useful_size = len(full.system.b) - 1.0
    if is_underdetermined:
        fold_row_count = min(fold.system.row_count for fold in folds)
        max_useful_size = _MAX_FEATURES_PER_ROW * fold_row_count
    penalties, weights, supports = [], [], []
    solvers, entry_count = [fit.solver for fit in (full, *folds)], full.system.rows.phi.size
    # The paths take the cores, so BLAS must not.
    with (
        limit_blas_threads(),
        progress.make_bar(None, "select_features", " penalties") as bar,
    ):
        while True:
            penalties.append(l1)
            # OMP-TD's support can jump to every feature, far beyond the end of the path.
            size_limit = _SUPPORT_GROWTH * max_size
            # A fold may have a larger max_l1, but must score an empty support as empty.
            solve = methodcaller("solve", l1 if l1 < max_l1 else np.inf, size_limit)
            solution, *fold_solutions = map_in_threads(solve, solvers, entry_count)
            weights.append(sparse.csr_array(solution[None]))
            supports.append(weights[-1].indices)
            # The folds can hold every relevant feature while the whole log's support lacks
            # some. Only supports of the same size are then comparable.
            lacks_common_feature = np.all(fold_solutions, axis=0)[solution == 0].any()
            must_match_size = lacks_common_feature or is_underdetermined
            candidate_size = len(supports[-1]) if must_match_size else None
            for fold, fold_solution in zip(folds, fold_solutions, strict=True):
                fold.add_solution(fold_solution, candidate_size)
            bar.update()

            comparison = _compare_supports(folds, supports, row_count)
            size = len(supports[comparison.chosen_index])
            # The score is not monotone, so the path goes well beyond the chosen support.
            max_size = min(
                2 * size + _OVERSHOOT_MARGIN,
                _MAX_BUDGET_OVERSHOOT * max(size, _compute_budget(row_count)),
                MAX_SUPPORT_SIZE,
                max_useful_size,
            )
            log_step = _choose_log_step(log_step, supports)
            l1 *= np.exp(-log_step)
            if len(supports[-1]) > max_size or l1 <= _MIN_PENALTY_FRACTION * max_l1:
                return np.array(penalties), weights


def search_support(rows: TDRows, method: str, blocks: IntArray) -> SearchResult:
    """Return the best of the path's supports, and of prunings of its last support.

    A weak relevant feature may enter the path only after many irrelevant ones. The refit
    gives those tiny weights, so thresholding it can reach a support that the path skips.
    ``blocks`` numbers the groups of rows that are held out together, from zero.
    """
    full = _PathFit(rows, method, np.ones(len(blocks), bool))
    folds = [_Fold(rows, method, blocks, index) for index in range(FOLD_COUNT)]
    penalties, weights = _follow_path(full, folds)
    supports = [row.indices for row in weights]

    contributions = full.compute_contributions(supports[-1])
    thresholds = contributions.max(initial=0) * _THRESHOLD_FRACTIONS
    supports += [weights[-1].indices[contributions > threshold] for threshold in thresholds]
    for fold in folds:
        fold.add_thresholds(thresholds)

    index, scores, standard_errors = _compare_supports(folds, supports, len(blocks))
    if MAX_SUPPORT_SIZE < len(supports[index]) < rows.feature_count:
        raise ConvergenceError(
            f"the held-out score still improves at {len(supports[index]):,} features, so "
            "the values of data are not sparse: use evaluate_policy, or pass l1"
        )
    count = len(penalties)
    path = RegularizationPath(
        penalties,
        sparse.vstack(weights, format="csr"),
        scores[:count],
        standard_errors[:count],
    )
    return SearchResult(supports[index], float(penalties[min(index, count - 1)]), path)
