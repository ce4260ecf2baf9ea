"""LSTD's dense, sparse and matrix-free paths, and its default ridge."""

import tracemalloc
from functools import partial

import mountain_car
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.batch import linear_solvers, td_system
from proxrl_lib.batch.cross_validation import (
    assign_folds,
    compute_return_errors,
    compute_td_errors,
)
from proxrl_lib.batch.lstd import solve_td_system
from proxrl_lib.features import RadialGrids
from proxrl_lib.problems.eligibility import action_trace, state_trace
from proxrl_lib.problems.protocol import compute_trace_moments


def make_sparse_log(seed, feature_count, row_count, units=1.0):
    """Return off-policy episodes over states that each have two nonzero features."""
    rng = np.random.default_rng(seed)
    identity = sparse.eye_array(feature_count, format="csr")
    features = (identity + identity[rng.permutation(feature_count)] * 0.3) * units
    phi = sparse.csr_array(features)[rng.integers(feature_count, size=row_count + 1)]
    reward, ratio = rng.normal(1, 1, row_count), rng.uniform(0.5, 1.5, row_count)
    return prl.Transitions(
        phi[:-1], phi[1:], reward, 0.8, ratio, *(rng.random((2, row_count)) < 0.05)
    )


def solve_row_by_row(data, trace, trace_decay, ridge):
    phi, phi_next = data.phi.toarray(), data.phi_next.toarray()
    traces, previous = np.zeros(phi.shape), 0.0
    for t in range(len(data)):
        traces[t] = trace(previous, phi[t], data.ratio[t], data.gamma * trace_decay)
        previous = traces[t] * (not (data.terminated[t] or data.truncated[t]))
    phi_next[data.terminated] = 0
    A = traces.T @ (phi - data.gamma * phi_next) + len(data) * ridge * np.eye(phi.shape[1])
    return np.linalg.solve(A, traces.T @ data.reward)


@pytest.mark.parametrize("trace", [state_trace, action_trace])
@pytest.mark.parametrize("trace_decay", [0, 0.7])
@pytest.mark.parametrize("path", ["direct", "sparse LU", "Jacobi", "matrix-free"])
def test_each_path_agrees_with_a_loop_over_rows(path, trace_decay, trace, monkeypatch):
    if path == "Jacobi":
        monkeypatch.setattr(linear_solvers, "_MAX_LU_OPERATIONS", 0)
    if path == "matrix-free":
        monkeypatch.setattr(td_system.TDSystem, "_is_one_step_matrix_small", False)
    data = make_sparse_log(0, 60 if path == "direct" else 350, 5000)
    fit = solve_td_system(data, trace, trace_decay, 1e-4)
    assert (fit.rank is None) == (path != "direct")
    assert fit.relative_residual <= 1e-6
    assert_allclose(fit.theta, solve_row_by_row(data, trace, trace_decay, 1e-4), atol=1e-3)


@given(st.integers(0, 1000), st.sampled_from([0, 0.5]))
def test_well_posed_log_gets_no_ridge_in_any_units(seed, trace_decay):
    units = 10 ** np.random.default_rng(seed).uniform(-3, 3, 40)
    fit = prl.lstd(make_sparse_log(seed, 40, 4000, units), trace_decay)
    expected = solve_row_by_row(
        make_sparse_log(seed, 40, 4000), state_trace, trace_decay, 0
    )
    assert fit.ridge == 0
    assert_allclose(fit.theta * units, expected, rtol=1e-6)


def test_large_well_posed_log_gets_the_sample_means():
    rng = np.random.default_rng(0)
    states, reward = rng.integers(20_000, size=100_000), rng.normal(size=100_000)
    phi = sparse.eye_array(2**18, format="csr")[states]
    fit = prl.lstd(prl.Transitions(phi, phi, reward, gamma=0.5))
    means = np.bincount(states, reward)[states] / np.bincount(states)[states]
    assert_allclose(fit.predict(phi), 2 * means, atol=1e-5)


@pytest.mark.parametrize("ridge", [None, 1e-5])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-11])
@pytest.mark.parametrize("max_lu_operations", [0, 1e12])
def test_the_residual_meets_a_given_tolerance(
    ridge, tolerance, max_lu_operations, monkeypatch
):
    monkeypatch.setattr(linear_solvers, "_MAX_LU_OPERATIONS", max_lu_operations)
    phi = sparse.eye_array(2100, format="csr")[
        np.random.default_rng(0).permutation(21_000) % 2100
    ]
    reward = np.cos(np.arange(20_999))
    data = prl.Transitions(phi[:-1], phi[1:], reward, 0.9)
    fit = prl.lstd(data, ridge=ridge, tolerance=tolerance)
    td_errors = reward + (0.9 * phi[1:] - phi[:-1]) @ fit.theta
    scale = np.sqrt(phi[:-1].sum(axis=0) + fit.ridge * len(data))
    residual = td_errors @ phi[:-1] - fit.ridge * len(data) * fit.theta
    actual = np.linalg.norm(residual / scale) / np.linalg.norm(reward @ phi[:-1] / scale)
    assert actual <= tolerance


