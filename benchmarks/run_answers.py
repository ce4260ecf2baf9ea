"""The time that ``run`` takes to an answer at default settings, against tuned JAX."""

from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import proxrl_lib as prl
from proxrl_lib._typing import FloatArray
from proxrl_lib.problems.matrices import convert_to_dense

from . import baselines, workloads
from .baselines import Dot, Row, State
from .default_schedule import build_tuning_datasets, solve_values
from .timing import BenchmarkResult, is_selected, print_result, time_calls

MAX_GAP = 0.1
MAX_EPOCHS = 100
# Multiples of 1 / mean ‖φ‖², and the ratios of w's step size to θ's.
STEP_GRID, ETA_GRID = 2.0 ** np.arange(-11, 4), 4.0 ** np.arange(-4, 2)
TARGET = 2
TUNED = "at the baseline's step size"


class Setting(NamedTuple):
    """A constant step size, and the epochs after which it has reached ``MAX_GAP``."""

    epochs: int
    step_size: float
    eta: float
    average: bool


class Cost(NamedTuple):
    """What one side needs to reach ``MAX_GAP`` on one log."""

    epochs: float
    seconds: float


def count_epochs(
    data: prl.Transitions, expected: FloatArray, path: FloatArray
) -> FloatArray:
    """Return the first epoch at whose end each path is within the gap, or infinity."""
    phi = convert_to_dense(data.phi)
    projected, R = np.split(np.linalg.qr(np.c_[expected, phi], "r"), [1], axis=1)
    with np.errstate(all="ignore"):
        gaps = np.linalg.norm(path @ R.T - projected.T, axis=-1) / np.linalg.norm(expected)
    is_reached = gaps <= MAX_GAP
    return np.where(is_reached.any(axis=-1), is_reached.argmax(axis=-1) + 1.0, np.inf)


def record_path(
    rule: prl.Rule, data: prl.Transitions, epochs: int, **options: float
) -> FloatArray:
    """Return θ after each epoch, which is NaN if the run overflows."""
    try:
        fit = prl.run(rule, data, epochs=epochs, record=epochs, **options)  # type: ignore[arg-type]
    except prl.DivergenceError:
        return np.full((epochs, data.n_features), np.nan)
    assert fit.path is not None
    return fit.path.theta[1:]


def find_best_setting(
    rule: prl.Rule, data: prl.Transitions, expected: FloatArray, max_epochs: int
) -> Setting | None:
    """Search the grid with the library, whose arithmetic is that of the baseline."""
    unit = 1 / np.mean(np.sum(convert_to_dense(data.phi) ** 2, axis=1))
    etas = ETA_GRID if "w" in rule.weights else [None]
    grid = list(product((False, True), unit * STEP_GRID, etas))
    paths = [
        record_path(rule, data, max_epochs, step_size=step_size, eta=eta, average=average)
        for average, step_size, eta in grid
    ]
    epochs = count_epochs(data, expected, np.array(paths))
    if np.isinf(epochs.min()):
        return None
    average, step_size, eta = grid[epochs.argmin()]
    return Setting(int(epochs.min()), step_size, eta or 0.0, average)


def make_scan(
    rule_name: str, data: prl.Transitions, setting: Setting, dot: Dot
) -> Callable[[], jax.Array]:
    """Return a call that runs the setting in JAX, on rows already on the device."""
    discounts = (data.gamma * ~data.terminated)[:, None]
    columns = convert_to_dense(data.phi), discounts * convert_to_dense(data.phi_next)
    rows = jax.device_put((*columns, data.reward, data.ratio))
    alpha, beta = setting.step_size, setting.step_size * setting.eta

    def update(x: State, row: Row) -> tuple[State, None]:
        (theta, w, theta_sum), (phi, successor, reward, ratio) = x, row
        delta = ratio * (reward + dot(successor - phi, theta))
        if setting.average:
            theta_sum += theta
        if rule_name == "td":
            return (theta + alpha * delta * phi, w, theta_sum), None
        phi_w = dot(phi, w)
        coefficient = delta if rule_name == "tdc" else ratio * phi_w
        theta += alpha * coefficient * phi - alpha * ratio * phi_w * successor
        return (theta, w + beta * (delta - phi_w) * phi, theta_sum), None

    @jax.jit
    def scan(rows: Row) -> jax.Array:
        initial_state: State = (jnp.zeros(data.n_features),) * 3
        theta, _, theta_sum = jax.lax.fori_loop(
            0, setting.epochs, lambda _, x: jax.lax.scan(update, x, rows)[0], initial_state
        )
        return theta_sum / (setting.epochs * len(data)) if setting.average else theta

    return lambda: jax.block_until_ready(scan(rows))


