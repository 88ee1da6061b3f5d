"""The devices that run the compiled code: their platform and memory."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import jax
import numpy as np

from ergmjax.runtime.jax_internals import get_secondary_cpu_client
from ergmjax.runtime.resources import check_memory, get_memory_limit

# If a step has many fusions that read a larger array than this, and the process may use several cores, XLA spreads
# them over threads. They then take up to fifty times as long.
MAX_SINGLE_THREAD_BYTES = 2**17


def is_cpu_device() -> bool:
    """Returns whether this thread's default device is a CPU."""
    device = jax.default_device.value
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


@cache
def has_vector_popcount() -> bool:
    """Returns whether the host has AVX-512's population count."""
    return "AVX512_ICL" in np.show_config("dicts")["SIMD Extensions"].get("found", [])


def list_devices() -> list[Any]:
    """Returns this process's devices on the current platform."""
    device = jax.default_device.value
    # The default device is a Device, the name of a platform, or None.
    return jax.local_devices(backend=device) if isinstance(device, str | None) else device.client.local_devices()


def use_host_device() -> AbstractContextManager[Any]:
    """Returns a context in which this thread's computations run on the CPU."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        # JAX_PLATFORMS names only the accelerator.
        return use_secondary_cpu_client()


def use_secondary_cpu_client() -> AbstractContextManager[Any]:
    """Returns a context for computing inside a callback, whose caller may hold every thread of JAX's CPU client."""
    return jax.default_device(get_secondary_cpu_client().local_devices()[0])


def get_device_memory() -> int:
    """Returns the memory limit of the current device, in bytes."""
    return _get_accelerator_bytes() or get_memory_limit()


def check_device_memory(description: str, byte_count: float, hint: str) -> None:
    """Raises ValueError if `byte_count` exceeds the memory of the current device. See `check_memory`."""
    check_memory(description, byte_count, hint, _get_accelerator_bytes())


def _get_accelerator_bytes() -> int | None:
    return None if is_cpu_device() else (list_devices()[0].memory_stats() or {}).get("bytes_limit")
