"""Generates the kernel for one run on dense rows. The other generators extend it.

An update is one pass over the features for each round of inner products, scalar
arithmetic between the passes, and a last pass that stores the new state.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .._typing import FloatArray
from ..prox import compute_simplex_threshold
from ..rules.step import StepSpec
from . import ir, parameters
from .ir import Assign, Variable
from .memory import VECTOR_WIDTH, compute_padded_length
from .parameters import COMPLETED_COUNT, TOTAL_WEIGHT, FeatureParameters
from .program import Kind, Program, StepSymbols, Value, get_variable

# A call stays in the cache, and is short enough for Ctrl-C, within these two bounds.
CHUNK_UPDATES = 16_016  # not a power of two, or the streams' rows share cache sets
_CHUNK_ENTRIES = 2**21

# Loop indices.
GROUP = Variable("group")
SEGMENT = Variable("segment")
UPDATE = Variable("update")
FEATURE = Variable("feature")

#: Returns the statements of a pass for the feature with the given index.
type FeatureBody = Callable[[ir.Operand], ir.Block]


class SampleVector(NamedTuple):
    """Where φ or φ′ of one of an update's transitions is read from."""

    sample_index: int
    matrix: FeatureParameters


def split_range(length: int, block_size: int) -> list[range]:
    """Return the range of the whole blocks, and then that of a shorter last block."""
    boundary = length - length % block_size
    ranges = [range(0, boundary, block_size)] if boundary else []
    if boundary < length:
        ranges.append(range(boundary, length, length - boundary))
    return ranges


def get_row_variable(vector: Variable) -> Variable:
    """Return the variable that holds the matrix row of a sample vector."""
    return vector.add_suffix("row")


def generate_assignments(values: Sequence[Value]) -> list[ir.Statement]:
    """Return the assignment of each value that has a definition."""
    return [Assign(x.variable, x.definition) for x in values if x.definition]


