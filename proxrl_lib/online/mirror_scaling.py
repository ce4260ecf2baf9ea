"""Adapts the default step size of θ to the curvature of a mirror map.

A step α·g in the dual space moves θ by about α·Hg, where H is the Hessian of ψ*. So
stability depends on φᵀHφ in place of ‖φ‖². That is at most (p − 1)‖φ‖ₚ² for a p-norm. For
the entropy it is at most ‖θ‖₁‖φ‖∞², and at most ‖θ‖∞‖φ‖².
"""

import math

import numpy as np

from .._typing import FloatArray, IntArray
from ..mirror import CompiledMirrorMap, PNorm
from ..rules.default_steps import ScheduleInputs, Series
from .row_access import PairedEntries, RowPairs, compile_loop, get_span

# Chosen on the tuning datasets of benchmarks/default_schedule.py, with positive weights.
_ENTROPY_GROWTH_FACTOR = 2


def get_dual_exponent(mirror: CompiledMirrorMap | None) -> float:
    """Return the p of the norm in which the mirror map measures features."""
    if mirror is None:
        return 2.0
    return mirror.p if isinstance(mirror, PNorm) else math.inf


@compile_loop
def compute_squared_norm(values: FloatArray, p: float) -> float:
    """Return ‖values‖ₚ². ``p`` may be infinite."""
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    if largest == 0 or p == math.inf:
        return largest * largest
    total = 0.0
    for value in values:
        if value:
            total += (abs(value) / largest) ** p
    return largest * largest * math.pow(total, 2 / p)


@compile_loop
def _compute_squared_norms(
    entries: PairedEntries, rows: IntArray, feature_count: int, p: float
) -> FloatArray:
    starts, _, values, _ = entries
    squared_norms = np.empty(len(rows))
    for t in range(len(rows)):
        start, stop = get_span(starts, rows[t], feature_count)
        squared_norms[t] = compute_squared_norm(values[start:stop], p)
    return squared_norms


def compute_dual_norms(
    mirror: CompiledMirrorMap, pairs: RowPairs, feature_count: int
) -> FloatArray:
    """Return the squared norm of each φ, in the norm of the mirror map."""
    p = get_dual_exponent(mirror)
    return _compute_squared_norms(pairs.entries, pairs.rows, feature_count, p)


def estimate_curvature(
    mirror: CompiledMirrorMap, inputs: ScheduleInputs, theta: FloatArray
) -> Series:
    """Return the mean of φᵀHφ over that of ‖φ‖². ``theta`` is the last checkpoint's."""
    norm_ratio = inputs.mean_dual_norm / inputs.mean_feature_norm
    if isinstance(mirror, PNorm):
        return (mirror.p - 1) * norm_ratio
    curvature = np.minimum(theta.sum() * norm_ratio, theta.max())
    # θ grows exponentially between checkpoints, so allow for the size it may reach.
    reachable_size = _ENTROPY_GROWTH_FACTOR * inputs.weight_scale * np.sqrt(norm_ratio)
    return np.maximum(curvature, reachable_size)
