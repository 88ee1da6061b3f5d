"""The map from a model's free coefficients θ to its natural parameters η (Hunter and Handcock 2006).

A graph y has the unnormalized log-probability η.coefficients·t(y) + η.tie_offset·edges(y).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ergmjax.graphs.adjacency import is_traced
from ergmjax.terms.base import STATIC


class GraphStatistics(NamedTuple):
    """The sufficient statistics of a batch of graphs: t(y) as `values` (..., p), and edges(y) as `tie_counts` (...)."""

    values: np.ndarray
    tie_counts: np.ndarray

    @classmethod
    def concatenate(cls, batches: Iterable[Self], axis: int = 0) -> Self:
        return cls(*(np.concatenate(arrays, axis) for arrays in zip(*batches, strict=True)))

    def select_graphs(self, index: Any) -> "GraphStatistics":
        return GraphStatistics(self.values[index], self.tie_counts[index])

    def stack_columns(self) -> np.ndarray:
        """Returns all statistics as one array (..., p + 1), for diagnostics and distances that treat them alike."""
        return np.concatenate([self.values, self.tie_counts[..., None]], axis=-1)


class NaturalParameters(NamedTuple):
    """The `coefficients` (p,) of all statistics, and the scalar `tie_offset` that is added to every tie's log-odds."""

    coefficients: Any
    tie_offset: Any

    def compute_log_weights(self, statistics: GraphStatistics) -> Any:
        """Returns the unnormalized log-probability of each graph."""
        return statistics.values @ self.coefficients + self.tie_offset * statistics.tie_counts

    def compute_log_odds(self, change_statistics: Any) -> Any:
        """Returns the conditional log-odds (...) of the ties with `change_statistics` (..., p)."""
        return change_statistics @ self.coefficients + self.tie_offset

    def add_scaled(self, other: Self, factor: float) -> "NaturalParameters":
        """Returns these parameters plus `factor` times `other`."""
        return NaturalParameters(*(own + factor * added for own, added in zip(self, other, strict=True)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ParameterMap:
    """θ → η. It is a pytree, so compiled code takes its values as arguments, and depends only on `is_free`.

    Attributes:
        is_free: Whether each of the p statistics has a coefficient in θ.
        fixed_values: The coefficients (p,) of the other statistics, such as 1 for offset(norm), and 0 where `is_free`.
        norm_offset, reference_offset: The log-odds that the norm and the reference measure add to every tie.
    """

    is_free: tuple[bool, ...] = field(metadata=STATIC)
    fixed_values: Any
    norm_offset: Any
    reference_offset: Any

    @classmethod
    def from_names(
        cls, names: Sequence[str], fixed: Mapping[str, float], norm_offset: float, reference_offset: float
    ) -> Self:
        """Returns the map for the statistics `names`, of which those in `fixed` have the coefficients given there."""
        fixed_values = np.array([fixed.get(name, 0.0) for name in names])
        return cls(tuple(name not in fixed for name in names), fixed_values, norm_offset, reference_offset)

    @property
    def tie_offset(self) -> Any:
        return self.reference_offset + self.norm_offset

    def __call__(self, theta: Any) -> NaturalParameters:
        """Returns the natural parameters for the free coefficients `theta`, with shape (sum(is_free),)."""
        if np.shape(theta) != (free_count := sum(self.is_free),):
            raise ValueError(
                f"theta must have shape ({free_count},), for the free coefficients, not {np.shape(theta)}."
            )
        indices = np.where(self.is_free, np.cumsum(self.is_free) - 1, free_count + np.arange(len(self.is_free)))
        array_module: Any = jnp if is_traced(theta, self.fixed_values) else np
        return NaturalParameters(array_module.concatenate([theta, self.fixed_values])[indices], self.tie_offset)
