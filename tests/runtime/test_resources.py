"""Memory and CPU limits, read from mock cgroup file systems."""

import os
import resource
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import ergmjax as ej
from ergmjax.runtime import devices, resources
from ergmjax.runtime.executor import Executor

GB = 10**9
# The contents of /proc/self/cgroup, the mounts (root, mount point, file system and options), and the limit files.
LAYOUTS = {
    "v2 container": ("0::/", [("/", "v2", "cgroup2 cgroup2 rw")], {"v2/memory.max": GB, "v2/cpu.max": "250000 100000"}),
    "v2 limit on an ancestor": (
        "0::/slurm/job_7/step_0",
        [("/", "v2", "cgroup2 cgroup2 rw")],
        {
            "v2/slurm/job_7/step_0/memory.max": "max",
            "v2/slurm/job_7/step_0/cpu.max": "max 100000",
            "v2/slurm/job_7/memory.max": GB,
            "v2/slurm/job_7/cpu.max": "300000 100000",
            "v2/slurm/memory.max": 2 * GB,
            "v2/slurm/job_8/memory.max": GB // 2,
        },
    ),
    "v1 container with the host's paths": (
        "5:cpuset:/other\n4:memory:/docker/a\n1:cpu,cpuacct:/docker/a\n0::/",
        [("/docker/a", "memory", "cgroup cgroup rw,memory"), ("/docker/a", "cpu", "cgroup cgroup rw,cpu,cpuacct")],
        {"memory/memory.limit_in_bytes": GB, "cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 50000},
    ),
    "v1 nested": (
        "4:memory:/job/step\n1:cpu:/job/step",
        [("/", "memory", "cgroup cgroup rw,memory"), ("/", "cpu", "cgroup cgroup rw,cpu")],
        {
            "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/memory.limit_in_bytes": GB,
            "cpu/job/step/cpu.cfs_quota_us": -1,
            "cpu/job/step/cpu.cfs_period_us": 100000,
            "cpu/job/cpu.cfs_quota_us": 300000,
            "cpu/job/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.fixture(autouse=True)
def _mock_an_unlimited_host(monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16, raising=False)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (resource.RLIM_INFINITY,) * 2)
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cgroup_limits_reject_a_batch_and_bound_the_threads(layout, tmp_path):
    groups, mounts, files = LAYOUTS[layout]
    mount_lines = [f"1 0 0:1 {root} {tmp_path / point} rw shared:1 - {kind}" for root, point, kind in mounts]
    for name, content in (files | {"cgroup": groups, "mountinfo": "\n".join(mount_lines)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (resources.get_memory_limit(), resources.get_cpu_count()) == (GB, 3)
    with devices.use_host_device():
        with pytest.raises(ValueError, match=r"memory limit of this container or job \(.*memory\..*\) is 1\.00 GB"):
            ej.simulate(jax.random.key(0), ej.Model("edges", 100), np.zeros((50_000, 1)))
        with Executor.open() as executor:
            assert executor.worker_count == max(1, 3 // len(devices.list_devices()))


def test_the_host_is_the_limit_without_cgroups():
    assert (resources.get_memory_limit(), resources.get_cpu_count()) == (64 * GB, 16)
    with pytest.raises(ValueError, match=r"this machine has 64\.0 GB"):
        resources.check_memory("The job", 65 * GB, "")


def test_slurm_and_address_space_limits_count_the_memory_in_use(monkeypatch):
    usage = SimpleNamespace(rss=GB, shared=GB // 2, vms=3 * GB)
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: usage)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1000")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    resources.check_memory("The job", 1.5 * GB, "")
    with pytest.raises(ValueError, match=r"SLURM_MEM_PER_CPU\) is 2\.10 GB, of which 0\.50 GB is in use"):
        resources.check_memory("The job", 1.7 * GB, "")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (4 * GB if kind == resource.RLIMIT_AS else -1, -1))
    with pytest.raises(ValueError, match=r"RLIMIT_AS \(ulimit -v\) is 4\.00 GB, of which 3\.00 GB"):
        resources.check_memory("The job", 1.5 * GB, "")


def test_a_platform_name_as_default_device_selects_its_devices(monkeypatch):
    cpus, gpus = jax.local_devices(backend="cpu"), [SimpleNamespace(platform="gpu")]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpus if backend == "cpu" else gpus)
    assert (devices.is_cpu_device(), devices.list_devices()) == (False, gpus)
    for device in ("cpu", cpus[0]):
        with jax.default_device(device):
            assert devices.is_cpu_device()
            assert (devices.list_devices(), devices.get_device_memory()) == (cpus, 64 * GB)
