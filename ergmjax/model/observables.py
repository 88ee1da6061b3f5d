"""The evaluation of packed graphs: density, centralization, the model's statistics and the user's functions."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ergmjax.backends import Backend, get_backend
from ergmjax.backends.base import SIMD_LANE_COUNT
from ergmjax.backends.evaluation import compute_values
from ergmjax.backends.tie_sums import build_tie_weights
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.functions import GraphFunction
from ergmjax.graphs.observables import compute_centralization_from_degrees, compute_density_from_degrees
from ergmjax.graphs.probing import FunctionProbe
from ergmjax.graphs.views import Graph
from ergmjax.model.parameter_map import GraphStatistics
from ergmjax.runtime.compilation import SINGLE_THREAD_OPTIONS, WIDE_VECTOR_OPTIONS, tuned_jit
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.terms.base import STATIC
from ergmjax.terms.term_set import TermSet

DENSITY, CENTRALIZATION = 0, 1
# The observables that distinguish phases.
ORDER_PARAMETER_INDICES = [DENSITY, CENTRALIZATION]
# Observables and dyad-independent terms use dense matrices, of which a tile may hold this many entries.
MAX_DENSE_ENTRIES = 2**26


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ObservableSet:
    """Evaluates all observables of packed graphs, flattened along the first axis of one array."""

    terms: TermSet
    observables: tuple[GraphFunction, ...] = field(default=(), metadata=STATIC)
    # The weight (n, n, k) of each dyad in each of the k statistics that are summed over the ties.
    tie_weights: Array | None = None
    backend: Backend = field(default_factory=get_backend)

    @classmethod
    def from_terms(cls, terms: TermSet, observables: Mapping[str, Callable[[Array], Any]] | None) -> Self:
        """Returns the set for the statistics `terms`, and the user's `observables` by name."""
        if not isinstance(observables, Mapping | None):
            raise ValueError('observables must map names to functions, as in {"isolates": count_isolates}.')
        for name in observables or {}:
            if not isinstance(name, str) or not re.fullmatch(r"[^\W\d][^/\x00-\x1f]*(?<! )", name):
                raise ValueError(f"An observable's name must start with a letter and have no '/', unlike {name!r}.")
        functions = tuple(
            GraphFunction.from_function("observable", *item, terms.n) for item in (observables or {}).items()
        )
        for function in functions:
            FunctionProbe(function, terms.directed).check_indices(f"The observable {function.name!r}")
        return cls(terms, functions)

    def tabulate_weights(self) -> Self:
        """Returns a copy that is faster on a CPU for large sparse graphs, but is not differentiable in covariates.

        The weights have the caller's precision.
        """
        return replace(self, tie_weights=build_tie_weights(self.backend, self.terms))

    def choose_tile_size(self) -> int:
        """Returns the number of chains to run and evaluate in one tile."""
        tile_size = self.backend.choose_tile_size(self.terms)
        is_dense = self.observables or self.terms.has_log_odds_table
        return min(tile_size, max(SIMD_LANE_COUNT, MAX_DENSE_ENTRIES // self.terms.n**2)) if is_dense else tile_size

    @property
    def is_pure(self) -> bool:
        """Whether results may be cached, which is false if a user's function calls back to the host."""
        return self.terms.is_pure and all(observable.is_pure for observable in self.observables)

    def check_finite(self, values: np.ndarray) -> None:
        """Runs `TermSet.check_finite` on `values` (value_count, lane_count)."""
        self.terms.check_finite(values[self.statistic_slice].T)

    @property
    def shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name and shape of each observable, in the order of the flattened values."""
        names = ["density", "centralization", *(f"mean_{name}" for name in self.terms.names)]
        return [(name, ()) for name in names] + [(observable.name, observable.shape) for observable in self.observables]

    @property
    def value_count(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    @property
    def statistic_slice(self) -> slice:
        """The slice of the values that contains the model's statistics."""
        return slice(2, 2 + len(self.terms.names))

    def compute_unnormalized_log_probability(self, values: Any, theta: Any, offset: Any) -> Any:
        """Returns θ·t(y) + offset·edges(y) for the graphs whose observables are `values` (value_count, ...)."""
        tie_count = values[DENSITY] * self.terms.dyad_count
        return sum(
            (
                coefficient * statistic
                for coefficient, statistic in zip(theta, values[self.statistic_slice], strict=True)
            ),
            offset * tie_count,
        )

    def compute_products(self, values: Any) -> Any:
        """Returns the product of every pair of statistics a ≤ b in `values`, along the first axis."""
        a, b = np.triu_indices(len(self.terms.names))
        return values[self.statistic_slice][a] * values[self.statistic_slice][b]

    def compute_covariance(self, means: np.ndarray, mean_products: np.ndarray) -> np.ndarray:
        """Returns the covariance of every pair of statistics, ordered as in `compute_products`. Variances are ≥ 0."""
        a, b = np.triu_indices(len(self.terms.names))
        return np.maximum(mean_products - self.compute_products(means), np.where(a == b, 0, -np.inf)[:, None])

    def split_values(self, values: Any) -> tuple[Any, dict[str, Any]]:
        """Returns the statistics (..., p) in `values` (..., value_count), and the other observables by name."""
        observables = {"density": values[..., DENSITY], "centralization": values[..., CENTRALIZATION]}
        stop = self.statistic_slice.stop
        for observable in self.observables:
            block = values[..., stop : (stop := stop + math.prod(observable.shape))]
            observables[observable.name] = block.reshape(*values.shape[:-1], *observable.shape)
        return values[..., self.statistic_slice], observables

    def compute_statistics(self, rows: PackedAdjacency, dtype: Any = float) -> Float[Array, "p lane_count"]:
        return compute_values(self.backend, self.terms, rows, dtype, self.tie_weights)

    def __call__(self, rows: PackedAdjacency) -> Float[Array, "value_count lane_count"]:
        degrees = bitset.popcount(tuple(rows)).astype(float) / (1 + self.terms.directed)
        summaries = jnp.stack([compute_density_from_degrees(degrees), compute_centralization_from_degrees(degrees)])
        user_values = [
            jax.vmap(each.evaluate)(bitset.unpack(rows, float)).reshape(rows.shape[-1], -1).T
            for each in self.observables
        ]
        return jnp.concatenate([summaries, self.compute_statistics(rows), *user_values])

    def evaluate_statistics(
        self, rows: Any, context: ExecutionContext | None = None, tile_size: int = 1
    ) -> GraphStatistics:
        """Returns the statistics (graph_count, p) and the tie counts of packed graphs, in float64 on the host.

        The program is compiled for `tile_size` graphs, and the tiles run on the threads of `context`.
        """

        def evaluate_tile(tile: np.ndarray) -> np.ndarray:
            with jax.enable_x64():
                return np.asarray(_compute_statistics_and_tie_count(self, tile))

        graph_count = rows.shape[-1]
        padding = -graph_count % tile_size
        padded = np.asarray(rows)[..., np.arange(graph_count + padding) % graph_count] if padding else np.asarray(rows)
        tiles = np.split(padded, (graph_count + padding) // tile_size, axis=-1)
        values = np.concatenate((context or ExecutionContext()).map(evaluate_tile, tiles))[:graph_count]
        self.terms.check_finite(values)
        return GraphStatistics(values[:, :-1], values[:, -1])


@partial(tuned_jit, static_count=0, cpu_options=WIDE_VECTOR_OPTIONS | SINGLE_THREAD_OPTIONS)
def _compute_statistics_and_tie_count(observable_set: ObservableSet, rows: PackedAdjacency) -> Array:
    return jnp.vstack(
        [observable_set.compute_statistics(rows), Graph(rows, observable_set.terms.directed).count_ties().astype(float)]
    ).T
