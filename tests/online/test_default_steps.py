"""With ``step_size`` omitted, methods converge, whatever the units of the data."""

import math
from itertools import pairwise

import mountain_car
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.verify import minimise_residual

RULES = [prl.gtd, prl.gtd2, prl.tdc, prl.tdrc, prl.gtd2_mp, prl.tdc_mp, prl.rotd]
THREE_STATE_LOG = prl.domains.three_states().sample(300)
PROBLEMS = {
    "baird": prl.domains.baird(),
    "three states": prl.domains.three_states(),
    # Mean TDC diverges here at every constant η below 86/31.
    "rare state": prl.FiniteMDP(
        [[0, 1]] * 2, [1, 0], [[1], [5]], 0.9, state_weights=[0.99, 0.01]
    ),
    "copied features": prl.FiniteMDP(
        [[0, 1]] * 2, [1, 0], [[1] * 16, [2] * 16], 0.99, state_weights=[0.9, 0.1]
    ),
}


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("name", PROBLEMS)
def test_off_policy_error_decreases(rule, name):
    error = prl.sweep(rule, PROBLEMS[name], seeds=range(3), steps=200_000, record=1).error
    assert np.median(error[0, :, 1] / error[0, :, 0]) < 0.02


@pytest.mark.parametrize(
    "rule", [prl.td, *(rule for rule in RULES if rule is not prl.tdrc)], ids=str
)
@given(feature_exponent=st.integers(-8, 8), reward_exponent=st.integers(-8, 8))
def test_the_result_is_invariant_to_feature_and_reward_scale(
    rule, feature_exponent, reward_exponent
):
    feature_scale = 10.0**feature_exponent
    reward_scale = 10.0**reward_exponent
    scaled = prl.Transitions(
        feature_scale * THREE_STATE_LOG.phi,
        feature_scale * THREE_STATE_LOG.phi_next,
        reward_scale * THREE_STATE_LOG.reward,
        THREE_STATE_LOG.gamma,
        THREE_STATE_LOG.ratio,
    )
    assert_allclose(
        prl.run(rule, scaled).theta * feature_scale / reward_scale,
        prl.run(rule, THREE_STATE_LOG).theta,
        rtol=1e-6,
    )


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_rotd_reaches_the_convex_optimum(norm):
    rng = np.random.default_rng(7)
    problem = prl.FiniteMDP(
        rng.dirichlet(np.full(25, 0.3), (25, 2)),
        rng.normal(size=25),
        rng.normal(size=(25, 10)),
        gamma=0.8,
        target=[0.8, 0.2],
        behaviour=[0.5, 0.5],
    )
    data = problem.sample(1000)
    A, b = prl.tdc_system(data)
    solution, optimal_value = minimise_residual(A, b, 0.2, norm)
    fit = prl.run(prl.rotd, data, l1=0.2, norm=norm, epochs=3000)
    x = np.r_[fit.w, fit.theta]
    assert 0 < np.sum(abs(solution) > 1e-6) < 20
    assert np.linalg.norm(A @ x - b, norm) + 0.2 * abs(x).sum() < 1.01 * optimal_value


def scale_features(data, scales, convert=np.asarray):
    phi, phi_next = convert(data.phi * scales), convert(data.phi_next * scales)
    return prl.Transitions(
        phi, phi_next, data.reward, data.gamma, data.ratio, data.terminated, data.truncated
    )


WALK = prl.domains.random_walk("tabular").sample(20_000, sampling="trajectory")
MIXED_SCALES = [[1, 1, 1000, 1, 1], [1, 5, 25, 125, 625], [1e-6, 1, 1, 1e6, 1]]


@pytest.mark.parametrize("rule", [prl.td, *RULES], ids=str)
@pytest.mark.parametrize("scales", MIXED_SCALES, ids=str)
def test_features_in_mixed_units_are_all_learned(rule, scales):
    theta = prl.run(
        rule, scale_features(WALK, scales), epochs=300 if rule.dual else 20
    ).theta
    solution = prl.lstd(WALK).theta
    assert np.linalg.norm(theta * scales - solution) < 0.15 * np.linalg.norm(solution)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rule", [prl.tdc, prl.rotd], ids=str)
