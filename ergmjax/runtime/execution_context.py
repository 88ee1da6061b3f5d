"""The resources of a running job: its resumable state, worker threads, and random keys."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ergmjax.runtime.validation import validate_integer

type State = dict[str, np.ndarray]
# One compiled call should take about this long at most, so that a sweep can stop and checkpoint between calls.
MAX_CALL_SECONDS = 0.5


def _map_sequentially(function: Callable[..., Any], batches: Iterable[Any]) -> list[Any]:
    return list(map(function, batches))


@dataclass(frozen=True)
class ExecutionContext:
    """A job keeps its progress in `state`, and calls `save_checkpoint` wherever `state` suffices to resume it."""

    state: State = field(default_factory=dict)
    save_checkpoint: Callable[[], None] = lambda: None
    # Applies a function to each batch, on up to `worker_count` threads.
    map: Callable[[Callable[..., Any], Iterable[Any]], list[Any]] = _map_sequentially
    worker_count: int = 1
    # If the device is an accelerator, this is the same job's context with threads for the host's cores.
    host: "ExecutionContext | None" = None

    def copy_without_state(self) -> "ExecutionContext":
        """Returns a context with the same threads and an empty state, for another job."""
        return replace(self, state={})


def validate_seed(seed: Any) -> int:
    return validate_integer("seed", seed, 0, 2**63 - 1)


def derive_chain_keys(seed: int, point_index: np.ndarray, chain_index: np.ndarray) -> np.ndarray:
    """Returns 128-bit keys (4, ...), which depend only on `seed` and each chain's indices in the whole job."""
    return np.stack(np.broadcast_arrays(seed & 0xFFFFFFFF, seed >> 32, point_index, chain_index)).astype(np.uint32)
