"""The time that ``lstd`` and ``evaluate_policy`` take to an answer, against SciPy."""

from collections.abc import Callable
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib._typing import FloatArray
from proxrl_lib.batch.cross_validation import assign_folds
from proxrl_lib.batch.ridge_search import FOLD_COUNT, RidgeValidator, search_ridge
from proxrl_lib.batch.td_system import TDSystem
from proxrl_lib.features import Basis, Fourier, RadialGrids, TileCoding
from proxrl_lib.problems.eligibility import state_trace
from tests import mountain_car

from .batch_baselines import Method, cross_validate_ridge, solve_lstd
from .timing import Call, is_selected, run_benchmark
from .workloads import make_dense_transitions

SEED = 2000
TARGET = 2
VALUE_GAPS = {"1e-3": 1e-3, "1e-6": 1e-6}
MAX_MUTUAL_GAP = 2 * max(VALUE_GAPS.values())
# The tolerances that every solver may choose from, as multiples of the gap.
TOLERANCE_FACTORS = (3, 2, 1, 0.3, 0.1, 0.01)
# Each shape is a row count and a feature count.
SMALL_DENSE_SHAPES = ((100, 4), (7000, 8), (100_000, 20), (5000, 300))
RIDGE_IN_ROWS = 0.3
# Two cross-validations may choose neighbouring ridges.
CROSS_VALIDATED_GAP = 0.02


def make_hashed_log() -> prl.Transitions:
    """Return a million rows over 200,000 states, each with 8 of 2¹⁸ binary features."""
    rng, state_count = np.random.default_rng(SEED), 200_000
    columns, offsets = rng.integers(2**18, size=8 * state_count), np.arange(state_count + 1)
    features = sparse.csr_array(
        (np.ones(len(columns)), columns.astype(np.int32), 8 * offsets.astype(np.int32))
    )
    states = rng.integers(state_count, size=10**6 + 1)
    phi, reward = features[states], rng.normal(1, 1, state_count)[states[:-1]]
    return prl.Transitions(phi[:-1], phi[1:], reward, 0.9)


def make_car_log(basis: Basis, row_count: int) -> Callable[[], prl.Transitions]:
    return partial(mountain_car.collect_log, basis, row_count, SEED)


# Each log, with the methods that can solve it in under a minute.
SPARSE_LOGS = {
    "400,000 rows, 19,208 tiles": (
        cache(make_car_log(TileCoding(*mountain_car.BOUNDS, 48, 8), 400_000)),
        [Method("sparse LU"), Method("BiCGSTAB"), Method("GMRES")],
    ),
    "a million rows, 2¹⁸ hashed features": (
        cache(make_hashed_log),
        [Method("BiCGSTAB", assembles=False), Method("GMRES", assembles=False)],
    ),
}
DENSE_LOGS = {
    f"50,000 dense rows, {basis.n_features:,} {kind} features": (
        make_car_log(basis, 50_000),
        [Method("dense LU")],
    )
    for kind, basis in {
        "Fourier": Fourier(*mountain_car.BOUNDS, 15),
        "radial": RadialGrids(*mountain_car.BOUNDS, (2, 4, 8, 16, 32)),
    }.items()
}


def compute_value_gap(
    data: prl.Transitions, expected: ArrayLike, theta: ArrayLike
) -> float:
    values = data.phi @ np.asarray(expected)
    error = data.phi @ np.asarray(theta) - values
    return float(np.linalg.norm(error) / np.linalg.norm(values))


def benchmark_lstd(name: str, data: prl.Transitions, methods: list[Method]) -> None:
    ridge = RIDGE_IN_ROWS / len(data)
    expected = solve_lstd(data, ridge, methods[0], tolerance=1e-9)

    def solve_with_library(tolerance: float | None) -> FloatArray:
        return prl.lstd(data, ridge=ridge, tolerance=tolerance).theta

    def is_accurate(max_gap: float, theta: ArrayLike) -> bool:
        return compute_value_gap(data, expected, theta) <= max_gap

    def tune_tolerance(solve: Callable[[float], FloatArray], max_gap: float) -> Call | None:
        """Return ``solve`` at the loosest tolerance at which it reaches the gap, if any."""
        calls = (partial(solve, max_gap * factor) for factor in TOLERANCE_FACTORS)
        return next((call for call in calls if is_accurate(max_gap, call())), None)

    for gap_label, max_gap in VALUE_GAPS.items():
        tuned = {
            str(method): tune_tolerance(partial(solve_lstd, data, ridge, method), max_gap)
            for method in methods
        }
        baselines = {label: call for label, call in tuned.items() if call}
        ours = {", with `tolerance`": tune_tolerance(solve_with_library, max_gap)}
        if max_gap == max(VALUE_GAPS.values()):
            ours = {"": partial(solve_with_library, None), **ours}
        for suffix, call in ours.items():
            assert call and is_accurate(max_gap, call()), f"lstd misses {max_gap:g}"
            run_benchmark(
                f"{name}, to a value gap of {gap_label}{suffix}",
                {"ours": call, **baselines},
                lambda ours, theta: compute_value_gap(data, ours, theta) < MAX_MUTUAL_GAP,
                target=TARGET,
            )


def benchmark_dense_lstd(name: str, data: prl.Transitions) -> None:
    calls: dict[str, Call] = {
        "ours": lambda: prl.lstd(data).theta,
        "dense LU": partial(solve_lstd, data, 0.0, Method("dense LU"), 0.0),
    }
    run_benchmark(name, calls)


def benchmark_evaluation(name: str, data: prl.Transitions, methods: list[Method]) -> None:
    # The baselines are told which folds and ridges our search needs, and give no interval.
    validator = RidgeValidator(TDSystem(data, state_trace, 0.0))
    with patch.object(validator, "fit_folds", wraps=validator.fit_folds) as fit_folds:
        search = search_ridge(validator)
    ridges = sorted({call.args[0] for call in fit_folds.call_args_list}, reverse=True)
    folds = assign_folds(data, FOLD_COUNT)
    masks = [folds == fold for fold in np.unique(folds[validator.rows])]
    scale = np.ones(data.n_features)
    scale[validator.system.active] = validator.scale

    calls: dict[str, Call] = {"ours": lambda: prl.evaluate_policy(data).theta}
    for method in methods:
        calls[str(method)] = partial(
            cross_validate_ridge, data, masks, ridges, search.reference_ridge, scale, method
        )
    run_benchmark(
        name,
        calls,
        lambda ours, theta: compute_value_gap(data, ours, theta) < CROSS_VALIDATED_GAP,
        target=TARGET,
    )


def main() -> None:
    prl.progress.delay = np.inf
    for label, (make_log, methods) in SPARSE_LOGS.items():
        if is_selected(name := f"`lstd`, {label}"):
            benchmark_lstd(name, make_log(), methods)
    for row_count, feature_count in SMALL_DENSE_SHAPES:
        if is_selected(
            name := f"`lstd`, {row_count:,} dense rows, {feature_count} features"
        ):
            benchmark_dense_lstd(name, make_dense_transitions(feature_count, row_count))
    for label, (make_log, methods) in {**SPARSE_LOGS, **DENSE_LOGS}.items():
        if is_selected(name := f"`evaluate_policy`, {label}"):
            benchmark_evaluation(name, make_log(), methods)


if __name__ == "__main__":
    main()
