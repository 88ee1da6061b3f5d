"""The equilibrium mean of an observable, as a pure and differentiable function."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.equilibrium.annealed import DEFAULT_EFFORT, validate_annealing_size
from ergmjax.equilibrium.enumeration import decode_graphs, make_graph_code
from ergmjax.equilibrium.weighted_draws import BASE_PARTICLE_COUNT, draw_unweighted_graphs
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.functions import call_in_full_precision, trace_closure
from ergmjax.graphs.probing import check_closure_indices
from ergmjax.graphs.views import Graph
from ergmjax.mcmc.batch import validate_key
from ergmjax.mcmc.simulate import draw_graphs
from ergmjax.model.coefficients import is_valid_coefficient
from ergmjax.model.model import Model, check_model, get_float_dtype
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.devices import check_device_memory, use_secondary_cpu_client
from ergmjax.runtime.executor import Executor
from ergmjax.runtime.jax_internals import call_with_x64
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.runtime.validation import validate_integer
from ergmjax.terms.term_set import TermSet
from ergmjax.terms.whole_graph import NonFiniteStatisticError

# The mean is exact if the adjacency matrices of all graphs have at most this many entries in total.
MAX_ENUMERATED_ENTRIES = 2**21


def expectation(key: Array, model: Model, theta: Any, observable: Callable[[Array], Any], draws: int = 4096) -> Any:
    """Returns the equilibrium mean of `observable`, or NaN at points that fail the convergence diagnostics.

    It is differentiable in θ, in covariates given to `Model.replace`, and in arrays captured by `observable`.

    Args:
        key: One JAX random key.
        model: The model, on at most 256 nodes unless its dyads are independent.
        theta: Coefficients (..., p), or a mapping from their names to arrays.
        observable: A function in jax.numpy from one adjacency matrix to an array. The result is (..., *its shape).
        draws: The number of graphs to average over. It is unused on very few nodes, where the mean is exact.

    >>> round(float(expectation(jax.random.key(0), Model("edges", n=3), [0.0], jnp.mean)), 4)
    0.3333
    """
    check_model(model, "expectation(key, model, theta, observable)")
    key, theta, draws = validate_key(key), jnp.asarray(model.coefficients(theta)), validate_integer("draws", draws, 2)
    terms, dtype, batch_shape = model.terms, get_float_dtype(theta), theta.shape[:-1]
    program = trace_closure("observable", observable, model.n)
    check_closure_indices("The observable", program, model.directed)
    shape, theta = program.out_avals[0].shape, theta.reshape(-1, len(model.names)).astype(dtype)

    def evaluate_observable(rows: PackedAdjacency) -> Array:
        return jax.vmap(partial(call_in_full_precision, observable))(bitset.unpack(rows, dtype)).astype(dtype)

    if model.n**2 << terms.space.count_free_dyads() <= MAX_ENUMERATED_ENTRIES:
        rows = _enumerate_graphs(terms, make_graph_code(terms))
        means = jax.vmap(_compute_mean, (None, None, 0, None, None))(
            terms, model.offset, theta, rows, evaluate_observable(rows)
        )
    else:
        byte_count = len(theta) * draws * model.n**2 * dtype.itemsize
        check_device_memory(
            f"{len(theta) * draws:,} graphs on {model.n:,} nodes", byte_count, "Use fewer draws or points."
        )
        rows, resolved = _draw_equilibrium_graphs(key, model, lax.stop_gradient(theta), draws)
        means = jax.vmap(lambda theta, rows: _compute_mean(terms, None, theta, rows, evaluate_observable(rows)))(
            theta, rows
        )
        # Multiplying by NaN also makes the gradients NaN.
        means *= jnp.where(resolved, 1, jnp.nan).astype(dtype).reshape(-1, *[1] * len(shape))
    return means.reshape(*batch_shape, *shape)


_enumerate_graphs = bounded_jit(
    lambda terms, code: decode_graphs(terms, code, jnp.arange(2 ** len(code.dyads), dtype=jnp.uint32))
)


@bounded_jit
def _compute_mean(terms: TermSet, offset: Array | None, theta: Array, rows: PackedAdjacency, values: Array) -> Array:
    """Returns the mean of `values` under the model, where `rows` is the set of all graphs.

    If `offset` is None, `rows` are draws at `theta` instead. Their weights are then equal, but have the derivatives of
    importance weights.
    """

    # The derivative is a covariance, which single precision loses unless both of its factors are centred.
    def centre_statistics(terms: TermSet, rows: PackedAdjacency) -> Array:
        statistics = ObservableSet(terms).compute_statistics(rows)
        return (statistics - statistics.mean(1, keepdims=True)).astype(theta.dtype)

    log_weight = jnp.matmul(theta, call_with_x64(centre_statistics, terms, rows), precision="highest")
    log_weight += (
        -lax.stop_gradient(log_weight) if offset is None else offset * Graph(rows, terms.directed).count_ties()
    )
    compute_average = partial(jnp.tensordot, jax.nn.softmax(log_weight), axes=1, precision="highest")
    centre = jnp.nan_to_num(lax.stop_gradient(compute_average(values)), posinf=0, neginf=0)
    return centre + compute_average(values - centre)


def _draw_equilibrium_graphs(key: Array, model: Model, theta: Array, draws: int) -> tuple[Array, Array]:
    """Returns `draws` packed graphs for each row of `theta`, and whether each point is resolved."""
    terms = model.terms
    if terms.is_dyad_independent:
        y = draw_graphs(key, model, jnp.repeat(theta[:, None], draws, axis=1), sweeps=1, start="empty")
        return jax.vmap(partial(bitset.pack, directed=terms.directed))(y), is_valid_coefficient(theta).all(1)
    validate_annealing_size(terms.n)
    shapes = jax.ShapeDtypeStruct((terms.word_count, terms.n, draws), np.uint32), jax.ShapeDtypeStruct((), bool)
    return _anneal_on_host(shapes, model.offset, lax.stop_gradient(terms), theta, key)


@partial(bounded_jit, static_argnums=(0, 1))
def _anneal_on_host(shapes: Any, offset: float, terms: TermSet, theta: Array, key: Array) -> tuple[Array, Array]:
    """Anneals each point in a host callback, because the choice of the paths to refine cannot be traced."""

    def anneal_point(terms: TermSet, theta: Any, seed: Array) -> tuple[np.ndarray, Any]:
        terms, theta, draws = jax.tree.map(np.asarray, terms), np.asarray(theta, float), shapes[0].shape[-1]
        if is_valid_coefficient(theta).all() and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(terms)):
            level = min(((draws - 1) // BASE_PARTICLE_COUNT).bit_length() + 1, DEFAULT_EFFORT)
            with suppress(NonFiniteStatisticError), use_secondary_cpu_client(), Executor.open() as executor:
                return draw_unweighted_graphs(terms, offset, theta, draws, int(seed), level, executor.create_context())
        return np.zeros(shapes[0].shape, np.uint32), np.False_

    def call_host(point: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.pure_callback(anneal_point, shapes, terms, *point, vmap_method="sequential")

    return lax.map(call_host, (theta, jax.random.bits(key, (len(theta),), jnp.uint32)))
