"""Accuracy and processor time of ``select_features``, against known values and supports."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import proxrl_lib as prl
from proxrl_lib._typing import FloatArray
from tests import mountain_car

from .formatting import format_table

FIRST_SEED = 2000
RELEVANT_COUNT = 20
RADIAL = prl.features.RadialGrids(*mountain_car.BOUNDS, sides=[2, 4, 8, 16, 32])


class Problem(NamedTuple):
    """A log, and the features and true values of test states that are not from it."""

    data: prl.Transitions
    test_features: FloatArray | sparse.csr_array
    test_values: FloatArray
    is_sparse: bool  # whether only the first RELEVANT_COUNT features have weight


@cache
def simulate_test_states() -> tuple[FloatArray, FloatArray]:
    states = mountain_car.collect_log(np.asarray, 10_000, seed=0).phi[::10]
    return states, mountain_car.simulate_values(states)


def make_mountain_car(basis: prl.features.Basis, row_count: int, seed: int) -> Problem:
    states, values = simulate_test_states()
    data = mountain_car.collect_log(basis, row_count, seed)
    return Problem(data, basis(states), values, is_sparse=False)


def make_sparse_problem(data: prl.Transitions, weights: FloatArray) -> Problem:
    """Return the problem whose error is the relative distance of θ from ``weights``."""
    theta = np.pad(weights, (0, data.n_features - RELEVANT_COUNT))
    return Problem(data, sparse.eye_array(len(theta), format="csr"), theta, is_sparse=True)


def make_noisy_chain(seed: int) -> Problem:
    """A cycle of 20 states with one-hot features, beside 1,000 features of pure noise."""
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, 1], RELEVANT_COUNT) * rng.uniform(1, 2, RELEVANT_COUNT)
    states = np.cumsum(rng.random(5001) < 0.9) % RELEVANT_COUNT
    mean_reward = values - 0.9 * (0.9 * np.roll(values, -1) + 0.1 * values)
    phi = np.c_[np.eye(RELEVANT_COUNT)[states], rng.standard_normal((5001, 1000))]
    reward = mean_reward[states[:-1]] + 0.1 * rng.standard_normal(5000)
    return make_sparse_problem(prl.Transitions(phi[:-1], phi[1:], reward, 0.9), values)


def make_gaussian_states(seed: int) -> Problem:
    """Chapter 14's off-policy problem, with 20 relevant features and 1,000 others."""
    rng, weights = np.random.default_rng(seed), np.resize([1.0, -1.0], RELEVANT_COUNT)
    phi, innovation = rng.standard_normal((2, 5000, 1020))
    is_correlated = rng.random(5000) < 0.5
    phi_next = np.where(is_correlated[:, None], 0.8 * phi + 0.6 * innovation, innovation)
    reward = 0.46 * phi[:, :RELEVANT_COUNT] @ weights + rng.standard_normal(5000)
    data = prl.Transitions(phi, phi_next, reward, 0.9, np.where(is_correlated, 1.5, 0.5))
    return make_sparse_problem(data, weights)


def make_wide_log(seed: int) -> Problem:
    """100,000 indicators, of which each row has 2 of the first 200 and 18 of the rest."""
    rng, size = np.random.default_rng(seed), 100_000
    columns = np.c_[
        rng.integers(0, 200, (size + 1, 2)), rng.integers(200, size, (size + 1, 18))
    ]
    rows = np.repeat(np.arange(size + 1), 20)
    phi = sparse.csr_array((np.ones(len(rows)), (rows, columns.ravel()))).sign()
    weights = np.resize([1.0, -1.0], RELEVANT_COUNT)
    values = phi[:, :RELEVANT_COUNT] @ weights
    reward = values[:-1] - 0.9 * values[1:] + 0.5 * rng.standard_normal(size)
    return make_sparse_problem(prl.Transitions(phi[:-1], phi[1:], reward, 0.9), weights)


# Each problem has a number of seeds for each method.
TEN_SEEDS = {"rotd": 10, "lars_td": 10, "omp_td": 10}
PROBLEMS: dict[str, tuple[Callable[[int], Problem], dict[str, int]]] = {
    "mountain car, 1,365 radial features": (
        partial(make_mountain_car, RADIAL, 5000),
        TEN_SEEDS | {"dantzig_lstd": 2},
    ),
    "20 one-hot and 1,000 noise features": (make_noisy_chain, TEN_SEEDS),
    "20 of 1,020 Gaussian features": (make_gaussian_states, TEN_SEEDS),
    "mountain car, 648 tiles": (
        partial(make_mountain_car, prl.features.TileCoding(*mountain_car.BOUNDS), 5000),
        {"rotd": 3, "omp_td": 3},
    ),
    "mountain car, 100 Fourier features": (
        partial(make_mountain_car, prl.features.Fourier(*mountain_car.BOUNDS, 9), 5000),
        {"rotd": 3, "omp_td": 3},
    ),
    "20 of 100,000 sparse features, 100,000 rows": (
        make_wide_log,
        {"rotd": 1, "omp_td": 1},
    ),
}


def format_range(values: FloatArray, spec: str) -> str:
    low, high = format(min(values), spec), format(max(values), spec)
    return low if low == high else f"{low} to {high}"


def measure_method(
    make_problem: Callable[[int], Problem], method: str, seed_count: int
) -> list[str]:
    """Return the table cells of one method on one problem."""
    results = []
    for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
        data, features, values, is_sparse = make_problem(seed)
        start = time.process_time()
        selection = prl.select_features(data, method)
        seconds = time.process_time() - start
        error = np.linalg.norm(features @ selection.theta - values) / np.linalg.norm(values)
        recovered_count = np.sum(selection.support < RELEVANT_COUNT)
        results.append([error, len(selection.support), recovered_count, seconds])
    errors, sizes, recovered, times = np.array(results).T
    return [
        f"`{method}`",
        str(seed_count),
        format_range(errors, ".3f"),
        format_range(sizes, ".0f"),
        format_range(RELEVANT_COUNT - recovered, ".0f") if is_sparse else "",
        format_range(sizes - recovered, ".0f") if is_sparse else "",
        f"{np.median(times):.1f} s",
    ]


def measure_selection() -> str:
    """Return a Markdown table of ranges over seeds, and median processor times."""
    prl.select_features(make_mountain_car(RADIAL, 500, seed=0).data)  # compiles the solver
    with threadpool_limits(1):
        rows = [
            [name, *measure_method(make_problem, method, seed_count)]
            for name, (make_problem, seed_counts) in PROBLEMS.items()
            for method, seed_count in seed_counts.items()
        ]
    header = ["problem", "method", "seeds", "error", "selected", "missed", "false", "time"]
    return format_table(header, rows) + (
        "\nLogs have 5,000 rows unless stated. On mountain car, the error is relative to "
        "Monte Carlo values at the states of another log; the goal for the radial features "
        "is 0.12 with at most 300 selected. Elsewhere it is the relative distance from the "
        "true weights. Times are median processor times, summed over the cores.\n"
    )
