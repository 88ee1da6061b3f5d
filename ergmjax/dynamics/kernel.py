"""The event loop of the choice process. Unlike in a Gibbs sweep, each lane updates a different dyad.

As in the systematic scan, the only output of a step is one word per lane. It holds the next event and the outcome of
the current one, which the next step writes to the state.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends import Backend
from ergmjax.dynamics.events import EVENT_BITS, Event
from ergmjax.dynamics.offers import OfferResolver
from ergmjax.dynamics.utilities import Utilities
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import ONE, WORD_BITS, ZERO, PackedAdjacency
from ergmjax.graphs.views import Dyad, Graph, compute_flat_index, gather
from ergmjax.mcmc import prng
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.prng import ChainKeys

# The flags above the event code: the offer changed, its new value, the tie changed, its new value, a utility was NaN.
_OFFER_CHANGED, _OFFER_VALUE, _TIE_CHANGED, _TIE_VALUE, _UNDEFINED = (
    np.uint32(1 << bit_index) for bit_index in range(EVENT_BITS, WORD_BITS)
)
# Up to this many words, a vectorized pass over all of them is faster than a gather or a scatter.
MAX_SCANNED_WORDS = 10
# A GPU reads a loop's condition back to the host unless the loop's length is known when it is compiled.
EVENTS_PER_CONDITION = 32

# The packed adjacency, the packed offers, and whether a utility has been NaN.
type State = tuple[PackedAdjacency, Array, Array]


def make_event_loop(
    backend: Backend,
    resolver: OfferResolver,
    sample_event: Callable[[Array, Array], Array],
    utilities: Utilities,
    bias: Array,
    keys: ChainKeys,
) -> Callable[[State, Array, Array], State]:
    """Returns a function `run_events(state, counts, interval_index)` that runs `counts` candidate events per lane.

    `interval_index` enters the random counter, so it must differ between calls. `bias` is the log-odds offset of the
    reference measure, and is added to every gain. The norm acts only through its rule, not through its offset.
    """
    n, evaluate_choice = resolver.terms.n, _make_choice_function(backend, resolver, utilities, bias)

    def run_events(state: State, counts: Array, interval_index: Array) -> State:
        def run_step(
            index: Array, carry: tuple[PackedAdjacency, Array, Array, Array]
        ) -> tuple[PackedAdjacency, Array, Array, Array]:
            rows, offers, previous_word, word = carry
            rows, offers = _apply_outcome(resolver, rows, offers, _decode_event(previous_word, n), word)
            random_bits, *event_words, _ = prng.generate_words(keys, [interval_index, index], 3)
            outcome = _sample_outcome(resolver, evaluate_choice, rows, offers, _decode_event(word, n), random_bits)
            next_event = jnp.where(index < counts, sample_event(*event_words), ZERO)
            return rows, offers, word, next_event | outcome | word & _UNDEFINED

        def run_step_block(index: Array, carry: Any) -> Any:
            step_indices = index * EVENTS_PER_CONDITION + jnp.arange(EVENTS_PER_CONDITION, dtype=jnp.int32)
            return lax.scan(lambda carry, index: (run_step(index, carry), None), carry, step_indices)[0]

        # The first step only draws an event, and the last only writes one.
        step_count, initial_word = counts.max() + 2, jnp.where(state[2], _UNDEFINED, ZERO)
        body, step_count = (
            (run_step, step_count)
            if backend.has_dynamic_loops
            else (run_step_block, -(-step_count // EVENTS_PER_CONDITION))
        )
        rows, offers, _, word = lax.fori_loop(jnp.int32(0), step_count, body, (*state[:2], initial_word, initial_word))
        return rows, offers, word & _UNDEFINED != 0

    return run_events


def _decode_event(word: Array, n: int) -> Event:
    return Event.from_code(word & _OFFER_CHANGED - ONE, n)


def _make_choice_function(
    backend: Backend, resolver: OfferResolver, utilities: Utilities, bias: Array
) -> Callable[..., tuple[Array, Any]]:
    """Returns a function of (dyad, slot, logistic_variate) that evaluates the controller's choice.

    It returns whether the controller's gain from the tie exceeds the variate, and whether the gain is undefined.
    """
    may_be_infinite = utilities.function is None and bool(resolver.terms.whole_graph_statistics)
    if utilities.function is None and len(utilities.theta) == 1 and not may_be_infinite:
        conditional = FullConditional.from_terms(backend, resolver.terms, utilities.theta[0], lambda _: bias)
        return lambda dyad, _, logistic_variate: (conditional.exceeds_variate(dyad, logistic_variate), False)
    compute_gain = utilities.make_gain_function(backend, resolver.terms)

    def evaluate_choice(dyad: Dyad, slot: Array, logistic_variate: Array) -> tuple[Array, Array]:
        agent = jnp.maximum(gather(resolver.lists[..., None], dyad.i, dyad.j, slot), 0).astype(jnp.uint32)
        gain = compute_gain(dyad, jnp.broadcast_to(agent, slot.shape))
        return gain + bias > logistic_variate, ~jnp.isfinite(gain) if may_be_infinite else jnp.isnan(gain)

    return evaluate_choice


def _sample_outcome(
    resolver: OfferResolver,
    evaluate_choice: Callable[..., Any],
    rows: PackedAdjacency,
    offers: Array,
    event: Event,
    random_bits: Array,
) -> Array:
    """Returns the flags that describe the outcome of `event` in each lane."""
    i, j, slot = event
    first_bit = _get_first_bit_index(resolver, event)
    offer_mask = np.uint32(2 ** min(resolver.bits_per_tie, WORD_BITS) - 1)
    word_indices = range(bitset.count_words(resolver.slot_count))
    tie_offers = tuple(
        _gather_word(offers, first_bit // WORD_BITS + w) >> first_bit % WORD_BITS & offer_mask for w in word_indices
    )
    is_tied_if_offered = resolver.is_tied(
        bitset.union(tie_offers, bitset.make_singleton(slot, len(word_indices))), i, j
    )
    is_tied_if_withheld = resolver.is_tied(bitset.clear_bit(tie_offers, slot), i, j)
    is_pivotal = (is_tied_if_offered != is_tied_if_withheld) & (i != j)

    graph = Graph(rows, resolver.terms.directed)
    neighbors = (
        tuple(_gather_word(word, k) for word in rows) if graph.n <= MAX_SCANNED_WORDS else graph.get_row(k)
        for k in (i, j)
    )
    logistic_variate = jnp.where(is_pivotal, prng.compute_logistic_variate(random_bits), jnp.inf)
    is_tie_preferred, is_undefined = evaluate_choice(Dyad.from_rows(graph, i, j, *neighbors), slot, logistic_variate)
    # A choice that is not pivotal leaves the utility unchanged, so both options are equally likely.
    offer = jnp.where(is_pivotal, is_tie_preferred == is_tied_if_offered, random_bits & ONE != 0)
    is_offer_changed = (offer != bitset.test_bit(tie_offers, slot)) & (i != j)
    flags = {
        _OFFER_CHANGED: is_offer_changed,
        _OFFER_VALUE: offer,
        _TIE_CHANGED: is_offer_changed & is_pivotal,
        _TIE_VALUE: is_tie_preferred,
        _UNDEFINED: is_undefined & is_pivotal,
    }
    return reduce(or_, (jnp.where(is_set, flag, ZERO) for flag, is_set in flags.items()))


def _apply_outcome(
    resolver: OfferResolver, rows: PackedAdjacency, offers: Array, event: Event, word: Array
) -> tuple[PackedAdjacency, Array]:
    """Returns `rows` and `offers` updated with the outcome of `event`, which the flags in `word` describe."""

    def compute_increment(bit_index: Array, change_flag: Any, value_flag: Any) -> Array:
        return jnp.where(
            word & change_flag != 0,
            jnp.where(word & value_flag != 0, bitset.get_bit_mask(bit_index), -bitset.get_bit_mask(bit_index)),
            ZERO,
        )

    (i, j, slot), n = event, resolver.terms.n
    incoming_offset, bit_index = len(rows) - bitset.count_words(n), _get_first_bit_index(resolver, event) + slot
    entries = (j // WORD_BITS * n + i, j), ((incoming_offset + i // WORD_BITS) * n + j, i)
    rows = _scatter_add(
        rows, [(index, compute_increment(neighbor, _TIE_CHANGED, _TIE_VALUE)) for index, neighbor in entries]
    )
    return rows, _scatter_add(
        offers, [(bit_index // WORD_BITS, compute_increment(bit_index, _OFFER_CHANGED, _OFFER_VALUE))]
    )


def _get_first_bit_index(resolver: OfferResolver, event: Event) -> Array:
    """Returns the index of the first bit of the event's tie in the packed offers."""
    return (event.i * resolver.terms.n + event.j) * resolver.bits_per_tie


def _gather_word(words: Array, index: Array) -> Array:
    """Returns `words[index]` in each lane, for `words` of shape (word_count, lane_count)."""
    if len(words) > MAX_SCANNED_WORDS:
        return gather(words, index)
    selected = words[0]
    for k in range(1, len(words)):
        selected = jnp.where(index == k, words[k], selected)
    return selected


def _scatter_add(words: Array, updates: list[tuple[Array, Array]]) -> Array:
    """Returns `words` plus the `updates`, each a pair (index into a lane's flattened words, increment)."""
    word_count, lane_count = math.prod(words.shape[:-1]), words.shape[-1]
    if word_count <= MAX_SCANNED_WORDS:
        indices = np.arange(word_count, dtype=np.uint32).reshape(*words.shape[:-1], 1)
        return sum((jnp.where(indices == index, increment, ZERO) for index, increment in updates), words)
    flat = words.ravel()
    for index, increment in updates:
        flat = flat.at[compute_flat_index((word_count, lane_count), index)].add(
            increment, mode="promise_in_bounds", unique_indices=True
        )
    return flat.reshape(words.shape)
