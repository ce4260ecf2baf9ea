"""Diagonal scaling that lets one default step size serve features in different units."""

import numpy as np

from .._typing import BoolArray, FloatArray, IntArray
from ..compiler.memory import allocate_rows
from .row_access import PairedEntries, RowPairs, compile_loop, get_column, get_span

# A feature that outgrows its scale by this factor forces a revision before its row is used.
MAX_GROWTH = 4
# Features whose scales are all within this ratio are used as they are.
MAX_SPREAD = 4.5
# A feature is even if (Σ|φ|)² / Σφ² is this fraction of the rows, or it is an indicator.
MIN_DENSITY = 0.05


@compile_loop
def _add_rows(
    entries: PairedEntries,
    rows: IntArray,
    next_rows: IntArray,
    bootstrap_mask: BoolArray,
    sums: FloatArray,
    scales: FloatArray,
) -> tuple[int, bool]:
    """Add rows until a feature outgrows its scale. Return their count, and if one did."""
    starts, columns, values, next_values = entries
    for t in range(len(rows)):
        start, stop = get_span(starts, rows[t], len(scales))
        next_start, _ = get_span(starts, next_rows[t], len(scales))
        next_factor, outgrown_count = 1.0 * bootstrap_mask[t], 0.0
        for offset in range(stop - start):
            column = get_column(columns, start, offset)
            first = abs(values[start + offset])
            second = next_factor * abs(next_values[next_start + offset])
            sums[0, column] += np.float64(first > 0) + np.float64(second > 0)
            sums[1, column] = total = sums[1, column] + first + second
            sums[2, column] = squares = sums[2, column] + first * first + second * second
            outgrown_count += 1.0 if squares > MAX_GROWTH * scales[column] * total else 0.0
        if outgrown_count:
            return t + 1, True
    return len(rows), False


class FeatureScaler:
    """Estimates each feature's scale from the rows so far, in φ and φ′ alike.

    Attributes:
        scale_factors: The power of two by which each feature is multiplied.
    """

    def __init__(self, feature_count: int) -> None:
        self.row_count = 0
        self.sums = allocate_rows(3, feature_count)  # nonzero count, Σ|φ| and Σφ²
        self.scales = np.full(feature_count, np.inf)
        self.scale_factors = np.ones(feature_count)

    @property
    def second_moments(self) -> FloatArray:
        """The mean of each feature's square."""
        return self.sums[2, : len(self.scales)] / (2 * self.row_count)

    @property
    def max_absolute_sum(self) -> float:
        """The largest Σ|φ| of any feature."""
        return float(self.sums[1].max())

    def update_statistics(self, pairs: RowPairs) -> tuple[int, bool]:
        """Add rows, up to the first in which a feature outgrows its scale.

        Returns:
            The number of rows added, and whether the last of them is such a row.
        """
        row_count, has_outgrown = _add_rows(*pairs, self.sums, self.scales)
        self.row_count += row_count
        return row_count, has_outgrown

    def _estimate_scales(self) -> FloatArray:
        """Return each feature's scale: the largest magnitude among those in its unit.

        The tail of a radial basis function is small because the data is far from its
        centre, and scaling it up would fit noise. Such features fade out with no gap in
        magnitude, and the smallest are uneven. A change of unit leaves a gap.
        """
        (used,) = self.sums[2].nonzero()
        if not used.size:
            return np.full(len(self.scales), np.inf)
        totals = self.sums[1][used]
        magnitudes = self.sums[2][used] / totals
        largest = magnitudes.max()
        scales = np.full(len(self.scales), largest)
        if largest <= MAX_SPREAD * magnitudes.min():
            return scales
        nonzero_counts = self.sums[0][used]
        effective_counts = totals / magnitudes
        is_indicator = (effective_counts > 0.9999 * nonzero_counts) & (nonzero_counts > 10)
        is_even = is_indicator | (effective_counts > MIN_DENSITY * 2 * self.row_count)
        if not is_even.any():  # saves a sort of many rare features
            return scales
        # Of equal magnitudes the even features go first, whatever the rounding.
        order = np.argsort(-magnitudes * np.where(is_even, 1.001, 1))
        magnitudes, is_even = magnitudes[order], is_even[order]
        ratios = magnitudes[:-1] / magnitudes[1:]
        is_even_to_end = np.logical_and.accumulate(is_even[::-1])[::-1]
        is_new_unit = is_even[1:] & ((ratios > MAX_SPREAD) | is_even_to_end[1:])
        scales[used[order[1:]]] /= np.cumprod(np.where(is_new_unit, ratios, 1))
        return scales

    def revise_scales(self) -> FloatArray:
        """Update ``scale_factors``, and return the factor by which to shrink each weight.

        A weight learned while its feature was tiny is huge. Shrinking it as the feature
        grows keeps its contribution to the values bounded.
        """
        scales, shrinkage = self._estimate_scales(), np.ones(len(self.scales))
        self.scale_factors = np.ones(len(scales))
        if scales.max() > MAX_SPREAD * scales.min():
            self.scale_factors = 2 ** np.round(np.log2(scales.max() / scales))
        has_outgrown = scales > MAX_GROWTH * self.scales
        np.divide(self.scales, scales, out=shrinkage, where=has_outgrown)
        # The minimum is kept, so that gradual growth is noticed too.
        self.scales = np.where(has_outgrown, scales, np.minimum(scales, self.scales))
        return shrinkage
