"""`simulate`: one graph for each coefficient vector."""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ergmjax.backends import Backend, call_with_backend, resolve_backend
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_traced
from ergmjax.graphs.views import Graph
from ergmjax.mcmc.batch import (
    broadcast_batch_shapes,
    describe_sampling_gradient,
    flatten_batch,
    pack_start_graphs,
    validate_key,
)
from ergmjax.mcmc.chains import DEFAULT_SWEEP_COUNT, resolve_start, run_tiled_chains
from ergmjax.mcmc.kernel import ChainState
from ergmjax.mcmc.prng import make_chain_keys
from ergmjax.mcmc.schedules import select_kernel, validate_schedule
from ergmjax.model.coefficients import is_valid_coefficient
from ergmjax.model.model import Model, check_model, get_float_dtype
from ergmjax.runtime.batching import fold_vmap_into_batch
from ergmjax.runtime.compilation import WIDE_VECTOR_OPTIONS, tuned_jit
from ergmjax.runtime.devices import check_device_memory
from ergmjax.runtime.jax_internals import reject_gradient
from ergmjax.runtime.validation import validate_integer
from ergmjax.terms.term_set import TermSet


def simulate(
    key: Array,
    model: Model,
    theta: Any,
    sweeps: Any = DEFAULT_SWEEP_COUNT,
    start: Any = "empty",
    schedule: str = "auto",
) -> Float[Array, "*batch n n"]:
    """Runs one independent Gibbs chain for each coefficient vector, and returns the chains' last graphs.

    A Gibbs chain can stay in the phase where it started; `sweep` returns equilibrium values.

    Args:
        key: One JAX random key.
        model: The model. Its norm's offset is added to every tie's log-odds.
        theta: Coefficients (..., p), or a mapping from their names to arrays.
        sweeps: The number of Gibbs sweeps. Each updates every dyad once.
        start: "empty", "complete", "random", a Network, or graphs (..., n, n) that broadcast with `theta`.
        schedule: "sequential", "checkerboard", or "auto" for the faster one that is valid.

    Returns:
        Adjacency matrices of 0.0 and 1.0. Where JAX traces the arguments, so that they cannot be validated, an invalid
        coefficient or start gives a matrix of NaN. They have no derivative: `expectation` differentiates a mean.

    >>> import jax
    >>> simulate(jax.random.key(0), Model("edges + triangle", n=5), np.zeros((3, 2))).shape
    (3, 5, 5)
    """
    check_model(model, "simulate(key, model, theta)")
    theta = model.coefficients(theta)
    graphs = draw_graphs(key, model, theta, sweeps, start, schedule)
    return reject_gradient(graphs, (theta, start, model.terms), describe_sampling_gradient("simulate"))


def draw_graphs(key: Array, model: Model, theta: Any, sweeps: Any, start: Any, schedule: str = "auto") -> Array:
    """Returns the result of `simulate` for validated `theta`. Differentiation treats it as a constant."""
    graphs, start_time = resolve_start(start, model)
    validate_schedule(model.terms, schedule)
    if not is_traced(sweeps):
        sweeps = np.int32(validate_integer("sweeps", sweeps, 0))
    chain_count = math.prod(broadcast_batch_shapes(theta, graphs.shape[:-2]))
    # The result is dense, and the computation holds three packed copies of it.
    byte_count = chain_count * model.n * (model.n * get_float_dtype(theta).itemsize + 12 * model.terms.word_count)
    check_device_memory(
        f"A batch of {chain_count:,} graphs on {model.n:,} nodes", byte_count, "Simulate fewer at a time, or use sweep."
    )
    arguments = model.terms, validate_key(key), theta, graphs, np.float32(model.offset), start_time, sweeps
    samples = _simulate(resolve_backend(*arguments), schedule, *arguments)
    if model.terms.whole_graph_statistics and not is_traced(samples) and np.isnan(samples[..., 0, 0]).any():
        raise model.terms.make_non_finite_error()
    return samples


@partial(tuned_jit, static_count=2, cpu_options=WIDE_VECTOR_OPTIONS)
def _simulate(
    backend: Backend | None,
    schedule: str,
    terms: TermSet,
    key: Array,
    theta: Array,
    graphs: Array,
    offset: Array,
    start_time: Array,
    sweep_count: Array,
) -> Array:
    """Returns dense graphs (*batch_shape, n, n), with NaN for each chain whose input or final statistic is invalid."""
    n, batch_shape = terms.n, np.broadcast_shapes(theta.shape[:-1], graphs.shape[:-2])
    chain_count = math.prod(batch_shape)
    if chain_count == 0:
        return jnp.zeros((*batch_shape, n, n), get_float_dtype(theta))
    # Inside a caller's jit the start is a constant, and XLA would take seconds to constant-fold its validation.
    terms, theta, graphs = lax.optimization_barrier(lax.stop_gradient((terms, theta, graphs)))
    rows, is_valid = pack_start_graphs(graphs, terms.directed)
    is_valid &= is_valid_coefficient(theta).all(-1) & (sweep_count >= 0)
    rows = fold_vmap_into_batch(partial(call_with_backend, backend, partial(_run_batch, schedule)))(
        (flatten_batch(rows, batch_shape, 2), make_chain_keys(key, chain_count), flatten_batch(theta, batch_shape, 1)),
        (terms, offset, start_time, sweep_count),
    )
    for index in terms.whole_graph_statistics:
        is_valid &= jnp.isfinite(terms.statistics_by_index[index].compute_value(Graph(rows, terms.directed))).reshape(
            batch_shape
        )
    return jnp.where(
        is_valid[..., None, None], bitset.unpack(rows, get_float_dtype(theta)).reshape(*batch_shape, n, n), jnp.nan
    )


def _run_batch(schedule: str, backend: Backend, per_lane: tuple[Array, ...], shared: tuple[Any, ...]) -> Array:
    (rows, chain_keys, theta), (terms, offset, start_time, stop_time) = per_lane, shared
    kernel = select_kernel(backend, terms, schedule, theta.shape[-1], is_short=True)
    chains = ChainState(rows, chain_keys, jnp.int32(start_time))
    return run_tiled_chains(backend, terms, kernel, chains, theta, offset, jnp.int32(stop_time - start_time)).rows
