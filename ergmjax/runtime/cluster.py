"""Synchronization of the processes of a `jax.distributed` job."""

import itertools
import time
from typing import Any, Self

import jax
import numpy as np

from ergmjax.runtime.jax_internals import gather_from_processes, get_coordination_client

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.002, 1.0

_group_ids = itertools.count()


class ProcessGroup:
    """The processes that run one sweep. Every process must enter the context and make the same calls in order.

    An XLA collective fails if one process arrives much later than another, so each collective here follows a barrier
    without a timeout. The barrier polls the key-value store of JAX's coordination service, for which JAX has no public
    interface. That service ends the job when a process dies, and `__exit__` reports an exception to the others.
    """

    def __init__(self) -> None:
        self.index, self.size = jax.process_index(), jax.process_count()
        self._client: Any = get_coordination_client() if self.size > 1 else None
        self._prefix, self._barrier_ids = f"ergmjax/{next(_group_ids)}", itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self.size > 1:
            message = f"Process {self.index} of the sweep failed with {error!r}."
            self._client.key_value_set(f"{self._prefix}/errors/{self.index}", message)

    def wait_for_all(self) -> None:
        """Returns once every process has called it. Raises OSError if another process has failed."""
        if self.size == 1:
            return
        barrier, delay = f"{self._prefix}/barriers/{next(self._barrier_ids)}", MIN_POLL_SECONDS
        self._client.key_value_set(f"{barrier}/{self.index}", "arrived")
        while len(self._client.key_value_dir_get(barrier)) < self.size:
            if errors := self._client.key_value_dir_get(f"{self._prefix}/errors"):
                raise OSError(errors[0][1])
            time.sleep(delay)
            delay = min(2 * delay, MAX_POLL_SECONDS)

    def gather_arrays(self, array: np.ndarray) -> np.ndarray:
        """Returns the `array` of every process, stacked along a new first axis."""
        if self.size == 1:
            return array[None]
        self.wait_for_all()
        return gather_from_processes(array)
