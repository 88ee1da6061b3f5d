"""The bound on the compiled programs that a process keeps."""

import gc
import weakref
from dataclasses import dataclass

import jax
import pytest

from ergmjax.runtime import program_cache
from ergmjax.runtime.program_cache import bounded_jit, retain_programs


@jax.tree_util.register_static
@dataclass(frozen=True)
class Scale:
    value: int


@pytest.fixture
def traced_function(monkeypatch):
    """Returns a bounded jit with room for 2 to 4 programs, and the list of the values that it was traced for."""
    monkeypatch.setattr(program_cache, "INITIAL_CACHE_SIZE", 2)
    monkeypatch.setattr(program_cache, "MAX_CACHE_SIZE", 4)
    traces = []
    return bounded_jit(lambda scale, x: traces.append(scale.value) or scale.value * x), traces


def test_evicted_programs_are_freed(traced_function):
    function, _ = traced_function
    programs = []
    for value in range(6):
        with retain_programs():
            traced = jax.make_jaxpr(lambda x, value=value: function(Scale(value), x))(1.0)
        programs.append(weakref.ref(traced.eqns[0].params["jaxpr"]))
    del traced
    gc.collect()
    assert [program() is not None for program in programs] == [False] * 4 + [True] * 2


def test_a_loop_over_more_models_than_fit_stops_recompiling(traced_function):
    function, traces = traced_function
    assert [function(Scale(value), 2) for value in [0, 1, 2, 3] * 3] == [0, 2, 4, 6] * 3
    assert traces == [0, 1, 2, 3, 0, 1]


def test_a_running_job_keeps_all_its_programs(traced_function):
    function, traces = traced_function
    with retain_programs():
        for value in [*range(6)] * 2:
            function(Scale(value), 2)
    assert traces == [*range(6)]
