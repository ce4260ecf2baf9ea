"""The Markdown report of each benchmark group."""

import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean

import llvmlite.binding
from threadpoolctl import threadpool_limits

from . import collision, default_schedule, evaluation, selection
from .formatting import (
    compute_speedup,
    format_duration,
    format_megabytes,
    format_speedup_table,
    format_table,
    format_update_times,
)
from .processes import measure_worst_case, run_module


def build_speedup_report(module: str) -> str:
    return format_speedup_table(measure_worst_case(module))


def build_profile_report(profile_name: str, heading: str) -> str:
    results = run_module("profiles", profile_name)
    rows = [[result.name, *format_update_times(result).values()] for result in results]
    return format_table([heading, *results[0].seconds], rows)


def build_solver_report() -> str:
    results = measure_worst_case("solvers")
    speedups = [compute_speedup(result) for result in results if "skglm" in result.seconds]
    return (
        f"{format_speedup_table(results)}\nWhere skglm is accurate, the geometric mean of "
        f"the speedups over it is {geometric_mean(speedups):.1f}×. The goal is 2×.\n"
    )


def build_call_report() -> str:
    startup, first_use, *results = run_module("calls")
    rows = [
        [
            result.name.removeprefix("call "),
            *format_update_times(result).values(),
            *map(format_megabytes, result.peak_bytes.values()),
        ]
        for result in results
    ]
    table = format_table(["call", "time", "time, ×10", "memory", "memory, ×10"], rows)
    warm, cold = format_update_times(startup).values()
    run_time, sweep_time = format_update_times(first_use).values()
    return (
        f"{table}\nA new process imports the library and returns a first small run in "
        f"{warm} once its kernels are compiled, and in {cold} before. "
        "The goals are 2 and 5 s.\n"
        "\nThe first use of a rule with a new number of features compiles a kernel. With "
        f"about 30 features, that takes {run_time} for a run of TDC and {sweep_time} for a "
        "sweep of RO-TD.\n"
    )


def build_single_thread_report(measure_rows: Callable[[], list[list[str]]]) -> str:
    with threadpool_limits(1):
        header, *rows = measure_rows()
    return format_table(header, rows)


def build_book_report() -> str:
    start, initial_times = time.perf_counter(), os.times()
    with tempfile.TemporaryDirectory() as cache_directory:
        caches = dict.fromkeys(("PROXRL_CACHE", "NUMBA_CACHE_DIR"), cache_directory)
        subprocess.run(["make", "book"], check=True, env=os.environ | caches)
    duration = format_duration(time.perf_counter() - start)
    times = os.times()
    user_seconds = times.children_user - initial_times.children_user
    system_seconds = times.children_system - initial_times.children_system
    return (
        f"`make book` takes {duration} with nothing compiled yet, and uses "
        f"{format_duration(user_seconds + system_seconds)} of processor time. "
        "The goal is 420 s on two cores.\n"
    )


def describe_machine() -> str:
    packages = ("numpy", "scipy", "numba", "jax", "cvxpy", "skglm")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return (
        f"The machine has {os.cpu_count()} cores ({platform.machine()}, "
        f"{llvmlite.binding.get_host_cpu_name()}), and runs {platform.system()}, Python "
        f"{platform.python_version()}, {versions}.\n"
    )


GROUPS: dict[str, Callable[[], str]] = {
    "batch-answers": partial(build_speedup_report, "batch_answers"),
    "selection-answers": partial(build_speedup_report, "selection_answers"),
    "run-answers": partial(build_speedup_report, "run_answers"),
    "online": partial(build_speedup_report, "online"),
    "sweep-profile": partial(build_profile_report, "sweeps", "sweep of 5,000 updates"),
    "run-profile": partial(build_profile_report, "runs", "run"),
    "sparse": partial(build_profile_report, "sparse", "16 nonzeros a row"),
    "solver-profile": partial(build_profile_report, "solver", "unknowns"),
    "schedule-profile": partial(build_profile_report, "schedule", "TDC by default"),
    "batch-profile": partial(build_profile_report, "batch", "`evaluate_policy`"),
    "control-profile": partial(build_profile_report, "control", "one step"),
    "solvers": build_solver_report,
    "control": partial(build_speedup_report, "control"),
    "calls": build_call_report,
    "book": build_book_report,
    "machine": describe_machine,
    "evaluation-accuracy": partial(build_single_thread_report, evaluation.measure_accuracy),
    "evaluation-coverage": partial(build_single_thread_report, evaluation.measure_coverage),
    "selection": selection.measure_selection,
    "schedule-tuning": partial(
        build_single_thread_report, default_schedule.measure_tuning_gaps
    ),
    "schedule-test": partial(
        build_single_thread_report, default_schedule.measure_test_gaps
    ),
    "collision": partial(build_single_thread_report, collision.measure_table),
    "schedule-stateful": partial(
        build_single_thread_report, default_schedule.measure_stateful_gaps
    ),
}
