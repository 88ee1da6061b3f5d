"""The full conditional of a tie, which is the target of every kernel that updates single dyads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends import Backend
from ergmjax.backends.evaluation import compute_change_bounds, compute_changes
from ergmjax.graphs.views import Dyad, gather
from ergmjax.mcmc.prng import compute_logistic_variate
from ergmjax.terms.term_set import TermSet

# This value dominates the log-odds of every term, but not the infinite log-odds of a fixed dyad.
ABSORBING_LOG_ODDS = np.float32(1e37)


@dataclass(frozen=True)
class FullConditional:
    """Each chain's distribution of one tie given all the others.

    A tie is present if its log-odds exceed a standard logistic variate. The log-odds are the sum of an offset, a
    dyad-independent part, and a dyad-dependent part, which is `theta` times the remaining change statistics.
    """

    backend: Backend
    terms: TermSet
    theta: Array  # (statistic_count, chain_count)
    get_offset: Callable[[Dyad], Any]
    independent_log_odds: Array | None  # (n, n, chain_count)
    independent_scale: Any = 1

    @classmethod
    def from_terms(cls, backend: Backend, terms: TermSet, theta: Array, get_offset: Callable[[Dyad], Any]) -> Self:
        return cls(
            backend, terms, theta.astype(jnp.float32), get_offset, terms.compute_log_odds(theta.astype(jnp.float32))
        )

    def scale_log_odds(self, scale: Array) -> Self:
        """Returns a copy whose log-odds are multiplied by `scale`."""
        # This factor stays positive, so that fixed dyads keep their infinite log-odds.
        independent_scale = jnp.maximum(scale, 1e-37)
        return replace(
            self,
            theta=scale * self.theta,
            get_offset=lambda dyad: scale * self.get_offset(dyad),
            independent_scale=independent_scale,
        )

    def draw_tie(self, dyad: Dyad, random_word: Array) -> Array:
        return self.exceeds_variate(dyad, compute_logistic_variate(random_word))

    def exceeds_variate(self, dyad: Dyad, logistic_variate: Array) -> Array:
        """Returns whether the log-odds of `dyad` exceed `logistic_variate`."""
        return self.exceeds_threshold(dyad, self.compute_threshold(dyad, logistic_variate))

    def compute_threshold(self, dyad: Dyad, logistic_variate: Array) -> Array:
        """Returns `logistic_variate` minus the offset and the dyad-independent log-odds of `dyad`."""
        threshold = logistic_variate - dyad.graph.select_lane(self.get_offset(dyad))
        if self.independent_log_odds is None:
            return threshold
        return threshold - dyad.graph.select_lane(
            self.independent_scale * gather(self.independent_log_odds, dyad.i, dyad.j)
        )

    def exceeds_threshold(self, dyad: Dyad, threshold: Array) -> Array:
        """Returns whether the dyad-dependent log-odds of `dyad` exceed `threshold`."""
        if not (
            bounds := self.backend.has_looped_neighbor_sums(self.terms)
            and compute_change_bounds(self.backend, list(self.terms.statistics_by_index.values()), dyad)
        ):
            return self.exceeds_threshold_exactly(dyad, threshold)
        # Without the barrier, XLA would repeat the random number generator in every fusion that reads the threshold.
        threshold = lax.optimization_barrier(threshold)
        # In a sparse graph, the lower and the upper bound are nearly always on the same side of the threshold. The
        # neighbor sums are needed only if exactly one bound exceeds it.
        limits = (self._bound_log_odds(extremum, bounds) for extremum in (jnp.minimum, jnp.maximum))
        above_count = lax.optimization_barrier(sum((limit > threshold).astype(jnp.int32) for limit in limits))
        return lax.cond(
            (above_count == 1).any(),
            lambda: self.exceeds_threshold_exactly(dyad.reload_rows(), threshold, above_count == 1),
            lambda: above_count == 2,
        )

    def exceeds_threshold_exactly(self, dyad: Dyad, threshold: Array, is_needed: Any = True) -> Array:
        """Returns `exceeds_threshold` from the exact change statistics, in the lanes where `is_needed` is true."""
        changes = compute_changes(self.backend, list(self.terms.statistics_by_index.values()), dyad, is_needed)
        return _sum_arrays(self._weight_changes(changes)) > threshold

    def compute_upper_bounds(self) -> list[Array]:
        """Returns three arrays whose sum bounds the dyad-dependent log-odds from above, with a margin for rounding.

        The first counts once, the second once per shared partner, and the third only if the reverse tie is present.
        """
        bounds = np.array(
            [term.get_change_bounds(self.terms.directed) for term in self.terms.statistics_by_index.values()], float
        )
        upper_bounds = (self._bound_log_odds(jnp.maximum, component) for component in bounds.transpose(1, 2, 0))
        return [bound + 1e-4 * (1 + abs(bound)) for bound in upper_bounds]

    def _bound_log_odds(self, extremum: Callable[..., Array], bounds: Iterable[Iterable[Any]]) -> Array:
        """Returns the `extremum` of the log-odds, for `bounds` = (lower, upper) on each change statistic."""
        return _sum_arrays(extremum(*interval) for interval in zip(*map(self._weight_changes, bounds), strict=True))

    def _weight_changes(self, changes: Iterable[Any]) -> list[Array]:
        """Returns each dyad-dependent change statistic times its coefficient."""

        def weight_change(index: int, change: Array) -> Array:
            if index not in self.terms.whole_graph_statistics:
                return self.theta[index] * change
            # A kernel cannot raise an error. So a chain moves to any neighboring graph whose statistic is not finite,
            # whatever the coefficient is, and stays among such graphs until its caller detects that.
            return jnp.where(jnp.isinf(change), jnp.sign(change) * ABSORBING_LOG_ODDS, self.theta[index] * change)

        pairs = zip(self.terms.statistics_by_index, changes, strict=True)
        return [weight_change(index, jnp.asarray(change).astype(jnp.float32)) for index, change in pairs]


def _sum_arrays(arrays: Iterable[Array]) -> Any:
    arrays = list(arrays)
    return reduce(add, arrays) if arrays else np.float32(0)
