"""Compilation with CPU-specific options, and sharding over several devices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ergmjax.runtime.devices import is_cpu_device, list_devices
from ergmjax.runtime.program_cache import bounded_jit

WIDE_VECTOR_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# XLA would split each large fusion between threads, which only wait for each other where every core has its own tile.
SINGLE_THREAD_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def tuned_jit(function: Callable[..., Any], static_count: int, cpu_options: dict[str, Any]) -> Callable[..., Any]:
    """Returns a jit whose first `static_count` arguments are static. It uses `cpu_options` where JAX accepts them."""
    default_jit = bounded_jit(function, static_argnums=range(static_count))
    cpu_jit = bounded_jit(function, static_argnums=range(static_count), compiler_options=cpu_options)

    def call_jitted(*arguments: Any) -> Any:
        try:
            return (cpu_jit if is_cpu_device() else default_jit)(*arguments)
        except ValueError as error:
            # Only an outermost jit takes options, and JAX has no public way to ask whether this is one.
            if "compiler_options" not in str(error):
                raise
        return default_jit(*arguments)

    return call_jitted


def shard_over_devices(function: Callable[..., Any], axis: int = -1) -> Callable[..., Any]:
    """Returns `function(program, per_lane, shared)`, compiled with the lanes sharded over this process's devices.

    The lanes are on `axis` of each array in `per_lane` and in the result, which is returned as NumPy arrays.
    `program` is a pytree, such as `ObservableSet`, that is replicated on every device.
    """

    def get_partition_specs(tree: Any) -> Any:
        return jax.tree.map(lambda array: PartitionSpec(*[None] * (axis % array.ndim), "lanes"), tree)

    @partial(tuned_jit, static_count=1, cpu_options=WIDE_VECTOR_OPTIONS | SINGLE_THREAD_OPTIONS)
    def run_sharded(devices: tuple[Any, ...], program: Any, per_lane: Any, shared: Any) -> Any:
        if len(devices) == 1:
            return function(program, per_lane, shared)
        return jax.shard_map(
            function,
            mesh=Mesh(np.array(devices), ("lanes",)),
            in_specs=(PartitionSpec(), get_partition_specs(per_lane), PartitionSpec()),
            out_specs=get_partition_specs(jax.eval_shape(function, program, per_lane, shared)),
            check_vma=False,
        )(program, per_lane, shared)

    def call_sharded(program: Any, per_lane: Any, shared: Any = ()) -> Any:
        return jax.tree.map(np.asarray, run_sharded(tuple(list_devices()), program, per_lane, shared))

    return call_sharded
