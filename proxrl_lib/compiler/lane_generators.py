"""Generates kernels that advance many runs at once, one in each vector lane.

The lanes are the last axis of the state. A call may take several groups of lanes in turn.
"""

import math
from collections.abc import Iterator, Sequence

from .._typing import FloatArray
from ..rules.step import StepSpec
from . import ir, parameters
from .generator import (
    FEATURE,
    GROUP,
    SEGMENT,
    FeatureBody,
    KernelGenerator,
    generate_assignments,
    get_row_variable,
    split_range,
)
from .ir import Assign, Variable
from .memory import VECTOR_WIDTH
from .program import Kind, Program, Value, build_program, get_variable

#: Up to this many features, a whole step is unrolled inside one loop over the lanes.
MAX_UNROLLED_FEATURES = 12
_MAX_BLOCK_FEATURES = 8
# Bounds on the entries of one run's state, which keep all the lanes in the cache.
_MAX_STATE_ENTRIES = 256
_SMALL_STATE_ENTRIES = 40

_LANE = Variable("lane")
_LANE_COUNT = ir.Length(parameters.STEP_MULTIPLIERS)
_STEP_MULTIPLIER = parameters.STEP_MULTIPLIERS[_LANE]


def supports_lanes(spec: StepSpec, feature_count: int) -> bool:
    """Return whether runs of this step can share a kernel call."""
    is_small = len(spec.vector_names) * feature_count <= _MAX_STATE_ENTRIES
    return is_small and not build_program(spec).select_values(Kind.THRESHOLD)


def get_max_lane_count(spec: StepSpec, feature_count: int) -> int:
    """Return the largest number of runs in one group."""
    return 64 if len(spec.vector_names) * feature_count <= _SMALL_STATE_ENTRIES else 32


def _loop_over_lane_vectors(body: ir.Block) -> ir.Statement:
    """Return a vector loop over the lanes. It may run past them, into the padding."""
    return ir.VectorLoop(_LANE, 0, _LANE_COUNT, body, VECTOR_WIDTH)


class _LaneGenerator(KernelGenerator):
    """Unrolls every pass, for a step inside a vector loop over the lanes."""

    def __init__(self, spec: StepSpec, program: Program, feature_count: int) -> None:
        super().__init__(spec, program, feature_count)
        self._max_lane_count = get_max_lane_count(spec, feature_count)
        # Not a power of two, or the entries of one run would share their cache sets.
        self.padded_lane_count = self._max_lane_count + VECTOR_WIDTH

    @property
    def state(self) -> ir.Array:
        shape = (None, len(self.state_vectors), self.feature_count, self.padded_lane_count)
        return ir.Array("state", shape, is_writable=True)

    def view_state(self, state: FloatArray) -> FloatArray:
        return state.transpose(0, 3, 1, 2)

    def get_state_element(
        self, vector_index: ir.Operand, feature: ir.Operand
    ) -> ir.Element:
        return self.state[GROUP, vector_index, feature, _LANE]

    def loop_over_lanes(self, body: ir.Block) -> ir.Statement:
        # The constant bound tells LLVM how far to unroll.
        return ir.Loop(_LANE, 0, ir.apply("min", _LANE_COUNT, self._max_lane_count), body)

    def generate_groups(self) -> ir.Block:
        return [ir.Loop(GROUP, 0, ir.Length(self.state), super().generate_groups())]

    def generate_snapshot(self) -> ir.Block:
        index, run = Variable("vector_index"), GROUP * _LANE_COUNT + _LANE
        copy = Assign(
            parameters.SNAPSHOTS[SEGMENT, index, FEATURE, run],
            self.get_state_element(index, FEATURE),
        )
        # With constant bounds LLVM unrolls these loops, which doubles the compilation time.
        vector_count, feature_count = (ir.Length(parameters.SNAPSHOTS, x) for x in (1, 2))
        copy_lanes = ir.Loop(_LANE, 0, _LANE_COUNT, [copy])
        return [
            ir.Loop(
                index, 0, vector_count, [ir.Loop(FEATURE, 0, feature_count, [copy_lanes])]
            )
        ]

    def generate_pass(self, body: FeatureBody, sums: Sequence[Variable] = ()) -> ir.Block:
        return [statement for j in range(self.feature_count) for statement in body(j)]

    def generate_overflow_check(self, dots: list[Value]) -> ir.Block:
        return []  # the other lanes continue


class SeedGenerator(_LaneGenerator):
    """Each lane reads a stream of its own, so its sample is first copied into the lane."""

    def __init__(self, spec: StepSpec, program: Program, feature_count: int) -> None:
        super().__init__(spec, program, feature_count)
        inputs = {value.variable for value in program.values}
        self._columns = [
            variable
            for sample in self.symbols.samples
            for variable in map(get_variable, sample.columns.values())
            if variable in inputs
        ]
        vector_count, lane_count = len(self.sample_vectors), self.padded_lane_count
        self._lane_columns = self.declare_workspace(
            "lane_columns", len(self._columns), lane_count
        )
        self._lane_rows = self.declare_workspace(
            "lane_rows", vector_count, lane_count, dtype="int64"
        )
        self._lane_features = self.declare_workspace(
            "lane_features", vector_count, feature_count, lane_count
        )

    def get_element(self, vector: Variable, feature: ir.Operand) -> ir.Element:
        if vector in self.sample_vectors:
            index = list(self.sample_vectors).index(vector)
            return self._lane_features[index, feature, _LANE]
        return super().get_element(vector, feature)

    def generate_update(self) -> Iterator[ir.Statement]:
        columns = {x: self._lane_columns[i, _LANE] for i, x in enumerate(self._columns)}
        read_sample = list(self.generate_sample_reads(stream=_LANE))
        read_sample += [Assign(element, variable) for variable, element in columns.items()]
        transposes = []
        for index, (vector, source) in enumerate(self.sample_vectors.items()):
            read_sample.append(
                Assign(self._lane_rows[index, _LANE], get_row_variable(vector))
            )
            # Copying one number at a time would take three times as long as the step.
            rows = [self._lane_rows[index, _LANE + i] for i in range(VECTOR_WIDTH)]
            targets = [self.get_element(vector, j) for j in range(self.feature_count)]
            sources = [source.matrix.dense[row, 0] for row in rows]
            transposes.append(ir.Transpose(targets, sources))
        loads = [Assign(variable, element) for variable, element in columns.items()]
        yield from self.generate_schedule_reads()
        yield self.loop_over_lanes(read_sample)
        yield ir.Loop(_LANE, 0, _LANE_COUNT, transposes, VECTOR_WIDTH)
        yield _loop_over_lane_vectors([*loads, *self.generate_step(_STEP_MULTIPLIER)])


