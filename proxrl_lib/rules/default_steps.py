"""The step sizes of each kind of rule when ``step_size`` is omitted.

A step size is a constant over a running mean of the size of one row's Jacobian. For θ
that Jacobian holds φ − γφ′, which smooth features make far smaller than φ. Every formula
is homogeneous in the units of features and rewards. Every decay exponent is between ½ and
1, so the step sizes sum to infinity and their squares do not (Robbins and Monro).

The constants were chosen on the tuning datasets of ``benchmarks/default_schedule.py``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._typing import FloatArray

type Series = FloatArray  # one entry for each block of updates
type StepSizes = dict[str, Series]  # by the name of the weight vector

# With no averaging to remove the noise, step sizes decay after this many updates.
EARLY_TIMESCALE = 200


@dataclass(frozen=True)
class ScheduleInputs:
    """The statistics of the rows up to the start of each block, and the run's settings.

    Below, e is the eligibility trace, which is ρφ at λ = 0, and Δ is φ − γφ′. For ETD and
    V-trace, e is the vector that multiplies δ in their update.
    """

    update_number: Series
    mean_feature_norm: Series  # of ‖φ‖²
    mean_dual_norm: Series  # the same in the norm of the mirror map, if there is one
    mean_td_norm: Series  # of ‖e‖‖Δ‖, the norm of a row's term of A
    mean_trace_norm: Series  # of ‖e‖‖φ‖
    mean_gradient_norm: Series  # of ‖e‖²‖Δ‖², over mean_trace_norm
    distribution_shift: Series  # Σⱼ max(E[ργ²φ′ⱼ² − φⱼ²], 0), over mean_feature_norm
    td_error: Series  # the root mean square of ρδ at the initial weights
    eta: Series | float | None
    options: Mapping[str, float]
    weight_names: tuple[str, ...]
    feature_count: int
    step_multiplier: float  # below 1 once the run has had to backtrack
    is_averaged: bool
    is_penalised: bool
    reuses_sample: bool

    @property
    def dimension_factor(self) -> float:
        """Below 1 for few features, where successive updates share their direction."""
        return self.feature_count / (self.feature_count + 2)

    @property
    def lipschitz_estimate(self) -> Series:
        """A bound on the typical norm of any one row's term of A or C."""
        return np.maximum(self.mean_feature_norm, self.mean_td_norm)

    @property
    def weight_scale(self) -> Series:
        """‖θ − θ₀‖ that would cancel a typical initial TD error: |δ| / ‖Δ‖."""
        norm_ratio = self.mean_trace_norm / self.mean_td_norm
        return self.td_error * norm_ratio / np.sqrt(self.mean_feature_norm)

    def compute_decay(self, timescale: float, exponent: float) -> Series:
        """Return step_multiplier · (1 + t / timescale)^−exponent."""
        if not self.is_averaged:
            timescale, exponent = EARLY_TIMESCALE, min(exponent, 0.6)
        return self.step_multiplier * (1 + self.update_number / timescale) ** -exponent


class StepPlan(NamedTuple):
    """Each block's step sizes, and the gains that cap them on a row with a large norm.

    A row's step sizes shrink until each gain, times its norm on that row, is at most 1.
    One factor serves all vectors: separate ones would break a saddle point's symmetry.
    """

    step_sizes: StepSizes
    feature_gain: Series | float = 0.0  # times ‖φ‖²
    td_gain: Series | float = 0.0  # times ‖e‖‖Δ‖
    squared_td_gain: Series | float = 0.0  # times ‖e‖²‖Δ‖²
    gradient_gain: Series | float = 0.0  # times ρ²‖Δ‖²


type StepPolicy = Callable[[ScheduleInputs], StepPlan]


def _apply_eta(
    inputs: ScheduleInputs, theta: Series, w: Series, max_w_factor: float = 10
) -> tuple[Series, Series]:
    """Return step sizes in the user's ratio η, whose product is no larger than before."""
    if inputs.eta is None:
        return theta, w
    with np.errstate(divide="ignore"):  # a schedule for eta may return 0
        limit = np.minimum(np.sqrt(theta * w / inputs.eta), max_w_factor * w / inputs.eta)
    theta = np.minimum(theta, limit)
    return theta, inputs.eta * theta


def _get_bias_factor(inputs: ScheduleInputs) -> float:
    # An extragradient step that reuses its sample has a bias proportional to the step.
    return 0.2 if inputs.reuses_sample else 1.0


def compute_generic_steps(inputs: ScheduleInputs) -> StepPlan:
    """Small step sizes that decay early, for a rule of unknown structure."""
    step = 0.4 * inputs.compute_decay(EARLY_TIMESCALE, 0.55) / inputs.lipschitz_estimate
    theta, w = _apply_eta(inputs, step, step, max_w_factor=1)
    steps = {name: w if name == "w" else theta for name in inputs.weight_names}
    gain = np.maximum(theta, w)
    return StepPlan(steps, feature_gain=gain, td_gain=gain)


def _compute_td_step(inputs: ScheduleInputs) -> Series:
    scale = 0.55 * inputs.dimension_factor * _get_bias_factor(inputs)
    return scale * inputs.compute_decay(8000, 0.8) / inputs.mean_td_norm


def compute_td_steps(inputs: ScheduleInputs) -> StepPlan:
    """TD's Jacobian is the row's term of A."""
    theta = _compute_td_step(inputs)
    return StepPlan({"theta": theta}, td_gain=theta)


def compute_etd_steps(inputs: ScheduleInputs) -> StepPlan:
    """ETD's trace includes the emphasis, so TD's formula divides by its running mean.

    The emphasis is heavy-tailed off-policy, and a capped row loses weight in the fixed
    point. Smaller steps cap fewer rows, and as they decay the cap stops binding.
    """
    theta = 0.4 * _compute_td_step(inputs)
    return StepPlan({"theta": theta}, td_gain=theta)


