"""A jit that keeps the compiled programs of a bounded number of models."""

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from itertools import count
from typing import Any

import jax

# For each function: the number of argument structures whose programs are kept at first, and at most.
INITIAL_CACHE_SIZE, MAX_CACHE_SIZE = 20, 128

_lock = threading.Lock()
# A logical clock, and its value at the start of each running job.
_clock = count()
_job_start_times: list[int] = []


@dataclass
class _Entry:
    jitted_function: Any
    last_use_time: int


def bounded_jit(
    function: Callable[..., Any], static_argnums: Sequence[int] = (), **jit_options: Any
) -> Callable[..., Any]:
    """`jax.jit` for positional arguments, with least-recently-used eviction.

    JAX keeps thousands of programs for each function, at several megabytes each. Here each combination of static
    arguments and pytree structure, in effect each model, gets a jit of its own, which frees its programs when it is
    evicted. A request for a recently evicted entry enlarges the cache, as in ARC (Megiddo and Modha 2003), so that a
    loop over a fixed set of models stops recompiling.
    """
    entries: OrderedDict[Hashable, _Entry] = OrderedDict()
    evicted_keys: deque[Hashable] = deque(maxlen=MAX_CACHE_SIZE)
    cache_size = INITIAL_CACHE_SIZE

    def get_entry(key: Hashable) -> _Entry:
        nonlocal cache_size
        if (entry := entries.get(key)) is not None:
            entries.move_to_end(key)
            entry.last_use_time = next(_clock)
            return entry
        if key in evicted_keys:
            evicted_keys.remove(key)
            cache_size = min(cache_size + 1, MAX_CACHE_SIZE)
        retained_since = min(_job_start_times, default=math.inf)
        while len(entries) >= cache_size and next(iter(entries.values())).last_use_time < retained_since:
            evicted_key, evicted_entry = entries.popitem(last=False)
            evicted_keys.append(evicted_key)
            evicted_entry.jitted_function.clear_cache()
        # JAX's caches are keyed weakly on the Python function, so each entry needs a new one.
        own_function = wraps(function)(lambda *arguments: function(*arguments))
        jitted_function = jax.jit(own_function, static_argnums=tuple(static_argnums), **jit_options)
        entry = entries[key] = _Entry(jitted_function, next(_clock))
        return entry

    @wraps(function)
    def call(*arguments: Any) -> Any:
        traced = [argument for index, argument in enumerate(arguments) if index not in static_argnums]
        key = *(arguments[index] for index in static_argnums), jax.tree.structure(traced)
        with _lock:
            entry = get_entry(key)
        return entry.jitted_function(*arguments)

    return call


@contextmanager
def retain_programs() -> Iterator[None]:
    """Protects the programs that are used inside the block, for a job that alternates between many models."""
    _job_start_times.append(start_time := next(_clock))
    try:
        yield
    finally:
        _job_start_times.remove(start_time)
