"""Feature selection, against known supports, Monte Carlo values and CVXPy."""

import tracemalloc

import cvxpy as cp
import matplotlib.pyplot as plt
import mountain_car
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.batch import active_set, centered_system, path_solvers
from proxrl_lib.batch.centered_system import CenteredSystem, TDRows
from proxrl_lib.batch.dantzig import DantzigPath
from proxrl_lib.batch.lars import LarsPath
from proxrl_lib.evaluation import penalty_search
from proxrl_lib.evaluation.standardization import replace_features

each_method = pytest.mark.parametrize("method", path_solvers.METHODS)
seeded = settings(derandomize=True, deadline=None, max_examples=8)
seeds = st.integers(0, 10**6)

RELEVANT, TRUE_WEIGHTS = [3, 11, 20], [2.0, -1.5, 1.0]


def make_log(seed=0, feature_count=30, row_count=900, noise=0.1, **options):
    """Independent Gaussian states, whose value uses only the features in RELEVANT."""
    rng = np.random.default_rng(seed)
    phi, phi_next = rng.normal(size=(2, row_count, feature_count))
    reward = (phi - 0.5 * phi_next)[:, RELEVANT] @ TRUE_WEIGHTS
    reward += noise * rng.normal(size=row_count)
    return prl.Transitions(phi, phi_next, reward, 0.5, **options)


def map_features(data, function):
    return replace_features(data, function(data.phi), function(data.phi_next))


def append_constant(rows):
    return np.c_[rows, np.ones(len(rows))]


def make_sparse_log(feature_count, row_count, seed=0):
    """Indicators, of which the first 30 are common, and a constant of weight 4."""
    rng = np.random.default_rng(seed)
    common = sparse.csr_array(rng.random((row_count + 1, 30)) < 0.1)
    shape = (row_count + 1, feature_count - 31)
    rare = sparse.random_array(shape, density=8 / feature_count, rng=rng) > 0
    phi = sparse.hstack([common, rare, np.ones((row_count + 1, 1))], format="csr")
    values = common[:, RELEVANT] @ TRUE_WEIGHTS + 4
    return prl.Transitions(phi[:-1], phi[1:], values[:-1] - 0.5 * values[1:], 0.5)


def test_one_hot_features_enter_by_the_size_of_their_reward():
    # A = I/2 and b = (3, 4)/2. At θ = 0 the correlations Aᵀb/‖b‖ are 0.3 and 0.4.
    data = prl.Transitions(np.eye(2), np.zeros((2, 2)), [3, 4], 0.9)
    assert prl.select_features(data, l1=0.41).support.tolist() == []
    selection = prl.select_features(data, l1=0.39)
    assert selection.support.tolist() == [1] and selection.l1 == 0.39
    assert selection.theta == pytest.approx([0, 4])
    assert prl.select_features(data, l1=0.3).predict([1, 1]) == pytest.approx(7)


@each_method
def test_recovers_the_relevant_features(method):
    selection = prl.select_features(make_log(), method)
    assert selection.support.tolist() == RELEVANT
    assert selection.theta[RELEVANT] == pytest.approx(TRUE_WEIGHTS, abs=0.02)


@pytest.mark.parametrize("is_truncated", [False, True])
def test_random_transitions_do_not_bias_the_score_towards_zero(is_truncated):
    # The true values have a larger mean squared TD error here than zero values have.
    rng = np.random.default_rng(0)
    phi, innovation = rng.normal(size=(2, 3000, 30))
    reward = (1 - 0.9 * 0.6) * phi[:, RELEVANT] @ TRUE_WEIGHTS
    truncated = np.full(3000, is_truncated)
    data = prl.Transitions(
        phi, 0.6 * phi + 0.8 * innovation, reward, 0.9, None, None, truncated
    )
    assert prl.select_features(map_features(data, append_constant)).support.tolist() == [
        *RELEVANT,
        30,
    ]


def test_noise_rewards_select_almost_nothing():
    sizes = []
    for seed in range(5):
        phi, reward = np.split(np.random.default_rng(seed).normal(size=(601, 41)), [40], 1)
        data = prl.Transitions(phi[:-1], phi[1:], reward[1:], 0.9)
        sizes.append(len(prl.select_features(data).support))
    assert np.median(sizes) == 0


