"""JAX's unstable APIs are confined to the functions of one module."""

import re
import subprocess
import sys
from pathlib import Path

import ergmjax

UNSTABLE_PATTERN = re.compile(r"^( *).*\b(jaxlib|jax(\.| import .*)(_src|experimental|extend|interpreters))\b", re.M)


def test_unstable_apis_are_imported_only_in_one_module_and_never_unconditionally():
    uses = {
        (path.name, bool(match[1]))
        for path in Path(ergmjax.__file__).parent.rglob("*.py")
        for match in UNSTABLE_PATTERN.finditer(path.read_text("utf-8"))
    }
    assert uses == {("jax_internals.py", True)}


def test_first_use_of_an_unstable_api_keeps_compiled_programs():
    script = """
import jax
from ergmjax.runtime.jax_internals import call_with_x64, compile_as_single_call, trace_program

traces = []
function = jax.jit(lambda x: traces.append(x) or x)
function(1.0)
trace_program(lambda x: call_with_x64(compile_as_single_call(abs), x), 1.0)
function(1.0)
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(ergmjax.__file__).parents[1])