class KernelGenerator:
    """Builds the kernel whose state has one padded row for each vector.

    Attributes:
        state_vectors: The variable for an entry of each vector of the state.
        scalar_state: Those among them that are one number, in the first column.
        sample_vectors: The same for each φ and φ′, with its source.
        workspace: Scratch arrays, which are zero before the first call.
    """

    reads_sparse = False

    def __init__(self, spec: StepSpec, program: Program, feature_count: int) -> None:
        self.spec, self.program, self.feature_count = spec, program, feature_count
        self.symbols = StepSymbols(spec)
        self.weight_count = len(spec.rule.weights)
        self.state_vectors = [get_variable(entry) for entry in self.symbols.vectors]
        self.scalar_state = [
            variable
            for name, variable in zip(spec.vector_names, self.state_vectors, strict=True)
            if name in spec.scalar_state_names
        ]
        self.sample_vectors: dict[Variable, SampleVector] = {}
        for index, (phi, phi_next, _) in enumerate(self.symbols.samples):
            for entry, matrix in (
                (phi, parameters.FEATURES),
                (phi_next, parameters.NEXT_FEATURES),
            ):
                self.sample_vectors[get_variable(entry)] = SampleVector(index, matrix)
        self.workspace: list[ir.Array] = []

    # Memory layout

    @property
    def state(self) -> ir.Array:
        """The array that holds the state. A first length of None counts the groups."""
        shape = (len(self.state_vectors), compute_padded_length(self.feature_count))
        return ir.Array("state", shape, is_writable=True)

    def view_state(self, state: FloatArray) -> FloatArray:
        """Return a view of ``state`` with the axes (groups, lanes, vectors, features)."""
        return state[None, None, :, : self.feature_count]

    @property
    def chunk_size(self) -> int:
        """The largest number of updates in one call."""
        return max(1, min(CHUNK_UPDATES, _CHUNK_ENTRIES // self.feature_count))

    def declare_workspace(self, name: str, *shape: int, dtype: str = "float64") -> ir.Array:
        """Add a scratch array to the kernel's parameters, and return it."""
        self.workspace.append(ir.Array(name, shape, dtype, is_writable=True))
        return self.workspace[-1]

    def get_element(self, vector: Variable, feature: ir.Operand) -> ir.Element:
        """Return the element that holds one entry of a state vector or a sample vector."""
        if vector in self.sample_vectors:
            matrix = self.sample_vectors[vector].matrix
            return matrix.dense[get_row_variable(vector), feature]
        return self.get_state_element(self.state_vectors.index(vector), feature)

    def get_state_element(
        self, vector_index: ir.Operand, feature: ir.Operand
    ) -> ir.Element:
        """Return the element of ``state`` that holds one entry of a state vector."""
        return self.state[vector_index, feature]

    # The loops around an update

    def generate_function(self) -> ir.Function:
        """Return the whole kernel."""
        body = [
            *(
                Assign(get_variable(symbol), parameters.SCALARS[index])
                for index, symbol in enumerate(self.symbols.scalars)
            ),
            *self.generate_groups(),
        ]
        arrays = [
            self.state,
            *self.workspace,
            parameters.SCALARS,
            parameters.STEP_MULTIPLIERS,
            *parameters.FEATURES.get_arrays(self.reads_sparse),
            *parameters.NEXT_FEATURES.get_arrays(self.reads_sparse),
            *parameters.get_columns(self.spec).values(),
            *parameters.CHUNK_ARRAYS,
        ]
        scalars = {
            parameters.UPDATE_COUNT: "int64",
            parameters.INITIAL_TOTAL_WEIGHT: "float64",
        }
        results = {COMPLETED_COUNT: "int64", TOTAL_WEIGHT: "float64"}
        return ir.Function(arrays, scalars, results, body)

    def generate_groups(self) -> ir.Block:
        """Return the statements that make every update of the call, for every run."""
        segment_end = parameters.SEGMENT_ENDS[SEGMENT]
        update = [*self._generate_averaging_weight(), *self.generate_update()]
        segment = [
            *self.generate_segment_start(),
            ir.Loop(UPDATE, COMPLETED_COUNT, segment_end, update),
            *self.generate_segment_end(),
            Assign(COMPLETED_COUNT, segment_end),
            ir.If(ir.Length(parameters.SNAPSHOTS) > SEGMENT, self.generate_snapshot()),
        ]
        return [
            Assign(COMPLETED_COUNT, 0),
            Assign(TOTAL_WEIGHT, parameters.INITIAL_TOTAL_WEIGHT),
            *self.generate_prologue(),
            ir.Loop(SEGMENT, 0, ir.Length(parameters.SEGMENT_ENDS), segment),
        ]

    def generate_prologue(self) -> ir.Block:
        """Return the statements that run once in a call."""
        return []

    def generate_segment_start(self) -> ir.Block:
        """Return the statements that run before each segment of updates."""
        return []

    def generate_segment_end(self) -> ir.Block:
        """Return the statements that bring the state up to date after a segment."""
        return []

    def generate_snapshot(self) -> ir.Block:
        """Return the statements that copy the state to the segment's snapshot."""
        copies = [
            Assign(
                parameters.SNAPSHOTS[SEGMENT, index, FEATURE, 0],
                self.get_state_element(index, FEATURE),
            )
            for index in range(len(self.state_vectors))
        ]
        return [ir.Loop(FEATURE, 0, self.feature_count, copies)]

    @property
    def update_weight(self) -> ir.Expression:
        """The update's weight in the average, before normalisation."""
        return parameters.STEP_SIZES[UPDATE, self.weight_count]

    def _generate_averaging_weight(self) -> Iterator[ir.Statement]:
        update_number = parameters.UPDATE_COUNT + UPDATE + 1.0
        yield Assign(get_variable(self.symbols.update_number), update_number)
        yield ir.increment(TOTAL_WEIGHT, self.update_weight)
        fraction = divide_by_total_weight(self.update_weight)
        yield Assign(get_variable(self.symbols.averaging_weight), fraction)

    # One update

    def generate_update(self) -> Iterator[ir.Statement]:
        """Yield the statements that read an update's transitions and apply the step."""
        yield from self.generate_sample_reads(stream=0)
        yield from self.generate_schedule_reads()
        yield from self.generate_step(parameters.STEP_MULTIPLIERS[0])

    def generate_sample_reads(self, stream: ir.Operand) -> Iterator[ir.Statement]:
        """Yield the statements that load the scalars of a sample, and locate its rows."""
        sample_count, columns = len(self.symbols.samples), parameters.get_columns(self.spec)
        rows = [Variable(f"row{index}") for index in range(sample_count)]
        for index, (row, sample) in enumerate(zip(rows, self.symbols.samples, strict=True)):
            yield Assign(row, parameters.ROWS[stream, UPDATE * sample_count + index])
            for name, symbol in sample.columns.items():
                yield Assign(get_variable(symbol), columns[name][row])
        for vector, (index, matrix) in self.sample_vectors.items():
            yield Assign(get_row_variable(vector), matrix.row_index[rows[index]])

    def generate_schedule_reads(self) -> Iterator[ir.Statement]:
        """Yield the statements that load the update's step sizes."""
        for index, symbol in enumerate(self.symbols.step_sizes):
            unscaled = get_variable(symbol).add_suffix("unscaled")
            yield Assign(unscaled, parameters.STEP_SIZES[UPDATE, index])

    def generate_step_sizes(self, multiplier: ir.Expression) -> Iterator[ir.Statement]:
        """Yield the statements that scale the step sizes for one run."""
        for step_size in map(get_variable, self.symbols.step_sizes):
            yield Assign(step_size, multiplier * step_size.add_suffix("unscaled"))

    def generate_step(self, step_multiplier: ir.Expression) -> Iterator[ir.Statement]:
        """Yield the statements of the program, for one run."""
        yield from self.generate_step_sizes(step_multiplier)
        yield from self.generate_scalar_loads()
        for depth in range(self.program.max_depth + 1):
            if dots := self.program.select_values(Kind.DOT, depth):
                yield from (Assign(dot.variable, 0.0) for dot in dots)
                yield from self.generate_inner_products(dots)
                yield from self.generate_overflow_check(dots)
            for threshold in self.program.select_values(Kind.THRESHOLD, depth):
                yield from self._generate_threshold(threshold)
            yield from generate_assignments(self.program.select_values(Kind.SCALAR, depth))
        yield from self.generate_store_pass()
        yield from self.generate_scalar_stores()

    def get_scalar_storage(self, scalar: Variable) -> Variable | ir.Element:
        """Return where a scalar of the state is kept between updates."""
        return self.get_element(scalar, 0)

    def generate_scalar_loads(self) -> ir.Block:
        """Return the statements that read the scalars of the state."""
        return [Assign(x, self.get_scalar_storage(x)) for x in self.scalar_state]

    def generate_scalar_stores(self) -> ir.Block:
        """Return the statements that write the new scalars of the state."""
        return [
            Assign(self.get_scalar_storage(scalar), value.variable)
            for scalar, value in zip(self.state_vectors, self.program.outputs, strict=False)
            if scalar in self.scalar_state
        ]

    def generate_inner_products(self, dots: list[Value]) -> ir.Block:
        """Return the statements that add each feature's term to the inner products."""
        sums = [dot.variable for dot in dots]
        return self.generate_pass(self.make_product_body(dots), sums)

    def generate_overflow_check(self, dots: list[Value]) -> ir.Block:
        """Return the statements that end the call if an inner product is not finite."""
        total: ir.Expression = dots[0].variable
        for dot in dots[1:]:
            total += dot.variable
        is_finite = ir.apply("abs", total) < math.inf
        return [ir.If(~is_finite, [Assign(COMPLETED_COUNT, UPDATE), ir.Return()])]

    def _generate_threshold(self, threshold: Value) -> Iterator[ir.Statement]:
        total, *parts = threshold.inputs
        name = f"{threshold.variable.name}_entries"
        entries = self.declare_workspace(name, len(parts) * self.feature_count)

        def store_parts(feature: ir.Operand) -> ir.Block:
            statements = list(self.generate_entries(parts, feature))
            for index, part in enumerate(parts):
                position = ir.apply("+", feature, index * self.feature_count)
                statements.append(Assign(entries[position], part.variable))
            return statements

        yield from self.generate_pass(store_parts)
        result = ir.call(compute_simplex_threshold, entries, total.variable)
        yield Assign(threshold.variable, result)

    def generate_store_pass(self) -> ir.Block:
        """Return the last pass, which overwrites the state."""
        return self.generate_pass(self.generate_stores)

    # One pass over the features

    def generate_pass(self, body: FeatureBody, sums: Sequence[Variable] = ()) -> ir.Block:
        """Return loops that run ``body`` for each feature, and accumulate ``sums``."""
        loops = []
        for block in split_range(self.feature_count, VECTOR_WIDTH):
            width = VECTOR_WIDTH if block.step == VECTOR_WIDTH else 1
            loops.append(
                ir.VectorLoop(FEATURE, block.start, block.stop, body(FEATURE), width, sums)
            )
        return loops

    def load_entry(self, vector: Variable, feature: ir.Operand) -> ir.Expression:
        """Return the expression from which a pass reads one entry of a vector."""
        return self.get_element(vector, feature)

    def generate_entries(self, targets: Sequence[Value], feature: ir.Operand) -> ir.Block:
        """Return the assignments that compute one feature's entry of each target."""
        return [
            Assign(
                value.variable, value.definition or self.load_entry(value.variable, feature)
            )
            for value in self.program.find_required_entries(targets)
        ]

    def make_product_body(self, dots: Sequence[Value]) -> FeatureBody:
        """Return the body of the pass that accumulates the inner products."""
        factors = [factor for dot in dots for factor in dot.inputs]
        terms = [ir.increment(x.variable, x.definition) for x in dots if x.definition]
        return lambda feature: [*self.generate_entries(factors, feature), *terms]

    @property
    def new_vectors(self) -> dict[Variable, Value]:
        """The new value of each vector of the state, without the scalars."""
        outputs = zip(self.state_vectors, self.program.outputs, strict=False)
        return {
            vector: value for vector, value in outputs if vector not in self.scalar_state
        }

    def generate_stores(self, feature: ir.Operand) -> ir.Block:
        """Return the statements that compute and store one feature's new state."""
        new_vectors = self.new_vectors
        stores = [
            Assign(self.get_element(vector, feature), value.variable)
            for vector, value in new_vectors.items()
        ]
        return [*self.generate_entries(list(new_vectors.values()), feature), *stores]


def divide_by_total_weight(numerator: ir.Expression) -> ir.Expression:
    """Return the quotient, or zero while no update has had any weight."""
    return ir.apply("select", TOTAL_WEIGHT > 0.0, numerator / TOTAL_WEIGHT, 0.0)