@each_method
def test_zero_rewards_select_nothing(method):
    selection = prl.select_features(prl.domains.baird().sample(100), method)
    assert not selection.support.size and not selection.theta.any()


@each_method
def test_constant_feature_is_not_penalised(method):
    log = make_log()
    data = prl.Transitions(
        *map(append_constant, (log.phi, log.phi_next)), log.reward + 5, 0.5
    )
    selection = prl.select_features(data, method, l1=1e6)
    assert selection.support.tolist() == [30]
    assert selection.theta[30] == pytest.approx(data.reward.mean() / 0.5)


@each_method
def test_constant_feature_alone_gets_the_mean_value(method):
    data = prl.Transitions(np.full((30, 1), 2), np.full((30, 1), 2), np.ones(30), 0.9)
    assert prl.select_features(data, method).predict([2]) == pytest.approx(10)


@seeded
@given(seed=seeds, method=st.sampled_from(path_solvers.METHODS))
def test_units_and_offsets_do_not_change_the_selection(seed, method):
    rng = np.random.default_rng(seed)
    data = map_features(make_log(seed, row_count=300, noise=1), append_constant)
    units = 10 ** rng.uniform(-8, 8, 31) * rng.choice([-1, 1], 31)
    shifted = map_features(data, lambda rows: rows + np.append(np.full(30, 50), 0))
    converted = map_features(data, lambda rows: rows + np.append(np.full(30, 900), 0))
    converted = map_features(converted, lambda rows: rows * units)
    expected, actual = (prl.select_features(log, method) for log in (shifted, converted))
    assert actual.support.tolist() == expected.support.tolist()
    assert actual.predict(converted.phi) == pytest.approx(
        expected.predict(shifted.phi), abs=1e-6
    )


@each_method
def test_duplicate_and_zero_columns_are_not_selected(method):
    data = map_features(make_log(), lambda rows: np.c_[rows, -3 * rows, 0 * rows])
    assert prl.select_features(data, method).support.tolist() == RELEVANT


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.int64, np.float32, pd.DataFrame, sparse.csr_array]
)
@pytest.mark.parametrize("method", ["rotd", "omp_td"])
def test_input_type_does_not_change_the_result(convert, method):
    data = map_features(make_log(), np.round)
    actual = prl.select_features(map_features(data, convert), method).theta
    assert actual == pytest.approx(prl.select_features(data, method).theta)


@each_method
def test_given_penalty_gives_the_support_on_the_path(method):
    data = make_log(noise=5)
    searched = prl.select_features(data, method)
    (on_path,) = searched.path.weights[searched.path.l1 == searched.l1].toarray()
    support = prl.select_features(data, method, searched.l1).support
    assert support.tolist() == np.flatnonzero(on_path).tolist()
    assert set(searched.support) <= set(support)


def test_pruning_reaches_a_support_that_the_path_skips():
    # A cycle of ten states with one-hot features, and 200 features of noise.
    rng, values = np.random.default_rng(0), np.array([2, -1, 1, -2, 1, 2, -1, 1, -1, 2])
    states = np.arange(1501) % 10
    phi = np.c_[np.eye(10)[states], rng.normal(size=(1501, 200))]
    reward = values[states[:-1]] - 0.9 * values[states[1:]] + 0.1 * rng.normal(size=1500)
    selection = prl.select_features(prl.Transitions(phi[:-1], phi[1:], reward, 0.9))
    assert selection.support.tolist() == list(range(10))
    assert all(row.indices.tolist() != list(range(10)) for row in selection.path.weights)


@seeded
@given(seed=seeds, fraction=st.floats(0.05, 0.9), is_sparse=st.booleans())
def test_working_set_reaches_cvxpys_optimum(seed, fraction, is_sparse):
    rng = np.random.default_rng(seed)
    phi = append_constant(rng.normal(size=(201, 40)) * (rng.random((201, 40)) < 0.3))
    reward, ratio, terminated = (
        rng.normal(size=200),
        2 * rng.random(200),
        rng.random(200) < 0.1,
    )
    data = prl.Transitions(phi[:-1], phi[1:], reward, 0.9, ratio, terminated)
    A, b = data.moments.A, data.moments.b
    log = map_features(data, sparse.csr_array) if is_sparse else data
    system = CenteredSystem(TDRows(log, has_constant=True), np.ones(200, bool))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(path_solvers, "_INITIAL_WORKING_SET_LIMIT", 0)
        patch.setattr(centered_system, "_MAX_DENSE_COLUMN_LENGTH", 0)
        solver = path_solvers.WorkingSetSolver(system)
    l1 = fraction * solver.max_l1
    weights = solver.solve(l1)

    theta = cp.Variable(41)
    objective = cp.norm(A @ theta - b) + l1 * cp.norm1(theta[:-1])
    minimum = cp.Problem(cp.Minimize(objective), [A[-1] @ theta == b[-1]]).solve(
        cp.CLARABEL
    )
    theta.value = system.append_constant(weights)
    assert objective.value == pytest.approx(minimum, rel=1e-6)
    schur_complement = A[:-1, :-1] - np.outer(A[:-1, -1], A[-1, :-1]) / A[-1, -1]
    support = np.flatnonzero(weights)
    assert solver.get_submatrix(support) == pytest.approx(
        schur_complement[np.ix_(support, support)]
    )


