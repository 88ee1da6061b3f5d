"""Validation of user-defined functions on sample graphs, for errors that compiled code would not report."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.graphs.adjacency import is_traced
from ergmjax.graphs.functions import GraphFunction
from ergmjax.graphs.random import sample_random_graph
from ergmjax.runtime.jax_internals import (
    evaluate_eagerly,
    evaluate_program,
    has_clamped_reads,
    poison_clamped_reads,
    replace_constants,
)
from ergmjax.runtime.program_cache import bounded_jit

# The largest rounding error of a single-precision difference to accept: in log-odds for a utility, and as a fraction of
# the largest difference for a statistic, whose coefficient is not known.
MAX_ROUNDING_ERROR = 1e-3
MAX_EXACT_FLOAT32_INTEGER = 2**24
SAMPLE_GRAPH_COUNT = 8


@lru_cache(maxsize=2)
def build_sample_graphs(n: int, directed: bool) -> np.ndarray:
    """Returns sample graphs (2, graph_count, n, n): first with the tie from node 0 to node n - 1, then without.

    The graphs range from empty to complete, and the last is a star.
    """
    rng = np.random.default_rng(0)
    graphs = [sample_random_graph(rng, n, directed, density) for density in (0, 1 / n, 0.25, 0.5, 0.75, 1 - 1 / n, 1)]
    is_hub = np.arange(n) == 0
    pairs = np.array([[*graphs, is_hub[:, None] != is_hub]] * 2)
    pairs[:, :, 0, -1] = [[True], [False]]
    if not directed:
        pairs[:, :, -1, 0] = pairs[:, :, 0, -1]
    return pairs


class FunctionProbe:
    """Evaluates a function on the sample graphs. With an `agent_count`, it is a utility, and also takes `theta`."""

    def __init__(self, function: GraphFunction, directed: bool, agent_count: int = 0, theta: Any = None) -> None:
        self.function, self.directed, self.agent_count = function, directed, agent_count
        # Every graph and every agent occurs in at least one case.
        cases = np.arange(max(agent_count, SAMPLE_GRAPH_COUNT), dtype=np.int32)
        self.cases = [cases % SAMPLE_GRAPH_COUNT]
        if agent_count:
            self.cases += [cases % agent_count, np.tile(np.asarray(theta, np.float32), (len(cases), 1))]

    @property
    def graphs(self) -> np.ndarray:
        return build_sample_graphs(self.function.programs[0].in_avals[0].shape[0], self.directed)

    def evaluate(self, *, use_x64: bool = False, poison: bool = False) -> np.ndarray:
        """Returns the values (case_count, 2, ...). With `poison`, out-of-bounds reads return a sentinel value."""
        with evaluate_eagerly(), jax.enable_x64(use_x64):
            return np.asarray(_evaluate_function(self.function, poison, self.graphs, self.cases))

    def check_indices(self, description: str) -> None:
        """Raises ValueError if an out-of-bounds read affects the function's value on a sample graph."""
        if has_clamped_reads(self.function.programs[0]):
            _compare_with_poisoned(description, self.evaluate(), self.evaluate(poison=True), self._describe_case)

    def needs_x64(self) -> bool:
        """Returns whether single precision rounds off the change in value when one tie is toggled."""
        if not self.function.is_pure:
            return False
        single, double = self.evaluate(), self.evaluate(use_x64=True)
        double = double[is_finite := np.isfinite(double).all(1)]
        with np.errstate(invalid="ignore"):
            errors = abs(np.diff(single[is_finite].astype(float)) - np.diff(double))
        scale = 1 if self.agent_count else abs(np.diff(double)).max(initial=0)
        return bool((errors > MAX_ROUNDING_ERROR * scale).any() or (abs(double) >= MAX_EXACT_FLOAT32_INTEGER).any())

    def _describe_case(self, index: int) -> str:
        if not self.agent_count:
            return ""
        return f" for agent {self.cases[1][index]}, with a theta of length {np.size(self.cases[2][0])}"


def check_closure_indices(description: str, program: Any, directed: bool) -> None:
    """Runs `FunctionProbe.check_indices` on a jaxpr, with traced floats set to 1 and traced integers to 0."""
    if not has_clamped_reads(program):
        return
    program = replace_constants(program, lambda value: _make_placeholder(value) if is_traced(value) else value)
    function = GraphFunction.from_function(
        "observable", "", partial(evaluate_program, program), program.in_avals[0].shape[0]
    )
    FunctionProbe(function, directed).check_indices(description)


def _make_placeholder(tracer: Any) -> Any:
    with evaluate_eagerly():
        if jnp.issubdtype(tracer.dtype, jax.dtypes.prng_key):
            return jnp.broadcast_to(jax.random.key(0, dtype=tracer.dtype), tracer.shape)
    return np.full(tracer.shape, jnp.issubdtype(tracer.dtype, jnp.floating), tracer.dtype)


def _compare_with_poisoned(
    description: str, values: np.ndarray, poisoned: np.ndarray, describe_case: Callable[[int], str]
) -> None:
    # The two programs may round differently.
    tolerance = 1e-4 * abs(np.nan_to_num(values, posinf=0, neginf=0)).max(initial=0)
    is_equal = np.isclose(values, poisoned, rtol=0, atol=tolerance, equal_nan=True).reshape(len(values), -1).all(1)
    if not is_equal.all():
        raise ValueError(
            f"{description} reads an array at an index that is out of bounds{describe_case(int(is_equal.argmin()))}. "
            'JAX would use the nearest element. Lengthen the array, or ask for that with .at[index].get(mode="clip").'
        )


@partial(bounded_jit, static_argnums=(0, 1))
def _evaluate_function(function: GraphFunction, poison: bool, graphs: Array, cases: list[Array]) -> Array:
    program = function.programs[jax.enable_x64.value]
    program = poison_clamped_reads(program) if poison else program

    def evaluate_case(case: list[Array]) -> Array:
        return jax.vmap(lambda y: evaluate_program(program, y, *case[1:]))(graphs[:, case[0]])

    return lax.map(evaluate_case, cases)
