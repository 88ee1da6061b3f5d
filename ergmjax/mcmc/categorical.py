"""Branch-free sampling from categorical distributions."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from ergmjax.graphs.bitset import ZERO
from ergmjax.graphs.views import gather

# The integer weight that corresponds to probability 1.
TOTAL_WEIGHT = 2**30


@register_dataclass
@dataclass(frozen=True)
class CategoricalTable:
    """One categorical distribution per row. The weights are integers, so `get_probability` matches the draws exactly.

    The weight that remains of `TOTAL_WEIGHT` belongs to a null outcome.
    """

    cumulative_weights: Array  # (row_count, category_count)

    @classmethod
    def from_probabilities(cls, probabilities: Array) -> Self:
        # The factor 0.999 keeps rounding errors from pushing a row's sum above TOTAL_WEIGHT.
        return cls(lax.associative_scan(jnp.add, (0.999 * TOTAL_WEIGHT * probabilities).astype(jnp.uint32), axis=1))

    def draw_category(self, rows: Array, random_words: Array) -> Array:
        """Returns a category for each random word, by binary search. The null outcome is `category_count`."""
        category_count = self.cumulative_weights.shape[1]
        variate, category = random_words % np.uint32(TOTAL_WEIGHT), jnp.zeros_like(random_words)
        for power in reversed(range(category_count.bit_length())):
            candidate = category + np.uint32(1 << power)
            is_reached = self.cumulative_weights.at[rows, candidate - 1].get(mode="clip") <= variate
            category = jnp.where(is_reached & (candidate <= category_count), candidate, category)
        return category

    def get_probability(self, row: Array, category: Array) -> Array:
        indices = category, jnp.maximum(category, 1) - 1
        upper, lower = (gather(self.cumulative_weights[..., None], row, index) for index in indices)
        return (upper - jnp.where(category > 0, lower, ZERO)).astype(jnp.float32) / TOTAL_WEIGHT
