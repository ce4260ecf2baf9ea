"""One run of a rule over logged transitions."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .. import progress
from .._typing import FloatArray, IntArray, StepSize
from .._validation import check_integer
from ..analysis.fit import Fit, make_divergence_error
from ..analysis.rule_system import SizeLimit
from ..analysis.schedules import compute_record_steps, make_schedule
from ..analysis.state_means import UnknownMeanError
from ..compiler import KernelLayout, compile_kernel
from ..mirror import MirrorMap
from ..problems.labels import check_same_column_order
from ..problems.transitions import Transitions
from ..rules import RuleLike
from ..rules.binding import (
    BoundStep,
    L1Option,
    ProxOption,
    bind_step,
    check_hyperparameter_names,
)
from .default_schedule import ScheduleState, prepare_default_step, run_default_schedule
from .divergence import DIVERGED_RATIO, SUSPECT_RATIO, compute_value_ratio, sample_features
from .loop import load_kernel, run_schedule
from .state import RunState, get_settings

# The divergence check solves a rule's own system only if that takes under a second.
_RULE_SYSTEM_LIMIT = SizeLimit(row_count=20_000, feature_count=500, entry_count=10**6)


def run(
    rule: RuleLike,
    data: Transitions,
    step_size: StepSize | ArrayLike | None = None,
    *,
    epochs: int = 1,
    record: ArrayLike | None = None,
    resume: Fit | None = None,
    eta: StepSize | None = None,
    trace_decay: float | None = None,
    theta0: ArrayLike | None = None,
    l1: L1Option | None = None,
    prox: ProxOption | None = None,
    norm: float | None = None,
    average: bool | None = None,
    mirror: MirrorMap | None = None,
    **hyperparameters: float,
) -> Fit:
    """Run a rule over the rows of ``data``, in order, as compiled code.

    Args:
        rule: A rule such as ``tdc``, or an update function of your own.
        data: The transitions.
        step_size: A number, an array with one entry an update, or a schedule: a function
            of the update's number t = 1, 2, …. If omitted, a decaying schedule scaled
            to the data. Unless there is a penalty or a constraint, the output is then the
            average that gives update t the weight t³, and the library's rules also allow
            for features in mixed units.
        epochs: The number of passes. If there are several, each ends by clearing the trace.
        record: Keep intermediate weights in ``fit.path``: at the start and at this many
            evenly spaced updates, or after each listed number of updates.
        resume: An earlier result to continue, with the same rule and options. Data fed
            in chunks this way gives the result of one pass. ``resume`` is not changed.
        eta: The step size of w as a multiple of that of θ: a number or a schedule. It is
            1 if omitted, unless ``step_size`` is omitted too and the rule chooses both.
        trace_decay: λ, from 0 to 1, for a rule that keeps an eligibility trace.
        theta0: The initial θ; zero if omitted. Every other vector starts at zero.
        l1: The weight of an ℓ1 penalty, or a pair (on θ, on w). One number penalises θ,
            and for RO-TD also w.
        prox: A penalty or set from ``proxrl_lib.prox``, or a pair; applied like ``l1``,
            and after it.
        norm: The norm of RO-TD's residual: 1, 2 (the default) or ``math.inf``.
        average: Whether the output is the weighted average, overriding the rule's choice.
        mirror: A ``PNorm`` or an ``Entropy`` from ``proxrl_lib.mirror``. The steps of θ,
            and any ``l1``, then act on ∇ψ(θ). Under the entropy θ stays positive, and
            starts with every entry 1/d if ``theta0`` is omitted.
        hyperparameters: The rule's own hyperparameters.

    Returns:
        The weights, which can predict values or be passed as ``resume``.

    Raises:
        ValueError: If, under the default schedule, the features or the TD errors have a
            magnitude whose fourth power is near the limits of floating point.
        DivergenceError: If the weights overflow; or if, under the default schedule, they
            end with values that the rewards cannot explain. With a given ``step_size``
            such a run is returned, with ``fit.diverged`` set.

    >>> import proxrl_lib as prl
    >>> data = prl.Transitions([[1]], [[1]], [1], gamma=0.9)
    >>> prl.run(prl.td, data, step_size=0.1, theta0=[2]).theta
    array([2.08])
    """
    check_hyperparameter_names(rule, run)
    if not isinstance(data, Transitions):
        raise TypeError(
            f"data must be Transitions, not {type(data).__name__}; "
            "for an MDP, pass mdp.sample(n) or use sweep"
        )
    step = bind_step(
        rule,
        data,
        eta=eta,
        trace_decay=trace_decay,
        theta0=theta0,
        l1=l1,
        prox=prox,
        norm=norm,
        average=average,
        mirror=mirror,
        **hyperparameters,
    )
    if step_size is None:
        step = prepare_default_step(step, average)
    epochs = check_integer("epochs", epochs)
    state = _open_state(step, step_size is None, resume)
    if resume is not None and resume.column_labels:
        check_same_column_order("data", data.column_labels, resume.column_labels)
        step = replace(step, column_labels=resume.column_labels)
    if state.pending_transition is not None:
        if epochs > 1:
            raise ValueError(
                "epochs must be 1 while resume holds a row from its last chunk"
            )
        data = state.pending_transition.then(data)

    updates, unused_row_count = divmod(len(data) * epochs, step.spec.rule.scheme.samples)
    last_update = state.update_count + updates
    record_steps: IntArray = np.zeros(0, np.int64)
    if record is not None:
        record_steps = state.update_count + compute_record_steps(record, updates)
    snapshot_steps = np.union1d(record_steps, [last_update])
    snapshots = _run_epochs(step, state, data, step_size, epochs, snapshot_steps)
    state.pending_transition = data[-1:] if unused_row_count else None
    state.max_reward = max(state.max_reward, data.reward.max(), -data.reward.min())

    fit = Fit.from_state(step, last_update, snapshots[-1].copy())
    if record is not None:
        path = Fit.from_state(step, record_steps, snapshots[: len(record_steps)])
        fit = replace(fit, path=path)
    return replace(fit, run_state=state, diverged=_check_divergence(step, state, data, fit))


def _open_state(
    step: BoundStep, is_default_schedule: bool, resume: Fit | None
) -> RunState[ScheduleState]:
    """Return a copy of the state in which ``resume`` ended, or else the initial state."""
    settings = get_settings(step, is_default_schedule)
    if resume is None:
        schedule_state = ScheduleState(step) if is_default_schedule else None
        return RunState(step.initial_vectors, step.theta0, schedule_state, settings)
    if not (isinstance(resume, Fit) and isinstance(resume.run_state, RunState)):
        raise TypeError(f"resume must be a result of run, not {type(resume).__name__}")
    return resume.run_state.copy_for_resume(settings, step.theta0)


def _run_epochs(
    step: BoundStep,
    state: RunState[ScheduleState],
    data: Transitions,
    step_size: StepSize | ArrayLike | None,
    epochs: int,
    snapshot_steps: IntArray,
) -> FloatArray:
    """Advance ``state`` to the last of ``snapshot_steps``. Return the vectors at each."""
    first_update = state.update_count
    updates = int(snapshot_steps[-1]) - first_update
    schedule = None
    if step_size is not None:
        schedule = make_schedule(step, step_size, updates, first_update)
    if not updates:
        return state.vectors[None].copy()

    layout = KernelLayout.SPARSE if data.is_sparse else KernelLayout.STREAM
    kernel = compile_kernel(step.spec, step.feature_count, layout)
    instance = load_kernel(kernel, step, state)
    stream = data.open_stream(repeats=epochs > 1, keep_sparse=kernel.reads_sparse)
    if schedule is None:
        results = run_default_schedule(step, instance, state, stream, snapshot_steps)
    else:
        results = run_schedule(instance, state, stream, schedule, snapshot_steps)

    blocks = []
    with progress.make_bar(updates, step.spec.rule) as bar:
        for snapshots in results:
            bar.update(state.update_count - first_update - bar.n)
            if snapshots.size:
                blocks.append(snapshots[0])
    if state.has_overflowed or not np.isfinite(blocks[-1][-1]).all():
        row_count = max(state.update_count - first_update - 1, 0) * kernel.sample_count
        epoch, row = divmod(row_count, len(data))
        where = f"at update {state.update_count:,} (row {row:,} of epoch {epoch + 1})"
        raise make_divergence_error(step.spec, f"its weights overflowed {where}")
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _check_divergence(
    step: BoundStep, state: RunState[ScheduleState], data: Transitions, fit: Fit
) -> bool:
    """Return whether a given step size diverged. Raise if the default schedule did."""
    ratio = compute_value_ratio(
        step,
        sample_features(data.phi),
        fit.theta,
        state.theta0,
        state.max_reward,
        state.update_count,
    )
    if state.schedule_state is None:
        return bool(ratio > DIVERGED_RATIO)
    if ratio > SUSPECT_RATIO and _has_gap_grown(fit, data, state.theta0):
        symptom = f"its values are {ratio:.2g} times the largest that the rewards allow"
        raise make_divergence_error(step.spec, symptom, is_step_given=False)
    return False


def _has_gap_grown(fit: Fit, data: Transitions, theta0: FloatArray) -> bool:
    """Return whether the run ended much farther from the batch solution than it began."""
    endpoints = replace(fit, output={"theta": np.array([theta0, fit.theta])})
    gaps = None
    with np.errstate(over="ignore", invalid="ignore"):
        if fit.rule_system and _RULE_SYSTEM_LIMIT.allows_problem(data):
            with suppress(UnknownMeanError):
                gaps = endpoints.compute_value_gap(data)
        if gaps is None:  # TD(λ)'s solution has values of a plausible size for any rule
            gaps = replace(endpoints, rule_system=None).compute_value_gap(data)
    initial_gap, final_gap = np.asarray(gaps)
    return not final_gap <= SUSPECT_RATIO * initial_gap
