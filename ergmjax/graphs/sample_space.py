"""The set of graphs on which a model is a distribution."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ergmjax.graphs import bitset
from ergmjax.graphs.views import count_dyads


@register_dataclass
@dataclass(frozen=True, eq=False)
class SampleSpace:
    """The graphs on `n` nodes that agree with `fixed_ties` outside of the dyads `free`.

    It is a pytree whose masks are arguments of compiled code, so spaces that differ only in those share that code.
    """

    n: int = field(metadata={"static": True})
    directed: bool = field(metadata={"static": True})
    # Packed graphs with one lane: the dyads that may change, and the ties among the others. Both are None if every dyad
    # may change.
    free: Any = None
    fixed_ties: Any = None

    @property
    def dyad_count(self) -> int:
        return count_dyads(self.n, self.directed)

    @property
    def word_count(self) -> int:
        return bitset.count_words(self.n, self.directed)

    @property
    def has_fixed_dyads(self) -> bool:
        return self.free is not None

    def count_free_dyads(self) -> int:
        return int(self.get_free_dyads().sum()) // (2 - self.directed)

    def get_free_dyads(self) -> np.ndarray:
        """Returns the NumPy mask (n, n) of the dyads that may change."""
        return ~np.eye(self.n, dtype=bool) if self.free is None else bitset.unpack_on_host(self.free)[0]

    def get_fixed_graph(self) -> np.ndarray:
        """Returns the NumPy mask (n, n) of the ties that may not change."""
        return np.zeros((self.n, self.n), bool) if self.free is None else bitset.unpack_on_host(self.fixed_ties)[0]

    def unpack_masks(self) -> tuple[Any, Any]:
        """Returns `get_free_dyads()` and `get_fixed_graph()`, for a space that JAX may be tracing."""
        if self.free is None:
            return ~jnp.eye(self.n, dtype=bool), jnp.zeros((self.n, self.n), bool)
        return bitset.unpack(self.free, bool)[0], bitset.unpack(self.fixed_ties, bool)[0]

    def get_complete_graph(self) -> np.ndarray:
        """Returns the complete graph, packed, with one lane. It ignores the fixed dyads."""
        return bitset.pack_on_host(~np.eye(self.n, dtype=bool)[None], self.directed)

    def restrict_dyads(self, free: np.ndarray, y: np.ndarray) -> Self:
        """Returns the space of the graphs that differ from `y` only in the dyads of the mask `free`."""
        packed = [bitset.pack_on_host(matrix[None], self.directed) for matrix in (free, y & ~free)]
        return replace(self, free=packed[0], fixed_ties=packed[1])

    def apply_fixed_dyads(self, rows: Any) -> Any:
        """Returns the packed graphs `rows` with every fixed dyad set to its value."""
        return rows if self.free is None else rows & self.free | self.fixed_ties

    def check_membership(self, y: np.ndarray, description: str) -> None:
        """Raises ValueError unless every adjacency matrix in `y` (..., n, n) is in the space."""
        if self.has_fixed_dyads and (is_changed := ~self.get_free_dyads() & (y != self.get_fixed_graph())).any():
            index = tuple(np.argwhere(is_changed)[0].tolist())
            raise ValueError(f"{description} changes a dyad that is not free: entry {index} is {y[index]}.")