def time_answers(rule: prl.Rule, data: prl.Transitions) -> dict[str, Cost]:
    """Return the cost of each side, which is infinite if ``MAX_EPOCHS`` are too few."""
    expected = solve_values(data, "td", 0.0)
    calls: dict[str, Callable[[], FloatArray | jax.Array]] = {}
    our_epochs = count_epochs(data, expected, record_path(rule, data, MAX_EPOCHS))
    if np.isfinite(our_epochs):
        calls["ours"] = lambda: prl.run(rule, data, epochs=int(our_epochs)).theta
    settings = (find_best_setting(rule, data, expected, n) for n in (2, 15, MAX_EPOCHS))
    if setting := next(filter(None, settings), None):
        calls["fused sums"] = make_scan(rule.name, data, setting, baselines.fused_dot)
        calls["dot"] = make_scan(rule.name, data, setting, jnp.dot)
        epochs, step_size, eta, average = setting
        run = partial(prl.run, epochs=epochs, eta=eta or None, average=average)
        calls[TUNED] = lambda: run(rule, data, step_size).theta
    seconds, outputs = time_calls(calls)
    for label, theta in outputs.items():
        assert count_epochs(data, expected, np.array([theta])) == 1, (
            f"{label} is inaccurate"
        )
    our_seconds, tuned_seconds = seconds.pop("ours", np.inf), seconds.pop(TUNED, np.inf)
    baseline_seconds = min(seconds.values(), default=np.inf)
    baseline_epochs = setting.epochs if setting else np.inf
    return {
        "ours": Cost(float(our_epochs), our_seconds),
        TUNED: Cost(baseline_epochs, tuned_seconds),
        "JAX": Cost(baseline_epochs, baseline_seconds),
    }


def benchmark_answers(rule: prl.Rule, datasets: list[prl.Transitions]) -> None:
    results = [time_answers(rule, data) for data in datasets]
    compared = [result for result in results if np.isfinite(list(result.values())).all()]
    labels, seconds = {}, {}
    for side in ("ours", TUNED, "JAX"):
        count = sum(np.isfinite(result[side].seconds) for result in results)
        epochs = geometric_mean(result[side].epochs for result in compared)
        labels[side] = f"{count} of {len(datasets)} logs, {epochs:.1f} epochs"
        seconds[side] = geometric_mean(result[side].seconds for result in compared)
    baseline = f"JAX {jax.__version__} ({labels['JAX']})"
    times = {"ours": seconds["ours"], baseline: seconds["JAX"]}
    print_result(BenchmarkResult(f"`{rule}` ({labels['ours']})", times, target=TARGET))
    print_result(BenchmarkResult(f"`{rule}` {TUNED}", times | {"ours": seconds[TUNED]}))


def benchmark_schedule_cost(feature_count: int, row_count: int) -> None:
    data = workloads.make_dense_transitions(feature_count, row_count)
    calls = {
        "ours": partial(prl.run, prl.tdc, data),
        "our constant step": partial(prl.run, prl.tdc, data, workloads.STEP_SIZE),
    }
    name = f"an update of `tdc` under the default schedule, d = {feature_count:,}"
    print_result(BenchmarkResult(name, time_calls(calls)[0], row_count, target=1 / 1.5))


def main() -> None:
    prl.progress.delay = np.inf
    if is_selected("answers"):
        datasets = list(build_tuning_datasets().values())
        for rule in (prl.td, prl.tdc, prl.gtd2):
            benchmark_answers(rule, datasets)
    if is_selected("schedule"):
        for shape in workloads.DENSE_SHAPES[:2]:
            benchmark_schedule_cost(*shape)


if __name__ == "__main__":
    main()