def test_mixed_units_in_chunks_and_sparse_rows_give_one_pass(rule, convert):
    single_pass = prl.run(
        rule, scale_features(WALK, MIXED_SCALES[0]), trace_decay=0.5, record=7
    )
    data, fit = scale_features(WALK, MIXED_SCALES[0], convert), None
    for start, stop in pairwise([0, 100, 256, 257, 3000, 16_384, 20_000]):
        fit = prl.run(rule, data[start:stop], trace_decay=0.5, resume=fit)
    assert_allclose(fit.theta, single_pass.theta, rtol=1e-7)
    assert_allclose(single_pass.path.theta[-1], single_pass.theta)
    assert len(single_pass.path.theta) == 8


def test_a_sweep_rescales_features_as_a_run_does():
    data = scale_features(WALK, MIXED_SCALES[1])
    curves = prl.sweep(prl.gtd2, data, steps=len(data))
    assert_allclose(curves.fit.theta[0, 0], prl.run(prl.gtd2, data).theta)


def test_a_penalty_applies_to_the_unscaled_weights():
    data = scale_features(WALK, [1, 1, 1, 1, 8])
    theta = prl.run(prl.td, data, l1=0.02, epochs=300).theta
    assert_allclose(theta, prl.lars_td(data, l1=0.02).theta, atol=0.02)


def test_the_tails_of_radial_features_are_not_scaled_up():
    walk = np.random.default_rng(0).normal(0.3, 0.05, 3001)
    phi = np.exp(-((walk[:, None] - np.linspace(0, 1, 21)) ** 2) / 0.02)
    data = prl.Transitions(phi[:-1], phi[1:], np.ones(3000), 0.5)
    assert abs(prl.run(prl.td, data).theta).max() < 2  # the value of every state


def solve_with_numpy(data):
    weighted = data.ratio[:, None] * data.phi
    differences = data.phi - data.gamma * ~data.terminated[:, None] * data.phi_next
    return np.linalg.lstsq(weighted.T @ differences, weighted.T @ data.reward)[0]


