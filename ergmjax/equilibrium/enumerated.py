"""The method "exact": every point is computed from one density of states."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ergmjax.equilibrium.columns import stack_equilibrium_columns
from ergmjax.equilibrium.enumeration import Enumeration, compute_expectations
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.execution_context import MAX_CALL_SECONDS, ExecutionContext

TABLE_CACHE_SIZE, MAX_CACHE_BYTES = 32, 2**28
# The keys of the state in a checkpoint, which are part of the file format: the density of states of the finished
# blocks, and the number of those blocks.
_TABLE_KEY, _BLOCK_COUNT_KEY = "census", "blocks"

# The densities of states, from the least to the most recently used.
_table_cache: dict[Hashable, np.ndarray] = {}


@dataclass
class ExactMethod:
    observable_set: ObservableSet
    offset: float
    name: ClassVar[str] = "exact"
    points_per_chunk: ClassVar[int] = 2**15
    density_of_states: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.enumeration = Enumeration(self.observable_set)

    def prepare_shared_data(self, context: ExecutionContext) -> None:
        """Sets `density_of_states`, from the cache if possible."""
        if not self.observable_set.is_pure:
            self.density_of_states = self._compute_density_of_states(context)
            return
        key = self.observable_set.terms.get_cache_key(), self.observable_set.observables
        if (table := _table_cache.pop(key, None)) is None:
            table = self._compute_density_of_states(context)
        self.density_of_states = _table_cache[key] = table
        while (
            len(_table_cache) > TABLE_CACHE_SIZE or sum(each.nbytes for each in _table_cache.values()) > MAX_CACHE_BYTES
        ):
            del _table_cache[next(iter(_table_cache))]

    def evaluate_points(self, theta: np.ndarray, point_index: np.ndarray, context: ExecutionContext) -> np.ndarray:
        *estimates, covariance = compute_expectations(self.observable_set, self.density_of_states, theta, self.offset)
        values = np.vstack(estimates)
        return stack_equilibrium_columns(True, values, np.where(np.isnan(values), np.nan, 0), covariance)

    def _compute_density_of_states(self, context: ExecutionContext) -> np.ndarray:
        enumeration, state = self.enumeration, context.state
        if not state:
            state.update({_TABLE_KEY: enumeration.tabulate_block(0), _BLOCK_COUNT_KEY: np.array(1)})
        batch_size = context.worker_count
        while block_indices := range(enumeration.block_count)[int(state[_BLOCK_COUNT_KEY]) :][:batch_size]:
            start_time, table = time.monotonic(), state[_TABLE_KEY]
            # Blocks are merged one at a time, so that rounding does not depend on the batch size, which is timed.
            for block_table in context.map(enumeration.tabulate_block, block_indices):
                table = enumeration.merge_tables([table, block_table])
            state.update({_TABLE_KEY: table, _BLOCK_COUNT_KEY: np.array(block_indices.stop)})
            batch_size = batch_size * 2 if time.monotonic() - start_time < MAX_CALL_SECONDS else batch_size
            context.save_checkpoint()
        return state[_TABLE_KEY]
