"""The prosphoric array, which records whether each controller offers each tie, and its resolution into a graph.

Dense offers have shape (slot_count, n, n, lane_count), where a slot is an index into a tie's control list. Packed
offers give each tie `bits_per_tie` consecutive bits, a power of two.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import ONE, WORD_BITS, ZERO, PackedAdjacency, Row
from ergmjax.graphs.views import gather
from ergmjax.mcmc.categorical import TOTAL_WEIGHT, CategoricalTable
from ergmjax.model.model import Model
from ergmjax.model.norms.control import NO_AGENT, Control
from ergmjax.model.norms.rules import COUNT, FIRST, PATTERN, Rule
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.terms.base import STATIC
from ergmjax.terms.term_set import TermSet

_SHIFTS = np.arange(WORD_BITS, dtype=np.uint32)[:, None]


@register_dataclass
@dataclass(frozen=True, eq=False)
class OfferResolver:
    """A norm as a pytree for compiled code. It holds the outcome tables of the rule, but not the norm's offset."""

    terms: TermSet
    tally: str = field(metadata=STATIC)
    # The control lists, as in `Control.lists`.
    lists: Any
    # The concatenated outcome tables for every list length, as bits, and the start of each tie's table, which
    # broadcasts to (n, n, 1).
    outcomes: Any
    table_starts: Any

    @classmethod
    def from_norm(cls, model: Model, rule: Rule, control: Control) -> Self:
        starts = np.zeros(control.lists.shape[-1] + 1, np.uint32)
        starts[list(rule.outcomes)] = np.cumsum([0, *map(len, rule.outcomes.values())][:-1])
        outcomes = bitset.pack_on_host(np.concatenate(list(rule.outcomes.values()))[None, None]).ravel()
        table_starts = starts[control.lengths] if len(rule.outcomes) > 1 else np.zeros((1, 1), np.uint32)
        return cls(model.formula_terms, rule.tally, control.lists, outcomes, table_starts[..., None])

    @property
    def slot_count(self) -> int:
        return self.lists.shape[-1]

    @property
    def bits_per_tie(self) -> int:
        return 1 << (self.slot_count - 1).bit_length()

    @property
    def slot_mask(self) -> Array:
        """A mask (slot_count, n, n, 1) of the slots that hold a controller of a free dyad."""
        terms = self.terms
        free = terms.space.unpack_masks()[0]
        return (jnp.moveaxis(self.lists != NO_AGENT, -1, 0) & free)[..., None]

    def is_tied(self, offers: Row, i: Array, j: Array) -> Array:
        """Returns whether the packed `offers` of each lane's dyad (i, j) resolve into a tie."""
        tally = (
            bitset.popcount(offers) if self.tally == COUNT else offers[0] & ONE if self.tally == FIRST else offers[0]
        )
        return self._look_up_outcome(gather(self.table_starts, i, j) + tally.astype(jnp.uint32))

    @bounded_jit
    def resolve_ties(self, offers: Array) -> Array:
        """Returns the ties (n, n, lane_count) that dense `offers` give. Fixed dyads are False."""
        tally = (offers * Rule.get_tally_weights(self.tally, self.slot_count)[:, None, None, None]).sum(
            0, dtype=jnp.uint32
        )
        return self._look_up_outcome(self.table_starts + tally) & self.slot_mask[0]

    def resolve_graph(self, offers: Array) -> PackedAdjacency:
        """Returns the packed adjacency that dense `offers` give, including the fixed ties."""
        return self.terms.space.apply_fixed_dyads(
            bitset.pack(jnp.moveaxis(self.resolve_ties(offers), -1, 0), self.terms.directed)
        )

    def pack_offers(self, offers: Array) -> Array:
        padding = [(0, 0), (0, 0), (0, self.bits_per_tie - self.slot_count), (0, 0)]
        flat = lax.collapse(jnp.pad(jnp.moveaxis(offers, 0, 2), padding), 0, 3)
        words = jnp.pad(flat, [(0, -len(flat) % WORD_BITS), (0, 0)]).reshape(-1, WORD_BITS, flat.shape[-1])
        return jnp.where(words, ONE << _SHIFTS, ZERO).sum(1, dtype=jnp.uint32)

    def unpack_offers(self, packed: Array) -> Array:
        n, flat = self.terms.n, lax.collapse(packed[:, None] >> _SHIFTS & ONE != 0, 0, 2)
        offers = jnp.moveaxis(flat[: n * n * self.bits_per_tie].reshape(n, n, self.bits_per_tie, -1), 2, 0)
        return self.normalize_offers(offers[: self.slot_count])

    def normalize_offers(self, offers: Array) -> Array:
        """Returns dense `offers` with unused slots cleared. If undirected, the upper triangle is mirrored."""
        if not self.terms.directed:
            offers = jnp.where(jnp.tri(self.terms.n, dtype=bool)[..., None], offers.swapaxes(1, 2), offers)
        return offers & self.slot_mask

    def _look_up_outcome(self, index: Array) -> Array:
        word = self.outcomes[0] if len(self.outcomes) == 1 else self.outcomes.at[index // WORD_BITS].get(mode="clip")
        return word & bitset.get_bit_mask(index) != 0


def build_tally_weights(rule: Rule, slot_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns cumulative integer weights for sampling a tally given its outcome, and each list length's first row.

    Each length has two rows: the tallies that give no tie, and then those that give one.
    """
    first_rows = np.zeros(slot_count + 1, np.uint32)
    rows: list[np.ndarray] = []
    for length, outcomes in rule.outcomes.items():
        first_rows[length], patterns = len(rows), np.array(rule.count_patterns(length), object)
        for counts in (patterns * ~outcomes, patterns * outcomes):
            rows.append((counts.cumsum() * TOTAL_WEIGHT // counts.sum()).astype(np.uint32))
    return np.stack([np.pad(row, (0, max(map(len, rows)) - len(row)), "edge") for row in rows]), first_rows


@bounded_jit
def sample_offers(key: Array, resolver: OfferResolver, tally_weights: tuple[Array, Array], y: Array) -> Array:
    """Samples dense offers uniformly from those that resolve into the graphs `y`, of shape (n, n, lane_count)."""
    lengths = (resolver.lists != NO_AGENT).sum(-1, keepdims=True)
    keys = jax.random.split(key, resolver.slot_count + 1)
    tally = CategoricalTable(tally_weights[0]).draw_category(
        tally_weights[1][lengths] + y, jax.random.bits(keys[0], y.shape, jnp.uint32)
    )

    def sample_slot(remaining_tally: Array, slot: Array) -> tuple[Array, Array]:
        uniform = jax.random.uniform(keys[slot + 1], y.shape)
        if resolver.tally == PATTERN:
            return remaining_tally >> 1, remaining_tally & 1 != 0
        if resolver.tally == FIRST:
            return remaining_tally, jnp.where(slot == 0, remaining_tally != 0, uniform < 0.5)
        offer = uniform * (lengths - slot) < remaining_tally
        return remaining_tally - offer, offer

    return resolver.normalize_offers(lax.scan(sample_slot, tally, jnp.arange(resolver.slot_count))[1])


def find_previous_slots(before: Control, after: Control) -> np.ndarray:
    """Returns the slot that each controller of `after` had in the same tie's list in `before`, or NO_AGENT.

    The result broadcasts to (slot_count, n, n).
    """
    agent_indices = {agent: k for k, agent in enumerate(before.agents)}
    previous_agents = np.array([*(agent_indices.get(agent, NO_AGENT) for agent in after.agents), NO_AGENT])[after.lists]
    previous_slots = np.full(np.broadcast_shapes(previous_agents.shape, before.lists[..., :1].shape), NO_AGENT)
    for slot in range(before.lists.shape[-1]):
        previous_slots[(previous_agents == before.lists[..., [slot]]) & (previous_agents != NO_AGENT)] = slot
    return np.moveaxis(previous_slots, -1, 0)


@jax.jit
def remap_offers(offers: Array, previous_slots: Array) -> Array:
    """Returns dense `offers` rearranged into new control lists. A new controller makes no offer."""
    return (
        jnp.take_along_axis(offers, jnp.maximum(previous_slots, 0)[..., None], axis=0)
        & (previous_slots != NO_AGENT)[..., None]
    )
