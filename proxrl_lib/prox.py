"""Penalties and constraint sets, each with its value and its proximal map.

Calling one as ``h(x, step)`` returns the u that minimises step · h(u) + ½‖u − x‖².
For a set, h is 0 inside and infinite outside, so the map is the projection.

>>> from proxrl_lib.prox import L1, Simplex
>>> L1(1.0)([3.0, -0.2, -2.0], step=0.5)
array([ 2.5,  0. , -1.5])
>>> Simplex()([1.0, 0.5, -1.0])
array([0.75, 0.25, 0.  ])

Each ``formula`` runs on arrays and is traced into the kernels. It takes its vector in
parts, because one ball may have to hold several weight vectors together.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from ._jit import jit
from ._typing import FloatArray
from ._validation import (
    check_array,
    check_positive,
    check_scalar,
    convert_to_floats,
    raise_if_any,
)
from .algebra import Num, Reduction, Subexpression, Vec, Vector, entrywise, maximum, minimum

# How far outside a set a point may be, by rounding, and still count as inside.
_FEASIBILITY_TOLERANCE = 1e-9


def _convert_operand(name: str, value: Num | Sequence[float]) -> Num:
    """Convert a sequence or an integer array to floats. Other values are unchanged."""
    if isinstance(value, Sequence):
        return convert_to_floats(name, value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        return convert_to_floats(name, value)
    return value


def soft_threshold(x: Num | Sequence[float], threshold: Num | Sequence[float]) -> Num:
    """Return sign(x) · max(abs(x) − threshold, 0), for each entry of ``x``."""
    thresholds = np.asarray(threshold)
    if thresholds.dtype.kind in "if":  # a formal threshold has no sign
        raise_if_any("threshold", thresholds, thresholds < 0, "not be negative")
    x, threshold = _convert_operand("x", x), _convert_operand("threshold", threshold)
    return maximum(x - threshold, 0) - maximum(-x - threshold, 0)


def _clip(x: Num, low: Num, high: Num) -> Num:
    return minimum(maximum(x, low), high)


def _are_formal(parts: Sequence[Vec]) -> TypeGuard[Sequence[Vector]]:
    return isinstance(parts[0], Vector)


def _are_float_arrays(parts: Sequence[Vec]) -> TypeGuard[Sequence[FloatArray]]:
    return isinstance(parts[0], np.ndarray) and parts[0].dtype == float


@jit(nogil=True, fastmath={"reassoc"})
def compute_simplex_threshold(values: FloatArray, total: float) -> float:
    """Return the threshold τ at which Σ max(values − τ, 0) equals ``total``.

    For a ``total`` of zero it is the largest value.
    """
    if total == 0:
        return values.max()
    # Newton's method on a convex, piecewise linear function: exact after a few passes.
    threshold = -np.inf
    while True:
        active_sum, active_count = 0.0, 0
        for j in range(len(values)):
            # A NaN counts as active, so that it propagates to the result.
            active_sum += 0.0 if values[j] <= threshold else values[j]
            active_count += not values[j] <= threshold
        if active_count == 0 or (active_sum - total) / active_count <= threshold:
            return threshold
        threshold = (active_sum - total) / active_count
        if not np.isfinite(threshold):
            return np.nan


class SimplexThreshold(Reduction):
    """``compute_simplex_threshold`` of formal vectors. Its first argument is the total."""


def _compute_joint_threshold(parts: Sequence[Vec], total: Num) -> Num:
    """Return the simplex threshold of the concatenation of ``parts``."""
    if _are_formal(parts):
        return SimplexThreshold(total, *(part.entry for part in parts))
    joined = np.concatenate(cast("Sequence[FloatArray]", parts), axis=-1)
    thresholds = np.apply_along_axis(
        compute_simplex_threshold, -1, joined, cast("float", total)
    )
    return thresholds[..., None]


def _make_simplex_projection(parts: Sequence[Vec], total: Num) -> Callable[[Num], Num]:
    """Return the map from an entry of ``parts`` to that entry of their projection."""
    largest = _compute_joint_threshold(parts, 0.0)

    # Offsets from the largest entry are on the scale of ``total``, so rounding cannot
    # absorb it. Entries more than ``total`` below the largest project to zero. The two
    # bounds also stop a kernel's fastmath from reassociating the subtraction.
    def compute_offset(x: Num) -> Num:
        with np.errstate(over="ignore"):
            return maximum(-maximum(-x, -largest) - largest, -total)

    offsets = [entrywise(compute_offset, x) for x in parts]
    threshold = _compute_joint_threshold(offsets, total)
    return lambda x: maximum(compute_offset(x) - threshold, 0)


class Prox(ABC):
    """A closed convex function with a cheap proximal map.

    Attributes:
        parameters: The values that ``formula`` takes after ``step``.
        is_separable: Whether the map acts on each entry alone.
    """

    is_separable: ClassVar[bool] = False
    parameters: tuple[float | FloatArray, ...]

    @staticmethod
    @abstractmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        """Return the proximal map of a vector given in parts."""

    @abstractmethod
    def _compute_value(self, x: FloatArray) -> float: ...

    def _check_point(self, x: ArrayLike) -> FloatArray:
        return check_array("x", x, None)

    def __call__(self, x: ArrayLike, step: float = 1.0) -> FloatArray:
        """Return the proximal map of ``step`` times this function, at the vector ``x``."""
        step = check_scalar("step", step, 0)
        (result,) = self.formula([self._check_point(x)], step, *self.parameters)
        return np.asarray(result) + 0.0  # converts −0.0 to 0.0

    def value(self, x: ArrayLike) -> float:
        """Return the function at ``x``; for a set, 0 inside and infinity outside."""
        return float(self._compute_value(self._check_point(x)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.parameters))})"


class _Penalty(Prox):
    is_separable = True

    def __init__(self, weight: float) -> None:
        self.weight = check_scalar("weight", weight, 0)
        self.parameters = (self.weight,)


class L1(_Penalty):
    """The penalty weight · ‖x‖₁.

    Attributes:
        weight: The regularisation parameter.
    """

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        (weight,) = parameters
        return [entrywise(soft_threshold, x, step * weight) for x in parts]

    def _compute_value(self, x: FloatArray) -> float:
        return self.weight * np.abs(x).sum()


class Ridge(_Penalty):
    """The penalty ½ weight · ‖x‖₂².

    Attributes:
        weight: The regularisation parameter.
    """

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        (weight,) = parameters
        return [x / (1 + step * weight) for x in parts]

    def _compute_value(self, x: FloatArray) -> float:
        return self.weight * float(x @ x) / 2


class Box(Prox):
    """The set low ≤ x ≤ high. Each bound is a number or a vector, and may be infinite.

    Attributes:
        low: The lower bound.
        high: The upper bound.
    """

    is_separable = True

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low = convert_to_floats("low", low).copy()
        self.high = convert_to_floats("high", high).copy()
        self.parameters = (self.low, self.high)
        shapes = {self.low.shape, self.high.shape} - {()}
        if len(shapes) > 1:
            raise ValueError(f"low and high must have one shape, not {shapes}")
        # Scalar bounds apply to a vector of any length.
        self._shape: tuple[int | None, ...] = shapes.pop() if shapes else (None,)
        is_feasible = (self.low <= self.high) & (self.low < np.inf) & (self.high > -np.inf)
        if not is_feasible.all():
            raise ValueError(f"the box from low={low!s} to high={high!s} holds no point")

    def _check_point(self, x: ArrayLike) -> FloatArray:
        return check_array("x", x, *self._shape)

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        low, high = parameters
        return [entrywise(_clip, x, low, high) for x in parts]

    def _compute_value(self, x: FloatArray) -> float:
        low, high = self.low - _FEASIBILITY_TOLERANCE, self.high + _FEASIBILITY_TOLERANCE
        is_inside = np.all((low <= x) & (x <= high))
        return 0 if is_inside else math.inf


class Simplex(Prox):
    """The set of vectors with no negative entry that sum to ``total``.

    Attributes:
        total: The sum of the entries.
    """

    def __init__(self, total: float = 1.0) -> None:
        self.total = check_positive("total", total)
        self.parameters = (self.total,)

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        project = _make_simplex_projection(parts, *parameters)
        return [entrywise(project, x) for x in parts]

    def _compute_value(self, x: FloatArray) -> float:
        violation = max(-x.min(), abs(x.sum() - self.total))
        is_inside = violation <= _FEASIBILITY_TOLERANCE * self.total
        return 0 if is_inside else math.inf


class _Ball(Prox):
    norm: ClassVar[float]

    def __init__(self, radius: float = 1.0) -> None:
        self.radius = check_positive("radius", radius)
        self.parameters = (self.radius,)

    def _compute_value(self, x: FloatArray) -> float:
        # After the division, only a point far outside overflows, and only a point far
        # inside underflows.
        with np.errstate(over="ignore", under="ignore"):
            relative_norm = np.linalg.norm(x / self.radius, self.norm)
        return 0 if relative_norm <= 1 + _FEASIBILITY_TOLERANCE else math.inf


class L1Ball(_Ball):
    """The set ‖x‖₁ ≤ radius. Its projection is a soft threshold, not a rescaling.

    Attributes:
        radius: The bound on the norm.
    """

    norm = 1

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        def compute_magnitude(x: Num) -> Num:
            return maximum(x, -x)

        magnitudes = [entrywise(compute_magnitude, x) for x in parts]
        project = _make_simplex_projection(magnitudes, *parameters)

        # Inside the ball the projection raises every magnitude, so nothing is clipped.
        def clip_entry(x: Num) -> Num:
            bound = project(compute_magnitude(x))
            return _clip(x, -bound, bound)

        return [entrywise(clip_entry, x) for x in parts]


def _project_onto_l2_ball(parts: Sequence[FloatArray], radius: Num) -> list[Vec]:
    """Project arrays, scaling them first so that no square overflows or underflows."""
    joined = np.concatenate(parts, axis=-1)
    scale = np.maximum(abs(joined).max(axis=-1, keepdims=True), radius)
    scaled_norm = np.linalg.norm(joined / scale, axis=-1, keepdims=True)
    factor = radius / np.maximum(scaled_norm, 1)
    is_inside = (scaled_norm <= 1) & (scale == radius)
    return [np.where(is_inside, x, x / scale * factor).view(type(x)) for x in parts]


class L2Ball(_Ball):
    """The set ‖x‖₂ ≤ radius.

    Attributes:
        radius: The bound on the norm.
    """

    norm = 2

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        (radius,) = parameters
        if _are_float_arrays(parts):
            return _project_onto_l2_ball(parts, radius)
        squared_norm: Num = sum(x @ x for x in parts)
        length = maximum(maximum(squared_norm, 0) ** 0.5, radius)
        factor = radius / length
        if _are_formal(parts):
            # The second term is 1, or NaN if the squares overflow. The run then reports
            # the overflow instead of returning zero weights.
            factor = Subexpression(factor) * Subexpression(Subexpression(length) / length)
        return [factor * x for x in parts]


class LinfBall(_Ball):
    """The set ‖x‖∞ ≤ radius.

    Attributes:
        radius: The bound on the norm.
    """

    norm = math.inf
    is_separable = True

    @staticmethod
    def formula(parts: Sequence[Vec], step: Num, *parameters: Num) -> list[Vec]:
        (radius,) = parameters
        return Box.formula(parts, step, -radius, radius)


# ‖v‖ₘ is the largest ⟨y, v⟩ over y in the unit ball DUAL_BALL[m].
DUAL_BALL: dict[float, type[_Ball]] = {1: LinfBall, 2: L2Ball, math.inf: L1Ball}
