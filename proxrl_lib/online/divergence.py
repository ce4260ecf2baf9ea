"""Detects divergence before overflow, from values that no policy could have."""

import math

import numpy as np

from .._typing import FloatArray
from ..mirror import Entropy
from ..problems.matrices import FeatureMatrix
from ..rules.binding import BoundStep

# Values above this multiple of the bound have diverged.
DIVERGED_RATIO = 100
# Above this multiple, only an ill-conditioned TD solution could explain them.
SUSPECT_RATIO = 3
# The values are measured on this many rows.
SAMPLED_ROW_COUNT = 256
_MIN_UNDISCOUNTED_HORIZON = 1000


def sample_features(features: FeatureMatrix) -> FeatureMatrix:
    """Return at most ``SAMPLED_ROW_COUNT`` evenly spaced rows."""
    return features[:: math.ceil(features.shape[0] / SAMPLED_ROW_COUNT)]


def compute_value_ratio(
    step: BoundStep,
    features: FeatureMatrix,
    theta: FloatArray,
    theta0: FloatArray,
    max_reward: float,
    update_count: int,
) -> FloatArray:
    """Return the size of each θ's values on ``features``, over the largest plausible size.

    That is max_reward / (1 − γ) plus the size of the initial values. Sizes are root mean
    squares. Under a constraint, which may force any values, the ratio is zero.
    """
    spec, gamma = step.spec, step.scalars["gamma"]
    is_constrained = isinstance(spec.mirror, Entropy) or any(
        item.vectors != spec.rule.dual and not item.is_penalty for item in spec.maps
    )
    if is_constrained:
        return np.zeros(theta.shape[:-1])
    horizon = 1 / (1 - gamma) if gamma < 1 else max(update_count, _MIN_UNDISCOUNTED_HORIZON)
    weights = np.vstack([theta0, theta.reshape(-1, len(theta0))])
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.mean((features @ weights.T) ** 2, axis=0))
        initial_size = sizes[0]
        if not initial_size and theta0.any():  # θ₀ may still act on other rows
            initial_size = abs(theta0).max() * abs(features).max()
        bound = max_reward * horizon + initial_size
        ratios = np.where(sizes[1:] == 0, 0, sizes[1:] / bound)
    return np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).reshape(theta.shape[:-1])
