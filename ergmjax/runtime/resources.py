"""The memory and CPUs that this process may use, under the limits of its container, batch job and shell."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

PROCESS_DIRECTORY = Path("/proc/self")
# Reading the limits takes longer than a small job does, so requests up to this size are not checked.
MAX_UNCHECKED_BYTES = 2**24


class MemoryLimit(NamedTuple):
    byte_count: int
    # Completes the sentence "... but {description} 2.0 GB" in an error message.
    description: str
    # The kind of this process's current usage that counts against the limit: "resident", "virtual" or None.
    usage_kind: str | None = None


def check_memory(description: str, byte_count: float, hint: str, device_bytes: int | None = None) -> None:
    """Raises ValueError if `byte_count` more bytes exceed an accelerator's `device_bytes`, or else any host limit.

    The message starts with `description`, which names the allocation, and ends with `hint`.
    """
    if byte_count <= MAX_UNCHECKED_BYTES:
        return
    for limit in [MemoryLimit(device_bytes, "the device has")] if device_bytes else list_memory_limits():
        used = _get_used_bytes(limit.usage_kind) if limit.usage_kind else 0
        if byte_count + used > limit.byte_count:
            usage = f", of which {_format_bytes(used)} is in use" if used else ""
            raise ValueError(
                f"{description} needs about {_format_bytes(byte_count)} of memory, but {limit.description} "
                f"{_format_bytes(limit.byte_count)}{usage}. {hint}"
            )


def get_memory_limit() -> int:
    return list_memory_limits()[0].byte_count


def list_memory_limits() -> list[MemoryLimit]:
    """Returns the limits on host memory, lowest first."""
    limits = [*_read_system_memory_limits(PROCESS_DIRECTORY), *_read_slurm_memory_limit()]
    if sys.platform == "linux":
        import resource

        for kind, name in ((resource.RLIMIT_AS, "RLIMIT_AS (ulimit -v)"), (resource.RLIMIT_DATA, "RLIMIT_DATA")):
            if (soft_limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                usage_kind = "virtual" if kind == resource.RLIMIT_AS else "resident"
                limits.append(MemoryLimit(soft_limit, f"the process limit {name} is", usage_kind))
    return sorted(limits, key=lambda limit: limit.byte_count)


def get_cpu_count() -> int:
    """Returns the number of CPUs in the affinity mask, or the lowest cgroup CPU quota, rounded up, if that is less."""
    return min([getattr(os, "process_cpu_count", os.cpu_count)() or 1, *_read_cpu_quotas(PROCESS_DIRECTORY)])


@cache
def _read_cpu_quotas(process_directory: Path) -> list[int]:
    counts = []
    for directory in _list_cgroup_directories(process_directory, "cpu"):
        # Version 2 has both numbers in one file. Without a quota it holds "max", and version 1 holds -1.
        quota = _read_integers(directory / "cpu.max") or [
            *_read_integers(directory / "cpu.cfs_quota_us"),
            *_read_integers(directory / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and min(quota) > 0:
            counts.append(math.ceil(quota[0] / quota[1]))
    return counts


@cache
def _read_system_memory_limits(process_directory: Path) -> list[MemoryLimit]:
    total = psutil.virtual_memory().total
    limits = [MemoryLimit(total, "this machine has")]
    for directory in _list_cgroup_directories(process_directory, "memory"):
        for path in (directory / "memory.max", directory / "memory.limit_in_bytes"):
            description = f"the memory limit of this container or job ({path}) is"
            limits += [MemoryLimit(value, description, "resident") for value in _read_integers(path) if value < total]
    return limits


def _read_slurm_memory_limit() -> list[MemoryLimit]:
    """SLURM can enforce a limit by polling, without a cgroup. Its unit is MiB, and 0 means the whole node."""

    def read_variable(name: str) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdecimal() else 0

    name, mebibytes = "SLURM_MEM_PER_NODE", read_variable("SLURM_MEM_PER_NODE")
    if not mebibytes:
        name, mebibytes = "SLURM_MEM_PER_CPU", read_variable("SLURM_MEM_PER_CPU") * read_variable("SLURM_CPUS_ON_NODE")
    description = f"the memory limit of this SLURM job (from {name}) is"
    return [MemoryLimit(mebibytes * 2**20, description, "resident")] if mebibytes else []


def _list_cgroup_directories(process_directory: Path, controller: str) -> Iterator[Path]:
    """Yields this process's cgroup for `controller` and its visible ancestors, in cgroup versions 1 and 2."""
    groups = {}
    for line in _read_text(process_directory / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _read_text(process_directory / "mountinfo").splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem, *_, options = filesystem_fields.split(" ")
        if filesystem in groups and (filesystem == "cgroup2" or controller in options.split(",")):
            root, mount_point = (field.replace("\\040", " ") for field in mount_fields.split(" ")[3:5])
            # A container may mount its own cgroup as the root while the path in /proc remains the host's.
            own_group = groups[filesystem]
            relative = own_group.relative_to(root) if own_group.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, ancestor) for ancestor in (relative, *relative.parents))


def _get_used_bytes(usage_kind: str) -> int:
    usage = psutil.Process().memory_info()
    # Shared pages are mapped files, which the kernel can evict under memory pressure.
    return usage.vms if usage_kind == "virtual" else usage.rss - getattr(usage, "shared", 0)


def _read_integers(path: Path) -> list[int]:
    with suppress(ValueError):
        return [int(field) for field in _read_text(path).split()]
    return []


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.{1 if byte_count >= 1e10 else 2}f} GB"
