"""The arguments of the pure samplers: their validation, and their conversion to one lane for each chain."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_graph


def validate_key(key: Any) -> Array:
    """Returns `key`, or raises ValueError unless it is a single typed or raw JAX random key."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", ())
    is_typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if not (shape == () if is_typed else dtype == np.uint32 and len(shape) == 1):
        raise ValueError("key must be one JAX random key, such as jax.random.key(0). For several keys, use jax.vmap.")
    return key


def describe_sampling_gradient(function_name: str) -> str:
    """Returns the error message for an attempt to differentiate the samples of `function_name`."""
    return (
        f"The graphs that {function_name} draws have no derivative with respect to its arguments. For the derivative "
        "of a mean at equilibrium, use ergmjax.expectation. To treat the graphs as constants, wrap the arguments that "
        "are being differentiated in jax.lax.stop_gradient."
    )


def broadcast_batch_shapes(theta: Array, start_batch_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape of the batch of chains, or raises ValueError."""
    try:
        return np.broadcast_shapes(theta.shape[:-1], start_batch_shape)
    except ValueError:
        raise ValueError(
            f"The start graphs, with the batch shape {start_batch_shape}, do not broadcast with theta, of shape "
            f"{theta.shape}."
        ) from None


def pack_start_graphs(graphs: Array, directed: bool) -> tuple[Array, Array]:
    """Returns `graphs` (..., n, n) as packed rows (..., n, word_count), and whether each is an adjacency matrix."""
    rows = bitset.pack(graphs.reshape(-1, *graphs.shape[-2:]), directed).T
    return rows.reshape(*graphs.shape[:-1], rows.shape[-1]), is_graph(graphs, directed)


def flatten_batch(array: Array, batch_shape: tuple[int, ...], core_ndim: int) -> Array:
    """Broadcasts `array` to (*batch_shape, *core_shape), and returns it as (*reversed(core_shape), chain_count)."""
    core_shape = array.shape[array.ndim - core_ndim :]
    return jnp.broadcast_to(array, batch_shape + core_shape).reshape(math.prod(batch_shape), *core_shape).T


def unflatten_batch(array: Array, batch_shape: tuple[int, ...]) -> Array:
    """Inverts `flatten_batch`."""
    return array.T.reshape(batch_shape + array.T.shape[1:])