def compute_gap(fit, data):
    expected = data.phi @ solve_with_numpy(data)
    return np.linalg.norm(fit.predict(data.phi) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("rule", [prl.td, prl.tdrc, prl.tdc, prl.gtd2, prl.rotd], ids=str)
def test_the_start_value_of_mountain_car_agrees_with_monte_carlo(rule):
    basis = prl.features.Fourier(*mountain_car.BOUNDS, 5)
    fit = prl.run(rule, mountain_car.collect_log(basis, 10_000, seed=11), epochs=20)
    starts = [[position, 0] for position in np.linspace(-0.6, -0.4, 20)]
    expected = mountain_car.simulate_values(starts).mean()
    assert fit.predict(basis(starts)).mean() == pytest.approx(expected, rel=0.15)


def make_on_policy_chain(features):
    rng = np.random.default_rng(3)
    return prl.FiniteMDP(
        rng.dirichlet(np.ones(20), 20), rng.normal(1, 1, 20), features, 0.9
    )


def sort_by_state(data):
    _, state_indices = np.unique(data.phi, axis=0, return_inverse=True)
    return data[state_indices.argsort(kind="stable")]


SORTED_LOGS = {
    "boyan": sort_by_state(prl.domains.boyan().sample(10_000)),
    "four decades": sort_by_state(
        make_on_policy_chain(np.c_[np.ones(20), np.geomspace(1e-4, 1, 20)]).sample(10_000)
    ),
}


@pytest.mark.parametrize("rule", [prl.td, prl.tdc, prl.gtd2], ids=str)
@pytest.mark.parametrize("name", SORTED_LOGS)
def test_rows_sorted_by_state_converge(rule, name):
    data = SORTED_LOGS[name]
    assert compute_gap(prl.run(rule, data, epochs=100), data) < 0.2


def make_late_feature_log(first_row, factor, convert=np.asarray):
    features = np.c_[np.ones(20), np.random.default_rng(0).normal(size=(20, 4))]
    data = make_on_policy_chain(features).sample(10_000, sampling="trajectory")
    scales = np.ones((10_001, 5))
    scales[:first_row, 2] = factor
    phi, phi_next = convert(data.phi * scales[:-1]), convert(data.phi_next * scales[1:])
    return prl.Transitions(phi, phi_next, data.reward, data.gamma)


@pytest.mark.parametrize("rule", [prl.td, prl.tdc, prl.gtd2], ids=str)
@given(first_row=st.sampled_from([300, 3000, 9900]), power=st.integers(-12, -1))
def test_a_feature_whose_scale_jumps_still_converges(rule, first_row, power):
    data = make_late_feature_log(first_row, 10.0**power)
    assert compute_gap(prl.run(rule, data), data) < 0.2


@pytest.mark.parametrize("rule", [prl.td, prl.accelerated(prl.gtd2)], ids=str)
@pytest.mark.parametrize(
    "data",
    [SORTED_LOGS["boyan"], make_late_feature_log(1001, 1e-6, sparse.csr_array)],
    ids=["backtracking", "rescaling"],
)
@given(split_indices=st.sets(st.integers(1, 9999), max_size=4))
def test_chunks_equal_one_pass_across_checkpoints(rule, data, split_indices):
    fit = None
    for start, stop in pairwise([0, *sorted(split_indices), len(data)]):
        fit = prl.run(rule, data[start:stop], resume=fit)
    assert_allclose(fit.theta, prl.run(rule, data).theta, rtol=1e-7, atol=1e-9)


def test_a_trace_that_an_episode_end_clears_does_not_shrink_the_steps():
    data = prl.domains.three_states().sample(500)  # every row is truncated
    assert_allclose(prl.run(prl.td, data, trace_decay=1).theta, prl.run(prl.td, data).theta)


def test_the_output_is_the_average_weighted_by_the_cube_of_the_update_number():
    fit = prl.run(prl.td, THREE_STATE_LOG[:50], record=50)
    expected = np.average(fit.path.theta_last[:-1], axis=0, weights=np.arange(1, 51) ** 3)
    assert_allclose(fit.theta, expected)


@pytest.mark.parametrize("options", [{"average": False}, {"l1": 0.01}])
def test_the_output_is_the_last_iterate_on_request_or_under_a_penalty(options):
    fit = prl.run(prl.td, THREE_STATE_LOG, **options)
    assert_allclose(fit.theta, fit.theta_last, rtol=0)


def test_a_sweep_averages_the_default_schedule_alone():
    curves = prl.sweep(prl.tdc, THREE_STATE_LOG, [None, 0.01], steps=len(THREE_STATE_LOG))
    expected = [
        prl.run(prl.tdc, THREE_STATE_LOG, step_size).theta for step_size in (None, 0.01)
    ]
    assert_allclose(curves.fit.theta[:, 0], expected)


def test_the_value_gap_is_measured_from_the_batch_solution():
    fit = prl.run(prl.tdc, THREE_STATE_LOG, 0.01, record=3)
    assert fit.compute_value_gap(THREE_STATE_LOG) == pytest.approx(
        compute_gap(fit, THREE_STATE_LOG)
    )
    assert_allclose(
        fit.path.compute_value_gap(THREE_STATE_LOG)[[0, -1]],
        [1, compute_gap(fit, THREE_STATE_LOG)],
    )


def test_the_value_gap_uses_the_trace_of_the_run():
    # Returns of 1 and 1 follow φ = 1 and 2, so θ* is 3/5 at λ = 1, and 2/3 at λ = 0.
    data = prl.Transitions([[1], [2]], [[2], [0]], [0, 1], 1, terminated=[0, 1])
    for trace_decay, solution in ((1, 3 / 5), (0, 2 / 3)):
        fit = prl.run(prl.td, data, 0.1, trace_decay=trace_decay)
        assert fit.compute_value_gap(data) == pytest.approx(1 - fit.theta[0] / solution)


def test_the_value_gap_on_an_mdp_with_exact_features_is_the_value_error():
    chain = prl.domains.boyan()
    fit = prl.run(prl.td, chain.sample(100), 0.1)
    expected = np.sqrt(chain.msve(fit.theta) / chain.msve(np.zeros(4)))
    assert fit.compute_value_gap(chain) == pytest.approx(expected)
    with pytest.raises(ValueError, match="problem must have 4 features, not 2"):
        fit.compute_value_gap(THREE_STATE_LOG)


@pytest.mark.parametrize(
    ("feature_scale", "reward_scale", "name"),
    [
        (1e100, 1, "phi"),
        (1e-100, 1, "phi"),
        (1e-200, 1, "phi"),
        (1, 1e100, "the initial TD"),
    ],
)
def test_a_unit_whose_powers_leave_the_float_range_raises(
    data, feature_scale, reward_scale, name
):
    phi, phi_next = feature_scale * data.phi, feature_scale * data.phi_next
    scaled = prl.Transitions(phi, phi_next, reward_scale * data.reward, 0.9)
    with pytest.raises(ValueError, match=f"magnitude of {name}"):
        prl.run(prl.tdc, scaled, epochs=10)


def test_tiny_leading_rows_are_accepted_in_chunks_and_in_one_pass():
    phi = np.r_[np.full((300, 1), 1e-80), np.ones((5000, 1))]
    data = prl.Transitions(phi, phi, phi[:, 0], 0.5)
    theta = prl.run(prl.td, data[1:], resume=prl.run(prl.td, data[:1])).theta
    assert_allclose([theta, prl.run(prl.td, data).theta], 2, rtol=0.01)


def test_td_on_baird_raises_under_the_default_schedule():
    baird = prl.domains.baird()
    with pytest.raises(
        prl.DivergenceError, match="times the largest that the rewards allow"
    ):
        prl.run(prl.td, baird.sample(1_000_000), theta0=baird.theta0)


def test_divergence_short_of_overflow_is_reported_at_a_given_step_size():
    baird = prl.domains.baird()
    data = baird.sample(3000)
    td, gtd2 = (
        prl.run(rule, data, 0.005, theta0=baird.theta0) for rule in (prl.td, prl.gtd2)
    )
    assert np.isfinite(td.theta).all() and td.diverged and "DIVERGED" in repr(td)
    assert not gtd2.diverged
    curves = prl.sweep(prl.td, baird, [1e-6, 0.005], steps=3000)
    assert curves.diverged.tolist() == [[False], [True]]


def test_a_large_td_solution_is_not_flagged_as_divergence():
    # A = 0.01 and b = 1, so θ* = 100, while no true value exceeds 2.
    data = prl.Transitions([[1]], [[1.98]], [1], gamma=0.5)
    assert 50 < prl.run(prl.td, data, epochs=100_000).theta[0] <= 100


def test_a_chunk_without_rewards_is_not_flagged_as_divergence():
    rewarded, unrewarded = (
        prl.Transitions([[1]], [[1]], [reward], gamma=0.9) for reward in (1, 0)
    )
    first = prl.run(prl.td, rewarded, 0.5)
    assert not prl.run(prl.td, unrewarded, 0.5, resume=first).diverged


@pytest.mark.parametrize(("seed", "growth"), [(0, 1.5), (3, 3)])
def test_backtracking_with_row_discounts_does_not_depend_on_chunks(seed, growth):
    # On these logs the guard's decision depends on its horizon.
    rng = np.random.default_rng(seed)
    phi = rng.normal(size=(3000, 4))
    phi = phi[np.argsort(phi[:, 0])]
    phi_next = growth * phi + rng.normal(size=phi.shape)
    gamma = np.r_[0.1, rng.uniform(0.5, 0.95, 2999)]
    ratio = rng.exponential(size=3000)
    data = prl.Transitions(phi, phi_next, phi[:, 1] + rng.normal(size=3000), gamma, ratio)
    actual = prl.run(prl.td, data[1:], resume=prl.run(prl.td, data[:1]))
    assert_allclose(actual.theta, prl.run(prl.td, data).theta, rtol=1e-7)
