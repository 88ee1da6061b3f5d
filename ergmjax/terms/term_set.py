"""The statistics of a model, and its sample space."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Float

from ergmjax.graphs.sample_space import SampleSpace
from ergmjax.terms.base import STATIC, Statistic
from ergmjax.terms.dyadic import DyadIndependentTerm, Edges
from ergmjax.terms.fingerprint import compute_term_digest
from ergmjax.terms.whole_graph import NonFiniteStatisticError, WholeGraph

Part = Statistic | DyadIndependentTerm


@register_dataclass
@dataclass(frozen=True, eq=False)
class TermSet:
    """The pytree that compiled code takes. Models that differ only in norm, formula syntax or data share that code."""

    names: tuple[str, ...] = field(metadata=STATIC)
    parts: tuple[Part, ...]
    space: SampleSpace

    @property
    def n(self) -> int:
        return self.space.n

    @property
    def directed(self) -> bool:
        return self.space.directed

    @property
    def dyad_count(self) -> int:
        return self.space.dyad_count

    @property
    def word_count(self) -> int:
        return self.space.word_count

    @property
    def is_permutation_invariant(self) -> bool:
        return not self.space.has_fixed_dyads and all(part.is_permutation_invariant for part in self.parts)

    @property
    def non_markov_names(self) -> list[str]:
        """The names of the statistics under which dyads with no node in common depend on each other."""
        return [name for part in self.parts if not part.is_markov_dependent for name in part.names]

    @property
    def is_dyad_independent(self) -> bool:
        """Whether all dyads are independent."""
        return bool(self.dyad_independent_mask.all())

    @property
    def dyad_independent_mask(self) -> np.ndarray:
        """A boolean array (p,) of whether each statistic is linear in the ties."""
        return np.array(
            [isinstance(part, DyadIndependentTerm | Edges) for part in self.parts for _ in part.names], bool
        )

    @property
    def has_log_odds_table(self) -> bool:
        """Whether `compute_log_odds` returns a table, and not None."""
        return self.space.has_fixed_dyads or any(isinstance(part, DyadIndependentTerm) for part in self.parts)

    def compute_fingerprint(self) -> str:
        """Returns a digest of the statistics and their data that is the same in every process. Sweeps store it."""
        return compute_term_digest(self)

    def get_cache_key(self) -> Hashable:
        """Returns a key that covers the statistics' classes, functions and data, within this process."""
        dtypes = tuple(np.asarray(array).dtype for array in jax.tree.leaves(self))
        return jax.tree.structure(self), dtypes, self.compute_fingerprint()

    @property
    def whole_graph_statistics(self) -> dict[int, WholeGraph]:
        """The statistics that are users' functions of the whole matrix, by the indices of their coefficients."""
        return {
            index: leaf
            for index, part in self.statistics_by_index.items()
            for leaf in jax.tree.leaves(part, is_leaf=lambda node: isinstance(node, WholeGraph))
            if isinstance(leaf, WholeGraph)
        }

    @property
    def is_pure(self) -> bool:
        """Whether results may be cached, which is false if a statistic calls back to the host."""
        return all(part.statistic.is_pure for part in self.whole_graph_statistics.values())

    def check_finite(self, values: np.ndarray) -> None:
        """Raises an error if a user's function is NaN or infinite in `values`, which has shape (..., p or more)."""
        for index, statistic in self.whole_graph_statistics.items():
            if not np.isfinite(values[..., index]).all():
                raise NonFiniteStatisticError([statistic.name])

    def make_non_finite_error(self) -> NonFiniteStatisticError:
        return NonFiniteStatisticError([statistic.name for statistic in self.whole_graph_statistics.values()])

    def restrict_dyads(self, free: np.ndarray, y: np.ndarray) -> Self:
        """Returns the same statistics on the graphs that differ from `y` only in the dyads of the mask `free`."""
        return replace(self, space=self.space.restrict_dyads(free, y))

    def iterate_parts(self) -> Iterator[tuple[slice, Part]]:
        """Yields the slice of each part's coefficients, and the part."""
        start = 0
        for part in self.parts:
            yield slice(start, start := start + len(part.names)), part

    @property
    def statistics_by_index(self) -> dict[int, Statistic]:
        """The parts that are outside the log-odds table (`edges` and all dyad-dependent ones), by coefficient index."""
        return {part_slice.start: part for part_slice, part in self.iterate_parts() if isinstance(part, Statistic)}

    def compute_log_odds(self, theta: Float[Array, "p lane_count"]) -> Float[Array, "n n lane_count"] | None:
        """Returns the contribution of the `DyadIndependentTerm` parts to each tie's log-odds.

        It is +inf for a fixed tie, and -inf for a dyad that is fixed as untied. Without a table, the result is None.
        """
        if not self.has_log_odds_table:
            return None
        zeros = jnp.zeros((self.n, self.n, theta.shape[1]), theta.dtype)
        contributions = (
            part.compute_log_odds(theta[part_slice])
            for part_slice, part in self.iterate_parts()
            if isinstance(part, DyadIndependentTerm)
        )
        table = reduce(add, contributions, zeros)
        if not self.space.has_fixed_dyads:
            return table
        is_free, is_tied = (mask[..., None] for mask in self.space.unpack_masks())
        return jnp.where(is_free, table, jnp.where(is_tied, jnp.inf, -jnp.inf))
