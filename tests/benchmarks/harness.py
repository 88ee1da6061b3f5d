"""Runs each measurement in a new process, pinned to a number of cores, so that no cache is warm. Linux only."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

SEED_VARIABLE = "ERGMJAX_BENCHMARK_SEED"
# Maps the label of each row of the chart to its speedups over ergmx and its target speedup.
SPEEDUPS = {}
# The time on the monotonic clock at which subprocesses time out, or None.
deadline = None


class Timing(NamedTuple):
    """The seconds of the first call and of the fastest later one, and the peak memory."""

    cold: float
    warm: float
    gigabytes: float

    def format_cells(self):
        return [format_duration(self.cold), format_duration(self.warm), f"{self.gigabytes:.2f}"]


def make_rng():
    """Returns a random generator, whose seed is the same in every process of one run."""
    return np.random.default_rng(int(os.environ.get(SEED_VARIABLE, 0)))


def draw_coefficients(point_count):
    return make_rng().uniform(-5, 5, (point_count, 2))


def run_python(arguments, cores, **environment):
    """Runs Python with `arguments` on `cores` CPUs. Returns its stdout and the elapsed seconds."""
    cpu_indices, start_time = sorted(os.sched_getaffinity(0))[:cores], time.perf_counter()
    command = ["taskset", "-c", ",".join(map(str, cpu_indices)), sys.executable, *map(str, arguments)]
    timeout = deadline and deadline - time.monotonic()
    completed = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=os.environ | environment)
    if completed.returncode:
        raise subprocess.SubprocessError(completed.stderr)
    return completed.stdout, time.perf_counter() - start_time


def run_isolated(function, *arguments, cores=1, **environment):
    """Calls `function(*arguments)` in a new process. Returns the result, the process's seconds and its peak GB."""
    output, elapsed_seconds = run_python(
        ["-m", __name__, json.dumps([_get_qualified_name(function), arguments])], cores, **environment
    )
    result, gigabytes = json.loads(output.splitlines()[-1])
    return result, elapsed_seconds, gigabytes


def time_isolated(prepare, *arguments, **options):
    """Returns the `Timing`, in a new process, of the function that `prepare(*arguments)` returns."""
    timings, _, gigabytes = run_isolated(time_cold_and_warm, _get_qualified_name(prepare), arguments, **options)
    return Timing(*timings, gigabytes)


def time_cold_and_warm(name, arguments):
    call = resolve_name(name)(*arguments)
    timings = [time_call(call), time_call(call)]
    while len(timings) < 50 and sum(timings[1:]) < 0.7:
        timings.append(time_call(call))
    return timings[0], min(timings[1:])


def time_call(function, repeat_count=1):
    """Returns the seconds of the fastest of `repeat_count` calls."""
    timings = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        timings.append(time.perf_counter() - start_time)
    return min(timings)


def describe_machine():
    import jax

    cpu_names = [
        line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    ]
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "ergmx"))
    return f"{cpu_names[0] if cpu_names else platform.machine()}; device {jax.devices()[0].device_kind}; {versions}"


def format_number(value):
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_duration(value):
    return f"{format_number(value)} s" if value >= 0.1 else f"{format_number(1000 * value)} ms"


def record_speedup(label, speedup, target=None):
    """Adds `speedup` to the chart's row `label`, and returns it as a string, in bold if it is below `target` or 1."""
    SPEEDUPS.setdefault(label, {"target": target, "ratios": []})["ratios"].append(speedup)
    return f"**{format_number(speedup)}x**" if speedup < (target or 1) else f"{format_number(speedup)}x"


def run_jobs(make_row, jobs):
    """Yields `make_row(*job)` for each job. A job that fails or times out yields a row with the reason."""
    for job in jobs:
        try:
            yield make_row(*job)
        except subprocess.TimeoutExpired:
            yield [*job, "timed out"]
        except subprocess.SubprocessError as error:
            yield [*job, f"failed: {str(error).splitlines()[-1:]}"]


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _get_qualified_name(function):
    return f"{sys.modules[function.__module__].__spec__.name}:{function.__name__}"


if __name__ == "__main__":
    name, arguments = json.loads(sys.argv[1])
    result = resolve_name(name)(*arguments)
    # The peak memory is read from /proc, because the value of getrusage is at least the parent's.
    print(json.dumps([result, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6]))
