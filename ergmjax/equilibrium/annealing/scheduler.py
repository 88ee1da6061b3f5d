"""Distributes populations over compiled calls: large batches to an accelerator, and the remainder to the host."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ergmjax.backends import CPU
from ergmjax.equilibrium.annealing.annealer import MOVES_PER_NODE, Annealer
from ergmjax.equilibrium.annealing.populations import MEASURED_SWEEP_COUNT, PARTICLE_COUNT, PopulationState
from ergmjax.mcmc.schedules import select_kernel
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.devices import list_devices, use_host_device
from ergmjax.runtime.execution_context import MAX_CALL_SECONDS, ExecutionContext

MAX_CALL_BYTES = 2**24
# An accelerator's step takes the same time for any occupancy. With a full tile it is as fast as this many CPU cores.
CORES_PER_ACCELERATOR = 50


@dataclass(frozen=True)
class BatchCapacity:
    """The number of populations that one compiled call processes on the backend of an `ObservableSet`."""

    populations_per_tile: int
    populations_per_device: int

    @classmethod
    def from_observables(cls, observable_set: ObservableSet) -> Self:
        terms = observable_set.terms
        particle_bytes = 4 * terms.n * terms.word_count + 8 * (observable_set.value_count + len(terms.names) ** 2)
        # Dyad-independent terms use dense matrices, which exist for only one tile at a time.
        dense_bytes = terms.has_log_odds_table * PARTICLE_COUNT * terms.n**2 // 4
        return cls(
            *observable_set.backend.choose_population_counts(
                MAX_CALL_BYTES, PARTICLE_COUNT * particle_bytes, dense_bytes
            )
        )


@dataclass(frozen=True)
class PopulationScheduler:
    observable_set: ObservableSet
    offset: float
    # Returns the packed anchor graph of each particle of seeded populations.
    build_anchors: Callable[[PopulationState], np.ndarray]

    def finish_populations(self, populations: PopulationState, context: ExecutionContext) -> PopulationState:
        """Advances `populations` in place until all are finished, and returns them."""
        uses_node_moves, is_seeded = populations.uses_node_moves, populations.is_seeded
        # Each mask selects the populations that share one compiled program.
        for mask in (uses_node_moves, is_seeded, ~uses_node_moves & ~is_seeded):
            if context.host is None:
                self._run_batches(populations, mask, context, 0)
                continue
            if context.host.worker_count < CORES_PER_ACCELERATOR:
                self._run_batches(populations, mask, context, context.host.worker_count / CORES_PER_ACCELERATOR)
            with use_host_device():
                host_scheduler = replace(self, observable_set=replace(self.observable_set, backend=CPU))
                host_scheduler._run_batches(populations, mask, context.host, 0)
        return populations

    def _run_batches(
        self, populations: PopulationState, mask: np.ndarray, context: ExecutionContext, min_occupancy: float
    ) -> None:
        """Advances the populations in `mask` until the unfinished ones fill at most `min_occupancy` of a tile."""
        capacity, shard_count = BatchCapacity.from_observables(self.observable_set), len(list_devices())
        max_unfinished = int(min_occupancy * capacity.populations_per_tile)
        while len(pending := np.flatnonzero(~populations.is_finished & mask)) > max_unfinished * shard_count:
            call_count = int(
                np.clip(len(pending) // (capacity.populations_per_tile * shard_count), 1, context.worker_count)
            )
            batch_size = capacity.populations_per_device * shard_count
            batches = [pending[start::call_count][:batch_size] for start in range(call_count)]
            context.map(lambda batch: self._advance_batch(populations, batch, capacity, max_unfinished), batches)
            context.save_checkpoint()

    def _advance_batch(
        self, populations: PopulationState, batch: np.ndarray, capacity: BatchCapacity, max_unfinished: int
    ) -> None:
        """Advances the populations whose indices are `batch` in place, by one compiled call."""
        backend, terms, shard_count = self.observable_set.backend, self.observable_set.terms, len(list_devices())
        uses_node_moves = bool(populations.uses_node_moves[batch[0]])
        # Populations are assigned to the devices in round-robin order. The unused slots are marked as finished.
        slots = np.arange(capacity.populations_per_device * shard_count).reshape(shard_count, -1).T.ravel()
        used_slots, source_index = slots[: len(batch)], np.full(len(slots), batch[0])
        source_index[used_slots] = batch
        padded = populations.select_populations(source_index)
        padded.measurement_count[slots[len(batch) :]] = MEASURED_SWEEP_COUNT
        if is_seeded := bool(populations.is_seeded[batch[0]]):
            anchors = np.zeros_like(padded.rows)
            anchors[used_slots] = self.build_anchors(populations.select_populations(batch))
            padded = padded._replace(anchor=anchors)

        lane_count = PARTICLE_COUNT * max(math.ceil(len(batch) / shard_count), capacity.populations_per_tile)
        step_seconds = (
            lane_count * backend.estimate_sweep_seconds(terms) * (1 + uses_node_moves * MOVES_PER_NODE * terms.n / 8)
            + 2e-5
        )
        schedule = "sequential" if is_seeded else "auto"
        kernel = select_kernel(backend, terms, schedule, PARTICLE_COUNT, allow_unrolling=False)
        annealer = Annealer(self.observable_set, kernel, capacity.populations_per_tile, uses_node_moves, is_seeded)
        max_steps = max(1, int(MAX_CALL_SECONDS / step_seconds))
        advanced = annealer.advance_populations(padded, self.offset, max_steps, max_unfinished)
        for array, new_array in zip(populations, advanced, strict=True):
            if not (is_seeded and array is populations.anchor):
                array[batch] = new_array[used_slots]
