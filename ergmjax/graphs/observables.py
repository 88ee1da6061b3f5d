"""Density and centralization. In a directed graph, a node's degree is the mean of its in- and out-degree."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float


def density(y: ArrayLike) -> Float[Array, "*batch"]:
    """Returns the fraction of dyads that are tied. `y` has shape (..., n, n), and the result has shape (...)."""
    return compute_density_from_degrees(_compute_degrees(y))


def centralization(y: ArrayLike) -> Float[Array, "*batch"]:
    """Returns Freeman's degree centralization, which is 1 for a star and NaN for fewer than 3 nodes.

    `y` has shape (..., n, n), and the result has shape (...). A directed graph is measured by total degree, relative to
    a star of mutual ties.
    """
    return compute_centralization_from_degrees(_compute_degrees(y))


def compute_density_from_degrees(degrees: Float[Array, "n *batch"]) -> Float[Array, "*batch"]:
    n = len(degrees)
    return degrees.sum(0) / (n * (n - 1))


def compute_centralization_from_degrees(degrees: Float[Array, "n *batch"]) -> Float[Array, "*batch"]:
    n = len(degrees)
    return (n * degrees.max(0) - degrees.sum(0)) / ((n - 1) * (n - 2) or jnp.nan)


def _compute_degrees(y: ArrayLike) -> Array:
    y = jnp.asarray(y)
    return jnp.moveaxis(y.sum(-1, dtype=float) + y.sum(-2, dtype=float), -1, 0) / 2
