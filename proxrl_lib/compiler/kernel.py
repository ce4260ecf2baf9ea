"""A compiled step, its memory, and its calls. Only this module passes it arguments."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._typing import DynamicFunction, FloatArray, IntArray
from ..problems.table import SparseRows, TransitionTable
from ..rules.step import StepSpec
from . import ir, lane_generators, parameters
from .generator import KernelGenerator
from .inactive_features import analyse_inactive_features
from .machine_code import compile_function
from .memory import VECTOR_WIDTH, allocate_aligned
from .program import Program, build_program
from .stream_generator import StreamGenerator

_MAX_SNAPSHOT_ENTRIES = 2**19  # in one chunk


class KernelLayout(Enum):
    """How runs and rows are presented to a kernel."""

    SINGLE_UPDATE = auto()  # one run, whose next row is not known in advance
    STREAM = auto()  # one run over many dense rows
    SPARSE = auto()  # one run over sparse rows; STREAM if the step needs every feature
    SEEDS = auto()  # many runs, each with a stream of its own
    STEP_SIZES = auto()  # groups of runs that share a stream


class Chunk(NamedTuple):
    """One call of a kernel, with its arguments bound. It can be run more than once.

    Attributes:
        run: Takes the number of updates so far and their total averaging weight. Returns
            the number of updates made, which is less than ``size`` if a single run
            overflowed, and the new total.
        size: The number of updates.
        record_offsets: The number of updates before each snapshot.
        snapshots: Shape (runs, records, vectors, features), filled in by ``run``.
    """

    run: Callable[[int, float], tuple[int, float]]
    size: int
    record_offsets: IntArray
    snapshots: FloatArray


class Kernel:
    """The machine code of one step, for one layout and one number of features.

    Attributes:
        reads_sparse: Whether its tables must hold sparse rows, and not dense ones.
        chunk_size: The largest number of updates in one chunk.
        sample_count: The number of transitions in one update.
    """

    def __init__(self, generator: KernelGenerator) -> None:
        function = generator.generate_function()
        self.generator, self.arrays = generator, function.arrays
        self.machine_code = compile_function(function)
        self.reads_sparse = generator.reads_sparse
        self.chunk_size = generator.chunk_size
        self.sample_count = generator.spec.rule.scheme.samples


class KernelInstance:
    """A kernel with the memory of the runs that it advances. Each thread needs its own.

    Args:
        kernel: The kernel.
        scalars: The value of each of the step's ``scalar_names``.
        vectors: The initial state of every run, with one row for each vector.
        step_multipliers: Each lane's factor on the step sizes.
        group_count: The number of groups of lanes.

    Attributes:
        vectors: A view of the first run's state. Write it with ``load_vectors``.
        max_record_count: The largest number of snapshots in one chunk.
    """

    def __init__(
        self,
        kernel: Kernel,
        scalars: Mapping[str, float],
        vectors: FloatArray,
        step_multipliers: ArrayLike = (1.0,),
        group_count: int = 1,
    ) -> None:
        generator, lane_count = kernel.generator, np.size(step_multipliers)
        self.kernel, self._run_count = kernel, group_count * lane_count
        self.max_record_count = max(
            1, _MAX_SNAPSHOT_ENTRIES // (vectors.size * self._run_count)
        )
        # A vector loop reads past the last lane, into this padding.
        multipliers = allocate_aligned((lane_count + VECTOR_WIDTH,))[:lane_count]
        multipliers[:] = step_multipliers
        self._state = _allocate_array(generator.state, group_count)
        self._arguments: dict[ir.Array, object] = {
            generator.state: self._state,
            parameters.STEP_MULTIPLIERS: multipliers,
            parameters.SCALARS: np.array([scalars[x] for x in generator.spec.scalar_names]),
        }
        for array in generator.workspace:
            self._arguments[array] = _allocate_array(array).view(array.dtype)
        self._runs = generator.view_state(self._state)[:, :lane_count]
        self._runs[:] = vectors
        self.vectors: FloatArray = self._runs[0, 0]
        self._table: TransitionTable | None = None

    def load_vectors(self, vectors: FloatArray) -> None:
        """Replace the state of every run by ``vectors``, which is not a view of it."""
        self._state.fill(0)
        self._runs[:] = vectors

    def bind_chunk(
        self,
        table: TransitionTable,
        rows: IntArray,
        step_sizes: FloatArray,
        record_offsets: ArrayLike = (),
    ) -> Chunk:
        """Return the call that makes one update for each row of ``step_sizes``.

        Args:
            table: The transitions. The chunk keeps references to its arrays, not copies.
            rows: The uint32 indices of the transitions to use, in order. With several
                streams it has a row for each: a lane for ``SEEDS``, and otherwise a group.
            step_sizes: Each weight vector's step size, and then the averaging weight.
            record_offsets: The increasing numbers of updates after which to take snapshots.
        """
        size, offsets = len(step_sizes), np.asarray(record_offsets, np.int64)
        ends_with_record = len(offsets) and offsets[-1] == size
        snapshots = np.empty((len(offsets), *self.vectors.shape, self._run_count))
        segment_ends = offsets if ends_with_record else np.concatenate([offsets, [size]])
        if table is not self._table:
            self._table, self._run_on_table = table, self._bind_table(table)
        rows = rows[None] if rows.ndim == 1 else rows
        run = partial(self._run_on_table, rows, step_sizes, segment_ends, snapshots)
        return Chunk(run, size, offsets, snapshots.transpose(3, 0, 1, 2))

    def _bind_table(self, table: TransitionTable) -> DynamicFunction[tuple[int, float]]:
        """Return the kernel with the arguments that precede ``CHUNK_ARRAYS`` bound."""
        kernel = self.kernel
        arguments = self._arguments | _get_table_arguments(kernel.generator.spec, table)
        arrays = kernel.arrays[: -len(parameters.CHUNK_ARRAYS)]
        return partial(kernel.machine_code, *(arguments[array] for array in arrays))


def _allocate_array(array: ir.Array, group_count: int = 1) -> FloatArray:
    return allocate_aligned(tuple(group_count if n is None else n for n in array.shape))


def _get_table_arguments(spec: StepSpec, table: TransitionTable) -> dict[ir.Array, object]:
    columns = parameters.get_columns(spec)
    arguments = {array: getattr(table, name) for name, array in columns.items()}
    for declared, matrix, row_index in (
        (parameters.FEATURES, table.features, table.state_index),
        (parameters.NEXT_FEATURES, table.next_features, table.next_state_index),
    ):
        arguments[declared.row_index] = row_index
        if isinstance(matrix, SparseRows):
            arguments[declared.starts] = matrix.starts
            arguments[declared.columns] = matrix.columns
            arguments[declared.values] = matrix.values
        else:
            arguments[declared.dense] = matrix
    return arguments


def _make_generator(
    spec: StepSpec, program: Program, feature_count: int, layout: KernelLayout
) -> KernelGenerator:
    if layout is KernelLayout.SPARSE and (
        inactive := analyse_inactive_features(spec, program)
    ):
        # The import loads compiled functions that dense kernels do not need.
        from .sparse_generators import DirectSparseGenerator, LazySparseGenerator

        if inactive.coefficients is None:
            return LazySparseGenerator(spec, program, inactive, feature_count)
        return DirectSparseGenerator(spec, program, inactive.coefficients, feature_count)
    generator_type: type[KernelGenerator]
    match layout:
        case KernelLayout.SINGLE_UPDATE:
            generator_type = KernelGenerator
        case KernelLayout.STREAM | KernelLayout.SPARSE:
            generator_type = StreamGenerator
        case KernelLayout.SEEDS:
            generator_type = lane_generators.SeedGenerator
        case _ if feature_count <= lane_generators.MAX_UNROLLED_FEATURES:
            generator_type = lane_generators.StepSizeGenerator
        case _:
            generator_type = lane_generators.BlockedStepSizeGenerator
    return generator_type(spec, program, feature_count)


@lru_cache(maxsize=512)
def _compile_program(
    spec: StepSpec, program: Program, feature_count: int, layout: KernelLayout
) -> Kernel:
    return Kernel(_make_generator(spec, program, feature_count, layout))


def compile_kernel(spec: StepSpec, feature_count: int, layout: KernelLayout) -> Kernel:
    """Return the kernel of a step. It is cached in memory and on disk."""
    return _compile_program(spec, build_program(spec), feature_count, layout)
