"""Terms that are given only as a function of the whole adjacency matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.functions import GraphFunction
from ergmjax.graphs.probing import FunctionProbe
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.runtime.jax_internals import call_with_x64
from ergmjax.terms.base import Statistic
from ergmjax.terms.context import TermContext


class NonFiniteStatisticError(ValueError):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(
            f"{' or '.join(names)} must never be NaN or infinite, but is for a graph that the model can reach. "
            "Define its function for every graph."
        )


@register_static
@dataclass(frozen=True)
class WholeGraph(Statistic):
    """An opaque function of the graph. Each update evaluates it twice, and no two dyads are updated together."""

    name: str
    statistic: GraphFunction
    # Whether changes need double precision. It follows from `statistic`, so it is not part of the stored digest.
    use_x64: bool = field(default=False, repr=False)

    @classmethod
    def of(cls, net: TermContext, name: str, function: Callable[[Array], Any]) -> Self:
        """Returns the statistic of `function`, which is written with jax.numpy and maps an adjacency matrix to a
        scalar.
        """
        statistic = GraphFunction.from_function("statistic", name, function, net.n)
        if statistic.shape:
            raise ValueError(f"{name} must be a scalar, but has shape {statistic.shape}.")
        probe = FunctionProbe(statistic, net.directed)
        probe.check_indices(f"the statistic {name!r}")
        for y, value in zip(probe.graphs.reshape(-1, net.n, net.n), probe.evaluate().T.ravel(), strict=True):
            if not np.isfinite(value):
                tie_count = y.sum() // (2 - net.directed)
                raise ValueError(
                    f"{name} must never be NaN or infinite, but is {value} for a graph with {tie_count} ties."
                )
        return cls(name, statistic, probe.needs_x64())

    @property
    def is_markov_dependent(self) -> bool:
        return False

    @property
    def is_permutation_invariant(self) -> bool:
        return False

    def compute_value(self, graph: Graph) -> Array:
        y, dtype = bitset.unpack(graph.get_packed_rows(), float), jnp.result_type(float)

        def evaluate(y: Array) -> Array:
            return jax.vmap(self.statistic.evaluate)(y).astype(dtype)

        return call_with_x64(evaluate, y) if self.use_x64 else evaluate(y)

    def compute_change(self, dyad: Dyad) -> Array:
        """Returns the change statistic, or +inf if the value with the tie is not finite, or -inf if only the value
        without it is not.
        """

        def compute_change_at(j: Array) -> Array:
            matrices = replace(dyad, j=j).build_matrices(float)
            return self.statistic.compute_difference(_subtract_finite, *matrices, use_x64=self.use_x64)

        return lax.map(compute_change_at, dyad.j) if np.ndim(dyad.j) > 1 else compute_change_at(dyad.j)


def _subtract_finite(tied: Array, untied: Array) -> Array:
    return jnp.where(jnp.isfinite(tied), jnp.where(jnp.isfinite(untied), tied - untied, -jnp.inf), jnp.inf)
