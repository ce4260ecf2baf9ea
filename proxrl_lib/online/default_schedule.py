"""Runs a kernel under the default schedule, which adapts to the rows seen so far."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._typing import FloatArray, IntArray
from ..compiler import KernelInstance
from ..problems.table import Stream
from ..rules.binding import BoundStep
from ..rules.preconditioners import Adam
from ..rules.step import StepSpec
from .feature_scaling import FeatureScaler
from .loop import run_chunks
from .planned_updates import PlannedUpdates
from .row_access import RowChunk, RowPairs, split_for_merging
from .row_statistics import RowStatistics
from .stability_guard import StabilityGuard
from .state import RunState
from .trace_factors import TraceFactorTracker

# Checkpoints are at fixed updates, so that a run fed in chunks equals one pass.
FIRST_CHECKPOINT, CHECKPOINT_RATIO = 256, 1.4
# A checkpoint costs O(d), so the first is at least d over this many updates.
_FEATURES_PER_UPDATE = 16
# Step sizes are planned past checkpoints, since each plan has a fixed cost. New scale
# factors discard a plan, so it spans at most a multiple of the rows since they changed.
_MIN_PLANNED_UPDATES, _PLANNING_RATIO = 2048, 8
# Step sizes depend on fourth powers, which must neither overflow nor underflow.
_MAX_MAGNITUDE = 1e60


def prepare_default_step(step: BoundStep, average: bool | None) -> BoundStep:
    """Return the step that the default schedule runs, given the option ``average``."""
    spec, preconditioner = step.spec, step.spec.rule.preconditioner
    if average is None and not spec.is_penalised:  # an average would lose exact zeros
        spec = replace(spec, average=True)
    if isinstance(preconditioner, Adam) and preconditioner.beta2 is None:
        # A moving average of the squares would bias the fixed point.
        cumulative = replace(preconditioner, is_cumulative=True)
        spec = replace(spec, rule=replace(spec.rule, preconditioner=cumulative))
    return replace(step, spec=spec)


class ScheduleState:
    """What the default schedule has measured. ``statistics`` are of the scaled rows."""

    def __init__(self, step: BoundStep) -> None:
        self.initial_vectors = step.initial_vectors
        self.statistics = RowStatistics(step.feature_count)
        self.scaler = FeatureScaler(step.feature_count)
        self.guard = StabilityGuard(step)
        self.trace_tracker = TraceFactorTracker()
        self.next_checkpoint = max(
            FIRST_CHECKPOINT, step.feature_count // _FEATURES_PER_UPDATE
        )


def run_default_schedule(
    step: BoundStep,
    instance: KernelInstance,
    state: RunState[ScheduleState],
    stream: Stream,
    record_steps: IntArray,
) -> Iterator[FloatArray]:
    """Do as ``run_schedule`` does, for one run, with step sizes computed from its rows."""
    return _DefaultScheduleRun(step, instance, state, record_steps).run(stream)


def _get_unit_powers(spec: StepSpec) -> IntArray:
    """Return the power of the scale factors that converts each vector to user units."""
    dual_names = {*spec.rule.dual, *(f"{name}_mean" for name in spec.rule.dual)}
    powers = dict.fromkeys(spec.trace_names, -1)
    for name in spec.rule.weights:
        # A preconditioner's moments are of directions, which scale as the features do.
        direction_power = 0 if name in spec.rule.dual else -1
        powers[f"{name}.momentum"] = direction_power
        powers[f"{name}.squares"] = 2 * direction_power
    powers |= dict.fromkeys((*dual_names, *spec.scalar_state_names), 0)
    return np.array([[powers.get(name, 1)] for name in spec.vector_names])


def _make_magnitude_error(name: str, magnitude: float) -> ValueError:
    return ValueError(
        f"the magnitude of {name} is {magnitude:.1g}, outside the default schedule's range "
        f"of {1 / _MAX_MAGNITUDE:g} to {_MAX_MAGNITUDE:g}: "
        "change the unit, or pass step_size"
    )


class _DefaultScheduleRun:
    """One call of ``run_default_schedule``. Between segments, vectors are in user units."""

    def __init__(
        self,
        step: BoundStep,
        instance: KernelInstance,
        state: RunState[ScheduleState],
        record_steps: IntArray,
    ) -> None:
        assert state.schedule_state is not None
        self._step, self._instance, self._state = step, instance, state
        self._schedule = state.schedule_state
        self._scaler, self._guard = self._schedule.scaler, self._schedule.guard
        self._sample_count = instance.kernel.sample_count
        self._record_steps = record_steps  # those not yet reached
        self._planned: PlannedUpdates | None = None
        spec = step.spec
        # A penalty, a constraint or a mirror map has another meaning in other units.
        self._is_scalable = spec.rule.ignores_units and not (
            spec.is_penalised or spec.mirror
        )

    def run(self, stream: Stream) -> Iterator[FloatArray]:
        step = self._step
        while len(self._record_steps):
            last_record = self._record_steps[: self._instance.max_record_count][-1]
            size = min(
                self._instance.kernel.chunk_size,
                max(int(last_record) - self._state.update_count, 1),
            )
            table, rows = stream(size * self._sample_count)
            for part in split_for_merging(
                table, rows, step.feature_count, self._sample_count
            ):
                trace_factors = self._schedule.trace_tracker.update(
                    step.spec.rule, table, part, step.scalars["gamma"], step.trace_decay
                )
                pairs = RowPairs.from_table(table, part)
                yield from self._run_chunk(RowChunk(table, part, pairs, trace_factors))
        # Tiny rows are harmless if others follow, so this check is at the end of a call.
        is_tiny = 0 < self._scaler.max_absolute_sum < 1 / _MAX_MAGNITUDE
        if is_tiny and self._state.update_count >= FIRST_CHECKPOINT:
            raise _make_magnitude_error("phi", self._scaler.max_absolute_sum)

    def _run_chunk(self, chunk: RowChunk) -> Iterator[FloatArray]:
        """Run up to each checkpoint, and to each row where a feature outgrows its scale."""
        state, schedule = self._state, self._schedule
        start = measured_count = 0
        while start < len(chunk.rows):
            remaining_updates = schedule.next_checkpoint - state.update_count
            limit = start + remaining_updates * self._sample_count
            added_count, has_outgrown = self._scaler.update_statistics(
                chunk.pairs.select_rows(measured_count, limit)
            )
            measured_count += added_count
            if self._scaler.max_absolute_sum > _MAX_MAGNITUDE:
                raise _make_magnitude_error("phi", self._scaler.max_absolute_sum)
            # The row in which a feature outgrows its scale is used after the revision.
            stop = measured_count - 1 if has_outgrown else measured_count
            stop -= stop % self._sample_count
            while start < stop:
                if self._planned is None:
                    self._planned = self._plan_updates(chunk, start)
                size = min((stop - start) // self._sample_count, len(self._planned))
                yield self._run_segment(self._planned, size)
                start += size * self._sample_count
            is_checkpoint = state.update_count == schedule.next_checkpoint
            if is_checkpoint:
                self._take_checkpoint()
            if self._is_scalable and (is_checkpoint or has_outgrown):
                self._revise_scales()

    def _plan_updates(self, chunk: RowChunk, start: int) -> PlannedUpdates:
        """Return the updates from row ``start`` on, as far ahead as is worth planning."""
        statistics, factors = self._schedule.statistics, self._scaler.scale_factors
        size = max(_MIN_PLANNED_UPDATES, _PLANNING_RATIO * statistics.row_count)
        chunk = chunk.select_rows(start, start + size * self._sample_count)
        units = None
        if (factors != 1).any():
            chunk = chunk.scale_features(factors)
            units = factors ** _get_unit_powers(self._step.spec)
        blocks = statistics.update(self._step, chunk, self._state.theta0 / factors)
        if not (max_td_error := blocks.td_errors.max()) <= _MAX_MAGNITUDE:
            raise _make_magnitude_error("the initial TD error", max_td_error)
        return PlannedUpdates(self._step, chunk, blocks, self._state.update_count, units)

    def _run_segment(self, planned: PlannedUpdates, size: int) -> FloatArray:
        """Make the next ``size`` of the planned updates, and return the snapshots."""
        state, instance, guard = self._state, self._instance, self._guard
        units = planned.units
        rows, step_sizes = planned.take_updates(size, guard)
        if not len(planned):
            self._planned = None
        last_update = state.update_count + size
        record_count = self._record_steps.searchsorted(last_update, side="right")
        record_offsets = self._record_steps[:record_count] - state.update_count
        self._record_steps = self._record_steps[record_count:]

        if units is not None:
            instance.load_vectors(state.vectors / units)
        chunk = instance.bind_chunk(planned.table, rows, step_sizes, record_offsets)
        (snapshots,) = run_chunks(state, [chunk])
        if units is not None:
            with np.errstate(over="ignore"):
                snapshots *= units
                instance.load_vectors(state.vectors * units)
        if state.has_overflowed:  # the next checkpoint backtracks
            state.update_count, state.has_overflowed = last_update, False
            instance.load_vectors(np.full(state.vectors.shape, np.nan))
        if record_count:
            second_moments = self._scaler.second_moments
            is_unstable = guard.find_unstable(snapshots[0], second_moments, last_update)
            snapshots[0, is_unstable] = guard.checkpoint
        return snapshots

    def _revise_scales(self) -> None:
        old_factors = self._scaler.scale_factors
        shrinkage = self._scaler.revise_scales()
        if (shrinkage < 1).any():
            is_shrunk = (_get_unit_powers(self._step.spec) == 1) & (shrinkage < 1)
            initial = self._schedule.initial_vectors

            def shrink_weights(vectors: FloatArray) -> FloatArray:
                return np.where(
                    is_shrunk, initial + shrinkage * (vectors - initial), vectors
                )

            self._instance.load_vectors(shrink_weights(self._state.vectors))
            self._guard.checkpoint = shrink_weights(self._guard.checkpoint)
        if (self._scaler.scale_factors != old_factors).any():
            self._schedule.statistics, self._planned = RowStatistics(len(old_factors)), None

    def _take_checkpoint(self) -> None:
        state, second_moments = self._state, self._scaler.second_moments
        if self._guard.find_unstable(
            state.vectors[None], second_moments, state.update_count
        )[0]:
            self._instance.load_vectors(self._guard.backtrack())
            state.total_weight = 0.0  # restarts the average
        self._guard.save_checkpoint(state.vectors)
        self._schedule.next_checkpoint = int(state.update_count * CHECKPOINT_RATIO)
