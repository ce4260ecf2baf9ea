"""A discount for each row, against plain loops and exact semi-Markov values."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.batch.cross_validation import compute_return_errors
from proxrl_lib.batch.td_system import TDSystem
from proxrl_lib.evaluation.importance_sampling import estimate_by_importance_sampling
from proxrl_lib.problems.eligibility import action_trace, state_trace
from proxrl_lib.problems.traces import enumerate_transitions
from tests.online.schedule_probes import measure_rows

COLUMNS = ("phi", "phi_next", "reward", "gamma", "ratio", "terminated", "truncated")


def make_columns(seed=0, row_count=60, feature_count=4, density=1.0):
    """Return random arguments of Transitions, with some discounts of exactly 0 and 1."""
    rng = np.random.default_rng(seed)
    shape = (row_count + 1, feature_count)
    features = rng.normal(size=shape) * (rng.random(shape) < density)
    return {
        "phi": features[:-1],
        "phi_next": features[1:],
        "reward": rng.normal(size=row_count),
        "gamma": rng.uniform(-0.1, 1.1, row_count).clip(0, 1),
        "ratio": rng.uniform(0.2, 1.8, row_count),
        "terminated": rng.random(row_count) < 0.05,
        "truncated": rng.random(row_count) < 0.05,
    }


def make_log(columns, **changes):
    return prl.Transitions(**columns | changes)


def iterate_rows(columns, trace_decay, trace=state_trace):
    """Yield φ, φ − γφ′, r, γₜ₋₁eₜ₋₁ and eₜ for each row, from the definitions."""
    previous = np.zeros(columns["phi"].shape[1])
    for row in zip(*(columns[name] for name in COLUMNS), strict=True):
        phi, phi_next, reward, gamma, ratio, terminated, truncated = row
        if trace is state_trace:
            current = ratio * (trace_decay * previous + phi)
        else:
            current = ratio * trace_decay * previous + phi
        difference = phi if terminated else phi - gamma * phi_next
        yield phi, difference, reward, previous, current
        previous = 0 * current if terminated or truncated else gamma * current


def compute_reference_system(columns, trace_decay, trace=state_trace):
    rows = iterate_rows(columns, trace_decay, trace)
    _, differences, rewards, _, traces = map(np.array, zip(*rows, strict=True))
    return traces.T @ differences / len(rewards), traces.T @ rewards / len(rewards)


# A semi-Markov problem. In each of three states, option 0 lasts one time step and option 1
# lasts four. The last column of OPTION_TRANSITION is the probability of terminating.
OPTION_DISCOUNT = 0.9 ** np.array([1, 4])
OPTION_REWARD = np.array([[1.0, 3.0], [0.0, -1.0], [2.0, 5.0]])
OPTION_TRANSITION = np.array(
    [
        [[0.5, 0.5, 0.0, 0.0], [0.0, 0.2, 0.8, 0.0]],
        [[0.3, 0.2, 0.5, 0.0], [0.6, 0.0, 0.0, 0.4]],
        [[0.0, 0.5, 0.2, 0.3], [0.2, 0.0, 0.0, 0.8]],
    ]
)
TARGET = np.array([0.6, 0.4])
OPTION_VALUES = np.linalg.solve(
    np.eye(3) - np.einsum("o,sot->st", TARGET * OPTION_DISCOUNT, OPTION_TRANSITION)[:, :3],
    OPTION_REWARD @ TARGET,
)


@pytest.fixture(scope="module")
def option_log():
    """Episodes from state 0 under a uniform behaviour, ended only by a discount of 0."""
    rng, state, rows = np.random.default_rng(0), 0, []
    while len(rows) < 20_000 or state != 0:
        option = rng.integers(2)
        next_state = rng.choice(4, p=OPTION_TRANSITION[state, option])
        rows.append((state, option, next_state))
        state = next_state % 3
    states, options, next_states = np.array(rows).T
    return prl.Transitions(
        np.eye(3)[states],
        np.eye(3)[next_states % 3],
        OPTION_REWARD[states, options],
        gamma=OPTION_DISCOUNT[options] * (next_states < 3),
        ratio=TARGET[options] / 0.5,
    )


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.DataFrame])
def test_gamma_is_a_read_only_copy(container):
    data = prl.Transitions([[1], [2]], [[2], [3]], [0, 1], container([0.5, 1.0]))
    assert_array_equal(data.gamma, [0.5, 1])
    assert not data.gamma.flags.writeable
    assert data.table.gamma is data.gamma
    assert repr(data) == "Transitions(2 rows, 1 features, gamma=0.5 to 1 by row)"


@pytest.mark.parametrize("gamma", [0.5, np.float32(0.5), np.array(0.5)])
def test_scalar_gamma_stays_a_float(gamma):
    data = make_log(make_columns(), gamma=gamma)
    assert type(data.gamma) is type(data[:3].gamma) is type(data.then(data).gamma) is float
    assert data.table.gamma is None
    assert "gamma" not in enumerate_transitions(data, state_trace, 0.5)[1]


@pytest.mark.parametrize(
    ("gamma", "message"),
    [
        ([0.5, 1.5, 1], "gamma must be from 0 to 1, but has 1.5 in row 1"),
        ([-0.1, 1, 1], "gamma must be from 0 to 1, but has -0.1 in row 0"),
        ([0.5, np.nan, 1], "gamma must be finite"),
        ([0.5], r"gamma must have shape \(3\)"),
        ("0.5", "gamma must be a number"),
        (pd.Series([0.1, 0.2, 0.3], [2, 0, 1]), "gamma and reward have a different index"),
    ],
)
def test_invalid_gamma_is_rejected(gamma, message):
    with pytest.raises(ValueError, match=message):
        prl.Transitions(np.eye(3), np.eye(3), pd.Series([0, 1, 2]), gamma)


def test_zero_discount_counts_as_termination():
    data = prl.Transitions([[1], [1], [1]], [[1], [1], [1]], [1, 1, 1], [1, 0, 1])
    assert_array_equal(data.terminated, [False, True, False])
    assert_array_equal(data.episode_starts, [0, 2])
    assert data[1].terminated.all()
    assert_allclose(prl.lstd(data).theta, [3])
    with pytest.raises(ValueError, match="gamma=1 and no terminated row"):
        prl.lstd(data[[0, 2]])


def test_slicing_and_then_keep_each_discount():
    data = make_log(make_columns())
    assert_array_equal(data[[7, 2]].gamma, data.gamma[[7, 2]])
    joined = data[:20].then(data[20:])
    for name in COLUMNS:
        assert_array_equal(getattr(joined, name), getattr(data, name))
    scalar = make_log(make_columns(row_count=2), gamma=0.5)
    assert_array_equal(scalar.then(data).gamma, [0.5, 0.5, *data.gamma])
    assert_array_equal(data.then(scalar).gamma, [*data.gamma, 0.5, 0.5])
    with pytest.raises(ValueError, match="later must have the features and gamma"):
        scalar.then(make_log(make_columns(), gamma=0.6))


@pytest.mark.parametrize("trace", [state_trace, action_trace])
@pytest.mark.parametrize("trace_decay", [0, 0.7, 1])
@pytest.mark.parametrize(
    ("row_count", "feature_count", "density"),
    [(60, 4, 1), (2100, 40, 1), (2100, 40, 0.02), (500, 400, 0.02)],
    ids=["dense", "dense blocks", "sparse", "operator"],
)
def test_systems_match_plain_loop(row_count, feature_count, density, trace_decay, trace):
    columns = make_columns(1, row_count, feature_count, density)
    container = sparse.csr_array if density < 1 else np.array
    data = make_log(columns, phi=container(columns["phi"]))
    A, b = compute_reference_system(columns, trace_decay, trace)
    moments = data.compute_trace_moments(trace_decay, trace)
    assert_allclose(moments.A, A, atol=1e-12)
    assert_allclose(moments.b, b, atol=1e-12)
    system = TDSystem(data, trace, trace_decay)
    A, identity = A[np.ix_(system.active, system.active)], np.eye(len(system.active))
    assert_allclose(system.get_dense_matrix(), A, atol=1e-12)
    assert_allclose(system.matrix @ identity[0], A[:, 0], atol=1e-12)
    assert_allclose(system.matrix.T @ identity[0], A[0], atol=1e-12)
    assert_allclose(system.vector, b[system.active], atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_batch_solvers_match_plain_loop(seed):
    columns = make_columns(seed)
    data, (A, b) = make_log(columns), compute_reference_system(columns, 0)
    assert_allclose(data.moments.A, A)
    for fit in prl.lstd(data), prl.lars_td(data, l1=0), prl.dantzig_lstd(data, l1=0):
        assert_allclose(fit.theta, np.linalg.solve(A, b), atol=1e-7)
    assert_allclose(np.linalg.solve(*prl.tdc_system(data))[4:], np.linalg.solve(A, b))
    A, b = compute_reference_system(columns, 0.8)
    expected = np.linalg.solve(A + 0.1 * np.eye(4), b)
    assert_allclose(prl.lstd(data, 0.8, ridge=0.1).theta, expected)


def test_enumerated_trace_includes_previous_discount():
    columns = make_columns()
    _, actual = enumerate_transitions(make_log(columns), state_trace, 0.7)
    assert_array_equal(actual["gamma"], columns["gamma"][:, None])
    expected = [previous for *_, previous, _ in iterate_rows(columns, 0.7)]
    assert_allclose(actual["previous_trace"], expected)


def test_return_errors_match_plain_loop():
    data = make_log(make_columns())
    td_errors = np.random.default_rng(0).normal(size=len(data))
    expected, later_error = np.zeros(len(data)), 0.0
    for t in reversed(range(len(data))):
        decay = 0 if data.terminated[t] or data.truncated[t] else 0.9 * data.gamma[t]
        expected[t] = later_error = data.ratio[t] * (td_errors[t] + decay * later_error)
    assert_allclose(compute_return_errors(data, td_errors[:, None])[:, 0], expected)


def test_row_statistics_match_plain_loop_in_any_chunks():
    columns = make_columns()

    def compute_td_norms(boundaries):
        chunks = measure_rows(make_log(columns), 0.7, boundaries=boundaries)
        return np.concatenate([blocks.norms[1] for blocks in chunks])

    norms = np.linalg.norm(columns["phi"], axis=1, keepdims=True)
    bounds = [row[-1][0] for row in iterate_rows(columns | {"phi": norms}, 0.7)]
    differences = [np.linalg.norm(row[1]) for row in iterate_rows(columns, 0.7)]
    assert_allclose(compute_td_norms([]), np.multiply(bounds, differences))
    for boundaries in [1, 17, 18], range(1, 60):
        assert_array_equal(compute_td_norms(boundaries), compute_td_norms([]))


def summarize_results(data):
    evaluation = prl.evaluate_policy(data, trace_decay=0.5)
    diagnosis = prl.diagnose(data, trace_decay=1)
    selection = prl.select_features(data)
    return [
        *evaluation.theta,
        *evaluation.confidence_interval,
        evaluation.start_value,
        *estimate_by_importance_sampling(data),
        diagnosis.episodes,
        diagnosis.effective_trace_rows,
        len(diagnosis.findings),
        *selection.theta,
        *selection.path.scores,
        *prl.run(prl.tdc, data, trace_decay=0.5).theta,
    ]


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_constant_array_equals_scalar(gamma):
    columns = make_columns(row_count=300)
    columns["ratio"] **= 2  # heavy enough to cap the λ of held-out returns
    expected = summarize_results(make_log(columns, gamma=gamma))
    actual = summarize_results(make_log(columns, gamma=np.full(300, gamma)))
    assert_allclose(actual, expected, rtol=1e-7, atol=1e-12)


def test_zero_discounts_equal_terminated_flags():
    columns = make_columns(row_count=300)
    columns["ratio"] **= 2
    expected = summarize_results(make_log(columns, gamma=0.9))
    data = make_log(columns, gamma=0.9 * ~columns["terminated"], terminated=None)
    assert_allclose(summarize_results(data), expected, rtol=1e-7, atol=1e-12)


def test_importance_sampling_matches_plain_loop():
    columns = make_columns() | {"truncated": None}
    columns["gamma"][-1] = 0
    data = make_log(columns)
    bounds = list(itertools.pairwise([*data.episode_starts, len(data)]))
    weights, discounts, expected = np.ones(len(bounds)), np.ones(len(bounds)), 0.0
    for step in range(len(data)):
        total = 0.0
        for episode, (start, stop) in enumerate(bounds):
            if (row := start + step) < stop:
                weights[episode] *= data.ratio[row]
                total += weights[episode] * discounts[episode] * data.reward[row]
                discounts[episode] *= data.gamma[row]
        expected += total / weights.sum()
    estimate = estimate_by_importance_sampling(data)
    assert_allclose(estimate.value, expected)
    assert estimate.unobserved_fraction == 0


def test_time_limit_does_not_inflate_importance_sampling():
    # The reward rate is constant, so every state has value 1. Both episodes last 8 steps.
    gamma = 0.5 ** np.array([8] + [1] * 8)
    ones = np.ones((9, 1))
    data = prl.Transitions(ones, ones, 1 - gamma, gamma, truncated=[1] + [0] * 7 + [1])
    estimate = estimate_by_importance_sampling(data)
    assert_allclose(estimate.value + estimate.unobserved_fraction, 1)
    assert estimate.unobserved_fraction < 0.01


@pytest.mark.parametrize("trace_decay", [0, 0.8])
def test_evaluation_recovers_option_values(option_log, trace_decay):
    result = prl.evaluate_policy(option_log, trace_decay=trace_decay)
    assert_allclose(result.theta, OPTION_VALUES, rtol=0.04)
    low, high = result.confidence_interval
    assert low < OPTION_VALUES[0] < high < low + 0.4
    assert_allclose(result.importance_sampling_estimate, OPTION_VALUES[0], rtol=0.04)
    assert not result.notes
    assert not prl.diagnose(option_log, trace_decay).findings


def test_selection_and_tuning_recover_option_values(option_log):
    assert_allclose(prl.select_features(option_log).theta, OPTION_VALUES, rtol=0.04)
    assert_allclose(prl.tune(prl.td, option_log, l1=0).theta, OPTION_VALUES, rtol=0.1)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_run_matches_plain_loop(container):
    columns = make_columns(density=0.5)
    expected = np.zeros(4)
    for _, difference, reward, _, trace in iterate_rows(columns, 0.7):
        expected += 0.05 * (reward - difference @ expected) * trace
    data = make_log(columns, phi=container(columns["phi"]))
    assert_allclose(prl.run(prl.td, data, 0.05, trace_decay=0.7).theta, expected)


@pytest.mark.parametrize("boundary", [1, 17, 30])
def test_resumed_default_schedule_equals_one_pass(boundary):
    data = make_log(make_columns())
    first = prl.run(prl.tdc, data[:boundary], trace_decay=0.7)
    resumed = prl.run(prl.tdc, data[boundary:], trace_decay=0.7, resume=first)
    assert_allclose(resumed.theta, prl.run(prl.tdc, data, trace_decay=0.7).theta)


def test_expected_path_matches_plain_loop():
    columns = make_columns()
    A, b = compute_reference_system(columns, 0.7)
    expected = np.zeros(4)
    for _ in range(20):
        expected += 0.1 * (b - A @ expected)
    fit = prl.expected_path(prl.td, make_log(columns), 0.1, steps=20, trace_decay=0.7)
    assert_allclose(fit.theta[-1], expected)


def test_rotd_vr_reaches_the_batch_optimum():
    data = make_log(make_columns())
    expected = prl.solve(*prl.tdc_system(data, 1.0), 0.05).objective
    assert_allclose(prl.rotd_vr(data, l1=0.05).objective, expected, rtol=1e-5)
