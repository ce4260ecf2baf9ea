"""The step sizes of ``adagrad(rule)`` and ``adam(rule)`` when ``step_size`` is omitted.

A preconditioned direction has no unit, so each step size has that of its weight vector.
No row needs a cap, because the divisor includes the row's own direction.

The constants were chosen on the tuning datasets of ``benchmarks/default_schedule.py``.
"""

from dataclasses import dataclass

import numpy as np

from .default_steps import (
    ScheduleInputs,
    Series,
    StepPlan,
    StepPolicy,
    compute_gtd2_steps,
    compute_gtd_steps,
)
from .preconditioners import AdaGrad, Preconditioner

# Without a warm-up, AdaGrad's first steps add noise in directions that are slow to correct.
_WARM_UP_UPDATES = 5000
# In a saddle-point rule θ's direction is mostly noise, which the divisor amplifies.
_SADDLE_THETA_FACTOR = 0.5
_SADDLE_ETA = 0.7
_DUAL_FACTOR = 3
# TDC's η starts small, and approaches twice the distribution shift over this many updates.
_INITIAL_ETA, _ETA_TIMESCALE = 0.005, 1000
# Above this η, the step size of θ shrinks and that of w stays the same.
_MAX_W_FACTOR = 0.3


@dataclass(frozen=True)
class PreconditionedPolicy:
    """A ``StepPolicy`` for a rule with a preconditioner.

    Attributes:
        preconditioner: The rule's preconditioner.
        base_policy: The policy of the rule without it, which identifies its kind.
        dual_names: The vectors that are kept in a unit ball.
    """

    preconditioner: Preconditioner
    base_policy: StepPolicy
    dual_names: tuple[str, ...]

    def __call__(self, inputs: ScheduleInputs) -> StepPlan:
        rate = self._compute_rate(inputs)
        theta = rate * inputs.weight_scale
        is_saddle = self.base_policy in (compute_gtd_steps, compute_gtd2_steps)
        if is_saddle or self.dual_names:
            theta = _SADDLE_THETA_FACTOR * theta
        steps = dict.fromkeys(self.dual_names, _DUAL_FACTOR * rate)
        if self.dual_names:  # with no penalty the optimal w is zero, where it starts
            steps["w"] = inputs.is_penalised * theta
        elif inputs.eta is not None:
            theta = theta / np.maximum(1, inputs.eta)
            steps["w"] = inputs.eta * theta
        elif is_saddle:
            steps["w"] = _SADDLE_ETA * self._compute_w_unit(inputs) * theta
        elif "w" in inputs.weight_names:
            # A small η keeps TDC as fast as TD, but off-policy stability needs more.
            ramp = inputs.update_number / (inputs.update_number + _ETA_TIMESCALE)
            initial_eta = _INITIAL_ETA * self._compute_w_unit(inputs)
            eta = np.maximum(initial_eta, 2 * ramp * inputs.distribution_shift)
            theta = theta / np.maximum(1, eta / _MAX_W_FACTOR)
            steps["w"] = eta * theta
        return StepPlan({name: steps.get(name, theta) for name in inputs.weight_names})

    def _compute_rate(self, inputs: ScheduleInputs) -> Series:
        """Return the step size as a fraction of the size of its weight vector."""
        if not isinstance(self.preconditioner, AdaGrad):
            return 0.07 * inputs.compute_decay(3000, 0.6)
        warm_up = np.sqrt(inputs.update_number / (inputs.update_number + _WARM_UP_UPDATES))
        # The divisor grows as √t, so the effective decay exponent is 0.55.
        return 2 * warm_up * inputs.compute_decay(3000, 0.05)

    def _compute_w_unit(self, inputs: ScheduleInputs) -> Series:
        """Return the size of w over that of θ: w is like δ / ‖φ‖, or δ‖φ‖ for GTD."""
        unit = inputs.mean_td_norm / inputs.mean_trace_norm
        is_gtd = self.base_policy is compute_gtd_steps
        return unit * inputs.mean_feature_norm if is_gtd else unit
