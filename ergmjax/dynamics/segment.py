"""A segment of the choice process: a period in which the norm, the utilities and the rates are constant."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends import Backend, call_with_backend, resolve_backend
from ergmjax.dynamics.events import (
    MAX_EVENT_COUNT,
    UniformizedEventSampler,
    check_event_encoding,
    compute_slot_rates,
    sample_event_counts,
)
from ergmjax.dynamics.kernel import State, make_event_loop
from ergmjax.dynamics.offers import OfferResolver, build_tally_weights, find_previous_slots, remap_offers, sample_offers
from ergmjax.dynamics.utilities import Utilities
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_traced
from ergmjax.mcmc.tiling import map_over_tiles
from ergmjax.model.coefficients import is_valid_coefficient
from ergmjax.model.model import Model
from ergmjax.model.norms.control import Control
from ergmjax.model.norms.norm import to_norm
from ergmjax.model.norms.offsets import resolve_control
from ergmjax.model.norms.rules import Rule
from ergmjax.runtime.batching import fold_vmap_into_batch
from ergmjax.runtime.compilation import WIDE_VECTOR_OPTIONS, tuned_jit
from ergmjax.runtime.program_cache import bounded_jit


@dataclass(frozen=True)
class ProcessSegment:
    rule: Rule
    control: Control
    resolver: OfferResolver
    utilities: Utilities
    rates: Any
    bias: float

    @classmethod
    def from_model(cls, model: Model, theta: Any, rates: Any) -> Self:
        norm = to_norm(model.norm)
        control = resolve_control(norm, model.context)
        check_event_encoding(model.n, control.lists.shape[-1])
        resolver = OfferResolver.from_norm(model, norm.rule, control)
        utilities = Utilities.from_argument(theta, model, control)
        return cls(
            norm.rule, control, resolver, utilities, compute_slot_rates(rates, model, control), model.reference_offset
        )

    def sample_offers(self, key: Array, y: Array) -> Array:
        return sample_offers(key, self.resolver, build_tally_weights(self.rule, self.resolver.slot_count), y)

    def transfer_offers(self, key: Array, previous: Self, offers: Array, keep: str) -> Array:
        """Returns this segment's initial offers, given the final `offers` of `previous`, which has another norm."""
        if keep == "ties":
            return self.sample_offers(key, previous.resolver.resolve_ties(offers))
        return remap_offers(offers, find_previous_slots(previous.control, self.control))

    def run_intervals(
        self,
        key: Array,
        segment_index: int,
        offers: Array,
        batch: tuple[int, ...],
        durations: Any,
        records_offers: bool,
    ) -> Any:
        """Runs consecutive intervals of the given `durations` from dense `offers`, with one lane or one per history.

        Returns the records and the final offers. The record after each interval holds the packed adjacency, whether the
        history is undefined, and the offers if `records_offers`.
        """
        means = _compute_mean_counts(self.resolver, self.rates, durations)
        if not is_traced(means) and not (max_mean_count := np.max(np.asarray(means))) <= MAX_EVENT_COUNT:
            raise ValueError(
                f"About {max_mean_count:.1g} events lie between two consecutive times, above the limit of "
                f"{MAX_EVENT_COUNT:.0g}. Reduce times or rates, or add intermediate times."
            )
        keys, counts, are_means_valid = sample_event_counts(key, segment_index, means, math.prod(batch))
        shared = self.resolver, self.rates, np.float32(self.bias)
        arguments = offers, self.utilities, (keys, counts), are_means_valid, shared
        return _run_batch(resolve_backend(*arguments), batch, records_offers, *arguments)


@bounded_jit
def _compute_mean_counts(resolver: OfferResolver, rates: Array, durations: Array) -> Array:
    return lax.stop_gradient(UniformizedEventSampler(resolver, rates).rate * durations).astype(jnp.float32)


@partial(tuned_jit, static_count=3, cpu_options=WIDE_VECTOR_OPTIONS)
def _run_batch(
    backend: Backend | None,
    batch: tuple[int, ...],
    records_offers: bool,
    offers: Array,
    utilities: Utilities,
    keys_and_counts: tuple[Array, Array],
    are_means_valid: Array,
    shared: Any,
) -> Any:
    """Moves the batch to the last axis, and runs the histories in tiles."""
    utilities, shared = lax.optimization_barrier(lax.stop_gradient((utilities, shared)))
    core_shape, history_count = utilities.theta.shape[-2:], math.prod(batch)
    theta = jnp.moveaxis(
        jnp.broadcast_to(utilities.theta, batch + core_shape).reshape(history_count, *core_shape), 0, -1
    )
    per_lane = (
        jnp.broadcast_to(offers, (*offers.shape[:-1], history_count)),
        theta.astype(jnp.float32 if utilities.function is None else float),
        *keys_and_counts,
        ~(are_means_valid & is_valid_coefficient(theta).all((0, 1))),
    )
    run_tiles = partial(_run_tiles, replace(utilities, theta=None), records_offers)
    return fold_vmap_into_batch(partial(call_with_backend, backend, run_tiles))(per_lane, shared)


def _run_tiles(
    template: Utilities, records_offers: bool, backend: Backend, per_lane: tuple[Array, ...], shared: Any
) -> Any:
    """Runs the histories in tiles. `template` has no `theta`, because that is part of `per_lane`."""
    resolver, rates, bias = shared
    sample_event, terms = UniformizedEventSampler(resolver, rates).make_sampler(), resolver.terms

    def run_tile(offers: Array, theta: Array, keys: Array, counts: Array, is_undefined: Array) -> Any:
        run_events = make_event_loop(backend, resolver, sample_event, replace(template, theta=theta), bias, keys)

        def run_interval(state: State, interval: tuple[Array, Array]) -> tuple[State, Any]:
            rows, packed, is_undefined = state = run_events(state, *interval)
            return state, (
                rows[: bitset.count_words(terms.n)],
                is_undefined,
                resolver.unpack_offers(packed) if records_offers else None,
            )

        offers = resolver.normalize_offers(offers)
        start = resolver.resolve_graph(offers), resolver.pack_offers(offers), is_undefined
        (_, packed, _), records = lax.scan(run_interval, start, (counts, jnp.arange(len(counts))))
        return records, resolver.unpack_offers(packed)

    gathered_bytes = terms.n**2 * (resolver.bits_per_tie / 8 if template.function is None else 4)
    return map_over_tiles(run_tile, per_lane, backend.choose_tile_size(terms, gathered_bytes))
