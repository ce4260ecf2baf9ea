"""The linear system of a rule with state whose direction is δ·e, such as ETD's."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import sympy as sp

from .._typing import FloatArray
from ..algebra import Vector, is_zero
from ..problems.eligibility import Trace
from ..problems.mdp import FiniteMDP
from ..problems.moments import RANK_TOLERANCE, Moments
from ..problems.protocol import Problem
from ..problems.transitions import Transitions
from ..rules.base import Rule
from ..rules.binding import BoundStep
from ..rules.symbolic import compute_symbolic_directions, get_formula, make_formal_arguments
from .outcomes import enumerate_arguments
from .state_means import UnknownMeanError, compute_previous_states, has_stationary_weights
from .state_recursion import StateRecursion, compile_formulas, get_symbol_names


class SizeLimit(NamedTuple):
    """The largest table of transitions for which a computation is attempted."""

    row_count: int
    feature_count: int
    entry_count: int

    def allows_problem(self, problem: Transitions | FiniteMDP) -> bool:
        """Return whether the problem's table is within every limit."""
        row_count = len(problem.table.state_index)
        return (
            row_count <= self.row_count
            and problem.n_features <= self.feature_count
            and row_count * problem.n_features <= self.entry_count
        )


# The traces are dense, and those of a log are computed one row at a time.
SIZE_LIMIT = SizeLimit(row_count=200_000, feature_count=2_000, entry_count=10**7)


@dataclass(frozen=True)
class RuleSystem:
    """Defines A = E[e(φ − γφ′)ᵀ] and b = E[re] by formulas, so that it is picklable.

    Attributes:
        recursion: The update of the rule's state.
        eligibility: The formula for an entry of e.
        trace: The update of the rule's argument ``trace``.
        scalars: The rule's options on which the formulas depend.
    """

    recursion: StateRecursion
    eligibility: sp.Expr
    trace: Trace
    scalars: Mapping[str, float]

    def compute_moments(self, problem: Problem) -> Moments:
        """Return A and b along the behaviour's trajectories, with the problem's C."""
        rule_name = self.recursion.rule_name
        if not (
            isinstance(problem, Transitions | FiniteMDP)
            and SIZE_LIMIT.allows_problem(problem)
        ):
            raise UnknownMeanError(
                rule_name,
                "problem must be Transitions or a FiniteMDP, with at most "
                f"{SIZE_LIMIT.row_count:,} transitions, {SIZE_LIMIT.feature_count:,} "
                f"features, and {SIZE_LIMIT.entry_count:,} for their product",
            )
        centering = problem.moments.centering
        C = (problem.moments.centered or problem.moments).C
        if isinstance(problem, FiniteMDP) and not has_stationary_weights(problem):
            problem = _weight_by_visits(problem)
        scalars = {**self.scalars, "gamma": float(np.max(problem.gamma))}
        probabilities, arguments = enumerate_arguments(problem, self.trace, scalars)
        arguments |= compute_previous_states(self.recursion, problem, arguments)
        with np.errstate(all="ignore"):
            (eligibility,) = compile_formulas((self.eligibility,))(arguments)
            differences = arguments["phi"] - arguments["gamma"] * arguments["phi_next"]
            weighted = centering.center_rows(probabilities[:, None] * eligibility)
            A = np.asarray(weighted.T @ centering.center_rows(np.asarray(differences)))
            b = np.asarray(weighted.T @ problem.table.reward)
        if not (np.isfinite(A).all() and np.isfinite(b).all()):
            raise UnknownMeanError(rule_name, "its A or b is not finite on problem")
        return Moments(A, b, C).restore_basis(centering)

    def compute_solution(self, problem: Problem) -> FloatArray:
        """Return a least-squares solution of Aθ = b."""
        moments = self.compute_moments(problem)
        centered = moments.centered or moments
        whitener = centered.whitener  # so that the rank does not depend on units
        coordinates = np.linalg.lstsq(
            whitener @ centered.A @ whitener.T, whitener @ centered.b, RANK_TOLERANCE
        )[0]
        return moments.centering.restore_weights(whitener.T @ coordinates)


def _weight_by_visits(mdp: FiniteMDP) -> FiniteMDP:
    return FiniteMDP(
        mdp.transition,
        mdp.reward,
        mdp.features,
        mdp.gamma,
        target=mdp.target,
        behaviour=mdp.behaviour,
        state_weights=mdp.visits,
        start=mdp.start,
        terminal=mdp.terminal,
    )


# A sweep makes many fits from one step, and tracing a rule takes milliseconds.
_systems: WeakKeyDictionary[BoundStep, RuleSystem | None] = WeakKeyDictionary()


def find_rule_system(step: BoundStep) -> RuleSystem | None:
    """Return the system of a rule with state whose only direction is δ·e, or else None.

    e and the update of the state must be affine in the state, and independent of θ, the
    reward and the step size.
    """
    rule = step.spec.rule
    if not rule.state or len(rule.weights) > 1:
        return None
    if step not in _systems:
        _systems[step] = _derive_rule_system(step)
    return _systems[step]


def _derive_rule_system(step: BoundStep) -> RuleSystem | None:
    rule = step.spec.rule
    # The directions are part of the key, because a user's rule may read a mutable global.
    formulas = _derive_formulas(
        rule, step.spec.keeps_trace, compute_symbolic_directions(rule)
    )
    if formulas is None:
        return None
    recursion, eligibility = formulas
    names = get_symbol_names(eligibility, *recursion.formulas)
    if names & {"theta", "reward", "step_size"}:
        return None
    option_names = (names | {"trace_decay"}) - {"gamma"}
    scalars = {name: x for name, x in step.scalars.items() if name in option_names}
    return RuleSystem(recursion, eligibility, rule.trace, scalars)


@lru_cache(maxsize=256)
def _derive_formulas(
    rule: Rule, keeps_trace: bool, directions: tuple[sp.Expr, ...]
) -> tuple[StateRecursion, sp.Expr] | None:
    """Return the recursion of the state and the formula for e, if both are linear."""
    recursion, eligibility = StateRecursion.from_rule(rule), _find_eligibility(rule)
    if eligibility is None or recursion.explain_nonlinearity(keeps_trace):
        return None
    return recursion, eligibility


def _find_eligibility(rule: Rule) -> sp.Expr | None:
    """Return the formula for e if the direction of θ is δ·e, and otherwise None."""
    formal, zero = make_formal_arguments(rule), Vector({})
    unit_error = {"theta": zero, "reward": sp.S.One}  # δ = 1
    cases = [formal | {"terminated": sp.S.Zero}]
    cases += [formal | {"terminated": sp.S.One, "phi_next": zero}]
    for values in cases:
        gamma, reward = (get_formula(values[name]) for name in ("gamma", "reward"))
        delta = reward + (gamma * values["phi_next"] - values["phi"]) @ values["theta"]
        eligibility = rule.directions(**values | unit_error)["theta"]
        if not is_zero(rule.directions(**values)["theta"] - delta * eligibility):
            return None
    return get_formula(rule.directions(**formal | unit_error)["theta"])
