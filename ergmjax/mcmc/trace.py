"""`sample_statistics`: the statistics and observables along Markov chains."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends import Backend, call_with_backend, resolve_backend
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import is_traced
from ergmjax.graphs.probing import MAX_EXACT_FLOAT32_INTEGER
from ergmjax.mcmc.batch import (
    broadcast_batch_shapes,
    describe_sampling_gradient,
    flatten_batch,
    pack_start_graphs,
    unflatten_batch,
    validate_key,
)
from ergmjax.mcmc.chains import DEFAULT_SWEEP_COUNT, resolve_start, run_tiled_chains
from ergmjax.mcmc.kernel import ChainState
from ergmjax.mcmc.prng import make_chain_keys
from ergmjax.mcmc.schedules import select_kernel, validate_schedule
from ergmjax.mcmc.tiling import map_over_tiles
from ergmjax.model.coefficients import is_valid_coefficient
from ergmjax.model.model import Model, check_model
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.batching import fold_vmap_into_batch
from ergmjax.runtime.compilation import WIDE_VECTOR_OPTIONS, tuned_jit
from ergmjax.runtime.devices import check_device_memory
from ergmjax.runtime.jax_internals import call_with_x64, reject_gradient, split_into_32_bits
from ergmjax.runtime.validation import validate_integer
from ergmjax.terms.base import STATIC

MAX_SWEEP_COUNT = 2**31 - 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trace:
    """The draws of `sample_statistics`, and the final state of its chains. It is a pytree.

    Attributes:
        statistics: The statistics (..., draw_count, p), in the order of the model's `names`.
        observables: density, centralization and the given observables by name, each (..., draw_count, *its shape).
        sweep_count: The number of sweeps (...) that each chain has run, including those of the traces it continues.
            It is -1 for a chain with an invalid argument.
        rows: The final graphs as bitsets, from which `start=trace` continues.
    """

    statistics: Any
    observables: dict[str, Any]
    sweep_count: Any
    rows: Any
    directed: bool = field(metadata=STATIC)


def sample_statistics(
    key: Array,
    model: Model,
    theta: Any,
    draw_count: int = 100,
    burn_in: Any = DEFAULT_SWEEP_COUNT,
    thinning: Any = 1,
    start: Any = "empty",
    *,
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
    schedule: str = "auto",
) -> Trace:
    """Runs one independent Gibbs chain for each coefficient vector, and returns the statistics of its draws.

    Draw k = 1, 2, ... is the graph after `burn_in + k * thinning` sweeps. The graphs stay bitsets, so the memory does
    not grow with `draw_count * n²`. The function is pure, and works under jit and vmap.

    Args:
        key: One JAX random key.
        model: The model. Its norm's offset is added to every tie's log-odds.
        theta: Coefficients (..., p), or a mapping from their names to arrays.
        draw_count: The number of draws of each chain. It is static under jit.
        burn_in: The number of sweeps to discard first.
        thinning: The number of sweeps from one draw to the next.
        start: As in `simulate`, or a `Trace`, whose chains then continue with new random numbers. With the same `key`
            and `burn_in=0`, the draws are those of an uninterrupted run.
        observables: Additional variables, by name: jax.numpy functions from one adjacency matrix to a number or array.
        schedule: As in `simulate`.

    Returns:
        A `Trace`, with the precision of `Model.statistics`, and no derivative. Where JAX traces the arguments, so that
        they cannot be validated, an invalid one gives draws of NaN.

    >>> sample_statistics(jax.random.key(0), Model("edges + triangle", n=5), np.zeros((3, 2))).statistics.shape
    (3, 100, 2)
    """
    check_model(model, "sample_statistics(key, model, theta)")
    key, theta, terms = validate_key(key), model.coefficients(theta), model.terms
    observable_set = ObservableSet.from_terms(terms, observables)
    if reserved := {"density", "centralization"} & set(observables or ()):
        raise ValueError(f"The trace already has an observable named {min(reserved)!r}: rename the observable.")
    validate_schedule(terms, schedule)
    draw_count = validate_integer("draw_count", draw_count, 1)
    burn_in, thinning = (
        value if is_traced(value) else np.int32(validate_integer(name, value, minimum))
        for name, value, minimum in (("burn_in", burn_in, 0), ("thinning", thinning, 1))
    )
    initial, start_time = _resolve_trace(start, model) if isinstance(start, Trace) else resolve_start(start, model)
    if not is_traced(start_time, burn_in, thinning):
        stop_time = int(np.max(start_time, initial=0)) + int(burn_in) + draw_count * int(thinning)
        validate_integer("A chain's total number of sweeps", stop_time, 0, MAX_SWEEP_COUNT)
    chain_count = math.prod(broadcast_batch_shapes(theta, initial.shape[:-2]))
    byte_count = chain_count * (24 * draw_count * observable_set.value_count + 12 * model.n * terms.word_count)
    check_device_memory(
        f"A trace of {chain_count:,} chains with {draw_count:,} draws", byte_count, "Use fewer chains or draws."
    )

    arguments = observable_set, key, theta, np.float32(model.offset), initial, start_time, burn_in, thinning
    options = resolve_backend(*arguments), draw_count, schedule, isinstance(start, Trace)
    parts, rows, sweep_count, is_exact = _sample_batch(*options, *arguments)
    if is_traced(parts):
        values = reject_gradient(parts[0], (theta, start, terms), describe_sampling_gradient("sample_statistics"))
    else:
        # Outside of 64-bit mode, JAX's arithmetic would round a JAX array again.
        values = parts[0] if is_exact else np.asarray(parts, float).sum(0)
        terms.check_finite(values[..., observable_set.statistic_slice])
    return Trace(*observable_set.split_values(values), sweep_count, rows, model.directed)


def _resolve_trace(trace: Trace, model: Model) -> tuple[Any, Any]:
    """Returns the packed graphs and the times at which the chains of `trace` continue under `model`."""
    if (trace.rows.shape[-2], trace.directed) != (model.n, model.directed):
        raise ValueError(
            f"start is a trace with n = {trace.rows.shape[-2]} and directed = {trace.directed}, but the model has "
            f"n = {model.n} and directed = {model.directed}."
        )
    if model.terms.space.has_fixed_dyads and not is_traced(trace.rows):
        rows = np.asarray(trace.rows).reshape(-1, *trace.rows.shape[-2:]).T
        model.terms.space.check_membership(bitset.unpack_on_host(rows), "The start trace")
    return trace.rows, trace.sweep_count


@partial(tuned_jit, static_count=4, cpu_options=WIDE_VECTOR_OPTIONS)
def _sample_batch(
    backend: Backend | None, draw_count: int, schedule: str, is_continued: bool, *arguments: Any
) -> tuple[Any, ...]:
    """Returns the draws, the final graphs and times, and whether the draws' first part has exact counts.

    The draws are a list of parts (..., draw_count, value_count), whose sum has double precision.
    """
    # Inside a caller's jit the start is a constant, and XLA would take seconds to constant-fold its validation.
    observable_set, key, theta, offset, initial, time, burn_in, thinning = lax.optimization_barrier(
        lax.stop_gradient(arguments)
    )
    terms, batch_shape = observable_set.terms, np.broadcast_shapes(theta.shape[:-1], initial.shape[:-2])
    rows, is_valid = (initial, time >= 0) if is_continued else pack_start_graphs(initial, terms.directed)
    is_valid &= is_valid_coefficient(theta).all(-1) & (burn_in >= 0) & (thinning >= 1)
    # A random start takes one more sweep, at time -1.
    first_count = burn_in + thinning - (0 if is_continued else time)
    sweep_counts = jnp.where(np.arange(draw_count) == 0, first_count, thinning).astype(jnp.int32)
    rows, time = flatten_batch(rows, batch_shape, 2), flatten_batch(jnp.int32(time), batch_shape, 0)
    if len(time):
        sample_lanes = fold_vmap_into_batch(partial(call_with_backend, backend, partial(_sample_lanes, schedule)))
        per_lane = rows, make_chain_keys(key, len(time)), time, flatten_batch(theta, batch_shape, 1)
        parts, (rows, _, time) = sample_lanes(per_lane, (observable_set, offset, sweep_counts))
    else:
        parts = (jnp.zeros((draw_count, observable_set.value_count, 0)),)
    parts = [
        jnp.where(is_valid[..., None, None], unflatten_batch(part.swapaxes(0, 1), batch_shape), jnp.nan)
        for part in parts
    ]
    time = jnp.where(is_valid, time.reshape(batch_shape), -1)
    is_exact = ~(abs(parts[0][..., observable_set.statistic_slice]) >= MAX_EXACT_FLOAT32_INTEGER).any()
    return parts, unflatten_batch(rows, batch_shape), time, is_exact | (len(parts) == 1)


def _sample_lanes(
    schedule: str, backend: Backend, per_lane: tuple[Array, ...], shared: tuple[Any, ...]
) -> tuple[Any, ChainState]:
    """Returns the observables (draw_count, value_count, chain_count) after each of `sweep_counts`, and the chains."""
    (*chains, theta), (observable_set, offset, sweep_counts) = per_lane, shared
    terms, observable_set = observable_set.terms, replace(observable_set, backend=backend).tabulate_weights()
    kernel = select_kernel(backend, terms, schedule, theta.shape[-1], is_short=True)

    def measure_graphs(rows: Array) -> tuple[Array, ...]:
        if jax.enable_x64.value:
            return (observable_set(rows),)
        return call_with_x64(lambda observables, rows: split_into_32_bits(observables(rows)), observable_set, rows)

    def draw_observables(chains: ChainState, sweep_count: Array) -> tuple[ChainState, Any]:
        chains = run_tiled_chains(backend, terms, kernel, chains, theta, offset, sweep_count)
        return chains, map_over_tiles(measure_graphs, (chains.rows,), observable_set.choose_tile_size())

    return lax.scan(draw_observables, ChainState(*chains), sweep_counts)[::-1]
