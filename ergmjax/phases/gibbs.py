"""The method "gibbs": chains of a fixed length from a given start graph, without convergence diagnostics."""

from typing import Any

import numpy as np
from jax import Array

from ergmjax.equilibrium.columns import stack_sample_columns
from ergmjax.graphs import bitset
from ergmjax.mcmc.chains import resolve_start, run_chains
from ergmjax.mcmc.kernel import ChainState, Kernel
from ergmjax.mcmc.schedules import select_kernel
from ergmjax.model.model import Model
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.compilation import shard_over_devices
from ergmjax.runtime.devices import list_devices
from ergmjax.runtime.execution_context import MAX_CALL_SECONDS, ExecutionContext, derive_chain_keys
from ergmjax.runtime.jax_internals import call_with_x64
from ergmjax.runtime.validation import validate_integer

MAX_CHAINS = 2**22
MAX_TILES_PER_BATCH = 64
COMPILE_SECONDS = 1.0
# Unused lanes cost an accelerator little, but the host must still fill and read them.
MAX_SMALL_JOB_TILE_SIZE = 2**16

# The keys of the state in a checkpoint, which are part of the file format.
_VALUES_KEY = "values"  # (observable_count, chains in the chunk): the observables of the finished chains
_FINISHED_COUNT_KEY = "lane"  # the number of finished chains
_ROWS_KEY = "rows"  # the packed graphs of the current batch, if it is unfinished
_NEXT_SWEEP_KEY = "time"  # the index of that batch's next Gibbs sweep


