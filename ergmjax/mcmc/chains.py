"""Markov chains on packed graphs, at fixed coefficients."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends import Backend
from ergmjax.graphs.adjacency import is_traced
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.views import Graph
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.kernel import ChainState, Kernel, run_kernel
from ergmjax.mcmc.tiling import map_over_tiles
from ergmjax.model.model import Model
from ergmjax.runtime.validation import validate_choice
from ergmjax.terms.term_set import TermSet

DEFAULT_SWEEP_COUNT = 200
START_NAMES = ("empty", "complete", "random")


def resolve_start(start: Any, model: Model) -> tuple[Any, int]:
    """Returns the initial graphs (..., n, n) that `start` specifies, and the time of the first sweep.

    That time is -1 for "random" and 0 otherwise. A sweep at time -1 draws each free tie with probability 1/2.
    """
    if isinstance(start, str):
        name = validate_choice("start", start, START_NAMES)
        return ~np.eye(model.n, dtype=bool) & (name == "complete"), -(name == "random")
    graphs = model.validate_graphs(start, "The start graph")
    if not is_traced(graphs):
        model.terms.space.check_membership(graphs, "The start graph")
    return graphs, 0


def run_chains(
    backend: Backend, terms: TermSet, kernel: Kernel, chains: ChainState, theta: Array, offset: Array, sweep_count: Any
) -> ChainState:
    """Returns `chains` after `sweep_count` sweeps.

    `theta` has shape (statistic_count, chain_count or 1). The scalar `offset` is added to every tie's log-odds.
    """
    conditional = FullConditional.from_terms(backend, terms, theta, lambda _: jnp.float32(offset))

    def get_conditional(time: Array) -> FullConditional:
        return conditional.scale_log_odds((time >= 0).astype(jnp.float32))

    # If the dyads are independent, a Gibbs sweep does not depend on the previous graph, so only the last one is needed.
    is_memoryless = kernel.is_gibbs and terms.is_dyad_independent
    step_count = jnp.int32(jnp.minimum(sweep_count, 1) if is_memoryless else sweep_count)
    time = jnp.int32(chains.time + (sweep_count - step_count))
    chains = chains._replace(rows=terms.space.apply_fixed_dyads(chains.rows), time=time)
    return run_kernel(kernel, chains, get_conditional, step_count)[0]


def run_tiled_chains(
    backend: Backend, terms: TermSet, kernel: Kernel, chains: ChainState, theta: Array, offset: Array, sweep_count: Any
) -> ChainState:
    """Returns the result of `run_chains`, computed one tile of chains at a time. Each chain has its own `theta`."""
    tile_size = backend.choose_tile_size(terms)

    def run_tiles(chains: ChainState, theta: Array, sweep_count: Any) -> PackedAdjacency:
        def run_tile(chains: ChainState, theta: Array) -> PackedAdjacency:
            return run_chains(backend, terms, kernel, chains, theta, offset, sweep_count).rows

        return map_over_tiles(run_tile, (chains, theta), tile_size)

    # A tile takes as long as its slowest chain, so the chains are sorted by density, at doubling intervals.
    def sort_and_run(carry: tuple[PackedAdjacency, Array]) -> tuple[PackedAdjacency, Array]:
        rows, finished_count = carry
        order = jnp.argsort(Graph(rows, terms.directed).count_ties())
        count = jnp.minimum(finished_count + 1, sweep_count - finished_count)
        current = chains._replace(rows=rows, time=chains.time + finished_count)
        rows = run_tiles(current.select_chains(order), theta[:, order], count)
        return rows[..., jnp.argsort(order)], finished_count + count

    if backend.has_looped_neighbor_sums(terms) and theta.shape[-1] > tile_size:
        initial = terms.space.apply_fixed_dyads(chains.rows), jnp.int32(0)
        rows = lax.while_loop(lambda carry: carry[1] < sweep_count, sort_and_run, initial)[0]
    else:
        rows = run_tiles(chains, theta, sweep_count)
    return chains._replace(rows=rows, time=chains.time + sweep_count)
