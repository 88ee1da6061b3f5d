"""The backend for a CPU, where each core runs one tile of chains at a time."""

import numpy as np
from jax.tree_util import register_static

from ergmjax.backends.base import SIMD_LANE_COUNT, Backend
from ergmjax.runtime.devices import MAX_SINGLE_THREAD_BYTES
from ergmjax.terms.term_set import TermSet

TILE_BYTES = 2**19
# A neighbor loop runs for as long as the slowest lane of its tile needs, so tiles with such loops are small.
MAX_LOOPED_TILE_SIZE = 64
MAX_GATHERING_TILE_SIZE = 128
# With more words per row than this, a step compiles to many fusions, which XLA may spread over threads.
MAX_NARROW_ROW_WORDS = 8


@register_static
class CpuBackend(Backend):
    operations_per_second = 5e10
    has_dynamic_loops = True
    min_unrolled_chain_count = 0
    # This many fit in a core's cache.
    max_batch_entries = 2**17

    def choose_tile_size(self, terms: TermSet, gathered_bytes: float = 0) -> int:
        """Returns as many chains as fit in a core's cache."""
        if gathered_bytes:
            max_size = MAX_SINGLE_THREAD_BYTES // gathered_bytes // SIMD_LANE_COUNT * SIMD_LANE_COUNT
            return min(self.choose_tile_size(terms), int(np.clip(max_size, SIMD_LANE_COUNT, MAX_GATHERING_TILE_SIZE)))
        chain_bytes = 4 * terms.n * terms.word_count
        # Without neighbor loops, the overhead of threads is lower than the cost of running fewer than four lanes.
        is_wide = (
            terms.word_count * (1 + terms.directed) > MAX_NARROW_ROW_WORDS
            and 4 * chain_bytes <= MAX_SINGLE_THREAD_BYTES
        )
        if self.has_looped_neighbor_sums(terms) or is_wide:
            max_size = min(MAX_LOOPED_TILE_SIZE, max(1, MAX_SINGLE_THREAD_BYTES // chain_bytes))
            return max_size // SIMD_LANE_COUNT * SIMD_LANE_COUNT or 1 << max_size.bit_length() - 1
        return int(np.clip(TILE_BYTES // chain_bytes // 64 * 64, SIMD_LANE_COUNT, 960))

    def choose_population_counts(self, max_bytes: int, population_bytes: int, dense_bytes: int) -> tuple[int, int]:
        return 1, int(np.clip(max_bytes // population_bytes // 8, 1, 32))

    def is_checkerboard_faster(self, n: int, chain_count: int) -> bool:
        return n > 32 and chain_count < 32
