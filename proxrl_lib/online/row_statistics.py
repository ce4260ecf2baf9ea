"""The running statistics of the rows, from which default step sizes are computed.

Updates form blocks, each of which uses the statistics at its first update. A new block
begins as soon as any running sum has grown by a fixed ratio, so a block's statistics are
always nearly current, and the number of blocks is logarithmic in that of the updates.
"""

from typing import NamedTuple

import numpy as np

from .._typing import FloatArray, IntArray
from ..problems.traces import compute_trace_recursion
from ..rules.binding import BoundStep
from ..rules.default_steps import Series
from .mirror_scaling import compute_dual_norms
from .row_access import PairedEntries, RowChunk, compile_loop, get_column, get_span

# ‖φ − γφ′‖ counts as at least this fraction of ‖φ‖, which bounds the step size.
MIN_DIFFERENCE = 0.1
# Irrational, so that no sum of equal terms ties with it and leaves a boundary to rounding.
BLOCK_GROWTH = 2 ** (1 / np.pi**3)
# The columns of a row of totals. All that precede _SHIFT can only grow.
_COUNT, _FEATURE, _DUAL, _TD, _TRACE, _GRADIENT, _ERROR, _SHIFT, _TRACE_NORM = range(9)


class UpdateBlocks(NamedTuple):
    """The statistics of consecutive updates.

    Attributes:
        starts: The index of each block's first update. It is negative for a block that
            began before these updates.
        series: The statistics of ``ScheduleInputs`` for each block.
        norms: Shape (3, updates): ‖φ‖², ‖e‖‖φ − γφ′‖ and ρ²‖φ − γφ′‖², each the largest
            among an update's rows.
        td_errors: The same for |ρδ| at θ₀.
    """

    starts: IntArray
    series: dict[str, Series]
    norms: FloatArray
    td_errors: FloatArray


@compile_loop
def _measure_rows(
    entries: PairedEntries,
    rows: IntArray,
    next_rows: IntArray,
    discount: FloatArray,
    ratio_gain: FloatArray,
    theta0: FloatArray,
    shifts: FloatArray,
) -> FloatArray:
    """Return ‖φ‖², ‖φ − γφ′‖², (φ − γφ′)ᵀθ₀ and the increase of Σ shifts⁺, for each row."""
    starts, columns, values, next_values = entries
    measurements = np.empty((4, len(rows)))
    for t in range(len(rows)):
        start, stop = get_span(starts, rows[t], len(theta0))
        next_start, _ = get_span(starts, next_rows[t], len(theta0))
        gamma, gain = discount[t], ratio_gain[t]
        square = difference_square = prediction = shift_change = 0.0
        for offset in range(stop - start):
            column = get_column(columns, start, offset)
            value = values[start + offset]
            successor = gamma * next_values[next_start + offset]
            square += value * value
            difference_square += (value - successor) ** 2
            prediction += (value - successor) * theta0[column]
            old_shift = shifts[column]
            shifts[column] = new_shift = old_shift + gain * successor**2 - value * value
            shift_change += max(new_shift, 0.0) - max(old_shift, 0.0)
        measurements[0, t] = square
        measurements[1, t] = max(difference_square, MIN_DIFFERENCE**2 * square)
        measurements[2, t] = prediction
        measurements[3, t] = shift_change
    return measurements