@seeded
@given(seed=seeds)
def test_dantzig_path_reaches_cvxpys_optimum(seed):
    moments = make_log(seed, feature_count=60, row_count=100, noise=3).moments
    A, b, theta = moments.A, moments.b, cp.Variable(60)
    path = DantzigPath(A, b)
    for l1 in np.abs(b).max() * np.array([0.5, 0.1, 0.01]):
        problem = cp.Problem(cp.Minimize(cp.norm1(theta)), [cp.abs(A @ theta - b) <= l1])
        actual = path.solve(l1).theta
        assert np.abs(actual).sum() == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-6)
        assert np.abs(A @ actual - b).max() <= l1 * (1 + 1e-7)


@seeded
@given(seed=seeds)
def test_dantzig_is_feasible_with_badly_scaled_columns(seed):
    units = np.random.default_rng(seed).permutation(np.logspace(-7, 0, 30))
    data = map_features(make_log(seed, noise=0), lambda rows: rows * units)
    theta = prl.dantzig_lstd(data, 0).theta * units
    assert theta[RELEVANT] == pytest.approx(TRUE_WEIGHTS, rel=1e-4)


@seeded
@given(seed=seeds)
def test_lars_path_continues_to_the_fixed_point_of_a_fresh_start(seed):
    data = make_log(seed, row_count=60, noise=3)
    path = LarsPath(data.moments.A, data.moments.b)
    for l1 in np.geomspace(2, 0.01, 12):
        assert path.solve(l1).theta == pytest.approx(prl.lars_td(data, l1).theta)


@pytest.mark.parametrize("method", ["rotd", "omp_td"])
def test_100_000_sparse_features_need_no_square_matrix(method):
    data = make_sparse_log(100_000, 6000)
    tracemalloc.start()
    selection = prl.select_features(data, method)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert selection.support.tolist() == [*RELEVANT, 99_999]
    assert selection.theta[selection.support] == pytest.approx([*TRUE_WEIGHTS, 4])
    assert peak_bytes < 200e6
    with pytest.raises(ValueError, match="method='lars_td' forms a matrix"):
        prl.select_features(data, "lars_td")


@pytest.mark.parametrize("method", ["rotd", "lars_td", "omp_td"])
def test_mountain_car_values_match_monte_carlo_on_new_states(method):
    basis = prl.features.RadialGrids(*mountain_car.BOUNDS, sides=[2, 4, 8, 16, 32])
    selection = prl.select_features(mountain_car.collect_log(basis, 5000, seed=1), method)
    states = mountain_car.collect_log(np.asarray, 3000, seed=99).phi[::10]
    expected = mountain_car.simulate_values(states)
    error = np.linalg.norm(selection.predict(basis(states)) - expected)
    assert error <= 0.12 * np.linalg.norm(expected) and len(selection.support) <= 300


@pytest.mark.parametrize("method", ["rotd", "omp_td"])
def test_barely_active_features_do_not_get_huge_weights(method):
    basis = prl.features.RadialGrids(*mountain_car.BOUNDS, sides=[2, 4, 8, 16, 32])
    for seed in (3, 8, 10):  # logs in which the car rests against the wall
        selection = prl.select_features(mountain_car.collect_log(basis, 500, seed), method)
        assert np.abs(selection.theta).max() < 1e4  # every value is within [−100, 0]


