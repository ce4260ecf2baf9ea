"""Time the parts of a call. The argument names a table, and each result is a row."""

import cProfile
import pstats
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from timeit import timeit
from unittest.mock import patch

import numpy as np
from threadpoolctl import ThreadpoolController

import proxrl_lib as prl
from proxrl_lib._typing import FloatArray
from proxrl_lib.batch import threads
from proxrl_lib.control.learner import Learner, bind_control_step

from . import control as pendulum
from . import workloads
from .batch_answers import DENSE_LOGS, SPARSE_LOGS
from .timing import BenchmarkResult, print_result, report_times, time_calls
from .workloads import L1, STEP_SIZE, TRACE_DECAY

type Parts = dict[str, list[str]]  # the names of the functions in each part of a call

CACHED_ROWS = 4
CORE_COUNT = 2
PROFILE_REPEAT_COUNT = 3
_BLAS = ThreadpoolController()


def _multiply_in_parallel(lefts: FloatArray, rights: FloatArray) -> None:
    """Compute one product on each core. BLAS threads would spin, and slow the sweep."""
    with _BLAS.limit(limits=1), ThreadPoolExecutor(CORE_COUNT) as pool:
        list(pool.map(np.matmul, lefts, rights))


def profile_sweeps(steps: int = 5000) -> None:
    for name, problem, step_sizes, seed_count in workloads.make_sweep_workloads():
        sweep = partial(prl.sweep, prl.tdc, problem, step_sizes, seeds=range(seed_count))
        updates = len(step_sizes) * seed_count * steps
        # TDC takes three inner products and adds three vectors.
        matrix_size = round((6 * problem.n_features * updates / CORE_COUNT) ** (1 / 3))
        calls: dict[str, Callable[[], object]] = {
            "whole sweep": partial(sweep, steps=steps),
            "streams and curves": partial(sweep, steps=100),
            "arithmetic at best": partial(
                _multiply_in_parallel, *np.ones((2, CORE_COUNT, matrix_size, matrix_size))
            ),
        }
        report_times(name, calls, updates=updates)


def _profile_run(
    name: str,
    rule: prl.Rule,
    data: prl.Transitions,
    stream: Callable[[], object],
    **options: float,
) -> None:
    run = partial(prl.run, rule, step_size=STEP_SIZE, **options)
    calls: dict[str, Callable[[], object]] = {
        "whole run": partial(run, data),
        "rows in the cache": partial(
            run, data[:CACHED_ROWS], epochs=len(data) // CACHED_ROWS
        ),
        "streaming": stream,
    }
    report_times(f"{name}: {rule}", calls, updates=len(data))


def profile_runs() -> None:
    for feature_count, row_count in workloads.DENSE_SHAPES:
        data = workloads.make_dense_transitions(feature_count, row_count)
        stream = partial(np.einsum, "ij,ij->", data.phi, data.phi_next)
        for rule, options in {
            prl.tdc: {},
            prl.gtd2_mp: {},
            prl.rotd: {"l1": L1},
            prl.rogq: {"l1": L1, "trace_decay": TRACE_DECAY},
        }.items():
            _profile_run(f"dense, d = {feature_count:,}", rule, data, stream, **options)
    data = workloads.make_sparse_transitions(2**18)
    csr_arrays = workloads.get_csr_arrays(data)
    _profile_run(
        f"sparse, 16 of {2**18:,}", prl.td, data, lambda: [x.max() for x in csr_arrays]
    )


