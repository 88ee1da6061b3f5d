"""Dyad-independent terms, which give each tie a weight that does not depend on the other ties."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass, register_static
from jaxtyping import Float

from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_traced
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.terms.arguments import (
    ALL_BUT_FIRST,
    AsIs,
    format_r_value,
    resolve_base_argument,
    select_levels,
    to_r_vector,
    validate_logical,
)
from ergmjax.terms.base import STATIC, ChangeBounds, Statistic, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.factors import Factor

# This limit keeps the sum of weight × coefficient over the terms within the range of float32.
MAX_WEIGHT = 1e18


@register_static
@dataclass(frozen=True)
class Edges(Statistic):
    """The number of ties. Its weight is the same on every tie, so it needs no table."""

    name: str = "edges"

    def compute_value(self, graph: Graph) -> Array:
        return graph.count_ties()

    def compute_change(self, dyad: Dyad) -> Any:
        return np.int32(1)

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        return ChangeBounds((1, 1))


class DyadIndependentTerm:
    """Statistics that are linear in the ties. All such terms of a model are summed into one table of log-odds."""

    names: tuple[str, ...]
    is_markov_dependent = True
    is_permutation_invariant = False

    def compute_log_odds(self, theta: Float[Array, "k lane_count"]) -> Float[Array, "#n #n lane_count"]:
        """Returns the contribution of these statistics to each tie's log-odds at the coefficients `theta`."""
        raise NotImplementedError

    def compute_values(self, graph: Graph) -> Float[Array, "k lane_count"]:
        """Returns the statistics of each lane, by applying the transpose of `compute_log_odds` to the ties."""
        ties = bitset.unpack_lanes_last(graph.get_packed_rows(), float)
        theta = jax.ShapeDtypeStruct((len(self.names), ties.shape[-1]), ties.dtype)
        adjoint = jax.linear_transpose(lambda theta: jnp.broadcast_to(self.compute_log_odds(theta), ties.shape), theta)
        totals = adjoint(ties)[0]
        return totals if graph.directed else totals / 2


@register_dataclass
@dataclass(frozen=True, eq=False)
class Dyadic(DyadIndependentTerm):
    """The sum of weights[i, j] over the ties."""

    names: tuple[str, ...] = field(metadata=STATIC)
    weights: Any

    @classmethod
    def of(cls, net: TermContext, name: str, weights: Any) -> Self:
        """Returns the statistic for `weights`, which must broadcast to (n, n), and be symmetric if undirected."""
        weights = net.validate_dyad_matrix(f"the weight of {name}", weights, symmetric=not net.directed)
        if not is_traced(weights) and not (is_valid := abs(weights) <= MAX_WEIGHT).all():
            i, j = np.argwhere(~is_valid)[0]
            raise ValueError(
                f"the weight between {net.describe_node(i)} and {net.describe_node(j)} is {weights[i, j]:g}, but "
                f"must be finite and at most {MAX_WEIGHT:g} in absolute value."
            )
        return cls((name,), weights)

    def compute_log_odds(self, theta: Array) -> Array:
        return self.weights[..., None].astype(theta.dtype) * theta[0]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Activity(DyadIndependentTerm):
    """For each level, the number of ties that its nodes send, receive, or both."""

    names: tuple[str, ...] = field(metadata=STATIC)
    sends: bool = field(metadata=STATIC)
    receives: bool = field(metadata=STATIC)
    # Whether each level is one node, named by its position.
    is_per_node: bool = field(metadata=STATIC)
    codes: Any

    def compute_log_odds(self, theta: Array) -> Array:
        node_log_odds = _gather_coefficients(theta, self.codes)
        if self.sends and self.receives:
            return node_log_odds[:, None] + node_log_odds
        return node_log_odds[:, None] if self.sends else node_log_odds[None]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Mixing(DyadIndependentTerm):
    """The ties between levels.

    `statistic_indices` maps each pair of levels to a statistic, or to len(names) for none.
    """

    names: tuple[str, ...] = field(metadata=STATIC)
    codes: Any
    statistic_indices: Any

    @classmethod
    def from_level_pairs(cls, net: TermContext, factor: Factor, pairs: dict[str, tuple[int, int]]) -> Self:
        statistic_indices = np.full((len(factor.levels) + 1,) * 2, len(pairs), np.int32)
        for index, (sender, receiver) in enumerate(pairs.values()):
            statistic_indices[sender, receiver] = index
        return cls(
            tuple(pairs),
            factor.codes,
            statistic_indices if net.directed else np.minimum(statistic_indices, statistic_indices.T),
        )

    def compute_log_odds(self, theta: Array) -> Array:
        return _gather_coefficients(theta, self.statistic_indices)[self.codes][:, self.codes]


