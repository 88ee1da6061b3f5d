"""Backends, which decide how terms are evaluated on a device. An entry point selects one, and passes it down."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax

from ergmjax.backends.accelerator import AcceleratorBackend
from ergmjax.backends.base import Backend
from ergmjax.backends.cpu import CpuBackend
from ergmjax.graphs.adjacency import is_traced
from ergmjax.runtime.devices import is_cpu_device

CPU, ACCELERATOR = CpuBackend(), AcceleratorBackend()


def get_backend() -> Backend:
    """Returns the backend for this thread's default device."""
    return CPU if is_cpu_device() else ACCELERATOR


def resolve_backend(*arguments: Any) -> Backend | None:
    """Returns the backend for a pure function of `arguments`, or None if it must be chosen when lowering.

    A caller that traces the arguments also chooses the device, unless the process has only CPUs.
    """
    return None if jax.default_backend() != "cpu" and is_traced(arguments) else get_backend()


def call_with_backend(backend: Backend | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(backend, *arguments)`. For None, it traces every backend, and lowers only the platform's."""
    if backend is not None:
        return function(backend, *arguments)
    return lax.platform_dependent(*arguments, cpu=partial(function, CPU), default=partial(function, ACCELERATOR))
