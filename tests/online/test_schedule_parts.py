"""The statistics, the scaler and the guard of the default schedule, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import proxrl_lib as prl
from proxrl_lib.online.feature_scaling import FeatureScaler
from proxrl_lib.online.row_access import RowPairs
from proxrl_lib.online.row_statistics import BLOCK_GROWTH
from proxrl_lib.online.stability_guard import StabilityGuard
from proxrl_lib.rules.binding import bind_step
from tests.online.schedule_probes import measure_rows, record_steps


def read_rows(data):
    return data.open_stream(repeats=False, keep_sparse=data.is_sparse)(len(data))


def compute_running_mean(terms):
    return np.cumsum(terms, axis=0).T / np.arange(1, len(terms) + 1)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("trace_decay", [0, 0.8])
def test_row_statistics_match_their_definitions(columns, container, trace_decay):
    columns["ratio"][0], columns["reward"][0], theta0 = 1, 5, np.array([1, -2, 0.5, 0])
    phi, ratio = columns["phi"], columns["ratio"]
    successors = 0.9 * ~columns["terminated"][:, None] * columns["phi_next"]
    norm = np.linalg.norm(phi, axis=1)
    difference = np.maximum(np.linalg.norm(phi - successors, axis=1), norm / 10)
    trace, traces = 0, []
    for t, is_end in enumerate(columns["terminated"] | columns["truncated"]):
        traces.append(ratio[t] * (0.9 * trace_decay * trace + norm[t]))
        trace = 0 if is_end else traces[-1]
    td_errors = ratio * (columns["reward"] + (successors - phi) @ theta0)
    shifts = compute_running_mean(ratio[:, None] * successors**2 - phi**2)
    mean_square, mean_trace = map(compute_running_mean, (norm**2, traces * norm))
    expected = {
        "mean_feature_norm": mean_square,
        "mean_dual_norm": mean_square,
        "mean_td_norm": compute_running_mean(traces * difference),
        "mean_trace_norm": mean_trace,
        "mean_gradient_norm": compute_running_mean((traces * difference) ** 2) / mean_trace,
        "distribution_shift": np.maximum(shifts, 0).sum(axis=0) / mean_square,
        "td_error": np.sqrt(compute_running_mean(td_errors**2)),
    }
    features = {name: container(columns[name]) for name in ("phi", "phi_next")}
    (blocks,) = measure_rows(prl.Transitions(**columns | features), trace_decay, theta0)
    assert_allclose(blocks.td_errors, abs(td_errors))
    assert_allclose(blocks.norms, [norm**2, traces * difference, (ratio * difference) ** 2])
    for name, values in expected.items():
        assert_allclose(
            blocks.series[name], values[blocks.starts], atol=1e-12, err_msg=name
        )


@given(st.integers(0, 100), st.floats(0, 3))
def test_few_blocks_keep_every_mean_nearly_current(seed, log_spread):
    rng, row_count = np.random.default_rng(seed), 20_000
    phi = rng.lognormal(0, log_spread, (row_count, 1))
    reward = rng.random(row_count) < 0.001
    (blocks,) = measure_rows(prl.Transitions(phi, phi, reward, 0.5))
    block_index = blocks.starts.searchsorted(np.arange(row_count), side="right") - 1
    assert len(blocks.starts) < row_count / 20
    for actual, terms in [
        (blocks.series["mean_feature_norm"], phi[:, 0] ** 2),
        (blocks.series["td_error"] ** 2, reward),
    ]:
        expected = compute_running_mean(terms)
        ratios = actual[block_index][expected > 0] / expected[expected > 0]
        assert abs(np.log(ratios)).max() <= np.log(BLOCK_GROWTH)


@given(st.integers(0, 1000), st.floats(0, 1))
def test_merged_sparse_rows_hold_both_feature_vectors(seed, density):
    rng = np.random.default_rng(seed)
    expected = rng.normal(size=(2, 9, 7)) * (rng.random((2, 9, 7)) < density)
    data = prl.Transitions(*map(sparse.csr_array, expected), np.zeros(9), 0.9)
    starts, columns, *values = RowPairs.from_table(*read_rows(data)).entries
    size = int(starts[-1])
    assert size == np.count_nonzero(expected.any(axis=0))
    actual = [sparse.csr_array((x[:size], columns[:size], starts), (9, 7)) for x in values]
    assert np.array_equal([x.toarray() for x in actual], expected)


def scan_rows(scaler, phi):
    data = prl.Transitions(phi, phi, np.zeros(len(phi)), 0.9)
    return scaler.update_statistics(RowPairs.from_table(*read_rows(data)))


@given(st.lists(st.integers(0, 5), min_size=2, max_size=6))
def test_scale_factors_undo_units(powers):
    units = 8.0 ** np.array(powers)
    scaler = FeatureScaler(len(units))
    scan_rows(scaler, np.random.default_rng(0).choice([-1, 1], (100, len(units))) * units)
    scaler.revise_scales()
    assert_allclose(scaler.scale_factors, units.max() / units)
    assert_allclose(scaler.second_moments, units**2)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_the_scaler_sums_phi_and_the_successors_that_bootstrap(columns, container):
    features = {name: columns[name] * (columns[name] > 0.2) for name in ("phi", "phi_next")}
    data = prl.Transitions(**columns | {name: container(x) for name, x in features.items()})
    scaler = FeatureScaler(4)
    scaler.update_statistics(RowPairs.from_table(*read_rows(data)))
    rows = np.r_[features["phi"], features["phi_next"][~columns["terminated"]]]
    assert_allclose(scaler.sums, np.sum([rows != 0, abs(rows), rows**2], axis=1))


def test_a_rare_feature_is_scaled_up_only_if_it_is_an_indicator():
    phi = np.c_[np.ones(1000), np.zeros((1000, 2))]
    phi[:20, 1], phi[:20, 2] = 2.0**-10, np.geomspace(1e-9, 1e-6, 20)
    scaler = FeatureScaler(3)
    scan_rows(scaler, phi)
    scaler.revise_scales()
    # The uneven feature shares the unit of the nearest larger one.
    assert scaler.scale_factors.tolist() == [1, 2**10, 2**10]


def test_a_feature_that_outgrows_its_scale_stops_the_scan_and_shrinks_its_weight():
    scaler, tiny = FeatureScaler(2), np.tile([1, 1e-9], (100, 1))
    assert scan_rows(scaler, tiny) == (100, False)
    assert scaler.revise_scales().tolist() == [1, 1]
    assert scan_rows(scaler, np.r_[tiny[:7], np.ones((5, 2))]) == (8, True)
    assert_allclose(scaler.revise_scales(), [1, 1e-9], rtol=1e-3)


@pytest.mark.parametrize(
    ("last", "mean", "max_td_error", "expected"),
    [
        (44, 40, 1, False),  # 39 from θ₀, against a limit of 4 × 10
        (46, 40, 1, True),
        (40, 46, 1, True),
        (22, 15, 1, False),  # 7 from the average, against a limit of 0.8 × 10
        (24, 15, 1, True),
        (5.9, 5, 1, False),  # within one TD error of the average
        (64, 60, 3, False),  # a new reward allows (3 − 1) / (1 − γ) more
        (66, 60, 3, True),
        (np.nan, 15, 1, True),
    ],
)
def test_the_guard_bounds_growth_and_noise(last, mean, max_td_error, expected):
    data = prl.Transitions([[1]], [[1]], [1], 0.9)
    guard = StabilityGuard(bind_step(prl.td, data, theta0=[5], average=True))
    guard.max_td_error = 1.0
    guard.save_checkpoint(np.array([[17.0], [15.0]]))
    guard.max_td_error = max_td_error
    assert (
        guard.find_unstable(np.array([[[last], [mean]]], float), np.ones(1), 1000)
        == expected
    )
    assert guard.backtrack().tolist() == [[15], [15]] and guard.step_multiplier == 0.25


@pytest.mark.parametrize("rule", [prl.tdc, prl.tdrc, prl.gtd, prl.gtd2], ids=str)
@pytest.mark.parametrize("eta", [1e-3, 1, 50])
def test_a_given_eta_is_the_ratio_of_the_steps(data, rule, eta):
    _, steps = record_steps(rule, data, eta=eta)
    assert_allclose(steps["w"], eta * steps["theta"])


def test_each_update_takes_its_blocks_step_size_unless_its_row_caps_it():
    rng = np.random.default_rng(0)
    phi = rng.lognormal(0, 0.5, (250, 1))
    phi[200] *= 10
    inputs, steps = record_steps(prl.td, prl.Transitions(phi, phi, np.ones(250), 0.5))
    lengths = np.diff(inputs.update_number, append=251).astype(int)
    uncapped = np.repeat(prl.td.balance(inputs).step_sizes["theta"], lengths)
    expected = np.minimum(uncapped, 2 / phi[:, 0] ** 2)
    assert lengths.max() > 1 and (expected < uncapped).any()
    assert_allclose(steps["theta"], expected)


def test_a_schedule_for_eta_applies_at_every_update(data):
    _, steps = record_steps(prl.tdc, data, eta=lambda t: 1 / t)
    assert_allclose(steps["theta"] / steps["w"], np.arange(1, len(data) + 1))


@pytest.mark.parametrize(
    "rule", [prl.td, prl.tdc, prl.tdrc, prl.Rule(prl.tdc.update)], ids=str
)
def test_no_step_overshoots_on_its_own_row(columns, rule):
    columns["ratio"][40] = 1e4
    data = prl.Transitions(**columns)
    differences = data.phi - 0.9 * ~data.terminated[:, None] * data.phi_next
    norms = (
        data.ratio * np.linalg.norm(data.phi, axis=1) * np.linalg.norm(differences, axis=1)
    )
    _, steps = record_steps(rule, data)
    assert 0.1 < (steps["theta"] * norms).max() <= 1 + 1e-12


@pytest.mark.parametrize(
    "rule", [prl.td, prl.tdc, prl.tdrc, prl.gtd, prl.gtd2, prl.rotd], ids=str
)
@pytest.mark.parametrize("average", [False, True])
def test_steps_meet_the_robbins_monro_conditions(data, rule, average):
    inputs, _ = record_steps(rule, data, average=average)
    early, late = (
        rule.balance(replace(inputs, update_number=np.array([t]))).step_sizes["theta"]
        for t in (1e14, 1e15)
    )
    exponents = np.log10(early / late)
    assert (exponents > 0.5).all() and (exponents <= 1).all()
