"""Partitioning of a batch of chains into tiles that suit the hardware. Each chain is one lane of the last axis."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ergmjax.backends.base import SIMD_LANE_COUNT

MAX_UNROLLED_SUM_LENGTH = 16


def map_over_tiles(function: Callable[..., Any], arrays: tuple[Any, ...], max_tile_size: int) -> Any:
    """Returns `function(*arrays)`, evaluated one tile at a time.

    Inputs and outputs are pytrees with the lanes on the last axis. A scalar input is shared by all lanes.
    """
    lane_count = jax.tree.leaves(arrays)[0].shape[-1]
    tile_count = max(1, -(-lane_count // max_tile_size))
    alignment = min(SIMD_LANE_COUNT, max_tile_size)
    aligned_size = -(-lane_count // (tile_count * alignment)) * alignment
    tile_size = min(lane_count, max_tile_size) if lane_count < 4 else aligned_size

    def split_tiles(array: Array) -> Array:
        if not jnp.ndim(array):
            return jnp.full(tile_count, array)
        # The padding repeats the last lane, so that it is no denser and therefore no slower.
        padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, tile_count * tile_size - lane_count)], mode="edge")
        return jnp.moveaxis(padded.reshape(*array.shape[:-1], tile_count, tile_size), -2, 0)

    def join_tiles(array: Array) -> Array:
        return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], tile_count * tile_size)[..., :lane_count]

    return jax.tree.map(join_tiles, lax.map(lambda tile: function(*tile), jax.tree.map(split_tiles, arrays)))


def compute_lane_dot(coefficients: Array, statistics: Array) -> Array:
    """Returns each lane's dot product over the first axis."""
    # A short sum is unrolled, because XLA's CPU reductions over a short axis are slow.
    products = coefficients * statistics
    return reduce(add, products) if len(products) <= MAX_UNROLLED_SUM_LENGTH else products.sum(0)