def compute_true_online_steps(inputs: ScheduleInputs) -> StepPlan:
    """The dutch trace is multiplied by I − αφφᵀ, so α‖φ‖² is capped too."""
    plan = compute_td_steps(inputs)
    if not inputs.options.get("trace_decay"):
        return plan
    return plan._replace(feature_gain=plan.step_sizes["theta"])


def _limit_corrected_steps(
    inputs: ScheduleInputs, theta: Series, w: Series, ridge: float = 0.0
) -> StepPlan:
    """A small η keeps TDC as fast as TD, but off-policy stability needs a larger one."""
    if inputs.eta is None:
        theta = theta / np.maximum(1, inputs.distribution_shift * theta / w)
    theta, w = _apply_eta(inputs, theta, w)
    # The cap binds on the rows where w(‖φ‖² + ridge) would exceed 1.
    feature_gain = w / (1 - w * ridge)
    return StepPlan({"theta": theta, "w": w}, feature_gain=feature_gain, td_gain=theta)


def compute_tdc_steps(inputs: ScheduleInputs) -> StepPlan:
    """θ decays faster than w, so that η grows past any bound: two time scales."""
    factor = _get_bias_factor(inputs)
    norm = np.maximum(inputs.mean_trace_norm / 4, inputs.mean_gradient_norm)
    theta = 0.5 * inputs.dimension_factor * inputs.compute_decay(100_000, 0.7) / norm
    w = 0.04 * inputs.compute_decay(100_000, 0.55) / inputs.mean_feature_norm
    return _limit_corrected_steps(inputs, factor * theta, factor * w)


def compute_tdrc_steps(inputs: ScheduleInputs) -> StepPlan:
    """The ridge keeps w small, so θ takes TD's step size."""
    ridge = inputs.options["regularisation"]
    w = 0.02 * inputs.compute_decay(10_000, 0.55) / (inputs.mean_feature_norm + ridge)
    return _limit_corrected_steps(inputs, _compute_td_step(inputs), w, ridge)


def compute_htd_steps(inputs: ScheduleInputs) -> StepPlan:
    """HTD is TD on-policy, so θ takes TD's step size. w's Jacobian includes a trace.

    That Jacobian is smaller than TDC's C, so off-policy stability needs a larger η.
    """
    w = 0.1 * inputs.compute_decay(10_000, 0.55) / inputs.mean_trace_norm
    inputs = replace(inputs, distribution_shift=4 * inputs.distribution_shift)
    return _limit_corrected_steps(inputs, _compute_td_step(inputs), w)


def _compute_saddle_steps(inputs: ScheduleInputs) -> tuple[Series, Series]:
    """Return GTD2's step size for θ, and its step size for w times mean ‖φ‖²."""
    decay = inputs.compute_decay(30_000, 0.55)
    norm = np.maximum(inputs.mean_td_norm, inputs.mean_gradient_norm)
    # Noise grows with the product of the two, so θ's is large and w's is small.
    return 1.2 * inputs.dimension_factor * decay / norm, 0.015 * decay


def compute_gtd2_steps(inputs: ScheduleInputs) -> StepPlan:
    """Once w has converged, θ follows a gradient whose Jacobian is like ρ²ΔΔᵀ."""
    theta, w = _compute_saddle_steps(inputs)
    theta, w = _apply_eta(inputs, theta, w / inputs.mean_feature_norm)
    return StepPlan({"theta": theta, "w": w}, feature_gain=w, gradient_gain=theta / 6)


def compute_gtd_steps(inputs: ScheduleInputs) -> StepPlan:
    """GTD is GTD2 with the identity in place of C, so w's step size has no unit."""
    theta, w = _compute_saddle_steps(inputs)
    theta, w = _apply_eta(inputs, theta / inputs.mean_feature_norm, w)
    return StepPlan({"theta": theta, "w": w}, squared_td_gain=theta)


def compute_rotd_steps(inputs: ScheduleInputs) -> StepPlan:
    """RO-TD's y is in a unit ball, while θ and w have the unit of a value."""
    # Noise blurs a penalty's threshold, so θ then takes smaller steps that decay sooner.
    timescale, theta_scale, y_scale = (
        (500, 0.07, 0.25) if inputs.is_penalised else (30_000, 0.25, 0.012)
    )
    decay = inputs.dimension_factor * inputs.compute_decay(timescale, 0.55)
    norm = np.maximum(inputs.mean_td_norm, inputs.mean_gradient_norm)
    # Larger steps pin y to the boundary of its ball, where θ drifts.
    norm = np.maximum(norm, 0.3 * inputs.mean_trace_norm)
    # An estimate of the distance from the initial θ to the solution.
    distance = inputs.td_error * inputs.mean_trace_norm / norm
    distance *= inputs.feature_count**0.25 / np.sqrt(inputs.mean_feature_norm)
    system_scale = np.sqrt((1 + inputs.options["eta"] ** 2) / 2)
    theta = theta_scale * decay * distance / norm / system_scale
    y = y_scale * decay / distance / norm / system_scale
    # y remembers the rows of a trace, which biases θ in proportion to y's step size.
    y *= np.minimum(1, inputs.mean_feature_norm / inputs.mean_trace_norm)
    # With no penalty the optimal w is zero, which is where it starts.
    w = np.zeros_like(theta)
    if inputs.is_penalised:
        w = theta * (inputs.mean_td_norm / inputs.lipschitz_estimate) ** 2
    steps = {"theta": theta, "w": w, "y_theta": y, "y_w": y}
    return StepPlan(steps, td_gain=np.sqrt(theta * y), gradient_gain=decay / norm / 3)
