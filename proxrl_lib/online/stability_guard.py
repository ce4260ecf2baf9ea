"""Backtracking for the default schedule: smaller step sizes when the weights diverge.

Row statistics cannot predict every instability. Sorted rows, for one, apply the same
expansive update many times in succession, even on-policy.
"""

import math

import numpy as np

from .._typing import BoolArray, FloatArray
from ..mirror import Entropy
from ..rules.binding import BoundStep
from .row_access import compile_loop

# Between checkpoints, θ's distance from its initial value may grow by this factor.
MAX_GROWTH = 4
# The last iterate may differ from the average by this fraction of that distance.
MAX_NOISE = 0.8
BACKTRACKING_FACTOR = 0.25


@compile_loop
def _compute_distance(x: FloatArray, y: FloatArray, second_moments: FloatArray) -> float:
    """Return ‖x − y‖ in the metric diag(C), which has the unit of a value."""
    total = 0.0
    for index in range(len(x)):
        total += (x[index] - y[index]) ** 2 * second_moments[index]
    return math.sqrt(total)


@compile_loop
def _find_unstable(
    states: FloatArray,
    mean_index: int,
    checkpoint: FloatArray,
    theta0: FloatArray,
    second_moments: FloatArray,
    max_td_error: float,
    allowance: float,
) -> BoolArray:
    previous = _compute_distance(checkpoint, theta0, second_moments)
    max_distance = MAX_GROWTH * max(previous, max_td_error) + allowance
    is_unstable = np.empty(len(states), np.bool_)
    for index in range(len(states)):
        last, mean = states[index, 0], states[index, mean_index]
        mean_distance = _compute_distance(mean, theta0, second_moments)
        distance = max(_compute_distance(last, theta0, second_moments), mean_distance)
        noise = _compute_distance(last, mean, second_moments)
        max_noise = max(MAX_NOISE * mean_distance, max_td_error + allowance)
        is_stable = distance <= max_distance and noise <= max_noise
        for entry in states[index].flat:
            is_stable &= math.isfinite(entry)
        is_unstable[index] = not is_stable
    return is_unstable


class StabilityGuard:
    """Holds the state at the last checkpoint, and judges later states against it.

    Attributes:
        step_multiplier: The product of the reductions so far.
        gamma: The largest discount so far.
        max_td_error: The largest |ρδ| at the initial weights, over the rows so far.
    """

    def __init__(self, step: BoundStep) -> None:
        names = step.spec.vector_names
        # Each iterate restarts from its average, which has less noise.
        self.restart_indices = [
            names.index(f"{name}_mean" if f"{name}_mean" in names else name)
            for name in names
        ]
        # A copy is writable, and Numba would compile again for a read-only array.
        self.theta0, self.checkpoint = step.theta0.copy(), step.initial_vectors
        self.mirror = step.spec.mirror
        # θ restarts from its average, so its dual point must be recomputed.
        is_dual_stale = self.mirror and step.spec.keeps_mean
        self.dual_index = names.index("theta.dual") if is_dual_stale else None
        self.episode_state = {
            names.index(name): state.initial
            for name, state in step.spec.rule.state.items()
            if state.reset
        }
        self.gamma = 0.0 if step.spec.has_row_gamma else step.scalars["gamma"]
        self.step_multiplier = 1.0
        self.max_td_error = self.checkpoint_td_error = 0.0

    def find_unstable(
        self, states: FloatArray, second_moments: FloatArray, update_count: int
    ) -> BoolArray:
        """Return, for each state, whether θ has moved more than the rewards explain."""
        # A reward larger than any before the checkpoint may add up over a whole horizon.
        horizon = 1 / max(1 - self.gamma, 1 / update_count)
        allowance = horizon * (self.max_td_error - self.checkpoint_td_error)
        return _find_unstable(
            states.copy(),  # contiguous, so that Numba compiles for one layout
            self.restart_indices[0],
            self.checkpoint[0],
            self.theta0,
            second_moments,
            self.max_td_error,
            allowance,
        )

    def save_checkpoint(self, state: FloatArray) -> None:
        """Keep ``state`` as the one to which an unstable run returns."""
        self.checkpoint = state[self.restart_indices]
        self.checkpoint_td_error = self.max_td_error

    def backtrack(self) -> FloatArray:
        """Reduce the step sizes, and return the state from which to continue."""
        self.step_multiplier *= BACKTRACKING_FACTOR
        state = self.checkpoint.copy()
        # The rows after a restart do not follow those that this state summarises.
        for index, initial in self.episode_state.items():
            state[index] = initial
        if self.mirror and self.dual_index is not None:
            if isinstance(self.mirror, Entropy):  # an underflow to 0 would be permanent
                state[0] = np.maximum(state[0], np.finfo(float).tiny)
            state[self.dual_index] = self.mirror.to_dual(state[0])
        return state
