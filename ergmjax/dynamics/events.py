"""Event times of the choice process. Each controller of each tie revises its offer as a Poisson process.

A slot is an index into a tie's control list. The processes are simulated by uniformization (Jensen 1953): a single
Poisson process generates candidate events, each of which is assigned to a slot or is a null event.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from ergmjax.dynamics.agents import order_by_agent
from ergmjax.dynamics.offers import OfferResolver
from ergmjax.graphs.adjacency import is_traced, to_real_array
from ergmjax.graphs.bitset import ONE, ZERO
from ergmjax.graphs.views import gather
from ergmjax.mcmc import prng
from ergmjax.mcmc.prng import ChainKeys, make_chain_keys
from ergmjax.model.model import Model
from ergmjax.model.norms.control import NO_AGENT, Control

EVENT_BITS = 27
MAX_EVENT_COUNT = 2 * 10**9
BUCKETS_PER_SLOT = 4
# Above this mean, the normal expansion of the Poisson quantile has an error below 5e-5 in the distribution function.
MAX_SUMMED_MEAN = 32


class Event(NamedTuple):
    """In each lane, the controller in `slot` revises its offer of the tie (i, j). A null event has i == j."""

    i: Array
    j: Array
    slot: Array

    def encode(self, n: int) -> Array:
        """Returns the event packed into the low EVENT_BITS bits of a word. The code 0 is a null event."""
        shift = np.uint32((n - 1).bit_length())
        return (self.slot << shift | self.i) << shift | self.j

    @classmethod
    def from_code(cls, code: Array, n: int) -> Self:
        shift = (n - 1).bit_length()
        return cls(code >> shift & 2**shift - 1, code & 2**shift - 1, code >> 2 * shift)


def check_event_encoding(n: int, slot_count: int) -> None:
    """Raises ValueError unless every event on `n` nodes with `slot_count` slots fits in EVENT_BITS bits."""
    if slot_count > (max_slot_count := 2 ** (EVENT_BITS - 2 * (n - 1).bit_length())):
        raise ValueError(f"With n={n:,}, a tie can have at most {max_slot_count} controllers, not {slot_count}.")


def compute_slot_rates(rates: Any, model: Model, control: Control) -> Any:
    """Returns the validated revision rates, which broadcast to (n, n, slot_count).

    The result is a scalar if all slots are occupied and have equal rates.
    """
    n, agent_count = model.n, len(control.agents)
    if isinstance(rates, str) or hasattr(rates, "columns"):
        rates = model.context.resolve_matrix("rates", rates)
    rates = to_real_array(order_by_agent(rates, control, "rate"), "rates")
    if rates.shape not in [(), (agent_count,), (n, n), (agent_count, n, n)]:
        raise ValueError(
            f"rates must be one number, or have shape ({agent_count},) by agent, ({n}, {n}) by tie or "
            f"({agent_count}, {n}, {n}) by both, not {rates.shape}."
        )
    xp: Any = jnp if is_traced(rates) else np
    rates = xp.where(np.eye(n, dtype=bool), 0, rates) if rates.ndim > 1 else rates
    if xp is np and not (np.isfinite(rates) & (rates >= 0)).all():
        raise ValueError("rates must be finite and non-negative.")
    if rates.ndim == 0:
        has_empty_slot = (control.lists[..., -1] == NO_AGENT) & ~np.eye(n, dtype=bool)
        has_unused_slots = model.formula_terms.space.has_fixed_dyads or has_empty_slot.any()
        return 1.0 * (rates.reshape(1, 1, 1) if has_unused_slots else rates)
    i, j = np.ogrid[:n, :n]
    if rates.ndim == 3:
        rates = rates[control.lists, i[..., None], j[..., None]] * (control.lists != NO_AGENT)
    else:
        rates = rates[control.lists] if rates.ndim == 1 else rates[..., None]
    is_symmetric = model.directed or xp.allclose(rates, rates.swapaxes(0, 1), rtol=1e-6, atol=0)
    if xp is np and not is_symmetric:
        raise ValueError("The ties are undirected, so rates must be the same from i to j as from j to i.")
    return xp.where(is_symmetric, rates, np.nan)


@dataclass(frozen=True)
class UniformizedEventSampler:
    """Samples the superposition of all slots' Poisson processes.

    Each candidate event selects one of `bucket_count` equally likely buckets, which gives a slot or a null event.
    """

    resolver: OfferResolver
    rates: Array

    @property
    def bucket_count(self) -> int:
        total_slot_count = self.resolver.terms.dyad_count * self.resolver.slot_count
        return total_slot_count * (2 - self.resolver.terms.directed if self.rates.ndim == 0 else BUCKETS_PER_SLOT)

    @property
    def rate(self) -> Array:
        """The rate of candidate events, including null events."""
        if self.rates.ndim == 0:
            return self.rates * (2**32 / self._words_per_bucket / (2 - self.resolver.terms.directed))
        return jnp.where((self._slot_rates >= 0).all(), self._bucket_rate * (2**32 / self._words_per_bucket), jnp.nan)

    def make_sampler(self) -> Callable[[Array, Array], Array]:
        """Returns a function that maps two random words to the code of an event."""
        terms, slot_count = self.resolver.terms, np.uint32(self.resolver.slot_count)

        def sample_uniformly(bucket: Array, _: Array) -> Array:
            tie, slot = divmod(bucket, slot_count)
            i, j = divmod(tie, np.uint32(terms.n - 1))
            j += j >= i
            endpoints = (i, j) if terms.directed else (jnp.minimum(i, j), jnp.maximum(i, j))
            return Event(*endpoints, slot).encode(terms.n)

        sample_bucket = sample_uniformly if self.rates.ndim == 0 else self._make_rejection_sampler()

        def sample_event(first_word: Array, second_word: Array) -> Array:
            bucket = first_word // np.uint32(self._words_per_bucket)
            return jnp.where(
                bucket < self.bucket_count, sample_bucket(jnp.minimum(bucket, self.bucket_count - 1), second_word), ZERO
            )

        return sample_event

    def _make_rejection_sampler(self) -> Callable[[Array, Array], Array]:
        """Returns a rejection sampler for unequal rates, which maps a bucket and a random word to an event's code.

        Each slot gets enough buckets to bound its rate from above. The acceptance probability removes the excess.
        """
        n, slot_count = self.resolver.terms.n, self.resolver.slot_count
        bucket_weights = self._slot_rates.ravel() / jnp.maximum(self._bucket_rate, 1e-37)
        bucket_counts = jnp.ceil(bucket_weights).astype(jnp.int32)
        slots = jnp.repeat(
            jnp.arange(len(bucket_weights), dtype=jnp.uint32), bucket_counts, total_repeat_length=self.bucket_count
        )
        codes = Event(slots // (n * slot_count), slots // slot_count % n, slots % slot_count).encode(n)
        acceptance = jnp.where(
            jnp.arange(self.bucket_count) < bucket_counts.sum(),
            (bucket_weights / jnp.maximum(bucket_counts, 1))[slots],
            0,
        )
        codes, thresholds = lax.optimization_barrier((codes, (acceptance * 2.0**31).astype(jnp.uint32)))
        return lambda bucket, word: jnp.where(
            word >> ONE < gather(thresholds[:, None], bucket), gather(codes[:, None], bucket), ZERO
        )

    @property
    def _words_per_bucket(self) -> int:
        return (2**32 - 1) // self.bucket_count

    @property
    def _slot_rates(self) -> Array:
        """The rate of each slot, with shape (n, n, slot_count). Undirected ties use only the upper triangle."""
        terms, slot_mask = self.resolver.terms, jnp.moveaxis(self.resolver.slot_mask[..., 0], 0, -1)
        return jnp.where(slot_mask & (terms.directed | ~jnp.tri(terms.n, dtype=bool))[..., None], self.rates, 0)

    @property
    def _bucket_rate(self) -> Array:
        """The rate per bucket.

        Rounding up costs each slot less than one bucket. The factor 0.99 leaves a margin for rounding error in the sum.
        """
        return self._slot_rates.sum() / (0.99 * self.bucket_count * (1 - 1 / BUCKETS_PER_SLOT))


@partial(jax.jit, static_argnums=3)
def sample_event_counts(
    key: Array, segment_index: int, means: Array, history_count: int
) -> tuple[ChainKeys, Array, Array]:
    """Draws the Poisson number of candidate events in each interval, given `means` of shape (interval_count,).

    Returns the per-history keys, the counts of shape (interval_count, history_count), and whether all `means` are in
    [0, MAX_EVENT_COUNT].
    """
    keys, are_means_valid = make_chain_keys(key, history_count), ((means >= 0) & (means <= MAX_EVENT_COUNT)).all()
    keys = jnp.stack(list(prng.generate_words(keys, [segment_index], 4)))
    word = next(prng.generate_words(keys, [np.arange(len(means))[:, None], 0, 1], 1))
    uniform = ((word >> np.uint32(9)).astype(jnp.float32) + 0.5) / 2**23
    return keys, _compute_poisson_quantile(jnp.where(are_means_valid, means, 0)[:, None], uniform), are_means_valid


def _compute_poisson_quantile(mean: Array, uniform: Array) -> Array:
    """Returns the `uniform` quantile of the Poisson distribution with the given `mean`.

    `jax.random.poisson` compiles slowly, and is inaccurate for large means in single precision.
    """

    def add_term(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, term, total = state
        # Rounding can keep the sum below 1, so the count stops once the terms are negligible.
        count += (uniform > total) & ((k <= mean) | (term > 1e-8))
        return count, (term := term * mean / k), total + term

    first_term = jnp.exp(-mean)
    summed_quantile = lax.fori_loop(
        1, 3 * MAX_SUMMED_MEAN, add_term, (jnp.zeros(uniform.shape, jnp.int32), first_term, first_term)
    )[0]
    z, sd, integer_part = ndtri(uniform), jnp.sqrt(mean), jnp.floor(mean)
    remainder = mean - integer_part + sd * z + (2 + z**2) / 6 - (2 * z + z**3) / (72 * sd)
    return jnp.where(
        mean > MAX_SUMMED_MEAN, integer_part.astype(jnp.int32) + jnp.floor(remainder).astype(jnp.int32), summed_quantile
    )