def profile_sparse() -> None:
    datasets = [
        workloads.make_sparse_transitions(2**power, 100_000) for power in (12, 15, 18)
    ]
    # The last entry is a row limit, for a method that updates every feature.
    cases: dict[str, tuple[prl.Rule, dict[str, object], int | None]] = {
        "GTD2-MP, averaged": (prl.gtd2_mp, {}, None),
        "TDC with ℓ1": (prl.tdc, {"l1": L1}, None),
        "TDC in a box": (prl.tdc, {"prox": prl.prox.Box(0, 1)}, None),
        "accelerated GTD2": (prl.accelerated(prl.gtd2), {}, None),
        "RO-TD": (prl.rotd, {"l1": L1}, None),
        f"TDC, λ = {TRACE_DECAY}": (prl.tdc, {"trace_decay": TRACE_DECAY}, None),
        "TDC in an ℓ1 ball": (prl.tdc, {"prox": prl.prox.L1Ball(1)}, 200),
    }
    for name, (rule, options, row_limit) in cases.items():
        subsets = [data[:row_limit] for data in datasets]
        calls = {
            f"d = {data.n_features:,}": partial(prl.run, rule, data, STEP_SIZE, **options)
            for data in subsets
        }
        report_times(name, calls, updates=len(subsets[0]) // rule.scheme.samples)


def _profile_parts(
    name: str,
    call: Callable[[], object],
    parts: Parts,
    subtotals: Parts | None = None,
    other_calls: dict[str, Callable[[], object]] | None = None,
) -> None:
    """Print the time of ``call``, and that of the functions of each part within it.

    ``subtotals`` may overlap the parts. ``other_calls`` are timed for comparison.
    """
    profiles = []
    for _ in range(PROFILE_REPEAT_COUNT):
        # cProfile keeps one stack for all threads.
        with (
            patch.object(threads, "_MIN_THREADED_ENTRIES", np.inf),
            cProfile.Profile() as profile,
        ):
            call()
        profiles.append(pstats.Stats(profile).get_stats_profile())
    fastest = min(profiles, key=lambda profile: profile.total_tt)
    times = {name: function.cumtime for name, function in fastest.func_profiles.items()}

    def sum_times(parts: Parts) -> dict[str, float]:
        return {part: sum(times.get(x, 0) for x in names) for part, names in parts.items()}

    seconds = sum_times(parts)
    other_seconds = fastest.total_tt - sum(seconds.values())
    seconds = {"whole call": fastest.total_tt, **seconds, "the rest": other_seconds}
    seconds |= sum_times(subtotals or {}) | time_calls(other_calls or {})[0]
    print_result(BenchmarkResult(name, seconds))


def _factorize_gram_matrix(columns: FloatArray) -> None:
    np.linalg.cholesky(columns.T @ columns)


def profile_solver() -> None:
    parts = {
        "Gram matrix": ["_extend_working_set"],
        "factorising": ["_update_factor", "_solve_square_system"],
    }
    for unknown_count, l1_fraction in product((1200, 2730), (0.1, 0.02)):
        A, b = workloads.make_stacked_system(unknown_count)
        solve = partial(prl.solve, A, b, l1_fraction * prl.upper_threshold(A, b))
        columns = A[:, solve().x != 0]
        name = f"{unknown_count:,}, κ at {l1_fraction}, {columns.shape[1]:,} nonzero"
        factorize = partial(_factorize_gram_matrix, columns)
        _profile_parts(name, solve, parts, other_calls={"known support": factorize})


def profile_schedule() -> None:
    parts = {
        "kernel": ["run_chunks"],
        "row statistics": ["_plan_updates"],
        "step sizes": ["_apply_policy", "_expand_plan"],
        "feature scales": ["update_statistics", "_revise_scales"],
        "checkpoints": ["_take_checkpoint"],
    }

    def repeat_run(data: prl.Transitions, count: int) -> None:
        for _ in range(count):
            prl.run(prl.tdc, data)

    for feature_count, row_count, count in (
        (8, 10_000, 100),
        (8, 10**6, 1),
        (1365, 20_000, 1),
    ):
        data = workloads.make_dense_transitions(feature_count, row_count)
        name = f"d = {feature_count:,}, {count} × {row_count:,} rows"
        _profile_parts(name, partial(repeat_run, data, count), parts)


def profile_batch() -> None:
    parts = {
        "products of rows": ["multiply_out", "_sum_dense_products"],
        "factorising": ["factorize_matrix", "factorize_sparse_matrix"],
        "Krylov iterations": ["gcrotmk"],
    }
    subtotals = {"not in the baseline": ["compute_interval", "_estimate_without_features"]}
    for name, (make_log, _) in (SPARSE_LOGS | DENSE_LOGS).items():
        _profile_parts(name, partial(prl.evaluate_policy, make_log()), parts, subtotals)


def profile_control() -> None:
    steps = pendulum.run_library().steps
    env = pendulum.TriplePendulum()
    basis = pendulum.BASIS
    state, _ = env.reset(seed=0)
    features = basis(state)
    step = bind_control_step(
        prl.gq,
        pendulum.ACTION_COUNT * basis.n_features,
        pendulum.GAMMA,
        {"trace_decay": pendulum.TRACE_DECAY},
    )
    learner = Learner(
        step, pendulum.ACTION_COUNT, pendulum.STEP_SIZE, pendulum.EXPLORATION, "last", {}
    )
    transitions = [(features, 1.0, False, index == steps - 1) for index in range(steps)]

    def replay_episode() -> None:
        remaining = iter(transitions)
        learner.run_episode(features, lambda action: next(remaining), lambda: 0.5)

    def repeat_call[*Ts](
        call: Callable[[*Ts], object], *arguments: *Ts
    ) -> Callable[[], float]:
        return partial(timeit, partial(call, *arguments), number=steps)

    calls = {
        "whole step": pendulum.run_library,
        "choosing and updating": replay_episode,
        "features": repeat_call(basis, state),
        "simulator": repeat_call(env.step, 1),
    }
    report_times("GQ(λ)", calls, updates=steps)


PROFILES: dict[str, Callable[[], None]] = {
    "sweeps": profile_sweeps,
    "runs": profile_runs,
    "sparse": profile_sparse,
    "solver": profile_solver,
    "schedule": profile_schedule,
    "batch": profile_batch,
    "control": profile_control,
}

if __name__ == "__main__":
    prl.progress.delay = np.inf
    PROFILES[sys.argv[1]]()
