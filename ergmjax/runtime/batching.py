"""A batching rule that merges the axis of a caller's vmap into the lane axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def fold_vmap_into_batch(function: Callable[[tuple[Array, ...], Any], Any]) -> Callable[[tuple[Array, ...], Any], Any]:
    """Returns `function(per_lane, shared)` with a vmap rule that adds lanes, which keeps the batch-minor layout.

    The arrays in `per_lane` and in the result have the lanes on their last axis. If the vmap also maps over `shared`,
    the rule falls back to a sequential loop.
    """
    folded_function = jax.custom_batching.custom_vmap(lambda per_lane, shared: function(per_lane, shared))

    @folded_function.def_vmap
    def apply_vmap(axis_size: int, is_batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def broadcast_axis(array: Array, has_axis: bool) -> Array:
            return array if has_axis else jnp.broadcast_to(array, (axis_size, *array.shape))

        def split_lanes(array: Array) -> Array:
            return jnp.moveaxis(array.reshape(*array.shape[:-1], axis_size, per_lane[0].shape[-1]), -2, 0)

        per_lane, shared = jax.tree.map(broadcast_axis, list(arguments), list(is_batched))
        if any(jax.tree.leaves(is_batched[1])):
            result = lax.map(lambda element: folded_function(*element), (per_lane, shared))
        else:
            merged = tuple(lax.collapse(jnp.moveaxis(array, 0, -2), array.ndim - 2) for array in per_lane)
            result = jax.tree.map(split_lanes, folded_function(merged, arguments[1]))
        return result, jax.tree.map(lambda _: True, result)

    return folded_function