class GibbsMethod:
    """Runs `chains` chains of `sweeps` Gibbs sweeps at each point, and averages the observables of the final graphs."""

    name = "gibbs"

    def __init__(
        self,
        observable_set: ObservableSet,
        model: Model,
        seed: int,
        point_count: int,
        sweeps: int,
        start: Any,
        chains: int,
        schedule: str,
    ) -> None:
        backend, terms = observable_set.backend, observable_set.terms
        self.observable_set, self.offset, self.seed = observable_set, np.float32(model.offset), seed
        self.sweep_count = validate_integer("sweeps", sweeps, 0)
        self.chains_per_point = validate_integer("chains", chains, 1, MAX_CHAINS)
        graph, self.first_sweep = resolve_start(start, model)
        if graph.ndim != 2:
            raise ValueError(f"start must be one graph for a parameter sweep, but it has shape {graph.shape}.")
        self.start_rows = bitset.pack_on_host(graph[None] != 0, terms.directed)
        # The kernel is chosen for the whole job, so that the draws do not depend on the chunk size.
        chain_count = point_count * self.chains_per_point
        self.kernel = select_kernel(backend, terms, schedule, chain_count)

        tile_size, sweep_seconds = observable_set.choose_tile_size(), backend.estimate_sweep_seconds(terms)
        chain_seconds = (self.sweep_count + 1) * sweep_seconds
        if chain_count < backend.min_unrolled_chain_count:
            tile_size = min(tile_size, MAX_SMALL_JOB_TILE_SIZE)
        # Full tiles share one compiled program. A smaller tile is used only if unused lanes cost more than compiling.
        if tile_size * chain_seconds > COMPILE_SECONDS:
            tile_size = min(tile_size, 1 << (chain_count - 1).bit_length())
        self.chains_per_call = tile_size * len(list_devices())
        self.sweeps_per_call = max(1, int(MAX_CALL_SECONDS / (tile_size * sweep_seconds)))
        self.tiles_per_batch = int(np.clip(MAX_CALL_SECONDS / (tile_size * chain_seconds), 1, MAX_TILES_PER_BATCH))
        self.points_per_chunk = max(1, self.tiles_per_batch * self.chains_per_call // self.chains_per_point)

    def prepare_shared_data(self, context: ExecutionContext) -> None:
        pass

    def evaluate_points(self, theta: np.ndarray, point_index: np.ndarray, context: ExecutionContext) -> np.ndarray:
        state, chain_count = context.state, len(point_index) * self.chains_per_point
        if not state:
            state[_VALUES_KEY] = np.zeros((self.observable_set.value_count, chain_count))
            state[_FINISHED_COUNT_KEY] = np.array(0)
        while (finished_count := int(state[_FINISHED_COUNT_KEY])) < chain_count:
            # The chains run in batches, so that the number of graphs in memory is bounded.
            batch_size = min(
                chain_count - finished_count, context.worker_count * self.chains_per_call * self.tiles_per_batch
            )
            rows = state.pop(_ROWS_KEY, self._broadcast_start(batch_size))
            start_sweep = int(state.pop(_NEXT_SWEEP_KEY, self.first_sweep))
            point, chain = np.divmod(finished_count + np.arange(rows.shape[-1]), self.chains_per_point)
            stop_sweep = min(self.sweep_count, start_sweep + self.sweeps_per_call)
            keys = derive_chain_keys(self.seed, point_index[point], chain)
            rows, values = self._advance_chains(rows, theta[:, point], keys, start_sweep, stop_sweep, context)
            if stop_sweep < self.sweep_count:
                state.update({_ROWS_KEY: rows, _NEXT_SWEEP_KEY: np.array(stop_sweep)})
            else:
                state[_VALUES_KEY][:, finished_count : finished_count + len(point)] = values
                state[_FINISHED_COUNT_KEY] = np.array(finished_count + len(point))
            context.save_checkpoint()
        values = state[_VALUES_KEY].reshape(-1, len(point_index), self.chains_per_point)
        return stack_sample_columns(False, *compute_mean_and_error(values))

    def run_ramp(self, theta: np.ndarray, stop_sweeps: np.ndarray, context: ExecutionContext) -> np.ndarray:
        """Runs one set of chains through stages, of which stage k uses theta[:, k] and ends at sweep stop_sweeps[k].

        Returns the observables at the end of each stage, with shape (observable_count, stage_count, chain_count).
        """
        chain_count, stage_values = self.chains_per_point, []
        rows = self._broadcast_start(chain_count)
        keys = derive_chain_keys(self.seed, np.array(0), np.arange(chain_count))
        for stage_theta, start, stop in zip(theta.T, [self.first_sweep, *stop_sweeps], stop_sweeps, strict=False):
            chain_theta = np.tile(stage_theta[:, None], chain_count)
            rows, values = self._advance_chains(rows, chain_theta, keys, start, stop, context)
            stage_values.append(values)
        return np.stack(stage_values, axis=1, dtype=float)

    def _broadcast_start(self, chain_count: int) -> np.ndarray:
        return np.broadcast_to(self.start_rows, (*self.start_rows.shape[:2], chain_count))

    def _advance_chains(
        self, rows: np.ndarray, theta: np.ndarray, keys: np.ndarray, start: int, stop: int, context: ExecutionContext
    ) -> tuple[np.ndarray, ...]:
        """Runs the sweeps in range(start, stop), and returns the packed graphs and their observables."""
        chain_count, shared = rows.shape[-1], (self.offset, np.int32(start), np.int32(stop - start))

        # A loop over neighbours takes as long as its densest chain, so chains of similar density share a tile.
        order: Any = slice(None)
        if self.observable_set.backend.has_looped_neighbor_sums(self.observable_set.terms):
            order = np.bitwise_count(rows).sum((0, 1)).argsort()

        def sort_and_pad(array: np.ndarray) -> np.ndarray:
            padding = [(0, 0)] * (array.ndim - 1) + [(0, -chain_count % self.chains_per_call)]
            return np.pad(array[..., order], padding, mode="edge")

        arrays = sort_and_pad(rows), sort_and_pad(theta.astype(np.float32)), sort_and_pad(keys)

        def run_tile(first_chain: int) -> tuple[np.ndarray, np.ndarray]:
            tile = [array[..., first_chain : first_chain + self.chains_per_call] for array in arrays]
            rows, values = _run_and_measure((self.observable_set, self.kernel), tile, shared)
            self.observable_set.check_finite(values)
            return rows, values

        tiles = context.map(run_tile, range(0, chain_count, self.chains_per_call))
        inverse_order = slice(chain_count) if isinstance(order, slice) else order.argsort()
        return tuple(np.concatenate(outputs, axis=-1)[..., inverse_order] for outputs in zip(*tiles, strict=True))


def compute_mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean over the chains, which are on the last axis, and its standard error."""
    chain_count = values.shape[-1]
    deviation = values.std(-1, ddof=1) if chain_count > 1 else np.full(values.shape[:-1], np.nan)
    return values.mean(-1), deviation / np.sqrt(chain_count)


@shard_over_devices
def _run_and_measure(
    program: tuple[ObservableSet, Kernel], per_lane: list[Array], shared: tuple[Array, ...]
) -> tuple[Array, Array]:
    observable_set, kernel = program
    (rows, theta, chain_keys), (offset, time, sweep_count) = per_lane, shared
    chains = ChainState(rows, chain_keys, time)
    rows = run_chains(observable_set.backend, observable_set.terms, kernel, chains, theta, offset, sweep_count).rows
    # Single precision would round counts above 2^24.
    return rows, call_with_x64(ObservableSet.__call__, observable_set, rows)
