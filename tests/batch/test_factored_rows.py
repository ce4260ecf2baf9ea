"""Factored sparse rows give the products of the rows themselves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.batch import threads
from proxrl_lib.batch.factored_rows import factor_rows
from proxrl_lib.batch.td_system import TDSystem
from proxrl_lib.problems.centering import Centering
from proxrl_lib.problems.eligibility import state_trace


def make_log(seed, convert, state_count=12, feature_count=9, density=0.3, row_count=40):
    """Return a log with repeated, empty and nearly equal rows, and its dense Φ and D."""
    rng = np.random.default_rng(seed)
    table = rng.choice([1.0, 2.0, -1.0], (state_count, feature_count))
    table *= rng.random(table.shape) < density
    table[0], table[1] = 0, 2 * table[2]
    states = rng.integers(state_count, size=row_count + 1)
    jumps = rng.integers(state_count, size=row_count)
    next_states = np.where(rng.random(row_count) < 0.7, states[1:], jumps)
    phi, phi_next = table[states[:-1]], table[next_states]
    terminated, ratio = rng.random(row_count) < 0.2, rng.uniform(0, 2, row_count)
    reward = rng.normal(size=row_count)
    data = prl.Transitions(convert(phi), convert(phi_next), reward, 0.9, ratio, terminated)
    return data, phi, phi - 0.9 * ~terminated[:, None] * phi_next


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@given(seed=st.integers(0, 2**32))
def test_factors_multiply_out_to_the_rows_and_their_products(convert, seed):
    data, phi, differences = make_log(seed, convert)
    active = np.arange(1, 8)
    actual_phi, actual_differences = factor_rows(data, Centering(), active)
    phi, differences = phi[:, active], differences[:, active]
    assert_allclose(actual_phi[:].toarray(), phi)
    assert_allclose(actual_differences[:].toarray(), differences, atol=1e-14)

    factors = actual_phi.sum_products(data.ratio, actual_differences)
    expected = phi.T @ (data.ratio[:, None] * differences)
    assert_allclose(factors.multiply_out().toarray(), expected, atol=1e-12)
    assert_allclose(factors.make_operator().T @ np.eye(7), expected.T, atol=1e-12)


def test_threads_give_the_result_of_one_thread(monkeypatch):
    data, *_ = make_log(1, np.asarray, 90, 600, 0.02, 200)
    expected = prl.evaluate_policy(data).theta
    monkeypatch.setattr(threads, "_MIN_THREADED_ENTRIES", 0)
    assert np.array_equal(prl.evaluate_policy(data).theta, expected)


def test_each_distinct_row_is_stored_once():
    data, *_ = make_log(0, sparse.csr_array)
    rows = sparse.vstack([data.phi, data.phi_next]).toarray()
    phi, _ = factor_rows(data, Centering(), np.arange(9))
    assert phi.distinct.shape[0] == len(np.unique(rows, axis=0))


@pytest.mark.parametrize(("feature_count", "density"), [(9, 0.5), (60, 0.03), (600, 0.02)])
def test_a_fold_system_omits_its_rows_and_the_whole_keeps_all(feature_count, density):
    data, phi, differences = make_log(1, sparse.csr_array, 90, feature_count, density, 200)
    system = TDSystem(data, state_trace, 0.0)
    masks = [np.arange(200) % 3 == fold for fold in range(2)]  # a third is in no fold
    folds = system.split_folds(masks)
    identity, block = np.eye(len(system.active)), np.ix_(system.active, system.active)
    for actual, mask in zip([*folds, system], [*masks, np.zeros(200, bool)], strict=True):
        weighted = phi.T * (data.ratio * ~mask) / 200
        assert_allclose(
            actual.matrix @ identity, (weighted @ differences)[block], atol=1e-13
        )
        assert_allclose(actual.vector, (weighted @ data.reward)[system.active], atol=1e-13)
