"""The default step sizes of the updates ahead, from the statistics of their rows."""

from dataclasses import replace

import numpy as np

from .._typing import FloatArray, IntArray
from ..analysis.schedules import evaluate_schedule
from ..mirror import Entropy
from ..rules.binding import BoundStep
from ..rules.default_steps import ScheduleInputs, StepPlan
from .mirror_scaling import estimate_curvature
from .row_access import RowChunk, compile_loop
from .row_statistics import UpdateBlocks
from .stability_guard import StabilityGuard

# Update t has the weight t^AVERAGING_POWER in the average, so early iterates vanish.
AVERAGING_POWER = 3
_GAIN_COUNT = len(StepPlan._fields) - 1


@compile_loop
def _expand_blocks(
    plans: FloatArray,
    starts: IntArray,
    norms: FloatArray,
    update_count: int,
    weighs_by_count: bool,
) -> FloatArray:
    """Return the schedule's columns. ``plans`` has the gains, and then the step sizes."""
    size, weight_count = norms.shape[1], len(plans) - _GAIN_COUNT
    columns = np.empty((weight_count + 1, size))
    for block in range(len(starts)):
        start = np.uint64(max(starts[block], 0))
        stop = np.uint64(starts[block + 1] if block + 1 < len(starts) else size)
        feature_gain, td_gain = plans[0, block], plans[1, block]
        squared_td_gain, gradient_gain = plans[2, block], plans[3, block]
        # The last column holds the caps, until the weights replace them.
        for t in range(start, stop):
            columns[weight_count, t] = 1 / max(
                1.0,
                feature_gain * norms[0, t],
                max(td_gain, squared_td_gain * norms[1, t]) * norms[1, t],
                gradient_gain * norms[2, t],
            )
        for index in range(weight_count):
            step_size = plans[_GAIN_COUNT + index, block]
            for t in range(start, stop):
                columns[index, t] = step_size * columns[weight_count, t]
    for t in range(size):
        number = update_count + 1.0 + t
        columns[weight_count, t] = number if weighs_by_count else number**AVERAGING_POWER
    return columns


class PlannedUpdates:
    """Consecutive updates, whose rows share their scale factors. Its length is those left.

    Attributes:
        table: The transitions, with scaled features.
        units: The factors that convert the vectors to user units, or None if all are 1.
    """

    def __init__(
        self,
        step: BoundStep,
        chunk: RowChunk,
        blocks: UpdateBlocks,
        update_count: int,
        units: FloatArray | None,
    ) -> None:
        self.table, self.units = chunk.table, units
        self._step, self._blocks, self._update_count = step, blocks, update_count
        self._rows = chunk.rows.reshape(-1, step.spec.rule.scheme.samples)
        self._taken_count = 0
        self._step_sizes, self._step_multiplier = np.empty(0), np.nan

    def __len__(self) -> int:
        return len(self._rows) - self._taken_count

    def take_updates(self, size: int, guard: StabilityGuard) -> tuple[IntArray, FloatArray]:
        """Return the rows and the schedule of the next updates.

        Their TD errors and discounts are added to ``guard``'s maxima.
        """
        follows_theta = isinstance(self._step.spec.mirror, Entropy)
        if follows_theta or guard.step_multiplier != self._step_multiplier:
            self._step_sizes = self._expand_plan(self._apply_policy(guard))
            self._step_multiplier = guard.step_multiplier
        updates = slice(self._taken_count, self._taken_count + size)
        self._taken_count += size
        max_td_error = float(self._blocks.td_errors[updates].max())
        guard.max_td_error = max(guard.max_td_error, max_td_error)
        rows = self._rows[updates].ravel()
        if self.table.gamma is not None:
            guard.gamma = max(guard.gamma, float(self.table.gamma[rows].max()))
        return rows, self._step_sizes[updates]

    def _apply_policy(self, guard: StabilityGuard) -> StepPlan:
        """Return the rule's step sizes, with θ's converted to any mirror map's geometry."""
        step, spec, rule = self._step, self._step.spec, self._step.spec.rule
        update_count, size = self._update_count, len(self._rows)
        inputs = ScheduleInputs(
            self._blocks.starts.astype(float) + (update_count + 1),
            **self._blocks.series,
            eta=step.eta and evaluate_schedule("eta", step.eta, update_count, size),
            options=step.scalars,
            weight_names=rule.weights,
            feature_count=step.feature_count,
            step_multiplier=guard.step_multiplier,
            is_averaged=spec.average,
            is_penalised=spec.is_penalised,
            reuses_sample=rule.scheme.reuses_sample,
        )
        if spec.mirror is None:
            return rule.balance(inputs)
        curvature = estimate_curvature(spec.mirror, inputs, guard.checkpoint[0])
        if inputs.eta is not None:  # so that the final step sizes are in the ratio η
            inputs = replace(inputs, eta=inputs.eta / curvature)
        plan = rule.balance(inputs)
        theta = plan.step_sizes["theta"] / curvature
        return plan._replace(step_sizes=plan.step_sizes | {"theta": theta})

    def _expand_plan(self, plan: StepPlan) -> FloatArray:
        """Return a row for each update: the step sizes, and the averaging weight."""
        rule, blocks = self._step.spec.rule, self._blocks
        step_sizes, *gains = plan
        series = [*gains, *(step_sizes[name] for name in rule.weights)]
        plans = np.empty((len(series), len(blocks.starts)))
        for index, values in enumerate(series):
            plans[index] = values
        weighs_by_count = rule.scheme.weighs_by_count
        return _expand_blocks(
            plans, blocks.starts, blocks.norms, self._update_count, weighs_by_count
        ).T
