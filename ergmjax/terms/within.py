"""The restriction of a statistic to the ties inside a mask."""

from dataclasses import dataclass, replace
from typing import Any, Self

from jax import Array
from jax.tree_util import register_dataclass

from ergmjax.graphs import bitset
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.terms.base import ChangeBounds, Statistic, get_range_with_zero
from ergmjax.terms.context import TermContext
from ergmjax.terms.sums import RestrictedChange


@register_dataclass
@dataclass(frozen=True, eq=False)
class Within(Statistic):
    """A statistic of the subgraph of the ties inside a symmetric mask."""

    statistic: Statistic
    mask: Any

    @classmethod
    def of(cls, net: TermContext, statistic: Statistic, mask: Any) -> Self:
        """Returns `statistic` restricted to `mask`, a symmetric matrix (n, n) of 0 and 1."""
        if not isinstance(statistic, Statistic):
            raise ValueError("Within takes one statistic that is not dyadic. Multiply a dyadic one's weights instead.")
        mask = net.validate_mask(f"the mask of {statistic.name}", mask, symmetric=True)
        return cls(statistic, bitset.pack_on_host(mask[None], net.directed))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.statistic.name

    @property
    def is_markov_dependent(self) -> bool:
        return self.statistic.is_markov_dependent

    @property
    def is_permutation_invariant(self) -> bool:
        return False

    def restrict_graph(self, graph: Graph) -> Graph:
        return Graph(graph.get_packed_rows() & self.mask, graph.directed)

    def compute_value(self, graph: Graph) -> Array:
        return self.statistic.compute_value(self.restrict_graph(graph))

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        bounds = self.statistic.get_change_bounds(directed)
        return bounds and ChangeBounds(*(get_range_with_zero(*component) for component in bounds))

    def compute_change(self, dyad: Dyad) -> RestrictedChange:
        masked_dyad, mask = dyad.restrict_to_mask(self.mask), Graph(self.mask, dyad.graph.directed)
        is_inside = bitset.test_bit(mask.get_neighborhood(mask.get_row(dyad.i)).outgoing, dyad.j)
        return RestrictedChange(self.statistic, masked_dyad, is_inside)


def restrict_to_matching_levels(net: TermContext, statistic: Any, attr: Any) -> Statistic:
    """Returns `statistic` restricted to configurations whose nodes share a level of `attr`, if that is not None."""
    if attr is None:
        return statistic
    factor = net.factor(attr)
    return Within.of(net, replace(statistic, name=f"{statistic.name}.{factor.name}"), factor.matches)
