"""The cache of machine code: reuse, invalidation, damage and concurrent processes."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import platformdirs
import pytest

import proxrl_lib as prl
from proxrl_lib._jit import get_cache_directory
from proxrl_lib.compiler import ir, kernel
from proxrl_lib.compiler.machine_code import compile_function

PACKAGE = Path(prl.__file__).parent
DATA = prl.Transitions([[1]], [[1]], [3], gamma=0.5)
# Prints the results of a kernel and of a library function, and the package directory.
PROGRAM = """
import proxrl_lib as prl
data = prl.Transitions([[1]], [[1]], [3], gamma=0.5)
print(prl.run(prl.td, data, 0.5).theta[0], prl.prox.Simplex()([2, 0])[0], prl.__path__[0])
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_without_memory_cache(rule=prl.td):
    kernel._compile_program.cache_clear()
    return prl.run(rule, DATA, 0.5).theta[0]


def list_kernels(cache):
    """Return each kernel's inode, which changes whenever the kernel is compiled again."""
    return {path: path.stat().st_ino for path in cache.glob("*.kernel_*")}


def start_program(package_parent=PACKAGE.parent, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM],
        cwd=package_parent,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )


def check_output(process, package=PACKAGE):
    assert process.communicate()[0].strip() == f"1.5 1.0 {package}"


def test_tests_do_not_use_the_default_cache_directory():
    assert get_cache_directory() != platformdirs.user_cache_path("proxrl_lib")


def test_a_changed_global_of_a_rule_gets_a_new_kernel(cache):
    namespace = {"scale": 1}
    rule = eval("lambda theta, phi, reward: scale * reward * phi", namespace)
    assert run_without_memory_cache(rule) == 1.5
    namespace["scale"] = 2
    assert prl.run(rule, DATA, 0.5).theta[0] == 3
    assert len(list_kernels(cache)) == 2


def test_an_edited_function_is_compiled_again(cache, tmp_path):
    def import_function(constant):
        path = tmp_path / "edited.py"
        path.write_text(
            f"from proxrl_lib._jit import jit\nC = {constant}\n"
            "@jit()\ndef add(x):\n    return x + C\n"
        )
        spec = importlib.util.spec_from_file_location("edited", path)
        module = sys.modules["edited"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.add

    assert import_function(1)(1) == 2
    assert import_function(20)(1) == 21
    assert (cached := import_function(1))(1) == 2
    assert cached.stats.cache_hits.total() == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:99] + b"?!" + data[101:],
    ],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_compiled_again_and_repaired(cache, damage):
    run_without_memory_cache()
    (path,) = damaged = list_kernels(cache)
    path.write_bytes(damage(path.read_bytes()))
    assert run_without_memory_cache() == 1.5
    assert (repaired := list_kernels(cache)) != damaged
    assert run_without_memory_cache() == 1.5
    assert list_kernels(cache) == repaired


def test_an_entry_that_cannot_be_read_or_replaced_is_compiled_again(cache):
    run_without_memory_cache()
    (path,) = list_kernels(cache)
    path.unlink()
    path.mkdir()  # unlike a permission, this stops root too
    assert run_without_memory_cache() == 1.5
    assert list(cache.glob("tmp*")) == []


def test_an_unwritable_directory_is_compiled_without_a_cache(cache):
    cache.touch()
    assert run_without_memory_cache() == 1.5


def test_two_processes_fill_one_cache_that_a_third_reuses(cache):
    for process in [start_program(), start_program()]:
        check_output(process)
    assert len(entries := list_kernels(cache)) == 1
    check_output(start_program())
    assert list_kernels(cache) == entries


def test_a_read_only_install_needs_only_proxrl_cache(cache, tmp_path):
    package = tmp_path / "install" / PACKAGE.name
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    for init in package.rglob("__init__.py"):
        init.with_name("__pycache__").touch()  # a file, so nothing can be written in it
    (home := tmp_path / "home").touch()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(home))
    check_output(start_program(package.parent, **variables), package)
    assert list(cache.glob("proxrl_lib.prox.*"))

    with (package / "compiler" / "lowering.py").open("a") as generator:
        generator.write("# an edit\n")
    check_output(start_program(package.parent, **variables), package)
    assert len(list_kernels(cache)) == 2


def test_the_cache_of_other_numba_functions_is_unchanged(cache):
    run_without_memory_cache()
    function = numba.njit(cache=True)(lambda x: x)
    assert not Path(function.stats.cache_path).is_relative_to(cache)


def test_a_kernel_aligns_its_stack(cache):  # only newly compiled code can be inspected
    result = ir.Variable("result")
    function = ir.Function([], {result: "float64"}, {result: "float64"}, [])
    (source,) = compile_function(function).inspect_llvm().values()
    assert "alignstack=64" in source