@compile_loop
def _accumulate_totals(
    measurements: FloatArray,
    dual_norm: FloatArray,
    reward: FloatArray,
    ratio_gain: FloatArray,
    trace_gain: FloatArray,
    trace_memory: FloatArray,
    sample_count: int,
    max_growth: float,
    totals: FloatArray,
    block_totals: FloatArray,
) -> tuple[FloatArray, int]:
    """Add the rows to ``totals``, and copy those to ``block_totals`` at each new block.

    The first row of ``block_totals`` must be that of the current block.

    Returns:
        The norms and then the TD errors of ``UpdateBlocks``, and the last block's index.
    """
    maxima = np.zeros((4, len(reward) // sample_count))
    block, update, remaining_samples = 0, 0, sample_count
    for t in range(len(reward)):
        square, difference_square = measurements[0, t], measurements[1, t]
        norm = np.sqrt(square)
        # An upper bound, by the triangle inequality.
        trace_norm = trace_gain[t] * norm
        if trace_memory[t]:
            trace_norm += trace_memory[t] * totals[_TRACE_NORM]
        td_norm = trace_norm * np.sqrt(difference_square)
        td_error = ratio_gain[t] * (reward[t] - measurements[2, t])
        gradient_norm = ratio_gain[t] ** 2 * difference_square
        maxima[0, update] = max(maxima[0, update], square)
        maxima[1, update] = max(maxima[1, update], td_norm)
        maxima[2, update] = max(maxima[2, update], gradient_norm)
        maxima[3, update] = max(maxima[3, update], abs(td_error))

        totals[_COUNT] += 1
        totals[_FEATURE] += square
        totals[_DUAL] += dual_norm[t]
        totals[_TD] += td_norm
        totals[_TRACE] += trace_norm * norm
        totals[_GRADIENT] += td_norm**2
        totals[_ERROR] += td_error**2
        totals[_SHIFT] += measurements[3, t]
        totals[_TRACE_NORM] = trace_norm

        remaining_samples -= 1
        if remaining_samples:
            continue
        update, remaining_samples, has_grown = update + 1, sample_count, False
        for index in range(_SHIFT):
            has_grown |= totals[index] > max_growth * block_totals[block, index]
        if has_grown:
            block += 1
            for index in range(len(totals)):
                block_totals[block, index] = totals[index]
    return maxima, block


def _compute_series(block_totals: FloatArray) -> dict[str, Series]:
    """Return the statistics of ``ScheduleInputs``, from the totals of each block."""
    totals = block_totals.T
    # While a sum is zero no weight moves, whatever the step size.
    means = np.where(totals > 0, totals / totals[_COUNT], 1.0)
    shift = np.maximum(totals[_SHIFT], 0) / totals[_COUNT]
    return {
        "mean_feature_norm": means[_FEATURE],
        "mean_dual_norm": means[_DUAL],
        "mean_td_norm": means[_TD],
        "mean_trace_norm": means[_TRACE],
        "mean_gradient_norm": means[_GRADIENT] / means[_TRACE],
        "distribution_shift": shift / means[_FEATURE],
        "td_error": np.sqrt(means[_ERROR]),
    }


class RowStatistics:
    """Running sums over the rows so far. They do not depend on how rows are chunked."""

    def __init__(self, feature_count: int) -> None:
        self.carry = 0.0  # the factor with which the last row passes its trace on
        self.shifts = np.zeros(feature_count)  # Σ ργ²φ′² − φ², for each feature
        self.totals = np.zeros(_TRACE_NORM + 1)
        self.block_totals = self.totals.copy()  # at the start of the current block

    @property
    def row_count(self) -> int:
        """The number of rows so far."""
        return int(self.totals[_COUNT])

    def update(self, step: BoundStep, chunk: RowChunk, theta0: FloatArray) -> UpdateBlocks:
        """Add the rows of some updates, and return their statistics."""
        table, rows, pairs, trace_factors = chunk
        rows = rows.astype(np.intp)  # or else each use as an index converts them
        rule, mirror, gamma = step.spec.rule, step.spec.mirror, step.scalars["gamma"]
        sample_count = rule.scheme.samples
        gain, memory, self.carry = compute_trace_recursion(
            table, gamma, rule.trace, step.trace_decay, rows, self.carry
        )
        discount = table.compute_discounts(gamma, rows)
        measurements = _measure_rows(
            pairs.entries, pairs.rows, pairs.next_rows, discount, gain, theta0, self.shifts
        )
        previous_count = self.row_count
        block_totals = np.empty((len(rows) + 1, len(self.totals)))
        block_totals[0] = self.block_totals
        maxima, last_block = _accumulate_totals(
            measurements,
            compute_dual_norms(mirror, pairs, len(theta0)) if mirror else measurements[0],
            table.reward.take(rows),
            gain,
            trace_factors.gain * gain,
            trace_factors.memory * memory,
            sample_count,
            # A schedule for η has a value at every update.
            1.0 if callable(step.eta) else BLOCK_GROWTH,
            self.totals,
            block_totals,
        )
        self.block_totals = block_totals[last_block].copy()
        # The first update may have ended the current block.
        is_ended = last_block and block_totals[1, _COUNT] == previous_count + sample_count
        block_totals = block_totals[1 if is_ended else 0 : last_block + 1]
        starts = (block_totals[:, _COUNT] - previous_count).astype(int) // sample_count - 1
        return UpdateBlocks(starts, _compute_series(block_totals), maxima[:-1], maxima[-1])
