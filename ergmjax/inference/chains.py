"""Parallel chains with common coefficients, which the host steers through a schedule on its threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ergmjax.backends import CPU
from ergmjax.backends.base import SIMD_LANE_COUNT
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.inference.kernel_selection import SamplerConfig
from ergmjax.mcmc.chains import run_chains
from ergmjax.mcmc.kernel import ChainState, Kernel
from ergmjax.model.observables import ObservableSet
from ergmjax.model.parameter_map import GraphStatistics, NaturalParameters
from ergmjax.runtime.compilation import SINGLE_THREAD_OPTIONS, WIDE_VECTOR_OPTIONS, tuned_jit
from ergmjax.runtime.execution_context import ExecutionContext, derive_chain_keys
from ergmjax.terms.dyadic import Dyadic, Edges
from ergmjax.terms.term_set import TermSet

# The parameters and the sweep count of each step of a run. Each step ends with one draw.
type Schedule = Sequence[tuple[NaturalParameters, int]]


class _SinglePrecisionModel:
    """The terms in float32, with centred covariates.

    Each covariate's mean moves into the offset, so that large terms of opposite sign cancel in double precision.
    """

    def __init__(self, terms: TermSet) -> None:
        self.means, self.is_edges, centred_terms = np.zeros(len(terms.names)), np.zeros(len(terms.names), bool), []
        for index, term in terms.iterate_parts():
            if isinstance(term, Dyadic):
                self.means[index] = mean = term.weights.sum() / (terms.n * (terms.n - 1))
                term = replace(term, weights=term.weights - mean)
            self.is_edges[index] = isinstance(term, Edges)
            centred_terms.append(term)
        with jax.enable_x64(False):
            self.terms = jax.tree.map(jnp.asarray, replace(terms, parts=tuple(centred_terms)))

    def convert_parameters(self, parameters: NaturalParameters) -> tuple[np.ndarray, np.float32]:
        """Returns the float32 coefficients (p, 1) and the offset that are equivalent to `parameters`."""
        coefficients = np.where(self.is_edges, 0, parameters.coefficients).astype(np.float32)
        return coefficients[:, None], np.float32(parameters.compute_log_odds(self.means + self.is_edges))


@dataclass(frozen=True)
class Chains:
    """Chains on one sample space. A run leaves them unchanged, and returns new ones."""

    state: ChainState
    sampler: SamplerConfig
    observable_set: ObservableSet
    model: _SinglePrecisionModel

    @classmethod
    def from_graph(
        cls, terms: TermSet, y: np.ndarray, sampler: SamplerConfig, chain_count: int, seed: int, stream_index: int = 0
    ) -> Self:
        """Returns `chain_count` chains at the graph `y`. `seed` and `stream_index` fix their random numbers."""
        rows = np.repeat(bitset.pack_on_host(y[None], terms.directed), chain_count, axis=-1)
        state = ChainState(rows, derive_chain_keys(seed, np.array(stream_index), np.arange(chain_count)), 0)
        return cls(state, sampler, ObservableSet(terms).tabulate_weights(), _SinglePrecisionModel(terms))

    @property
    def terms(self) -> TermSet:
        return self.observable_set.terms

    @property
    def chain_count(self) -> int:
        return self.state.rows.shape[-1]

    @cached_property
    def tile_size(self) -> int:
        """The number of chains in one compiled call. Where possible there are two tiles, to occupy two cores."""
        return min(self.sampler.tile_size, self.chain_count, max(self.chain_count // 2, SIMD_LANE_COUNT))

    @cached_property
    def sweeps_per_call(self) -> int:
        return max(1, self.sampler.max_chain_sweeps_per_call // self.tile_size)

    def restart_from(self, rows: np.ndarray) -> Self:
        """Returns chains that start at the packed graphs `rows`, repeated in turn, and draw new random numbers."""
        rows = rows.take(np.arange(self.chain_count), axis=-1, mode="wrap")
        return replace(self, state=self.state._replace(rows=rows))

    def unpack_graphs(self, chain_indices: Any = slice(None)) -> np.ndarray:
        """Returns the adjacency matrices (graph_count, n, n) of the chains at `chain_indices`."""
        return bitset.unpack_on_host(self.state.rows[: bitset.count_words(self.terms.n), :, chain_indices])

    def evaluate_statistics(self, rows: Any, context: ExecutionContext | None = None) -> GraphStatistics:
        """Returns the statistics of any packed graphs `rows`, with the program that these chains have compiled."""
        return self.observable_set.evaluate_statistics(
            rows, context, self.tile_size * self.sampler.draws_per_evaluation
        )

    def compile_programs(self, context: ExecutionContext) -> None:
        """Compiles the sampler and the statistic evaluator concurrently."""
        tile = self.state.select_chains(slice(self.tile_size))
        run_no_sweeps = partial(self._advance_tile, tile, NaturalParameters(np.zeros(len(self.terms.names)), 0), 0)
        context.map(lambda task: task(), [run_no_sweeps, partial(self.evaluate_statistics, tile.rows)])

    def run_schedule(self, schedule: Schedule, context: ExecutionContext) -> tuple["Chains", GraphStatistics]:
        """Returns the result of `run_schedules` for these chains alone."""
        (chains,), (draws,) = run_schedules([ChainRun(self, schedule)], context)
        return chains, draws

    def _advance_tile(self, tile: ChainState, parameters: NaturalParameters, sweep_count: int) -> ChainState:
        arguments = tile._replace(time=np.int32(tile.time)), *self.model.convert_parameters(parameters)
        with jax.enable_x64(False):
            rows = _run_sweeps(self.sampler.kernel, self.model.terms, *arguments, np.int32(sweep_count))
        return ChainState(rows, tile.chain_keys, tile.time + sweep_count)


class ChainRun(NamedTuple):
    chains: Chains
    schedule: Schedule
    # A tile stops once its mean tie count exceeds this, because sweeps of diverged, dense graphs are slow.
    max_tie_count: float = math.inf


def run_schedules(runs: Sequence[ChainRun], context: ExecutionContext) -> tuple[list[Chains], list[GraphStatistics]]:
    """Returns the final chains of each run, and its draws, whose leading axes are (step_count, chain_count)."""
    tiles_by_run = [
        [slice(start, start + chains.tile_size) for start in range(0, chains.chain_count, chains.tile_size)]
        for chains, *_ in runs
    ]
    tasks = [(run, tile) for run, tiles in zip(runs, tiles_by_run, strict=True) for tile in tiles]
    outputs, final_chains, draws = iter(context.map(lambda task: _run_tile(task[0], task[1], context), tasks)), [], []
    for (chains, schedule, _), tiles in zip(runs, tiles_by_run, strict=True):
        rows, statistics = zip(*(next(outputs) for _ in tiles), strict=True)
        time = chains.state.time + sum(sweep_count for _, sweep_count in schedule)
        final_chains.append(replace(chains, state=ChainState(np.concatenate(rows, -1), chains.state.chain_keys, time)))
        draws.append(GraphStatistics.concatenate(statistics, axis=1))
    return final_chains, draws


def _run_tile(run: ChainRun, indices: slice, context: ExecutionContext) -> tuple[Any, GraphStatistics]:
    """Returns the final graphs of the chains at `indices`, and their draws."""
    chains, tile, draws = run.chains, run.chains.state.select_chains(indices), []
    max_bit_count, is_stopped, check_time = 2 * run.max_tie_count * chains.tile_size, False, tile.time
    for steps in batched(run.schedule, chains.sampler.draws_per_evaluation):
        graphs = []
        for parameters, sweep_count in steps:
            for start in range(0, sweep_count, chains.sweeps_per_call):
                if tile.time >= check_time:
                    context.save_checkpoint()
                    is_stopped = np.bitwise_count(np.asarray(tile.rows)).sum() > max_bit_count
                    check_time = tile.time + chains.sweeps_per_call
                if not is_stopped:
                    tile = chains._advance_tile(tile, parameters, min(chains.sweeps_per_call, sweep_count - start))
            graphs.append(tile.rows)
        draws.append(chains.evaluate_statistics(np.concatenate(graphs, axis=-1)))
    (values, tie_counts), shape = GraphStatistics.concatenate(draws), (len(run.schedule), chains.tile_size)
    return tile.rows, GraphStatistics(values.reshape(*shape, -1), tie_counts.reshape(shape))


@partial(tuned_jit, static_count=1, cpu_options=WIDE_VECTOR_OPTIONS | SINGLE_THREAD_OPTIONS)
def _run_sweeps(kernel: Kernel, terms: TermSet, *arguments: Any) -> PackedAdjacency:
    return run_chains(CPU, terms, kernel, *arguments).rows