@pytest.mark.parametrize("method", ["rotd", "lars_td", "omp_td"])
@pytest.mark.parametrize("seed", range(4))
def test_recovers_the_weights_with_more_features_than_rows(method, seed):
    # A shift register of 400 bits. Near 100 features, LARS-TD's path keeps reversing.
    rng = np.random.default_rng(seed)
    phi = rng.choice([-1.0, 1.0], (200, 400))
    phi_next = np.roll(phi, 1, axis=1)
    reward = (phi - 0.9 * phi_next)[:, RELEVANT] @ TRUE_WEIGHTS + 0.1 * rng.normal(size=200)
    selection = prl.select_features(prl.Transitions(phi, phi_next, reward, 0.9), method)
    assert selection.theta[RELEVANT] == pytest.approx(TRUE_WEIGHTS, abs=0.03)
    assert np.abs(np.delete(selection.theta, RELEVANT)).sum() < 0.05
    assert np.diff(selection.path.weights.indptr).max() < 80


@pytest.mark.parametrize("seed", [3, 2004, 2005])
def test_a_support_is_not_credited_with_features_that_only_the_folds_have(seed):
    # On these logs each fold's path reaches the 20 features before the whole log's.
    rng, weights = np.random.default_rng(seed), np.resize([1.0, -1.0], 20)
    phi = rng.standard_normal((1501, 1500))
    values = phi[:, :20] @ weights
    reward = values[:-1] - 0.9 * values[1:] + rng.standard_normal(1500)
    selection = prl.select_features(prl.Transitions(phi[:-1], phi[1:], reward, 0.9))
    assert selection.theta[:20] == pytest.approx(weights, abs=0.2)


def test_omp_td_search_stops_when_refits_increase_the_correlations():
    # Independent successive states at γ = 0.99 make LSTD on a large support unstable.
    rng = np.random.default_rng(0)
    phi, phi_next = rng.normal(size=(2, 300, 1000))
    data = prl.Transitions(phi, phi_next, rng.normal(size=300), 0.99)
    searched = prl.select_features(data, "omp_td")
    unlimited = prl.select_features(data, "omp_td", l1=searched.path.l1[-1])
    assert np.diff(searched.path.weights.indptr).max() < 200 < len(unlimited.support)


def test_omp_td_raises_if_a_given_threshold_selects_too_many_features(monkeypatch):
    monkeypatch.setattr("proxrl_lib.evaluation.selection.MAX_SUPPORT_SIZE", 3)
    assert prl.select_features(make_log(), "omp_td", l1=0.05).support.tolist() == RELEVANT
    with pytest.raises(prl.ConvergenceError, match="more than 3 features at l1=1e-09"):
        prl.select_features(make_log(), "omp_td", l1=1e-9)


def test_solver_failure_raises(monkeypatch):
    monkeypatch.setattr(active_set, "_MAX_ITERATIONS", 1)
    monkeypatch.setattr(path_solvers, "_MAX_RESTARTS", 1)
    with pytest.raises(prl.ConvergenceError, match="duality gap"):
        prl.select_features(make_log())


def test_values_that_are_not_sparse_raise(monkeypatch):
    monkeypatch.setattr(penalty_search, "MAX_SUPPORT_SIZE", 1)
    with pytest.raises(prl.ConvergenceError, match="not sparse"):
        prl.select_features(make_log())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "lasso"}, ValueError, "method must be one of"),
        ({"l1": -1}, ValueError, "l1 must be positive"),
        ({"l1": np.nan}, ValueError, "l1 must be finite"),
        ({"l1": "auto"}, ValueError, "l1 must be a number"),
        ({"data": make_log(row_count=14)}, ValueError, "too few to cross-validate"),
        (
            {"data": map_features(make_log(), np.zeros_like)},
            ValueError,
            "data has no feature",
        ),
        ({"data": prl.domains.baird()}, TypeError, "data must be Transitions"),
    ],
)
def test_bad_input_names_the_argument(options, error, message):
    with pytest.raises(error, match=message):
        prl.select_features(**{"data": make_log()} | options)


@pytest.mark.parametrize("l1", [None, 0.01])
def test_plot_shows_the_path_and_marks_the_penalty(l1):
    selection = prl.select_features(make_log(), l1=l1)
    figure = selection.plot()
    figure.canvas.draw()
    *curves, marker = figure.axes[0].lines
    assert len(curves) == len(set(selection.path.weights.indices))
    assert marker.get_xdata()[0] == selection.l1
    plt.close(figure)
