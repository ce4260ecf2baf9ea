"""Compiles a function of the intermediate representation, through Numba's disk cache."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from .. import prox
from .._jit import jit
from .._typing import DynamicFunction
from . import ir
from .lowering import get_array_type, lower_to_llvm


@cache
def _hash_compiler_source() -> str:
    """Return a hash of the source of the compiler, and of all that a kernel can call."""
    paths = [*sorted(Path(__file__).parent.glob("*.py")), Path(prox.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _make_intrinsic(function: ir.Function) -> object:
    result_type = types.Tuple([getattr(types, name) for name in function.results.values()])

    def generate(
        context: BaseContext,
        builder: llvm.IRBuilder,
        signature: Signature,
        arguments: Sequence[llvm.Value],
    ) -> llvm.Value:
        values = cgutils.unpack_tuple(builder, arguments[0])
        results = lower_to_llvm(function, context, builder, values)
        return context.make_tuple(builder, result_type, results)

    def resolve_type(typing_context: object, *argument_types: types.Type) -> object:
        return result_type(types.StarArgTuple.from_types(argument_types)), generate

    return intrinsic(resolve_type)


def compile_function(function: ir.Function) -> DynamicFunction[tuple[int, float]]:
    """Return the machine code. It takes under a second, unless it is cached on disk."""
    digest = hashlib.sha256(f"{_hash_compiler_source()}{function}".encode()).hexdigest()
    # Numba names a symbol after its function, so each kernel needs a name of its own.
    name = f"kernel_{digest[:24]}"
    names = [array.name for array in function.arrays] + [x.name for x in function.scalars]
    parameters = ", ".join(names)
    namespace = {"__name__": __name__, "run_body": _make_intrinsic(function)}
    definitions: dict[str, DynamicFunction[tuple[int, float]]] = {}
    exec(f"def {name}({parameters}): return run_body({parameters})", namespace, definitions)
    array_types = [get_array_type(array) for array in function.arrays]
    scalar_types = [getattr(types, dtype) for dtype in function.scalars.values()]
    return jit(
        (*array_types, *scalar_types),
        source=digest,
        # Sums may be reordered, but infinities and NaNs must survive: they show divergence.
        fastmath={"reassoc", "contract"},
        error_model="numpy",
        nogil=True,
        no_cfunc_wrapper=True,
    )(definitions[name])
