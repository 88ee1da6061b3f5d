"""Terms that sum a function of each pair's tie and its number of shared partners."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import eq
from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import Node, Row
from ergmjax.graphs.views import Dyad, Graph, Neighborhood, count_dyads
from ergmjax.runtime.validation import validate_choice
from ergmjax.terms.arguments import make_geometric_weight, validate_integers
from ergmjax.terms.base import ChangeBounds, Statistic, get_range_with_zero, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.sums import NeighborSum, NeighborSumTerm
from ergmjax.terms.within import restrict_to_matching_levels

# The shared partners of the ordered pair (a, b) are a's neighbors in the first direction and b's in the second.
TYPES = {
    "OTP": ("outgoing", "incoming"),
    "ITP": ("incoming", "outgoing"),
    "RTP": ("mutual", "mutual"),
    "OSP": ("outgoing", "outgoing"),
    "ISP": ("incoming", "incoming"),
}
_OPPOSITE_DIRECTIONS = {"outgoing": "incoming", "incoming": "outgoing", "mutual": "mutual"}


@register_static
@dataclass(frozen=True)
class SharedPartners(Statistic):
    """The sum of g(tie, shared partners) over the dyads."""

    name: str
    untied: LookupTable
    tied: LookupTable
    directions: tuple[str, str]

    @classmethod
    def of(cls, net: TermContext, name: str, g: Callable[[int, int], float], type: str = "OTP") -> Self:
        """Returns the sum of `g(tie, shared partners)` over the dyads. `type` applies only to directed graphs."""
        directions = TYPES[validate_choice("type", type, TYPES) if net.directed else "RTP"]
        summand_count = 2 * count_dyads(net.n, net.directed)
        untied, tied = (
            LookupTable.from_function(partial(g, tie), size=net.n - 1, summand_count=summand_count) for tie in (0, 1)
        )
        return cls(name, untied, tied, directions)

    @property
    def is_markov_dependent(self) -> bool:
        # If j and l are tied, the disjoint dyads (i, j) and (k, l) can both change the shared partners of (i, l).
        return False

    def compute_value(self, graph: Graph) -> Array:
        def evaluate_ordered_pair(first: Neighborhood, second: Neighborhood, tie: Array) -> Array:
            shared_count = self._count_shared_partners(first, second)
            return jnp.where(tie, self.tied(shared_count), self.untied(shared_count))

        def evaluate_pair(i: Node, j: Node, neighbors_i: Neighborhood, neighbors_j: Neighborhood) -> Array:
            forward = evaluate_ordered_pair(neighbors_i, neighbors_j, bitset.test_bit(neighbors_i.outgoing, j))
            return (
                forward + evaluate_ordered_pair(neighbors_j, neighbors_i, bitset.test_bit(neighbors_i.incoming, j))
                if graph.directed
                else forward
            )

        return graph.sum_over_pairs(evaluate_pair)

    def compute_change(self, dyad: Dyad) -> NeighborSum:
        untied, tied = self.untied.compute_differences(), self.tied.compute_differences()
        terms = []
        for nodes, ties, endpoint_row, direction in self._iterate_affected_dyads(dyad):
            split = [(bitset.subtract(nodes, ties), untied), (bitset.intersect(nodes, ties), tied)]
            terms += [
                NeighborSumTerm(subset, endpoint_row, direction, increments)
                for subset, increments in ([(nodes, tied)] if tied == untied else split)
                if increments
            ]
        return NeighborSum(
            (self.tied - self.untied)(self._count_shared_partners(dyad.neighbors_i, dyad.neighbors_j)), terms
        )

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        if self.untied.compute_differences():
            return None
        # Each common neighbor adds a shared partner to the dyad itself, and to one tie for each role.
        increment_count = 1 + len(list(self._iterate_roles(directed)))
        minimum, maximum = get_range_with_zero(*self.tied.compute_differences().values)
        return ChangeBounds(
            ((self.tied - self.untied).values[0],) * 2, (increment_count * minimum, increment_count * maximum)
        )

    def _count_shared_partners(self, first: Neighborhood, second: Neighborhood) -> Array:
        return bitset.count_intersection(getattr(first, self.directions[0]), getattr(second, self.directions[1]))

    def _iterate_affected_dyads(self, dyad: Dyad) -> Iterator[tuple[Row, Row, Row, str]]:
        """Yields the dyads that gain a shared partner: each contains one endpoint, and the other is the partner.

        Each item has the dyads' other nodes, the set of nodes whose dyad is tied, the endpoint's row on which partners
        are counted, and the direction in which they are counted for the other nodes.
        """
        for node_direction, other_direction, pair_direction, tie_direction in self._iterate_roles(dyad.graph.directed):
            endpoint, partner = (
                (dyad.neighbors_i, dyad.neighbors_j)
                if tie_direction == "outgoing"
                else (dyad.neighbors_j, dyad.neighbors_i)
            )
            nodes = getattr(partner, _OPPOSITE_DIRECTIONS[other_direction])
            if dyad.graph.directed and node_direction == "mutual":
                nodes = bitset.keep_where(dyad.has_reverse_tie, nodes)
            yield nodes, getattr(endpoint, pair_direction), getattr(endpoint, node_direction), other_direction

    def _iterate_roles(self, directed: bool) -> Iterator[tuple[str, str, str, str]]:
        """Yields the ways in which a tie can connect one node of a pair to a shared partner.

        Each item has four directions: those in which partners count for that node and for the other, and those of the
        pair and of the tie as seen from that node.
        """
        first, second = self.directions
        orientations = (first, second, "outgoing"), (second, first, "incoming")
        for node_direction, other_direction, pair_direction in orientations[: 1 + directed]:
            yield from (
                (node_direction, other_direction, pair_direction, tie_direction)
                for tie_direction in ("outgoing", "incoming")
                if node_direction in (tie_direction, "mutual")
            )


def _build_statistic(
    net: TermContext, prefix: str, suffix: str, weight: Callable[[int], float], type: Any
) -> SharedPartners:
    """Returns the statistic `prefix`, whose letter before "sp" selects tied ("e"), untied ("n") or all ("d") dyads."""
    is_counted = {"e": (0, 1), "n": (1, 0), "d": (1, 1)}[prefix[-3]]
    type = validate_choice(
        "type", type.upper() if isinstance(type, str) else type, [*TYPES, *["UTP"] * (not net.directed)]
    )
    name = f"{prefix}.{type}{suffix}" if net.directed else prefix + suffix
    return SharedPartners.of(net, name, lambda tie, shared_count: weight(shared_count) if is_counted[tie] else 0, type)


def _build_partner_counts(net: TermContext, prefix: str, d: Any, type: Any) -> list[SharedPartners]:
    return [
        _build_statistic(net, prefix, str(count), partial(eq, count), type) for count in validate_integers("d", d, 0)
    ]


def _build_weighted_partners(net: TermContext, prefix: str, type: Any, *arguments: Any) -> SharedPartners:
    suffix, weight = make_geometric_weight(*arguments)
    return _build_statistic(net, prefix, f".{suffix}", weight, type)


@term("esp", "desp", examples=["0:1", '2, type="ITP"'])
def esp(net: TermContext, d: Any, type: Any = "OTP") -> list[SharedPartners]:
    """The ties with exactly d shared partners."""
    return _build_partner_counts(net, "esp", d, type)


@term("nsp", "dnsp", examples=["0:1", '2, type="RTP"'])
def nsp(net: TermContext, d: Any, type: Any = "OTP") -> list[SharedPartners]:
    """The untied dyads with exactly d shared partners."""
    return _build_partner_counts(net, "nsp", d, type)


@term("dsp", "ddsp", examples=["0:1", '2, type="ISP"'])
def dsp(net: TermContext, d: Any, type: Any = "OTP") -> list[SharedPartners]:
    """The dyads with exactly d shared partners."""
    return _build_partner_counts(net, "dsp", d, type)


@term("gwesp", "dgwesp", examples=["0.5, fixed=TRUE", '1, fixed=TRUE, type="RTP"'])
def gwesp(
    net: TermContext, decay: Any = None, fixed: Any = False, cutoff: Any = 30, type: Any = "OTP"
) -> SharedPartners:
    """The ties, each with the geometric weight of its shared partners."""
    return _build_weighted_partners(net, "gwesp", type, decay, fixed, cutoff)


@term("gwnsp", "dgwnsp", examples=['0.5, fixed=TRUE, type="OSP"'])
def gwnsp(
    net: TermContext, decay: Any = None, fixed: Any = False, cutoff: Any = 30, type: Any = "OTP"
) -> SharedPartners:
    """The untied dyads, each with the geometric weight of its shared partners."""
    return _build_weighted_partners(net, "gwnsp", type, decay, fixed, cutoff)


@term("gwdsp", "dgwdsp", examples=["0.5, fixed=TRUE"])
def gwdsp(
    net: TermContext, decay: Any = None, fixed: Any = False, cutoff: Any = 30, type: Any = "OTP"
) -> SharedPartners:
    """The dyads, each with the geometric weight of its shared partners."""
    return _build_weighted_partners(net, "gwdsp", type, decay, fixed, cutoff)


def _is_tie_with_partner(tie: int, shared_count: int) -> bool:
    return tie == 1 and shared_count > 0


@term("transitiveties", examples=["", '"group"'])
def transitiveties(net: TermContext, attr: Any = None) -> Statistic:
    """The ties i → j for which there is a path i → k → j."""
    return restrict_to_matching_levels(net, SharedPartners.of(net, "transitiveties", _is_tie_with_partner, "OTP"), attr)


@term("cyclicalties", examples=["", '"group"'])
def cyclicalties(net: TermContext, attr: Any = None) -> Statistic:
    """The ties i → j for which there is a path j → k → i."""
    return restrict_to_matching_levels(net, SharedPartners.of(net, "cyclicalties", _is_tie_with_partner, "ITP"), attr)
