"""The backend for a GPU, on which XLA launches a kernel for each fusion."""

import numpy as np
from jax import Array
from jax.tree_util import register_static

from ergmjax.backends.base import SIMD_LANE_COUNT, Backend
from ergmjax.runtime.devices import get_device_memory
from ergmjax.runtime.jax_internals import constrain_row_major_layout
from ergmjax.terms.term_set import TermSet

# The fraction of the memory for one tile. Several copies exist, and its dense matrices are larger still.
TILE_MEMORY_FRACTION = 1 / 64
MAX_POPULATIONS_PER_TILE = 1024


@register_static
class AcceleratorBackend(Backend):
    operations_per_second = 1e12
    # The host reads the condition of such a loop after every iteration.
    has_dynamic_loops = False
    # An unrolled sweep takes several times as long to compile as a systematic scan.
    min_unrolled_chain_count = 2**20
    max_batch_entries = 2**26

    def choose_tile_size(self, terms: TermSet, gathered_bytes: float = 0) -> int:
        chain_bytes = 4 * terms.n * terms.word_count + terms.has_log_odds_table * terms.n**2 // 2
        return int(np.clip(TILE_MEMORY_FRACTION * get_device_memory() // chain_bytes, SIMD_LANE_COUNT, 2**20))

    def choose_population_counts(self, max_bytes: int, population_bytes: int, dense_bytes: int) -> tuple[int, int]:
        count = int(np.clip(max_bytes // (population_bytes + dense_bytes), 1, MAX_POPULATIONS_PER_TILE))
        return count, count

    def is_checkerboard_faster(self, n: int, chain_count: int) -> bool:
        return chain_count < 2**16

    def constrain_layout(self, array: Array) -> Array:
        # XLA would give a loop's state the layout of the dense graphs.
        return constrain_row_major_layout(array)
