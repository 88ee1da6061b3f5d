"""Validation of dense adjacency matrices: an error for concrete values, and a boolean mask for traced ones."""

from functools import reduce
from operator import or_
from typing import Any

import jax
import numpy as np
from jax import Array


def is_traced(*values: Any) -> bool:
    """Returns whether any leaf of the pytrees `values` is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def has_labels(matrix: Any) -> bool:
    """Returns whether `matrix` has node labels, as a Network, a data frame and a NetworkX graph do."""
    return any(hasattr(matrix, attribute) for attribute in ("labels", "columns", "nodes"))


def to_real_array(values: Any, name: str) -> Any:
    """Returns `values` as a real array: a JAX array if it contains a tracer, and otherwise a NumPy array."""
    try:
        array = jax.numpy.asarray(values) if is_traced(values) else np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if not any(jax.dtypes.issubdtype(array.dtype, dtype) for dtype in (np.bool_, np.integer, np.floating)):
        raise ValueError(f"{name} must be an array of real numbers, not of {array.dtype}.")
    return array


def validate_graphs(y: Any, n: int, directed: bool, name: str) -> Any:
    """Returns `y` as an array (..., n, n). Raises ValueError if it is concrete and not an adjacency matrix."""
    y = to_real_array(y, name)
    if y.shape[-2:] != (n, n):
        raise ValueError(f"{name} must have shape (..., {n}, {n}) for a model on {n} nodes, not {y.shape}.")
    if not is_traced(y):
        for problem, is_invalid in _find_invalid_entries(y, directed).items():
            if is_invalid.any():
                entry = tuple(int(index) for index in np.unravel_index(is_invalid.argmax(), is_invalid.shape))
                raise ValueError(f"{name} {problem}: entry {entry} is {y[entry]}.")
    return y


def is_graph(y: Array, directed: bool) -> Array:
    """Returns whether each matrix of `y` (..., n, n) is a valid adjacency matrix, with shape (...)."""
    return ~reduce(or_, _find_invalid_entries(y, directed).values()).any((-2, -1))


def _find_invalid_entries(y: Any, directed: bool) -> dict[str, Any]:
    """Returns a mask of the offending entries of `y` for each error description."""
    invalid_entries = {
        "has a missing tie, which must be given a value first": y != y,
        "must contain only 0 and 1": (y != 0) & (y != 1),
        "must have no self-ties, so its diagonal must be 0": (y != 0) & np.eye(y.shape[-1], dtype=bool),
    }
    if not directed:
        invalid_entries["is asymmetric, but an undirected graph must be symmetric"] = y != y.swapaxes(-1, -2)
    return invalid_entries


def get_dyad_indices(n: int, directed: bool) -> tuple[np.ndarray, ...]:
    """Returns the dyads' row and column indices in row-major order. Undirected dyads have row < column."""
    return np.divmod(np.flatnonzero(~(np.eye if directed else np.tri)(n, dtype=bool)), n)


def select_dyads(matrices: Any, directed: bool) -> Any:
    """Returns the dyads' entries of `matrices` (n, n, ...), with shape (dyad_count, ...)."""
    return matrices[get_dyad_indices(len(matrices), directed)]
