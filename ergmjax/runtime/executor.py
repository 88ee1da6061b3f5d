"""Thread pools that keep every core or device busy with compiled calls."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self

import jax

from ergmjax.runtime.checkpoints import CheckpointStore
from ergmjax.runtime.devices import is_cpu_device, list_devices, use_host_device
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.runtime.program_cache import retain_programs
from ergmjax.runtime.resources import get_cpu_count

CHECKPOINT_INTERVAL_SECONDS = 2.0


class _ChunkCancelledError(Exception):
    """Ends a chunk early, because the sweep was interrupted or another chunk failed."""


def _create_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Returns a pool whose threads inherit the caller's default device, which JAX stores per thread."""
    return ThreadPoolExecutor(
        thread_count, initializer=jax.default_device.set_local, initargs=(jax.default_device.value,)
    )


class Executor:
    """Runs chunks of a job, and their compiled calls. A call occupies one core per CPU device, or all accelerators."""

    def __init__(self, store: CheckpointStore | None) -> None:
        self.worker_count = max(1, get_cpu_count() // len(list_devices())) if is_cpu_device() else 2
        self.store, self.stop_event = store, threading.Event()
        self.call_pool = _create_thread_pool(self.worker_count)
        # One chunk more than there are workers keeps them busy while a chunk is aggregated or saved.
        self.chunk_pool = _create_thread_pool(self.worker_count + 1)
        self.host: Executor | None = None
        if not is_cpu_device():
            with use_host_device():
                self.host = Executor(None)

    @classmethod
    @contextmanager
    def open(cls, store: CheckpointStore | None = None) -> Iterator[Self]:
        executor = cls(store)
        try:
            with retain_programs():
                yield executor
        finally:
            executor.close()

    def close(self) -> None:
        self.stop_event.set()
        self.chunk_pool.shutdown(cancel_futures=True)
        self.call_pool.shutdown(cancel_futures=True)
        if self.host:
            self.host.close()

    def create_context(self, key: int = 0) -> ExecutionContext:
        """Returns the context of the chunk `key`, with its checkpointed state if there is one."""
        state, save_time = self.store.read_state(key) if self.store else {}, time.monotonic()

        def save_checkpoint() -> None:
            nonlocal save_time
            if self.store and (self.stop_event.is_set() or time.monotonic() - save_time > CHECKPOINT_INTERVAL_SECONDS):
                self.store.write_state(key, state)
                save_time = time.monotonic()
            if self.stop_event.is_set():
                raise _ChunkCancelledError

        def build_context(executor: Executor) -> ExecutionContext:
            host = build_context(executor.host) if executor.host else None
            pool, worker_count = executor.call_pool, executor.worker_count
            return ExecutionContext(state, save_checkpoint, lambda *task: list(pool.map(*task)), worker_count, host)

        return build_context(self)

    def map_unordered(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yields `function(item)` for all `items` in order of completion, with a bounded number submitted at a time."""
        pending, running = iter(items), set[Future[Any]]()
        while running := running | {
            self.chunk_pool.submit(function, item) for item in islice(pending, self.worker_count + 2 - len(running))
        }:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
