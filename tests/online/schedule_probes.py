"""Reads the default schedule's statistics and step sizes."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

import proxrl_lib as prl
from proxrl_lib.compiler import KernelInstance
from proxrl_lib.online.row_access import RowChunk, RowPairs
from proxrl_lib.online.row_statistics import RowStatistics
from proxrl_lib.online.trace_factors import STANDARD_TRACE
from proxrl_lib.rules.binding import bind_step


def measure_rows(data, trace_decay=0.0, theta0=None, boundaries=()):
    """Return the ``UpdateBlocks`` of each chunk of the log."""
    step = bind_step(prl.td, data, trace_decay=trace_decay, theta0=theta0)
    table, rows = data.open_stream(repeats=False, keep_sparse=data.is_sparse)(len(data))
    statistics = RowStatistics(data.n_features)
    chunks = (
        RowChunk(table, part, RowPairs.from_table(table, part), STANDARD_TRACE)
        for part in np.split(rows, boundaries)
    )
    return [statistics.update(step, chunk, step.theta0) for chunk in chunks]


def record_steps(rule, data, **options):
    """Return the schedule's inputs and step sizes for a run shorter than one checkpoint."""
    calls = []

    def compute_steps(inputs):
        calls.append(inputs)
        return rule.balance(inputs)

    bind_chunk = KernelInstance.bind_chunk
    with patch.object(KernelInstance, "bind_chunk", autospec=True) as spy:
        spy.side_effect = bind_chunk
        prl.run(replace(rule, balance=compute_steps), data, **options)
    (inputs,), (_, _, _, step_sizes, _) = calls, spy.call_args.args
    return inputs, dict(zip(rule.weights, step_sizes.T, strict=False))