def _gather_coefficients(theta: Array, codes: Any) -> Array:
    """Returns `theta[codes]`, with 0 for the code len(theta)."""
    return jnp.pad(theta, ((0, 1), (0, 0))).at[codes].get(mode="promise_in_bounds")


@term("edges")
def edges(net: TermContext) -> Edges:
    """The number of ties."""
    return Edges()


@term("edgecov", examples=['"distance"'])
def edgecov(net: TermContext, x: Any) -> Dyadic:
    """The sum of the covariate x over the ties."""
    return Dyadic.of(net, f"edgecov.{x}", net.covariate(x))


@term("absdiff", examples=['"age"', '"age", pow=2'])
def absdiff(net: TermContext, attr: Any, pow: Any = 1) -> Dyadic:
    """The sum over the ties of the absolute difference between the endpoints' values, to a power."""
    if type(pow) not in (int, float):
        raise ValueError(f"pow must be a number, not {pow!r}.")
    values = net.numbers(attr)
    with np.errstate(all="ignore"):
        # The diagonal is not used, but at 0 a power's gradient could be NaN.
        weights = (abs(values[:, None] - values) + np.eye(net.n)) ** float(pow)
    return Dyadic.of(net, f"absdiff{'' if pow == 1 else format_r_value(pow)}.{attr}", weights)


@term("nodecov", "nodemain", examples=['"age"'])
def nodecov(net: TermContext, attr: Any) -> Dyadic:
    """The sum over the ties of both endpoints' values."""
    values = net.numbers(attr)
    return Dyadic.of(net, f"nodecov.{attr}", values[:, None] + values)


@term("nodeocov", directed=True, instead="nodecov", examples=['"age"'])
def nodeocov(net: TermContext, attr: Any) -> Dyadic:
    """The sum over the ties of the sender's value."""
    return Dyadic.of(net, f"nodeocov.{attr}", net.numbers(attr)[:, None])


@term("nodeicov", directed=True, instead="nodecov", examples=['"age"'])
def nodeicov(net: TermContext, attr: Any) -> Dyadic:
    """The sum over the ties of the receiver's value."""
    return Dyadic.of(net, f"nodeicov.{attr}", net.numbers(attr))


@term("nodematch", examples=['"group"', '"group", diff=TRUE, levels=1:2'])
def nodematch(net: TermContext, attr: Any, diff: Any = False, keep: Any = None, levels: Any = None) -> Mixing | Dyadic:
    """The ties whose endpoints share a level: in total, or with diff=TRUE for each level."""
    if keep is not None and levels is not None:
        raise ValueError("give keep or levels, not both.")
    factor = net.factor(attr).keep_levels(levels if keep is None else keep)
    if not validate_logical("diff", diff):
        return Dyadic.of(net, f"nodematch.{factor.name}", factor.matches)
    return Mixing.from_level_pairs(
        net, factor, {f"nodematch.{factor.name}.{name}": (k, k) for k, name in enumerate(factor.levels)}
    )