def test_a_loose_tolerance_needs_no_factorization(monkeypatch):
    monkeypatch.delattr(linear_solvers, "splu")
    data = make_sparse_log(0, 400, 4000)
    expected = solve_row_by_row(data, state_trace, 0.0, 1e-4)
    theta = prl.lstd(data, ridge=1e-4, tolerance=1e-3).theta
    assert np.linalg.norm(theta - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("tolerance", [0, -1, 1, np.nan])
def test_a_tolerance_outside_the_unit_interval_is_rejected(tolerance):
    with pytest.raises(ValueError, match="tolerance must"):
        prl.lstd(make_sparse_log(0, 5, 30), tolerance=tolerance)


def test_inconsistent_large_system_raises_without_a_ridge():
    phi = sparse.eye_array(2500, format="csr")
    with pytest.raises(prl.ConvergenceError, match="Increase ridge"):
        prl.lstd(prl.Transitions(phi, 2 * phi, np.ones(2500), gamma=0.5), ridge=0)


@pytest.mark.parametrize(
    "method",
    [
        prl.lstd,
        prl.evaluate_policy,
        prl.select_features,
        partial(prl.lars_td, l1=0.1),
        partial(prl.dantzig_lstd, l1=0.1),
        partial(prl.rotd_vr, l1=0.1),
    ],
)
def test_undiscounted_log_without_termination_is_rejected(method):
    phi = np.eye(2)[np.arange(101) % 2]
    data = prl.Transitions(phi[:-1], phi[1:], np.ones(100), 1, truncated=np.ones(100))
    with pytest.raises(ValueError, match="gamma=1 and no terminated row"):
        method(data)


def test_undiscounted_log_may_terminate_in_its_last_row_only():
    # The countdown is the true value. Most folds and chunks have no terminated row.
    countdown = np.arange(200.0, -1, -1)[:, None]
    data = prl.Transitions(
        countdown[:-1], countdown[1:], np.ones(200), 1, terminated=countdown[1:] == 0
    )
    assert prl.lstd(data).theta == pytest.approx([1])
    assert prl.evaluate_policy(data).start_value == pytest.approx(200, rel=0.05)
    assert prl.run(prl.td, data[:100], 0.005).theta == pytest.approx([1])


@pytest.mark.parametrize("trace_decay", [0, 0.5])
@pytest.mark.parametrize("variant", ["plain", "offset", "unused_column"])
@pytest.mark.parametrize(
    "method",
    [
        prl.lstd,
        prl.diagnose,
        compute_trace_moments,
        lambda data, trace_decay: prl.evaluate_policy(data, trace_decay=trace_decay),
        lambda data, _: (prl.mspbe(data, data.theta0), data.weighted_covariance),
    ],
)
def test_scratch_memory_is_a_fraction_of_phi(method, variant, trace_decay):
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(50_001, 150))
    phi[:, 0] = 1
    phi[:, 1] = {"plain": phi[:, 1], "offset": phi[:, 1] + 1e6, "unused_column": 0}[variant]
    data = prl.Transitions(phi[:-1], phi[1:], rng.normal(size=50_000), 0.9)
    method(data[:500], trace_decay)  # compilation allocates too
    tracemalloc.start()
    try:
        method(data, trace_decay)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < phi.nbytes / 2


def test_default_ridge_bounds_the_error_on_barely_active_features():
    basis = RadialGrids(*mountain_car.BOUNDS, (2, 4, 8, 16))
    data = mountain_car.collect_log(basis, 2000, seed=0)
    states = mountain_car.collect_log(np.copy, 4000, seed=1).phi[::10]
    values = mountain_car.simulate_values(states)
    fit = prl.lstd(data)
    assert np.linalg.norm(fit.predict(basis(states)) - values) < 0.2 * np.linalg.norm(
        values
    )
    # No true value exceeds 100 in magnitude, even in states far from the log.
    everywhere = basis(np.random.default_rng(0).uniform(*mountain_car.BOUNDS, (1000, 2)))
    assert abs(fit.predict(everywhere)).max() < 200
    assert abs(prl.lstd(data, ridge=0).predict(everywhere)).max() > 1000


@given(st.integers(0, 1000), st.integers(25, 300), st.sampled_from([0, 0.02, 0.3, 1]))
def test_folds_split_only_episodes_longer_than_a_fold(seed, row_count, end_probability):
    ends = np.random.default_rng(seed).random(row_count) < end_probability
    ones = np.ones((row_count, 1))
    data = prl.Transitions(ones, ones, ones, 0.9, terminated=ends)
    folds = assign_folds(data, 5)
    assert len(set(folds)) >= 3
    for episode in np.split(folds, np.flatnonzero(ends) + 1):
        assert len(set(episode)) <= 1 or len(episode) > row_count / 5


def test_return_error_is_the_lambda_return_minus_the_value():
    data = prl.Transitions(np.eye(2), [[0, 1], [0, 0]], [1, 2], 0.5, terminated=[0, 1])
    td_errors = compute_td_errors(data, np.array([[3], [4]]), np.array([[4], [0]]))
    first_return = 1 + 0.5 * (0.1 * 4 + 0.9 * 2)
    assert_allclose(compute_return_errors(data, td_errors), [[first_return - 3], [2 - 4]])
