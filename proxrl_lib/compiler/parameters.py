"""The parameters that all kernels share. Each generator adds its state and workspace."""

from typing import NamedTuple

from ..rules.step import StepSpec
from .ir import Array, Variable


class FeatureParameters(NamedTuple):
    """A feature matrix of a ``TransitionTable``: ``dense``, or else the next three."""

    dense: Array
    starts: Array
    columns: Array
    values: Array
    row_index: Array  # the matrix row of each transition

    def get_arrays(self, is_sparse: bool) -> list[Array]:
        """Return the arrays that hold the matrix, and then ``row_index``."""
        if is_sparse:
            return [self.starts, self.columns, self.values, self.row_index]
        return [self.dense, self.row_index]


def _declare_features(name: str) -> FeatureParameters:
    return FeatureParameters(
        Array(name, (None, None)),
        Array(f"{name}_starts", (None,), "uint64"),
        Array(f"{name}_columns", (None,), "uint32"),
        Array(f"{name}_values", (None,)),
        Array(f"{name}_row_index", (None,), "uint32"),
    )


FEATURES = _declare_features("features")
NEXT_FEATURES = _declare_features("next_features")
_COLUMNS = {
    "reward": Array("reward", (None,)),
    "ratio": Array("ratio", (None,)),
    "bootstrap_mask": Array("bootstrap_mask", (None,), "boolean"),
    "trace_mask": Array("trace_mask", (None,), "boolean"),
}
_GAMMA = Array("gamma", (None,))


def get_columns(spec: StepSpec) -> dict[str, Array]:
    """Return the other columns of the table that a step reads, by field name."""
    return _COLUMNS | {"gamma": _GAMMA} if spec.has_row_gamma else _COLUMNS


#: The values of ``StepSpec.scalar_names``.
SCALARS = Array("scalars", (None,))
#: One factor on the step sizes for each lane. Its length is the number of lanes.
STEP_MULTIPLIERS = Array("step_multipliers", (None,))
#: Shape (streams, samples): the transitions of the table that each stream reads.
ROWS = Array("rows", (None, None), "uint32")
#: One row an update: each weight vector's step size, and then the averaging weight.
STEP_SIZES = Array("step_sizes", (None, None), is_contiguous=False)
#: The number of updates after which each segment of the call ends.
SEGMENT_ENDS = Array("segment_ends", (None,), "int64")
#: Shape (records, vectors, features, runs): the state after each of the first segments.
SNAPSHOTS = Array("snapshots", (None, None, None, None), is_writable=True)
#: The last array parameters, which differ between calls on one table.
CHUNK_ARRAYS = (ROWS, STEP_SIZES, SEGMENT_ENDS, SNAPSHOTS)

#: The number of updates before the call, and the sum of their averaging weights.
UPDATE_COUNT = Variable("update_count")
INITIAL_TOTAL_WEIGHT = Variable("initial_total_weight")
#: The results: the number of updates that the call made, and the new sum.
COMPLETED_COUNT = Variable("completed_count")
TOTAL_WEIGHT = Variable("total_weight")
