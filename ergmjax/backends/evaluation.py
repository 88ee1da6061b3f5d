"""The evaluation of statistics and change statistics. All neighbor sums of a model share one pass over the nodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ergmjax.backends.base import Backend
from ergmjax.backends.neighbor_loops import compute_node_increments, sum_in_loops
from ergmjax.backends.tie_sums import is_tabulated, sum_edgewise_partners, sum_tie_weights
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.runtime.batching import fold_vmap_into_batch
from ergmjax.terms import SharedPartners, Statistic, Within
from ergmjax.terms.dyadic import DyadIndependentTerm
from ergmjax.terms.sums import NeighborSum, NeighborSumTerm, RestrictedChange
from ergmjax.terms.term_set import TermSet

# Up to this size, a pass over all pairs is faster than a loop over the ties.
MAX_PAIRWISE_SUM_NODES = 64
# This factor widens a bound by more than the rounding error of a neighbor sum.
ROUNDING_MARGIN = 1.001


def compute_values(
    backend: Backend, terms: TermSet, rows: PackedAdjacency, dtype: Any = None, tie_weights: Array | None = None
) -> Float[Array, "p lane_count"]:
    """Returns all statistics of each lane of `rows`. `tie_weights` is optional, and comes from `build_tie_weights`."""
    graph, blocks = Graph(rows, terms.directed), []
    weight_sums = iter(() if tie_weights is None else sum_tie_weights(tie_weights, graph))
    for part in terms.parts:
        if isinstance(part, Statistic):
            blocks.append(_compute_value(backend, part, graph)[None])
        elif tie_weights is not None and is_tabulated(part):
            blocks.append(jnp.stack([next(weight_sums) for _ in part.names]))
        else:
            blocks.append(part.compute_values(graph))
    return jnp.concatenate(blocks, dtype=dtype)


def _compute_value(backend: Backend, statistic: Statistic, graph: Graph) -> Array:
    if isinstance(statistic, Within):
        return _compute_value(backend, statistic.statistic, statistic.restrict_graph(graph))
    is_looped = backend.has_dynamic_loops and graph.n > MAX_PAIRWISE_SUM_NODES
    if is_looped and isinstance(statistic, SharedPartners) and statistic.tied and not statistic.untied:
        return sum_edgewise_partners(statistic, graph)
    return statistic.compute_value(graph)


def compute_change_matrices(
    backend: Backend, terms: TermSet, rows: PackedAdjacency, dtype: Any
) -> Float[Array, "lane_count n n p"]:
    """Returns all change statistics of every dyad, free or fixed, with 0 on the diagonal."""
    (_, n, lane_count), nodes = rows.shape, np.arange(terms.n, dtype=np.uint32)

    def compute_all_changes(per_lane: tuple[PackedAdjacency, ...], statistics: list[Statistic]) -> list[Array]:
        graph = Graph(lane_rows := per_lane[0], terms.directed)

        def compute_row_changes(i: Array) -> list[Array]:
            changes = compute_changes(
                backend, statistics, Dyad.from_rows(graph, i, nodes[:, None], graph.get_row(i), tuple(lane_rows))
            )
            return [jnp.broadcast_to(change, lane_rows.shape[1:]).astype(dtype) for change in changes]

        return lax.map(compute_row_changes, nodes)

    # Under a plain vmap, a looped neighbor sum would execute both branches of its conditional.
    batched = (
        fold_vmap_into_batch(compute_all_changes) if backend.has_looped_neighbor_sums(terms) else compute_all_changes
    )
    changes_by_index = dict(
        zip(terms.statistics_by_index, batched((rows,), list(terms.statistics_by_index.values())), strict=True)
    )
    blocks = [
        jnp.broadcast_to(
            part.compute_log_odds(jnp.eye(len(part.names), dtype=dtype)), (lane_count, n, n, len(part.names))
        )
        if isinstance(part, DyadIndependentTerm)
        else jnp.moveaxis(changes_by_index[part_slice.start], -1, 0)[..., None]
        for part_slice, part in terms.iterate_parts()
    ]
    return jnp.where((nodes[:, None] != nodes)[..., None], jnp.concatenate(blocks, axis=-1), 0)


def compute_changes(backend: Backend, statistics: Sequence[Statistic], dyad: Dyad, is_needed: Any = True) -> list[Any]:
    """Returns the change statistics of `dyad`, with every `NeighborSum` evaluated.

    A lane where `is_needed` is false may get any value within `compute_change_bounds`.
    """
    changes = [_describe_change(backend, statistic, dyad) for statistic in statistics]
    summed_statistics = {
        k: statistics[k] for k, change in enumerate(changes) if isinstance(change, NeighborSum) and change.terms
    }
    neighbor_sums = [changes[k].terms for k in summed_statistics]
    if not summed_statistics:
        totals = []
    elif is_needed is not True or backend.is_looped(dyad.graph.n):
        totals = sum_in_loops(
            dyad.graph,
            _mask_saturated_lanes(dyad, neighbor_sums),
            partial(_build_sums, summed_statistics.values(), dyad),
            is_needed,
        )
    else:
        totals = dyad.graph.sum_over_nodes(
            partial(compute_node_increments, dyad.graph, neighbor_sums), skip=(dyad.i, dyad.j)
        )
    totals_by_index = dict(zip(summed_statistics, totals, strict=True))
    return [
        change.base + totals_by_index.get(k, 0) if isinstance(change, NeighborSum) else change
        for k, change in enumerate(changes)
    ]


def compute_change_bounds(backend: Backend, statistics: Sequence[Statistic], dyad: Dyad) -> list[list[Any]] | None:
    """Returns the lower and the upper bounds of the change statistics, or None if none has a neighbor sum."""
    changes = [_describe_change(backend, statistic, dyad) for statistic in statistics]
    if not any(isinstance(change, NeighborSum) and change.terms for change in changes):
        return None
    return [[_compute_bound(change, extremum) for change in changes] for extremum in (min, max)]


def _describe_change(backend: Backend, statistic: Statistic, dyad: Dyad) -> Any:
    """Returns the change statistic as a value or a `NeighborSum`. A restricted one has its own pass over the nodes."""
    if isinstance(change := statistic.compute_change(dyad), RestrictedChange):
        return jnp.where(change.is_inside, compute_changes(backend, [change.statistic], change.dyad)[0], 0)
    return change


def _compute_bound(change: Any, extremum: Callable[[float, float], float]) -> Any:
    """Returns the `extremum` (min or max) of `change` over all partial sums of its terms."""
    if not isinstance(change, NeighborSum):
        return change
    bounds = [(term, term.increments.accumulate_extremum(extremum)) for term in change.terms]
    sums = (
        bitset.popcount(term.nodes) * bound(jnp.minimum(bitset.popcount(term.endpoint_row), len(bound.values) - 1))
        for term, bound in bounds
        if bound
    )
    return change.base + ROUNDING_MARGIN * sum(sums)


def _build_sums(
    statistics: Iterable[Statistic], dyad: Dyad, graph: Graph, select_lanes: Callable[[Any], Any]
) -> list[list[NeighborSumTerm]]:
    """Returns the terms of the neighbor sums of `statistics`, for the lanes of `dyad` that `graph` views."""
    view = Dyad.from_graph(graph, select_lanes(dyad.i), select_lanes(dyad.j), select_lanes(dyad.min_degree))
    return _mask_saturated_lanes(view, [statistic.compute_change(view).terms for statistic in statistics])


def _mask_saturated_lanes(dyad: Dyad, neighbor_sums: list[list[NeighborSumTerm]]) -> list[list[NeighborSumTerm]]:
    return [[_mask_saturated_term(dyad, term) for term in terms] for terms in neighbor_sums]


def _mask_saturated_term(dyad: Dyad, term: NeighborSumTerm) -> NeighborSumTerm:
    """Returns `term` with no nodes in saturated lanes.

    A lane is saturated if it is so dense that every node shares at least `increments.support_size` partners with the
    endpoint, so that every increment is negligible.
    """
    if dyad.min_degree is None or term.increments.support_size >= dyad.graph.n - 2:
        return term
    is_unsaturated = bitset.popcount(term.endpoint_row) + dyad.min_degree - dyad.graph.n < term.increments.support_size
    is_unsaturated = lax.optimization_barrier(is_unsaturated)
    return replace(term, nodes=bitset.keep_where(is_unsaturated, term.nodes))
