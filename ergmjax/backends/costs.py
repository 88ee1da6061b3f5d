"""Rough counts of vector operations. They choose block sizes, loops and batch sizes."""

from ergmjax.graphs.bitset import count_words
from ergmjax.terms import Degree, Reciprocity, SharedPartners, Statistic, Triad, WholeGraph, Within
from ergmjax.terms.dyadic import Edges
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.term_set import TermSet

MAX_CHEAP_INCREMENT_COST = 4


def estimate_update_cost(terms: TermSet) -> int:
    """Returns the number of operations in one Gibbs update of a dyad."""
    change_cost = sum(estimate_change_cost(statistic, terms.n) for statistic in terms.statistics_by_index.values())
    return 45 + count_words(terms.n) * (3 + change_cost)


def estimate_change_cost(statistic: Statistic, n: int) -> int:
    """Returns the number of operations in a change statistic on `n` nodes, per word of a row."""
    match statistic:
        case Edges():
            return 0
        case Reciprocity():
            return 3
        case Degree():
            return 4 + 2 * statistic.table.compute_differences().cost // count_words(n)
        case Triad():
            return 3 * statistic.count_change_monomials()
        case SharedPartners():
            return 6 + n * sum(4 + 2 * table.cost // count_words(n) for table in _get_increments(statistic) if table)
        case Within():
            return 4 + estimate_change_cost(statistic.statistic, n)
        case WholeGraph():
            # This cost makes every update a separate step, in which the graph's rows are up to date.
            return 10_000 + 200 * n
    # Without Markov dependence, a change statistic reads the rows of all nodes.
    return 6 if statistic.is_markov_dependent else 4 * n


def has_expensive_neighbor_sum(statistic: Statistic) -> bool:
    """Returns whether the neighbor sum of `statistic` is so expensive that a loop is faster even on few nodes."""
    return isinstance(statistic, SharedPartners) and any(
        table.cost > MAX_CHEAP_INCREMENT_COST for table in _get_increments(statistic)
    )


def _get_increments(statistic: SharedPartners) -> set[LookupTable]:
    return {statistic.untied.compute_differences(), statistic.tied.compute_differences()}
