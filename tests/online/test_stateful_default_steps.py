"""The default schedule for rules with state, preconditioners and mirror maps."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.mirror import Entropy, PNorm
from proxrl_lib.online.stability_guard import StabilityGuard
from proxrl_lib.online.trace_factors import convert_to_standard_trace
from proxrl_lib.rules.binding import bind_step
from tests.online.schedule_probes import record_steps


def make_log(row_count=4000):
    """Return off-policy episodes whose emphatic and TD solutions differ."""
    rng = np.random.default_rng(0)
    features = np.array([[1, 0], [1, 0.2], [0.3, 1], [0, 1], [0.5, 0.5]])
    states = np.arange(row_count) % 5
    return prl.Transitions(
        features[states],
        features[(states + 1) % 5],
        np.array([0, 6, 0, 0, 3])[states] + rng.normal(0, 0.2, row_count),
        0.9,
        rng.choice([0.5, 1.5], row_count),
        terminated=states == 4,
    )


LOG = make_log()
# An ε that is negligible in every unit below.
ADAGRAD_TD, ADAM_TD = (add(prl.td, epsilon=1e-30) for add in (prl.adagrad, prl.adam))
CASES = {
    "etd": (prl.etd, {"trace_decay": 0.5}),
    "htd": (prl.htd, {"trace_decay": 0.5}),
    "vtrace": (prl.vtrace, {"trace_decay": 0.5}),
    "true_online_td": (prl.true_online_td, {"trace_decay": 0.5}),
    "adagrad": (ADAGRAD_TD, {}),
    "adam": (ADAM_TD, {}),
    "adagrad tdc": (prl.adagrad(prl.tdc, epsilon=1e-30), {}),
    "adagrad gtd2": (prl.adagrad(prl.gtd2, epsilon=1e-30), {}),
    "adagrad rotd": (prl.adagrad(prl.rotd, epsilon=1e-30), {}),
    "p-norm": (prl.td, {"mirror": PNorm(4)}),
    "entropy": (prl.td, {"mirror": Entropy()}),
}


def solve_with_loop(data, name, trace_decay=0.0):
    """Return the batch solution of "etd", "vtrace", or else TD(λ)."""
    A, b, decayed_trace, follow_on = 0, 0, 0, 1
    for t, ratio in enumerate(data.ratio):
        discount = 0 if data.terminated[t] else data.gamma
        emphasis = trace_decay + (1 - trace_decay) * follow_on if name == "etd" else 1
        trace = emphasis * data.phi[t] + decayed_trace
        A += np.outer(ratio * trace, data.phi[t] - discount * data.phi_next[t])
        b += ratio * trace * data.reward[t]
        kept_ratio = min(ratio, 1) if name == "vtrace" else ratio
        decayed_trace = discount * trace_decay * kept_ratio * trace
        follow_on = 1 + discount * ratio * follow_on
    return np.linalg.solve(A, b)


def compute_distance(theta, expected):
    return np.linalg.norm(theta - expected) / np.linalg.norm(expected)


def convert_units(data, feature_scale, reward_scale=1, convert=np.asarray):
    phi, phi_next = (convert(x * feature_scale) for x in (data.phi, data.phi_next))
    reward = reward_scale * data.reward
    return prl.Transitions(phi, phi_next, reward, data.gamma, data.ratio, data.terminated)


@pytest.mark.parametrize("name", CASES)
def test_the_run_converges_to_the_rules_batch_solution(name):
    rule, options = CASES[name]
    expected = solve_with_loop(LOG, name, options.get("trace_decay", 0))
    theta = prl.run(rule, LOG, epochs=100, **options).theta
    assert compute_distance(theta, expected) < 0.02


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("feature_scale", "reward_scale"), [(1e4, 1e-3), (1e-5, 1e2)])
def test_the_result_is_invariant_to_units(name, feature_scale, reward_scale):
    rule, options = CASES[name]
    data, theta0, unit = LOG[:300], np.full(2, 0.5), reward_scale / feature_scale
    scaled = convert_units(data, feature_scale, reward_scale)
    assert_allclose(
        prl.run(rule, scaled, theta0=unit * theta0, **options).theta / unit,
        prl.run(rule, data, theta0=theta0, **options).theta,
        rtol=1e-5,
    )


@pytest.mark.parametrize("name", ["etd", "vtrace", "adam", "p-norm", "entropy"])
def test_chunks_equal_one_pass(name):
    rule, options = CASES[name]
    data, fit = convert_units(LOG, [1, 50]), None
    for start, stop in pairwise([0, 3, 256, 258, 1001, len(data)]):
        fit = prl.run(rule, data[start:stop], resume=fit, **options)
    assert_allclose(fit.theta, prl.run(rule, data, **options).theta, rtol=1e-7)


@pytest.mark.parametrize("rule", [ADAGRAD_TD, ADAM_TD], ids=str)
def test_a_preconditioned_rule_learns_features_in_mixed_units(rule):
    scales = np.array([1e-3, 1e3])
    theta = prl.run(rule, convert_units(LOG, scales), epochs=20).theta
    assert compute_distance(theta * scales, solve_with_loop(LOG, "td")) < 0.02


def test_htd_reduces_the_value_error_on_baird():
    baird = prl.domains.baird()
    theta = prl.run(prl.htd, baird.sample(200_000), theta0=baird.theta0).theta
    assert baird.msve(theta) < 0.2 * baird.msve(baird.theta0)


@pytest.mark.parametrize("add_preconditioner", [prl.adagrad, prl.adam])
def test_preconditioned_tdc_converges_where_a_small_eta_diverges(add_preconditioner):
    problem = prl.FiniteMDP(
        [[0, 1]] * 2, [1, 0], [[1], [5]], 0.9, state_weights=[0.99, 0.01]
    )
    data = problem.sample(10_000)
    theta = prl.run(add_preconditioner(prl.tdc), data, epochs=20).theta
    assert compute_distance(theta, solve_with_loop(data, "td")) < 0.02


def test_the_cap_on_a_large_emphasis_stops_binding():
    ratio = np.where(np.arange(200) >= 195, 4.0, 0.5)
    data = prl.Transitions(np.ones((200, 1)), np.ones((200, 1)), np.ones(200), 0.9, ratio)
    inputs, steps = record_steps(prl.etd, data, trace_decay=0.5)
    early, late = (
        prl.etd.balance(replace(inputs, update_number=np.array([t]))).step_sizes["theta"]
        for t in (200.0, 1e8)
    )
    follow_on, trace, td_norms = 1.0, 0.0, []
    for rho in ratio:
        trace = rho * (0.9 * 0.5 * trace + 0.5 + 0.5 * follow_on)
        follow_on = 1 + 0.9 * rho * follow_on
        td_norms.append(trace * (1 - 0.9))
    assert (steps["theta"] * td_norms).max() == pytest.approx(1)
    assert late[-1] * max(td_norms) < 0.1
    cap = steps["theta"][-1]
    assert cap < 0.5 * early[-1] and late[-1] < 0.1 * cap


@pytest.mark.parametrize("name", ["etd", "htd", "true_online_td", "adagrad", "adam"])
def test_effective_steps_meet_the_robbins_monro_conditions(name):
    rule, options = CASES[name]
    inputs, _ = record_steps(rule, LOG[:100], **options)
    early, late = (
        rule.balance(replace(inputs, update_number=np.array([t]))).step_sizes["theta"]
        for t in (1e14, 1e15)
    )
    divisor_exponent = 0.5 if name == "adagrad" else 0
    exponents = np.log10(early / late) + divisor_exponent
    assert (exponents > 0.51).all() and (exponents <= 1).all()


@pytest.mark.parametrize("mirror", [PNorm(4), Entropy(), Entropy(simplex=True)])
def test_backtracking_restores_a_consistent_dual_point(mirror):
    step = bind_step(prl.td, LOG, mirror=mirror, average=True)
    assert step.spec.vector_names == ("theta", "theta_mean", "theta.dual")
    guard = StabilityGuard(step)
    guard.save_checkpoint(np.array([[0.6, 0.4], [1, 0], mirror.to_dual([0.6, 0.4])]))
    theta, _, dual = guard.backtrack()
    assert np.isfinite(dual).all()
    assert_allclose([theta, mirror.to_primal(dual)], [[1, 0]] * 2, atol=1e-12)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("trace_decay", [0, 0.7])
@pytest.mark.parametrize("rule", [prl.etd, prl.vtrace], ids=str)
def test_lstd_of_the_converted_log_is_the_rules_solution(rule, trace_decay, convert):
    data = convert_units(LOG[:200], 1, convert=convert)
    converted = convert_to_standard_trace(data, rule, trace_decay)
    expected = solve_with_loop(LOG[:200], rule.name, trace_decay)
    assert_allclose(prl.lstd(converted, trace_decay, ridge=0).theta, expected)


def test_tune_scores_etd_against_the_emphatic_solution():
    emphatic, ordinary = (solve_with_loop(LOG, name) for name in ("etd", "td"))
    assert compute_distance(ordinary, emphatic) > 0.05
    # The tiny step size stays at the TD solution, which must not score best.
    tuning = prl.tune(prl.etd, LOG, [1e-12, None], l1=0, theta0=ordinary, epochs=10)
    assert tuning.step_size is None
    assert compute_distance(tuning.fit.theta, emphatic) < 0.02


@pytest.mark.parametrize("name", ["adagrad", "adam", "p-norm", "entropy"])
def test_the_grid_of_tune_suits_the_unit_of_the_step_size(name):
    rule, options = CASES[name]
    data = convert_units(LOG, 1, 1e8)
    tuning = prl.tune(rule, data, l1=0, theta0=[1e7, 1e7], **options)
    constant_scores = tuning.score[[x is not None for x in tuning.step_sizes]]
    values = data.phi @ solve_with_loop(data, "td")
    assert constant_scores.min() < 0.1 * np.sqrt(np.mean(values**2))


def test_tune_keeps_the_weights_on_the_mirror_maps_simplex():
    theta = prl.tune(prl.td, LOG, mirror=Entropy(simplex=True)).fit.theta
    assert theta.sum() == pytest.approx(1)