@term("nodemix", examples=['"group"'])
def nodemix(
    net: TermContext, attr: Any, base: Any = ..., *, levels: Any = None, levels2: Any = ALL_BUT_FIRST
) -> Mixing:
    """The ties between each pair of levels. levels2 selects among the pairs."""
    factor = net.factor(attr).keep_levels(levels)
    level_count = len(factor.levels)
    pairs = [(a, b) for b in range(level_count) for a in range(level_count if net.directed else b + 1)]
    names = [f"{factor.levels[a]}.{factor.levels[b]}" for a, b in pairs]
    if any(isinstance(value, str | AsIs) for value in to_r_vector(levels2)):
        raise ValueError(f"levels2 takes positions among the pairs, which begin {', '.join(names[:4])}.")
    # For this term only, R treats an empty base as if it were not given.
    selected = select_levels("levels2", resolve_base_argument(base or ..., levels2, "levels2"), names)
    if len({names[k] for k in selected}) < len(selected):
        raise ValueError(f"two pairs of levels of {factor.name} would get the same name. Rename the levels with dots.")
    return Mixing.from_level_pairs(net, factor, {f"mix.{factor.name}.{names[k]}": pairs[k] for k in selected})


def _build_level_activity(name: str, factor: Factor, base: Any, levels: Any, sends: bool, receives: bool) -> Activity:
    factor = factor.keep_levels(resolve_base_argument(base, levels, "levels"))
    return Activity(
        tuple(f"{name}.{factor.name}.{level}" for level in factor.levels), sends, receives, False, factor.codes
    )


@term("nodefactor", examples=['"group"'])
def nodefactor(net: TermContext, attr: Any, base: Any = ..., levels: Any = ALL_BUT_FIRST) -> Activity:
    """For each level, the endpoints of ties that have it."""
    return _build_level_activity("nodefactor", net.factor(attr), base, levels, sends=True, receives=True)


@term("nodeofactor", directed=True, instead="nodefactor", examples=['"group"'])
def nodeofactor(net: TermContext, attr: Any, base: Any = ..., levels: Any = ALL_BUT_FIRST) -> Activity:
    """For each level, the ties that its nodes send."""
    return _build_level_activity("nodeofactor", net.factor(attr), base, levels, sends=True, receives=False)


@term("nodeifactor", directed=True, instead="nodefactor", examples=['"group"'])
def nodeifactor(net: TermContext, attr: Any, base: Any = ..., levels: Any = ALL_BUT_FIRST) -> Activity:
    """For each level, the ties that its nodes receive."""
    return _build_level_activity("nodeifactor", net.factor(attr), base, levels, sends=False, receives=True)


def _build_node_activity(name: str, n: int, base: Any, nodes: Any, sends: bool, receives: bool) -> Activity:
    all_nodes = Factor(name, tuple(str(node + 1) for node in range(n)), np.arange(n))
    selected = all_nodes.keep_levels(resolve_base_argument(base, nodes, "nodes"), "nodes")
    return Activity(tuple(name + node for node in selected.levels), sends, receives, True, selected.codes)


@term("sociality", directed=False, instead="sender or receiver")
def sociality(net: TermContext, *, base: Any = ..., nodes: Any = ALL_BUT_FIRST) -> Activity:
    """Each node's degree."""
    return _build_node_activity("sociality", net.n, base, nodes, sends=True, receives=True)


@term("sender", directed=True, instead="sociality")
def sender(net: TermContext, base: Any = ..., nodes: Any = ALL_BUT_FIRST) -> Activity:
    """Each node's out-degree."""
    return _build_node_activity("sender", net.n, base, nodes, sends=True, receives=False)


@term("receiver", directed=True, instead="sociality")
def receiver(net: TermContext, base: Any = ..., nodes: Any = ALL_BUT_FIRST) -> Activity:
    """Each node's in-degree."""
    return _build_node_activity("receiver", net.n, base, nodes, sends=False, receives=True)
