"""The decisions that depend on the hardware."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from jax import Array

from ergmjax.backends.costs import estimate_update_cost, has_expensive_neighbor_sum
from ergmjax.terms.term_set import TermSet

SIMD_LANE_COUNT = 16
# A neighbor sum over at most this many nodes is unrolled. An expensive sum has a lower limit, because a sampler saves
# more by skipping it.
MAX_UNROLLED_SUM_NODES, MAX_UNROLLED_EXPENSIVE_SUM_NODES = 16, 8


@dataclass(frozen=True)
class Backend(ABC):
    """How to run chains on one kind of device. The code of every backend is correct on every device.

    A backend is a pytree without leaves, so a jitted function that takes one is compiled for it.
    """

    # Vector operations per second, times the number of lanes that each processes.
    operations_per_second: ClassVar[float]
    # Whether a loop whose length depends on the data is as fast as any other.
    has_dynamic_loops: ClassVar[bool]
    # The number of chains that amortizes the compilation of an unrolled sweep.
    min_unrolled_chain_count: ClassVar[int]
    # The number of entries in a temporary array that is read several times.
    max_batch_entries: ClassVar[int]

    @abstractmethod
    def choose_tile_size(self, terms: TermSet, gathered_bytes: float = 0) -> int:
        """Returns the number of chains to run in one tile. Each reads `gathered_bytes` at indices of its own."""

    @abstractmethod
    def choose_population_counts(self, max_bytes: int, population_bytes: int, dense_bytes: int) -> tuple[int, int]:
        """Returns the numbers of annealing populations per tile and per device, for a call with about `max_bytes`.

        A population has `population_bytes`, and another `dense_bytes` while its tile runs.
        """

    @abstractmethod
    def is_checkerboard_faster(self, n: int, chain_count: int) -> bool:
        """A matching costs more per update, so it is faster only if the chains alone cannot saturate the device."""

    def constrain_layout(self, array: Array) -> Array:
        """Returns `array`, which is part of a loop's state, with its lanes contiguous in memory."""
        return array

    def is_looped(self, n: int, is_expensive: bool = False) -> bool:
        """Returns whether neighbor sums on `n` nodes are loops that skip the nodes that no lane needs."""
        return self.has_dynamic_loops and n > (
            MAX_UNROLLED_EXPENSIVE_SUM_NODES if is_expensive else MAX_UNROLLED_SUM_NODES
        )

    def has_looped_neighbor_sums(self, terms: TermSet) -> bool:
        """Returns whether `terms` has neighbor sums that are loops, so that an update's time depends on the graphs."""
        return bool(terms.non_markov_names) and self.is_looped(
            terms.n, any(map(has_expensive_neighbor_sum, terms.statistics_by_index.values()))
        )

    def estimate_sweep_seconds(self, terms: TermSet) -> float:
        """Returns the rough duration of one chain's sweep in a full tile. It sizes batches, and changes no draw."""
        return terms.dyad_count * estimate_update_cost(terms) / self.operations_per_second
