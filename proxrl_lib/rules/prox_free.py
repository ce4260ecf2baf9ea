"""The RO-TD paper's iteration with no proximal step (its equation 25).

It minimises the lasso ½‖Ax − b‖₂² + κ‖x‖₁ of RO-TD's stacked system, which is not RO-TD's
own objective. A second dual variable u, in the unit ℓ∞ ball, represents the penalty,
so no weight is ever set exactly to zero.

Pass κ as ``kappa``. The iteration divides by it, so it must not be zero. An ``l1`` would
add a soft threshold, and the regularisation parameter would be the sum of the two.

>>> import proxrl_lib as prl
>>> data = prl.domains.one_state().sample(100_000)
>>> fit = prl.run(prl.prox_free, data, eta=2, kappa=1)
>>> round(float(fit.w[0]), 2), round(abs(float(fit.theta[0])), 2)  # 14/17 and 0
(0.82, 0.0)
"""

import numpy as np

from ..algebra import Num, Vec
from ..prox import Box
from .base import Rule
from .default_steps import ScheduleInputs, StepPlan
from .updates import rotd


# fmt: off
def update(
    theta: Vec, w: Vec, y_theta: Vec, y_w: Vec, u_theta: Vec, u_w: Vec,
    phi: Vec, phi_next: Vec, reward: Num, gamma: Num, trace: Vec, trace_decay: Num,
    eta: Num, kappa: Num = 1,
) -> tuple[Vec, ...]:
    # RO-TD's directions are −Aᵀy for x = (w, θ), and Ax − b for y.
    d_theta, d_w, d_y_theta, d_y_w = rotd(
        theta, w, y_theta, y_w, phi, phi_next, reward, gamma, trace, trace_decay, eta
    )
    return (
        kappa * (d_theta - u_theta), kappa * (d_w - u_w),
        d_y_theta / kappa - y_theta, d_y_w / kappa - y_w,
        theta / kappa, w / kappa,
    )
# fmt: on


def _compute_steps(inputs: ScheduleInputs) -> StepPlan:
    """κy averages the residual, so its step has no units; the others' have those of A²."""
    decay = inputs.compute_decay(100, 0.55)
    system_scale = 1 + inputs.options["eta"] ** 2
    curvature = 4 * system_scale * inputs.lipschitz_estimate**2
    x_step, y_step, u_step = decay / curvature, decay / 4, decay * curvature / 1000
    steps = dict.fromkeys(("theta", "w"), x_step)
    steps |= dict.fromkeys(("y_theta", "y_w"), y_step)
    steps |= dict.fromkeys(("u_theta", "u_w"), u_step)
    gain = np.sqrt(x_step * y_step * system_scale)
    return StepPlan(steps, feature_gain=gain, td_gain=gain)


prox_free = Rule(
    update,
    name="prox_free",
    average=True,
    penalised=("theta", "w"),
    constraints=(("u_theta", Box(-1, 1)), ("u_w", Box(-1, 1))),
    balance=_compute_steps,
    positive=("kappa",),
)
