"""The weights, interval and importance-sampling estimate of evaluate_policy."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats
from toy_text import build_continuing_mdp, build_mdp

import proxrl_lib as prl
from proxrl_lib.evaluation.interval import compute_half_width, estimate_error_of_sum

LAKE = build_mdp("FrozenLake-v1", 0.95, behaviour_epsilon=0.5, target_epsilon=0.2)
FIELDS = ("phi", "phi_next", "reward", "gamma", "ratio", "terminated", "truncated")


def replace_fields(data, **changes):
    return prl.Transitions(**{name: getattr(data, name) for name in FIELDS} | changes)


def map_features(data, function):
    return replace_fields(data, phi=function(data.phi), phi_next=function(data.phi_next))


def make_constant_log(reward, gamma, **columns):
    ones = np.ones((len(reward), 1))
    return prl.Transitions(ones, ones, reward, gamma, **columns)


def get_summary(result):
    return [result.start_value, *result.confidence_interval]


def test_weights_solve_the_stated_system():
    data = map_features(LAKE.sample(3000, 0, "trajectory"), lambda x: x * np.arange(1, 17))
    result = prl.evaluate_policy(data)
    matrix = data.moments.A + result.ridge * np.diag(result.feature_scale**2)
    assert_allclose(matrix @ result.theta, data.moments.b, atol=1e-12)
    assert result.start_value == pytest.approx(result.theta[0])
    assert_allclose(prl.evaluate_policy(data, ridge=result.ridge).theta, result.theta)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.int8, np.float32, pd.DataFrame, sparse.coo_array]
)
def test_container_does_not_change_the_result(convert):
    data = LAKE.sample(2000, 1, "trajectory")
    actual, expected = map(prl.evaluate_policy, (map_features(data, convert), data))
    assert_allclose(actual.theta, expected.theta)
    assert_allclose(get_summary(actual), get_summary(expected))


@given(st.integers(0, 1000), st.sampled_from([-1e-30, 1e-3, 1e30]))
def test_units_of_rewards_and_features_do_not_change_the_result(seed, reward_unit):
    data = prl.domains.boyan().sample(600, seed, "trajectory")
    units = 10 ** np.random.default_rng(seed).uniform(-6, 6, data.n_features)
    scaled = map_features(data, lambda x: x * units)
    actual = prl.evaluate_policy(replace_fields(scaled, reward=reward_unit * data.reward))
    expected = prl.evaluate_policy(data)
    assert_allclose(actual.theta * units / reward_unit, expected.theta, atol=1e-8)
    assert_allclose(
        np.sort(np.divide(get_summary(actual), reward_unit)), np.sort(get_summary(expected))
    )


def test_rare_feature_in_a_small_unit_keeps_its_weight():
    rng = np.random.default_rng(0)
    rare = rng.random(5000) * (rng.random(5000) < 0.05)
    phi = np.c_[np.ones(5000), 1e-6 * rare]
    data = prl.Transitions(phi, phi, 10 * rare + rng.normal(0, 0.5, 5000), gamma=0)
    for solve in (prl.evaluate_policy, prl.lstd):
        assert solve(data).theta[1] == pytest.approx(1e7, rel=0.05)


def test_ridge_grows_with_the_noise_in_a_regression():
    rng = np.random.default_rng(0)
    phi, noise = rng.normal(size=(300, 100)), rng.normal(size=300)
    logs = (prl.Transitions(phi, phi, phi[:, 0] + x * noise, gamma=0) for x in (0.01, 3))
    clean, noisy = map(prl.evaluate_policy, logs)
    assert noisy.ridge > 100 * clean.ridge


def test_discount_near_one_gets_a_small_enough_ridge():
    result = prl.evaluate_policy(make_constant_log(np.ones(100), 0.9999))
    low, high = result.confidence_interval
    assert result.start_value == pytest.approx(10_000, rel=0.02)
    assert low <= 10_000 <= high


def test_half_width_for_two_samples_is_welchs():
    # Terms that take two values are light-tailed, so they have n − 1 degrees of freedom.
    samples = np.resize([1.0, 3.0], 6), np.resize([0.0, 7.0], 10)
    errors = [estimate_error_of_sum(sample / len(sample)) for sample in samples]
    expected = stats.ttest_ind(*samples, equal_var=False).confidence_interval()
    assert compute_half_width(errors) == pytest.approx(np.ptp(expected) / 2)


def test_half_width_of_equal_terms_is_zero():
    assert compute_half_width([estimate_error_of_sum(np.ones(5))]) == 0


def test_interval_for_one_step_episodes_is_students():
    reward = np.random.default_rng(0).normal(size=500)
    result = prl.evaluate_policy(make_constant_log(reward, 0.9, terminated=np.ones(500)))
    expected = stats.ttest_1samp(reward, 0).confidence_interval()
    assert_allclose(result.confidence_interval, expected, atol=0.03 * np.ptp(expected))


@pytest.mark.parametrize(
    ("mdp", "sampling", "options"),
    [
        (LAKE, "trajectory", {}),
        (LAKE, "trajectory", {"trace_decay": 0.7}),
        (LAKE, "trajectory", {"ridge": 0.01}),
        (LAKE, "independent", {}),
        (build_continuing_mdp(LAKE), "trajectory", {}),
    ],
)
def test_interval_covers_the_exact_start_value(mdp, sampling, options):
    value = mdp.value @ (mdp.start if sampling == "trajectory" else mdp.state_weights)
    logs = (mdp.sample(3000, seed, sampling) for seed in range(60))
    intervals = [prl.evaluate_policy(log, **options).confidence_interval for log in logs]
    low, high = np.transpose(intervals)
    assert np.sum((low <= value) & (value <= high)) >= stats.binom.ppf(0.001, 60, 0.95)
    assert np.median(high - low) < 2 * value


def test_interval_allows_for_a_successor_that_is_never_left():
    # Half of the episodes reach state 1 and are truncated, so its value is unknown.
    is_truncated = np.arange(400) % 2 == 0
    data = prl.Transitions(
        *([[1, 0]] * 400, [[0, 1]] * 400, np.ones(400), 0.9),
        terminated=~is_truncated,
        truncated=is_truncated,
    )
    assert prl.evaluate_policy(data).confidence_interval[1] > 1.4


@given(st.integers(0, 1000))
def test_importance_sampling_matches_its_definition_on_padded_episodes(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 7, 8)
    is_logged = np.arange(6) < lengths[:, None]
    ratio = np.where(is_logged, rng.choice([0.0, 0.5, 1, 3], (8, 6)), 1)
    ratio[lengths.argmax()] = 1  # one episode keeps a positive weight to the end
    reward, weights = rng.normal(size=(8, 6)) * is_logged, ratio.cumprod(axis=1)
    expected = 0.9 ** np.arange(6) @ np.average(reward, axis=0, weights=weights)
    terminated = (np.arange(6) == lengths[:, None] - 1)[is_logged]
    data = make_constant_log(
        reward[is_logged], 0.9, ratio=ratio[is_logged], terminated=terminated
    )
    actual = prl.evaluate_policy(data, ridge=0.1).importance_sampling_estimate
    assert actual == pytest.approx(expected)


def test_truncated_episode_passes_its_weight_to_those_that_continue():
    # One of three episodes ends at once, so the reward of 6 has probability 2/3.
    flags = {"terminated": [1, 0, 0, 1], "truncated": [0, 1, 0, 0]}
    result = prl.evaluate_policy(make_constant_log([0, 0, 0, 6], 1, **flags), ridge=0)
    assert result.importance_sampling_estimate == pytest.approx(4)


def test_importance_sampling_survives_overflowing_weights():
    ends = np.arange(4000) % 2000 == 1999
    data = make_constant_log(np.ones(4000), 1, ratio=np.full(4000, 2), terminated=ends)
    assert prl.evaluate_policy(data).importance_sampling_estimate == pytest.approx(2000)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (LAKE.sample(1000), "truncated"),
        (replace_fields(LAKE.sample(1000), truncated=None), "unflagged"),
        (build_continuing_mdp(LAKE).sample(1000, 0, "trajectory"), "single episode"),
    ],
)
def test_importance_sampling_is_nan_with_a_reason_if_undefined(data, reason):
    result = prl.evaluate_policy(data)
    assert math.isnan(result.importance_sampling_estimate)
    assert reason in result.notes[0]


@pytest.mark.parametrize(("reward", "ridge"), [(np.zeros(100), None), (np.ones(3), 0)])
def test_interval_is_unbounded_without_evidence(reward, ridge):
    result = prl.evaluate_policy(make_constant_log(reward, 0.5), ridge=ridge)
    assert result.confidence_interval == (-math.inf, math.inf)
    assert "unbounded" in repr(result)


def test_unsolved_system_raises():
    data = prl.Transitions([[1]], [[2]], [1], gamma=0.5)  # A is 0 and b is 1
    with pytest.raises(prl.ConvergenceError, match="residual"):
        prl.evaluate_policy(data, ridge=0)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (LAKE, {}, TypeError, "data must be Transitions"),
        (LAKE.sample(24), {}, ValueError, "too few to cross-validate"),
        (LAKE.sample(50), {"ridge": -1}, ValueError, "ridge must be at least 0"),
        (
            LAKE.sample(50),
            {"trace_decay": 2},
            ValueError,
            "trace_decay must be from 0 to 1",
        ),
        (
            make_constant_log(np.ones(50), 1),
            {},
            ValueError,
            "gamma=1 and no terminated row",
        ),
        (
            make_constant_log(np.ones(50), 0.5, ratio=np.zeros(50)),
            {},
            ValueError,
            "ratio is 0",
        ),
        (map_features(LAKE.sample(50), np.zeros_like), {}, ValueError, "phi is 0"),
    ],
)
def test_bad_input_is_named(data, options, error, message):
    with pytest.raises(error, match=message):
        prl.evaluate_policy(data, **options)