class StepSizeGenerator(_LaneGenerator):
    """The lanes of a group share a sample, and differ in their step size."""

    def load_entry(self, vector: Variable, feature: ir.Operand) -> ir.Expression:
        if vector in self.sample_vectors:
            return self._get_shared_entry(vector, feature)
        return super().load_entry(vector, feature)

    def _get_shared_entry(self, vector: Variable, feature: ir.Operand) -> Variable:
        return vector.add_suffix(feature)

    def generate_shared_reads(self, feature: ir.Operand) -> ir.Block:
        """Return the statements that load a feature of the sample once for all lanes."""
        return [
            Assign(self._get_shared_entry(x, feature), self.get_element(x, feature))
            for x in self.sample_vectors
        ]

    def generate_update(self) -> Iterator[ir.Statement]:
        yield from self.generate_sample_reads(stream=GROUP)
        yield from self.generate_schedule_reads()
        yield from self.generate_lane_loops()

    def generate_lane_loops(self) -> Iterator[ir.Statement]:
        """Yield the statements that apply the step to every lane."""
        yield from self.generate_pass(self.generate_shared_reads)
        yield _loop_over_lane_vectors(list(self.generate_step(_STEP_MULTIPLIER)))


class BlockedStepSizeGenerator(StepSizeGenerator):
    """For more features than fit in registers: each pass takes one block at a time.

    The scalars that differ between lanes are spilled to memory between the loops.
    """

    def __init__(self, spec: StepSpec, program: Program, feature_count: int) -> None:
        super().__init__(spec, program, feature_count)
        lane_values = set(program.select_values(Kind.DOT))
        step_sizes = {get_variable(symbol) for symbol in self.symbols.step_sizes}
        used_in_passes = list(self.new_vectors.values())
        for value in (*program.select_values(Kind.ENTRY), *lane_values):
            used_in_passes += value.inputs
        lane_values.update(
            value
            for value in used_in_passes
            if value.kind is Kind.SCALAR and (value.inputs or value.variable in step_sizes)
        )
        spilled = [value for value in program.values if value in lane_values]
        array = self.declare_workspace("spilled", len(spilled), self.padded_lane_count)
        self._spill_slots = {value: array[i, _LANE] for i, value in enumerate(spilled)}

    def _generate_reloads(self) -> ir.Block:
        """LLVM removes those that a loop does not use."""
        constants = [x for x in self.program.select_values(Kind.SCALAR) if not x.inputs]
        reloads = [Assign(x.variable, slot) for x, slot in self._spill_slots.items()]
        return [*generate_assignments(constants), *self.generate_scalar_loads(), *reloads]

    def _generate_blocked_pass(
        self, body: FeatureBody, dots: Sequence[Value] = ()
    ) -> Iterator[ir.Statement]:
        block_count = math.ceil(self.feature_count / _MAX_BLOCK_FEATURES)
        block_size = math.ceil(self.feature_count / block_count)
        spills = [Assign(self._spill_slots[dot], dot.variable) for dot in dots]
        for blocks in split_range(self.feature_count, block_size):
            shared_reads: list[ir.Statement] = []
            lane_body = list(self._generate_reloads())
            for offset in range(blocks.step):
                shared_reads += self.generate_shared_reads(FEATURE + offset)
                lane_body += body(FEATURE + offset)
            block = [*shared_reads, _loop_over_lane_vectors([*lane_body, *spills])]
            yield ir.Loop(FEATURE, blocks.start, blocks.stop, block, blocks.step)

    def _generate_scalars(self, depth: int) -> ir.Block:
        """Compute the scalars up to ``depth``, and clear the next pass's inner products."""
        scalars = [x for x in self.program.select_values(Kind.SCALAR) if x.depth <= depth]
        body = [
            *self._generate_reloads(),
            *self.generate_step_sizes(_STEP_MULTIPLIER),
            *generate_assignments(scalars),
        ]
        for value, slot in self._spill_slots.items():
            if value.kind is Kind.SCALAR and value.depth == depth:
                body.append(Assign(slot, value.variable))
            elif value.kind is Kind.DOT and value.depth == depth + 1:
                body.append(Assign(slot, 0.0))
        return body

    def generate_lane_loops(self) -> Iterator[ir.Statement]:
        for depth in range(self.program.max_depth + 1):
            if dots := self.program.select_values(Kind.DOT, depth):
                yield from self._generate_blocked_pass(self.make_product_body(dots), dots)
            yield _loop_over_lane_vectors(self._generate_scalars(depth))
        yield from self._generate_blocked_pass(self.generate_stores)
        if self.scalar_state:
            scalars = self._generate_scalars(self.program.max_depth)
            yield _loop_over_lane_vectors([*scalars, *self.generate_scalar_stores()])
